//! Reads the exons of a GTF or GFF3 file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::formats::settings::GtfWords;
use crate::machine::Machine;
use crate::seq::chunks::ChunkReader;
use crate::seq::contigs::{Contigs, MAX_CONTIG_BASES};
use crate::seq::input::Input;
use crate::support::quote;

const MAX_LINE_BYTES: usize = 1 << 20;

/// As STAR numbers them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strand {
    Unknown,
    Forward,
    Reverse,
}

impl Strand {
    pub fn sign(self) -> char {
        ['.', '+', '-'][self as usize]
    }
}

/// Texts that recur, each with a number.
#[derive(Default)]
pub struct Names {
    numbers: HashMap<Box<[u8]>, u32>,
    texts: Vec<Box<[u8]>>,
    /// The memory of both.
    pub bytes: u64,
}

impl Names {
    pub fn number(&mut self, text: &[u8]) -> u32 {
        if let Some(&number) = self.numbers.get(text) {
            return number;
        }
        let number = self.texts.len() as u32;
        self.numbers.insert(text.into(), number);
        self.texts.push(text.into());
        self.bytes += 2 * text.len() as u64 + 128;
        number
    }

    /// For each, the number of the contig that it names.
    pub fn among(&self, contigs: &Contigs) -> Vec<Option<usize>> {
        let mut found = vec![None; self.texts.len()];
        for (number, contig) in contigs.iter().enumerate() {
            self.numbers.get(contig.name()).inspect(|&&own| found[own as usize] = Some(number));
        }
        found
    }

    pub fn text(&self, number: u32) -> &[u8] {
        &self.texts[number as usize]
    }
}

/// A line of the file. Its texts are numbers of `Names`.
pub struct Exon {
    pub contig: u32,
    /// From 1, and inclusive.
    pub start: u32,
    pub end: u32,
    pub strand: Strand,
    pub transcript: Option<u32>,
    pub gene: u32,
    pub gene_name: u32,
    pub gene_type: u32,
}

#[derive(Default)]
pub struct Gtf {
    pub name: String,
    pub exons: Vec<Exon>,
    pub contigs: Names,
    pub names: Names,
    /// The line of the first exon.
    pub first_line: u64,
}

/// Calls `parse` with each line of a file that is not blank, and its number. Gives the file's name.
pub fn for_each_line(
    path: &Path,
    machine: &Machine,
    mut parse: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<String> {
    let Input { name, chunks, .. } = Input::open(path, machine)?;
    let mut reader = ChunkReader::new(chunks);
    for number in 1.. {
        let Some(line) = reader.line(MAX_LINE_BYTES).context(name.clone())? else { break };
        let parsed = match line.trim_ascii() {
            b"" => Ok(()),
            text if line.len() > MAX_LINE_BYTES || memchr::memchr(b'\r', text).is_some() => Err(anyhow::anyhow!(
                "it is over the limit of 1 MiB, or has a carriage return inside; check the line breaks"
            )),
            text => parse(text, number),
        };
        parsed.with_context(|| format!("{name}: line {number}"))?;
    }
    Ok(name)
}

/// The first `N` words of a line, which any blank ends as it does for STAR, and the rest of it.
pub fn split_words<const N: usize>(mut line: &[u8]) -> ([&[u8]; N], &[u8]) {
    let words = std::array::from_fn(|_| {
        line = line.trim_ascii_start();
        line.split_off(..memchr::memchr2(b' ', b'\t', line).unwrap_or(line.len())).unwrap_or_default()
    });
    (words, line)
}

/// A start and an end, which count from 1.
pub fn parse_span(words: [&[u8]; 2]) -> Result<[u32; 2]> {
    let parse = |word: &[u8]| {
        let position = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
        position
            .filter(|&position| (1..=MAX_CONTIG_BASES).contains(&u64::from(position)))
            .with_context(|| format!("{} is not a position; give a whole number from 1 to 2^31 - 1", quote(word)))
    };
    let [start, end] = [parse(words[0])?, parse(words[1])?];
    ensure!(
        start <= end,
        "the start, {start}, is after the end, {end}; give the lower position first on either strand"
    );
    Ok([start, end])
}

/// The word after the first mention of each of `tags`.
fn find_values<'a>(attributes: &'a [u8], tags: &[&[u8]], values: &mut Vec<Option<&'a [u8]>>) {
    values.resize(tags.len(), None);
    let mut previous: &[u8] = b"";
    for word in
        attributes.split(|byte| matches!(byte, b' ' | b'\t' | b';' | b'=' | b'"')).filter(|word| !word.is_empty())
    {
        for (_, value) in tags.iter().zip(&mut *values).filter(|(tag, _)| **tag == previous) {
            value.get_or_insert(word);
        }
        previous = word;
    }
}

impl Gtf {
    fn add(&mut self, line: &[u8], words: &GtfWords, tags: &[&[u8]]) -> Result<()> {
        let ([contig, _, feature, start, end, _, strand, frame], attributes) = split_words(line);
        ensure!(
            !frame.is_empty(),
            "it has too few fields for a GTF file, which has nine; is the file cut short, or of another kind?"
        );
        if feature != words.exon.as_bytes() {
            ensure!(
                line.split(|&byte| byte == b'\t').nth(2) != Some(words.exon.as_bytes()),
                "one of its first two fields is empty or has a blank, so STAR would miss this exon; mend the field"
            );
            return Ok(());
        }
        let [start, end] = parse_span([start, end])?;
        let strand = match strand {
            b"+" => Strand::Forward,
            b"-" => Strand::Reverse,
            b"." | b"?" => Strand::Unknown,
            _ => bail!("the strand is {}; give +, - or a full stop", quote(strand)),
        };
        let mut values = Vec::new();
        find_values(attributes, tags, &mut values);
        let (names, types) = values[2..].split_at(words.gene_name.len());
        let gene = values[1].unwrap_or(b"MissingGeneID");
        let gene_name = names.iter().rev().find_map(|&name| name).unwrap_or(gene);
        let gene_type = types.iter().rev().find_map(|&name| name).unwrap_or(b"MissingGeneType");
        let [gene, gene_name, gene_type] = [gene, gene_name, gene_type].map(|text| self.names.number(text));
        let transcript = values[0].map(|text| self.names.number(text));
        let contig =
            self.contigs.number(&[words.contig_prefix.as_deref().unwrap_or_default().as_bytes(), contig].concat());
        self.exons.push(Exon { contig, start, end, strand, transcript, gene, gene_name, gene_type });
        Ok(())
    }

    pub fn read(path: &Path, words: &GtfWords, machine: &Machine) -> Result<Gtf> {
        let tags = [&words.transcript, &words.gene].into_iter().chain(&words.gene_name).chain(&words.gene_type);
        let tags: Vec<&[u8]> = tags.map(String::as_bytes).collect();
        let mut gtf = Gtf::default();
        // GFF3 may end in sequences.
        let mut has_ended = false;
        let name = for_each_line(path, machine, |line, number| {
            has_ended |= line == b"##FASTA";
            if !has_ended && ![&b"#"[..], b"track ", b"browser "].iter().any(|start| line.starts_with(start)) {
                gtf.first_line = if gtf.exons.is_empty() { number } else { gtf.first_line };
                gtf.add(line, words, &tags)?;
            }
            Ok(())
        })?;
        ensure!(
            !gtf.exons.is_empty(),
            "{name}: no line has {:?} in its third field; name the feature of its exons with --sjdbGTFfeatureExon",
            words.exon
        );
        Ok(Gtf { name, ..gtf })
    }
}

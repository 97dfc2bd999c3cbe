//! Reads a GTF file exactly as STAR does, for the link that must give STAR's bytes.
//!
//! STAR splits a line at every blank, so a value ends at its first blank and a blank in the source hides the exon. It
//! does not follow GFF3's parents. `build` uses `seq::annotation`, which has none of these quirks.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::machine::Machine;
use crate::seq::annotation::lines::{parse_span, read_lines};
use crate::seq::annotation::{Annotation, AnnotationTags, Exon, Strand};
use crate::seq::lines::{LineParser, TextLine, split_words};

struct StarGtfParser<'a> {
    tags: &'a AnnotationTags,
    /// The transcript's, the gene's, and then those of its name and of its type.
    wanted: Vec<&'a str>,
    annotation: Annotation,
    first_hidden_exon: Option<u64>,
}

/// The word after the first mention of each of `tags`.
fn find_values<'a>(attributes: &'a [u8], tags: &[&str]) -> Vec<Option<&'a [u8]>> {
    let mut values = vec![None; tags.len()];
    let mut previous: &[u8] = b"";
    for word in
        attributes.split(|byte| matches!(byte, b' ' | b'\t' | b';' | b'=' | b'"')).filter(|word| !word.is_empty())
    {
        for (_, value) in tags.iter().zip(&mut values).filter(|(tag, _)| tag.as_bytes() == previous) {
            value.get_or_insert(word);
        }
        previous = word;
    }
    values
}

impl LineParser for StarGtfParser<'_> {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let ([contig, _, feature, start, end, _, strand, frame], attributes) = split_words(line.text);
        ensure!(!frame.is_empty(), "it has too few fields; GTF has nine. Is the file cut short, or of another kind?");
        let exon = self.tags.exon.as_bytes();
        if feature != exon {
            if line.text.split(|&byte| byte == b'\t').nth(2) == Some(exon) {
                self.first_hidden_exon.get_or_insert(line.number);
            }
            return Ok(());
        }
        let is_plain = start.iter().chain(end).all(u8::is_ascii_digit);
        ensure!(is_plain, "STAR would misread its positions; write them as whole numbers");
        let [start, end] = parse_span([start, end])?;
        let strand = Strand::parse(strand)?;
        let values = find_values(attributes, &self.wanted);
        let (names, types) = values[2..].split_at(self.tags.gene_name.len());
        let [transcript, gene, gene_name, gene_type] = [&values[..1], &values[1..2], names, types]
            .map(|values| values.iter().rev().find_map(|&value| value).map(|text| self.annotation.names.number(text)));
        let contig = self.annotation.contig_number(contig, self.tags);
        let line = line.number;
        self.annotation.exons.push(Exon { line, contig, start, end, strand, transcript, gene, gene_name, gene_type });
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.annotation.bytes()
    }
}

pub fn read_as_star_does(path: &Path, tags: &AnnotationTags, machine: &Machine) -> Result<Annotation> {
    let lists = tags.gene_name.iter().chain(&tags.gene_type).map(String::as_str);
    let wanted = [tags.transcript_tag(), tags.gene_tag()].into_iter().chain(lists).collect();
    let mut parser = StarGtfParser { tags, wanted, annotation: Annotation::default(), first_hidden_exon: None };
    let name = read_lines(path, machine, &mut parser)?;
    let annotation = Annotation { name, ..parser.annotation };
    annotation.require_exons(tags)?;
    let warn = |line: u64, loss: &str| {
        machine.monitor.warn(format_args!(
            "{}: line {line}: {loss}, as by STAR; `bwtsw-gpu build --format star` does not lose them",
            annotation.name
        ))
    };
    if let Some(line) = parser.first_hidden_exon {
        warn(line, "exons with a blank in their first two fields are left out");
    }
    if let Some(exon) = annotation.exons.iter().find(|exon| exon.transcript.is_none()) {
        warn(exon.line, &format!("the junctions of exons without {} are left out", tags.transcript_tag()));
    }
    Ok(annotation)
}

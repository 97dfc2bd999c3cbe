//! Reads a FASTA reference, on all cores, into packed DNA with its contigs and ambiguous runs.

use std::collections::HashMap;
use std::mem::take;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};

use super::fasta_chunk::{self, Chunk, Header, Parsed};
use super::input::{Digest, Input};
use super::layout::{Layout, Layouts};
use super::packed::PackedDna;
use super::split_title;
use crate::support::monitor::Monitor;
use crate::support::pipeline::map_on_cores;
use crate::support::{lock, quote};

/// bwa and BAM hold a contig's length in a signed 32-bit integer.
pub const MAX_CONTIG_BASES: u64 = (1 << 31) - 1;
pub const MAX_CONTIGS: usize = 100_000_000;
/// bwa reads a name into a buffer of this size.
pub const MAX_NAME_BYTES: usize = 1023;

pub struct Contig {
    pub name: Vec<u8>,
    /// What follows the white space after the name.
    pub comment: Option<Vec<u8>>,
    pub offset: u64,
    pub length: u64,
}

/// A run of one letter that is not A, C, G or T.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hole {
    pub offset: u64,
    pub length: u64,
    pub letter: u8,
}

impl Hole {
    pub fn end(&self) -> u64 {
        self.offset + self.length
    }
}

/// What the caller can take, and what it needs beside the bases.
pub struct Demands {
    /// The most bases, and what to say past that.
    pub bases: u64,
    pub remedy: &'static str,
    /// The most bases that fit in memory.
    pub stored_bases: u64,
    pub lower_case: bool,
    pub line_layouts: bool,
}

impl Demands {
    pub fn up_to(bases: u64) -> Demands {
        Demands {
            bases,
            remedy: ", which is the limit; index it in parts",
            stored_bases: bases,
            lower_case: false,
            line_layouts: false,
        }
    }
}

pub struct Reference {
    /// Shorter than `length` if the reference was past `Demands::stored_bases`.
    pub text: PackedDna,
    pub length: u64,
    pub contigs: Vec<Contig>,
    pub holes: Vec<Hole>,
    /// The runs of letters outside A to Z, and each contig's lines, if these were demanded.
    pub lower_case: Vec<Range<u64>>,
    pub layouts: Vec<Layout>,
    pub source: Digest,
    /// See `Summary::blocks`.
    pub blocks: Vec<[u64; 2]>,
}

struct Builder<'a> {
    reference: Reference,
    demands: &'a Demands,
    lines: u64,
    header_lines: Vec<u64>,
    amino_acids: u64,
}

impl Builder<'_> {
    fn extend_last_contig(&mut self, end: u64) -> Result<()> {
        let Some(contig) = self.reference.contigs.last_mut() else { return Ok(()) };
        contig.length = end - contig.offset;
        ensure!(
            contig.length <= MAX_CONTIG_BASES,
            "contig {} has 2^31 bases or more, which bwa's files and BAM cannot hold; split it",
            quote(&contig.name)
        );
        Ok(())
    }

    fn start_contig(&mut self, header: &Header) -> Result<()> {
        let offset = self.reference.length + header.bases;
        let line = self.lines + header.lines + 1;
        self.extend_last_contig(offset)?;
        let (name, comment) = split_title(&header.title);
        ensure!(!name.is_empty(), "line {line}: the contig has no name; put one straight after the '>'");
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            "line {line}: the contig's name is over the limit of {MAX_NAME_BYTES} bytes; shorten it"
        );
        ensure!(
            !name.iter().any(u8::is_ascii_control) && !header.title.contains(&0),
            "line {line}: the header of {} has a control character; remove it",
            quote(name)
        );
        ensure!(
            self.header_lines.len() < MAX_CONTIGS,
            "line {line}: more than the limit of {MAX_CONTIGS} contigs; is this a file of reads?"
        );
        self.reference.contigs.push(Contig {
            name: name.to_vec(),
            comment: comment.map(<[u8]>::to_vec),
            offset,
            length: 0,
        });
        self.header_lines.push(line);
        Ok(())
    }

    fn append(&mut self, parsed: Parsed) -> Result<()> {
        parsed.headers.iter().try_for_each(|header| self.start_contig(header))?;
        self.lines += parsed.lines;
        if let Some(problem) = parsed.problem {
            bail!("line {}: {problem}", self.lines + 1);
        }
        let start = self.reference.length;
        let end = self.reference.length + parsed.bases;
        self.extend_last_contig(end)?;
        ensure!(
            end <= self.demands.bases,
            "the reference has more than {} bases{}",
            self.demands.bases,
            self.demands.remedy
        );
        let continues_contig = parsed.headers.first().is_none_or(|header| header.bases > 0);
        for hole in &parsed.holes {
            self.amino_acids += if b"EFILPQ".contains(&hole.letter.to_ascii_uppercase()) { hole.length } else { 0 };
            // A header at the very end of the previous chunk starts a contig here too.
            let joins = hole.offset == 0 && continues_contig && !self.starts_contig(start);
            match self.reference.holes.last_mut() {
                Some(last) if joins && last.letter == hole.letter && last.end() == start => last.length += hole.length,
                _ => self.reference.holes.push(Hole { offset: start + hole.offset, ..*hole }),
            }
        }
        ensure!(
            self.amino_acids * 10 <= end,
            "this is protein, not DNA: over a tenth of it is E, F, I, L, P or Q; give the nucleotide FASTA"
        );
        for run in parsed.case_changes.as_chunks().0.iter().map(|[from, to]| start + from..start + to) {
            match self.reference.lower_case.last_mut() {
                Some(last) if last.end == run.start => last.end = run.end,
                _ => self.reference.lower_case.push(run),
            }
        }
        self.reference.length = end;
        if end <= self.demands.stored_bases {
            self.reference.text.append(&parsed.words, 0, parsed.bases)?;
        }
        Ok(())
    }

    fn starts_contig(&self, offset: u64) -> bool {
        self.reference.contigs.binary_search_by_key(&offset, |contig| contig.offset).is_ok()
    }

    fn check_names(&self) -> Result<()> {
        let mut seen = HashMap::with_capacity(self.header_lines.len());
        for (contig, line) in self.reference.contigs.iter().zip(&self.header_lines) {
            if let Some(first) = seen.insert(&contig.name[..], line) {
                bail!(
                    "line {line}: the contig name {} was used on line {first} already; rename or remove one",
                    quote(&contig.name)
                );
            }
        }
        Ok(())
    }
}

impl Reference {
    pub fn read(input: Input, demands: &Demands, monitor: &Monitor) -> Result<Reference> {
        let name = input.name.clone();
        let warn = |message: String| monitor.warn(format_args!("{name}: {message}"));
        Reference::parse(input, demands, &warn).context(name)
    }

    fn parse(input: Input, demands: &Demands, warn: &dyn Fn(String)) -> Result<Reference> {
        ensure!(!input.is_bam, "this is a BAM file, and a reference must be FASTA");
        let mut chunks = input.chunks;
        let mut first = chunks.next().context("the file is empty, and a reference must be FASTA")??;
        let above: Vec<u8> = first.drain(..fasta_chunk::first_header(&first)?).collect();
        if !above.trim_ascii().is_empty() {
            warn("the text above the first '>' is skipped".into());
        }
        let reference = Reference {
            text: PackedDna::zeroed(0)?,
            length: 0,
            contigs: Vec::new(),
            holes: Vec::new(),
            lower_case: Vec::new(),
            layouts: Vec::new(),
            source: Digest::default(),
            blocks: Vec::new(),
        };
        let lines = memchr::memchr_iter(b'\n', &above).count() as u64;
        let mut builder = Builder { reference, demands, lines, header_lines: Vec::new(), amino_acids: 0 };
        let layouts = Arc::new(Mutex::new(Layouts::starting_at((input.skipped_bytes + above.len()) as u64)));
        let follower = demands.line_layouts.then(|| Arc::clone(&layouts));
        let lower_case = demands.lower_case;
        let follow = move |chunk: &Result<Vec<u8>>| {
            follower.iter().zip(chunk).for_each(|(layouts, chunk)| lock(layouts).push(chunk))
        };
        let chunks = fasta_chunk::cut(Box::new([Ok(first)].into_iter().chain(chunks).inspect(follow)));
        for parsed in map_on_cores(chunks, move |chunk: Chunk| Ok(fasta_chunk::parse(&chunk, lower_case))) {
            builder.append(parsed?)?;
        }
        builder.check_names()?;
        let summary = take(&mut *lock(&input.summary));
        let layouts = take(&mut *lock(&layouts)).finish();
        let reference = Reference { source: summary.digest, blocks: summary.blocks, layouts, ..builder.reference };
        ensure!(
            reference.length > 0,
            "there are headers but no bases; put each sequence on the lines after its header"
        );
        reference.warn_of_oddities(warn);
        Ok(reference)
    }

    fn warn_of_oddities(&self, warn: &dyn Fn(String)) {
        let warn_of = |odd: fn(&Contig) -> bool, oddity: &str| {
            let mut contigs = self.contigs.iter().filter(|contig| odd(contig));
            if let Some(first) = contigs.next() {
                let others =
                    Some(contigs.count()).filter(|&count| count > 0).map(|count| format!(" (and {count} more)"));
                warn(format!("contig {}{} {oddity}", quote(&first.name), others.unwrap_or_default()));
            }
        };
        warn_of(|contig| contig.length == 0, "is empty, which some tools refuse in a SAM header");
        warn_of(
            |contig| memchr::memchr2(b';', b',', &contig.name).is_some(),
            "has ';' or ',' in its name, which makes XA tags ambiguous",
        );
        if self.holes.iter().any(|hole| hole.letter.eq_ignore_ascii_case(&b'U')) {
            warn("U is indexed as an ambiguous base, as bwa does; change it to T if this is RNA".into());
        }
    }

    /// Gives the ambiguous bases, in file order, the codes that `next` draws.
    pub fn fill_holes(&mut self, mut next: impl FnMut() -> u64) {
        for hole in &self.holes {
            self.text.overwrite(hole.offset..hole.end(), &mut next);
        }
    }

    /// The host memory that the contigs and the holes take.
    pub fn annotation_bytes(&self) -> u64 {
        let text = |contig: &Contig| contig.name.len() + contig.comment.as_ref().map_or(0, Vec::len);
        (self.contigs.iter().map(|contig| 208 + 2 * text(contig)).sum::<usize>()
            + (self.holes.len() + self.lower_case.len()) * 64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seq::{AMBIGUOUS, encode};
    use crate::testing::{Random, input_in_chunks, silent};

    fn read(text: &[u8], chunk: usize) -> Result<Reference> {
        Reference::read(input_in_chunks(text, chunk), &Demands::up_to(1000), &silent())
    }

    #[test]
    fn the_cuts_between_chunks_change_nothing() {
        let mut random = Random(5);
        for _ in 0..300 {
            let mut text = Vec::new();
            let mut letters = vec![];
            let mut holes = Vec::<Hole>::new();
            let mut lengths = vec![];
            let line_end = ["\n", "\r\n", " \n\n"][random.below(3)];
            for contig in 0..1 + random.below(5) {
                text.extend(format!(">c{contig} a > b{line_end}").bytes());
                let length = random.below(90) + usize::from(contig == 0);
                let mut letter = b'N';
                for index in 0..length {
                    let previous = std::mem::replace(&mut letter, *b"ACgtNNNNNnR".get(random.below(11)).unwrap());
                    match holes.last_mut() {
                        Some(hole) if index > 0 && letter == previous && encode(letter) == AMBIGUOUS => {
                            hole.length += 1
                        }
                        _ if encode(letter) == AMBIGUOUS => {
                            holes.push(Hole { offset: letters.len() as u64, length: 1, letter })
                        }
                        _ => {}
                    }
                    letters.push(letter);
                    text.push(letter);
                    text.extend(if index + 1 == length || random.below(20) == 0 { line_end } else { "" }.bytes());
                }
                lengths.push(length as u64);
            }
            let mut reference = read(&text, 1 + random.below(60)).unwrap();
            reference.fill_holes(|| 0);
            let codes: Vec<u8> = letters.iter().map(|&letter| encode(letter) % 4).collect();
            assert_eq!(reference.text.words(), PackedDna::from_codes(&codes).unwrap().words());
            assert_eq!(reference.holes, holes);
            assert_eq!(reference.contigs.iter().map(|contig| contig.length).collect::<Vec<_>>(), lengths);
        }
    }

    #[test]
    fn an_error_names_its_line_wherever_the_chunks_are_cut() {
        for chunk in 1..30 {
            let error = read(b">a\nACGT\r\n\nACGT>b\nACGT\n", chunk).err().unwrap();
            assert!(format!("{error:#}").contains("line 4: a '>' inside"), "{error:#}");
        }
    }
}

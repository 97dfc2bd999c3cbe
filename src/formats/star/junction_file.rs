//! Reads the introns of `--sjdbFileChrStartEnd`: a contig, a start, an end and a strand on each line.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::genome::Genome;
use super::gtf::{Names, Strand, for_each_line, parse_span, split_words};
use super::junctions::{Intron, Origin};
use crate::machine::Machine;
use crate::seq::contigs::Contigs;
use crate::support::quote;

struct Line {
    number: u64,
    contig: u32,
    span: [u32; 2],
    strand: Strand,
}

pub struct JunctionFile {
    name: String,
    contigs: Names,
    lines: Vec<Line>,
}

impl JunctionFile {
    pub fn read(path: &Path, machine: &Machine) -> Result<JunctionFile> {
        let mut contigs = Names::default();
        let mut lines = Vec::new();
        let name = for_each_line(path, machine, |line, number| {
            let ([contig, start, end, strand], _) = split_words(line);
            let strand = match strand.first() {
                Some(b'+' | b'1') => Strand::Forward,
                Some(b'-' | b'2') => Strand::Reverse,
                _ => Strand::Unknown,
            };
            lines.push(Line { number, contig: contigs.number(contig), span: parse_span([start, end])?, strand });
            Ok(())
        })?;
        Ok(JunctionFile { name, contigs, lines })
    }

    pub fn len(&self) -> u64 {
        self.lines.len() as u64
    }

    pub fn introns(&self, genome: &Genome, contigs: &Contigs) -> Result<Vec<Intron>> {
        let numbers = self.contigs.among(contigs);
        let intron = |line: &Line| {
            let name = || quote(self.contigs.text(line.contig));
            let contig = numbers[line.contig as usize].with_context(|| {
                format!("the reference has no contig {}; check that both are of one assembly", name())
            })?;
            let length = contigs.get(contig).length;
            ensure!(
                u64::from(line.span[1]) <= length,
                "contig {} has only {length} bases; check the positions",
                name()
            );
            let [start, end] = line.span.map(|position| genome.starts[contig] + u64::from(position) - 1);
            Ok(Intron { start, end, strand: line.strand, origin: Origin::File })
        };
        self.lines
            .iter()
            .map(|line| intron(line).with_context(|| format!("{}: line {}", self.name, line.number)))
            .collect()
    }
}

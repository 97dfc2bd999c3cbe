//! The lines of an annotation file, and the fields that all its formats have.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::machine::Machine;
use crate::seq::contigs::MAX_CONTIG_BASES;
use crate::seq::lines::{LineParser, LineRole, read_data_lines, whole_number};
use crate::support::quote;

/// STAR's files hold these as 0, 1 and 2.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strand {
    Unknown,
    Forward,
    Reverse,
}

impl Strand {
    pub fn parse(field: &[u8]) -> Result<Strand> {
        Ok(match field {
            b"+" => Strand::Forward,
            b"-" => Strand::Reverse,
            b"." | b"?" => Strand::Unknown,
            _ => bail!("the strand is {}; give +, - or a full stop", quote(field)),
        })
    }

    pub fn sign(self) -> char {
        ['.', '+', '-'][self as usize]
    }
}

/// Gives `parser` every line up to the sequences that may end a GFF3 file. Returns the file's name for messages.
pub fn read_lines(path: &Path, machine: &Machine, parser: &mut dyn LineParser) -> Result<String> {
    let role_of = |text: &[u8]| match text {
        b"##FASTA" => LineRole::End,
        _ if text.starts_with(b"track ") || text.starts_with(b"browser ") => LineRole::Remark,
        _ => LineRole::Data,
    };
    read_data_lines(path, machine, role_of, parser)
}

/// A start and an end, which count from 1.
pub fn parse_span(fields: [&[u8]; 2]) -> Result<[u32; 2]> {
    let parse = |field: &[u8]| {
        whole_number(field)
            .filter(|position| (1..=MAX_CONTIG_BASES).contains(position))
            .map(|position| position as u32)
            .with_context(|| format!("{} is not a position; give a whole number from 1 to 2^31 - 1", quote(field)))
    };
    let [start, end] = [parse(fields[0])?, parse(fields[1])?];
    ensure!(
        start <= end,
        "the start, {start}, is after the end, {end}; give the lower position first on either strand"
    );
    Ok([start, end])
}

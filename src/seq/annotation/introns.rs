//! Reads a table of introns, such as STAR's SJ.out.tab: a contig, a start, an end and a strand on each line.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::lines::{Strand, parse_span, read_lines};
use super::names::NameTable;
use crate::machine::Machine;
use crate::seq::contigs::Contigs;
use crate::seq::lines::{CSV_SEPARATORS, LineParser, TextLine, split_words, unquoted};
use crate::support::declined::declined;
use crate::support::quote;

pub struct ListedIntron {
    line: u64,
    /// Its number in `IntronTable::contigs`.
    contig: u32,
    /// Its first and its last base, from 1.
    pub span: [u32; 2],
    pub strand: Strand,
}

#[derive(Default)]
pub struct IntronTable {
    pub name: String,
    contigs: NameTable,
    pub introns: Vec<ListedIntron>,
    has_title: bool,
}

/// The fields of a line. A contig's name may have a comma, so tabs and blanks are tried first.
fn split_fields(line: &[u8]) -> Vec<&[u8]> {
    let ([_, start, end], _) = split_words(line);
    let has_csv_separator = |text: &[u8]| text.iter().any(|byte| CSV_SEPARATORS.contains(byte));
    if memchr::memchr_iter(b'\t', line).nth(1).is_some() {
        line.split(|&byte| byte == b'\t').map(unquoted).collect()
    } else if has_csv_separator(line) && (end.is_empty() || has_csv_separator(start)) {
        line.split(|byte| CSV_SEPARATORS.contains(byte)).map(unquoted).collect()
    } else {
        line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(unquoted).collect()
    }
}

impl LineParser for IntronTable {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let fields = split_fields(line.text);
        let [contig, start, end, strand] = std::array::from_fn(|place| fields.get(place).copied().unwrap_or_default());
        let is_number = |field: &[u8]| field.first().is_some_and(u8::is_ascii_digit);
        let may_be_title = !is_number(start)
            && !is_number(end)
            && !fields.windows(2).any(|pair| is_number(pair[0]) && is_number(pair[1]));
        if fields.iter().all(|field| field.is_empty()) {
            return Ok(());
        } else if self.introns.is_empty() && may_be_title {
            self.has_title = true;
            return Ok(());
        }
        ensure!(
            !end.is_empty(),
            "it has too few fields; give a contig, a start, an end and a strand, with tabs between them"
        );
        let span = parse_span([start, end])?;
        let strand = match strand {
            b"1" => Strand::Forward,
            b"2" => Strand::Reverse,
            b"0" | b"" => Strand::Unknown,
            _ => Strand::parse(strand)?,
        };
        self.introns.push(ListedIntron { line: line.number, contig: self.contigs.number(contig), span, strand });
        Ok(())
    }

    fn bytes(&self) -> u64 {
        (self.introns.capacity() * size_of::<ListedIntron>()) as u64 + self.contigs.bytes()
    }
}

impl IntronTable {
    pub fn read(path: &Path, machine: &Machine) -> Result<IntronTable> {
        let mut table = IntronTable::default();
        table.name = read_lines(path, machine, &mut table)?;
        ensure!(
            !table.has_title || !table.introns.is_empty(),
            "{}: no line has positions in its second and third fields; give a contig, a start, an end and a strand",
            table.name
        );
        Ok(table)
    }

    /// Each intron with the number of its contig among `contigs`, inside which it must lie.
    pub fn located(&self, contigs: &Contigs) -> Result<Vec<(usize, &ListedIntron)>> {
        let numbers = self.contigs.among(contigs);
        let locate = |intron: &ListedIntron| {
            let name = || quote(self.contigs.text(intron.contig));
            let contig = numbers[intron.contig as usize].with_context(|| {
                format!("the reference has no contig {}; check that both are of one assembly", name())
            })?;
            let length = contigs.get(contig).length;
            ensure!(
                u64::from(intron.span[1]) <= length,
                "contig {} has only {length} bases; check the positions",
                name()
            );
            Ok(contig)
        };
        let located = self.introns.iter().map(|intron| {
            Ok((locate(intron).with_context(|| format!("{}: line {}", self.name, intron.line))?, intron))
        });
        located.collect::<Result<_>>().map_err(declined)
    }
}

//! The index of bwa-mem2 2.2.1.

use anyhow::Result;
use bytemuck::{bytes_of, cast_slice};
use multiversion::multiversion;
use rayon::prelude::*;

use super::bwa::Dialect;
use super::bwa::annotations::contig_lengths;
use super::bwa::build::{both_strands, make_both_strands, stage_genome};
use super::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, ReferenceFormat, SortText, SortWork, TextPlan,
};
use super::rows::{BwtHeader, RowWriter, SymbolQueue};
use super::settings::{IndexSettings, Quirks};
use crate::machine::Machine;
use crate::seq::packed::{PackedDna, split_planes};
use crate::seq::reference::Reference;
use crate::sufsort::Block;
use crate::support::figures::Stage;
use crate::support::paths::Place;
use crate::support::staging::{StagedFile, Staging};

const INTERVAL: u64 = 8;
const HEADER_BYTES: u64 = 48;

pub struct BwaMem2;

impl IndexFormat for BwaMem2 {
    fn description(&self) -> &'static FormatDescription {
        &FormatDescription { name: "bwa-mem2", summary: "For bwa-mem2 2.2", readers: "bwa-mem2 2.2" }
    }

    fn names(&self) -> Vec<String> {
        ["bwt.2bit.64", "0123", "pac", "ann", "amb"].map(Into::into).into()
    }

    fn fingerprint(&self, _: &IndexSettings) -> Option<u64> {
        Some(INTERVAL)
    }

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        contig_lengths(&place.file("ann"))
    }
}

impl ReferenceFormat for BwaMem2 {
    fn begin(&self, settings: &IndexSettings, _: &Machine) -> Result<Box<dyn FormatBuild>> {
        Ok(Box::new(BwaMem2Build(settings.quirks)))
    }
}

struct BwaMem2Build(Quirks);

impl FormatBuild for BwaMem2Build {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        vec![both_strands(reference, INTERVAL)]
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        stage_genome(reference, Dialect::Modern, self.0, files)?;
        files.claim("bwt.2bit.64", bwt_bytes(2 * reference.length))?;
        files.claim("0123", 2 * reference.length).map(drop)
    }

    fn make(&self, _: &str, reference: &mut Reference) -> Result<SortText> {
        make_both_strands(reference)
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        let files = sort.files;
        files.monitor.time(Stage::WriteSymbols, || write_symbols(files.file("0123"), sort.dna()))?;
        Ok(SortWork::default().with_writer(Mem2Writer::new(files.file("bwt.2bit.64"), sort.dna().len(), sort.interval)))
    }
}

/// Where the high bytes of the samples, their low words, and the primary row start, for `length` symbols.
fn sections(length: u64) -> [u64; 3] {
    let records = (length + 1) / 64 + 1;
    let samples = (length + 1) / INTERVAL + 1;
    [0, samples, 5 * samples].map(|offset| HEADER_BYTES + 64 * records + offset)
}

fn bwt_bytes(length: u64) -> u64 {
    sections(length)[2] + 8
}

/// Writes the .0123 file: a byte for each symbol.
fn write_symbols(file: &StagedFile, text: &PackedDna) -> Result<()> {
    const SYMBOLS_AT_ONCE: u64 = 4 << 20;
    // Four threads keep up with any disk, and leave the other cores to the sort.
    (0..4u64).into_par_iter().try_for_each(|turn| {
        let mut codes = Vec::new();
        (turn * SYMBOLS_AT_ONCE..text.len()).step_by(4 * SYMBOLS_AT_ONCE as usize).try_for_each(|start| {
            text.unpack(start..text.len().min(start + SYMBOLS_AT_ONCE), &[0, 1, 2, 3], &mut codes);
            file.write_at(start, &codes)
        })
    })
}

/// Encodes the rows from `first` to `end`. Each record of 64 rows has the counts before it and a bit mask for each
/// symbol.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn encode(words: &[u64], first: u64, end: u64, primary: Option<u64>, counts: &mut [u64; 4]) -> Vec<[[u64; 4]; 2]> {
    let mut records = Vec::with_capacity(words.len().div_ceil(2));
    for (pair, row) in words.chunks(2).zip((first..).step_by(64)) {
        let left = split_planes(pair[0]);
        let right = split_planes(pair.get(1).copied().unwrap_or(0));
        let high = left.0 << 32 | right.0;
        let low = left.1 << 32 | right.1;
        // The primary row and the padding hold A's code, and set no bit.
        let absent = primary.filter(|primary| primary / 64 == row / 64).map_or(0, |primary| 1 << (63 - primary % 64))
            | u64::MAX.unbounded_shr((end - row).min(64) as u32);
        let masks = [!(high | low | absent), !high & low, high & !low, high & low];
        records.push([*counts, masks]);
        counts.iter_mut().zip(masks).for_each(|(count, mask)| *count += u64::from(mask.count_ones()));
    }
    records
}

/// Writes the .bwt.2bit.64 file.
struct Mem2Writer<'a> {
    file: &'a StagedFile,
    sections: [u64; 3],
    sorted_interval: u64,
    queue: SymbolQueue,
    written_rows: u64,
    counts: [u64; 4],
    primary: Option<u64>,
}

impl<'a> Mem2Writer<'a> {
    fn new(file: &'a StagedFile, length: u64, sorted_interval: u64) -> Self {
        Mem2Writer {
            file,
            sections: sections(length),
            sorted_interval,
            queue: SymbolQueue::default(),
            written_rows: 0,
            counts: [0; 4],
            primary: None,
        }
    }

    fn write_records(&mut self, multiple: u64) -> Result<()> {
        let first = self.written_rows;
        let records = self.queue.drain(multiple, |words, rows| {
            self.written_rows += rows;
            encode(words, first, first + rows, self.primary, &mut self.counts)
        });
        self.file.write_at(HEADER_BYTES + first, cast_slice(&records))
    }
}

impl RowWriter for Mem2Writer<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        self.primary = block.primary.or(self.primary);
        self.queue.push(&block.symbols, 0, block.rows);
        self.write_records(64)?;
        let (high, low): (Vec<u8>, Vec<u32>) = block
            .thinned_samples(self.sorted_interval, INTERVAL)
            .map(|position| ((position >> 32) as u8, position as u32))
            .unzip();
        let sample = block.first_row.div_ceil(INTERVAL);
        self.file.write_at(self.sections[0] + sample, &high)?;
        self.file.write_at(self.sections[1] + 4 * sample, cast_slice(&low))
    }

    fn finish(&mut self, header: &BwtHeader) -> Result<()> {
        // The number of rows is odd, so there always is a last, short record.
        self.write_records(1)?;
        self.file.write_at(0, &[bytes_of(&[header.length() + 1, 0]), bytes_of(&header.cumulative)].concat())?;
        self.file.write_at(self.sections[2], bytes_of(&header.primary))
    }
}

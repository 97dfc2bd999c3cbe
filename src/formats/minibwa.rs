//! The index of minibwa 0.7.

use std::ops::Range;

use anyhow::Result;
use bytemuck::{bytes_of, cast_slice};
use multiversion::multiversion;

use super::bwa::build::both_strands;
use super::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, ReferenceFormat, SortText, SortWork, TextPlan,
};
use super::rows::{BwtHeader, RowWriter, SymbolQueue};
use super::settings::{IndexSettings, Quirks};
use super::uracil::check_uracil;
use crate::machine::Machine;
use crate::seq::contigs::{Contigs, split_title};
use crate::seq::packed::{count_word, reverse_symbols};
use crate::seq::reference::{ParseOptions, Reference, SoftMasking};
use crate::sufsort::Block;
use crate::support::figures::Stage;
use crate::support::scramble;
use crate::support::staging::{StagedFile, Staging};

const INTERVAL: u64 = 16;
const HEADER_BYTES: u64 = 48;

pub struct Minibwa;

impl IndexFormat for Minibwa {
    fn description(&self) -> &'static FormatDescription {
        &FormatDescription { name: "minibwa", summary: "For minibwa", readers: "minibwa" }
    }

    fn names(&self) -> Vec<String> {
        ["mbw", "l2b"].map(Into::into).into()
    }

    fn fingerprint(&self, _: &IndexSettings) -> Option<u64> {
        Some(INTERVAL)
    }
}

impl ReferenceFormat for Minibwa {
    fn adjust(&self, options: &mut ParseOptions) {
        options.case = SoftMasking::Recorded;
    }

    fn begin(&self, _: &IndexSettings, _: &Machine) -> Result<Box<dyn FormatBuild>> {
        Ok(Box::new(Minibwa))
    }
}

impl FormatBuild for Minibwa {
    /// Without ambiguous bases the text is the same as bwa's, and shares its sort.
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        let as_bwa = both_strands(reference, INTERVAL);
        let own = TextPlan { name: "both strands, filled as minibwa does", ..as_bwa };
        vec![if reference.holes.is_empty() { as_bwa } else { own }]
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        check_uracil(reference, Quirks::Mended, files.monitor)?;
        files.claim("mbw", mbw_bytes(2 * reference.length))?;
        files.monitor.time(Stage::FillHoles, || fill_holes(reference));
        write_l2b(reference, files)
    }

    fn make(&self, _: &str, reference: &mut Reference) -> Result<SortText> {
        fill_holes(reference);
        reference.text.append_reverse_complement().map(|()| SortText::InReference)
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        Ok(SortWork::default().with_writer(MbwWriter::new(sort.files.file("mbw"), sort.dna().len(), sort.interval)))
    }
}

/// minibwa draws the ambiguous bases from SplitMix64, starting at state 11.
fn fill_holes(reference: &mut Reference) {
    let mut state = 11u64;
    reference.fill_holes("minibwa", || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        scramble(state) & 3
    });
}

/// The ranges that minibwa records. Touching ranges are joined, and any part that reaches a contig's end is dropped.
fn recorded(ranges: impl Iterator<Item = Range<u64>>, contigs: &Contigs) -> Vec<[u64; 2]> {
    let mut joined: Vec<[u64; 2]> = Vec::new();
    for range in ranges {
        match joined.last_mut() {
            Some(last) if last[1] == range.start => last[1] = range.end,
            _ => joined.push([range.start, range.end]),
        }
    }
    joined.retain_mut(|[start, end]| {
        let contig = contigs.get(contigs.at(*end - 1));
        *start = contig.offset.max(*start);
        *end < contig.end()
    });
    joined
}

/// Writes the .l2b file, from the forward strand.
fn write_l2b(reference: &Reference, files: &mut Staging) -> Result<()> {
    let contigs = &reference.contigs;
    let words = &reference.text.words()[..reference.length.div_ceil(32) as usize];
    let ambiguous = recorded(reference.holes.iter().map(|hole| hole.offset..hole.end()), contigs);
    let masked = recorded(reference.lower_case.iter().cloned(), contigs);
    // After `> name`, minibwa itself leaves the name empty.
    let names: Vec<u8> = contigs.iter().flat_map(|contig| contig.name().iter().chain(&[0])).copied().collect();
    let comments: Vec<u8> = contigs
        .iter()
        .flat_map(|contig| split_title(contig.title.trim_ascii_start()).1.into_iter().flatten().chain(&[0]))
        .copied()
        .collect();
    let sizes = [
        contigs.len(),
        reference.length as usize,
        ambiguous.len(),
        masked.len(),
        names.len(),
        comments.len(),
        words.len(),
    ]
    .map(|size| size as u64);
    let lengths: Vec<u64> = contigs.iter().map(|contig| contig.length).collect();
    let head =
        [b"L2B\x01\0\0\0\0", bytes_of(&sizes), cast_slice(&lengths), cast_slice(&ambiguous), cast_slice(&masked)]
            .concat();
    let start = head.len() as u64;
    let end = (head.len() + size_of_val(words)) as u64;
    let file = files.claim("l2b", end + (names.len() + comments.len()) as u64)?;
    file.write_at(0, &head)?;
    for (words, offset) in words.chunks(1 << 19).zip((start..).step_by(8 << 19)) {
        file.write_at(offset, cast_slice(&words.iter().map(|&word| reverse_symbols(word)).collect::<Vec<_>>()))?;
    }
    file.write_at(end, &[names, comments].concat())
}

/// Where the totals start in the .mbw file over `length` symbols. The samples' count and the samples follow.
fn totals_offset(length: u64) -> u64 {
    HEADER_BYTES + 64 * length.div_ceil(128)
}

fn mbw_bytes(length: u64) -> u64 {
    totals_offset(length) + 40 + 8 * (length / INTERVAL + 1)
}

/// Blocks of 128 symbols. Each count's top byte is that of the block's first half, if it has a second.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn encode(words: &[u64], counts: &mut [u64; 4]) -> Vec<[[u64; 4]; 2]> {
    let mut blocks = Vec::with_capacity(words.len().div_ceil(4));
    for words in words.chunks(4) {
        let [mut stored, mut symbols] = [*counts, [0; 4]];
        for (index, &word) in words.iter().enumerate() {
            if index == 2 {
                stored = std::array::from_fn(|symbol| stored[symbol] | (counts[symbol] - stored[symbol]) << 56);
            }
            symbols[index] = reverse_symbols(word);
            count_word(word, counts);
        }
        blocks.push([stored, symbols]);
    }
    blocks
}

/// Writes the .mbw file.
struct MbwWriter<'a> {
    file: &'a StagedFile,
    totals_offset: u64,
    sorted_interval: u64,
    queue: SymbolQueue,
    offset: u64,
    counts: [u64; 4],
}

impl<'a> MbwWriter<'a> {
    fn new(file: &'a StagedFile, length: u64, sorted_interval: u64) -> Self {
        MbwWriter {
            file,
            totals_offset: totals_offset(length),
            sorted_interval,
            queue: SymbolQueue::default(),
            offset: HEADER_BYTES,
            counts: [0; 4],
        }
    }

    fn write_blocks(&mut self, multiple: u64) -> Result<()> {
        let blocks = self.queue.drain(multiple, |words, _| encode(words, &mut self.counts));
        self.file.write_at(self.offset, cast_slice(&blocks))?;
        self.offset += size_of_val(&blocks[..]) as u64;
        Ok(())
    }
}

impl RowWriter for MbwWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        self.queue.push_without_primary(block);
        self.write_blocks(128)?;
        // Row 0 is a block of its own, and its position is stored as all ones.
        let samples: Vec<u64> = if block.first_row == 0 {
            vec![u64::MAX]
        } else {
            block.thinned_samples(self.sorted_interval, INTERVAL).collect()
        };
        self.file.write_at(self.totals_offset + 40 + 8 * block.first_row.div_ceil(INTERVAL), cast_slice(&samples))
    }

    fn finish(&mut self, header: &BwtHeader) -> Result<()> {
        self.write_blocks(1)?;
        self.file.write_at(
            0,
            &[b"MBW\x02", bytes_of(&INTERVAL.ilog2()), bytes_of(&header.primary), bytes_of(&header.cumulative)]
                .concat(),
        )?;
        self.file.write_at(
            self.totals_offset,
            &[bytes_of(&header.counts()), bytes_of(&(header.length() / INTERVAL + 1))].concat(),
        )
    }
}

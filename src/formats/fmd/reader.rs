//! Reads FMD files, whoever wrote them.
//!
//! The format has no checksum, but it says most things twice. Opening a file checks the blocks' headers against the
//! totals and the frames, and decoding checks each block's runs against the header that counts them.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytemuck::cast_slice_mut;

use super::frames::{BlockBatch, Frames};
use super::layout::{
    BLOCK_BYTES, BLOCK_WORDS, COUNT_BITS, HEADER_BYTES, MAGIC, MAX_SET_SYMBOLS, SymbolTotals, header_counts,
    header_words, room,
};
use crate::support::digest::Digest;

/// Decoding can start at each row that 2 to this power divides.
pub const SEEK_BITS: u32 = 20;
const FRAME_BYTES: u64 = size_of::<SymbolTotals>() as u64;

fn damaged(name: &str, problem: impl Display) -> anyhow::Error {
    anyhow!("{name}: {problem}; the file is damaged, so copy or build it again")
}

/// Whether `path` is a regular file that is named or starts as an FMD file.
pub fn is_fmd_file(path: &Path) -> bool {
    let mut start = [0; 3];
    let has_magic = |mut file: File| file.read_exact(&mut start).is_ok() && start == MAGIC[..3];
    path.is_file() && (path.extension().is_some_and(|own| own == "fmd") || File::open(path).is_ok_and(has_magic))
}

/// What a file that begins with `start` is, and what to do with it.
fn foreign_kind(start: &[u8]) -> &'static str {
    match start {
        [b'R', b'B', 2, ..] | [b'B', b'R', b'E', 1, ..] => {
            "this is an FMR or a BRE file; convert it with `ropebwt3 build -d -i`"
        }
        [b'R', b'L', b'D', ..] => "this FMD file has another version, alphabet or block size than ropebwt3's",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => "this file is compressed; decompress it",
        [b'>' | b'@', ..] => "this is FASTA or FASTQ, and not an FMD file; index it with `build-set`",
        _ => "this is not an FMD file; build one with `build-set --format fmd`",
    }
}

#[derive(Clone, Copy)]
pub struct FmdHeader {
    /// Of $, A, C, G, T and N.
    pub counts: [u64; 6],
    data_bytes: u64,
    pub file_bytes: u64,
}

impl FmdHeader {
    /// Also checks the file's size.
    pub fn read(file: &File, name: &str) -> Result<FmdHeader> {
        let file_bytes = file.metadata()?.len();
        let mut words = [0u64; HEADER_BYTES / 8];
        let start = &mut cast_slice_mut(&mut words)[..file_bytes.min(HEADER_BYTES as u64) as usize];
        file.read_exact_at(start, 0).with_context(|| format!("cannot read {name}"))?;
        ensure!(start.starts_with(MAGIC), "{name}: {}", foreign_kind(start));
        let [_, reserved, data_bytes, frames, counts @ ..] = words;
        let size = frames.saturating_mul(FRAME_BYTES).saturating_add(data_bytes).saturating_add(HEADER_BYTES as u64);
        ensure!(size == file_bytes, damaged(name, format_args!("it has {file_bytes} bytes and should have {size}")));
        let symbols = counts.into_iter().fold(0, u64::saturating_add);
        ensure!(symbols <= MAX_SET_SYMBOLS, "{name}: it is damaged, or over the limit of {MAX_SET_SYMBOLS} symbols");
        let is_sound = reserved == 0 && data_bytes > BLOCK_BYTES && frames == Frames::new(symbols, data_bytes).count;
        ensure!(is_sound && counts[0] > 0, damaged(name, "its header contradicts itself"));
        Ok(FmdHeader { counts, data_bytes, file_bytes })
    }

    pub fn symbols(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn strings(&self) -> u64 {
        self.counts[0]
    }

    /// Whether the counts are those of a set that has each string's reverse complement.
    pub fn may_have_both_strands(&self) -> bool {
        let [ends, a, c, g, t, n] = self.counts;
        ends.is_multiple_of(2) && n.is_multiple_of(2) && a == t && c == g
    }
}

/// A block that holds a row at which decoding can start.
#[derive(Clone, Copy)]
struct SeekPoint {
    block: u64,
    first_row: u64,
}

/// Checks the headers of a `batch` of the file `name`, which has so many `symbols`, and gives its seek points.
fn check_headers(batch: &BlockBatch, symbols: u64, name: &str) -> Result<Vec<SeekPoint>> {
    let mut points = Vec::new();
    let mut first_row = batch.before[0];
    for (number, block) in (batch.first..).zip(&batch.blocks) {
        let bad_header = || damaged(name, format_args!("the header of block {number} is wrong"));
        let kind = (block[0] >> 62) as usize;
        ensure!(kind < COUNT_BITS.len(), bad_header());
        let [rows, counts @ ..] = header_counts(block);
        let adds_up = counts.into_iter().fold(0, u64::saturating_add) == rows && (rows == 0) == (number == 0);
        let padding = block[header_words(kind) - 1].unbounded_shr([48, 32, 64][kind]);
        ensure!(adds_up && rows.saturating_add(first_row) <= symbols && padding == 0, bad_header());
        if first_row.next_multiple_of(1 << SEEK_BITS) < first_row + rows {
            points.push(SeekPoint { block: number - 1, first_row });
        }
        first_row += rows;
    }
    Ok(points)
}

pub struct FmdFile {
    pub name: String,
    file: File,
    pub header: FmdHeader,
    /// Of the blocks, which decide the rest.
    pub digest: Digest,
    seek_points: Vec<SeekPoint>,
}

impl FmdFile {
    /// Reads the whole of a regular file, and checks all but the runs.
    pub fn open(file: File, name: String) -> Result<FmdFile> {
        let header = FmdHeader::read(&file, &name)?;
        let mut next_frame = HEADER_BYTES as u64 + header.data_bytes;
        let (mut digest, mut seek_points, mut last_kind) = (Digest::default(), Vec::new(), 0);
        let inspect = |batch: &BlockBatch| {
            let mut digest = Digest::default();
            digest.extend(batch.bytes());
            Ok((check_headers(batch, header.symbols(), &name)?, digest))
        };
        let mut frames_match = true;
        let take = |batch: &BlockBatch, (points, own): (Vec<_>, _), frames: Vec<SymbolTotals>| {
            digest = digest.followed_by(own);
            seek_points.extend(points);
            last_kind = (batch.blocks[batch.blocks.len() - 1][0] >> 62) as usize;
            let mut stored = vec![[0; 7]; frames.len()];
            let read = file.read_exact_at(cast_slice_mut(&mut stored), next_frame);
            next_frame += stored.len() as u64 * FRAME_BYTES;
            frames_match &= stored == frames;
            read.with_context(|| format!("cannot read {name}"))
        };
        let totals = Frames::new(header.symbols(), header.data_bytes).scan(&file, inspect, take)?;
        let ends_in_a_header = header.data_bytes % BLOCK_BYTES == 8 * header_words(last_kind) as u64;
        let has_totals = totals[1..] == header.counts;
        ensure!(ends_in_a_header && has_totals, damaged(&name, "its blocks do not add up to its totals"));
        ensure!(frames_match, damaged(&name, "its rank frames do not match its blocks"));
        Ok(FmdFile { name, file, header, digest, seek_points })
    }

    pub fn damaged(&self, problem: impl Display) -> anyhow::Error {
        damaged(&self.name, problem)
    }

    /// The runs from that of `rows.start` on, for as long as `rows` last. Both ends must be rows at which decoding can
    /// start, or the end of the BWT.
    pub fn runs(&self, rows: Range<u64>) -> Result<FmdRuns<'_>> {
        let point_of = |row| self.seek_points[self.seek_points.partition_point(|point| point.first_row <= row) - 1];
        let start = point_of(rows.start);
        // The block after the last is read too, for its header.
        let end = match rows.end < self.header.symbols() {
            true => self.header.data_bytes.min((point_of(rows.end).block + 2) * BLOCK_BYTES),
            false => self.header.data_bytes,
        };
        let offset = start.block * BLOCK_BYTES;
        let mut blocks = vec![[0; BLOCK_WORDS]; (end - offset).div_ceil(BLOCK_BYTES) as usize];
        let bytes = &mut cast_slice_mut(&mut blocks)[..(end - offset) as usize];
        let read = self.file.read_exact_at(bytes, HEADER_BYTES as u64 + offset);
        read.with_context(|| format!("cannot read {}", self.name))?;
        Ok(FmdRuns { file: self, blocks, first_block: start.block, decoded: 0, next_row: start.first_row })
    }
}

/// Decodes consecutive blocks.
pub struct FmdRuns<'a> {
    file: &'a FmdFile,
    blocks: Vec<[u64; BLOCK_WORDS]>,
    first_block: u64,
    decoded: usize,
    /// The first row of the next block.
    pub next_row: u64,
}

impl FmdRuns<'_> {
    /// Appends the next block's runs, each as `its first row << 3 | its symbol`.
    #[inline(always)]
    pub fn decode_block(&mut self, starts: &mut Vec<u64>) -> Result<()> {
        let number = self.first_block + self.decoded as u64;
        let bad_block = || self.file.damaged(format_args!("the runs of block {number} do not match their counts"));
        let is_typed = |block: &[u64; BLOCK_WORDS]| block[0] >> 62 < COUNT_BITS.len() as u64;
        let Some([block, next]) = self.blocks[self.decoded..].first_chunk().filter(|pair| pair.iter().all(is_typed))
        else {
            bail!(bad_block());
        };
        let mut words = [0; BLOCK_WORDS + 2];
        words[..BLOCK_WORDS].copy_from_slice(block);
        let mut used = 64 * header_words((block[0] >> 62) as usize);
        let mut counts = [0u64; 8];
        let mut row = self.next_row;
        loop {
            let index = (used / 64).min(BLOCK_WORDS);
            let bits = words[index] << (used % 64) | words[index + 1] >> 1 >> (63 - used % 64);
            // Elias's delta code: the length's bits are counted in gamma code, and then follow without their first.
            let zeros = bits.leading_zeros();
            if zeros > 5 {
                let is_rest_empty = bits == 0 && words[index + 1..].iter().all(|&word| word == 0);
                let is_counted = counts[..6] == header_counts(next)[1..] && counts[6..] == [0; 2];
                ensure!(is_rest_empty && is_counted && used <= room(number), bad_block());
                break;
            }
            let magnitude = ((bits >> (63 - 2 * zeros)) as u32 - 1).min(MAX_SET_SYMBOLS.ilog2() + 1);
            let run = (bits << (2 * zeros) | 1 << 63) >> (60 - magnitude);
            starts.push(row << 3 | run & 7);
            row += run >> 3;
            counts[(run & 7) as usize] += run >> 3;
            used += (2 * zeros + 4 + magnitude) as usize;
        }
        self.next_row = row;
        self.decoded += 1;
        Ok(())
    }
}

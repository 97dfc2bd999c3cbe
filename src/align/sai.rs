//! The .sai file: the options, then each read's hits. Its layout follows the format of the index.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytemuck::{bytes_of, pod_read_unaligned};

use super::hits::{Ending, Hit, HitCollector, Hits, LEAST_LISTED_HITS, PLANNED_HITS_PER_READ};
use super::options::AlnOptions;
use crate::formats::bwa::Dialect;
use crate::formats::bwa::reader::IndexFiles;
use crate::seq::input::open_file;
use crate::support::budget::Budget;

const MAGIC: &[u8; 4] = b"SAI\x01";
/// What the part of a shard starts with instead.
pub const PART_MAGIC: [u8; 7] = *b"SAIPART";
pub const REALIGN: &str = "run `align` again on these reads with this index";

pub fn header(dialect: Dialect, options: &AlnOptions) -> Vec<u8> {
    [if dialect == Dialect::Classic { &[][..] } else { MAGIC }, bytes_of(options)].concat()
}

pub fn hit_bytes(dialect: Dialect) -> u64 {
    if dialect == Dialect::Classic { 16 } else { 24 }
}

fn put_hit(dialect: Dialect, hit: &Hit, bytes: &mut Vec<u8>) {
    let counts = u32::from_le_bytes([hit.mismatches, hit.opens, hit.extensions, 0]);
    if dialect == Dialect::Classic {
        let strand = u32::from(!hit.in_second_bwt) << 24;
        bytes.extend_from_slice(bytes_of(&[counts | strand, hit.low as u32, (hit.high - 1) as u32, hit.score as u32]));
    } else {
        let fields = u64::from(counts)
            | (hit.score as u64) << 24
            | u64::from(hit.insertions) << 44
            | u64::from(hit.deletions) << 54;
        bytes.extend_from_slice(bytes_of(&[fields, hit.low, hit.high - 1]));
    }
}

/// Gives the records of a batch in pieces that its loan has room for. A usual batch is one piece.
pub struct SaiEncoder {
    dialect: Dialect,
    hits: Hits,
    /// The next read, and how many of its hits an earlier piece has.
    read: usize,
    encoded: usize,
}

impl SaiEncoder {
    pub fn new(dialect: Dialect, hits: Hits) -> SaiEncoder {
        SaiEncoder { dialect, hits, read: 0, encoded: 0 }
    }
}

impl Iterator for SaiEncoder {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let reads = self.hits.reads();
        if self.read == reads {
            return None;
        }
        let mut room = (PLANNED_HITS_PER_READ * reads).max(LEAST_LISTED_HITS);
        let mut bytes = Vec::with_capacity(reads * size_of::<u32>() + room * hit_bytes(self.dialect) as usize);
        while self.read < reads && room > 0 {
            let hits = self.hits.of(self.read);
            if self.encoded == 0 {
                bytes.extend_from_slice(&(hits.len() as u32).to_le_bytes());
            }
            let part = &hits[self.encoded..hits.len().min(self.encoded + room)];
            part.iter().for_each(|hit| put_hit(self.dialect, hit, &mut bytes));
            room -= part.len();
            self.encoded += part.len();
            if self.encoded == hits.len() {
                (self.read, self.encoded) = (self.read + 1, 0);
            }
        }
        Some(bytes)
    }
}

pub struct SaiReader {
    pub name: String,
    pub options: AlnOptions,
    reader: BufReader<File>,
    dialect: Dialect,
    rows: u64,
    records: u64,
    host: Arc<Budget>,
}

impl SaiReader {
    pub fn open(path: &Path, index: &IndexFiles, host: &Arc<Budget>) -> Result<SaiReader> {
        let (file, name) = open_file(path)?;
        let reader = BufReader::with_capacity(1 << 18, file);
        let mut sai = SaiReader {
            name,
            options: AlnOptions::default(),
            reader,
            dialect: index.dialect,
            rows: index.rows(),
            records: 0,
            host: Arc::clone(host),
        };
        let is_part = sai.reader.fill_buf().context(sai.name.clone())?.starts_with(&PART_MAGIC);
        ensure!(!is_part, "{}: this is one shard's part; join the parts with `bwtsw-gpu join-sai` first", sai.name);
        sai.read_header().map_err(|problem| anyhow!("{}: {problem:#}; {REALIGN}", sai.name))?;
        Ok(sai)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        match self.reader.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("the file is truncated"),
            outcome => Ok(outcome.map(|()| bytes)?),
        }
    }

    fn read_header(&mut self) -> Result<()> {
        let start = self.take::<4>()?;
        let made_with = if start == *MAGIC { Dialect::Modern } else { Dialect::Classic };
        let first = if made_with == Dialect::Modern { self.take()? } else { start };
        self.options = pod_read_unaligned(&[&first[..], &self.take::<60>()?].concat());
        self.options.validate().context("this is not a .sai file, or log text got into it")?;
        ensure!(
            made_with == self.dialect,
            "the file was made with a {made_with} index, and this index is {}",
            self.dialect
        );
        Ok(())
    }

    fn hit(&mut self) -> Result<Hit> {
        let (hit, counts, last) = if self.dialect == Dialect::Classic {
            let [counts, low, last, score]: [u32; 4] = pod_read_unaligned(&self.take::<16>()?);
            (
                Hit { low: low.into(), score: score as i32, in_second_bwt: counts >> 24 & 1 == 0, ..Hit::default() },
                counts,
                last.into(),
            )
        } else {
            let [fields, low, last]: [u64; 3] = pod_read_unaligned(&self.take::<24>()?);
            let insertions = (fields >> 44 & 0x3ff) as u16;
            let deletions = (fields >> 54) as u16;
            (
                Hit { low, score: (fields >> 24 & 0xf_ffff) as i32, insertions, deletions, ..Hit::default() },
                fields as u32,
                last,
            )
        };
        let [mismatches, opens, extensions, _] = counts.to_le_bytes();
        let hit = Hit { high: last.wrapping_add(1), mismatches, opens, extensions, ..hit };
        let AlnOptions { mismatch_penalty, open_penalty, extension_penalty, .. } = self.options;
        let score = i32::from(mismatches) * mismatch_penalty
            + i32::from(opens) * open_penalty
            + i32::from(extensions) * extension_penalty;
        let gaps_agree = self.dialect == Dialect::Classic || u32::from(hit.insertions + hit.deletions) == hit.gaps();
        ensure!(
            hit.score == score && gaps_agree && (opens > 0 || extensions == 0),
            "the record is damaged, or log text got into the file"
        );
        ensure!(hit.low <= last && last < self.rows, "a hit lies outside this index, so the file is from another one");
        Ok(hit)
    }

    /// The hits of the next `reads` reads.
    pub fn next(&mut self, reads: usize) -> Result<Hits> {
        let mut hits = HitCollector::new(reads, &self.host);
        for read in 0..reads {
            ensure!(
                !self.reader.fill_buf()?.is_empty(),
                "{}: the file ends after {} records, before the reads do; {REALIGN}",
                self.name,
                self.records
            );
            self.records += 1;
            hits.begin(read, Ending::Whole);
            let mut record = || {
                (0..u32::from_le_bytes(self.take()?)).try_for_each(|_| self.hit().map(|hit| hits.append(read, [hit])))
            };
            record().map_err(|problem| anyhow!("{}, record {}: {problem}; {REALIGN}", self.name, self.records))?;
        }
        hits.finish()
    }

    /// Checks that the file ends where the reads did.
    pub fn finish(&mut self) -> Result<()> {
        ensure!(
            self.reader.fill_buf()?.is_empty(),
            "{}: the file goes on after {} records, where the reads end; {REALIGN}",
            self.name,
            self.records
        );
        Ok(())
    }
}

//! Writes .bwt and .sa files from sorted rows.

use anyhow::Result;
use multiversion::multiversion;

use super::layout::Dialect;
use crate::formats::rows::{BwtHeader, RowWriter, SymbolQueue, WriteAt};
use crate::seq::packed::count_word;
use crate::sufsort::Block;

pub struct BwtWriter<'a> {
    file: &'a dyn WriteAt,
    dialect: Dialect,
    queue: SymbolQueue,
    counts: [u64; 4],
    offset: u64,
    bytes: Vec<u8>,
}

/// Appends blocks of 128 symbols, each led by the counts before it. The last may be short.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn encode(dialect: Dialect, words: &[u64], symbols: u64, counts: &mut [u64; 4], bytes: &mut Vec<u8>) {
    for block in words.chunks(4) {
        dialect.put(bytes, *counts);
        for word in block {
            // Two 32-bit words, the earlier symbols first.
            bytes.extend_from_slice(&word.rotate_left(32).to_le_bytes());
            count_word(*word, counts);
        }
    }
    let padding = words.len() as u64 * 32 - symbols;
    counts[0] -= padding;
    bytes.truncate(bytes.len() - padding as usize / 16 * 4);
}

impl<'a> BwtWriter<'a> {
    pub fn new(file: &'a dyn WriteAt, dialect: Dialect) -> Self {
        BwtWriter {
            file,
            dialect,
            queue: SymbolQueue::default(),
            counts: [0; 4],
            offset: 5 * dialect.width() as u64,
            bytes: Vec::new(),
        }
    }

    fn write(&mut self, multiple: u64) -> Result<()> {
        self.queue
            .drain(multiple, |words, symbols| encode(self.dialect, words, symbols, &mut self.counts, &mut self.bytes));
        self.file.write_at(self.offset, &self.bytes)?;
        self.offset += self.bytes.len() as u64;
        self.bytes.clear();
        Ok(())
    }
}

impl RowWriter for BwtWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        self.queue.push_without_primary(block);
        self.write(128)
    }

    fn finish(&mut self, header: &BwtHeader) -> Result<()> {
        self.write(1)?;
        self.dialect.put(&mut self.bytes, self.counts);
        self.write(1)?;
        self.dialect.put(&mut self.bytes, header.values());
        self.file.write_at(0, &self.bytes)
    }
}

pub struct SaWriter<'a> {
    file: &'a dyn WriteAt,
    dialect: Dialect,
    interval: u64,
    sorted_interval: u64,
    bytes: Vec<u8>,
}

impl<'a> SaWriter<'a> {
    /// Keeps every `interval`-th row of a sort that samples every `sorted_interval`-th.
    pub fn new(file: &'a dyn WriteAt, dialect: Dialect, interval: u64, sorted_interval: u64) -> Self {
        SaWriter { file, dialect, interval, sorted_interval, bytes: Vec::new() }
    }
}

impl RowWriter for SaWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        // Row 0 is left out.
        if block.first_row == 0 {
            return Ok(());
        }
        self.bytes.clear();
        self.dialect.put(&mut self.bytes, block.thinned_samples(self.sorted_interval, self.interval));
        self.file.write_at((6 + block.first_row.div_ceil(self.interval)) * self.dialect.width() as u64, &self.bytes)
    }

    fn finish(&mut self, header: &BwtHeader) -> Result<()> {
        self.bytes.clear();
        self.dialect.put(&mut self.bytes, header.values().chain([self.interval, header.length()]));
        self.file.write_at(0, &self.bytes)
    }
}

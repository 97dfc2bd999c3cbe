//! Runs one sort into several file writers, each on its own thread, and writes packed text.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, anyhow};
use multiversion::multiversion;
use rayon::prelude::*;

use super::format::Header;
use super::staging::StagedFile;
use crate::machine::Machine;
use crate::seq::packed::{PackedDna, copy_symbols, count_symbols};
use crate::sufsort::{self, Block};

/// Blocks that may wait for a writer, so that a slow write does not stall the sort.
const WAITING_BLOCKS: usize = 8;
/// Host memory for the blocks in flight and the writers' buffers.
pub const WRITER_BYTES: u64 = 192 << 20;

/// Turns sorted rows into one file.
pub trait RowWriter: Send {
    fn push(&mut self, block: &Block) -> Result<()>;
    fn finish(&mut self, header: &Header) -> Result<()>;
}

/// Adds the 32 symbols of `word` to `counts`.
#[inline(always)]
pub fn count_word(word: u64, counts: &mut [u64; 4]) {
    const LOW_BITS: u64 = 0x5555_5555_5555_5555;
    let own = count_symbols(word >> 1 & LOW_BITS, word & LOW_BITS, 32);
    counts.iter_mut().zip(own).for_each(|(count, own)| *count += own);
}

/// BWT symbols that wait until they fill whole blocks of a file.
#[derive(Default)]
pub struct SymbolQueue {
    words: Vec<u64>,
    length: u64,
}

impl SymbolQueue {
    pub fn push(&mut self, words: &[u64], from: u64, count: u64) {
        self.words.resize((self.length + count).div_ceil(32) as usize, 0);
        copy_symbols(&mut self.words, self.length, words, from, count);
        self.length += count;
    }

    pub fn push_without_primary(&mut self, block: &Block) {
        block.around_primary().into_iter().for_each(|(from, count)| self.push(&block.symbols, from, count));
    }

    /// Hands over the most symbols that are a multiple of `multiple`, which is 1 or a multiple of 32.
    pub fn drain<T>(&mut self, multiple: u64, take: impl FnOnce(&[u64], u64) -> T) -> T {
        let symbols = self.length / multiple * multiple;
        let taken = take(&self.words[..symbols.div_ceil(32) as usize], symbols);
        self.words.drain(..symbols.div_ceil(32) as usize);
        self.length -= symbols;
        taken
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn count_words(words: &[u64]) -> [u64; 4] {
    let mut counts = [0; 4];
    words.iter().for_each(|&word| count_word(word, &mut counts));
    counts
}

fn cumulative_counts(text: &PackedDna) -> [u64; 4] {
    let add = |left: [u64; 4], right: [u64; 4]| std::array::from_fn(|symbol| left[symbol] + right[symbol]);
    let [_, c, g, t] = text.words().par_chunks(1 << 16).map(count_words).reduce(|| [0; 4], add);
    [c + g + t, g + t, t, 0].map(|greater| text.len() - greater)
}

/// Sorts `text`, sampling every `interval`-th row, and feeds every writer.
pub fn write_sorted(
    machine: &Machine,
    text: &PackedDna,
    interval: u64,
    reserved: u64,
    writers: &mut [Box<dyn RowWriter + '_>],
) -> Result<()> {
    let mut primary = 0;
    std::thread::scope(|scope| {
        let feed = |writer: &mut Box<dyn RowWriter + '_>, blocks: Receiver<Arc<Block>>| {
            blocks.iter().try_for_each(|block| machine.monitor.time("write", || writer.push(&block)))
        };
        let (senders, threads): (Vec<_>, Vec<_>) = writers
            .iter_mut()
            .map(|writer| {
                let (sender, blocks) = sync_channel(WAITING_BLOCKS);
                (sender, scope.spawn(move || feed(writer, blocks)))
            })
            .unzip();
        let sorted = sufsort::sort(machine, text, interval, reserved, &mut |block| {
            primary = block.primary.unwrap_or(primary);
            let block = Arc::new(block);
            senders
                .iter()
                .try_for_each(|sender| sender.send(Arc::clone(&block)))
                .map_err(|_| anyhow!("a writer stopped"))
        });
        drop(senders);
        // A writer's own error says more than that it stopped.
        threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked")).and(sorted)
    })?;
    let header = Header { primary, cumulative: cumulative_counts(text) };
    writers.iter_mut().try_for_each(|writer| writer.finish(&header))
}

/// Writes a .pac file: four bases a byte, padded by up to a whole byte, then the length modulo 4.
pub fn write_pac(file: &StagedFile, text: &PackedDna) -> Result<()> {
    const PIECE_WORDS: usize = 1 << 19;
    let size = text.len() as usize / 4 + 1;
    let mut piece = Vec::new();
    for (index, words) in text.words()[..size.div_ceil(8)].chunks(PIECE_WORDS).enumerate() {
        let offset = index * PIECE_WORDS * 8;
        piece.clear();
        piece.extend(words.iter().map(|word| word.to_be_bytes()));
        file.write_at(offset as u64, &piece.as_flattened()[..(piece.len() * 8).min(size - offset)])?;
    }
    file.write_at(size as u64, &[(text.len() % 4) as u8])
}

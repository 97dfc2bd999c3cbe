//! The last part of the .fmi file: the BWT, whose bytes also count equal codes nearby, and two tables of checkpoints.

use anyhow::Result;
use rayon::prelude::*;

use crate::formats::kaiju_alphabet::MOST_CODES;
use crate::support::staging::StagedFile;

/// The rows between the checkpoints of the first table, and of the second.
const SUPERBLOCK_ROWS: usize = 1 << 16;
const BLOCK_ROWS: usize = 256;
const HEADER_BYTES: u64 = 20;

/// The entries of the two tables.
pub fn checkpoints(rows: u64) -> [u64; 2] {
    [SUPERBLOCK_ROWS, BLOCK_ROWS].map(|step| rows.div_ceil(step as u64) + 1)
}

/// How many of the 256 values of a byte each code gets: about its share of the rows, and at least two.
fn shares(counts: &[u64]) -> Vec<u32> {
    let rows: u64 = counts.iter().sum();
    let mut shares: Vec<u32> =
        counts.iter().map(|&count| ((256.0 * (count as f64 / rows as f64)) as u32).max(2)).collect();
    let sum: u32 = shares.iter().sum();
    *shares.iter_mut().rev().max_by_key(|share| **share).expect("there are codes") += 256u32.saturating_sub(sum);
    for _ in 256..sum {
        *shares.iter_mut().filter(|share| **share > 2).min_by_key(|share| **share).expect("the least sum to 64") -= 1;
    }
    shares
}

/// Writes the part from the codes of all rows, in order.
pub struct CodedBwtWriter<'a> {
    file: &'a StagedFile,
    rows: u64,
    /// The first and the last byte value of each code.
    values: [[u8; 2]; MOST_CODES],
    /// For each code, the rows that start with a lesser one, plus its count so far.
    totals: Vec<u64>,
    waiting: Vec<u8>,
    written: u64,
    /// Where the coded BWT and the two tables start.
    offsets: [u64; 3],
}

impl<'a> CodedBwtWriter<'a> {
    pub fn stored_bytes(rows: u64, codes: u64) -> u64 {
        let [superblocks, blocks] = checkpoints(rows);
        HEADER_BYTES + rows + codes * (8 * superblocks + 2 * blocks) + 4 * (codes + 1)
    }

    /// The memory for `rows` that are pushed at once: they, and their checkpoints.
    pub fn bytes_for(rows: u64) -> u64 {
        let rows = rows + SUPERBLOCK_ROWS as u64;
        rows + rows / BLOCK_ROWS as u64 * 2 * MOST_CODES as u64
    }

    /// The part starts at `offset`, and `counts` has the rows of each code.
    pub fn new(file: &'a StagedFile, offset: u64, counts: &[u64]) -> Result<Self> {
        let rows: u64 = counts.iter().sum();
        let codes = counts.len() as u64;
        let [superblocks, blocks] = checkpoints(rows);
        let as_int = |value: u64| (value as u32).to_le_bytes();
        file.write_at(
            offset,
            &[&as_int(codes)[..], &rows.to_le_bytes(), &as_int(superblocks), &as_int(blocks)].concat(),
        )?;
        let first_table = offset + HEADER_BYTES + rows;
        let second_table = first_table + 8 * codes * superblocks;

        let mut values = [[0; 2]; MOST_CODES];
        let mut starts = vec![0];
        for (code, share) in shares(counts).into_iter().enumerate() {
            values[code] = [starts[code], starts[code] + share - 1].map(|value| value as u8);
            starts.push(starts[code] + share);
        }
        file.write_at(second_table + 2 * codes * blocks, bytemuck::cast_slice(&starts))?;
        let totals: Vec<u64> = (0..counts.len()).map(|code| counts[..code].iter().sum()).collect();
        file.write_at(second_table - 8 * codes, bytemuck::cast_slice(&totals))?;
        let offsets = [offset + HEADER_BYTES, first_table, second_table];
        Ok(CodedBwtWriter { file, rows, values, totals, waiting: Vec::new(), written: 0, offsets })
    }

    /// Takes the codes that `fill` appends, each of which must be in the alphabet.
    pub fn push(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        fill(&mut waiting)?;
        let is_last = self.written + waiting.len() as u64 == self.rows;
        let ready = if is_last { waiting.len() } else { waiting.len() / SUPERBLOCK_ROWS * SUPERBLOCK_ROWS };
        let codes = self.totals.len();
        let mut second_table = vec![0; ready.div_ceil(BLOCK_ROWS) * codes];
        let superblocks = waiting[..ready]
            .par_chunks_mut(SUPERBLOCK_ROWS)
            .zip(second_table.par_chunks_mut(SUPERBLOCK_ROWS / BLOCK_ROWS * codes));
        let counts: Vec<_> =
            superblocks.map(|(rows, table)| code_superblock(rows, table, codes, &self.values)).collect();
        let mut first_table = Vec::new();
        for counts in &counts {
            first_table.extend(&self.totals);
            self.totals.iter_mut().zip(counts).for_each(|(total, &count)| *total += u64::from(count));
        }
        if let Some(last) = counts.last().filter(|_| is_last) {
            second_table.extend(last[..codes].iter().map(|&count| count as u16));
        }
        let parts =
            [&waiting[..ready], bytemuck::cast_slice::<u64, u8>(&first_table), bytemuck::cast_slice(&second_table)];
        for (offset, bytes) in self.offsets.iter_mut().zip(parts) {
            self.file.write_at(*offset, bytes)?;
            *offset += bytes.len() as u64;
        }
        self.written += ready as u64;
        waiting.drain(..ready);
        self.waiting = waiting;
        Ok(())
    }
}

/// Codes `rows` in place, fills in the `table` of their blocks, and returns their counts.
///
/// A row's byte counts its code from the nearer end of its block, up to the code's last value.
fn code_superblock(
    rows: &mut [u8],
    table: &mut [u16],
    codes: usize,
    values: &[[u8; 2]; MOST_CODES],
) -> [u32; MOST_CODES] {
    let code_row = |row: &mut u8, seen: &mut [u8; MOST_CODES]| {
        let code = usize::from(*row) % MOST_CODES;
        let [first, last] = values[code];
        *row = first + seen[code].min(last - first);
        seen[code] += 1;
    };
    let mut counts = [0; MOST_CODES];
    for (block, entry) in rows.chunks_mut(BLOCK_ROWS).zip(table.chunks_mut(codes)) {
        entry.iter_mut().zip(counts).for_each(|(entry, count)| *entry = count as u16);
        let (front, back) = block.split_at_mut(block.len().min(BLOCK_ROWS / 2));
        let mut seen = [[0; MOST_CODES]; 2];
        front.iter_mut().for_each(|row| code_row(row, &mut seen[0]));
        back.iter_mut().rev().for_each(|row| code_row(row, &mut seen[1]));
        for (code, count) in counts.iter_mut().enumerate() {
            *count += u32::from(seen[0][code]) + u32::from(seen[1][code]);
        }
    }
    counts
}

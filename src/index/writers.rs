//! Runs one sort of a reference into the writers of the formats that share it.

use anyhow::Result;

use crate::formats::bwa::build::FILLER;
use crate::formats::feeding::{BlockQueue, BlockWriter};
use crate::formats::format::{PreparedSort, SortText, SortWork};
use crate::formats::rows::BwtHeader;
use crate::machine::Machine;
use crate::sufsort::{self, Block, Rows};

/// The host memory of the blocks in flight, and of the buffers of `writers` writers.
pub fn writer_bytes(length: u64, interval: u64, writers: u64) -> u64 {
    // A writer has a block's symbols in its queue, and then with their counts at up to a byte a row.
    BlockQueue::least_bytes(length, 2, interval) + writers * Block::most_bytes(1, length, 2 + 8, interval)
}

/// Sorts the text and runs `work` beside it. `reserved` is the host memory that is not available to the sorter.
pub fn write_sorted(machine: &Machine, sort: &PreparedSort, reserved: u64, work: SortWork) -> Result<()> {
    let SortWork { mut writers, jobs } = work;
    let queue = BlockQueue::new(machine, reserved, 4, sort.interval);
    let reserved = reserved + queue.further_bytes;
    let mut primary = 0;
    let pushers = writers.iter_mut().map(|writer| Box::new(|block: &Block| writer.push(block)) as BlockWriter);
    queue.feed(pushers.collect(), jobs, &mut |feed| {
        let sink = &mut |block: Block| {
            primary = block.primary.unwrap_or(primary);
            feed(block)
        };
        match sort.symbols {
            SortText::InReference => {
                let drawn = sort.reference.holes_filled_by(FILLER);
                sufsort::sort(machine, sort.dna(), drawn, Rows::ALL, sort.interval, reserved, sink)
            }
            SortText::Dna(text, rows) => sufsort::sort(machine, text, &[], rows.clone(), sort.interval, reserved, sink),
            SortText::Set(set, rows) => {
                sufsort::sort_set(machine, set, None, rows.clone(), sort.interval, reserved, sink)
            }
        }
    })?;
    let header = if matches!(sort.symbols, SortText::Set(..)) {
        BwtHeader::default()
    } else {
        BwtHeader::of(sort.dna(), primary)
    };
    writers.iter_mut().try_for_each(|writer| writer.finish(&header))
}

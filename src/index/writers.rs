//! Runs one sort into several file writers, each on its own thread, beside the jobs that need no rows.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, anyhow};

use crate::formats::bwa::build::FILLER;
use crate::formats::format::{PreparedSort, SortText, SortWork};
use crate::formats::rows::{BwtHeader, RowWriter};
use crate::machine::Machine;
use crate::seq::packed::MAX_LENGTH;
use crate::sufsort::{self, Block, Rows};
use crate::support::figures::Stage;
use crate::support::memory::GIB;
use crate::support::threads;

/// Blocks that may wait for a writer, so that a slow write does not stall the sort.
const WAITING_BLOCKS: usize = 8;
/// With ample memory, the writers' queues hold as many rows as a GPU sorts at once, so that they write during the next
/// sort.
const AMPLE_ROWS: u64 = 1 << 27;
const AMPLE_BYTES: u64 = 6 * GIB;

/// The host memory of the blocks in flight, and of the buffers of `writers` writers.
pub fn writer_bytes(length: u64, interval: u64, writers: u64) -> u64 {
    // A writer has a block's symbols in its queue, and then with their counts at up to a byte a row.
    Block::most_bytes(WAITING_BLOCKS as u64 + 2, length, 2, interval)
        + writers * Block::most_bytes(1, length, 2 + 8, interval)
}

/// Sorts the text and runs `work` beside it. `reserved` is the host memory that is not available to the sorter.
pub fn write_sorted(machine: &Machine, sort: &PreparedSort, reserved: u64, work: SortWork) -> Result<()> {
    let SortWork { mut writers, mut jobs } = work;
    let is_ample = machine.host.fits(reserved + AMPLE_BYTES);
    let waiting = if is_ample { (AMPLE_ROWS / Block::most_rows(sort.interval)) as usize } else { WAITING_BLOCKS };
    let reserved = reserved + Block::most_bytes((waiting - WAITING_BLOCKS) as u64, MAX_LENGTH, 4, sort.interval);
    let mut primary = 0;
    std::thread::scope(|scope| {
        let feed = |writer: &mut Box<dyn RowWriter + '_>, blocks: Receiver<Arc<Block>>| {
            blocks.iter().try_for_each(|block| machine.monitor.time(Stage::Write, || writer.push(&block)))
        };
        let (senders, mut threads): (Vec<_>, Vec<_>) = writers
            .iter_mut()
            .map(|writer| {
                let (sender, blocks) = sync_channel(waiting);
                Ok((sender, threads::spawn_in(scope, move || feed(writer, blocks))?))
            })
            .collect::<Result<_>>()?;
        let sink = &mut |block: Block| {
            // The jobs start with the first block, because until then the upload of the text needs the cores.
            for job in jobs.drain(..) {
                threads.push(threads::spawn_in(scope, job)?);
            }
            primary = block.primary.unwrap_or(primary);
            let block = Arc::new(block);
            senders
                .iter()
                .try_for_each(|sender| sender.send(Arc::clone(&block)))
                .map_err(|_| anyhow!("a writer stopped"))
        };
        let sorted = match sort.symbols {
            SortText::InReference => {
                let drawn = sort.reference.holes_filled_by(FILLER);
                sufsort::sort(machine, sort.dna(), drawn, Rows::ALL, sort.interval, reserved, sink)
            }
            SortText::Dna(text, rows) => sufsort::sort(machine, text, &[], rows.clone(), sort.interval, reserved, sink),
            SortText::Set(set, rows) => {
                sufsort::sort_set(machine, set, None, rows.clone(), sort.interval, reserved, sink)
            }
        };
        drop(senders);
        // A writer's error comes first, because the sort only learns that the writer stopped.
        threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked")).and(sorted)
    })?;
    let header = if matches!(sort.symbols, SortText::Set(..)) {
        BwtHeader::default()
    } else {
        BwtHeader::of(sort.dna(), primary)
    };
    writers.iter_mut().try_for_each(|writer| writer.finish(&header))
}

//! Runs one sort into several file writers, each on its own thread.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, anyhow};

use crate::formats::rows::{Header, RowWriter};
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::sufsort::{self, Block};
use crate::support::figures::Stage;
use crate::support::threads;

/// Blocks that may wait for a writer, so that a slow write does not stall the sort.
const WAITING_BLOCKS: usize = 8;

/// The host memory of the blocks in flight, and of the buffers of `writers` writers.
pub fn writer_bytes(length: u64, interval: u64, writers: u64) -> u64 {
    // A writer has a block's symbols in its queue, and then with their counts at up to a byte a row.
    Block::most_bytes(WAITING_BLOCKS as u64 + 2, length, 2, interval)
        + writers * Block::most_bytes(1, length, 2 + 8, interval)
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
            blocks.iter().try_for_each(|block| machine.monitor.time(Stage::Write, || writer.push(&block)))
        };
        let (senders, threads): (Vec<_>, Vec<_>) = writers
            .iter_mut()
            .map(|writer| {
                let (sender, blocks) = sync_channel(WAITING_BLOCKS);
                Ok((sender, threads::spawn_in(scope, move || feed(writer, blocks))?))
            })
            .collect::<Result<_>>()?;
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
    let header = Header::of(text, primary);
    writers.iter_mut().try_for_each(|writer| writer.finish(&header))
}

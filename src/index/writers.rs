//! Runs one sort into several file writers, each on its own thread.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, anyhow};

use crate::formats::rows::{Header, RowWriter};
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::sufsort::{self, Block};
use crate::support::figures::Stage;

/// Blocks that may wait for a writer, so that a slow write does not stall the sort.
const WAITING_BLOCKS: usize = 8;
/// Host memory for the blocks in flight and the writers' buffers.
pub const WRITER_BYTES: u64 = 192 << 20;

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
    let header = Header::of(text, primary);
    writers.iter_mut().try_for_each(|writer| writer.finish(&header))
}

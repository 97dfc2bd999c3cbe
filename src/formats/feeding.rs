//! Feeds the blocks of one sort to several writers, each on its own thread, beside the jobs that need no rows.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, anyhow};

use crate::machine::Machine;
use crate::seq::packed::MAX_LENGTH;
use crate::sufsort::Block;
use crate::support::figures::Stage;
use crate::support::memory::GIB;
use crate::support::monitor::Monitor;
use crate::support::threads;

/// Blocks that may wait for a writer, so that a slow write does not stall the sort.
const WAITING_BLOCKS: u64 = 8;
/// With ample memory, the writers' queues hold as many rows as a GPU sorts at once, so that they write during the next
/// sort.
const AMPLE_ROWS: u64 = 1 << 27;
const AMPLE_BYTES: u64 = 6 * GIB;

pub type BlockWriter<'a> = Box<dyn FnMut(&Block) -> Result<()> + Send + 'a>;
pub type SideJob<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;
type Sort<'a> = dyn FnMut(&mut dyn FnMut(Block) -> Result<()>) -> Result<()> + 'a;

/// The blocks between a sort and its writers.
pub struct BlockQueue<'a> {
    waiting: u64,
    /// The host memory that it takes beyond `least_bytes`.
    pub further_bytes: u64,
    monitor: &'a Monitor,
}

impl<'a> BlockQueue<'a> {
    /// For a text of `length` symbols of `bits` bits.
    pub fn least_bytes(length: u64, bits: u64, interval: u64) -> u64 {
        Block::most_bytes(WAITING_BLOCKS + 2, length, bits, interval)
    }

    /// `reserved` is the host memory that is already taken.
    pub fn new(machine: &'a Machine, reserved: u64, bits: u64, interval: u64) -> Self {
        let is_ample = machine.host.fits(reserved + AMPLE_BYTES);
        let waiting = if is_ample { AMPLE_ROWS / Block::most_rows(interval) } else { WAITING_BLOCKS };
        let further_bytes = Block::most_bytes(waiting - WAITING_BLOCKS, MAX_LENGTH, bits, interval);
        BlockQueue { waiting, further_bytes, monitor: &machine.monitor }
    }

    /// Runs `sort`, and gives every block that it makes to each writer.
    pub fn feed(&self, writers: Vec<BlockWriter>, mut jobs: Vec<SideJob>, sort: &mut Sort) -> Result<()> {
        std::thread::scope(|scope| {
            let feed = |mut writer: BlockWriter, blocks: Receiver<Arc<Block>>| {
                blocks.iter().try_for_each(|block| self.monitor.time(Stage::Write, || writer(&block)))
            };
            let (senders, mut threads): (Vec<_>, Vec<_>) = writers
                .into_iter()
                .map(|writer| {
                    let (sender, blocks) = sync_channel(self.waiting as usize);
                    Ok((sender, threads::spawn_in(scope, move || feed(writer, blocks))?))
                })
                .collect::<Result<_>>()?;
            let sorted = sort(&mut |block| {
                // The jobs start with the first block, because until then the upload of the text needs the cores.
                for job in jobs.drain(..) {
                    threads.push(threads::spawn_in(scope, job)?);
                }
                let block = Arc::new(block);
                senders
                    .iter()
                    .try_for_each(|sender| sender.send(Arc::clone(&block)))
                    .map_err(|_| anyhow!("a writer stopped"))
            });
            drop(senders);
            // A writer's error comes first, because the sort only learns that the writer stopped.
            threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked")).and(sorted)
        })
    }
}

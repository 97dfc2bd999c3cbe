//! `align`: bwa aln's inexact search, and the .sai file that holds its hits.

mod bounds;
mod cpu;
pub mod engine;
mod filter;
mod gpu;
pub mod hits;
pub mod options;
mod rules;
pub mod sai;
mod search;
pub mod shards;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::index::files::IndexFiles;
use crate::machine::Machine;
use crate::seq::input::Input;
use crate::seq::reads::{ReadOptions, Reader, Shard};
use crate::support::lock;
use crate::support::output::Output;
use options::Options;
use rules::Rules;

/// What a search needs to know of the options.
pub struct Settings {
    rules: Rules,
    /// By the length of the read.
    budgets: Vec<u8>,
}

impl Settings {
    pub fn new(options: &Options, files: &IndexFiles) -> Settings {
        Settings { rules: Rules::new(options, files.bwt_count()), budgets: options.budgets() }
    }
}

/// With a `shard`, writes a part for `shards::join` instead of a .sai file.
pub fn align(
    machine: &Arc<Machine>,
    prefix: &Path,
    reads: &Path,
    options: &Options,
    shard: Option<Shard>,
    output: Option<&Path>,
) -> Result<()> {
    let monitor = &machine.monitor;
    let files = IndexFiles::open(prefix)?;
    let reading = ReadOptions { codes_only: true, ..options.read_options() };
    let input = Input::open(reads)?;
    let summary = Arc::clone(&input.summary);
    let batches = shard
        .into_iter()
        .fold(Reader::new(input, reading, false, monitor)?, Reader::only)
        .batches(engine::batch_size(options));
    let mut output = Output::create(output, monitor)?;
    let (searcher, _) = engine::load(machine, &files, true, false)?;
    let settings = Settings::new(options, &files);
    let format = files.format;
    let records = searcher.overlap(batches, move |searcher, batch| {
        Ok((batch.len(), sai::encode(format, &searcher.search(&settings, &batch)?)))
    });
    output.write(&shard.map(|shard| shards::part_start(shard, &files)).unwrap_or_default())?;
    output.write(&sai::header(format, options))?;
    monitor.begin("reads", None);
    for batch in records {
        let (reads, bytes) = batch?;
        monitor.time("write", || output.write(&bytes))?;
        monitor.advance(reads as u64);
    }
    monitor.end();
    output.write(&shard.map(|_| shards::part_end(lock(&summary).digest)).unwrap_or_default())?;
    searcher.summarise();
    output.finish()
}

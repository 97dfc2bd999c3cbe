//! `align`: searches a file of reads, and writes a .sai file or one shard's part.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::options::Options;
use super::rules::Settings;
use super::searcher::{Searcher, batch_size};
use super::{sai, shards};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::seq::input::Input;
use crate::seq::reads::{ReadOptions, Reader, Shard};
use crate::support::figures::Stage;
use crate::support::lock;
use crate::support::output::Output;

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
    let batches =
        shard.into_iter().fold(Reader::new(input, reading, monitor)?, Reader::only).batches(batch_size(options));
    let mut output = Output::create(output, monitor)?;
    let searcher = Searcher::load(machine, &files)?;
    let settings = Settings::new(options, &files);
    let dialect = files.dialect;
    let records = searcher.overlap(batches, move |searcher, batch| {
        Ok((batch.len(), sai::encode(dialect, &searcher.search(&settings, &batch)?)))
    });
    output.write(&shard.map(|shard| shards::part_start(shard, &files)).unwrap_or_default())?;
    output.write(&sai::header(dialect, options))?;
    monitor.begin("reads", None);
    for batch in records {
        let (reads, bytes) = batch?;
        monitor.time(Stage::Write, || output.write(&bytes))?;
        monitor.advance(reads as u64);
    }
    monitor.end();
    output.write(&shard.map(|_| shards::part_end(lock(&summary).digest)).unwrap_or_default())?;
    searcher.summarise();
    output.finish()
}

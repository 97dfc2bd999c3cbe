//! `align`: searches a file of reads, and writes a .sai file or one shard's part.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::options::AlnOptions;
use super::rules::SearchSettings;
use super::sai::SaiEncoder;
use super::searcher::{LEAST_BATCH_BYTES, Searcher, batch_size};
use super::{sai, shards};
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::run::input_reference;
use crate::seq::input::Input;
use crate::seq::reads::{ReadOptions, Reader, Shard};
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::lock;
use crate::support::output::Output;

/// With a `shard`, writes a part for `shards::join` instead of a .sai file.
pub fn align(
    machine: &Arc<Machine>,
    prefix: &Path,
    reads: &Path,
    reference: Option<&Path>,
    options: &AlnOptions,
    shard: Option<Shard>,
    output: Option<&Path>,
) -> Result<()> {
    let monitor = &machine.monitor;
    let index = PlannedIndex::new(machine, IndexFiles::open(prefix)?, Searcher::working_memory())?;
    let mut input = Input::open(reads, machine)?;
    input.decode_cram(&input_reference(&index, reference)?, machine)?;
    let mates = options.read_options().records.mates;
    if mates.first != mates.second && input.bam_header()?.is_some_and(|header| header.is_sorted_by_position) {
        let name = &input.name;
        monitor.warn(format_args!(
            "{name} is sorted by position, so `sampe` will refuse its mates; `map -b --interleaved` pairs them"
        ));
    }
    machine.host.require(LEAST_BATCH_BYTES)?;
    let summary = Arc::clone(&input.summary);
    let reader = Reader::new(input, ReadOptions { codes_only: true, ..options.read_options() }, machine)?;
    let batches = reader.batches(batch_size(options), shard.unwrap_or(Shard::ALL));
    let mut output = Output::create(output)?;
    let searcher = Searcher::load(&index)?;
    let settings = SearchSettings::new(options, &index.files);
    let dialect = index.files.dialect;
    let records = searcher.overlap(batches, move |searcher, mut batch| {
        let mut pieces = SaiEncoder::new(dialect, searcher.search(&settings, &batch)?);
        // The first piece is usually the only one, and is encoded here so that the writer need not.
        Ok((pieces.next().into_iter().chain(pieces), batch.loan.take()))
    });

    let mut written = Digest::default();
    let mut write = |bytes: &[u8]| {
        shard.inspect(|_| written.extend(bytes));
        monitor.time(Stage::Write, || output.write(bytes))
    };
    write(&shard.map(|shard| shards::part_start(shard, &index.files)).unwrap_or_default())?;
    write(&sai::header(dialect, options))?;
    for batch in records {
        let (mut pieces, _loan) = batch?;
        pieces.try_for_each(|bytes| write(&bytes))?;
    }
    monitor.end();
    output.write(&shard.map(|_| shards::part_end(lock(&summary).digest, written)).unwrap_or_default())?;
    index.files.ensure_unchanged()?;
    searcher.summarise();
    output.finish()
}

//! `map`: the search and then samse or sampe, in one pass with the index loaded once.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::align::Settings;
use crate::align::options::Options;
use crate::align::searcher::{Searcher, batch_size};
use crate::formats::bwa::reader::IndexFiles;
use crate::machine::Machine;
use crate::records::RecordOptions;
use crate::sampe::{self, PairOptions};
use crate::samse;
use crate::samse::context::Context;
use crate::seq::input::Input;
use crate::seq::mates;
use crate::seq::reads::{Mates, ReadOptions, Reader};

/// What a hit that does not match is blamed on, since there is no .sai file.
const SOURCE: &str = "the search";

pub fn map_single(
    machine: &Arc<Machine>,
    prefix: &Path,
    reads: &Path,
    options: &Options,
    alternatives: i32,
    record_options: RecordOptions,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let batches =
        Reader::new(Input::open(reads)?, options.read_options(), &machine.monitor)?.batches(batch_size(options));
    let sink = record_options.open_sink(&machine.monitor)?;
    let (searcher, genome) = Searcher::load_with_genome(machine, &files)?;
    let context = Context::new(machine, genome, *options, record_options, &*sink);
    let settings = Settings::new(options, &files);
    let searched =
        searcher.overlap(batches, move |searcher, batch| searcher.search(&settings, &batch).map(|hits| (batch, hits)));
    context.write(sink, samse::records(&context, searched, alternatives, SOURCE.into()))?;
    searcher.summarise();
    Ok(())
}

/// Without a `second` file, the mates are interleaved in the first.
pub fn map_pairs(
    machine: &Arc<Machine>,
    prefix: &Path,
    first: &Path,
    second: Option<&Path>,
    options: &Options,
    pairing: PairOptions,
    record_options: RecordOptions,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let reading = options.read_options();
    // From BAM, each file gives its own mate, so one file may be named twice.
    let own_mate =
        [true, false].map(|first| ReadOptions { mates: Mates { single: false, first, second: !first }, ..reading });
    let batches = match second {
        Some(second) => mates::from_two_files(
            &machine.monitor,
            [first, second],
            if first == second { own_mate } else { [reading; 2] },
        ),
        None => mates::interleaved(&machine.monitor, first, reading),
    }?;
    let sink = record_options.open_sink(&machine.monitor)?;
    let (searcher, genome) = Searcher::load_with_genome(machine, &files)?;
    let context = Context::new(machine, genome, *options, record_options, &*sink);
    let settings = Settings::new(options, &files);
    let searched = searcher.overlap(batches, move |searcher, mates| {
        let [first, second] = mates.map(|batch| searcher.search(&settings, &batch).map(|hits| (batch, hits)));
        Ok([first?, second?])
    });
    context.write(sink, sampe::records(&context, searched, pairing, [SOURCE; 2].map(Into::into)))?;
    sampe::summarise(&machine.monitor);
    searcher.summarise();
    Ok(())
}

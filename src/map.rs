//! `map`: the search and then samse or sampe, in one pass with the index loaded once.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::align::Settings;
use crate::align::engine::batch_size;
use crate::align::options::Options;
use crate::index::files::IndexFiles;
use crate::machine::Machine;
use crate::sampe::{self, PairOptions, mates};
use crate::samse::record::Style;
use crate::samse::{self, Context};
use crate::seq::input::Input;
use crate::seq::reads::{Mates, ReadOptions, Reader};
use crate::support::output::Output;

/// What a hit that does not match is blamed on, since there is no .sai file.
const SOURCE: &str = "the search";

pub fn map_single(
    machine: &Arc<Machine>,
    prefix: &Path,
    reads: &Path,
    options: &Options,
    alternatives: i32,
    style: Style,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let batches =
        Reader::new(Input::open(reads)?, options.read_options(), false, &machine.monitor)?.batches(batch_size(options));
    let output = Output::create(style.path.as_deref(), &machine.monitor)?;
    let (context, searcher) = Context::load(machine, &files, true, *options, style)?;
    let settings = Settings::new(options, &files);
    let searched =
        searcher.overlap(batches, move |searcher, batch| searcher.search(&settings, &batch).map(|hits| (batch, hits)));
    context.write(output, samse::records(&context, searched, alternatives, SOURCE.into()))?;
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
    style: Style,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let reading = options.read_options();
    // From BAM, each file gives its own mate, so one file may be named twice.
    let own_mate =
        [true, false].map(|first| ReadOptions { mates: Mates { single: false, first, second: !first }, ..reading });
    let batches = match second {
        Some(second) => {
            mates::from_two_files(machine, [first, second], if first == second { own_mate } else { [reading; 2] })
        }
        None => mates::interleaved(machine, first, reading),
    }?;
    let output = Output::create(style.path.as_deref(), &machine.monitor)?;
    let (context, searcher) = Context::load(machine, &files, true, *options, style)?;
    let settings = Settings::new(options, &files);
    let searched = searcher.overlap(batches, move |searcher, mates| {
        let [first, second] = mates.map(|batch| searcher.search(&settings, &batch).map(|hits| (batch, hits)));
        Ok([first?, second?])
    });
    context.write(output, sampe::records(&context, searched, pairing, [SOURCE; 2].map(Into::into)))?;
    sampe::summarise(&machine.monitor);
    searcher.summarise();
    Ok(())
}

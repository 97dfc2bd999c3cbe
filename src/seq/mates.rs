//! Reads the two mates of each pair in step, from two files or from one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::input::Input;
use super::reads::{Batch, BatchSize, ReadOptions, Reader};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, generate};
use crate::support::quote;

/// bwa estimates the insert size anew for each batch of this many pairs.
const BATCH: BatchSize = BatchSize { reads: 1 << 18, bytes: usize::MAX };

/// `names` are the files' and `earlier` counts the pairs before this batch.
fn check_names([first, second]: &[Batch; 2], names: &str, earlier: usize) -> Result<()> {
    let name = |batch, pair| Batch::read(batch, pair).name;
    if let Some(pair) = (0..first.len().min(second.len())).find(|&pair| name(first, pair) != name(second, pair)) {
        let first = quote(name(first, pair));
        let second = quote(name(second, pair));
        bail!(
            "{names}: the mates of pair {} are named {first} and {second}, so they are out of step; put both in the same order",
            earlier + pair + 1
        );
    }
    Ok(())
}

pub fn from_two_files(
    monitor: &Arc<Monitor>,
    paths: [&Path; 2],
    options: [ReadOptions; 2],
) -> Result<TryIter<[Batch; 2]>> {
    let open = |mate: usize| {
        Ok::<_, anyhow::Error>(
            Reader::new(Input::open(paths[mate])?, ReadOptions { paired: true, ..options[mate] }, monitor)?
                .batches(BATCH),
        )
    };
    let mut files = [open(0)?, open(1)?];
    let mut pairs = 0;
    let names = format!("{} and {}", paths[0].display(), paths[1].display());
    Ok(generate(move || {
        let [first, second] = files.each_mut().map(|file| file.next().transpose());
        let batches = [first?.unwrap_or_default(), second?.unwrap_or_default()];
        check_names(&batches, &names, pairs)?;
        if batches[0].len() != batches[1].len() {
            let mut total = |mate: usize| {
                files[mate]
                    .by_ref()
                    .try_fold(pairs + batches[mate].len(), |total, batch| batch.map(|batch| total + batch.len()))
            };
            bail!(
                "{names} have {} and {} reads, and mate files must have as many; check that both are whole",
                total(0)?,
                total(1)?
            );
        }
        pairs += batches[0].len();
        Ok((batches[0].len() > 0).then_some(batches))
    }))
}

pub fn interleaved(monitor: &Arc<Monitor>, path: &Path, options: ReadOptions) -> Result<TryIter<[Batch; 2]>> {
    let input = Input::open(path)?;
    let name = input.name.clone();
    let mut pairs = 0;
    let batches = Reader::new(input, ReadOptions { paired: true, ..options }, monitor)?.interleaved(BATCH);
    Ok(Box::new(batches.map(move |batches| {
        let batches = batches?;
        check_names(&batches, &name, pairs)?;
        pairs += batches[1].len();
        if batches[0].len() != batches[1].len() {
            bail!(
                "{name} has {} reads, and interleaved pairs need an even number; check that it is whole",
                2 * pairs + 1
            );
        }
        Ok(batches)
    })))
}

//! Reads the two mates of each pair in step, from two files or from one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::batch::{Batch, Read};
use super::input::Input;
use super::reads::{BatchSize, ReadOptions, Reader};
use crate::machine::Machine;
use crate::support::budget::Loan;
use crate::support::figures::{Count, Stage};
use crate::support::pipeline::{TryIter, ahead, generate};
use crate::support::{quote, threads};

/// The reads that wait to be paired: of two files, or of one that has the mates in turn.
enum Files {
    Two(Box<[Reader; 2]>),
    /// With the mates that have been taken from it.
    Interleaved(Box<(Reader, [Batch; 2])>, usize),
}

struct Pairs {
    files: Files,
    names: String,
    size: BatchSize,
    is_bam: bool,
    /// Those before the waiting ones.
    earlier: usize,
}

/// Whether two names differ only in a last digit that follows a separator.
fn differ_by_suffix(first: &[u8], second: &[u8]) -> bool {
    fn stem(name: &[u8]) -> &[u8] {
        if let [stem @ .., b'.' | b'_' | b'/' | b':' | b'-', b'1'..=b'4'] = name { stem } else { name }
    }
    stem(first) == stem(second) || stem(first) == second || first == stem(second)
}

/// Fails unless the mates of the pair with that number, from 1, have one name.
#[inline]
pub fn check_names(files: &str, pair: usize, [first, second]: [&[u8]; 2]) -> Result<()> {
    if first == second {
        return Ok(());
    }
    let problem = match differ_by_suffix(first, second) {
        true => "and only the suffixes /1 and /2 are taken off, as in bwa; remove the suffixes, or make them those",
        false => "so they are out of step; put both in the same order",
    };
    bail!("{files}: the mates of pair {pair} are named {} and {}, {problem}", quote(first), quote(second))
}

/// Counts the rest of two files, of which one has ended after `earlier` pairs, for the error.
pub fn uneven(readers: &mut [Reader; 2], earlier: usize) -> Result<anyhow::Error> {
    let mut totals = [earlier; 2];
    for (total, reader) in totals.iter_mut().zip(readers.iter_mut()) {
        while let reads @ 1.. = reader.refill()? {
            *total += reads;
            reader.advance(reads);
        }
    }
    bail!(
        "{} and {} have {} and {} reads, and mate files must have as many; check that both are whole",
        readers[0].name,
        readers[1].name,
        totals[0],
        totals[1]
    )
}

impl Files {
    fn reader(&self) -> &Reader {
        match self {
            Files::Two(readers) => &readers[0],
            Files::Interleaved(parts, _) => &parts.0,
        }
    }

    /// Gives how many of each mate wait, which is 0 only at the end.
    fn refill(&mut self) -> Result<[usize; 2]> {
        let (parts, taken) = match self {
            Files::Two(readers) => return Ok([readers[0].refill()?, readers[1].refill()?]),
            Files::Interleaved(parts, taken) => (parts, taken),
        };
        let (reader, mates) = &mut **parts;
        while *taken == mates[1].len() && reader.refill()? > 0 {
            let mut next = [Batch::default(), Batch::default()];
            next[0].extend_from(&mates[0], *taken..mates[0].len());
            let (batch, first) = reader.waiting();
            for read in first..batch.len() {
                next[next[0].len() - next[1].len()].extend_from(batch, read..read + 1);
            }
            reader.advance(batch.len() - first);
            *mates = next;
            *taken = 0;
        }
        Ok(mates.each_ref().map(|mate| mate.len() - *taken))
    }

    fn waiting(&self) -> [(&Batch, usize); 2] {
        match self {
            Files::Two(readers) => readers.each_ref().map(Reader::waiting),
            Files::Interleaved(parts, taken) => parts.1.each_ref().map(|mate| (mate, *taken)),
        }
    }

    fn advance(&mut self, pairs: usize) {
        match self {
            Files::Two(readers) => readers.iter_mut().for_each(|reader| reader.advance(pairs)),
            Files::Interleaved(_, taken) => *taken += pairs,
        }
    }
}

impl Pairs {
    fn uneven(&mut self) -> Result<anyhow::Error> {
        let Files::Two(readers) = &mut self.files else {
            bail!(
                "{} has {} reads, and interleaved pairs need an even number; check that it is whole",
                self.names,
                2 * self.earlier + 1
            );
        };
        uneven(readers, self.earlier)
    }

    /// Whether the pair is kept. bwa leaves out a read with no bases, unless it is from BAM.
    fn check(&self, [first, second]: [Read; 2], pair: usize) -> Result<bool> {
        let names = &self.names;
        let pair = self.earlier + pair + 1;
        ensure!(
            self.is_bam || first.codes.is_empty() == second.codes.is_empty(),
            "{names}: one mate of pair {pair}, {}, is empty, which would put the mates out of step; remove the pair",
            quote(if first.codes.is_empty() { first.name } else { second.name })
        );
        check_names(names, pair, [first.name, second.name])?;
        Ok(self.is_bam || !first.codes.is_empty())
    }

    /// Takes up to `wanted` pairs that are kept, or one that is not. Gives how many are kept, and what they cost.
    /// They join `batches` if the loan can grow.
    fn take(&mut self, wanted: usize, batches: &mut [Batch; 2], loan: &mut Option<Loan>) -> Result<(usize, u64)> {
        let waiting = self.files.waiting();
        let mut kept = 0;
        while kept < wanted && self.check(waiting.map(|(batch, first)| batch.read(first + kept)), kept)? {
            kept += 1;
        }
        let cost = waiting.iter().map(|&(batch, first)| self.size.cost(batch, first..first + kept)).sum();
        if loan.take_if(|loan| !loan.grow(cost)).is_some() {
            *batches = Default::default();
        }
        for (batch, (source, first)) in batches.iter_mut().zip(waiting).filter(|_| loan.is_some()) {
            if batch.len() == 0 {
                batch.reserve_like(source, self.size.reads);
            }
            batch.extend_from(source, first..first + kept);
        }
        if kept == 0 {
            self.files.reader().monitor.add(Count::EmptyReads, 2);
        }
        self.files.advance(kept.max(1));
        self.earlier += kept.max(1);
        Ok((kept, cost))
    }

    /// A batch has a fixed number of pairs. One that does not fit is only measured, for the refusal.
    fn next_batch(&mut self) -> Result<Option<[Batch; 2]>> {
        let host = Arc::clone(&self.files.reader().host);
        let mut batches: [Batch; 2] = Default::default();
        let mut loan = Some(host.lend(0)).filter(|_| host.fits(0));
        let mut pairs = 0;
        let mut bytes = 0;
        while pairs < self.size.reads {
            match self.files.refill()? {
                [0, 0] => break,
                [0, _] | [_, 0] => return Err(self.uneven()?),
                [first, second] => {
                    let (kept, cost) =
                        self.take(first.min(second).min(self.size.reads - pairs), &mut batches, &mut loan)?;
                    pairs += kept;
                    bytes += cost;
                }
            }
        }
        // Later batches may have longer names or reads.
        ensure!(loan.is_some(), host.refusal(bytes + bytes / 8));
        let reader = self.files.reader();
        reader.monitor.expect(reader.expected_reads() * if matches!(self.files, Files::Two(_)) { 2 } else { 1 });
        ensure!(
            !self.is_bam || pairs < 10 || batches[0].codes() != batches[1].codes(),
            "{}: each read would be paired with itself; search the first mates with -b -1 and the second with -b -2",
            self.names
        );
        batches[0].loan = loan;
        Ok((pairs > 0).then_some(batches))
    }

    fn batches(mut self) -> Result<TryIter<[Batch; 2]>> {
        let reader = self.files.reader();
        let monitor = Arc::clone(&reader.monitor);
        if !reader.host.fits(0) {
            // The refusal comes before the index is loaded, and counts a batch.
            self.next_batch()?;
        }
        Ok(ahead(generate(move || monitor.time(Stage::ReadReads, || self.next_batch())), 1))
    }
}

pub fn open_both(machine: &Arc<Machine>, paths: [&Path; 2], options: [ReadOptions; 2]) -> Result<[Reader; 2]> {
    // One program may be writing both, and may open either first.
    let (sender, opened) = std::sync::mpsc::channel();
    for (mate, path) in paths.map(Path::to_path_buf).into_iter().enumerate() {
        let machine = Arc::clone(machine);
        let sender = sender.clone();
        let open =
            move || Reader::new(Input::open(&path, &machine)?, ReadOptions { paired: true, ..options[mate] }, &machine);
        threads::spawn(move || drop(sender.send(open().map(|reader| (mate, reader)))))?;
    }
    let mut readers = [opened.recv()??, opened.recv()??];
    readers.sort_by_key(|reader| reader.0);
    Ok(readers.map(|reader| reader.1))
}

pub fn from_two_files(
    machine: &Arc<Machine>,
    paths: [&Path; 2],
    options: [ReadOptions; 2],
    size: BatchSize,
) -> Result<TryIter<[Batch; 2]>> {
    let readers = open_both(machine, paths, options)?;
    let names = format!("{} and {}", readers[0].name, readers[1].name);
    Pairs { files: Files::Two(readers.into()), names, size, is_bam: options[0].bam && options[1].bam, earlier: 0 }
        .batches()
}

pub fn interleaved(
    machine: &Machine,
    input: Input,
    options: ReadOptions,
    size: BatchSize,
) -> Result<TryIter<[Batch; 2]>> {
    let reader = Reader::new(input, ReadOptions { paired: true, ..options }, machine)?;
    let names = reader.name.clone();
    Pairs {
        files: Files::Interleaved((reader, Default::default()).into(), 0),
        names,
        size,
        is_bam: options.bam,
        earlier: 0,
    }
    .batches()
}

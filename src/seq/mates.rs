//! Reads the two mates of each pair in step, from two files or from one.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Result, bail, ensure};

use super::batch::{Batch, Read};
use super::input::Input;
use super::raw_read::Role;
use super::reads::{BatchSize, ReadOptions, Reader};
use crate::machine::Machine;
use crate::support::budget::Loan;
use crate::support::figures::{Count, Stage};
use crate::support::pipeline::{TryIter, ahead, generate};
use crate::support::{quote, threads};

/// The reads that wait to be paired: of two files, or of one that has the mates in turn.
enum MateFiles {
    Two(Box<[Reader; 2]>),
    Interleaved(Box<InterleavedFile>),
}

struct InterleavedFile {
    reader: Reader,
    /// The first and the second mates that have been read, and how many pairs of them have been taken.
    mates: [Batch; 2],
    taken: usize,
    /// The file is collated BAM, whose pairs end at its first single read.
    is_collated: bool,
    /// Gets the reader when the pairs have ended.
    rest: Sender<Reader>,
}

/// Which of two BAM files has the first mates.
#[derive(Clone, Copy, PartialEq)]
pub enum MateOrder {
    /// The first file, whatever its flags say, as in `bwa sampe`.
    AsGiven,
    /// The first file, and its flags must agree.
    AsFlagged,
}

struct PairReader {
    files: MateFiles,
    names: String,
    size: BatchSize,
    is_bam: bool,
    order: MateOrder,
    /// The pairs before the waiting ones.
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

/// The same for two reads, whose flags must fit too if they are from BAM.
#[inline]
pub fn check_pair(files: &str, pair: usize, [first, second]: [&Read; 2], order: MateOrder) -> Result<()> {
    match (first.role, second.role) {
        (Role::Single, Role::Single) => return check_names(files, pair, [first.name, second.name]),
        _ if first.name != second.name && !differ_by_suffix(first.name, second.name) => bail!(
            "{files}: the mates of pair {pair} are named {} and {}, so the BAM records are not in pairs, as when they are sorted by \
             position or some are secondary or lack a mate; give one BAM file with both mates to `mem` or `map -b --interleaved`, \
             which pair them, or run `samtools view -u -F 0x900 | samtools collate` first",
            quote(first.name),
            quote(second.name)
        ),
        (Role::FirstMate, Role::FirstMate) | (Role::SecondMate, Role::SecondMate) => bail!(
            "{files}: both reads of pair {pair} are flagged as the same mate, so each would be paired with itself; name one BAM \
             file that has both mates twice, and for `sampe` search it with -b -1 and with -b -2"
        ),
        (Role::SecondMate, _) | (_, Role::FirstMate) if order == MateOrder::AsFlagged => {
            bail!(
                "{files}: the flags of pair {pair} put its mates in the other order; name the file of the first mates first"
            )
        }
        _ => {}
    }
    check_names(files, pair, [first.name, second.name])
}

/// The error for two files of which one has ended after `earlier` pairs. It reads on, to name both counts.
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

impl InterleavedFile {
    fn refill(&mut self) -> Result<[usize; 2]> {
        while self.taken == self.mates[1].len() && self.reader.refill()? > 0 {
            let (batch, first) = self.reader.waiting();
            let count =
                (first..batch.len()).take_while(|&read| !self.is_collated || batch.role(read) != Role::Single).count();
            if count == 0 {
                break;
            }
            let mut next = [Batch::default(), Batch::default()];
            next[0].extend_from(&self.mates[0], self.taken..self.mates[0].len());
            for read in first..first + count {
                next[next[0].len() - next[1].len()].extend_from(batch, read..read + 1);
            }
            self.reader.advance(count);
            self.mates = next;
            self.taken = 0;
        }
        Ok(self.mates.each_ref().map(|mate| mate.len() - self.taken))
    }
}

impl MateFiles {
    fn reader(&self) -> &Reader {
        match self {
            MateFiles::Two(readers) => &readers[0],
            MateFiles::Interleaved(file) => &file.reader,
        }
    }

    /// Returns the number of waiting first mates and second mates, which are 0 only at the end.
    fn refill(&mut self) -> Result<[usize; 2]> {
        match self {
            MateFiles::Two(readers) => Ok([readers[0].refill()?, readers[1].refill()?]),
            MateFiles::Interleaved(file) => file.refill(),
        }
    }

    fn waiting(&self) -> [(&Batch, usize); 2] {
        match self {
            MateFiles::Two(readers) => readers.each_ref().map(Reader::waiting),
            MateFiles::Interleaved(file) => file.mates.each_ref().map(|mate| (mate, file.taken)),
        }
    }

    fn advance(&mut self, pairs: usize) {
        match self {
            MateFiles::Two(readers) => readers.iter_mut().for_each(|reader| reader.advance(pairs)),
            MateFiles::Interleaved(file) => file.taken += pairs,
        }
    }
}

impl PairReader {
    fn uneven(&mut self) -> Result<anyhow::Error> {
        let MateFiles::Two(readers) = &mut self.files else {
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
        check_pair(names, pair, [&first, &second], self.order)?;
        Ok(self.is_bam || !first.codes.is_empty())
    }

    /// Takes up to `wanted` pairs, or skips one empty pair. Returns the number taken and their memory. They are added to `batches`
    /// if the loan can grow, and otherwise the loan and the batches are dropped.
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

    /// bwa's batches have a fixed number of pairs. A batch that does not fit is still measured, so that the refusal names its size.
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
        // The refusal adds an eighth, for later batches may have longer names or reads.
        ensure!(loan.is_some(), host.refusal(bytes + bytes / 8));
        let reader = self.files.reader();
        reader.monitor.expect(reader.expected_reads() * if matches!(self.files, MateFiles::Two(_)) { 2 } else { 1 });
        ensure!(
            !self.is_bam
                || matches!(self.files, MateFiles::Interleaved(_))
                || pairs < 10
                || batches[0].codes() != batches[1].codes(),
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
            // This fails before the index is loaded, with a refusal that includes the size of a batch.
            self.next_batch()?;
        }
        let mut pairs = Some(self);
        let next = move || {
            let batch = monitor.time(Stage::ReadReads, || pairs.as_mut().map_or(Ok(None), PairReader::next_batch))?;
            if let Some(PairReader { files: MateFiles::Interleaved(file), .. }) = pairs.take_if(|_| batch.is_none()) {
                drop(file.rest.send(file.reader));
            }
            Ok(batch)
        };
        Ok(ahead(generate(next), 1))
    }
}

/// Opens two files at once, for one program may be writing both as pipes, and may open either first.
pub fn open_both(machine: &Arc<Machine>, paths: [&Path; 2]) -> Result<[Input; 2]> {
    let (sender, opened) = channel();
    for (mate, path) in paths.map(Path::to_path_buf).into_iter().enumerate() {
        let machine = Arc::clone(machine);
        let sender = sender.clone();
        threads::spawn(move || drop(sender.send(Input::open_mate(&path, &machine).map(|input| (mate, input)))))?;
    }
    let mut inputs = [opened.recv()??, opened.recv()??];
    inputs.sort_by_key(|input| input.0);
    Ok(inputs.map(|input| input.1))
}

pub fn mate_readers(machine: &Machine, files: [Input; 2], options: [ReadOptions; 2]) -> Result<[Reader; 2]> {
    let [first, second] = files;
    let [first_options, second_options] = options.map(|options| ReadOptions { paired: true, ..options });
    Ok([Reader::new(first, first_options, machine)?, Reader::new(second, second_options, machine)?])
}

pub fn from_two_files(
    machine: &Machine,
    files: [Input; 2],
    options: [ReadOptions; 2],
    order: MateOrder,
    size: BatchSize,
) -> Result<TryIter<[Batch; 2]>> {
    let names = format!("{} and {}", files[0].name, files[1].name);
    let is_bam = files[0].is_bam && files[1].is_bam;
    let files = MateFiles::Two(mate_readers(machine, files, options)?.into());
    PairReader { files, names, size, is_bam, order, earlier: 0 }.batches()
}

/// The pairs of one file. When they have ended, the receiver gets the reader with the single reads that follow them in collated BAM.
pub fn interleaved(
    machine: &Machine,
    input: Input,
    options: ReadOptions,
    size: BatchSize,
) -> Result<(TryIter<[Batch; 2]>, Receiver<Reader>)> {
    let (names, is_bam) = (input.name.clone(), input.is_bam);
    let is_collated = options.collation.is_some();
    let reader = Reader::new(input, ReadOptions { paired: true, ..options }, machine)?;
    let (rest, single_reads) = channel();
    let files = MateFiles::Interleaved(
        InterleavedFile { reader, mates: Default::default(), taken: 0, is_collated, rest }.into(),
    );
    Ok((PairReader { files, names, size, is_bam, order: MateOrder::AsFlagged, earlier: 0 }.batches()?, single_reads))
}

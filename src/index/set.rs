//! `build-set`: the BWT of a string set, as ropebwt3 writes it.

use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};

use crate::formats::fmd;
use crate::formats::ssa::{self, SsaWriter, closed_strings};
use crate::machine::Machine;
use crate::seq::string_set::{Strands, StringSet, spell, unpack};
use crate::sufsort::Rows;
use crate::sufsort::{self, Arrangement, Block, NO_SAMPLES};
use crate::support::figures::{Count, Stage};
use crate::support::output::Output;
use crate::support::paths::{is_file_output, is_same_file, link_chain};
use crate::support::pipeline::{TryIter, map_on_cores};
use crate::support::threads;

/// The slices that may wait for the writer.
const WAITING_SLICES: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum SetFormat {
    /// One line over $ACGTN, as `ropebwt3 build`.
    Plain,
    /// Run-length coded, as `ropebwt3 build -d`.
    Fmd,
}

pub struct SetRequest {
    pub inputs: Vec<PathBuf>,
    pub output: PathBuf,
    pub format: SetFormat,
    pub strands: Strands,
    pub end_markers: Option<PathBuf>,
    /// With `--ssa`, one row in 2 to this power is sampled.
    pub sample_shift: Option<u32>,
    pub arrangement: Option<Arrangement>,
}

/// A block, and the range of its words that one core encodes.
struct BwtSlice(Arc<Block>, Range<usize>);

impl BwtSlice {
    fn map<T>(self, convert: fn(&[u64], u64) -> T) -> T {
        let BwtSlice(block, words) = self;
        convert(&block.symbols[words.clone()], block.rows - 16 * words.start as u64)
    }
}

fn write(slices: TryIter<BwtSlice>, format: SetFormat, output: &mut Output) -> Result<()> {
    if format == SetFormat::Fmd {
        return fmd::write(map_on_cores(slices, |slice| Ok(fmd::SliceRuns::of(&slice.map(unpack)))), output);
    }
    map_on_cores(slices, |slice| Ok(slice.map(spell))).try_for_each(|letters| output.write(&letters?))?;
    output.write(b"\n")
}

/// A line for each end marker in `block`, with the number of the string that it closes.
fn end_marker_lines(set: &StringSet, block: &Block) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    closed_strings(set, block).try_for_each(|string| writeln!(lines, "{string}"))?;
    Ok(lines)
}

pub fn build_set(machine: &Machine, request: &SetRequest) -> Result<()> {
    let monitor = &machine.monitor;
    let format = request.format;
    let mut output = Output::create(Some(&request.output))?;
    let mut end_markers = request.end_markers.as_deref().map(|path| Output::create(Some(path))).transpose()?;
    let mut set = StringSet::new()?;
    let mut sampled = request.sample_shift.map(|shift| SsaWriter::create(&request.output, shift)).transpose()?;
    if is_file_output(&request.output) {
        // ropebwt3 would take an earlier set's samples and names for this one's, also beside a link's target.
        let renewed = if sampled.is_some() { ssa::paths(&request.output).to_vec() } else { Vec::new() };
        let earlier = link_chain(&request.output).flat_map(|name| ssa::paths(&name));
        let mut outdated = earlier.filter(|path| !renewed.iter().any(|own| is_same_file(own, path)));
        outdated.try_for_each(|path| output.outdate(path))?;
    }
    let needs_positions = end_markers.is_some() || sampled.is_some();
    if needs_positions {
        set.keep_starts();
    }
    set.listing = sampled.as_ref().map(|_| Vec::new());
    monitor.time(Stage::ReadReads, || set.read(&request.inputs, request.strands, machine))?;
    ensure!(set.strings > 0, "{}: there are no sequences, so there is no BWT to write", request.inputs[0].display());
    monitor.say(format_args!("read {} strings of {} symbols", set.strings, set.symbols()));
    monitor.add(Count::Strings, set.strings);
    monitor.add(Count::Symbols, set.symbols());

    let interval = if needs_positions { 1 } else { NO_SAMPLES };
    // A slice has 16 symbols a word and at most 8 bytes a run, so its runs take at most two chunks.
    let slice_words = machine.host.chunk_bytes() / 64;
    // FMD's frames take up to a sixteenth of a byte for each symbol.
    let frames = if format == SetFormat::Fmd { set.symbols() / 16 } else { 0 };
    let writing = Block::most_bytes(3, set.symbols(), 4, interval)
        + frames
        + sampled.as_ref().map_or(0, |sampled| sampled.bytes_for(&set));
    let reserved = set.reading_bytes().max(set.bytes() + writing);
    let (sender, slices) = sync_channel(WAITING_SLICES);
    std::thread::scope(|scope| {
        let writer = threads::spawn_in(scope, || {
            monitor.time(Stage::Write, || write(Box::new(slices.into_iter()), format, &mut output))
        })?;
        let sorted =
            sufsort::sort_set(machine, &set, request.arrangement, Rows::ALL, interval, reserved, &mut |block| {
                end_markers.iter_mut().try_for_each(|file| file.write(&end_marker_lines(&set, &block)?))?;
                sampled.iter_mut().try_for_each(|sampled| sampled.add(&set, &block))?;
                let words = block.symbols.len();
                let mut ranges = (0..words).step_by(slice_words).map(|first| first..words.min(first + slice_words));
                let block = Arc::new(Block { samples: Vec::new(), ..block });
                let sent = ranges.try_for_each(|range| sender.send(Ok(BwtSlice(Arc::clone(&block), range))));
                sent.map_err(|_| anyhow!("the writer stopped"))
            });
        // If the sort failed, the writer gets the error and leaves the output unfinished. Its own error, if any, comes
        // first.
        let _ = sorted.map_err(|error| sender.send(Err(error)));
        drop(sender);
        writer.join().expect("the writer panicked")
    })?;
    let sampled = sampled.map(|sampled| sampled.finish(&set)).transpose()?;
    Output::finish_all([output].into_iter().chain(end_markers).chain(sampled.into_iter().flatten()).collect())?;
    monitor.say(format_args!(
        "sorted the suffixes in {} blocks and wrote {}",
        monitor.count(Count::Blocks),
        request.output.display()
    ));
    Ok(())
}

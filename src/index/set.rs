//! `build-set`: the BWT of a string set, as ropebwt3 writes it.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};

use crate::formats::fmd;
use crate::machine::Machine;
use crate::seq::string_set::{Strands, StringSet, spell, unpack};
use crate::sufsort::{self, Arrangement, Block, NO_SAMPLES};
use crate::support::figures::{Count, Stage};
use crate::support::output::Output;
use crate::support::pipeline::{TryIter, map_on_cores};

/// The words of a block that one core turns into output.
const SLICE_WORDS: usize = 1 << 15;
/// Host memory for the blocks and the slices in flight.
const OUTPUT_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum SetFormat {
    /// One line over $ACGTN, as `ropebwt3 build`.
    Plain,
    /// Run-length coded, as `ropebwt3 build -d`.
    Fmd,
}

pub struct Request {
    pub inputs: Vec<PathBuf>,
    pub output: PathBuf,
    pub format: SetFormat,
    pub strands: Strands,
    pub end_markers: Option<PathBuf>,
    pub arrangement: Option<Arrangement>,
}

/// A block, and the word at which the slice starts.
struct BwtSlice(Arc<Block>, usize);

impl BwtSlice {
    fn map<T>(self, convert: fn(&[u64], u64) -> T) -> T {
        let BwtSlice(block, first) = self;
        convert(&block.symbols[first..block.symbols.len().min(first + SLICE_WORDS)], block.rows - 16 * first as u64)
    }
}

fn write(slices: TryIter<BwtSlice>, format: SetFormat, output: &mut Output) -> Result<()> {
    if format == SetFormat::Fmd {
        let mut encoder = fmd::Encoder::new(output)?;
        for runs in map_on_cores(slices, |slice| Ok(fmd::runs(&slice.map(unpack)))) {
            encoder.push(&runs?)?;
        }
        return encoder.finish(output);
    }
    map_on_cores(slices, |slice| Ok(slice.map(spell))).try_for_each(|letters| output.write(&letters?))?;
    output.write(b"\n")
}

/// A line for each end marker in `block`, with the number of the string that it closes.
fn end_marker_lines(set: &StringSet, block: &Block) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for (_, &position) in unpack(&block.symbols, block.rows).iter().zip(&block.samples).filter(|row| *row.0 == 0) {
        writeln!(lines, "{}", set.string_at(position).0)?;
    }
    Ok(lines)
}

pub fn build_set(machine: &Machine, request: &Request) -> Result<()> {
    let monitor = &machine.monitor;
    let format = request.format;
    let mut output = Output::create(Some(&request.output), monitor)?;
    let mut end_markers = request.end_markers.as_deref().map(|path| Output::create(Some(path), monitor)).transpose()?;
    let mut set = StringSet::new(machine.host_budget())?;
    if end_markers.is_some() {
        set.keep_starts();
    }
    monitor.time(Stage::ReadReads, || set.read(&request.inputs, request.strands, monitor))?;
    ensure!(set.strings > 0, "{}: there are no sequences, so there is no BWT to write", request.inputs[0].display());
    monitor.say(format_args!("read {} strings of {} symbols", set.strings, set.symbols()));
    monitor.add(Count::Strings, set.strings);
    monitor.add(Count::Symbols, set.symbols());

    // FMD's frames take up to a sixteenth of a byte for each symbol.
    let reserved = set.bytes() + OUTPUT_BYTES + if format == SetFormat::Fmd { set.symbols() / 16 } else { 0 };
    let (sender, slices) = sync_channel(256);
    std::thread::scope(|scope| {
        let writer =
            scope.spawn(|| monitor.time(Stage::Write, || write(Box::new(slices.into_iter()), format, &mut output)));
        let interval = if end_markers.is_some() { 1 } else { NO_SAMPLES };
        let sorted = sufsort::sort_set(machine, &set, request.arrangement, interval, reserved, &mut |block| {
            end_markers.iter_mut().try_for_each(|file| file.write(&end_marker_lines(&set, &block)?))?;
            let mut firsts = (0..block.symbols.len()).step_by(SLICE_WORDS);
            let block = Arc::new(Block { samples: Vec::new(), ..block });
            let sent = firsts.try_for_each(|first| sender.send(Ok(BwtSlice(Arc::clone(&block), first))));
            sent.map_err(|_| anyhow!("the writer stopped"))
        });
        // The writer must not finish a stream that the sort left short, and its own error says more.
        let _ = sorted.map_err(|error| sender.send(Err(error)));
        drop(sender);
        writer.join().expect("the writer panicked")
    })?;
    end_markers.into_iter().chain([output]).try_for_each(Output::finish)?;
    monitor.say(format_args!(
        "sorted the suffixes in {} blocks and wrote {}",
        monitor.count(Count::Blocks),
        request.output.display()
    ));
    Ok(())
}

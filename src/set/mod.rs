//! `build-set`: the BWT of a string set, as ropebwt3 writes it.

mod fmd;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow, ensure};

use crate::machine::Machine;
use crate::seq::string_set::{StringSet, spell, unpack};
use crate::sufsort::{self, Arrangement, Block, NO_SAMPLES};
use crate::support::output::Output;
use crate::support::pipeline::{Stream, map_on_cores};

/// The words of a block that one core turns into output.
const PIECE_WORDS: usize = 1 << 15;
/// Host memory for the blocks and the pieces in flight.
const OUTPUT_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum SetFormat {
    /// One line over $ACGTN, as `ropebwt3 build`
    Plain,
    /// Run-length coded, as `ropebwt3 build -d`
    Fmd,
}

pub struct Request {
    pub inputs: Vec<PathBuf>,
    pub output: PathBuf,
    pub format: SetFormat,
    pub both_strands: bool,
    pub end_markers: Option<PathBuf>,
    pub arrangement: Option<Arrangement>,
}

/// A block, and the word at which the piece starts.
struct Piece(Arc<Block>, usize);

impl Piece {
    fn map<T>(self, convert: fn(&[u64], u64) -> T) -> T {
        let Piece(block, first) = self;
        convert(&block.symbols[first..block.symbols.len().min(first + PIECE_WORDS)], block.rows - 16 * first as u64)
    }
}

fn write(pieces: Stream<Piece>, format: SetFormat, output: &mut Output) -> Result<()> {
    if format == SetFormat::Fmd {
        let mut encoder = fmd::Encoder::new(output)?;
        for runs in map_on_cores(pieces, |piece| Ok(fmd::runs(&piece.map(unpack)))) {
            encoder.push(&runs?)?;
        }
        return encoder.finish(output);
    }
    map_on_cores(pieces, |piece| Ok(piece.map(spell))).try_for_each(|letters| output.write(&letters?))?;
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
    let mut set = StringSet::new(end_markers.is_some(), machine.host_budget())?;
    monitor.time("read_reads", || set.read(&request.inputs, request.both_strands, monitor))?;
    ensure!(set.strings > 0, "{}: there are no sequences, so there is no BWT to write", request.inputs[0].display());
    monitor.say(format_args!("read {} strings of {} symbols", set.strings, set.symbols()));
    monitor.add("strings", set.strings);
    monitor.add("symbols", set.symbols());

    // FMD's frames take up to a sixteenth of a byte for each symbol.
    let reserved = set.bytes() + OUTPUT_BYTES + if format == SetFormat::Fmd { set.symbols() / 16 } else { 0 };
    let (sender, pieces) = sync_channel(256);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| monitor.time("write", || write(Box::new(pieces.into_iter()), format, &mut output)));
        let interval = if end_markers.is_some() { 1 } else { NO_SAMPLES };
        let sorted = sufsort::sort_set(machine, &set, request.arrangement, interval, reserved, &mut |block| {
            end_markers.iter_mut().try_for_each(|file| file.write(&end_marker_lines(&set, &block)?))?;
            let mut firsts = (0..block.symbols.len()).step_by(PIECE_WORDS);
            let block = Arc::new(Block { samples: Vec::new(), ..block });
            let sent = firsts.try_for_each(|first| sender.send(Ok(Piece(Arc::clone(&block), first))));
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
        monitor.count("blocks"),
        request.output.display()
    ));
    Ok(())
}

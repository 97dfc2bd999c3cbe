//! Sorts the BWT of both strands in memory, for `mem` on an index that has only the .pac file of a `bwa` index.

use anyhow::Result;

use crate::formats::bwa::annotations::SEED;
use crate::formats::bwa::reader::IndexFiles;
use crate::formats::bwa::writer::{BwtWriter, SaWriter};
use crate::formats::bwa::{DEFAULT_INTERVAL, Dialect};
use crate::formats::rows::{BwtHeader, RowWriter};
use crate::machine::Machine;
use crate::seq::contigs::Hole;
use crate::seq::packed::PackedDna;
use crate::seq::rand48::Rand48;
use crate::sufsort::{self, Block, Rows};

/// The host memory beside the sorter's: the text, a block, and the writers' copies of it at up to a byte a row.
fn reserved_bytes(files: &IndexFiles) -> u64 {
    let symbols = 2 * files.bases();
    PackedDna::bytes_for(symbols) + Block::most_bytes(2, symbols, 2 + 8, DEFAULT_INTERVAL)
}

/// Fails as `sort` would for lack of memory.
pub fn require_memory(machine: &Machine, files: &IndexFiles) -> Result<()> {
    sufsort::require_memory(machine, 2 * files.bases(), true, reserved_bytes(files))
}

/// Whether the `holes` have the bases that bwa draws, which lets the sorter skip their repeats.
fn are_filled_as_by_bwa(text: &PackedDna, holes: &[Hole]) -> bool {
    let mut random = Rand48::new(SEED);
    holes
        .iter()
        .flat_map(|hole| hole.offset..hole.end())
        .all(|position| u64::from(text.symbol(position)) == random.base())
}

/// Fills the .bwt and the .sa file that `files` has in memory, if it has such.
pub fn sort(machine: &Machine, files: &IndexFiles) -> Result<()> {
    let Some((format, [bwt, samples])) = files.unsorted() else { return Ok(()) };
    machine.monitor.say(format_args!(
        "{} is a {format} index, so the BWT of both strands is sorted in memory; `bwtsw-gpu index --force` would save every run that time",
        files.prefix.display()
    ));
    let pac = files.pac("pac")?;
    let mut text = PackedDna::from_bytes(&pac.bytes, pac.length)?;
    let holes = files.annotations()?.holes;
    let drawn = if are_filled_as_by_bwa(&text, &holes) { &holes[..] } else { &[] };
    text.append_reverse_complement()?;

    let mut bwt = BwtWriter::new(bwt, Dialect::Modern);
    let mut samples = SaWriter::new(samples, Dialect::Modern, DEFAULT_INTERVAL, DEFAULT_INTERVAL);
    let mut primary = 0;
    sufsort::sort(machine, &text, drawn, Rows::ALL, DEFAULT_INTERVAL, reserved_bytes(files), &mut |block: Block| {
        primary = block.primary.unwrap_or(primary);
        bwt.push(&block).and_then(|()| samples.push(&block))
    })?;
    let header = BwtHeader::of(&text, primary);
    bwt.finish(&header).and_then(|()| samples.finish(&header))
}

//! Proves that an index is the index of its packed text, without trusting whatever sorted it.
//!
//! Loading checks the counts, which makes the LF mapping a permutation. Each walk then goes from a
//! sampled row to the next one, and must spell the text and arrive at the stored position. The walks
//! from row 0 on join into one that spells the whole text and so visits every row.

use std::path::Path;
use std::slice::from_ref;

use anyhow::Result;
use multiversion::multiversion;
use rayon::prelude::*;

use super::device::{GpuIndex, load_on_host};
use super::files::{BwtFile, IndexFiles, SaFile, damaged, digest_of};
use super::format::Format;
use super::manifest::Manifest;
use super::rank::Ranks;
use crate::gpu::{Grid, Stream, launch};
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::support::pending_file::with_suffix;
use crate::support::prefetch;

/// The first sampled row among `rows` whose walk disagrees, as `check_walks` in kernels/locate.cu.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn check_on_cpu(bwt: &Ranks, samples: &SaFile, text: &PackedDna, rows: std::ops::Range<u64>) -> Option<u64> {
    let mut waiting = rows.step_by(samples.interval as usize);
    let mut walks = Vec::new();
    let mut first_bad = None::<u64>;
    loop {
        for start in waiting.by_ref().take(24 - walks.len()) {
            let position = samples.position(start).expect("walks start at sampled rows");
            prefetch(text.words().as_ptr().wrapping_add((position / 32) as usize));
            walks.push((start, start, position));
        }
        if walks.is_empty() {
            return first_bad;
        }
        walks.retain_mut(|(start, row, position)| {
            let mut good = *position <= text.len() && (*position == 0) == (*row == bwt.primary);
            let mut walking = good && *position > 0;
            if walking {
                let (symbol, previous) = bwt.previous(*row);
                *row = previous;
                *position = *position - 1;
                bwt.prefetch(*row);
                let stored = samples.position(*row);
                good = symbol == text.symbol(*position) && stored.is_none_or(|stored| stored == *position);
                walking = good && stored.is_none();
            }
            if !good {
                first_bad = Some(first_bad.map_or(*start, |earlier| earlier.min(*start)));
            }
            walking
        });
    }
}

fn first_bad_row(machine: &Machine, bwt: &BwtFile, samples: &SaFile, text: &PackedDna) -> Result<Option<u64>> {
    let monitor = &machine.monitor;
    let text_bytes = PackedDna::bytes_for(text.len());
    let load = |gpus: &[_]| {
        let index =
            monitor.time("load_index", || GpuIndex::load(&gpus[0], from_ref(bwt), from_ref(samples), text_bytes))?;
        let mut stream = Stream::new(&index.gpu)?;
        Ok((stream.buffer_of(text.words())?, stream.buffer_of(&[u64::MAX])?, stream, index))
    };
    if let Some((words, first_bad, mut stream, index)) = machine.on_gpus(load)? {
        let grid = Grid::striding(&index.gpu, text.len() / samples.interval + 1);
        launch!(
            stream,
            Locate::check_walks,
            grid,
            index.ranks,
            index.samples[0],
            words.pointer(),
            text.len(),
            first_bad.pointer()
        )?;
        return Ok(Some(monitor.time("walk", || stream.download(&first_bad, 0..1))?[0]).filter(|&row| row != u64::MAX));
    }
    let ranks = &load_on_host(machine, from_ref(bwt), text_bytes)?[0];
    let part = samples.interval.max(1 << 20);
    let check = |index| check_on_cpu(ranks, samples, text, index * part..ranks.rows.min((index + 1) * part));
    Ok(monitor.time("walk", || (0..ranks.rows.div_ceil(part)).into_par_iter().find_map_first(check)))
}

/// Checks the formats that only other tools read against the manifest. Returns whether there are any.
fn check_other_formats(machine: &Machine, prefix: &Path) -> Result<bool> {
    let others: Vec<_> =
        Manifest::load(prefix)?.entries.into_iter().filter(|entry| entry.digest("bwt").is_none()).collect();
    for entry in &others {
        for (path, digest) in entry.files.iter().map(|(extension, digest)| (with_suffix(prefix, extension), digest)) {
            if digest_of(&path) != Some(*digest) {
                return Err(damaged(&path, "the file is missing or does not match the manifest"));
            }
        }
        machine.monitor.say(format_args!("the {} files of {} match the manifest", entry.format, prefix.display()));
    }
    Ok(!others.is_empty())
}

pub fn verify(machine: &Machine, prefix: &Path) -> Result<()> {
    if check_other_formats(machine, prefix)?
        && !["bwt", "sa"].iter().any(|extension| with_suffix(prefix, extension).exists())
    {
        return Ok(());
    }
    let files = IndexFiles::open(prefix)?;
    let open = || -> Result<_> {
        let bwts = files.bwts()?;
        Ok((files.samples(&bwts)?, bwts, files.pac("pac")?, files.annotations()?))
    };
    let (samples, bwts, pac, _) = machine.monitor.time("check_files", open)?;
    machine.require_host(2 * PackedDna::bytes_for(pac.length))?;
    let mut text = PackedDna::from_bytes(&pac.bytes, pac.length)?;
    for (which, (bwt, samples)) in bwts.iter().zip(&samples).enumerate() {
        if files.format == Format::Bwa {
            text.append_reverse_complement()?;
        } else if which == 1 {
            text = text.reversed()?;
            if PackedDna::from_bytes(&files.pac("rpac")?.bytes, pac.length)?.words() != text.words() {
                return Err(damaged(&files.path("rpac"), "the file is not the reverse of the .pac file"));
            }
        }
        if let Some(row) = first_bad_row(machine, bwt, samples, &text)? {
            return Err(damaged(
                &bwt.path,
                format_args!("the BWT, its samples and the packed text disagree on the walk from row {row}"),
            ));
        }
    }
    let checksums = if files.has_manifest() { "its files match the manifest" } else { "it has no manifest" };
    machine.monitor.say(format_args!(
        "{} is a sound {} index of {} bases; {checksums}",
        prefix.display(),
        files.format,
        pac.length
    ));
    Ok(())
}

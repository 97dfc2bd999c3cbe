//! `info` and `verify` for an FMD file and the files beside it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use bytemuck::cast_slice;
use serde_json::json;

use super::outputs::{open_fmd, read_listed};
use super::samples::{NO_SAMPLES_SHIFT, SetSamples};
use crate::formats::fmd::FmdHeader;
use crate::formats::ssa::{self, SSA_HEADER_BYTES};
use crate::index::info::InfoStyle;
use crate::machine::Machine;
use crate::seq::input::open_file;
use crate::seq::string_set::{LETTERS, Strands};
use crate::support::on_one_line;
use crate::support::output::Output;

pub fn info(path: &Path, style: InfoStyle) -> Result<()> {
    let (file, name) = open_file(path)?;
    let header = FmdHeader::read(&file, &name)?;
    let paths = [path.into(), ssa::samples_path(path), ssa::names_path(path)];
    let files: Vec<_> =
        paths.iter().filter_map(|path| Some((path.display().to_string(), path.metadata().ok()?.len()))).collect();
    let bytes: u64 = files.iter().map(|file| file.1).sum();
    let counts = LETTERS.iter().map(|&letter| char::from(letter)).zip(header.counts);
    let (strings, symbols) = (header.strings(), header.symbols());
    let mut output = Output::create(None)?;
    output.write_with(|text| match style {
        InfoStyle::Text => {
            writeln!(text, "format\tfmd\t{}\tfor ropebwt3\nbytes\t{bytes}", on_one_line(&name))?;
            files.iter().try_for_each(|(path, bytes)| writeln!(text, "file\t{}\t{bytes}", on_one_line(path)))?;
            writeln!(text, "strings\t{strings}\nsymbols\t{symbols}")?;
            counts.into_iter().try_for_each(|(letter, count)| writeln!(text, "symbol\t{letter}\t{count}"))
        }
        InfoStyle::Json => {
            let files: Vec<_> = files.iter().map(|(path, bytes)| json!({ "path": path, "bytes": bytes })).collect();
            let index = json!({
                "format": "fmd", "place": name, "readers": "ropebwt3", "bytes": bytes, "files": files,
                "strings": strings, "symbols": symbols, "counts": counts.collect::<BTreeMap<_, _>>(),
            });
            writeln!(text, "{:#}", json!({ "indexes": [index] }))
        }
    })?;
    output.finish()
}

/// Whether the rest of `file` is exactly `parts`.
fn holds_only(mut file: impl Read, parts: [&[u8]; 2]) -> Result<bool> {
    let mut stored = Vec::new();
    for expected in parts.iter().flat_map(|part| part.chunks(1 << 16)) {
        stored.clear();
        file.by_ref().take(expected.len() as u64).read_to_end(&mut stored)?;
        if stored != expected {
            return Ok(false);
        }
    }
    Ok(file.read(&mut [0])? == 0)
}

/// Walks every string, which proves that the file is the BWT of a set, and compares the samples and the lengths.
pub fn verify(machine: &Machine, path: &Path) -> Result<()> {
    let file = open_fmd(path, &std::env::temp_dir())?;
    let [samples_path, names_path] = [ssa::samples_path(path), ssa::names_path(path)];
    let other_samples = || {
        let samples = samples_path.display();
        anyhow!("{samples} does not have the samples of {}; write it again with `merge-set --ssa`", file.name)
    };
    let mut header = [0; SSA_HEADER_BYTES];
    let mut stored = None;
    let mut shift = NO_SAMPLES_SHIFT;
    if samples_path.exists() {
        let samples = File::open(&samples_path).with_context(|| format!("cannot open {}", samples_path.display()))?;
        let is_read = stored.insert(BufReader::new(samples)).read_exact(&mut header).is_ok();
        shift = ssa::stated_shift(&header).filter(|_| is_read).ok_or_else(other_samples)?;
    }
    let (_, walked) = SetSamples::of_file(machine, &file, shift)?;
    let mut checked = String::new();
    if let Some(stored) = stored {
        let SetSamples { marker_strings, samples, .. } = &walked;
        let has_header = header[..] == ssa::ssa_header(shift, marker_strings.len() as u64, samples.len() as u64);
        ensure!(has_header && holds_only(stored, [cast_slice(marker_strings), cast_slice(samples)])?, other_samples());
        checked += "; its samples are right";
    }
    if names_path.exists() {
        let (mut forward, mut both) = (walked.lengths(), walked.lengths());
        let (mut is_forward, mut is_both) = (true, true);
        let strands = read_listed(machine, path, &file.header, |_, length| {
            is_forward &= forward.next() == Some(length);
            is_both &= [both.next(), both.next()] == [Some(length); 2];
            Ok(())
        })?;
        ensure!(
            if strands == Strands::Both { is_both } else { is_forward },
            "{} has other lengths than the strings of {}; write it again, or remove it",
            names_path.display(),
            file.name
        );
        checked += "; its listed lengths are right";
    }
    let (strings, symbols) = (file.header.strings(), file.header.symbols());
    machine
        .monitor
        .say(format_args!("{} is a sound BWT of {strings} strings of {symbols} symbols{checked}", file.name));
    Ok(())
}

//! The files of a set: the BWT, and the samples, names and end markers that go with it. All appear together or none does.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::merge::copy;
use super::samples::{NO_SAMPLES_SHIFT, SetSamples};
use super::slices::BwtTarget;
pub use super::slices::SetFormat;
use crate::formats::fmd::{FmdFile, FmdHeader};
use crate::formats::ssa::{self, NamesWriter};
use crate::machine::Machine;
use crate::seq::input::open_file;
use crate::seq::string_set::Strands;
use crate::support::output::Output;
use crate::support::paths::{is_file_output, is_same_file, link_chain};

pub struct SetOutputRequest {
    pub path: PathBuf,
    pub format: SetFormat,
    pub end_markers: Option<PathBuf>,
    /// With `--ssa`, one row in 2 to this power is sampled.
    pub sample_shift: Option<u32>,
    /// Whether the list of names must be written. It also is if every FMD file that is read has one.
    pub needs_names: bool,
}

impl SetOutputRequest {
    /// The shift of the walk over the finished BWT, if anything needs one.
    pub fn walked_shift(&self) -> Option<u32> {
        self.sample_shift.or(self.end_markers.as_ref().map(|_| NO_SAMPLES_SHIFT))
    }
}

/// A temporary FMD file in `folder`, which has no name and goes when it is dropped.
pub fn scratch_file(folder: &Path) -> Result<(File, String)> {
    let name = format!("a temporary file in {}", folder.display());
    Ok((tempfile::tempfile_in(folder).with_context(|| format!("cannot write {name}"))?, name))
}

/// Has `write` fill `file`, and opens it for reading.
pub fn written_fmd((file, name): (File, String), write: impl FnOnce(BwtTarget) -> Result<()>) -> Result<FmdFile> {
    let mut output = Output::to_working_file(file.try_clone()?, name.clone());
    write(BwtTarget { format: SetFormat::Fmd, output: &mut output })?;
    FmdFile::open(file, name)
}

/// Opens an FMD file that the user named. A pipe is copied into `folder` first.
pub fn open_fmd(path: &Path, folder: &Path) -> Result<FmdFile> {
    let (mut file, name) = open_file(path)?;
    if !file.metadata()?.is_file() {
        let (mut copy, place) = scratch_file(folder)?;
        io::copy(&mut file, &mut copy).with_context(|| format!("cannot copy {name} to {place}"))?;
        file = copy;
    }
    FmdFile::open(file, name)
}

/// Reads the list of names beside the FMD file at `path`, and checks it against the file's totals. Tells how many
/// strings each sequence has.
pub fn read_listed(
    machine: &Machine,
    path: &Path,
    header: &FmdHeader,
    mut take: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<Strands> {
    let list = ssa::names_path(path);
    let mut listed = [0u64; 2];
    ssa::read_names(&list, machine, |name, length| {
        listed = [listed[0] + 1, listed[1].saturating_add(length).saturating_add(1)];
        take(name, length)
    })?;
    let totals = [header.strings(), header.symbols()];
    let is_listed = |&strands: &Strands| listed.map(|count| count.saturating_mul(strands as u64)) == totals;
    [Strands::Forward, Strands::Both].into_iter().find(is_listed).with_context(|| {
        format!("{} does not list the sequences of {}; write it again, or remove it", list.display(), path.display())
    })
}

pub struct SetOutputs<'a> {
    machine: &'a Machine,
    request: &'a SetOutputRequest,
    bwt: Output,
    end_markers: Option<Output>,
    samples: Option<Output>,
    pub names: Option<NamesWriter>,
}

impl<'a> SetOutputs<'a> {
    /// `earlier` are the FMD files whose strings come first.
    pub fn create(machine: &'a Machine, request: &'a SetOutputRequest, earlier: &[PathBuf]) -> Result<Self> {
        let path = &request.path;
        let unlisted = earlier.iter().find(|path| !ssa::names_path(path).exists());
        let is_listed = request.needs_names || (!earlier.is_empty() && unlisted.is_none() && is_file_output(path));
        if let Some(unlisted) = unlisted.filter(|unlisted| unlisted.exists()) {
            let list = ssa::names_path(unlisted);
            ensure!(
                !is_listed,
                "{} is missing, and has the names that are asked for; build with --names",
                list.display()
            );
            // Names cannot be had from a BWT again.
            let is_lost = |own: &&PathBuf| is_same_file(own, path) && ssa::names_path(own).exists();
            if let Some(own) = earlier.iter().find(is_lost) {
                bail!(
                    "{} would be lost, since there is no {} to go with it; write that, or choose another output",
                    ssa::names_path(own).display(),
                    list.display()
                );
            }
        }
        let mut bwt = Output::create(Some(path))?;
        let create = |path: PathBuf| Output::create(Some(&path));
        let end_markers = request.end_markers.clone().map(create).transpose()?;
        let samples = request.sample_shift.map(|_| create(ssa::samples_path(path))).transpose()?;
        let names = is_listed.then(|| NamesWriter::create(path)).transpose()?;
        if is_file_output(path) {
            // ropebwt3 would take an earlier set's samples and names for this one's, also beside a link's target.
            let kinds = [(ssa::samples_path as fn(&Path) -> PathBuf, samples.is_some()), (ssa::names_path, is_listed)];
            for (beside, is_renewed) in kinds {
                let earlier = link_chain(path).map(|name| beside(&name));
                let mut outdated = earlier.filter(|file| !(is_renewed && is_same_file(&beside(path), file)));
                outdated.try_for_each(|file| bwt.outdate(file))?;
            }
        }
        Ok(SetOutputs { machine, request, bwt, end_markers, samples, names })
    }

    /// Where temporary files go.
    pub fn folder(&self) -> PathBuf {
        self.bwt.folder()
    }

    /// Opens the FMD files whose strings come first, and takes over their names. `strands` are those of any strings
    /// that follow.
    pub fn open_earlier(&mut self, paths: &[PathBuf], mut strands: Option<Strands>) -> Result<Vec<FmdFile>> {
        let machine = self.machine;
        let files = paths.iter().map(|path| open_fmd(path, &self.folder())).collect::<Result<Vec<_>>>()?;
        for (path, file) in paths.iter().zip(&files) {
            let mut own = if file.header.may_have_both_strands() { Strands::Both } else { Strands::Forward };
            if let Some(names) = &mut self.names {
                let take = |name: &[u8], length| names.write(&[name, format!("\t{length}\n").as_bytes()].concat());
                own = read_listed(machine, path, &file.header, take)?;
            }
            if *strands.get_or_insert(own) != own {
                let held = if own == Strands::Both { "both strands" } else { "one strand" };
                let problem = format!("{} has {held} of its sequences, unlike the other input", file.name);
                ensure!(
                    self.names.is_none(),
                    "{problem}, so no list of names fits; give --forward-only for all or none"
                );
                machine.monitor.warn(format_args!("{problem}; `ropebwt3 mem` needs both of each"));
            }
        }
        Ok(files)
    }

    /// Has `write` make the BWT, walks it if that is needed, and puts all files in place.
    pub fn finish(mut self, write: impl FnOnce(BwtTarget) -> Result<()>) -> Result<()> {
        let SetOutputs { machine, request, .. } = self;
        let folder = self.folder();
        let readable = self.bwt.revisable()?.filter(|_| request.format == SetFormat::Fmd);
        let target = BwtTarget { format: request.format, output: &mut self.bwt };
        if let Some(shift) = request.walked_shift() {
            let walked = if let Some(file) = readable {
                write(target)?;
                let file = FmdFile::open(file, request.path.display().to_string())?;
                SetSamples::of_file(machine, &file, shift)?.1
            } else {
                let file = written_fmd(scratch_file(&folder)?, write)?;
                let (index, walked) = SetSamples::of_file(machine, &file, shift)?;
                copy(machine, index, target)?;
                walked
            };
            let SetSamples { marker_strings, samples, .. } = &walked;
            if let Some(output) = &mut self.end_markers {
                output.write_with(|text| marker_strings.iter().try_for_each(|string| writeln!(text, "{string}")))?;
            }
            if let Some(output) = &mut self.samples {
                output.write(&ssa::ssa_header(shift, marker_strings.len() as u64, samples.len() as u64))?;
                output.write(bytemuck::cast_slice(marker_strings))?;
                samples.chunks(1 << 20).try_for_each(|samples| output.write(bytemuck::cast_slice(samples)))?;
            }
        } else {
            write(target)?;
        }
        let names = self.names.map(NamesWriter::finish).transpose()?;
        Output::finish_all([self.bwt].into_iter().chain(self.end_markers).chain(self.samples).chain(names).collect())?;
        machine.monitor.say(format_args!("wrote {}", request.path.display()));
        Ok(())
    }
}

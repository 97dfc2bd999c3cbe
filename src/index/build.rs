//! Builds the index files of one reference.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::annotations::{SEED, amb_text, ann_text};
use super::bwt_writer::{BwtWriter, SaWriter};
use super::format::{Format, pac_bytes};
use super::manifest::Entry;
use super::replace::Replacement;
use super::staging::StagedFile;
use super::writers::{RowWriter, WRITER_BYTES, write_pac, write_sorted};
use crate::machine::Machine;
use crate::seq::input::Input;
use crate::seq::packed::PackedDna;
use crate::seq::rand48::Rand48;
use crate::seq::reference::{Limits, Reference};
use crate::sufsort::{self, MAX_LENGTH};

pub struct Request {
    pub reference: PathBuf,
    pub prefix: PathBuf,
    pub formats: Vec<Format>,
    /// The sampling interval of .sa files.
    pub interval: u64,
    pub force: bool,
}

struct Build<'a> {
    machine: &'a Machine,
    prefix: &'a Path,
    interval: u64,
    /// The host memory that is not the sorter's to use.
    reserved: u64,
}

impl Build<'_> {
    fn stage(&self, extension: &'static str, size: u64) -> Result<StagedFile> {
        StagedFile::create(self.prefix, extension, size, &self.machine.monitor)
    }

    fn stage_pac(&self, extension: &'static str, text: &PackedDna) -> Result<StagedFile> {
        let file = self.stage(extension, pac_bytes(text.len()))?;
        self.machine.monitor.time("write_pac", || write_pac(&file, text))?;
        Ok(file)
    }

    /// The .pac, .ann and .amb files.
    fn stage_shared(&self, reference: &Reference, format: Format) -> Result<Vec<StagedFile>> {
        let stage =
            |extension, text: Vec<u8>| StagedFile::with_contents(self.prefix, extension, &text, &self.machine.monitor);
        Ok(vec![
            self.stage_pac("pac", &reference.text)?,
            stage("ann", ann_text(reference, format)?)?,
            stage("amb", amb_text(reference)?)?,
        ])
    }

    /// Empty .bwt and .sa files for a text of `length` symbols.
    fn stage_pair(&self, format: Format, [bwt, sa]: [&'static str; 2], length: u64) -> Result<[StagedFile; 2]> {
        Ok([self.stage(bwt, format.bwt_bytes(length))?, self.stage(sa, format.sa_bytes(length, self.interval))?])
    }

    fn sort_into(&self, text: &PackedDna, format: Format, [bwt, sa]: &[StagedFile; 2]) -> Result<()> {
        let mut writers: [Box<dyn RowWriter>; 2] =
            [Box::new(BwtWriter::new(bwt, format)), Box::new(SaWriter::new(sa, format, self.interval, self.interval))];
        write_sorted(self.machine, text, self.interval, self.reserved, &mut writers)
    }

    fn classic(&self, text: &PackedDna) -> Result<Vec<StagedFile>> {
        let forward = self.stage_pair(Format::Classic, ["bwt", "sa"], text.len())?;
        let reverse = self.stage_pair(Format::Classic, ["rbwt", "rsa"], text.len())?;
        let reversed = text.reversed()?;
        let reversed_pac = self.stage_pac("rpac", &reversed)?;
        self.sort_into(text, Format::Classic, &forward)?;
        self.sort_into(&reversed, Format::Classic, &reverse)?;
        Ok(forward.into_iter().chain(reverse).chain([reversed_pac]).collect())
    }

    fn both_strands(&self, text: &mut PackedDna) -> Result<Vec<StagedFile>> {
        let files = self.stage_pair(Format::Bwa, ["bwt", "sa"], 2 * text.len())?;
        text.append_reverse_complement()?;
        self.sort_into(text, Format::Bwa, &files)?;
        Ok(files.into())
    }
}

pub fn build(machine: &Machine, request: &Request) -> Result<()> {
    let Request { prefix, formats, .. } = request;
    let (monitor, classic) = (&machine.monitor, formats.contains(&Format::Classic));
    ensure!(
        !classic || !formats.contains(&Format::Bwa),
        "classic and bwa indexes share file names; build them on two prefixes"
    );
    let input = Input::open(&request.reference)?;
    let mut replacement = Replacement::begin(prefix, formats, request.force, monitor)?;

    let (bases, remedy) = match classic {
        true => (u64::from(u32::MAX), ", which is the limit of a classic index; pass --format bwa"),
        false => (MAX_LENGTH / 2, ", which is the limit; index it in parts"),
    };
    // Past half of the budget, the bases are only counted, so that the refusal can name the need.
    let limits = Limits { bases, remedy, stored_bases: machine.host_budget().saturating_mul(2) };
    let mut reference = monitor.time("read_reference", || Reference::read(input, &limits, monitor))?;
    monitor.say(format_args!("read {} bases in {} contigs", reference.length, reference.contigs.len()));
    monitor.add("bases", reference.length);
    monitor.add("contigs", reference.contigs.len() as u64);

    let reserved = 2 * PackedDna::bytes_for(reference.length) + reference.annotation_bytes() + WRITER_BYTES;
    sufsort::require_memory(machine, reference.length * if classic { 1 } else { 2 }, reserved)?;
    let build = Build { machine, prefix, interval: request.interval, reserved };
    let mut random = Rand48::new(SEED);
    monitor.time("fill_holes", || reference.fill_holes(|| random.base()));
    let mut files = build.stage_shared(&reference, formats[0])?;
    replacement.check_shared(&files)?;
    files.extend(if classic { build.classic(&reference.text) } else { build.both_strands(&mut reference.text) }?);
    monitor.say(format_args!("sorted the suffixes in {} blocks", monitor.count("blocks")));

    let entry = |&format: &Format| {
        let own = files.iter().filter(|file| format.extensions().contains(&file.extension));
        Entry {
            format,
            source: reference.source,
            sample_interval: request.interval,
            files: own.map(|file| (file.extension.into(), file.digest())).collect(),
        }
    };
    let entries = formats.iter().map(entry).collect();
    monitor.time("flush", || replacement.commit(entries, files))?;
    for format in formats {
        monitor.say(format_args!("wrote the {format} index {}, for {}", prefix.display(), format.readers()));
    }
    Ok(())
}

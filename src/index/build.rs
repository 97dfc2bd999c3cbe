//! Builds the index files of one reference.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::annotations::{SEED, amb_text, ann_text};
use super::bwt_writer::{BwtWriter, SaWriter};
use super::companions::Companion;
use super::files::digest_of;
use super::format::{Format, pac_bytes};
use super::manifest::{Entry, Manifest};
use super::mem2::{self, Mem2Writer};
use super::minibwa::{self, MbwWriter};
use super::replace::Replacement;
use super::staging::StagedFile;
use super::writers::{RowWriter, WRITER_BYTES, write_pac, write_sorted};
use crate::machine::Machine;
use crate::seq::input::{Compression, Input};
use crate::seq::packed::PackedDna;
use crate::seq::rand48::Rand48;
use crate::seq::reference::{Demands, Reference};
use crate::sufsort::{self, MAX_LENGTH};
use crate::support::pending_file::with_suffix;

pub struct Request {
    pub reference: PathBuf,
    pub prefix: PathBuf,
    /// In the order of their declaration, each once.
    pub formats: Vec<Format>,
    /// The sampling interval of .sa files.
    pub interval: u64,
    pub fai: bool,
    pub dict: bool,
    pub force: bool,
}

impl Request {
    fn has(&self, format: Format) -> bool {
        self.formats.contains(&format)
    }

    fn interval_of(&self, format: Format) -> u64 {
        match format {
            Format::Classic | Format::Bwa => self.interval,
            Format::BwaMem2 => mem2::INTERVAL,
            Format::Minibwa => minibwa::INTERVAL,
        }
    }

    fn companions(&self, compression: Option<Compression>) -> Result<Vec<Companion>> {
        let bgzf = compression == Some(Compression::Bgzf);
        ensure!(
            !self.fai || bgzf || compression.is_none(),
            "{}: a .fai cannot point into this kind of compressed file; decompress it or use bgzip, or leave --fai out",
            self.reference.display()
        );
        let wanted = [(Companion::Fai, self.fai), (Companion::Gzi, self.fai && bgzf), (Companion::Dict, self.dict)];
        Ok(wanted.into_iter().filter(|wanted| wanted.1).map(|wanted| wanted.0).collect())
    }

    /// Whether the manifest shows that this very build has been done, and that its files are whole.
    fn is_done(&self, companions: &[Companion]) -> Option<bool> {
        let manifest = Manifest::load(&self.prefix).ok()?;
        let entry =
            |&format: &Format| manifest.entry(format).filter(|entry| entry.sample_interval == self.interval_of(format));
        let entries: Vec<&Entry> = self.formats.iter().map(entry).collect::<Option<_>>()?;
        let extras: Vec<_> = companions
            .iter()
            .map(|&wanted| manifest.companions.iter().find(|listed| listed.0 == wanted))
            .collect::<Option<_>>()?;
        let source = digest_of(&self.reference)?;
        let mut files = entries
            .iter()
            .flat_map(|entry| &entry.files)
            .map(|(extension, digest)| (with_suffix(&self.prefix, extension), digest));
        Some(
            entries.iter().all(|entry| entry.source == source)
                && extras.iter().all(|(companion, from, digest)| {
                    *from == source && digest_of(&companion.path(&self.prefix)) == Some(*digest)
                })
                && files.all(|(path, digest)| digest_of(&path) == Some(*digest)),
        )
    }

    fn demands(&self, machine: &Machine) -> Demands {
        let limited = match self.has(Format::Classic) {
            true => Demands {
                remedy: ", which is the limit of a classic index; pass --format bwa",
                ..Demands::up_to(u32::MAX.into())
            },
            false => Demands::up_to(MAX_LENGTH / 2),
        };
        // Past half of the budget, the bases are only counted, so that the refusal can name the need.
        Demands {
            stored_bases: machine.host_budget().saturating_mul(2),
            lower_case: self.has(Format::Minibwa),
            line_layouts: self.fai,
            ..limited
        }
    }
}

struct Build<'a> {
    machine: &'a Machine,
    request: &'a Request,
    /// The host memory that is not the sorter's to use.
    reserved: u64,
    files: Vec<StagedFile>,
}

impl Build<'_> {
    fn stage(&self, extension: &'static str, size: u64) -> Result<StagedFile> {
        StagedFile::create(&self.request.prefix, extension, size, &self.machine.monitor)
    }

    fn file(&self, extension: &str) -> &StagedFile {
        self.files.iter().find(|file| file.extension == extension).expect("the file is staged")
    }

    fn add_pac(&mut self, extension: &'static str, text: &PackedDna) -> Result<()> {
        self.files.push(self.stage(extension, pac_bytes(text.len()))?);
        self.machine.monitor.time("write_pac", || write_pac(self.file(extension), text))
    }

    /// The .pac, .ann and .amb files, which all `formats` share.
    fn add_shared(&mut self, reference: &Reference, formats: &[Format]) -> Result<()> {
        let names = ann_text(reference, formats[0])?;
        let agrees = |&format: &Format| ann_text(reference, format).is_ok_and(|own| own == names);
        ensure!(
            formats[0] != Format::Classic || formats[1..].iter().all(agrees),
            "a classic index needs another .ann file than {} for this reference; build them on two prefixes",
            formats[formats.len() - 1]
        );
        for (extension, text) in [("ann", names), ("amb", amb_text(reference)?)] {
            self.files.push(StagedFile::with_contents(&self.request.prefix, extension, &text, &self.machine.monitor)?);
        }
        self.add_pac("pac", &reference.text)
    }

    /// Claims the space of every file that a sort will fill.
    fn add_sorted_files(&mut self, bases: u64) -> Result<()> {
        for &format in &self.request.formats {
            let pair = |length| [format.bwt_bytes(length), format.sa_bytes(length, self.request.interval)];
            let sizes: Vec<(&str, u64)> = match format {
                Format::Classic => ["bwt", "sa", "rbwt", "rsa"].into_iter().zip(pair(bases).repeat(2)).collect(),
                Format::Bwa => ["bwt", "sa"].into_iter().zip(pair(2 * bases)).collect(),
                Format::BwaMem2 => vec![("bwt.2bit.64", mem2::bwt_bytes(2 * bases)), ("0123", 2 * bases)],
                Format::Minibwa => vec![("mbw", minibwa::mbw_bytes(2 * bases))],
            };
            for (extension, size) in sizes {
                self.files.push(self.stage(extension, size)?);
            }
        }
        Ok(())
    }

    /// Feeds the writers of all `formats` from one sort. `bwt` and `sa` are extensions.
    fn sort(&self, text: &PackedDna, formats: &[Format], [bwt, sa]: [&str; 2]) -> Result<()> {
        let Some(interval) = formats.iter().map(|&format| self.request.interval_of(format)).min() else {
            return Ok(());
        };
        let mut writers: Vec<Box<dyn RowWriter>> = Vec::new();
        for &format in formats {
            match format {
                Format::Classic | Format::Bwa => {
                    writers.push(Box::new(BwtWriter::new(self.file(bwt), format)));
                    writers.push(Box::new(SaWriter::new(self.file(sa), format, self.request.interval, interval)));
                }
                Format::BwaMem2 => {
                    writers.push(Box::new(Mem2Writer::new(self.file("bwt.2bit.64"), text.len(), interval)))
                }
                Format::Minibwa => writers.push(Box::new(MbwWriter::new(self.file("mbw"), text.len(), interval))),
            }
        }
        write_sorted(self.machine, text, interval, self.reserved, &mut writers)
    }

    fn sort_classic(&mut self, text: &PackedDna) -> Result<()> {
        let reversed = text.reversed()?;
        self.add_pac("rpac", &reversed)?;
        self.sort(text, &[Format::Classic], ["bwt", "sa"])?;
        self.sort(&reversed, &[Format::Classic], ["rbwt", "rsa"])
    }

    /// Appends the reverse complement to the text, and sorts that for `formats`.
    fn sort_both_strands(&mut self, reference: &mut Reference, formats: &[Format]) -> Result<()> {
        if formats.contains(&Format::Minibwa) {
            self.files.push(minibwa::write_l2b(reference, |size| self.stage("l2b", size))?);
        }
        reference.text.append_reverse_complement()?;
        if formats.contains(&Format::BwaMem2) {
            self.machine.monitor.time("write_symbols", || mem2::write_symbols(self.file("0123"), &reference.text))?;
        }
        self.sort(&reference.text, formats, ["bwt", "sa"])
    }

    fn run(&mut self, reference: &mut Reference, replacement: &mut Replacement) -> Result<()> {
        let monitor = &self.machine.monitor;
        let request = self.request;
        let as_bwa: Vec<Format> = request.formats.iter().copied().filter(|&format| format != Format::Minibwa).collect();
        if !as_bwa.is_empty() {
            let mut random = Rand48::new(SEED);
            monitor.time("fill_holes", || reference.fill_holes(|| random.base()));
            self.add_shared(reference, &as_bwa)?;
            replacement.check_shared(&self.files)?;
        }
        self.add_sorted_files(reference.length)?;
        if request.has(Format::Classic) {
            self.sort_classic(&reference.text)?;
        }
        // minibwa fills ambiguous bases in its own way, so where there are any it needs its own sort.
        let apart = request.has(Format::Minibwa) && !reference.holes.is_empty();
        let together: Vec<Format> = request
            .formats
            .iter()
            .copied()
            .filter(|&format| format != Format::Classic && !(apart && format == Format::Minibwa))
            .collect();
        if !together.is_empty() {
            self.sort_both_strands(reference, &together)?;
        }
        if apart {
            reference.text.truncate(reference.length);
            monitor.time("fill_holes", || reference.fill_holes(minibwa::filler()));
            self.sort_both_strands(reference, &[Format::Minibwa])?;
        }
        Ok(())
    }
}

pub fn build(machine: &Machine, request: &Request) -> Result<()> {
    let Request { prefix, formats, .. } = request;
    let monitor = &machine.monitor;
    ensure!(
        !request.has(Format::Classic) || !request.has(Format::Bwa),
        "classic and bwa indexes share file names; build them on two prefixes"
    );
    let input = Input::open(&request.reference)?;
    let companions = request.companions(input.compression)?;
    // An index that is up to date may well be in a folder that cannot be written.
    let replacement = Replacement::begin(prefix, formats, request.force, monitor);
    if !request.force && monitor.time("check_index", || request.is_done(&companions)) == Some(true) {
        monitor.say(format_args!("the index {} is up to date; --force builds it again", prefix.display()));
        monitor.add("up_to_date", 1);
        return Ok(());
    }
    let mut replacement = replacement?;
    let mut reference =
        monitor.time("read_reference", || Reference::read(input, &request.demands(machine), monitor))?;
    monitor.say(format_args!(
        "read {} bases in {} contigs from {}",
        reference.length,
        reference.contigs.len(),
        request.reference.display()
    ));
    monitor.add("bases", reference.length);
    monitor.add("contigs", reference.contigs.len() as u64);

    let reserved = 2 * PackedDna::bytes_for(reference.length) + reference.annotation_bytes() + WRITER_BYTES;
    sufsort::require_memory(
        machine,
        reference.length * if formats[..] == [Format::Classic] { 1 } else { 2 },
        reserved,
    )?;
    let mut build = Build { machine, request, reserved, files: Vec::new() };
    let mut manifest = Manifest::default();
    for companion in companions {
        let (stem, extension) = companion.name(prefix);
        let contents = monitor.time("companions", || companion.contents(&reference, &request.reference))?;
        build.files.push(StagedFile::with_contents(&stem, extension, &contents, monitor)?);
        manifest.companions.push((companion, reference.source, build.file(extension).digest()));
    }
    build.run(&mut reference, &mut replacement)?;
    for &format in formats {
        let files =
            format.extensions().iter().map(|&extension| (extension.into(), build.file(extension).digest())).collect();
        manifest.entries.push(Entry {
            format,
            source: reference.source,
            sample_interval: request.interval_of(format),
            files,
        });
    }
    monitor.time("flush", || replacement.commit(manifest, build.files))?;
    for format in formats {
        monitor.say(format_args!("wrote the {format} index {}, for {}", prefix.display(), format.readers()));
    }
    Ok(())
}

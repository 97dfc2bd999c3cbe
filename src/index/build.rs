//! Builds the index files of one reference.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::replace::{Overwrite, Replacement};
use super::writers::{write_sorted, writer_bytes};
use crate::formats::Format;
use crate::formats::companions::Companion;
use crate::formats::format::{Settings, Sort, Text};
use crate::formats::manifest::{self, ListedIndex, Manifest};
use crate::machine::Machine;
use crate::seq::input::{Compression, Input};
use crate::seq::packed::MAX_LENGTH;
use crate::seq::reference::{ParseOptions, Reference};
use crate::sufsort;
use crate::support::digest::Digest;
use crate::support::figures::{Count, Stage};
use crate::support::paths::with_suffix;
use crate::support::staging::Staging;

pub struct Request {
    pub reference: PathBuf,
    pub prefix: PathBuf,
    /// In the order of the list, each once.
    pub formats: Vec<Format>,
    pub settings: Settings,
    pub fai: bool,
    pub dict: bool,
    pub overwrite: Overwrite,
}

/// A text, and the formats that need it sorted.
struct SharedSort {
    text: Text,
    formats: Vec<Format>,
}

impl Request {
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
        let listed = |format: &Format| {
            manifest
                .index(format.number())
                .filter(|index| index.sample_interval == format.sample_interval(&self.settings))
        };
        let indexes: Vec<&ListedIndex> = self.formats.iter().map(listed).collect::<Option<_>>()?;
        let extras: Vec<_> = companions
            .iter()
            .map(|&wanted| manifest.companions.iter().find(|listed| listed.0 == wanted))
            .collect::<Option<_>>()?;
        let source = Digest::of_file(&self.reference)?;
        if self.formats.iter().any(|format| format.preferred_prefix(&self.prefix).is_some()) {
            return Some(false);
        }
        let is_whole = |path: PathBuf, digest: &Digest| Digest::of_file(&path) == Some(*digest);
        let mut files = indexes.iter().flat_map(|index| &index.files);
        Some(
            indexes.iter().all(|index| index.source == source)
                && extras
                    .iter()
                    .all(|(companion, from, digest)| *from == source && is_whole(companion.path(&self.prefix), digest))
                && files.all(|(extension, digest)| is_whole(with_suffix(&self.prefix, extension), digest)),
        )
    }

    fn parse_options(&self) -> ParseOptions {
        let mut options = ParseOptions { line_layouts: self.fai, ..ParseOptions::up_to(MAX_LENGTH / 2) };
        self.formats.iter().for_each(|format| format.adjust(&mut options));
        options
    }

    fn sorts(&self, reference: &Reference) -> Vec<SharedSort> {
        let mut sorts: Vec<SharedSort> = Vec::new();
        for &format in &self.formats {
            for text in format.texts(reference) {
                match sorts.iter_mut().find(|sort| sort.text.name == text.name) {
                    Some(sort) => sort.formats.push(format),
                    None => sorts.push(SharedSort { text, formats: vec![format] }),
                }
            }
        }
        sorts
    }

    fn read_reference(&self, machine: &Machine, input: Input) -> Result<Reference> {
        let monitor = &machine.monitor;
        let reference =
            monitor.time(Stage::ReadReference, || Reference::read(input, &self.parse_options(), machine))?;
        let contigs = reference.census.contigs;
        monitor.say(format_args!(
            "read {} bases in {contigs} contigs from {}",
            reference.length,
            self.reference.display()
        ));
        monitor.add(Count::Bases, reference.length);
        monitor.add(Count::Contigs, contigs);
        Ok(reference)
    }

    /// The host memory that is not the sorter's to use.
    fn reserved_bytes(&self, reference: &Reference, sorts: &[SharedSort], companions: &[Companion]) -> u64 {
        let census = &reference.census;
        let sorting = |sort: &SharedSort| {
            sort.text.bytes
                + writer_bytes(sort.text.symbols, sort.interval(&self.settings), 2 * sort.formats.len() as u64)
        };
        // A format spells out each contig and each run, in a buffer that grows.
        let listing = (census.title_bytes + 48 * census.contigs + 32 * (census.holes + census.lower_case_runs)) * 3 / 2;
        let listing =
            companions.iter().map(|companion| companion.bytes_for(census, &self.reference)).fold(listing, u64::max);
        sorts.iter().map(sorting).max().unwrap_or(0) + census.bytes(&self.parse_options()) + listing
    }

    /// Every file that it may write.
    pub fn paths(&self) -> Vec<PathBuf> {
        let mut extensions: Vec<_> =
            self.formats.iter().flat_map(|format| format.extensions()).chain(&[manifest::EXTENSION]).collect();
        extensions.sort();
        extensions.dedup();
        let companions = [(Companion::Fai, self.fai), (Companion::Gzi, self.fai), (Companion::Dict, self.dict)];
        let companions = companions.into_iter().filter(|wanted| wanted.1).map(|wanted| wanted.0.path(&self.prefix));
        extensions.into_iter().map(|extension| with_suffix(&self.prefix, extension)).chain(companions).collect()
    }

    /// The manifest's lines for the staged files.
    fn list(&self, source: Digest, companions: &[Companion], files: &Staging) -> Manifest {
        let digest = |extension| files.file(extension).digest();
        let index = |format: &Format| ListedIndex {
            format: format.number(),
            source,
            sample_interval: format.sample_interval(&self.settings),
            files: format.extensions().iter().map(|&extension| (extension.into(), digest(extension))).collect(),
        };
        let companion = |&companion: &Companion| (companion, source, digest(companion.name(&self.prefix).1));
        Manifest {
            indexes: self.formats.iter().map(index).collect(),
            companions: companions.iter().map(companion).collect(),
        }
    }
}

impl SharedSort {
    fn interval(&self, settings: &Settings) -> u64 {
        self.formats.iter().map(|format| format.sample_interval(settings)).min().expect("a format wants it")
    }

    /// Feeds the writers of all its formats. `reserved` is the host memory that is not the sorter's to use.
    fn run(
        &self,
        machine: &Machine,
        reference: &mut Reference,
        settings: &Settings,
        files: &Staging,
        reserved: u64,
    ) -> Result<()> {
        let made = (self.text.make)(reference)?;
        let text = made.as_ref().unwrap_or(&reference.text);
        let interval = self.interval(settings);
        let sort = Sort { name: self.text.name, text, interval, settings, files };
        let mut writers = Vec::new();
        for format in &self.formats {
            writers.extend(format.writers(&sort)?);
        }
        write_sorted(machine, text, interval, reserved, &mut writers)
    }
}

pub fn build(machine: &Machine, request: &Request) -> Result<()> {
    let Request { prefix, formats, settings, .. } = request;
    let monitor = &machine.monitor;
    for (index, format) in formats.iter().enumerate() {
        if let Some(other) = formats[..index].iter().find(|other| other.key() == format.key()) {
            anyhow::bail!("{other} and {format} indexes share file names; build them on two prefixes");
        }
    }
    let input = Input::open_listing_blocks(&request.reference, machine)?;
    let companions = request.companions(input.compression)?;
    // An index that is up to date may well be in a folder that cannot be written.
    let replacement = Replacement::begin(prefix, formats, request.overwrite, monitor);
    if request.overwrite == Overwrite::IfOutdated
        && monitor.time(Stage::CheckIndex, || request.is_done(&companions)) == Some(true)
    {
        monitor.say(format_args!("the index {} is up to date; --force builds it again", prefix.display()));
        monitor.add(Count::UpToDate, 1);
        return Ok(());
    }
    let mut replacement = replacement?;
    let mut reference = request.read_reference(machine, input)?;

    let sorts = request.sorts(&reference);
    let reserved = request.reserved_bytes(&reference, &sorts, &companions);
    sufsort::require_memory(machine, sorts.iter().map(|sort| sort.text.symbols).max().unwrap_or(0), reserved)?;

    let mut files = Staging::new(prefix, monitor);
    for companion in &companions {
        let (stem, extension) = companion.name(prefix);
        let contents = monitor.time(Stage::Companions, || companion.contents(&reference, &request.reference))?;
        files.claim_beside(&stem, extension, contents.len() as u64)?.write_at(0, &contents)?;
    }
    formats.iter().try_for_each(|format| format.stage(&mut reference, settings, &mut files))?;
    replacement.check_shared(&files.files)?;
    replacement.check_others(&reference, &companions, monitor);
    sorts.iter().try_for_each(|sort| sort.run(machine, &mut reference, settings, &files, reserved))?;

    let manifest = request.list(reference.source, &companions, &files);
    monitor.time(Stage::Flush, || replacement.commit(manifest, files.files))?;
    for format in formats {
        monitor.say(format_args!(
            "wrote the {format} index {}, for {}",
            prefix.display(),
            format.description().readers
        ));
    }
    Ok(())
}

//! Builds the index files of one reference.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::replace::{Overwrite, Replacement, remove_outdated};
use super::request::{BuildRequest, BuildTarget};
use super::sorts::{Sorts, TargetedBuild};
use super::stale::CheckedReference;
use crate::formats::bwa::annotations::{AMB_LINE_BYTES, ANN_RECORD_BYTES};
use crate::formats::companions::Companion;
use crate::formats::manifest::{ListedIndex, Manifest};
use crate::formats::{Format, genome_files};
use crate::machine::Machine;
use crate::seq::input::{Input, open_file};
use crate::seq::layout::Detail;
use crate::seq::packed::MAX_LENGTH;
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::commit::Commit;
use crate::support::figures::{Count, Stage};
use crate::support::paths::{NewFolders, Place, folder_of, is_same_file};
use crate::support::staging::{Staging, require_space};

fn parse_options(request: &BuildRequest) -> ParseOptions {
    let lines = if request.fai { Detail::Contigs } else { Detail::None };
    let mut options = ParseOptions { lines, ..ParseOptions::up_to(MAX_LENGTH / 2) };
    request.formats.iter().for_each(|format| format.adjust(&mut options));
    options
}

/// Reads all FASTA files of the request. `first` is the first one, already open.
fn read_reference(machine: &Machine, request: &BuildRequest, first: Input) -> Result<Reference> {
    let monitor = &machine.monitor;
    let sources = &request.settings.sources;
    // A missing file is reported before the files in front of it are read.
    sources[1..].iter().filter(|path| !path.exists()).try_for_each(|path| open_file(path).map(drop))?;
    let inputs = [Ok(first)].into_iter().chain(sources[1..].iter().map(|path| Input::open(path, machine)));
    let reference = monitor.time(Stage::ReadReference, || Reference::read(inputs, &parse_options(request), machine))?;
    let contigs = reference.counts.contigs;
    let from = if let [only] = &sources[..] { only.display().to_string() } else { format!("{} files", sources.len()) };
    monitor.say(format_args!("read {} bases in {contigs} contigs from {from}", reference.length));
    monitor.add(Count::Bases, reference.length);
    monitor.add(Count::Contigs, contigs);
    Ok(reference)
}

/// The host memory of the reference's contigs and holes, and of the largest file that lists them.
fn listing_bytes(request: &BuildRequest, targets: &[BuildTarget], reference: &Reference) -> u64 {
    let counts = &reference.counts;
    // The .ann and the .amb file, and minibwa's two copies of the masked runs, in buffers that grow.
    let listing = (counts.title_bytes
        + ANN_RECORD_BYTES * counts.contigs
        + AMB_LINE_BYTES * counts.holes
        + 2 * size_of::<[u64; 2]>() as u64 * counts.lower_case_runs)
        * 3
        / 2;
    let companions = targets.iter().flat_map(|target| &target.companions);
    companions.map(|companion| companion.bytes_for(counts, request.first_source())).fold(listing, u64::max)
        + counts.bytes(&parse_options(request))
}

/// Makes the folders of a target, and waits for any other build that is writing there.
fn begin<'a>(
    machine: &Machine,
    request: &BuildRequest,
    target: &'a BuildTarget,
    folders: &mut NewFolders,
) -> Result<Replacement<'a>> {
    if matches!(target.place, Place::Folder(_)) {
        target.paths().iter().try_for_each(|path| folders.make(folder_of(path)))?;
    }
    Replacement::begin(&target.place, &target.formats, request.overwrite, &machine.monitor)
}

fn stage_companions(
    request: &BuildRequest,
    target: &BuildTarget,
    reference: &Reference,
    files: &mut Staging,
) -> Result<()> {
    let prefix = target.place.path();
    for companion in &target.companions {
        let contents =
            files.monitor.time(Stage::Companions, || companion.contents(reference, request.first_source()))?;
        files
            .claim_at(companion.path(prefix), companion.name(prefix).1, contents.len() as u64)?
            .write_at(0, &contents)?;
    }
    Ok(())
}

/// The manifest's entries for the staged files. `fingerprints` has one value for each of the target's formats.
fn list(target: &BuildTarget, fingerprints: &[Option<u64>], indexed: CheckedReference, files: &Staging) -> Manifest {
    let source = indexed.reference.source;
    let staged = |name: String| files.find(&name).map(|file| (name, file.digest()));
    let index = |(format, fingerprint): (&Format, &Option<u64>)| ListedIndex {
        format: format.number(),
        source,
        reference_checksum: Some(indexed.checksum),
        fingerprint: fingerprint.unwrap_or(0),
        files: format.names().into_iter().filter_map(staged).collect(),
    };
    let companion =
        |&companion: &Companion| (companion, source, files.file(companion.name(target.place.path()).1).digest());
    Manifest {
        indexes: target.formats.iter().zip(fingerprints).map(index).collect(),
        companions: target.companions.iter().map(companion).collect(),
    }
}

/// Refuses to replace the Bismark index in a FASTA file's folder if that may be the index of another file there.
fn check_genome_folder(request: &BuildRequest, target: &BuildTarget, indexed: CheckedReference) -> Result<()> {
    let BuildTarget { place, formats, .. } = target;
    let is_beside_source =
        request.prefix.is_none() && *place == Place::Folder(folder_of(request.first_source()).into());
    if !is_beside_source || request.overwrite != Overwrite::IfOutdated {
        return Ok(());
    }
    let is_source = |path: &PathBuf| request.settings.sources.iter().any(|source| is_same_file(source, path));
    let other_file = genome_files(place.path()).unwrap_or_default().into_iter().find(|path| !is_source(path));
    if let Some(other_file) = other_file
        && let Some(format) = indexed.outdated_on(place).iter().find(|format| formats.contains(format))
    {
        bail!(
            "{place} holds a {format} index of another reference, which may be {}; give each genome a folder of its own, or pass --force to replace it",
            other_file.display()
        );
    }
    Ok(())
}

/// Whether the build has been done, so that only its files' times have to be renewed.
fn can_skip(machine: &Machine, request: &BuildRequest, targets: &[BuildTarget], can_build: bool) -> bool {
    let monitor = &machine.monitor;
    if request.overwrite == Overwrite::Always || !monitor.time(Stage::CheckIndex, || request.is_done(targets)) {
        return false;
    }
    match request.renew_times(targets) {
        // Only a file's owner can set its time, but a build replaces the file.
        Err(_) if can_build => return false,
        Err(error) => {
            monitor.warn(format_args!("the index stays older than its FASTA file, which make would notice: {error}"))
        }
        Ok(()) => {}
    }
    true
}

pub fn build(machine: &Machine, request: &BuildRequest) -> Result<()> {
    let monitor = &machine.monitor;
    let settings = &request.settings;
    let first = Input::open_listing_blocks(request.first_source(), machine)?;
    let targets = request.targets(first.compression)?;
    let mut folders = NewFolders::default();
    // An error here waits until after the next check, because an index that is up to date may be in a read-only folder.
    let replacements: Result<Vec<_>> =
        targets.iter().map(|target| begin(machine, request, target, &mut folders)).collect();
    if can_skip(machine, request, &targets, replacements.is_ok()) {
        for BuildTarget { place, .. } in &targets {
            monitor.say(format_args!("the index {place} is up to date; --force builds it again"));
        }
        monitor.add(Count::UpToDate, 1);
        return Ok(());
    }
    let mut replacements = replacements?;
    let fingerprints =
        |target: &BuildTarget| target.formats.iter().map(|format| format.fingerprint(settings)).collect();
    let fingerprints: Vec<Vec<_>> = targets.iter().map(fingerprints).collect();
    let mut parts = Vec::new();
    for (target, BuildTarget { formats, .. }) in targets.iter().enumerate() {
        for format in formats {
            parts.push(TargetedBuild { build: format.begin(settings, machine)?, target });
        }
    }
    let mut reference = read_reference(machine, request, first)?;
    let sorts = Sorts::new(&parts, &reference, listing_bytes(request, &targets, &reference));
    sorts.require_memory(machine)?;
    let checksum = reference.checksum();
    let indexed = CheckedReference { reference: &reference, checksum };
    targets.iter().try_for_each(|target| check_genome_folder(request, target, indexed))?;
    let mut outdated_places = Vec::new();
    for place in request.neighbours(&targets) {
        for format in indexed.outdated_on(&place) {
            if request.overwrite.settle_outdated(format, &place, monitor)? {
                outdated_places.push(place.clone());
            }
        }
    }
    outdated_places.dedup();

    let mut files: Vec<_> = targets.iter().map(|target| Staging::new(&target.place, monitor)).collect();
    targets
        .iter()
        .zip(&mut files)
        .try_for_each(|(target, files)| stage_companions(request, target, &reference, files))?;
    parts.iter_mut().try_for_each(|part| part.build.stage(&mut reference, &mut files[part.target]))?;
    require_space(files.iter().flat_map(|own| &own.files))?;
    for ((replacement, target), own) in replacements.iter_mut().zip(&targets).zip(&files) {
        replacement.check_formats(CheckedReference { reference: &reference, checksum }, &own.files, monitor)?;
        replacement.check_companions(&reference, request.first_source(), &target.companions, monitor)?;
    }
    sorts.run(machine, &parts, &mut reference, &files)?;
    let indexed = CheckedReference { reference: &reference, checksum };

    let mut commit = Commit::default();
    for (((replacement, target), own), fingerprints) in
        replacements.into_iter().zip(&targets).zip(files).zip(fingerprints)
    {
        let manifest = list(target, &fingerprints, indexed, &own);
        monitor.time(Stage::Flush, || replacement.commit(manifest, own.files, &mut commit))?;
    }
    monitor.time(Stage::Flush, || commit.apply())?;
    for target in &targets {
        for format in &target.formats {
            monitor.say(format_args!(
                "wrote the {format} index {}, for {}",
                target.place,
                format.description().readers
            ));
        }
    }
    outdated_places.iter().try_for_each(|place| remove_outdated(place, indexed, monitor))
}

//! Builds the index files of one reference.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::database::build_database;
use super::replace::{Overwrite, remove_outdated};
use super::request::{BuildRequest, BuildTarget};
use super::sorts::{Sorts, TargetedBuild};
use super::stale::CheckedReference;
use super::steps::{begin_unless_done, finish, listed_index};
use crate::formats::bwa::annotations::{AMB_LINE_BYTES, ANN_RECORD_BYTES};
use crate::formats::companions::Companion;
use crate::formats::manifest::Manifest;
use crate::formats::{Subject, genome_files};
use crate::machine::Machine;
use crate::seq::input::{Input, open_file};
use crate::seq::layout::Detail;
use crate::seq::packed::MAX_LENGTH;
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::figures::{Count, Stage};
use crate::support::paths::{NewFolders, Place, folder_of, is_same_file};
use crate::support::staging::{Staging, require_space};

fn parse_options(request: &BuildRequest) -> ParseOptions {
    let lines = if request.fai { Detail::Contigs } else { Detail::None };
    let mut options = ParseOptions { lines, ..ParseOptions::up_to(MAX_LENGTH / 2) };
    request.formats.iter().filter_map(|format| format.of_reference()).for_each(|format| format.adjust(&mut options));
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
    let index = |(&format, &fingerprint)| listed_index(format, fingerprint, source, Some(indexed.checksum), files);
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

pub fn build(machine: &Arc<Machine>, request: &BuildRequest) -> Result<()> {
    match (request.formats[0], request.formats[0].subject()) {
        (format, Subject::Database(builder)) => build_database(machine, request, format, builder),
        (_, Subject::Reference(_)) => build_reference(machine, request),
    }
}

fn build_reference(machine: &Machine, request: &BuildRequest) -> Result<()> {
    let monitor = &machine.monitor;
    let settings = &request.settings;
    let first = Input::open_listing_blocks(request.first_source(), machine)?;
    let targets = request.targets(first.compression)?;
    let mut folders = NewFolders::default();
    let Some(mut replacements) = begin_unless_done(machine, request, &targets, &mut folders)? else { return Ok(()) };
    let fingerprints =
        |target: &BuildTarget| target.formats.iter().map(|format| format.fingerprint(settings)).collect();
    let fingerprints: Vec<Vec<_>> = targets.iter().map(fingerprints).collect();
    let mut parts = Vec::new();
    for (target, BuildTarget { formats, .. }) in targets.iter().enumerate() {
        for format in formats.iter().filter_map(|format| format.of_reference()) {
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

    let manifests = targets.iter().zip(fingerprints).zip(files);
    let manifests = manifests.map(|((target, fingerprints), own)| (list(target, &fingerprints, indexed, &own), own));
    finish(&targets, replacements, manifests.collect(), monitor)?;
    outdated_places.iter().try_for_each(|place| remove_outdated(place, indexed, monitor))
}

//! `verify`: checks the files of an index against its manifest, and proves a `classic` or a `bwa` index.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::stale::{CheckedReference, is_still_there, places};
use crate::fm::walk::{first_bad_row, require_memory};
use crate::formats::Format;
use crate::formats::bwa::Dialect;
use crate::formats::bwa::reader::{IndexFiles, damaged};
use crate::formats::manifest::{ListedIndex, Manifest};
use crate::machine::Machine;
use crate::seq::input::Input;
use crate::seq::packed::{MAX_LENGTH, PackedDna};
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::paths::Place;

fn check_file(path: &Path, listed: Digest) -> Result<()> {
    ensure!(Digest::of_file(path) == Some(listed), damaged(path, "the file is missing or does not match the manifest"));
    Ok(())
}

/// The indexes that the manifest lists for `place`. It may also list those of another place that shares it.
fn listed_on(place: &Place, manifest: Manifest) -> impl Iterator<Item = (Format, ListedIndex)> {
    manifest.indexes.into_iter().filter_map(|listed| {
        Format::all_for(place).find(|format| format.number() == listed.format).map(|format| (format, listed))
    })
}

/// Checks the companions, and the formats that only other tools read. Returns how many such formats there are, or
/// `None` if there is a `classic` or a `bwa` index to prove.
fn check_listed(machine: &Machine, place: &Place) -> Result<Option<usize>> {
    let manifest = Manifest::load(place)?;
    if let Place::Prefix(prefix) = place {
        manifest
            .companions
            .iter()
            .try_for_each(|(companion, _, digest)| check_file(&companion.path(prefix), *digest))?;
    }
    // Kaiju tells its users to delete the .bwt and the .sa file.
    let is_wanted =
        |(format, _): &(Format, ListedIndex)| format.description().name != "kaiju-bwt" || format.is_on(place);
    let (provable, others): (Vec<_>, Vec<_>) = listed_on(place, manifest)
        .filter(is_wanted)
        .partition(|(format, listed)| !format.is_database() && listed.digest("bwt").is_some());
    for (format, listed) in &others {
        listed.files.iter().try_for_each(|(name, digest)| check_file(&place.file(name), *digest))?;
        let unlisted = format.keys().into_iter().filter(|name| listed.digest(name).is_none());
        if let Some(stray) = unlisted.map(|name| place.file(&name)).find(|path| path.exists()) {
            bail!(
                "{} is not of the {format} index that the manifest lists, and an aligner may take it for that; build the index again, which removes it",
                stray.display()
            );
        }
        machine.monitor.say(format_args!("the {format} files of {place} match the manifest"));
    }
    let present: Vec<Format> = Format::all_for(place).filter(|format| format.is_on(place)).collect();
    // Without another format that explains these files, they are taken for a damaged index of bwa's.
    let are_kaijus = !present.is_empty() && present.iter().all(|format| format.is_database());
    let has_bwa_files = !are_kaijus && ["bwt", "sa"].iter().any(|name| place.file(name).exists());
    Ok((provable.is_empty() && !has_bwa_files).then_some(others.len()))
}

/// The FASTA file at `prefix`, if there is one and its bytes are not those that all of `indexes` were built from.
fn changed_reference(machine: &Machine, prefix: &Path, indexes: &[&ListedIndex]) -> Result<Option<Reference>> {
    let digest = indexes.first().and_then(|_| Digest::of_file(prefix));
    if digest.is_none_or(|digest| indexes.iter().all(|listed| listed.source == digest)) {
        return Ok(None);
    }
    let options = ParseOptions::up_to(MAX_LENGTH);
    // With -p, the prefix may happen to name any other file.
    let Ok(reference) = Reference::read([Input::open(prefix, machine)], &options, machine) else { return Ok(None) };
    machine.host.require(PackedDna::bytes_for(reference.length) + reference.counts.bytes(&options))?;
    Ok(Some(reference))
}

fn changed_since(fasta: &Path, format: Format, place: &Place) -> String {
    format!("{} has changed since the {format} index {place} was built; build the index again", fasta.display())
}

/// Refuses indexes that are of two references, or of another than the FASTA file at `prefix`.
fn check_sources(machine: &Machine, prefix: &Path) -> Result<()> {
    let places = places(prefix);
    let mut indexes = Vec::new();
    for place in &places {
        let listed = listed_on(place, Manifest::load(place)?);
        indexes.extend(listed.map(|(format, listed)| (place, format, listed)));
    }
    for (place, format, listed) in indexes.extract_if(.., |index| index.1.is_database()) {
        let has_changed =
            listed.reference_checksum.and_then(|_| Digest::of_file(prefix)).is_some_and(|now| now != listed.source);
        ensure!(!has_changed, changed_since(prefix, format, place));
    }
    let reference = changed_reference(machine, prefix, &indexes.iter().map(|index| &index.2).collect::<Vec<_>>())?;
    let current = reference.as_ref().map(|reference| CheckedReference { reference, checksum: reference.checksum() });
    if current.is_none() && indexes.windows(2).all(|pair| pair[0].2.source == pair[1].2.source) {
        return Ok(());
    }
    indexes.retain(|(place, format, listed)| is_still_there(listed, *format, place));
    for (place, format, listed) in &indexes {
        let (first_place, first_format, first) = &indexes[0];
        if let Some(current) = current {
            ensure!(current.is_source_of(listed), changed_since(prefix, *format, place));
        } else {
            ensure!(
                listed.source == first.source
                    || listed.reference_checksum.is_some_and(|own| first.reference_checksum == Some(own)),
                "the {first_format} index {first_place} and the {format} index {place} are of two references; build the older one again"
            );
        }
    }
    Ok(())
}

pub fn verify(machine: &Machine, prefix: &Path) -> Result<()> {
    check_sources(machine, prefix)?;
    let listed = places(prefix).iter().map(|place| check_listed(machine, place)).collect::<Result<Vec<_>>>()?;
    match listed.into_iter().sum() {
        Some(1..) => return Ok(()),
        Some(0) => {
            for place in places(prefix) {
                if let Some(format) = Format::all_for(&place).find(|format| format.is_on(&place)) {
                    bail!("{place} has no manifest, so its {format} index cannot be checked; build it with bwtsw-gpu");
                }
            }
        }
        None => {}
    }
    let files = IndexFiles::open(prefix)?;
    // A classic index has its text reversed too, and the .rpac file to compare that with.
    let texts = (1 + files.bwt_count() as u64) * PackedDna::bytes_for(files.bases());
    require_memory(machine, &files, texts + files.annotation_bytes())?;
    let open = || -> Result<_> {
        let bwts = files.bwts()?;
        Ok((files.samples(&bwts)?, bwts, files.pac("pac")?, files.annotations()?))
    };
    let (samples, bwts, pac, _) = machine.monitor.time(Stage::CheckFiles, open)?;

    let mut text = PackedDna::from_bytes(&pac.bytes, pac.length)?;
    for (which, (bwt, samples)) in bwts.iter().zip(&samples).enumerate() {
        if files.dialect == Dialect::Modern {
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
    files.ensure_unchanged()?;
    let checksums = match (files.has_manifest(), files.has_stale_manifest) {
        (true, _) => "its files match the manifest",
        (false, true) => "its manifest is of an earlier index",
        (false, false) => "it has no manifest",
    };
    machine.monitor.say(format_args!(
        "{} is a sound {} index of {} bases; {checksums}",
        prefix.display(),
        files.dialect,
        pac.length
    ));
    Ok(())
}

//! `verify`: checks the files of an index against its manifest, and proves a `classic` or a `bwa` index.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::fm::walk::{first_bad_row, require_memory};
use crate::formats::Format;
use crate::formats::bwa::Dialect;
use crate::formats::bwa::reader::{IndexFiles, damaged};
use crate::formats::manifest::Manifest;
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::paths::{Place, with_suffix};

fn check_file(path: &Path, listed: Digest) -> Result<()> {
    ensure!(Digest::of_file(path) == Some(listed), damaged(path, "the file is missing or does not match the manifest"));
    Ok(())
}

/// Checks the companions, and the formats that only other tools read. Returns how many such formats there are, unless
/// there is one that can be proved.
fn check_listed(machine: &Machine, place: &Place) -> Result<Option<usize>> {
    let manifest = Manifest::load(place)?;
    manifest
        .companions
        .iter()
        .try_for_each(|(companion, _, digest)| check_file(&companion.path(place.path()), *digest))?;
    let (provable, others): (Vec<_>, Vec<_>) =
        manifest.indexes.iter().partition(|listed| listed.digest("bwt").is_some());
    for listed in &others {
        listed.files.iter().try_for_each(|(name, digest)| check_file(&place.file(name), *digest))?;
        let format = Format::numbered(listed.format).map_or("other".into(), |format| format.to_string());
        machine.monitor.say(format_args!("the {format} files of {place} match the manifest"));
    }
    Ok((provable.is_empty() && !["bwt", "sa"].iter().any(|name| place.file(name).exists())).then_some(others.len()))
}

/// The places that `verify` looks at: the prefix, the folder of that name, and STAR's beside it.
pub fn places(prefix: &Path) -> [Place; 3] {
    [Place::Prefix(prefix.into()), Place::Folder(prefix.into()), Place::Folder(with_suffix(prefix, "star"))]
}

pub fn verify(machine: &Machine, prefix: &Path) -> Result<()> {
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

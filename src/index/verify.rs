//! `verify`: checks the files of a prefix against its manifest, and proves a `classic` or a `bwa` index.

use std::path::Path;

use anyhow::Result;

use crate::fm::walk::first_bad_row;
use crate::formats::Format;
use crate::formats::bwa::Dialect;
use crate::formats::bwa::reader::{IndexFiles, damaged};
use crate::formats::manifest::Manifest;
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::pending_file::with_suffix;

/// Checks the formats that only other tools read against the manifest. Returns whether there are any.
fn check_other_formats(machine: &Machine, prefix: &Path) -> Result<bool> {
    let others: Vec<_> =
        Manifest::load(prefix)?.indexes.into_iter().filter(|listed| listed.digest("bwt").is_none()).collect();
    for listed in &others {
        for (path, digest) in listed.files.iter().map(|(extension, digest)| (with_suffix(prefix, extension), digest)) {
            if Digest::of_file(&path) != Some(*digest) {
                return Err(damaged(&path, "the file is missing or does not match the manifest"));
            }
        }
        machine.monitor.say(format_args!(
            "the {} files of {} match the manifest",
            Format::numbered(listed.format).map_or("other".into(), |format| format.to_string()),
            prefix.display()
        ));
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
    let (samples, bwts, pac, _) = machine.monitor.time(Stage::CheckFiles, open)?;
    machine.require_host(2 * PackedDna::bytes_for(pac.length))?;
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
    let checksums = if files.has_manifest() { "its files match the manifest" } else { "it has no manifest" };
    machine.monitor.say(format_args!(
        "{} is a sound {} index of {} bases; {checksums}",
        prefix.display(),
        files.dialect,
        pac.length
    ));
    Ok(())
}

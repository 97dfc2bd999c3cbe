//! The files of an output's index. An earlier index is renewed or removed under every name that a reader looks for.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::support::naming::promise;
use crate::support::output::Output;
use crate::support::paths::{behind_links, entry_name, is_file_output, is_same_file, link_chain, with_suffix};

const EXTENSIONS: [&str; 4] = ["bai", "csi", "crai", "tbi"];

/// Whether `path` is a file of a format that can have an index.
fn is_indexable_file(path: &Path) -> bool {
    path.is_file() && promise(path).is_some_and(|format| ["bam", "cram", "sam.gz", "sam.bgz"].contains(&&*format))
}

/// Both out.bam.bai, which samtools writes, and out.bai, which Picard writes and both read.
fn usual_names(file: &Path) -> Vec<PathBuf> {
    // out.bai is not the index of out.cram, nor is out.bam.bai that of out.bam.bam.
    let short: &[&str] = match promise(file).as_deref() {
        _ if is_indexable_file(&file.with_extension("")) => &[],
        Some("bam" | "sam.gz" | "sam.bgz") => &["bai", "csi"],
        Some("cram") => &["crai"],
        _ => &[],
    };
    let long = EXTENSIONS.iter().map(|extension| with_suffix(file, extension));
    long.chain(short.iter().map(|extension| file.with_extension(extension))).collect()
}

/// The index files that lie beside `output`, or beside any name that its symbolic links lead to.
pub fn earlier_indexes(output: &Path) -> Vec<PathBuf> {
    let names = link_chain(output).filter(|_| is_file_output(output)).flat_map(|name| usual_names(&name));
    names.filter(|name| name.is_file() || name.is_symlink()).collect()
}

/// Opens the files that get the new index: `own`, if there is one, and each earlier index of its kind. Earlier indexes
/// of any other kind are removed when `output`, the file at `path`, is finished.
pub fn open(output: &mut Output, path: &Path, own: Option<PathBuf>) -> Result<Vec<Output>> {
    let is_own_kind = |name: &PathBuf| own.as_ref().is_some_and(|own| own.extension() == name.extension());
    let (renewed, removed): (Vec<_>, Vec<_>) = earlier_indexes(path).into_iter().partition(is_own_kind);
    let mut files = Vec::new();
    // Several names may lead to one file, which is written once.
    let mut written = Vec::new();
    for name in own.iter().chain(&renewed) {
        let target = behind_links(name);
        let indexed = target.with_extension("");
        ensure!(
            !is_indexable_file(&indexed) || is_same_file(&indexed, path),
            "{} leads to the index of another file, {}; remove the link",
            name.display(),
            indexed.display()
        );
        if !written.contains(&entry_name(&target)) {
            written.push(entry_name(&target));
            files.push(Output::create(Some(name))?);
        }
    }
    removed.into_iter().try_for_each(|name| output.outdate(name))?;
    Ok(files)
}

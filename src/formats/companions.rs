//! The files of `samtools faidx` and `samtools dict`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use md5::{Digest, Md5};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::seq::contigs::Contig;
use crate::seq::reference::Reference;
use crate::support::pending_file::with_suffix;
use crate::support::quote;

/// The manifest stores a companion by its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Companion {
    Fai,
    /// Where the blocks of a BGZF reference start, without which its .fai is of no use.
    Gzi,
    Dict,
}

impl Companion {
    pub const ALL: [Companion; 3] = [Companion::Fai, Companion::Gzi, Companion::Dict];

    /// What the file's extension is added to, and that extension.
    pub fn name(self, prefix: &Path) -> (PathBuf, &'static str) {
        let without = |path: &Path, extensions: &[&str]| match path.extension() {
            Some(extension) if extensions.iter().any(|known| extension == *known) => path.with_extension(""),
            _ => path.into(),
        };
        match self {
            Companion::Fai => (prefix.into(), "fai"),
            Companion::Gzi => (prefix.into(), "gzi"),
            // Picard and GATK look for ref.dict beside ref.fa.gz.
            Companion::Dict => {
                (without(&without(prefix, &["gz", "bgz", "zst"]), &["fa", "fasta", "fna", "fas"]), "dict")
            }
        }
    }

    pub fn path(self, prefix: &Path) -> PathBuf {
        let (stem, extension) = self.name(prefix);
        with_suffix(&stem, extension)
    }

    /// `source` is the path of the FASTA file.
    pub fn contents(self, reference: &Reference, source: &Path) -> Result<Vec<u8>> {
        match self {
            Companion::Fai => fai(reference, source),
            Companion::Gzi => {
                Ok(bytemuck::cast_slice(&[&[reference.blocks.len() as u64], reference.blocks.as_flattened()].concat())
                    .to_vec())
            }
            Companion::Dict => dict(reference, source),
        }
    }
}

fn fai(reference: &Reference, source: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (contig, layout) in reference.contigs.iter().zip(&reference.layouts).filter(|(contig, _)| contig.length > 0) {
        ensure!(
            !layout.ragged && layout.characters == contig.length,
            "{}: contig {} has blanks, or lines of different lengths, which a .fai cannot describe; rewrap the file, or leave --fai out",
            source.display(),
            quote(contig.name())
        );
        text.extend_from_slice(contig.name());
        writeln!(text, "\t{}\t{}\t{}\t{}", contig.length, layout.offset, layout.line_bases, layout.line_bytes)?;
    }
    Ok(text)
}

/// The MD5 of a contig's letters in upper case.
fn md5(reference: &Reference, contig: Contig) -> String {
    let mut hasher = Md5::new();
    let mut letters = Vec::new();
    let end = contig.end();
    for start in (contig.offset..end).step_by(1 << 16) {
        let end = end.min(start + (1 << 16));
        reference.text.unpack(start..end, b"ACGT", &mut letters);
        let holes = &reference.holes[reference.holes.partition_point(|hole| hole.end() <= start)..];
        for hole in holes.iter().take_while(|hole| hole.offset < end) {
            letters[hole.offset.saturating_sub(start) as usize..(hole.end().min(end) - start) as usize]
                .fill(hole.letter.to_ascii_uppercase());
        }
        hasher.update(&letters);
    }
    format!("{:x}", hasher.finalize())
}

fn dict(reference: &Reference, source: &Path) -> Result<Vec<u8>> {
    let address = source.canonicalize().ok().filter(|path| path.is_file()).map(|path| path.display().to_string());
    let address = address
        .filter(|path| !path.contains(char::is_control))
        .map(|path| format!("\tUR:file://{path}"))
        .unwrap_or_default();
    let digests: Vec<String> = (0..reference.contigs.len())
        .into_par_iter()
        .with_max_len(1)
        .map(|number| md5(reference, reference.contigs.get(number)))
        .collect();
    let mut text = b"@HD\tVN:1.0\tSO:unsorted\n".to_vec();
    for (contig, digest) in reference.contigs.iter().zip(digests) {
        text.extend_from_slice(b"@SQ\tSN:");
        text.extend_from_slice(contig.name());
        writeln!(text, "\tLN:{}\tM5:{digest}{address}", contig.length)?;
    }
    Ok(text)
}

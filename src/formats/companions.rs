//! The companion files of a reference, as `samtools faidx` and `samtools dict` write them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use md5::{Digest, Md5};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::seq::contigs::Contig;
use crate::seq::reference::{Reference, ReferenceCounts};
use crate::support::paths::with_suffix;
use crate::support::quote;

/// The manifest stores a companion by its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Companion {
    Fai,
    /// The offsets of a BGZF reference's blocks, which readers need in order to use its .fai file.
    Gzi,
    Dict,
}

impl Companion {
    pub const ALL: [Companion; 3] = [Companion::Fai, Companion::Gzi, Companion::Dict];

    /// The file's path without its extension, and the extension.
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

    /// The most memory that its contents take.
    pub fn bytes_for(self, counts: &ReferenceCounts, source: &Path) -> u64 {
        let each = match self {
            Companion::Fai => "\t2147483647\t137438953472\t2147483647\t2147483647\n".len(),
            Companion::Gzi => return 0,
            // The checksums of all contigs are listed before their lines are written.
            Companion::Dict => "@SQ\tSN:\tLN:2147483647\tM5:\n".len() + 32 + 16 + address_field(source).len(),
        };
        (counts.title_bytes + counts.contigs * each as u64) * 3 / 2
    }

    /// Whether `contents` list the names and the lengths of the reference's contigs, whoever wrote them.
    pub fn describes(self, contents: &[u8], reference: &Reference) -> bool {
        let mut lines =
            contents.split(|&byte| byte == b'\n').filter(|line| self == Companion::Fai || line.starts_with(b"@SQ"));
        let is_listed = |contig: Contig| {
            let length = contig.length.to_string();
            let wanted = [contig.name(), length.as_bytes()];
            lines.any(|line| {
                let mut fields = line.split(|&byte| byte == b'\t');
                wanted.iter().all(|wanted| fields.any(|field| field == *wanted || field.get(3..) == Some(wanted)))
            })
        };
        self == Companion::Gzi || reference.contigs.iter().filter(|contig| contig.length > 0).all(is_listed)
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
fn md5(reference: &Reference, contig: Contig) -> [u8; 16] {
    let mut hasher = Md5::new();
    let mut letters = Vec::new();
    let end = contig.end();
    for start in (contig.offset..end).step_by(1 << 16) {
        let end = end.min(start + (1 << 16));
        reference.spell(start..end, b"ACGT", |letter| letter.to_ascii_uppercase(), &mut letters);
        hasher.update(&letters);
    }
    hasher.finalize().into()
}

/// The UR field of an @SQ line, with the tab before it. It is empty if `source` is no file, or its path has a control
/// character.
pub fn address_field(source: &Path) -> String {
    let address = source.canonicalize().ok().filter(|path| path.is_file()).map(|path| path.display().to_string());
    let address = address.filter(|path| !path.contains(char::is_control));
    address.map(|path| format!("\tUR:file://{path}")).unwrap_or_default()
}

fn dict(reference: &Reference, source: &Path) -> Result<Vec<u8>> {
    let address = address_field(source);
    let digests: Vec<[u8; 16]> = (0..reference.contigs.len())
        .into_par_iter()
        .with_max_len(1)
        .map(|number| md5(reference, reference.contigs.get(number)))
        .collect();
    let mut text = b"@HD\tVN:1.0\tSO:unsorted\n".to_vec();
    for (contig, digest) in reference.contigs.iter().zip(digests) {
        text.extend_from_slice(b"@SQ\tSN:");
        text.extend_from_slice(contig.name());
        writeln!(text, "\tLN:{}\tM5:{:032x}{address}", contig.length, u128::from_be_bytes(digest))?;
    }
    Ok(text)
}

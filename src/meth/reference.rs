//! The reference as users know it, which the index has twice: each contig with G made A, and then with C made T.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;

use super::options::BisulfiteStrand;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::reader::IndexFiles;
use crate::seq::contigs::{Contigs, restore_holes};
use crate::seq::local_reference::LocalReference;
use crate::support::paths::with_suffix;
use crate::support::quote;

/// The bases that are compared at a time.
const STEP: u64 = 1 << 16;

/// The prefix of the `bwa` index among bwa-meth's files for `reference`.
pub fn converted_prefix(reference: &Path) -> PathBuf {
    with_suffix(reference, "bwameth.c2t")
}

/// The contigs of the unconverted reference. Contig `n` of the index is contig `n / 2` of these.
pub fn unconverted_contigs(converted: &Annotations, prefix: &Path) -> Result<Contigs> {
    let mut contigs = Contigs::with_capacity(converted.contigs.len() / 2);
    let mut rest = converted.contigs.iter();
    while let Some(bottom) = rest.next() {
        let name = bottom.title.strip_prefix(BisulfiteStrand::Bottom.letter());
        let top = rest.next().filter(|top| top.length == bottom.length);
        ensure!(
            name.is_some() && top.and_then(|top| top.title.strip_prefix(BisulfiteStrand::Top.letter())) == name,
            "{}: contig {} is not the first of two conversions, so this is not bwa-meth's index; run `bwtsw-gpu build --force --format bwa-meth`",
            prefix.display(),
            quote(bottom.title)
        );
        contigs.push(name.unwrap_or_default(), bottom.length);
    }
    Ok(contigs)
}

/// Fails unless the index has the two conversions of `fasta`.
pub fn check_conversions(files: &IndexFiles, fasta: &LocalReference) -> Result<()> {
    let (converted, pac) = (files.annotations()?, files.pac("pac")?);
    let contigs = unconverted_contigs(&converted, &files.prefix)?;
    ensure!(
        contigs.len() == fasta.contigs().len(),
        "it has {} contigs and not {}",
        fasta.contigs().len(),
        contigs.len()
    );
    let differs = |&number: &usize| {
        let contig = converted.contigs.get(number);
        let [from, to] = if BisulfiteStrand::of_contig(number) == BisulfiteStrand::Top { *b"CT" } else { *b"GA" };
        let [mut own, mut given] = [Vec::new(), Vec::new()];
        let other = fasta.contigs().get(number / 2);
        (other.name(), other.length) != (contigs.get(number / 2).name(), contig.length)
            || (0..contig.length).step_by(STEP as usize).any(|start| {
                pac.spell(contig.offset + start, contig.end().min(contig.offset + start + STEP), &mut own);
                restore_holes(&converted.holes, contig.offset + start, &mut own);
                fasta.spell(number / 2, start..start + STEP, &mut given);
                given.iter_mut().for_each(|letter| *letter = if *letter == from { to } else { *letter });
                own != given
            })
    };
    let different = (0..converted.contigs.len()).into_par_iter().with_max_len(1).find_first(differs);
    different.map_or(Ok(()), |number| {
        Err(anyhow!("it lacks {}, or has other bases there", quote(contigs.get(number / 2).name())))
    })
}

//! U in the formats that can only take it for an ambiguous base.

use anyhow::{Result, bail};

use super::settings::Quirks;
use crate::seq::reference::Reference;
use crate::support::monitor::Monitor;
use crate::support::quote;

/// Refuses RNA, to which no read would align. A stray U costs no more than an N, and gets a warning.
///
/// These formats cannot index T in its place: their readers compare the index with the FASTA file's own letters.
pub fn check_uracil(reference: &Reference, quirks: Quirks, monitor: &Monitor) -> Result<()> {
    if quirks == Quirks::Mended
        && let Some(contig) = reference.first_rna_contig()
    {
        bail!(
            "contig {} is RNA, and this format takes U for an ambiguous base; change U to T with `sed '/^>/!y/Uu/Tt/'`",
            quote(contig.name())
        );
    }
    reference.warn_of_uracil(monitor);
    Ok(())
}

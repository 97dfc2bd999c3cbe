//! Finds the indexes that are of another reference than the one that is being indexed.

use std::path::Path;

use crate::formats::Format;
use crate::formats::manifest::{ListedIndex, Manifest};
use crate::seq::contigs::{Contig, holes_in};
use crate::seq::reference::Reference;
use crate::support::digest::Digest;
use crate::support::memory::MIB;
use crate::support::paths::{Place, folder_of, with_suffix};

/// The places that users take for one index: the prefix, the folder of that name, and STAR's folder beside it.
pub fn places(prefix: &Path) -> [Place; 3] {
    [Place::Prefix(prefix.into()), Place::Folder(prefix.into()), Place::Folder(with_suffix(prefix, "star"))]
}

/// The folder of the FASTA file at `prefix`, if its Bismark index was built from the same bytes as an index on the
/// prefix. Without that proof it may be the index of another file in the folder.
pub fn bismark_folder_of(prefix: &Path) -> Option<Place> {
    let sources =
        |place: &Place| Manifest::load(place).unwrap_or_default().indexes.into_iter().map(|index| index.source);
    let own: Vec<Digest> = places(prefix).iter().flat_map(sources).collect();
    let folder = Place::Folder(folder_of(prefix).into());
    let manifest = Manifest::load(&folder).ok()?;
    let is_own = |format: Format| manifest.index(format.number()).is_some_and(|index| own.contains(&index.source));
    let is_bismark = |format: &Format| format.place(None, prefix) == folder;
    let has_own = Format::all_for(&folder).filter(is_bismark).any(is_own);
    has_own.then_some(folder)
}

/// Whether the files on `place` are still those that `listed` describes, and not another program's. Only the key files
/// and the small ones, which have the names, are read.
pub fn is_still_there(listed: &ListedIndex, format: Format, place: &Place) -> bool {
    const SMALL_BYTES: u64 = 64 * MIB;
    let mut telling = listed.files.iter().filter(|(name, digest)| format.is_key(name) || digest.size < SMALL_BYTES);
    telling.all(|(name, digest)| Digest::of_file(&place.file(name)) == Some(*digest))
}

/// A reference, with the checksum that was taken before any format filled its holes.
#[derive(Clone, Copy)]
pub struct CheckedReference<'a> {
    pub reference: &'a Reference,
    pub checksum: u32,
}

impl CheckedReference<'_> {
    pub fn is_source_of(self, listed: &ListedIndex) -> bool {
        listed.source == self.reference.source || listed.reference_checksum == Some(self.checksum)
    }

    /// Some formats leave out the contigs that have no bases.
    fn has_lengths(self, lengths: &[u64]) -> bool {
        let Reference { contigs, holes, .. } = self.reference;
        let has_bases = |contig: &Contig| {
            holes_in(holes, contig.offset..contig.end()).map(|hole| hole.length).sum::<u64>() < contig.length
        };
        let lengths = lengths.iter().copied().filter(|&length| length > 0);
        lengths.clone().eq(contigs.iter().map(|contig| contig.length).filter(|&length| length > 0))
            || lengths.eq(contigs.iter().filter(has_bases).map(|contig| contig.length))
    }

    /// Whether the `format` index on `place` is known to be of another reference: by the place's `manifest` if we built
    /// it, and otherwise by its contigs' lengths.
    pub fn outdates(self, format: Format, place: &Place, manifest: &Manifest) -> bool {
        match manifest.index(format.number()) {
            // A database is of no reference, and may share its prefix with any.
            _ if format.is_database() => false,
            Some(listed) if self.is_source_of(listed) => false,
            Some(listed) if is_still_there(listed, format, place) => true,
            _ => format.contig_lengths(place).is_some_and(|lengths| !self.has_lengths(&lengths)),
        }
    }

    /// The formats on `place` that it outdates.
    pub fn outdated_on(self, place: &Place) -> Vec<Format> {
        let manifest = Manifest::load(place).unwrap_or_default();
        Format::all_for(place)
            .filter(|&format| format.is_on(place) && self.outdates(format, place, &manifest))
            .collect()
    }
}

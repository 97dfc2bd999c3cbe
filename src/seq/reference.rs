//! A reference in memory: packed DNA with its contigs and ambiguous runs.

use std::ops::Range;

use anyhow::Result;

use super::contigs::{Contig, Contigs, Hole, holes_in, is_uracil};
pub use super::fasta_chunk::SoftMasking;
use super::layout::{Detail, FaiEntry, LineRun};
use super::packed::PackedDna;
use crate::support::digest::Digest;
use crate::support::monitor::Monitor;

/// The caller's limit, and what it needs recorded beside the bases.
pub struct ParseOptions {
    /// The most bases allowed, and the end of the message for a longer reference.
    pub bases: u64,
    pub remedy: &'static str,

    pub case: SoftMasking,
    pub lines: Detail,
}

impl ParseOptions {
    pub const fn up_to(bases: u64) -> ParseOptions {
        ParseOptions {
            bases,
            remedy: ", which is the limit; index it in parts",

            case: SoftMasking::Ignored,
            lines: Detail::None,
        }
    }
}

/// The counts from which the memory of a reference follows. They are kept even if the reference itself does not fit.
#[derive(Clone, Copy, Default)]
pub struct ReferenceCounts {
    pub contigs: u64,
    pub title_bytes: u64,
    pub holes: u64,
    /// The holes that are runs of U.
    pub uracil_runs: u64,
    pub lower_case_runs: u64,
    pub line_runs: u64,
}

impl ReferenceCounts {
    /// The most memory of everything but the bases, allowing for lists that grow and for the check of the names.
    pub fn bytes(&self, options: &ParseOptions) -> u64 {
        let layout = if options.lines > Detail::None { size_of::<FaiEntry>() as u64 } else { 0 };
        let each = Contigs::BYTES_EACH + (size_of::<u64>() + size_of::<u32>()) as u64 + layout;
        let runs = self.line_runs * size_of::<LineRun>() as u64
            + self.holes * size_of::<Hole>() as u64
            + self.lower_case_runs * size_of::<Range<u64>>() as u64;
        (self.contigs * each + self.title_bytes + runs) * 3 / 2
    }
}

/// A parsed FASTA reference. If it did not fit in the host budget, only `length` and `counts` are valid.
pub struct Reference {
    pub counts: ReferenceCounts,
    pub text: PackedDna,
    pub length: u64,
    pub contigs: Contigs,
    pub holes: Vec<Hole>,
    /// The runs of letters outside A to Z, and each contig's lines, if these were asked for.
    pub lower_case: Vec<Range<u64>>,
    pub layouts: Vec<FaiEntry>,
    pub lines: Vec<LineRun>,
    /// Blanks were skipped in a sequence line.
    pub has_blanks: bool,
    /// How many contigs there are up to the end of each file.
    pub file_ends: Vec<usize>,
    /// The digest of the files as they are stored, and their decompressed size.
    pub source: Digest,
    pub text_bytes: u64,
    /// The offsets of a BGZF file's blocks, for its .gzi file.
    pub blocks: Vec<[u64; 2]>,
    /// The name of the generator that last filled the holes.
    filler: Option<&'static str>,
}

impl Reference {
    /// A reference that is derived from another one and has no FASTA file. Its text is empty.
    pub fn derived(contigs: Contigs, holes: Vec<Hole>) -> Result<Reference> {
        Ok(Reference {
            counts: ReferenceCounts::default(),
            text: PackedDna::zeroed(0)?,
            length: contigs.bases(),
            contigs,
            filler: None,
            holes,
            lower_case: Vec::new(),
            layouts: Vec::new(),
            lines: Vec::new(),
            has_blanks: false,
            file_ends: Vec::new(),
            source: Digest::default(),
            text_bytes: 0,
            blocks: Vec::new(),
        })
    }

    /// Replaces `letters` by the bases in `range`, spelled as `alphabet` says. `ambiguous` respells any other letter.
    pub fn spell(&self, range: Range<u64>, alphabet: &[u8; 4], ambiguous: impl Fn(u8) -> u8, letters: &mut Vec<u8>) {
        self.text.unpack(range.clone(), alphabet, letters);
        for hole in holes_in(&self.holes, range.clone()) {
            letters[(hole.offset - range.start) as usize..][..hole.length as usize].fill(ambiguous(hole.letter));
        }
    }

    /// For a format that takes U for an ambiguous letter.
    pub fn warn_of_uracil(&self, monitor: &Monitor) {
        if self.counts.uracil_runs > 0 {
            monitor.warn(
                "U is indexed as an ambiguous base, as by the tool that is replaced; change it to T if this is RNA",
            );
        }
    }

    /// The first contig that has more U than T, and is long enough for that to mean something.
    pub fn first_rna_contig(&self) -> Option<Contig<'_>> {
        const LEAST_BASES: u64 = 16;
        const AT_ONCE: u64 = 1 << 16;
        let mut letters = Vec::new();
        let is_rna = |contig: &Contig| {
            let holes = holes_in(&self.holes, contig.offset..contig.end());
            let uracils: u64 = holes.filter(|hole| is_uracil(hole.letter)).map(|hole| hole.length).sum();
            let mut thymines = 0;
            (contig.offset..contig.end()).step_by(AT_ONCE as usize).all(|start| {
                self.spell(start..contig.end().min(start + AT_ONCE), b"ACGT", |letter| letter, &mut letters);
                thymines += memchr::memchr_iter(b'T', &letters).count() as u64;
                thymines < uracils
            })
        };
        self.contigs.iter().filter(|contig| self.counts.uracil_runs > 0 && contig.length >= LEAST_BASES).find(is_rna)
    }

    /// A CRC-32 of the contigs' names, lengths and bases, which is the same however the FASTA file is wrapped, masked
    /// or compressed. It must be taken before the holes are filled.
    pub fn checksum(&self) -> u32 {
        let mut digest = Digest::of(bytemuck::cast_slice(&self.text.words()[..self.length.div_ceil(32) as usize]));
        for contig in self.contigs.iter() {
            digest.extend(contig.name());
            digest.extend(&contig.length.to_le_bytes());
        }
        // A hole is packed as A, so its positions are added too. Their sum does not depend on where a change of case
        // splits a hole.
        let up_to = |end: u64| u128::from(end) * u128::from(end);
        digest
            .extend(&self.holes.iter().map(|hole| up_to(hole.end()) - up_to(hole.offset)).sum::<u128>().to_le_bytes());
        digest.checksum
    }

    /// Cuts `text` back to the forward strand, and fills its holes in file order with the codes from `next`. `filler`
    /// names the generator, so that a second call with the same name does not draw again.
    pub fn fill_holes(&mut self, filler: &'static str, mut next: impl FnMut() -> u64) {
        if self.text.len() > self.length {
            self.text.truncate(self.length);
        }
        if self.filler.replace(filler) != Some(filler) {
            self.holes.iter().for_each(|hole| self.text.overwrite(hole.offset..hole.end(), &mut next));
        }
    }

    /// The holes if `filler` drew their bases, and otherwise none.
    pub fn holes_filled_by(&self, filler: &str) -> &[Hole] {
        if self.filler == Some(filler) { &self.holes } else { &[] }
    }
}

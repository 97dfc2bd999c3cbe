//! Cuts the reference into fragments at its gaps, and writes the tables that map the fragments back to the contigs.

use std::ops::Range;

use super::layout::{BYTE_ORDER, BowtieVariant, EbwtShape};
use crate::formats::settings::Quirks;
use crate::seq::contigs::{Contig, holes_in, is_uracil, split_title};
use crate::seq::packed::TextSegment;
use crate::seq::reference::Reference;

/// A run of bases between gaps.
#[derive(Clone, Copy)]
pub struct UngappedFragment {
    /// Where it starts in the text.
    pub start: u64,
    pub length: u64,
    pub contig: u64,
    /// Where it starts in its contig.
    pub offset: u64,
}

/// An entry of the .3 file.
struct GapRecord {
    gaps: u64,
    length: u64,
    starts_contig: bool,
}

#[derive(Default)]
pub struct Fragments {
    pub list: Vec<UngappedFragment>,
    /// The lengths of the indexed contigs, gaps included.
    pub lengths: Vec<u64>,
    /// Their names, each followed by a line break.
    pub names: Vec<u8>,
    records: Vec<GapRecord>,
    /// The ranges of the reference that make up the text. A letter that is left out splits a fragment into two ranges.
    runs: Vec<Range<u64>>,
    /// With the builders' quirks: the first letter that has no position, and the first empty contig whose header has
    /// become part of the next one's name.
    pub left_out: Option<u8>,
    pub joined: Option<usize>,
    /// The contigs that are all gaps.
    pub without_bases: Vec<usize>,
}

/// The memory for each contig and each hole: its fragment, record, run and piece, in lists that may be half empty, and
/// its six words in the tables of the .1 and the .3 file.
pub const BYTES_EACH: u64 = (2 * (size_of::<UngappedFragment>() + size_of::<GapRecord>() + size_of::<Range<u64>>())
    + size_of::<TextSegment>()
    + 6 * 8) as u64;

/// What becomes of a letter that is not A, C, G or T.
#[derive(PartialEq)]
enum LetterRole {
    Gap,
    /// U, which is indexed as T.
    Base,
    /// The real builders give it no position, which shifts all later ones.
    LeftOut,
}

impl Fragments {
    /// With a `name_suffix`, gives the fragments of Bismark's converted file, in which every ambiguous letter is a gap.
    pub fn new(reference: &Reference, builder: BowtieVariant, name_suffix: Option<&str>, quirks: Quirks) -> Fragments {
        let role = |letter: u8| match quirks {
            _ if name_suffix.is_some() || b"BDHKMNRSVWXY-".contains(&letter.to_ascii_uppercase()) => LetterRole::Gap,
            Quirks::Kept => LetterRole::LeftOut,
            Quirks::Mended if is_uracil(letter) => LetterRole::Base,
            Quirks::Mended => LetterRole::Gap,
        };
        let file_ends = &reference.file_ends[name_suffix.map_or(0, |_| reference.file_ends.len() - 1)..];
        let mut fragments = Fragments::default();
        let mut name = Vec::new();
        for (number, contig) in reference.contigs.iter().enumerate() {
            let ends_file = file_ends.binary_search(&(number + 1)).is_ok();
            // The aligners cut a name at its first blank, so after `> name` they would print none.
            let title = if quirks == Quirks::Mended { contig.title.trim_ascii_start() } else { contig.title };
            match name_suffix {
                Some(suffix) => name.extend(split_title(title).0.iter().chain(suffix.as_bytes())),
                None => name.extend_from_slice(title),
            }
            if contig.length > 0 || ends_file {
                let first = fragments.records.len();
                fragments.cut(reference, contig, role);
                let is_all_gaps = contig.length > 0 && fragments.records[first].length == 0;
                fragments.without_bases.extend(is_all_gaps.then_some(number));
                fragments.list_contig(first, builder, &name);
            } else if builder == BowtieVariant::Bowtie && quirks == Quirks::Kept {
                fragments.joined.get_or_insert(number);
                continue;
            }
            name.clear();
        }
        fragments
    }

    /// Adds the records and the runs of a contig.
    fn cut(&mut self, reference: &Reference, contig: Contig, role: impl Fn(u8) -> LetterRole) {
        let mut record = GapRecord { gaps: 0, length: 0, starts_contig: true };
        let mut position = contig.offset;
        let holes = holes_in(&reference.holes, contig.offset..contig.end());
        for hole in holes.filter(|hole| role(hole.letter) != LetterRole::Base).map(Some).chain([None]) {
            let end = hole.map_or(contig.end(), |hole| hole.offset);
            self.runs.extend(Some(position..end).filter(|run| !run.is_empty()));
            record.length += end - position;
            let Some(hole) = hole else { break };
            position = hole.end();
            if role(hole.letter) == LetterRole::LeftOut {
                self.left_out.get_or_insert(hole.letter);
            } else if record.length == 0 {
                record.gaps += hole.length;
            } else {
                let next = GapRecord { gaps: hole.length, length: 0, starts_contig: false };
                self.records.push(std::mem::replace(&mut record, next));
            }
        }
        self.records.push(record);
    }

    /// Adds the name, the length and the fragments of the contig whose records start at `first`. Only Bowtie 2 lists a
    /// contig that has no bases.
    fn list_contig(&mut self, first: usize, builder: BowtieVariant, name: &[u8]) {
        if self.records[first].length == 0 && builder != BowtieVariant::Bowtie2 {
            self.records[first].starts_contig = false;
            self.records.pop_if(|record| builder == BowtieVariant::Hisat2 || record.gaps == 0);
            return;
        }
        let mut offset = 0;
        for number in first..self.records.len() {
            let GapRecord { gaps, length, .. } = self.records[number];
            let fragment = UngappedFragment {
                start: self.bases(),
                length,
                contig: self.lengths.len() as u64,
                offset: offset + gaps,
            };
            self.list.extend((length > 0).then_some(fragment));
            offset += gaps + length;
        }
        self.lengths.push(offset);
        self.names.extend(name.iter().chain(b"\n"));
    }

    pub fn bases(&self) -> u64 {
        self.list.last().map_or(0, |last| last.start + last.length)
    }

    /// The segments of the reference that make up the forward text.
    pub fn forward(&self, convert: fn(u64) -> u64) -> Vec<TextSegment> {
        let piece = |run: &Range<u64>| TextSegment {
            from: run.start,
            length: run.end - run.start,
            is_reversed: false,
            convert,
        };
        self.runs.iter().map(piece).collect()
    }

    /// The segments of the reversed text. Bowtie 2 reverses the whole text, and Bowtie reverses each fragment in place.
    pub fn reversed(&self, builder: BowtieVariant, convert: fn(u64) -> u64) -> Vec<TextSegment> {
        let mut pieces = self.forward(convert);
        pieces.iter_mut().for_each(|piece| piece.is_reversed = true);
        if builder != BowtieVariant::Bowtie {
            pieces.reverse();
            return pieces;
        }
        let mut rest = &mut pieces[..];
        for fragment in &self.list {
            let mut bases = 0;
            let is_last = |piece: &TextSegment| {
                bases += piece.length;
                bases == fragment.length
            };
            let last = rest.iter().position(is_last).expect("runs add up to fragments");
            rest.split_off_mut(..=last).expect("they are there").reverse();
        }
        pieces
    }

    /// The .3 file.
    pub fn record_file(&self, shape: &EbwtShape) -> Vec<u8> {
        let mut bytes = BYTE_ORDER.to_vec();
        shape.put(&mut bytes, [self.records.len() as u64]);
        for record in &self.records {
            shape.put(&mut bytes, [record.gaps, record.length]);
            bytes.push(record.starts_contig.into());
        }
        bytes
    }
}

/// Appends the tables of contig lengths and of fragments, which precede the first side.
pub fn put_tables(
    shape: &EbwtShape,
    bytes: &mut Vec<u8>,
    lengths: &[u64],
    fragments: impl ExactSizeIterator<Item = UngappedFragment>,
) {
    shape.put(bytes, [lengths.len() as u64].into_iter().chain(lengths.iter().copied()).chain([fragments.len() as u64]));
    shape.put(bytes, fragments.flat_map(|fragment| [fragment.start, fragment.contig, fragment.offset]));
}

//! Many reads in a few flat arrays.

use std::ops::Range;

use super::alphabet::{AMBIGUOUS, any_fails, encode};
use super::raw_read::Role;
use crate::support::budget::Loan;

/// One read of a batch.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub name: &'a [u8],
    pub barcode: &'a [u8],
    /// The rest of the title if it was asked for, or the tags that are kept of a BAM record.
    pub comment: &'a [u8],
    /// All bases but the barcode, as codes.
    pub codes: &'a [u8],
    /// Empty for FASTA.
    pub qualities: &'a [u8],
    /// The bases that trimming left.
    pub length: usize,
    pub role: Role,
}

impl<'a> Read<'a> {
    /// The codes that are aligned.
    pub fn trimmed(&self) -> &'a [u8] {
        &self.codes[..self.length]
    }
}

#[derive(Clone, Copy)]
struct ReadExtent {
    text: usize,
    codes: usize,
    name_length: u16,
    barcode_length: u16,
    comment_length: u32,
    quality_length: u32,
    full_length: u32,
    length: u32,
    role: Role,
}

#[derive(Default)]
pub struct Batch {
    /// Each read's name, barcode, comment and qualities.
    text: Vec<u8>,
    codes: Vec<u8>,
    extents: Vec<ReadExtent>,
    /// The batch's part of the host budget, which also covers its hits and other results.
    pub loan: Option<Loan>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.extents.len()
    }

    pub fn read(&self, index: usize) -> Read<'_> {
        let extent = self.extents[index];
        let (name, rest) = self.text[extent.text..].split_at(extent.name_length.into());
        let (barcode, rest) = rest.split_at(extent.barcode_length.into());
        let (comment, rest) = rest.split_at(extent.comment_length as usize);
        let qualities = &rest[..extent.quality_length as usize];
        let codes = &self.codes[extent.codes..][..extent.full_length as usize];
        Read { name, barcode, comment, codes, qualities, length: extent.length as usize, role: extent.role }
    }

    pub fn role(&self, index: usize) -> Role {
        self.extents[index].role
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.extents.iter().any(|extent| extent.role == role)
    }

    /// The codes of all reads.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// Where a read's trimmed codes are among `codes`.
    pub fn span(&self, index: usize) -> Range<usize> {
        let extent = &self.extents[index];
        extent.codes..extent.codes + extent.length as usize
    }

    /// The memory that some of its reads take.
    pub fn bytes_of(&self, reads: Range<usize>) -> usize {
        let [start, end] = [reads.start, reads.end].map(|read| self.starts(read));
        end.0 - start.0 + end.1 - start.1 + reads.len() * size_of::<ReadExtent>()
    }

    /// The offsets of a read in the text and in the codes. Past the last read, their lengths.
    fn starts(&self, read: usize) -> (usize, usize) {
        self.extents.get(read).map_or((self.text.len(), self.codes.len()), |extent| (extent.text, extent.codes))
    }

    /// Makes room for `reads` reads like those of `sample`, and a little more.
    pub fn reserve_like(&mut self, sample: &Batch, reads: usize) {
        let room = |bytes: usize| (bytes + bytes / 16).div_ceil(sample.len().max(1)) * reads;
        self.text.reserve(room(sample.text.len()));
        self.codes.reserve(room(sample.codes.len()));
        self.extents.reserve(reads);
    }

    pub fn with_capacity(text: usize, codes: usize) -> Batch {
        Batch { text: Vec::with_capacity(text), codes: Vec::with_capacity(codes), ..Batch::default() }
    }

    /// Appends reads of another batch.
    pub fn extend_from(&mut self, other: &Batch, reads: Range<usize>) {
        let [start, end] = [reads.start, reads.end].map(|read| other.starts(read));
        let own = self.starts(self.len());
        let moved = |extent: &ReadExtent| ReadExtent {
            text: extent.text - start.0 + own.0,
            codes: extent.codes - start.1 + own.1,
            ..*extent
        };
        self.extents.extend(other.extents[reads].iter().map(moved));
        self.text.extend_from_slice(&other.text[start.0..end.0]);
        self.codes.extend_from_slice(&other.codes[start.1..end.1]);
    }

    /// Gives a read another role, and each of its codes to `change`.
    #[inline(always)]
    pub fn change(&mut self, index: usize, role: Role, change: impl Fn(u8) -> u8) {
        let span = self.span(index);
        self.codes[span].iter_mut().for_each(|code| *code = change(*code));
        self.extents[index].role = role;
    }

    /// In the last read, which has these `letters`, makes each one but A, C, G, T and N its own code, in upper case.
    #[inline(always)]
    pub fn keep_odd_letters(&mut self, letters: &[u8]) {
        let is_usual = |letter: u8| (encode(letter) < AMBIGUOUS) | (letter | 0x20 == b'n');
        if any_fails(letters, is_usual) {
            let odd = self.codes.iter_mut().rev().zip(letters.iter().rev()).filter(|(_, letter)| !is_usual(**letter));
            odd.for_each(|(code, letter)| *code = letter.to_ascii_uppercase());
        }
    }

    /// Adds a read whose `codes` are still letters.
    #[inline(always)]
    pub fn push(&mut self, read: Read) {
        self.extents.push(ReadExtent {
            text: self.text.len(),
            codes: self.codes.len(),
            name_length: read.name.len() as u16,
            barcode_length: read.barcode.len() as u16,
            comment_length: read.comment.len() as u32,
            quality_length: read.qualities.len() as u32,
            full_length: read.codes.len() as u32,
            length: read.length as u32,
            role: read.role,
        });
        [read.name, read.barcode, read.comment, read.qualities]
            .into_iter()
            .for_each(|text| self.text.extend_from_slice(text));
        self.codes.extend(read.codes.iter().map(|&letter| encode(letter)));
    }
}

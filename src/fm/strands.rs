//! Positions and bases in the reference followed by its reverse complement, which is the text of a `bwa` index.

use std::ops::Range;

use super::genome::Genome;
use crate::support::prefetch;

impl Genome {
    #[inline(always)]
    pub fn strand_length(&self) -> i64 {
        self.pac.length as i64
    }

    #[inline(always)]
    pub fn is_reverse(&self, position: i64) -> bool {
        position >= self.strand_length()
    }

    /// The same bases on the other strand.
    #[inline(always)]
    pub fn mirrored(&self, range: Range<i64>) -> Range<i64> {
        2 * self.strand_length() - range.end..2 * self.strand_length() - range.start
    }

    /// The same bases on the forward strand, of a range that lies on one strand.
    #[inline(always)]
    pub fn forward(&self, range: Range<i64>) -> Range<i64> {
        if self.is_reverse(range.start) { self.mirrored(range) } else { range }
    }

    /// The number of the contig at `position`, and where it lies on that strand.
    #[inline]
    pub fn contig_around(&self, position: i64) -> (usize, Range<i64>) {
        let number = self.annotations.contigs.at(self.forward(position..position + 1).start as u64);
        let contig = self.annotations.contigs.get(number);
        let range = contig.offset as i64..contig.end() as i64;
        (number, if self.is_reverse(position) { self.mirrored(range) } else { range })
    }

    #[inline(always)]
    pub fn prefetch_bases(&self, position: i64) {
        prefetch(self.pac.bytes.as_ptr().wrapping_add(self.forward(position..position + 1).start as usize / 4));
    }

    /// Appends the codes of a `range` that lies on one strand, and gives their place in `codes`. Whole bytes are
    /// unpacked, so a few other codes may come before and after them.
    #[inline]
    pub fn unpack(&self, range: Range<i64>, codes: &mut Vec<u8>) -> Range<usize> {
        let Range { start, end } = self.forward(range.clone());
        let place = self.pac.unpack(start as usize..end as usize, codes);
        if self.is_reverse(range.start) {
            codes[place.clone()].reverse();
            codes[place.clone()].iter_mut().for_each(|code| *code ^= 3);
        }
        place
    }
}

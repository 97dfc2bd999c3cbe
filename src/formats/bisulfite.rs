//! The two conversions of a genome for bisulfite reads, as packed bases and as FASTA.

use std::io::{self, Write};
use std::ops::Range;

use crate::seq::reference::Reference;

const LOW_BITS: u64 = 0x5555_5555_5555_5555;

#[derive(Clone, Copy, PartialEq)]
pub enum Conversion {
    CToT,
    GToA,
}

pub fn c_to_t(word: u64) -> u64 {
    word | (word & LOW_BITS) << 1
}

pub fn g_to_a(word: u64) -> u64 {
    word & (LOW_BITS | (word & LOW_BITS) << 1)
}

/// Writes converted bases as lines of FASTA.
pub struct LineWriter<'a> {
    pub reference: &'a Reference,
    pub conversion: Conversion,
    /// Gives the letter to write for one that is not A, C, G or T.
    pub ambiguous: fn(u8) -> u8,
}

impl LineWriter<'_> {
    /// Writes `bases` in lines of `width` letters, each followed by `ending`. The last may be shorter. `width` is above
    /// 0.
    pub fn write(&self, bases: Range<u64>, width: u64, ending: &[u8], output: &mut dyn Write) -> io::Result<()> {
        const AT_ONCE: u64 = 1 << 18;
        let alphabet = if self.conversion == Conversion::CToT { b"ATGT" } else { b"ACAT" };
        let mut letters = Vec::new();
        let mut lines = Vec::new();
        let mut left = width as usize;
        for start in bases.clone().step_by(AT_ONCE as usize) {
            self.reference.spell(start..bases.end.min(start + AT_ONCE), alphabet, self.ambiguous, &mut letters);
            lines.clear();
            let mut rest = &letters[..];
            while let Some(line) = rest.split_off(..left) {
                lines.extend_from_slice(line);
                lines.extend_from_slice(ending);
                left = width as usize;
            }
            lines.extend_from_slice(rest);
            left -= rest.len();
            output.write_all(&lines)?;
        }
        output.write_all(if left == width as usize { b"" } else { ending })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conversion_changes_one_base() {
        assert_eq!([c_to_t(0b00_01_10_11), g_to_a(0b00_01_10_11)], [0b00_11_10_11, 0b00_01_00_11]);
    }
}

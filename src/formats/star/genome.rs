//! The Genome file: the contigs, each padded to the end of a bin, and then the bases around each junction.

use std::io::{self, Write};
use std::ops::Range;

use crate::formats::settings::Quirks;
use crate::seq::contigs::is_uracil;
use crate::seq::reference::Reference;
use crate::seq::{AMBIGUOUS, complement, encode};

/// The code of padding. A, C, G and T are 0 to 3, and any other letter is 4.
pub const SPACER: u8 = 5;

#[derive(Default)]
pub struct PaddedGenome {
    /// Where each contig starts, and where the last one's padding ends.
    pub starts: Vec<u64>,
    pub junction_codes: Vec<u8>,
    /// STAR itself takes U for an ambiguous letter.
    reads_u_as_t: bool,
}

pub fn opposite(code: u8) -> u8 {
    if code == SPACER { code } else { complement(code) }
}

impl PaddedGenome {
    pub fn new(reference: &Reference, bin_bits: u32, quirks: Quirks) -> PaddedGenome {
        let mut starts = vec![0];
        for contig in reference.contigs.iter() {
            let end = starts[starts.len() - 1] + contig.length;
            starts.push(if end == 0 { 0 } else { (((end + 1) >> bin_bits) + 1) << bin_bits });
        }
        PaddedGenome { starts, junction_codes: Vec::new(), reads_u_as_t: quirks == Quirks::Mended }
    }

    /// The code of a letter that is not A, C, G or T.
    pub fn code_of_other(&self, letter: u8) -> u8 {
        if self.reads_u_as_t && is_uracil(letter) { encode(b'T') } else { AMBIGUOUS }
    }

    /// The length of the padded contigs, which is where the junctions' bases start.
    pub fn padded(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub fn len(&self) -> u64 {
        self.padded() + self.junction_codes.len() as u64
    }

    /// The contig that holds `position`, in its bases or its padding.
    pub fn contig_at(&self, position: u64) -> usize {
        self.starts.partition_point(|&start| start <= position) - 1
    }

    /// Appends the codes in `range`. `scratch` saves allocations.
    pub fn read(&self, reference: &Reference, range: Range<u64>, scratch: &mut Vec<u8>, codes: &mut Vec<u8>) {
        let mut position = range.start;
        while position < range.end.min(self.padded()) {
            let number = self.contig_at(position);
            let contig = reference.contigs.get(number);
            let end = range.end.min(self.starts[number + 1]);
            let [from, to] =
                [position, end].map(|position| contig.offset + contig.length.min(position - self.starts[number]));
            reference.spell(from..to, &[0, 1, 2, 3], |letter| self.code_of_other(letter), scratch);
            scratch.resize((end - position) as usize, SPACER);
            codes.extend_from_slice(scratch);
            position = end;
        }
        let [from, to] = [position, range.end].map(|position| position.saturating_sub(self.padded()) as usize);
        codes.extend_from_slice(&self.junction_codes[from..to]);
    }

    /// The `count` codes from `start` on, which may lie outside the contigs. As in STAR's memory, spacers precede the
    /// genome and its reverse complement follows it.
    pub fn surroundings(&self, reference: &Reference, start: i64, count: u64) -> Vec<u8> {
        let padded = self.padded() as i64;
        let end = start + count as i64;
        let clamped = |range: Range<i64>| range.start.clamp(0, padded) as u64..range.end.clamp(0, padded) as u64;
        let mut scratch = Vec::new();
        let mut codes = vec![SPACER; (end.min(0) - start.min(0)) as usize];
        self.read(reference, clamped(start..end), &mut scratch, &mut codes);
        let forward = codes.len();
        self.read(reference, clamped(2 * padded - end..2 * padded - start), &mut scratch, &mut codes);
        codes[forward..].reverse();
        codes[forward..].iter_mut().for_each(|code| *code = opposite(*code));
        codes.resize(count as usize, SPACER);
        codes
    }

    pub fn write(&self, reference: &Reference, output: &mut dyn Write) -> io::Result<()> {
        const AT_ONCE: u64 = 1 << 20;
        let mut scratch = Vec::new();
        let mut codes = Vec::new();
        (0..self.len()).step_by(AT_ONCE as usize).try_for_each(|start| {
            codes.clear();
            self.read(reference, start..self.len().min(start + AT_ONCE), &mut scratch, &mut codes);
            output.write_all(&codes)
        })
    }
}

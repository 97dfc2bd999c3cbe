//! The headers of Kaiju's files, and the sizes that follow from them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::formats::kaiju_alphabet::{END_LETTER, MOST_CODES};
use crate::support::bit_length;

/// The files count the sequences, and the blocks of 256 rows, in 31 bits.
const MAX_SEQUENCES: u64 = i32::MAX as u64;
const MAX_ROWS: u64 = (i32::MAX as u64 - 1) << 8;
/// A name is stored after one byte with its length.
pub const MAX_NAME_BYTES: usize = 255;

pub fn check_limits(sequences: u64, rows: u64) -> Result<()> {
    ensure!(
        sequences <= MAX_SEQUENCES && rows <= MAX_ROWS,
        "Kaiju's files hold at most {MAX_SEQUENCES} sequences, and {MAX_ROWS} residues and sequences together; index them in parts"
    );
    Ok(())
}

/// What both the .bwt and the .fmi file start with.
#[derive(Clone)]
pub struct KaijuHeader {
    /// The residues, and an end marker for each sequence.
    pub rows: u64,
    pub sequences: u64,
    /// The letter of each code.
    pub letters: Vec<u8>,
}

impl KaijuHeader {
    pub fn encode(&self) -> Vec<u8> {
        let counts = [self.sequences as u32, self.letters.len() as u32].map(u32::to_le_bytes);
        [&self.rows.to_le_bytes(), counts.as_flattened(), &self.letters].concat()
    }

    pub fn bytes(&self) -> u64 {
        16 + self.letters.len() as u64
    }

    /// The header of the file at `path`, if that is a whole .bwt file of Kaiju's.
    pub fn of_bwt(path: &Path) -> Option<KaijuHeader> {
        let size = path.metadata().ok()?.len();
        KaijuHeader::of_file(path).filter(|header| size - header.bytes() == header.rows)
    }

    /// The header of the file at `path`, if it starts with one.
    pub fn of_file(path: &Path) -> Option<KaijuHeader> {
        let file = File::open(Some(path).filter(|path| path.is_file())?).ok()?;
        let mut start = Vec::new();
        file.take(16 + MOST_CODES as u64).read_to_end(&mut start).ok()?;
        let (rows, rest) = start.split_first_chunk()?;
        let (sequences, rest) = rest.split_first_chunk()?;
        let (codes, rest) = rest.split_first_chunk()?;
        let header = KaijuHeader {
            rows: u64::from_le_bytes(*rows),
            sequences: u32::from_le_bytes(*sequences).into(),
            letters: rest.get(..u32::from_le_bytes(*codes) as usize)?.into(),
        };
        (header.letters.first() == Some(&END_LETTER) && (1..=header.rows).contains(&header.sequences)).then_some(header)
    }
}

/// The sampled suffix array. A sample is the rank of its sequence, and then its offset there.
#[derive(Clone, Copy)]
pub struct SampleShape {
    pub rows: u64,
    pub sequences: u64,
    /// The logarithm of the sampling interval.
    pub exponent: u32,
    pub offset_bits: u64,
}

impl SampleShape {
    pub const HEADER_BYTES: usize = 52;

    pub fn interval(&self) -> u64 {
        1 << self.exponent
    }

    pub fn sample_bytes(&self) -> u64 {
        (bit_length(self.sequences) + self.offset_bits).div_ceil(8)
    }

    /// The samples before `row`. The rows of the end markers have none.
    pub fn samples_before(&self, row: u64) -> u64 {
        row.div_ceil(self.interval()).saturating_sub(self.sequences.div_ceil(self.interval()))
    }

    /// The number that the header states, and that the .fmi file has. It may be one more or one less than there are.
    pub fn stated_samples(&self) -> u64 {
        (self.rows >> self.exponent) - (self.sequences >> self.exponent)
    }

    pub fn encode(&self) -> Vec<u8> {
        let widths = [self.exponent.into(), self.sample_bytes(), bit_length(self.sequences), self.offset_bits];
        [
            [self.rows, self.stated_samples()].map(u64::to_le_bytes).as_flattened(),
            widths.map(|width| (width as u32).to_le_bytes()).as_flattened(),
            [(1 << self.offset_bits) - 1, self.interval() - 1].map(u64::to_le_bytes).as_flattened(),
            &(self.sequences as u32).to_le_bytes(),
        ]
        .concat()
    }

    /// The shape of a .sa file that starts with `start`, if that belongs to the BWT with this `header`.
    pub fn decode(start: &[u8; SampleShape::HEADER_BYTES], header: &KaijuHeader) -> Option<SampleShape> {
        let KaijuHeader { rows, sequences, .. } = *header;
        let shape = SampleShape { rows, sequences, exponent: start[16].into(), offset_bits: start[28].into() };
        (shape.exponent < 31 && shape.offset_bits < 40 && shape.encode() == start).then_some(shape)
    }

    /// The bytes of the lists by rank: the names, which take `name_bytes`, the numbers and the lengths.
    pub fn list_bytes(&self, name_bytes: u64) -> u64 {
        name_bytes + (1 + 4 + 8) * self.sequences
    }
}

#[test]
fn the_limits_are_where_the_files_counts_end() {
    assert!(check_limits(MAX_SEQUENCES, MAX_ROWS).is_ok());
    assert!(check_limits(MAX_SEQUENCES + 1, MAX_ROWS).is_err() && check_limits(1, MAX_ROWS + 1).is_err());
    let blocks = |rows| super::coded_bwt::checkpoints(rows)[1];
    assert_eq!([blocks(MAX_ROWS), blocks(MAX_ROWS + 1)], [i32::MAX as u64, i32::MAX as u64 + 1]);
}

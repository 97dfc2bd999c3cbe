//! The word sizes, the offsets and the headers of a Bowtie-style index.

use crate::formats::rows::BwtHeader;
use crate::formats::settings::BowtieSettings;

/// The three builders that share this design.
#[derive(Clone, Copy, PartialEq)]
pub enum BowtieVariant {
    Bowtie,
    Bowtie2,
    Hisat2,
}

impl BowtieVariant {
    /// The extension of a small index's files. A large index appends `l` to it.
    pub(super) fn ending(self) -> &'static str {
        match self {
            BowtieVariant::Bowtie => "ebwt",
            BowtieVariant::Bowtie2 => "bt2",
            BowtieVariant::Hisat2 => "ht2",
        }
    }

    pub(super) fn offrate(self, settings: &BowtieSettings) -> u32 {
        settings.offrate.unwrap_or(if self == BowtieVariant::Bowtie { 5 } else { 4 })
    }
}

/// The sort's number for row 0 of a file. Every interval divides it, so both count the same rows as sampled.
pub const LAST_SORTED_ROW: u64 = 1 << 40;

/// The i32 that starts a file, and shows its byte order.
pub const BYTE_ORDER: [u8; 4] = 1i32.to_le_bytes();

/// The parameters of the index of one text, which Bowtie calls an Ebwt. All sizes and offsets follow from them.
#[derive(Clone, Copy)]
pub struct EbwtShape {
    pub builder: BowtieVariant,
    /// The bytes of a word: 4, 8 in a large index, or 2 in a local one.
    pub word: usize,
    pub offrate: u32,
    pub lookup_bases: u32,
    /// The length of the text. The BWT has one row more.
    pub length: u64,
    /// HISAT2 doubles its sides if any table for a graph is named, even an empty one.
    pub has_wide_sides: bool,
}

pub fn put_integers(bytes: &mut Vec<u8>, values: impl IntoIterator<Item = i32>) {
    bytes.extend(values.into_iter().flat_map(i32::to_le_bytes));
}

impl EbwtShape {
    pub fn put(&self, bytes: &mut Vec<u8>, values: impl IntoIterator<Item = u64>) {
        let values = values.into_iter();
        match self.word {
            2 => values.for_each(|value| bytes.extend_from_slice(&(value as u16).to_le_bytes())),
            4 => values.for_each(|value| bytes.extend_from_slice(&(value as u32).to_le_bytes())),
            _ => values.for_each(|value| bytes.extend_from_slice(&value.to_le_bytes())),
        }
    }

    pub fn words(&self, count: u64) -> u64 {
        count * self.word as u64
    }

    /// A side is some rows of the BWT and their counts, in one or a few cache lines.
    pub fn side_bytes(&self) -> usize {
        (if self.word == 8 { 128 } else { 64 }) << u8::from(self.has_wide_sides)
    }

    pub fn side_rows(&self) -> u64 {
        let counts = if self.builder == BowtieVariant::Bowtie { 2 } else { 4 };
        4 * (self.side_bytes() - counts * self.word) as u64
    }

    /// The rows that are encoded together. Bowtie's sides come in pairs that share their counts.
    pub fn group_rows(&self) -> u64 {
        self.side_rows() * if self.builder == BowtieVariant::Bowtie { 2 } else { 1 }
    }

    /// The number of rows, padded to whole sides.
    pub fn padded_rows(&self) -> u64 {
        let last_row = self.length + u64::from(self.builder == BowtieVariant::Hisat2);
        (last_row + 1).next_multiple_of(self.group_rows())
    }

    pub fn bwt_bytes(&self, rows: u64) -> u64 {
        rows / self.side_rows() * self.side_bytes() as u64
    }

    /// Appends the primary row and the first row of each base (Bowtie's zOff and fchr), which follow the sides.
    pub fn put_totals(&self, bytes: &mut Vec<u8>, sorted: &BwtHeader) {
        let primaries = (self.builder == BowtieVariant::Hisat2).then_some(1);
        let before = (0..4).map(|base| self.length - sorted.cumulative[3 - base]);
        self.put(
            bytes,
            primaries.into_iter().chain([LAST_SORTED_ROW - sorted.primary]).chain(before).chain([self.length]),
        );
    }

    pub fn totals_bytes(&self) -> u64 {
        self.words(6 + u64::from(self.builder == BowtieVariant::Hisat2))
    }

    pub fn lookup_bytes(&self) -> u64 {
        self.words((1 << (2 * self.lookup_bases)) + 1 + 2 * u64::from(self.lookup_bases))
    }

    /// The bytes from the first side to the end of the look-up table.
    pub fn body_bytes(&self) -> u64 {
        self.bwt_bytes(self.padded_rows()) + self.totals_bytes() + self.lookup_bytes()
    }

    pub fn sample_bytes(&self) -> u64 {
        self.words((self.length >> self.offrate) + 1)
    }

    pub fn first_sorted_row(&self) -> u64 {
        LAST_SORTED_ROW - self.length
    }

    /// The rows, the nodes, and the words that overflow the look-up table, in an index without a graph.
    pub fn linear_sizes(&self) -> [u64; 3] {
        [self.length + 1, self.length + 1, 2 * u64::from(self.lookup_bases)]
    }

    /// The start of a .1 file. `flags` says whether the text is reversed as a whole.
    pub fn put_header(&self, bytes: &mut Vec<u8>, flags: i32) {
        self.put_graph_header(bytes, self.linear_sizes(), flags);
    }

    /// The same with a graph's sizes, which only HISAT2 stores.
    pub fn put_graph_header(&self, bytes: &mut Vec<u8>, [rows, nodes, overflow]: [u64; 3], flags: i32) {
        const HISAT2_VERSION: i32 = 0x0202_0100;
        let is_hisat2 = self.builder == BowtieVariant::Hisat2;
        bytes.extend(BYTE_ORDER);
        put_integers(bytes, is_hisat2.then_some(HISAT2_VERSION));
        self.put(bytes, [self.length, rows, nodes].into_iter().take(if is_hisat2 { 3 } else { 1 }));
        self.put_rates(bytes);
        self.put(bytes, is_hisat2.then_some(overflow));
        put_integers(bytes, [flags]);
    }

    pub fn put_rates(&self, bytes: &mut Vec<u8>) {
        let lines = if self.builder == BowtieVariant::Bowtie { 1 } else { 2 };
        put_integers(
            bytes,
            [self.side_bytes().ilog2(), lines, self.offrate, self.lookup_bases].map(|value| value as i32),
        );
    }
}

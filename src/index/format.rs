//! The index formats and the sizes of their files; docs/formats.md has the layouts.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of index. The manifest stores a format by its place in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// For bwa 0.5 and BarraCUDA 0.6; under 2^32 bases
    Classic,
    /// For bwa 0.6 and later, `bwa mem` included
    Bwa,
    /// For bwa-mem2 2.2
    BwaMem2,
    /// For minibwa
    Minibwa,
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(clap::ValueEnum::to_possible_value(self).expect("no format is hidden").get_name())
    }
}

impl Format {
    /// Its files. Without the first, no tool takes the others for an index.
    pub(crate) fn extensions(self) -> &'static [&'static str] {
        match self {
            Format::Classic => &["bwt", "rbwt", "sa", "rsa", "pac", "rpac", "ann", "amb"],
            Format::Bwa => &["bwt", "sa", "pac", "ann", "amb"],
            Format::BwaMem2 => &["bwt.2bit.64", "0123", "pac", "ann", "amb"],
            Format::Minibwa => &["mbw", "l2b"],
        }
    }

    pub(crate) fn readers(self) -> &'static str {
        match self {
            Format::Classic => "bwtsw-gpu, bwa 0.5 and BarraCUDA 0.6; bwa 0.6 and later need --format bwa",
            Format::Bwa => "bwtsw-gpu, bwa 0.6 and later, and BarraCUDA 0.7",
            Format::BwaMem2 => "bwa-mem2 2.2",
            Format::Minibwa => "minibwa",
        }
    }

    /// The bytes of an integer in .bwt and .sa files.
    pub(crate) fn width(self) -> usize {
        if self == Format::Classic { 4 } else { 8 }
    }

    /// The size of a .bwt file over `length` symbols.
    pub(crate) fn bwt_bytes(self, length: u64) -> u64 {
        self.width() as u64 * (5 + 4 * (length.div_ceil(128) + 1)) + 4 * length.div_ceil(16)
    }

    pub(crate) fn sa_bytes(self, length: u64, interval: u64) -> u64 {
        self.width() as u64 * (7 + length / interval)
    }

    /// Appends integers in this format's width.
    #[inline(always)]
    pub(crate) fn put(self, bytes: &mut Vec<u8>, values: impl IntoIterator<Item = u64>) {
        match self {
            Format::Classic => {
                values.into_iter().for_each(|value| bytes.extend_from_slice(&(value as u32).to_le_bytes()))
            }
            _ => values.into_iter().for_each(|value| bytes.extend_from_slice(&value.to_le_bytes())),
        }
    }

    /// The first `N` integers of `bytes`, which must hold them.
    #[inline(always)]
    pub(crate) fn get<const N: usize>(self, bytes: &[u8]) -> [u64; N] {
        match self {
            Format::Classic => bytemuck::pod_read_unaligned::<[u32; N]>(&bytes[..4 * N]).map(u64::from),
            _ => bytemuck::pod_read_unaligned(&bytes[..8 * N]),
        }
    }
}

/// The size of a .pac file.
pub(crate) fn pac_bytes(length: u64) -> u64 {
    length / 4 + 2
}

/// What .bwt and .sa files start with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Header {
    /// The row of the whole text.
    pub primary: u64,
    /// How many symbols are at most A, C, G and T.
    pub cumulative: [u64; 4],
}

impl Header {
    pub fn length(&self) -> u64 {
        self.cumulative[3]
    }

    pub fn counts(&self) -> [u64; 4] {
        std::array::from_fn(|symbol| self.cumulative[symbol] - self.before(symbol))
    }

    /// How many symbols are less than `symbol`.
    pub fn before(&self, symbol: usize) -> u64 {
        symbol.checked_sub(1).map_or(0, |lesser| self.cumulative[lesser])
    }

    pub fn values(&self) -> impl Iterator<Item = u64> + use<> {
        [self.primary].into_iter().chain(self.cumulative)
    }

    /// The header at the start of `bytes`, if they could be one.
    pub fn parse(format: Format, bytes: &[u8]) -> Option<Header> {
        let [primary, cumulative @ ..] = format.get::<5>(bytes.get(..5 * format.width())?);
        let plausible = cumulative.is_sorted()
            && (1..=cumulative[3]).contains(&primary)
            && cumulative[3] <= crate::sufsort::MAX_LENGTH;
        plausible.then_some(Header { primary, cumulative })
    }

    /// The format and the header of a .bwt file of `size` bytes that starts with `bytes`.
    pub fn of_bwt(bytes: &[u8], size: u64) -> Option<(Format, Header)> {
        let fits =
            |format: Format| Header::parse(format, bytes).filter(|header| format.bwt_bytes(header.length()) == size);
        [Format::Bwa, Format::Classic].into_iter().find_map(|format| Some((format, fits(format)?)))
    }
}

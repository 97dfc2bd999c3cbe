//! The integers and the sizes of .bwt and .sa files.

use std::path::{Path, PathBuf};

use crate::formats::rows::BwtHeader;
use crate::seq::packed::MAX_LENGTH;
use crate::support::paths::with_suffix;

/// bwa samples every 32nd row.
pub const DEFAULT_INTERVAL: u64 = 32;

/// Which bwa an index is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// bwa 0.5: BWTs of the text and of its reverse, with 32-bit integers.
    Classic,
    /// bwa 0.6 and later: one BWT of both strands, with 64-bit integers.
    Modern,
}

impl std::fmt::Display for Dialect {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

impl Dialect {
    pub const fn name(self) -> &'static str {
        match self {
            Dialect::Classic => "classic",
            Dialect::Modern => "bwa",
        }
    }

    /// The extensions of its files, starting with `bwt`.
    pub const fn extensions(self) -> &'static [&'static str] {
        match self {
            Dialect::Classic => &["bwt", "rbwt", "sa", "rsa", "pac", "rpac", "ann", "amb"],
            Dialect::Modern => &["bwt", "sa", "pac", "ann", "amb"],
        }
    }

    /// The header at the start of `bytes`, if its values are plausible.
    pub fn header(self, bytes: &[u8]) -> Option<BwtHeader> {
        let [primary, cumulative @ ..] = self.get::<5>(bytes.get(..5 * self.width())?);
        let plausible = cumulative.is_sorted() && (1..=cumulative[3]).contains(&primary) && cumulative[3] <= MAX_LENGTH;
        plausible.then_some(BwtHeader { primary, cumulative })
    }

    /// The dialect and the header of a .bwt file of `size` bytes that starts with `bytes`.
    pub fn of_bwt(bytes: &[u8], size: u64) -> Option<(Dialect, BwtHeader)> {
        let fits = |dialect: Dialect| dialect.header(bytes).filter(|header| dialect.bwt_bytes(header.length()) == size);
        [Dialect::Modern, Dialect::Classic].into_iter().find_map(|dialect| Some((dialect, fits(dialect)?)))
    }

    /// The bytes of an integer in .bwt and .sa files.
    pub fn width(self) -> usize {
        if self == Dialect::Classic { 4 } else { 8 }
    }

    /// The size of a .bwt file over `length` symbols.
    pub fn bwt_bytes(self, length: u64) -> u64 {
        self.width() as u64 * (5 + 4 * (length.div_ceil(128) + 1)) + 4 * length.div_ceil(16)
    }

    pub fn sa_bytes(self, length: u64, interval: u64) -> u64 {
        self.width() as u64 * (7 + length / interval)
    }

    /// Appends integers in this dialect's width.
    #[inline(always)]
    pub fn put(self, bytes: &mut Vec<u8>, values: impl IntoIterator<Item = u64>) {
        match self {
            Dialect::Classic => {
                values.into_iter().for_each(|value| bytes.extend_from_slice(&(value as u32).to_le_bytes()))
            }
            Dialect::Modern => values.into_iter().for_each(|value| bytes.extend_from_slice(&value.to_le_bytes())),
        }
    }

    /// The first `N` integers of `bytes`, which must hold them.
    #[inline(always)]
    pub fn get<const N: usize>(self, bytes: &[u8]) -> [u64; N] {
        match self {
            Dialect::Classic => bytemuck::pod_read_unaligned::<[u32; N]>(&bytes[..4 * N]).map(u64::from),
            Dialect::Modern => bytemuck::pod_read_unaligned(&bytes[..8 * N]),
        }
    }
}

/// The prefix that `bwa index -6` uses, if there is an index on it. bwa then loads that one.
pub fn sixty_four(prefix: &Path) -> Option<PathBuf> {
    Some(with_suffix(prefix, "64")).filter(|prefix| with_suffix(prefix, "bwt").exists())
}

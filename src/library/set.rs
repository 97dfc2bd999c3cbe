//! Suffix sorting of a set of strings.

use super::error::Error;
use super::sorter::Sorter;
use crate::seq::string_set::{Strands, StringSet, Strings, spell};
use crate::sufsort::Rows;
use crate::sufsort::{self, Block, NO_SAMPLES};

/// A suffix of one string of a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetSuffix {
    /// The string's place in the set, from 0.
    pub string: u64,
    /// Where the suffix starts. At the string's length, it is only the end marker.
    pub offset: u64,
}

impl Sorter {
    /// Collects the item that `take` makes of each row.
    fn sort_strings<T>(
        &self,
        strings: &[impl AsRef<[u8]>],
        interval: u64,
        take: impl Fn(&StringSet, Block, &mut Vec<T>),
    ) -> anyhow::Result<Vec<T>> {
        let mut set = StringSet::new()?;
        if interval == 1 {
            set.keep_starts();
        }
        for strings in strings.chunks(1 << 12) {
            let mut packed = Strings::new(Strands::Forward);
            strings.iter().for_each(|string| packed.push(string.as_ref()));
            set.append(packed)?;
        }
        let mut rows = Vec::new();
        let reserved = set.bytes() + set.symbols() * size_of::<T>() as u64;
        sufsort::sort_set(&self.machine, &set, None, Rows::ALL, interval, reserved, &mut |block| {
            rows.reserve_exact(set.symbols() as usize - rows.len());
            take(&set, block, &mut rows);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The suffixes of all strings, in sorted order.
    ///
    /// Letters of either case sort as A, C, G, T, N, and any other is an N. Each string has an end marker,
    /// which sorts before every letter and before the end markers of later strings.
    ///
    /// ```
    /// # use bwtsw_gpu::{Error, Resources, Sorter};
    /// let suffixes = Sorter::new(Resources::default()).set_suffix_array(&["CA", "A"])?;
    /// let places: Vec<_> = suffixes.iter().map(|suffix| (suffix.string, suffix.offset)).collect();
    /// assert_eq!(places, [(0, 2), (1, 1), (0, 1), (1, 0), (0, 0)]);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn set_suffix_array(&self, strings: &[impl AsRef<[u8]>]) -> Result<Vec<SetSuffix>, Error> {
        let take = |set: &StringSet, block: Block, rows: &mut Vec<_>| {
            rows.extend(
                block
                    .samples
                    .iter()
                    .map(|&position| set.string_at(position))
                    .map(|(string, offset)| SetSuffix { string, offset }),
            );
        };
        self.sort_strings(strings, 1, take).map_err(Error)
    }

    /// The letter before each suffix of [`set_suffix_array`](Sorter::set_suffix_array), with `$` before a
    /// whole string.
    ///
    /// ```
    /// # use bwtsw_gpu::{Error, Resources, Sorter};
    /// assert_eq!(Sorter::new(Resources::default()).set_bwt(&["AGG", "AGC"])?, b"GC$$GGAA");
    /// # Ok::<_, Error>(())
    /// ```
    pub fn set_bwt(&self, strings: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
        let take = |_: &StringSet, block: Block, rows: &mut Vec<_>| rows.extend(spell(&block.symbols, block.rows));
        self.sort_strings(strings, NO_SAMPLES, take).map_err(Error)
    }
}

//! Suffix sorting of any bytes, as one text or as a set.

use anyhow::Result;
use rayon::prelude::*;

use super::error::Error;
use super::set::SetSuffix;
use super::sorter::Sorter;
use crate::machine::Machine;
use crate::sufsort::{self, Block, ByteSet, ByteText, Bytes, NO_SAMPLES};
use crate::support::huge_pages::huge_vec;

/// The host memory of the packed text, a block and the caller's `kept_bytes`. If even that is lacking, the error names
/// what the whole sort needs.
fn reserve(machine: &Machine, bytes: &[u8], interval: u64, kept_bytes: u64) -> Result<u64> {
    let length = bytes.len() as u64;
    let reserved = kept_bytes + ByteText::<Bytes>::bytes_for(length) + Block::most_bytes(1, length, 8, interval);
    if !machine.host.fits(reserved) {
        sufsort::require_byte_memory::<Bytes>(machine, length, reserved)?;
    }
    Ok(reserved)
}

/// The caller keeps `kept_bytes` of host memory.
pub(super) fn sort_bytes(
    machine: &Machine,
    bytes: &[u8],
    interval: u64,
    kept_bytes: u64,
    sink: &mut dyn FnMut(Block) -> Result<()>,
) -> Result<()> {
    let reserved = reserve(machine, bytes, interval, kept_bytes)?;
    sufsort::sort_bytes(machine, &ByteText::of_bytes(bytes)?, interval, reserved, sink)
}

pub(super) fn suffix_array_of_bytes(machine: &Machine, bytes: &[u8]) -> Result<Vec<u64>> {
    let reserved = reserve(machine, bytes, 1, (bytes.len() * size_of::<u64>()) as u64)?;
    // Page faults are slow, so the array is touched now, while a GPU may still be opening.
    let mut array = huge_vec(bytes.len());
    array.par_extend(rayon::iter::repeat_n(0, bytes.len()));
    sufsort::fill_suffix_array(machine, &ByteText::of_bytes(bytes)?, reserved, &mut array).map(|()| array)
}

/// The BWT without its primary row, and that row.
pub(super) fn bwt_of_bytes(machine: &Machine, bytes: &[u8]) -> Result<(Vec<u8>, u64)> {
    // A caller has room to put an end marker in.
    let (mut symbols, mut primary) = (huge_vec(bytes.len() + 1), 0);
    sort_bytes(machine, bytes, NO_SAMPLES, bytes.len() as u64, &mut |mut block| {
        block.symbols.iter_mut().for_each(|word| *word = word.to_be());
        let own: &[u8] = bytemuck::cast_slice(&block.symbols);
        for (from, count) in block.around_primary().into_iter().filter(|part| part.1 > 0) {
            symbols.par_extend(&own[from as usize..][..count as usize]);
        }
        primary = block.primary.unwrap_or(primary);
        Ok(())
    })?;
    Ok((symbols, primary))
}

impl Sorter {
    /// Collects the items that `take` adds for each block. The caller keeps `kept_bytes` of host memory.
    fn sort_byte_strings<T>(
        &self,
        strings: &[&[u8]],
        interval: u64,
        kept_bytes: u64,
        take: impl Fn(Block, &mut Vec<T>),
    ) -> Result<Vec<T>> {
        let length: u64 = strings.iter().map(|string| string.len() as u64 + 1).sum();
        // Each string has its slice, and its start while the set is packed.
        let lists = strings.len() * (size_of::<&[u8]>() + size_of::<u64>());
        let result = length * size_of::<T>() as u64 + Block::most_bytes(1, length, 16, interval);
        let reserved = kept_bytes + lists as u64 + ByteText::<ByteSet>::bytes_for(length) + result;
        sufsort::require_byte_memory::<ByteSet>(&self.machine, length, reserved)?;
        let mut rows = huge_vec(length as usize);
        sufsort::sort_bytes(&self.machine, &ByteText::of_strings(strings)?, interval, reserved, &mut |block| {
            take(block, &mut rows);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The suffixes of strings of any bytes, in sorted order.
    ///
    /// Each string has an end marker, which sorts before every byte and before the end markers of later strings.
    ///
    /// ```
    /// # use bwtsw_gpu::{Error, Resources, Sorter};
    /// let suffixes = Sorter::new(Resources::default()).byte_set_suffix_array(&["ba", "a"])?;
    /// let places: Vec<_> = suffixes.iter().map(|suffix| (suffix.string, suffix.offset)).collect();
    /// assert_eq!(places, [(0, 2), (1, 1), (0, 1), (1, 0), (0, 0)]);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn byte_set_suffix_array(&self, strings: &[impl AsRef<[u8]>]) -> Result<Vec<SetSuffix>, Error> {
        let strings: Vec<&[u8]> = strings.iter().map(AsRef::as_ref).collect();
        let start_of =
            |start: &mut u64, string: &&[u8]| Some(std::mem::replace(start, *start + string.len() as u64 + 1));
        let starts: Vec<u64> = strings.iter().scan(0, start_of).collect();
        let suffix_at = |&position: &u64| {
            let string = starts.partition_point(|&start| start <= position) - 1;
            SetSuffix { string: string as u64, offset: position - starts[string] }
        };
        let take = |block: Block, rows: &mut Vec<_>| rows.par_extend(block.samples.par_iter().map(suffix_at));
        self.sort_byte_strings(&strings, 1, size_of_val(&starts[..]) as u64, take).map_err(Error)
    }

    /// The byte before each suffix of [`byte_set_suffix_array`](Sorter::byte_set_suffix_array), with `None` before a
    /// whole string.
    ///
    /// ```
    /// # use bwtsw_gpu::{Error, Resources, Sorter};
    /// let bwt = Sorter::new(Resources::default()).byte_set_bwt(&["ba", "a"])?;
    /// assert_eq!(bwt, [Some(b'a'), Some(b'a'), Some(b'b'), None, None]);
    /// # Ok::<_, Error>(())
    /// ```
    pub fn byte_set_bwt(&self, strings: &[impl AsRef<[u8]>]) -> Result<Vec<Option<u8>>, Error> {
        let strings: Vec<&[u8]> = strings.iter().map(AsRef::as_ref).collect();
        let take = |block: Block, rows: &mut Vec<_>| {
            let codes = block.symbols.iter().flat_map(|word| [48, 32, 16, 0].map(|shift| (word >> shift) as u16));
            rows.extend(codes.take(block.rows as usize).map(|code| Some(code.checked_sub(1)? as u8)));
        };
        self.sort_byte_strings(&strings, NO_SAMPLES, 0, take).map_err(Error)
    }
}

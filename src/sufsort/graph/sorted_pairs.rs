//! A fixed map from positions to numbers, in which a look-up touches only its own neighbourhood.

use rayon::prelude::*;

const BUCKET_BITS: u32 = 8;

pub struct SortedPairs {
    pairs: Vec<(u64, u64)>,
    /// Where the pairs of each bucket of keys start. It ends with the number of pairs.
    starts: Vec<u32>,
}

impl SortedPairs {
    /// A key may have several values. Repeated pairs are dropped.
    pub fn new(mut pairs: Vec<(u64, u64)>) -> SortedPairs {
        pairs.par_sort_unstable();
        pairs.dedup();
        pairs.shrink_to_fit();
        let count = u32::try_from(pairs.len()).expect("the readers of variants refuse so many");
        let mut starts = Vec::with_capacity(pairs.last().map_or(0, |last| (last.0 >> BUCKET_BITS) as usize) + 2);
        for (index, &(key, _)) in (0..).zip(&pairs) {
            starts.resize((key >> BUCKET_BITS) as usize + 1, index);
        }
        starts.push(count);
        SortedPairs { pairs, starts }
    }

    pub fn bytes_for(pairs: u64, largest_key: u64) -> u64 {
        pairs * size_of::<(u64, u64)>() as u64 + (largest_key >> BUCKET_BITS) * size_of::<u32>() as u64
    }

    pub fn bytes(&self) -> u64 {
        (size_of_val(&self.pairs[..]) + size_of_val(&self.starts[..])) as u64
    }

    /// The pairs whose key is `key` or more.
    #[inline]
    pub fn from(&self, key: u64) -> &[(u64, u64)] {
        let Some(&[start, end]) = self.starts.get((key >> BUCKET_BITS) as usize..).and_then(<[u32]>::first_chunk)
        else {
            return &[];
        };
        let skipped = self.pairs[start as usize..end as usize].partition_point(|pair| pair.0 < key);
        &self.pairs[start as usize + skipped..]
    }

    #[inline]
    pub fn get(&self, key: u64) -> impl Iterator<Item = u64> {
        self.from(key).iter().take_while(move |pair| pair.0 == key).map(|pair| pair.1)
    }
}

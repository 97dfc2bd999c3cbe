//! Finds a variant by its ID. IDs may repeat.

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::seq::names::NameList;

fn hash(id: &[u8]) -> u32 {
    (FxBuildHasher.hash_one(id) >> 32) as u32
}

/// Unlike a hash table, it is made on all cores.
pub struct IdIndex<'a> {
    ids: &'a NameList,
    /// The hash and the number of each, sorted by hash, by ID and by number.
    sorted: Vec<(u32, u32)>,
}

impl<'a> IdIndex<'a> {
    pub fn bytes_for(ids: &NameList) -> u64 {
        ids.len() * size_of::<(u32, u32)>() as u64
    }

    pub fn new(ids: &'a NameList) -> Self {
        let entry = |number| (hash(ids.get(number)), number);
        let mut sorted: Vec<_> = (0..ids.len() as u32).into_par_iter().map(entry).collect();
        let named = |number| (ids.get(number), number);
        sorted.par_sort_unstable_by(|one, other| one.0.cmp(&other.0).then_with(|| named(one.1).cmp(&named(other.1))));
        IdIndex { ids, sorted }
    }

    /// The last number that has `id`.
    pub fn last(&self, id: &[u8]) -> Option<u32> {
        let wanted = hash(id);
        let is_up_to = |&(hash, number): &(u32, u32)| hash < wanted || hash == wanted && self.ids.get(number) <= id;
        let &(_, number) = self.sorted[..self.sorted.partition_point(is_up_to)].last()?;
        (self.ids.get(number) == id).then_some(number)
    }

    /// For each number whose ID is repeated, the one before it with that ID.
    pub fn namesakes(&self) -> FxHashMap<u32, u32> {
        let are_equal =
            |pair: &&[(u32, u32)]| pair[0].0 == pair[1].0 && self.ids.get(pair[0].1) == self.ids.get(pair[1].1);
        self.sorted.windows(2).filter(are_equal).map(|pair| (pair[1].1, pair[0].1)).collect()
    }
}

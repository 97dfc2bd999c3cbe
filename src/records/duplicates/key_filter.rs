//! Rules out most keys whose set can have no duplicate, at much less cost than a hash table of all keys.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

use crate::support::scramble;

/// The bits of a slot. Keys that share a slot can only set more of them, so no key is ruled out wrongly.
const SEEN: u8 = 1;
const SEEN_AGAIN: u8 = 2;
const MAY_LOSE: u8 = 4;
const SLOTS_PER_KEY: usize = 8;

pub struct KeyFilter(Vec<u8>);

impl KeyFilter {
    pub fn new(keys: usize, most_bytes: usize) -> KeyFilter {
        KeyFilter(vec![0; (keys * SLOTS_PER_KEY).min(most_bytes).max(1)])
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn slot(&self, key: &impl Hash) -> usize {
        ((u128::from(scramble(FxBuildHasher.hash_one(key))) * self.0.len() as u128) >> 64) as usize
    }

    /// Adds a member of the set of `key`. `may_lose` says that this set could make it a duplicate.
    #[inline(always)]
    pub fn add(&mut self, key: &impl Hash, may_lose: bool) {
        let slot = self.slot(key);
        let bits = &mut self.0[slot];
        *bits |= SEEN | if *bits & SEEN != 0 { SEEN_AGAIN } else { 0 } | if may_lose { MAY_LOSE } else { 0 };
    }

    #[inline(always)]
    pub fn may_have_duplicates(&self, key: &impl Hash) -> bool {
        self.0[self.slot(key)] == SEEN | SEEN_AGAIN | MAY_LOSE
    }
}

//! Lists of hundreds of millions of names, at a few bytes each beside their text.

use std::hash::BuildHasher;

use anyhow::{Result, ensure};
use rustc_hash::FxBuildHasher;

use crate::support::huge_pages::{GrowingList, HugePageArray};
use crate::support::scramble;

/// A name's number, plus one, fits 32 bits.
pub const MAX_NAMES: u64 = u32::MAX as u64 - 1;

/// Names by their numbers.
pub struct NameList {
    text: GrowingList<u8>,
    ends: GrowingList<u64>,
}

impl NameList {
    pub fn new() -> Result<NameList> {
        Ok(NameList { text: GrowingList::new()?, ends: GrowingList::new()? })
    }

    pub fn bytes_for(names: u64, text_bytes: u64) -> u64 {
        GrowingList::<u8>::bytes_for(text_bytes) + GrowingList::<u64>::bytes_for(names)
    }

    pub fn bytes(&self) -> u64 {
        NameList::bytes_for(self.len(), self.text_bytes())
    }

    pub fn len(&self) -> u64 {
        self.ends.len() as u64
    }

    pub fn text_bytes(&self) -> u64 {
        self.text.len() as u64
    }

    pub fn get(&self, number: u32) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start as usize..self.ends[number as usize] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len() as u32).map(|number| self.get(number))
    }

    /// Returns its number.
    pub fn push(&mut self, name: &[u8]) -> Result<u32> {
        ensure!(self.len() < MAX_NAMES, "there are more names than the limit of {MAX_NAMES}; index them in parts");
        self.text.extend(name)?;
        self.ends.push(self.text.len() as u64)?;
        Ok(self.ends.len() as u32 - 1)
    }
}

/// Distinct names, numbered from 0 as they first appear.
pub struct NumberedNames {
    pub list: NameList,
    /// A hash table with linear probing, at most half full. A slot has a name's number plus one, or 0.
    slots: HugePageArray<u32>,
}

impl NumberedNames {
    pub fn new() -> Result<NumberedNames> {
        Ok(NumberedNames { list: NameList::new()?, slots: HugePageArray::zeroed(1 << 10)? })
    }

    pub fn bytes_for(names: u64, text_bytes: u64) -> u64 {
        NameList::bytes_for(names, text_bytes) + size_of::<u32>() as u64 * (2 * names).next_power_of_two()
    }

    /// The slot that has `name`, or the empty one where it belongs.
    fn slot_of(&self, name: &[u8]) -> usize {
        let mask = self.slots.len() - 1;
        let mut slot = scramble(FxBuildHasher.hash_one(name)) as usize & mask;
        while self.slots[slot].checked_sub(1).is_some_and(|number| self.list.get(number) != name) {
            slot = (slot + 1) & mask;
        }
        slot
    }

    pub fn find(&self, name: &[u8]) -> Option<u32> {
        self.slots[self.slot_of(name)].checked_sub(1)
    }

    /// The number of `name`, which is added if it is new.
    pub fn number(&mut self, name: &[u8]) -> Result<u32> {
        let slot = self.slot_of(name);
        if let Some(number) = self.slots[slot].checked_sub(1) {
            return Ok(number);
        }
        let number = self.list.push(name)?;
        self.slots[slot] = number + 1;
        if 2 * self.list.len() > self.slots.len() as u64 {
            // The old table is freed before a page of the new one is touched.
            self.slots = HugePageArray::zeroed(2 * self.slots.len())?;
            for number in 0..=number {
                let slot = self.slot_of(self.list.get(number));
                self.slots[slot] = number + 1;
            }
        }
        Ok(number)
    }
}

#[test]
fn each_name_keeps_the_number_of_its_first_mention() {
    let mut names = NumberedNames::new().unwrap();
    let name = |number: u32| "n".repeat(number as usize % 3) + &(number / 3).to_string();
    for number in (0..10_000).chain(0..10_000) {
        assert_eq!(names.number(name(number).as_bytes()).unwrap(), number);
    }
    assert_eq!((names.find(b"n7"), names.find(b"n"), names.list.get(22)), (Some(22), None, &b"n7"[..]));
}

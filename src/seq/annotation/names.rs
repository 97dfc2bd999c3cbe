//! Interned names, since an annotation repeats each contig, gene and transcript on many lines.

use std::collections::HashMap;

use crate::seq::contigs::Contigs;

/// Distinct names, numbered from 0 as they first appear.
#[derive(Default)]
pub struct NameTable {
    numbers: HashMap<Box<[u8]>, u32>,
    texts: Vec<Box<[u8]>>,
    text_bytes: u64,
}

impl NameTable {
    /// The memory of a name beside its text: its slots in the map and in the list, each of which may be half empty,
    /// and the rounding of its two allocations.
    pub const BYTES_EACH: u64 = (2 * (size_of::<(Box<[u8]>, u32)>() + size_of::<Box<[u8]>>()) + 2 * 16) as u64;

    pub fn find(&self, text: &[u8]) -> Option<u32> {
        self.numbers.get(text).copied()
    }

    /// The number of `text`, which is added if it is new.
    pub fn number(&mut self, text: &[u8]) -> u32 {
        self.find(text).unwrap_or_else(|| {
            let number = self.texts.len() as u32;
            self.numbers.insert(text.into(), number);
            self.texts.push(text.into());
            self.text_bytes += 2 * text.len() as u64;
            number
        })
    }

    pub fn text(&self, number: u32) -> &[u8] {
        &self.texts[number as usize]
    }

    /// For each name, the number of the contig that has it.
    pub fn among(&self, contigs: &Contigs) -> Vec<Option<usize>> {
        let mut found = vec![None; self.texts.len()];
        for (number, contig) in contigs.iter().enumerate() {
            self.find(contig.name()).inspect(|&own| found[own as usize] = Some(number));
        }
        found
    }

    pub fn bytes(&self) -> u64 {
        self.text_bytes + self.texts.len() as u64 * NameTable::BYTES_EACH
    }
}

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

/// What is left of a contig's name without the differences between UCSC's and Ensembl's spellings.
fn name_stem(name: &[u8]) -> Vec<u8> {
    let name = name.to_ascii_lowercase();
    let stem = name.strip_prefix(b"chr").unwrap_or(&name);
    if stem == b"mt" { b"m".into() } else { stem.into() }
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

    /// A name that no contig has, and a contig that is not named here but for another spelling of it.
    pub fn spelt_otherwise<'a>(&self, contigs: &'a Contigs) -> Option<(u32, &'a [u8])> {
        let absent = (0..).zip(self.among(contigs)).filter(|(_, found)| found.is_none());
        let absent: HashMap<_, _> = absent.map(|(number, _)| (name_stem(self.text(number)), number)).collect();
        let mut unnamed = contigs.iter().map(|contig| contig.name()).filter(|name| self.find(name).is_none());
        unnamed.find_map(|name| Some((*absent.get(&name_stem(name))?, name)))
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn bytes(&self) -> u64 {
        self.text_bytes + self.texts.len() as u64 * NameTable::BYTES_EACH
    }
}

//! The reference that a CRAM file leaves out, and that its header names.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::seq::local_reference::{Checksum, LocalReference};
use crate::support::budget::Kept;
use crate::support::threads;

pub struct CramReference {
    pub local: Arc<LocalReference>,
    /// The number in `local` of each of the file's contigs.
    pub numbers: Vec<usize>,
    pub _kept: Kept,
}

impl CramReference {
    pub(super) fn length(&self, contig: i32) -> i64 {
        self.local.contigs().get(self.numbers[contig as usize]).length as i64
    }

    pub(super) fn checksum(&self, contig: i32, range: Range<u64>) -> Checksum {
        self.local.checksum_of_range(self.numbers[contig as usize], range)
    }

    /// Works out the contigs' checksums on a thread of its own, so that the first reads need not wait for them.
    pub fn start_checksums(&self) {
        let (local, numbers) = (Arc::downgrade(&self.local), self.numbers.clone());
        // The thread ends with the run. If it does not start, `finish_checksums` has more to do.
        let _ = threads::spawn(move || {
            numbers.into_iter().try_for_each(|own| local.upgrade().map(|local| _ = local.checksum(own)))
        });
    }

    /// Works out those that are still missing, on all cores.
    pub fn finish_checksums(&self) {
        self.numbers.par_iter().with_max_len(1).for_each(|&number| _ = self.local.checksum(number));
    }

    /// Gives each @SQ line of `header`, which are those of the contigs in order, the true M5 and UR fields.
    pub fn with_checksums(&self, header: Vec<u8>) -> Vec<u8> {
        self.finish_checksums();
        let address_field = self.local.address.as_ref().map_or(String::new(), |name| format!("\tUR:file://{name}"));
        let mut checksums = self.numbers.iter().map(|&number| self.local.checksum(number));
        let mut text = Vec::with_capacity(header.len());
        for line in header.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let checksum = line.starts_with(b"@SQ\t").then(|| checksums.next()).flatten();
            let is_kept =
                |field: &&[u8]| checksum.is_none() || !(field.starts_with(b"M5:") || field.starts_with(b"UR:"));
            text.extend(line.split(|&byte| byte == b'\t').filter(is_kept).collect::<Vec<_>>().join(&b'\t'));
            if let Some(checksum) = checksum {
                write!(text, "\tM5:{checksum:032x}{address_field}").expect("writing to a Vec cannot fail");
            }
            text.push(b'\n');
        }
        text
    }
}

/// The reference's letters under the current record.
pub struct ReferenceWindow<'a> {
    reference: &'a CramReference,
    /// How many are fetched at a time, at least.
    least: u64,
    contig: i32,
    start: u64,
    letters: Vec<u8>,
}

impl<'a> ReferenceWindow<'a> {
    pub fn new(reference: &'a CramReference, is_sorted: bool) -> Self {
        let least = if is_sorted { 2048 } else { 0 };
        ReferenceWindow { reference, least, contig: -1, start: 0, letters: Vec::new() }
    }

    /// `length` letters from `start` on, as far as the contig goes.
    #[inline]
    pub fn get(&mut self, contig: i32, start: u64, length: usize) -> &[u8] {
        if contig != self.contig || start < self.start || (start - self.start) as usize + length > self.letters.len() {
            let number = self.reference.numbers[contig as usize];
            self.reference.local.spell(number, start..start + self.least.max(length as u64), &mut self.letters);
            (self.contig, self.start) = (contig, start);
        }
        let letters = &self.letters[(start - self.start) as usize..];
        &letters[..length.min(letters.len())]
    }
}

//! The reference that a CRAM file leaves out, and that its header names.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Result, bail};
use rayon::prelude::*;

use crate::seq::local_reference::{Checksum, LocalReference};
use crate::support::budget::Kept;
use crate::support::{lock, threads};

/// One thread for so many cores works out the contigs' checksums. A human genome's take it about eight seconds.
const CORES_PER_CHECKSUM_THREAD: usize = 8;

/// Whether the FASTA file that the header will name has the reference's bases.
pub enum SourceCheck {
    /// It gives what `Passed` holds.
    Running(JoinHandle<Result<Option<String>>>),
    /// With the name under which samtools can open the file, if it has one.
    Passed(Option<String>),
    Failed,
}

pub struct CramReference {
    pub local: Arc<LocalReference>,
    /// The number in `local` of each of the file's contigs.
    pub numbers: Vec<usize>,
    pub source: Mutex<SourceCheck>,
    pub _kept: Kept,
}

impl CramReference {
    pub(super) fn length(&self, contig: i32) -> i64 {
        self.local.contigs().get(self.numbers[contig as usize]).length as i64
    }

    pub(super) fn checksum(&self, contig: i32, range: Range<u64>) -> Checksum {
        self.local.checksum_of_range(self.numbers[contig as usize], range)
    }

    /// Waits for the check of the FASTA file, and gives its name for readers.
    fn address(&self) -> Result<Option<String>> {
        let mut source = lock(&self.source);
        let address = match std::mem::replace(&mut *source, SourceCheck::Failed) {
            SourceCheck::Running(check) => check.join().expect("the check panicked")?,
            SourceCheck::Passed(address) => address,
            SourceCheck::Failed => bail!("the FASTA file is not the reference; name the right one with --reference"),
        };
        *source = SourceCheck::Passed(address.clone());
        Ok(address)
    }

    /// Fails if the check of the FASTA file has, without waiting for it.
    pub fn ensure_not_refused(&self) -> Result<()> {
        let has_ended = matches!(&*lock(&self.source), SourceCheck::Running(check) if check.is_finished());
        if has_ended { self.address().map(drop) } else { Ok(()) }
    }

    /// Works out the contigs' checksums on threads of their own, so that the first reads need not wait for them.
    pub fn start_checksums(&self) {
        let (numbers, taken) = (Arc::<[usize]>::from(&self.numbers[..]), Arc::new(AtomicUsize::new(0)));
        for _ in 0..rayon::current_num_threads().div_ceil(CORES_PER_CHECKSUM_THREAD).min(numbers.len()) {
            let (local, numbers, taken) = (Arc::downgrade(&self.local), Arc::clone(&numbers), Arc::clone(&taken));
            // The thread ends with the run. If it does not start, `finish_checksums` has more to do.
            let _ = threads::spawn(move || {
                while let Some((local, &number)) = local.upgrade().zip(numbers.get(taken.fetch_add(1, Relaxed))) {
                    local.checksum(number);
                }
            });
        }
    }

    /// Works out those that are still missing, on all cores.
    pub fn finish_checksums(&self) {
        self.numbers.par_iter().with_max_len(1).for_each(|&number| _ = self.local.checksum(number));
    }

    /// Gives each @SQ line of `header`, which are those of the contigs in order, the true M5 and UR fields.
    pub fn with_checksums(&self, header: Vec<u8>) -> Result<Vec<u8>> {
        let address_field = self.address()?.map_or(String::new(), |name| format!("\tUR:file://{name}"));
        self.finish_checksums();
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
        Ok(text)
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

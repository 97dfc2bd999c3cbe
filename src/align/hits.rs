//! The hits that the search finds, and their lists for a batch of reads.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::{CheckedBitPattern, NoUninit};

use super::spill::{ListFile, MappedList};
use crate::fm::locate::SECOND_BWT;
use crate::support::allowance::Allowance;
use crate::support::budget::Budget;

/// One string of the reference that is close to a read. Its occurrences are the suffix-array interval `low..high`.
#[derive(Clone, Copy, Debug, Default, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Hit {
    pub low: u64,
    pub high: u64,
    /// The sum of the penalties, so lower is better.
    pub score: i32,
    pub mismatches: u8,
    /// Gap opens and gap extensions.
    pub opens: u8,
    pub extensions: u8,
    /// The rows are in a classic index's second BWT, so the read is on the forward strand.
    pub in_second_bwt: bool,
    /// The bases inserted and deleted. A classic .sai file does not hold them.
    pub insertions: u16,
    pub deletions: u16,
    /// Zero. A hit can be written to a file only if all of its bytes belong to a field.
    pub padding: u32,
}

impl Hit {
    pub fn occurrences(&self) -> u64 {
        self.high - self.low
    }

    pub fn gaps(&self) -> u32 {
        u32::from(self.opens) + u32::from(self.extensions)
    }

    /// Its rows, as `Locator` takes them.
    pub fn rows(&self) -> std::ops::Range<u64> {
        let mark = if self.in_second_bwt { SECOND_BWT } else { 0 };
        self.low | mark..self.high | mark
    }
}

/// How the search of a read ended.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ending {
    /// It ran to its end.
    #[default]
    Whole,
    /// `-m` stopped it.
    CutShort,
    /// The filter proved that there is no hit.
    RuledOut,
}

/// A list that doubles is held twice while it is copied.
pub const BYTES_PER_HIT: u64 = 2 * size_of::<Hit>() as u64;
/// A batch's loan pays for this many hits of each read.
pub const PLANNED_HITS_PER_READ: usize = 2;
/// Any list of hits may be this long, so that a file is written in pieces of a useful size.
pub const LEAST_LISTED_HITS: usize = 4096;

const UNSET: (usize, usize) = (usize::MAX, usize::MAX);

/// Collects the hits of a batch, read after read in any order.
///
/// With `-N`, or with short reads in a large genome, there can be thousands for each read. The list then borrows more
/// memory, and moves to a temporary file if the budget has none free.
pub struct HitCollector {
    /// The hits that are not in the file.
    listed: Vec<Hit>,
    most_listed: usize,
    allowance: Allowance,
    /// A failure to write is kept for `finish`, so that the searches need not pass it on.
    file: Result<ListFile>,
    spilled: usize,
    spans: Vec<(usize, usize)>,
    cut_short: u64,
    ruled_out: u64,
}

impl HitCollector {
    pub fn new(reads: usize, host: &Arc<Budget>) -> HitCollector {
        let most_listed = (PLANNED_HITS_PER_READ * reads).max(LEAST_LISTED_HITS);
        HitCollector {
            listed: Vec::with_capacity(reads + reads / 2),
            most_listed,
            allowance: Allowance::new(host, (most_listed * size_of::<Hit>()) as u64),
            file: Ok(ListFile::default()),
            spilled: 0,
            spans: vec![UNSET; reads],
            cut_short: 0,
            ruled_out: 0,
        }
    }

    /// Whether the read's search has ended.
    pub fn has(&self, read: usize) -> bool {
        self.spans[read] != UNSET
    }

    /// Starts the hits of a read whose search has ended.
    pub fn begin(&mut self, read: usize, ending: Ending) {
        let start = self.spilled + self.listed.len();
        self.spans[read] = (start, start);
        self.cut_short += u64::from(ending == Ending::CutShort);
        self.ruled_out += u64::from(ending == Ending::RuledOut);
    }

    /// Adds `hits` to the `read` that was begun last.
    pub fn append(&mut self, read: usize, hits: impl IntoIterator<Item = Hit>) {
        for hit in hits {
            if self.listed.len() == self.most_listed {
                self.make_room();
            }
            self.listed.push(hit);
        }
        self.spans[read].1 = self.spilled + self.listed.len();
    }

    #[cold]
    fn make_room(&mut self) {
        if self.spilled == 0 && self.allowance.covers(2 * self.most_listed as u64 * BYTES_PER_HIT) {
            self.most_listed *= 2;
        } else {
            self.spill();
        }
    }

    fn spill(&mut self) {
        if let Ok(Err(error)) = self.file.as_mut().map(|file| file.append(&self.listed)) {
            self.file = Err(error);
        }
        self.spilled += self.listed.len();
        self.listed.clear();
    }

    pub fn finish(mut self) -> Result<Hits> {
        let storage = if self.spilled == 0 {
            HitStorage::Memory { hits: self.listed, _allowance: self.allowance }
        } else {
            self.spill();
            HitStorage::File(self.file?.map()?)
        };
        Ok(Hits { storage, spans: self.spans, cut_short: self.cut_short, ruled_out: self.ruled_out })
    }
}

enum HitStorage {
    Memory { hits: Vec<Hit>, _allowance: Allowance },
    File(MappedList),
}

/// The hits of each read of a batch, in the order in which bwa finds them.
pub struct Hits {
    storage: HitStorage,
    spans: Vec<(usize, usize)>,
    /// The numbers of reads whose searches ended in these ways.
    pub cut_short: u64,
    pub ruled_out: u64,
}

impl Hits {
    /// What a batch's loan must have for each read.
    pub const BYTES_PER_READ: usize = size_of::<(usize, usize)>() + PLANNED_HITS_PER_READ * size_of::<Hit>();

    pub fn reads(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn of(&self, read: usize) -> &[Hit] {
        let (start, end) = self.spans[read];
        match &self.storage {
            HitStorage::Memory { hits, .. } => &hits[start..end],
            HitStorage::File(hits) => hits.get(start..end),
        }
    }
}

//! What a search finds.

use crate::fm::locate::SECOND_BWT;

/// The occurrences of one string that is close to a read: a half-open interval of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hit {
    pub low: u64,
    pub high: u64,
    pub score: i32,
    pub mismatches: u8,
    pub opens: u8,
    pub extensions: u8,
    /// The rows are in a classic index's second BWT, so the read is on the forward strand.
    pub in_second_bwt: bool,
    /// The bases inserted and deleted. A classic .sai file does not hold them.
    pub insertions: u16,
    pub deletions: u16,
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
    #[default]
    Whole,
    /// `-m` stopped it.
    CutShort,
    /// The filter proved that there is no hit.
    RuledOut,
}

const UNSET: (usize, usize) = (usize::MAX, usize::MAX);

/// The hits of a batch of reads, which may be stored in any order.
#[derive(Default)]
pub struct Hits {
    hits: Vec<Hit>,
    spans: Vec<(usize, usize)>,
    /// The reads with each of these endings.
    pub cut_short: u64,
    pub ruled_out: u64,
}

impl Hits {
    /// For a read with as many hits as is usual.
    pub const BYTES_PER_READ: usize = size_of::<(usize, usize)>() + 2 * size_of::<Hit>();

    pub fn new(reads: usize) -> Hits {
        Hits { hits: Vec::with_capacity(reads + reads / 2), spans: vec![UNSET; reads], ..Hits::default() }
    }

    pub fn reads(&self) -> usize {
        self.spans.len()
    }

    /// The hits of all reads.
    pub fn count(&self) -> usize {
        self.hits.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.hits.reserve(more);
    }

    pub fn of(&self, read: usize) -> &[Hit] {
        let (start, end) = self.spans[read];
        self.hits.get(start..end).unwrap_or_default()
    }

    /// Whether the read's search has ended.
    pub fn has(&self, read: usize) -> bool {
        self.spans[read] != UNSET
    }

    pub fn set(&mut self, read: usize, hits: impl IntoIterator<Item = Hit>, ending: Ending) {
        let start = self.hits.len();
        self.hits.extend(hits);
        self.spans[read] = (start, self.hits.len());
        self.cut_short += u64::from(ending == Ending::CutShort);
        self.ruled_out += u64::from(ending == Ending::RuledOut);
    }

    /// Adds a hit to `read`, whose other hits must be the last ones stored.
    pub fn push(&mut self, read: usize, hit: Hit) {
        let (start, end) = self.spans[read];
        self.hits.push(hit);
        self.spans[read] = (self.hits.len() - 1 - (end - start), self.hits.len());
    }
}

//! The unit of work, which is some reads of one of bwa's batches, and the flat lists that hold each read's results.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::gpu::shared_struct;
use crate::seq::batch::Batch;

pub const NO_MATE: u32 = u32::MAX;
/// Each read counts as this many more bases towards a chunk's size, so that tiny reads fill one too.
pub const BASES_PER_READ: usize = 32;

shared_struct! {
    /// A single read or a pair.
    #[derive(Pod, Zeroable)]
    pub struct Fragment = "Fragment" {
        /// The reads' places in the chunk. The second is `NO_MATE` for a single read.
        pub reads: [u32; 2],
        /// The number that bwa gives it, counted from the start of the input. Its hash breaks ties between equal
        /// scores.
        pub number: u64,
    }

    /// Where a list lies in an array.
    #[derive(Default, Pod, Zeroable)]
    pub struct Span = "Span" {
        pub start: u32,
        pub length: u32,
    }
}

impl Fragment {
    pub fn is_pair(&self) -> bool {
        self.reads[1] != NO_MATE
    }

    pub fn members(&self) -> &[u32] {
        &self.reads[..1 + usize::from(self.is_pair())]
    }
}

impl Span {
    pub fn of(range: Range<usize>) -> Span {
        let narrow = |value: usize| u32::try_from(value).expect("a chunk's lists are far shorter than 2^32");
        Span { start: narrow(range.start), length: narrow(range.len()) }
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}

#[derive(Default)]
pub struct ReadChunk {
    pub reads: Batch,
    /// The codes of `reads` as they were read, if `meth` has converted those. Otherwise it is empty.
    pub unconverted: Vec<u8>,
    /// In the order of the input.
    pub fragments: Vec<Fragment>,
    /// The number of reads in the input before this chunk's group.
    pub earlier_reads: u64,
    /// The insert-size estimate for this chunk needs no later chunk.
    pub is_last_of_group: bool,
    /// Holds the chunk's place in the host budget for as long as it lives; see memory.rs.
    pub reservation: Option<Box<dyn Send + Sync>>,
}

impl ReadChunk {
    /// Its bases, with `BASES_PER_READ` more for each read.
    pub fn size(&self) -> usize {
        self.reads.codes().len() + BASES_PER_READ * self.reads.len()
    }

    #[inline(always)]
    pub fn codes(&self, read: u32) -> &[u8] {
        &self.reads.codes()[self.reads.span(read as usize)]
    }
}

/// A list for each read of a chunk.
pub struct Lists<T> {
    pub items: Vec<T>,
    pub spans: Vec<Span>,
}

impl<T: Copy> Lists<T> {
    pub fn empty(reads: usize) -> Self {
        Lists { items: Vec::new(), spans: vec![Span::default(); reads] }
    }

    #[inline(always)]
    pub fn of(&self, read: u32) -> &[T] {
        &self.items[self.spans[read as usize].range()]
    }

    /// Adds the next read's list.
    pub fn push(&mut self, items: &[T]) {
        self.spans.push(Span::of(self.items.len()..self.items.len() + items.len()));
        self.items.extend_from_slice(items);
    }

    /// Copies in `part`, which has the lists of `reads` in that order.
    pub fn absorb(&mut self, reads: impl Iterator<Item = u32>, part: Lists<T>) {
        let offset = self.items.len();
        for (read, span) in reads.zip(part.spans) {
            self.spans[read as usize] = Span::of(offset + span.range().start..offset + span.range().end);
        }
        if self.items.capacity() == 0 { self.items = part.items } else { self.items.extend_from_slice(&part.items) }
    }
}

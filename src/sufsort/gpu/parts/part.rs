//! A sorted part, and the walks over the text.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::gpu::shared_struct;
use crate::support::huge_pages::HugePageArray;

shared_struct! {
    /// It has `left` positions to visit, from `position` down. `row` of the part's suffixes are less than that one.
    #[derive(Pod, Zeroable)]
    pub struct TextWalk = "TextWalk" {
        pub position: u64,
        pub row: u64,
        pub left: u64,
    }
}

/// The sort of a part gives the position of one row in so many, for the search of the rows that walks start from.
pub const CELL_ROWS: u64 = 128;

/// The suffixes that start in a range of the text, in order.
pub struct SortedPart {
    pub range: Range<u64>,
    /// The base before each row, or an A before the part's first position.
    pub symbols: HugePageArray<u64>,
    pub primary: u64,
    /// The position of the first row of each cell.
    pub cell_starts: Vec<u64>,
    /// The rows and the positions of the marks, which include the part's first position, in the order of the rows.
    pub noted: Vec<(u64, u64)>,
    /// Walks that together visit the whole part, in the order of their positions.
    pub own_walks: Vec<TextWalk>,
}

impl SortedPart {
    pub fn rows(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// The walks of at most `length` steps that cover `range`. Their rows are not known yet.
pub fn walks_over(range: Range<u64>, length: u64) -> impl Iterator<Item = TextWalk> {
    let walk = move |first: u64| (first, range.end.min(first + length));
    range.step_by(length as usize).map(walk).map(|(first, end)| TextWalk {
        position: end - 1,
        row: 0,
        left: end - first,
    })
}

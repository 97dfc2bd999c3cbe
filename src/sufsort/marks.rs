//! Marks: positions whose rows a sort reports, beside the samples.

/// A mark's index fits in 32 bits on a GPU.
pub const MAX_MARKS: u64 = u32::MAX as u64;

/// Induced sorting keeps the rows of all marks, and blocks hold copies. A GPU's table takes less while it is built.
pub const HOST_BYTES_PER_MARK: u64 = 2 * size_of::<MarkedRow>() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MarkedRow {
    pub row: u64,
    /// The index of the row's position among the marks.
    pub mark: usize,
}

/// The marks that a scan has not passed yet. Its positions must ascend.
pub struct MarksAhead<'a>(&'a [u64]);

impl<'a> MarksAhead<'a> {
    pub fn from(marks: &'a [u64], position: u64) -> Self {
        MarksAhead(&marks[marks.partition_point(|&mark| mark < position)..])
    }

    /// Whether `position` or one of the `reach` positions before it is marked.
    #[inline(always)]
    pub fn reaches(&mut self, position: u64, reach: u64) -> bool {
        while let [mark, rest @ ..] = self.0 {
            if mark + reach >= position {
                return *mark <= position;
            }
            self.0 = rest;
        }
        false
    }
}

//! The scores of samse's and sampe's alignments.

use crate::seq::AMBIGUOUS;

pub const GAP_OPEN: i32 = 5;
pub const GAP_EXTEND: i32 = 1;

/// The score of aligning a read's code with a base of the reference.
#[inline(always)]
pub fn pair_score(code: u8, base: u8) -> i32 {
    if code == base {
        1
    } else if code == AMBIGUOUS {
        -1
    } else {
        -3
    }
}

//! Compares a pattern with 64 places of the packed text at once, where the index would be slower.

use std::ops::Range;

use multiversion::multiversion;

use crate::formats::bwa::pac::PacFile;
use crate::seq::packed::split_planes;
use crate::seq::patterns::{bases_of, complements};

/// The high and the low bits of the 64 bases from `first`, which is a multiple of 4.
#[inline(always)]
pub fn planes_at(pac: &PacFile, first: u64) -> [u64; 2] {
    let rest = pac.bytes.get(first as usize / 4..).unwrap_or_default();
    let bytes =
        rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| rest.get(at).map_or(0, |&byte| byte)));
    let bases = u128::from_be_bytes(bytes);
    let [left, right] = [(bases >> 64) as u64, bases as u64].map(split_planes);
    [left.0 << 32 | right.0, left.1 << 32 | right.1]
}

/// A bit for each of 64 positions, the first at the top, that is set if `pattern` has fewer than `over.len()` mismatches there.
#[inline(always)]
fn matching(planes: &[[u64; 2]], pattern: &[u8], over: &mut [u64]) -> u64 {
    // `over[k]` marks the positions with more than k mismatches so far.
    over.fill(0);
    let most = over.len() - 1;
    for (offset, &bases) in pattern.iter().enumerate() {
        let shifted = |plane: usize| {
            let both = u128::from(planes[offset / 64][plane]) << 64 | u128::from(planes[offset / 64 + 1][plane]);
            (both << (offset % 64) >> 64) as u64
        };
        let [high, low] = [shifted(0), shifted(1)];
        let lacks = |code: u8| u64::from(bases >> code & 1).wrapping_sub(1);
        let mut carry = !high & (!low & lacks(0) | low & lacks(1)) | high & (!low & lacks(2) | low & lacks(3));
        let differs = carry;
        for word in over.iter_mut() {
            let before = *word;
            *word |= carry;
            carry = before & differs;
        }
        if over[most] == u64::MAX {
            break;
        }
    }
    !over[most]
}

/// Calls `found` in order with each start in `starts` at which the text matches, whether that is on the reverse strand,
/// and the mismatches. The caller must drop the starts that cross a contig's end, an ambiguous base or the text's end.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
pub fn scan<F: FnMut(u64, bool, usize)>(
    pac: &PacFile,
    letters: &[u8],
    mismatches: u32,
    starts: Range<u64>,
    mut found: F,
) {
    let forward: Vec<u8> = letters.iter().map(|&letter| bases_of(letter)).collect();
    let reverse: Vec<u8> = forward.iter().rev().map(|&bases| complements(bases)).collect();
    let firsts = (starts.start / 64 * 64..starts.end).step_by(64);
    let read = (starts.start / 64 * 64..starts.end + letters.len() as u64 + 128).step_by(64);
    let planes: Vec<[u64; 2]> = read.map(|first| planes_at(pac, first)).collect();
    let mut over = [(); 2].map(|()| vec![0; letters.len().min(mismatches as usize) + 1]);
    for (word, first) in firsts.enumerate() {
        let strands =
            [matching(&planes[word..], &forward, &mut over[0]), matching(&planes[word..], &reverse, &mut over[1])];
        let mut either = strands[0] | strands[1];
        while either != 0 {
            let bit = 1 << either.ilog2();
            let start = first + u64::from(either.leading_zeros());
            for strand in (0..2).filter(|&strand| strands[strand] & bit != 0 && starts.contains(&start)) {
                found(start, strand == 1, over[strand].iter().take_while(|&word| word & bit != 0).count());
            }
            either ^= bit;
        }
    }
}

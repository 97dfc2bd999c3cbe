//! Removes a read's redundant regions and merges colinear ones, with the results of bwa's `mem_sort_dedup_patch`.

use std::cmp::Reverse;

use super::options::MemParameters;
use super::region::{MemContext, Region};
use super::sort::sort_as_bwa;
use super::trace::Tracer;
use crate::support::c_math::nearest;

/// Whether two regions overlap by over 95% of the shorter, on both the read and the reference. `earlier` must not end
/// after `later` on the reference.
#[inline(always)]
pub fn are_redundant(earlier: &Region, later: &Region) -> bool {
    let (left, right) = if earlier.query_start < later.query_start { (earlier, later) } else { (later, earlier) };
    (earlier.end - later.start) as f32 > 0.95 * earlier.length().min(later.length()) as f32
        && (left.query_end - right.query_start) as f32 > 0.95 * left.query_length().min(right.query_length()) as f32
}

/// The order in which `find` leaves a read's regions: by falling score, and then by position.
#[inline(always)]
pub fn best_first(region: &Region) -> (Reverse<i32>, i64, i32) {
    (Reverse(region.score), region.start, region.query_start)
}

/// Merges two colinear regions, as bwa's `mem_patch_reg` does, if a global alignment across both scores at least 90% of
/// what their own scores and lengths predict.
pub fn merge_regions(
    context: &MemContext,
    tracer: &mut Tracer,
    read: &[u8],
    earlier: &Region,
    later: &Region,
) -> Option<Region> {
    let MemContext { parameters, genome, .. } = context;
    if earlier.start >= later.start
        || earlier.end >= later.end
        || earlier.query_start >= later.query_start
        || earlier.query_end >= later.query_end
        || genome.is_reverse(earlier.start) != genome.is_reverse(later.start)
    {
        return None;
    }
    let mut joined = Region { start: earlier.start, query_start: earlier.query_start, ..*later };
    let on_reference = (earlier.end - later.start) as i32;
    let on_read = earlier.query_end - later.query_start;
    let shift = (on_reference - on_read).abs();
    let ratio = |one: i32, other: i32| f64::from(one) / f64::from(other);
    let slope = (ratio(on_reference, joined.length()) - ratio(on_read, joined.query_length())).abs();
    // Regions that overlap may be twice as far from one diagonal as regions with a gap between them.
    let leeway = if on_reference < 0 || on_read < 0 { 1 } else { 2 };
    if shift > 2 * leeway * parameters.band || slope >= f64::from(0.05 * leeway as f32) {
        return None;
    }
    joined.band =
        (i64::from(shift) + i64::from(earlier.band) + i64::from(later.band)).min(4 * i64::from(parameters.band)) as i32;
    joined.score = tracer.score(context, read, &joined);
    joined.end_to_end_score = joined.score;
    joined.seed_coverage = later.seed_coverage.max(earlier.seed_coverage);
    let promised = |length: fn(&Region) -> i32| {
        nearest(ratio(length(&joined), length(earlier) + length(later)) * f64::from(earlier.score + later.score))
    };
    let promised = promised(Region::query_length).max(promised(Region::length));
    (ratio(joined.score, promised) >= f64::from(0.9f32)).then_some(joined)
}

/// Leaves the regions in the order of `best_first`. `join` may merge any two that are near each other and not
/// redundant.
pub fn deduplicate(
    parameters: &MemParameters,
    regions: &mut Vec<Region>,
    mut join: impl FnMut(&Region, &Region) -> Option<Region>,
) {
    // A removed region is marked by an empty span of the read, as in bwa.
    let remove = |region: &mut Region| region.query_end = region.query_start;
    sort_as_bwa(regions, |region| region.end);
    for next in 1..regions.len() {
        let (before, rest) = regions.split_at_mut(next);
        let later = &mut rest[0];
        for earlier in before.iter_mut().rev() {
            if earlier.contig != later.contig || later.start >= earlier.end + i64::from(parameters.max_chain_gap) {
                break;
            } else if earlier.query_length() == 0 {
                continue;
            } else if !are_redundant(earlier, later) {
                let Some(joined) = join(earlier, later) else { continue };
                *later = joined;
            } else if later.score < earlier.score {
                remove(later);
                break;
            }
            remove(earlier);
        }
    }
    regions.retain(|region| region.query_length() > 0);
    sort_as_bwa(regions, best_first);
    regions.dedup_by_key(|region| best_first(region));
}

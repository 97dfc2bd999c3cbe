//! Mapping qualities, with the results of bwa's `mem_approx_mapq_se` and of the paired rule in `mem_sam_pe`.
//!
//! They depend on the C library's logarithm, so the host computes them whichever device has aligned the read.

use super::alignment::{Alignment, Pairing, role};
use super::options::MemOptions;
use crate::support::c_math::nearest;

const BEST: i32 = 60;

/// `quality` less the penalty for so many nearly equal placements, clamped to the range of MAPQ.
fn beside_ties(quality: i32, near_ties: i32) -> f64 {
    let penalty = if near_ties > 0 { nearest(4.343 * f64::from(near_ties + 1).ln()) } else { 0 };
    quality.wrapping_sub(penalty).clamp(0, BEST).into()
}

/// A difference of scores on the Phred scale.
fn of_lead(options: &MemOptions, lead: i32) -> f64 {
    6.02 * f64::from(lead) / f64::from(options.parameters.scoring.matched)
}

/// The MAPQ of an alignment, without regard to its mate.
pub fn single_quality(options: &MemOptions, alignment: &Alignment) -> u8 {
    let region = &alignment.region;
    let scoring = &options.parameters.scoring;
    let rival =
        if alignment.suboptimal_score == 0 { options.parameters.seed_score() } else { alignment.suboptimal_score }
            .max(region.tandem_score);
    if alignment.is(role::SECONDARY) || rival >= region.score {
        return 0;
    }
    let length = region.query_length().max(region.length());
    let loss = f64::from(length * scoring.matched - region.score);
    let identity = 1.0 - loss / f64::from(scoring.matched + scoring.mismatch) / f64::from(length);
    let quality = if options.quality_length > 0 {
        let is_short = (length as f32) < options.quality_length as f32;
        let weight =
            if is_short { 1.0 } else { options.quality_scale() / f64::from(length).ln() } * (identity * identity);
        nearest(of_lead(options, region.score - rival) * weight * weight)
    } else {
        let lead = 1.0 - f64::from(rival) / f64::from(region.score);
        let quality = nearest(30.0 * lead * f64::from(region.seed_coverage).ln());
        if identity < 0.95 { nearest(f64::from(quality) * identity * identity) } else { quality }
    };
    nearest(beside_ties(quality, alignment.near_ties) * (1.0 - f64::from(region.repeat_fraction))) as u8
}

/// The MAPQ of an alignment that pairing chose. The pair can raise its `single_quality` by up to 40.
pub fn paired_quality(options: &MemOptions, alignment: &Alignment, single_quality: u8, pairing: &Pairing) -> u8 {
    let own = i32::from(single_quality);
    let pair = beside_ties(nearest(of_lead(options, pairing.lead)), pairing.near_ties);
    let pair = nearest(pair * (1.0 - 0.5 * f64::from(pairing.repeat_fractions)));
    let cap = nearest(of_lead(options, alignment.region.score - alignment.region.tandem_score));
    pair.clamp(own, own + 40).min(cap) as u8
}

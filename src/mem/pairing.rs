//! Pairing: chooses the regions of two mates that score best as a proper pair, with the results of bwa's `mem_pair` and
//! of the choice in `mem_sam_pe`.

use super::alignment::{Pairing, outcome};
use super::insert_size::{InsertSizes, fitting_orientation};
use super::options::switch;
use super::ranking::{Ranking, tie_breaker};
use super::region::MemContext;
use crate::support::c_math::nearest;

/// Where one mate's region starts, on the forward strand. The fields are in the order of bwa's sort key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MateStart {
    /// The contig in the upper 32 bits, and the position in it in the lower. As in bwa, a region that starts before its
    /// contig sets all the upper bits.
    position: u64,
    score: i32,
    /// In the mate's `Ranking`.
    place: usize,
    is_reverse: bool,
    mate: usize,
}

/// A proper pair. The greatest is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CandidatePair {
    score: i32,
    tie_breaker: u32,
    ends: [usize; 2],
}

/// What pairing needs to know of the candidates. A tandem repeat has too many of them to list.
#[derive(Default)]
struct Leaders {
    best: Option<CandidatePair>,
    /// The best score of the others, or 0.
    second: i32,
    /// The scores of the others that are within the margin of `second`, each with its count.
    near_second: Vec<(i32, i32)>,
}

impl Leaders {
    fn clear(&mut self) {
        self.best = None;
        self.second = 0;
        self.near_second.clear();
    }

    fn add(&mut self, candidate: CandidatePair, margin: i32) {
        let Some(best) = &mut self.best else {
            self.best = Some(candidate);
            return;
        };
        let score = candidate.min(*best).score;
        *best = candidate.max(*best);
        if score > self.second {
            self.second = score;
            self.near_second.retain(|near| score - near.0 <= margin);
        }
        if self.second - score <= margin {
            match self.near_second.iter_mut().find(|near| near.0 == score) {
                Some(near) => near.1 += 1,
                None => self.near_second.push((score, 1)),
            }
        }
    }
}

#[derive(Default)]
pub struct Pairer {
    ends: Vec<MateStart>,
    leaders: Leaders,
}

impl Pairer {
    pub const BYTES_PER_REGION: usize = size_of::<MateStart>();

    /// Sorts both mates' regions by position, and offers every two that make a proper pair to `leaders`.
    fn compare_candidates(&mut self, context: &MemContext, sizes: &InsertSizes, mates: &[Ranking; 2], number: u64) {
        let genome = &context.genome;
        self.ends.clear();
        for (mate, ranking) in mates.iter().enumerate() {
            for (place, region) in ranking.all[..ranking.on_assembly].iter().map(|ranked| &ranked.region).enumerate() {
                let position = genome.forward(region.start..region.start + 1).start as u64;
                let offset = genome.annotations.contigs.get(region.contig as usize).offset;
                let position = u64::from(region.contig) << 32 | position.wrapping_sub(offset);
                let is_reverse = genome.is_reverse(region.start);
                self.ends.push(MateStart { position, score: region.score, place, is_reverse, mate });
            }
        }
        self.ends.sort_unstable();
        // bwa shifts the pair's number as a 32-bit integer with a sign.
        let salt = i64::from((number as i32) << 8) as u64;
        let reach = sizes.iter().flatten().map(|size| i64::from(size.most)).fold(-1, i64::max);
        self.leaders.clear();
        let margin = context.parameters.scoring.one_difference();
        for (right, own) in self.ends.iter().enumerate() {
            let distance_to = |other: &MateStart| own.position.wrapping_sub(other.position) as i64;
            let is_near = |(_, other): &(usize, &MateStart)| distance_to(other) <= reach;
            for (left, other) in self.ends[..right].iter().enumerate().rev().take_while(is_near) {
                let distance = distance_to(other);
                let size = &sizes[2 * usize::from(other.is_reverse) + usize::from(own.is_reverse)];
                if let Some(size) = size.filter(|size| other.mate != own.mate && size.admits(distance)) {
                    let bonus = size.bonus(distance, context.parameters.scoring.matched);
                    let candidate = CandidatePair {
                        score: nearest(f64::from(own.score + other.score) + bonus).max(0),
                        tie_breaker: tie_breaker(((left as u64) << 32 | right as u64) ^ salt) as u32,
                        ends: [left, right],
                    };
                    self.leaders.add(candidate, margin);
                }
            }
        }
    }

    /// Tells how the mates are paired. Unless they are left separate, it also gives the place of each mate's chosen
    /// region.
    pub fn pair(
        &mut self,
        context: &MemContext,
        sizes: &InsertSizes,
        mates: &mut [Ranking; 2],
        number: u64,
    ) -> (Pairing, Option<[usize; 2]>) {
        let parameters = &context.parameters;
        if parameters.has(switch::NO_PAIRING) {
            return (Pairing::default(), None);
        }
        self.compare_candidates(context, sizes, mates, number);
        // A mate with a supplementary alignment is not paired.
        let is_split = mates.iter().any(|ranking| ranking.printable(context).any(|place| place > 0));
        let Some(best) = self.leaders.best.filter(|best| best.score > 0 && !is_split) else {
            return (separately(context, sizes, mates), None);
        };
        let [first_top, second_top] = mates.each_ref().map(|ranking| ranking.all[0].region);
        let unpaired = first_top.score + second_top.score - parameters.unpaired_penalty;
        let mut places = [0, 0];
        if best.score > unpaired {
            for MateStart { mate, place, .. } in best.ends.map(|end| self.ends[end]) {
                places[mate] = place;
                let all = &mut mates[mate].all;
                if let Some(parent) = all[place].parent.take() {
                    all[place].suboptimal_score = all[parent].region.score;
                }
            }
        }
        mates.iter_mut().zip(places).for_each(|(ranking, place)| ranking.promote(place));
        let pairing = Pairing {
            outcome: if best.score > unpaired { outcome::PAIRED } else { outcome::BETTER_APART },
            lead: best.score - self.leaders.second.max(unpaired),
            near_ties: self.leaders.near_second.iter().map(|near| near.1).sum(),
            repeat_fractions: first_top.repeat_fraction + second_top.repeat_fraction,
        };
        (pairing, Some(places))
    }
}

/// The outcome for mates that are placed separately. They are still flagged as a proper pair if their best regions fit.
fn separately(context: &MemContext, sizes: &InsertSizes, mates: &[Ranking; 2]) -> Pairing {
    let printed_contig = |ranking: &Ranking| {
        let tops = [0, ranking.on_assembly].into_iter().filter_map(|place| ranking.all.get(place));
        tops.map(|top| top.region).find(|top| top.score >= context.parameters.min_score).map(|top| top.contig)
    };
    let is_proper = matches!(mates.each_ref().map(printed_contig), [Some(first), Some(second)] if first == second)
        && fitting_orientation(&context.genome, sizes, mates[0].all[0].region.start, mates[1].all[0].region.start)
            .is_some();
    Pairing { outcome: if is_proper { outcome::SEPARATE_BUT_PROPER } else { outcome::SEPARATE }, ..Pairing::default() }
}

//! Selects the regions of a read that get a record, and those that are listed in the XA tags of these. It gives the
//! results of bwa's `mem_reg2sam` and `mem_gen_alt`.

use super::alignment::{Alignment, role};
use super::chunk::Span;
use super::options::switch;
use super::ranking::{Ranked, Ranking};
use super::region::MemContext;

fn alignment(ranked: &Ranked, role: u32) -> Alignment {
    let Ranked { region, suboptimal_score, near_ties, alt_score, parent, .. } = *ranked;
    let role = role | if parent.is_some() { role::SECONDARY } else { 0 };
    Alignment { region, role, suboptimal_score, near_ties, alt_score, cigar: Span::default() }
}

/// Adds the alignment at `place`, and after it those of its XA tag, unless there are more of them than `-h` allows.
fn add_record(context: &MemContext, all: &[Ranked], place: usize, alignments: &mut Vec<Alignment>) {
    let parameters = &context.parameters;
    alignments.push(alignment(&all[place], 0));
    if parameters.has(switch::ALL_RECORDS) {
        return;
    }
    let least = f64::from(all[place].region.score) * f64::from(parameters.xa_drop_ratio);
    let listed =
        all.iter().filter(|other| other.overall_parent == Some(place) && f64::from(other.region.score) >= least);
    let [most, most_with_alternates] = parameters.max_xa_hits;
    let most =
        if listed.clone().any(|other| other.is_alt) { most_with_alternates } else { most.min(most_with_alternates) };
    if listed.clone().count() <= most as usize {
        alignments.extend(listed.map(|other| alignment(other, role::LISTED)));
    }
}

/// Adds a read's alignments. `paired` is the place of the region that pairing chose.
pub fn select(context: &MemContext, ranking: &Ranking, paired: Option<usize>, alignments: &mut Vec<Alignment>) {
    let parameters = &context.parameters;
    let all = &ranking.all;
    let is_printed = |ranked: &Ranked| {
        let is_close_to =
            |parent: usize| ranked.region.score as f32 >= all[parent].region.score as f32 * parameters.drop_ratio;
        let shows_secondary = parameters.has(switch::ALL_RECORDS) && !ranked.is_alt;
        ranked.region.score >= parameters.min_score
            && ranked.parent.is_none_or(|parent| shows_secondary && is_close_to(parent))
    };
    // Beside the choice of pairing, only the best ALT region is printed.
    let others =
        if paired.is_some() { ranking.on_assembly..all.len().min(ranking.on_assembly + 1) } else { 0..all.len() };
    for place in paired.into_iter().chain(others.filter(|&place| is_printed(&all[place]))) {
        add_record(context, all, place, alignments);
    }
}

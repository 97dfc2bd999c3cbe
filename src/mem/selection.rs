//! Which of a read's regions get a record, and which are listed in the XA tags of those.

use super::alignment::{Alignment, role};
use super::chunk::Span;
use super::options::switch;
use super::ranking::{Ranked, Ranking};
use super::region::Setting;

fn alignment(ranked: &Ranked, role: u32) -> Alignment {
    let Ranked { region, runner_up, near_ties, alternate_score, parent, .. } = *ranked;
    let role = role | if parent.is_some() { role::SECONDARY } else { 0 };
    Alignment { region, role, runner_up, near_ties, alternate_score, cigar: Span::default() }
}

fn add_record(setting: &Setting, all: &[Ranked], place: usize, alignments: &mut Vec<Alignment>) {
    let rules = &setting.rules;
    alignments.push(alignment(&all[place], 0));
    if rules.has(switch::ALL_RECORDS) {
        return;
    }
    let least = f64::from(all[place].region.score) * f64::from(rules.listed_share);
    let listed =
        all.iter().filter(|other| other.overall_parent == Some(place) && f64::from(other.region.score) >= least);
    let [most, most_with_alternates] = rules.most_listed;
    let most = if listed.clone().any(|other| other.is_alternate) {
        most_with_alternates
    } else {
        most.min(most_with_alternates)
    };
    if listed.clone().count() <= most as usize {
        alignments.extend(listed.map(|other| alignment(other, role::LISTED)));
    }
}

/// Adds a read's alignments. `paired` is the place of the region that pairing chose.
pub fn select(setting: &Setting, ranking: &Ranking, paired: Option<usize>, alignments: &mut Vec<Alignment>) {
    let rules = &setting.rules;
    let all = &ranking.all;
    let is_printed = |ranked: &Ranked| {
        let is_close_to =
            |parent: usize| ranked.region.score as f32 >= all[parent].region.score as f32 * rules.kept_share;
        let shows_secondary = rules.has(switch::ALL_RECORDS) && !ranked.is_alternate;
        ranked.region.score >= rules.least_score
            && ranked.parent.is_none_or(|parent| shows_secondary && is_close_to(parent))
    };
    // Beside the choice of pairing, only the best ALT region is printed.
    let others =
        if paired.is_some() { ranking.on_assembly..all.len().min(ranking.on_assembly + 1) } else { 0..all.len() };
    for place in paired.into_iter().chain(others.filter(|&place| is_printed(&all[place]))) {
        add_record(setting, all, place, alignments);
    }
}

//! Spells haplotypes and junctions as the detours of a graph.

use super::alternatives::{Alternative, AlternativeKind};
use crate::formats::settings::Quirks;
use crate::sufsort::graph::{Backbone, Detour, DetourStep, GraphBuilder};

/// Whether each variant comes after the bases of the one before. The real builder also wants a base between two
/// deletions.
pub fn are_in_order(variants: impl Iterator<Item = Alternative> + Clone, quirks: Quirks) -> bool {
    variants.clone().zip(variants.skip(1)).all(|(one, next)| {
        let are_deletions = [one.kind, next.kind] == [AlternativeKind::Deletion; 2];
        one.end() + u64::from(are_deletions && quirks == Quirks::Kept) <= next.position
    })
}

/// A graph in the making, of the whole text or of a window. It takes positions in the whole text.
pub struct Speller<'a> {
    pub graph: GraphBuilder<'a>,
    text: Backbone<'a>,
    quirks: Quirks,
    steps: Vec<DetourStep>,
    /// The haplotypes that are left out because their variants clash, and those that have lost a variant to a quirk.
    pub clashing: u64,
    pub incomplete: u64,
}

impl<'a> Speller<'a> {
    pub fn new(text: Backbone<'a>, quirks: Quirks) -> Speller<'a> {
        Speller { graph: GraphBuilder::new(text), text, quirks, steps: Vec::new(), clashing: 0, incomplete: 0 }
    }

    pub fn add_junction(&mut self, junction: &Alternative) {
        self.graph.add(junction.position - self.text.start, &[], junction.end() - self.text.start);
    }

    fn copy_reference(&mut self, from: u64, to: u64) {
        let text = self.text;
        let positions = from - text.start..to - text.start;
        self.steps.extend(positions.map(|position| DetourStep {
            base: text.base(position),
            position,
            is_inserted: false,
        }));
    }

    /// Adds the path that spells the bases from `left` to `right` with `variants`, which lie within them. Gives the
    /// path and the position that it leads to.
    pub fn add_haplotype(
        &mut self,
        [left, right]: [u64; 2],
        variants: impl Iterator<Item = Alternative> + Clone,
    ) -> Option<(Detour, u64)> {
        if !are_in_order(variants.clone(), self.quirks) {
            self.clashing += 1;
            return None;
        }
        self.steps.clear();
        let (mut next, mut inserted_at) = (left, None);
        for variant in variants {
            // The real builder loses one of an insertion and a variant at the same base, at either end of the span.
            if self.quirks == Quirks::Kept && inserted_at == Some(variant.position) && [left, right].contains(&next) {
                self.incomplete += 1;
                if next == right {
                    break;
                }
                self.steps.clear();
            }
            self.copy_reference(next, variant.position);
            let position = variant.position - self.text.start;
            let is_inserted = variant.kind == AlternativeKind::Insertion;
            let count = if variant.kind == AlternativeKind::Deletion { 0 } else { variant.extent };
            let bases = (0..count).rev().map(|place| (variant.data >> (2 * place) & 3) as u8);
            self.steps.extend(bases.map(|base| DetourStep { base, position, is_inserted }));
            (next, inserted_at) = (variant.end(), is_inserted.then_some(variant.position));
        }
        // After an insertion before the last base, the path goes back to the reference's own.
        let end = if inserted_at == Some(right) { right } else { right + 1 };
        self.copy_reference(next, end);
        Some((self.graph.add(left - self.text.start, &self.steps, end - self.text.start), end))
    }
}

//! The pairs that one core takes at a time: their occurrences are located, paired, rescued and printed.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::insert_size::InsertSize;
use super::pairing::{Occurrence, Pairing};
use super::rescue;
use crate::align::hits::Hit;
use crate::records::block::Block;
use crate::samse::choice::Chosen;
use crate::samse::context::Context;
use crate::samse::placement::{self, Placement, listed_rows};
use crate::support::figures::{Count, Stage};

/// The flags of `bwa sampe`.
#[derive(Clone, Copy)]
pub struct PairOptions {
    pub max_insert: u64,
    pub max_occurrences: u64,
    pub paired_alternatives: i32,
    pub discordant_alternatives: i32,
    pub chimera_rate: f64,
    pub rescue: bool,
    pub estimate_insert: bool,
}

/// A slice of a batch, with each mate at its single-end place.
pub struct Slice {
    pub batch: Arc<[Chosen; 2]>,
    pub pairs: Range<usize>,
    pub placements: Vec<[Placement; 2]>,
    pub insert_size: InsertSize,
}

impl Slice {
    fn hits(&self, pair: usize) -> [&[Hit]; 2] {
        self.batch.each_ref().map(|mate| mate.hits.of(pair))
    }

    /// Whether a pair's occurrences are paired, and whether they may be listed.
    fn needs(&self, options: &PairOptions, pair: usize, placements: &[Placement; 2]) -> (bool, bool) {
        let both = placements.iter().all(Placement::is_mapped);
        let few = self
            .hits(pair)
            .iter()
            .all(|hits| hits.iter().map(Hit::occurrences).sum::<u64>() <= options.max_occurrences);
        (both && few, !both || few)
    }

    /// The rows of one mate that must be looked up. The only occurrence of a read is known already.
    fn rows(
        &self,
        options: &PairOptions,
        pair: usize,
        mate: usize,
        placements: &[Placement; 2],
    ) -> impl Iterator<Item = u64> {
        let hits = self.hits(pair)[mate];
        let (paired, listed) = self.needs(options, pair, placements);
        let limit = match hits {
            [hit] if hit.occurrences() == 1 => 0,
            _ if paired => i32::MAX,
            _ if listed && placements[mate].is_mapped() => options.paired_alternatives,
            _ => 0,
        };
        listed_rows(hits, limit)
    }

    /// Pairs the mates, whose rows start at `starts`, and lists their other sites.
    fn settle(
        &self,
        context: &Context,
        options: &PairOptions,
        pair: usize,
        starts: [&[u64]; 2],
        placements: &mut [Placement; 2],
        occurrences: &mut Vec<Occurrence>,
    ) {
        let genome = &context.genome;
        let hits = self.hits(pair);
        let reads = self.batch.each_ref().map(|mate| mate.reads.read(pair));
        let paired = self.needs(options, pair, placements).0;
        if paired {
            occurrences.clear();
            for (mate, Placement { site, .. }) in placements.iter().enumerate() {
                let numbers = hits[mate].iter().enumerate().flat_map(|(number, hit)| hit.rows().map(move |_| number));
                occurrences.extend(numbers.zip(starts[mate]).map(|(number, &start)| {
                    let (position, reverse) = genome.orient(start, reads[mate].length as i64 + i64::from(site.shift));
                    Occurrence::new(position, number, reverse, mate)
                }));
                occurrences
                    .extend(starts[mate].is_empty().then(|| Occurrence::new(site.position, 0, site.reverse, mate)));
            }
            let pairing = Pairing {
                insert_size: self.insert_size,
                max_insert: options.max_insert,
                mismatch_penalty: context.options.mismatch_penalty,
            };
            pairing.pair(&reads, hits, occurrences, placements);
        }
        for (mate, placement) in placements.iter_mut().enumerate() {
            let few = i64::from(placement.best + placement.second_best) - 1 <= options.discordant_alternatives.into();
            let limit = if paired && !placement.properly_paired && few {
                options.discordant_alternatives
            } else {
                options.paired_alternatives
            };
            if listed_rows(hits[mate], limit).next().is_some() {
                placement.alternatives = placement::alternatives(
                    genome,
                    hits[mate],
                    reads[mate].trimmed(),
                    starts[mate],
                    placement.site.position,
                );
            }
        }
        if let (InsertSize::Known(inserts), true) = (self.insert_size, options.rescue) {
            rescue::rescue(genome, &inserts, &reads, placements);
        }
    }

    pub fn records(mut self, context: &Context, options: &PairOptions) -> Result<Block> {
        let mut printer = context.printer();
        // So many rows are looked up at once, so that repeats do not decide the memory.
        let most_rows = context.block_bytes / 4;
        let mut occurrences = Vec::new();
        let mut waiting = self.pairs.clone().zip(std::mem::take(&mut self.placements)).peekable();
        while waiting.peek().is_some() {
            let mut rows = Vec::new();
            let mut group = Vec::new();
            while let Some((pair, placements)) = waiting.next_if(|_| rows.len() < most_rows) {
                let spans = [0, 1].map(|mate| {
                    let start = rows.len();
                    rows.extend(self.rows(options, pair, mate, &placements));
                    start..rows.len()
                });
                group.push((pair, placements, spans));
            }
            let starts = context.monitor.time(Stage::Locate, || context.genome.locate(&rows))?;
            context.monitor.add(Count::RowsLocated, rows.len() as u64);
            context.monitor.time(Stage::Pair, || {
                for (pair, placements, spans) in &mut group {
                    self.settle(
                        context,
                        options,
                        *pair,
                        spans.clone().map(|span| &starts[span]),
                        placements,
                        &mut occurrences,
                    );
                }
            });
            let print = |(pair, placements, _)| {
                printer.pair(self.batch.each_ref().map(|mate| mate.reads.read(pair)), placements)
            };
            context.monitor.time(Stage::Format, || group.into_iter().try_for_each(print))?;
        }
        context.monitor.time(Stage::Format, || printer.finish(&context.monitor))
    }
}

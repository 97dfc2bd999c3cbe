//! The pairs that one core takes at a time: their occurrences are located, paired, rescued and printed.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::insert_size::InsertEstimate;
use super::pairing::{MAX_HITS, MateOccurrence, PairFinder};
use super::rescue;
use crate::align::hits::Hit;
use crate::records::block::RecordBlock;
use crate::samse::choice::Chosen;
use crate::samse::context::AlnContext;
use crate::samse::placement::{self, Placement, listed_hits};
use crate::support::figures::{Count, Stage};
use crate::support::quote;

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
pub struct PairSlice {
    pub batch: Arc<[Chosen; 2]>,
    pub pairs: Range<usize>,
    pub placements: Vec<[Placement; 2]>,
    pub insert_size: InsertEstimate,
}

impl PairSlice {
    fn hits(&self, pair: usize) -> [&[Hit]; 2] {
        self.batch.each_ref().map(|mate| mate.hits.of(pair))
    }

    /// Whether a pair's occurrences are to be paired, and whether they may be listed in XA.
    fn needs(&self, options: &PairOptions, pair: usize, placements: &[Placement; 2]) -> (bool, bool) {
        let both = placements.iter().all(Placement::is_mapped);
        let few = self
            .hits(pair)
            .iter()
            .all(|hits| hits.iter().map(Hit::occurrences).sum::<u64>() <= options.max_occurrences);
        (both && few, !both || few)
    }

    /// The hits of one mate whose rows must be looked up. The only occurrence of a read is known already.
    fn to_locate(&self, options: &PairOptions, pair: usize, mate: usize, placements: &[Placement; 2]) -> &[Hit] {
        let hits = self.hits(pair)[mate];
        let (paired, listed) = self.needs(options, pair, placements);
        let limit = match hits {
            [hit] if hit.occurrences() == 1 => 0,
            _ if paired => i32::MAX,
            _ if listed && placements[mate].is_mapped() => options.paired_alternatives,
            _ => 0,
        };
        listed_hits(hits, limit)
    }

    /// Pairs the mates, whose rows start at `starts`, and lists their other sites.
    fn pair_and_rescue(
        &self,
        context: &AlnContext,
        options: &PairOptions,
        pair: usize,
        starts: [&[u64]; 2],
        placements: &mut [Placement; 2],
        pairing: &mut PairFinder,
    ) {
        let genome = &context.genome;
        let hits = self.hits(pair);
        let reads = self.batch.each_ref().map(|mate| mate.reads.read(pair));
        let paired = self.needs(options, pair, placements).0;
        if paired {
            let occurrences = &mut pairing.occurrences;
            occurrences.clear();
            for (mate, Placement { site, .. }) in placements.iter().enumerate() {
                let span = reads[mate].length as i64 + i64::from(site.shift);
                let mut starts = starts[mate];
                if starts.is_empty() {
                    occurrences.extend(MateOccurrence::new(site.position, 0, site.reverse, mate));
                }
                for (number, hit) in hits[mate].iter().enumerate() {
                    let own = starts.split_off(..hit.occurrences() as usize).unwrap_or_default();
                    let places = own.iter().map(|&start| genome.orient(start, span));
                    occurrences.extend(
                        places.filter_map(|(position, reverse)| MateOccurrence::new(position, number, reverse, mate)),
                    );
                }
            }
            pairing.pair(&reads, hits, placements);
        }
        for (mate, placement) in placements.iter_mut().enumerate() {
            let few = i64::from(placement.best + placement.second_best) - 1 <= options.discordant_alternatives.into();
            let limit = if paired && !placement.properly_paired && few {
                options.discordant_alternatives
            } else {
                options.paired_alternatives
            };
            if !listed_hits(hits[mate], limit).is_empty() {
                placement.alternatives = placement::alternatives(
                    genome,
                    hits[mate],
                    reads[mate].trimmed(),
                    starts[mate],
                    placement.site.position,
                );
            }
        }
        if let (InsertEstimate::Known(inserts), true) = (self.insert_size, options.rescue) {
            rescue::rescue(genome, &inserts, &reads, placements);
        }
    }

    pub fn records(mut self, context: &AlnContext, options: &PairOptions) -> Result<RecordBlock> {
        let mut printer = context.printer();
        // Rows are looked up in groups of this many, so that repeats do not decide the memory.
        let most_rows = context.block_bytes / 4;
        let mut pairing = PairFinder::new(self.insert_size, options.max_insert, context.options.mismatch_penalty);
        let mut waiting = self.pairs.clone().zip(std::mem::take(&mut self.placements)).peekable();
        while waiting.peek().is_some() {
            let mut rows = Vec::new();
            let mut group = Vec::new();
            while let Some((pair, placements)) = waiting.next_if(|_| rows.len() < most_rows) {
                ensure!(
                    self.hits(pair).iter().all(|hits| hits.len() <= MAX_HITS),
                    "the pair {} has more than the limit of {MAX_HITS} hits; search it without -N",
                    quote(self.batch[0].reads.read(pair).name)
                );
                let spans = [0, 1].map(|mate| {
                    let start = rows.len();
                    self.to_locate(options, pair, mate, &placements).iter().for_each(|hit| rows.extend(hit.rows()));
                    start..rows.len()
                });
                group.push((pair, placements, spans));
            }
            let starts = context.monitor.time(Stage::Locate, || context.genome.locate(&rows))?;
            context.monitor.add(Count::RowsLocated, rows.len() as u64);
            context.monitor.time(Stage::Pair, || {
                for (pair, placements, spans) in &mut group {
                    self.pair_and_rescue(
                        context,
                        options,
                        *pair,
                        spans.clone().map(|span| &starts[span]),
                        placements,
                        &mut pairing,
                    );
                }
            });
            context.monitor.time(Stage::Format, || {
                let mut group = group.into_iter();
                while let Some((pair, placements, _)) = group.next() {
                    let later = group.as_slice().get(4).into_iter().flat_map(|(_, placements, _)| placements);
                    later.for_each(|placement| context.genome.pac.prefetch(placement.site.position));
                    printer.pair(self.batch.each_ref().map(|mate| mate.reads.read(pair)), placements)?;
                }
                anyhow::Ok(())
            })?;
        }
        context.monitor.time(Stage::Format, || printer.finish(&context.monitor))
    }
}

//! Chaining and chain filtering, with the results of bwa's `mem_chain` and `mem_chain_flt`.
//!
//! A chain is a run of seeds that are colinear and near each other. Its weight is the number of bases that they cover.
//! The filter drops a chain if a much heavier one covers the same part of the read.

use std::cmp::Reverse;
use std::ops::Range;

use super::options::MemParameters;
use super::region::MemContext;
use super::sort::sort_as_bwa;
use super::tree::ChainTree;

/// An exact match of the read at one place in the reference: one occurrence of a `SeedMatch`.
#[derive(Clone, Copy)]
pub struct Seed {
    /// In the reference followed by its reverse complement.
    pub position: i64,
    pub query_start: i32,
    pub length: i32,
    /// Higher scores are extended first. This is the length, unless `filter_seeds` has scored the seed.
    pub score: i32,
    /// Later seeds of a chain have higher numbers. They break ties in the order of extension.
    pub number: u32,
}

impl Seed {
    #[inline(always)]
    pub fn end(&self) -> i64 {
        self.position + i64::from(self.length)
    }

    #[inline(always)]
    pub fn query_end(&self) -> i32 {
        self.query_start + self.length
    }
}

pub struct Chain {
    pub read: u32,
    pub contig: u32,
    /// The part of the reference that its extensions may reach. At first this is its whole contig, on its strand.
    pub bounds: Range<i64>,
    /// Among `Chains::seeds`.
    pub seeds: Range<usize>,
}

/// The kept chains of many reads, in the order in which they are extended.
#[derive(Default)]
pub struct Chains {
    pub chains: Vec<Chain>,
    pub seeds: Vec<Seed>,
}

impl Chains {
    /// If every seed is a chain of its own.
    pub const BYTES_PER_SEED: usize = size_of::<Chain>() + size_of::<Seed>();
}

/// Counts the bases that a chain's seeds cover, on the read or on the reference. The seeds come from left to right.
#[derive(Clone, Copy, Default)]
struct Coverage {
    bases: i64,
    reach: i64,
}

impl Coverage {
    fn add(&mut self, start: i64, length: i32) {
        let end = start + i64::from(length);
        self.bases += (end - start.max(self.reach)).max(0);
        self.reach = self.reach.max(end);
    }
}

/// A chain that can still take seeds.
struct OpenChain {
    first: Seed,
    last: Seed,
    contig: u32,
    bounds: Range<i64>,
    /// On the read and on the reference.
    coverage: [Coverage; 2],
}

impl OpenChain {
    fn append(&mut self, seed: Seed) {
        self.coverage[0].add(seed.query_start.into(), seed.length);
        self.coverage[1].add(seed.position, seed.length);
        self.last = seed;
    }

    /// Whether `seed`, which starts no earlier than the chain, lies within it and so adds nothing.
    fn covers(&self, seed: &Seed) -> bool {
        seed.query_end() <= self.last.query_end() && seed.end() <= self.last.end()
    }

    /// Whether `seed` follows the last seed within the band (`-w`) and within the longest gap (`-G`).
    fn can_take(&self, seed: &Seed, parameters: &MemParameters) -> bool {
        let on_read = i64::from(seed.query_start - self.last.query_start);
        let on_reference = seed.position - self.last.position;
        on_reference >= 0
            && (on_read - on_reference).abs() <= parameters.band.into()
            && on_read.max(on_reference) - i64::from(self.last.length) < parameters.max_chain_gap.into()
    }
}

/// What the filter decides about a chain.
#[derive(Clone, Copy, PartialEq)]
enum ChainVerdict {
    Dropped,
    /// A heavier chain shadows it, but it is still extended, so that MAPQ knows of a second-best alignment.
    Shadowed,
    /// No heavier chain shadows it.
    Unshadowed,
}

/// What the filter needs to know of a chain.
#[derive(Clone, Copy)]
struct WeighedChain {
    chain: u32,
    weight: i32,
    query: [i32; 2],
    is_alt: bool,
    verdict: ChainVerdict,
}

impl WeighedChain {
    /// Whether this chain covers much the same part of the read as a `lighter` one. A chain on an ALT contig never
    /// shadows one on the primary assembly.
    fn shadows(&self, lighter: &WeighedChain, parameters: &MemParameters) -> bool {
        (!self.is_alt || lighter.is_alt)
            && parameters
                .significant_overlap(self.query, lighter.query)
                .is_some_and(|shorter| shorter < parameters.max_chain_gap)
    }

    /// Whether this chain is so much heavier (`-D`) that it drops the `lighter` one if it shadows it.
    fn outweighs(&self, lighter: &WeighedChain, parameters: &MemParameters) -> bool {
        (lighter.weight as f32) < self.weight as f32 * parameters.drop_ratio
            && self.weight - lighter.weight >= 2 * parameters.min_seed_length
    }
}

/// Chains one read at a time, and keeps its buffers for the next.
#[derive(Default)]
pub struct ChainBuilder {
    tree: ChainTree,
    open_chains: Vec<OpenChain>,
    /// Every seed that is in a chain, with the number of the chain's next seed.
    links: Vec<(Seed, Option<u32>)>,
    candidates: Vec<WeighedChain>,
    /// The chains that no heavier one has dropped, heaviest first.
    kept: Vec<WeighedChain>,
    /// The places in `kept` of those that shadow no chain so far.
    shadowing_none: Vec<usize>,
}

impl ChainBuilder {
    /// Of one read, if every seed is a chain of its own.
    pub const BYTES_PER_SEED: usize = ChainTree::BYTES_PER_CHAIN
        + size_of::<OpenChain>()
        + size_of::<(Seed, Option<u32>)>()
        + 2 * size_of::<WeighedChain>()
        + size_of::<usize>();

    /// Appends `seed` to the nearest chain that starts at or before it, or starts a new chain. A seed that runs off its
    /// contig is dropped.
    fn add(&mut self, context: &MemContext, mut seed: Seed) {
        seed.number = self.links.len() as u32;
        // The seed starts after the chain does, so it is on the same contig and strand if it also ends within them.
        let nearest = self.tree.at_or_before(seed.position).map(|chain| &mut self.open_chains[chain as usize]);
        match nearest.filter(|chain| seed.end() <= chain.bounds.end) {
            Some(chain) if chain.covers(&seed) => return,
            Some(chain) if chain.can_take(&seed, &context.parameters) => {
                self.links[chain.last.number as usize].1 = Some(seed.number);
                chain.append(seed);
            }
            _ => {
                let (contig, bounds) = context.genome.contig_around(seed.position);
                if seed.end() > bounds.end {
                    return;
                }
                let mut chain =
                    OpenChain { first: seed, last: seed, contig: contig as u32, bounds, coverage: Default::default() };
                chain.append(seed);
                self.tree.insert(seed.position, self.open_chains.len() as u32);
                self.open_chains.push(chain);
            }
        }
        self.links.push((seed, None));
    }

    /// Decides each chain's verdict, from the heaviest on.
    ///
    /// The first chain that a kept chain shadows is extended even if it is dropped otherwise. bwa compares each chain
    /// with every kept one. Here it is enough to look at those that outweigh it, and at those that shadow none so far.
    fn filter(&mut self, parameters: &MemParameters) {
        let ChainBuilder { candidates, kept, shadowing_none, .. } = self;
        kept.clear();
        shadowing_none.clear();
        for own in candidates.iter_mut() {
            let mut heavy = kept.iter().take_while(|other| other.outweighs(own, parameters));
            let dropper = heavy.position(|other| other.shadows(own, parameters));
            let before = shadowing_none.len();
            shadowing_none.retain(|&place| {
                dropper.is_some_and(|dropper| place > dropper) || !kept[place].shadows(own, parameters)
            });
            own.verdict = match dropper {
                _ if shadowing_none.len() < before => ChainVerdict::Shadowed,
                Some(_) => ChainVerdict::Dropped,
                None if kept.iter().any(|other| other.shadows(own, parameters)) => ChainVerdict::Shadowed,
                None => ChainVerdict::Unshadowed,
            };
            if dropper.is_none() {
                shadowing_none.push(kept.len());
                kept.push(*own);
            }
        }
        let shadowed = candidates.iter_mut().filter(|candidate| candidate.verdict == ChainVerdict::Shadowed);
        shadowed
            .skip((parameters.max_shadowed_chains - 1).max(0) as usize)
            .for_each(|shadowed| shadowed.verdict = ChainVerdict::Dropped);
    }

    /// Adds the kept chains of a read to `output`. Its `seeds` must come in the order of their starts on the read.
    pub fn chain(&mut self, context: &MemContext, read: u32, seeds: impl Iterator<Item = Seed>, output: &mut Chains) {
        self.tree.clear();
        self.open_chains.clear();
        self.links.clear();
        seeds.for_each(|seed| self.add(context, seed));
        self.candidates.clear();
        self.tree.visit_in_order(|chain| {
            let OpenChain { first, last, contig, coverage, .. } = self.open_chains[chain as usize];
            let weight = coverage[0].bases.min(coverage[1].bases) as i32;
            if weight >= context.parameters.min_chain_weight {
                let query = [first.query_start, last.query_end()];
                let is_alt = context.alternates[contig as usize];
                self.candidates.push(WeighedChain { chain, weight, query, is_alt, verdict: ChainVerdict::Dropped });
            }
        });
        sort_as_bwa(&mut self.candidates, |candidate| Reverse(candidate.weight));
        self.filter(&context.parameters);
        for candidate in self.candidates.iter().filter(|candidate| candidate.verdict != ChainVerdict::Dropped) {
            let chain = &self.open_chains[candidate.chain as usize];
            let link = |number: u32| self.links[number as usize];
            let start = output.seeds.len();
            output
                .seeds
                .extend(std::iter::successors(Some(link(chain.first.number)), |own| own.1.map(link)).map(|own| own.0));
            let seeds = start..output.seeds.len();
            output.chains.push(Chain { read, contig: chain.contig, bounds: chain.bounds.clone(), seeds });
        }
    }
}

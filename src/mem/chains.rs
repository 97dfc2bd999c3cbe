//! Joins a read's seeds into chains, and keeps the chains that are worth extending.

use std::cmp::Reverse;
use std::ops::Range;

use super::options::Rules;
use super::region::Setting;
use super::sort::sort_as_bwa;
use super::tree::ChainTree;

/// One occurrence of a match.
#[derive(Clone, Copy)]
pub struct Seed {
    pub position: i64,
    pub query_start: i32,
    pub length: i32,
    pub score: i32,
    /// Later seeds of a chain have higher ones.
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
    /// Where its contig lies, on its strand.
    pub bounds: Range<i64>,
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

/// How many bases lie under a chain's seeds, on the read or on the reference.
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

struct Growing {
    first: Seed,
    last: Seed,
    contig: u32,
    bounds: Range<i64>,
    coverage: [Coverage; 2],
}

impl Growing {
    fn append(&mut self, seed: Seed) {
        self.coverage[0].add(seed.query_start.into(), seed.length);
        self.coverage[1].add(seed.position, seed.length);
        self.last = seed;
    }

    fn covers(&self, seed: &Seed) -> bool {
        seed.query_end() <= self.last.query_end() && seed.end() <= self.last.end()
    }

    fn can_take(&self, seed: &Seed, rules: &Rules) -> bool {
        let on_read = i64::from(seed.query_start - self.last.query_start);
        let on_reference = seed.position - self.last.position;
        on_reference >= 0
            && (on_read - on_reference).abs() <= rules.band.into()
            && on_read.max(on_reference) - i64::from(self.last.length) < rules.longest_chain_gap.into()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Dropped,
    /// It has a heavier rival.
    Weak,
    Unrivalled,
}

#[derive(Clone, Copy)]
struct Candidate {
    chain: u32,
    weight: i32,
    query: [i32; 2],
    is_alternate: bool,
    standing: Standing,
}

impl Candidate {
    fn shadows(&self, lighter: &Candidate, rules: &Rules) -> bool {
        (!self.is_alternate || lighter.is_alternate)
            && rules.rivalry(self.query, lighter.query).is_some_and(|shorter| shorter < rules.longest_chain_gap)
    }

    fn outweighs(&self, lighter: &Candidate, rules: &Rules) -> bool {
        (lighter.weight as f32) < self.weight as f32 * rules.kept_share
            && self.weight - lighter.weight >= 2 * rules.least_seed
    }
}

#[derive(Default)]
pub struct Chainer {
    tree: ChainTree,
    growing: Vec<Growing>,
    /// Each seed that is in a chain, with the number of the next one there.
    links: Vec<(Seed, Option<u32>)>,
    candidates: Vec<Candidate>,
    /// The candidates that no rival has dropped, and the places among them of those that shadow none so far.
    kept: Vec<Candidate>,
    lonely: Vec<usize>,
}

impl Chainer {
    /// Of one read, if every seed is a chain of its own.
    pub const BYTES_PER_SEED: usize = ChainTree::BYTES_PER_CHAIN
        + size_of::<Growing>()
        + size_of::<(Seed, Option<u32>)>()
        + 2 * size_of::<Candidate>()
        + size_of::<usize>();

    fn add(&mut self, setting: &Setting, mut seed: Seed) {
        seed.number = self.links.len() as u32;
        // It starts after the chain does, so it is on the same contig and strand if it ends within them.
        let nearest = self.tree.at_or_before(seed.position).map(|chain| &mut self.growing[chain as usize]);
        match nearest.filter(|chain| seed.end() <= chain.bounds.end) {
            Some(chain) if chain.covers(&seed) => return,
            Some(chain) if chain.can_take(&seed, &setting.rules) => {
                self.links[chain.last.number as usize].1 = Some(seed.number);
                chain.append(seed);
            }
            _ => {
                let (contig, bounds) = setting.genome.contig_around(seed.position);
                if seed.end() > bounds.end {
                    return;
                }
                let mut chain =
                    Growing { first: seed, last: seed, contig: contig as u32, bounds, coverage: Default::default() };
                chain.append(seed);
                self.tree.insert(seed.position, self.growing.len() as u32);
                self.growing.push(chain);
            }
        }
        self.links.push((seed, None));
    }

    /// Settles each candidate's standing, from the heaviest on. A kept chain also saves the first that it shadows.
    fn filter(&mut self, rules: &Rules) {
        let Chainer { candidates, kept, lonely, .. } = self;
        kept.clear();
        lonely.clear();
        for own in candidates.iter_mut() {
            let mut heavy = kept.iter().take_while(|other| other.outweighs(own, rules));
            let dropper = heavy.position(|other| other.shadows(own, rules));
            let before = lonely.len();
            lonely.retain(|&place| dropper.is_some_and(|dropper| place > dropper) || !kept[place].shadows(own, rules));
            own.standing = match dropper {
                _ if lonely.len() < before => Standing::Weak,
                Some(_) => Standing::Dropped,
                None if kept.iter().any(|other| other.shadows(own, rules)) => Standing::Weak,
                None => Standing::Unrivalled,
            };
            if dropper.is_none() {
                lonely.push(kept.len());
                kept.push(*own);
            }
        }
        let weak = candidates.iter_mut().filter(|candidate| candidate.standing == Standing::Weak);
        weak.skip((rules.most_weak_chains - 1).max(0) as usize).for_each(|weak| weak.standing = Standing::Dropped);
    }

    /// Adds the chains of a read, whose seeds come in order of their start on it.
    pub fn chain(&mut self, setting: &Setting, read: u32, seeds: impl Iterator<Item = Seed>, output: &mut Chains) {
        self.tree.clear();
        self.growing.clear();
        self.links.clear();
        seeds.for_each(|seed| self.add(setting, seed));
        self.candidates.clear();
        self.tree.visit_in_order(|chain| {
            let Growing { first, last, contig, coverage, .. } = self.growing[chain as usize];
            let weight = coverage[0].bases.min(coverage[1].bases) as i32;
            if weight >= setting.rules.least_chain_weight {
                let query = [first.query_start, last.query_end()];
                let is_alternate = setting.alternates[contig as usize];
                self.candidates.push(Candidate { chain, weight, query, is_alternate, standing: Standing::Dropped });
            }
        });
        sort_as_bwa(&mut self.candidates, |candidate| Reverse(candidate.weight));
        self.filter(&setting.rules);
        for candidate in self.candidates.iter().filter(|candidate| candidate.standing != Standing::Dropped) {
            let chain = &self.growing[candidate.chain as usize];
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

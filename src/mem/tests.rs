//! Each stage in very little memory, on either device, against the same stage in plenty on the CPU.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytemuck::{bytes_of, cast_slice};

use super::alignment::{Alignment, Finished};
use super::chunk::{Fragment, Lists, ReadChunk, Span};
use super::cores::{Groups, on_cores};
use super::cpu;
use super::estimate::UniqueHit;
use super::gpu::{GpuAligner, GpuReference, Tier};
use super::insert_size::{InsertSize, InsertSizes};
use super::options::{MemParameters, switch};
use super::region::{MemContext, Region};
use super::seeds::Seeder;
use crate::dp::scores::{Gap, Scoring};
use crate::fm::bi_interval::KmerTable;
use crate::fm::genome::Genome;
use crate::fm::gpu_index::GpuIndex;
use crate::fm::load::PlannedIndex;
use crate::formats::bwa::reader::IndexFiles;
use crate::seq::reads::{BatchSize, ReadOptions, Reader, Shard};
use crate::support::allowance::Allowance;
use crate::support::budget::Budget;
use crate::testing::*;

const PAIRS: u32 = 16;
const KMER_LENGTH: usize = 4;

/// bwa's defaults, with shorter seeds in some cases.
fn parameters(random: &mut Random, switches: u32) -> MemParameters {
    let gap = Gap { open: 6, extend: 1 };
    MemParameters {
        scoring: Scoring { matched: 1, mismatch: 4, deletion: gap, insertion: gap },
        min_seed_length: random.pick(&[19, 13]),
        reseed_length: 28,
        reseed_occurrences: 10,
        third_round_occurrences: 20,
        max_occurrences: 500,
        band: 100,
        max_chain_gap: 10_000,
        min_chain_weight: 0,
        max_shadowed_chains: 1 << 30,
        z_drop: 100,
        clip_penalties: [5, 5],
        unpaired_penalty: 17,
        max_rescues: 50,
        min_score: 30,
        max_xa_hits: [5, 200],
        mask_level: 0.5,
        drop_ratio: 0.5,
        xa_drop_ratio: 0.8,
        switches,
    }
}

/// Random pairs from a reference with many repeats.
struct RandomPairs {
    context: MemContext,
    sizes: InsertSizes,
    chunk: ReadChunk,
    _folder: tempfile::TempDir,
}

impl RandomPairs {
    /// From seed 2 on with `-a -P`, which gives an alignment for every copy of a repeat.
    fn new(seed: u64) -> RandomPairs {
        let random = &mut Random(seed);
        let switches = if seed < 2 { 0 } else { switch::ALL_RECORDS | switch::NO_PAIRING };
        let machine = machine(&Device::Cpu);
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("text");
        let repeat = random.codes(60);
        let copies = (0..100).flat_map(|_| mutate(random, &repeat, 2, Changes::WithIndels));
        let text = [copies.collect(), repeat_rich(random, 3000)].concat();
        std::fs::write(&prefix, format!(">text\n{}\n", letters(&text))).unwrap();
        run_on_cpu(&format!("index {}", prefix.display()));
        let mut fasta = String::new();
        for _ in 0..PAIRS {
            let insert = &text[random.below(7000)..][..250 + random.below(200)];
            for strand in [insert, &reverse_complement(insert)] {
                let (length, rate) = (random.pick(&[30, 45, 60]), random.pick(&[0, 20, 60]));
                fasta +=
                    &format!(">read\n{}\n", letters(&mutate(random, &strand[..length], rate, Changes::WithIndels)));
            }
        }
        let reader = Reader::new(input_in_chunks(fasta.as_bytes(), 1 << 20), ReadOptions::default(), &machine);
        let size = BatchSize { reads: 1000, bytes: 1 << 20, working_bytes: 0, in_flight: 1 };
        let reads = reader.unwrap().batches(size, Shard::ALL).next().unwrap().unwrap();
        let fragments = (0..PAIRS).map(|pair| Fragment { reads: [2 * pair, 2 * pair + 1], number: pair.into() });
        RandomPairs {
            context: MemContext {
                parameters: parameters(random, switches),
                genome: genome_at(&machine, &prefix),
                alternates: vec![false],
            },
            sizes: [None, Some(InsertSize::given(&[350.0, 50.0])), None, None],
            chunk: ReadChunk { reads, fragments: fragments.collect(), ..ReadChunk::default() },
            _folder: folder,
        }
    }

    /// Both stages, and their number of groups. If it `is_tight`, a group has only what the largest read or pair needs.
    fn on_cpu(&self, is_tight: bool) -> (Lists<Region>, Finished, usize) {
        let RandomPairs { context, sizes, chunk, .. } = self;
        let ranks = &context.genome.locator.index.host_ranks().unwrap()[0];
        let seeder =
            Seeder { parameters: &context.parameters, ranks, kmers: &KmerTable::new(ranks, KMER_LENGTH).unwrap() };
        let seed = &|reads: &[&[u8]]| seeder.find(reads);
        let host = &context.machine().host;
        let allowance = |bytes| Allowance::new(&Budget::new(Some(0)), bytes);
        // An empty allowance does no work, and tells what each item needs.
        let bytes_for = |groups: Groups| match is_tight {
            true => groups.too_large.iter().map(|item| item.1).fold(0, u64::max),
            false => 1 << 30,
        };
        let (reads, pairs): (Vec<_>, Vec<_>) = ((0..2 * PAIRS).collect(), (0..PAIRS).collect());
        let bytes = bytes_for(cpu::find(context, seed, chunk, &reads, &mut allowance(0)).unwrap().0);
        let mut found = Lists::empty(chunk.reads.len());
        let find = |reads: &[u32], _: &mut _| cpu::find(context, seed, chunk, reads, &mut allowance(bytes));
        let parts = on_cores(host, reads, &|_| 0, &find).unwrap();
        let mut groups = parts.len();
        parts.into_iter().for_each(|(reads, part)| found.absorb(reads.into_iter(), part));
        let mut finished = Finished::empty(chunk.reads.len(), chunk.fragments.len());
        let bytes = bytes_for(cpu::finish(context, sizes, chunk, &found, &pairs, &mut allowance(0)).0);
        let finish =
            |pairs: &[u32], _: &mut _| Ok(cpu::finish(context, sizes, chunk, &found, pairs, &mut allowance(bytes)));
        let parts = on_cores(host, pairs, &|_| 0, &finish).unwrap();
        groups += parts.len();
        parts.into_iter().for_each(|(pairs, part)| finished.absorb(chunk, &pairs, part));
        (found, finished, groups)
    }
}

fn regions_of(found: &Lists<Region>, read: u32) -> &[u32] {
    cast_slice(found.of(read))
}

/// All that is printed of a pair, without the places of its lists.
fn outcome_of(finished: &Finished, pair: u32) -> Vec<u32> {
    let mut words = cast_slice(&[finished.pairings[pair as usize]]).to_vec();
    for alignment in [2 * pair, 2 * pair + 1].into_iter().flat_map(|read| finished.alignments.of(read)) {
        words.extend(cast_slice::<_, u32>(&[Alignment { cigar: Span::default(), ..*alignment }]));
        words.extend(&finished.operations[alignment.cigar.range()]);
    }
    words
}

impl RandomPairs {
    /// The regions on the index's files as they are now, without loading the BWT.
    fn found_in_place(&self) -> anyhow::Result<Lists<Region>> {
        let MemContext { parameters, genome, alternates } = &self.context;
        let files = IndexFiles::glance(&genome.files().prefix)?;
        let index = PlannedIndex::in_place(&genome.locator.index.machine, files, Default::default())?;
        let ranks = &index.in_place.as_ref().unwrap()[0];
        let seeder = Seeder { parameters, ranks, kmers: &KmerTable::new(ranks, 2)? };
        let context =
            MemContext { parameters: *parameters, genome: Genome::load(&index)?, alternates: alternates.clone() };
        let (reads, allowance) = (Vec::from_iter(0..2 * PAIRS), &mut Allowance::new(&index.machine.host, 1 << 30));
        Ok(cpu::find(&context, &|reads| seeder.find(reads), &self.chunk, &reads, allowance)?.1.remove(0))
    }
}

#[test]
fn an_index_in_place_gives_the_same_regions_and_its_damage_no_panic() {
    let pairs = RandomPairs::new(1);
    let (found, (expected, ..)) = (pairs.found_in_place().unwrap(), pairs.on_cpu(false));
    (0..2 * PAIRS).for_each(|read| assert_eq!(regions_of(&found, read), regions_of(&expected, read)));
    let bwt = std::fs::File::options().write(true).open(pairs.context.genome.files().path("bwt")).unwrap();
    let random = &mut Random(1);
    let is_refused = |_: &u32| {
        let place = 40 + random.below(bwt.metadata().unwrap().len() as usize - 40);
        bwt.write_all_at(&[random.below(256) as u8], place as u64).unwrap();
        pairs.found_in_place().is_err()
    };
    assert!((0..30).filter(is_refused).count() > 0);
}

#[test]
fn small_groups_on_a_core_change_no_result() {
    let mut groups = 0;
    for seed in [0, 2] {
        let pairs = RandomPairs::new(seed);
        let (expected, expected_finished, usual_groups) = pairs.on_cpu(false);
        let (found, finished, small_groups) = pairs.on_cpu(true);
        (0..2 * PAIRS).for_each(|read| assert_eq!(regions_of(&found, read), regions_of(&expected, read)));
        (0..PAIRS).for_each(|pair| assert_eq!(outcome_of(&finished, pair), outcome_of(&expected_finished, pair)));
        groups += small_groups - usual_groups;
    }
    assert!(groups > 2, "{groups}");
}

/// With room for a few ordinary reads, the kernels run out of each kind of memory.
#[test]
#[ignore = "needs a GPU"]
fn crowded_launches_change_no_result() {
    let (mut retried, mut stored) = ([0, 0], 0);
    for seed in 0..4 {
        let pairs = RandomPairs::new(seed);
        let RandomPairs { context: MemContext { parameters, genome, alternates }, sizes, chunk, .. } = &pairs;
        let (expected, expected_finished, _) = pairs.on_cpu(false);
        let index = GpuIndex::load(&first_gpu(), &genome.files().bwts().unwrap(), &genome.locator.samples).unwrap();
        let reference = GpuReference::load(&Arc::new(index), &genome.annotations, alternates, &genome.pac, KMER_LENGTH);
        // The first MiB is the table of insert sizes.
        let bytes = (1 << 20) + (400_000 << seed);
        // The store has room for none of the launches, for the first few, or for all.
        let bytes = [bytes, [40_000, 10 << 20, 0, 10 << 20][seed as usize]];
        let gpu =
            GpuAligner::with_workspaces(&[reference.unwrap().into()], *parameters, &silent().into(), 1, bytes).unwrap();
        let mut found = gpu.find(chunk).unwrap();
        let fetched = found.is_on_gpu().then(|| gpu.fetch(&found).unwrap());
        stored += usize::from(fetched.is_some());
        for read in (0..2 * PAIRS).filter(|&read| found.tiers[read as usize] != Tier::Cpu) {
            let lists = fetched.as_ref().unwrap_or(&found.lists);
            assert_eq!(regions_of(lists, read), regions_of(&expected, read), "seed {seed}, read {read}");
            let hit = UniqueHit::among(parameters, expected.of(read));
            assert_eq!(bytes_of(&found.hits[read as usize]), bytes_of(&hit), "seed {seed}, read {read}");
        }
        if !found.is_on_gpu() {
            found.lists = expected;
        }
        let (finished, pair_tiers) = gpu.finish(sizes, chunk, &found).unwrap();
        for pair in (0..PAIRS).filter(|&pair| pair_tiers[pair as usize] != Tier::Cpu) {
            assert_eq!(outcome_of(&finished, pair), outcome_of(&expected_finished, pair), "seed {seed}, pair {pair}");
        }
        for (count, tiers) in retried.iter_mut().zip([found.tiers, pair_tiers]) {
            *count += tiers.into_iter().filter(|&tier| tier == Tier::Later).count();
        }
    }
    assert!(retried.iter().all(|&count| count > 5) && (1..4).contains(&stored), "{retried:?} {stored}");
}

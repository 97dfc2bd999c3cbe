//! The declarations of the kernels in kernels/mem, and of the structs that only they use. The fields are described
//! there.

use bytemuck::{Pod, Zeroable};

use crate::fm::gpu_index::{RanksView, SamplesView};
use crate::gpu::watchdog::Deadline;
use crate::gpu::{Grid, Pointer, kernel_module, shared_struct};
use crate::mem::alignment::{Alignment, Pairing};
use crate::mem::chunk::{Fragment, Span};
use crate::mem::estimate::UniqueHit;
use crate::mem::options::MemParameters;
use crate::mem::region::Region;
#[cfg(test)]
use crate::mem::{alignment::outcome, alignment::role, chunk::NO_MATE, options::switch};

/// Blocks are small, so that a slow read keeps little of a multiprocessor from other work.
const MEM_THREADS: u64 = 64;
/// A read's class is the bit length of its number of seeds. Reads of one class are chained side by side.
pub const CLASSES: usize = 20;
/// From this class on, a read is chained by a whole warp.
pub const LONE_CLASS: usize = 9;
/// If no read of a launch can score more than this, scores fit in a byte and a single thread extends each seed.
pub const PACKED_SCORE: usize = 255;
/// The extensions that one block puts in order of their size.
pub const ORDERED_JOBS: u64 = 8192;
/// The working memory of one seed, from chaining to extension.
pub const SLOT_BYTES: usize = 192;

/// Why a kernel gave a read up.
pub mod failure {
    /// The launch ran out of memory or time, so the read may succeed beside fewer others.
    pub const CROWDED: u8 = 1;
    /// Only the CPU can align the read.
    pub const FOR_CPU: u8 = 2;
}

pub fn a_thread_each(items: u64) -> Grid {
    Grid { blocks: items.div_ceil(MEM_THREADS), threads: MEM_THREADS, shared_bytes: 0 }
}

pub fn a_warp_each(items: u64) -> Grid {
    a_thread_each(items * crate::gpu::interface::WARP)
}

shared_struct! {
    pub struct ReferenceView = "ReferenceView" {
        pub pac: Pointer<u8>,
        pub offsets: Pointer<i64>,
        pub alternates: Pointer<u8>,
        pub length: i64,
        pub contigs: u64,
    }

    pub struct KmerInterval = "ulonglong2" {
        low: u64 = x,
        high: u64 = y,
    }

    pub struct KmerTableView = "KmerTable" {
        pub rows: Pointer<KmerInterval>,
        pub length: u64,
    }

    #[derive(Pod, Zeroable)]
    pub struct LaunchCounters = "LaunchCounters" {
        pub arena: u64,
        pub slots: u64,
        pub jobs: u64,
        pub regions: u64,
        pub alignments: u64,
        pub operations: u64,
        pub classes: [u32; CLASSES],
    }

    pub struct MemLaunch = "MemLaunch" {
        pub parameters: MemParameters,
        pub count: u32,
        pub strands: ReferenceView,
        pub codes: Pointer<u8>,
        pub reads: Pointer<Span>,
        pub failures: Pointer<u8>,
        pub counters: Pointer<LaunchCounters>,
        pub arena: Pointer<u8>,
        pub arena_bytes: u64,
        pub deadline: Deadline,
    }

    pub struct GpuSeedMatch = "SeedMatch" {
        row: u64,
        count: u64,
        start: i32,
        end: i32,
    }

    pub struct ReadState = "ReadState" {
        matches: Pointer<GpuSeedMatch>,
        match_count: u32,
        first_slot: u32,
        slots: u32,
        chains: u32,
        repeat_fraction: f32,
        min_filter_score: i32,
    }

    pub struct ChainTask = "ChainTask" {
        read: u32,
        chain: u32,
    }

    pub struct SeedSlots = "SeedSlots" {
        pub states: Pointer<ReadState>,
        pub listed: Pointer<u32>,
        pub rows: Pointer<u64>,
        pub jobs: Pointer<ChainTask>,
        pub memory: Pointer<u8>,
        pub capacity: u64,
    }

    pub struct RegionLists = "RegionLists" {
        pub regions: Pointer<Region>,
        pub spans: Pointer<Span>,
        pub hits: Pointer<UniqueHit>,
        pub capacity: u64,
    }

    #[derive(Default)]
    pub struct SizeTables = "InsertSizes" {
        pub bonuses: [Pointer<f64>; 4],
        pub least: [i32; 4],
        pub most: [i32; 4],
        pub in_use: u32,
    }

    pub struct KeyedIndex = "KeyedIndex" {
        high: u64,
        low: u32,
        index: u32,
    }

    pub struct RegionList = "RegionList" {
        regions: Pointer<Region>,
        order: Pointer<KeyedIndex>,
        count: u64,
    }

    pub struct FoundRegions = "FoundRegions" {
        pub regions: Pointer<Region>,
        pub spans: Pointer<Span>,
        pub mates: Pointer<u32>,
        pub lists: Pointer<RegionList>,
    }

    pub struct RescuePlans = "RescuePlans" {
        pub attempts: Pointer<u64>,
        pub planned: Pointer<u64>,
        pub capacity: u64,
    }

    pub struct ChosenAlignments = "ChosenAlignments" {
        pub alignments: Pointer<Alignment>,
        pub spans: Pointer<Span>,
        pub pairings: Pointer<Pairing>,
        pub capacity: u64,
    }
}

kernel_module! {
    pub mod mem_seeds = "mem/seeds" {
        const "MEM_THREADS" = MEM_THREADS;
        const "SLOT_BYTES" = SLOT_BYTES;
        const "AMBIGUOUS" = crate::seq::AMBIGUOUS;
        const "CROWDED" = failure::CROWDED;
        const "LONE_CLASS" = LONE_CLASS;
        const "FOR_CPU" = failure::FOR_CPU;
        fn list_kmers(index: RanksView, kmers: KmerTableView, first: u64, end: u64);
        fn seed_reads(index: RanksView, launch: MemLaunch, slots: SeedSlots, kmers: KmerTableView, min_filter_scores: Pointer<i32>);
        fn locate_seeds(index: RanksView, samples: SamplesView, rows: Pointer<u64>, count: u64);
    }
}

kernel_module! {
    pub mod mem_chains = "mem/chains" {
        fn chain_reads(launch: MemLaunch, slots: SeedSlots);
    }
}

kernel_module! {
    pub mod mem_regions = "mem/regions" {
        const "FLANK" = crate::mem::extension::FLANK;
        const "TRUSTED_LENGTH" = crate::mem::extension::TRUSTED_LENGTH;
        const "PACKED_SCORE" = PACKED_SCORE;
        const "ORDERED_JOBS" = ORDERED_JOBS;
        fn order_jobs(launch: MemLaunch, slots: SeedSlots, count: u64);
        fn extend_by_warps(launch: MemLaunch, slots: SeedSlots, count: u64);
        fn extend_by_threads(launch: MemLaunch, slots: SeedSlots, count: u64);
        fn find_regions(launch: MemLaunch, slots: SeedSlots, output: RegionLists);
    }
}

kernel_module! {
    pub mod mem_rescue = "mem/rescue" {
        const "NO_MATE" = NO_MATE;
        const "NO_RESCUE" = switch::NO_RESCUE;
        fn plan_rescues(launch: MemLaunch, sizes: SizeTables, input: FoundRegions, plans: RescuePlans);
        fn search_windows(launch: MemLaunch, plans: RescuePlans, count: u64);
        fn rescue_reads(launch: MemLaunch, sizes: SizeTables, input: FoundRegions, plans: RescuePlans);
    }
}

kernel_module! {
    pub mod mem_choice = "mem/choice" {
        const "NO_PAIRING" = switch::NO_PAIRING;
        const "ALL_RECORDS" = switch::ALL_RECORDS;
        const "FIVE_PRIME_FIRST" = switch::FIVE_PRIME_FIRST;
        const "SECONDARY" = role::SECONDARY;
        const "LISTED" = role::LISTED;
        const "SEPARATE" = outcome::SEPARATE;
        const "SEPARATE_BUT_PROPER" = outcome::SEPARATE_BUT_PROPER;
        const "BETTER_APART" = outcome::BETTER_APART;
        const "PAIRED" = outcome::PAIRED;
        fn choose_alignments(launch: MemLaunch, sizes: SizeTables, input: FoundRegions, fragments: Pointer<Fragment>, count: u64, output: ChosenAlignments);
    }
}

kernel_module! {
    pub mod mem_trace = "mem/trace" {
        fn trace_alignments(launch: MemLaunch, alignments: Pointer<Alignment>, count: u64, operations: Pointer<u32>, capacity: u64);
    }
}

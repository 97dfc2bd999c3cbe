//! The kernels of `mem`, and the structs that only they take.

use bytemuck::{Pod, Zeroable};

use crate::fm::gpu_index::{RanksView, SamplesView};
use crate::gpu::watchdog::Deadline;
use crate::gpu::{Grid, Pointer, kernel_module, shared_struct};
use crate::mem::alignment::{Alignment, Pairing};
use crate::mem::chunk::{Fragment, Span};
use crate::mem::options::Rules;
use crate::mem::region::Region;
#[cfg(test)]
use crate::mem::{alignment::outcome, alignment::role, chunk::NO_MATE, options::switch};

/// Blocks are small, so that a slow read keeps little of a multiprocessor to itself.
const MEM_THREADS: u64 = 64;
pub const CLASSES: usize = 20;
pub const LONE_CLASS: usize = 9;
/// A thread extends the seeds of reads that score no more than this.
pub const PACKED_SCORE: usize = 255;
pub const SLOT_BYTES: usize = 192;

/// Why a read was given up.
pub mod failure {
    pub const NO_ROOM: u8 = 1;
    pub const UNFIT: u8 = 2;
}

pub fn a_thread_each(items: u64) -> Grid {
    Grid { blocks: items.div_ceil(MEM_THREADS), threads: MEM_THREADS, shared_bytes: 0 }
}

pub fn a_warp_each(items: u64) -> Grid {
    a_thread_each(items * crate::gpu::interface::WARP)
}

shared_struct! {
    pub struct Strands = "Strands" {
        pub pac: Pointer<u8>,
        pub offsets: Pointer<i64>,
        pub alternates: Pointer<u8>,
        pub length: i64,
        pub contigs: u64,
    }

    pub struct WordRows = "ulonglong2" {
        low: u64 = x,
        high: u64 = y,
    }

    pub struct Words = "WordTable" {
        pub rows: Pointer<WordRows>,
        pub length: u64,
    }

    #[derive(Pod, Zeroable)]
    pub struct Counters = "Counters" {
        arena: u64,
        pub slots: u64,
        pub jobs: u64,
        pub regions: u64,
        pub alignments: u64,
        pub operations: u64,
        pub classes: [u32; CLASSES],
    }

    pub struct Launch = "Launch" {
        pub rules: Rules,
        pub count: u32,
        pub strands: Strands,
        pub codes: Pointer<u8>,
        pub reads: Pointer<Span>,
        pub failures: Pointer<u8>,
        pub counters: Pointer<Counters>,
        pub arena: Pointer<u8>,
        pub arena_bytes: u64,
        pub deadline: Deadline,
    }

    pub struct Match = "Match" {
        row: u64,
        count: u64,
        start: i32,
        end: i32,
    }

    pub struct ReadState = "ReadState" {
        matches: Pointer<Match>,
        match_count: u32,
        first_slot: u32,
        slots: u32,
        chains: u32,
        repeat_share: f32,
        least_flanked_score: i32,
    }

    pub struct Job = "Job" {
        read: u32,
        chain: u32,
    }

    pub struct Slots = "Slots" {
        pub states: Pointer<ReadState>,
        pub listed: Pointer<u32>,
        pub rows: Pointer<u64>,
        pub jobs: Pointer<Job>,
        pub memory: Pointer<u8>,
        pub capacity: u64,
    }

    pub struct RegionLists = "RegionLists" {
        pub regions: Pointer<Region>,
        pub spans: Pointer<Span>,
        pub capacity: u64,
    }

    #[derive(Default)]
    pub struct SizeTables = "InsertSizes" {
        pub bonuses: [Pointer<f64>; 4],
        pub least: [i32; 4],
        pub most: [i32; 4],
        pub in_use: u32,
    }

    pub struct Entry = "Entry" {
        high: u64,
        low: u32,
        index: u32,
    }

    pub struct RegionList = "RegionList" {
        regions: Pointer<Region>,
        order: Pointer<Entry>,
        count: u64,
    }

    pub struct Found = "Found" {
        pub regions: Pointer<Region>,
        pub spans: Pointer<Span>,
        pub mates: Pointer<u32>,
        pub lists: Pointer<RegionList>,
    }

    pub struct Choices = "Choices" {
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
        const "NO_ROOM" = failure::NO_ROOM;
        const "LONE_CLASS" = LONE_CLASS;
        const "UNFIT" = failure::UNFIT;
        fn list_words(index: RanksView, words: Words, first: u64, end: u64);
        fn seed_reads(index: RanksView, launch: Launch, slots: Slots, words: Words, least_flanked_scores: Pointer<i32>);
        fn locate_seeds(index: RanksView, samples: SamplesView, rows: Pointer<u64>, count: u64);
    }
}

kernel_module! {
    pub mod mem_chains = "mem/chains" {
        fn chain_reads(launch: Launch, slots: Slots);
    }
}

kernel_module! {
    pub mod mem_regions = "mem/regions" {
        const "FLANK" = crate::mem::extension::FLANK;
        const "TRUSTED_LENGTH" = crate::mem::extension::TRUSTED_LENGTH;
        const "PACKED_SCORE" = PACKED_SCORE;
        fn extend_by_warps(launch: Launch, slots: Slots, count: u64);
        fn extend_by_threads(launch: Launch, slots: Slots, count: u64);
        fn find_regions(launch: Launch, slots: Slots, output: RegionLists);
    }
}

kernel_module! {
    pub mod mem_rescue = "mem/rescue" {
        const "NO_MATE" = NO_MATE;
        const "NO_RESCUE" = switch::NO_RESCUE;
        fn rescue_reads(launch: Launch, sizes: SizeTables, input: Found);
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
        fn choose_alignments(launch: Launch, sizes: SizeTables, input: Found, fragments: Pointer<Fragment>, count: u64, output: Choices);
    }
}

kernel_module! {
    pub mod mem_trace = "mem/trace" {
        fn trace_alignments(launch: Launch, alignments: Pointer<Alignment>, count: u64, operations: Pointer<u32>, capacity: u64);
    }
}

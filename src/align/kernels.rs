//! The declarations of the kernels in kernels/align, and of the structs that they take. The fields are described there.

use bytemuck::{Pod, Zeroable};

use super::hits::{Ending, Hit};
use super::rules::SearchRules;
use crate::fm::gpu_index::RanksView;
use crate::gpu::watchdog::Deadline;
use crate::gpu::{Pointer, kernel_module, shared_struct};

pub const WARPS_PER_MULTIPROCESSOR: u64 = 20;
pub const TEAM_WARPS: u64 = 10;
pub const TEAM_SHARED_BYTES: u64 = 12_000;
pub const PAGE_NODES: usize = 256;
pub const SLAB_PAGES: usize = 16;
const MAX_BRANCHINGS: usize = 3072;

/// The places of a launch's counters.
pub mod counter {
    pub const TASKS_STARTED: usize = 0;
    pub const HITS_STORED: usize = 1;
    pub const HEAVY_TASKS_STARTED: usize = 4;
    pub const COUNT: usize = HEAVY_TASKS_STARTED + 1;
}

/// The values of `ReadOutcome::status` that the host tells apart.
pub mod status {
    pub const PENDING: u32 = 0;
    pub const FINISHED: u32 = 1;
    pub const CUT_SHORT: u32 = 2;
    pub const OUT_OF_PAGES: u32 = 3;
    pub const RULED_OUT: u32 = 5;
    pub const OUT_OF_TIME: u32 = 6;
    pub const SOLE_HIT: u32 = 7;
}

shared_struct! {
    #[derive(Pod, Zeroable)]
    pub struct ReadTask = "ReadTask" {
        pub bases: u32,
        pub widths: u32,
        pub length: u16,
        pub max_diff: u16,
    }

    #[derive(Pod, Zeroable)]
    pub struct ReadOutcome = "ReadOutcome" {
        pub status: u32,
        pub first_hit: u32,
        pub hits: u32,
    }

    pub struct PackedWidth = "PackedWidth" {
        bits: u64,
    }

    /// An entry of a stack, or a hit, as `Node::packed` in kernels/align/types.cuh stores it.
    #[derive(Pod, Zeroable)]
    pub struct PackedNode = "uint4" {
        low: u32 = x,
        high: u32 = y,
        upper: u32 = z,
        edits: u32 = w,
    }

    pub struct BranchingChildren = "uint2" {
        places: u32 = x,
        children: u32 = y,
    }

    pub struct Scratch = "Scratch<1>" {
        branchings: [PackedNode; MAX_BRANCHINGS],
        children: [BranchingChildren; MAX_BRANCHINGS],
        found: [PackedNode; PAGE_NODES],
    }

    pub struct PagePool = "PagePool" {
        pub entries: Pointer<PackedNode>,
        pub page_links: Pointer<u32>,
        pub slab_links: Pointer<u32>,
        pub taken: Pointer<u32>,
        pub borrowed: Pointer<i32>,
        pub slabs: u64,
        pub may_grow: u64,
    }

    #[derive(PartialEq)]
    pub struct Targets = "Targets" {
        pub open: u32,
        pub extension: u32,
        pub matched: u32,
        pub single_steps: u32,
    }

    pub struct SearchBatch = "SearchBatch" {
        pub index: RanksView,
        pub pool: PagePool,
        pub tasks: Pointer<ReadTask>,
        pub task_count: u64,
        pub bases: Pointer<u8>,
        pub widths: Pointer<PackedWidth>,
        pub scratch: Pointer<Scratch>,
        pub warp_hits: Pointer<PackedNode>,
        pub warp_hit_capacity: u64,
        pub hits: Pointer<PackedNode>,
        pub hit_capacity: u64,
        pub outcomes: Pointer<ReadOutcome>,
        pub counters: Pointer<u64>,
        pub heavy_tasks: Pointer<u32>,
        pub rounds_before_team: u64,
        pub scores: u64,
        pub deadline: Deadline,
        pub rules: SearchRules,
        pub targets: Targets,
    }
}

kernel_module! {
    pub mod bounds = "align/bounds" {
        fn prepare_reads(
            index: RanksView, rules: SearchRules, tasks: Pointer<ReadTask>, count: u64, bases: Pointer<u8>,
            widths: Pointer<PackedWidth>, outcomes: Pointer<ReadOutcome>, hits: Pointer<PackedNode>, hit_count: Pointer<u64>,
        );
    }
}

kernel_module! {
    pub mod search = "align/search" {
        const "WARPS_PER_MULTIPROCESSOR" = WARPS_PER_MULTIPROCESSOR;
        const "TEAM_WARPS" = TEAM_WARPS;
        const "TEAM_SHARED_BYTES" = TEAM_SHARED_BYTES;
        const "TASKS_STARTED" = counter::TASKS_STARTED;
        const "HITS_STORED" = counter::HITS_STORED;
        const "HEAVY_TASKS_STARTED" = counter::HEAVY_TASKS_STARTED;
        const "PAGE_ENTRIES" = PAGE_NODES;
        const "SLAB_PAGES" = SLAB_PAGES;
        const "PENDING" = status::PENDING;
        const "FINISHED" = status::FINISHED;
        const "CUT_SHORT" = status::CUT_SHORT;
        const "OUT_OF_PAGES" = status::OUT_OF_PAGES;
        const "RULED_OUT" = status::RULED_OUT;
        const "OUT_OF_TIME" = status::OUT_OF_TIME;
        const "SOLE_HIT" = status::SOLE_HIT;
        const "Edits::OPEN" = 1 << OPENS_SHIFT;
        const "Edits::EXTENSION" = 1 << EXTENSIONS_SHIFT;
        const "Edits::INSERTED" = 1 << INSERTIONS_SHIFT;
        const "Edits::ROOT" = ROOT;
        const "filter::LONGEST_READ" = crate::align::filter::LONGEST_READ;
        const "filter::MOST_PIECES" = crate::align::filter::MOST_PIECES;
        const "filter::MOST_SPARE" = crate::align::filter::MOST_SPARE;
        const "filter::MOST_STEPS" = crate::align::filter::MOST_STEPS;
        fn search_reads(batch: SearchBatch);
        fn search_usual_reads(batch: SearchBatch);
        fn search_heavy_reads(batch: SearchBatch);
    }
}

impl ReadOutcome {
    /// `None` if the read must be searched again.
    pub fn ending(&self) -> Option<Ending> {
        match self.status {
            status::FINISHED | status::SOLE_HIT => Some(Ending::Whole),
            status::CUT_SHORT => Some(Ending::CutShort),
            status::RULED_OUT => Some(Ending::RuledOut),
            _ => None,
        }
    }
}

/// The fields of a node's edits. The lowest eight bits count its mismatches.
const OPENS_SHIFT: u32 = 8;
const EXTENSIONS_SHIFT: u32 = 14;
const INSERTIONS_SHIFT: u32 = 20;
const ROOT: u32 = 1 << 29;
/// The most opens, and the most extensions, that a node holds.
pub const MAX_GAPS: u32 = 63;

impl PackedNode {
    pub fn to_hit(self, rules: &SearchRules) -> Hit {
        let mismatches = self.edits & 255;
        let opens = self.edits >> OPENS_SHIFT & MAX_GAPS;
        let extensions = self.edits >> EXTENSIONS_SHIFT & MAX_GAPS;
        let insertions = self.edits >> INSERTIONS_SHIFT & 127;
        Hit {
            low: u64::from(self.upper & 255) << 32 | u64::from(self.low),
            high: u64::from(self.upper >> 8 & 255) << 32 | u64::from(self.high),
            score: rules.score(mismatches as i32, opens as i32, extensions as i32),
            mismatches: mismatches as u8,
            opens: opens as u8,
            extensions: extensions as u8,
            in_second_bwt: rules.roots == 2 && self.edits & ROOT == 0,
            insertions: insertions as u16,
            deletions: (opens + extensions - insertions) as u16,
            padding: 0,
        }
    }
}

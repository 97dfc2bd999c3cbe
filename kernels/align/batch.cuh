// What a launch of the search is given, and the memory that its blocks work in.
#pragma once
#include "align/filter.cuh"
#include "align/pages.cuh"
#include "align/types.cuh"
#include "fm/index.cuh"
#include "gpu/watchdog.cuh"

// A branching is a node of a path that has children to store. A window starts no new path once it has ENOUGH_BRANCHINGS
// for each warp. If it passes MAX_BRANCHINGS, it is walked again with fewer lanes. A single path always fits, because
// the host sends no read of over 2,048 bases.
constexpr u32 ENOUGH_BRANCHINGS = 768, MAX_BRANCHINGS = 3072;
constexpr u32 MAX_PUSH_PAGES = MAX_BRANCHINGS * 9 / PAGE_ENTRIES + 6;
constexpr u32 WARPS_PER_MULTIPROCESSOR = 20, TEAM_WARPS = 10;

// What the walk of a window leaves in global memory, for so many warps: the branchings, and the hit of each path.
template <u32 WARPS>
struct Scratch {
  uint4 branchings[WARPS * MAX_BRANCHINGS];
  uint2 children[WARPS * MAX_BRANCHINGS];  // x: the children's places among the path's pushes; y: their mask and the path
  uint4 found[WARPS * PAGE_ENTRIES];
};

// A child mask has a bit for the insertion, one for the match, and one for each symbol's deletion and mismatch. The
// first two of these constants are bits, and the others are shifts.
constexpr u32 CHILD_INSERTION = 1, CHILD_MATCH = 2, CHILD_DELETIONS = 4, CHILD_MISMATCHES = 8, PATH_SHIFT = 12;
constexpr u32 CHILD_GAPS = CHILD_INSERTION | 15 << CHILD_DELETIONS;

// A path's push counts are one word, with so many bits for the children that it stores at each of the three targets.
constexpr u32 PUSH_COUNT_BITS = 21;

INLINE u32 pushes_to(u64 push_count, u32 target) { return push_count >> PUSH_COUNT_BITS * target & ((1 << PUSH_COUNT_BITS) - 1); }

// A path's summary has the number of all its children, stored or not, in its low 16 bits. Above these are the number
// that its last node has, and two flags: it ended in a hit, and it never looked for a difference.
constexpr u32 SUMMARY_HIT = 1 << 24, SUMMARY_LEAF = 1 << 25;

// An inclusive prefix sum over the lanes.
template <class Number>
INLINE Number sum_through_lane(Number sum) {
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    Number other = __shfl_up_sync(ALL_LANES, sum, distance);
    if (lane() >= distance) sum += other;
  }
  return sum;
}

// A path's children go to at most three stacks, its targets: those of its score plus the penalty of a mismatch (0), of
// a gap open (1) and of an extension (2). Kinds of child with equal penalties share the first such target.
struct Targets {
  u32 open, extension, matched;
  // With a penalty of zero a child can have its parent's score, and paths are no longer independent. A window is then
  // one step of one path, and the matching child is pushed like any other.
  u32 single_steps;
};

enum Counter { TASKS_STARTED, HITS_STORED, READS_OUT_OF_PAGES, HEAVY_TASKS, HEAVY_TASKS_STARTED };

struct SearchBatch {
  FmIndex index;
  PagePool pool;
  const ReadTask *tasks;
  u64 task_count;
  const u8 *bases;
  PackedWidth *widths;
  Scratch<1> *scratch;
  uint4 *warp_hits;
  u64 warp_hit_capacity;
  uint4 *hits;
  u64 hit_capacity;
  ReadOutcome *outcomes;
  u64 *counters;  // see `Counter`
  u32 *heavy_tasks;
  // The rounds of look-ups after which a warp leaves its read to a team.
  u64 rounds_before_team;
  u64 scores;  // the number of stacks
  Deadline deadline;
  SearchRules rules;
  Targets targets;
};

// The part of a search's state that walking and pushing need. A team's leader copies it to the other warps.
struct WalkState {
  ReadTask task;
  // `max_diff` as hits have lowered it, the guessed score of the first hit and the `max_diff` that would follow it, the
  // score of the current stack, and the highest score that is stored.
  int max_diff, guess, guessed_max_diff, score, last_score;
  u32 hits, branchings;
  // The entries in the window's top page and in all its pages, the lanes that walk them, and the paths that are
  // settled.
  u32 fill, available, lanes, paths;
};

enum TeamOrder : u32 { WALK, PUSH, LEAVE };

// A block's static shared memory.
template <u32 WARPS>
struct BlockState {
  u64 push_counts[WARPS * PAGE_ENTRIES];
  u32 summaries[WARPS * PAGE_ENTRIES];
  filter::Planes planes;
  u32 push_pages[WARPS * MAX_PUSH_PAGES];
  u32 push_starts[3];  // where each target's new entries start, counted along `push_pages`
  u32 window_pages[WARPS];
  Pages pages;
  // Only for a team.
  TeamOrder order;
  WalkState progress;
  u32 started, branchings;
};

// What a team can have of dynamic shared memory, within the 48 KiB that every card gives a block.
constexpr u32 TEAM_SHARED_BYTES = 12'000;
static_assert(sizeof(BlockState<TEAM_WARPS>) + MAX_SUPERBLOCKS * 4 * sizeof(u64) + TEAM_SHARED_BYTES <= 48 << 10);

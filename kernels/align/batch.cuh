// What a launch of the search is given, and the memory that its blocks work in.
#pragma once
#include "align/filter.cuh"
#include "align/pages.cuh"
#include "align/types.cuh"
#include "fm/index.cuh"
#include "gpu/watchdog.cuh"

// A window takes no new chains once it has noted this many branchings for each warp, and is walked again with fewer
// lanes if it passes the maximum. One chain always fits, for the host sends no read over 2,048 bases.
constexpr u32 ENOUGH_BRANCHINGS = 768, MAX_BRANCHINGS = 3072;
constexpr u32 MAX_PUSH_PAGES = MAX_BRANCHINGS * 9 / PAGE_ENTRIES + 6;
constexpr u32 WARPS_PER_MULTIPROCESSOR = 20, TEAM_WARPS = 10;

// The working memory of so many warps on one read.
template <u32 WARPS>
struct Scratch {
  uint4 branchings[WARPS * MAX_BRANCHINGS];
  uint2 notes[WARPS * MAX_BRANCHINGS];  // the children's places in their chain; which children, and the chain
  uint4 found[WARPS * PAGE_ENTRIES];
};

constexpr u32 NOTE_INSERTION = 1, NOTE_MATCH = 2, NOTE_DELETIONS = 4, NOTE_MISMATCHES = 8, NOTE_CHAIN = 12;
constexpr u32 NOTE_GAPS = NOTE_INSERTION | 15 << NOTE_DELETIONS;

// A chain's tally counts the children that it stores at each of three target scores.
constexpr u32 TALLY_BITS = 21;

INLINE u32 pushes_to(u64 tally, u32 target) { return tally >> TALLY_BITS * target & ((1 << TALLY_BITS) - 1); }

// A chain's summary counts all its children in 16 bits. Above them are those of its last step and these
// flags. A leaf never looked for a difference.
constexpr u32 SUMMARY_HIT = 1 << 24, SUMMARY_LEAF = 1 << 25;

template <class Number>
INLINE Number sum_through_lane(Number sum) {
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    Number other = __shfl_up_sync(ALL_LANES, sum, distance);
    if (lane() >= distance) sum += other;
  }
  return sum;
}

// Which target an open, an extension and a match go to. Equal penalties share one; mismatches use 0.
struct Targets {
  u32 open, extension, matched;
  // With a penalty of zero a chain's children share its score, so a window is one step of one chain.
  u32 single_steps;
};

enum Counter { TASKS_STARTED, HITS_STORED, READS_OUT_OF_PAGES, HEAVY_TASKS, HEAVY_TASKS_STARTED };

struct SearchBatch {
  FmIndex index;
  PagePool pool;
  const ReadTask *tasks;
  u64 task_count;
  const u8 *bases;
  Width *widths;
  Scratch<1> *scratch;
  uint4 *warp_hits;
  u64 warp_hit_capacity;
  uint4 *hits;
  u64 hit_capacity;
  Outcome *outcomes;
  u64 *counters;  // see `Counter`
  u32 *heavy_tasks;
  // The rounds of look-ups after which a warp leaves its read to a team.
  u64 patience;
  u64 scores;
  Deadline deadline;
  Rules rules;
  Targets targets;
};

// What walking and pushing need to know of a search.
struct Progress {
  ReadTask task;
  int budget, guess, guessed_budget, score, last_score;
  u32 hits, branchings;
  // The entries in the window's top page and in all its pages, the lanes that walk them, and those that are settled.
  u32 fill, available, lanes, chains;
};

enum Order : u32 { WALK, PUSH, LEAVE };

template <u32 WARPS>
struct BlockState {
  u64 tallies[WARPS * PAGE_ENTRIES];
  u32 summaries[WARPS * PAGE_ENTRIES];
  filter::Planes planes;
  u32 push_pages[WARPS * MAX_PUSH_PAGES];
  u32 push_starts[3];  // where each target's new entries start, counted along `push_pages`
  u32 window_pages[WARPS];
  Pages pages;
  // Only for a team.
  Order order;
  Progress progress;
  u32 started, branchings;
};

// What a team can have of dynamic shared memory, within the 48 KiB that every card gives a block.
constexpr u32 TEAM_SHARED_BYTES = 12'000;
static_assert(sizeof(BlockState<TEAM_WARPS>) + MAX_SUPERBLOCKS * 4 * sizeof(u64) + TEAM_SHARED_BYTES <= 48 << 10);

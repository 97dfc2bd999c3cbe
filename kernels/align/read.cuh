// The search of one read by a warp, with the hits of bwa aln in the same order. src/align/search.rs has the plain
// algorithm, and docs/search.md says why this version is exact.
//
// bwa keeps a stack for each score, and always pops from the lowest. A popped node pushes its matching child last, so
// that child is popped next. An entry of a stack therefore starts a *path* of matches, and the path's other children
// all go to higher scores. The paths of one score are independent of each other until one of them finds a hit.
//
// So a warp takes a *window* of entries from the top of the lowest stack, and does three things with it:
//   1. It *walks* all their paths at once, a lane for each (walk.cuh).
//   2. It *settles* the outcomes in bwa's order: the limit `-m`, and the hits (settle.cuh).
//   3. It *pushes* the children of the settled paths (settle.cuh).
// guess.cuh has the loop around these, and team.cuh lets several warps share a window. This file has their state.
#pragma once
#include "align/batch.cuh"

// A stack is a word: its top page above FILL_BITS bits that count the entries in that page. An empty stack looks like a
// full page with the number NO_PAGE.
constexpr u32 FILL_BITS = 9, EMPTY_STACK = ~0u << FILL_BITS | PAGE_ENTRIES;

INLINE u32 full_page(u32 page) { return page << FILL_BITS | PAGE_ENTRIES; }

struct StoredChildren;

// The search of one read by a block of WARPS warps. Every lane holds the same values here.
template <u32 WARPS>
struct ReadSearch : WalkState {
  const SearchBatch &batch;
  const SearchRules rules;
  const Targets targets;
  Ranks ranks;
  BlockState<WARPS> &shared;
  // In shared memory: a word for each score, and the guides of each root.
  u32 *stacks;
  Guide *guides;
  int best_score, best_occurrences;
  // The rounds of look-ups that the read has taken, and the entries that bwa's stacks would hold now.
  u32 rounds;
  long long live;

  static constexpr bool IS_TEAM = WARPS > 1;

  INLINE Scratch<WARPS> &scratch() const { return reinterpret_cast<Scratch<WARPS> *>(batch.scratch)[blockIdx.x]; }
  INLINE uint4 *own_hits() const { return batch.warp_hits + blockIdx.x * batch.warp_hit_capacity; }
  INLINE u32 root_of(Edits edits) const { return rules.roots == 1 ? 0 : edits.root(); }
  INLINE u32 bwt_of(Edits edits) const { return rules.roots - 1 - root_of(edits); }
  INLINE Guide guide(const Node &node) const { return guides[root_of(node.edits) * task.length + node.remaining - 1]; }
  INLINE u32 gap_target(Edits edits) const { return edits.in_gap() ? targets.extension : targets.open; }
  INLINE int least_penalty() const { return min(rules.mismatch_penalty, min(rules.open_penalty, rules.extension_penalty)); }

  // The score of the stack that children of this target are pushed on; see `Targets`.
  INLINE int target_score(u32 target) const {
    return score + (target == 0 ? rules.mismatch_penalty : target == 1 ? rules.open_penalty : rules.extension_penalty);
  }

  // Derives the guides of the positions below `end` from their widths.
  INLINE void make_guides(u32 root, int end) {
    const PackedWidth *widths = batch.widths + task.widths + root * task.length;
    for (int position = lane(); position < end; position += WARP) {
      PackedWidth own = widths[position];
      u32 bits = u32(own.bits >> 48) << 16 | own.bound();
      if (position > 0) {
        PackedWidth previous = widths[position - 1];
        bits |= (previous.bound() + 1) << 8 | (previous.bits << 16 == own.bits << 16 ? Guide::SAME_WIDTH : 0);
      }
      guides[root * task.length + position] = {bits};
    }
    __syncwarp();
  }

  // walk.cuh: follows the paths of a window.
  INLINE bool within_bounds(const Node &node, int spare) const;
  INLINE bool only_matches(Edits edits, int spare) const;
  INLINE u32 allowed_differences(const Node &node, Guide here, int spare) const;
  INLINE void open_window(u32 stack);
  INLINE Node entry_of(u32 path) const;
  INLINE void end_path(u32 path, u64 push_count, u32 summary) const;
  INLINE u32 walk();

  // settle.cuh: takes their hits and pushes their children, in bwa's order.
  INLINE void cast_shadow(u32 root, u64 occurrences, int end);
  INLINE Status accept(const Node &entry, const Node &hit, bool leaf, bool &changed);
  INLINE Status settle(u64 &pushes, u32 &children);
  INLINE bool move_stacks(u64 pushes);
  INLINE void store(u32 place, const Node &node) const;
  INLINE void push() const;

  // team.cuh: shares the walking and the pushing among several warps.
  INLINE u32 claim(u32 &own, u32 &teams, u32 count) const;
  INLINE static void sync_team();
  INLINE void order_team(TeamOrder order) const;
  INLINE void follow_orders();
  INLINE bool walk_window();

  // guess.cuh: runs attempts, each with a guess of the first hit's score.
  INLINE StoredChildren stored_children() const;
  INLINE void begin();
  INLINE bool has_no_hit() const;
  INLINE Status attempt(bool &unfiltered);
  INLINE void fence_pages() const;
  INLINE Status run(u32 &attempts);
};

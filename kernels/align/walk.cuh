// Walking: the lanes of a warp follow the paths of a window, each until its match fails or it reaches the read's end.
// A walk pushes nothing. It records where each path branches and counts its children, for settle.cuh.
#pragma once
#include "align/guess.cuh"
#include "align/read.cuh"

// Whether a node with so many differences to `spare` passes the lower bound D.
template <u32 WARPS>
INLINE bool ReadSearch<WARPS>::within_bounds(const Node &node, int spare) const {
  return spare >= (node.remaining ? guide(node).bound() : 0);
}

// Whether a node can have no more differences, so that its path has no children.
template <u32 WARPS>
INLINE bool ReadSearch<WARPS>::only_matches(Edits edits, int spare) const {
  return spare == 0 && (!edits.in_gap() || rules.extensions_are_differences || edits.extensions() == rules.max_extensions);
}

// The children that bwa's rules allow `node`, as a mask of CHILD_ bits, whether or not their symbols occur. It avoids
// branches, because the lanes of a warp would take all of them in turn.
template <u32 WARPS>
INLINE u32 ReadSearch<WARPS>::allowed_differences(const Node &node, Guide here, int spare) const {
  Edits edits = node.edits;
  int seed_spare = rules.seed_differences - (max_diff - spare);
  bool allowed = (spare >= here.spare_needed()) & ((here.seed_spare_needed() == 0) | (seed_spare >= here.seed_spare_needed()));
  bool barred = (bool(here.bits & Guide::SAME_WIDTH) & (spare == here.spare_needed())) |
                (bool(here.bits & Guide::SEED_SAME_WIDTH) & (seed_spare == here.seed_spare_needed()));
  int gaps = edits.opens() + edits.extensions(), position = node.remaining - 1;
  int margin = rules.log_gaps ? (31 - __clz(gaps | 1)) / 2 + 1 : gaps;
  bool inside = min(position, task.length - position) - margin >= rules.end_skip;
  bool may_open = !edits.in_gap() & (edits.opens() < rules.max_opens);
  u32 mask = inside & may_open ? CHILD_GAPS : 0;
  if (edits.in_gap() && inside && edits.extensions() < rules.max_extensions) {
    bool may_delete = gaps < max_diff || node.high - node.low < u64(rules.deletion_occurrences);
    mask = edits.bits & Edits::IN_INSERTION ? CHILD_INSERTION : may_delete ? 15 << CHILD_DELETIONS : 0;
  }
  if (!barred) mask |= (15 & ~(1 << here.symbol())) << CHILD_MISMATCHES;
  return allowed ? mask : 0;
}

// Makes a window of the top pages of `stack`, one page for each warp.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::open_window(u32 stack) {
  fill = available = stack % (1 << FILL_BITS);
  for (u32 page = stack >> FILL_BITS, listed = 0;; available += PAGE_ENTRIES) {
    if (lane() == 0) shared.window_pages[listed] = page;
    if (++listed == WARPS) break;
    page = batch.pool.page_links[page];
    if (full_page(page) == EMPTY_STACK) break;
  }
  if (targets.single_steps) available = 1;
  __syncwarp();
}

// The entry that starts this path. The paths of a window are numbered from the top of the stack, which is bwa's order.
template <u32 WARPS>
INLINE Node ReadSearch<WARPS>::entry_of(u32 path) const {
  u32 depth = path + PAGE_ENTRIES - fill, page = shared.window_pages[IS_TEAM ? depth / PAGE_ENTRIES : 0];
  return Node::unpack(batch.pool.entries[u64(page) * PAGE_ENTRIES + ~depth % PAGE_ENTRIES]);
}

template <u32 WARPS>
INLINE void ReadSearch<WARPS>::end_path(u32 path, u64 push_count, u32 summary) const {
  shared.push_counts[path] = push_count;
  shared.summaries[path] = summary;
}

// Walks the window's paths, until none is left or enough branchings are recorded. A lane takes the next path as soon as
// its own ends. Returns the number of paths that have been started.
template <u32 WARPS>
INLINE u32 ReadSearch<WARPS>::walk() {
  const StoredChildren kept = stored_children();
  const u32 walkers = vote(threadIdx.x < lanes);
  u32 started = 0, path = 0, summary = 0;
  bool active = false, exact = false;
  Node node = {};
  Guide here = {};
  int spare = 0;
  u64 push_count = 0;
  for (branchings = 0; walkers; rounds++) {
    u32 idle = vote(!active);
    if (started < available && branchings < WARPS * ENOUGH_BRANCHINGS) {
      u32 takers = idle & walkers, next = claim(started, shared.started, __popc(takers)) + lanes_before(takers);
      if (takers >> lane() & 1 && next < available) {
        path = next;
        node = entry_of(path);
        spare = max_diff - node.edits.differences(rules);
        exact = only_matches(node.edits, spare);
        here = node.remaining ? guide(node) : Guide{};
        bool viable = spare >= here.bound();
        active = viable && node.remaining > 0;
        push_count = 0;
        summary = exact ? SUMMARY_LEAF : 0;
        if (viable && !active) scratch().found[path] = node.packed();
        if (!active) end_path(path, 0, viable ? SUMMARY_LEAF | SUMMARY_HIT : SUMMARY_LEAF);
      }
    } else if (idle == ALL_LANES) {
      break;
    }

    // Lanes that only match and lanes that branch make the same look-up, so that it is issued once.
    u32 mask = 0, children = 0;
    bool matches = false;
    Ranks::Narrowed next;
    if (active) {
      next = ranks.narrow(bwt_of(node.edits), node.low, node.high, here.symbol());
      matches = next.present >> here.symbol() & 1;
      if (!exact) {
        mask = allowed_differences(node, here, spare) &
               (CHILD_INSERTION | next.present * (1 << CHILD_DELETIONS | 1 << CHILD_MISMATCHES));
        if (targets.single_steps && matches) mask |= CHILD_MATCH;
        children = __popc(mask);
        mask = kept.of(mask, node.edits, here, spare);
      }
    }

    // Record the nodes that have children to store, with the places of these among their path's pushes.
    if (u32 branching = vote(mask)) {
      u32 slot = claim(branchings, shared.branchings, __popc(branching)) + lanes_before(branching);
      if (branchings > WARPS * MAX_BRANCHINGS) break;
      if (mask) {
        u32 gap_place = pushes_to(push_count, gap_target(node.edits));
        push_count += u64(__popc(mask & CHILD_GAPS)) << PUSH_COUNT_BITS * gap_target(node.edits);
        scratch().branchings[slot] = node.packed();
        scratch().children[slot] = make_uint2(gap_place | pushes_to(push_count, 0) << 16, mask | path << PATH_SHIFT);
        push_count += __popc(mask >> CHILD_MISMATCHES);
        if (targets.single_steps && mask & CHILD_MATCH) push_count += 1ull << PUSH_COUNT_BITS * targets.matched;
      }
    }

    if (active) {
      // Go on to the matching child, or end the path.
      node = {next.low, next.high, node.remaining - 1, node.edits.matched()};
      summary += children;
      if (!matches || (targets.single_steps && mask & CHILD_MATCH)) {
        summary |= children << 16;
        active = false;
      } else if (node.remaining == 0) {
        scratch().found[path] = node.packed();
        summary |= SUMMARY_HIT;
        active = false;
      } else {
        here = guide(node);
        active = exact || spare >= here.bound();
        exact |= spare == 0;
      }
      if (!active) end_path(path, push_count, summary);
    }
  }
  return started;
}

// Settling and pushing: applies the outcomes of a window's paths in bwa's order, and then writes their children to the
// places in the stacks that bwa would have given them.
#pragma once
#include "align/read.cuh"

// Takes a hit's occurrences off the widths below its last difference; see `cast_shadow` in src/align/bounds.rs.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::cast_shadow(u32 root, u64 occurrences, int end) {
  PackedWidth *widths = batch.widths + task.widths + root * task.length;
  u32 emptied = 0;
  for (int start = 0; start < end; start += WARP) {
    int position = start + lane();
    PackedWidth own = position < end ? widths[position] : PackedWidth{0};
    bool empties = position < end && own.occurrences() == occurrences;
    u32 votes = vote(empties);
    if (empties)
      widths[position] = own.with((batch.index.rows - 2 - emptied - lanes_before(votes)) & PackedWidth::OCCURRENCES, 1);
    else if (own.occurrences() > occurrences) widths[position] = {own.bits - occurrences};
    emptied += __popc(votes);
  }
  __syncwarp();
  make_guides(root, min(end + 1, int(task.length)));
}

// Takes the hit of the path that began at `entry`, and returns PENDING unless that ends the search. Sets `changed` if
// the hit changes `max_diff` or the bounds, on which the later paths were walked.
template <u32 WARPS>
INLINE Status ReadSearch<WARPS>::accept(const Node &entry, const Node &hit, bool leaf, bool &changed) {
  int differences = entry.edits.differences(rules);
  if (leaf && !within_bounds(entry, max_diff - differences)) return PENDING;
  if (hits == 0) {
    best_score = score;
    if (!rules.exhaustive) {
      last_score = min(last_score, score + rules.mismatch_penalty);
      changed |= differences + 1 < max_diff;
      max_diff = min(max_diff, differences + 1);
    }
  }
  u64 occurrences = hit.high - hit.low;
  if (score == best_score) best_occurrences = int(u32(best_occurrences) + u32(occurrences));
  else if (best_occurrences > rules.max_best) return FINISHED;
  if (entry.edits.opens()) {
    bool seen = false;
    for (u32 index = lane(); index < hits; index += WARP) {
      Node other = Node::unpack(own_hits()[index]);
      seen |= other.low == hit.low && other.high == hit.high;
    }
    if (vote(seen)) return PENDING;
  }
  if (hits == batch.warp_hit_capacity) return TOO_MANY_HITS;
  if (lane() == 0) own_hits()[hits] = hit.packed();
  hits++;
  __syncwarp();
  if (leaf && entry.edits.bits & Edits::AFTER_DIFFERENCE && entry.remaining) {
    // bwa 0.7 passes the count through a signed 32-bit integer.
    cast_shadow(root_of(entry.edits), rules.roots == 1 ? u64(int(occurrences)) : occurrences, entry.remaining);
    changed = true;
  }
  return PENDING;
}

// Goes through the walked paths in order, tests `-m` and takes their hits. Returns PENDING unless the search ends.
//
// After a hit that changes the bounds, the first path that looked for differences must be walked again, with all after
// it. `paths` is lowered to the number that stand. Their push counts become prefix sums, which are the places of their
// pushes. `pushes` gets the sum of these counts, and `children` the number of all their children, stored or not.
template <u32 WARPS>
INLINE Status ReadSearch<WARPS>::settle(u64 &pushes, u32 &children) {
  bool changed = false;
  for (u32 first = 0; first < paths; first += WARP) {
    u32 path = first + lane(), summary = path < paths ? shared.summaries[path] : SUMMARY_LEAF;
    u32 branched = vote(!(summary & SUMMARY_LEAF)), through = children;
    u64 before = 0;
    if (branched) {
      through += sum_through_lane(summary & 0xffff);
      children = __shfl_sync(ALL_LANES, through, WARP - 1);
    }
    if (branchings) {
      u64 push_count = path < paths ? shared.push_counts[path] : 0;
      before = pushes + sum_through_lane(push_count) - push_count;
      pushes = __shfl_sync(ALL_LANES, before + push_count, WARP - 1);
      if (path < paths) shared.push_counts[path] = before;
    }
    // The stacks are fullest just before a path's last pop.
    long long peak = live - path + through - (summary >> 16 & 15);
    u32 over = vote(path < paths && peak > rules.max_entries);
    u32 events = over | vote(summary & SUMMARY_HIT) | (changed ? branched : 0);
    while (events) {
      u32 next = __ffs(events) - 1;
      bool leaf = !(branched >> next & 1);
      if (changed && !leaf) {
        paths = first + next;
        pushes = __shfl_sync(ALL_LANES, before, next);
        children = __shfl_sync(ALL_LANES, through - (summary & 0xffff), next);
        return PENDING;
      }
      if (over >> next & 1) return CUT_SHORT;
      Status status = accept(entry_of(first + next), Node::unpack(scratch().found[first + next]), leaf, changed);
      if (status != PENDING) return status;
      events = (events | (changed ? branched : 0)) & ~1u << next;
    }
  }
  return PENDING;
}

// Called by lane 0. Pops the settled paths, and takes pages for their pushes. A hit among them may have lowered
// `last_score`, so some pushes need none. Returns false if the pool has no page left.
template <u32 WARPS>
INLINE bool ReadSearch<WARPS>::move_stacks(u64 pushes) {
  const PagePool &pool = batch.pool;
  for (u32 left = paths; left;) {
    u32 page = stacks[score] >> FILL_BITS, entries = stacks[score] % (1 << FILL_BITS);
    stacks[score] = left < entries ? stacks[score] - left : full_page(pool.page_links[page]);
    if (left >= entries) shared.pages.release(pool, page);
    left -= min(left, entries);
  }
  u32 listed = 0;
  for (u32 target = 0; target < 3; target++) {
    if (pushes_to(pushes, target) == 0 || target_score(target) > last_score) continue;
    u32 &stack = stacks[target_score(target)], page = stack >> FILL_BITS, entries = stack % (1 << FILL_BITS);
    shared.push_starts[target] = listed * PAGE_ENTRIES + entries;
    shared.push_pages[listed++] = page;
    for (entries += pushes_to(pushes, target); entries > PAGE_ENTRIES; entries -= PAGE_ENTRIES) {
      u32 above = shared.pages.take(pool);
      if (above == NO_PAGE) return false;
      pool.page_links[above] = page;
      shared.push_pages[listed++] = page = above;
    }
    stack = page << FILL_BITS | entries;
  }
  return true;
}

template <u32 WARPS>
INLINE void ReadSearch<WARPS>::store(u32 place, const Node &node) const {
  batch.pool.entries[u64(shared.push_pages[place / PAGE_ENTRIES]) * PAGE_ENTRIES + place % PAGE_ENTRIES] = node.packed();
}

// Writes the children of the settled paths, in bwa's order: the insertion, the deletions, the mismatches from the
// symbol after the read's on, and the match. Their intervals are looked up again, because the walk did not keep them.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::push() const {
  for (u32 slot = threadIdx.x; slot < branchings; slot += WARPS * WARP) {
    uint2 places = scratch().children[slot];
    Node node = Node::unpack(scratch().branchings[slot]);
    u32 mask = places.y % (1 << PATH_SHIFT), path = places.y >> PATH_SHIFT;
    u32 target = gap_target(node.edits);
    if (target_score(target) > last_score) mask &= ~CHILD_GAPS;
    if (target_score(0) > last_score) mask &= ~(15 << CHILD_MISMATCHES);
    if (path >= paths || mask == 0) continue;

    u64 lows[4], highs[4], before = shared.push_counts[path];
    ranks.step_all(bwt_of(node.edits), node.low, lows);
    ranks.step_all(bwt_of(node.edits), node.high, highs);
    u32 gap = node.edits.in_gap() ? Edits::EXTENSION : Edits::OPEN, symbol = guide(node).symbol();
    u32 gap_place = shared.push_starts[target] + pushes_to(before, target) + (places.x & 0xffff);
    u32 mismatch_place = shared.push_starts[0] + pushes_to(before, 0) + (places.x >> 16);
    u32 mismatches = mask >> CHILD_MISMATCHES, first = (symbol + 1) % 4;
    u32 in_order = (mismatches | mismatches << 4) >> first;
    if (mask & CHILD_INSERTION)
      store(gap_place++, {node.low, node.high, node.remaining - 1, node.edits.plus(gap + Edits::INSERTED + Edits::IN_INSERTION)});
#pragma unroll
    for (u32 other = 0; other < 4; other++) {
      if (mask >> (CHILD_DELETIONS + other) & 1)
        store(gap_place++, {lows[other], highs[other], node.remaining, node.edits.plus(gap + Edits::IN_DELETION)});
      if (mismatches >> other & 1)
        store(mismatch_place + __popc(in_order & ((1 << (other - first) % 4) - 1)),
              {lows[other], highs[other], node.remaining - 1, node.edits.plus(Edits::MISMATCH)});
      if (targets.single_steps && mask & CHILD_MATCH && other == symbol) {
        u32 top = stacks[score];
        batch.pool.entries[u64(top >> FILL_BITS) * PAGE_ENTRIES + top % (1 << FILL_BITS) - 1] =
            Node{lows[other], highs[other], node.remaining - 1, node.edits.matched()}.packed();
      }
    }
  }
}

// bwa aln's search, one warp to a read, with bwa's order. The host side is src/align/gpu.rs, and
// docs/search.md says why the result is exact.
//
// bwa keeps a stack for each score and always pops from the lowest. A popped entry pushes its match
// child last, so the child is popped next: an entry starts a *chain* of matches, whose other children
// all go to higher scores. The chains of one score are therefore independent until one finds a hit.
// A warp *walks* a window of them at once, *settles* their outcomes in bwa's order, and then *pushes*
// the children of the settled ones to the places that bwa would have given them.
#include "fm_index.cuh"
#include "search_filter.cuh"
#include "search_pages.cuh"
#include "search_types.cuh"

// A window takes no new chains once it has noted this many branchings, and is walked again with fewer
// lanes if it passes the maximum. One chain always fits, for the host sends no read over 2,048 bases.
constexpr u32 ENOUGH_BRANCHINGS = 768, MAX_BRANCHINGS = 3072;
constexpr u32 MAX_PUSH_PAGES = MAX_BRANCHINGS * 9 / PAGE_ENTRIES + 6;

// A warp's working memory.
struct Scratch {
  uint4 branchings[MAX_BRANCHINGS];
  uint2 notes[MAX_BRANCHINGS];  // the children's places in their chain; the chain and which children
  uint4 found[PAGE_ENTRIES];
};

constexpr u32 NOTE_INSERTION = 1 << 8, NOTE_MATCH = 1 << 9, NOTE_DELETIONS = 12, NOTE_MISMATCHES = 16;

// A chain's tally counts its pushes to each of three target scores in 16 bits each. Above them are the
// pushes of its last step and these flags. A leaf never looked for a difference.
constexpr u64 TALLY_PUSHES = (1ull << 48) - 1, TALLY_HIT = 1ull << 56, TALLY_LEAF = 1ull << 57;

INLINE u32 pushes_to(u64 tally, u32 target) { return tally >> 16 * target & 0xffff; }
INLINE u32 all_pushes(u64 tally) { return pushes_to(tally, 0) + pushes_to(tally, 1) + pushes_to(tally, 2); }

struct SearchBatch {
  FmIndex index;
  PagePool pool;
  const ReadTask *tasks;
  u64 task_count;
  Width *widths;
  Scratch *scratch;
  uint4 *warp_hits;
  u64 warp_hit_capacity;
  uint4 *hits;
  u64 hit_capacity;
  Outcome *outcomes;
  u64 *counters;  // tasks started; hits stored; reads that ran out of pages
  u64 scores;
  // If not zero, the nanoseconds for which a warp takes new reads. It gives up on its last one after twice that.
  u64 time_limit;
  Rules rules;
  // Which target an open, an extension and a match go to. Equal penalties share one; mismatches use 0.
  u32 open_target, extension_target, match_target;
  // With a penalty of zero a chain's children share its score, so a window is one step of one chain.
  u32 single_steps;
};

struct WarpState {
  u64 tallies[PAGE_ENTRIES];
  u64 start_time;
  filter::Planes planes;
  u32 push_pages[MAX_PUSH_PAGES];
  u32 push_starts[3];  // where each target's new entries start, counted along `push_pages`
  Pages pages;
};

// A stack's top page and the entries in it. An empty stack looks like a full page that is not there.
constexpr u32 FILL_BITS = 9, EMPTY_STACK = ~0u << FILL_BITS | PAGE_ENTRIES;

// The search of one read. Every lane holds the same values here.
struct Search {
  const SearchBatch &batch;
  const Rules &rules;
  Ranks ranks;
  WarpState &shared;
  u32 *stacks;
  Guide *guides;
  ReadTask task;
  int budget, score, best_score, last_score, best_occurrences;
  u32 hits, branchings;
  long long live;

  INLINE Scratch &scratch() const { return batch.scratch[blockIdx.x]; }
  INLINE uint4 *own_hits() const { return batch.warp_hits + blockIdx.x * batch.warp_hit_capacity; }
  INLINE u32 bwt_of(Edits edits) const { return rules.roots - 1 - edits.root(); }
  INLINE Guide guide(const Node &node) const { return guides[node.edits.root() * task.length + node.remaining - 1]; }

  INLINE bool is_past(u64 nanoseconds_allowed) const {
    return nanoseconds_allowed && vote(lane() == 0 && nanoseconds() - shared.start_time > nanoseconds_allowed);
  }

  INLINE void make_guides(u32 root, int end) {
    const Width *widths = batch.widths + task.widths + root * task.length;
    for (int position = lane(); position < end; position += WARP) {
      Width own = widths[position];
      u32 bits = u32(own.bits >> 48) << 16 | own.bound();
      if (position > 0) {
        Width previous = widths[position - 1];
        bits |= (previous.bound() + 1) << 8 | (previous.bits << 16 == own.bits << 16 ? Guide::FLAT : 0);
      }
      guides[root * task.length + position] = {bits};
    }
    __syncwarp();
  }

  INLINE bool within_bounds(const Node &node, int spare) const {
    return spare >= (node.remaining ? guide(node).bound() : 0);
  }

  INLINE bool only_matches(Edits edits, int spare) const {
    return spare == 0 && (!edits.in_gap() || rules.extensions_are_differences || edits.extensions() == rules.max_extensions);
  }

  // Which differences may follow `node`, as a note in which all four symbols occur.
  INLINE u32 allowed_differences(const Node &node, Guide here, int spare) const {
    Edits edits = node.edits;
    int seed_spare = rules.seed_differences - (budget - spare);
    if (spare < here.need() || (here.seed_need() && seed_spare < here.seed_need())) return 0;
    bool barred = (here.bits & Guide::FLAT && spare == here.need()) ||
                  (here.bits & Guide::SEED_FLAT && seed_spare == here.seed_need());
    u32 note = barred ? 0 : (15 & ~(1 << here.symbol())) << NOTE_MISMATCHES;
    int gaps = edits.opens() + edits.extensions(), position = node.remaining - 1;
    int margin = rules.log_gaps ? (31 - __clz(gaps | 1)) / 2 + 1 : gaps;
    if (min(position, task.length - position) - margin < rules.end_skip) return note;
    if (!edits.in_gap()) return edits.opens() < rules.max_opens ? note | NOTE_INSERTION | 15 << NOTE_DELETIONS : note;
    if (edits.extensions() >= rules.max_extensions) return note;
    if (edits.bits & Edits::IN_INSERTION) return note | NOTE_INSERTION;
    return gaps < budget || node.high - node.low < u64(rules.deletion_occurrences) ? note | 15 << NOTE_DELETIONS : note;
  }

  // Walks the chains of the entries below `top`, the topmost first, on `lanes` lanes. Returns how many it
  // took, or 0 if they branched too often.
  INLINE u32 walk(const uint4 *top, u32 available, u32 lanes) {
    u32 started = 0, chain = 0;
    bool active = false, exact = false;
    Node node = {};
    int spare = 0;
    u64 tally = 0;
    branchings = 0;
    while (true) {
      u32 idle = vote(!active);
      if (started < available && branchings < ENOUGH_BRANCHINGS) {
        u32 takers = idle & ALL_LANES >> (WARP - lanes), next = started + lanes_before(takers);
        started = min(started + __popc(takers), available);
        if (takers >> lane() & 1 && next < available) {
          chain = next;
          node = Node::unpack(top[-1 - int(chain)]);
          spare = budget - node.edits.differences(rules);
          exact = only_matches(node.edits, spare);
          bool viable = within_bounds(node, spare);
          active = viable && node.remaining > 0;
          tally = exact || !active ? TALLY_LEAF : 0;
          if (viable && !active) scratch().found[chain] = node.packed();
          if (!active) shared.tallies[chain] = viable ? TALLY_LEAF | TALLY_HIT : TALLY_LEAF;
        }
      } else if (idle == ALL_LANES) {
        return started;
      }

      // Lanes that only match and lanes that branch make the same look-up, so that it is issued once.
      u32 note = 0, symbol = 4;
      u64 lows[4] = {}, highs[4] = {};
      if (active) {
        ranks.step_all(bwt_of(node.edits), node.low, lows);
        ranks.step_all(bwt_of(node.edits), node.high, highs);
        Guide here = guide(node);
        symbol = here.symbol();
        if (!exact) note = allowed_differences(node, here, spare);
      }
      u64 low = symbol & 2 ? (symbol & 1 ? lows[3] : lows[2]) : (symbol & 1 ? lows[1] : lows[0]);
      u64 high = symbol & 2 ? (symbol & 1 ? highs[3] : highs[2]) : (symbol & 1 ? highs[1] : highs[0]);
      bool matches = symbol < 4 && low < high;
      if (note) {
        u32 present = (lows[0] < highs[0]) | (lows[1] < highs[1]) << 1 | (lows[2] < highs[2]) << 2 | (lows[3] < highs[3]) << 3;
        note &= NOTE_INSERTION | present << NOTE_DELETIONS | present << NOTE_MISMATCHES;
      }
      if (batch.single_steps && matches && !exact) note |= NOTE_MATCH;

      if (u32 branching = vote(note)) {
        u32 slot = branchings + lanes_before(branching);
        branchings += __popc(branching);
        if (branchings > MAX_BRANCHINGS) return 0;
        if (note) {
          u32 gap_target = node.edits.in_gap() ? batch.extension_target : batch.open_target;
          u32 gap_place = pushes_to(tally, gap_target);
          tally += u64(__popc(note & (NOTE_INSERTION | 15 << NOTE_DELETIONS))) << 16 * gap_target;
          scratch().branchings[slot] = node.packed();
          scratch().notes[slot] = make_uint2(gap_place | pushes_to(tally, 0) << 16, note | chain);
          tally += __popc(note >> NOTE_MISMATCHES);
          if (note & NOTE_MATCH) tally += 1ull << 16 * batch.match_target;
        }
      }

      if (active) {
        node = {low, high, node.remaining - 1, node.edits.matched()};
        if (!matches || note & NOTE_MATCH) {
          tally |= u64(__popc(note)) << 48;
          active = false;
        } else if (node.remaining == 0) {
          scratch().found[chain] = node.packed();
          tally |= TALLY_HIT;
          active = false;
        } else if (!exact) {
          active = within_bounds(node, spare);
          exact = spare == 0;
        }
        if (!active) shared.tallies[chain] = tally;
      }
    }
  }

  // A hit's occurrences no longer count towards the widths before its last difference.
  INLINE void cast_shadow(u32 root, u64 occurrences, int end) {
    Width *widths = batch.widths + task.widths + root * task.length;
    u32 emptied = 0;
    for (int start = 0; start < end; start += WARP) {
      int position = start + lane();
      Width own = position < end ? widths[position] : Width{0};
      bool empties = position < end && own.occurrences() == occurrences;
      u32 votes = vote(empties);
      if (empties) widths[position] = own.with((batch.index.rows - 2 - emptied - lanes_before(votes)) & Width::OCCURRENCES, 1);
      else if (own.occurrences() > occurrences) widths[position] = {own.bits - occurrences};
      emptied += __popc(votes);
    }
    __syncwarp();
    make_guides(root, min(end + 1, int(task.length)));
  }

  // Takes the hit of the chain that began at `entry`. Sets `changed` if later chains see other bounds.
  INLINE Status accept(const Node &entry, const Node &hit, bool leaf, bool &changed) {
    int differences = entry.edits.differences(rules);
    if (leaf && !within_bounds(entry, budget - differences)) return PENDING;
    if (hits == 0) {
      best_score = score;
      if (!rules.exhaustive) {
        last_score = min(last_score, score + rules.mismatch_penalty);
        changed |= differences + 1 < budget;
        budget = min(budget, differences + 1);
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
      cast_shadow(entry.edits.root(), rules.roots == 1 ? u64(int(occurrences)) : occurrences, entry.remaining);
      changed = true;
    }
    return PENDING;
  }

  // Applies the limit on entries and the hits of the `chains` walked, in order. Lowers `chains` to those
  // that stand, turns their tallies into the places of their pushes, and sums these in `pushes`.
  INLINE Status settle(const uint4 *top, u32 &chains, u64 &pushes) {
    bool changed = false;
    for (u32 first = 0; first < chains; first += WARP) {
      u32 chain = first + lane();
      u64 tally = chain < chains ? shared.tallies[chain] : TALLY_LEAF;
      u64 through = tally & TALLY_PUSHES, before = 0;
      if (branchings) {
        for (u32 distance = 1; distance < WARP; distance *= 2) {
          u64 other = __shfl_up_sync(ALL_LANES, through, distance);
          if (lane() >= distance) through += other;
        }
        through += pushes;
        before = through - (tally & TALLY_PUSHES);
        pushes = __shfl_sync(ALL_LANES, through, WARP - 1);
        if (chain < chains) shared.tallies[chain] = before;
      }
      // The queue is longest just before a chain's last pop.
      long long peak = live - chain + all_pushes(through) - (tally >> 48 & 15);
      u32 over = vote(chain < chains && peak > rules.max_entries), branched = vote(!(tally & TALLY_LEAF));
      u32 events = over | vote(tally & TALLY_HIT) | (changed ? branched : 0);
      while (events) {
        u32 next = __ffs(events) - 1;
        bool leaf = !(branched >> next & 1);
        if (changed && !leaf) {
          chains = first + next;
          pushes = __shfl_sync(ALL_LANES, before, next);
          return PENDING;
        }
        if (over >> next & 1) return CUT_SHORT;
        Status status = accept(Node::unpack(top[-1 - int(first + next)]), Node::unpack(scratch().found[first + next]), leaf, changed);
        if (status != PENDING) return status;
        events = (events | (changed ? branched : 0)) & ~1u << next;
      }
    }
    return PENDING;
  }

  INLINE int target_score(u32 target) const {
    return score + (target == 0 ? rules.mismatch_penalty : target == 1 ? rules.open_penalty : rules.extension_penalty);
  }

  // Lane 0 pops the settled chains and makes room for their pushes. Entries that score past the last
  // score would end the search when popped, so they are counted but get no room.
  INLINE bool move_stacks(u32 chains, u64 pushes) {
    const PagePool &pool = batch.pool;
    stacks[score] -= chains;
    if (stacks[score] % (1 << FILL_BITS) == 0) {
      u32 page = stacks[score] >> FILL_BITS;
      stacks[score] = pool.page_links[page] << FILL_BITS | PAGE_ENTRIES;
      shared.pages.release(pool, page);
    }
    u32 listed = 0;
    for (u32 target = 0; target < 3; target++) {
      if (pushes_to(pushes, target) == 0 || target_score(target) > last_score) continue;
      u32 &stack = stacks[target_score(target)], page = stack >> FILL_BITS, fill = stack % (1 << FILL_BITS);
      shared.push_starts[target] = listed * PAGE_ENTRIES + fill;
      shared.push_pages[listed++] = page;
      for (fill += pushes_to(pushes, target); fill > PAGE_ENTRIES; fill -= PAGE_ENTRIES) {
        u32 above = shared.pages.take(pool);
        if (above == NO_PAGE) return false;
        pool.page_links[above] = page;
        shared.push_pages[listed++] = page = above;
      }
      stack = page << FILL_BITS | fill;
    }
    return true;
  }

  INLINE void store(u32 place, const Node &node) const {
    batch.pool.entries[u64(shared.push_pages[place / PAGE_ENTRIES]) * PAGE_ENTRIES + place % PAGE_ENTRIES] = node.packed();
  }

  // Writes the children of the first `chains` chains, in bwa's order: insertion, deletions, mismatches
  // cycling up from the read's symbol, match.
  INLINE void push(u32 chains) const {
    for (u32 slot = lane(); slot < branchings; slot += WARP) {
      uint2 places = scratch().notes[slot];
      Node node = Node::unpack(scratch().branchings[slot]);
      u32 note = places.y, chain = note & 255;
      u32 gap_target = node.edits.in_gap() ? batch.extension_target : batch.open_target;
      if (target_score(gap_target) > last_score) note &= ~(NOTE_INSERTION | 15 << NOTE_DELETIONS);
      if (target_score(0) > last_score) note &= ~(15 << NOTE_MISMATCHES);
      if (chain >= chains || note == chain) continue;

      u64 lows[4], highs[4], before = shared.tallies[chain];
      ranks.step_all(bwt_of(node.edits), node.low, lows);
      ranks.step_all(bwt_of(node.edits), node.high, highs);
      u32 gap = node.edits.in_gap() ? Edits::EXTENSION : Edits::OPEN, symbol = guide(node).symbol();
      u32 gap_place = shared.push_starts[gap_target] + pushes_to(before, gap_target) + (places.x & 0xffff);
      u32 mismatch_place = shared.push_starts[0] + pushes_to(before, 0) + (places.x >> 16);
      u32 mismatches = note >> NOTE_MISMATCHES, first = (symbol + 1) % 4;
      u32 in_order = (mismatches | mismatches << 4) >> first;
      if (note & NOTE_INSERTION)
        store(gap_place++, {node.low, node.high, node.remaining - 1, node.edits.plus(gap + Edits::INSERTED + Edits::IN_INSERTION)});
#pragma unroll
      for (u32 other = 0; other < 4; other++) {
        if (note >> (NOTE_DELETIONS + other) & 1)
          store(gap_place++, {lows[other], highs[other], node.remaining, node.edits.plus(gap + Edits::IN_DELETION)});
        if (mismatches >> other & 1)
          store(mismatch_place + __popc(in_order & ((1 << (other - first) % 4) - 1)),
                {lows[other], highs[other], node.remaining - 1, node.edits.plus(Edits::MISMATCH)});
        if (note & NOTE_MATCH && other == symbol) {
          u32 top = stacks[score];
          batch.pool.entries[u64(top >> FILL_BITS) * PAGE_ENTRIES + top % (1 << FILL_BITS) - 1] =
              Node{lows[other], highs[other], node.remaining - 1, node.edits.matched()}.packed();
        }
      }
    }
  }

  INLINE void begin() {
    budget = task.budget;
    score = best_score = best_occurrences = hits = 0;
    last_score = batch.scores - 1;
    live = rules.roots;
    for (u32 stack = lane(); stack < batch.scores; stack += WARP) stacks[stack] = EMPTY_STACK;
    for (int root = 0; root < rules.roots; root++) make_guides(root, task.length);
    if (lane() == 0) {
      u32 page = shared.pages.take(batch.pool);
      batch.pool.page_links[page] = NO_PAGE;
      stacks[0] = page << FILL_BITS | rules.roots;
      for (int root = 0; root < rules.roots; root++)
        batch.pool.entries[u64(page) * PAGE_ENTRIES + root] = Node{0, batch.index.rows, task.length, {root * Edits::ROOT}}.packed();
    }
    __syncwarp();
  }

  // The filter has the scratch memory to itself between two scores.
  INLINE bool has_no_hit() const {
    return !filter::may_align(ranks, rules.roots, guides + (rules.roots - 1) * task.length, task.length, budget,
                              shared.planes, reinterpret_cast<filter::Probe *>(&scratch()),
                              sizeof(Scratch) / sizeof(filter::Probe));
  }

  INLINE Status run() {
    begin();
    int ambiguous = 0;
    for (int start = 0; start < task.length; start += WARP)
      ambiguous += __popc(vote(start + lane() < task.length && guides[start + lane()].symbol() > 3));
    if (ambiguous > budget) return FINISHED;

    bool unfiltered = rules.extensions_are_differences;
    for (u32 lanes = WARP; score <= last_score;) {
      u32 stack = stacks[score], fill = stack % (1 << FILL_BITS);
      if (stack == EMPTY_STACK) {
        u32 filled = vote(score + int(lane()) <= last_score && stacks[score + lane()] != EMPTY_STACK);
        score += filled ? __ffs(filled) - 1 : WARP;
        lanes = WARP;
        if (filled && unfiltered && hits == 0 && filter::is_due(rules, score, live)) {
          if (has_no_hit()) return RULED_OUT;
          unfiltered = false;
          __syncwarp();
        }
        continue;
      }
      if (is_past(2 * batch.time_limit)) return OUT_OF_TIME;
      const uint4 *top = batch.pool.entries + u64(stack >> FILL_BITS) * PAGE_ENTRIES + fill;
      u32 chains = walk(top, batch.single_steps ? 1 : fill, lanes);
      __syncwarp();
      if (chains == 0) {
        lanes /= 2;
        continue;
      }
      u64 pushes = 0;
      if (Status status = settle(top, chains, pushes)) return status;
      live += (long long)all_pushes(pushes) - chains;
      __syncwarp();
      if (vote(lane() == 0 && !move_stacks(chains, pushes))) return OUT_OF_PAGES;
      __syncwarp();
      if (pushes) push(chains);
      __syncwarp();
    }
    return FINISHED;
  }
};

// Called by one lane. A full pool costs the reads in it their work, so no more are started while it is nearly so: a pool
// that can grow is left to the host, and one that cannot is waited for.
INLINE u64 next_task(const SearchBatch &batch) {
  constexpr u32 NAP_NANOSECONDS = 200'000, MOST_NAPS = 500;
  volatile u64 *counters = batch.counters;
  if (batch.pool.may_grow && counters[2]) return batch.task_count;
  for (u32 nap = 0; nap < MOST_NAPS && !batch.pool.may_grow && batch.pool.is_crowded() && counters[0] < batch.task_count; nap++)
    __nanosleep(NAP_NANOSECONDS);
  return atomicAdd(&batch.counters[0], 1ull);
}

constexpr u32 WARPS_PER_MULTIPROCESSOR = 24;

// A block is one warp, and takes reads until none are left. Dynamic shared memory holds a word for each
// score and for each guide of the longest read.
KERNEL __launch_bounds__(WARP, WARPS_PER_MULTIPROCESSOR) search_reads(const __grid_constant__ SearchBatch batch) {
  u32 *dynamic = dynamic_shared_memory();
  __shared__ WarpState shared;
  Search search = {batch, batch.rules, Ranks::load(batch.index), shared, dynamic, reinterpret_cast<Guide *>(dynamic + batch.scores)};
  if (lane() == 0) shared.start_time = nanoseconds();
  if (vote(lane() == 0 && !shared.pages.open(batch.pool))) return;
  while (true) {
    if (lane() == 0) shared.pages.reset(batch.pool);
    u64 task = __shfl_sync(ALL_LANES, lane() == 0 ? next_task(batch) : 0, 0);
    if (task >= batch.task_count) break;
    search.task = batch.tasks[task];
    Status status = search.run();
    u32 hits = status <= CUT_SHORT ? search.hits : 0;
    u64 first = __shfl_sync(ALL_LANES, lane() == 0 && hits ? atomicAdd(&batch.counters[1], u64(hits)) : 0, 0);
    if (first + hits > batch.hit_capacity) status = TOO_MANY_HITS;
    else
      for (u32 index = lane(); index < hits; index += WARP) batch.hits[first + index] = search.own_hits()[index];
    if (lane() == 0) batch.outcomes[task] = {status, u32(first), hits};
    // Every lane's writes must land before another warp is lent the same pages.
    if (shared.pages.last_slab != shared.pages.first_slab) __threadfence();
    __syncwarp();
    // Too many warps share the pool, so this one leaves. The host runs its read again.
    if (status == OUT_OF_PAGES && lane() == 0) atomicAdd(&batch.counters[2], 1ull);
    if (status == OUT_OF_PAGES || search.is_past(batch.time_limit)) break;
  }
  __threadfence();
  __syncwarp();
  if (lane() == 0) shared.pages.close(batch.pool);
}

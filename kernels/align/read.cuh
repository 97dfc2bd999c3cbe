// bwa aln's search of one read, with bwa's order. docs/search.md says why the result is exact.
//
// bwa keeps a stack for each score and always pops from the lowest. A popped entry pushes its match
// child last, so the child is popped next: an entry starts a *chain* of matches, whose other children
// all go to higher scores. The chains of one score are therefore independent until one finds a hit.
// A warp *walks* a window of them at once, *settles* their outcomes in bwa's order, and then *pushes*
// the children of the settled ones to the places that bwa would have given them.
//
// Most children are never needed. A warp therefore *guesses* the score of the first hit, and only counts
// those that could not be a hit if the guess holds. If it does not, the warp starts again.
//
// A read that takes a warp too long goes to a *team* of warps. Its leader runs the same search, with windows of many
// pages, and the others help to walk and to push.
#pragma once
#include "align/batch.cuh"
#include "align/bounds.cuh"

// A stack's top page and the entries in it. An empty stack looks like a full page that is not there.
constexpr u32 FILL_BITS = 9, EMPTY_STACK = ~0u << FILL_BITS | PAGE_ENTRIES;

INLINE u32 full_page(u32 page) { return page << FILL_BITS | PAGE_ENTRIES; }

// Above every score.
constexpr int NO_GUESS = 1 << 20;

// Not inlined, so that it takes no registers from the search.
__device__ __noinline__ void measure_again(const SearchBatch &batch, Ranks ranks, ReadTask task) {
  if (lane() < batch.rules.roots)
    measure(ranks, batch.rules, lane(), batch.bases + task.bases, task.length, batch.widths + task.widths + lane() * task.length);
  __syncwarp();
}

// The search of one read. Every lane holds the same values here.
template <u32 WARPS>
struct Search : Progress {
  const SearchBatch &batch;
  const Rules rules;
  const Targets targets;
  Ranks ranks;
  BlockState<WARPS> &shared;
  u32 *stacks;
  Guide *guides;
  int best_score, best_occurrences;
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

  INLINE int target_score(u32 target) const {
    return score + (target == 0 ? rules.mismatch_penalty : target == 1 ? rules.open_penalty : rules.extension_penalty);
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

  // Which differences may follow `node`, as a note in which all four symbols occur. It has no branch, for the
  // lanes of a warp would take them all.
  INLINE u32 allowed_differences(const Node &node, Guide here, int spare) const {
    Edits edits = node.edits;
    int seed_spare = rules.seed_differences - (budget - spare);
    bool allowed = (spare >= here.need()) & ((here.seed_need() == 0) | (seed_spare >= here.seed_need()));
    bool barred = (bool(here.bits & Guide::FLAT) & (spare == here.need())) |
                  (bool(here.bits & Guide::SEED_FLAT) & (seed_spare == here.seed_need()));
    int gaps = edits.opens() + edits.extensions(), position = node.remaining - 1;
    int margin = rules.log_gaps ? (31 - __clz(gaps | 1)) / 2 + 1 : gaps;
    bool inside = min(position, task.length - position) - margin >= rules.end_skip;
    bool may_open = !edits.in_gap() & (edits.opens() < rules.max_opens);
    u32 note = inside & may_open ? NOTE_GAPS : 0;
    if (edits.in_gap() && inside && edits.extensions() < rules.max_extensions) {
      bool may_delete = gaps < budget || node.high - node.low < u64(rules.deletion_occurrences);
      note = edits.bits & Edits::IN_INSERTION ? NOTE_INSERTION : may_delete ? 15 << NOTE_DELETIONS : 0;
    }
    if (!barred) note |= (15 & ~(1 << here.symbol())) << NOTE_MISMATCHES;
    return allowed ? note : 0;
  }

  // What the chains of the current score store of their children. Entries that score past the last score would end
  // the search when popped.
  struct Keeping {
    u32 after_match, in_gap;
    // How far the budget will have fallen when the mismatches are popped, if the guess holds.
    int fall;

    INLINE u32 of(u32 note, Edits edits, Guide here, int spare) const {
      bool in_vain = (spare - fall < here.need()) | (bool(here.bits & Guide::FLAT) & (spare - fall == 1));
      return note & (edits.in_gap() ? in_gap : after_match) & (in_vain ? ~(15u << NOTE_MISMATCHES) : ~0u);
    }
  };

  INLINE Keeping keeping() const {
    u32 always = NOTE_MATCH | (target_score(0) <= last_score ? 15 << NOTE_MISMATCHES : 0);
    return {always | (target_score(targets.open) <= last_score ? NOTE_GAPS : 0),
            always | (target_score(targets.extension) <= last_score ? NOTE_GAPS : 0),
            hits == 0 && target_score(0) > guess ? budget - guessed_budget : 0};
  }

  // Lists the top pages of the current stack, one for each warp.
  INLINE void open_window(u32 stack) {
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

  // The window's chains count from the top of the stack.
  INLINE Node entry_of(u32 chain) const {
    u32 depth = chain + PAGE_ENTRIES - fill, page = shared.window_pages[IS_TEAM ? depth / PAGE_ENTRIES : 0];
    return Node::unpack(batch.pool.entries[u64(page) * PAGE_ENTRIES + ~depth % PAGE_ENTRIES]);
  }

  // Adds to a count of the window, and gives what it was. A lone warp keeps its `own`.
  INLINE u32 claim(u32 &own, u32 &teams, u32 count) const {
    if (IS_TEAM) own = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&teams, count) : 0, 0);
    own += count;
    return own - count;
  }

  // Walks chains of the window until none is left or they have branched enough. Returns how many have been started.
  INLINE u32 walk() {
    const Keeping kept = keeping();
    const u32 walkers = vote(threadIdx.x < lanes);
    u32 started = 0, chain = 0, summary = 0;
    bool active = false, exact = false;
    Node node = {};
    Guide here = {};
    int spare = 0;
    u64 tally = 0;
    for (branchings = 0; walkers; rounds++) {
      u32 idle = vote(!active);
      if (started < available && branchings < WARPS * ENOUGH_BRANCHINGS) {
        u32 takers = idle & walkers, next = claim(started, shared.started, __popc(takers)) + lanes_before(takers);
        if (takers >> lane() & 1 && next < available) {
          chain = next;
          node = entry_of(chain);
          spare = budget - node.edits.differences(rules);
          exact = only_matches(node.edits, spare);
          here = node.remaining ? guide(node) : Guide{};
          bool viable = spare >= here.bound();
          active = viable && node.remaining > 0;
          tally = 0;
          summary = exact ? SUMMARY_LEAF : 0;
          if (viable && !active) scratch().found[chain] = node.packed();
          if (!active) end_chain(chain, 0, viable ? SUMMARY_LEAF | SUMMARY_HIT : SUMMARY_LEAF);
        }
      } else if (idle == ALL_LANES) {
        break;
      }

      // Lanes that only match and lanes that branch make the same look-up, so that it is issued once.
      u32 note = 0, children = 0;
      bool matches = false;
      Ranks::Narrowed next;
      if (active) {
        next = ranks.narrow(bwt_of(node.edits), node.low, node.high, here.symbol());
        matches = next.present >> here.symbol() & 1;
        if (!exact) {
          note = allowed_differences(node, here, spare) & (NOTE_INSERTION | next.present * (1 << NOTE_DELETIONS | 1 << NOTE_MISMATCHES));
          if (targets.single_steps && matches) note |= NOTE_MATCH;
          children = __popc(note);
          note = kept.of(note, node.edits, here, spare);
        }
      }

      if (u32 branching = vote(note)) {
        u32 slot = claim(branchings, shared.branchings, __popc(branching)) + lanes_before(branching);
        if (branchings > WARPS * MAX_BRANCHINGS) break;
        if (note) {
          u32 gap_place = pushes_to(tally, gap_target(node.edits));
          tally += u64(__popc(note & NOTE_GAPS)) << TALLY_BITS * gap_target(node.edits);
          scratch().branchings[slot] = node.packed();
          scratch().notes[slot] = make_uint2(gap_place | pushes_to(tally, 0) << 16, note | chain << NOTE_CHAIN);
          tally += __popc(note >> NOTE_MISMATCHES);
          if (targets.single_steps && note & NOTE_MATCH) tally += 1ull << TALLY_BITS * targets.matched;
        }
      }

      if (active) {
        node = {next.low, next.high, node.remaining - 1, node.edits.matched()};
        summary += children;
        if (!matches || (targets.single_steps && note & NOTE_MATCH)) {
          summary |= children << 16;
          active = false;
        } else if (node.remaining == 0) {
          scratch().found[chain] = node.packed();
          summary |= SUMMARY_HIT;
          active = false;
        } else {
          here = guide(node);
          active = exact || spare >= here.bound();
          exact |= spare == 0;
        }
        if (!active) end_chain(chain, tally, summary);
      }
    }
    return started;
  }

  INLINE void end_chain(u32 chain, u64 tally, u32 summary) const {
    shared.tallies[chain] = tally;
    shared.summaries[chain] = summary;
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
      cast_shadow(root_of(entry.edits), rules.roots == 1 ? u64(int(occurrences)) : occurrences, entry.remaining);
      changed = true;
    }
    return PENDING;
  }

  // Applies the limit on entries and the hits of the chains walked, in order. Lowers `chains` to those that
  // stand, turns their tallies into the places of their pushes, and sums these in `pushes` and all in `children`.
  INLINE Status settle(u64 &pushes, u32 &children) {
    bool changed = false;
    for (u32 first = 0; first < chains; first += WARP) {
      u32 chain = first + lane(), summary = chain < chains ? shared.summaries[chain] : SUMMARY_LEAF;
      u32 branched = vote(!(summary & SUMMARY_LEAF)), through = children;
      u64 before = 0;
      if (branched) {
        through += sum_through_lane(summary & 0xffff);
        children = __shfl_sync(ALL_LANES, through, WARP - 1);
      }
      if (branchings) {
        u64 tally = chain < chains ? shared.tallies[chain] : 0;
        before = pushes + sum_through_lane(tally) - tally;
        pushes = __shfl_sync(ALL_LANES, before + tally, WARP - 1);
        if (chain < chains) shared.tallies[chain] = before;
      }
      // The queue is longest just before a chain's last pop.
      long long peak = live - chain + through - (summary >> 16 & 15);
      u32 over = vote(chain < chains && peak > rules.max_entries);
      u32 events = over | vote(summary & SUMMARY_HIT) | (changed ? branched : 0);
      while (events) {
        u32 next = __ffs(events) - 1;
        bool leaf = !(branched >> next & 1);
        if (changed && !leaf) {
          chains = first + next;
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

  // Lane 0 pops the settled chains and makes room for their pushes. A hit among them may have lowered the last score.
  INLINE bool move_stacks(u64 pushes) {
    const PagePool &pool = batch.pool;
    for (u32 left = chains; left;) {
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

  INLINE void store(u32 place, const Node &node) const {
    batch.pool.entries[u64(shared.push_pages[place / PAGE_ENTRIES]) * PAGE_ENTRIES + place % PAGE_ENTRIES] = node.packed();
  }

  // Writes the children of the settled chains, in bwa's order: insertion, deletions, mismatches
  // cycling up from the read's symbol, match.
  INLINE void push() const {
    for (u32 slot = threadIdx.x; slot < branchings; slot += WARPS * WARP) {
      uint2 places = scratch().notes[slot];
      Node node = Node::unpack(scratch().branchings[slot]);
      u32 note = places.y % (1 << NOTE_CHAIN), chain = places.y >> NOTE_CHAIN;
      u32 target = gap_target(node.edits);
      if (target_score(target) > last_score) note &= ~NOTE_GAPS;
      if (target_score(0) > last_score) note &= ~(15 << NOTE_MISMATCHES);
      if (chain >= chains || note == 0) continue;

      u64 lows[4], highs[4], before = shared.tallies[chain];
      ranks.step_all(bwt_of(node.edits), node.low, lows);
      ranks.step_all(bwt_of(node.edits), node.high, highs);
      u32 gap = node.edits.in_gap() ? Edits::EXTENSION : Edits::OPEN, symbol = guide(node).symbol();
      u32 gap_place = shared.push_starts[target] + pushes_to(before, target) + (places.x & 0xffff);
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
        if (targets.single_steps && note & NOTE_MATCH && other == symbol) {
          u32 top = stacks[score];
          batch.pool.entries[u64(top >> FILL_BITS) * PAGE_ENTRIES + top % (1 << FILL_BITS) - 1] =
              Node{lows[other], highs[other], node.remaining - 1, node.edits.matched()}.packed();
        }
      }
    }
  }

  // The leader of a team has the others carry out an order.
  INLINE void give(Order order) const {
    if (!IS_TEAM) return;
    if (lane() == 0) {
      shared.order = order;
      shared.progress = *this;
      shared.started = shared.branchings = 0;
    }
    meet();
  }

  // A team's warps come here from different places, which `__syncthreads` does not allow.
  INLINE static void meet() {
    if (IS_TEAM) __barrier_sync(0);
    else __syncwarp();
  }

  INLINE void help() {
    for (meet(); shared.order != LEAVE; meet()) {
      static_cast<Progress &>(*this) = shared.progress;
      if (shared.order == WALK) walk();
      else push();
      meet();
    }
  }

  // False if the chains branched too often.
  INLINE bool walk_window() {
    give(WALK);
    chains = walk();
    meet();
    if (IS_TEAM) chains = shared.started, branchings = shared.branchings;
    chains = min(chains, available);
    __syncwarp();
    return branchings <= WARPS * MAX_BRANCHINGS;
  }

  INLINE void begin() {
    budget = task.budget;
    score = best_score = best_occurrences = hits = 0;
    last_score = min(int(batch.scores) - 1, guess + rules.mismatch_penalty);
    guessed_budget = min(budget, guess / max(least_penalty(), 1) + 1);
    live = rules.roots;
    for (u32 stack = lane(); stack < batch.scores; stack += WARP) stacks[stack] = EMPTY_STACK;
    for (int root = 0; root < rules.roots; root++) make_guides(root, task.length);
    if (lane() == 0) {
      shared.pages.reset(batch.pool);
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
                              sizeof(Scratch<1>) / sizeof(filter::Probe));
  }

  // One search, on the current guess.
  INLINE Status attempt(bool &unfiltered) {
    begin();
    int ambiguous = 0;
    for (int start = 0; start < task.length; start += WARP)
      ambiguous += __popc(vote(start + lane() < task.length && guides[start + lane()].symbol() > 3));
    if (ambiguous > budget) return FINISHED;

    for (lanes = WARPS * WARP; score <= (hits ? last_score : min(last_score, guess));) {
      u32 stack = stacks[score];
      if (stack == EMPTY_STACK) {
        u32 filled = vote(score + int(lane()) <= last_score && stacks[score + lane()] != EMPTY_STACK);
        score += filled ? __ffs(filled) - 1 : WARP;
        lanes = WARPS * WARP;
        if (filled && unfiltered && hits == 0 && score <= guess && filter::is_due(rules, score, live)) {
          if (has_no_hit()) return RULED_OUT;
          unfiltered = false;
          __syncwarp();
        }
        continue;
      }
      if (batch.deadline.has_passed_for_warp(Deadline::FOR_ALL_WORK)) return OUT_OF_TIME;
      if (!IS_TEAM && rounds > batch.patience) return TOO_HEAVY;
      open_window(stack);
      if (!walk_window()) {
        lanes /= 2;
        continue;
      }
      u64 pushes = 0;
      u32 children = 0;
      // Past the guess, the count includes entries that bwa has popped.
      if (Status status = settle(pushes, children)) return status == CUT_SHORT && score > guess ? COUNT_IN_DOUBT : status;
      live += (long long)children - chains;
      __syncwarp();
      if (vote(lane() == 0 && !move_stacks(pushes))) return OUT_OF_PAGES;
      __syncwarp();
      if (pushes) {
        give(PUSH);
        push();
        meet();
      }
    }
    if (guess == NO_GUESS) return FINISHED;
    return hits == 0 && live > 0 ? GUESSED_TOO_LOW : live > rules.max_entries ? COUNT_IN_DOUBT : FINISHED;
  }

  // The first guess is that the bound is tight, the second allows two more mismatches, and the third attempt has none.
  // Attempts are counted from `attempts` on.
  INLINE Status run(u32 &attempts) {
    int bound = task.budget;
    for (int root = 0; root < rules.roots; root++) bound = min(bound, int(batch.widths[task.widths + (root + 1) * task.length - 1].bound()));
    bool unfiltered = rules.extensions_are_differences;
    bool may_guess = rules.extensions_are_differences && !rules.exhaustive && !targets.single_steps;
    for (rounds = 0;;) {
      int mismatches = bound + 2 * attempts;
      guess = may_guess && attempts < 2 && mismatches <= task.budget ? mismatches * rules.mismatch_penalty : NO_GUESS;
      Status status = attempt(unfiltered);
      settle_pages();
      // Hits cast shadows on the widths.
      if (hits && (status == COUNT_IN_DOUBT || status == TOO_HEAVY)) measure_again(batch, ranks, task);
      if (status < GUESSED_TOO_LOW) return status;
      attempts = status == COUNT_IN_DOUBT ? 2 : attempts + 1;
    }
  }

  // Every lane's writes must land before another warp is lent the same pages.
  INLINE void settle_pages() const {
    __syncwarp();
    if (shared.pages.last_slab != shared.pages.first_slab) __threadfence();
    __syncwarp();
  }
};

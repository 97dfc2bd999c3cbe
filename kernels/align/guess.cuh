// Guessing: the outer loops of the search of one read.
//
// Most children that bwa pushes are never popped, because a hit ends the search first. So an attempt guesses the score
// of the first hit. Children that could give no hit if the guess holds are counted for `-m`, but not stored. If there is
// no hit by the guessed score, or the count leaves it unclear whether `-m` stops bwa, the search starts again.
#pragma once
#include "align/bounds.cuh"
#include "align/read.cuh"

// Above every score.
constexpr int NO_GUESS = 1 << 20;

// Computes the read's bounds afresh, for another attempt. It is not inlined, so that it takes no registers from the
// search.
__device__ __noinline__ void compute_bounds_again(const SearchBatch &batch, Ranks ranks, ReadTask task) {
  if (lane() < batch.rules.roots)
    compute_bounds(ranks, batch.rules, lane(), batch.bases + task.bases, task.length,
                   batch.widths + task.widths + lane() * task.length);
  __syncwarp();
}

// Which children of the current score's paths are stored. The others are only counted: they score over `last_score`, so
// that bwa would end the search on popping one, or they will fail the bounds if the guess holds.
struct StoredChildren {
  // The CHILD_ bits that are stored, for a parent that is not in a gap and for one that is.
  u32 after_match, in_gap;
  // How far `max_diff` will have fallen when these mismatches are popped, if the guess holds.
  int max_diff_drop;

  INLINE u32 of(u32 mask, Edits edits, Guide here, int spare) const {
    bool in_vain = (spare - max_diff_drop < here.spare_needed()) |
                   (bool(here.bits & Guide::SAME_WIDTH) & (spare - max_diff_drop == 1));
    return mask & (edits.in_gap() ? in_gap : after_match) & (in_vain ? ~(15u << CHILD_MISMATCHES) : ~0u);
  }
};

template <u32 WARPS>
INLINE StoredChildren ReadSearch<WARPS>::stored_children() const {
  u32 always = CHILD_MATCH | (target_score(0) <= last_score ? 15 << CHILD_MISMATCHES : 0);
  return {always | (target_score(targets.open) <= last_score ? CHILD_GAPS : 0),
          always | (target_score(targets.extension) <= last_score ? CHILD_GAPS : 0),
          hits == 0 && target_score(0) > guess ? max_diff - guessed_max_diff : 0};
}

// Starts an attempt, with the roots on the stack of score 0.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::begin() {
  max_diff = task.max_diff;
  score = best_score = best_occurrences = hits = 0;
  last_score = min(int(batch.scores) - 1, guess + rules.mismatch_penalty);
  guessed_max_diff = min(max_diff, guess / max(least_penalty(), 1) + 1);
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

// Asks the filter. It runs between two scores, so it can use the scratch memory of the windows.
template <u32 WARPS>
INLINE bool ReadSearch<WARPS>::has_no_hit() const {
  return !filter::may_align(ranks, rules.roots, guides + (rules.roots - 1) * task.length, task.length, max_diff,
                            shared.planes, reinterpret_cast<filter::Probe *>(&scratch()),
                            sizeof(Scratch<1>) / sizeof(filter::Probe));
}

// Searches the read once, on the current guess. `unfiltered` says whether the filter may still be asked.
template <u32 WARPS>
INLINE Status ReadSearch<WARPS>::attempt(bool &unfiltered) {
  begin();
  int ambiguous = 0;
  for (int start = 0; start < task.length; start += WARP)
    ambiguous += __popc(vote(start + lane() < task.length && guides[start + lane()].symbol() > 3));
  if (ambiguous > max_diff) return FINISHED;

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
    if (!IS_TEAM && rounds > batch.rounds_before_team) return TOO_HEAVY;
    open_window(stack);
    if (!walk_window()) {
      lanes /= 2;
      continue;
    }
    u64 pushes = 0;
    u32 children = 0;
    // Past the guess, `live` still counts entries that bwa has popped in vain, so it may pass `-m` where bwa does not.
    if (Status status = settle(pushes, children)) return status == CUT_SHORT && score > guess ? COUNT_IN_DOUBT : status;
    live += (long long)children - paths;
    __syncwarp();
    if (vote(lane() == 0 && !move_stacks(pushes))) return OUT_OF_PAGES;
    __syncwarp();
    if (pushes) {
      order_team(PUSH);
      push();
      sync_team();
    }
  }
  if (guess == NO_GUESS) return FINISHED;
  return hits == 0 && live > 0 ? GUESSED_TOO_LOW : live > rules.max_entries ? COUNT_IN_DOUBT : FINISHED;
}

// Makes every lane's writes visible, before another warp borrows the same pages.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::fence_pages() const {
  __syncwarp();
  if (shared.pages.last_slab != shared.pages.first_slab) __threadfence();
  __syncwarp();
}

// Searches the read, in up to three attempts. The first guesses that the first hit has exactly as many mismatches as
// the lower bound D, the second allows two more, and the third has no guess. A team goes on from the `attempts` of the
// lone warp.
template <u32 WARPS>
INLINE Status ReadSearch<WARPS>::run(u32 &attempts) {
  int bound = task.max_diff;
  for (int root = 0; root < rules.roots; root++)
    bound = min(bound, int(batch.widths[task.widths + (root + 1) * task.length - 1].bound()));
  bool unfiltered = rules.extensions_are_differences;
  bool may_guess = rules.extensions_are_differences && !rules.exhaustive && !targets.single_steps;
  for (rounds = 0;;) {
    int mismatches = bound + 2 * attempts;
    guess = may_guess && attempts < 2 && mismatches <= task.max_diff ? mismatches * rules.mismatch_penalty : NO_GUESS;
    Status status = attempt(unfiltered);
    fence_pages();
    // Hits have changed the widths, which the next attempt needs as they were.
    if (hits && (status == COUNT_IN_DOUBT || status == TOO_HEAVY)) compute_bounds_again(batch, ranks, task);
    if (status < GUESSED_TOO_LOW) return status;
    attempts = status == COUNT_IN_DOUBT ? 2 : attempts + 1;
  }
}

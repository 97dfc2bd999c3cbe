// Finds the part of a rescue's window in which a local alignment can reach a score, at a twentieth of Smith-Waterman's
// cost. Many windows have no such part. The CPU has no twin of this, for it changes no result.
//
// Let a mismatch and the opening of a gap each cost four matches or more. A stretch of matches then gains no more than
// the difference after it loses, but for the 5-mers in it. So an alignment scores at most the opening of a gap, plus a
// weight for each of its diagonals, less the extension of a gap from the first of those to the last. A diagonal's
// weight is a match for each 5-mer on it, less what is left of an opening after four matches. An N counts as a match.
#pragma once
#include "mem/smith_waterman.cuh"

constexpr int SHARED_KMER = 5;

// 32 bases, the first in the lowest bit.
struct Planes {
  u32 high, low;

  INLINE static Planes of_lanes(int code) { return {vote(code & 2), vote(code & 1)}; }
};

// The bits of `words` from bit `shift` of that with this `number`. Zeros follow the last.
template <int WORDS>
INLINE u32 shifted(const u32 (&words)[WORDS], int number, u32 shift) {
  return __funnelshift_r(words[number], number + 1 < WORDS ? words[number + 1] : 0, shift);
}

// The places at which five set bits start.
template <int WORDS>
INLINE int count_kmers(const u32 (&matches)[WORDS]) {
  u32 threes[WORDS];
  int count = 0;
#pragma unroll
  for (int word = WORDS - 1; word >= 0; word--) {
    threes[word] = matches[word] & shifted(matches, word, 1) & shifted(matches, word, 2);
    count += __popc(threes[word] & shifted(threes, word, 2));
  }
  return count;
}

// A lane takes each diagonal, which is numbered by its row in the first column. `gap` is the cheaper of each cost.
template <int WORDS>
INLINE Target promising_rows(const MemLaunch &launch, const LocalSearch &search, Gap gap, int least) {
  const auto &[query, padded, window, enough] = search;
  Planes codes[WORDS], bases[WORDS + 1] = {};
  u32 present[WORDS], ambiguous[WORDS];
#pragma unroll
  for (int word = 0; word < WORDS; word++) {
    int column = word * WARP + lane(), code = column < query.length ? query[column] : 0;
    codes[word] = Planes::of_lanes(code);
    present[word] = vote(column < query.length);
    ambiguous[word] = vote(code == AMBIGUOUS);
  }
  int matched = launch.parameters.scoring.matched, needed = least - gap.open;
  // `best` is the most that a range of diagonals gains if it ends with `last`, and `total` is the sum of all weights.
  int best = 0, total = 0, last = -WORDS * int(WARP), first_row = window.length, end_row = 0;
  for (int first = last; first < window.length; first += WARP) {
    // Rows outside the window have arbitrary bases, which can only raise the bound.
    bases[WORDS] = Planes::of_lanes(window.base(launch.strands, first + WORDS * WARP + lane()));
    u32 matches[WORDS];
#pragma unroll
    for (int word = 0; word < WORDS; word++) {
      u32 high = __funnelshift_r(bases[word].high, bases[word + 1].high, lane()) ^ codes[word].high;
      u32 low = __funnelshift_r(bases[word].low, bases[word + 1].low, lane()) ^ codes[word].low;
      matches[word] = (~(high | low) & present[word]) | ambiguous[word];
      bases[word] = bases[word + 1];
    }
    int own = (count_kmers(matches) + SHARED_KMER - 1) * matched - gap.open;
    for (u32 weighty = vote(own > 0); weighty; weighty &= weighty - 1) {
      int diagonal = first + __ffs(weighty) - 1, weight = __shfl_sync(ALL_LANES, own, diagonal - first);
      best = max(0, best - (diagonal - last) * gap.extend) + weight;
      total += weight;
      last = diagonal;
      if (best < needed) continue;
      // What is gained beyond the need can pay for gaps to either side, which cost at least 1 for each base.
      first_row = min(first_row, max(0, diagonal - (total - needed)));
      end_row = max(end_row, min(window.length, diagonal + (best - needed) + padded));
    }
  }
  return {window.first + first_row * window.step, window.step, max(0, end_row - first_row)};
}

// The part of a search's window that holds every alignment that scores `least` or more.
INLINE Target promising_part(const MemLaunch &launch, const LocalSearch &search, int least) {
  const auto &[query, padded, window, enough] = search;
  const Scoring &scoring = launch.parameters.scoring;
  Gap gap{min(scoring.deletion.open, scoring.insertion.open), min(scoring.deletion.extend, scoring.insertion.extend)};
  bool is_bounded = min(scoring.mismatch, gap.open) >= (SHARED_KMER - 1) * scoring.matched && gap.extend > 0;
  // The limit on the window keeps the sums within 31 bits.
  if (!is_bounded || least <= gap.open || query.length > 8 * int(WARP) || window.length > 1 << 15) return window;
  return query.length <= 5 * int(WARP) ? promising_rows<5>(launch, search, gap, least) : promising_rows<8>(launch, search, gap, least);
}

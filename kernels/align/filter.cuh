// The filter that proves that a read has no hit; see src/align/filter.rs. Here a warp grows 32 probes at a time.
#pragma once
#include "align/types.cuh"
#include "fm/index.cuh"

namespace filter {

constexpr int LONGEST_READ = 120, MOST_PIECES = 8, MOST_SPARE = 4;
constexpr u32 MOST_STEPS = 1 << 15;
constexpr u64 LEVELS = 0x001001001001001ull;

INLINE bool is_due(const SearchRules &rules, int score, long long live) {
  return score >= 2 * rules.mismatch_penalty && live >= 128;
}

struct ReadPart {
  int start, length, pieces;

  INLINE ReadPart below(u32 number) const {
    ReadPart part = *this;
    for (int bit = 30 - __clz(number); bit >= 0; bit--) {
      int pieces = part.pieces / 2;
      int length = part.pieces == 3 ? part.length * 2 / 5 : part.length * pieces / max(part.pieces, 1);
      part = number >> bit & 1 ? ReadPart{part.start + length, part.length - length, part.pieces - pieces}
                               : ReadPart{part.start, length, pieces};
    }
    return part;
  }
};

INLINE u64 with_insertions(u64 states) {
  states |= states >> 11;
  states |= states >> 22;
  return states | states >> 44;
}

INLINE u64 within(int left) { return ((1u << max(min(left, 4) + 5, 0)) - 1) * LEVELS; }

struct __align__(16) Probe {
  u64 own, other, states;
  u64 size : 40;
  u64 cursor : 8;
  long long left : 8;
  u64 covered : 4, rightward : 1, other_strand : 1;

  INLINE Probe entering(ReadPart read, ReadPart part, bool to_the_right, int spare) const {
    Probe probe = *this;
    if (to_the_right != bool(rightward)) probe.own = other, probe.other = own;
    probe.states = with_insertions(16ull << 12 * spare) & within(part.length);
    probe.cursor = to_the_right ? part.start : read.length - part.start - part.length;
    probe.left = part.length;
    probe.rightward = to_the_right;
    return probe;
  }
};

// For each direction and symbol, a bit for each place where the read has it. The bits are shifted up by four, so that a
// window can start before the read does.
struct Planes {
  u32 words[2][4][5];

  INLINE void fill(const Guide *guides, int length) {
    for (u32 rightward = 0; rightward < 2; rightward++)
      for (int word = 0; word < 5; word++) {
        int place = word * 32 + int(lane()) - 4;
        u32 own = place >= 0 && place < length ? guides[rightward ? place : length - 1 - place].symbol() : 4;
        for (u32 symbol = 0; symbol < 4; symbol++) {
          u32 bits = vote(own == symbol);
          if (lane() == 0) words[rightward][symbol][word] = bits;
        }
      }
  }

  INLINE u32 window(u32 rightward, u32 symbol, u32 cursor) const {
    const u32 *word = &words[rightward][symbol][cursor / 32];
    return __funnelshift_r(word[0], word[1], cursor) & 511;
  }
};

// Not inlined, so that it takes no registers from the search. `stack` has room for `capacity` probes.
__device__ __noinline__ bool may_align(Ranks ranks, u32 bwts, const Guide *guides, int length, int max_diff,
                                       Planes &planes, Probe *stack, u32 capacity) {
  u64 rows = ranks.index.rows;
  if (max_diff >= MOST_PIECES || length > LONGEST_READ || length < (63 - __clzll(rows)) / 2 + 3 * max_diff) return true;
  planes.fill(guides, length);
  ReadPart read = {0, length, max_diff + 1};
  u32 top = 0, steps = 0;
  auto push = [&](bool wanted, const Probe &probe) {
    u32 votes = vote(wanted);
    if (wanted) stack[top + lanes_before(votes)] = probe;
    top += __popc(votes);
  };

  u32 number = lane() % 16, strand = lane() / 16;
  ReadPart piece = read.below(max(number, 1u));
  bool is_piece = number && piece.pieces == 1 && (number == 1 || read.below(number / 2).pieces > 1);
  push(is_piece && strand < bwts, Probe{0, 0, 0, rows, 0, 0, number, 0, strand}.entering(read, piece, true, 0));

  while (top) {
    u32 taken = min(top, WARP);
    top -= taken;
    steps += taken;
    __syncwarp();
    Probe probe = lane() < taken ? stack[top + lane()] : Probe{};
    __syncwarp();
    u32 which = bwts == 2 && probe.rightward != probe.other_strand, order = bwts == 1 ? 3 : 0;
    u32 flip = 3 * u32(bwts == 1 ? probe.rightward : probe.other_strand);
    u64 lows[4], highs[4];
    ranks.step_all(which, probe.own, lows);
    ranks.step_all(which, probe.own + probe.size, highs);

    u64 allowed = within(int(probe.left) - 1), ended = probe.states & ~allowed;
    if (steps > MOST_STEPS || top + 5 * WARP > capacity || vote(ended && probe.covered == 1)) return true;
    if (vote(ended)) {
      ReadPart sibling = read.below(ended ? probe.covered ^ 1 : 1);
      int spare = ended ? (63 - __clzll(ended)) / 12 + sibling.pieces : 0;
      if (vote(spare > MOST_SPARE)) return true;
      Probe next = probe.entering(read, sibling, probe.covered % 2 == 0, spare);
      next.covered /= 2;
      push(ended, next);
    }

    Probe child = probe;
    child.other += probe.size;
    child.cursor++;
    child.left--;
    u64 edited = probe.states >> 12 | probe.states >> 13;
#pragma unroll
    for (int rank = 3; rank >= 0; rank--) {
      child.own = order ? lows[3 - rank] : lows[rank];
      child.size = (order ? highs[3 - rank] : highs[rank]) - child.own;
      child.other -= child.size;
      u64 matched = probe.states & planes.window(probe.rightward, rank ^ order ^ flip, probe.cursor) * LEVELS;
      child.states = with_insertions(matched | edited) & allowed;
      push(child.size && child.states, child);
    }
  }
  return false;
}

}  // namespace filter

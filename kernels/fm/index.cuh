// Rank queries on the 32-byte blocks of src/fm/rank.rs.
#pragma once
#include "common.cuh"

// The longest text fills 32, and its last row starts another.
constexpr u32 MAX_SUPERBLOCKS = 33;

struct __align__(32) RankBlock {
  u32 counts[4];
  ulonglong2 planes;  // the high and the low bits of 64 symbols, the first in the top bit
};

// One BWT, or the two of a classic index, which have one superblock each.
struct FmIndex {
  const RankBlock *blocks[2];
  u64 primary[2];
  const u64 *bases;
  u64 superblocks;
  u64 rows;
};

// An index whose superblock table is in shared memory.
struct Ranks {
  const FmIndex &index;
  const u64 *bases;

  struct Place {
    const RankBlock *block;
    const u64 *bases;
    u32 offset;
  };

  // Every thread of the block must call this.
  INLINE static Ranks load(const FmIndex &index) {
    __shared__ u64 bases[MAX_SUPERBLOCKS * 4];
    for (u32 entry = threadIdx.x; entry < index.superblocks * 4; entry += blockDim.x)
      bases[entry] = index.bases[entry];
    __syncthreads();
    return {index, bases};
  }

  INLINE u64 primary(u32 which) const { return which ? index.primary[1] : index.primary[0]; }

  INLINE Place place(u32 which, u64 row) const {
    u64 position = row - (row > primary(which));
    return {(which ? index.blocks[1] : index.blocks[0]) + position / 64,
            bases + (which + u32(position >> 32)) * 4, u32(position) % 64};
  }

  INLINE static u32 matches_before(ulonglong2 planes, u32 symbol, u32 offset) {
    u64 matches = (symbol & 2 ? planes.x : ~planes.x) & (symbol & 1 ? planes.y : ~planes.y);
    return __popcll(matches & ~(~0ull >> offset));
  }

  // One end of a backward-search step: the first row that starts with `symbol`, plus its occurrences in the BWT before
  // `row`. `which` is the number of the BWT.
  INLINE u64 step(u32 which, u64 row, u32 symbol) const {
    Place at = place(which, row);
    u32 count = __ldg(&at.block->counts[symbol]);
    return at.bases[symbol] + (count + matches_before(__ldg(&at.block->planes), symbol, at.offset));
  }

  // The count of each symbol, from the start of the superblock up to `at`.
  INLINE static uint4 counts_before(Place at) {
    uint4 counts = __ldg(reinterpret_cast<const uint4 *>(at.block->counts));
    ulonglong2 planes = __ldg(&at.block->planes);
    u64 before = ~(~0ull >> at.offset);
    u32 high = __popcll(planes.x & before), low = __popcll(planes.y & before);
    u32 both = __popcll(planes.x & planes.y & before);
    return make_uint4(counts.x + at.offset + both - high - low, counts.y + low - both, counts.z + high - both, counts.w + both);
  }

  INLINE static u32 pick(uint4 counts, u32 symbol) {
    return symbol & 2 ? (symbol & 1 ? counts.w : counts.z) : (symbol & 1 ? counts.y : counts.x);
  }

  INLINE void step_all(u32 which, u64 row, u64 (&next)[4]) const {
    Place at = place(which, row);
    uint4 counts = counts_before(at);
#pragma unroll
    for (u32 symbol = 0; symbol < 4; symbol++) next[symbol] = at.bases[symbol] + pick(counts, symbol);
  }

  // The interval after a backward-search step, and a bit for each symbol whose step would not leave it empty.
  struct Narrowed {
    u64 low, high;
    u32 present;
  };

  // A backward-search step. Only the low two bits of `symbol` count.
  INLINE Narrowed narrow(u32 which, u64 low, u64 high, u32 symbol) const {
    Place from = place(which, low), to = place(which, high);
    uint4 first = counts_before(from), last = counts_before(to);
    u32 present = (first.x != last.x) | (first.y != last.y) << 1 | (first.z != last.z) << 2 | (first.w != last.w) << 3;
    if (from.bases != to.bases) {
      present = 0;
#pragma unroll 1
      for (u32 other = 0; other < 4; other++)
        present |= u32(from.bases[other] + pick(first, other) != to.bases[other] + pick(last, other)) << other;
    }
    return {from.bases[symbol & 3] + pick(first, symbol), to.bases[symbol & 3] + pick(last, symbol), present};
  }

  // The LF mapping: the row of the suffix that starts one symbol earlier, and that symbol. `row` must not be the
  // primary.
  INLINE u64 previous_row(u32 which, u64 row, u32 &symbol) const {
    Place at = place(which, row);
    uint4 counts = __ldg(reinterpret_cast<const uint4 *>(at.block->counts));
    ulonglong2 planes = __ldg(&at.block->planes);
    symbol = (planes.x >> (63 - at.offset) & 1) << 1 | (planes.y >> (63 - at.offset) & 1);
    u32 count = symbol & 2 ? (symbol & 1 ? counts.w : counts.z) : (symbol & 1 ? counts.y : counts.x);
    return at.bases[symbol] + (count + matches_before(planes, symbol, at.offset));
  }
};

// Rank queries on a set's BWT. src/set/rank.rs has the layout, and the CPU's twin.
#pragma once
#include "common.cuh"

constexpr u64 GRANULE_ROWS = 128;
constexpr u64 SPAN_ROWS = 64 * GRANULE_ROWS;
constexpr u64 SLAB_ROWS = 1 << 20;
constexpr u32 BLOCK_RUNS = 24;
constexpr u32 COUNT_BITS = 21;

// Its arrays are only indexed by constants, so that it stays in registers.
struct alignas(16) SetBlock {
  u64 counts[2];
  u64 body[6];

  INLINE bool is_planes() const { return counts[0] >> 63; }
  INLINE u32 run(u32 index) const { return u32(body[index / 4] >> (index % 4 * 16)) & 0xffff; }

  // The rows of a half granule that hold `symbol`.
  INLINE u64 rows_with(u32 half, u32 symbol) const {
    u64 rows = ~0ull;
#pragma unroll
    for (u32 bit = 0; bit < 3; bit++) rows &= body[3 * half + bit] ^ (u64(symbol >> bit & 1) - 1);
    return rows;
  }

  INLINE u32 symbol(u64 row) const {
    u32 found = 0;
    if (is_planes()) {
#pragma unroll
      for (u32 bit = 0; bit < 3; bit++) found |= u32((row & 64 ? body[3 + bit] : body[bit]) >> (row % 64) & 1) << bit;
      return found;
    }
    u32 key = u32(row % SPAN_ROWS) << 3 | 7;
#pragma unroll
    for (u32 index = 0; index < BLOCK_RUNS; index++) found = run(index) <= key ? run(index) : found;
    return found & 7;
  }

  // How often `symbol` occurs in the slab before `row`.
  INLINE u32 rank(u64 row, u32 symbol) const {
    u32 sum = u32((symbol % 2 ? counts[1] : counts[0]) >> (symbol / 2 * COUNT_BITS)) & ((1u << COUNT_BITS) - 1);
    if (is_planes()) {
      u64 before = (1ull << (row % 64)) - 1;
      return sum + __popcll(rows_with(0, symbol) & (row & 64 ? ~0ull : before)) +
             __popcll(rows_with(1, symbol) & (row & 64 ? before : 0));
    }
    u32 end = u32(row % SPAN_ROWS);
#pragma unroll
    for (u32 later = 0; later < BLOCK_RUNS; later++) {
      u32 entry = run(BLOCK_RUNS - 1 - later), start = entry >> 3 < end ? entry >> 3 : end;
      sum += (entry & 7) == symbol ? end - start : 0;
      end = start;
    }
    return sum;
  }
};

struct alignas(16) SetSpan {
  u64 first_block, starts;
};

struct SetRanks {
  const u64 *blocks, *spans, *bases;

  INLINE SetBlock block(u64 row) const {
    SetSpan span = reinterpret_cast<const SetSpan *>(spans)[row / SPAN_ROWS];
    u64 number = span.first_block + __popcll(span.starts << (63 - row / GRANULE_ROWS % 64)) - 1;
    return reinterpret_cast<const SetBlock *>(blocks)[number];
  }

  // The LF mapping, where `own` is the block of `row`.
  INLINE u64 extend(const SetBlock &own, u64 row, u32 symbol) const {
    return bases[row / SLAB_ROWS * 8 + symbol] + own.rank(row, symbol);
  }
};

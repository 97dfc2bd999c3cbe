// The exact search of short patterns, and the marking of suspect rows. The host side is src/query/gpu.rs.
#include "fm/index.cuh"
#include "fm/samples.cuh"

// Replaces each pattern by its suffix-array interval. A pattern has two bits a symbol, with the first symbol in the
// lowest bits and a set bit after the last.
KERNEL match_patterns(const __grid_constant__ FmIndex index, u32 which, ulonglong2 *patterns, u64 count) {
  Ranks ranks = Ranks::load(index);
  if (thread_index() >= count) return;
  ulonglong2 symbols = patterns[thread_index()];
  u64 low = 0, high = index.rows;
  while (low < high && (symbols.y || symbols.x > 1)) {
    low = ranks.step(which, low, symbols.x & 3);
    high = ranks.step(which, high, symbols.x & 3);
    symbols = {symbols.x >> 2 | symbols.y << 62, symbols.y >> 2};
  }
  patterns[thread_index()] = {low, high};
}

constexpr u64 CELL = 64, WALK_CELL = 2048;

INLINE bool has_bit(const u64 *bits, u64 bit) { return bits[bit / 64] >> bit % 64 & 1; }

// `mark` of src/query/suspects.rs, with a thread for each sampled row from number `first` on.
KERNEL mark_suspects(const __grid_constant__ FmIndex index, u32 which, Samples samples, u64 origin, const u64 *cells,
                     const u64 *walk_cells, u64 *marks, u64 first) {
  Ranks ranks = Ranks::load(index);
  u64 row = (first + thread_index()) << samples.interval_bits;
  if (row >= index.rows) return;
  u64 position = samples.position(row, index.rows - 1);
  if (position >= index.rows || !has_bit(walk_cells, (origin + position) / WALK_CELL)) return;
  do {
    if (row > 0 && has_bit(cells, (origin + position) / CELL)) atomicOr(&marks[row / 64], 1ull << row % 64);
    if (row == ranks.primary(which) || position-- == 0) return;
    u32 symbol;
    row = ranks.previous_row(which, row, symbol);
  } while (!samples.holds(row));
}

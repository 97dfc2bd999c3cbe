// Walks of LF steps: suffix-array look-up, and the proof that `verify` runs. The host sides are src/fm/locate.rs and
// src/fm/walk.rs.
#include "fm/index.cuh"
#include "fm/samples.cuh"
#include "sufsort/text.cuh"

// Replaces each row, whose top bit says which BWT it is in, by its position. A walk that comes back
// to its start, which only a damaged index allows, gives all ones.
KERNEL locate_rows(const __grid_constant__ FmIndex index, Samples forward, Samples reverse, u64 *rows,
                   u64 count) {
  Ranks ranks = Ranks::load(index);
  if (thread_index() >= count) return;
  u32 which = rows[thread_index()] >> 63, symbol;
  Samples samples = which ? reverse : forward;
  u64 start = rows[thread_index()] << 1 >> 1, row = start, steps = 0;
  while (row != ranks.primary(which) && !samples.holds(row)) {
    row = ranks.previous_row(which, row, symbol);
    steps++;
    if (row == start) {
      rows[thread_index()] = ~0ull;
      return;
    }
  }
  rows[thread_index()] = steps + (row == ranks.primary(which) ? 0 : samples.position(row, index.rows - 1));
}

// Walks from each sampled row with a number from `first` to `last` to the next sampled row, and compares with the text.
// Leaves the first sampled row whose walk disagrees in `first_bad`. A thread starts its next walk inside the same loop,
// because the walks' lengths vary widely.
KERNEL check_walks(const __grid_constant__ FmIndex index, Samples samples, TextView view, u64 first, u64 last,
                   u64 *first_bad) {
  PackedText<Dna> text{view};
  Ranks ranks = Ranks::load(index);
  u64 sample = first + thread_index(), row = 0, position = 0;
  bool walking = false;
  while (sample <= last) {
    if (!walking) {
      row = sample << samples.interval_bits;
      position = samples.position(row, text.length);
    }
    bool good = position <= text.length && (position == 0) == (row == ranks.primary(0));
    walking = good && position > 0;
    if (walking) {
      u32 symbol;
      row = ranks.previous_row(0, row, symbol);
      good = symbol == text.symbol(--position);
      if (good && samples.holds(row)) good = samples.position(row, text.length) == position;
      walking = good && !samples.holds(row);
    }
    if (!good) atomicMin(first_bad, sample << samples.interval_bits);
    if (!walking) sample += thread_count();
  }
}

// The lower bounds that prune the search, as src/align/bounds.rs computes them. The host side is src/align/gpu.rs.
#include "fm_index.cuh"
#include "search_types.cuh"

// One end of the exact matching that yields the bounds.
struct Stretch {
  u64 low, high;
  u32 restarts;

  INLINE void extend(const Ranks &ranks, u32 which, u32 symbol) {
    if (symbol < 4) {
      low = ranks.step(which, low, symbol);
      high = ranks.step(which, high, symbol);
    }
    if (symbol > 3 || low == high) *this = {0, ranks.index.rows, min(restarts + 1, 254u)};
  }
};

// A thread for each read and root.
KERNEL measure_widths(const __grid_constant__ FmIndex index, Rules rules, const ReadTask *tasks, u64 count,
                      const u8 *bases, Width *widths) {
  Ranks ranks = Ranks::load(index);
  if (thread_index() >= count * rules.roots) return;
  u32 root = thread_index() >= count;
  ReadTask task = tasks[thread_index() - root * count];
  int seed_start = task.length > rules.seed_length ? task.length - rules.seed_length : task.length;
  Stretch whole = {0, index.rows, 0}, seed = whole;
  for (int position = 0; position < task.length; position++) {
    u32 base = bases[task.bases + task.length - 1 - position], complement = base < 4 ? 3 - base : 4;
    u32 guide = (root + 1 == rules.roots ? complement : base) << Guide::SYMBOL_SHIFT;
    whole.extend(ranks, root, root ? complement : base);
    if (position >= seed_start) {
      Stretch before = seed;
      seed.extend(ranks, root, root ? complement : base);
      if (position > seed_start) {
        guide |= (before.restarts + 1) << 16;
        if (seed.restarts == before.restarts && seed.high - seed.low == before.high - before.low)
          guide |= Guide::SEED_FLAT;
      }
    }
    widths[task.widths + root * task.length + position] =
        Width{u64(guide) << 32}.with(whole.high - whole.low, whole.restarts);
  }
}

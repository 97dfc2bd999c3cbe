// Weights: a byte for each position, which a sort reports by row. src/sufsort/weights.rs explains the table.
#include "sufsort/text.cuh"

constexpr u32 LINE_POSITIONS = 256, LISTED_WEIGHTS = 23, UNLISTED = 255;

struct WeightLine {
  u64 changes[4];
  u8 earlier[4];
  u8 weights[LISTED_WEIGHTS + 1];
  u32 tag;

  INLINE u8 weight(u64 position) const {
    u32 word = position % LINE_POSITIONS / 64;
    u32 index = earlier[word] + __popcll(changes[word] << (63 - position % 64));
    return weights[index < LISTED_WEIGHTS ? index : LISTED_WEIGHTS];
  }
};

// Also lists in any order each row whose weight is UNLISTED, above its position. `total` counts them.
KERNEL weigh_rows(const WeightLine *lines, const u64 *order, u64 count, u8 *weights, u64 *unlisted, u64 *total) {
  u64 row = thread_index();
  if (row >= count) return;
  u64 position = position_of(order[row]);
  u8 weight = lines[position / LINE_POSITIONS].weight(position);
  weights[row] = weight;
  if (weight == UNLISTED) unlisted[atomicAdd(total, 1ull)] = row << POSITION_BITS | position;
}

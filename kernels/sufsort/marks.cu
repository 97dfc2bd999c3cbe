// Marks: positions whose rows a sort reports. The host side is src/sufsort/gpu/marks.rs.
#include "sufsort/text.cuh"

constexpr u32 NO_MARK = ~0u;

struct Marks {
  // In ascending order.
  const u64 *positions;
  // For each cell of 2^cell_bits positions, the number of marks before it.
  const u32 *directory;
  u64 cell_bits;

  INLINE u32 index_of(u64 position) const {
    u32 low = directory[position >> cell_bits], high = directory[(position >> cell_bits) + 1];
    while (low < high) {
      u32 middle = low + (high - low) / 2;
      u64 mark = positions[middle];
      if (mark == position) return middle;
      if (mark < position) low = middle + 1;
      else high = middle;
    }
    return NO_MARK;
  }
};

// The order within a group of tied items shows in the output if one of them is marked.
KERNEL keep_marked_groups(Marks marks, const u64 *items, const u32 *groups, u64 count, u8 *significant) {
  u64 index = thread_index();
  if (index < count && marks.index_of(position_of(items[index])) != NO_MARK) significant[groups[index]] = 1;
}

// Lists in any order each marked row, in the high half of a word, with its mark. `total` counts them.
KERNEL list_marked_rows(Marks marks, const u64 *order, u64 count, u64 *marked, u64 *total) {
  u64 row = thread_index();
  u32 mark = row < count ? marks.index_of(position_of(order[row])) : NO_MARK;
  if (mark != NO_MARK) marked[atomicAdd(total, 1ull)] = row << 32 | mark;
}

// Two sorts. `sort_as_bwa` runs on one thread, and leaves equal keys in bwa's order; see src/mem/sort.rs.
// `sort_together` runs on a warp and is quicker, but is only for keys that all differ.
#pragma once
#include "mem/types.cuh"

template <class T>
INLINE void exchange(T &one, T &other) {
  T held = one;
  one = other;
  other = held;
}

template <class T>
INLINE void comb(T *items, int count) {
  int gap = count;
  for (bool has_swapped = true; has_swapped || gap > 2;) {
    if (gap > 2) gap = int(gap / 1.2473309501039787);
    if (gap == 9 || gap == 10) gap = 11;
    has_swapped = false;
    for (int low = 0; low + gap < count; low++)
      if (items[low + gap] < items[low]) {
        exchange(items[low], items[low + gap]);
        has_swapped = true;
      }
  }
}

template <class T>
INLINE int partition(T *items, int count) {
  int last = count - 1, middle = last / 2 + 1;
  int chosen = items[middle] < items[0] ? (items[middle] < items[last] ? last : middle)
               : items[last] < items[0] ? 0
                                        : last;
  exchange(items[chosen], items[last]);
  T pivot = items[last];
  for (int low = 1, high = last - 1;; low++, high--) {
    while (items[low] < pivot) low++;
    while (low <= high && pivot < items[high]) high--;
    exchange(items[low], items[high <= low ? last : high]);
    if (high <= low) return low;
  }
}

template <class T>
__device__ __noinline__ void sort_as_bwa(T *items, int count) {
  constexpr int SHORT = 16;
  struct Part {
    int start, count, depth;
  } waiting[32];
  int parts = 0;
  if (count > 2) waiting[parts++] = {0, count, 2 * (32 - __clz(count - 1))};
  while (parts > 0) {
    Part part = waiting[--parts];
    if (part.depth == 1) {
      comb(items + part.start, part.count);
      continue;
    }
    int pivot = partition(items + part.start, part.count);
    Part longer{part.start, pivot, part.depth - 1},
        shorter{part.start + pivot + 1, part.count - pivot - 1, part.depth - 1};
    // The shorter side goes first, which keeps the stack small.
    if (longer.count < shorter.count) exchange(longer, shorter);
    if (longer.count > SHORT) waiting[parts++] = longer;
    if (shorter.count > SHORT) waiting[parts++] = shorter;
  }
  for (int next = 1; next < count; next++) {
    T own = items[next];
    int place = next;
    for (; place > 0 && own < items[place - 1]; place--) items[place] = items[place - 1];
    if (place < next) items[place] = own;
  }
}

// A 96-bit key and the index of the item that it stands for, so that a sort need not move the items.
struct __align__(16) KeyedIndex {
  u64 high;
  u32 low;
  u32 index;

  INLINE bool operator<(const KeyedIndex &other) const {
    return high < other.high || (high == other.high && low < other.low);
  }
};

// The top bits of a key that puts higher scores first.
INLINE u64 by_falling(int score) { return u64(0x7fffffff - score) << 33; }

// A bitonic sort by a whole warp. Every exchange puts the smaller key first, so `count` need not be a power of two.
INLINE void sort_together(KeyedIndex *entries, int count) {
  __syncwarp();
  for (int size = 2; size / 2 < count; size *= 2)
    for (int half = size / 2; half > 0; half /= 2) {
      for (int number = lane(), low; (low = 2 * number - (number & (half - 1))) < count; number += WARP) {
        int high = low ^ (half == size / 2 ? size - 1 : half);
        if (high < count && entries[high] < entries[low]) exchange(entries[low], entries[high]);
      }
      __syncwarp();
    }
}

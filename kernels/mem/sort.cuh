// Sorts. `sort_as_bwa` runs on one thread, and leaves equal keys in bwa's order; see src/mem/sort.rs.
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

// bwa partitions no part of at most so many items, except the whole list.
constexpr int SHORT_PART = 16;

// bwa turns to a comb sort when a part's depth has fallen from this to 1.
INLINE int first_depth(int count) { return 2 * (32 - __clz(count - 1)); }

template <class T>
__device__ __noinline__ void sort_as_bwa(T *items, int count) {
  struct Part {
    int start, count, depth;
  } waiting[32];
  int parts = 0;
  if (count > 2) waiting[parts++] = {0, count, first_depth(count)};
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
    if (longer.count > SHORT_PART) waiting[parts++] = longer;
    if (shorter.count > SHORT_PART) waiting[parts++] = shorter;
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
template <class T>
INLINE void sort_together(T *entries, int count) {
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

// By a warp. Gives the `count` entries the keys `key_of(index)`, and sorts them as `sort_as_bwa` does.
template <class Key>
INLINE void sort_by_key(KeyedIndex *entries, int count, Key key_of) {
  auto set_keys = [&](bool has_key, bool has_place) {
    for (int place = lane(); place < count; place += WARP) {
      KeyedIndex &entry = entries[place];
      entry = {has_key ? key_of(entry.index) : entry.low, has_place ? u32(place) : 0, entry.index};
    }
  };
  if (count > SHORT_PART) {
    set_keys(true, true);
    sort_together(entries, count);
    bool has_ties = any_of(count - 1, [&](int place) { return entries[place].high == entries[place + 1].high; });
    __syncwarp();
    set_keys(!has_ties, false);
    if (!has_ties) return __syncwarp();
    // bwa's order of equal keys depends on the order at the start, which this restores.
    sort_together(entries, count);
  }
  set_keys(true, false);
  on_one_lane([&] { sort_as_bwa(entries, count); });
}

// By a warp. Whether `sort_as_bwa` would leave the entry with the index `one` before that with `other`, whose key is the
// same. Only the parts that hold both are partitioned, since the last insertion sort keeps equal keys in order.
INLINE bool sorts_before(KeyedIndex *entries, int count, u32 one, u32 other) {
  for (int depth = first_depth(count), shortest = 2;; depth--, shortest = SHORT_PART) {
    int pivot = -1, places[2] = {};
    on_one_lane([&] {
      if (count > shortest && depth == 1) comb(entries, count);
      if (count > shortest && depth > 1) pivot = partition(entries, count);
    });
    for (int place = lane(); place < count; place += WARP) {
      if (entries[place].index == one) places[0] = place;
      if (entries[place].index == other) places[1] = place;
    }
    pivot = warp_max(pivot);
    for (int &place : places) place = warp_max(place);
    bool are_below = max(places[0], places[1]) < pivot, are_above = pivot >= 0 && min(places[0], places[1]) > pivot;
    if (!are_below && !are_above) return places[0] < places[1];
    entries += are_above ? pivot + 1 : 0;
    count = are_above ? count - pivot - 1 : pivot;
  }
}

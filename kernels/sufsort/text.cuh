// Packed text, and comparison of its suffixes through the difference cover.
#pragma once
#include "common.cuh"

// The first difference between two suffixes.
struct Difference {
  u32 offset;  // `limit` where there is none before it
  bool less;
  bool ended;  // the two are equal up to their end markers, at `offset`
};

// The first symbol of a word is in its top bits, and at least one period of zeros follows the text.
// DNA has 2 bits a symbol. A string set has 4, and 0 ends a string; see src/sufsort/text.rs.
template <u32 BITS>
struct Text {
  const u64 *words;
  u64 length;
  // If not zero, the text is DNA and then its reverse complement, and `words` end a word after the first half.
  u64 is_mirrored;

  static constexpr u32 PER_WORD = 64 / BITS;
  static constexpr bool ENDS = BITS == 4;

  INLINE bool is_stored(u64 position) const { return ENDS || !is_mirrored || position < length / 2; }

  INLINE u64 stored_window(u64 position) const {
    const u64 *word = words + position / PER_WORD;
    u32 shift = position % PER_WORD * BITS;
    return word[0] << shift | word[1] >> 1 >> (63 - shift);
  }

  INLINE u64 window(u64 position) const {
    // Both halves make the same loads, so that lanes in either wait for them together.
    u64 left = length - min(position, length);
    u64 stored = stored_window(is_stored(position) ? position : left - min(left, 32ull));
    if (is_stored(position)) return stored;
    u64 reversed = __brevll(~stored);
    reversed = (reversed & 0x5555555555555555ull) << 1 | (reversed >> 1 & 0x5555555555555555ull);
    return left >= 32 ? reversed : reversed << 1 << (63 - 2 * left);
  }

  INLINE u64 word(u64 index) const { return is_stored(index * PER_WORD) ? words[index] : window(index * PER_WORD); }

  INLINE u32 symbol(u64 position) const {
    u64 stored = is_stored(position) ? position : length - 1 - position;
    return (words[stored / PER_WORD] << stored % PER_WORD * BITS >> (64 - BITS)) ^ (is_stored(position) ? 0 : 3);
  }

  // The top bit of each end marker in a window.
  INLINE static u64 ends(u64 window) { return ENDS ? ~(window + 0x7777777777777777ull) & 0x8888888888888888ull : 0; }

  // A window with zeros after its first end marker.
  INLINE static u64 cut(u64 window) { return ends(window) ? window & ~(~0ull >> __clzll(ends(window))) : window; }

  INLINE Difference first_difference(u64 left, u64 right, u32 from, u32 limit) const {
    for (u32 offset = from; offset < limit; offset += PER_WORD) {
      u64 ours = cut(window(left + offset)), theirs = cut(window(right + offset));
      if (ours != theirs) return {min(offset + __clzll(ours ^ theirs) / BITS, limit), ours < theirs, false};
      if (ends(ours)) return {min(offset + __clzll(ends(ours)) / BITS, limit), left < right, true};
    }
    return {limit, false, false};
  }
};

// See src/sufsort/cycle.rs.
constexpr u64 BASE_CYCLE = 1 << 19;

struct Cut {
  u64 start, end, shift, is_reverse;
};

// See src/sufsort/cover.rs.
struct Cover {
  const u32 *anchors;
  const u32 *ordinals;
  const u32 *members;
  u32 *ranks;
  u64 period_bits;
  u64 residues;
  u64 samples;
  const Cut *cuts;
  u64 cut_count;

  // An empty one if there is none.
  INLINE Cut cut_at(u64 position) const {
    u32 low = 0, high = cut_count;
    while (low < high) {
      u32 middle = (low + high) / 2;
      if (cuts[middle].end <= position) low = middle + 1;
      else high = middle;
    }
    return low < cut_count && cuts[low].start <= position ? cuts[low] : Cut{position, position};
  }

  // How many symbols two suffixes are known to share.
  INLINE u64 shared_symbols(u64 left, u64 right) const {
    Cut ours = cut_at(left), theirs = cut_at(right);
    bool alike = ours.is_reverse == theirs.is_reverse && (left + ours.shift - right - theirs.shift) % BASE_CYCLE == 0;
    return alike ? min(ours.end - left, theirs.end - right) : 0;
  }

  INLINE u32 period() const { return 1u << period_bits; }

  INLINE u64 sample_index(u64 position) const {
    return (position >> period_bits) * residues + ordinals[position & (period() - 1)];
  }

  // Orders two different suffixes whose first period of symbols is equal.
  INLINE bool less(u64 length, u64 left, u64 right) const {
    u64 offset = (anchors[(right - left) & (period() - 1)] - left) & (period() - 1);
    if (max(left, right) + offset >= length) return left > right;
    return ranks[sample_index(left + offset)] < ranks[sample_index(right + offset)];
  }
};

// A suffix while it is sorted: its position, the symbol before it, and how many symbols it is known
// to share with its group.
constexpr u32 POSITION_BITS = 40;
constexpr u32 DEPTH_SHIFT = POSITION_BITS + 3;

INLINE u64 position_of(u64 item) { return item & ((1ull << POSITION_BITS) - 1); }
INLINE u32 preceding_symbol_of(u64 item) { return item >> POSITION_BITS & 7; }
INLINE u32 depth_of(u64 item) { return item >> DEPTH_SHIFT; }
INLINE u64 with_depth(u64 item, u64 depth) {
  return (item & ((1ull << DEPTH_SHIFT) - 1)) | depth << DEPTH_SHIFT;
}

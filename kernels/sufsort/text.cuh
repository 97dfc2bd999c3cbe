// Packed text, and comparison of its suffixes through the difference cover.
#pragma once
#include "sufsort/alphabets.cuh"

// The first difference between two suffixes.
struct Difference {
  u32 offset;  // `limit` where there is none before it
  bool less;
  bool ended;  // the two are equal up to their end markers, at `offset`
};

// The first symbol of a word is in its top bits, and at least one period of zeros follows the text.
struct TextView {
  const u64 *words;
  u64 length;
  // Only the suffixes that start before this are sorted.
  u64 sorted;
  // If not zero, the text is DNA and then its reverse complement, and `words` end a word after the first half.
  u64 is_mirrored;
};

// A text over the alphabet `A`; see src/sufsort/text.rs.
template <class A>
struct PackedText : TextView {
  static constexpr u32 PER_WORD = 64 / A::BITS;
  // The top bit of each symbol of a word, and the other bits.
  static constexpr u64 TOP_BITS = ~0ull / ((1ull << A::BITS) - 1) << (A::BITS - 1), LOW_BITS = ~TOP_BITS;

  INLINE bool is_forward(u64 position) const { return !A::CAN_BE_MIRRORED || !is_mirrored || position < length / 2; }

  INLINE u64 stored_window(u64 position) const {
    const u64 *word = words + position / PER_WORD;
    u32 shift = position % PER_WORD * A::BITS;
    return word[0] << shift | word[1] >> 1 >> (63 - shift);
  }

  // A word of symbols from `position` on.
  INLINE u64 window(u64 position) const {
    // Both strands share one load, so a warp with lanes on each does not wait for memory twice.
    u64 left = length - min(position, length);
    u64 stored = stored_window(is_forward(position) ? position : left - min(left, 32ull));
    if (is_forward(position)) return stored;
    u64 reversed = __brevll(~stored);
    reversed = (reversed & 0x5555555555555555ull) << 1 | (reversed >> 1 & 0x5555555555555555ull);
    return left >= 32 ? reversed : reversed << 1 << (63 - 2 * left);
  }

  INLINE u64 word(u64 index) const { return is_forward(index * PER_WORD) ? words[index] : window(index * PER_WORD); }

  INLINE u32 symbol(u64 position) const {
    u64 stored = is_forward(position) ? position : length - 1 - position;
    return (words[stored / PER_WORD] << stored % PER_WORD * A::BITS >> (64 - A::BITS)) ^ (is_forward(position) ? 0 : 3);
  }

  // The top bit of each end marker in a window.
  INLINE static u64 end_markers(u64 window) {
    if (!A::HAS_END_MARKERS) return 0;
    // Adding the low bits carries into the top bit of every symbol but a zero.
    return ~(A::CODE_BITS < A::BITS ? window + LOW_BITS : ((window & LOW_BITS) + LOW_BITS) | window) & TOP_BITS;
  }

  // A window with zeros after its first end marker.
  INLINE static u64 up_to_end(u64 window) {
    return end_markers(window) ? window & ~(~0ull >> __clzll(end_markers(window))) : window;
  }

  INLINE Difference first_difference(u64 left, u64 right, u32 from, u32 limit) const {
    for (u32 offset = from; offset < limit; offset += PER_WORD) {
      u64 ours = up_to_end(window(left + offset)), theirs = up_to_end(window(right + offset));
      if (ours != theirs) return {min(offset + __clzll(ours ^ theirs) / A::BITS, limit), ours < theirs, false};
      if (end_markers(ours)) return {min(offset + __clzll(end_markers(ours)) / A::BITS, limit), left < right, true};
    }
    return {limit, false, false};
  }
};

// See src/sufsort/gap_fills.rs.
constexpr u64 BASE_CYCLE = 1 << 19;

struct GapFill {
  u64 start, end, shift, is_reverse;
};

// See src/sufsort/cover.rs.
struct Cover {
  const u32 *meeting_residues;
  const u32 *ordinals;
  const u32 *members;
  u32 *ranks;
  u64 period_bits;
  u64 residues;
  u64 samples;
  const GapFill *gap_fills;
  u64 gap_fill_count;

  // The gap fill that holds `position`, or an empty one.
  INLINE GapFill gap_fill_at(u64 position) const {
    u32 low = 0, high = gap_fill_count;
    while (low < high) {
      u32 middle = (low + high) / 2;
      if (gap_fills[middle].end <= position) low = middle + 1;
      else high = middle;
    }
    return low < gap_fill_count && gap_fills[low].start <= position ? gap_fills[low] : GapFill{position, position};
  }

  // How many symbols two suffixes are known to share.
  INLINE u64 shared_symbols(u64 left, u64 right) const {
    GapFill ours = gap_fill_at(left), theirs = gap_fill_at(right);
    bool alike = ours.is_reverse == theirs.is_reverse && (left + ours.shift - right - theirs.shift) % BASE_CYCLE == 0;
    return alike ? min(ours.end - left, theirs.end - right) : 0;
  }

  INLINE u32 period() const { return 1u << period_bits; }

  INLINE u64 sample_index(u64 position) const {
    return (position >> period_bits) * residues + ordinals[position & (period() - 1)];
  }

  // Orders two different suffixes whose first period of symbols is equal.
  INLINE bool less(u64 length, u64 left, u64 right) const {
    u64 offset = (meeting_residues[(right - left) & (period() - 1)] - left) & (period() - 1);
    if (max(left, right) + offset >= length) return left > right;
    return ranks[sample_index(left + offset)] < ranks[sample_index(right + offset)];
  }
};

// An item is a suffix while it is sorted. From the lowest bits up, it holds the position, the code of the symbol
// before it, and the depth: how many symbols it is known to share with its group.
constexpr u32 POSITION_BITS = 40;
template <class A>
constexpr u32 DEPTH_SHIFT = POSITION_BITS + A::CODE_BITS;

INLINE u64 position_of(u64 item) { return item & ((1ull << POSITION_BITS) - 1); }
INLINE u32 preceding_symbol_of(u64 item, u32 code_mask) { return u32(item >> POSITION_BITS) & code_mask; }

template <class A>
INLINE u32 depth_of(u64 item) {
  return item >> DEPTH_SHIFT<A>;
}

template <class A>
INLINE u64 with_depth(u64 item, u64 depth) {
  return (item & ((1ull << DEPTH_SHIFT<A>) - 1)) | depth << DEPTH_SHIFT<A>;
}

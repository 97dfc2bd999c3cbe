// The LCP array of a text of fewer than 2^32 bytes. The host side is src/sufsort/gpu/lcp.rs, and docs/sorting.md
// explains the scheme.
#include "sufsort/text.cuh"

// Each level measures this many times as many positions as the one before.
constexpr u32 LEVEL_RATIO = 32;

// Only windows and symbols are read, so this needs no more of an alphabet.
struct AnyByte {
  static constexpr u32 BITS = 8;
  static constexpr bool CAN_BE_MIRRORED = false;
};
using Text = PackedText<AnyByte>;

// Ranks count from 1, and the empty suffix keeps its 0.
KERNEL rank_suffixes(const u32 *suffixes, u64 count, u32 *ranks) {
  if (thread_index() < count) ranks[suffixes[thread_index()]] = thread_index() + 1;
}

// An array is the suffix array exactly if it ascends by each suffix's first symbol and the rank of its rest.
KERNEL check_order(TextView view, const u32 *suffixes, const u32 *ranks, u32 *is_wrong) {
  Text text{view};
  auto key = [=](u64 position) { return u64(text.symbol(position)) << 32 | ranks[position + 1]; };
  u64 row = thread_index() + 1;
  if (row < text.length && key(suffixes[row - 1]) >= key(suffixes[row])) *is_wrong = 1;
}

// Gives each position that of the suffix in the row before. The first row follows the empty suffix.
KERNEL link_neighbours(const u32 *suffixes, u64 count, u32 *neighbours) {
  u64 row = thread_index();
  if (row < count) neighbours[suffixes[row]] = row ? suffixes[row - 1] : count;
}

// The first offset in `WORDS` words from `offset` on at which two suffixes differ or one has ended; else their end.
template <u32 WORDS>
INLINE u64 match(Text text, u64 left, u64 right, u64 offset) {
  u64 limit = text.length - max(left, right), end = offset + WORDS * text.PER_WORD;
  for (; offset < min(end, limit); offset += text.PER_WORD)
    if (u64 differing = text.window(left + offset) ^ text.window(right + offset))
      return min(offset + __clzll(differing) / AnyByte::BITS, limit);
  return min(end, limit);
}

// The length of the common prefix of two suffixes that share `known` symbols. All lanes must call it, since the warp
// finishes long comparisons together.
INLINE u64 common_prefix(Text text, u64 left, u64 right, u64 known) {
  constexpr u32 WORDS = 16, SPAN = WORDS * Text::PER_WORD;
  u64 own = match<WORDS>(text, left, right, known);
  for (u32 long_ones = vote(own == known + SPAN); long_ones; long_ones &= long_ones - 1) {
    u32 owner = __ffs(long_ones) - 1, deciding = 0;
    u64 ours = __shfl_sync(ALL_LANES, left, owner), theirs = __shfl_sync(ALL_LANES, right, owner), reached = 0;
    for (u64 offset = __shfl_sync(ALL_LANES, own, owner) + lane() * SPAN; !deciding; offset += WARP * SPAN) {
      reached = match<WORDS>(text, ours, theirs, offset);
      deciding = vote(reached < offset + SPAN);
    }
    reached = __shfl_sync(ALL_LANES, reached, __ffs(deciding) - 1);
    if (lane() == owner) own = reached;
  }
  return own;
}

// Replaces the neighbour of each position that `stride` divides by the length of their common prefix. A thread takes
// LEVEL_RATIO such positions. The level before has measured its first, unless this one `is_first`.
KERNEL measure_prefixes(TextView view, u64 stride, u64 is_first, u32 *entries) {
  Text text{view};
  u64 start = thread_index() * LEVEL_RATIO * stride, length = !is_first && start < text.length ? entries[start] : 0;
  for (u32 step = !is_first; step < LEVEL_RATIO; step++) {
    u64 position = min(start + step * stride, text.length);
    // A suffix shares with its neighbour at least what is left of the common prefix of an earlier one.
    length = common_prefix(text, position, position < text.length ? entries[position] : 0, length - min(length, stride));
    if (position < text.length) entries[position] = length;
  }
}

// Replaces each row's position by its length.
KERNEL gather_prefixes(const u32 *lengths, u64 count, u32 *rows) {
  if (thread_index() < count) rows[thread_index()] = lengths[rows[thread_index()]];
}

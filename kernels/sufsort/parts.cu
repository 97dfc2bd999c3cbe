// Walks a text in host memory backwards through the BWT of one of its parts. The host side is
// src/sufsort/gpu/parts/walker.rs; docs/sorting.md explains the scheme.
#include "sufsort/text.cuh"

constexpr u64 SLAB_ROWS = 1 << 20;
// The words of text that a walk fetches across PCIe at once.
constexpr u32 LINE_WORDS = 16;
// The steps of a walk in one launch, which are few enough for a card with a watchdog.
constexpr int LAUNCH_STEPS = 2048;

// 64 rows, and how often each base occurs before them in their slab.
struct alignas(16) RankBlock {
  u32 counts[4];
  u64 words[2];
};

// A suffix's row is the number of the part's suffixes that are less than it, wherever in the text it starts.
struct PartBwt {
  const u64 *blocks;
  // For each slab and base, the row to which the slab's first such base maps.
  const u64 *bases;
  u64 primary;
  // The part's last suffix, whose first base the BWT lacks.
  u64 last_position, last_row, last_base;

  // The LF mapping, which does not count the last suffix.
  INLINE u64 extend(u64 row, u32 base) const {
    constexpr u64 LOW_BITS = 0x5555555555555555ull;
    RankBlock block = reinterpret_cast<const RankBlock *>(blocks)[row / 64];
    auto matches = [&](u64 word) { return word ^= base * LOW_BITS, ~(word | word >> 1) & LOW_BITS; };
    u64 before = ~(~0ull >> row % 32 * 2);
    u32 count = base & 2 ? (base & 1 ? block.counts[3] : block.counts[2]) : (base & 1 ? block.counts[1] : block.counts[0]);
    count += __popcll(matches(block.words[0]) & (row & 32 ? ~0ull : before));
    count += __popcll(matches(block.words[1]) & (row & 32 ? before : 0));
    // The primary row holds an A that is no base of the part.
    return bases[row / SLAB_ROWS * 4 + base] + count - (base == 0 && row > primary);
  }
};

// It has `left` positions to visit, from `position` down.
struct TextWalk {
  u64 position, row, left;
};

// Takes this thread's walk on for one launch, or until `visit` returns false. Counts it in `unfinished` if it is.
template <class Visit>
INLINE void walk_on(PackedText<Dna> text, Cover cover, PartBwt part, TextWalk *walks, u64 count, u64 *unfinished,
                    Visit visit) {
  if (thread_index() >= count) return;
  TextWalk walk = walks[thread_index()];
  u64 line[LINE_WORDS], held_line = ~0ull, word = 0;
  for (int steps = 0; walk.left > 0 && steps < LAUNCH_STEPS; steps++) {
    bool goes_on = visit(walk);
    if (--walk.left == 0) break;
    u64 before = walk.position - 1, line_number = before / 32 / LINE_WORDS;
    if (line_number != held_line) {
      auto pairs = reinterpret_cast<const ulonglong2 *>(text.words + line_number * LINE_WORDS);
#pragma unroll
      for (u32 index = 0; index < LINE_WORDS / 2; index++) {
        ulonglong2 pair = pairs[index];
        line[2 * index] = pair.x, line[2 * index + 1] = pair.y;
      }
    }
    if (line_number != held_line || before % 32 == 31) word = line[before / 32 % LINE_WORDS];
    held_line = line_number;
    u32 base = word >> (62 - before % 32 * 2) & 3;

    walk.position = before;
    walk.row = part.extend(walk.row, base);
    if (base == part.last_base && walk.row == part.last_row) {
      // The BWT cannot order the two, since what follows the last suffix's first base is outside the part.
      Difference difference = text.first_difference(part.last_position, before, 0, cover.period());
      bool is_decided = difference.offset < cover.period();
      walk.row += is_decided ? difference.less : cover.less(text.length, part.last_position, before);
      steps += difference.offset / 32;
    } else {
      walk.row += base == part.last_base && walk.row > part.last_row;
    }
    if (!goes_on) break;
  }
  walks[thread_index()] = walk;
  if (walk.left > 0) atomicAdd(unfinished, 1ull);
}

// Adds 1 to the byte of `gaps` at each row that a walk visits. A byte that wraps carries into the next of its word, and
// is listed in `wraps`. A walk that lists one past `most_wraps` waits for the next launch. `counters` has the unfinished
// walks and the listed wraps.
KERNEL count_gaps(TextView text, Cover cover, PartBwt part, TextWalk *walks, u64 count, u32 *gaps, u64 *wraps,
                  u64 most_wraps, u64 *counters) {
  walk_on(PackedText<Dna>{text}, cover, part, walks, count, &counters[0], [=](TextWalk walk) {
    u32 shift = walk.row % 4 * 8, earlier = atomicAdd(&gaps[walk.row / 4], 1u << shift);
    u64 listed = 0;
    for (u64 row = walk.row; shift < 32 && (earlier >> shift & 255) == 255; shift += 8, row++)
      wraps[listed = atomicAdd(&counters[1], 1ull)] = row;
    return listed < most_wraps;
  });
}

// `wanted` has two words for every 64 rows: a bit for each that is wanted, and the wanted ones before them. Stores the
// positions of `room` of them, from number `first` on.
KERNEL locate_wanted_rows(TextView text, Cover cover, PartBwt part, TextWalk *walks, u64 count, const u64 *wanted,
                          u64 first, u64 room, u64 *positions, u64 *counters) {
  walk_on(PackedText<Dna>{text}, cover, part, walks, count, &counters[0], [=](TextWalk walk) {
    ulonglong2 entry = reinterpret_cast<const ulonglong2 *>(wanted)[walk.row / 64];
    u64 bit = 1ull << walk.row % 64, index = entry.y + __popcll(entry.x & (bit - 1)) - first;
    if (entry.x & bit && index < room) positions[index] = walk.position;
    return true;
  });
}

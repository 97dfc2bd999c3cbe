// A read's memory from its seeds to its regions: a slot for each seed, and a few more.
#pragma once
#include "mem/sort.cuh"

// A warp keeps the rows of reads up to this long in shared memory.
constexpr int SHORT_READ = 320;
constexpr u32 SLOT_BYTES = 192;
// Reads with this many bits in their number of seeds are chained in a warp of their own, where nothing makes them wait.
constexpr int LONE_CLASS = 9;

struct Match {
  u64 row;
  u64 count;
  int start;
  int end;

  INLINE bool operator<(const Match &other) const {
    return start < other.start || (start == other.start && end < other.end);
  }
};

struct Seed {
  i64 position;
  int query_start, length, score;
  u32 number;

  INLINE i64 end() const { return position + length; }
  INLINE int query_end() const { return query_start + length; }
  // The order of extension.
  INLINE bool operator<(const Seed &other) const {
    return score > other.score || (score == other.score && number > other.number);
  }
};

struct Chain {
  Bounds bounds;
  u32 first_seed, seeds, contig;
};

struct ReadState {
  const Match *matches;
  u32 match_count, first_slot, slots, chains;
  float repeat_share;
  // What a seed must score with its flanks, or -1 if the read's seeds are not tested.
  int least_flanked_score;
};

// A chain whose first seed is extended before it is known to be needed.
struct Job {
  u32 read;
  u32 chain;
};

struct Slots {
  ReadState *states;
  u32 *listed;  // the reads of each class
  u64 *rows;
  Job *jobs;
  u8 *memory;
  u64 capacity;

  // A read's arrays lie one after another. Each starts `bytes` for every slot into its memory.
  template <class T>
  INLINE T *array(const ReadState &state, u32 bytes) const {
    return reinterpret_cast<T *>(memory + u64(state.first_slot) * SLOT_BYTES + u64(state.slots) * bytes);
  }
  INLINE Chain *chains(const ReadState &state) const { return array<Chain>(state, 0); }
  INLINE Seed *seeds(const ReadState &state) const { return array<Seed>(state, 32); }
  // The rest is first for chaining and then for extension.
  static constexpr u32 SPARE = 64;

  // The read at a place in the order of most seeds first, if there is one. A read of a class from `LONE_CLASS` on is
  // followed by places without one, up to `spacing`.
  INLINE bool heaviest_first(const Launch &launch, u64 place, u32 spacing, u32 &read) const {
    for (int number = CLASSES - 1; number >= 0; number--) {
      spacing = number >= LONE_CLASS ? spacing : 1;
      if (place < u64(launch.counters->classes[number]) * spacing) {
        read = listed[u64(number) * launch.count + place / spacing];
        return place % spacing == 0;
      }
      place -= u64(launch.counters->classes[number]) * spacing;
    }
    return false;
  }
};

INLINE int gap_allowance(const Rules &rules, int bases) {
  return min(rules.scoring.longest_gap(bases), 2 * rules.band);
}

INLINE bool is_speculated(const ReadState &state, int read_length) {
  return read_length <= SHORT_READ && state.least_flanked_score < 0;
}

// Narrows a chain's bounds to what its seeds can reach, and puts them in the order in which they are extended.
INLINE void prepare(const Rules &rules, Chain &chain, Seed *seeds, int read_length) {
  Bounds reach{chain.bounds.end, 0};
  for (u32 index = 0; index < chain.seeds; index++) {
    Seed seed = seeds[chain.first_seed + index];
    int after = read_length - seed.query_end();
    reach.start = min(reach.start, seed.position - seed.query_start - gap_allowance(rules, seed.query_start));
    reach.end = max(reach.end, seed.end() + after + gap_allowance(rules, after));
  }
  chain.bounds = {max(chain.bounds.start, reach.start), min(chain.bounds.end, reach.end)};
  if (chain.seeds > 1) sort_as_bwa(seeds + chain.first_seed, chain.seeds);
}

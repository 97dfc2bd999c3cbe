// The working memory of a read in `find`. The read takes a slot of SLOT_BYTES for each of its seeds, and a few more.
// Chaining and extension lay their arrays out in those slots, so that no later kernel can run out of memory midway.
#pragma once
#include "mem/sort.cuh"

// For reads up to this long, a warp keeps its row of alignment scores in shared memory.
constexpr int SHORT_READ = 320;
constexpr u32 SLOT_BYTES = 192;
// From this class on, a read is chained by a whole warp.
constexpr int LONE_CLASS = 9;

struct SeedMatch {
  u64 row;
  u64 count;
  int start;
  int end;

  INLINE bool operator<(const SeedMatch &other) const {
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

// What one kernel of `find` leaves for the next about a read.
struct ReadState {
  const SeedMatch *matches;
  u32 match_count, first_slot, slots, chains;
  float repeat_fraction;
  // The score that the seed filter asks of a seed with its flanks, or -1 if the read is too short for that filter.
  int min_filter_score;
};

// A chain whose best seed is extended before it is known to be needed.
struct ChainTask {
  u32 read;
  u32 chain;
};

struct SeedSlots {
  ReadState *states;
  u32 *listed;  // the reads of each class
  u64 *rows;    // each seed's suffix-array row, which `locate_seeds` replaces by its position
  ChainTask *jobs;
  u8 *memory;
  u64 capacity;

  // A read's arrays lie one after another, each with an item for every slot. `bytes` is the sum of the item sizes of
  // the arrays before this one.
  template <class T>
  INLINE T *array(const ReadState &state, u32 bytes) const {
    return reinterpret_cast<T *>(memory + u64(state.first_slot) * SLOT_BYTES + u64(state.slots) * bytes);
  }
  INLINE Chain *chains(const ReadState &state) const { return array<Chain>(state, 0); }
  INLINE Seed *seeds(const ReadState &state) const { return array<Seed>(state, 32); }
  // The arrays from here on are used by chaining, and then again by extension.
  static constexpr u32 SPARE = 64;

  // Gives the `read` at this `place`, when the reads are ordered by falling class. Each read of a class from LONE_CLASS
  // on takes `spacing` places, and any other takes one. Returns the read's number of places, or 0 past the last read.
  INLINE u32 heaviest_first(const MemLaunch &launch, u64 place, u32 spacing, u32 &read) const {
    for (int number = CLASSES - 1; number >= 0; number--) {
      spacing = number >= LONE_CLASS ? spacing : 1;
      if (place < u64(launch.counters->classes[number]) * spacing) {
        read = listed[u64(number) * launch.count + place / spacing];
        return spacing;
      }
      place -= u64(launch.counters->classes[number]) * spacing;
    }
    return 0;
  }
};

INLINE int gap_allowance(const MemParameters &parameters, int bases) {
  return min(parameters.scoring.longest_gap(bases), 2 * parameters.band);
}

// Whether the best seed of each of the read's chains is extended beforehand, by a kernel of its own.
INLINE bool is_speculated(const ReadState &state, int read_length) {
  return read_length <= SHORT_READ && state.min_filter_score < 0;
}

// Narrows a chain's bounds to what its seeds can reach, and puts them in the order in which they are extended.
INLINE void prepare(const MemParameters &parameters, Chain &chain, Seed *seeds, int read_length) {
  Bounds reach{chain.bounds.end, 0};
  for (u32 index = 0; index < chain.seeds; index++) {
    Seed seed = seeds[chain.first_seed + index];
    int after = read_length - seed.query_end();
    reach.start = min(reach.start, seed.position - seed.query_start - gap_allowance(parameters, seed.query_start));
    reach.end = max(reach.end, seed.end() + after + gap_allowance(parameters, after));
  }
  chain.bounds = {max(chain.bounds.start, reach.start), min(chain.bounds.end, reach.end)};
  if (chain.seeds > 1) sort_as_bwa(seeds + chain.first_seed, chain.seeds);
}

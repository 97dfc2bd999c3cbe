// What the kernels share that take a launch from regions to alignments.
#pragma once
#include "mem/sort.cuh"

// For each orientation: FF, FR, RF and RR.
struct InsertSizes {
  // What each distance from the least to the most adds to the score of a pair, as the host's libm has it.
  const double *bonuses[4];
  int least[4];
  int most[4];
  u32 in_use;  // a bit for each

  INLINE bool admits(int orientation, i64 distance) const {
    return (in_use >> orientation & 1) && distance >= least[orientation] && distance <= most[orientation];
  }

  // The bit of the orientation in which mates that start at these positions are a proper pair, if there is one.
  INLINE u32 fitting(const Strands &strands, i64 first, i64 second) const {
    bool is_opposite = strands.is_reverse(first) != strands.is_reverse(second);
    if (is_opposite) second = strands.mirrored(second);
    int orientation = is_opposite ^ (second > first ? 0 : 3);
    return admits(orientation, max(second - first, first - second)) << orientation;
  }
};

// A read's regions after rescue. Without `order`, they are in order as they lie.
struct RegionList {
  const Region *regions;
  const Entry *order;
  u64 count;

  INLINE u32 index(int place) const { return order ? order[place].index : place; }
};

// The regions that a launch starts from.
struct Found {
  const Region *regions;
  const Span *spans;
  const u32 *mates;
  RegionList *lists;
};

constexpr u32 SECONDARY = 1, LISTED = 2;

struct Alignment {
  Region region;
  u32 role;
  int runner_up;
  int near_ties;
  int alternate_score;
  Span cigar;
};

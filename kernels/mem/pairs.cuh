// The types that the kernels of `finish` share.
#pragma once
#include "mem/sort.cuh"

// For each orientation: FF, FR, RF and RR.
struct InsertSizes {
  // What each distance from the least to the most adds to the score of a pair. The host computes these.
  const double *bonuses[4];
  int least[4];
  int most[4];
  u32 in_use;  // a bit for each

  INLINE bool admits(int orientation, i64 distance) const {
    return (in_use >> orientation & 1) && distance >= least[orientation] && distance <= most[orientation];
  }

  // If mates that start at these positions are a proper pair, the bit of their orientation, and otherwise 0.
  INLINE u32 fitting(const ReferenceView &strands, i64 first, i64 second) const {
    bool is_opposite = strands.is_reverse(first) != strands.is_reverse(second);
    if (is_opposite) second = strands.mirrored(second);
    int orientation = is_opposite ^ (second > first ? 0 : 3);
    return admits(orientation, max(second - first, first - second)) << orientation;
  }
};

// A read's regions after mate rescue. If `order` is null, nothing was rescued and they are already in order.
struct RegionList {
  const Region *regions;
  const KeyedIndex *order;
  u64 count;

  INLINE u32 index(int place) const { return order ? order[place].index : place; }
};

// The regions from `find`, each read's mate, and the lists that `rescue_reads` leaves for `choose_alignments`.
struct FoundRegions {
  const Region *regions;
  const Span *spans;
  const u32 *mates;
  RegionList *lists;
};

constexpr u32 SECONDARY = 1, LISTED = 2;

struct Alignment {
  Region region;
  u32 role;
  int suboptimal_score;
  int near_ties;
  int alt_score;
  Span cigar;
};

// Computes a row of alignment scores with a warp, 32 columns at a time, and global alignment with such rows; see
// src/dp/global.rs.
//
// As in bwa, a gap opens only after a match. A row's insertions therefore depend only on the row above, and are a
// running maximum across the lanes.
#pragma once
#include "mem/types.cuh"

// The best score of the cell above and to the left, and that of a deletion into this one.
struct __align__(8) Cell {
  int diagonal, deleting;
};

// The score of an insertion into each lane's cell. `carried` comes in as that score for the first of these 32 columns,
// and goes out as that for the first of the next 32.
INLINE int insert_along(const Gap &gap, int matching, int &carried) {
  int ramp = int(lane()) * gap.extend, best = matching - gap.open + ramp;
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) best = max(best, __shfl_up_sync(ALL_LANES, best, distance));
  int before = __shfl_sync(ALL_LANES, best, lane() + WARP - 1);
  int inserting = (lane() == 0 ? carried : max(before, carried)) - ramp;
  carried = max(__shfl_sync(ALL_LANES, best, WARP - 1), carried) - int(WARP) * gap.extend;
  return inserting;
}

// The score of the cell to the left of each lane's. Lane 0 takes it from `carried`, and leaves there the score for the
// next 32 columns.
INLINE int shift_along(int score, int &carried) {
  int before = __shfl_sync(ALL_LANES, score, lane() + WARP - 1), left = lane() == 0 ? carried : before;
  carried = before;
  return left;
}

// The bits of a cell's trace: the operation of its best score, and whether the gaps that leave it were already open.
constexpr u32 MATCH = 0, INSERTION = 1, DELETION = 2, INSERTION_GOES_ON = 4, DELETION_GOES_ON = 8;

// The read's and the reference's bases of a region, both in the direction of the forward strand; see src/mem/trace.rs.
struct RegionBases {
  Query query;
  Target target;

  INLINE RegionBases(const ReferenceView &strands, const u8 *read, const Region &region) {
    bool is_reverse = strands.is_reverse(region.start);
    query = {read + (is_reverse ? region.query_end - 1 : region.query_start), is_reverse ? -1 : 1,
             region.query_length(), 0};
    target = {is_reverse ? region.end - 1 : region.start, query.step, region.length()};
  }

  INLINE int difference() const { return max(query.length - target.length, target.length - query.length); }

  // Whether no gapped alignment can beat the ungapped one, whose score is left in `score`.
  INLINE bool is_ungapped(const MemLaunch &launch, int band, int &score) const {
    const Scoring &scoring = launch.parameters.scoring;
    if (difference() > 0) return false;
    score = 0;
    for (int column = lane(); column < query.length; column += WARP)
      score += scoring.pair(query[column], target.base(launch.strands, column));
    score = warp_sum(score);
    return band == 0 ||
           score >= (query.length - 1) * scoring.matched - scoring.deletion.cost(1) - scoring.insertion.cost(1);
  }

  INLINE int fitted(const Scoring &scoring, int band) const {
    return max(min(band, (scoring.longest_gap((query.length + 1) / 2) + difference() + 1) / 2), difference() + 3);
  }

  INLINE int width(int band) const { return min(query.length, 2 * band + 1); }

  // The score of the global alignment. Leaves `width` traces for each row, unless `traces` is null.
  INLINE int align(const MemLaunch &launch, int band, Cell *cells, u8 *traces) const {
    constexpr int IMPOSSIBLE = -0x40000000;
    const Scoring &scoring = launch.parameters.scoring;
    const Gap &deletion = scoring.deletion, &insertion = scoring.insertion;
    __syncwarp();
    for (int column = lane(); column <= query.length; column += WARP)
      cells[column] = {column == 0 ? 0 : column <= band ? -insertion.cost(column) : IMPOSSIBLE, IMPOSSIBLE};
    __syncwarp();
    for (int row = 0, bases = 0; row < target.length; row++) {
      if (row % WARP == 0) bases = target.base(launch.strands, row + lane());
      int base = __shfl_sync(ALL_LANES, bases, row), first = max(0, row - band),
          end = min(query.length, row + band + 1);
      int carried_left = first == 0 ? -deletion.cost(row + 1) : IMPOSSIBLE, carried_insertion = IMPOSSIBLE;
      for (int column = first + lane(); column - int(lane()) <= end; column += WARP) {
        bool is_inside = column < end;
        Cell cell = is_inside ? cells[column] : Cell{IMPOSSIBLE, IMPOSSIBLE};
        int matching = cell.diagonal + (is_inside ? scoring.pair(query[column], base) : 0);
        int inserting = insert_along(insertion, matching, carried_insertion);
        int score = __vimax3_s32(matching, cell.deleting, inserting), left = shift_along(score, carried_left);
        if (traces && is_inside)
          traces[u64(row) * width(band) + (column - first)] =
              (score == matching        ? MATCH
               : score == cell.deleting ? DELETION
                                        : INSERTION) |
              (inserting > matching - insertion.open ? INSERTION_GOES_ON : 0) |
              (cell.deleting > matching - deletion.open ? DELETION_GOES_ON : 0);
        int deleting = __viaddmax_s32(cell.deleting, -deletion.extend, matching - deletion.cost(1));
        if (column <= end) cells[column] = {left, is_inside ? deleting : IMPOSSIBLE};
      }
      __syncwarp();
    }
    return cells[query.length].diagonal;
  }
};

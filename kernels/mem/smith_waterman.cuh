// Smith-Waterman by a warp; see src/dp/smith_waterman.rs. Each lane keeps a few columns in registers and is one row
// behind the lane before it, so the warp works along an anti-diagonal.
#pragma once
#include "mem/types.cuh"

constexpr int LONGEST_LOCAL_QUERY = 512;

// Whether bwa's striped code gives the result of plain Smith-Waterman here, and the scores fit this kernel. The CPU
// takes the other cases.
INLINE bool is_plain_smith_waterman(const Scoring &scoring, int length) {
  return scoring.insertion.open > 0 && max(scoring.deletion.cost(1), scoring.insertion.cost(1)) < 128 &&
         length <= LONGEST_LOCAL_QUERY && length * scoring.matched < 32000;
}

struct LocalEnd {
  int score, row, column;
};

// The query is padded to `padded` columns that score 0. The search may end with the first row that scores `enough`.
struct LocalSearch {
  Query query;
  int padded;
  Target target;
  int enough;

  // What a column gains, in a byte for each base that the target may have.
  INLINE u32 gains(const Scoring &scoring, int column) const {
    if (column >= query.length) return column < padded ? 0 : 0x80808080;
    int code = query[column];
    if (code == AMBIGUOUS) return 0xffffffff;
    return u8(-scoring.mismatch) * 0x01010101u ^ u32(u8(-scoring.mismatch ^ scoring.matched)) << 8 * code;
  }
};

// Leaves each row's best score in `maxima`, unless that is null.
template <int COLUMNS>
INLINE LocalEnd search_in_columns(const MemLaunch &launch, const LocalSearch &search, u16 *maxima) {
  const Target target = search.target;
  // A key has a score in its upper bits, and in the lower the number of columns to its right. The greatest key is
  // therefore the first cell with the best score.
  constexpr int COLUMN_BITS = 10, LAST_COLUMN = (1 << COLUMN_BITS) - 1;
  const Scoring &scoring = launch.parameters.scoring;
  const Gap deletion = scoring.deletion, insertion = scoring.insertion;
  // A dot product with `pick` selects one byte of `gains` and adds it.
  int gains[COLUMNS], above[COLUMNS] = {}, deleting[COLUMNS] = {};
#pragma unroll
  for (int own = 0; own < COLUMNS; own++) gains[own] = search.gains(scoring, lane() * COLUMNS + own);
  int first_key = LAST_COLUMN - lane() * COLUMNS, best_key = LAST_COLUMN, best_row = 0;
  int pick = 0, corner = 0, inserting = 0, key = 0;
  for (int first = 0; first < target.length + int(WARP) - 1; first += WARP) {
    int picks = 1 << (8 * target.base(launch.strands, first + lane()));
    for (int step = first, end = min(first + int(WARP), target.length + int(WARP) - 1); step < end; step++) {
      int fresh = __shfl_sync(ALL_LANES, picks, step), diagonal = corner;
      pick = __shfl_up_sync(ALL_LANES, pick, 1);
      corner = __shfl_up_sync(ALL_LANES, above[COLUMNS - 1], 1);
      inserting = __shfl_up_sync(ALL_LANES, inserting, 1);
      key = __shfl_up_sync(ALL_LANES, key, 1);
      if (lane() == 0) {
        pick = fresh;
        corner = inserting = key = 0;
      }
      int own_key = 0;
#pragma unroll
      for (int own = 0; own < COLUMNS; own++) {
        int score = __vimax3_s32(__dp4a(gains[own], pick, diagonal), deleting[own], inserting);
        diagonal = above[own];
        above[own] = score;
        deleting[own] = __viaddmax_s32_relu(deleting[own], -deletion.extend, score - deletion.cost(1));
        inserting = __viaddmax_s32(inserting, -insertion.extend, score - insertion.cost(1));
        own_key = max(own_key, score * (LAST_COLUMN + 1) - own);
      }
      key = __viaddmax_s32(own_key, first_key, key);
      // Only the last lane sees whole rows.
      if (key > (best_key | LAST_COLUMN)) {
        best_key = key;
        best_row = step;
      }
      if (maxima && lane() == WARP - 1 && step >= int(WARP) - 1) maxima[step - (WARP - 1)] = key >> COLUMN_BITS;
    }
    if (__shfl_sync(ALL_LANES, best_key, WARP - 1) >> COLUMN_BITS >= search.enough) break;
  }
  best_key = __shfl_sync(ALL_LANES, best_key, WARP - 1);
  return {best_key >> COLUMN_BITS, __shfl_sync(ALL_LANES, best_row, WARP - 1) - int(WARP - 1),
          LAST_COLUMN - (best_key & LAST_COLUMN)};
}

INLINE LocalEnd search(const MemLaunch &launch, const LocalSearch &wanted, u16 *maxima) {
  if (wanted.padded <= 3 * int(WARP)) return search_in_columns<3>(launch, wanted, maxima);
  if (wanted.padded <= 5 * int(WARP)) return search_in_columns<5>(launch, wanted, maxima);
  if (wanted.padded <= 8 * int(WARP)) return search_in_columns<8>(launch, wanted, maxima);
  return search_in_columns<LONGEST_LOCAL_QUERY / WARP>(launch, wanted, maxima);
}

// Finds bwa's second-best score, or -1, among the rows that score enough; see `second_best` in src/dp/smith_waterman.rs.
struct Hills {
  int peak_row, reach, hill_row = -2, hill_score = -1, earlier = -1;

  INLINE Hills(LocalEnd peak, int matched) : peak_row(peak.row), reach((peak.score + matched - 1) / matched) {}

  INLINE int second() const { return max(hill_row - peak_row, peak_row - hill_row) > reach ? max(earlier, hill_score) : earlier; }

  INLINE void add(int row, int score) {
    if (row != hill_row + 1) earlier = second();
    if (row != hill_row + 1 || score > hill_score) {
      hill_row = row;
      hill_score = score;
    }
  }
};

// By a warp.
INLINE int second_best(const u16 *maxima, int rows, int least, LocalEnd peak, int matched) {
  Hills hills(peak, matched);
  __syncwarp();
  for (int first = 0; first < rows; first += WARP) {
    int own = first + int(lane()) < rows ? maxima[first + lane()] : 0;
    for (u32 high = vote(own >= least); high; high &= high - 1)
      hills.add(first + __ffs(high) - 1, __shfl_sync(ALL_LANES, own, __ffs(high) - 1));
  }
  return hills.second();
}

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

// The query is padded to `padded` columns that score 0. Leaves each row's best score in `maxima`, unless that is null.
template <int COLUMNS>
INLINE LocalEnd search_in_columns(const MemLaunch &launch, Query query, int padded, Target target, int enough, u16 *maxima) {
  // A key has a score in its upper bits, and in the lower the number of columns to its right. The greatest key is
  // therefore the first cell with the best score.
  constexpr int COLUMN_BITS = 10, LAST_COLUMN = (1 << COLUMN_BITS) - 1;
  const Scoring &scoring = launch.parameters.scoring;
  const Gap deletion = scoring.deletion, insertion = scoring.insertion;
  // `gains` has a byte for each base that the target may have. A dot product with `pick` selects one and adds it.
  int gains[COLUMNS], above[COLUMNS] = {}, deleting[COLUMNS] = {};
#pragma unroll
  for (int own = 0; own < COLUMNS; own++) {
    int column = lane() * COLUMNS + own, code = column < query.length ? query[column] : 0;
    u32 bytes = 0;
#pragma unroll
    for (int base = 0; base < 4; base++) bytes |= u32(u8(scoring.pair(code, base))) << (8 * base);
    gains[own] = column < query.length ? bytes : column < padded ? 0 : 0x80808080;
  }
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
    if (__shfl_sync(ALL_LANES, best_key, WARP - 1) >> COLUMN_BITS >= enough) break;
  }
  best_key = __shfl_sync(ALL_LANES, best_key, WARP - 1);
  return {best_key >> COLUMN_BITS, __shfl_sync(ALL_LANES, best_row, WARP - 1) - int(WARP - 1),
          LAST_COLUMN - (best_key & LAST_COLUMN)};
}

INLINE LocalEnd search(const MemLaunch &launch, Query query, int padded, Target target, int enough, u16 *maxima) {
  if (padded <= 3 * int(WARP)) return search_in_columns<3>(launch, query, padded, target, enough, maxima);
  if (padded <= 5 * int(WARP)) return search_in_columns<5>(launch, query, padded, target, enough, maxima);
  if (padded <= 8 * int(WARP)) return search_in_columns<8>(launch, query, padded, target, enough, maxima);
  return search_in_columns<LONGEST_LOCAL_QUERY / WARP>(launch, query, padded, target, enough, maxima);
}

// bwa's second-best score, or -1; see `second_best` in src/dp/smith_waterman.rs.
INLINE int second_best(const u16 *maxima, int rows, int least, LocalEnd peak, int matched) {
  int reach = (peak.score + matched - 1) / matched, hill_row = -2, hill_score = -1, second = -1;
  auto count_hill = [&] {
    second = max(hill_row - peak.row, peak.row - hill_row) > reach ? max(second, hill_score) : second;
  };
  __syncwarp();
  for (int first = 0; first < rows; first += WARP) {
    int own = first + int(lane()) < rows ? maxima[first + lane()] : 0;
    for (u32 high = vote(own >= least); high; high &= high - 1) {
      int row = first + __ffs(high) - 1, score = __shfl_sync(ALL_LANES, own, row);
      if (row != hill_row + 1) count_hill();
      if (row != hill_row + 1 || score > hill_score) {
        hill_row = row;
        hill_score = score;
      }
    }
  }
  count_hill();
  return second;
}

// Banded extension with Z-drop; see src/dp/extension.rs. A warp extends a query of any length, and one thread a short
// one.
#pragma once
#include "mem/rows.cuh"

// As `ExtensionResult` in src/dp/extension.rs.
struct ExtensionResult {
  int best_score, query_bases, target_bases, end_score, offset;

  INLINE ExtensionResult concluded(int clip_penalty, int length, int to_end_score, int to_end_rows) const {
    if (to_end_score > max(0, best_score - clip_penalty))
      return {best_score, length, to_end_rows, to_end_score, offset};
    return {best_score, query_bases, target_bases, best_score, offset};
  }
};

// One side of a seed.
struct Extension {
  const MemLaunch &launch;
  Query query;
  Target target;
  int start_score, band, clip_penalty;

  // The ungapped diagonal is the result if it loses less than this.
  INLINE int allowance() const {
    const Scoring &scoring = launch.parameters.scoring;
    int least = min(min(scoring.deletion.cost(1), scoring.insertion.cost(1)), start_score);
    return target.length < query.length ? 0 : launch.parameters.z_drop > 0 ? min(least, launch.parameters.z_drop) : least;
  }

  INLINE int useful_band() const {
    const Scoring &scoring = launch.parameters.scoring;
    int score = query.length * scoring.matched + clip_penalty;
    return min(band, min(scoring.deletion.longest(score), scoring.insertion.longest(score)));
  }

  // The score above the first row, after `column` inserted bases.
  INLINE int top_edge(int column) const {
    const Gap &insertion = launch.parameters.scoring.insertion;
    return int(max(0ll, start_score - (column ? insertion.open + i64(insertion.extend) * column : 0)));
  }

  // An upper bound on the scores that the top edge beyond the band could lead to. bwa does not clear those entries of
  // its row, so a later row can take them for scores of the row above.
  INLINE int stale_edge_bound() const {
    int column = useful_band() + 2;
    return column < query.length && top_edge(column) > 0
               ? top_edge(column) + (query.length - column) * launch.parameters.scoring.matched
               : 0;
  }

  // Updates `best` with a row's best cell, and returns whether the Z-drop ends the extension. `columns()` gives the
  // query bases up to that cell, and is called only if they are needed.
  template <class Columns>
  INLINE bool z_drops(ExtensionResult &best, int rows, int row_best, Columns columns) const {
    const MemParameters &parameters = launch.parameters;
    if (row_best > best.best_score) {
      int count = columns();
      best = {row_best, count, rows, 0, max(best.offset, max(count - rows, rows - count))};
    }
    if (parameters.z_drop <= 0 || best.best_score - row_best <= parameters.z_drop) return false;
    int shift = rows - best.target_bases - (columns() - best.query_bases);
    return best.best_score - row_best -
               (shift > 0 ? shift * parameters.scoring.deletion.extend : -shift * parameters.scoring.insertion.extend) >
           parameters.z_drop;
  }
};

// By a warp. Sets `result` and returns true if the ungapped diagonal loses less than any gap would cost.
INLINE bool along_diagonal(const Extension &side, ExtensionResult &result) {
  const auto &[launch, query, target, first_score, band, clip_penalty] = side;
  const Scoring &scoring = launch.parameters.scoring;
  int start_score = first_score, allowance = side.allowance(), loss = 0;
  if (allowance <= 0) return false;
  result = {start_score, 0, 0, 0, 0};
  auto score_after = [&](int bases) {
    int score = start_score + bases * scoring.matched - loss;
    if (score > result.best_score) result = {score, bases, bases, 0, 0};
    return score;
  };
  for (int strip = 0; strip < query.length; strip += WARP) {
    int column = strip + lane();
    int own =
        column < query.length ? scoring.matched - scoring.pair(query[column], target.base(launch.strands, column)) : 0;
    for (u32 differing = vote(own > 0); differing; differing &= differing - 1) {
      score_after(strip + __ffs(differing) - 1);
      loss += __shfl_sync(ALL_LANES, own, __ffs(differing) - 1);
      if (loss >= allowance) return false;
    }
  }
  int to_end_score = score_after(query.length);
  result = result.concluded(clip_penalty, query.length, to_end_score, query.length);
  return true;
}

// By a warp, with a lane for each column. `cells` has room for one more cell than the query has bases.
INLINE ExtensionResult extend(const Extension &side, Cell *cells) {
  const auto &[launch, query, target, start_score, given_band, clip_penalty] = side;
  const Scoring &scoring = launch.parameters.scoring;
  const Gap &deletion = scoring.deletion, &insertion = scoring.insertion;
  ExtensionResult best;
  if (along_diagonal(side, best)) return best;
  best = {start_score, 0, 0, 0, 0};
  int length = query.length, perfect = length * scoring.matched, band = side.useful_band(),
      stale_edge = side.stale_edge_bound();
  __syncwarp();
  for (int column = lane(); column <= length; column += WARP) cells[column] = {side.top_edge(column), 0};
  int first = 0, end = length, left_edge = max(0, start_score - deletion.open), to_end_score = 0, to_end_rows = 0,
      bases = 0;
  __syncwarp();
  for (int row = 0; row < target.length; row++) {
    if (row % WARP == 0) bases = target.base(launch.strands, row + lane());
    int base = __shfl_sync(ALL_LANES, bases, row);
    first = max(first, row - band);
    end = min(end, row + band + 1);
    left_edge = first == 0 ? max(0, left_edge - deletion.extend) : 0;
    int carried_left = left_edge, carried_insertion = 0, own_best = 0, own_column = 0;
    int best_possible = left_edge > 0 ? left_edge + perfect : 0, first_live = 0x7fffffff, last_live = 0;
    for (int column = first + lane(); column - int(lane()) <= end; column += WARP) {
      bool is_inside = column < end;
      Cell cell = is_inside ? cells[column] : Cell{0, 0};
      int matching = cell.diagonal > 0 ? cell.diagonal + scoring.pair(query[column], base) : 0;
      int inserting = insert_along(insertion, matching, carried_insertion);
      int score = is_inside ? __vimax3_s32(matching, cell.deleting, inserting) : 0;
      cell.diagonal = shift_along(score, carried_left);
      cell.deleting = __viaddmax_s32_relu(cell.deleting, -deletion.extend, matching - deletion.cost(1));
      if (column <= end) cells[column] = cell;
      if (cell.diagonal | cell.deleting) {
        first_live = min(first_live, column);
        last_live = column;
      }
      if (score >= own_best) {
        own_best = score;
        own_column = column;
      }
      if (score > 0) best_possible = max(best_possible, score + (length - 1 - column) * scoring.matched);
    }
    __syncwarp();
    int row_best = warp_max(own_best);
    if (row_best == 0) break;
    if (end == length) {
      stale_edge = 0;
      if (cells[end].diagonal >= to_end_score) {
        to_end_score = cells[end].diagonal;
        to_end_rows = row + 1;
      }
    }
    if (side.z_drops(best, row + 1, row_best, [&] { return warp_max(own_best == row_best ? own_column : 0) + 1; }))
      break;
    if (!vote(max(best_possible, stale_edge) >= max(to_end_score, best.best_score + 1 - clip_penalty))) break;
    first = -warp_max(-first_live);
    end = min(length, warp_max(last_live) + 2);
    __syncwarp();
  }
  return best.concluded(clip_penalty, length, to_end_score, to_end_rows);
}

// One thread's row of cells, each packed into a word: from the top, a byte for the diagonal's score, a byte for a
// deletion's, and 16 bits that select the gain of the query's code. A thread's cells are a warp apart, which avoids
// bank conflicts.
struct PackedCells {
  u32 *first;

  INLINE u32 &operator[](int column) const { return first[column * WARP]; }
};
// The most that a read may score for its cells to be packed.
constexpr int PACKED_SCORE = 255;

// By one thread.
INLINE ExtensionResult extend(const Extension &side, PackedCells cells) {
  const auto &[launch, query, target, start_score, given_band, clip_penalty] = side;
  const Scoring scoring = launch.parameters.scoring;
  const Gap deletion = scoring.deletion, insertion = scoring.insertion;
  int length = query.length, allowance = side.allowance(), score = start_score;
  ExtensionResult best{start_score, 0, 0, 0, 0};
  for (int column = 0; column < length && allowance > 0; column++) {
    int gain = scoring.pair(query[column], target.base(launch.strands, column));
    allowance -= scoring.matched - gain;
    if ((score += gain) > best.best_score) best = {score, column + 1, column + 1, 0, 0};
  }
  if (allowance > 0) return best.concluded(clip_penalty, length, score, length);

  // `gains` has a byte for each code, with BIAS added. A cell's low 16 bits are a selector for `__byte_perm`: the
  // lowest digit picks its code's byte, and the three 5s pick a byte that is 0.
  constexpr int BIAS = 128, COLUMN_BITS = 8;
  best = {start_score, 0, 0, 0, 0};
  for (int column = 0; column <= length; column++)
    cells[column] = side.top_edge(column) << 24 | 0x5550 | (column < length ? query[column] : 0);
  int band = side.useful_band(), stale_edge = side.stale_edge_bound(), perfect = length * scoring.matched;
  int first = 0, end = length, left_edge = max(0, start_score - deletion.open), to_end_score = 0, to_end_rows = 0;
  for (int row = 0, base = target.base(launch.strands, 0); row < target.length; row++) {
    u32 gains = u32(BIAS - scoring.mismatch) * 0x01010101 + (u32(scoring.matched + scoring.mismatch) << 8 * base);
    base = target.base(launch.strands, row + 1);
    first = max(first, row - band);
    end = min(end, row + band + 1);
    if (first >= end) break;
    left_edge = first == 0 ? max(0, left_edge - deletion.extend) : 0;
    int left = left_edge, inserting = 0, key = 0;
#pragma unroll 4
    for (int column = first; column < end; column++) {
      u32 cell = cells[column];
      int diagonal = cell >> 24, deleting = __byte_perm(cell, 0, 0x4442);
      // An alignment that has fallen to 0 does not start again.
      int matching = __viaddmin_s32(diagonal - BIAS, __byte_perm(gains, BIAS - 1, cell), diagonal << 8);
      int own = __vimax3_s32(matching, deleting, inserting);
      deleting = __viaddmax_s32_relu(deleting, -deletion.extend, matching - deletion.cost(1));
      inserting = __viaddmax_s32(inserting, -insertion.extend, matching - insertion.cost(1));
      cells[column] = __byte_perm(cell, left * 256 + deleting, 0x5410);
      key = max(key, (own << COLUMN_BITS) + column);
      left = own;
    }
    cells[end] = __byte_perm(cells[end], left * 256, 0x5410);
    int row_best = key >> COLUMN_BITS;
    if (row_best == 0) break;
    if (end == length) {
      stale_edge = 0;
      to_end_rows = left >= to_end_score ? row + 1 : to_end_rows;
      to_end_score = max(left, to_end_score);
    }
    if (side.z_drops(best, row + 1, row_best, [&] { return key % (1 << COLUMN_BITS) + 1; })) break;
    while (cells[first] >> 16 == 0) first++;
    while (cells[end] >> 16 == 0) end--;
    // This test rarely ends the extension, so it runs only on every eighth row of the second half.
    if (row % 8 == 7 && row >= length / 2) {
      int best_possible = stale_edge;
      for (int column = first; column <= end; column++)
        best_possible = cells[column] >> 24
                            ? max(best_possible, int(cells[column] >> 24) + perfect - column * scoring.matched)
                            : best_possible;
      if (best_possible < max(to_end_score, best.best_score + 1 - clip_penalty)) break;
    }
    end = min(length, end + 2);
  }
  return best.concluded(clip_penalty, length, to_end_score, to_end_rows);
}

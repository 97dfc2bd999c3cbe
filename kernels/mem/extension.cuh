// Extension, as src/dp/extension.rs has it: by a warp for a query of any length, or by one thread for a short one.
#pragma once
#include "mem/rows.cuh"

// As `Extended` in src/dp/extension.rs.
struct Extended {
  int best_score, query_bases, target_bases, end_score, offset;

  INLINE Extended concluded(int clip_penalty, int length, int to_end_score, int to_end_rows) const {
    if (to_end_score > max(0, best_score - clip_penalty))
      return {best_score, length, to_end_rows, to_end_score, offset};
    return {best_score, query_bases, target_bases, best_score, offset};
  }
};

// One side of a seed.
struct Extension {
  const Launch &launch;
  Query query;
  Target target;
  int start_score, band, clip_penalty;

  // What the diagonal must lose less than, to be the answer.
  INLINE int allowance() const {
    const Scoring &scoring = launch.rules.scoring;
    int least = min(min(scoring.deletion.cost(1), scoring.insertion.cost(1)), start_score);
    return target.length < query.length ? 0 : launch.rules.drop_off > 0 ? min(least, launch.rules.drop_off) : least;
  }

  INLINE int useful_band() const {
    const Scoring &scoring = launch.rules.scoring;
    int score = query.length * scoring.matched + clip_penalty;
    return min(band, min(scoring.deletion.longest(score), scoring.insertion.longest(score)));
  }

  // The score above the first row, after `column` inserted bases.
  INLINE int top_edge(int column) const {
    const Gap &insertion = launch.rules.scoring.insertion;
    return int(max(0ll, start_score - (column ? insertion.open + i64(insertion.extend) * column : 0)));
  }

  // The most that can come of the top edge beyond the band, which bwa leaves in place for later rows to find.
  INLINE int leftover_promise() const {
    int column = useful_band() + 2;
    return column < query.length && top_edge(column) > 0
               ? top_edge(column) + (query.length - column) * launch.rules.scoring.matched
               : 0;
  }

  // Takes a row's best cell into `best`, and tells whether the alignment has dropped off. `columns` counts up to that
  // cell.
  template <class Columns>
  INLINE bool drops_off(Extended &best, int rows, int row_best, Columns columns) const {
    const Rules &rules = launch.rules;
    if (row_best > best.best_score) {
      int count = columns();
      best = {row_best, count, rows, 0, max(best.offset, max(count - rows, rows - count))};
    }
    if (rules.drop_off <= 0 || best.best_score - row_best <= rules.drop_off) return false;
    int shift = rows - best.target_bases - (columns() - best.query_bases);
    return best.best_score - row_best -
               (shift > 0 ? shift * rules.scoring.deletion.extend : -shift * rules.scoring.insertion.extend) >
           rules.drop_off;
  }
};

// Gives the result if the diagonal loses less than any gap would cost.
INLINE bool along_diagonal(const Extension &side, Extended &result) {
  const auto &[launch, query, target, first_score, band, clip_penalty] = side;
  const Scoring &scoring = launch.rules.scoring;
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

// `cells` has room for one more than the query.
INLINE Extended extend(const Extension &side, Cell *cells) {
  const auto &[launch, query, target, start_score, given_band, clip_penalty] = side;
  const Scoring &scoring = launch.rules.scoring;
  const Gap &deletion = scoring.deletion, &insertion = scoring.insertion;
  Extended best;
  if (along_diagonal(side, best)) return best;
  best = {start_score, 0, 0, 0, 0};
  int length = query.length, perfect = length * scoring.matched, band = side.useful_band(),
      leftover = side.leftover_promise();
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
    int promise = left_edge > 0 ? left_edge + perfect : 0, first_live = 0x7fffffff, last_live = 0;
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
      if (score > 0) promise = max(promise, score + (length - 1 - column) * scoring.matched);
    }
    __syncwarp();
    int row_best = warp_max(own_best);
    if (row_best == 0) break;
    if (end == length) {
      leftover = 0;
      if (cells[end].diagonal >= to_end_score) {
        to_end_score = cells[end].diagonal;
        to_end_rows = row + 1;
      }
    }
    if (side.drops_off(best, row + 1, row_best, [&] { return warp_max(own_best == row_best ? own_column : 0) + 1; }))
      break;
    if (!vote(max(promise, leftover) >= max(to_end_score, best.best_score + 1 - clip_penalty))) break;
    first = -warp_max(-first_live);
    end = min(length, warp_max(last_live) + 2);
    __syncwarp();
  }
  return best.concluded(clip_penalty, length, to_end_score, to_end_rows);
}

// A thread's cell in one word. From the top: a byte for the diagonal's score, one for a deletion's, and the query's
// code. A thread's cells are a warp apart, so that no two threads meet in a bank of shared memory.
struct PackedCells {
  u32 *first;

  INLINE u32 &operator[](int column) const { return first[column * WARP]; }
};
// The most that a read may score for that.
constexpr int PACKED_SCORE = 255;

INLINE Extended extend(const Extension &side, PackedCells cells) {
  const auto &[launch, query, target, start_score, given_band, clip_penalty] = side;
  const Scoring scoring = launch.rules.scoring;
  const Gap deletion = scoring.deletion, insertion = scoring.insertion;
  int length = query.length, allowance = side.allowance(), score = start_score;
  Extended best{start_score, 0, 0, 0, 0};
  for (int column = 0; column < length && allowance > 0; column++) {
    int gain = scoring.pair(query[column], target.base(launch.strands, column));
    allowance -= scoring.matched - gain;
    if ((score += gain) > best.best_score) best = {score, column + 1, column + 1, 0, 0};
  }
  if (allowance > 0) return best.concluded(clip_penalty, length, score, length);

  // A code picks its byte of `gains`, which have BIAS added. The other picks are of a byte that is 0.
  constexpr int BIAS = 128, COLUMN_BITS = 8;
  best = {start_score, 0, 0, 0, 0};
  for (int column = 0; column <= length; column++)
    cells[column] = side.top_edge(column) << 24 | 0x5550 | (column < length ? query[column] : 0);
  int band = side.useful_band(), leftover = side.leftover_promise(), perfect = length * scoring.matched;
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
      leftover = 0;
      to_end_rows = left >= to_end_score ? row + 1 : to_end_rows;
      to_end_score = max(left, to_end_score);
    }
    if (side.drops_off(best, row + 1, row_best, [&] { return key % (1 << COLUMN_BITS) + 1; })) break;
    while (cells[first] >> 16 == 0) first++;
    while (cells[end] >> 16 == 0) end--;
    // Few rows end the alignment, so what they promise is added up only now and then.
    if (row % 8 == 7 && row >= length / 2) {
      int promise = leftover;
      for (int column = first; column <= end; column++)
        promise =
            cells[column] >> 24 ? max(promise, int(cells[column] >> 24) + perfect - column * scoring.matched) : promise;
      if (promise < max(to_end_score, best.best_score + 1 - clip_penalty)) break;
    }
    end = min(length, end + 2);
  }
  return best.concluded(clip_penalty, length, to_end_score, to_end_rows);
}

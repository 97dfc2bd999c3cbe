// Extension and global alignment by a warp, a row at a time in strips of 32 columns. A gap opens only after a match,
// so a row's insertions follow from the row above by a running maximum.
#pragma once
#include "mem_types.cuh"

// The best score of the cell above and to the left, and that of a deletion into this one.
struct __align__(8) Cell {
  int diagonal, deleting;
};

// The score of an insertion into each lane's cell. `carried` is that into the strip's first, and then the next's.
INLINE int insert_along(const Gap &gap, int matching, int &carried) {
  int ramp = int(lane()) * gap.extend, best = matching - gap.open + ramp;
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) best = max(best, __shfl_up_sync(ALL_LANES, best, distance));
  int before = __shfl_sync(ALL_LANES, best, lane() + WARP - 1);
  int inserting = (lane() == 0 ? carried : max(before, carried)) - ramp;
  carried = max(__shfl_sync(ALL_LANES, best, WARP - 1), carried) - int(WARP) * gap.extend;
  return inserting;
}

// The score to the left of each lane's cell. The first lane's `carried` is that of the strip's first, and then the next's.
INLINE int shift_along(int score, int &carried) {
  int before = __shfl_sync(ALL_LANES, score, lane() + WARP - 1), left = lane() == 0 ? carried : before;
  carried = before;
  return left;
}

// As `Extended` in src/dp/extension.rs.
struct Extended {
  int best_score, query_bases, target_bases, end_score, offset;

  INLINE Extended concluded(int clip_penalty, int length, int to_end_score, int to_end_rows) const {
    if (to_end_score > max(0, best_score - clip_penalty)) return {best_score, length, to_end_rows, to_end_score, offset};
    return {best_score, query_bases, target_bases, best_score, offset};
  }
};

// Gives the result if the diagonal loses less than any gap would cost.
INLINE bool along_diagonal(const Launch &launch, Query query, Target target, int start_score, int clip_penalty, Extended &result) {
  const Scoring &scoring = launch.rules.scoring;
  if (target.length < query.length) return false;
  int allowance = min(min(scoring.deletion.cost(1), scoring.insertion.cost(1)), start_score), loss = 0;
  if (launch.rules.drop_off > 0) allowance = min(allowance, launch.rules.drop_off);
  result = {start_score, 0, 0, 0, 0};
  auto score_after = [&](int bases) {
    int score = start_score + bases * scoring.matched - loss;
    if (score > result.best_score) result = {score, bases, bases, 0, 0};
    return score;
  };
  for (int strip = 0; strip < query.length; strip += WARP) {
    int column = strip + lane();
    int own = column < query.length ? scoring.matched - scoring.pair(query[column], target.base(launch.strands, column)) : 0;
    for (u32 differing = vote(own > 0); differing; differing &= differing - 1) {
      score_after(strip + __ffs(differing) - 1);
      loss += __shfl_sync(ALL_LANES, own, __ffs(differing) - 1);
      if (loss >= allowance) return false;
    }
  }
  int to_end_score = score_after(query.length);
  result = result.concluded(clip_penalty, query.length, to_end_score, query.length);
  return allowance > 0;
}

// `cells` has room for one more than the query.
INLINE Extended extend(const Launch &launch, Query query, Target target, int start_score, int band, int clip_penalty, Cell *cells) {
  const Scoring &scoring = launch.rules.scoring;
  const Gap &deletion = scoring.deletion, &insertion = scoring.insertion;
  Extended best;
  if (along_diagonal(launch, query, target, start_score, clip_penalty, best)) return best;
  best = {start_score, 0, 0, 0, 0};
  int length = query.length, perfect = length * scoring.matched;
  band = min(band, min(deletion.longest(perfect + clip_penalty), insertion.longest(perfect + clip_penalty)));
  auto top_edge = [&](int column) { return int(max(0ll, start_score - (column ? insertion.open + i64(insertion.extend) * column : 0))); };
  __syncwarp();
  for (int column = lane(); column <= length; column += WARP) cells[column] = {top_edge(column), 0};
  int leftover = band + 2 < length && top_edge(band + 2) > 0 ? top_edge(band + 2) + (length - band - 2) * scoring.matched : 0;
  int first = 0, end = length, left_edge = max(0, start_score - deletion.open), to_end_score = 0, to_end_rows = 0, bases = 0;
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
    bool has_fallen = launch.rules.drop_off > 0 && best.best_score - row_best > launch.rules.drop_off;
    if (row_best > best.best_score || has_fallen) {
      int columns = warp_max(own_best == row_best ? own_column : 0) + 1;
      int shift = row + 1 - best.target_bases - (columns - best.query_bases);
      if (!has_fallen) best = {row_best, columns, row + 1, 0, max(best.offset, max(columns - row - 1, row + 1 - columns))};
      else if (best.best_score - row_best - (shift > 0 ? shift * deletion.extend : -shift * insertion.extend) > launch.rules.drop_off) break;
    }
    if (!vote(max(promise, leftover) >= max(to_end_score, best.best_score + 1 - clip_penalty))) break;
    first = -warp_max(-first_live);
    end = min(length, warp_max(last_live) + 2);
    __syncwarp();
  }
  return best.concluded(clip_penalty, length, to_end_score, to_end_rows);
}

// The bits of a cell's trace: the operation of its best score, and whether the gaps that leave it were already open.
constexpr u32 MATCH = 0, INSERTION = 1, DELETION = 2, INSERTION_GOES_ON = 4, DELETION_GOES_ON = 8;

// A region's bases and the read's, in the order of the forward strand.
struct Facing {
  Query query;
  Target target;

  INLINE Facing(const Strands &strands, const u8 *read, const Region &region) {
    bool is_reverse = strands.is_reverse(region.start);
    query = {read + (is_reverse ? region.query_end - 1 : region.query_start), is_reverse ? -1 : 1, region.query_length(), 0};
    target = {is_reverse ? region.end - 1 : region.start, query.step, region.length()};
  }

  INLINE int difference() const { return max(query.length - target.length, target.length - query.length); }

  // Gives the score without gaps, if that is the best.
  INLINE bool is_ungapped(const Launch &launch, int band, int &score) const {
    const Scoring &scoring = launch.rules.scoring;
    if (difference() > 0) return false;
    score = 0;
    for (int column = lane(); column < query.length; column += WARP) score += scoring.pair(query[column], target.base(launch.strands, column));
    score = warp_sum(score);
    return band == 0 || score >= (query.length - 1) * scoring.matched - scoring.deletion.cost(1) - scoring.insertion.cost(1);
  }

  INLINE int fitted(const Scoring &scoring, int band) const {
    return max(min(band, (scoring.longest_gap((query.length + 1) / 2) + difference() + 1) / 2), difference() + 3);
  }

  INLINE int width(int band) const { return min(query.length, 2 * band + 1); }

  // The score of the global alignment. Leaves `width` traces for each row, unless `traces` is null.
  INLINE int align(const Launch &launch, int band, Cell *cells, u8 *traces) const {
    constexpr int IMPOSSIBLE = -0x40000000;
    const Scoring &scoring = launch.rules.scoring;
    const Gap &deletion = scoring.deletion, &insertion = scoring.insertion;
    __syncwarp();
    for (int column = lane(); column <= query.length; column += WARP)
      cells[column] = {column == 0 ? 0 : column <= band ? -insertion.cost(column) : IMPOSSIBLE, IMPOSSIBLE};
    __syncwarp();
    for (int row = 0, bases = 0; row < target.length; row++) {
      if (row % WARP == 0) bases = target.base(launch.strands, row + lane());
      int base = __shfl_sync(ALL_LANES, bases, row), first = max(0, row - band), end = min(query.length, row + band + 1);
      int carried_left = first == 0 ? -deletion.cost(row + 1) : IMPOSSIBLE, carried_insertion = IMPOSSIBLE;
      for (int column = first + lane(); column - int(lane()) <= end; column += WARP) {
        bool is_inside = column < end;
        Cell cell = is_inside ? cells[column] : Cell{IMPOSSIBLE, IMPOSSIBLE};
        int matching = cell.diagonal + (is_inside ? scoring.pair(query[column], base) : 0);
        int inserting = insert_along(insertion, matching, carried_insertion);
        int score = __vimax3_s32(matching, cell.deleting, inserting), left = shift_along(score, carried_left);
        if (traces && is_inside)
          traces[u64(row) * width(band) + (column - first)] = (score == matching ? MATCH : score == cell.deleting ? DELETION : INSERTION) |
              (inserting > matching - insertion.open ? INSERTION_GOES_ON : 0) | (cell.deleting > matching - deletion.open ? DELETION_GOES_ON : 0);
        int deleting = __viaddmax_s32(cell.deleting, -deletion.extend, matching - deletion.cost(1));
        if (column <= end) cells[column] = {left, is_inside ? deleting : IMPOSSIBLE};
      }
      __syncwarp();
    }
    return cells[query.length].diagonal;
  }
};

// A warp for each alignment finds its CIGAR, as src/mem/trace.rs does.
#include "mem/pairs.cuh"
#include "mem/rows.cuh"
#include "mem/slots.cuh"

INLINE int band_for(const Scoring &scoring, const Gap &gap, const Region &region, int difference) {
  int loss = min(region.query_length(), region.length()) * scoring.matched - region.whole_score;
  if (difference == 0 && loss < 2 * (gap.cost(1) - scoring.matched)) return 0;
  return max(gap.extend ? (loss - gap.open + 2 * gap.extend) / gap.extend : 0, difference);
}

// Calls `take` with each operation as BAM has it, from the last to the first. The lanes look ahead along a match.
template <class Take>
INLINE void walk_back(const Facing &facing, int band, const u8 *traces, Take take) {
  int rows = facing.target.length, codes = facing.query.length;
  u32 operation = MATCH, last = MATCH, length = 0;
  auto add = [&](u32 next, int bases) {
    if (bases == 0) return;
    if (next != last && length > 0) take(length << 4 | last);
    length = next == last ? length + bases : bases;
    last = next;
  };
  while (rows > 0 && codes > 0) {
    int row = rows - 1 - int(lane()), column = codes - 1 - int(lane()), width = facing.width(band);
    bool exists = row >= 0 && column >= 0;
    u32 own = exists ? traces[u64(row) * width + min(max(0, column - max(0, row - band)), width - 1)] : 0;
    u32 trace = __shfl_sync(ALL_LANES, own, 0), others = vote(!exists || own % 4 != MATCH);
    if (operation == MATCH)
      operation = trace % 4;
    else if (!(trace & (operation == DELETION ? DELETION_GOES_ON : INSERTION_GOES_ON)))
      operation = MATCH;
    int bases = operation != MATCH ? 1 : others >> 1 ? __ffs(others >> 1) : WARP;
    add(operation, bases);
    rows -= operation == INSERTION ? 0 : bases;
    codes -= operation == DELETION ? 0 : bases;
  }
  add(DELETION, rows);
  add(INSERTION, codes);
  take(length << 4 | last);
}

KERNEL __launch_bounds__(MEM_THREADS) trace_alignments(const __grid_constant__ Launch launch, Alignment *alignments,
                                                       u64 count, u32 *operations, u64 capacity) {
  __shared__ Cell shared_cells[MEM_THREADS / WARP][SHORT_READ + 1];
  if (warp_index() >= count) return;
  const Rules &rules = launch.rules;
  const Scoring &scoring = rules.scoring;
  Alignment &alignment = alignments[warp_index()];
  Region region = alignment.region;
  u32 read = alignment.cigar.start;
  on_one_lane([&] { alignment.cigar.start = 0; });
  if (launch.warp_times_out(read, Deadline::FOR_NEW_WORK)) return;
  Facing facing(launch.strands, launch.codes + launch.reads[read].start, region);
  int difference = facing.difference(), widest = 4 * rules.band, score;
  int needed = max(band_for(scoring, scoring.deletion, region, difference),
                   band_for(scoring, scoring.insertion, region, difference));
  int band = min(needed > rules.band ? min(needed, region.band) : needed, widest), fitted = 0;
  if ((band == 0 && difference == 0) || facing.is_ungapped(launch, band, score)) return;

  int length = facing.query.length;
  Cell *cells = length <= SHORT_READ ? shared_cells[threadIdx.x / WARP] : launch.allocate_together<Cell>(length + 1);
  u8 *traces = nullptr;
  for (int tries = 0; tries < 3; tries++, band = min(2 * band, widest)) {
    // The same band would give the same score, which ends the search.
    if (fitted == facing.fitted(scoring, band)) break;
    fitted = facing.fitted(scoring, band);
    traces = launch.allocate_together<u8>(u64(facing.width(fitted)) * facing.target.length);
    if (!cells || !traces) {
      launch.failures[read] = NO_ROOM;
      return;
    }
    int previous = tries > 0 ? score : 0;
    score = facing.align(launch, fitted, cells, traces);
    if ((tries > 0 && score == previous) || band == widest || score >= region.whole_score - scoring.matched) break;
  }
  u32 total = 0;
  walk_back(facing, fitted, traces, [&](u32) { total++; });
  u64 start = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&launch.counters->operations, total) : 0, 0),
      next = start + total;
  if (next > capacity) {
    launch.failures[read] = NO_ROOM;
    return;
  }
  walk_back(facing, fitted, traces, [&](u32 packed) {
    if (lane() == 0) operations[--next] = packed;
  });
  if (lane() == 0) alignment.cigar = {u32(start), total};
}

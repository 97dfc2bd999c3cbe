// Global alignment and traceback, by a warp for each alignment, which gives its CIGAR; see src/mem/trace.rs.
#include "mem/pairs.cuh"
#include "mem/rows.cuh"
#include "mem/slots.cuh"

INLINE int band_for(const Scoring &scoring, const Gap &gap, const Region &region, int difference) {
  int loss = min(region.query_length(), region.length()) * scoring.matched - region.end_to_end_score;
  if (difference == 0 && loss < 2 * (gap.cost(1) - scoring.matched)) return 0;
  return max(gap.extend ? (loss - gap.open + 2 * gap.extend) / gap.extend : 0, difference);
}

// The traceback. Calls `take` with each operation, encoded as in BAM, from the last to the first. The lanes read 32
// cells up the diagonal at once, so a run of matches takes few steps.
template <class Take>
INLINE void walk_back(const RegionBases &region_bases, int band, const u8 *traces, Take take) {
  int rows = region_bases.target.length, codes = region_bases.query.length;
  u32 operation = MATCH, last = MATCH, length = 0;
  auto add = [&](u32 next, int bases) {
    if (bases == 0) return;
    if (next != last && length > 0) take(length << 4 | last);
    length = next == last ? length + bases : bases;
    last = next;
  };
  while (rows > 0 && codes > 0) {
    int row = rows - 1 - int(lane()), column = codes - 1 - int(lane()), width = region_bases.width(band);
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

KERNEL __launch_bounds__(MEM_THREADS) trace_alignments(const __grid_constant__ MemLaunch launch, Alignment *alignments,
                                                       u64 count, u32 *operations, u64 capacity) {
  __shared__ Cell shared_cells[MEM_THREADS / WARP][SHORT_READ + 1];
  if (warp_index() >= count) return;
  const MemParameters &parameters = launch.parameters;
  const Scoring &scoring = parameters.scoring;
  Alignment &alignment = alignments[warp_index()];
  Region region = alignment.region;
  u32 read = alignment.cigar.start;
  on_one_lane([&] { alignment.cigar.start = 0; });
  if (launch.warp_times_out(read, Deadline::FOR_NEW_WORK)) return;
  RegionBases region_bases(launch.strands, launch.codes + launch.reads[read].start, region);
  int difference = region_bases.difference(), widest = 4 * parameters.band, score;
  int needed = max(band_for(scoring, scoring.deletion, region, difference),
                   band_for(scoring, scoring.insertion, region, difference));
  int band = min(needed > parameters.band ? min(needed, region.band) : needed, widest), fitted = 0;
  if ((band == 0 && difference == 0) || region_bases.is_ungapped(launch, band, score)) return;

  int length = region_bases.query.length;
  Cell *cells = length <= SHORT_READ ? shared_cells[threadIdx.x / WARP] : launch.allocate_together<Cell>(length + 1);
  u8 *traces = nullptr;
  for (int tries = 0; tries < 3; tries++, band = min(2 * band, widest)) {
    // The same band would give the same score, which ends the search.
    if (fitted == region_bases.fitted(scoring, band)) break;
    fitted = region_bases.fitted(scoring, band);
    traces = launch.allocate_together<u8>(u64(region_bases.width(fitted)) * region_bases.target.length);
    if (!cells || !traces) {
      launch.failures[read] = CROWDED;
      return;
    }
    int previous = tries > 0 ? score : 0;
    score = region_bases.align(launch, fitted, cells, traces);
    if ((tries > 0 && score == previous) || band == widest || score >= region.end_to_end_score - scoring.matched) break;
  }
  u32 total = 0;
  walk_back(region_bases, fitted, traces, [&](u32) { total++; });
  u64 start = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&launch.counters->operations, total) : 0, 0),
      next = start + total;
  if (next > capacity) {
    launch.failures[read] = CROWDED;
    return;
  }
  walk_back(region_bases, fitted, traces, [&](u32 packed) {
    if (lane() == 0) operations[--next] = packed;
  });
  if (lane() == 0) alignment.cigar = {u32(start), total};
}

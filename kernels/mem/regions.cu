// Seed extension, from chains to alignment regions; see src/mem/extension.rs.
//
// First a thread or a warp for each chain extends its best seed, which bwa nearly always extends too. Then a warp for
// each read replays bwa's order of the seeds, extends those that are still needed, and removes redundant regions.
#include "mem/dedup.cuh"
#include "mem/extension.cuh"
#include "mem/lanes.cuh"
#include "mem/smith_waterman.cuh"
#include "mem/slots.cuh"

constexpr int FLANK = 50, TRUSTED_LENGTH = 200;
constexpr u32 ORDERED_JOBS = 8192;

// See src/mem/estimate.rs.
struct UniqueHit {
  i64 start;
  u32 contig;
  u32 exists;
};

// The regions that a launch gives back.
struct RegionLists {
  Region *regions;
  Span *spans;
  UniqueHit *hits;
  u64 capacity;
};

// Where these arrays start in a read's slots. The row of scores is last, because it is sized by the read and not by its
// seeds.
constexpr u32 ORDER_AT = SeedSlots::SPARE, REGIONS_AT = ORDER_AT + sizeof(KeyedIndex), CELLS_AT = REGIONS_AT + sizeof(Region);
static_assert(CELLS_AT + 4 * sizeof(Cell) <= SLOT_BYTES);

INLINE Cell *shared_cells() {
  __shared__ Cell cells[MEM_THREADS / WARP][SHORT_READ + 1];
  return cells[threadIdx.x / WARP];
}

INLINE bool lies_in(const Seed &seed, const Region &region) {
  return seed.position >= region.start && seed.end() <= region.end && seed.query_start >= region.query_start &&
         seed.query_end() <= region.query_end;
}

// Extends a seed to both sides, and tries a side again in twice the band if it strayed far. A warp does this if `cells`
// is a pointer, and one thread if it is `PackedCells`. The caller sets `seed_coverage`.
template <class Cells>
INLINE Region extend_seed(const MemLaunch &launch, u32 read, const Chain &chain, const Seed *seeds, u32 number, Cells cells) {
  const MemParameters &parameters = launch.parameters;
  const u8 *codes = launch.codes + launch.reads[read].start;
  Seed seed = seeds[number];
  int score = seed.length * parameters.scoring.matched;
  Region region{seed.position, seed.end(), seed.query_start, seed.query_end(), chain.contig, score,
                score,         0,          parameters.band,       seed.length};
#pragma unroll 1
  for (int is_right = 0, band = parameters.band, tries = 0; is_right < 2;) {
    Query query = is_right ? Query{codes + region.query_end, 1, int(launch.reads[read].length) - region.query_end, 0}
                           : Query{codes + region.query_start - 1, -1, region.query_start, 0};
    Target target = is_right ? Target{region.end, 1, int(chain.bounds.end - region.end)}
                             : Target{region.start - 1, -1, int(region.start - chain.bounds.start)};
    if (query.length > 0) {
      ExtensionResult result = extend({launch, query, target, region.score, band, parameters.clip_penalties[is_right]}, cells);
      if (tries++ == 0 && (!is_right || result.best_score != region.score) && result.offset >= band / 2 + band / 4) {
        region.band = band *= 2;
        continue;
      }
      region.end_to_end_score += result.end_score - region.score;
      region.score = result.best_score;
      if (is_right) {
        region.query_end += result.query_bases;
        region.end += result.target_bases;
      } else {
        region.query_start -= result.query_bases;
        region.start -= result.target_bases;
      }
    }
    is_right++;
    band = parameters.band;
    tries = 0;
  }
  return region;
}

// The total length of the chain's seeds that lie in the region. Only every `step`th seed from `first` on is counted, so
// that the lanes of a warp can share the work.
INLINE int coverage(const Region &region, const Chain &chain, const Seed *seeds, u32 first, u32 step) {
  int bases = 0;
  for (u32 index = chain.first_seed + first; index < chain.first_seed + chain.seeds; index += step)
    bases += lies_in(seeds[index], region) ? seeds[index].length : 0;
  return bases;
}

// This kernel and the next store each region under the number of its seed.
KERNEL __launch_bounds__(MEM_THREADS) extend_by_warps(const __grid_constant__ MemLaunch launch, SeedSlots slots, u64 count) {
  if (warp_index() >= count) return;
  ChainTask job = slots.jobs[warp_index()];
  if (launch.warp_times_out(job.read, Deadline::FOR_NEW_WORK)) return;
  const ReadState &state = slots.states[job.read];
  Chain chain = slots.chains(state)[job.chain];
  Region region = extend_seed(launch, job.read, chain, slots.seeds(state), chain.first_seed, shared_cells());
  region.seed_coverage = warp_sum(coverage(region, chain, slots.seeds(state), lane(), WARP));
  if (lane() == 0) slots.array<Region>(state, REGIONS_AT)[chain.first_seed] = region;
}

// A block sorts a tile of jobs by the bases to the left of their seeds and to the right. A warp of `extend_by_threads`
// takes as long for each side as its thread that has the most there.
KERNEL __launch_bounds__(THREADS) order_jobs(const __grid_constant__ MemLaunch launch, SeedSlots slots, u64 count) {
  constexpr u32 EACH = ORDERED_JOBS / THREADS, SIDE_KEYS = 32, KEYS = SIDE_KEYS * SIDE_KEYS;
  __shared__ u32 places[KEYS], totals[SIDE_KEYS];
  ChainTask *tile = slots.jobs + u64(blockIdx.x) * ORDERED_JOBS, own[EACH];
  u32 length = min(count - u64(blockIdx.x) * ORDERED_JOBS, u64(ORDERED_JOBS)), keys[EACH];
  for (u32 key = threadIdx.x; key < KEYS; key += THREADS) places[key] = 0;
  __syncthreads();
#pragma unroll
  for (u32 turn = 0; turn < EACH; turn++) {
    if (turn * THREADS + threadIdx.x >= length) continue;
    own[turn] = tile[turn * THREADS + threadIdx.x];
    const ReadState &state = slots.states[own[turn].read];
    const Seed &seed = slots.seeds(state)[slots.chains(state)[own[turn].chain].first_seed];
    u32 bases = launch.reads[own[turn].read].length;
    keys[turn] = seed.query_start * SIDE_KEYS / bases * SIDE_KEYS + (bases - seed.query_end()) * SIDE_KEYS / bases;
    atomicAdd(&places[keys[turn]], 1);
  }
  __syncthreads();
  if (threadIdx.x < SIDE_KEYS) {
    u32 *row = places + threadIdx.x * SIDE_KEYS, total = 0;
    for (u32 key = 0; key < SIDE_KEYS; key++) total += row[key];
    totals[threadIdx.x] = total;
    __syncwarp();
    total = 0;
    for (u32 earlier = 0; earlier < threadIdx.x; earlier++) total += totals[earlier];
    for (u32 key = 0; key < SIDE_KEYS; key++) {
      total += row[key];
      row[key] = total - row[key];
    }
  }
  __syncthreads();
#pragma unroll
  for (u32 turn = 0; turn < EACH; turn++)
    if (turn * THREADS + threadIdx.x < length) tile[atomicAdd(&places[keys[turn]], 1)] = own[turn];
}

// A block is one warp. Each thread has a word of shared memory for each base of the longest query, and one more.
KERNEL __launch_bounds__(WARP) extend_by_threads(const __grid_constant__ MemLaunch launch, SeedSlots slots, u64 count) {
  if (thread_index() >= count) return;
  ChainTask job = slots.jobs[thread_index()];
  if (launch.times_out(job.read, Deadline::FOR_NEW_WORK)) return;
  const ReadState &state = slots.states[job.read];
  Chain chain = slots.chains(state)[job.chain];
  Region region = extend_seed(launch, job.read, chain, slots.seeds(state), chain.first_seed,
                       PackedCells{dynamic_shared_memory() + lane()});
  region.seed_coverage = coverage(region, chain, slots.seeds(state), 0, 1);
  slots.array<Region>(state, REGIONS_AT)[chain.first_seed] = region;
}

// The seed filter for long reads: aligns each short seed of a chain with its flanks, and drops it if that scores under
// `least`.
INLINE void filter_seeds(const MemLaunch &launch, u32 read, int least, Chain &chain, Seed *seeds) {
  const ReferenceView &strands = launch.strands;
  int length = launch.reads[read].length;
  u32 kept = 0;
  for (u32 index = 0; index < chain.seeds; index++) {
    Seed seed = seeds[chain.first_seed + index];
    int query_start = max(0, seed.query_start - FLANK),
        query_length = min(length, seed.query_end() + FLANK) - query_start;
    i64 strand = strands.is_reverse(seed.position) ? strands.length : 0;
    i64 start = max(strand, seed.position - FLANK), end = min(strand + strands.length, seed.end() + FLANK);
    seed.score = seed.length * launch.parameters.scoring.matched;
    if (max(query_length, int(end - start)) < TRUSTED_LENGTH) {
      start = max(start, chain.bounds.start);
      Query query{launch.codes + launch.reads[read].start + query_start, 1, query_length, 0};
      LocalSearch wanted{query, query_length, {start, 1, int(min(end, chain.bounds.end) - start)}, 0x7fffffff};
      seed.score = search_in_columns<(TRUSTED_LENGTH + WARP - 1) / WARP>(launch, wanted, nullptr).score;
      if (seed.score < least) continue;
    }
    on_one_lane([&] { seeds[chain.first_seed + kept] = seed; });
    kept++;
  }
  chain.seeds = kept;
  on_one_lane([&] { prepare(launch.parameters, chain, seeds, length); });
  chain.bounds = {__shfl_sync(ALL_LANES, chain.bounds.start, 0), __shfl_sync(ALL_LANES, chain.bounds.end, 0)};
}

INLINE bool covers_seed(const MemParameters &parameters, const Region &region, const Seed &seed, int read_length) {
  auto is_near = [&](int on_read, int on_reference) {
    return max(on_read - on_reference, on_reference - on_read) <
           min(gap_allowance(parameters, min(on_read, on_reference)), region.band);
  };
  return lies_in(seed, region) && double(seed.length - region.seed_length) <= 0.1 * read_length &&
         (is_near(seed.query_start - region.query_start, seed.position - region.start) ||
          is_near(region.query_end - seed.query_end(), region.end - seed.end()));
}

INLINE bool overlaps_off_diagonal(const Seed &other, const Seed &seed) {
  auto overlaps = [&](const Seed &left, const Seed &right) {
    return left.query_start <= right.query_start && left.query_end() - right.query_start >= seed.length / 4;
  };
  return other.position - seed.position != other.query_start - seed.query_start &&
         (overlaps(seed, other) || overlaps(other, seed)) && double(other.length) >= seed.length * 0.95;
}

// Merges `earlier` into `later`, if a global alignment across both scores enough; see src/mem/dedup.rs.
INLINE bool merge_regions(const MemLaunch &launch, u32 read, const Region &earlier, Region &later, Cell *cells) {
  const MemParameters &parameters = launch.parameters;
  if (launch.strands.is_reverse(earlier.start) != launch.strands.is_reverse(later.start)) return false;
  Region joined = later;
  joined.start = earlier.start;
  joined.query_start = earlier.query_start;
  int on_reference = earlier.end - later.start, on_read = earlier.query_end - later.query_start;
  int shift = max(on_reference - on_read, on_read - on_reference), leeway = on_reference < 0 || on_read < 0 ? 1 : 2;
  if (shift > 2 * leeway * parameters.band) return false;
  double slope = double(on_reference) / joined.length() - double(on_read) / joined.query_length();
  if (max(slope, -slope) >= double(0.05f * leeway)) return false;
  joined.band = min(i64(shift) + earlier.band + later.band, 4ll * parameters.band);
  RegionBases region_bases(launch.strands, launch.codes + launch.reads[read].start, joined);
  if (!region_bases.is_ungapped(launch, joined.band, joined.score))
    joined.score = region_bases.align(launch, region_bases.fitted(parameters.scoring, joined.band), cells, nullptr);
  joined.end_to_end_score = joined.score;
  joined.seed_coverage = max(earlier.seed_coverage, later.seed_coverage);
  // A fused multiply-add would round differently from the host, so the product is rounded by itself.
  auto promised = [&](int whole, int parts) {
    return int(__dmul_rn(double(whole) / parts, earlier.score + later.score) + 0.499);
  };
  int most = max(promised(joined.query_length(), earlier.query_length() + later.query_length()),
                 promised(joined.length(), earlier.length() + later.length()));
  if (double(joined.score) / most < double(0.9f)) return false;
  later = joined;
  return true;
}

// By a warp, for a list that is not empty.
INLINE UniqueHit unique_hit(const MemParameters &parameters, const Region *regions, const KeyedIndex *order, int count) {
  const Region &best = regions[order[0].index];
  int rival = 1 + Lanes<WARP>::find(count - 1, [&](u32 place) {
                return parameters.significant_overlap(best, regions[order[place + 1].index]) > 0;
              });
  int score = rival < count ? regions[order[rival].index].score : parameters.min_seed_length * parameters.scoring.matched;
  return double(score) <= 0.8 * best.score ? UniqueHit{best.start, best.contig, 1} : UniqueHit{};
}

KERNEL __launch_bounds__(MEM_THREADS)
    find_regions(const __grid_constant__ MemLaunch launch, SeedSlots slots, RegionLists output) {
  u32 read;
  if (!slots.heaviest_first(launch, warp_index(), 1, read)) return;
  // A read that the last kernel had no time for lacks its first extensions.
  if (launch.deadline.limit && (vote(launch.failures[read]) || launch.warp_times_out(read, Deadline::FOR_NEW_WORK))) return;
  const MemParameters &parameters = launch.parameters;
  ReadState state = slots.states[read];
  int length = launch.reads[read].length, count = 0;
  if (state.min_filter_score >= 0 && !is_plain_smith_waterman(parameters.scoring, TRUSTED_LENGTH)) {
    launch.failures[read] = FOR_CPU;
    return;
  }
  Seed *seeds = slots.seeds(state);
  // A region is stored under the number of its seed. `order` lists the regions that bwa makes, in its order.
  Region *regions = slots.array<Region>(state, REGIONS_AT);
  KeyedIndex *order = slots.array<KeyedIndex>(state, ORDER_AT);
  Cell *cells = length <= SHORT_READ ? shared_cells() : slots.array<Cell>(state, CELLS_AT);
  for (u32 chain_number = 0; chain_number < state.chains; chain_number++) {
    if (launch.warp_times_out(read, Deadline::FOR_ALL_WORK)) return;
    Chain chain = slots.chains(state)[chain_number];
    if (state.min_filter_score >= 0) filter_seeds(launch, read, state.min_filter_score, chain, seeds);
    int chain_start = count;
    for (u32 number = chain.first_seed; number < chain.first_seed + chain.seeds; number++) {
      if (launch.warp_times_out(read, Deadline::FOR_ALL_WORK)) return;
      Seed seed = seeds[number];
      // Until deduplication, an entry holds its region's start and length. These rule most regions out without loading
      // them.
      auto spans_seed = [&](int place) {
        KeyedIndex entry = order[place];
        return u64(seed.position) - entry.high < entry.low;
      };
      auto is_covered = [&](int place) {
        return spans_seed(place) && covers_seed(parameters, regions[order[place].index], seed, length);
      };
      // A chain's best seed is seldom covered. This loop has no branch, so its loads overlap.
      bool may_be_covered = count > chain_start;
#pragma unroll 4
      for (int place = lane(); place < (count > chain_start ? 0 : count); place += WARP) may_be_covered |= spans_seed(place);
      auto is_off_diagonal = [&](int place) { return overlaps_off_diagonal(seeds[order[chain_start + place].index], seed); };
      if (vote(may_be_covered) && any_of(count, is_covered) && !any_of(count - chain_start, is_off_diagonal)) continue;
      bool is_known = number == chain.first_seed && is_speculated(state, length);
      Region region = is_known ? regions[number] : extend_seed(launch, read, chain, seeds, number, cells);
      if (!is_known) region.seed_coverage = warp_sum(coverage(region, chain, seeds, lane(), WARP));
      on_one_lane([&] {
        if (!is_known) regions[number] = region;
        order[count] = {u64(region.start), u32(region.length()), number};
      });
      count++;
    }
  }
  count = deduplicate(launch, read, regions, order, count, [&](const Region &earlier, Region &later) {
    return merge_regions(launch, read, earlier, later, cells);
  });

  u64 start = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&launch.counters->regions, count) : 0, 0);
  if (start + count > output.capacity) {
    launch.failures[read] = CROWDED;
    return;
  }
  for (int place = lane(); place < count; place += WARP) {
    Region region = regions[order[place].index];
    region.repeat_fraction = state.repeat_fraction;
    output.regions[start + place] = region;
  }
  output.spans[read] = {u32(start), u32(count)};
  if (count > 0) output.hits[read] = unique_hit(parameters, regions, order, count);
}

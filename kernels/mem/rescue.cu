// Mate rescue, by a warp for each read; see src/mem/rescue.rs. Unlike the CPU, it searches the windows in bwa's order.
#include "mem/dedup.cuh"
#include "mem/pairs.cuh"
#include "mem/smith_waterman.cuh"

// The part of the window that lies on the anchor's contig. It is empty if there is nothing to search.
INLINE Target window_for(const MemLaunch &launch, const InsertSizes &sizes, const Region &anchor, int orientation,
                         int length) {
  const ReferenceView &strands = launch.strands;
  bool is_flipped = orientation == 1 || orientation == 2;
  i64 start = anchor.start + (orientation < 2 ? sizes.least[orientation] : -sizes.most[orientation]) -
              (is_flipped ? length : 0);
  i64 end = anchor.start + (orientation < 2 ? sizes.most[orientation] : -sizes.least[orientation]) +
            (is_flipped ? 0 : length);
  start = max(start, 0ll);
  end = min(end, 2 * strands.length);
  i64 middle = (start + end) / 2;
  Bounds bounds = strands.bounds(anchor.contig, middle);
  if (start >= end || middle < bounds.start || middle >= bounds.end) return {0, 1, 0};
  start = max(start, bounds.start);
  end = min(end, bounds.end);
  return {start, 1, end - start >= launch.parameters.min_seed_length ? int(end - start) : 0};
}

// Finds where the alignment ends, and then where it starts, by aligning backwards from there.
INLINE bool search_window(const MemLaunch &launch, Query query, Target window, u16 *maxima, Region &found) {
  const Scoring &scoring = launch.parameters.scoring;
  int least = launch.parameters.min_seed_length * scoring.matched, length = query.length;
  bool is_bytes = length * scoring.matched < 250, is_flipped = query.step < 0;
  int stripes = is_bytes ? 16 : 8, padded = (length + stripes - 1) / stripes * stripes;
  LocalEnd end{0x7fffffff, 0, 0}, start;
#pragma unroll 1
  for (int pass = 0; pass < 2; pass++) {
    start = search(launch, query, padded, window, end.score, pass == 0 ? maxima : nullptr);
    if (pass == 1) break;
    end = start;
    // bwa loses an alignment whose 8-bit score saturates.
    if (end.score < least || (is_bytes && end.score + max(scoring.mismatch, 1) >= 255)) return false;
    found.tandem_score = second_best(maxima, window.length, least, end, scoring.matched);
    query = {query.first + end.column * query.step, -query.step, padded = end.column + 1, query.flip};
    window = {window.first + end.row, -1, end.row + 1};
  }
  found.start = is_flipped ? launch.strands.mirrored(window.first) : window.first - start.row;
  found.end = found.start + start.row + 1;
  found.query_start = is_flipped ? length - 1 - end.column : end.column - start.column;
  found.query_end = found.query_start + start.column + 1;
  found.score = end.score;
  found.seed_coverage = (min(start.row, start.column) + 1) / 2;
  return true;
}

// Inserts `entry` into a sorted list, after all entries that pass `is_before`.
template <class Test>
INLINE void insert(KeyedIndex *order, int count, KeyedIndex entry, Test is_before) {
  int place = count;
  for (int moved = WARP; moved == WARP; place -= moved) {
    int own = place - 1 - int(lane());
    KeyedIndex other = order[max(own, 0)];
    bool moves = own >= 0 && !is_before(other);
    moved = __popc(vote(moves));
    __syncwarp();
    if (moves) order[own + 1] = other;
  }
  on_one_lane([&] { order[place] = entry; });
}

// Does what deduplication would do with `found` and a list that is already clean, and returns whether `found` stays. If
// it is redundant with one region, the worse of the two goes. If it is redundant with several, or ties with one so that
// bwa's sort decides, `is_clean` becomes false and the caller deduplicates in full.
INLINE bool make_way(const Region *regions, KeyedIndex *order, int &count, const Region &found, bool &is_clean) {
  int alike = 0, last = -1;
  for (int place = lane(); place < count; place += WARP) {
    const Region &other = regions[order[place].index];
    if (other.end <= found.end ? are_redundant(other, found) : are_redundant(found, other)) {
      alike++;
      last = place;
    }
  }
  last = warp_max(last);
  if (last < 0) return true;
  const Region &other = regions[order[last].index];
  is_clean = warp_sum(alike) == 1 && (other.score != found.score || other.end != found.end);
  if (!is_clean) return true;
  if (other.score > found.score || (other.score == found.score && other.end > found.end)) return false;
  count--;
  for (int place = last + lane(); place - int(lane()) < count; place += WARP) {
    KeyedIndex next = order[min(place + 1, count)];
    __syncwarp();
    if (place < count) order[place] = next;
  }
  __syncwarp();
  return true;
}

KERNEL __launch_bounds__(MEM_THREADS)
    rescue_reads(const __grid_constant__ MemLaunch launch, const __grid_constant__ InsertSizes sizes, FoundRegions input) {
  u32 read = warp_index();
  if (read >= launch.count || launch.warp_times_out(read, Deadline::FOR_NEW_WORK)) return;
  const MemParameters &parameters = launch.parameters;
  u32 mate = input.mates[read];
  int count = input.spans[read].length, length = launch.reads[read].length, made = count;
  const Region *given = input.regions + input.spans[read].start,
               *anchors = input.regions + (mate == NO_MATE ? 0 : input.spans[mate].start);
  int anchor_count =
      mate == NO_MATE || (parameters.switches & NO_RESCUE) ? 0 : min(int(input.spans[mate].length), parameters.max_rescues);
  // These are set up at the first attempt, which most reads never make.
  Region *regions = nullptr;
  KeyedIndex *order = nullptr;
  u16 *maxima = nullptr;
  bool is_clean = false;
  for (int number = 0; number < anchor_count && anchors[number].score >= anchors[0].score - parameters.unpaired_penalty;
       number++) {
    const Region &anchor = anchors[number];
    u32 fitted = 0;
    for (int place = lane(); place < count; place += WARP)
      fitted |=
          sizes.fitting(launch.strands, anchor.start, order ? regions[order[place].index].start : given[place].start);
    for (int orientation = 0; orientation < 4; orientation++) {
      if (!(sizes.in_use >> orientation & 1) || vote(fitted >> orientation & 1)) continue;
      Target window = window_for(launch, sizes, anchor, orientation, length);
      if (window.length == 0) continue;
      if (launch.warp_times_out(read, Deadline::FOR_ALL_WORK)) return;
      if (!order) {
        int widest = 0, capacity = count + anchor_count * __popc(sizes.in_use);
        for (int other = 0; other < 4; other++) widest = max(widest, sizes.most[other] - sizes.least[other]);
        u64 bytes = capacity * (sizeof(KeyedIndex) + sizeof(Region)) + (widest + length) * sizeof(u16);
        order = reinterpret_cast<KeyedIndex *>(launch.allocate_together<u8>(bytes));
        if (!order || !is_plain_smith_waterman(parameters.scoring, length)) {
          launch.failures[read] = order ? FOR_CPU : CROWDED;
          return;
        }
        regions = reinterpret_cast<Region *>(order + capacity);
        maxima = reinterpret_cast<u16 *>(regions + capacity);
        for (int place = lane(); place < count; place += WARP)
          order[place] = best_first(regions[place] = given[place], place);
        __syncwarp();
      }
      const u8 *codes = launch.codes + launch.reads[read].start;
      Query query =
          orientation == 1 || orientation == 2 ? Query{codes + length - 1, -1, length, 3} : Query{codes, 1, length, 0};
      Region found{};
      found.contig = anchor.contig;
      if (search_window(launch, query, window, maxima, found)) {
        if (is_clean && !make_way(regions, order, count, found, is_clean)) continue;
        KeyedIndex entry = best_first(found, made);
        if (lane() == 0) regions[made] = found;
        made++;
        insert(order, count++, entry,
               [&](const KeyedIndex &other) { return is_clean ? other < entry : other.high >> 33 <= entry.high >> 33; });
      }
      // bwa deduplicates after every attempt, but a second time changes nothing.
      if (!is_clean) count = deduplicate(launch, read, regions, order, count, [](const Region &, Region &) { return false; });
      is_clean = true;
    }
  }
  if (lane() == 0) input.lists[read] = {order ? regions : given, order, u64(count)};
}

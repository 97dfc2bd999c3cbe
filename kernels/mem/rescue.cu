// Mate rescue; see src/mem/rescue.rs. As on the CPU, the windows that the regions from `find` call for are searched
// beforehand, and a warp for each read then replays bwa's order. The replay searches what is missing, so the first two
// kernels may leave out whatever they have no room or no time for.
#include "mem/attempts.cuh"
#include "mem/dedup.cuh"
#include "mem/paired_scores.cuh"

// Addresses in the arena: for each read that of its attempts, or 0; and a list of the attempts that are planned.
struct RescuePlans {
  u64 *attempts;
  u64 *planned;
  u64 capacity;
};

// A warp for each read.
KERNEL __launch_bounds__(MEM_THREADS) plan_rescues(const __grid_constant__ MemLaunch launch,
                                                   const __grid_constant__ InsertSizes sizes, FoundRegions input, RescuePlans plans) {
  u32 read = warp_index();
  if (read >= launch.count) return;
  RescueRead own(launch, sizes, input, read);
  RescueAttempt *attempts = nullptr;
  auto start_of = [&](int place) { return own.given[place].start; };
  bool is_suitable = HAS_PAIRED_SCORES && own.length <= MOST_PAIRED_COLUMNS &&
                     is_plain_smith_waterman(launch.parameters.scoring, own.length);
  int planned = 0;
  for (int number = 0; is_suitable && own.has_anchor(number); number++) {
    if (launch.deadline.has_passed_for_warp(Deadline::FOR_NEW_WORK)) break;
    for (u32 left = own.unfitted_orientations(own.anchors[number], own.given_count, start_of); left; left &= left - 1) {
      RescueAttempt attempt = own.attempt(own.anchors[number], __ffs(left) - 1);
      if (attempt.window.length == 0 || !attempt.is_in_bytes(launch)) continue;
      if (!attempts) {
        attempts = launch.allocate_together<RescueAttempt>(own.most_attempts());
        is_suitable = attempts != nullptr;
        if (!is_suitable) break;
        for (int place = lane(); place < own.most_attempts(); place += WARP) attempts[place].state = RescueAttempt::UNPLANNED;
      }
      attempt.narrow(launch);
      if (attempt.window.length > MOST_PAIRED_ROWS) continue;
      on_one_lane([&] { attempts[own.attempt_number(number, __ffs(left) - 1)] = attempt; });
      planned += attempt.state == RescueAttempt::PLANNED;
    }
  }
  if (lane() == 0) plans.attempts[read] = u64(attempts);
  if (planned == 0) return;
  // A read's windows are alike, so they are listed together.
  u64 next = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&launch.counters->jobs, planned) : 0, 0);
  for (int place = lane(); place - int(lane()) < own.most_attempts(); place += WARP) {
    bool is_planned = place < own.most_attempts() && attempts[place].state == RescueAttempt::PLANNED;
    u32 votes = vote(is_planned);
    if (is_planned && next + lanes_before(votes) < plans.capacity) plans.planned[next + lanes_before(votes)] = u64(attempts + place);
    next += __popc(votes);
  }
}

// A team for each two of the `count` planned attempts.
KERNEL __launch_bounds__(MEM_THREADS) search_windows(const __grid_constant__ MemLaunch launch, RescuePlans plans, u64 count) {
  __shared__ u8 maxima_of_teams[TEAMS][2 * MOST_PAIRED_ROWS];
  if (warp_index() * 4 >= count || launch.deadline.has_passed_for_warp(Deadline::FOR_NEW_WORK)) return;
  u8 *maxima = maxima_of_teams[threadIdx.x / TEAM];
  u64 first = thread_index() / TEAM * 2;
  auto attempt = [&](u32 which) { return reinterpret_cast<RescueAttempt *>(plans.planned[first + which]); };
  u32 member = threadIdx.x % TEAM;
#pragma unroll 1
  for (int pass = 0; pass < 2; pass++) {
    LocalSearch searches[2] = {};
    LocalEnd ends[2];
#pragma unroll
    for (u32 which = 0; which < 2; which++)
      if (first + which < count && attempt(which)->state == RescueAttempt::PLANNED)
        searches[which] = pass == 0 ? attempt(which)->forwards(launch) : attempt(which)->backwards();
    search_two(launch, searches, pass == 0 ? maxima : nullptr, ends);
    if (member < 2 && first + member < count && attempt(member)->state == RescueAttempt::PLANNED) {
      RescueAttempt &own = *attempt(member);
      (pass == 0 ? own.end : own.start) = member == 0 ? ends[0] : ends[1];
      own.state = pass == 1 ? RescueAttempt::FOUND : own.is_lost(launch) ? RescueAttempt::FAILED : RescueAttempt::PLANNED;
      if (own.state == RescueAttempt::PLANNED) {
        Hills hills(own.end, launch.parameters.scoring.matched);
        for (int row = 0, rows = own.window.length; row < rows; row++)
          if (int score = maxima[member * MOST_PAIRED_ROWS + row]; score >= RescueAttempt::least_score(launch))
            hills.add(row, score);
        own.second = hills.second();
      }
    }
    __syncwarp();
  }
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

// Whether `found` wins against the region at the place `rival`, which has the same score and end. The one that bwa's sort
// by ends leaves later does. `scratch` has room for the list and one more.
INLINE bool wins_tie(const Region *regions, const KeyedIndex *order, int count, const Region &found, int rival,
                     KeyedIndex *scratch) {
  // bwa inserts a new region after all that score as much.
  int inserted = 0;
  for (int place = lane(); place - int(lane()) < count; place += WARP) {
    const Region &other = regions[order[min(place, count - 1)].index];
    if (place < count) scratch[place + (other.score < found.score)] = {u64(other.end), 0, u32(place)};
    inserted += __popc(vote(place < count && other.score >= found.score));
  }
  if (lane() == 0) scratch[inserted] = {u64(found.end), 0, u32(count)};
  return sorts_before(scratch, count + 1, rival, count);
}

// Does what deduplication would do with `found` and a list that is already clean, and returns whether `found` stays. If
// it is redundant with one region, the worse of the two goes. If it is redundant with several, `is_clean` becomes false
// and the caller deduplicates in full.
INLINE bool make_way(const Region *regions, KeyedIndex *order, int &count, const Region &found, bool &is_clean,
                     KeyedIndex *scratch) {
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
  is_clean = warp_sum(alike) == 1;
  if (!is_clean) return true;
  bool wins = other.score != found.score ? found.score > other.score
              : other.end != found.end   ? found.end > other.end
                                         : wins_tie(regions, order, count, found, last, scratch);
  if (!wins) return false;
  count--;
  for (int place = last + lane(); place - int(lane()) < count; place += WARP) {
    KeyedIndex next = order[min(place + 1, count)];
    __syncwarp();
    if (place < count) order[place] = next;
  }
  __syncwarp();
  return true;
}

KERNEL __launch_bounds__(MEM_THREADS) rescue_reads(const __grid_constant__ MemLaunch launch,
                                                   const __grid_constant__ InsertSizes sizes, FoundRegions input, RescuePlans plans) {
  u32 read = warp_index();
  if (read >= launch.count || launch.warp_times_out(read, Deadline::FOR_NEW_WORK)) return;
  RescueRead own(launch, sizes, input, read);
  const RescueAttempt *earlier = reinterpret_cast<RescueAttempt *>(plans.attempts[read]);
  int count = own.given_count, made = count;
  // These are set up at the first attempt, which most reads never make.
  Region *regions = nullptr;
  KeyedIndex *order = nullptr, *scratch = nullptr;
  u16 *maxima = nullptr;
  bool is_clean = false;
  auto start_of = [&](int place) { return order ? regions[order[place].index].start : own.given[place].start; };
  for (int number = 0; own.has_anchor(number); number++) {
    const Region &anchor = own.anchors[number];
    for (u32 left = own.unfitted_orientations(anchor, count, start_of); left; left &= left - 1) {
      RescueAttempt attempt = own.attempt(anchor, __ffs(left) - 1);
      if (attempt.window.length == 0) continue;
      if (launch.warp_times_out(read, Deadline::FOR_ALL_WORK)) return;
      if (!order) {
        int widest = 0, capacity = count + own.most_attempts();
        for (int other = 0; other < 4; other++) widest = max(widest, sizes.most[other] - sizes.least[other]);
        u64 bytes = capacity * (2 * sizeof(KeyedIndex) + sizeof(Region)) + (widest + own.length) * sizeof(u16);
        order = reinterpret_cast<KeyedIndex *>(launch.allocate_together<u8>(bytes));
        if (!order || !is_plain_smith_waterman(launch.parameters.scoring, own.length)) {
          launch.failures[read] = order ? FOR_CPU : CROWDED;
          return;
        }
        scratch = order + capacity;
        regions = reinterpret_cast<Region *>(scratch + capacity);
        maxima = reinterpret_cast<u16 *>(regions + capacity);
        for (int place = lane(); place < count; place += WARP)
          order[place] = best_first(regions[place] = own.given[place], place);
        __syncwarp();
      }
      const RescueAttempt *known = earlier ? earlier + own.attempt_number(number, __ffs(left) - 1) : nullptr;
      if (known && known->state != RescueAttempt::UNPLANNED) attempt = *known;
      else attempt.narrow(launch);
      if (attempt.state == RescueAttempt::PLANNED) attempt.run(launch, maxima);
      if (attempt.state == RescueAttempt::FOUND) {
        Region found = attempt.region(launch.strands, anchor.contig);
        if (is_clean && !make_way(regions, order, count, found, is_clean, scratch)) continue;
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
  if (lane() == 0) input.lists[read] = {order ? regions : own.given, order, u64(count)};
}

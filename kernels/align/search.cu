// The kernels of the search. They deal the reads of a launch out to warps, and the heavy ones to teams. read.cuh has an
// overview of the search of one read. The host side is src/align/gpu_launch.rs.
#include "align/guess.cuh"
#include "align/read.cuh"
#include "align/settle.cuh"
#include "align/team.cuh"
#include "align/walk.cuh"

// Gives the number of the next read to search, or `task_count` if there is none. Called by one lane.
//
// A read that finds the pool of pages empty loses its work. So once that has happened to a pool that can grow, no read
// is started and the host grows it. If the pool cannot grow, a warp waits for a while until a quarter of it is free.
template <bool IS_TEAM>
INLINE u64 next_task(const SearchBatch &batch) {
  constexpr u32 NAP_NANOSECONDS = 200'000, MOST_NAPS = 500;
  constexpr Counter STARTED = IS_TEAM ? HEAVY_TASKS_STARTED : TASKS_STARTED;
  volatile u64 *counters = batch.counters;
  u64 count = IS_TEAM ? counters[HEAVY_TASKS] : batch.task_count;
  if (batch.pool.may_grow && counters[READS_OUT_OF_PAGES]) return batch.task_count;
  for (u32 nap = 0; nap < MOST_NAPS && !batch.pool.may_grow && batch.pool.is_crowded() && counters[STARTED] < count; nap++)
    __nanosleep(NAP_NANOSECONDS);
  while (true) {
    u64 next = atomicAdd(&batch.counters[STARTED], 1ull);
    if (next >= count) return batch.task_count;
    if (IS_TEAM) return batch.heavy_tasks[next];
    if (batch.outcomes[next].status != SOLE_HIT) return next;
  }
}

// Stores a read's hits and its outcome for the host. A read that is too heavy is listed for a team instead, with the
// number of its attempts so far in `first_hit`.
template <u32 WARPS>
INLINE void store_outcome(const ReadSearch<WARPS> &search, u64 task, Status status, u32 attempts) {
  const SearchBatch &batch = search.batch;
  u32 hits = status <= CUT_SHORT ? search.hits : 0;
  u64 first = __shfl_sync(ALL_LANES, lane() == 0 && hits ? atomicAdd(&batch.counters[HITS_STORED], u64(hits)) : 0, 0);
  if (first + hits > batch.hit_capacity) status = TOO_MANY_HITS;
  else
    for (u32 index = lane(); index < hits; index += WARP) batch.hits[first + index] = search.own_hits()[index];
  if (lane() != 0) return;
  batch.outcomes[task] = {status, status == TOO_HEAVY ? attempts : u32(first), hits};
  if (status == TOO_HEAVY) batch.heavy_tasks[atomicAdd(&batch.counters[HEAVY_TASKS], 1ull)] = task;
  if (status == OUT_OF_PAGES) atomicAdd(&batch.counters[READS_OUT_OF_PAGES], 1ull);
}

// The loop of a lone warp or of a team's leader: searches reads until none are left.
template <u32 WARPS>
INLINE void lead(ReadSearch<WARPS> &search) {
  const SearchBatch &batch = search.batch;
  Pages &pages = search.shared.pages;
  if (batch.deadline.has_passed_for_warp(Deadline::FOR_NEW_WORK)) return;
  if (vote(lane() == 0 && !pages.open(batch.pool))) return;
  while (true) {
    if (lane() == 0) pages.reset(batch.pool);
    u64 task = __shfl_sync(ALL_LANES, lane() == 0 ? next_task<(WARPS > 1)>(batch) : 0, 0);
    if (task >= batch.task_count) break;
    search.task = batch.tasks[task];
    u32 attempts = batch.outcomes[task].first_hit;
    Status status = search.run(attempts);
    store_outcome(search, task, status, attempts);
    __syncwarp();
    // If the pool ran out, too many blocks share it, so this one leaves. The host searches its read again.
    if (status == OUT_OF_PAGES || batch.deadline.has_passed_for_warp(Deadline::FOR_NEW_WORK)) break;
  }
  __threadfence();
  __syncwarp();
  if (lane() == 0) pages.close(batch.pool);
}

// Dynamic shared memory holds a word for each score and for each guide of the longest read.
template <u32 WARPS>
INLINE void search_with(const SearchBatch &batch, const SearchRules &rules, const Targets &targets) {
  u32 *dynamic = dynamic_shared_memory();
  __shared__ BlockState<WARPS> shared;
  ReadSearch<WARPS> search = {{}, batch, rules, targets, Ranks::load(batch.index), shared, dynamic,
                              reinterpret_cast<Guide *>(dynamic + batch.scores)};
  if (WARPS > 1 && threadIdx.x >= WARP) return search.follow_orders();
  lead(search);
  search.order_team(LEAVE);
}

// Makes constants of the options that few users change, which saves registers and branches. See `is_usual` in
// src/align/gpu_launch.rs.
template <u32 WARPS>
INLINE void search_as_usual(const SearchBatch &batch) {
  SearchRules rules = batch.rules;
  rules.roots = rules.extensions_are_differences = 1;
  rules.log_gaps = 0;
  search_with<WARPS>(batch, rules, {1, 2, 0, 0});
}

KERNEL __launch_bounds__(WARP, WARPS_PER_MULTIPROCESSOR) search_reads(const __grid_constant__ SearchBatch batch) {
  search_with<1>(batch, batch.rules, batch.targets);
}

KERNEL __launch_bounds__(WARP, WARPS_PER_MULTIPROCESSOR) search_usual_reads(const __grid_constant__ SearchBatch batch) {
  search_as_usual<1>(batch);
}

KERNEL __launch_bounds__(TEAM_WARPS * WARP, WARPS_PER_MULTIPROCESSOR / TEAM_WARPS)
    search_heavy_reads(const __grid_constant__ SearchBatch batch) {
  search_as_usual<TEAM_WARPS>(batch);
}

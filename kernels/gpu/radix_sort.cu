// CUB's one-sweep radix sort of 64-bit keys with 64-bit values, as kernels that the driver API can
// launch. The host side is src/gpu/pairs.rs.
#include <cub/block/block_load.cuh>  // the agent uses it without including it

#include <cub/agent/agent_radix_sort_onesweep.cuh>
#include <cub/block/block_scan.cuh>

#include "common.cuh"

constexpr u32 DIGITS = 256;
constexpr u32 MAX_PASSES = 8;
constexpr u32 SWEEP_THREADS = 384;

KERNEL count_digits(const u64 *keys, u64 count, u64 passes, u32 *bins) {
  __shared__ u32 local[MAX_PASSES * DIGITS];
  for (u32 bin = threadIdx.x; bin < passes * DIGITS; bin += THREADS) local[bin] = 0;
  __syncthreads();
  for (u64 index = thread_index(); index < count; index += thread_count()) {
    u64 key = keys[index];
#pragma unroll
    for (u32 pass = 0; pass < MAX_PASSES; pass++)
      if (pass < passes) atomicAdd(&local[pass * DIGITS + (key >> 8 * pass & 255)], 1u);
  }
  __syncthreads();
  for (u32 bin = threadIdx.x; bin < passes * DIGITS; bin += THREADS)
    if (local[bin]) atomicAdd(&bins[bin], local[bin]);
}

// One block for each pass.
KERNEL sum_digits(u32 *bins) {
  using Scan = cub::BlockScan<u32, DIGITS>;
  __shared__ Scan::TempStorage storage;
  u32 sum;
  Scan(storage).ExclusiveSum(bins[thread_index()], sum);
  bins[thread_index()] = sum;
}

// CUB's own tuning for these types on Hopper: 12 pairs a thread.
using Policy = cub::AgentRadixSortOnesweepPolicy<SWEEP_THREADS, 24, u64, 1,
                                                 cub::RADIX_RANK_MATCH_EARLY_COUNTS_ANY,
                                                 cub::BLOCK_SCAN_RAKING_MEMOIZE,
                                                 cub::RADIX_SORT_STORE_DIRECT, 8>;
using Sweep = cub::detail::radix_sort::AgentRadixSortOnesweep<Policy, false, u64, u64, u32, int>;

// `state` is zeroed: a tile counter in its first 256 words, then 256 words for each tile.
KERNEL __launch_bounds__(SWEEP_THREADS)
    sweep_digit(int *state, const u32 *bins, const u64 *keys, const u64 *values, u64 *sorted_keys,
                u64 *sorted_values, u64 count, u64 pass) {
  __shared__ Sweep::TempStorage storage;
  Sweep(storage, state + DIGITS, state, nullptr, bins + pass * DIGITS, sorted_keys, keys,
        sorted_values, values, int(count), int(pass * 8), 8)
      .Process();
}

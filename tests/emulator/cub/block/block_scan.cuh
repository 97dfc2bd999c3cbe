// A plain equivalent of CUB's BlockScan.
#pragma once

namespace cub {

template <class T, int THREADS>
struct BlockScan {
  struct TempStorage {
    T values[THREADS], sums[THREADS + 1];
    int arrived;
  };
  TempStorage &storage;

  explicit BlockScan(TempStorage &storage) : storage(storage) {}

  void ExclusiveSum(T value, T &before, T &total) {
    storage.values[threadIdx.x] = value;
    if (++storage.arrived == THREADS) {
      storage.arrived = 0;
      for (int thread = 0; thread < THREADS; thread++) storage.sums[thread + 1] = storage.sums[thread] + storage.values[thread];
    }
    __syncthreads();
    before = storage.sums[threadIdx.x];
    total = storage.sums[THREADS];
  }

  void ExclusiveSum(T value, T &before) {
    T total;
    ExclusiveSum(value, before, total);
  }
};

}  // namespace cub

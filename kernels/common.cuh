// Types and warp helpers that every kernel shares.
//
// The host declares each file's kernels, structs and constants with `kernel_module!`, and a test compares the two.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;
// Threads in a block, for every kernel that does not say otherwise.
constexpr u32 THREADS = 256;

INLINE u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
INLINE u64 thread_count() { return u64(gridDim.x) * blockDim.x; }
INLINE u32 lane() { return threadIdx.x % WARP; }
INLINE u32 vote(bool value) { return __ballot_sync(ALL_LANES, value); }
INLINE u32 lanes_before(u32 votes) { return __popc(votes & ((1u << lane()) - 1)); }

// tests/emulator has these for the host.
#ifdef __CUDACC__
INLINE u32 *dynamic_shared_memory() {
  extern __shared__ u32 words[];
  return words;
}

INLINE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
#endif

// The SplitMix64 finaliser.
INLINE u64 scramble(u64 value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ull;
  value = (value ^ (value >> 27)) * 0x94d049bb133111ebull;
  return value ^ (value >> 31);
}

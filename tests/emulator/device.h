// What CUDA C++ gives a kernel, for the host's compiler. Each thread of a block is a fiber; see fibers.cpp.
#pragma once
#include <cstddef>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
// One block runs at a time.
#define __shared__ static

struct Dimensions {
  unsigned x;
};
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(16) ulonglong2 {
  unsigned long long x, y;
};
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

namespace emulator {

// Waits for the lanes of `mask` that have not returned, and gives the value of each lane of the warp.
const unsigned long long *exchange(unsigned mask, unsigned long long value);
// Waits for the same lanes, and gives those whose `value` is true.
unsigned ballot(unsigned mask, bool value);
// Waits for the block, and counts the threads whose `value` is true.
unsigned barrier(bool value);

// The work done so far, in reads through `__ldg` and in meetings of a warp's lanes. It drives `nanoseconds`, so that
// a test of a time limit does not depend on the host's load.
extern unsigned long long steps;

using Kernel = void (*)(void **arguments);
// Runs a whole grid.
void run(Kernel kernel, void **arguments, unsigned blocks, unsigned threads, unsigned shared_bytes);
bool add_kernel(const char *name, Kernel kernel);

template <class... Parameters, std::size_t... INDICES>
void call(void (*kernel)(Parameters...), void **arguments, std::index_sequence<INDICES...>) {
  kernel(*static_cast<Parameters *>(arguments[INDICES])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void **arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  unsigned long long bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, exchange(mask, bits) + source, sizeof value);
  return value;
}

}  // namespace emulator

#define ADD_KERNEL(name) \
  static bool added_##name = emulator::add_kernel(#name, [](void **arguments) { emulator::call(name, arguments); });

unsigned *dynamic_shared_memory();
unsigned long long nanoseconds();

inline void __syncthreads() { emulator::barrier(false); }
inline void __barrier_sync(unsigned) { emulator::barrier(false); }
inline int __syncthreads_count(bool value) { return emulator::barrier(value); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::ballot(mask, false); }
inline unsigned __ballot_sync(unsigned mask, bool value) { return emulator::ballot(mask, value); }
inline void __threadfence() {}
inline void __nanosleep(unsigned) {}

template <class T>
T __shfl_sync(unsigned mask, T value, unsigned source, unsigned width = 32) {
  return emulator::shuffle(mask, value, (threadIdx.x % 32 & ~(width - 1)) + source % width);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, unsigned width = 32) {
  return emulator::shuffle(mask, value, threadIdx.x % 32 - (threadIdx.x % width >= distance ? distance : 0));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned bits) {
  return emulator::shuffle(mask, value, (threadIdx.x ^ bits) % 32);
}

// Fibers switch only where they wait, so these need no lock.
#define ATOMIC(name, result) \
  template <class T> \
  T name(T *target, std::common_type_t<T> value) { \
    T old = *target; \
    *target = result; \
    return old; \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicMin, old < value ? old : value)
#undef ATOMIC

inline unsigned long long atomicCAS(unsigned long long *target, unsigned long long expected, unsigned long long value) {
  return std::exchange(*target, *target == expected ? value : *target);
}

// CUDA's overloads for mixed types convert as C's arithmetic does.
template <class Left, class Right, class Both = decltype(Left() + Right())>
Both min(Left left, Right right) {
  return Both(left) < Both(right) ? left : right;
}

template <class Left, class Right, class Both = decltype(Left() + Right())>
Both max(Left left, Right right) {
  return Both(left) < Both(right) ? right : left;
}

template <class T>
T __ldg(const T *address) {
  emulator::steps++;
  return *address;
}

inline int __vimax3_s32(int one, int two, int three) { return max(max(one, two), three); }
inline int __viaddmax_s32(int left, int right, int other) { return max(left + right, other); }
inline int __viaddmax_s32_relu(int left, int right, int other) { return __vimax3_s32(left + right, other, 0); }
inline int __viaddmin_s32(int left, int right, int other) { return min(left + right, other); }
inline double __dmul_rn(double left, double right) { return left * right; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned picked = 0;
  for (int place = 0; place < 4; place++) picked |= (bytes >> 8 * (picks >> 4 * place & 7) & 0xff) << 8 * place;
  return picked;
}

inline unsigned pick_bytes(unsigned low, unsigned high, unsigned selector) {
  unsigned picked = __byte_perm(low, high, selector);
  for (int place = 0; place < 4; place++)
    if (selector >> 4 * place & 8) picked = picked >> 8 * place & 0x80 ? picked | 0xffu << 8 * place : picked & ~(0xffu << 8 * place);
  return picked;
}

// An operation on each half of its words, whose numbers `a`, `b` and `c` are of the type `Half`.
#define IN_HALVES(name, Half, result) \
  inline unsigned name(unsigned one, unsigned two, unsigned three = 0) { \
    auto half = [](Half a, Half b, Half c) { return static_cast<unsigned short>(result); }; \
    return half(one, two, three) | unsigned(half(one >> 16, two >> 16, three >> 16)) << 16; \
  }
IN_HALVES(__vadd2, short, a + b)
IN_HALVES(__vmaxu2, unsigned short, max(a, b))
IN_HALVES(__viaddmax_s16x2, short, max(short(a + b), c))
IN_HALVES(__viaddmax_s16x2_relu, short, max(max(short(a + b), c), 0))
IN_HALVES(__viaddmax_u16x2, unsigned short, max(static_cast<unsigned short>(a + b), c))
#undef IN_HALVES

inline int __dp4a(int left, int right, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += static_cast<signed char>(left >> shift) * static_cast<signed char>(right >> shift);
  return sum;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }

inline unsigned long long __brevll(unsigned long long bits) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; bit++) reversed |= (bits >> bit & 1) << (63 - bit);
  return reversed;
}

inline unsigned long long __umul64hi(unsigned long long left, unsigned long long right) {
  return static_cast<unsigned __int128>(left) * right >> 64;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long long>(high) << 32 | low) << shift % 32 >> 32;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long long>(high) << 32 | low) >> shift % 32;
}

// Runs a grid block after block. The threads of a block are fibers, each of which runs until it must wait for
// others. That is one of the orders that CUDA allows, and a far cry from lockstep, so a missing barrier shows.
#include <cstdio>
#include <cstdlib>

#include "device.h"

#ifndef __x86_64__
#error "the switch between fibers is written for x86-64"
#endif

// Saves the registers that a call preserves, leaves the stack pointer in `from`, and goes on from `to`.
extern "C" void switch_stacks(void **from, void *to);
asm(R"(
  .text
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

Dimensions threadIdx, blockIdx, blockDim, gridDim;
unsigned long long emulator::steps = 1;

namespace {

constexpr unsigned MOST_THREADS = 1024, MOST_SHARED_BYTES = 48 << 10;
// Not a power of two, so that the stacks do not compete for the same lines of the cache.
constexpr unsigned STACK_BYTES = (64 << 10) + 704;

// Each has a bit for each lane.
struct Warp {
  unsigned live, waiting, at_barrier, votes;
  unsigned long long offered[32], published[32];
  unsigned ballots[32];
};

alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
alignas(64) unsigned shared_words[MOST_SHARED_BYTES / 4];
void *fibers[MOST_THREADS], *launcher;
Warp warps[MOST_THREADS / 32];
unsigned live_threads, threads_at_barrier, barrier_votes, barrier_result;
emulator::Kernel kernel;
void **arguments;

[[noreturn]] void fail(const char *problem) {
  std::fprintf(stderr, "emulator: %s, in thread %u of block %u\n", problem, threadIdx.x, blockIdx.x);
  std::abort();
}

unsigned warp_count() { return (blockDim.x + 31) / 32; }

// Goes on with the next fiber that can run: one of this warp if there is any.
void yield() {
  unsigned from = threadIdx.x;
  if (live_threads == 0) return switch_stacks(&fibers[from], launcher);
  if (threads_at_barrier == live_threads) {
    for (unsigned number = 0; number < warp_count(); number++) warps[number].at_barrier = 0;
    barrier_result = barrier_votes;
    threads_at_barrier = barrier_votes = 0;
  }
  for (unsigned tried = 0, number = from / 32; tried < warp_count(); tried++) {
    const Warp &warp = warps[number];
    if (unsigned ready = warp.live & ~warp.waiting & ~warp.at_barrier) {
      threadIdx.x = number * 32 + __builtin_ctz(ready);
      if (threadIdx.x != from) switch_stacks(&fibers[from], fibers[threadIdx.x]);
      return;
    }
    number = number + 1 == warp_count() ? 0 : number + 1;
  }
  fail("every thread waits for another, or for one that returned");
}

[[noreturn]] void run_thread() {
  while (true) {
    kernel(arguments);
    warps[threadIdx.x / 32].live &= ~(1u << threadIdx.x % 32);
    live_threads--;
    yield();
  }
}

// Waits for the lanes of `mask`. The last to come calls `complete` with them.
template <class Complete>
void meet(Warp &warp, unsigned mask, Complete complete) {
  if (!(mask >> threadIdx.x % 32 & 1)) fail("a lane is not in its own mask");
  warp.waiting |= 1u << threadIdx.x % 32;
  mask &= warp.live;
  if (mask & ~warp.waiting) return yield();
  warp.waiting &= ~mask;
  emulator::steps++;
  complete(mask);
}

}  // namespace

const unsigned long long *emulator::exchange(unsigned mask, unsigned long long value) {
  Warp &warp = warps[threadIdx.x / 32];
  warp.offered[threadIdx.x % 32] = value;
  meet(warp, mask, [&](unsigned lanes) {
    for (; lanes; lanes &= lanes - 1) warp.published[__builtin_ctz(lanes)] = warp.offered[__builtin_ctz(lanes)];
  });
  return warp.published;
}

unsigned emulator::ballot(unsigned mask, bool value) {
  Warp &warp = warps[threadIdx.x / 32];
  unsigned lane = threadIdx.x % 32;
  warp.votes = (warp.votes & ~(1u << lane)) | unsigned(value) << lane;
  meet(warp, mask, [&](unsigned lanes) {
    for (unsigned other = 0; other < 32; other++) warp.ballots[other] = lanes >> other & 1 ? warp.votes & lanes : warp.ballots[other];
  });
  return warp.ballots[lane];
}

unsigned emulator::barrier(bool value) {
  warps[threadIdx.x / 32].at_barrier |= 1u << threadIdx.x % 32;
  threads_at_barrier++;
  barrier_votes += value;
  yield();
  return barrier_result;
}

void emulator::run(Kernel to_run, void **its_arguments, unsigned blocks, unsigned threads, unsigned shared_bytes) {
  if (threads > MOST_THREADS || shared_bytes > MOST_SHARED_BYTES) fail("the block is too large");
  kernel = to_run;
  arguments = its_arguments;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (unsigned thread = 0; thread < threads; thread++) {
    if (fibers[thread]) continue;
    // Six registers, the address to return to, and the slot that leaves the stack aligned as after a call.
    void **frame = reinterpret_cast<void **>(stacks[thread] + STACK_BYTES) - 8;
    frame[6] = reinterpret_cast<void *>(run_thread);
    fibers[thread] = frame;
  }
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    std::memset(shared_words, 0xa5, shared_bytes);
    for (unsigned number = 0; number < warp_count(); number++) warps[number].live = ~0u >> (32 - min(threads - 32 * number, 32u));
    live_threads = threads;
    threadIdx.x = 0;
    switch_stacks(&launcher, fibers[0]);
  }
}

unsigned *dynamic_shared_memory() { return shared_words; }

unsigned long long nanoseconds() {
  static const char *setting = std::getenv("EMULATOR_STEP_NANOSECONDS");
  static const unsigned long long step = setting ? std::atoi(setting) : 1;
  return emulator::steps * step;
}

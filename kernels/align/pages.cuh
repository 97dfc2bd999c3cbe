// The memory of the search's stacks. A stack is a linked list of pages. The warps of all launches borrow slabs of pages
// from one pool. The host side is src/align/pages.rs.
#pragma once
#include "common.cuh"

constexpr u32 PAGE_ENTRIES = 256;
constexpr u32 SLAB_PAGES = 16;
constexpr u32 NO_PAGE = ~0u;

struct PagePool {
  uint4 *entries;
  u32 *page_links;  // the page below in a stack, or the next free page
  u32 *slab_links;  // the slab that the same warp borrowed before
  u32 *taken;       // one bit a slab
  int *borrowed;
  u64 slabs;  // a multiple of 32
  u64 may_grow;

  INLINE bool is_crowded() const { return *static_cast<volatile int *>(borrowed) > slabs / 4 * 3; }

  // Called by one lane.
  __device__ u32 borrow() const {
    if (atomicAdd(borrowed, 1) >= int(slabs)) {
      atomicAdd(borrowed, -1);
      return NO_PAGE;
    }
    // The count reserved a slab, so a clear bit exists.
    u32 words = slabs / 32;
    for (u32 word = u32(scramble(blockIdx.x + 1)) % words;; word = word + 1 == words ? 0 : word + 1) {
      u32 bits = *static_cast<volatile u32 *>(&taken[word]);
      while (~bits) {
        u32 bit = __ffs(~bits) - 1;
        bits = atomicOr(&taken[word], 1u << bit);
        if (!(bits >> bit & 1)) {
          __threadfence();
          return word * 32 + bit;
        }
      }
    }
  }

  // Called by one lane.
  INLINE void give_back(u32 slab) const {
    atomicAnd(&taken[slab / 32], ~(1u << slab % 32));
    __threadfence();
    atomicAdd(borrowed, -1);
  }
};

// One warp's pages, in shared memory. Only lane 0 touches them.
struct Pages {
  u32 first_slab, last_slab, unused, free;

  INLINE bool open(const PagePool &pool) {
    first_slab = last_slab = pool.borrow();
    return first_slab != NO_PAGE;
  }

  // Frees all pages for the next read. The first slab stays borrowed, because most reads need no more.
  INLINE void reset(const PagePool &pool) {
    while (last_slab != first_slab) {
      u32 slab = last_slab;
      last_slab = pool.slab_links[slab];
      __threadfence();
      pool.give_back(slab);
    }
    unused = SLAB_PAGES;
    free = NO_PAGE;
  }

  INLINE void close(const PagePool &pool) {
    reset(pool);
    __threadfence();
    pool.give_back(first_slab);
  }

  INLINE u32 take(const PagePool &pool) {
    if (free != NO_PAGE) {
      u32 page = free;
      free = pool.page_links[page];
      return page;
    }
    if (unused == 0) {
      u32 slab = pool.borrow();
      if (slab == NO_PAGE) return NO_PAGE;
      pool.slab_links[slab] = last_slab;
      last_slab = slab;
      unused = SLAB_PAGES;
    }
    return last_slab * SLAB_PAGES + --unused;
  }

  INLINE void release(const PagePool &pool, u32 page) {
    pool.page_links[page] = free;
    free = page;
  }
};

// The probes of a sweep and the text that they are compared with, as in src/query/probes.rs.
#pragma once
#include "common.cuh"

// The high and the low bits of 64 bases, the first in the lowest bit.
using Window = ulonglong2;
// For each base, the positions among 64 at which it is a mismatch.
using Lacking = u64[4];

INLINE u64 mismatches_in(const Lacking &lacking, Window window) {
  u64 high = window.x, low = window.y;
  return (~high & ((~low & lacking[0]) | (low & lacking[1]))) | (high & ((~low & lacking[2]) | (low & lacking[3])));
}

// `length` bases of one strand from position `first`, read in the direction that leads from a PAM into its guide.
// Padding follows them, so a site may be read from any of them.
struct StrandView {
  Window *words;
  u64 first;
  u32 length;
  u16 is_reverse, is_backward;

  INLINE Window window(u32 offset) const {
    Window one = __ldg(&words[offset / 64]), next = __ldg(&words[offset / 64 + 1]);
    u32 shift = offset % 64;
    return {one.x >> shift | next.x << 1 << (63 - shift), one.y >> shift | next.y << 1 << (63 - shift)};
  }
};

struct __align__(16) Probe {
  Lacking head;
  u32 pattern, span, tail, first_sibling, end_sibling;
  int bulge_size;
  u32 bulge_offset, is_flipped;
};

struct ProbeSet {
  const Probe *probes;
  const Lacking *tails, *pam;
  u32 pam_length;
  u32 most;  // the mismatches that a site may have

  // The mismatches of a probe with the view from `offset`, where `window` is.
  INLINE u32 mismatches(const Probe &probe, const StrandView &view, u32 offset, Window window) const {
    u32 count = __popcll(mismatches_in(probe.head, window));
#pragma unroll 1
    for (u32 word = 1; word * 64 < probe.span && count <= most; word++)
      count += __popcll(mismatches_in(tails[probe.tail + word - 1], view.window(offset + 64 * word)));
    return count;
  }
};

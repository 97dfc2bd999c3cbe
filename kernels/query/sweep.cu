// The twins of `StrandView::fill` and `sweep_view`, on the probes and the seed tables that the host made. The host side
// is src/query/gpu_sweep.rs.
//
// A warp lists the PAMs in a tile of the view, and looks up 32 of their windows at a time. A repeat's bucket is hundreds
// of times as long as others, so the lanes share the entries of all 32 buckets evenly.
#include "gpu/watchdog.cuh"
#include "query/probes.cuh"

constexpr u32 CHECKED_BASES = 14, MOST_SEEDS = 17, PATTERN_BITS = 19;
// The places of a warp, 32 for each lane.
constexpr u32 TILE = 32 * WARP;

INLINE u32 low_bits(u32 count) { return (1u << count) - 1; }

struct GuideSeed {
  u32 offset, length, allowance;

  INLINE u32 within(u64 bits) const { return u32(bits) >> offset & low_bits(length); }
};

struct SeedTable {
  const u32 *starts, *entries, *probes;
  // Its own is `seeds[number]`. The tables of those before it give the sites that they match.
  GuideSeed seeds[MOST_SEEDS];
  u32 number, checked;

  INLINE u32 key_of(Window window) const {
    return seeds[number].within(window.x) << seeds[number].length | seeds[number].within(window.y);
  }

  // The first `checked` bases of a window that are outside the seed, as an entry has them.
  INLINE u32 outside(Window window) const {
    u32 before = low_bits(seeds[number].offset), length = seeds[number].length;
    auto rest = [&](u32 plane) { return ((plane & before) | (plane >> length & ~before)) & low_bits(checked); };
    return rest(window.x) << CHECKED_BASES | rest(window.y);
  }

  INLINE bool is_first_for(u64 mismatches) const {
#pragma unroll 1
    for (u32 earlier = 0; earlier < number; earlier++)
      if (u32(__popc(seeds[earlier].within(mismatches))) <= seeds[earlier].allowance) return false;
    return true;
  }
};

// Sorted ranges of the reference that no site may overlap. A contig's end is an empty one.
struct Flaws {
  const ulonglong2 *ranges;
  u64 count;

  INLINE bool overlap(u64 start, u64 end) const {
    u32 low = 0;
    for (u32 high = count; low < high;) {
      u32 middle = low + (high - low) / 2;
      if (__ldg(&ranges[middle].y) <= start) low = middle + 1;
      else high = middle;
    }
    return low < count && __ldg(&ranges[low].x) < end;
  }
};

// Which sites are wanted, and where they go.
struct SiteSink {
  u64 first_start, end_start;
  Flaws contig_ends, holes;
  // For each pattern, its sites with each number of mismatches. If this is null, the first `room` sites are listed.
  u64 *counts;
  ulonglong2 *sites;
  u64 room;
  // The sites that there were to list, and whether a warp ran out of time.
  u64 *outcome;
};

// Reports the site of probe `number` whose PAM is at `offset`, if it is one and is this table's to give.
INLINE void try_probe(const ProbeSet &set, const SeedTable &table, const StrandView &view, const SiteSink &sink,
                      u32 number, u32 offset) {
  Probe probe = set.probes[number];
  u32 guide = offset + set.pam_length, length = set.pam_length + probe.span;
  Window window = view.window(guide);
  u32 mismatches = set.mismatches(probe, view, guide, window);
  if (mismatches > set.most || !table.is_first_for(mismatches_in(probe.head, window))) return;
  // Of a bulge's places, the one with the fewest mismatches stands for the site, and of those the first.
#pragma unroll 1
  for (u32 other = probe.first_sibling; other < probe.end_sibling; other++)
    if (other != number && set.mismatches(set.probes[other], view, guide, window) < mismatches + (other < number)) return;

  if (offset + length > view.length) return;
  u64 start = view.first + (view.is_backward ? view.length - offset - length : offset);
  if (start < sink.first_start || start >= sink.end_start) return;
  if (sink.contig_ends.overlap(start, start + length) || sink.holes.overlap(start, start + length)) return;
  if (sink.counts) {
    atomicAdd(&sink.counts[probe.pattern * (set.most + 1) + mismatches], 1ull);
  } else if (u64 slot = atomicAdd(&sink.outcome[0], 1ull); slot < sink.room) {
    // This is `pack` of src/query/takers.rs.
    u64 place = start << 5 | (probe.bulge_size + 8) << 1 | (view.is_reverse ^ probe.is_flipped);
    sink.sites[slot] = {u64(probe.pattern) << (64 - PATTERN_BITS) | place, mismatches << 8 | probe.bulge_offset};
  }
}

// The sum of `value` over this lane and those before it.
INLINE u32 running_sum(u32 value) {
#pragma unroll
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    u32 earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane() >= distance) value += earlier;
  }
  return value;
}

INLINE u32 is_close(u32 entry, u32 bases) {
  u32 bits = entry ^ bases;
  return u32(__popc((bits | bits >> CHECKED_BASES) & low_bits(CHECKED_BASES))) <= entry >> 28;
}

// `packed` has the bytes of the .pac file from the view's first base on. There is a thread for each of `words`, which
// counts the padding too.
KERNEL fill_view(const u8 *packed, StrandView view, u32 words) {
  if (thread_index() >= words) return;
  u32 first = thread_index() * 64;
  Window word = {0, 0};
  for (u32 bit = 0; bit < 64 && first < view.length; bit++) {
    u32 at = view.is_backward ? view.length - 1 - first - bit : first + bit;
    u64 code = (packed[at / 4] >> (6 - at % 4 * 2) & 3) ^ (view.is_reverse ? 3 : 0);
    word = {word.x | code >> 1 << bit, word.y | (code & 1) << bit};
  }
  view.words[thread_index()] = word;
}

// Finds the sites in a view that one table gives, with a warp for each tile.
KERNEL sweep_view(const __grid_constant__ ProbeSet set, const __grid_constant__ SeedTable table,
                  const __grid_constant__ StrandView view, const __grid_constant__ SiteSink sink, Deadline deadline) {
  __shared__ u16 places_of_warps[THREADS / WARP][TILE];
  u16 *places = places_of_warps[threadIdx.x / WARP];
  u32 tile = thread_index() / WARP * TILE, own = lane() * 32;
  auto is_late = [&] {
    bool has_passed = deadline.has_passed_for_warp(Deadline::FOR_ALL_WORK);
    if (has_passed) sink.outcome[1] = 1;
    return has_passed;
  };
  if (tile >= view.length || is_late()) return;

  u32 pams = tile + own < view.length ? ~0u : 0;
  for (u32 letter = 0; letter < set.pam_length && pams; letter++)
    pams &= ~mismatches_in(set.pam[letter], view.window(tile + own + letter));
  u32 listed = running_sum(__popc(pams)), windows = __shfl_sync(ALL_LANES, listed, WARP - 1);
  for (; pams; pams &= pams - 1) places[--listed] = own + __ffs(pams) - 1;
  __syncwarp();

  for (u32 step = 0; step < windows; step += WARP) {
    u32 first = 0, end = 0, bases = 0;
    if (step + lane() < windows) {
      Window window = view.window(tile + places[step + lane()] + set.pam_length);
      const u32 *bucket = table.starts + table.key_of(window);
      first = __ldg(bucket), end = __ldg(bucket + 1), bases = table.outside(window);
    }
    // Entries are read in aligned quads. The warp numbers those of its buckets, and lane 0's come first.
    u32 quads_until = running_sum(first < end ? (end + 3) / 4 - first / 4 : 0);
    u32 quads = __shfl_sync(ALL_LANES, quads_until, WARP - 1);
    for (u32 round = 0;; round++) {
      if (round % 64 == 0 && is_late()) return;
      if (round * WARP >= quads) break;
      u32 quad = round * WARP + lane(), owner = 0;
#pragma unroll
      for (u32 stride = WARP / 2; stride > 0; stride /= 2)
        if (__shfl_sync(ALL_LANES, quads_until, owner + stride - 1) <= quad) owner += stride;
      u32 its_first = __shfl_sync(ALL_LANES, first, owner), its_end = __shfl_sync(ALL_LANES, end, owner);
      u32 its_bases = __shfl_sync(ALL_LANES, bases, owner);
      u32 entry = 4 * ((its_end + 3) / 4 - (__shfl_sync(ALL_LANES, quads_until, owner) - quad));
      u32 close = 0;
      if (quad < quads) {
        uint4 four = __ldg(reinterpret_cast<const uint4 *>(table.entries + entry));
        close = is_close(four.x, its_bases) | is_close(four.y, its_bases) << 1 | is_close(four.z, its_bases) << 2 |
                is_close(four.w, its_bases) << 3;
        close &= low_bits(min(its_end - entry, 4u)) & ~low_bits(max(its_first, entry) - entry);
      }
      for (; close; close &= close - 1)
        try_probe(set, table, view, sink, __ldg(&table.probes[entry + __ffs(close) - 1]), tile + places[step + owner]);
    }
  }
}

// The searches of mate rescue: which windows a read calls for, and what is found in one; see src/mem/rescue.rs.
#pragma once
#include "mem/diagonals.cuh"
#include "mem/pairs.cuh"
#include "mem/smith_waterman.cuh"

// The search of one window for one read. It finds where the alignment ends, and then where it starts, by aligning
// backwards from there.
struct RescueAttempt {
  Query query;
  Target window;
  // The window of one that is planned has been narrowed, and has yet to be searched.
  enum : u32 { UNPLANNED, PLANNED, FAILED, FOUND } state;
  LocalEnd end, start;
  int second;

  INLINE static int least_score(const MemLaunch &launch) {
    return launch.parameters.min_seed_length * launch.parameters.scoring.matched;
  }

  // Whether bwa's scores have 8 bits.
  INLINE bool is_in_bytes(const MemLaunch &launch) const { return query.length * launch.parameters.scoring.matched < 250; }

  INLINE LocalSearch forwards(const MemLaunch &launch) const {
    int stripes = is_in_bytes(launch) ? 16 : 8;
    return {query, (query.length + stripes - 1) / stripes * stripes, window, 0x7fffffff};
  }

  INLINE LocalSearch backwards() const {
    return {{query.first + end.column * query.step, -query.step, end.column + 1, query.flip},
            end.column + 1,
            {window.first + end.row, -1, end.row + 1},
            end.score};
  }

  // bwa loses an alignment whose 8-bit score saturates.
  INLINE bool is_lost(const MemLaunch &launch) const {
    return end.score < least_score(launch) ||
           (is_in_bytes(launch) && end.score + max(launch.parameters.scoring.mismatch, 1) >= 255);
  }

  // By a warp.
  INLINE void narrow(const MemLaunch &launch) {
    window = promising_part(launch, forwards(launch), least_score(launch));
    state = window.length == 0 ? FAILED : PLANNED;
  }

  // By a warp. `maxima` has room for the window's rows.
  INLINE void run(const MemLaunch &launch, u16 *maxima) {
    state = FAILED;
#pragma unroll 1
    for (int pass = 0; pass < 2; pass++) {
      start = search(launch, pass == 0 ? forwards(launch) : backwards(), pass == 0 ? maxima : nullptr);
      if (pass == 1) break;
      end = start;
      if (is_lost(launch)) return;
      second = second_best(maxima, window.length, least_score(launch), end, launch.parameters.scoring.matched);
    }
    state = FOUND;
  }

  INLINE Region region(const ReferenceView &strands, u32 contig) const {
    bool is_flipped = query.step < 0;
    Region found{};
    found.start = is_flipped ? strands.mirrored(window.first + end.row) : window.first + end.row - start.row;
    found.end = found.start + start.row + 1;
    found.query_start = is_flipped ? query.length - 1 - end.column : end.column - start.column;
    found.query_end = found.query_start + start.column + 1;
    found.contig = contig;
    found.score = end.score;
    found.tandem_score = second;
    found.seed_coverage = (min(start.row, start.column) + 1) / 2;
    return found;
  }
};

// A read with its regions from `find`, and with those of its mate that are anchors.
struct RescueRead {
  const MemLaunch &launch;
  const InsertSizes &sizes;
  const u8 *codes;
  const Region *given, *anchors;
  int length, given_count, most_anchors;

  INLINE RescueRead(const MemLaunch &launch, const InsertSizes &sizes, const FoundRegions &input, u32 read)
      : launch(launch), sizes(sizes) {
    u32 mate = input.mates[read];
    Span own = input.spans[read], theirs = mate == NO_MATE ? Span{0, 0} : input.spans[mate];
    codes = launch.codes + launch.reads[read].start;
    given = input.regions + own.start;
    anchors = input.regions + theirs.start;
    length = launch.reads[read].length;
    given_count = own.length;
    most_anchors = launch.parameters.switches & NO_RESCUE ? 0 : min(int(theirs.length), launch.parameters.max_rescues);
  }

  INLINE bool has_anchor(int number) const {
    return number < most_anchors && anchors[number].score >= anchors[0].score - launch.parameters.unpaired_penalty;
  }

  // The attempts are numbered by their anchors, and then by the orientations in use.
  INLINE int most_attempts() const { return most_anchors * __popc(sizes.in_use); }
  INLINE int attempt_number(int anchor, int orientation) const {
    return anchor * __popc(sizes.in_use) + __popc(sizes.in_use & ((1 << orientation) - 1));
  }

  // By a warp. A bit for each orientation in which none of `count` regions makes a proper pair with the anchor.
  template <class Start>
  INLINE u32 unfitted_orientations(const Region &anchor, int count, Start start_of) const {
    u32 fitted = 0, wanting = 0;
    for (int place = lane(); place < count; place += WARP) fitted |= sizes.fitting(launch.strands, anchor.start, start_of(place));
    for (u32 left = sizes.in_use; left; left &= left - 1) wanting |= vote(fitted & left & -left) ? 0 : left & -left;
    return wanting;
  }

  // Its window is the part that lies on the anchor's contig, and is empty if there is nothing to search.
  INLINE RescueAttempt attempt(const Region &anchor, int orientation) const {
    const ReferenceView &strands = launch.strands;
    bool is_flipped = orientation == 1 || orientation == 2;
    Query query = is_flipped ? Query{codes + length - 1, -1, length, 3} : Query{codes, 1, length, 0};
    i64 start = anchor.start + (orientation < 2 ? sizes.least[orientation] : -sizes.most[orientation]) -
                (is_flipped ? length : 0);
    i64 end = anchor.start + (orientation < 2 ? sizes.most[orientation] : -sizes.least[orientation]) +
              (is_flipped ? 0 : length);
    start = max(start, 0ll);
    end = min(end, 2 * strands.length);
    i64 middle = (start + end) / 2;
    Bounds bounds = strands.bounds(anchor.contig, middle);
    if (start >= end || middle < bounds.start || middle >= bounds.end) return {query, {0, 1, 0}};
    start = max(start, bounds.start);
    end = min(end, bounds.end);
    return {query, {start, 1, end - start >= launch.parameters.min_seed_length ? int(end - start) : 0}};
  }
};

// Smith-Waterman for four windows at once, with the results of `search_in_columns`. Each half of a warp is a team that
// takes two, one in each half of its registers. That is under half the instructions on a card that has these operations.
#pragma once
#include "mem/smith_waterman.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr bool HAS_PAIRED_SCORES = false;
#else
constexpr bool HAS_PAIRED_SCORES = true;
#endif

constexpr int TEAM = WARP / 2, TEAMS = MEM_THREADS / TEAM;
// A score and a column must fit in a byte each, and the best score of every row in shared memory.
constexpr int MOST_PAIRED_COLUMNS = 256, MOST_PAIRED_ROWS = 1536;

// tests/emulator has this for the host.
#ifdef __CUDACC__
// As `__byte_perm`, but a digit of `selector` that has its top bit set picks the sign of its byte.
INLINE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}
#endif

INLINE u32 twice(int value) { return u32(u16(value)) * 0x10001; }

// `maxima` has `MOST_PAIRED_ROWS` for each search, or is null. The search of a window may end at its `enough`.
template <int COLUMNS>
INLINE void search_two_in_columns(const MemLaunch &launch, const LocalSearch (&searches)[2], u8 *maxima, LocalEnd (&ends)[2]) {
  // A team's selectors are those of the last two blocks of rows. The spare room keeps a warp's teams in other banks.
  __shared__ u32 selectors_of_teams[TEAMS][3 * TEAM], keys_of_teams[TEAMS][TEAM];
  u32 *selectors = selectors_of_teams[threadIdx.x / TEAM], *row_keys = keys_of_teams[threadIdx.x / TEAM];
  const Scoring &scoring = launch.parameters.scoring;
  int member = threadIdx.x % TEAM;
  u32 gains[2][COLUMNS], above[COLUMNS] = {}, deleting[COLUMNS] = {};
#pragma unroll
  for (int own = 0; own < 2 * COLUMNS; own++)
    gains[own % 2][own / 2] = searches[own % 2].gains(scoring, member * COLUMNS + own / 2);
  u32 open_deletion = twice(-scoring.deletion.cost(1)), extend_deletion = twice(-scoring.deletion.extend);
  u32 open_insertion = twice(-scoring.insertion.cost(1)), extend_insertion = twice(-scoring.insertion.extend);
  // A gap's score is kept without the cost of its first base. Before the first row, a selector picks only signs.
  u32 corner = 0, inserting = 0, key = 0, selector = 0x8888, first_key = twice(MOST_PAIRED_COLUMNS - (member + 1) * COLUMNS);
  // From the top: a byte of score, the rows after the cell, and a byte for the columns after it.
  u32 best[2] = {0, 0};
  for (int first = 0, is_done = false; vote(!is_done); first += TEAM) {
    selectors[member] = selector;
    selector = 0xc480 + 0x11 * searches[0].target.base(launch.strands, first + member) +
               0x1100 * searches[1].target.base(launch.strands, first + member);
    selectors[TEAM + member] = selector;
    __syncwarp();
#pragma unroll 2
    for (int step = 0; step < TEAM; step++) {
      u32 pick = selectors[TEAM + step - member], diagonal = corner, own_key = 0;
      corner = __shfl_up_sync(ALL_LANES, above[COLUMNS - 1], 1);
      inserting = __shfl_up_sync(ALL_LANES, inserting, 1);
      key = __shfl_up_sync(ALL_LANES, key, 1);
      if (member == 0) corner = inserting = key = 0;
#pragma unroll
      for (int own = 0; own < COLUMNS; own++) {
        u32 score = __vadd2(diagonal, pick_bytes(gains[0][own], gains[1][own], pick));
        score = __viaddmax_s16x2(inserting, open_insertion, __viaddmax_s16x2_relu(deleting[own], open_deletion, score));
        diagonal = above[own];
        above[own] = score;
        deleting[own] = __viaddmax_s16x2(deleting[own], extend_deletion, score);
        inserting = __viaddmax_s16x2(inserting, extend_insertion, score);
        own_key = __vmaxu2(own_key, score * MOST_PAIRED_COLUMNS + twice(COLUMNS - 1 - own));
      }
      key = __viaddmax_u16x2(own_key, first_key, key);
      // Only the last lane sees whole rows.
      if (member == TEAM - 1) row_keys[step] = key;
    }
    __syncwarp();
    int row = first + member - (TEAM - 1);
    is_done = true;
#pragma unroll
    for (int which = 0; which < 2; which++) {
      u32 score = row_keys[member] >> (16 * which + 8) & 0xff, columns = row_keys[member] >> 16 * which & 0xff;
      if (u32(row) < u32(searches[which].target.length)) {
        best[which] = max(best[which], score << 24 | (0xffff - row) << 8 | columns);
        if (maxima) maxima[which * MOST_PAIRED_ROWS + row] = score;
      }
      bool has_enough = u16(vote(int(best[which] >> 24) >= searches[which].enough) >> (lane() - member));
      is_done &= has_enough || first + 1 >= searches[which].target.length;
    }
  }
#pragma unroll
  for (int which = 0; which < 2; which++) {
    for (u32 distance = 1; distance < TEAM; distance *= 2)
      best[which] = max(best[which], __shfl_xor_sync(ALL_LANES, best[which], distance));
    ends[which] = {int(best[which] >> 24), int(~best[which] >> 8 & 0xffff), int(~best[which] & 0xff)};
  }
  __syncwarp();
}

INLINE void search_two(const MemLaunch &launch, const LocalSearch (&searches)[2], u8 *maxima, LocalEnd (&ends)[2]) {
  int padded = warp_max(max(searches[0].padded, searches[1].padded));
  if (padded <= 7 * TEAM) return search_two_in_columns<7>(launch, searches, maxima, ends);
  if (padded <= 10 * TEAM) return search_two_in_columns<10>(launch, searches, maxima, ends);
  search_two_in_columns<MOST_PAIRED_COLUMNS / TEAM>(launch, searches, maxima, ends);
}

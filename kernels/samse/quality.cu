// The single-end MAPQ of bwa's `bwa_approx_mapQ`. The host side is src/samse/quality.rs.
#include "common.cuh"

// The occurrences of a read with the best score and with any other, and whether its hit has the most differences
// allowed.
struct Evidence {
  u32 best, second_best, at_budget;
};

// `penalties[n]` is what `n` second-best hits cost.
KERNEL mapping_qualities(const Evidence *evidence, u64 count, const u8 *penalties, u8 *qualities) {
  if (thread_index() >= count) return;
  Evidence own = evidence[thread_index()];
  qualities[thread_index()] = own.best == 0          ? 23
                              : own.best > 1         ? 0
                              : own.at_budget        ? 25
                              : own.second_best == 0 ? 37
                                                     : max(23 - penalties[min(own.second_best, 255u)], 0);
}

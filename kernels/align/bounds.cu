// The kernel that runs before the search of a batch. The host side is src/align/gpu_launch.rs.
#include "align/bounds.cuh"
#include "align/sole_hit.cuh"

// A thread for each read and root. It finishes a read that has a sole hit, and computes the bounds of any other for the
// search. `hits` has room for one hit of each read.
KERNEL prepare_reads(const __grid_constant__ FmIndex index, SearchRules rules, const ReadTask *tasks, u64 count, const u8 *bases,
                     PackedWidth *widths, ReadOutcome *outcomes, uint4 *hits, u64 *hit_count) {
  Ranks ranks = Ranks::load(index);
  bool has_read = thread_index() < count * rules.roots;
  u32 root = thread_index() >= count;
  u64 read = has_read ? thread_index() - root * count : 0;
  ReadTask task = tasks[read];
  Node hit;
  bool is_settled = has_read && sole_hit::find(ranks, rules, bases + task.bases, task, hit);
  // Without this, the lanes that found no sole hit early would run on alone, and the warp would stay divergent.
  __syncwarp();
  if (is_settled) {
    u32 place = atomicAdd(hit_count, 1ull);
    hits[place] = hit.packed();
    outcomes[read] = {SOLE_HIT, place, 1};
  } else if (has_read) {
    compute_bounds(ranks, rules, root, bases + task.bases, task.length, widths + task.widths + root * task.length);
  }
}

// Teams: TEAM_WARPS warps of one block search a read that takes a lone warp too long.
//
// The first warp leads. It runs the same search as a lone warp, but with a page of the stack for each warp in its
// windows. The others wait for its orders, and help to walk and to push. The order of neither matters to the result.
// For a lone warp, IS_TEAM is false and these functions shrink to almost nothing.
#pragma once
#include "align/read.cuh"

// Adds `count` to a counter of the window, and returns its old value. A lone warp keeps the counter in `own`, and a
// team in `teams`, which is in shared memory.
template <u32 WARPS>
INLINE u32 ReadSearch<WARPS>::claim(u32 &own, u32 &teams, u32 count) const {
  if (IS_TEAM) own = __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(&teams, count) : 0, 0);
  own += count;
  return own - count;
}

// A barrier for the team. Its warps arrive from different places in the code, which `__syncthreads` does not allow.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::sync_team() {
  if (IS_TEAM) __barrier_sync(0);
  else __syncwarp();
}

// Called by the leader. Publishes an order with the state that it needs, and wakes the other warps.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::order_team(TeamOrder order) const {
  if (!IS_TEAM) return;
  if (lane() == 0) {
    shared.order = order;
    shared.progress = *this;
    shared.started = shared.branchings = 0;
  }
  sync_team();
}

// The loop of the warps other than the leader.
template <u32 WARPS>
INLINE void ReadSearch<WARPS>::follow_orders() {
  for (sync_team(); shared.order != LEAVE; sync_team()) {
    static_cast<WalkState &>(*this) = shared.progress;
    if (shared.order == WALK) walk();
    else push();
    sync_team();
  }
}

// Has all warps walk the window. Returns false if its paths branched more often than the scratch memory can record.
template <u32 WARPS>
INLINE bool ReadSearch<WARPS>::walk_window() {
  order_team(WALK);
  paths = walk();
  sync_team();
  if (IS_TEAM) paths = shared.started, branchings = shared.branchings;
  paths = min(paths, available);
  __syncwarp();
  return branchings <= WARPS * MAX_BRANCHINGS;
}

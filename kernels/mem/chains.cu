// Chaining and chain filtering, by a thread for each read; see src/mem/chains.rs and tree.rs. Reads of one class share
// a warp, so that its threads have about as much to do.
#include "mem/slots.cuh"

constexpr int KEYS = 9, HALF = KEYS / 2;
constexpr u32 NONE = 0xffffffffu;

// A node of the B-tree. A key has a chain's position in its upper bits and its number in the lower. Unused keys are all
// ones, so that a search can compare all of them.
struct __align__(16) TreeNode {
  u64 keys[KEYS];
  u32 children[KEYS + 1];
  int length;
  bool is_inner;

  static constexpr u32 NUMBER_BITS = 20;
  INLINE static u32 chain_of(u64 key) { return key & ((1u << NUMBER_BITS) - 1); }
  INLINE static i64 position_of(u64 key) { return key >> NUMBER_BITS; }

  // The place for a key at `position`: after those below it, and after the first that is equal.
  INLINE int search(i64 position, bool &is_equal) const {
    int below = 0;
    is_equal = false;
#pragma unroll
    for (int place = 0; place < KEYS; place++) {
      below += position_of(keys[place]) < position;
      is_equal |= position_of(keys[place]) == position;
    }
    return below + is_equal;
  }

  INLINE void insert(int place, u64 key, u32 child) {
#pragma unroll
    for (int index = KEYS - 1; index > 0; index--) {
      if (index > place) keys[index] = keys[index - 1];
      if (index > place && is_inner) children[index + 1] = children[index];
    }
    keys[place] = key;
    children[place + 1] = child;
    length++;
  }

  INLINE void truncate(int kept) {
    length = kept;
    for (int place = kept; place < KEYS; place++) keys[place] = ~0ull;
  }
};

struct ChainTree {
  TreeNode *nodes;
  u32 count, root;

  // Adds a root. Unless it is the first node, the old root is its only child.
  INLINE void add_root() {
    nodes[count].truncate(0);
    nodes[count].is_inner = count > 0;
    nodes[count].children[0] = root;
    root = count++;
  }

  INLINE u32 at_or_before(i64 position) const {
    u32 found = NONE;
    for (const TreeNode *node = nodes + root;;) {
      bool is_equal;
      int place = node->search(position, is_equal);
      if (place > 0) found = TreeNode::chain_of(node->keys[place - 1]);
      if (is_equal || !node->is_inner) return found;
      node = nodes + node->children[place];
    }
  }

  INLINE void split_child(TreeNode &parent, int place) {
    TreeNode &lower = nodes[parent.children[place]], &upper = nodes[count];
    for (int index = 0; index < HALF; index++) upper.keys[index] = lower.keys[HALF + 1 + index];
    for (int index = 0; index <= HALF && lower.is_inner; index++)
      upper.children[index] = lower.children[HALF + 1 + index];
    upper.is_inner = lower.is_inner;
    upper.truncate(HALF);
    parent.insert(place, lower.keys[HALF], count++);
    lower.truncate(HALF);
  }

  INLINE void insert(i64 position, u32 chain) {
    if (nodes[root].length == KEYS) {
      add_root();
      split_child(nodes[root], 0);
    }
    for (TreeNode *node = nodes + root;;) {
      bool is_equal;
      int place = node->search(position, is_equal);
      if (!node->is_inner) return node->insert(place, u64(position) << TreeNode::NUMBER_BITS | chain, 0);
      if (nodes[node->children[place]].length == KEYS) {
        split_child(*node, place);
        place += position > TreeNode::position_of(node->keys[place]);
      }
      node = nodes + node->children[place];
    }
  }

  template <class Visit>
  INLINE void visit_in_order(Visit visit) const {
    struct Step {
      u32 node;
      int place;
    } path[12];
    int depth = 0;
    for (u32 next = root;;) {
      for (; nodes[next].is_inner; next = nodes[next].children[0]) path[depth++] = {next, 0};
      for (int place = 0; place < nodes[next].length; place++) visit(TreeNode::chain_of(nodes[next].keys[place]));
      while (depth > 0 && path[depth - 1].place == nodes[path[depth - 1].node].length) depth--;
      if (depth == 0) return;
      Step &step = path[depth - 1];
      visit(TreeNode::chain_of(nodes[step.node].keys[step.place++]));
      next = nodes[step.node].children[step.place];
    }
  }
};

// A seed in a chain, with the number of the next one there.
struct Link {
  i64 position;
  int query_start, length;
  u32 next;
};

// A chain that can still take seeds. It is stored under the number of its first seed. `limit` is the end of its contig,
// and the other fields count the bases that it covers on the reference and on the read.
struct OpenChain {
  i64 limit, reach;
  u32 last, contig;
  int query_reach, query_bases, bases;
};

enum ChainVerdict : u8 { DROPPED, SHADOWED, UNSHADOWED };

struct __align__(16) WeighedChain {
  int weight, query_start, query_end;
  u32 chain : 24, is_alt : 1, verdict : 2;

  INLINE bool operator<(const WeighedChain &other) const { return weight > other.weight; }

  INLINE bool shadows(const WeighedChain &lighter, const MemParameters &parameters) const {
    int shorter = parameters.significant_overlap(*this, lighter);
    return (!is_alt || lighter.is_alt) && shorter > 0 && shorter < parameters.max_chain_gap;
  }

  INLINE bool outweighs(const WeighedChain &lighter, const MemParameters &parameters) const {
    return float(lighter.weight) < float(weight) * parameters.drop_ratio &&
           weight - lighter.weight >= 2 * parameters.min_seed_length;
  }
};

struct ChainBuilder {
  const MemLaunch &launch;
  ChainTree tree;
  Link *links;
  OpenChain *open_chains;
  u32 link_count;

  INLINE void add(Link seed) {
    const MemParameters &parameters = launch.parameters;
    i64 end = seed.position + seed.length;
    int query_end = seed.query_start + seed.length;
    u32 nearest = tree.at_or_before(seed.position);
    if (nearest != NONE && end <= open_chains[nearest].limit) {
      OpenChain &chain = open_chains[nearest];
      Link last = links[chain.last];
      if (query_end <= last.query_start + last.length && end <= last.position + last.length) return;
      i64 on_read = seed.query_start - last.query_start, on_reference = seed.position - last.position;
      if (on_reference >= 0 && max(on_read - on_reference, on_reference - on_read) <= parameters.band &&
          max(on_read, on_reference) - last.length < parameters.max_chain_gap) {
        chain.query_bases += max(0, query_end - max(seed.query_start, chain.query_reach));
        chain.query_reach = max(chain.query_reach, query_end);
        chain.bases += max(0ll, end - max(seed.position, chain.reach));
        chain.reach = max(chain.reach, end);
        links[chain.last].next = link_count;
        links[chain.last = link_count++] = seed;
        return;
      }
    }
    u32 contig = launch.strands.contig_at(seed.position);
    i64 limit = launch.strands.bounds(contig, seed.position).end;
    if (end > limit) return;
    open_chains[link_count] = {limit, end, link_count, contig, query_end, seed.length, seed.length};
    tree.insert(seed.position, link_count);
    links[link_count++] = seed;
  }
};

// Decides each chain's verdict; see `ChainBuilder::filter` in src/mem/chains.rs. `kept` and `shadowing_none` are
// scratch arrays. If the time runs out, the remaining chains stay dropped.
INLINE void filter(const MemLaunch &launch, u32 read, WeighedChain *candidates, u32 count, u32 *kept, u32 *shadowing_none) {
  const MemParameters &parameters = launch.parameters;
  u32 kept_count = 0, shadowing_none_count = 0;
  int shadowed = 0;
  for (u32 number = 0; number < count && !launch.times_out(read, Deadline::FOR_ALL_WORK); number++) {
    WeighedChain own = candidates[number];
    u32 dropper = NONE, still_none = 0;
    for (u32 place = 0; place < kept_count && dropper == NONE && candidates[kept[place]].outweighs(own, parameters); place++)
      if (candidates[kept[place]].shadows(own, parameters)) dropper = kept[place];
    for (u32 place = 0; place < shadowing_none_count; place++)
      if (shadowing_none[place] > dropper || !candidates[shadowing_none[place]].shadows(own, parameters))
        shadowing_none[still_none++] = shadowing_none[place];
    bool is_shadowed = still_none < shadowing_none_count;
    shadowing_none_count = still_none;
    for (u32 place = 0; place < kept_count && dropper == NONE && !is_shadowed; place++)
      is_shadowed = candidates[kept[place]].shadows(own, parameters);
    if (dropper == NONE) kept[kept_count++] = shadowing_none[shadowing_none_count++] = number;
    shadowed += is_shadowed;
    candidates[number].verdict = is_shadowed           ? (shadowed < parameters.max_shadowed_chains ? SHADOWED : DROPPED)
                                  : dropper == NONE ? UNSHADOWED
                                                    : DROPPED;
  }
}

KERNEL __launch_bounds__(MEM_THREADS) chain_reads(const __grid_constant__ MemLaunch launch, SeedSlots slots) {
  u32 read;
  if (!slots.heaviest_first(launch, thread_index(), WARP, read) || launch.times_out(read, Deadline::FOR_NEW_WORK)) return;
  const MemParameters &parameters = launch.parameters;
  ReadState state = slots.states[read];
  // Each slot has 32 bytes for the tree, which is enough because every node but the root has at least four keys.
  static_assert(sizeof(TreeNode) <= 4 * 32 && sizeof(WeighedChain) == 16 && sizeof(Link) == 24 && sizeof(OpenChain) == 40);
  static_assert(SeedSlots::SPARE + 32 + 16 + 24 + 40 <= SLOT_BYTES);
  WeighedChain *candidates = slots.array<WeighedChain>(state, SeedSlots::SPARE + 32);
  ChainBuilder chainer{launch,
                  {slots.array<TreeNode>(state, SeedSlots::SPARE), 0, 0},
                  slots.array<Link>(state, SeedSlots::SPARE + 48),
                  slots.array<OpenChain>(state, SeedSlots::SPARE + 72),
                  0};
  chainer.tree.add_root();
  const u64 *positions = slots.rows + state.first_slot;
  // One loop over the seeds of all matches keeps the warp together.
  SeedMatch found{};
  for (u32 number = 0, left = 0; left > 0 || number < state.match_count; left--) {
    if (left == 0) {
      found = state.matches[number++];
      left = min(found.count, u64(parameters.max_occurrences));
    }
    u64 position = *positions++;
    // Only a damaged index gives such a position. The CPU then reports the damage.
    if (position >= u64(2 * launch.strands.length)) {
      launch.failures[read] = FOR_CPU;
      return;
    }
    chainer.add({i64(position), found.start, found.end - found.start, NONE});
  }

  u32 count = 0;
  chainer.tree.visit_in_order([&](u32 number) {
    OpenChain chain = chainer.open_chains[number];
    Link last = chainer.links[chain.last];
    WeighedChain candidate{min(chain.bases, chain.query_bases),     chainer.links[number].query_start,
                        last.query_start + last.length,          number,
                        launch.strands.alternates[chain.contig], DROPPED};
    if (candidate.weight >= parameters.min_chain_weight) candidates[count++] = candidate;
  });
  sort_as_bwa(candidates, count);
  filter(launch, read, candidates, count, slots.array<u32>(state, SeedSlots::SPARE),
         slots.array<u32>(state, SeedSlots::SPARE + 4));

  Seed *seeds = slots.seeds(state);
  int length = launch.reads[read].length;
  for (u32 number = 0, seed_count = 0; number < count; number++) {
    if (candidates[number].verdict == DROPPED) continue;
    u32 first = candidates[number].chain, contig = chainer.open_chains[first].contig;
    Chain chain{launch.strands.bounds(contig, chainer.links[first].position), seed_count, 0, contig};
    for (u32 next = first; next != NONE; next = chainer.links[next].next) {
      Link link = chainer.links[next];
      seeds[seed_count++] = {link.position, link.query_start, link.length, link.length, chain.seeds++};
    }
    if (state.min_filter_score < 0) prepare(parameters, chain, seeds, length);
    slots.chains(state)[state.chains++] = chain;
  }
  slots.states[read].chains = state.chains;
  if (!is_speculated(state, length)) return;
  ChainTask *jobs = slots.jobs + atomicAdd(&launch.counters->jobs, state.chains);
  for (u32 chain = 0; chain < state.chains; chain++) jobs[chain] = {read, chain};
}

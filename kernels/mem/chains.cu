// A thread for each read joins its seeds into chains and filters them, as src/mem/chains.rs and tree.rs do.
// Reads with about as many seeds share a warp.
#include "mem/slots.cuh"

constexpr int KEYS = 9, HALF = KEYS / 2;
constexpr u32 NONE = 0xffffffffu;

// A key has a chain's position above its number. Unused keys are all ones, so that a search need not count them.
struct __align__(16) Node {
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
  Node *nodes;
  u32 count, root;

  // The new root, if any, has `root` as its only child.
  INLINE void add_root() {
    nodes[count].truncate(0);
    nodes[count].is_inner = count > 0;
    nodes[count].children[0] = root;
    root = count++;
  }

  INLINE u32 at_or_before(i64 position) const {
    u32 found = NONE;
    for (const Node *node = nodes + root;;) {
      bool is_equal;
      int place = node->search(position, is_equal);
      if (place > 0) found = Node::chain_of(node->keys[place - 1]);
      if (is_equal || !node->is_inner) return found;
      node = nodes + node->children[place];
    }
  }

  INLINE void split_child(Node &parent, int place) {
    Node &lower = nodes[parent.children[place]], &upper = nodes[count];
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
    for (Node *node = nodes + root;;) {
      bool is_equal;
      int place = node->search(position, is_equal);
      if (!node->is_inner) return node->insert(place, u64(position) << Node::NUMBER_BITS | chain, 0);
      if (nodes[node->children[place]].length == KEYS) {
        split_child(*node, place);
        place += position > Node::position_of(node->keys[place]);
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
      for (int place = 0; place < nodes[next].length; place++) visit(Node::chain_of(nodes[next].keys[place]));
      while (depth > 0 && path[depth - 1].place == nodes[path[depth - 1].node].length) depth--;
      if (depth == 0) return;
      Step &step = path[depth - 1];
      visit(Node::chain_of(nodes[step.node].keys[step.place++]));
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

// A chain has the number of its first seed.
struct Growing {
  i64 limit, reach;
  u32 last, contig;
  int query_reach, query_bases, bases;
};

enum Standing : u8 { DROPPED, WEAK, UNRIVALLED };

struct __align__(16) Candidate {
  int weight, query_start, query_end;
  u32 chain : 24, is_alternate : 1, standing : 2;

  INLINE bool operator<(const Candidate &other) const { return weight > other.weight; }

  INLINE bool shadows(const Candidate &lighter, const Rules &rules) const {
    int shorter = rules.rivalry(*this, lighter);
    return (!is_alternate || lighter.is_alternate) && shorter > 0 && shorter < rules.longest_chain_gap;
  }

  INLINE bool outweighs(const Candidate &lighter, const Rules &rules) const {
    return float(lighter.weight) < float(weight) * rules.kept_share && weight - lighter.weight >= 2 * rules.least_seed;
  }
};

struct Chainer {
  const Launch &launch;
  ChainTree tree;
  Link *links;
  Growing *growing;
  u32 link_count;

  INLINE void add(Link seed) {
    const Rules &rules = launch.rules;
    i64 end = seed.position + seed.length;
    int query_end = seed.query_start + seed.length;
    u32 nearest = tree.at_or_before(seed.position);
    if (nearest != NONE && end <= growing[nearest].limit) {
      Growing &chain = growing[nearest];
      Link last = links[chain.last];
      if (query_end <= last.query_start + last.length && end <= last.position + last.length) return;
      i64 on_read = seed.query_start - last.query_start, on_reference = seed.position - last.position;
      if (on_reference >= 0 && max(on_read - on_reference, on_reference - on_read) <= rules.band &&
          max(on_read, on_reference) - last.length < rules.longest_chain_gap) {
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
    growing[link_count] = {limit, end, link_count, contig, query_end, seed.length, seed.length};
    tree.insert(seed.position, link_count);
    links[link_count++] = seed;
  }
};

// `kept` and `lonely` are room for places among the candidates. If the time runs out, the rest stay dropped.
INLINE void filter(const Launch &launch, u32 read, Candidate *candidates, u32 count, u32 *kept, u32 *lonely) {
  const Rules &rules = launch.rules;
  u32 kept_count = 0, lonely_count = 0;
  int weak = 0;
  for (u32 number = 0; number < count && !launch.times_out(read, Deadline::FOR_ALL_WORK); number++) {
    Candidate own = candidates[number];
    u32 dropper = NONE, still_lonely = 0;
    for (u32 place = 0; place < kept_count && dropper == NONE && candidates[kept[place]].outweighs(own, rules); place++)
      if (candidates[kept[place]].shadows(own, rules)) dropper = kept[place];
    for (u32 place = 0; place < lonely_count; place++)
      if (lonely[place] > dropper || !candidates[lonely[place]].shadows(own, rules))
        lonely[still_lonely++] = lonely[place];
    bool is_weak = still_lonely < lonely_count;
    lonely_count = still_lonely;
    for (u32 place = 0; place < kept_count && dropper == NONE && !is_weak; place++)
      is_weak = candidates[kept[place]].shadows(own, rules);
    if (dropper == NONE) kept[kept_count++] = lonely[lonely_count++] = number;
    weak += is_weak;
    candidates[number].standing = is_weak           ? (weak < rules.most_weak_chains ? WEAK : DROPPED)
                                  : dropper == NONE ? UNRIVALLED
                                                    : DROPPED;
  }
}

KERNEL __launch_bounds__(MEM_THREADS) chain_reads(const __grid_constant__ Launch launch, Slots slots) {
  u32 read;
  if (!slots.heaviest_first(launch, thread_index(), WARP, read) || launch.times_out(read, Deadline::FOR_NEW_WORK)) return;
  const Rules &rules = launch.rules;
  ReadState state = slots.states[read];
  // A node has at least four keys, unless it is the root.
  static_assert(sizeof(Node) <= 4 * 32 && sizeof(Candidate) == 16 && sizeof(Link) == 24 && sizeof(Growing) == 40);
  static_assert(Slots::SPARE + 32 + 16 + 24 + 40 <= SLOT_BYTES);
  Candidate *candidates = slots.array<Candidate>(state, Slots::SPARE + 32);
  Chainer chainer{launch,
                  {slots.array<Node>(state, Slots::SPARE), 0, 0},
                  slots.array<Link>(state, Slots::SPARE + 48),
                  slots.array<Growing>(state, Slots::SPARE + 72),
                  0};
  chainer.tree.add_root();
  const u64 *positions = slots.rows + state.first_slot;
  // One loop over the seeds of all matches keeps the warp together.
  Match found{};
  for (u32 number = 0, left = 0; left > 0 || number < state.match_count; left--) {
    if (left == 0) {
      found = state.matches[number++];
      left = min(found.count, u64(rules.most_occurrences));
    }
    u64 position = *positions++;
    if (position >= u64(2 * launch.strands.length)) {
      launch.failures[read] = UNFIT;
      return;
    }
    chainer.add({i64(position), found.start, found.end - found.start, NONE});
  }

  u32 count = 0;
  chainer.tree.visit_in_order([&](u32 number) {
    Growing chain = chainer.growing[number];
    Link last = chainer.links[chain.last];
    Candidate candidate{min(chain.bases, chain.query_bases),     chainer.links[number].query_start,
                        last.query_start + last.length,          number,
                        launch.strands.alternates[chain.contig], DROPPED};
    if (candidate.weight >= rules.least_chain_weight) candidates[count++] = candidate;
  });
  sort_as_bwa(candidates, count);
  filter(launch, read, candidates, count, slots.array<u32>(state, Slots::SPARE), slots.array<u32>(state, Slots::SPARE + 4));

  Seed *seeds = slots.seeds(state);
  int length = launch.reads[read].length;
  for (u32 number = 0, seed_count = 0; number < count; number++) {
    if (candidates[number].standing == DROPPED) continue;
    u32 first = candidates[number].chain, contig = chainer.growing[first].contig;
    Chain chain{launch.strands.bounds(contig, chainer.links[first].position), seed_count, 0, contig};
    for (u32 next = first; next != NONE; next = chainer.links[next].next) {
      Link link = chainer.links[next];
      seeds[seed_count++] = {link.position, link.query_start, link.length, link.length, chain.seeds++};
    }
    if (state.least_flanked_score < 0) prepare(rules, chain, seeds, length);
    slots.chains(state)[state.chains++] = chain;
  }
  slots.states[read].chains = state.chains;
  if (!is_speculated(state, length)) return;
  Job *jobs = slots.jobs + atomicAdd(&launch.counters->jobs, state.chains);
  for (u32 chain = 0; chain < state.chains; chain++) jobs[chain] = {read, chain};
}

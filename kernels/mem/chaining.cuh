// Joins a read's seeds into chains, by one thread or by a warp; see src/mem/chains.rs.
#pragma once
#include "mem/slots.cuh"
#include "mem/tree.cuh"

// A seed in a chain, with the number of the next one there.
struct Link {
  i64 position;
  int query_start, length;
  u32 next;
};

// A chain that can still take seeds. It is stored under the number of its first seed. `limit` is the end of its contig,
// and the last fields count the bases that it covers on the reference and on the read.
struct OpenChain {
  i64 limit, reach;
  u32 last, contig, seeds;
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

// Where these arrays start in a read's slots. The first is scratch. Its 32 bytes for each slot are enough for the tree,
// because every node but the root has at least four keys.
constexpr u32 SCRATCH_AT = SeedSlots::SPARE, CANDIDATES_AT = SCRATCH_AT + 32,
              LINKS_AT = CANDIDATES_AT + sizeof(WeighedChain), OPEN_CHAINS_AT = LINKS_AT + sizeof(Link);
static_assert(sizeof(TreeNode) <= 4 * 32 && OPEN_CHAINS_AT + sizeof(OpenChain) <= SLOT_BYTES);

// Seeds are numbered in bwa's order. Both ways of chaining leave the chains that are heavy enough in `candidates`, by
// position, and return how many those are.
struct ChainBuilder {
  static constexpr int DAMAGED = -1, NEEDS_TREE = -2;

  const MemLaunch &launch;
  const SeedSlots &slots;
  ReadState state;
  Link *links;
  OpenChain *open_chains;
  WeighedChain *candidates;

  INLINE ChainBuilder(const MemLaunch &launch, const SeedSlots &slots, u32 read)
      : launch(launch), slots(slots), state(slots.states[read]) {
    links = slots.array<Link>(state, LINKS_AT);
    open_chains = slots.array<OpenChain>(state, OPEN_CHAINS_AT);
    candidates = slots.array<WeighedChain>(state, CANDIDATES_AT);
  }

  INLINE u32 seeds_of(const SeedMatch &found) const { return min(found.count, u64(launch.parameters.max_occurrences)); }

  INLINE Link seed_of(const SeedMatch &found, u32 number) const {
    return {i64(slots.rows[state.first_slot + number]), found.start, found.end - found.start, NONE};
  }

  // Only a damaged index gives a position outside the text.
  INLINE bool is_damaged(const Link &seed) const { return u64(seed.position) >= u64(2 * launch.strands.length); }

  // Returns whether the seed opens a chain. `nearest` is the last chain that starts at or before it.
  INLINE bool add(const Link &seed, u32 number, u32 nearest) const {
    const MemParameters &parameters = launch.parameters;
    i64 end = seed.position + seed.length;
    int query_end = seed.query_start + seed.length;
    if (nearest != NONE && end <= open_chains[nearest].limit) {
      OpenChain &chain = open_chains[nearest];
      Link last = links[chain.last];
      if (query_end <= last.query_start + last.length && end <= last.position + last.length) return false;
      i64 on_read = seed.query_start - last.query_start, on_reference = seed.position - last.position;
      if (on_reference >= 0 && max(on_read - on_reference, on_reference - on_read) <= parameters.band &&
          max(on_read, on_reference) - last.length < parameters.max_chain_gap) {
        chain.query_bases += max(0, query_end - max(seed.query_start, chain.query_reach));
        chain.query_reach = max(chain.query_reach, query_end);
        chain.bases += max(0ll, end - max(seed.position, chain.reach));
        chain.reach = max(chain.reach, end);
        chain.seeds++;
        links[chain.last].next = number;
        links[chain.last = number] = seed;
        return false;
      }
    }
    u32 contig = launch.strands.contig_at(seed.position);
    i64 limit = launch.strands.bounds(contig, seed.position).end;
    if (end > limit) return false;
    open_chains[number] = {limit, end, number, contig, 1, query_end, seed.length, seed.length};
    links[number] = seed;
    return true;
  }

  INLINE WeighedChain weigh(u32 number) const {
    OpenChain chain = open_chains[number];
    Link last = links[chain.last];
    return {min(chain.bases, chain.query_bases), links[number].query_start,               last.query_start + last.length,
            number,                              launch.strands.alternates[chain.contig], DROPPED};
  }

  // By one thread.
  INLINE int chain_in_tree() const {
    ChainTree tree{slots.array<TreeNode>(state, SCRATCH_AT), 0, 0};
    tree.add_root();
    // One loop over the seeds of all matches keeps the warp together.
    SeedMatch found{};
    for (u32 match = 0, left = 0, number = 0; left > 0 || match < state.match_count; left--, number++) {
      if (left == 0) left = seeds_of(found = state.matches[match++]);
      Link seed = seed_of(found, number);
      if (is_damaged(seed)) return DAMAGED;
      if (add(seed, number, tree.at_or_before(seed.position))) tree.insert(seed.position, number);
    }
    int count = 0;
    tree.visit_in_order([&](u32 number) {
      WeighedChain candidate = weigh(number);
      if (candidate.weight >= launch.parameters.min_chain_weight) candidates[count++] = candidate;
    });
    return count;
  }

  // By a warp. A seed joins no chain that ends more than the read's length and the band before it. So wider gaps cut the
  // seeds into clusters, and each lane chains some of these. The tree's shape matters only where two chains start at one
  // position, and then this gives up.
  INLINE int chain_in_clusters(int read_length) const {
    constexpr u32 BITS = TreeNode::NUMBER_BITS;
    // The seeds in the order of their positions, with the tree's keys. A seed's place in this list is its rank.
    u64 *ranked = slots.array<u64>(state, SCRATCH_AT);
    // For each seed the first rank of its cluster, its number and its rank, so that they sort into the order of work.
    u64 *turns = slots.array<u64>(state, SCRATCH_AT + 8);
    // Each cluster has a set of the seeds that have opened chains, in the words from its first rank on.
    u32 *openers = slots.array<u32>(state, SCRATCH_AT + 16);
    u32 total = 0;
    bool has_damage = false, has_twins = false;
    for (u32 match = 0; match < state.match_count; match++) {
      SeedMatch found = state.matches[match];
      for (u32 number = total + lane(); number < total + seeds_of(found); number += WARP) {
        Link seed = links[number] = seed_of(found, number);
        has_damage |= is_damaged(seed);
        ranked[number] = u64(seed.position) << BITS | number;
        open_chains[number].seeds = openers[number] = 0;
      }
      total += seeds_of(found);
    }
    if (vote(has_damage)) return DAMAGED;
    sort_together(ranked, total);
    i64 reach = i64(read_length) + launch.parameters.band;
    for (u32 rank = lane(), cluster = 0; rank - lane() < total; rank += WARP) {
      u32 starts = vote(rank < total && rank > 0 &&
                        TreeNode::position_of(ranked[rank]) - TreeNode::position_of(ranked[rank - 1]) > reach);
      u32 own_starts = starts << (WARP - 1 - lane()), own = own_starts ? rank - __clz(own_starts) : cluster;
      if (rank < total) turns[rank] = (u64(own) << BITS | TreeNode::chain_of(ranked[rank])) << BITS | rank;
      cluster = __shfl_sync(ALL_LANES, own, WARP - 1);
    }
    sort_together(turns, total);
    for (u32 cluster = lane(); cluster < total; cluster += WARP)
      for (u32 turn = cluster; turn < total && turns[turn] >> 2 * BITS == cluster; turn++) {
        u32 number = TreeNode::chain_of(turns[turn] >> BITS), place = TreeNode::chain_of(turns[turn]) - cluster;
        u32 *words = openers + cluster, word = place / 32, earlier = words[word] & ((1u << place % 32) - 1);
        while (!earlier && word > 0) earlier = words[--word];
        u32 nearest = earlier ? TreeNode::chain_of(ranked[cluster + 32 * word + 31 - __clz(earlier)]) : NONE;
        Link seed = links[number];
        if (!add(seed, number, nearest)) continue;
        words[place / 32] |= 1u << place % 32;
        has_twins |= nearest != NONE && links[nearest].position == seed.position;
      }
    __syncwarp();
    if (vote(has_twins)) return NEEDS_TREE;
    int count = 0;
    for (u32 rank = lane(); rank - lane() < total; rank += WARP) {
      u32 number = TreeNode::chain_of(ranked[min(rank, total - 1)]);
      bool is_kept = rank < total && open_chains[number].seeds > 0;
      WeighedChain candidate = is_kept ? weigh(number) : WeighedChain{};
      is_kept &= candidate.weight >= launch.parameters.min_chain_weight;
      u32 kept = vote(is_kept);
      if (is_kept) candidates[count + lanes_before(kept)] = candidate;
      count += __popc(kept);
    }
    return count;
  }
};

// Chaining and chain filtering; see src/mem/chains.rs. A read with many seeds has a warp. Any other has a thread, beside
// reads of its own class, so that the threads of a warp have about as much to do.
#include "mem/chaining.cuh"
#include "mem/lanes.cuh"

// Decides each chain's verdict; see `ChainBuilder::filter` in src/mem/chains.rs. `kept` and `shadowing_none` are
// scratch arrays. If the time runs out, the remaining chains stay dropped.
template <class Workers>
INLINE void filter(const MemLaunch &launch, u32 read, WeighedChain *candidates, u32 count, u32 *kept, u32 *shadowing_none) {
  const MemParameters &parameters = launch.parameters;
  u32 kept_count = 0, shadowing_none_count = 0;
  int shadowed = 0;
  for (u32 number = 0; number < count && !Workers::times_out(launch, read, Deadline::FOR_ALL_WORK); number++) {
    WeighedChain own = candidates[number];
    auto shadows = [&](u32 other) { return candidates[other].shadows(own, parameters); };
    auto outweighs = [&](u32 other) { return candidates[other].outweighs(own, parameters); };
    u32 stop = Workers::find(kept_count, [&](u32 place) { return !outweighs(kept[place]) || shadows(kept[place]); });
    u32 dropper = stop < kept_count && outweighs(kept[stop]) ? kept[stop] : NONE, still_none = 0;
    for (u32 place = Workers::own(); place - Workers::own() < shadowing_none_count; place += Workers::SIZE) {
      u32 other = place < shadowing_none_count ? shadowing_none[place] : NONE;
      bool stays = other != NONE && (other > dropper || !shadows(other));
      u32 staying = Workers::votes(stays);
      Workers::wait();
      if (stays) shadowing_none[still_none + Workers::before(staying)] = other;
      still_none += __popc(staying);
    }
    bool is_shadowed =
        still_none < shadowing_none_count ||
        (dropper == NONE && Workers::find(kept_count, [&](u32 place) { return shadows(kept[place]); }) < kept_count);
    shadowed += is_shadowed;
    Workers::wait();
    if (Workers::own() == 0) {
      if (dropper == NONE) kept[kept_count] = shadowing_none[still_none] = number;
      candidates[number].verdict = is_shadowed       ? (shadowed < parameters.max_shadowed_chains ? SHADOWED : DROPPED)
                                   : dropper == NONE ? UNSHADOWED
                                                     : DROPPED;
    }
    kept_count += dropper == NONE;
    shadowing_none_count = still_none + (dropper == NONE);
    Workers::wait();
  }
}

// Lays out the seeds of the chains that were kept, and returns how many chains those are.
template <class Workers>
INLINE u32 list_chains(const ChainBuilder &builder, u32 count, int read_length) {
  const MemLaunch &launch = builder.launch;
  Seed *seeds = builder.slots.seeds(builder.state);
  u32 chain_count = 0, seed_count = 0;
  for (u32 number = Workers::own(); number - Workers::own() < count; number += Workers::SIZE) {
    bool is_kept = number < count && builder.candidates[number].verdict != DROPPED;
    u32 first = is_kept ? builder.candidates[number].chain : 0, length = is_kept ? builder.open_chains[first].seeds : 0;
    u32 kept = Workers::votes(is_kept), end = seed_count + Workers::running_sum(length);
    if (is_kept) {
      u32 contig = builder.open_chains[first].contig;
      Chain chain{launch.strands.bounds(contig, builder.links[first].position), end - length, length, contig};
      for (u32 next = first, place = 0; next != NONE; next = builder.links[next].next, place++) {
        Link link = builder.links[next];
        seeds[chain.first_seed + place] = {link.position, link.query_start, link.length, link.length, place};
      }
      if (builder.state.min_filter_score < 0) prepare(launch.parameters, chain, seeds, read_length);
      builder.slots.chains(builder.state)[chain_count + Workers::before(kept)] = chain;
    }
    chain_count += __popc(kept);
    seed_count = Workers::from(Workers::SIZE - 1, end);
  }
  return chain_count;
}

template <class Workers>
INLINE void chain_read(const MemLaunch &launch, const SeedSlots &slots, u32 read) {
  if (Workers::times_out(launch, read, Deadline::FOR_NEW_WORK)) return;
  ChainBuilder builder(launch, slots, read);
  int length = launch.reads[read].length;
  int count = Workers::SIZE == WARP ? builder.chain_in_clusters(length) : ChainBuilder::NEEDS_TREE;
  Workers::wait();
  if (Workers::own() == 0) {
    if (count == ChainBuilder::NEEDS_TREE) count = builder.chain_in_tree();
    sort_as_bwa(builder.candidates, count);
  }
  Workers::wait();
  count = Workers::from(0, count);
  // The CPU reports the damage.
  if (count == ChainBuilder::DAMAGED) {
    launch.failures[read] = FOR_CPU;
    return;
  }
  filter<Workers>(launch, read, builder.candidates, count, slots.array<u32>(builder.state, SCRATCH_AT),
                  slots.array<u32>(builder.state, SCRATCH_AT + 4));
  u32 chains = list_chains<Workers>(builder, count, length);
  if (Workers::own() == 0) slots.states[read].chains = chains;
  if (!is_speculated(builder.state, length)) return;
  ChainTask *jobs = slots.jobs + Workers::from(0, Workers::own() == 0 ? atomicAdd(&launch.counters->jobs, chains) : 0);
  for (u32 chain = Workers::own(); chain < chains; chain += Workers::SIZE) jobs[chain] = {read, chain};
}

KERNEL __launch_bounds__(MEM_THREADS)
    chain_reads(const __grid_constant__ MemLaunch launch, const __grid_constant__ SeedSlots slots) {
  u32 read, threads = slots.heaviest_first(launch, thread_index(), WARP, read);
  if (threads == WARP) chain_read<Lanes<WARP>>(launch, slots, read);
  if (threads == 1) chain_read<Lanes<1>>(launch, slots, read);
}

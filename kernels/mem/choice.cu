// Primary marking, pairing and the selection of the alignments to print, by a warp for each single read or pair. See
// src/mem/ranking.rs, pairing.rs and selection.rs.
#include "mem/pairs.cuh"

constexpr u32 SEPARATE = 0, SEPARATE_BUT_PROPER = 1, BETTER_APART = 2, PAIRED = 3;
constexpr int NONE = -1;

struct Fragment {
  u32 reads[2];
  u64 number;
};

struct Pairing {
  u32 outcome;
  int lead;
  int near_ties;
  float repeat_fractions;
};

// The results of `finish`. Until `trace_alignments` has run, an alignment's `cigar.start` holds the number of its read.
struct ChosenAlignments {
  Alignment *alignments;
  Span *spans;
  Pairing *pairings;
  u64 capacity;
};

INLINE u64 tie_breaker(u64 key) {
  key += ~(key << 32);
  key ^= key >> 22;
  key += ~(key << 13);
  key = (key ^ key >> 8) * 9;
  key ^= key >> 15;
  key += ~(key << 27);
  return key ^ key >> 31;
}

struct Ranked {
  u32 index;
  int score, query_start, query_end, is_alt, parent, overall_parent, suboptimal_score, near_ties, alt_score;
};

struct Ranking {
  const Region *regions;
  Ranked *all;
  int count, on_assembly;

  INLINE const Region &region(int place) const { return regions[all[place].index]; }
  INLINE bool is_printable(const MemParameters &parameters, int place) const {
    return all[place].parent == NONE && all[place].score >= parameters.min_score;
  }

  // Finds the parents of the first `marked` regions among themselves.
  INLINE void mark(const MemParameters &parameters, int marked, int *primaries) {
    for (int place = 0, primary_count = 0; place < marked; place++) {
      Ranked &own = all[place];
      int rival = 0;
      while (rival < primary_count && !parameters.significant_overlap(all[primaries[rival]], own)) rival++;
      own.suboptimal_score = 0;
      own.parent = rival < primary_count ? primaries[rival] : NONE;
      if (own.parent == NONE) {
        primaries[primary_count++] = place;
        continue;
      }
      Ranked &parent = all[own.parent];
      parent.suboptimal_score = max(parent.suboptimal_score, own.score);
      parent.near_ties +=
          parent.score - own.score <= parameters.scoring.one_difference() && (parent.is_alt || !own.is_alt);
    }
  }

  INLINE void set_alts_apart(const MemParameters &parameters, Ranked *apart, int *places) {
    for (int old = 0, next = 0, next_alternate = on_assembly; old < count; old++) {
      Ranked own = all[old];
      places[old] = own.is_alt ? next_alternate++ : next++;
      if (own.parent != NONE) {
        own.overall_parent = places[own.parent];
        own.alt_score = all[own.parent].is_alt && !own.is_alt ? all[own.parent].score : 0;
      }
      apart[places[old]] = own;
    }
    all = apart;
    mark(parameters, on_assembly, places);
  }

  INLINE void put_five_prime_first(const MemParameters &parameters) {
    int first = NONE;
    for (int place = 0; place < on_assembly; place++)
      if (is_printable(parameters, place) && (first == NONE || all[place].query_start < all[first].query_start))
        first = place;
    if (first <= 0) return;
    exchange(all[0], all[first]);
    auto swapped = [&](int place) { return place == 0 ? first : place == first ? 0 : place; };
    for (int place = 1; place < count; place++) {
      all[place].parent = swapped(all[place].parent);
      all[place].overall_parent = swapped(all[place].overall_parent);
    }
  }

  // `all` and `spare` must have room for the list. Returns false if the arena is full.
  INLINE bool rank(const MemLaunch &launch, const RegionList &list, u64 number, KeyedIndex *spare) {
    regions = list.regions;
    count = list.count;
    on_assembly = 0;
    __syncwarp();
    for (int place = lane(); place < count; place += WARP) {
      const Region &region = regions[list.index(place)];
      u64 hash = tie_breaker(number + place), is_alt = launch.strands.alternates[region.contig];
      spare[place] = {by_falling(region.score) | is_alt << 32 | hash >> 32, u32(hash), list.index(place)};
      on_assembly += !is_alt;
    }
    on_assembly = warp_sum(on_assembly);
    sort_together(spare, count);
    for (int place = lane(); place < count; place += WARP) {
      const Region &region = regions[spare[place].index];
      all[place] = {spare[place].index,
                    region.score,
                    region.query_start,
                    region.query_end,
                    int(spare[place].high >> 32 & 1),
                    NONE,
                    NONE,
                    0,
                    0,
                    0};
    }
    Ranked *apart = on_assembly == count ? all : launch.allocate_together<Ranked>(count);
    if (!apart) return false;
    on_one_lane([&] {
      mark(launch.parameters, count, reinterpret_cast<int *>(spare));
      for (int place = 0; place < count; place++) all[place].overall_parent = all[place].parent;
      if (apart != all) set_alts_apart(launch.parameters, apart, reinterpret_cast<int *>(spare));
      if (launch.parameters.switches & FIVE_PRIME_FIRST) put_five_prime_first(launch.parameters);
    });
    all = apart;
    return true;
  }

  // Makes the region that pairing chose primary, and the parent of its former parent and of its siblings.
  INLINE void promote(int place) {
    Ranked &chosen = all[place];
    if (chosen.parent != NONE) chosen.suboptimal_score = all[chosen.parent].score;
    chosen.parent = NONE;
    int parent = chosen.overall_parent;
    if (parent == NONE || parent >= on_assembly) return;
    for (int other = 0; other < count; other++)
      if (other == parent || all[other].overall_parent == parent) all[other].overall_parent = place;
    chosen.overall_parent = NONE;
  }

  INLINE bool is_split(const MemParameters &parameters) const {
    return any_of(on_assembly - 1, [&](int before) { return is_printable(parameters, before + 1); });
  }

  // The contig of the read's first record, or NONE if it is unmapped.
  INLINE int printed_contig(const MemParameters &parameters) const {
    if (count > 0 && all[0].score >= parameters.min_score) return region(0).contig;
    return on_assembly < count && all[on_assembly].score >= parameters.min_score ? int(region(on_assembly).contig) : NONE;
  }

  // Calls `take` with the place and the role of each alignment. `paired` is the place that pairing chose.
  template <class Take>
  INLINE void select(const MemParameters &parameters, int paired, Take take) const {
    auto add_record = [&](int place) {
      take(place, 0);
      if (parameters.switches & ALL_RECORDS) return;
      double least = double(all[place].score) * parameters.xa_drop_ratio;
      auto is_listed = [&](int other) { return all[other].overall_parent == place && all[other].score >= least; };
      int listed = 0, most = min(parameters.max_xa_hits[0], parameters.max_xa_hits[1]);
      for (int other = 0; other < count; other++) {
        listed += is_listed(other);
        if (is_listed(other) && all[other].is_alt) most = parameters.max_xa_hits[1];
      }
      for (int other = 0; other < count && listed > 0 && listed <= most; other++)
        if (is_listed(other)) take(other, LISTED);
    };
    if (paired != NONE) add_record(paired);
    for (int place = paired != NONE ? on_assembly : 0; place < (paired != NONE ? min(count, on_assembly + 1) : count);
         place++) {
      const Ranked &own = all[place];
      bool shows_secondary = (parameters.switches & ALL_RECORDS) && !own.is_alt;
      if (own.score >= parameters.min_score &&
          (own.parent == NONE ||
           (shows_secondary && float(own.score) >= float(all[own.parent].score) * parameters.drop_ratio)))
        add_record(place);
    }
  }
};

// Where one mate's region starts on the forward strand. The key packs the position, the score, the region's place, the
// strand and the mate in bwa's order, and the index is the contig.
struct MateStart : KeyedIndex {
  INLINE static KeyedIndex of(i64 position, int score, u32 place, bool is_reverse, u32 mate, u32 contig) {
    return {u64(position) << 28 | score >> 3, u32(score) << 29 | place << 2 | is_reverse << 1 | mate, contig};
  }
  INLINE i64 position() const { return high >> 28; }
  INLINE int score() const { return (u32(high) << 4 >> 1) | low >> 29; }
  INLINE int place() const { return low << 3 >> 5; }
  INLINE int is_reverse() const { return low >> 1 & 1; }
  INLINE int mate() const { return low & 1; }
};

// Calls `take` with the score and the two ends of each proper pair. The lanes share the pairs out.
template <class Take>
INLINE void for_each_candidate(const InsertSizes &sizes, const MateStart *ends, int count, Take take) {
  int reach = max(max(sizes.most[0], sizes.most[1]), max(sizes.most[2], sizes.most[3]));
  for (int right = 1 + lane(); right < count; right += WARP) {
    MateStart own = ends[right];
    for (int left = right - 1; left >= 0; left--) {
      MateStart other = ends[left];
      i64 distance = own.position() - other.position();
      if (other.index != own.index || distance > reach) break;
      int orientation = 2 * other.is_reverse() + own.is_reverse();
      if (other.mate() == own.mate() || !sizes.admits(orientation, distance)) continue;
      double score =
          double(own.score() + other.score()) + sizes.bonuses[orientation][distance - sizes.least[orientation]] + 0.499;
      take(score > 0 ? int(score) : 0, u64(left) << 32 | right);
    }
  }
}

// Leaves the places of the chosen regions in `places`, unless the mates are left separate.
INLINE Pairing pair(const MemLaunch &launch, const InsertSizes &sizes, Ranking (&mates)[2], u64 number, KeyedIndex *spare,
                    int (&places)[2]) {
  const MemParameters &parameters = launch.parameters;
  int count = 0;
  for (int mate = 0; mate < 2; count += mates[mate++].on_assembly)
    for (int place = lane(); place < mates[mate].on_assembly; place += WARP) {
      const Region &region = mates[mate].region(place);
      spare[count + place] = MateStart::of(launch.strands.forward(region.start), region.score, place,
                                     launch.strands.is_reverse(region.start), mate, region.contig);
    }
  sort_together(spare, count);
  const MateStart *ends = static_cast<MateStart *>(spare);
  // bwa shifts the pair's number as a 32-bit integer with a sign.
  u64 salt = i64(int(u32(number) << 8)), best_key = 0, best_ends = 0;
  int second = 0, near_ties = 0;
  auto consider = [&](u64 key, u64 both) {
    second = max(second, int(min(key, best_key) >> 32));
    if (key > best_key || (key == best_key && both > best_ends)) {
      best_key = key;
      best_ends = both;
    }
  };
  for_each_candidate(sizes, ends, count,
                     [&](int score, u64 both) { consider(u64(score) << 32 | u32(tie_breaker(both ^ salt)), both); });
  for (u32 distance = 1; distance < WARP; distance *= 2) {
    u64 key = __shfl_xor_sync(ALL_LANES, best_key, distance);
    consider(key, __shfl_xor_sync(ALL_LANES, best_ends, distance));
  }
  second = warp_max(second);
  int best = best_key >> 32;
  if (best == 0 || mates[0].is_split(parameters) || mates[1].is_split(parameters)) {
    int contig = mates[0].printed_contig(parameters);
    bool is_proper = contig != NONE && contig == mates[1].printed_contig(parameters) &&
                     sizes.fitting(launch.strands, mates[0].region(0).start, mates[1].region(0).start);
    return {is_proper ? SEPARATE_BUT_PROPER : SEPARATE, 0, 0, 0};
  }
  for_each_candidate(sizes, ends, count,
                     [&](int score, u64) { near_ties += second - score <= parameters.scoring.one_difference(); });
  int unpaired = mates[0].all[0].score + mates[1].all[0].score - parameters.unpaired_penalty;
  MateStart left = ends[best_ends >> 32], right = ends[u32(best_ends)];
  for (int mate = 0; mate < 2; mate++) {
    places[mate] = best <= unpaired ? 0 : (left.mate() == mate ? left : right).place();
    on_one_lane([&] { mates[mate].promote(places[mate]); });
  }
  // The best pair was counted among the near ties, and is taken off.
  return {best > unpaired ? PAIRED : BETTER_APART, best - max(second, unpaired), warp_sum(near_ties) - 1,
          mates[0].region(0).repeat_fraction + mates[1].region(0).repeat_fraction};
}

// Returns false if the arena or the buffer of alignments is full.
INLINE bool choose(const MemLaunch &launch, const InsertSizes &sizes, const RegionList *lists, Fragment fragment,
                   const ChosenAlignments &output) {
  int members = fragment.reads[1] == NO_MATE ? 1 : 2, places[2] = {NONE, NONE};
  u64 first_count = lists[fragment.reads[0]].count,
      total = first_count + (members == 2 ? lists[fragment.reads[1]].count : 0);
  KeyedIndex *spare = reinterpret_cast<KeyedIndex *>(launch.allocate_together<u8>(total * (sizeof(KeyedIndex) + sizeof(Ranked))));
  if (!spare) return false;
  Ranking mates[2];
  for (int mate = 0; mate < members; mate++) {
    mates[mate].all = reinterpret_cast<Ranked *>(spare + total) + mate * first_count;
    if (!mates[mate].rank(launch, lists[fragment.reads[mate]], fragment.number * members + mate, spare)) return false;
  }
  bool pairs = members == 2 && !(launch.parameters.switches & NO_PAIRING);
  Pairing pairing = pairs ? pair(launch, sizes, mates, fragment.number, spare, places) : Pairing{};
  if (lane() == 0) output.pairings[warp_index()] = pairing;
  if (int mate = lane(); mate < members) {
    const Ranking &ranking = mates[mate];
    u32 count = 0, read = fragment.reads[mate];
    ranking.select(launch.parameters, places[mate], [&](int, u32) { count++; });
    u64 next = atomicAdd(&launch.counters->alignments, count);
    output.spans[read] = {u32(next), count};
    // Even if not all fit, those that do are written, because `trace_alignments` reads every place up to the capacity.
    ranking.select(launch.parameters, places[mate], [&](int place, u32 role) {
      const Ranked &own = ranking.all[place];
      role |= own.parent == NONE ? 0 : SECONDARY;
      if (next < output.capacity)
        output.alignments[next] = {ranking.region(place), role,     own.suboptimal_score, own.near_ties,
                                   own.alt_score,   {read, 0}};
      next++;
    });
    if (next > output.capacity) return false;
  }
  return true;
}

KERNEL __launch_bounds__(MEM_THREADS)
    choose_alignments(const __grid_constant__ MemLaunch launch, const __grid_constant__ InsertSizes sizes, FoundRegions input,
                      const Fragment *fragments, u64 count, ChosenAlignments output) {
  if (warp_index() >= count) return;
  Fragment fragment = fragments[warp_index()];
  if (vote(launch.failures[fragment.reads[0]] || (fragment.reads[1] != NO_MATE && launch.failures[fragment.reads[1]])))
    return;
  if (launch.warp_times_out(fragment.reads[0], Deadline::FOR_NEW_WORK)) return;
  if (!choose(launch, sizes, input.lists, fragment, output)) launch.failures[fragment.reads[0]] = CROWDED;
}

// Seeding and suffix-array look-up; see src/mem/seeds.rs for the three rounds. A thread for each read finds its SMEMs
// and other matches, and then a thread for each seed turns its row into a position.
#include "fm/index.cuh"
#include "fm/samples.cuh"
#include "mem/slots.cuh"

// One thread would take too long to chain more. Its sort of the chains checks no deadline, so a watchdog allows fewer.
constexpr u64 MOST_SEEDS = 1 << 18, MOST_SEEDS_WITH_DEADLINE = 1 << 14;

// A thread whose match has ended waits for up to so many steps of the others.
constexpr int STEPS_IN_TURN = 8;

// The suffix-array interval of every k-mer of one length.
struct KmerTable {
  const ulonglong2 *rows;
  u64 length;
};

// A thread for each k-mer from number `first` up to `end` fills in its interval.
KERNEL list_kmers(const __grid_constant__ FmIndex index, KmerTable kmers, u64 first, u64 end) {
  Ranks ranks = Ranks::load(index);
  u64 kmer = first + thread_index();
  if (kmer >= end) return;
  ulonglong2 rows{0, index.rows};
  for (u32 place = 0; place < kmers.length; place++) {
    u32 code = kmer >> (2 * place) & 3;
    rows = {ranks.step(0, rows.x, code), ranks.step(0, rows.y, code)};
  }
  const_cast<ulonglong2 *>(kmers.rows)[kmer] = rows;
}

// See src/fm/bi_interval.rs.
struct BiInterval {
  u64 row, opposite_row, count;

  INLINE BiInterval flipped() const { return {opposite_row, row, count}; }

  INLINE BiInterval prepend(const Ranks &ranks, int code) const {
    u64 low[4], high[4];
    ranks.step_all(0, row, low);
    ranks.step_all(0, row + count, high);
    BiInterval next{0, opposite_row + count, 0};
#pragma unroll
    for (int symbol = 0; symbol < 4; symbol++) {
      next.opposite_row -= symbol <= code ? high[symbol] - low[symbol] : 0;
      next.row = symbol == code ? low[symbol] : next.row;
      next.count = symbol == code ? high[symbol] - low[symbol] : next.count;
    }
    return next;
  }

  INLINE BiInterval append(const Ranks &ranks, int code) const { return flipped().prepend(ranks, 3 - code).flipped(); }
};

struct Seeder {
  const MemLaunch &launch;
  const MemParameters &parameters;
  const Ranks &ranks;
  const KmerTable &kmers;
  const u8 *codes;
  int length;
  // Null once the arena is full or the time is up.
  SeedMatch *matches;
  u32 capacity, count;

  INLINE int code_at(int index) const { return u32(index) < u32(length) ? __ldg(codes + index) : AMBIGUOUS; }

  INLINE void add(int start, int end, BiInterval interval) {
    if (matches && count == capacity) {
      SeedMatch *larger = launch.allocate<SeedMatch>(capacity *= 4);
      for (u32 number = 0; larger && number < count; number++) larger[number] = matches[number];
      matches = larger;
    }
    if (matches) matches[count++] = {interval.row, interval.count, start, end};
  }

  // Looks up the k-mer at `start`. Returns `start` if it has no N, and otherwise the place after its last N.
  INLINE int look_up(int start, BiInterval &interval) const {
    u32 kmer = 0, opposite = 0;
    int clear = start;
    for (int place = 0; place < int(kmers.length); place++) {
      int code = __ldg(codes + start + place);
      clear = code == AMBIGUOUS ? start + place + 1 : clear;
      kmer = kmer << 2 | (code & 3);
      opposite |= (~code & 3) << (2 * place);
    }
    ulonglong2 own = __ldg(kmers.rows + kmer), other = __ldg(kmers.rows + opposite);
    interval = {own.x, other.x, min(own.y - own.x, other.y - other.x)};
    return clear;
  }

  // Rounds 1 and 2. The threads of a warp take turns at a look-up and a few steps, in whichever search each is. Returns
  // false if a match to seed again has no fewer than the `rarest` base.
  INLINE bool find_smems(u64 rarest) {
    enum { PROBING, LEFTWARDS, RIGHTWARDS, DONE } stage = matches ? PROBING : DONE;
    BiInterval interval;
    u64 least = 1;
    int start = 0, end = parameters.min_seed_length, last_start = length;
    // The matches of round 1 that round 2 has taken, and all those of round 1.
    u32 reseeded = 0, first_round = 0;
    bool is_sound = true;
    while (vote(stage != DONE)) {
      while (stage == PROBING && (start > last_start || end > length)) {
        first_round = reseeded == 0 ? count : first_round;
        if (!matches || reseeded == first_round) {
          stage = DONE;
          break;
        }
        SeedMatch found = matches[reseeded++];
        if (found.end - found.start < parameters.reseed_length || found.count > parameters.reseed_occurrences) continue;
        is_sound = found.count < rarest;
        stage = is_sound ? PROBING : DONE;
        least = found.count + 1;
        start = 0;
        last_start = (found.start + found.end) / 2;
        end = max(parameters.min_seed_length, last_start + 1);
      }
      if (stage == PROBING && launch.deadline.has_passed(Deadline::FOR_ALL_WORK)) {
        matches = nullptr;
        stage = DONE;
      }
      if (stage == PROBING) {
        int first = end - int(kmers.length), clear = look_up(first, interval);
        stage = clear == first && interval.count >= least ? LEFTWARDS : PROBING;
        start = stage == LEFTWARDS ? first : max(clear, first + 1);
        end = stage == LEFTWARDS ? end : start + parameters.min_seed_length;
      }
      bool has_ended = stage != LEFTWARDS && stage != RIGHTWARDS;
#pragma unroll 1
      for (int step = 0; step < STEPS_IN_TURN && !has_ended; step++) {
        bool is_rightwards = stage == RIGHTWARDS;
        int code = code_at(is_rightwards ? end : start - 1);
        BiInterval longer{0, 0, 0};
        if (code != AMBIGUOUS)
          longer = (is_rightwards ? interval.flipped() : interval).prepend(ranks, is_rightwards ? 3 - code : code);
        if (longer.count >= least) {
          interval = is_rightwards ? longer.flipped() : longer;
          is_rightwards ? end++ : start--;
        } else if (!is_rightwards && end - start >= parameters.min_seed_length && start <= last_start) {
          stage = RIGHTWARDS;
        } else {
          has_ended = true;
        }
      }
      if (has_ended && (stage == LEFTWARDS || stage == RIGHTWARDS)) {
        if (stage == RIGHTWARDS) add(start, end, interval);
        end = stage == RIGHTWARDS ? end + 1 : start + parameters.min_seed_length;
        stage = PROBING;
      }
    }
    return is_sound;
  }

  // Round 3, in turns too.
  INLINE void find_third_round() {
    BiInterval interval;
    // No match is under way while `end` is `start`.
    for (int start = 0, end = 0; vote(start + parameters.min_seed_length < length);) {
      if (start + parameters.min_seed_length >= length) continue;
      if (end == start) {
        int clear = look_up(start, interval);
        end = clear > start ? clear : start + int(kmers.length);
        start = clear;
      }
      bool is_found = false;
#pragma unroll 1
      for (int step = 0; step < STEPS_IN_TURN && end > start && !is_found; step++) {
        int code = code_at(end++);
        if (code == AMBIGUOUS) {
          start = end;
          break;
        }
        interval = interval.append(ranks, code);
        is_found = end - start > parameters.min_seed_length && interval.count < parameters.third_round_occurrences;
      }
      if (is_found && interval.count > 0) add(start, end, interval);
      start = is_found ? end : start;
    }
  }

  // Runs all three rounds. Returns false if a base is so rare in the reference that bwa does not find the SMEMs. The
  // CPU reproduces that case.
  INLINE bool find() {
    BiInterval everywhere{0, 0, ranks.index.rows};
    u64 rarest = min(everywhere.prepend(ranks, 0).count, everywhere.prepend(ranks, 1).count);
    bool is_sound = find_smems(rarest);
    if (parameters.third_round_occurrences > 0) find_third_round();
    return is_sound && rarest > 0;
  }
};

KERNEL __launch_bounds__(MEM_THREADS)
    seed_reads(const __grid_constant__ FmIndex index, const __grid_constant__ MemLaunch launch, SeedSlots slots,
               KmerTable kmers, const int *min_filter_scores) {
  Ranks ranks = Ranks::load(index);
  u32 read = thread_index();
  // A thread without a read has one of no bases, because all take part in the turns.
  bool has_read = read < launch.count && !launch.times_out(read, Deadline::FOR_NEW_WORK);
  const MemParameters &parameters = launch.parameters;
  Span span = has_read ? launch.reads[read] : Span{0, 0};
  int length = span.length;
  u32 capacity = length / 6 + 8;
  Seeder seeder{launch, parameters, ranks, kmers, launch.codes + span.start, length, nullptr, capacity, 0};
  if (has_read) seeder.matches = launch.allocate<SeedMatch>(capacity);
  u8 failure = !seeder.find() ? FOR_CPU : seeder.matches ? 0 : CROWDED;
  if (!has_read) return;
  SeedMatch *matches = seeder.matches;
  launch.failures[read] = failure;
  if (failure || seeder.count == 0) return;

  sort_as_bwa(matches, seeder.count);
  u64 seeds = 0;
  int covered = 0, reach = 0;
  for (u32 number = 0; number < seeder.count; number++) {
    SeedMatch found = matches[number];
    seeds += min(found.count, u64(parameters.max_occurrences));
    if (found.count <= parameters.max_occurrences) continue;
    covered += max(0, found.end - max(found.start, reach));
    reach = max(reach, found.end);
  }
  // The B-tree needs slots for its first node, and a long read for its row of alignment scores.
  u64 wanted = seeds + 4 + (length > SHORT_READ ? length / 4 : 0);
  if (seeds > (launch.deadline.limit ? MOST_SEEDS_WITH_DEADLINE : MOST_SEEDS) || wanted > slots.capacity) {
    launch.failures[read] = FOR_CPU;
    return;
  }
  u64 first = atomicAdd(&launch.counters->slots, wanted), next = first;
  if (first + wanted <= slots.capacity) {
    for (u32 number = 0; number < seeder.count; number++) {
      SeedMatch found = matches[number];
      u64 taken = min(found.count, u64(parameters.max_occurrences)), stride = found.count > taken ? found.count / taken : 1;
      for (u64 last = next + taken; next < last; found.row += stride) slots.rows[next++] = found.row;
    }
    slots.states[read] = {
        matches, seeder.count, u32(first), u32(wanted), 0, float(covered) / float(length), min_filter_scores[read]};
    u32 number = 64 - __clzll(seeds);
    slots.listed[u64(number) * launch.count + atomicAdd(&launch.counters->classes[number], 1)] = read;
  } else {
    launch.failures[read] = CROWDED;
  }
  // The slots that have no seed get row 0, whose look-up takes no step.
  while (next < min(first + wanted, slots.capacity)) slots.rows[next++] = 0;
}

// As `locate_rows`, but a thread starts its next walk inside the same loop, because the walks' lengths vary widely.
KERNEL locate_seeds(const __grid_constant__ FmIndex index, Samples samples, u64 *rows, u64 count) {
  Ranks ranks = Ranks::load(index);
  u64 start = 0, row = 0, steps = 0;
  for (u64 slot = thread_index(); slot < count;) {
    if (steps == 0) row = start = rows[slot];
    bool is_lost = steps > 0 && row == start;
    if (is_lost || row == ranks.primary(0) || samples.holds(row)) {
      rows[slot] = is_lost ? ~0ull : steps + (row == ranks.primary(0) ? 0 : samples.position(row, index.rows - 1));
      slot += thread_count();
      steps = 0;
    } else {
      u32 symbol;
      row = ranks.previous_row(0, row, symbol);
      steps++;
    }
  }
}

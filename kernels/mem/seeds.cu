// A thread for each read finds its matches, and then a thread for each of their rows looks it up.
#include "fm/index.cuh"
#include "fm/samples.cuh"
#include "mem/slots.cuh"

// One thread would take too long to chain more. Its sort of the chains checks no deadline, so a watchdog allows fewer.
constexpr u64 MOST_SEEDS = 1 << 18, MOST_SEEDS_WITH_DEADLINE = 1 << 14;

// The rows of every word of one length.
struct WordTable {
  const ulonglong2 *rows;
  u64 length;
};

KERNEL list_words(const __grid_constant__ FmIndex index, WordTable words, u64 first, u64 end) {
  Ranks ranks = Ranks::load(index);
  u64 word = first + thread_index();
  if (word >= end) return;
  ulonglong2 rows{0, index.rows};
  for (u32 place = 0; place < words.length; place++) {
    u32 code = word >> (2 * place) & 3;
    rows = {ranks.step(0, rows.x, code), ranks.step(0, rows.y, code)};
  }
  const_cast<ulonglong2 *>(words.rows)[word] = rows;
}

struct Cursor {
  u64 row, opposite_row, count;

  INLINE Cursor flipped() const { return {opposite_row, row, count}; }

  INLINE Cursor prepend(const Ranks &ranks, int code) const {
    u64 low[4], high[4];
    ranks.step_all(0, row, low);
    ranks.step_all(0, row + count, high);
    Cursor next{0, opposite_row + count, 0};
#pragma unroll
    for (int symbol = 0; symbol < 4; symbol++) {
      next.opposite_row -= symbol <= code ? high[symbol] - low[symbol] : 0;
      next.row = symbol == code ? low[symbol] : next.row;
      next.count = symbol == code ? high[symbol] - low[symbol] : next.count;
    }
    return next;
  }

  INLINE Cursor append(const Ranks &ranks, int code) const { return flipped().prepend(ranks, 3 - code).flipped(); }
};

struct Seeder {
  const Launch &launch;
  const Rules &rules;
  const Ranks &ranks;
  const WordTable &words;
  const u8 *codes;
  int length;
  // Null once the arena is full or the time is up.
  Match *matches;
  u32 capacity, count;

  INLINE int code_at(int index) const { return u32(index) < u32(length) ? __ldg(codes + index) : AMBIGUOUS; }

  INLINE void add(int start, int end, Cursor cursor) {
    if (matches && count == capacity) {
      Match *larger = launch.allocate<Match>(capacity *= 4);
      for (u32 number = 0; larger && number < count; number++) larger[number] = matches[number];
      matches = larger;
    }
    if (matches) matches[count++] = {cursor.row, cursor.count, start, end};
  }

  // Gives the place after the word's last N or, if it has none, `start` and its cursor.
  INLINE int look_up(int start, Cursor &cursor) const {
    u32 word = 0, opposite = 0;
    int clear = start;
    for (int place = 0; place < int(words.length); place++) {
      int code = __ldg(codes + start + place);
      clear = code == AMBIGUOUS ? start + place + 1 : clear;
      word = word << 2 | (code & 3);
      opposite |= (~code & 3) << (2 * place);
    }
    ulonglong2 own = __ldg(words.rows + word), other = __ldg(words.rows + opposite);
    cursor = {own.x, other.x, min(own.y - own.x, other.y - other.x)};
    return clear;
  }

  // One loop goes both ways, so that the threads of a warp take their steps together.
  INLINE void find_maximal(u64 least, int last_start, int end) {
    while (end <= length) {
      if (launch.deadline.has_passed(Deadline::FOR_ALL_WORK)) {
        matches = nullptr;
        return;
      }
      Cursor cursor;
      int start = end - int(words.length), clear = look_up(start, cursor);
      bool is_rightwards = false;
      if (clear > start || cursor.count < least) {
        start = max(clear, start + 1);
      } else {
        for (;;) {
          int code = code_at(is_rightwards ? end : start - 1);
          Cursor longer{0, 0, 0};
          if (code != AMBIGUOUS)
            longer = (is_rightwards ? cursor.flipped() : cursor).prepend(ranks, is_rightwards ? 3 - code : code);
          if (longer.count >= least) {
            cursor = is_rightwards ? longer.flipped() : longer;
            is_rightwards ? end++ : start--;
          } else if (!is_rightwards && end - start >= rules.least_seed && start <= last_start) {
            is_rightwards = true;
          } else {
            break;
          }
        }
      }
      if (is_rightwards) add(start, end, cursor);
      if (start > last_start) return;
      end = is_rightwards ? end + 1 : start + rules.least_seed;
    }
  }

  INLINE void find_rare() {
    for (int start = 0; start + rules.least_seed < length;) {
      Cursor cursor;
      int clear = look_up(start, cursor), end = start + int(words.length);
      bool is_found = false;
      while (clear == start && !is_found && code_at(end) != AMBIGUOUS) {
        cursor = cursor.append(ranks, code_at(end++));
        is_found = end - start > rules.least_seed && cursor.count < rules.rare_occurrences;
      }
      if (is_found && cursor.count > 0) add(start, end, cursor);
      start = clear > start ? clear : is_found ? end : end + 1;
    }
  }

  // False where a base is so rare that bwa's search takes another turn, which is left to the CPU.
  INLINE bool find() {
    Cursor everywhere{0, 0, ranks.index.rows};
    u64 rarest = min(everywhere.prepend(ranks, 0).count, everywhere.prepend(ranks, 1).count);
    find_maximal(1, length, rules.least_seed);
    for (u32 number = 0, first_pass = count; matches && number < first_pass; number++) {
      Match found = matches[number];
      if (found.end - found.start < rules.reseed_length || found.count > rules.reseed_occurrences) continue;
      if (found.count >= rarest) return false;
      int middle = (found.start + found.end) / 2;
      find_maximal(found.count + 1, middle, max(rules.least_seed, middle + 1));
    }
    if (rules.rare_occurrences > 0) find_rare();
    return rarest > 0;
  }
};

KERNEL __launch_bounds__(MEM_THREADS)
    seed_reads(const __grid_constant__ FmIndex index, const __grid_constant__ Launch launch, Slots slots,
               WordTable words, const int *least_flanked_scores) {
  Ranks ranks = Ranks::load(index);
  u32 read = thread_index();
  if (read >= launch.count || launch.times_out(read, Deadline::FOR_NEW_WORK)) return;
  const Rules &rules = launch.rules;
  int length = launch.reads[read].length;
  u32 capacity = length / 6 + 8;
  Seeder seeder{
      launch,   rules, ranks, words, launch.codes + launch.reads[read].start, length, launch.allocate<Match>(capacity),
      capacity, 0};
  u8 failure = seeder.matches && !seeder.find() ? UNFIT : seeder.matches ? 0 : NO_ROOM;
  Match *matches = seeder.matches;
  launch.failures[read] = failure;
  if (failure || seeder.count == 0) return;

  sort_as_bwa(matches, seeder.count);
  u64 seeds = 0;
  int covered = 0, reach = 0;
  for (u32 number = 0; number < seeder.count; number++) {
    Match found = matches[number];
    seeds += min(found.count, u64(rules.most_occurrences));
    if (found.count <= rules.most_occurrences) continue;
    covered += max(0, found.end - max(found.start, reach));
    reach = max(reach, found.end);
  }
  // The tree needs a node to start with, and a long read its rows.
  u64 wanted = seeds + 4 + (length > SHORT_READ ? length / 4 : 0);
  if (seeds > (launch.deadline.limit ? MOST_SEEDS_WITH_DEADLINE : MOST_SEEDS) || wanted > slots.capacity) {
    launch.failures[read] = UNFIT;
    return;
  }
  u64 first = atomicAdd(&launch.counters->slots, wanted), next = first;
  if (first + wanted <= slots.capacity) {
    for (u32 number = 0; number < seeder.count; number++) {
      Match found = matches[number];
      u64 taken = min(found.count, u64(rules.most_occurrences)), stride = found.count > taken ? found.count / taken : 1;
      for (u64 last = next + taken; next < last; found.row += stride) slots.rows[next++] = found.row;
    }
    slots.states[read] = {
        matches, seeder.count, u32(first), u32(wanted), 0, float(covered) / float(length), least_flanked_scores[read]};
    u32 number = 64 - __clzll(seeds);
    slots.listed[u64(number) * launch.count + atomicAdd(&launch.counters->classes[number], 1)] = read;
  } else {
    launch.failures[read] = NO_ROOM;
  }
  // Row 0 needs no walk.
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

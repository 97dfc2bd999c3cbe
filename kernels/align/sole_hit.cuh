// Finishes a read without the search, if it can be shown to have exactly one hit. docs/search.md has the argument.
#pragma once
#include "align/types.cuh"
#include "fm/index.cuh"

namespace sole_hit {

// With more mismatches, the bound on the entries of bwa's stacks would be far over the default `-m`.
constexpr int MOST_MISMATCHES = 2;
// The most children of a node: an insertion, four deletions, and either four mismatches or three and the match.
constexpr u64 MOST_PUSHES = 9;

// The string of the reference that may be the sole hit. Each half of `offsets` is 0, or one more than the offset of a
// mismatch.
struct Candidate {
  Node node;
  u32 offsets;

  INLINE bool differs_at(u32 offset) const { return (offsets & 0xffff) == offset + 1 || offsets >> 16 == offset + 1; }
};

// Matches the read from its start. Where that fails and only one base of the reference can follow, it takes that base
// as a mismatch.
INLINE bool follow(const Ranks &ranks, const u8 *bases, int length, int most_mismatches, Candidate &candidate) {
  Node &node = candidate.node;
  candidate = {{0, ranks.index.rows, 0, {0}}, 0};
  for (int offset = 0; offset < length; offset++) {
    u32 symbol = complement(bases[offset]);
    Ranks::Narrowed next = ranks.narrow(0, node.low, node.high, symbol);
    if (!(next.present >> symbol & 1)) {
      if (__popc(next.present) != 1 || node.edits.mismatches() >= most_mismatches) return false;
      next = ranks.narrow(0, node.low, node.high, __ffs(next.present) - 1);
      node.edits.bits += Edits::MISMATCH;
      candidate.offsets = candidate.offsets << 16 | (offset + 1);
    }
    node.low = next.low;
    node.high = next.high;
  }
  return true;
}

// Upper bounds on the numbers of strings with no, one and two mismatches against the read so far.
struct Strings {
  u32 none, one, two;

  INLINE Strings extended(bool is_base) const {
    return is_base ? Strings{none, one + 3 * none, two + 3 * one} : Strings{0, 4 * none, 4 * one};
  }

  INLINE u32 within(int mismatches) const { return none + (mismatches > 0 ? one : 0) + (mismatches > 1 ? two : 0); }
};

// Whether the read can be cut into so many `pieces` that occur nowhere but in the candidate, and `-m` cannot stop bwa
// before it finds the hit.
INLINE bool is_alone(const Ranks &ranks, const SearchRules &rules, const u8 *bases, int length,
                     const Candidate &candidate, int pieces) {
  u64 occurrences = candidate.node.high - candidate.node.low, explained = occurrences;
  u64 low = 0, high = ranks.index.rows, nodes = length;
  // The other strings that bwa could walk, and those of them that match the current piece.
  Strings others = {1, 0, 0}, matching = others;
  for (int offset = 0; offset < length && pieces > 0; offset++) {
    nodes += others.within(candidate.node.edits.mismatches());
    if (1 + MOST_PUSHES * nodes > u64(max(rules.max_entries, 0))) return false;
    u32 symbol = complement(bases[offset]);
    others = others.extended(symbol < 4);
    if (symbol < 4) {
      low = ranks.step(0, low, symbol);
      high = ranks.step(0, high, symbol);
    } else {
      low = high;
      matching = {};
    }
    if (candidate.differs_at(offset)) explained = 0;
    if (high - low == explained) {
      matching = others = {others.none - matching.none, others.one - matching.one, others.two - matching.two};
      low = 0;
      high = ranks.index.rows;
      explained = occurrences;
      pieces--;
    }
  }
  return pieces == 0;
}

// Whether bwa's search of a `bwa` index would end with `hit` and no other.
INLINE bool find(const Ranks &ranks, const SearchRules &rules, const u8 *bases, ReadTask task, Node &hit) {
  if (rules.roots != 1 || rules.exhaustive || rules.mismatch_penalty == 0) return false;
  int most = min(MOST_MISMATCHES, int(task.max_diff));
  if (task.length > rules.seed_length) most = min(most, rules.seed_differences);
  // A gap must score more than the hit and a mismatch, which is where bwa stops.
  if (rules.max_opens > 0) most = min(most, (rules.open_penalty - 1) / rules.mismatch_penalty - 1);
  Candidate candidate;
  if (most < 0 || !follow(ranks, bases, task.length, most, candidate)) return false;
  hit = candidate.node;
  return is_alone(ranks, rules, bases, task.length, candidate, min(hit.edits.mismatches() + 1, int(task.max_diff)) + 1);
}

}  // namespace sole_hit

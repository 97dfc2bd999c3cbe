// What the search kernels share with each other and with src/align/kernels.rs.
#pragma once
#include "common.cuh"

// See `SearchRules` in src/align/rules.rs.
struct SearchRules {
  int mismatch_penalty, open_penalty, extension_penalty;
  int end_skip, deletion_occurrences, max_entries, max_opens, max_extensions;
  int seed_differences, seed_length, max_best;
  int extensions_are_differences, log_gaps, exhaustive, roots, padding;
};

// Codes from 4 on are ambiguous.
INLINE u32 complement(u32 base) { return base < 4 ? 3 - base : 4; }

struct ReadTask {
  u32 bases;   // where the read starts
  u32 widths;  // where its widths start, for the first root
  u16 length, max_diff;
};

// The bounds at one position; see src/align/bounds.rs. The low 40 bits are the width, the next 8 are the lower bound D,
// and the top 16 are the top of the position's `Guide`.
struct PackedWidth {
  u64 bits;

  static constexpr u64 OCCURRENCES = (1ull << 40) - 1;

  INLINE u64 occurrences() const { return bits & OCCURRENCES; }
  INLINE u32 bound() const { return bits >> 40 & 255; }
  INLINE PackedWidth with(u64 occurrences, u64 bound) const { return {bits >> 48 << 48 | bound << 40 | occurrences}; }
};

// All that the search needs at one position, in a word of shared memory; see `Guide` in src/align/bounds.rs.
struct Guide {
  u32 bits;

  static constexpr u32 SYMBOL_SHIFT = 24, SAME_WIDTH = 1 << 27, SEED_SAME_WIDTH = 1 << 28;

  INLINE int bound() const { return bits & 255; }
  INLINE int spare_needed() const { return bits >> 8 & 255; }
  INLINE int seed_spare_needed() const { return bits >> 16 & 255; }
  INLINE u32 symbol() const { return bits >> SYMBOL_SHIFT & 7; }
};

// A node's counts of mismatches, gap opens, gap extensions and inserted bases, with its root and how it was made.
struct Edits {
  u32 bits;

  static constexpr u32 MISMATCH = 1, OPEN = 1 << 8, EXTENSION = 1 << 14, INSERTED = 1 << 20;
  static constexpr u32 IN_INSERTION = 1 << 27, IN_DELETION = 1 << 28, IN_GAP = IN_INSERTION | IN_DELETION;
  static constexpr u32 ROOT = 1 << 29, AFTER_DIFFERENCE = 1 << 30;

  INLINE int mismatches() const { return bits & 255; }
  INLINE int opens() const { return bits >> 8 & 63; }
  INLINE int extensions() const { return bits >> 14 & 63; }
  INLINE u32 root() const { return bits >> 29 & 1; }
  INLINE bool in_gap() const { return bits & IN_GAP; }
  INLINE Edits matched() const { return {bits & ~(IN_GAP | AFTER_DIFFERENCE)}; }
  INLINE Edits plus(u32 difference) const { return {matched().bits + difference + AFTER_DIFFERENCE}; }

  INLINE int differences(const SearchRules &rules) const {
    return mismatches() + opens() + (rules.extensions_are_differences ? extensions() : 0);
  }
};

// A node of the search tree: a half-open interval of rows and the length of read still to match.
struct Node {
  u64 low, high;
  int remaining;
  Edits edits;

  INLINE uint4 packed() const {
    return make_uint4(low, high, u32(low >> 32) | u32(high >> 32) << 8 | remaining << 16, edits.bits);
  }

  INLINE static Node unpack(uint4 entry) {
    return {u64(entry.z & 255) << 32 | entry.x, u64(entry.z >> 8 & 255) << 32 | entry.y, int(entry.z >> 16), {entry.w}};
  }
};

enum Status : u32 {
  PENDING,
  FINISHED,
  CUT_SHORT,
  OUT_OF_PAGES,
  TOO_MANY_HITS,
  RULED_OUT,
  OUT_OF_TIME,
  SOLE_HIT,
  TOO_HEAVY,
  // These two make a warp start again, and never reach the host.
  GUESSED_TOO_LOW,
  COUNT_IN_DOUBT,
};

struct ReadOutcome {
  u32 status, first_hit, hits;
};

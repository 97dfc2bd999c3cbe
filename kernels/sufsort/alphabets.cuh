// The alphabets of src/sufsort/alphabet.rs, which explains each constant. A test compares the two.
#pragma once
#include "common.cuh"

struct Dna {
  static constexpr u32 BITS = 2, CODE_BITS = 2, BUCKET_SYMBOLS = 6;
  static constexpr bool HAS_END_MARKERS = false;
  // Only the first half of a text that is its own reverse complement is on the GPU.
  static constexpr bool CAN_BE_MIRRORED = true;
};

struct DnaSet {
  static constexpr u32 BITS = 4, CODE_BITS = 3, BUCKET_SYMBOLS = 6;
  static constexpr bool HAS_END_MARKERS = true;
  static constexpr bool CAN_BE_MIRRORED = false;
};

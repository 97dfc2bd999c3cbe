// The keys that break ties between suffixes, and the ranks of the difference cover's sample.
// The host side is src/sufsort/gpu/workspace.rs; docs/sorting.md explains the scheme.
#include "sufsort/pivots.cuh"

KERNEL pivot_keys_dna(TextView text, Cover cover, Ties ties, Pivoting pivoting, u64 *keys, u64 *items, u64 *tallies) {
  pivot_keys(PackedText<Dna>{text}, cover, ties, pivoting, keys, items, tallies);
}

KERNEL pivot_keys_dna_set(TextView text, Cover cover, Ties ties, Pivoting pivoting, u64 *keys, u64 *items, u64 *tallies) {
  pivot_keys(PackedText<DnaSet>{text}, cover, ties, pivoting, keys, items, tallies);
}

// The order within a group shows in the output only if its members follow different symbols, or if it
// holds the primary row or a sampled one. `first_row` is the block's.
KERNEL mark_significant_groups(Ties ties, u64 first_row, u64 interval, u64 code_mask, u8 *significant) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u64 item = ties.items[index], group = ties.groups[index];
  bool mixed = index > 0 && ties.groups[index - 1] == group &&
               preceding_symbol_of(ties.items[index - 1], code_mask) != preceding_symbol_of(item, code_mask);
  if (mixed || position_of(item) == 0 || ((first_row + ties.rows[index]) & (interval - 1)) == 0) significant[group] = 1;
}

// Keys, already in order, that keep the significant groups tied and settle the others as they stand.
KERNEL significance_keys(Ties ties, const u8 *significant, u64 *keys, u64 *items) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u32 group = ties.groups[index];
  keys[index] = significant[group] ? ties.group_starts[group] : index;
  items[index] = ties.items[index];
}

// Prefix doubling: keys a tied sample by the rank of the sample `stride` places later. Samples with
// none that far on sort first, the shortest first.
KERNEL doubling_keys(Cover cover, Ties ties, u64 stride, u64 rank_bits, u64 *keys, u64 *items) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u64 item = ties.items[index], sample = cover.sample_index(position_of(item));
  u64 next = sample + stride < cover.samples ? cover.samples + cover.ranks[sample + stride]
                                             : cover.samples - 1 - sample;
  keys[index] = u64(ties.groups[index]) << rank_bits | next;
  items[index] = item;
}

// A tied sample's rank is the first row of its group.
KERNEL rank_tied(Cover cover, Ties ties) {
  u64 index = thread_index();
  if (index >= ties.count) return;
  u32 row = ties.rows[ties.group_starts[ties.groups[index]]];
  cover.ranks[cover.sample_index(position_of(ties.items[index]))] = row;
}

// Ranks the samples in `rows` (null: all rows) that are no longer tied. Rows that are still tied hold all ones.
KERNEL rank_settled(Cover cover, const u64 *order, const u32 *rows, u64 count) {
  u64 index = thread_index();
  if (index >= count) return;
  u32 row = rows ? rows[index] : u32(index);
  if (order[row] != ~0ull) cover.ranks[cover.sample_index(position_of(order[row]))] = row;
}

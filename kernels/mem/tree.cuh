// bwa's B-tree of a read's chains, by one thread; see src/mem/tree.rs.
#pragma once
#include "mem/types.cuh"

constexpr int KEYS = 9, HALF = KEYS / 2;
constexpr u32 NONE = 0xffffffffu;

// A node of the B-tree. A key has a chain's position in its upper bits and its number in the lower. Unused keys are all
// ones, so that a search can compare all of them.
struct __align__(16) TreeNode {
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
  TreeNode *nodes;
  u32 count, root;

  // Adds a root. Unless it is the first node, the old root is its only child.
  INLINE void add_root() {
    nodes[count].truncate(0);
    nodes[count].is_inner = count > 0;
    nodes[count].children[0] = root;
    root = count++;
  }

  INLINE u32 at_or_before(i64 position) const {
    u32 found = NONE;
    for (const TreeNode *node = nodes + root;;) {
      bool is_equal;
      int place = node->search(position, is_equal);
      if (place > 0) found = TreeNode::chain_of(node->keys[place - 1]);
      if (is_equal || !node->is_inner) return found;
      node = nodes + node->children[place];
    }
  }

  INLINE void split_child(TreeNode &parent, int place) {
    TreeNode &lower = nodes[parent.children[place]], &upper = nodes[count];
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
    for (TreeNode *node = nodes + root;;) {
      bool is_equal;
      int place = node->search(position, is_equal);
      if (!node->is_inner) return node->insert(place, u64(position) << TreeNode::NUMBER_BITS | chain, 0);
      if (nodes[node->children[place]].length == KEYS) {
        split_child(*node, place);
        place += position > TreeNode::position_of(node->keys[place]);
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
      for (int place = 0; place < nodes[next].length; place++) visit(TreeNode::chain_of(nodes[next].keys[place]));
      while (depth > 0 && path[depth - 1].place == nodes[path[depth - 1].node].length) depth--;
      if (depth == 0) return;
      Step &step = path[depth - 1];
      visit(TreeNode::chain_of(nodes[step.node].keys[step.place++]));
      next = nodes[step.node].children[step.place];
    }
  }
};

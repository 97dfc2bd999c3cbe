//! A B-tree of chains, keyed by their positions on the reference.
//!
//! If several chains start at one position, the shape of bwa's B-tree decides which of them a seed is compared with,
//! and in what order they come out. So this tree has the same node size and splits its nodes at the same moments.

const KEYS: usize = 9;
const HALF: usize = KEYS / 2;

#[derive(Clone, Copy, Default)]
struct TreeNode {
    length: usize,
    is_inner: bool,
    positions: [i64; KEYS],
    chains: [u32; KEYS],
    children: [u32; KEYS + 1],
}

impl TreeNode {
    /// The number of keys below `position`, and whether the next is equal to it.
    #[inline(always)]
    fn search(&self, position: i64) -> (usize, bool) {
        let keys = &self.positions[..self.length];
        let below = keys.iter().filter(|&&key| key < position).count();
        (below, keys.get(below) == Some(&position))
    }

    /// Inserts a key at `place`, with `child` as the subtree to its right.
    fn insert(&mut self, place: usize, position: i64, chain: u32, child: u32) {
        for index in (place..self.length).rev() {
            self.positions[index + 1] = self.positions[index];
            self.chains[index + 1] = self.chains[index];
            self.children[index + 2] = self.children[index + 1];
        }
        self.positions[place] = position;
        self.chains[place] = chain;
        self.children[place + 1] = child;
        self.length += 1;
    }
}

/// `clear` must be called before the first use.
#[derive(Default)]
pub struct ChainTree {
    nodes: Vec<TreeNode>,
    root: usize,
}

impl ChainTree {
    /// Every node but the root is at least half full.
    pub const BYTES_PER_CHAIN: usize = size_of::<TreeNode>() / HALF;

    pub fn clear(&mut self) {
        self.nodes.clear();
        self.nodes.push(TreeNode::default());
        self.root = 0;
    }

    /// The chain that a seed at `position` may join: one with the greatest position that is not after it.
    pub fn at_or_before(&self, position: i64) -> Option<u32> {
        let mut node = &self.nodes[self.root];
        let mut found = None;
        loop {
            let (below, is_equal) = node.search(position);
            found = (below + usize::from(is_equal)).checked_sub(1).map(|place| node.chains[place]).or(found);
            if is_equal || !node.is_inner {
                return found;
            }
            node = &self.nodes[node.children[below] as usize];
        }
    }

    fn split_child(&mut self, parent: usize, place: usize) {
        let child = self.nodes[parent].children[place] as usize;
        self.nodes[child].length = HALF;
        let lower = self.nodes[child];
        let mut upper = lower;
        upper.positions.copy_within(HALF + 1.., 0);
        upper.chains.copy_within(HALF + 1.., 0);
        upper.children.copy_within(HALF + 1.., 0);
        let number = self.nodes.len() as u32;
        self.nodes.push(upper);
        self.nodes[parent].insert(place, lower.positions[HALF], lower.chains[HALF], number);
    }

    pub fn insert(&mut self, position: i64, chain: u32) {
        if self.nodes[self.root].length == KEYS {
            self.nodes.push(TreeNode { is_inner: true, children: [self.root as u32; KEYS + 1], ..TreeNode::default() });
            self.root = self.nodes.len() - 1;
            self.split_child(self.root, 0);
        }
        let mut node = self.root;
        loop {
            let (below, is_equal) = self.nodes[node].search(position);
            let mut place = below + usize::from(is_equal);
            if !self.nodes[node].is_inner {
                return self.nodes[node].insert(place, position, chain, 0);
            }
            if self.nodes[self.nodes[node].children[place] as usize].length == KEYS {
                self.split_child(node, place);
                place += usize::from(position > self.nodes[node].positions[place]);
            }
            node = self.nodes[node].children[place] as usize;
        }
    }

    fn visit_from(&self, node: &TreeNode, visit: &mut impl FnMut(u32)) {
        for place in 0..=node.length {
            if node.is_inner {
                self.visit_from(&self.nodes[node.children[place] as usize], visit);
            }
            if place < node.length {
                visit(node.chains[place]);
            }
        }
    }

    pub fn visit_in_order(&self, mut visit: impl FnMut(u32)) {
        self.visit_from(&self.nodes[self.root], &mut visit);
    }
}

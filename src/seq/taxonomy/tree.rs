//! Reads nodes.dmp and names.dmp.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;

use crate::machine::Machine;
use crate::seq::lines::{LineParser, LineRole, TextLine, read_data_lines, whole_number};
use crate::seq::names::NumberedNames;
use crate::support::declined::declined;
use crate::support::quote;

#[derive(Clone, Copy)]
pub struct Taxon {
    pub id: u64,
    /// Its parent's index among the taxa. A root is its own parent.
    pub parent: u32,
    /// Its number in `TaxonomyTree::ranks`.
    pub rank: u32,
}

/// Every taxon of nodes.dmp.
pub struct TaxonomyTree {
    pub name: String,
    /// By rising id. The way up from each ends at a root.
    pub taxa: Vec<Taxon>,
    pub ranks: NumberedNames,
}

/// The first `N` fields of a line, which bars separate.
fn fields<const N: usize>(line: &[u8]) -> [&[u8]; N] {
    let mut fields = line.split(|&byte| byte == b'|').map(<[u8]>::trim_ascii);
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

fn join_words(text: &[u8], joint: u8) -> Vec<u8> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&joint)
}

struct NodeParser {
    /// Each taxon, with its parent's id.
    nodes: Vec<(Taxon, u64)>,
    ranks: NumberedNames,
}

impl LineParser for NodeParser {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let [id, parent, rank] = fields(line.text);
        let (Some(id), Some(parent)) = (whole_number(id), whole_number(parent)) else {
            bail!("{} is not a taxon, its parent and its rank, with bars between; give nodes.dmp", quote(line.text));
        };
        ensure!(
            line.has_line_break || line.text.ends_with(b"|") || line.text.split(|&byte| byte == b'|').count() > 3,
            "the file ends inside this line; copy or download it again"
        );
        self.nodes.push((Taxon { id, parent: 0, rank: self.ranks.number(&join_words(rank, b' '))? }, parent));
        Ok(())
    }

    /// The list doubles as it grows, and is copied to be sorted.
    fn bytes(&self) -> u64 {
        3 * size_of_val(&self.nodes[..]) as u64 + self.ranks.list.text_bytes()
    }
}

impl TaxonomyTree {
    pub fn read(path: &Path, machine: &Machine) -> Result<TaxonomyTree> {
        let mut parser = NodeParser { nodes: Vec::new(), ranks: NumberedNames::new()? };
        let name = read_data_lines(path, machine, |_| LineRole::Data, &mut parser)?;
        let NodeParser { mut nodes, mut ranks } = parser;
        ensure!(!nodes.is_empty(), "{name} has no taxon; give nodes.dmp");
        // Some taxonomies give their root the parent 0, which has no line.
        if nodes.iter().any(|node| node.1 == 0) {
            nodes.push((Taxon { id: 0, parent: 0, rank: ranks.number(b"no rank")? }, 0));
        }
        // Of two lines for one taxon, the first counts.
        nodes.par_sort_by_key(|node| node.0.id);
        nodes.dedup_by_key(|node| node.0.id);
        let with_parent = |&(taxon, parent): &(Taxon, u64)| {
            let index = nodes.binary_search_by_key(&parent, |node| node.0.id).ok().with_context(|| {
                format!("{name}: {parent}, the parent of taxon {}, has no line; give the whole nodes.dmp", taxon.id)
            })?;
            Ok(Taxon { parent: index as u32, ..taxon })
        };
        let taxa = nodes.iter().map(with_parent).collect::<Result<_>>().map_err(declined)?;
        let tree = TaxonomyTree { name, taxa, ranks };
        tree.check_for_cycles().map(|()| tree)
    }

    fn check_for_cycles(&self) -> Result<()> {
        // Each taxon is marked by the first walk that reaches it.
        let mut walks = vec![None; self.taxa.len()];
        for start in 0..self.taxa.len() as u32 {
            let mut index = start;
            while walks[index as usize].is_none() {
                walks[index as usize] = Some(start);
                index = self.parent(index);
            }
            if walks[index as usize] == Some(start) && self.parent(index) != index {
                let id = self.taxa[index as usize].id;
                return Err(anyhow!("{}: taxon {id} is its own ancestor; mend its parent", self.name));
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        size_of_val(&self.taxa[..]) as u64
    }

    pub fn index_of(&self, id: u64) -> Option<u32> {
        self.taxa.binary_search_by_key(&id, |taxon| taxon.id).ok().map(|index| index as u32)
    }

    pub fn parent(&self, index: u32) -> u32 {
        self.taxa[index as usize].parent
    }

    /// The taxon and its ancestors, up to its root.
    pub fn lineage(&self, index: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(index), |&index| Some(self.parent(index)).filter(|&parent| parent != index))
    }

    /// Their lowest common ancestor, if they have one root.
    pub fn common_ancestor(&self, left: u32, right: u32) -> Option<u32> {
        let [left_depth, right_depth] = [left, right].map(|index| self.lineage(index).count());
        let depth = left_depth.min(right_depth);
        let mut pairs = self.lineage(left).skip(left_depth - depth).zip(self.lineage(right).skip(right_depth - depth));
        pairs.find(|pair| pair.0 == pair.1).map(|pair| pair.0)
    }
}

struct NameParser<'a> {
    ids: &'a [u64],
    names: Vec<Vec<u8>>,
    bytes: u64,
}

impl LineParser for NameParser<'_> {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        if memchr::memmem::find(line.text, b"scientific name").is_none() {
            return Ok(());
        }
        let [id, name] = fields(line.text);
        let id = whole_number(id).filter(|_| !name.is_empty()).with_context(|| {
            format!("{} is not a taxon and its name, with a bar between; give names.dmp", quote(line.text))
        })?;
        if let Ok(index) = self.ids.binary_search(&id) {
            self.names[index] = join_words(name, b'_');
            self.bytes += name.len() as u64;
        }
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.bytes + size_of_val(&self.names[..]) as u64
    }
}

/// The name of each of the ascending `ids`, with its words joined by `_`. It is empty if names.dmp has none.
pub fn read_scientific_names(path: &Path, ids: &[u64], machine: &Machine) -> Result<Vec<Vec<u8>>> {
    let mut parser = NameParser { ids, names: vec![Vec::new(); ids.len()], bytes: 0 };
    let name = read_data_lines(path, machine, |_| LineRole::Data, &mut parser)?;
    let nameless = parser.names.iter().zip(ids).filter(|(name, id)| name.is_empty() && **id > 0).count();
    ensure!(
        parser.bytes > 0,
        declined(anyhow!("{name} has no scientific name for any of the taxa; give the names.dmp of this tree"))
    );
    if nameless > 0 {
        machine.monitor.warn(format_args!("{name} has no scientific name for {nameless} of {} taxa", ids.len()));
    }
    Ok(parser.names)
}

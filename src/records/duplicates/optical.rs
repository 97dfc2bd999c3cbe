//! Finds optical duplicates: those that lie so near a better read of their set on the flow cell that both come from one cluster.

use std::cmp::Reverse;

use anyhow::Result;
use bytemuck::{Pod, Zeroable, pod_read_unaligned};
use rustc_hash::FxHashMap;

use super::batch::{Neighbourhood, Verdicts};
use super::held_blocks::HeldBlocks;
use super::passes::{KeyShare, in_passes};

/// A cluster's place on the flow cell, from an Illumina read name.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    /// All of the name that comes before the coordinates.
    tile: &'a [u8],
    x: i64,
    y: i64,
}

fn leading_number(text: &[u8]) -> Option<i64> {
    let sign = usize::from(matches!(text.first()?, b'+' | b'-'));
    let digits = text[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    std::str::from_utf8(&text[..sign + digits]).ok()?.parse().ok()
}

impl<'a> Location<'a> {
    /// Reads the forms of name that `samtools markdup` reads.
    pub fn of(name: &'a [u8]) -> Option<Location<'a>> {
        let after_colon = |number: usize| memchr::memchr_iter(b':', name).nth(number - 1).map(|colon| colon + 1);
        let colons_before = match memchr::memchr_iter(b':', name).count() {
            3 => 2,
            4 => 3,
            6 | 7 => 5,
            _ => return None,
        };
        let (tile, x) = name.split_at(after_colon(colons_before)?);
        Some(Location { tile, x: leading_number(x)?, y: leading_number(&name[after_colon(colons_before + 1)?..])? })
    }

    pub fn is_near(&self, other: &Location, distance: u32) -> bool {
        self.tile == other.tile && self.x.abs_diff(other.x).max(self.y.abs_diff(other.y)) <= distance.into()
    }
}

/// A read in a set of duplicates. In the list, its name follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SetMember {
    /// The same for all members of one set.
    pub set: [u64; 4],
    pub number: u64,
    /// A higher rank is better, then a higher score, and then an earlier name.
    pub score: u32,
    pub rank: u16,
    pub name_length: u16,
}

impl SetMember {
    fn merit<'a>(&self, name: &'a [u8]) -> impl Ord + use<'a> {
        (self.rank, self.score, Reverse(name), Reverse(self.number))
    }
}

/// A square of one tile, for the members of one set. Any two reads in it are near each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GridCell<Tile> {
    set: [u64; 4],
    tile: Tile,
    column: i64,
    row: i64,
}

/// The best member in a cell.
struct CellLeader {
    member: SetMember,
    name: Box<[u8]>,
    x: i64,
    y: i64,
}

/// The members of all sets of duplicates in a neighbourhood.
pub struct SetMembers {
    blocks: HeldBlocks,
    filling: Vec<u8>,
    block_bytes: usize,
    table_bytes: usize,
    distance: u32,
}

impl SetMembers {
    pub fn new(records: &Neighbourhood, distance: u32) -> SetMembers {
        let (blocks, block_bytes) = records.new_list();
        SetMembers { blocks, filling: Vec::new(), block_bytes, table_bytes: records.table_bytes, distance }
    }

    /// It does no harm to add a member twice.
    pub fn push(&mut self, member: SetMember, name: &[u8]) -> Result<()> {
        if self.filling.len() + size_of::<SetMember>() + name.len() > self.block_bytes {
            self.blocks.push_back(std::mem::replace(&mut self.filling, Vec::with_capacity(self.block_bytes)))?;
        }
        self.filling.extend_from_slice(bytemuck::bytes_of(&member));
        self.filling.extend_from_slice(name);
        Ok(())
    }

    /// Calls `visit` on each member with a location, for as long as it returns true. Tells whether it always did.
    fn all(&self, visit: &mut dyn FnMut(&SetMember, &[u8], Location) -> bool) -> Result<bool> {
        let mut visit_block = |mut bytes: &[u8]| {
            while let Some(member) = bytes.split_off(..size_of::<SetMember>()).map(pod_read_unaligned::<SetMember>) {
                let name = bytes.split_off(..member.name_length.into()).expect("the name follows its member");
                if Location::of(name).is_some_and(|location| !visit(&member, name, location)) {
                    return false;
                }
            }
            true
        };
        for index in 0..self.blocks.len() {
            if !visit_block(&self.blocks.load(index)?) {
                return Ok(false);
            }
        }
        Ok(visit_block(&self.filling))
    }

    fn cell_of<'a>(&self, member: &SetMember, location: Location<'a>) -> GridCell<&'a [u8]> {
        let [column, row] = [location.x, location.y].map(|own| own.div_euclid(i64::from(self.distance) + 1));
        GridCell { set: member.set, tile: location.tile, column, row }
    }

    /// In each cell all members but the best are optical. The best is too if a better one in a cell around it is near.
    fn judge_cells(&self, share: &KeyShare, verdicts: &mut Verdicts) -> Result<bool> {
        let mut tiles = FxHashMap::<Box<[u8]>, usize>::default();
        let mut leaders = FxHashMap::<GridCell<usize>, CellLeader>::default();
        let mut name_bytes = 0;
        let fits = self.all(&mut |member, name, Location { tile, x, y }| {
            let cell = self.cell_of(member, Location { tile, x, y });
            if !share.has(&cell) {
                return true;
            }
            let next_tile = tiles.len();
            let tile = tiles.get(tile).copied().unwrap_or_else(|| {
                name_bytes += size_of::<(Box<[u8]>, usize)>() + tile.len();
                *tiles.entry(tile.into()).or_insert(next_tile)
            });
            let cell = GridCell { set: cell.set, tile, column: cell.column, row: cell.row };
            if leaders.get(&cell).is_none_or(|best| member.merit(name) > best.member.merit(&best.name)) {
                name_bytes += name.len();
                let replaced = leaders.insert(cell, CellLeader { member: *member, name: name.into(), x, y });
                name_bytes -= replaced.map_or(0, |leader| leader.name.len());
            }
            share.fits::<(GridCell<usize>, CellLeader)>(leaders.len(), name_bytes)
        })?;
        if !fits {
            return Ok(false);
        }
        self.all(&mut |member, name, location| {
            let Some(&tile) = tiles.get(location.tile) else { return true };
            let GridCell { set, column, row, .. } = self.cell_of(member, location);
            for (right, down) in (-1..=1).flat_map(|right| (-1..=1).map(move |down| (right, down))) {
                let Some(best) = leaders.get(&GridCell { set, tile, column: column + right, row: row + down }) else {
                    continue;
                };
                if (right, down) == (0, 0) && best.member.number != member.number {
                    verdicts.make_optical(member.number);
                } else if location.is_near(&Location { x: best.x, y: best.y, ..location }, self.distance)
                    && member.merit(name) > best.member.merit(&best.name)
                {
                    verdicts.make_optical(best.member.number);
                }
            }
            true
        })
    }

    /// Calls each duplicate optical that is near a better member of its set.
    pub fn judge(self, verdicts: &mut Verdicts) -> Result<()> {
        in_passes(self.table_bytes, |share| self.judge_cells(share, verdicts))
    }
}

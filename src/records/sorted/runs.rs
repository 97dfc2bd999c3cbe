//! A stable sort of any number of entries: sorted runs, of which all but the last are spilled, and their merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::spill::{Spill, Spilled};
use crate::records::entry::{Entry, entries};
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, ahead, generate, map_on_cores};
use crate::support::prefetch;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The memory of a run. One is spilled while the next is filled.
    pub run: usize,
    /// A merge holds a piece of each of its runs.
    pub piece: usize,
    pub runs_in_merge: usize,
    /// That of the pieces that come out.
    pub sorted_piece: usize,
}

/// An entry's key, and where it is in its run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Handle {
    key: u64,
    block: usize,
    offset: u32,
    bytes: u32,
}

#[derive(Default)]
struct Run {
    blocks: Vec<Vec<u8>>,
    handles: Vec<Handle>,
    block_bytes: usize,
}

impl Run {
    fn gather(&self, range: Range<usize>) -> Vec<u8> {
        let handles = &self.handles[range];
        let bytes_of = |handle: &Handle| &self.blocks[handle.block][handle.offset as usize..][..handle.bytes as usize];
        let mut piece = Vec::with_capacity(handles.iter().map(|handle| handle.bytes as usize).sum());
        for (index, handle) in handles.iter().enumerate() {
            let later = handles.get(index + 4).map_or(&[][..], bytes_of);
            later.iter().step_by(64).take(8).for_each(|byte| prefetch(byte));
            piece.extend_from_slice(bytes_of(handle));
        }
        piece
    }

    fn into_pieces(mut self, piece_bytes: usize, monitor: &Monitor) -> Vec<Piece> {
        monitor.time(Stage::SortRecords, || self.handles.par_sort_unstable());
        let run = Arc::new(self);
        let mut pieces = Vec::new();
        let mut start = 0;
        let mut bytes = 0;
        for (end, handle) in (1..).zip(&run.handles) {
            bytes += handle.bytes as usize;
            if bytes >= piece_bytes || end == run.handles.len() {
                pieces.push(Piece {
                    first_key: run.handles[start].key,
                    home: Home::Memory(Arc::clone(&run), start..end),
                });
                start = end;
                bytes = 0;
            }
        }
        pieces
    }
}

enum Home {
    Memory(Arc<Run>, Range<usize>),
    File(Spilled),
}

/// Some consecutive entries of a sorted run.
struct Piece {
    first_key: u64,
    home: Home,
}

impl Piece {
    fn load(self) -> Result<Vec<u8>> {
        match self.home {
            Home::Memory(run, range) => Ok(run.gather(range)),
            Home::File(spilled) => spilled.load(),
        }
    }

    fn spilled(bytes: &[u8], spill: &Arc<Spill>) -> Result<Piece> {
        Ok(Piece { first_key: Entry::first_of(bytes).key(), home: Home::File(spill.store(bytes)?) })
    }
}

/// What is left of a piece, which sorts by its next key and then by its place among all pieces.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    order: (u64, usize),
    offset: usize,
    bytes: Vec<u8>,
}

/// Pieces are needed in the order of their first keys, so all cores can load them ahead.
fn merge(runs: Vec<Vec<Piece>>, piece_bytes: usize) -> TryIter<Vec<u8>> {
    let mut pieces: Vec<_> = runs.into_iter().flatten().enumerate().collect();
    pieces.sort_by_key(|(_, piece)| piece.first_key);
    let mut loaded = map_on_cores(Box::new(pieces.into_iter().map(Ok)), |(number, piece)| {
        Ok(Cursor { order: (piece.first_key, number), offset: 0, bytes: piece.load()? })
    });
    let mut open = BinaryHeap::<Reverse<Cursor>>::new();
    let mut next: Option<Cursor> = None;
    let merged = generate(move || {
        let mut merged = Vec::with_capacity(piece_bytes + piece_bytes / 16);
        while merged.len() < piece_bytes {
            if next.is_none() {
                next = loaded.next().transpose()?;
            }
            if let Some(due) = next.take_if(|next| open.peek().is_none_or(|least| next.order < least.0.order)) {
                open.push(Reverse(due));
                continue;
            }
            let Some(mut least) = open.peek_mut() else { break };
            let Cursor { order, offset, bytes } = &mut least.0;
            let entry = Entry::first_of(&bytes[*offset..]);
            merged.extend_from_slice(entry.bytes);
            *offset += entry.bytes.len();
            match *offset < bytes.len() {
                true => order.0 = Entry::first_of(&bytes[*offset..]).key(),
                false => drop(PeekMut::pop(least)),
            }
        }
        Ok(Some(merged).filter(|merged| !merged.is_empty()))
    });
    ahead(merged, 1)
}

pub struct RunSorter {
    sizes: Sizes,
    spill: Arc<Spill>,
    filling: Run,
    spilling: Option<TryIter<Vec<Piece>>>,
    spilled: Vec<Vec<Piece>>,
    pub entries: u64,
    monitor: Arc<Monitor>,
}

impl RunSorter {
    pub fn new(sizes: Sizes, spill: Arc<Spill>, monitor: Arc<Monitor>) -> RunSorter {
        monitor.add(Count::Spills, 0);
        RunSorter { sizes, spill, filling: Run::default(), spilling: None, spilled: Vec::new(), entries: 0, monitor }
    }

    pub fn push(&mut self, block: Vec<u8>) -> Result<()> {
        // The list of handles doubles as it grows.
        if self.filling.block_bytes + 2 * size_of_val(&self.filling.handles[..]) >= self.sizes.run {
            self.start_spilling()?;
        }
        let run = &mut self.filling;
        let mut offset = 0;
        for entry in entries(&block) {
            let bytes = entry.bytes.len();
            run.handles.push(Handle {
                key: entry.key(),
                block: run.blocks.len(),
                offset: offset.try_into()?,
                bytes: bytes as u32,
            });
            offset += bytes;
            self.entries += 1;
        }
        // Filters may have left little of what was reserved.
        let block = if block.len() < block.capacity() / 4 * 3 { block.as_slice().into() } else { block };
        run.block_bytes += block.capacity();
        run.blocks.push(block);
        Ok(())
    }

    fn await_spill(&mut self) -> Result<()> {
        self.spilling.take().into_iter().flatten().try_for_each(|run| run.map(|run| self.spilled.push(run)))
    }

    fn start_spilling(&mut self) -> Result<()> {
        self.await_spill()?;
        let run = std::mem::take(&mut self.filling);
        let piece_bytes = self.sizes.piece;
        let spill = Arc::clone(&self.spill);
        let monitor = Arc::clone(&self.monitor);
        monitor.add(Count::Spills, 1);
        let work = move || {
            let pieces = Box::new(run.into_pieces(piece_bytes, &monitor).into_iter().map(Ok));
            map_on_cores(pieces, move |piece| monitor.time(Stage::Spill, || Piece::spilled(&piece.load()?, &spill)))
                .collect()
        };
        self.spilling = Some(ahead(std::iter::once_with(work), 1));
        Ok(())
    }

    /// All entries in order, in pieces.
    pub fn finish(mut self) -> Result<TryIter<Vec<u8>>> {
        self.await_spill()?;
        let RunSorter { sizes, spill, filling, spilled: mut runs, monitor, .. } = self;
        if runs.is_empty() {
            let pieces = filling.into_pieces(sizes.sorted_piece, &monitor);
            return Ok(map_on_cores(Box::new(pieces.into_iter().map(Ok)), Piece::load));
        }
        let folder = spill.folder.clone();
        drop(spill);
        runs.push(filling.into_pieces(sizes.piece, &monitor));
        while runs.len() > sizes.runs_in_merge {
            let spill = Spill::create(&folder)?;
            let mut shorter = std::mem::take(&mut runs).into_iter().peekable();
            while shorter.peek().is_some() {
                let merged = merge(shorter.by_ref().take(sizes.runs_in_merge).collect(), sizes.piece);
                let spill = Arc::clone(&spill);
                runs.push(map_on_cores(merged, move |bytes| Piece::spilled(&bytes, &spill)).collect::<Result<_>>()?);
            }
        }
        Ok(merge(runs, sizes.sorted_piece))
    }
}

#[cfg(test)]
pub mod tests {
    use bytemuck::{Zeroable, bytes_of};
    use proptest::prelude::*;

    use super::*;
    use crate::records::entry::Signature;
    use crate::records::stored::Fixed;
    use crate::testing::{check_property, silent};

    /// That of a forward read with no bases, which has `number` for its name.
    pub fn entry(number: usize, contig: i32, position: i32, signature: Signature) -> Vec<u8> {
        let name = format!("{number}\0");
        let size = (size_of::<Fixed>() - 4 + name.len()) as u32;
        let fixed = Fixed { size, contig, position, name_length: name.len() as u8, ..Fixed::zeroed() };
        [bytes_of(&signature), bytes_of(&fixed), name.as_bytes()].concat()
    }

    #[test]
    fn any_sizes_give_the_order_of_a_stable_sort() {
        let places = prop::collection::vec((-1..2, 0..12), 0..400);
        check_property(100, (places, 1..20_000usize, 1..600usize, 2..6usize), |(places, run, piece, runs_in_merge)| {
            let entry = |(number, &(contig, position))| entry(number, contig, position, Signature::default());
            let mut all: Vec<_> = places.iter().enumerate().map(entry).collect();
            let sizes = Sizes { run, piece, runs_in_merge, sorted_piece: 2 * piece };
            let mut sorter = RunSorter::new(sizes, Spill::create(&std::env::temp_dir()).unwrap(), silent().into());
            all.chunks(7).flat_map(|some| [some.concat(), Vec::new()]).for_each(|block| sorter.push(block).unwrap());
            all.sort_by_key(|entry| Entry::first_of(entry).key());
            assert_eq!(sorter.finish().unwrap().flat_map(Result::unwrap).collect::<Vec<_>>(), all.concat());
        });
    }
}

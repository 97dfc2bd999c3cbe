//! The .bai or .csi index of a sorted BGZF file.

use anyhow::Result;
use noodles_core::Position;
use noodles_csi::binning_index::index::ReferenceSequence;
use noodles_csi::binning_index::index::reference_sequence::index::LinearIndex;
use noodles_csi::binning_index::index::reference_sequence::{Bin, Metadata, bin::Chunk};
use noodles_csi::binning_index::{Index, Indexer, ReferenceSequence as _};

use super::bam_view::BamView;
use super::record::flag;
use super::tally::add_each;
use crate::seq::contigs::Contigs;

/// The smallest bins span 2^14 bases, and those of each level above span eight times as many.
const SHIFT: u8 = 14;
const BAI_LEVELS: u8 = 5;

/// What the index needs of a record: where it lies on the reference, and where it ends in its block. It may also stand for
/// the records after it, which the index cannot tell from it.
pub struct IndexedRecord {
    pub contig: i32,
    start: i32,
    end: u32,
    /// The mapped records, and the unmapped ones.
    counts: [u32; 2],
    /// Before compression a plain offset, and after it a virtual one.
    pub end_offset: u64,
}

impl IndexedRecord {
    pub fn new(record: &BamView, end_offset: usize) -> IndexedRecord {
        let fixed = &record.fixed;
        IndexedRecord {
            contig: fixed.contig,
            start: fixed.position,
            end: record.end() as u32,
            counts: if fixed.has(flag::UNMAPPED) { [0, 1] } else { [1, 0] },
            end_offset: end_offset as u64,
        }
    }

    /// Joins it to the last of `list` if both start in one window and end in one. They then have the same bin and the same
    /// places in the linear index. This leaves little to do for the one thread that builds the index.
    #[inline]
    pub fn append_to(self, list: &mut Vec<IndexedRecord>) {
        let windows = |own: &IndexedRecord| (own.contig, own.start >> SHIFT, own.end.wrapping_sub(1) >> SHIFT);
        match list.last_mut().filter(|last| windows(last) == windows(&self)) {
            Some(last) => {
                last.counts = [last.counts[0] + self.counts[0], last.counts[1] + self.counts[1]];
                last.end_offset = self.end_offset;
            }
            None => list.push(self),
        }
    }
}

/// The bytes of a .bai file. noodles has this writer only in its BAM crate, which takes long to compile.
fn encode_bai(index: &Index<LinearIndex>, counts: &[[u64; 2]], unplaced: u64) -> Vec<u8> {
    let mut bytes = b"BAI\x01".to_vec();
    let put_count = |bytes: &mut Vec<u8>, count: usize| bytes.extend((count as u32).to_le_bytes());
    put_count(&mut bytes, index.reference_sequences().len());
    for (contig, &counts) in index.reference_sequences().iter().zip(counts) {
        put_count(&mut bytes, contig.bins().len() + usize::from(contig.metadata().is_some()));
        for (&number, bin) in contig.bins() {
            put_count(&mut bytes, number);
            put_count(&mut bytes, bin.chunks().len());
            let offsets = bin.chunks().iter().flat_map(|chunk| [chunk.start(), chunk.end()]);
            bytes.extend(offsets.flat_map(|offset| u64::from(offset).to_le_bytes()));
        }
        // A pseudo-bin of two chunks holds where the contig's records lie in the file, and how many there are.
        if let Some(totals) = contig.metadata() {
            put_count(&mut bytes, Bin::metadata_id(BAI_LEVELS));
            put_count(&mut bytes, 2);
            let offsets = [totals.start_position(), totals.end_position()].map(u64::from);
            bytes.extend(offsets.into_iter().chain(counts).flat_map(u64::to_le_bytes));
        }
        put_count(&mut bytes, contig.index().len());
        bytes.extend(contig.index().iter().flat_map(|&offset| u64::from(offset).to_le_bytes()));
    }
    bytes.extend(unplaced.to_le_bytes());
    bytes
}

pub struct BinIndex {
    indexer: Indexer<LinearIndex>,
    levels: u8,
    /// The mapped and the unmapped records of each contig, and those without one. noodles counts joined records as one.
    counts: Vec<[u64; 2]>,
    unplaced: u64,
    /// The virtual offset of the next record, which may start in one group of blocks and end in another.
    next_start: Option<u64>,
}

impl BinIndex {
    /// The memory of the index while it is built and written, if records cover the whole reference.
    pub fn bytes_for(contigs: u64, bases: u64) -> u64 {
        // A bin has an entry and a slot in its contig's map, and a list with room for four chunks at first.
        let bin = size_of::<(u64, usize, Bin)>() + size_of::<usize>() + 4 * size_of::<Chunk>();
        // A window has a bin, a share of the larger bins, and an offset in the linear index.
        let window = bin * 8 / 7 + size_of::<u64>();
        // Even a short contig has a window, in lists with room for four.
        let contig = size_of::<ReferenceSequence<LinearIndex>>() + 2 * window;
        // Lists double as they grow, and the encoded index, or CSI's copy, stands beside them at the end.
        3 * (contigs * contig as u64 + (bases >> SHIFT) * window as u64) + contigs * size_of::<[u64; 2]>() as u64
    }

    pub fn new(contigs: &Contigs) -> BinIndex {
        let is_long = contigs.iter().any(|contig| contig.length > 1 << (SHIFT + 3 * BAI_LEVELS));
        let levels = BAI_LEVELS + u8::from(is_long);
        BinIndex {
            indexer: Indexer::new(SHIFT, levels),
            levels,
            counts: vec![[0; 2]; contigs.len()],
            unplaced: 0,
            next_start: None,
        }
    }

    pub fn extension(&self) -> &'static str {
        if self.levels == BAI_LEVELS { "bai" } else { "csi" }
    }

    /// Adds the records that end in the blocks that start at `offset` in the file.
    pub fn add(&mut self, offset: u64, records: &[IndexedRecord]) -> Result<()> {
        let position = |from_one: usize| Position::new(from_one).expect("a record on a contig has a position");
        let start = self.next_start.get_or_insert(offset << 16);
        for record in records {
            let end = (offset << 16) + record.end_offset;
            let place = usize::try_from(record.contig)
                .ok()
                .map(|contig| (contig, position(record.start as usize + 1), position(record.end as usize), true));
            match place {
                Some((contig, ..)) => add_each(&mut self.counts[contig], record.counts.map(u64::from)),
                None => self.unplaced += u64::from(record.counts[0] + record.counts[1]),
            }
            self.indexer.add_record(place, Chunk::new(std::mem::replace(start, end).into(), end.into()))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let index = self.indexer.build(self.counts.len());
        if self.levels == BAI_LEVELS {
            return Ok(encode_bai(&index, &self.counts, self.unplaced));
        }
        // htslib skips everything before a bin's offset, so that must be the offset of the first record that overlaps the bin.
        // noodles gives that of the first record that lies wholly within it.
        let with_offsets = |(contig, &[mapped, unmapped]): (&ReferenceSequence<LinearIndex>, &[u64; 2])| {
            let offset = |&bin: &usize| {
                let level = (7 * bin + 1).ilog2() / 3;
                let window = (bin - (1 << (3 * level)) / 7) << (3 * (u32::from(self.levels) - level));
                (bin, contig.index()[window])
            };
            ReferenceSequence::new(
                contig.bins().clone(),
                contig.bins().keys().map(offset).collect(),
                contig.metadata().map(|own| Metadata::new(own.start_position(), own.end_position(), mapped, unmapped)),
            )
        };
        let index = noodles_csi::Index::builder()
            .set_min_shift(SHIFT)
            .set_depth(self.levels)
            .set_reference_sequences(index.reference_sequences().iter().zip(&self.counts).map(with_offsets).collect())
            .set_unplaced_unmapped_record_count(self.unplaced)
            .build();
        let mut writer = noodles_csi::io::Writer::new(Vec::new());
        writer.write_index(&index)?;
        Ok(writer.into_inner().finish()?)
    }
}

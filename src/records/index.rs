//! The .bai or .csi index of a sorted BGZF file.

use anyhow::Result;
use noodles_core::Position;
use noodles_csi::BinningIndex;
use noodles_csi::binning_index::index::ReferenceSequence;
use noodles_csi::binning_index::index::reference_sequence::bin::Chunk;
use noodles_csi::binning_index::index::reference_sequence::index::LinearIndex;
use noodles_csi::binning_index::{Indexer, ReferenceSequence as _};

use super::record::flag;
use super::stored::Stored;
use crate::seq::contigs::Contigs;

/// The smallest bins have 2^14 bases, and each level's are eight times the last's.
const SHIFT: u8 = 14;
const BAI_LEVELS: u8 = 5;

/// Where a record lies on the reference, and where it ends in its block.
pub struct Placed {
    contig: i32,
    start: i32,
    end: u32,
    is_mapped: bool,
    /// Before compression a plain offset, and after it a virtual one.
    pub end_offset: u64,
}

impl Placed {
    pub fn new(record: &Stored, end_offset: usize) -> Placed {
        let fixed = &record.fixed;
        Placed {
            contig: fixed.contig,
            start: fixed.position,
            end: record.end() as u32,
            is_mapped: !fixed.has(flag::UNMAPPED),
            end_offset: end_offset as u64,
        }
    }
}

pub struct BinIndex {
    indexer: Indexer<LinearIndex>,
    levels: u8,
    contigs: usize,
}

impl BinIndex {
    /// About the most memory that it takes.
    pub fn bytes_for(contigs: u64, bases: u64) -> u64 {
        1024 * contigs + 320 * (bases >> SHIFT)
    }

    pub fn new(contigs: &Contigs) -> BinIndex {
        let is_long = contigs.iter().any(|contig| contig.length > 1 << (SHIFT + 3 * BAI_LEVELS));
        let levels = BAI_LEVELS + u8::from(is_long);
        BinIndex { indexer: Indexer::new(SHIFT, levels), levels, contigs: contigs.len() }
    }

    pub fn extension(&self) -> &'static str {
        if self.levels == BAI_LEVELS { "bai" } else { "csi" }
    }

    /// Adds the records of the block that starts at `offset` in the file.
    pub fn add(&mut self, offset: u64, records: &[Placed]) -> Result<()> {
        let position = |from_one: usize| Position::new(from_one).expect("a record on a contig has a position");
        let mut start = offset << 16;
        for record in records {
            let end = (offset << 16) + record.end_offset;
            let place = usize::try_from(record.contig).ok().map(|contig| {
                (contig, position(record.start as usize + 1), position(record.end as usize), record.is_mapped)
            });
            self.indexer.add_record(place, Chunk::new(start.into(), end.into()))?;
            start = end;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let index = self.indexer.build(self.contigs);
        let mut bytes = Vec::new();
        if self.levels == BAI_LEVELS {
            noodles_bam::bai::io::Writer::new(&mut bytes).write_index(&index)?;
            return Ok(bytes);
        }
        // htslib skips all before a bin's offset, so that must be of the first record that reaches into the bin.
        // The library's own is of the first that lies within it.
        let with_offsets = |contig: &ReferenceSequence<LinearIndex>| {
            let offset = |&bin: &usize| {
                let level = (7 * bin + 1).ilog2() / 3;
                let window = (bin - (1 << (3 * level)) / 7) << (3 * (u32::from(self.levels) - level));
                (bin, contig.index()[window])
            };
            ReferenceSequence::new(
                contig.bins().clone(),
                contig.bins().keys().map(offset).collect(),
                contig.metadata().cloned(),
            )
        };
        let index = noodles_csi::Index::builder()
            .set_min_shift(SHIFT)
            .set_depth(self.levels)
            .set_reference_sequences(index.reference_sequences().iter().map(with_offsets).collect())
            .set_unplaced_unmapped_record_count(index.unplaced_unmapped_record_count().unwrap_or(0))
            .build();
        let mut writer = noodles_csi::io::Writer::new(bytes);
        writer.write_index(&index)?;
        Ok(writer.into_inner().finish()?)
    }
}

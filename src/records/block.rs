//! Turns the records of some reads into a block for the sink, on any thread.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::cram::{CramReference, Slice};
use super::entry::Signature;
use super::index::Placed;
use super::options::RecordOptions;
use super::record::{Record, flag};
use super::tally::{Counted, Tally};
use super::{bam, bgzf, mates, sam};
use crate::seq::contigs::Contigs;
use crate::support::lock;

pub enum Block {
    /// With the records' places in them, if the file gets an index.
    Bytes(Vec<u8>, Vec<Placed>),
    Cram(Slice),
}

/// What a sink's blocks hold.
#[derive(Clone)]
pub enum Layout {
    Sam,
    CompressedSam,
    Bam,
    Cram(Arc<CramReference>),
    /// Entries for the sort.
    Unsorted,
}

impl Layout {
    /// Whether records are encoded as SAM before they are sealed, and not as BAM.
    pub fn is_text(&self) -> bool {
        matches!(self, Layout::Sam | Layout::CompressedSam)
    }

    pub fn is_bgzf(&self) -> bool {
        matches!(self, Layout::CompressedSam | Layout::Bam)
    }
}

/// What the threads that make blocks need to know of a sink.
#[derive(Clone)]
pub struct BlockFormat {
    pub layout: Layout,
    pub tally: Arc<Mutex<Tally>>,
}

impl BlockFormat {
    pub fn sam() -> BlockFormat {
        BlockFormat { layout: Layout::Sam, tally: Arc::default() }
    }
}

pub struct BlockWriter<'a> {
    format: &'a BlockFormat,
    options: &'a RecordOptions,
    contigs: &'a Contigs,
    block: Vec<u8>,
    /// The entry of a primary record whose mate may follow. As in `samtools fixmate`, other records overtake it.
    waiting: Vec<u8>,
    tally: Tally,
}

fn push_entry(record: &Record, block: &mut Vec<u8>) -> Result<()> {
    block.extend_from_slice(bytemuck::bytes_of(&Signature::default()));
    bam::push(record, block)
}

impl<'a> BlockWriter<'a> {
    pub fn new(format: &'a BlockFormat, options: &'a RecordOptions, contigs: &'a Contigs, bytes: usize) -> Self {
        let block = Vec::with_capacity(bytes);
        BlockWriter { format, options, contigs, block, waiting: Vec::new(), tally: Tally::default() }
    }

    pub fn push(&mut self, record: &Record) -> Result<()> {
        if record.quality < self.options.least_quality {
            return Ok(());
        } else if let Layout::Unsorted = self.format.layout {
            return self.push_for_sorting(record);
        }
        self.tally.add(Counted {
            flags: record.flags,
            quality: record.quality,
            has_mate_elsewhere: record.mate.map(|mate| mate.contig) != record.locus.map(|own| own.contig),
            template_length: record.template_length,
        });
        if !self.format.layout.is_text() {
            return bam::push(record, &mut self.block);
        }
        sam::push(record, self.contigs, &mut self.block);
        Ok(())
    }

    fn push_for_sorting(&mut self, record: &Record) -> Result<()> {
        if self.options.marking.is_none() || record.flags & (flag::SECONDARY | flag::SUPPLEMENTARY) != 0 {
            return push_entry(record, &mut self.block);
        }
        let first_bytes = self.waiting.len();
        push_entry(record, &mut self.waiting)?;
        if first_bytes > 0 {
            mates::mend_pair(self.waiting.split_at_mut(first_bytes).into(), self.contigs, self.options.library);
            self.block.append(&mut self.waiting);
        }
        Ok(())
    }

    /// To be called after the records of each single read or pair.
    pub fn end_fragment(&mut self) {
        if !self.waiting.is_empty() {
            mates::mend_single(&mut self.waiting, self.contigs, self.options.library);
            self.block.append(&mut self.waiting);
        }
    }

    pub fn finish(self) -> Result<Block> {
        lock(&self.format.tally).absorb(self.tally);
        Ok(match &self.format.layout {
            Layout::Sam | Layout::Unsorted => Block::Bytes(self.block, Vec::new()),
            Layout::CompressedSam | Layout::Bam => Block::Bytes(bgzf::compress(&self.block, bgzf::QUICK)?, Vec::new()),
            Layout::Cram(reference) => Block::Cram(Slice::new(&self.block, reference)?),
        })
    }
}

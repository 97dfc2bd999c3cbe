//! Takes blocks of entries, and gives another sink their records in order.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::duplicates::{Finder, Verdict};
use super::marking::with_verdicts;
use crate::records::block::{Block, BlockFormat, Layout};
use crate::records::cram::Slice;
use crate::records::entry::{ByCoordinate, entries};
use crate::records::index::Placed;
use crate::records::options::Marking;
use crate::records::record::flag;
use crate::records::sink::Sink;
use crate::records::stored::Stored;
use crate::records::tally::{Counted, Tally};
use crate::records::{bgzf, sam};
use crate::seq::contigs::Contigs;
use crate::support::budget::{Budget, Kept, Share};
use crate::support::external_sort::{ExternalSorter, SortSizes};
use crate::support::figures::{Count, Stage};
use crate::support::lock;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, map_on_cores};
use crate::support::spill::Spill;

/// Three eighths of the share are a run's, three another's or a merge's, and one is for records that await a verdict.
pub struct Memory {
    share: Share,
    _kept: Kept,
    chunk_bytes: usize,
}

impl Memory {
    /// `bytes` are for the contigs and the index.
    pub fn set_aside(host: &Arc<Budget>, bytes: u64) -> Memory {
        Memory { share: host.share(4), _kept: host.keep(bytes), chunk_bytes: host.chunk_bytes() }
    }

    fn eighth(&self) -> usize {
        self.share.bytes() as usize / 8
    }

    fn sizes(&self) -> SortSizes {
        SortSizes::new(3 * self.eighth(), self.chunk_bytes)
    }
}

/// Appends the record of a duplicate, with the tag that tells its kind if that was asked for.
fn push_duplicate(record: &Stored, verdict: Verdict, marking: Marking, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.extend_from_slice(record.bytes);
    if marking.optical_distance.is_some() {
        bytes.extend_from_slice(if verdict == Verdict::Optical { b"dtZSQ\0" } else { b"dtZLB\0" });
    }
    let mut fixed = record.fixed;
    fixed.flags |= flag::DUPLICATE;
    fixed.size = (bytes.len() - start - 4) as u32;
    fixed.write_over(&mut bytes[start..]);
}

/// The block of a sorted piece. Entries without a verdict are originals.
fn seal(
    piece: &[u8],
    verdicts: &[Verdict],
    marking: Marking,
    format: &BlockFormat,
    contigs: &Contigs,
) -> Result<Block> {
    let mut bytes = Vec::with_capacity(piece.len());
    let mut places = Vec::new();
    let mut duplicate = Vec::new();
    let mut tally = Tally::default();
    for (entry, &verdict) in entries(piece).zip(verdicts.iter().chain(std::iter::repeat(&Verdict::Original))) {
        let mut record = entry.record;
        if verdict != Verdict::Original {
            tally.duplicates += 1;
            tally.optical_duplicates += u64::from(verdict == Verdict::Optical);
            if marking.removes {
                continue;
            }
            duplicate.clear();
            push_duplicate(&record, verdict, marking, &mut duplicate);
            record = Stored::first_of(&duplicate);
        }
        let fixed = &record.fixed;
        tally.add(Counted {
            flags: fixed.flags,
            quality: fixed.quality,
            has_mate_elsewhere: fixed.mate_contig != fixed.contig,
            template_length: fixed.template_length.into(),
        });
        match format.layout.is_text() {
            true => sam::push_stored(&record, contigs, &mut bytes),
            false => bytes.extend_from_slice(record.bytes),
        }
        places.extend(format.layout.is_bgzf().then(|| Placed::new(&record, bytes.len())));
    }
    lock(&format.tally).absorb(tally);
    Ok(match &format.layout {
        Layout::Sam | Layout::Unsorted => Block::Bytes(bytes, places),
        Layout::Cram(reference) => Block::Cram(Slice::of_sorted(&bytes, reference)?),
        Layout::CompressedSam | Layout::Bam => {
            let compressed = bgzf::compress(&bytes, bgzf::LASTING)?;
            bgzf::make_virtual(places.iter_mut().map(|place| &mut place.end_offset), bytes.len(), &compressed);
            Block::Bytes(compressed, places)
        }
    })
}

pub struct SortingSink {
    inner: Box<dyn Sink>,
    sorter: ExternalSorter<ByCoordinate>,
    marking: Option<Marking>,
    memory: Memory,
    folder: PathBuf,
    contigs: Contigs,
    monitor: Arc<Monitor>,
}

impl SortingSink {
    pub fn new(
        inner: Box<dyn Sink>,
        marking: Option<Marking>,
        memory: Memory,
        folder: PathBuf,
        monitor: Arc<Monitor>,
    ) -> Result<SortingSink> {
        let sorter = ExternalSorter::new(memory.sizes(), Spill::create(&folder)?, Arc::clone(&monitor));
        Ok(SortingSink { inner, sorter, marking, memory, folder, contigs: Contigs::default(), monitor })
    }
}

impl Sink for SortingSink {
    fn block_format(&self) -> BlockFormat {
        BlockFormat { layout: Layout::Unsorted, ..self.inner.block_format() }
    }

    fn start(&mut self, header: Vec<u8>, contigs: &Contigs) -> Result<()> {
        self.contigs = contigs.clone();
        self.inner.start(header, contigs)
    }

    fn write(&mut self, block: Block) -> Result<()> {
        let Block::Bytes(entries, _) = block else { unreachable!("the layout is that of entries") };
        self.sorter.push(entries)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let SortingSink { mut inner, sorter, marking, memory, folder, contigs, monitor } = *self;
        monitor.add(Count::Sorted, 0);
        monitor.expect(sorter.entries);
        monitor.begin("sorted records", Count::Sorted);
        let pieces = sorter.finish()?;
        let judged: TryIter<_> = match marking.map(|marking| Finder::new(marking.optical_distance)) {
            Some(finder) => with_verdicts(pieces, finder, memory.eighth(), folder, Arc::clone(&monitor)),
            None => Box::new(pieces.map(|piece| Ok((piece?, Vec::new())))),
        };
        let format = inner.block_format();
        let timer = Arc::clone(&monitor);
        let blocks = map_on_cores(judged, move |(piece, verdicts)| {
            timer.add(Count::Sorted, entries(&piece).count() as u64);
            timer.time(Stage::Compress, || seal(&piece, &verdicts, marking.unwrap_or_default(), &format, &contigs))
        });
        for block in blocks {
            let block = block?;
            monitor.time(Stage::Write, || inner.write(block))?;
        }
        monitor.end();
        inner.finish()
    }
}

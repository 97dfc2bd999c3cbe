//! Turns the records of some reads into a block for the sink, on any thread: filters them, mends them, and encodes them.

use std::sync::Arc;

use anyhow::Result;

use super::bam_view::BamView;
use super::copied_tags;
use super::duplicates::{self, DuplicateRule};
use super::encoder::{EncodedBlock, Encoder, Encoding, RecordFormat};
use super::entry::{UnsortedEntries, entries};
use super::fragment::FragmentBuffer;
use super::libraries::{Libraries, ReadOrigin};
use super::options::RecordOptions;
use super::record::{COPIED_TAGS, Record, Tag, TagValue};
use crate::seq::contigs::Contigs;
use crate::support::external_sort::without_slack;

/// What a `BlockWriter` makes: entries if the output is sorted, and otherwise a finished part of the file.
pub enum RecordBlock {
    Encoded(EncodedBlock),
    Unsorted(UnsortedEntries),
}

/// What the threads that make blocks need to know of their sink.
#[derive(Clone)]
pub struct BlockFormat {
    pub(super) encoding: Encoding,
    pub(super) duplicate_rule: Option<Arc<dyn DuplicateRule>>,
    /// Present if each record's read group must be in the header.
    pub(super) libraries: Option<Arc<Libraries>>,
}

impl BlockFormat {
    pub(super) fn new(format: RecordFormat, options: &RecordOptions) -> BlockFormat {
        let needs_read_groups = options.strict || options.marking.is_some();
        let counts_for_qc = options.qc_prefix.is_some();
        BlockFormat {
            encoding: Encoding { format, is_sorted: options.sorts, counts_for_qc, tally: Arc::default() },
            duplicate_rule: duplicates::rule_for(options),
            libraries: needs_read_groups.then(|| Libraries::new(options).into()),
        }
    }

    /// For blocks of SAM text that go to no sink. `options` must not ask for sorting.
    pub fn sam(options: &RecordOptions) -> BlockFormat {
        BlockFormat::new(RecordFormat::Sam, options)
    }
}

enum BlockContents<'a> {
    Encoded(Encoder<'a>),
    /// For records that are sorted, or that may change when the rest of their fragment is known.
    Buffered(FragmentBuffer<'a>),
}

pub struct BlockWriter<'a> {
    format: &'a BlockFormat,
    options: &'a RecordOptions,
    contigs: &'a Contigs,
    contents: BlockContents<'a>,
    /// That of the current fragment, once one of its records has named a read group.
    origin: Option<ReadOrigin>,
    /// The current record's copied tags, after mending.
    copied: Vec<u8>,
}

impl<'a> BlockWriter<'a> {
    pub fn new(format: &'a BlockFormat, options: &'a RecordOptions, contigs: &'a Contigs, capacity: usize) -> Self {
        let contents = match options.sorts || (options.strict && options.min_mapq > 0) {
            true => BlockContents::Buffered(FragmentBuffer::new(options, format.duplicate_rule.as_deref(), capacity)),
            false => BlockContents::Encoded(Encoder::new(&format.encoding, contigs, capacity)),
        };
        BlockWriter { format, options, contigs, contents, origin: None, copied: Vec::new() }
    }

    /// Takes note of a record with these `flags` that `--min-mapq` left out.
    pub(super) fn note_filtered(&mut self, flags: u16) {
        if let BlockContents::Buffered(buffer) = &mut self.contents {
            buffer.note_filtered(flags);
        }
    }

    /// Adds a record of another aligner's, which has passed the filters. The output must be sorted.
    pub(super) fn push_bam(&mut self, record: &BamView, input_number: u64) -> Result<()> {
        if let Some(libraries) = self.format.libraries.as_ref().filter(|_| self.origin.is_none())
            && let Some(id) = record.text_of_tag(b"RG")
        {
            self.origin = Some(libraries.origin_of(id, record.name())?);
        }
        let BlockContents::Buffered(buffer) = &mut self.contents else { unreachable!("`finish` always sorts") };
        buffer.push_bam(record, input_number);
        Ok(())
    }

    pub fn push(&mut self, record: &Record) -> Result<()> {
        if record.mapq < self.options.min_mapq {
            self.note_filtered(record.flags);
            return Ok(());
        }
        let Some(libraries) = &self.format.libraries else { return self.contents.push(record) };
        let Some(copied) = record.copied_tags() else {
            if let (None, Some(group)) = (self.origin, &self.options.read_group) {
                self.origin = Some(libraries.origin_of(group.id.as_bytes(), record.name)?);
            }
            return self.contents.push(record);
        };
        copied_tags::mend(record, copied, self.options, &mut self.copied)?;
        let own_group = self.options.read_group.as_ref().map(|group| group.id.as_bytes());
        if let Some(id) = own_group.or_else(|| copied_tags::read_group(&self.copied)) {
            self.origin.get_or_insert(libraries.origin_of(id, record.name)?);
        }
        let mut tags: Vec<Tag> = Vec::with_capacity(record.tags.len());
        for &(name, value) in record.tags {
            tags.push((name, if name == COPIED_TAGS { TagValue::fields(&self.copied) } else { value }));
        }
        self.contents.push(&Record { tags: &tags, ..*record })
    }

    /// To be called after all records of each single read or pair.
    pub fn end_fragment(&mut self) {
        let origin = self.origin.take().unwrap_or_default();
        if let BlockContents::Buffered(buffer) = &mut self.contents {
            buffer.end_fragment(origin);
        }
    }

    pub fn finish(self) -> Result<RecordBlock> {
        match self.contents {
            BlockContents::Encoded(encoder) => encoder.finish().map(RecordBlock::Encoded),
            BlockContents::Buffered(buffer) if self.options.sorts => {
                let entries = buffer.finish()?;
                Ok(RecordBlock::Unsorted(UnsortedEntries { bytes: without_slack(entries.bytes), ..entries }))
            }
            BlockContents::Buffered(buffer) => {
                let bytes = buffer.finish()?.bytes;
                let mut encoder = Encoder::new(&self.format.encoding, self.contigs, bytes.len());
                entries(&bytes).for_each(|entry| encoder.push_from_bam(&entry.record));
                encoder.finish().map(RecordBlock::Encoded)
            }
        }
    }
}

impl BlockContents<'_> {
    fn push(&mut self, record: &Record) -> Result<()> {
        match self {
            BlockContents::Encoded(encoder) => encoder.push(record),
            BlockContents::Buffered(buffer) => buffer.push(record),
        }
    }
}

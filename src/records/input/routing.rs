//! The work of the cores: from a piece of a file, or from records that have waited, to a block for the sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};

use super::collation::{append_waiting, by_name};
use super::file_header::ClaimedOrder;
use super::source::{AlignmentSource, RECORD_BITS, RecordDecoder, UndecodedPiece, place_of};
use super::template::{InputRecord, is_whole, lone_mate, primaries, templates};
use super::template_writer::TemplateWriter;
use crate::records::bam_view::records;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::records::entry::Signature;
use crate::records::options::RecordOptions;
use crate::records::record::flag::{FIRST, MATE_UNMAPPED, PAIRED};
use crate::support::quote;

/// Which records wait for the rest of their template.
#[derive(Clone, Copy, PartialEq)]
pub enum WhoWaits {
    /// Each record is sorted on its own.
    Nobody,
    /// The input is grouped by name, so only those of a template that lacks a record.
    Strays,
    Everybody,
}

pub struct RoutedPiece {
    pub block: RecordBlock,
    pub waiting: Vec<u8>,
    pub file: usize,
    pub earlier: u64,
    pub records: u64,
    /// The first record, and the place of the last, with which the order between pieces is checked.
    pub ends: Option<(Vec<u8>, (u32, i32))>,
}

/// The primary records of pairs whose mates are in no input.
#[derive(Default)]
pub struct LoneMates {
    pub all: AtomicU64,
    /// Those that say that their mate is mapped. Many aligners leave unmapped reads out.
    pub of_mapped_mates: AtomicU64,
    /// The highest input number in the template of a lone first mate.
    pub last_first_mate: AtomicU64,
}

pub struct TemplateRouter {
    pub sources: Arc<[AlignmentSource]>,
    pub decoder: RecordDecoder,
    pub options: RecordOptions,
    pub format: BlockFormat,
    pub who_waits: WhoWaits,
    pub lone_mates: LoneMates,
}

/// Gives the `decoded` records of a piece their input numbers.
pub fn numbered(decoded: &[u8], file: usize, earlier: u64) -> Vec<InputRecord<'_>> {
    let numbers = ((file as u64) << RECORD_BITS) + earlier + 1..;
    numbers.zip(records(decoded)).map(|(number, view)| InputRecord { number, view }).collect()
}

fn file_of(record: &InputRecord) -> usize {
    (record.number >> RECORD_BITS) as usize
}

fn have_one_name(one: &InputRecord, other: &InputRecord) -> bool {
    one.view.name() == other.view.name()
}

impl TemplateRouter {
    fn writer_for(&self, records: &[InputRecord]) -> TemplateWriter<'_> {
        let capacity = records.iter().map(|record| size_of::<Signature>() + record.view.bytes.len()).sum();
        TemplateWriter::new(&self.format, &self.options, &self.decoder.contigs, capacity)
    }

    fn name_of_file(&self, record: &InputRecord) -> String {
        self.sources[file_of(record)].name.clone()
    }

    pub fn route(&self, piece: UndecodedPiece) -> Result<RoutedPiece> {
        let (file, earlier) = (piece.file, piece.earlier);
        let decoded = self.sources[file].decode(piece, &self.decoder)?;
        let records = numbered(&decoded, file, earlier);
        let all_wait = self.who_waits == WhoWaits::Everybody;
        let mut writer = self.writer_for(if all_wait { &[] } else { &records });
        let mut waiting = Vec::with_capacity(if all_wait { decoded.len() + 16 * records.len() } else { 0 });
        let are_grouped = self.who_waits == WhoWaits::Strays;
        for template in records.chunk_by(|one, other| are_grouped && have_one_name(one, other)).flat_map(templates) {
            match all_wait || (are_grouped && !is_whole(template)) {
                true => template.iter().for_each(|record| append_waiting(record, &mut waiting)),
                false => writer.push(template).with_context(|| self.name_of_file(&template[0]))?,
            }
        }
        let ends =
            records.first().zip(records.last()).map(|(first, last)| (first.view.bytes.into(), place_of(&last.view)));
        Ok(RoutedPiece { block: writer.finish()?, waiting, file, earlier, records: records.len() as u64, ends })
    }

    /// Fails if records of one name lay apart in a file that claims to be sorted by name.
    fn check_name_order(&self, namesakes: &[InputRecord]) -> Result<()> {
        for pair in namesakes.windows(2).filter(|pair| file_of(&pair[0]) == file_of(&pair[1])) {
            let source = &self.sources[file_of(&pair[0])];
            ensure!(
                source.order != ClaimedOrder::ByName || pair[0].number + 1 == pair[1].number,
                "{}: the records of read {} lie apart, though the header says that the file is sorted by name; unless the file is damaged, change its SO field to unsorted",
                source.name,
                quote(pair[0].view.name())
            );
        }
        Ok(())
    }

    fn push_matched(&self, template: &[InputRecord], writer: &mut TemplateWriter) -> Result<()> {
        if let Some(read) = lone_mate(template) {
            self.lone_mates.all.fetch_add(1, Relaxed);
            self.lone_mates.of_mapped_mates.fetch_add((!read.has(MATE_UNMAPPED)).into(), Relaxed);
            let last = template.last().filter(|_| read.has(FIRST));
            self.lone_mates.last_first_mate.fetch_max(last.map_or(0, |last| last.number), Relaxed);
        }
        let file = || self.name_of_file(&template[0]);
        if self.who_waits != WhoWaits::Everybody || !self.options.fixes_mates() {
            return writer.push(template).with_context(file);
        }
        // `samtools sort` gets such records from `samtools collate`, first mates first, and so breaks ties in that order.
        let mut collated: Vec<_> = template.iter().map(|&record| InputRecord { number: 0, ..record }).collect();
        collated.sort_by_key(InputRecord::mate_flags);
        writer.push(&collated).with_context(file)
    }

    /// `entries` are sorted, and have all the waiting records of their names.
    pub fn match_mates(&self, entries: &[u8]) -> Result<RecordBlock> {
        let mut records = by_name(entries);
        let mut writer = self.writer_for(&records);
        for namesakes in records.chunk_by_mut(have_one_name) {
            self.check_name_order(namesakes)?;
            if templates(namesakes).nth(1).is_none() {
                self.push_matched(namesakes, &mut writer)?;
                continue;
            }
            // Two runs may have given one name to different reads.
            let origin = |record: &InputRecord| (record.view.text_of_tag(b"RG").map(<[u8]>::to_vec), file_of(record));
            namesakes.sort_by_cached_key(origin);
            for of_one_origin in namesakes.chunk_by(|one, other| origin(one) == origin(other)) {
                let mut paired = templates(of_one_origin).filter(|own| primaries(own).any(|read| read.has(PAIRED)));
                ensure!(
                    paired.nth(1).is_none(),
                    "{}: several pairs of one read group are named {}, so their mates are ambiguous; give each a name of its own",
                    self.name_of_file(&of_one_origin[0]),
                    quote(of_one_origin[0].view.name())
                );
                templates(of_one_origin).try_for_each(|template| self.push_matched(template, &mut writer))?;
            }
        }
        writer.finish()
    }
}

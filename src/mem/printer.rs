//! Makes bwa mem's records, with their flags and tags, from finished alignments.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::alignment::{Alignment, Finished, Pairing, outcome, role};
use super::chunk::ReadChunk;
use super::options::MemOptions;
use super::quality::{paired_quality, single_quality};
use super::region::MemContext;
use crate::dp::cigar::{Cigar, Operation, reference_length, write_operations};
use crate::records::RecordOptions;
use crate::records::block::{BlockFormat, BlockWriter};
use crate::records::record::flag::*;
use crate::records::record::{COPIED_TAGS, Locus, Record, TagValue};
use crate::seq::contigs::{Contigs, restore_holes};
use crate::seq::oriented_in;
use crate::seq::tags::{self, ShownBases};
use crate::support::figures::Count;
use crate::support::prefetch;

/// What all printers of a lane share.
#[derive(Clone)]
pub struct PrintSettings {
    pub options: MemOptions,
    pub records: RecordOptions,
    pub format: BlockFormat,
    /// Each contig's comment, for the XR tag of -V. Empty without that flag.
    pub comments: Arc<[Vec<u8>]>,
    pub block_bytes: usize,
}

/// Where the records go: into a block, or to an aligner that edits them first.
pub trait RecordTarget {
    /// `read` is the read's place in its chunk.
    fn push(&mut self, record: &Record, read: usize) -> Result<()>;

    /// Follows all records of each single read or pair.
    fn end_fragment(&mut self);
}

impl RecordTarget for BlockWriter<'_> {
    fn push(&mut self, record: &Record, _: usize) -> Result<()> {
        BlockWriter::push(self, record)
    }

    fn end_fragment(&mut self) {
        BlockWriter::end_fragment(self);
    }
}

/// An alignment in SAM's terms. The ranges point into the `PrintBuffers` of its fragment.
#[derive(Clone)]
struct SamLine<'a> {
    alignment: &'a Alignment,
    locus: Locus,
    is_reverse: bool,
    quality: u8,
    edit_distance: u32,
    cigar: Range<usize>,
    md_text: Range<usize>,
    xa_text: Range<usize>,
}

impl SamLine<'_> {
    fn is_placed(&self) -> bool {
        self.alignment.is_placed()
    }
}

#[derive(Default)]
struct PrintBuffers {
    cigar: Cigar,
    reference: Vec<u8>,
    /// The CIGARs, the MD tags and the XA tags of all alignments of the current fragment.
    operations: Vec<(Operation, u32)>,
    md_text: Vec<u8>,
    xa_text: Vec<u8>,
    /// The current record's bases, its qualities, its MC, SA and pa tags, and the tags that it keeps from BAM input.
    codes: Vec<u8>,
    qualities: Vec<u8>,
    tag_texts: [Vec<u8>; 3],
    kept_tags: Vec<u8>,
}

struct MemPrinter<'a> {
    context: &'a MemContext,
    settings: &'a PrintSettings,
    chunk: &'a ReadChunk,
    finished: &'a Finished,
    buffers: PrintBuffers,
    target: &'a mut dyn RecordTarget,
}

fn put_number(text: &mut Vec<u8>, before: &[u8], number: impl itoa::Integer) {
    text.extend_from_slice(before);
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

impl<'a> MemPrinter<'a> {
    fn line(&mut self, read: &[u8], alignment: &'a Alignment) -> SamLine<'a> {
        let PrintBuffers { codes, cigar, reference, operations, md_text, xa_text, .. } = &mut self.buffers;
        let genome = &self.context.genome;
        let region = &alignment.region;
        let is_strict = self.settings.records.strict;
        let quality = single_quality(&self.settings.options, alignment);
        let xa_text = xa_text.len()..xa_text.len();
        if !alignment.is_placed() {
            let locus = Locus { contig: 0, position: 0 };
            return SamLine {
                alignment,
                locus,
                is_reverse: false,
                quality,
                edit_distance: 0,
                cigar: 0..0,
                md_text: 0..0,
                xa_text,
            };
        }
        let is_reverse = genome.is_reverse(region.start);
        let aligned = &read[region.query_start as usize..region.query_end as usize];
        let aligned = oriented_in(codes, aligned, is_reverse);
        let span = genome.forward(region.start..region.end);
        let mut start = span.start as u64;
        genome.pac.copy_codes(start, span.end as u64, reference);
        if is_strict {
            restore_holes(&genome.annotations.holes, start, reference);
        }
        let kind = |packed: u32| [Operation::Match, Operation::Insertion, Operation::Deletion][packed as usize & 3];
        cigar.0.clear();
        cigar.0.extend(
            self.finished.operations[alignment.cigar.range()].iter().map(|&packed| (kind(packed), packed >> 4)),
        );
        if cigar.0.is_empty() {
            cigar.push(Operation::Match, aligned.len());
        }
        // bwa leaves deletions at either end out of NM and MD. It drops only one of them from the CIGAR, so if both
        // ends have one, the last is still printed.
        let is_deletion = |part: &mut (Operation, u32)| part.0 == Operation::Deletion;
        let skipped = if is_deletion(&mut cigar.0[0]) { cigar.0.remove(0).1 } else { 0 };
        let trailing = cigar.0.pop_if(is_deletion).filter(|_| skipped > 0 && !is_strict);
        start += u64::from(skipped);
        let md_start = md_text.len();
        let mismatches = cigar.describe(aligned, &reference[skipped as usize..], md_text);
        let gaps = cigar.total(Operation::Insertion) + cigar.total(Operation::Deletion);

        let mut clips = [region.query_start as u32, read.len() as u32 - region.query_end as u32];
        if is_reverse {
            clips.reverse();
        }
        let [before, after] = clips.map(|bases| (bases > 0).then_some((Operation::Clip, bases)));
        let first_operation = operations.len();
        operations.extend(before.iter().chain(&cigar.0).chain(&trailing).chain(&after));
        let contig = region.contig as usize;
        SamLine {
            alignment,
            locus: Locus { contig, position: start - genome.annotations.contigs.get(contig).offset },
            is_reverse,
            quality,
            edit_distance: mismatches + gaps as u32,
            cigar: first_operation..operations.len(),
            md_text: md_start..md_text.len(),
            xa_text,
        }
    }

    fn contig_name(&self, line: &SamLine) -> &'a [u8] {
        self.context.genome.annotations.contigs.get(line.locus.contig).title
    }

    /// Replaces `lines` with one for each record of a read. An alignment that is only listed goes into the XA tag of the line before it.
    fn lines(&mut self, read: &[u8], alignments: &'a [Alignment], pairing: &Pairing, lines: &mut Vec<SamLine<'a>>) {
        let options = &self.settings.options;
        lines.clear();
        for alignment in alignments {
            let mut line = self.line(read, alignment);
            if let Some(owner) = lines.last_mut().filter(|_| alignment.is(role::LISTED)) {
                let name = self.contig_name(&line);
                let PrintBuffers { xa_text, operations, .. } = &mut self.buffers;
                xa_text.extend_from_slice(name);
                put_number(xa_text, if line.is_reverse { b",-" } else { b",+" }, line.locus.position + 1);
                xa_text.push(b',');
                write_operations(&operations[line.cigar], xa_text);
                put_number(xa_text, b",", line.edit_distance);
                if options.lists_scores {
                    put_number(xa_text, b",", alignment.region.score);
                    put_number(xa_text, b",", line.quality);
                }
                xa_text.push(b';');
                owner.xa_text.end = xa_text.len();
                continue;
            }
            match lines.first() {
                None if pairing.outcome == outcome::PAIRED => {
                    line.quality = paired_quality(options, alignment, line.quality, pairing)
                }
                Some(first) if !options.keeps_split_quality && !self.context.is_alt(&alignment.region) => {
                    line.quality = line.quality.min(first.quality);
                }
                _ => {}
            }
            lines.push(line);
        }
    }

    /// Puts a line's CIGAR into the buffer `cigar`, as the read's record with that `number` prints it: after the first, with hard clips.
    fn show_cigar(&mut self, line: Option<&SamLine>, number: usize) {
        let cigar = &mut self.buffers.cigar.0;
        cigar.clear();
        let Some(line) = line else { return };
        cigar.extend_from_slice(&self.buffers.operations[line.cigar.clone()]);
        if number > 0 && !self.settings.options.soft_clips && !self.context.is_alt(&line.alignment.region) {
            cigar.iter_mut().filter(|part| part.0 == Operation::Clip).for_each(|part| part.0 = Operation::HardClip);
        }
    }

    /// Writes the text of the MC, SA and pa tags of the read's record with that `number`.
    fn spell_tags(&mut self, lines: &[SamLine], number: usize, mate: Option<&SamLine>) -> Result<()> {
        self.buffers.tag_texts.iter_mut().for_each(Vec::clear);
        // In a supplementary record's MC tag, bwa turns the mate's soft clips into hard ones too.
        self.show_cigar(mate, if self.settings.records.strict { 0 } else { number });
        write_operations(&self.buffers.cigar.0, &mut self.buffers.tag_texts[0]);
        let is_primary = |line: &&SamLine| !line.alignment.is(role::SECONDARY);
        let Some(SamLine { alignment, .. }) = lines.get(number).filter(is_primary) else { return Ok(()) };
        for other in
            lines[..number].iter().chain(&lines[number + 1..]).filter(is_primary).filter(|line| line.is_placed())
        {
            let name = self.contig_name(other);
            let text = &mut self.buffers.tag_texts[1];
            text.extend_from_slice(name);
            put_number(text, b",", other.locus.position + 1);
            text.extend_from_slice(if other.is_reverse { b",-," } else { b",+," });
            write_operations(&self.buffers.operations[other.cigar.clone()], text);
            put_number(text, b",", other.quality);
            put_number(text, b",", other.edit_distance);
            text.push(b';');
        }
        if alignment.is_placed() && alignment.alt_score > 0 {
            let share = f64::from(alignment.region.score) / f64::from(alignment.alt_score);
            write!(self.buffers.tag_texts[2], "pa:f:{share:.3}")?;
        }
        Ok(())
    }

    fn template_length(&self, own: &SamLine, mate: &SamLine) -> Option<i64> {
        let [start, end] = [own, mate].map(|line| {
            let span = || reference_length(&self.buffers.operations[line.cigar.clone()]) as i64;
            line.locus.position as i64 + if line.is_reverse { span() - 1 } else { 0 }
        });
        (own.locus.contig == mate.locus.contig).then_some(end - start + (end - start).signum())
    }

    /// Prints the read's record with that `number`, or an unmapped record if there are no `lines`. `flags` holds the bits
    /// for pairing and for secondary or supplementary records; the rest are worked out here.
    fn print(
        &mut self,
        place: usize,
        lines: &[SamLine],
        number: usize,
        mate: Option<&SamLine>,
        flags: u16,
    ) -> Result<()> {
        let PrintSettings { options, records, comments, .. } = self.settings;
        let read = self.chunk.reads.read(place);
        let chosen = [lines.get(number), mate];
        let [own, mate] = chosen.map(|line| line.filter(|line| line.is_placed()));
        let shown = if records.strict { [own, mate] } else { chosen };
        let [quality, mate_quality] = shown.map(|line| line.map_or(0, |line| line.quality));
        let is_paired = flags & PAIRED != 0;
        // An unmapped read gets its mate's position and, in bwa, its mate's strand.
        let is_reverse = |line: Option<&SamLine>, other: Option<&SamLine>| {
            line.or(other.filter(|_| !records.strict)).is_some_and(|line| line.is_reverse)
        };
        let is_secondary = own.is_some_and(|own| own.alignment.is(role::SECONDARY));
        let more_flags = [
            (UNMAPPED, own.is_none()),
            (MATE_UNMAPPED, is_paired && mate.is_none()),
            (REVERSE, is_reverse(own, mate)),
            (MATE_REVERSE, is_paired && is_reverse(mate, own)),
        ];
        let template_length = own.zip(mate).and_then(|(own, mate)| self.template_length(own, mate));
        self.spell_tags(lines, number, mate)?;
        self.show_cigar(own, number);
        let PrintBuffers {
            cigar,
            codes,
            qualities,
            tag_texts: [mate_cigar, sa_text, pa_text],
            md_text,
            xa_text,
            kept_tags,
            ..
        } = &mut self.buffers;
        let codes = oriented_in(codes, read.codes, is_reverse(own, mate));
        let qualities = oriented_in(qualities, read.qualities, is_reverse(own, mate));
        let cut = |part: Option<&(Operation, u32)>| {
            part.filter(|part| part.0 == Operation::HardClip).map_or(0, |part| part.1 as usize)
        };
        let shown = cut(cigar.0.first())..codes.len() - cut(cigar.0.last());
        // bwa prints no bases for a secondary alignment, and Picard fails when it checks NM without them.
        let has_bases = if records.strict { !codes.is_empty() } else { !is_secondary };
        let range = if has_bases { shown.clone() } else { 0..0 };
        let bases = ShownBases { read_length: codes.len(), is_reverse: is_reverse(own, mate), range };
        let comment = if records.keeps_tags { tags::for_record(read.comment, bases, kept_tags) } else { read.comment };

        let locus = own.or(mate).map(|line| line.locus);
        let number = |number: i32| Some(TagValue::Number(number as u32));
        let suboptimal_score =
            own.map_or(0, |own| own.alignment.suboptimal_score.max(own.alignment.region.tandem_score));
        let tags = [
            (b"NM", own.map(|own| TagValue::Number(own.edit_distance))),
            (b"MD", own.map(|own| TagValue::Text(&md_text[own.md_text.clone()]))),
            (b"MC", TagValue::text(mate_cigar)),
            (b"MQ", number(mate_quality.into()).filter(|_| is_paired)),
            (b"AS", number(own.map_or(0, |own| own.alignment.region.score))),
            (b"XS", number(suboptimal_score).filter(|_| !is_secondary)),
            (b"RG", records.read_group.as_ref().map(|group| TagValue::Text(group.id.as_bytes()))),
            (b"SA", TagValue::text(sa_text)),
            (b"pa", TagValue::fields(pa_text)),
            (
                if options.lists_scores { b"XB" } else { b"XA" },
                chosen[0].and_then(|own| TagValue::text(&xa_text[own.xa_text.clone()])),
            ),
            (COPIED_TAGS, TagValue::fields(comment)),
            (b"XR", locus.and_then(|locus| TagValue::text(comments.get(locus.contig)?))),
        ];
        let record = Record {
            name: read.name,
            flags: more_flags.iter().filter(|flag| flag.1).fold(flags, |flags, flag| flags | flag.0),
            locus,
            mapq: locus.map_or(0, |_| quality),
            cigar: &cigar.0,
            mate: mate.map(|mate| mate.locus).or(locus).filter(|_| is_paired),
            spells_mate_contig: false,
            template_length: template_length.unwrap_or(0),
            codes: has_bases.then(|| &codes[shown.clone()]),
            qualities: (has_bases && !qualities.is_empty()).then(|| &qualities[shown]),
            tags: &tags,
        };
        self.target.push(&record, place)
    }

    fn print_read(
        &mut self,
        read: usize,
        lines: &[SamLine],
        mate: Option<&SamLine>,
        pairing: &Pairing,
        flags: u16,
    ) -> Result<()> {
        let split = if self.settings.options.marks_splits_secondary && pairing.is_separate() {
            SECONDARY
        } else {
            SUPPLEMENTARY
        };
        self.print(read, lines, 0, mate, flags)?;
        for (number, line) in lines.iter().enumerate().skip(1) {
            self.print(
                read,
                lines,
                number,
                mate,
                flags | if line.alignment.is(role::SECONDARY) { SECONDARY } else { split },
            )?;
        }
        Ok(())
    }
}

/// Some fragments of a finished chunk, whose records make one block.
pub struct AlignedFragments<'a> {
    pub(super) context: &'a MemContext,
    pub(super) settings: &'a PrintSettings,
    pub chunk: &'a ReadChunk,
    pub(super) finished: &'a Finished,
    pub(super) fragments: Range<usize>,
}

impl<'a> AlignedFragments<'a> {
    pub fn record_options(&self) -> &'a RecordOptions {
        &self.settings.records
    }

    /// A writer of the block, for records on these `contigs`.
    pub fn block_writer(&self, contigs: &'a Contigs) -> BlockWriter<'a> {
        BlockWriter::new(&self.settings.format, &self.settings.records, contigs, self.settings.block_bytes)
    }

    pub fn print(&self, target: &mut dyn RecordTarget) -> Result<()> {
        print(self, target)
    }
}

/// A prefetch that misses the TLB stalls the core, and several in a row share that wait.
const PREFETCHED_FRAGMENTS: usize = 16;

/// A GPU writes alignments in no order, so reading them misses the cache. This fetches those of the fragments from two
/// groups after `first`, and the reference's bases for the group before that.
fn prefetch_after(&AlignedFragments { context, chunk, finished, .. }: &AlignedFragments, first: usize) {
    let group = |distance: usize| {
        let fragments = chunk.fragments.iter().skip(first + distance * PREFETCHED_FRAGMENTS).take(PREFETCHED_FRAGMENTS);
        fragments.flat_map(|fragment| fragment.members()).flat_map(|&read| finished.alignments.of(read))
    };
    group(2).for_each(|own| [&raw const own.region.start, &raw const own.cigar as _].into_iter().for_each(prefetch));
    group(1).flat_map(|own| [own.region.start, own.region.end - 1]).for_each(|end| context.genome.prefetch_bases(end));
}

fn print(aligned: &AlignedFragments, target: &mut dyn RecordTarget) -> Result<()> {
    let AlignedFragments { context, settings, chunk, finished, ref fragments } = *aligned;
    let mut printer = MemPrinter { context, settings, chunk, finished, buffers: PrintBuffers::default(), target };
    let mut lines = [Vec::new(), Vec::new()];
    let [mut reads, mut mapped, mut rescued, mut paired, mut properly_paired] = [0; 5];
    for number in fragments.clone() {
        if (number - fragments.start).is_multiple_of(PREFETCHED_FRAGMENTS) {
            prefetch_after(aligned, number);
        }
        let members = chunk.fragments[number].members();
        let pairing = &finished.pairings[number];
        let are_all_placed =
            members.iter().flat_map(|&read| finished.alignments.of(read).first()).all(Alignment::is_placed);
        let is_proper = matches!(pairing.outcome, outcome::SEPARATE_BUT_PROPER | outcome::PAIRED)
            && (are_all_placed || !settings.records.strict);
        printer.buffers.operations.clear();
        printer.buffers.md_text.clear();
        printer.buffers.xa_text.clear();
        lines[1].clear();
        for (&read, lines) in members.iter().zip(&mut lines) {
            printer.lines(chunk.codes(read), finished.alignments.of(read), pairing, lines);
            reads += 1;
            mapped += u64::from(lines.first().is_some_and(SamLine::is_placed));
            rescued += u64::from(lines.first().is_some_and(|line| line.alignment.region.end_to_end_score == 0));
            paired += u64::from(members.len() == 2);
            properly_paired += u64::from(is_proper);
        }
        // A pair is left out only if neither read is mapped, so that no mate is missing.
        if settings.records.no_unmapped && !lines.iter().flatten().any(SamLine::is_placed) {
            continue;
        }
        for (mate, &read) in members.iter().enumerate() {
            let flags = if members.len() == 2 {
                PAIRED | [FIRST, SECOND][mate] | if is_proper { PROPER_PAIR } else { 0 }
            } else {
                0
            };
            printer.print_read(read as usize, &lines[mate], lines[1 - mate].first(), pairing, flags)?;
        }
        printer.target.end_fragment();
    }
    let monitor = &context.genome.locator.index.machine.monitor;
    monitor.add(Count::Reads, reads);
    monitor.add(Count::Mapped, mapped);
    monitor.add(Count::Rescued, rescued);
    monitor.add(Count::Paired, paired);
    monitor.add(Count::ProperlyPaired, properly_paired);
    Ok(())
}

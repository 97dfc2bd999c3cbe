//! Collects records as entries, and makes the changes that need all records of a single read or pair.

use anyhow::Result;

use super::bam_view::{BamView, FixedFields};
use super::duplicates::{DuplicateRule, FragmentSignatures, PrimaryRead};
use super::entry::{Signature, SortEntry, UnsortedEntries, entries};
use super::libraries::ReadOrigin;
use super::options::RecordOptions;
use super::record::Record;
use super::record::flag::*;
use super::{bam, fixmate};

const OF_A_PAIR: u16 = PAIRED | PROPER_PAIR | MATE_UNMAPPED | MATE_REVERSE | FIRST | SECOND;

pub struct FragmentBuffer<'a> {
    options: &'a RecordOptions,
    duplicate_rule: Option<&'a dyn DuplicateRule>,
    entries: UnsortedEntries,
    /// Where the current fragment starts among the entries, and where each of its primary records does.
    fragment_start: usize,
    primaries: Vec<usize>,
    has_lost_primary: bool,
    has_supplementary: bool,
    /// The first fault of a fragment, which `finish` reports.
    failure: Option<anyhow::Error>,
}

impl<'a> FragmentBuffer<'a> {
    pub fn new(options: &'a RecordOptions, duplicate_rule: Option<&'a dyn DuplicateRule>, capacity: usize) -> Self {
        let entries = UnsortedEntries { bytes: Vec::with_capacity(capacity), ..UnsortedEntries::default() };
        FragmentBuffer {
            options,
            duplicate_rule,
            entries,
            fragment_start: 0,
            primaries: Vec::new(),
            has_lost_primary: false,
            has_supplementary: false,
            failure: None,
        }
    }

    /// Takes note of a record that `--min-mapq` left out.
    pub fn note_filtered(&mut self, flags: u16) {
        self.has_lost_primary |= flags & NOT_PRIMARY == 0;
    }

    /// Starts the entry of a record with these `flags`.
    fn start_entry(&mut self, flags: u16, input_number: u64) {
        self.has_supplementary |= flags & SUPPLEMENTARY != 0;
        if flags & NOT_PRIMARY == 0 {
            self.primaries.push(self.entries.bytes.len());
        }
        self.entries.bytes.extend_from_slice(bytemuck::bytes_of(&Signature { input_number, ..Signature::default() }));
    }

    /// Adds a record of another aligner's, whose CIGAR and tags are mended already.
    pub fn push_bam(&mut self, record: &BamView, input_number: u64) {
        self.start_entry(record.fixed.flags, input_number);
        self.entries.bytes.extend_from_slice(record.bytes);
    }

    pub fn push(&mut self, record: &Record) -> Result<()> {
        self.start_entry(record.flags, 0);
        let bytes = &mut self.entries.bytes;
        if !self.options.fixes_mates() || record.flags & UNMAPPED == 0 {
            return bam::push(record, bytes);
        }
        // The tags are dropped from the encoded record, because copied tags have no names before that.
        let mut encoded = Vec::new();
        bam::push(&Record { mapq: 0, cigar: &[], ..*record }, &mut encoded)?;
        BamView::first_of(&encoded).append_without_tags(&fixmate::TAGS_OF_MAPPED_RECORDS, bytes);
        Ok(())
    }

    /// Makes a read whose mate was filtered out a single read, since validators reject a pair with a missing mate.
    /// The other records of a read that lost its primary record are left out.
    fn unpair_orphan(&mut self) {
        let bytes = &mut self.entries.bytes;
        let mate_number = |fixed: FixedFields| fixed.flags & (FIRST | SECOND);
        let orphan = self.primaries.pop().map(|start| mate_number(SortEntry::first_of(&bytes[start..]).record.fixed));
        let fragment = bytes.split_off(self.fragment_start);
        for entry in entries(&fragment).filter(|own| Some(mate_number(own.record.fixed)) == orphan) {
            let mut record = entry.record;
            if !record.fixed.has(NOT_PRIMARY) {
                self.primaries.push(bytes.len());
            }
            fixmate::fix_single(&mut record);
            record.fixed.flags &= !OF_A_PAIR;
            bytes.extend_from_slice(bytemuck::bytes_of(&entry.signature()));
            record.append_without_tags(&[b"MC", b"MQ"], bytes);
        }
    }

    /// Moves the entry at `start` to right behind the one at `leader`.
    fn move_behind(&mut self, start: usize, leader: usize) {
        let bytes = &mut self.entries.bytes;
        let [length, leader_length] = [start, leader].map(|start| SortEntry::first_of(&bytes[start..]).bytes.len());
        match start < leader {
            true => bytes[start..leader + leader_length].rotate_left(length),
            false => bytes[leader + leader_length..start + length].rotate_right(length),
        }
    }

    /// Mends the fragment's `N` primary records, and has `rule` sign them and the others.
    fn sign<const N: usize>(&mut self, starts: [usize; N], rule: &dyn DuplicateRule, origin: ReadOrigin) -> Result<()> {
        let UnsortedEntries { bytes, longest_offset, ends, barcodes } = &mut self.entries;
        let primaries = starts.map(|start| SortEntry::first_of(&bytes[start..]));
        let mut records = primaries.map(|entry| entry.record);
        match &mut records[..] {
            _ if !self.options.fixes_mates() => {}
            [read] => fixmate::fix_single(read),
            mates => mates.try_into().into_iter().for_each(fixmate::fix_pair),
        }
        let mut reads: [PrimaryRead; N] = std::array::from_fn(|mate| PrimaryRead {
            record: records[mate],
            input_number: primaries[mate].signature().input_number,
            barcode: 0,
        });
        match self.options.marking.and_then(|marking| marking.barcode_tag) {
            None => records.iter().take(1).for_each(|read| barcodes.note_unused(read)),
            Some(tag) => {
                for read in &mut reads {
                    read.barcode = barcodes.barcode_of(&read.record, tag)?.map_or(0, |text| rule.barcode_hash(text));
                }
            }
        }
        let FragmentSignatures { primaries: signatures, slot_of_others } = rule.sign(&reads, origin, ends);
        let leader = signatures[..N].iter().position(|signature| signature.follows_mate != 0).map(|mate| 1 - mate);
        let signed: [_; N] = std::array::from_fn(|mate| {
            let (input_number, barcode) = (reads[leader.unwrap_or(mate)].input_number, reads[mate].barcode);
            (Signature { input_number, barcode, library: origin.library, ..signatures[mate] }, records[mate].fixed)
        });
        let has_others =
            primaries.iter().map(|entry| entry.bytes.len()).sum::<usize>() < bytes.len() - self.fragment_start;
        for (start, (signature, fixed)) in starts.into_iter().zip(signed) {
            let offset = signature.five_prime_end.unsigned_abs().max(signature.own_end.unsigned_abs());
            *longest_offset = offset.max(*longest_offset);
            let (before, record) = bytes[start..].split_at_mut(size_of::<Signature>());
            before.copy_from_slice(bytemuck::bytes_of(&signature));
            fixed.write_over(record);
        }
        if let Some(leader) = leader {
            self.move_behind(starts[1 - leader], starts[leader]);
        }
        if has_others {
            self.sign_others(origin, slot_of_others);
        }
        Ok(())
    }

    fn sign_others(&mut self, origin: ReadOrigin, verdict_slot: u32) {
        self.entries.edit_signatures(self.fragment_start, |signature, fixed| {
            if fixed.has(NOT_PRIMARY) {
                *signature = Signature { library: origin.library, verdict_slot, ..*signature };
            }
        });
    }

    /// To be called after the primary records are mended.
    fn fix_supplementaries(&mut self) {
        let mut bytes = &mut self.entries.bytes[self.fragment_start..];
        let mut primaries = [None, None];
        for record in entries(bytes).map(|entry| entry.record).filter(|record| !record.fixed.has(NOT_PRIMARY)) {
            primaries[usize::from(record.fixed.has(SECOND))] = Some((record.fixed, fixmate::cigar_text(&record)));
        }
        while !bytes.is_empty() {
            let entry = SortEntry::first_of(bytes);
            let (fixed, length) = (entry.record.fixed, entry.bytes.len());
            if let Some((mate, cigar)) = &primaries[usize::from(!fixed.has(SECOND))]
                && fixed.has(SUPPLEMENTARY)
            {
                fixmate::fix_supplementary(&mut bytes[size_of::<Signature>()..], *mate, cigar);
            }
            bytes = &mut bytes[length..];
        }
    }

    pub fn end_fragment(&mut self, origin: ReadOrigin) {
        if std::mem::take(&mut self.has_lost_primary) && self.options.strict {
            self.unpair_orphan();
        }
        let signed = match (self.duplicate_rule, &self.primaries[..]) {
            (None, _) => Ok(()),
            (Some(rule), &[only]) => self.sign([only], rule, origin),
            (Some(rule), &[first, second]) => self.sign([first, second], rule, origin),
            (Some(rule), _) => self.sign([], rule, origin),
        };
        self.failure = self.failure.take().or(signed.err());
        if std::mem::take(&mut self.has_supplementary) && self.options.fixes_mates() {
            self.fix_supplementaries();
        }
        self.primaries.clear();
        self.fragment_start = self.entries.bytes.len();
    }

    pub fn finish(self) -> Result<UnsortedEntries> {
        self.failure.map_or(Ok(self.entries), Err)
    }
}

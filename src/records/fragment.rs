//! Collects records as entries, and makes the changes that need all records of a single read or pair.

use anyhow::Result;

use super::bam_view::{BamView, FixedFields};
use super::duplicates::DuplicateRule;
use super::entry::{Signature, SortEntry, UnsortedEntries, entries};
use super::options::RecordOptions;
use super::record::Record;
use super::record::flag::*;
use super::{bam, fixmate};

const OF_A_PAIR: u16 = PAIRED | PROPER_PAIR | MATE_UNMAPPED | MATE_REVERSE | FIRST | SECOND;

fn input_number_at(entries: &[u8], start: usize) -> u64 {
    SortEntry::first_of(&entries[start..]).signature().input_number
}

pub struct FragmentBuffer<'a> {
    options: &'a RecordOptions,
    duplicate_rule: Option<&'a dyn DuplicateRule>,
    entries: UnsortedEntries,
    /// Where the current fragment starts among the entries, and where each of its primary records does.
    fragment_start: usize,
    primaries: Vec<usize>,
    has_lost_primary: bool,
    has_supplementary: bool,
}

impl<'a> FragmentBuffer<'a> {
    pub fn new(options: &'a RecordOptions, duplicate_rule: Option<&'a dyn DuplicateRule>, capacity: usize) -> Self {
        let entries = UnsortedEntries { bytes: Vec::with_capacity(capacity), longest_offset: 0 };
        FragmentBuffer {
            options,
            duplicate_rule,
            entries,
            fragment_start: 0,
            primaries: Vec::new(),
            has_lost_primary: false,
            has_supplementary: false,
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
        if self.duplicate_rule.is_none() || record.flags & UNMAPPED == 0 {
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

    fn overwrite(&mut self, start: usize, signature: Signature, fixed: FixedFields) {
        let UnsortedEntries { bytes, longest_offset } = &mut self.entries;
        let offset = signature.five_prime_end.unsigned_abs().max(signature.own_end.unsigned_abs());
        *longest_offset = offset.max(*longest_offset);
        let signature = Signature { input_number: input_number_at(bytes, start), ..signature };
        let (before, record) = bytes[start..].split_at_mut(size_of::<Signature>());
        before.copy_from_slice(bytemuck::bytes_of(&signature));
        fixed.write_over(record);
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

    fn sign_single(&mut self, start: usize, rule: &dyn DuplicateRule, library: u32) {
        let mut read = SortEntry::first_of(&self.entries.bytes[start..]).record;
        fixmate::fix_single(&mut read);
        self.overwrite(start, Signature { library, ..rule.sign_single(&read) }, read.fixed);
    }

    fn sign_pair(&mut self, starts: [usize; 2], rule: &dyn DuplicateRule, library: u32) {
        let mut reads = starts.map(|start| SortEntry::first_of(&self.entries.bytes[start..]).record);
        fixmate::fix_pair(&mut reads);
        let fixed = reads.map(|read| read.fixed);
        let are_unmapped = fixed.map(|fixed| fixed.has(UNMAPPED));
        let signatures = match are_unmapped {
            [false, false] => rule.sign_pair(&reads),
            _ => reads.each_ref().map(|read| rule.sign_single(read)),
        };
        let has_follower = self.options.removes_whole_pairs() && are_unmapped[0] != are_unmapped[1];
        for mate in 0..2 {
            let follows_mate = u16::from(has_follower && are_unmapped[mate]);
            self.overwrite(starts[mate], Signature { library, follows_mate, ..signatures[mate] }, fixed[mate]);
        }
        if has_follower {
            let unmapped = usize::from(are_unmapped[1]);
            let bytes = &mut self.entries.bytes;
            let input_number = input_number_at(bytes, starts[1 - unmapped]);
            let signature = Signature { input_number, ..SortEntry::first_of(&bytes[starts[unmapped]..]).signature() };
            bytes[starts[unmapped]..][..size_of::<Signature>()].copy_from_slice(bytemuck::bytes_of(&signature));
            self.move_behind(starts[unmapped], starts[1 - unmapped]);
        }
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

    pub fn end_fragment(&mut self, library: u32) {
        if std::mem::take(&mut self.has_lost_primary) && self.options.strict {
            self.unpair_orphan();
        }
        match (self.duplicate_rule, &self.primaries[..]) {
            (Some(rule), &[only]) => self.sign_single(only, rule, library),
            (Some(rule), &[first, second]) => self.sign_pair([first, second], rule, library),
            _ => {}
        }
        if std::mem::take(&mut self.has_supplementary) && self.duplicate_rule.is_some() {
            self.fix_supplementaries();
        }
        self.primaries.clear();
        self.fragment_start = self.entries.bytes.len();
    }

    pub fn finish(self) -> UnsortedEntries {
        self.entries
    }
}

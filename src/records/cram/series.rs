//! Splits records into CRAM's data series, each of which gets an external block, and writes the compression header for them.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::framing::{Gzip, put_integer, put_integers, put_with_length};
use super::reference::CramReference;
use crate::dp::cigar::Operation;
use crate::records::bam_view::BamView;
use crate::records::record::flag;

/// The data series that are used. Those from `Name` on hold strings that end in NUL.
#[derive(Clone, Copy)]
enum Series {
    Flags,
    CramFlags,
    Contig,
    Length,
    Position,
    ReadGroup,
    MateFlags,
    MateContig,
    MatePosition,
    TemplateLength,
    TagList,
    Features,
    FeatureCode,
    FeaturePosition,
    Deletion,
    HardClip,
    Substitution,
    MappingQuality,
    UnmappedBases,
    Qualities,
    Name,
    Insertion,
    Clip,
    Bases,
}

/// The two-letter key of each series, in the order of `Series`.
const KEYS: &[u8; 2 * SERIES] = b"BFCFRIRLAPRGMFNSNPTSTLFNFCFPDLHCBSMQBAQSRNINSCBB";
const SERIES: usize = Series::Bases as usize + 1;

/// The bits of a record's CRAM flags.
const HAS_QUALITIES: i32 = 1;
const DETACHED: i32 = 2;
const HAS_NO_BASES: i32 = 8;

/// Codecs, as the specification numbers them.
const EXTERNAL: i32 = 1;
const BYTE_ARRAY_LEN: i32 = 4;
const BYTE_ARRAY_STOP: i32 = 5;

/// An encoding with the codec `kind`. Its parameters are the bytes `first` and then the content ID of a `block`.
fn encoding(kind: i32, first: &[u8], block: i32) -> Vec<u8> {
    let mut parameters = first.to_vec();
    put_integer(&mut parameters, block);
    let mut bytes = vec![kind as u8];
    put_with_length(&mut bytes, &parameters);
    bytes
}

fn put_map(bytes: &mut Vec<u8>, entries: impl ExactSizeIterator<Item = Vec<u8>>) {
    let mut map = Vec::new();
    put_integer(&mut map, entries.len() as i32);
    map.extend(entries.flatten());
    put_with_length(bytes, &map);
}

pub struct DataSeries<'a> {
    reference: &'a CramReference,
    /// The previous record's position, if positions are stored as differences: all records are then sorted and on one contig.
    previous: Option<i32>,
    series: [Vec<u8>; SERIES],
    /// The values of each tag name and type, and the number in the tag dictionary of each combination of tags.
    tags: BTreeMap<i32, Vec<u8>>,
    tag_lists: FxHashMap<Vec<u8>, i32>,
    pub bases: u64,
    /// Scratch space for the current record: its tags' names, its bases, the reference bases that it is aligned to, the
    /// number of its read features, and the position of the last.
    tag_list: Vec<u8>,
    letters: Vec<u8>,
    under: Vec<u8>,
    features: i32,
    last_feature: usize,
}

impl<'a> DataSeries<'a> {
    /// `start` is the first position of a slice on one contig. Without it, each record stores its own contig.
    pub fn new(reference: &'a CramReference, start: Option<i32>) -> Self {
        DataSeries {
            reference,
            previous: start,
            series: Default::default(),
            tags: BTreeMap::new(),
            tag_lists: FxHashMap::default(),
            bases: 0,
            tag_list: Vec::new(),
            letters: Vec::new(),
            under: Vec::new(),
            features: 0,
            last_feature: 0,
        }
    }

    #[inline]
    fn number(&mut self, series: Series, number: i32) {
        put_integer(&mut self.series[series as usize], number);
    }

    fn feature(&mut self, code: u8, offset: usize) {
        self.series[Series::FeatureCode as usize].push(code);
        self.number(Series::FeaturePosition, (offset + 1 - self.last_feature) as i32);
        self.last_feature = offset + 1;
        self.features += 1;
    }

    fn stretch(&mut self, code: u8, series: Series, offset: usize, length: usize) {
        self.feature(code, offset);
        self.series[series as usize].extend(self.letters[offset..][..length].iter().chain(&[0]));
    }

    fn mismatches(&mut self, offset: usize, under: usize, length: usize) {
        let rank = |letter: Option<&u8>| b"ACGTN".iter().position(|known| Some(known) == letter);
        for (offset, under) in (offset..offset + length).zip(under..) {
            if self.under.get(under) == Some(&self.letters[offset]) {
                continue;
            }
            match rank(self.letters.get(offset)).zip(rank(self.under.get(under))) {
                Some((own, replaced)) => {
                    self.feature(b'X', offset);
                    self.series[Series::Substitution as usize].push((own - usize::from(own > replaced)) as u8);
                }
                None => self.stretch(b'b', Series::Bases, offset, 1),
            }
        }
    }

    fn alignment(&mut self, record: &BamView) {
        let fixed = &record.fixed;
        self.reference.bases.spell(fixed.contig as usize, fixed.position as u64..record.end() as u64, &mut self.under);
        self.features = 0;
        self.last_feature = 0;
        let mut offset = 0;
        let mut under = 0;
        for (operation, length) in record.operations().map(|(operation, length)| (operation, length as usize)) {
            match operation {
                Operation::Match if fixed.bases == 0 => {}
                Operation::Match => self.mismatches(offset, under, length),
                Operation::Insertion => self.stretch(b'I', Series::Insertion, offset, length),
                Operation::Clip => self.stretch(b'S', Series::Clip, offset, length),
                Operation::Deletion => {
                    self.feature(b'D', offset);
                    self.number(Series::Deletion, length as i32);
                }
                Operation::HardClip => {
                    self.feature(b'H', offset);
                    self.number(Series::HardClip, length as i32);
                }
                _ => unreachable!("the aligners write no other operation"),
            }
            offset += if is_on_read(operation) { length } else { 0 };
            under += if matches!(operation, Operation::Match | Operation::Deletion) { length } else { 0 };
        }
        self.number(Series::Features, self.features);
        self.number(Series::MappingQuality, fixed.mapq.into());
    }

    fn tags(&mut self, record: &BamView) {
        self.tag_list.clear();
        for field in record.fields() {
            let [first, second] = field.name;
            self.tag_list.extend([first, second, field.kind]);
            put_with_length(
                self.tags.entry(i32::from_be_bytes([0, first, second, field.kind])).or_default(),
                field.value,
            );
        }
        let number = self.tag_lists.get(&self.tag_list).copied().unwrap_or_else(|| {
            let number = self.tag_lists.len() as i32;
            self.tag_lists.insert(self.tag_list.clone(), number);
            number
        });
        self.number(Series::TagList, number);
    }

    pub fn push(&mut self, record: &BamView) {
        let fixed = &record.fixed;
        let is_mapped = !fixed.has(flag::UNMAPPED);
        self.letters.clear();
        record.spell(&mut self.letters);
        if is_mapped && fixed.bases == 0 {
            let on_read = record.operations().filter(|part| is_on_read(part.0));
            self.letters.resize(on_read.map(|part| part.1 as usize).sum(), b'N');
        }
        self.bases += self.letters.len() as u64;
        let qualities = record.has_qualities().then(|| record.qualities());
        let lacks_bases = if fixed.bases == 0 { HAS_NO_BASES } else { 0 };
        self.number(Series::Flags, fixed.flags.into());
        self.number(Series::CramFlags, DETACHED | lacks_bases | qualities.map_or(0, |_| HAS_QUALITIES));
        let position = fixed.position + 1;
        let origin = self.previous.as_mut().map(|previous| std::mem::replace(previous, position));
        if origin.is_none() {
            self.number(Series::Contig, fixed.contig);
        }
        self.number(Series::Length, self.letters.len() as i32);
        self.number(Series::Position, position - origin.unwrap_or(0));
        // RG is stored as an ordinary tag, so that it keeps its place among the tags.
        self.number(Series::ReadGroup, -1);
        self.series[Series::Name as usize].extend(record.name().iter().chain(&[0]));
        let mate_flags = i32::from(fixed.has(flag::MATE_REVERSE)) | i32::from(fixed.has(flag::MATE_UNMAPPED)) << 1;
        self.number(Series::MateFlags, mate_flags);
        self.number(Series::MateContig, fixed.mate_contig);
        self.number(Series::MatePosition, fixed.mate_position + 1);
        self.number(Series::TemplateLength, fixed.template_length);
        self.tags(record);
        match is_mapped {
            true => self.alignment(record),
            false => self.series[Series::UnmappedBases as usize].extend_from_slice(&self.letters),
        }
        self.series[Series::Qualities as usize].extend_from_slice(qualities.unwrap_or_default());
    }

    /// The series that are not empty, each with the content ID of its block.
    fn used(&self) -> impl Iterator<Item = (i32, &Vec<u8>)> {
        (1..).zip(&self.series).filter(|(_, data)| !data.is_empty())
    }

    pub fn compression_header(&self) -> Vec<u8> {
        let mut lists: Vec<_> = self.tag_lists.iter().collect();
        lists.sort_by_key(|(_, number)| **number);
        let mut dictionary = b"TD".to_vec();
        put_with_length(
            &mut dictionary,
            &lists.iter().flat_map(|(list, _)| list.iter().chain(&[0])).copied().collect::<Vec<_>>(),
        );
        // A substitution's code is its rank among the four other letters.
        let substitutions = [&b"SM"[..], &[0b00_01_10_11; 5]].concat();
        let deltas = vec![b'A', b'P', self.previous.is_some().into()];
        let mut bytes = Vec::new();
        put_map(&mut bytes, [b"RN\x01".to_vec(), deltas, b"RR\x01".to_vec(), substitutions, dictionary].into_iter());
        let of_series = |(index, key): (usize, &[u8])| {
            let block = index as i32 + 1;
            let is_text = index >= Series::Name as usize;
            [key, &if is_text { encoding(BYTE_ARRAY_STOP, &[0], block) } else { encoding(EXTERNAL, &[], block) }]
                .concat()
        };
        put_map(&mut bytes, KEYS.chunks(2).enumerate().map(of_series));
        let of_tag = |&key: &i32| {
            let mut entry = Vec::new();
            put_integers(&mut entry, [key, BYTE_ARRAY_LEN]);
            put_with_length(&mut entry, &encoding(EXTERNAL, &[], key).repeat(2));
            entry
        };
        put_map(&mut bytes, self.tags.keys().map(of_tag));
        bytes
    }

    /// Appends the external blocks, and returns their content IDs.
    pub fn put_blocks(&self, bytes: &mut Vec<u8>) -> Result<Vec<i32>> {
        let mut gzip = Gzip::new();
        let all = self.used().chain(self.tags.iter().map(|(&key, data)| (key, data)));
        all.map(|(number, data)| gzip.put_external(bytes, number, data).map(|()| number)).collect()
    }
}

fn is_on_read(operation: Operation) -> bool {
    matches!(operation, Operation::Match | Operation::Insertion | Operation::Clip)
}

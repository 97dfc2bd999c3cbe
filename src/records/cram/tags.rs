//! Stores the records' tags: a column for each name and type, and a dictionary of the combinations that occur.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::features::RestoredTags;
use super::framing::put_with_length;
use super::series::{DataSeries, Series};
use crate::records::bam_view::BamView;
use crate::seq::bam_fields::Field;

/// Ends each value of text. SAM allows it in none.
pub const END_OF_TEXT: u8 = b'\t';

/// htslib takes this tag out, and makes no NM and no MD for a record that has it.
const RESTORE_NOTHING: Field = Field { name: *b"cF", kind: b'C', value: &[3] };

/// The number of each read group among the header's @RG lines. A record stores that in place of its RG tag.
#[derive(Default)]
pub struct ReadGroupNumbers(FxHashMap<Vec<u8>, i32>);

impl ReadGroupNumbers {
    pub fn new(header: &[u8]) -> ReadGroupNumbers {
        let mut numbers = FxHashMap::default();
        for (line, number) in header.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"@RG")).zip(0..) {
            let mut ids = line.split(|&byte| byte == b'\t').filter_map(|field| field.strip_prefix(b"ID:"));
            let id = ids.next().filter(|_| ids.next().is_none());
            // Readers number the lines of a faulty header in different ways.
            if id.is_none_or(|id| numbers.insert([id, b"\0"].concat(), number).is_some()) {
                return ReadGroupNumbers::default();
            }
        }
        // htslib takes a read group of this name for none.
        numbers.remove(&b"UNKNOWN\0"[..]);
        ReadGroupNumbers(numbers)
    }
}

pub struct TagColumn {
    /// The name and the type as one number, which is also the content ID of its block.
    pub key: i32,
    pub layout: TagLayout,
    pub data: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum TagLayout {
    /// Every value has this many bytes.
    Fixed(usize),
    Text,
    /// Each value follows its length.
    Array,
}

#[derive(Default)]
pub struct TagColumns {
    pub columns: Vec<TagColumn>,
    numbers: FxHashMap<i32, usize>,
    /// The names and types of each combination of tags, with a NUL after each, and the number of each combination.
    pub dictionary: Vec<u8>,
    lists: FxHashMap<Vec<u8>, i32>,
    /// The current record's combination.
    list: Vec<u8>,
}

fn is_restored(field: &Field, restored: &RestoredTags) -> bool {
    match (&field.name, field.kind) {
        (b"MD", b'Z') => field.value == restored.mismatches,
        (b"NM", b'c' | b's' | b'i') if field.value.last() >= Some(&0x80) => false,
        (b"NM", b'c' | b'C' | b's' | b'S' | b'i' | b'I') => {
            field.value.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)) == restored.distance
        }
        _ => false,
    }
}

impl TagColumns {
    #[cold]
    fn add_column(&mut self, key: i32, field: Field) -> usize {
        let layout = match field.kind {
            b'Z' | b'H' => TagLayout::Text,
            b'B' => TagLayout::Array,
            _ => TagLayout::Fixed(field.value.len()),
        };
        self.numbers.insert(key, self.columns.len());
        self.columns.push(TagColumn { key, layout, data: Vec::new() });
        self.columns.len() - 1
    }

    #[inline(always)]
    fn store(&mut self, field: Field) -> Result<()> {
        let Field { name: [first, second], kind, value } = field;
        self.list.extend_from_slice(&[first, second, kind]);
        let key = i32::from_be_bytes([0, first, second, kind]);
        let number = self.numbers.get(&key).copied().unwrap_or_else(|| self.add_column(key, field));
        let TagColumn { layout, data, .. } = &mut self.columns[number];
        ensure!(first != 0 && second != 0, "the name of one of its tags has a NUL");
        match (layout, value) {
            (TagLayout::Fixed(_), &[byte]) => data.push(byte),
            (TagLayout::Fixed(_), _) => data.extend_from_slice(value),
            (TagLayout::Array, _) => put_with_length(data, value),
            (TagLayout::Text, _) => {
                ensure!(!value.contains(&END_OF_TEXT), "its {} tag has a tab", field.name.escape_ascii());
                data.extend_from_slice(value);
                data.push(END_OF_TEXT);
            }
        }
        Ok(())
    }

    /// Leaves out the tags that equal the `restored` ones. `is_past_end` says that the record runs past its contig's end.
    pub fn push(
        &mut self,
        series: &mut DataSeries,
        record: &BamView,
        read_groups: &ReadGroupNumbers,
        restored: Option<&RestoredTags>,
        is_past_end: bool,
    ) -> Result<()> {
        self.list.clear();
        let mut read_group = -1;
        for field in record.fields() {
            if (&field.name, field.kind, read_group) == (b"RG", b'Z', -1)
                && let Some(&number) = read_groups.0.get(field.value)
            {
                read_group = number;
            } else if !restored.is_some_and(|restored| is_restored(&field, restored)) {
                self.store(field)?;
            }
        }
        // htslib makes a wrong MD for such a record, or fails on the whole slice.
        let has = |name: &[u8; 2]| self.list.chunks(3).any(|tag| tag.starts_with(name));
        if is_past_end && record.fixed.bases > 0 && !(has(b"NM") && has(b"MD")) {
            self.store(RESTORE_NOTHING)?;
        }
        let number = self.lists.get(&self.list).copied().unwrap_or_else(|| {
            let number = self.lists.len() as i32;
            self.lists.insert(self.list.clone(), number);
            self.dictionary.extend(self.list.iter().chain(&[0]));
            number
        });
        series.number(Series::ReadGroup, read_group);
        series.number(Series::TagList, number);
        Ok(())
    }
}

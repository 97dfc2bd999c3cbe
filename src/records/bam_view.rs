//! A view of a valid record in BAM's encoding, which is what is sorted, marked, and converted to SAM or CRAM.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, pod_read_unaligned};

use super::record::flag;
use crate::dp::cigar::{Operation, reference_length};
use crate::seq::bam_fields::Field;
use crate::support::prefetch_behind;

/// The fields before the name.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FixedFields {
    /// The bytes after this field.
    pub size: u32,
    pub contig: i32,
    pub position: i32,
    /// Includes the NUL at its end.
    pub name_length: u8,
    pub mapq: u8,
    pub bin: u16,
    pub operations: u16,
    pub flags: u16,
    pub bases: u32,
    pub mate_contig: i32,
    pub mate_position: i32,
    pub template_length: i32,
}

impl FixedFields {
    /// Whether any of `flags` is set.
    #[inline(always)]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    /// Sets the smallest bin of the BAM index that holds the record, if it ends at `end`.
    pub fn set_bin(&mut self, end: i64) {
        let start = i64::from(self.position);
        let level = (0..5).find(|level| start >> (14 + 3 * level) == (end - 1) >> (14 + 3 * level));
        self.bin = level.map_or(0, |level| (((1 << (15 - 3 * level)) - 1) / 7 + (start >> (14 + 3 * level))) as u16);
    }

    /// The bytes of the name, the CIGAR, the bases, the qualities and the optional fields.
    #[inline(always)]
    pub fn part_lengths(&self) -> [usize; 5] {
        let [name, cigar] = [self.name_length.into(), 4 * usize::from(self.operations)];
        let [nibbles, qualities] = [self.bases.div_ceil(2) as usize, self.bases as usize];
        let before_fields = size_of::<FixedFields>() + name + cigar + nibbles + qualities;
        [name, cigar, nibbles, qualities, (4 + self.size as usize).wrapping_sub(before_fields)]
    }

    pub fn write_over(&self, record: &mut [u8]) {
        record[..size_of::<FixedFields>()].copy_from_slice(bytemuck::bytes_of(self));
    }
}

/// The operation N. Behind a soft clip, as the second of two, it says that the real CIGAR is in the CG tag.
pub const SKIP: u32 = 3;

/// The two letters of each byte of a record's bases.
static LETTER_PAIRS: [[u8; 2]; 256] = {
    let letters = b"=ACMGRSVTWYHKDBN";
    let mut pairs = [[0; 2]; 256];
    let mut byte = 0;
    while byte < 256 {
        pairs[byte] = [letters[byte >> 4], letters[byte & 15]];
        byte += 1;
    }
    pairs
};

#[derive(Clone, Copy)]
pub struct BamView<'a> {
    /// A copy of the start of `bytes`. Changes to it reach only the copies that the `append` methods make.
    pub fixed: FixedFields,
    pub bytes: &'a [u8],
}

/// A record's optional fields. As a chain of adapters this is not inlined, and takes three times as long.
pub struct Fields<'a> {
    bytes: &'a [u8],
    /// Leaves out the CG tag.
    skips_cigar: bool,
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        loop {
            let field = Field::take(&mut self.bytes)?;
            if !self.skips_cigar || field.name != *b"CG" {
                return Some(field);
            }
        }
    }
}

/// The records that `bytes` consist of.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = BamView<'_>> {
    std::iter::from_fn(move || {
        let record = (!bytes.is_empty()).then(|| BamView::first_of(bytes))?;
        prefetch_behind(record.bytes);
        bytes = &bytes[record.bytes.len()..];
        Some(record)
    })
}

impl<'a> BamView<'a> {
    #[inline(always)]
    pub fn first_of(bytes: &'a [u8]) -> BamView<'a> {
        let fixed: FixedFields = pod_read_unaligned(&bytes[..size_of::<FixedFields>()]);
        BamView { fixed, bytes: &bytes[..4 + fixed.size as usize] }
    }

    /// The name, the CIGAR, the bases, the qualities and the optional fields.
    #[inline(always)]
    pub fn parts(&self) -> [&'a [u8]; 5] {
        let [name, cigar, nibbles, qualities, _] = self.fixed.part_lengths();
        let (name, rest) = self.bytes[size_of::<FixedFields>()..].split_at(name);
        let (cigar, rest) = rest.split_at(cigar);
        let (nibbles, rest) = rest.split_at(nibbles);
        let (qualities, fields) = rest.split_at(qualities);
        [name, cigar, nibbles, qualities, fields]
    }

    #[inline(always)]
    pub fn name(&self) -> &'a [u8] {
        &self.bytes[size_of::<FixedFields>()..][..usize::from(self.fixed.name_length) - 1]
    }

    /// The optional fields in BAM's encoding, with the CG tag of a long CIGAR.
    #[inline]
    pub fn field_bytes(&self) -> &'a [u8] {
        self.parts()[4]
    }

    /// All 255 if there are none.
    #[inline]
    pub fn qualities(&self) -> &'a [u8] {
        self.parts()[3]
    }

    pub fn has_qualities(&self) -> bool {
        self.qualities().first().is_some_and(|&first| first != 0xff)
    }

    /// Appends the bases as letters.
    pub fn spell(&self, letters: &mut Vec<u8>) {
        let start = letters.len();
        letters.resize(start + self.fixed.bases.next_multiple_of(2) as usize, 0);
        for (two, &byte) in letters[start..].as_chunks_mut().0.iter_mut().zip(self.parts()[2]) {
            *two = LETTER_PAIRS[usize::from(byte)];
        }
        letters.truncate(start + self.fixed.bases as usize);
    }

    #[inline(always)]
    fn has_long_cigar(&self) -> bool {
        self.fixed.operations == 2
            && matches!(self.parts()[1], [first, _, _, _, second, ..] if first & 15 == 4 && u32::from(second & 15) == SKIP)
    }

    #[inline(always)]
    fn all_fields(&self) -> Fields<'a> {
        Fields { bytes: self.parts()[4], skips_cigar: false }
    }

    #[inline(always)]
    pub fn fields(&self) -> Fields<'a> {
        Fields { skips_cigar: self.has_long_cigar(), ..self.all_fields() }
    }

    /// The value of the first tag with that `name`, if it is text.
    pub fn text_of_tag(&self, name: &[u8; 2]) -> Option<&'a [u8]> {
        let field = self.all_fields().find(|field| field.name == *name).filter(|field| field.kind == b'Z')?;
        field.value.strip_suffix(b"\0")
    }

    #[cold]
    fn long_cigar(&self) -> Option<&'a [u8]> {
        let is_cigar = |field: &Field| field.name == *b"CG" && field.kind == b'B' && b"Ii".contains(&field.value[0]);
        self.all_fields().filter(is_cigar).last().map(|field| &field.value[5..])
    }

    /// Each operation of the CIGAR as BAM has it: the length times 16, plus the operation's number.
    #[inline(always)]
    pub fn packed_operations(&self) -> impl DoubleEndedIterator<Item = u32> + use<'a> {
        let packed = self.has_long_cigar().then(|| self.long_cigar()).flatten().unwrap_or(self.parts()[1]);
        packed.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes))
    }

    #[inline(always)]
    pub fn operations(&self) -> impl DoubleEndedIterator<Item = (Operation, u32)> + use<'a> {
        self.packed_operations().map(|packed| (Operation::ALL[packed as usize & 15], packed >> 4))
    }

    #[inline]
    pub fn reference_length(&self) -> i64 {
        self.operations().filter(|part| part.0.is_on_reference()).map(|part| i64::from(part.1)).sum()
    }

    /// Where in `bytes` the value of the first tag with that `name` lies.
    pub fn range_of_tag(&self, name: &[u8; 2]) -> Option<Range<usize>> {
        let value = self.all_fields().find(|field| field.name == *name)?.value;
        let start = value.as_ptr().addr() - self.bytes.as_ptr().addr();
        Some(start..start + value.len())
    }

    /// Appends a copy with more `tags`, which are in BAM's encoding.
    pub fn append_with_tags(&self, tags: &[u8], bytes: &mut Vec<u8>) {
        let fixed = FixedFields { size: self.fixed.size + tags.len() as u32, ..self.fixed };
        for part in [bytemuck::bytes_of(&fixed), &self.bytes[size_of::<FixedFields>()..], tags] {
            bytes.extend_from_slice(part);
        }
    }

    /// Appends a copy without the tags that have these `names`.
    pub fn append_without_tags(&self, names: &[&[u8; 2]], bytes: &mut Vec<u8>) {
        self.append_editing_tags(bytes, |field, bytes| {
            if !names.contains(&&field.name) {
                field.append(bytes);
            }
        });
    }

    /// Appends a copy in which each tag is replaced by what `edit` appends for it.
    pub fn append_editing_tags(&self, bytes: &mut Vec<u8>, mut edit: impl FnMut(Field, &mut Vec<u8>)) {
        let start = bytes.len();
        bytes.extend_from_slice(&self.bytes[..self.bytes.len() - self.parts()[4].len()]);
        self.all_fields().for_each(|field| edit(field, bytes));
        FixedFields { size: (bytes.len() - start - 4) as u32, ..self.fixed }.write_over(&mut bytes[start..]);
    }

    /// Appends a copy with another `cigar`, and with the bin that goes with it.
    pub fn append_with_cigar(&self, cigar: &[(Operation, u32)], bytes: &mut Vec<u8>) {
        let start = bytes.len();
        let [name, _, nibbles, qualities, _] = self.parts();
        let packed = cigar.iter().flat_map(|&(operation, length)| (length << 4 | operation as u32).to_le_bytes());
        let span = reference_length(cigar);
        let count = u16::try_from(cigar.len());
        bytes.extend(bytemuck::bytes_of(&self.fixed).iter().chain(name));
        match count {
            Ok(_) => bytes.extend(packed.clone()),
            Err(_) => bytes.extend(bytemuck::bytes_of(&[self.fixed.bases << 4 | 4, (span as u32) << 4 | SKIP])),
        }
        bytes.extend(nibbles.iter().chain(qualities));
        self.fields().for_each(|field| field.append(bytes));
        if count.is_err() {
            bytes.extend(b"CGBI".iter().copied().chain((cigar.len() as u32).to_le_bytes()).chain(packed));
        }
        let size = (bytes.len() - start - 4) as u32;
        let mut fixed = FixedFields { size, operations: count.unwrap_or(2), ..self.fixed };
        fixed.set_bin(i64::from(fixed.position) + span.max(1) as i64);
        fixed.write_over(&mut bytes[start..]);
    }

    /// The position after its last base. As in samtools, a record covers at least one base, and an unmapped one no more.
    pub fn end(&self) -> i64 {
        let span = if self.fixed.has(flag::UNMAPPED) { 1 } else { self.reference_length().max(1) };
        i64::from(self.fixed.position) + span
    }
}

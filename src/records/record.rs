//! An alignment record, as the SAM specification has it.

use crate::dp::cigar::Operation;

pub mod flag {
    pub const PAIRED: u16 = 0x1;
    pub const PROPER_PAIR: u16 = 0x2;
    pub const UNMAPPED: u16 = 0x4;
    pub const MATE_UNMAPPED: u16 = 0x8;
    pub const REVERSE: u16 = 0x10;
    pub const MATE_REVERSE: u16 = 0x20;
    pub const FIRST: u16 = 0x40;
    pub const SECOND: u16 = 0x80;
    pub const SECONDARY: u16 = 0x100;
    pub const QC_FAIL: u16 = 0x200;
    pub const DUPLICATE: u16 = 0x400;
    pub const SUPPLEMENTARY: u16 = 0x800;
    pub const NOT_PRIMARY: u16 = SECONDARY | SUPPLEMENTARY;
}

/// A contig's number and a position in it, from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Locus {
    pub contig: usize,
    pub position: u64,
}

#[derive(Clone, Copy)]
pub enum TagValue<'a> {
    Character(u8),
    Number(u32),
    Text(&'a [u8]),
    /// Whole optional fields as SAM has them, with names of their own and tabs between them.
    Fields(&'a [u8]),
}

impl TagValue<'_> {
    /// The letter of its type in SAM. For whole fields, that of the first.
    pub fn sam_type(&self) -> u8 {
        match self {
            TagValue::Character(_) => b'A',
            TagValue::Number(_) => b'i',
            TagValue::Text(_) => b'Z',
            TagValue::Fields(fields) => fields[3],
        }
    }

    /// No value for an empty text.
    #[inline(always)]
    pub fn text(text: &[u8]) -> Option<TagValue<'_>> {
        (!text.is_empty()).then_some(TagValue::Text(text))
    }

    #[inline(always)]
    pub fn fields(text: &[u8]) -> Option<TagValue<'_>> {
        (!text.is_empty()).then_some(TagValue::Fields(text))
    }
}

/// An optional field. One without a value is left out.
pub type Tag<'a> = (&'static [u8; 2], Option<TagValue<'a>>);

/// The name under which a record lists the `TagValue::Fields` that are copied from its read.
pub const COPIED_TAGS: &[u8; 2] = b"CO";

pub struct Record<'a> {
    pub name: &'a [u8],
    pub flags: u16,
    pub locus: Option<Locus>,
    pub mapq: u8,
    pub cigar: &'a [(Operation, u32)],
    pub mate: Option<Locus>,
    /// SAM names the mate's contig even if it is the read's own, instead of writing `=`.
    pub spells_mate_contig: bool,
    pub template_length: i64,
    /// The bases and their qualities, on the reference's forward strand. SAM has `*` for none, and bwa prints nothing for an empty read.
    /// A code above that of N is a letter, which stands for itself.
    pub codes: Option<&'a [u8]>,
    pub qualities: Option<&'a [u8]>,
    pub tags: &'a [Tag<'a>],
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn tags(&self) -> impl Iterator<Item = (&'static [u8; 2], TagValue<'a>)> {
        self.tags.iter().filter_map(|&(name, value)| Some((name, value?)))
    }

    /// The optional fields that are copied from the read, as SAM text.
    pub fn copied_tags(&self) -> Option<&'a [u8]> {
        self.tags.iter().rev().find_map(|tag| match *tag {
            (name, Some(TagValue::Fields(fields))) if name == COPIED_TAGS => Some(fields),
            _ => None,
        })
    }
}

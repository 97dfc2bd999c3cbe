//! A read as every parser gives it.

/// What the flags of a BAM record say of its read. Reads from FASTQ and FASTA are all `Single`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Single,
    FirstMate,
    SecondMate,
    /// A secondary or supplementary record, which repeats a read.
    NotPrimary,
}

/// A record as its file has it. FASTA has no qualities.
#[derive(Default)]
pub struct RawRead {
    pub name: Vec<u8>,
    pub comment: Vec<u8>,
    pub letters: Vec<u8>,
    pub qualities: Vec<u8>,
    /// The optional fields of a BAM record, as they are stored.
    pub fields: Vec<u8>,
    /// The record was on the reverse strand. The letters and qualities have been turned back, but the fields have not.
    pub are_fields_reversed: bool,
    pub role: Role,
}

impl RawRead {
    #[inline(always)]
    pub fn clear(&mut self) {
        [&mut self.name, &mut self.comment, &mut self.letters, &mut self.qualities].into_iter().for_each(Vec::clear);
        self.fields.clear();
    }
}

//! A read as every parser gives it.

/// A record as its file has it. FASTA has no qualities.
#[derive(Default)]
pub struct RawRead {
    pub name: Vec<u8>,
    pub comment: Vec<u8>,
    pub letters: Vec<u8>,
    pub qualities: Vec<u8>,
    /// The optional fields of a BAM record, as they are stored.
    pub fields: Vec<u8>,
    /// The letters of a FASTA record that were only counted, for lack of memory.
    pub dropped: usize,
}

impl RawRead {
    #[inline(always)]
    pub fn clear(&mut self) {
        [&mut self.name, &mut self.comment, &mut self.letters, &mut self.qualities].into_iter().for_each(Vec::clear);
        self.fields.clear();
        self.dropped = 0;
    }
}

/// How long a record may be.
#[derive(Clone, Copy)]
pub struct Lengths {
    /// Past this it is refused.
    pub most: usize,
    /// Past this its letters are dropped.
    pub held: usize,
}

impl Lengths {
    pub fn up_to(most: usize) -> Lengths {
        Lengths { most, held: usize::MAX }
    }
}

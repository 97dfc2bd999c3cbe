//! A read as every parser gives it.

/// A record as its file has it. FASTA has no qualities.
#[derive(Default)]
pub struct RawRead {
    pub name: Vec<u8>,
    pub comment: Vec<u8>,
    pub letters: Vec<u8>,
    pub qualities: Vec<u8>,
}

impl RawRead {
    #[inline(always)]
    pub fn clear(&mut self) {
        [&mut self.name, &mut self.comment, &mut self.letters, &mut self.qualities].into_iter().for_each(Vec::clear);
    }
}

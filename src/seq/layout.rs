//! Where each contig's lines lie in a FASTA file, which is what a .fai file records.

use memchr::memchr_iter;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    /// Of the first line of bases.
    pub offset: u64,
    pub line_bases: u64,
    pub line_bytes: u64,
    /// All that the lines hold but their ends. Blanks make it more than the contig's length.
    pub characters: u64,
    /// A line other than the last differs from the first.
    pub ragged: bool,
    ended: bool,
}

/// Follows a file from its first header on.
#[derive(Default)]
pub struct Layouts {
    contigs: Vec<Layout>,
    offset: u64,
    /// The line so far: its bytes, and its first and last one.
    line: (u64, u8, u8),
}

impl Layouts {
    pub fn starting_at(offset: u64) -> Layouts {
        Layouts { offset, ..Layouts::default() }
    }

    fn extend_line(&mut self, bytes: &[u8]) {
        if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
            self.line = (self.line.0 + bytes.len() as u64, if self.line.0 == 0 { first } else { self.line.1 }, last);
        }
    }

    fn end_line(&mut self) {
        let (length, first, last) = std::mem::take(&mut self.line);
        let bases = length - u64::from(last == b'\r');
        let bytes = length + 1;
        self.offset += bytes;
        match self.contigs.last_mut() {
            Some(contig) if first != b'>' => {
                if contig.line_bytes == 0 {
                    contig.line_bases = bases;
                    contig.line_bytes = bytes;
                }
                contig.ragged |= bases > 0 && (contig.ended || bases > contig.line_bases);
                contig.ended |= (bases, bytes) != (contig.line_bases, contig.line_bytes);
                contig.characters += bases;
            }
            _ => self.contigs.push(Layout { offset: self.offset, ..Layout::default() }),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut start = 0;
        for end in memchr_iter(b'\n', bytes) {
            self.extend_line(&bytes[start..end]);
            self.end_line();
            start = end + 1;
        }
        self.extend_line(&bytes[start..]);
    }

    pub fn finish(mut self) -> Vec<Layout> {
        if self.line.0 > 0 {
            self.end_line();
        }
        self.contigs
    }
}

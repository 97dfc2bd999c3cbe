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

/// Neighbouring lines of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lines {
    Header,
    /// So many lines that are alike. Only the last of a file can have no ending.
    Sequence {
        count: u64,
        characters: u64,
        ending: &'static [u8],
    },
}

/// What is recorded of a file's lines.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub enum Detail {
    #[default]
    None,
    Contigs,
    EveryLine,
}

/// Follows a file from its first header on.
#[derive(Default)]
pub struct Layouts {
    contigs: Vec<Layout>,
    detail: Detail,
    lines: Vec<Lines>,
    offset: u64,
    /// The line so far: its bytes, and its first and last one.
    line: (u64, u8, u8),
}

impl Layouts {
    pub fn starting_at(offset: u64, detail: Detail) -> Layouts {
        Layouts { offset, detail, ..Layouts::default() }
    }

    fn extend_line(&mut self, bytes: &[u8]) {
        if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
            self.line = (self.line.0 + bytes.len() as u64, if self.line.0 == 0 { first } else { self.line.1 }, last);
        }
    }

    fn record(&mut self, first: u8, characters: u64, ending: &'static [u8]) {
        match self.lines.last_mut() {
            _ if first == b'>' => self.lines.push(Lines::Header),
            Some(Lines::Sequence { count, characters: usual, ending: usual_ending })
                if *usual == characters && usual_ending.len() == ending.len() =>
            {
                *count += 1
            }
            _ => self.lines.push(Lines::Sequence { count: 1, characters, ending }),
        }
    }

    /// The lines that are recorded so far, as runs.
    pub fn runs(&self) -> u64 {
        self.lines.len() as u64
    }

    /// `endings` are those of a line without a carriage return and of one with it.
    fn end_line(&mut self, endings: [&'static [u8]; 2]) {
        let (length, first, last) = std::mem::take(&mut self.line);
        let bases = length - u64::from(last == b'\r');
        let bytes = length + 1;
        if self.detail == Detail::EveryLine {
            self.record(first, bases, endings[usize::from(last == b'\r')]);
        }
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
            self.end_line([b"\n", b"\r\n"]);
            start = end + 1;
        }
        self.extend_line(&bytes[start..]);
    }

    pub fn finish(mut self) -> (Vec<Layout>, Vec<Lines>) {
        if self.line.0 > 0 {
            self.end_line([b""; 2]);
        }
        (self.contigs, self.lines)
    }
}

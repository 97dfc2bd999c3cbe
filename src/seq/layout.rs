//! Where each contig's lines lie in a FASTA file, which is what a .fai file records.

use memchr::memchr_iter;

/// What a .fai file says of the lines of one contig.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FaiEntry {
    /// The offset in the file of the first line of bases.
    pub offset: u64,
    pub line_bases: u64,
    pub line_bytes: u64,
    /// The bytes of the lines without their line ends. With blanks, that is more than the contig's length.
    pub characters: u64,
    /// A line other than the last differs from the first.
    pub ragged: bool,
    /// A line has differed from the first, so it must be the last.
    ended: bool,
}

/// A header line, or consecutive lines of sequence that have one length and one line end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineRun {
    Header,
    /// Only a file's last line can have an empty `ending`.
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

/// Records the lines of a FASTA file as its bytes pass, from the first header on.
#[derive(Default)]
pub struct LineRecorder {
    contigs: Vec<FaiEntry>,
    detail: Detail,
    lines: Vec<LineRun>,
    offset: u64,
    /// The current line so far: its length, its first byte and its last byte.
    line: (u64, u8, u8),
}

impl LineRecorder {
    pub fn starting_at(offset: u64, detail: Detail) -> LineRecorder {
        LineRecorder { offset, detail, ..LineRecorder::default() }
    }

    fn extend_line(&mut self, bytes: &[u8]) {
        if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
            self.line = (self.line.0 + bytes.len() as u64, if self.line.0 == 0 { first } else { self.line.1 }, last);
        }
    }

    fn record(&mut self, first: u8, characters: u64, ending: &'static [u8]) {
        match self.lines.last_mut() {
            _ if first == b'>' => self.lines.push(LineRun::Header),
            Some(LineRun::Sequence { count, characters: usual, ending: usual_ending })
                if *usual == characters && usual_ending.len() == ending.len() =>
            {
                *count += 1
            }
            _ => self.lines.push(LineRun::Sequence { count: 1, characters, ending }),
        }
    }

    /// The number of `LineRun`s so far.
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
            _ => self.contigs.push(FaiEntry { offset: self.offset, ..FaiEntry::default() }),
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

    pub fn finish(mut self) -> (Vec<FaiEntry>, Vec<LineRun>) {
        if self.line.0 > 0 {
            self.end_line([b""; 2]);
        }
        (self.contigs, self.lines)
    }
}

//! Where the contigs and the ambiguous runs of a reference lie.

/// bwa and BAM hold a contig's length in a signed 32-bit integer.
pub const MAX_CONTIG_BASES: u64 = (1 << 31) - 1;
pub const MAX_CONTIGS: usize = 100_000_000;
/// bwa reads a name into a buffer of this size.
pub const MAX_NAME_BYTES: usize = 1023;

/// A title line's name, which ends at the first white space, and the rest of the line if there is any.
pub fn split_title(title: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr::memchr2(b' ', b'\t', title) {
        Some(end) => (&title[..end], Some(&title[end + 1..])),
        None => (title, None),
    }
}

pub fn is_uracil(letter: u8) -> bool {
    letter.eq_ignore_ascii_case(&b'U')
}

/// A run of one letter that is not A, C, G or T. bwa calls it a hole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hole {
    pub offset: u64,
    pub length: u64,
    pub letter: u8,
}

impl Hole {
    pub fn end(&self) -> u64 {
        self.offset + self.length
    }
}

/// The parts of `holes` that lie in `range`.
pub fn holes_in(holes: &[Hole], range: std::ops::Range<u64>) -> impl Iterator<Item = Hole> {
    let later = &holes[holes.partition_point(|hole| hole.end() <= range.start)..];
    later.iter().take_while(move |hole| hole.offset < range.end).map(move |hole| {
        let offset = hole.offset.max(range.start);
        Hole { offset, length: hole.end().min(range.end) - offset, letter: hole.letter }
    })
}

/// Replaces the ambiguous bases in `letters`, which start at position `start`, by the FASTA file's letters in upper
/// case.
pub fn restore_holes(holes: &[Hole], start: u64, letters: &mut [u8]) {
    for hole in holes_in(holes, start..start + letters.len() as u64) {
        letters[(hole.offset - start) as usize..][..hole.length as usize].fill(hole.letter.to_ascii_uppercase());
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Contig<'a> {
    /// Its header line, without the '>'. A loaded index has only the name.
    pub title: &'a [u8],
    pub offset: u64,
    pub length: u64,
}

impl<'a> Contig<'a> {
    /// The first word of the title. Blanks before it are skipped, as bwa does when it loads an index.
    pub fn name(&self) -> &'a [u8] {
        split_title(self.title.trim_ascii_start()).0
    }

    pub fn end(&self) -> u64 {
        self.offset + self.length
    }
}

/// The contigs in order. They share three allocations, because there may be millions.
#[derive(Clone, Debug, PartialEq)]
pub struct Contigs {
    titles: Vec<u8>,
    /// Where each contig starts in `titles` and in the text, and where the last one ends.
    title_starts: Vec<usize>,
    offsets: Vec<u64>,
}

impl Default for Contigs {
    fn default() -> Self {
        Contigs { titles: Vec::new(), title_starts: vec![0], offsets: vec![0] }
    }
}

impl Contigs {
    /// The memory of a contig beside its title.
    pub const BYTES_EACH: u64 = (size_of::<usize>() + size_of::<u64>()) as u64;

    pub fn with_capacity(contigs: usize) -> Contigs {
        let mut empty = Contigs::default();
        empty.title_starts.reserve_exact(contigs);
        empty.offsets.reserve_exact(contigs);
        empty
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The total length of the contigs.
    pub fn bases(&self) -> u64 {
        self.offsets[self.len()]
    }

    pub fn push(&mut self, title: &[u8], length: u64) {
        self.titles.extend_from_slice(title);
        self.title_starts.push(self.titles.len());
        self.offsets.push(self.bases() + length);
    }

    #[inline]
    pub fn get(&self, number: usize) -> Contig<'_> {
        let title = &self.titles[self.title_starts[number]..self.title_starts[number + 1]];
        Contig { title, offset: self.offsets[number], length: self.offsets[number + 1] - self.offsets[number] }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Contig<'_>> + Clone {
        (0..self.len()).map(|number| self.get(number))
    }

    /// The number of the contig that holds `position`. A position past the end gives the last contig.
    #[inline]
    pub fn at(&self, position: u64) -> usize {
        self.offsets[..self.len()].partition_point(|&offset| offset <= position) - 1
    }
}

//! Reads in batches, filtered, stripped of barcodes and trimmed as bwa does it.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use multiversion::multiversion;

use super::bam::BamParser;
pub use super::bam::Mates;
use super::fastx::FastxParser;
use super::input::{ChunkReader, Input};
use super::{any_fails, encode};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{Stream, ahead, generate};
use crate::support::quote;

/// bwa holds the length of a CIGAR operation in 14 bits.
pub const MAX_READ_BASES: usize = 16_383;
pub const MAX_NAME_BYTES: usize = 4096;
pub const MAX_BARCODE_BASES: u8 = 63;
/// Trimming leaves at least this many bases.
const MIN_TRIMMED_BASES: usize = 35;
/// Barcode bases of lower quality are written in lower case.
const LOW_BARCODE_QUALITY: u8 = b'!' + 13;

/// The flags of `bwa aln` that decide which reads there are.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ReadOptions {
    pub trim_quality: i32,
    pub barcode_bases: u8,
    pub illumina_qualities: bool,
    pub drop_filtered: bool,
    pub bam: bool,
    pub mates: Mates,
    /// Keeps no names, barcodes or qualities, which the search does not need.
    pub codes_only: bool,
}

/// Every `count`-th read, from the one numbered `index` (from 0) on.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

/// A record as its file has it. FASTA has no qualities.
#[derive(Default)]
pub struct RawRead {
    pub name: Vec<u8>,
    pub comment: Vec<u8>,
    pub letters: Vec<u8>,
    pub qualities: Vec<u8>,
}

enum Parser {
    Fastx(FastxParser),
    Bam(BamParser),
}

/// A file's records, one at a time.
pub struct Records {
    pub name: String,
    pub current: RawRead,
    parser: Parser,
    count: u64,
    monitor: Arc<Monitor>,
}

impl Records {
    /// `bam` says which records of a BAM file to take, or that the file must not be BAM.
    pub fn new(input: Input, bam: Option<Mates>, max_bases: usize, monitor: &Arc<Monitor>) -> Result<Self> {
        let (name, reader) = (input.name, ChunkReader::new(input.chunks));
        let parser = match (input.is_bam, bam) {
            (false, None) => Parser::Fastx(FastxParser::new(reader, max_bases)),
            (true, Some(mates)) => Parser::Bam(BamParser::new(reader, mates, max_bases).context(name.clone())?),
            (true, None) => {
                bail!("{name}: this is a BAM file; pass -b to `align` or `map`, or convert it with `samtools fastq`")
            }
            (false, Some(_)) => bail!("{name}: this is not a BAM file, which -b says it is; leave -b out"),
        };
        Ok(Records { name, current: RawRead::default(), parser, count: 0, monitor: Arc::clone(monitor) })
    }

    /// The file, the place and the name of the current record.
    #[cold]
    fn place(&self) -> String {
        let line = if let Parser::Fastx(parser) = &self.parser {
            format!(", line {}", parser.line_number())
        } else {
            String::new()
        };
        let name =
            if self.current.name.is_empty() { String::new() } else { format!(" ({})", quote(&self.current.name)) };
        format!("{}{line}, record {}{name}", self.name, self.count)
    }

    /// Moves on to the next record, if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let read = &mut self.current;
        for field in [&mut read.name, &mut read.comment, &mut read.letters, &mut read.qualities] {
            field.clear();
        }
        self.count += 1;
        let found = match &mut self.parser {
            Parser::Fastx(parser) => parser.next(read),
            Parser::Bam(parser) => parser.next(read),
        };
        if self.count == 1 && matches!(&self.parser, Parser::Fastx(parser) if parser.skipped_text) {
            self.monitor.warn(format_args!("{}: the text above the first '>' is skipped", self.name));
        }
        found.with_context(|| self.place())
    }
}

/// One read of a batch.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub name: &'a [u8],
    pub barcode: &'a [u8],
    /// All bases but the barcode, as codes.
    pub codes: &'a [u8],
    /// Empty for FASTA.
    pub qualities: &'a [u8],
    /// The bases that trimming left.
    pub length: usize,
}

impl<'a> Read<'a> {
    /// The codes that are aligned.
    pub fn trimmed(&self) -> &'a [u8] {
        &self.codes[..self.length]
    }
}

#[derive(Clone, Copy)]
struct Entry {
    text: usize,
    codes: usize,
    name_length: u16,
    barcode_length: u16,
    quality_length: u16,
    full_length: u16,
    length: u16,
}

#[derive(Default)]
pub struct Batch {
    /// Each read's name, barcode and qualities.
    text: Vec<u8>,
    codes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn read(&self, index: usize) -> Read<'_> {
        let entry = self.entries[index];
        let (name, rest) = self.text[entry.text..].split_at(entry.name_length.into());
        let (barcode, rest) = rest.split_at(entry.barcode_length.into());
        let codes = &self.codes[entry.codes..][..entry.full_length.into()];
        Read { name, barcode, codes, qualities: &rest[..entry.quality_length.into()], length: entry.length.into() }
    }

    /// The codes of all reads.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// Where a read's trimmed codes are among `codes`.
    pub fn span(&self, index: usize) -> std::ops::Range<usize> {
        let entry = &self.entries[index];
        entry.codes..entry.codes + usize::from(entry.length)
    }

    /// An empty batch with room for as much as this one holds, and a little more.
    fn successor(&self) -> Batch {
        let room = |length: usize| length + length / 16;
        Batch {
            text: Vec::with_capacity(room(self.text.len())),
            codes: Vec::with_capacity(room(self.codes.len())),
            entries: Vec::with_capacity(self.len()),
        }
    }

    #[inline(always)]
    fn push(&mut self, name: &[u8], raw: &RawRead, barcode_bases: usize, options: &ReadOptions) {
        let (barcode, letters) = raw.letters.split_at(barcode_bases);
        let qualities = raw.qualities.get(barcode_bases..).unwrap_or_default();
        let length = trimmed_length(qualities, options.trim_quality).unwrap_or(letters.len());
        let [name, barcode, qualities] =
            [name, barcode, qualities].map(|text| if options.codes_only { &[] } else { text });
        self.entries.push(Entry {
            text: self.text.len(),
            codes: self.codes.len(),
            name_length: name.len() as u16,
            barcode_length: barcode.len() as u16,
            quality_length: qualities.len() as u16,
            full_length: letters.len() as u16,
            length: length as u16,
        });
        self.text.extend_from_slice(name);
        self.text.extend(barcode.iter().enumerate().map(|(index, letter)| match raw.qualities.get(index) {
            Some(&quality) if quality < LOW_BARCODE_QUALITY => letter.to_ascii_lowercase(),
            _ => letter.to_ascii_uppercase(),
        }));
        self.text.extend_from_slice(qualities);
        self.codes.extend(letters.iter().map(|&letter| encode(letter)));
    }
}

/// Where to cut so that the 3' end falls short of `threshold` by the most, if anywhere.
fn trimmed_length(qualities: &[u8], threshold: i32) -> Option<usize> {
    if threshold <= 0 {
        return None;
    }
    let (mut shortfall, mut best) = (0, (0, None));
    for (index, &quality) in qualities.iter().enumerate().skip(MIN_TRIMMED_BASES).rev() {
        shortfall += i64::from(threshold) - i64::from(quality - b'!');
        if shortfall < 0 {
            break;
        } else if shortfall > best.0 {
            best = (shortfall, Some(index));
        }
    }
    best.1
}

/// How many reads, or bases, a batch may hold.
#[derive(Clone, Copy)]
pub struct BatchSize {
    pub reads: usize,
    pub bytes: usize,
}

pub struct Reader {
    records: Records,
    options: ReadOptions,
    /// Dropping a mate would put the two files out of step.
    paired: bool,
    shard: Shard,
    /// The reads before the next one of the shard.
    to_skip: u32,
}

/// Checks a record and gives the lengths of its name and its barcode, unless bwa drops it.
#[inline(always)]
fn admit(raw: &mut RawRead, options: &ReadOptions, paired: bool, monitor: &Monitor) -> Result<Option<(usize, usize)>> {
    ensure!(!raw.name.is_empty(), "the read has no name; put one straight after the '@' or '>'");
    ensure!(raw.name.len() <= MAX_NAME_BYTES, "the name is over the limit of {MAX_NAME_BYTES} bytes; shorten it");
    ensure!(
        !any_fails(&raw.name, |byte| !byte.is_ascii_control()),
        "the name has a control character, which SAM cannot hold; remove it"
    );
    ensure!(
        !paired || !raw.letters.is_empty(),
        "the read is empty, which would put the mates out of step; remove the pair from both files"
    );
    let barcode_bases = if options.bam { 0 } else { options.barcode_bases.into() };
    let after_colon = || raw.comment.iter().skip_while(|&&byte| byte != b':').nth(1);
    if options.drop_filtered && after_colon() == Some(&b'Y') {
        monitor.add("filtered_reads", 1);
        return Ok(None);
    } else if raw.letters.len() <= barcode_bases {
        monitor.add("empty_reads", 1);
        return Ok(None);
    }
    if options.illumina_qualities && !options.bam {
        ensure!(
            !any_fails(&raw.qualities, |quality| quality >= b'@'),
            "a quality is below '@', so these are not Phred+64 reads; leave -I out"
        );
        raw.qualities.iter_mut().for_each(|quality| *quality -= b'@' - b'!');
    }
    let has_mate_suffix = !options.bam && matches!(raw.name[..], [_, .., b'/', b'1' | b'2']);
    Ok(Some((raw.name.len() - 2 * usize::from(has_mate_suffix), barcode_bases)))
}

/// Deals reads to the `batches` in turn until these are full or the file ends.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn fill(reader: &mut Reader, batches: &mut [Batch], size: BatchSize) -> Result<()> {
    let Reader { records, options, paired, shard, to_skip } = reader;
    let mut turn = 0;
    while (turn > 0 || (batches[0].len() < size.reads && batches[0].text.len() + batches[0].codes.len() < size.bytes))
        && records.advance()?
    {
        let admitted =
            admit(&mut records.current, options, *paired, &records.monitor).with_context(|| records.place())?;
        let Some((name, barcode)) = admitted else { continue };
        if *to_skip == 0 {
            batches[turn].push(&records.current.name[..name], &records.current, barcode, options);
            turn = if turn + 1 < batches.len() { turn + 1 } else { 0 };
        }
        *to_skip = to_skip.checked_sub(1).unwrap_or(shard.count - 1);
    }
    Ok(())
}

impl Reader {
    pub fn new(input: Input, options: ReadOptions, paired: bool, monitor: &Arc<Monitor>) -> Result<Self> {
        let records = Records::new(input, options.bam.then_some(options.mates), MAX_READ_BASES, monitor)?;
        Ok(Reader { records, options, paired, shard: Shard { index: 0, count: 1 }, to_skip: 0 })
    }

    pub fn only(self, shard: Shard) -> Self {
        Reader { shard, to_skip: shard.index, ..self }
    }

    /// The file's reads, parsed on a thread of their own and dealt in turn to `N` batches at a time.
    pub fn interleaved<const N: usize>(mut self, size: BatchSize) -> Stream<[Batch; N]> {
        let mut next: [Batch; N] = std::array::from_fn(|_| Batch::default());
        let batches = generate(move || {
            let monitor = Arc::clone(&self.records.monitor);
            monitor.time("read_reads", || fill(&mut self, &mut next, size))?;
            let successors = next.each_ref().map(Batch::successor);
            Ok(Some(std::mem::replace(&mut next, successors)).filter(|batches| batches[0].len() > 0))
        });
        Box::new(ahead(batches, 1))
    }

    pub fn batches(self, size: BatchSize) -> Stream<Batch> {
        Box::new(self.interleaved(size).map(|batches| batches.map(|[batch]| batch)))
    }
}

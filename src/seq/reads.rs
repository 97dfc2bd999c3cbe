//! Reads in batches, filtered, stripped of barcodes and trimmed as bwa does it.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::alphabet::{any_fails, encode};
pub use super::bam::Mates;
use super::input::Input;
use super::parse::{Collector, collect_reads};
use super::raw_read::RawRead;
use crate::support::figures::{Count, Stage};
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, ahead, generate};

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
    /// Dropping a mate would put the two files out of step.
    pub paired: bool,
}

/// Every `count`-th read, from the one numbered `index` (from 0) on.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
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
struct ReadLayout {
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
    layouts: Vec<ReadLayout>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.layouts.len()
    }

    pub fn read(&self, index: usize) -> Read<'_> {
        let layout = self.layouts[index];
        let (name, rest) = self.text[layout.text..].split_at(layout.name_length.into());
        let (barcode, rest) = rest.split_at(layout.barcode_length.into());
        let codes = &self.codes[layout.codes..][..layout.full_length.into()];
        Read { name, barcode, codes, qualities: &rest[..layout.quality_length.into()], length: layout.length.into() }
    }

    /// The codes of all reads.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// Where a read's trimmed codes are among `codes`.
    pub fn span(&self, index: usize) -> std::ops::Range<usize> {
        let layout = &self.layouts[index];
        layout.codes..layout.codes + usize::from(layout.length)
    }

    /// An empty batch with room for as much as this one holds, and a little more.
    fn successor(&self) -> Batch {
        let room = |length: usize| length + length / 16;
        Batch {
            text: Vec::with_capacity(room(self.text.len())),
            codes: Vec::with_capacity(room(self.codes.len())),
            layouts: Vec::with_capacity(self.len()),
        }
    }

    /// Appends a read of another batch.
    fn copy(&mut self, other: &Batch, index: usize) {
        let layout = other.layouts[index];
        let text_length = usize::from(layout.name_length + layout.barcode_length + layout.quality_length);
        self.layouts.push(ReadLayout { text: self.text.len(), codes: self.codes.len(), ..layout });
        self.text.extend_from_slice(&other.text[layout.text..][..text_length]);
        self.codes.extend_from_slice(&other.codes[layout.codes..][..layout.full_length.into()]);
    }

    #[inline(always)]
    fn push(&mut self, name: &[u8], raw: &RawRead, barcode_bases: usize, options: &ReadOptions) {
        let (barcode, letters) = raw.letters.split_at(barcode_bases);
        let qualities = raw.qualities.get(barcode_bases..).unwrap_or_default();
        let length = trimmed_length(qualities, options.trim_quality).unwrap_or(letters.len());
        let [name, barcode, qualities] =
            [name, barcode, qualities].map(|text| if options.codes_only { &[] } else { text });
        self.layouts.push(ReadLayout {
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
    let mut shortfall = 0;
    let mut best = (0, None);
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

/// The reads that bwa keeps of some records, and how many it drops.
#[derive(Default)]
struct Admitted {
    options: ReadOptions,

    reads: Batch,
    filtered: u64,
    empty: u64,
}

impl Collector for Admitted {
    #[inline(always)]
    fn add(&mut self, raw: &mut RawRead) -> Result<()> {
        let options = &self.options;
        ensure!(!raw.name.is_empty(), "the read has no name; put one straight after the '@' or '>'");
        ensure!(raw.name.len() <= MAX_NAME_BYTES, "the name is over the limit of {MAX_NAME_BYTES} bytes; shorten it");
        ensure!(
            !any_fails(&raw.name, |byte| !byte.is_ascii_control()),
            "the name has a control character, which SAM cannot hold; remove it"
        );
        ensure!(
            !options.paired || !raw.letters.is_empty(),
            "the read is empty, which would put the mates out of step; remove the pair from both files"
        );
        let barcode_bases = if options.bam { 0 } else { options.barcode_bases.into() };
        let after_colon = || raw.comment.iter().skip_while(|&&byte| byte != b':').nth(1);
        if options.drop_filtered && after_colon() == Some(&b'Y') {
            self.filtered += 1;
            return Ok(());
        } else if raw.letters.len() <= barcode_bases {
            self.empty += 1;
            return Ok(());
        }
        if options.illumina_qualities && !options.bam {
            ensure!(
                !any_fails(&raw.qualities, |quality| quality >= b'@'),
                "a quality is below '@', so these are not Phred+64 reads; leave -I out"
            );
            raw.qualities.iter_mut().for_each(|quality| *quality -= b'@' - b'!');
        }
        let has_mate_suffix = !options.bam && matches!(raw.name[..], [_, .., b'/', b'1' | b'2']);
        self.reads.push(&raw.name[..raw.name.len() - 2 * usize::from(has_mate_suffix)], raw, barcode_bases, options);
        Ok(())
    }
}

pub struct Reader {
    parsed: TryIter<Admitted>,
    current: Batch,
    /// The reads of `current` that have been dealt or skipped.
    taken: usize,
    shard: Shard,
    /// The reads before the next one of the shard.
    to_skip: u32,
    monitor: Arc<Monitor>,
}

impl Reader {
    pub fn new(input: Input, options: ReadOptions, monitor: &Arc<Monitor>) -> Result<Self> {
        let empty = move |bytes: usize| {
            let text = Vec::with_capacity(if options.codes_only { 0 } else { bytes / 3 * 2 });
            let reads = Batch { text, codes: Vec::with_capacity(bytes / 2), layouts: Vec::new() };
            Admitted { options, reads, ..Admitted::default() }
        };
        Ok(Reader {
            parsed: collect_reads(input, options.bam.then_some(options.mates), MAX_READ_BASES, monitor, empty)?,
            current: Batch::default(),
            taken: 0,
            shard: Shard { index: 0, count: 1 },
            to_skip: 0,
            monitor: Arc::clone(monitor),
        })
    }

    /// Deals reads to the `batches` in turn until these are full or the file ends.
    fn fill(&mut self, batches: &mut [Batch], size: BatchSize) -> Result<()> {
        let mut turn = 0;
        while turn > 0 || (batches[0].len() < size.reads && batches[0].text.len() + batches[0].codes.len() < size.bytes)
        {
            if self.taken == self.current.len() {
                let Some(admitted) = self.parsed.next().transpose()? else { break };
                self.monitor.add(Count::FilteredReads, admitted.filtered);
                self.monitor.add(Count::EmptyReads, admitted.empty);
                self.current = admitted.reads;
                self.taken = 0;
                continue;
            }
            if self.to_skip == 0 {
                batches[turn].copy(&self.current, self.taken);
                turn = if turn + 1 < batches.len() { turn + 1 } else { 0 };
            }
            self.taken += 1;
            self.to_skip = self.to_skip.checked_sub(1).unwrap_or(self.shard.count - 1);
        }
        Ok(())
    }

    pub fn only(self, shard: Shard) -> Self {
        Reader { shard, to_skip: shard.index, ..self }
    }

    /// The file's reads, dealt in turn, by a thread of their own, to `N` batches at a time.
    pub fn interleaved<const N: usize>(mut self, size: BatchSize) -> TryIter<[Batch; N]> {
        let mut next: [Batch; N] = std::array::from_fn(|_| Batch::default());
        let batches = generate(move || {
            let monitor = Arc::clone(&self.monitor);
            monitor.time(Stage::ReadReads, || self.fill(&mut next, size))?;
            let successors = next.each_ref().map(Batch::successor);
            Ok(Some(std::mem::replace(&mut next, successors)).filter(|batches| batches[0].len() > 0))
        });
        Box::new(ahead(batches, 1))
    }

    pub fn batches(self, size: BatchSize) -> TryIter<Batch> {
        Box::new(self.interleaved(size).map(|batches| batches.map(|[batch]| batch)))
    }
}

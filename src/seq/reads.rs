//! The reads of one file, filtered, stripped of barcodes and trimmed as bwa does it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};

use super::alphabet::any_fails;
use super::bam::{MateFilter, RecordChoice};
use super::batch::{Batch, Read};
use super::chunks::Summary;
use super::collate::Collation;
use super::input::Input;
use super::parse::{Collector, collect_bam_reads, collect_reads};
use super::raw_read::RawRead;
use super::tags::TagFilter;
use crate::machine::Machine;
use crate::support::budget::Budget;
use crate::support::figures::{Count, Stage};
use crate::support::lock;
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

/// Which of bwa's aligners the reads are for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Aln,
    /// `mem` takes empty and long reads, any digit as a mate's suffix, and BAM without a flag.
    Mem { most_bases: usize, keeps_comments: bool },
}

/// The flags that decide which reads there are, and what is kept of each.
#[derive(Clone, Default)]
pub struct ReadOptions {
    pub purpose: Purpose,
    pub trim_quality: i32,
    pub barcode_bases: u8,
    pub illumina_qualities: bool,
    pub drop_filtered: bool,
    pub bam: bool,
    pub records: RecordChoice,
    /// If set, the mates of a BAM file are brought together.
    pub collation: Option<Collation>,
    pub temporary_folder: PathBuf,
    /// Keeps no names, barcodes or qualities, which the search does not need.
    pub codes_only: bool,
    /// The tags of BAM records that become the reads' comments.
    pub tags: TagFilter,
    /// Keeps empty reads, for dropping one mate would put the two files out of step.
    pub paired: bool,
    /// For `meth`, which takes a further suffix off a name, and shows IUPAC codes. It must turn those into N for the aligner.
    pub is_bisulfite: bool,
}

impl ReadOptions {
    /// The same for a BAM file of which only some mates are taken.
    pub fn taking(self, mates: MateFilter) -> ReadOptions {
        ReadOptions { records: RecordChoice { mates, ..self.records }, ..self }
    }

    /// Fails if the options do not fit a `file` that is BAM, or one that is not.
    pub fn check_format(&self, file: &str, is_bam: bool) -> Result<()> {
        if self.purpose == Purpose::Aln {
            ensure!(
                self.bam || !is_bam,
                "{file}: this is a BAM or CRAM file; pass -b to `align` or `map`, or convert it with `samtools fastq`"
            );
            ensure!(is_bam || !self.bam, "{file}: this is not a BAM or CRAM file, which -b says it is; leave -b out");
        }
        ensure!(
            is_bam || !self.tags.keeps_others,
            "{file}: this is not BAM or CRAM, so it has no tags; leave --keep-tags out"
        );
        Ok(())
    }
}

/// Every `count`-th read, from the one numbered `index` (from 0) on.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const ALL: Shard = Shard { index: 0, count: 1 };
}

/// The length after bwa's quality trimming, which cuts off the 3' end whose qualities fall furthest below `threshold` in sum.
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

/// The reads of one chunk that bwa would keep, and the counts of those that it would drop.
#[derive(Default)]
struct KeptReads {
    options: Arc<ReadOptions>,
    is_bam: bool,
    reads: Batch,
    displaced_tags: BTreeSet<[u8; 2]>,
    has_lost_umi: bool,
    filtered: u64,
    empty: u64,
    text_bytes: u64,
}

impl Collector for KeptReads {
    #[inline(always)]
    fn add(&mut self, raw: &mut RawRead) -> Result<()> {
        let options = &*self.options;
        ensure!(!raw.name.is_empty(), "the read has no name; put one straight after the '@' or '>'");
        ensure!(raw.name.len() <= MAX_NAME_BYTES, "the name is over the limit of {MAX_NAME_BYTES} bytes; shorten it");
        ensure!(
            !any_fails(&raw.name, |byte| !byte.is_ascii_control()),
            "the name has a control character, which SAM cannot hold; remove it"
        );
        if self.is_bam {
            options.tags.spell(raw, &mut self.displaced_tags)?;
            self.has_lost_umi = self.has_lost_umi || options.tags.loses_umi(raw);
        }
        let role = raw.role;
        if let Purpose::Mem { keeps_comments, .. } = options.purpose {
            let comment = if keeps_comments || self.is_bam { &raw.comment[..] } else { &[] };
            ensure!(
                !any_fails(comment, |byte| byte == b'\t' || !byte.is_ascii_control()),
                "the comment has a control character, which SAM cannot hold; remove it, or leave -C out"
            );
            match raw.name[..] {
                _ if !options.is_bisulfite => {}
                [_, .., b'_', b'R', b'1' | b'2'] => raw.name.truncate(raw.name.len() - 3),
                [_, .., b'/', b'1' | b'2'] => raw.name.truncate(raw.name.len() - 2),
                _ => {}
            }
            let has_mate_suffix = matches!(raw.name[..], [_, .., b'/', b'0'..=b'9']);
            let name = &raw.name[..raw.name.len() - 2 * usize::from(has_mate_suffix)];
            let RawRead { letters, qualities, .. } = &*raw;
            self.reads.push(Read {
                name,
                barcode: &[],
                comment,
                codes: letters,
                qualities,
                length: letters.len(),
                role,
            });
            if options.is_bisulfite {
                self.reads.keep_odd_letters(letters);
            }
            return Ok(());
        }
        if options.bam {
            // `bwa aln` shows missing qualities as the highest.
            raw.qualities.resize(raw.letters.len(), b'~');
        }
        let barcode_bases = if options.bam { 0 } else { options.barcode_bases.into() };
        let after_colon = || raw.comment.iter().skip_while(|&&byte| byte != b':').nth(1);
        if options.drop_filtered && !options.bam && after_colon() == Some(&b'Y') {
            self.filtered += 1;
            return Ok(());
        } else if raw.letters.len() <= barcode_bases && !options.bam && !(options.paired && raw.letters.is_empty()) {
            self.empty += 1;
            return Ok(());
        }
        if options.illumina_qualities && !options.bam {
            check_phred64(&raw.qualities)?;
            raw.qualities.iter_mut().for_each(|quality| *quality -= b'@' - b'!');
        }
        let has_mate_suffix = !options.bam && matches!(raw.name[..], [_, .., b'/', b'1' | b'2']);
        let (barcode, letters) = raw.letters.split_at_mut_checked(barcode_bases).unwrap_or_default();
        for (index, letter) in barcode.iter_mut().enumerate() {
            let is_poor = raw.qualities.get(index).is_some_and(|&quality| quality < LOW_BARCODE_QUALITY);
            *letter = if is_poor { letter.to_ascii_lowercase() } else { letter.to_ascii_uppercase() };
        }
        let qualities = raw.qualities.get(barcode_bases..).unwrap_or_default();
        let length = trimmed_length(qualities, options.trim_quality).unwrap_or(letters.len());
        let name = &raw.name[..raw.name.len() - 2 * usize::from(has_mate_suffix)];
        let [name, barcode, qualities] =
            [name, barcode, qualities].map(|text| if options.codes_only { &[] } else { text });
        let comment = if self.is_bam { &raw.comment[..] } else { &[] };
        self.reads.push(Read { name, barcode, comment, codes: letters, qualities, length, role });
        Ok(())
    }

    fn close(&mut self, bytes: u64) {
        self.text_bytes = bytes;
    }
}

fn check_phred64(qualities: &[u8]) -> Result<()> {
    if !any_fails(qualities, |quality| quality >= b'@') {
        return Ok(());
    } else if qualities.iter().all(|&quality| quality >= b';') && qualities.iter().any(|&quality| quality > b'N') {
        bail!(
            "these are Solexa qualities, which go below '@'; convert them to Phred+33, for without -I they would be read as far too high"
        );
    }
    bail!("a quality is below '@', so these are not Phred+64 reads; leave -I out")
}

/// How large batches may be.
#[derive(Clone, Copy)]
pub struct BatchSize {
    pub reads: usize,
    pub bytes: usize,
    /// The memory for the hits and other results of each read, which last as long as its batch.
    pub working_bytes: usize,
    /// Batches in flight in the later stages.
    pub in_flight: usize,
}

impl BatchSize {
    /// The memory of some reads of `batch`, and of the work on them.
    pub fn cost(&self, batch: &Batch, reads: Range<usize>) -> u64 {
        (batch.bytes_of(reads.clone()) + reads.len() * self.working_bytes) as u64
    }
}

pub struct Reader {
    pub name: String,
    parsed: TryIter<KeptReads>,
    /// The reads of one chunk, and how many of them have been taken.
    current: Batch,
    taken: usize,
    /// The reads and the bytes of text that have been parsed.
    reads: u64,
    text_bytes: u64,
    summary: Arc<Mutex<Summary>>,
    pub monitor: Arc<Monitor>,
    pub host: Arc<Budget>,
}

impl Reader {
    pub fn new(input: Input, options: ReadOptions, machine: &Machine) -> Result<Self> {
        let Input { is_bam, .. } = input;
        options.check_format(&input.name, is_bam)?;
        let name = input.name.clone();
        let summary = Arc::clone(&input.summary);
        let most_bases = match options.purpose {
            Purpose::Aln => MAX_READ_BASES,
            Purpose::Mem { most_bases, .. } => most_bases,
        };
        let options = Arc::new(options);
        let shared = Arc::clone(&options);
        let empty = move |bytes: usize| {
            let reads = Batch::with_capacity(if shared.codes_only { 0 } else { bytes / 3 * 2 }, bytes / 2);
            KeptReads { options: Arc::clone(&shared), is_bam, reads, ..KeptReads::default() }
        };
        let collation = options.collation.map(|collation| (collation, &*options.temporary_folder));
        let parsed = match is_bam {
            true => collect_bam_reads(input, options.records, collation, most_bases, machine, empty)?,
            false => collect_reads(input, most_bases, machine, empty)?,
        };
        Ok(Reader {
            name,
            summary,
            parsed,
            current: Batch::default(),
            taken: 0,
            reads: 0,
            text_bytes: 0,
            monitor: Arc::clone(&machine.monitor),
            host: Arc::clone(&machine.host),
        })
    }

    /// Parses the next chunk if no read is waiting. Returns the number of waiting reads, which is 0 only at the end.
    pub fn refill(&mut self) -> Result<usize> {
        while self.taken == self.current.len() {
            let Some(kept) = self.parsed.next().transpose()? else { break };
            self.monitor.add(Count::FilteredReads, kept.filtered);
            self.monitor.add(Count::EmptyReads, kept.empty);
            for tag in kept.displaced_tags {
                let (file, tag) = (&self.name, tag.escape_ascii());
                self.monitor.warn(format_args!(
                    "{file}: this run writes {tag} tags of its own, so those of the input are left out; rename them to keep them"
                ));
            }
            if kept.has_lost_umi {
                self.monitor.warn(format_args!(
                    "{}: the reads have UMIs in RX tags, but duplicates are marked without them; pass --keep-tags --barcode-tag RX to keep molecules with different UMIs apart",
                    self.name
                ));
            }
            self.reads += kept.reads.len() as u64;
            self.text_bytes += kept.text_bytes;
            self.current = kept.reads;
            self.taken = 0;
        }
        Ok(self.current.len() - self.taken)
    }

    /// The batch that holds the waiting reads, and the first of them.
    pub fn waiting(&self) -> (&Batch, usize) {
        (&self.current, self.taken)
    }

    pub fn advance(&mut self, reads: usize) {
        self.taken += reads;
    }

    /// About how many reads the file has, or 0 if that is unknown.
    pub fn expected_reads(&self) -> u64 {
        let text = lock(&self.summary).expected_text().unwrap_or(0.0);
        (self.reads as f64 * text / self.text_bytes.max(1) as f64) as u64
    }

    /// `skipped` is the number of other shards' reads before this shard's next.
    fn next_batch(&mut self, size: BatchSize, shard: Shard, skipped: &mut usize) -> Result<Option<Batch>> {
        let mut batch = Batch::default();
        let mut loan = self.host.lend(0);
        while batch.len() < size.reads && self.refill()? > 0 {
            // The room is shared by the batches in flight, this one, and the one that waits in the channel.
            let most = (self.host.room() / (size.in_flight as u64 + 2))
                .min((size.bytes + size.reads * size.working_bytes) as u64);
            let each = size.cost(&self.current, 0..self.current.len()).div_ceil(self.current.len() as u64);
            let wanted = (most.saturating_sub(loan.bytes()) / each) as usize;
            let wanted = wanted.min(size.reads - batch.len()).max(usize::from(batch.len() == 0));
            if wanted == 0 {
                break;
            } else if batch.len() == 0 {
                batch.reserve_like(&self.current, wanted);
            }
            let step = shard.count as usize;
            let first = self.taken + *skipped;
            let count = self.current.len().saturating_sub(first).div_ceil(step).min(wanted);
            // Without shards, the reads are one run.
            let run_length = if step == 1 { count } else { 1 };
            let runs = (first..).step_by(step).take(count / run_length).map(|read| read..read + run_length);
            let cost = runs.clone().map(|run| size.cost(&self.current, run)).sum();
            ensure!(loan.grow(cost), self.host.refusal(loan.bytes() + cost));
            runs.for_each(|run| batch.extend_from(&self.current, run));
            self.taken = self.current.len().min(first + count * step);
            *skipped = first + count * step - self.taken;
        }
        self.monitor.expect(self.expected_reads() / u64::from(shard.count));
        batch.loan = Some(loan);
        Ok(Some(batch).filter(|batch| batch.len() > 0))
    }

    /// The reads of `shard` in batches, which a separate thread gathers.
    pub fn batches(mut self, size: BatchSize, shard: Shard) -> TryIter<Batch> {
        let monitor = Arc::clone(&self.monitor);
        let mut skipped = shard.index as usize;
        ahead(generate(move || monitor.time(Stage::ReadReads, || self.next_batch(size, shard, &mut skipped))), 1)
    }
}

//! The flags of `bwa mem`, turned into validated options.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, ValueEnum};

use super::numbers::{shard, up_to, whole, within};
use super::record_flags::{FinishFlags, ReadFiles};
use crate::dp::scores::{Gap, Scoring};
use crate::mem::InsertSize;
use crate::mem::options::{MemOptions, MemParameters, switch};
use crate::records::header::ReadGroup;
use crate::records::{GivenHeader, RecordOptions};
use crate::run::lanes::Lane;
use crate::seq::reads::Shard;
use crate::support::budget::Budget;
use crate::support::c_math::nearest;
use crate::support::monitor::Monitor;

/// bwa keeps a base's score in a signed byte.
const MAX_BASE_SCORE: u32 = 127;
/// bwa adds the penalties for opening and for extending a gap in 16 bits.
const MAX_GAP_PENALTY: u32 = 16_000;
/// Small enough that sums of four such numbers fit in 32 bits.
const MAX_NUMBER: u32 = 1 << 28;
const ANY: u32 = i32::MAX as u32;
const BASES_PER_THREAD: i32 = 10_000_000;
/// The -K that pipelines give.
const USUAL_BATCH_BASES: i32 = 100_000_000;

/// bwa's batch size without -K. From 215 threads on its product overflows, and batches become too small to estimate insert
/// sizes from. Only a link named bwa copies that.
fn default_batch_bases(threads: i32, stands_for_bwa: bool, monitor: &Monitor) -> i32 {
    let bases = BASES_PER_THREAD.wrapping_mul(threads);
    if bases >= BASES_PER_THREAD {
        return bases;
    }
    let overflow = format!("at -t {threads} bwa's batch size overflows to {bases}, which spoils its pairing");
    if stands_for_bwa {
        monitor.warn(format_args!("{overflow} and is matched here; pass -K"));
        return bases;
    }
    monitor.say(format_args!("{overflow}; using -K {USUAL_BATCH_BASES}"));
    USUAL_BATCH_BASES
}

/// Parses INT[,INT]. As in bwa, any punctuation may separate the two, and a single number stands for both.
fn both<const MOST: u32>(text: &str) -> Result<[u32; 2], String> {
    let parts = text.split_once(|mark: char| mark.is_ascii_punctuation()).filter(|parts| !parts.0.is_empty());
    let (first, second) = parts.unwrap_or((text, text));
    Ok([up_to::<MOST>(first)?, up_to::<MOST>(second)?])
}

fn real(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|number: &f64| number.abs() < 1e9).ok_or("expected a number".into())
}

fn insert_size(text: &str) -> Result<InsertSize, String> {
    let parts = text.split(|mark: char| mark.is_ascii_punctuation() && mark != '.');
    let numbers = parts.map(real).collect::<Result<Vec<_>, _>>().ok().filter(|numbers| numbers.len() <= 4);
    let size = InsertSize::given(&numbers.ok_or("expected MEAN[,DEVIATION[,MOST[,LEAST]]], such as 400,50")?);
    Some(size).filter(|size| size.most >= 0).ok_or("the longest insert is too long".into())
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    /// -k17 -W40 -r10 -A1 -B1 -O1 -E1 -L0
    #[value(alias = "pbref")]
    Pacbio,
    /// -k14 -W20 -r10 -A1 -B1 -O1 -E1 -L0
    Ont2d,
    /// -B9 -O16 -L5
    Intractg,
}

#[derive(Args)]
#[command(next_help_heading = "Algorithm")]
struct AlgorithmFlags {
    /// Bases in each of bwa's batches, on which pairs depend [default: 10,000,000 times -t, or once without -t]
    #[arg(short = 'K', value_name = "INT", value_parser = whole::<i32>)]
    batch_bases: Option<i32>,
    /// Shortest seed [default: 19]
    #[arg(short = 'k', value_name = "INT", value_parser = within::<1, 500>)]
    min_seed_length: Option<u32>,
    /// Band width
    #[arg(short = 'w', value_name = "INT", default_value_t = 100, value_parser = up_to::<MAX_NUMBER>)]
    band: u32,
    /// Stop extending this far below the best score [default: 100]
    #[arg(short = 'd', value_name = "INT", value_parser = whole::<i32>)]
    z_drop: Option<i32>,
    /// Look for seeds inside a seed longer than this times -k [default: 1.5]
    #[arg(short = 'r', value_name = "FLOAT", value_parser = real)]
    reseed_factor: Option<f64>,
    /// ... if it has at most this many occurrences
    #[arg(short = 's', value_name = "INT", default_value_t = 10, value_parser = up_to::<ANY>)]
    reseed_occurrences: u32,
    /// Also seed with stretches that have fewer occurrences than this
    #[arg(short = 'y', value_name = "INT", default_value_t = 20, value_parser = up_to::<ANY>)]
    third_round_occurrences: u32,
    /// Most occurrences of a seed to use
    #[arg(short = 'c', value_name = "INT", default_value_t = 500, value_parser = within::<1, ANY>)]
    max_occurrences: u32,
    /// Longest gap in a chain
    #[arg(short = 'G', value_name = "INT", default_value_t = 10_000, value_parser = up_to::<ANY>)]
    max_chain_gap: u32,
    /// Drop a chain lighter than this share of one that overlaps it
    #[arg(short = 'D', value_name = "FLOAT", default_value_t = 0.5, value_parser = real)]
    drop_ratio: f64,
    /// The share of the shorter by which two must overlap
    #[arg(short = 'X', value_name = "FLOAT", default_value_t = 0.5, value_parser = real)]
    mask_level: f64,
    /// Drop a chain with fewer seeded bases than this [default: 0]
    #[arg(short = 'W', value_name = "INT", value_parser = up_to::<MAX_NUMBER>)]
    min_chain_weight: Option<u32>,
    /// Extend fewer than this many chains that overlap a heavier one
    #[arg(short = 'N', value_name = "INT", default_value_t = 1 << 30, value_parser = up_to::<ANY>)]
    max_shadowed_chains: u32,
    /// Most regions of a read to look for its mate near
    #[arg(short = 'm', value_name = "INT", default_value_t = 50, value_parser = up_to::<ANY>)]
    max_rescues: u32,
    /// Do not look for a read near its mate
    #[arg(short = 'S')]
    no_rescue: bool,
    /// Do not pair
    #[arg(short = 'P')]
    no_pairing: bool,
    /// The insert size of forward-reverse pairs: MEAN[,DEVIATION[,MOST[,LEAST]]] [default: estimated]
    #[arg(short = 'I', value_name = "SIZES", value_parser = insert_size)]
    insert_size: Option<InsertSize>,
}

#[derive(Args)]
#[command(next_help_heading = "Scoring")]
struct ScoringFlags {
    /// The type of reads, which changes the defaults
    #[arg(short = 'x', value_name = "TYPE")]
    preset: Option<Preset>,
    /// Score of a match; without -x it scales the defaults of -T, -d, -B, -O, -E, -L and -U
    #[arg(short = 'A', value_name = "INT", default_value_t = 1, value_parser = within::<1, MAX_BASE_SCORE>)]
    matched: u32,
    /// Penalty of a mismatch [default: 4]
    #[arg(short = 'B', value_name = "INT", value_parser = up_to::<MAX_BASE_SCORE>)]
    mismatch: Option<u32>,
    /// Penalties for opening a deletion and an insertion [default: 6,6]
    #[arg(short = 'O', value_name = "INT[,INT]", value_parser = both::<MAX_GAP_PENALTY>)]
    opens: Option<[u32; 2]>,
    /// Penalties for each of their bases [default: 1,1]
    #[arg(short = 'E', value_name = "INT[,INT]", value_parser = both::<MAX_GAP_PENALTY>)]
    extensions: Option<[u32; 2]>,
    /// Penalties for clipping the 5' and the 3' end [default: 5,5]
    #[arg(short = 'L', value_name = "INT[,INT]", value_parser = both::<MAX_NUMBER>)]
    clips: Option<[u32; 2]>,
    /// Penalty for leaving mates unpaired [default: 17]
    #[arg(short = 'U', value_name = "INT", value_parser = up_to::<MAX_NUMBER>)]
    unpaired: Option<u32>,
    /// Least score to print [default: 30]
    #[arg(short = 'T', value_name = "INT", value_parser = whole::<i32>)]
    min_score: Option<i32>,
    /// Scale MAPQ by an alignment's length from this length on; 0 goes by its seeds
    #[arg(short = 'Q', value_name = "INT", default_value_t = 50, value_parser = whole::<i32>)]
    quality_length: i32,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Write to FILE instead of standard output, as BAM, CRAM or compressed SAM if it ends in .bam, .cram or .gz
    #[arg(short = 'o', short_alias = 'f', long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// A header line such as '@RG\tID:lane1\tSM:sample'
    #[arg(short = 'R', long, value_name = "LINE", value_parser = ReadGroup::parse_for_mem)]
    read_group: Option<ReadGroup>,
    /// Add a header line that starts with @, or those of a file
    #[arg(short = 'H', value_name = "LINE|FILE")]
    header: Vec<String>,
    /// Most hits to list in XA, and the most if one is on an ALT contig
    #[arg(short = 'h', value_name = "INT[,INT]", default_value = "5,200", value_parser = both::<ANY>)]
    max_xa_hits: [u32; 2],
    /// List hits that score this share of the best
    #[arg(short = 'z', value_name = "FLOAT", default_value_t = 0.8, value_parser = real)]
    xa_drop_ratio: f64,
    /// List them in XB, with their scores and MAPQs
    #[arg(short = 'u')]
    lists_scores: bool,
    /// Print secondary alignments of single and unpaired reads as records
    #[arg(short = 'a')]
    all_records: bool,
    /// Make the part of a split read that is nearest its 5' end the primary; implies -q
    #[arg(short = '5')]
    five_prime_first: bool,
    /// Do not lower the MAPQ of supplementary alignments
    #[arg(short = 'q')]
    keeps_split_quality: bool,
    /// Flag supplementary alignments as secondary
    #[arg(short = 'M')]
    marks_splits_secondary: bool,
    /// Soft-clip supplementary alignments
    #[arg(short = 'Y')]
    soft_clips: bool,
    /// Append each read's comment to its records
    #[arg(short = 'C')]
    copies_comments: bool,
    /// Put the comment of the contig's title in an XR tag
    #[arg(short = 'V')]
    names_references: bool,
    /// Ignore the .alt file
    #[arg(short = 'j')]
    ignores_alternates: bool,
    #[command(flatten)]
    finish: FinishFlags,
}

/// -C, -h and -V have bwa's meanings here, so help and version have only long flags.
#[derive(Args)]
#[command(disable_help_flag = true, disable_version_flag = true)]
pub struct Mem {
    /// A bwa index
    pub prefix: PathBuf,
    #[command(flatten)]
    pub files: ReadFiles,
    /// Neighbours in READS that have one name are a pair (BAM goes by its flags anyway); READS2 is ignored
    #[arg(short = 'p', long)]
    pub interleaved: bool,
    /// Align only every Nth of bwa's batches from the Ith on
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Below 3, log only warnings and errors
    #[arg(short = 'v', value_name = "INT", default_value_t = 3, value_parser = whole::<i32>)]
    pub verbosity: i32,
    /// Ignored: bwa's switch for its own threads
    #[arg(short = '1')]
    one_io_thread: bool,
    /// Ignored: bwa's switch for debugging
    #[arg(short = 'F', value_name = "INT", value_parser = whole::<i32>)]
    debugging: Option<i32>,
    /// Replaces the global --card, whose short form -C is bwa's flag for comments here.
    #[arg(long, hide = true, value_name = "N", value_parser = whole::<usize>)]
    card: Option<usize>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    /// Print version
    #[arg(long, action = ArgAction::Version)]
    version: Option<bool>,
    #[command(flatten)]
    algorithm: AlgorithmFlags,
    #[command(flatten)]
    scoring: ScoringFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl Mem {
    pub fn lanes(&self) -> Result<Vec<Lane>> {
        let mut lanes = self.files.lanes(self.interleaved)?;
        if self.interleaved && self.files.sheet.is_none() {
            lanes[0].mates = None;
        }
        Ok(lanes)
    }

    /// The output options without the lines of -H. Their file may be a pipe, so only `record_options` reads it.
    pub fn output_options(&self) -> RecordOptions {
        self.output.finish.options(&self.output.output, &self.output.read_group)
    }

    pub fn has_header_lines(&self) -> bool {
        !self.output.header.is_empty()
    }

    pub fn header_files(&self) -> impl Iterator<Item = &Path> {
        self.output.header.iter().filter(|given| !given.starts_with('@')).map(Path::new)
    }

    fn parameters(&self) -> Result<MemParameters> {
        let Mem { algorithm, scoring, output, .. } = self;
        let (seed, weight, reseed, mismatch, open, clip) = match scoring.preset {
            None => (19, 0, 1.5, 4, 6, 5),
            Some(Preset::Intractg) => (19, 0, 1.5, 9, 16, 5),
            Some(Preset::Pacbio) => (17, 40, 10.0, 1, 1, 0),
            Some(Preset::Ont2d) => (14, 20, 10.0, 1, 1, 0),
        };
        let scale = if scoring.preset.is_some() { 1 } else { scoring.matched };
        let pair =
            |given: Option<[u32; 2]>, default: u32| given.unwrap_or([default * scale; 2]).map(|value| value as i32);
        let gap =
            |kind: usize| Gap { open: pair(scoring.opens, open)[kind], extend: pair(scoring.extensions, 1)[kind] };
        let mismatch = scoring.mismatch.unwrap_or(mismatch * scale);
        ensure!(
            mismatch <= MAX_BASE_SCORE,
            "-A makes -B {mismatch}, which bwa would misread; give a -B up to {MAX_BASE_SCORE}"
        );
        let min_seed_length = algorithm.min_seed_length.unwrap_or(seed) as i32;
        let switches = [
            (switch::NO_RESCUE, algorithm.no_rescue),
            (switch::NO_PAIRING, algorithm.no_pairing),
            (switch::ALL_RECORDS, output.all_records),
            (switch::FIVE_PRIME_FIRST, output.five_prime_first),
        ];
        Ok(MemParameters {
            scoring: Scoring {
                matched: scoring.matched as i32,
                mismatch: mismatch as i32,
                deletion: gap(0),
                insertion: gap(1),
            },
            min_seed_length,
            reseed_length: nearest((min_seed_length as f32 * algorithm.reseed_factor.unwrap_or(reseed) as f32).into()),
            reseed_occurrences: algorithm.reseed_occurrences,
            third_round_occurrences: algorithm.third_round_occurrences,
            max_occurrences: algorithm.max_occurrences,
            band: algorithm.band as i32,
            max_chain_gap: algorithm.max_chain_gap as i32,
            min_chain_weight: algorithm.min_chain_weight.unwrap_or(weight) as i32,
            max_shadowed_chains: algorithm.max_shadowed_chains as i32,
            z_drop: algorithm.z_drop.unwrap_or(100 * scale as i32),
            clip_penalties: pair(scoring.clips, clip),
            unpaired_penalty: scoring.unpaired.unwrap_or(17 * scale) as i32,
            max_rescues: algorithm.max_rescues as i32,
            min_score: scoring.min_score.unwrap_or(30 * scale as i32),
            max_xa_hits: output.max_xa_hits.map(|most| most as i32),
            mask_level: algorithm.mask_level as f32,
            drop_ratio: algorithm.drop_ratio as f32,
            xa_drop_ratio: output.xa_drop_ratio as f32,
            switches: switches.into_iter().filter(|switch| switch.1).map(|switch| switch.0).sum(),
        })
    }

    /// `threads` is `-t` as given.
    pub fn options(&self, threads: Option<u32>, monitor: &Monitor) -> Result<MemOptions> {
        let Mem { algorithm, output, .. } = self;
        let threads = threads.unwrap_or(1).max(1) as i32;
        let records = self.output_options();
        let given_bases = algorithm.batch_bases.filter(|&bases| bases > 0);
        let batch_bases = given_bases.unwrap_or_else(|| default_batch_bases(threads, records.stands_for_bwa, monitor));
        ensure!(
            records.marking.is_none() || self.shard.is_none_or(|shard| shard.count == 1),
            "a shard does not see the duplicates in the others; run without --shard, or mark the merged file"
        );
        Ok(MemOptions {
            parameters: self.parameters()?,
            batch_bases,
            shard: self.shard.unwrap_or(Shard::ALL),
            insert_size: algorithm.insert_size,
            quality_length: self.scoring.quality_length,
            keeps_split_quality: output.keeps_split_quality || output.five_prime_first,
            marks_splits_secondary: output.marks_splits_secondary,
            soft_clips: output.soft_clips,
            lists_scores: output.lists_scores,
            copies_comments: output.copies_comments,
            names_references: output.names_references,
            ignores_alternates: output.ignores_alternates,
        })
    }

    pub fn record_options(&self, host: &Arc<Budget>) -> Result<RecordOptions> {
        let options = self.output_options();
        let tidies_lines = !options.has_bwas_header() || self.files.sheet.is_some();
        let given_header = Some(GivenHeader::read(&self.output.header, tidies_lines, host)?.into());
        Ok(RecordOptions { given_header, ..options })
    }
}

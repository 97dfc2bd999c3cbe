//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::index_flags::{BuildArguments, IndexArguments};
use super::mem_flags::Mem;
use super::meth_flags::Meth;
use super::numbers::{shard, up_to, whole};
use super::query_flags::{CountArguments, LocateArguments};
use super::record_flags::{FinishFlags, ReadFiles, RecordFlags};
use super::search_flags::SearchFlags;
use super::set_flags::{BuildSet, MergeSet};

use crate::machine::Device;
use crate::records::{Marking, RecordOptions};
use crate::sampe::PairOptions;
use crate::seq::reads::Shard;
use crate::support::memory::Size;

/// Builds BWT indexes of DNA and aligns reads on the GPU, with bwa's output byte for byte.
#[derive(Parser)]
#[command(name = "bwtsw-gpu", version, propagate_version = true, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub shared: ResourceFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Resources and logging")]
pub struct ResourceFlags {
    /// auto, cpu, gpu, or GPU numbers such as 0 or 0,1; only auto falls back to the CPU
    #[arg(long, global = true, env = "BWTSW_DEVICE", default_value = "auto")]
    pub device: Device,
    /// The GPU to use, as BarraCUDA spells it
    #[arg(short = 'C', global = true, value_name = "N", value_parser = whole::<usize>)]
    pub card: Option<usize>,
    /// CPU threads [default: all of the job's cores]
    #[arg(short = 't', long, global = true, value_name = "INT", value_parser = up_to::<4096>)]
    pub threads: Option<u32>,
    /// Most memory to use on each GPU, such as 4GiB [default: what is free]
    #[arg(long, global = true, env = "BWTSW_GPU_MEMORY", value_name = "SIZE")]
    pub gpu_memory: Option<Size>,
    /// Most memory to use on the host [default: what is free to the job]
    #[arg(long, global = true, env = "BWTSW_HOST_MEMORY", value_name = "SIZE")]
    pub host_memory: Option<Size>,
    /// Write stage times, peak memory and counts as JSON
    #[arg(long, global = true, value_name = "FILE.json")]
    pub report: Option<PathBuf>,
    /// Log only warnings and errors
    #[arg(long, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Index FASTA files
    Build(Box<BuildArguments>),
    /// Index a FASTA file in the bwa format, with the flags of `bwa index`
    Index(IndexArguments),
    /// Align reads as `bwa mem` does, and write SAM, BAM or CRAM
    ///
    /// The records are those of bwa 0.7.19 with the same flags. bwa's records depend on where its batches end, so give
    /// the -K of the run that you want to match, or its -t if it had no -K.
    Mem(Box<Mem>),
    /// Align bisulfite reads as bwa-meth does, and write SAM, BAM or CRAM
    ///
    /// The records are those of bwameth.py 0.2.9 around bwa 0.7.19. They depend on -t, which is 6 there by default, unless
    /// -K is given.
    #[command(disable_help_flag = true, disable_version_flag = true)]
    Meth(Box<Meth>),
    /// Search reads as `bwa aln` does, and write a .sai file
    #[command(visible_alias = "aln")]
    Align(Align),
    /// Join the parts that `align --shard` wrote into one .sai file
    JoinSai {
        /// Every part, in any order
        #[arg(required = true)]
        parts: Vec<PathBuf>,
        /// Write to FILE instead of standard output
        #[arg(short = 'f', long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Turn the hits of single reads into SAM, BAM or CRAM
    Samse(Samse),
    /// Turn the hits of read pairs into SAM, BAM or CRAM
    Sampe(Sampe),
    /// Align, then samse or sampe, in one pass
    Map(Map),
    /// Sort, mark, count and index the SAM, BAM or CRAM files of any aligner
    ///
    /// Duplicates are marked unless --sort is given without a flag that asks for marking.
    Finish(Finish),
    /// Build the BWT of a set of reads or genomes, as ropebwt3 does
    BuildSet(BuildSet),
    /// Merge FMD files into the BWT of all their strings
    MergeSet(MergeSet),
    /// Count the sites of patterns on both strands, and write a table of names and counts
    Count(CountArguments),
    /// List the sites of patterns on both strands as BED6, with the mismatches as the score
    Locate(LocateArguments),
    /// Describe the indexes on a prefix: formats, builder, source, sizes and contigs
    Info {
        /// The index, its folder, or an FMD file
        prefix: PathBuf,
        /// Write JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Check that an index is undamaged and matches its reference
    Verify {
        /// The index, its folder, or an FMD file
        prefix: PathBuf,
    },
    /// List the GPUs
    Devices,
    /// Print the script that completes this program's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Make links named bwa, STAR and so on in a folder, for pipelines whose command lines are fixed
    Links { folder: PathBuf },
    /// Write the man pages into a folder
    ManPages { folder: PathBuf },
}

#[derive(Args)]
pub struct Align {
    /// The index
    pub prefix: PathBuf,
    /// FASTQ, FASTA or, with -b, BAM or CRAM; - for standard input
    pub reads: PathBuf,
    /// The FASTA file that CRAM input was written with, if that is not the index's reference
    #[arg(long, value_name = "FASTA")]
    pub input_reference: Option<PathBuf>,
    /// Write to FILE instead of standard output
    #[arg(short = 'f', long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Search only every Nth read from the Ith on, and write a part for `join-sai`
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub search: SearchFlags,
}

#[derive(Args)]
pub struct Samse {
    /// The index
    pub prefix: PathBuf,
    /// The hits from `align`; - for standard input
    pub sai: PathBuf,
    /// The reads that were searched
    pub reads: PathBuf,
    /// List a read's other hits in XA if there are at most this many
    #[arg(short = 'n', long, value_name = "INT", default_value_t = 3, value_parser = whole::<i32>)]
    pub max_alternatives: i32,
    #[command(flatten)]
    pub records: RecordFlags,
}

/// `sampe` also has bwa's short flags for these. `map` does not, because `align` uses most of those letters.
#[derive(Args)]
#[command(next_help_heading = "Pairing")]
pub struct PairFlags {
    /// List a read's other hits in XA if there are at most this many
    #[arg(long, value_name = "INT", default_value_t = 3, value_parser = whole::<i32>)]
    pub max_alternatives: i32,
    /// The same limit for the reads of a discordant pair
    #[arg(long, value_name = "INT", default_value_t = 10, value_parser = whole::<i32>)]
    max_discordant_alternatives: i32,
    /// Longest insert, where the pairs give no estimate
    #[arg(long, value_name = "INT", default_value_t = 500, value_parser = whole::<u64>)]
    max_insert: u64,
    /// Do not pair a read with more occurrences than this
    #[arg(long, value_name = "INT", default_value_t = 100_000, value_parser = whole::<u32>)]
    max_occurrences: u32,
    /// Lower bound of the rate of chimeric pairs
    #[arg(long, value_name = "FLOAT", default_value_t = 1e-5)]
    chimera_rate: f64,
    /// Do not look for an unplaced read near its mate
    #[arg(long)]
    no_rescue: bool,
    /// Do not estimate the insert size; implies --no-rescue
    #[arg(long)]
    no_insert_estimate: bool,
}

impl PairFlags {
    pub fn options(&self) -> PairOptions {
        PairOptions {
            max_insert: self.max_insert,
            max_occurrences: self.max_occurrences.into(),
            paired_alternatives: self.max_alternatives,
            discordant_alternatives: self.max_discordant_alternatives,
            chimera_rate: self.chimera_rate,
            rescue: !self.no_rescue,
            estimate_insert: !self.no_insert_estimate,
        }
    }
}

fn with_bwa_letter(argument: clap::Arg) -> clap::Arg {
    let letter = match argument.get_id().as_str() {
        "max_alternatives" => 'n',
        "max_discordant_alternatives" => 'N',
        "max_insert" => 'a',
        "max_occurrences" => 'o',
        "chimera_rate" => 'c',
        "no_rescue" => 's',
        "no_insert_estimate" => 'A',
        _ => return argument,
    };
    argument.short(letter)
}

#[derive(Args)]
#[command(mut_args = with_bwa_letter)]
pub struct Sampe {
    /// The index
    pub prefix: PathBuf,
    /// The hits of the first mates
    pub sai1: PathBuf,
    /// The hits of the second mates
    pub sai2: PathBuf,
    /// The first mates
    pub reads1: PathBuf,
    /// The second mates
    pub reads2: PathBuf,
    /// Ignored: the index is always loaded once
    #[arg(short = 'P')]
    preload: bool,
    #[command(flatten)]
    pub pairing: PairFlags,
    #[command(flatten)]
    pub records: RecordFlags,
}

#[derive(Args)]
pub struct Map {
    /// The index
    pub prefix: PathBuf,
    #[command(flatten)]
    pub files: ReadFiles,
    /// READS holds the two mates of each pair in turn
    #[arg(long, conflicts_with = "reads2")]
    pub interleaved: bool,
    #[command(flatten)]
    pub search: SearchFlags,
    #[command(flatten)]
    pub pairing: PairFlags,
    #[command(flatten)]
    pub records: RecordFlags,
}

#[derive(Args)]
pub struct Finish {
    /// Files with records in any order, and with the same contigs; - for standard input
    #[arg(required = true, value_name = "IN")]
    pub inputs: Vec<PathBuf>,
    /// Write to FILE instead of standard output, as BAM, CRAM or compressed SAM if it ends in .bam, .cram or .gz
    #[arg(short, long, short_alias = 'f', value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    flags: FinishFlags,
}

impl Finish {
    pub fn options(&self) -> RecordOptions {
        let given = self.flags.options(&self.output, &None);
        if given.sorts { given } else { RecordOptions { sorts: true, marking: Some(Marking::default()), ..given } }
    }
}

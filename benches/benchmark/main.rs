//! Makes the benchmark's input, checks every output, runs the peers on the PATH, and prints the tables
//! of docs/performance.md.
//!
//!     cargo bench --bench benchmark -- FOLDER SUITE... [--real DATA]

mod align;
mod bench;
mod compress;
mod finished;
mod formats;
mod index;
mod inputs;
mod mem;
mod queries;
mod reads;
mod set;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use bench::Bench;

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Indexing a real chromosome; needs --real
    ChromosomeIndex,
    /// Searching it, with real reads too; needs --real
    Chromosome,
    /// The 3.1 Gbp genome: formats, compressed input, budgets and verify
    Index,
    /// The same on the CPU
    CpuIndex,
    /// The sort alone, through the library
    Sort,
    /// Texts made of repeats, and a million contigs
    Hard,
    /// A 16 Gbp genome
    Large,
    /// mem on the 3.1 Gbp genome
    Mem,
    /// The same on the CPU
    CpuMem,
    /// Sorted and marked BAM files
    Finished,
    /// The same of 50 million pairs, in 8 GiB
    LargeFinished,
    /// mem on longer reads, on both devices
    OtherMem,
    /// mem on real reads; needs --real
    RealMem,
    /// align on the 3.1 Gbp genome
    Search,
    /// align, map and mem from gzip, beside plain files
    Map,
    /// samse and sampe on the 3.1 Gbp genome
    Records,
    /// count and locate on the 3.1 Gbp genome
    Queries,
    /// The other aligners' indexes of the 3.1 Gbp genome, beside the disk's speed
    Formats,
    /// Those of a 500 Mbp genome, against the real builders' digests
    FormatDigests,
    /// Those of a real chromosome, beside the real builders; needs --real
    Builders,
    /// An unchanged reference, and many small ones
    Reindex,
    /// build-set on 10 million reads
    Set,
    /// build-set on 100 million reads, in small budgets
    LargeSet,
}

#[derive(Parser)]
struct Arguments {
    /// Where input and output go; up to 50 GB
    folder: PathBuf,
    suites: Vec<Suite>,
    /// The folder of real data that docs/performance.md describes
    #[arg(long)]
    real: Option<PathBuf>,
    /// The bwtsw-gpu to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_bwtsw-gpu"))]
    program: PathBuf,
    /// Of the suites of formats, build only these
    #[arg(long, value_delimiter = ',')]
    formats: Vec<String>,
    /// Run no other tools, even if they are on the PATH
    #[arg(long)]
    no_peers: bool,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let real = arguments.real.map(|folder| folder.canonicalize()).transpose()?;
    let bench = Bench {
        peers: !arguments.no_peers,
        formats: arguments.formats,
        ..Bench::enter(&arguments.folder, &arguments.program)?
    };
    for suite in arguments.suites {
        match suite {
            Suite::ChromosomeIndex => index::chromosome(&bench, real.as_deref()),
            Suite::Chromosome => align::chromosome(&bench, real.as_deref()),
            Suite::Index => index::human_size(&bench),
            Suite::CpuIndex => index::on_cpu(&bench),
            Suite::Sort => index::sort_alone(&bench),
            Suite::Hard => index::hard_texts(&bench),
            Suite::Large => index::large(&bench),
            Suite::Mem => mem::human_size(&bench),
            Suite::CpuMem => mem::on_cpu(&bench),
            Suite::Finished => finished::five_million(&bench),
            Suite::LargeFinished => finished::fifty_million(&bench),
            Suite::OtherMem => mem::other_reads(&bench),
            Suite::RealMem => mem::real_reads(&bench, real.as_deref()),
            Suite::Search => align::search(&bench),
            Suite::Map => align::map(&bench),
            Suite::Records => align::records(&bench),
            Suite::Queries => queries::human_size(&bench),
            Suite::Formats => formats::human_size(&bench),
            Suite::FormatDigests => formats::digests(&bench),
            Suite::Builders => formats::chromosome(&bench, real.as_deref()),
            Suite::Reindex => index::again(&bench),
            Suite::Set => set::ten_million(&bench),
            Suite::LargeSet => set::hundred_million(&bench),
        }?;
    }
    Ok(())
}

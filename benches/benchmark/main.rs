//! Makes the benchmark's input, checks every output, runs the peers on the PATH, and prints the tables
//! of docs/performance.md.
//!
//!     cargo bench --bench benchmark -- FOLDER SUITE... [--real DATA]

mod align;
mod baseline;
mod bench;
mod compress;
mod databases;
mod finished;
mod formats;
mod graph;
mod haplotypes;
mod index;
mod inputs;
mod mem;
mod meth;
mod pangenome;
mod queries;
mod reads;
mod set;
mod strains;
mod text;
mod workload;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use bench::Bench;

// The generators share the cores with what is measured, and the system's allocator would map each genome anew.
#[global_allocator]
static ALLOCATOR: bwtsw_gpu::Allocator = bwtsw_gpu::Allocator;

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Indexes, .sai files and records of the 3.1 Gbp genome, against bwa's digests
    Digests,
    /// index, align and mem beside another build; needs --baseline
    Baseline,
    /// Indexing the 3.1 Gbp genome: compressed input, budgets, the CPU and verify
    Index,
    /// Texts made of repeats, and a million contigs
    Hard,
    /// Many small references in one call
    Small,
    /// The other aligners' indexes of the 3.1 Gbp genome, beside the disk's speed
    Formats,
    /// Those of a 500 Mbp genome, against the real builders' digests
    FormatDigests,
    /// Those of a real chromosome, beside the real builders; needs --real
    Builders,
    /// HISAT2's graph index of the 3.1 Gbp genome
    Graph,
    /// That of a real chromosome, beside the real builder; needs --real
    RealGraph,
    /// Centrifuger's index of 0.2 Gbp, against the real builder
    Centrifuger,
    /// That of 40 Gbp from a pipe, on the whole card and on too little of it
    CentrifugerParts,
    /// That of 100 Gbp from a pipe
    LargeCentrifuger,
    /// Kaiju's index of 0.5 G residues, against the real builder
    Kaiju,
    /// That of 20 G residues from a pipe
    LargeKaiju,
    /// mem on the 3.1 Gbp genome
    Mem,
    /// mem on longer reads, on both devices
    OtherMem,
    /// mem on real reads; needs --real
    RealMem,
    /// meth on the 3.1 Gbp genome, beside bwameth.py
    Meth,
    /// From gzip to sorted and marked files, beside --baseline if there is one
    Finished,
    /// The size of real reads as BAM and CRAM, beside samtools'; needs --real
    RealFinished,
    /// finish on a million pairs, beside samtools and Picard
    Finish,
    /// align on the 3.1 Gbp genome
    Search,
    /// align on real reads; needs --real
    RealSearch,
    /// align from gzip, beside a plain file
    Gzip,
    /// samse and sampe on the 3.1 Gbp genome
    Records,
    /// count and locate on the 3.1 Gbp genome
    Queries,
    /// build-set on 10 million reads
    Set,
    /// build-set on up to 128 haplotypes of 100 Mbp: in small budgets, with --ssa, and on the CPU
    Pangenome,
    /// The library's suffix and LCP arrays beside libsais's; needs --real, and cargo's --features libsais-openmp
    Text,
    /// Indexing a 16 Gbp genome
    Large,
    /// A marked BAM file of 50 million pairs, in 8 GiB
    LargeFinished,
    /// A marked CRAM file of 300 million pairs from gzip; needs about 110 GB of disk
    Genome,
    /// build-set on 100 million reads, in small budgets
    LargeSet,
    /// build-set on 32 haplotypes of the 3.1 Gbp genome, and one more; compares with any --baseline
    LargePangenome,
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
    /// Another build of it, to compare with
    #[arg(long)]
    baseline: Option<PathBuf>,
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

fn digests(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    bench::table("Against bwa's digests", index::COLUMNS);
    index::build_and_check(bench)?;
    align::check(bench)?;
    mem::check(bench, "")?;
    println!("\nEvery digest holds.");
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let real = arguments.real.map(|folder| folder.canonicalize()).transpose()?;
    let baseline = arguments.baseline.map(|program| program.canonicalize()).transpose()?;
    let bench = Bench {
        peers: !arguments.no_peers,
        formats: arguments.formats,
        ..Bench::enter(&arguments.folder, &arguments.program)?
    };
    for suite in arguments.suites {
        let start = std::time::Instant::now();
        match suite {
            Suite::Digests => digests(&bench),
            Suite::Baseline => baseline::compare(&bench, baseline.as_deref()),
            Suite::Index => index::human_size(&bench),
            Suite::Hard => index::hard_texts(&bench),
            Suite::Small => index::many_small(&bench),
            Suite::Formats => formats::human_size(&bench),
            Suite::FormatDigests => formats::digests(&bench),
            Suite::Builders => formats::chromosome(&bench, real.as_deref()),
            Suite::Graph => graph::human_size(&bench),
            Suite::RealGraph => graph::chromosome(&bench, real.as_deref()),
            Suite::Centrifuger => databases::centrifuger_beside_its_builder(&bench),
            Suite::CentrifugerParts => databases::centrifuger_in_parts(&bench),
            Suite::LargeCentrifuger => databases::large_centrifuger(&bench),
            Suite::Kaiju => databases::kaiju_beside_its_builder(&bench),
            Suite::LargeKaiju => databases::large_kaiju(&bench),
            Suite::Mem => mem::human_size(&bench),
            Suite::OtherMem => mem::other_reads(&bench),
            Suite::Meth => meth::human_size(&bench),
            Suite::RealMem => mem::real_reads(&bench, real.as_deref()),
            Suite::Finished => finished::from_gzip(&bench, baseline.as_deref()),
            Suite::RealFinished => finished::real_sizes(&bench, real.as_deref()),
            Suite::Finish => finished::of_other_aligners(&bench),
            Suite::Search => align::search(&bench),
            Suite::RealSearch => align::real_reads(&bench, real.as_deref()),
            Suite::Gzip => align::compressed_reads(&bench),
            Suite::Records => align::records(&bench),
            Suite::Queries => queries::human_size(&bench),
            Suite::Set => set::ten_million(&bench),
            Suite::Pangenome => pangenome::hundred_million(&bench),
            Suite::LargePangenome => pangenome::human_size(&bench, baseline.as_deref()),
            Suite::Text => text::beside_libsais(real.as_deref()),
            Suite::Large => index::large(&bench),
            Suite::LargeFinished => finished::fifty_million(&bench),
            Suite::Genome => finished::whole_genome(&bench),
            Suite::LargeSet => set::hundred_million(&bench),
        }?;
        eprintln!("The suite took {:.0} s.", start.elapsed().as_secs_f64());
    }
    Ok(())
}

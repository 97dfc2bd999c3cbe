//! Makes the input files in the working directory, once.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::bench::{Bench, check_digests, shell};
use crate::reads;
use crate::workload::{self, Rng};

pub const HUMAN_BASES: usize = 3_100_000_000;

/// The genome of `bases` bases, and the generators of its modern, its ancient and its whole-genome reads.
pub fn genome(bases: usize) -> (Vec<Vec<u8>>, [Rng; 3]) {
    let mut rng = Rng(1);
    let genome = workload::genome(&mut rng, bases);
    (genome, [(); 3].map(|()| rng.fork()))
}

fn annotate(genome: &[Vec<u8>], folder: &Path) -> std::io::Result<()> {
    let contigs: Vec<_> = genome.iter().zip(1..).map(|(bases, number)| (format!("chr{number}"), bases.len())).collect();
    workload::write_annotation(Rng(4), &contigs, folder)
}

/// Unpacks the real chromosome into chr20/, and links the folder of real data as real.
pub fn chromosome(real: Option<&Path>) -> Result<()> {
    let _ = fs::remove_file("real");
    std::os::unix::fs::symlink(real.context("this suite needs --real")?, "real")?;
    shell("rm -rf chr20; mkdir chr20; gzip -dc real/human_GRCh37_chr20.fa.gz >chr20/ref.fa; sync").map(drop)
}

/// The genome of `bases` bases and its annotation, without reads.
pub fn annotated_genome(bases: usize) -> Result<()> {
    if !Path::new("genes.gtf").exists() || !Path::new("ref.fa").exists() {
        let genome = genome(bases).0;
        workload::write_reference(&genome, Path::new("."))?;
        annotate(&genome, Path::new("."))?;
        shell("sync")?;
    }
    Ok(())
}

/// A hundred million 31-mers of the genome, one on each line.
fn write_words(genome: &[Vec<u8>]) -> std::io::Result<()> {
    let part = |seed| {
        let mut rng = Rng(seed);
        (0..1_000_000).flat_map(|_| reads::fragment(&mut rng, genome, 31).1.into_iter().chain(*b"\n")).collect()
    };
    let parts: Vec<Vec<u8>> = (0..100u64).into_par_iter().map(part).collect();
    let mut file = fs::File::create("words.txt")?;
    parts.iter().try_for_each(|part| file.write_all(part))
}

/// The 3.1 Gbp genome, its `bwa` index, and all its reads and patterns.
pub fn indexed_with_reads(bench: &Bench) -> Result<()> {
    if Path::new("a.fq").exists() {
        return Ok(());
    }
    let (genome, [modern, ancient, whole_genome]) = genome(HUMAN_BASES);
    let here = Path::new(".");
    let index = || {
        workload::write_reference(&genome, here)?;
        shell(&format!("mkdir -p bwa; {} index -p bwa/ref.fa ref.fa", bench.command())).map(drop)
    };
    let jobs: [&(dyn Fn() -> Result<()> + Sync); 9] = [
        &|| Ok(reads::write_wgs(whole_genome.clone(), &genome, 10_000_000, here)?),
        &|| Ok(reads::write_modern(modern.clone(), &genome, 5_000_000, here)?),
        &|| Ok(reads::write_ancient(ancient.clone(), &genome, 10_000_000, here)?),
        &|| Ok(reads::write_long_ancient(Rng(2), &genome, 100_000, here)?),
        &|| Ok(reads::write_guides(Rng(3), &genome, 10_000, here)?),
        &|| Ok(reads::write_longer(Rng(5), &genome, here)?),
        &|| Ok(annotate(&genome, here)?),
        &|| Ok(write_words(&genome)?),
        &index,
    ];
    std::thread::scope(|scope| {
        jobs.map(|job| scope.spawn(job)).into_iter().try_for_each(|job| job.join().expect("a generator panicked"))
    })?;
    shell(
        "for m in 1 2; do
            head -n 1200000 modern_$m.fq >m$m.fq; head -n 4000000 wgs_$m.fq >w$m.fq; head -n 400000 w$m.fq >s$m.fq
        done
        cat modern_[12].fq >modern.fq; head -n 80000 ancient.fq >a.fq; sync",
    )?;
    check_digests(&["m1.fq", "m2.fq", "a.fq", "w1.fq", "w2.fq"])
}

//! Makes the input files in the working directory, once.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;

use crate::bench::{Bench, check_digests, shell};
use crate::workload::{self, Rng};

pub const HUMAN_BASES: usize = 3_100_000_000;

/// The genome of `bases` bases, and the generators of its modern and its ancient reads.
pub fn genome(bases: usize) -> (Vec<Vec<u8>>, Rng, Rng) {
    let mut rng = Rng(1);
    let genome = workload::genome(&mut rng, bases);
    (genome, rng.fork(), rng.fork())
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

/// The 3.1 Gbp genome and all its reads.
pub fn human_size() -> Result<()> {
    if !Path::new("a.fq").exists() {
        let (genome, modern, ancient) = genome(HUMAN_BASES);
        let here = Path::new(".");
        let jobs: [&(dyn Fn() -> std::io::Result<()> + Sync); 6] = [
            &|| annotate(&genome, here),
            &|| crate::reads::write_modern(modern.clone(), &genome, 5_000_000, here),
            &|| crate::reads::write_ancient(ancient.clone(), &genome, 10_000_000, here),
            &|| crate::reads::write_long_ancient(Rng(2), &genome, 100_000, here),
            &|| crate::reads::write_guides(Rng(3), &genome, 10_000, here),
            &|| workload::write_reference(&genome, here),
        ];
        jobs.par_iter().with_max_len(1).try_for_each(|job| job())?;
        shell(
            "head -n 1200000 modern_1.fq >m1.fq; head -n 1200000 modern_2.fq >m2.fq; head -n 80000 ancient.fq >a.fq; mkdir -p bwa classic",
        )?;
        check_digests(&["m1.fq", "m2.fq", "a.fq"])?;
        shell("sync")?;
    }
    Ok(())
}

/// The same, with its index in each of `formats`.
pub fn human_size_indexed(bench: &Bench, formats: &[&str]) -> Result<()> {
    human_size()?;
    for format in formats.iter().filter(|format| !Path::new(&format!("{format}/ref.fa.bwt")).exists()) {
        bench.run(&format!("build --format {format} -p {format}/ref.fa ref.fa"))?;
    }
    Ok(())
}

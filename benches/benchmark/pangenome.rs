//! The suites that build the BWT of many haplotypes, and append to it.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;

use crate::bench::{Bench, Measurement, shell, table};
use crate::haplotypes::Population;
use crate::index::{COLUMNS, print, print_peer};
use crate::inputs::{self, HUMAN_BASES};
use crate::set::per_symbol;

const PIPE: &str = "pangenome/pipe";

fn population(bases: usize) -> Result<Population> {
    shell(&format!("rm -rf pangenome; mkdir pangenome; mkfifo {PIPE}"))?;
    Ok(Population::of(inputs::genome(bases).0))
}

/// Runs `build-set` on `haplotypes` from a pipe.
fn piped(bench: &Bench, population: &Population, haplotypes: Range<u64>, options: &str) -> Result<Measurement> {
    std::thread::scope(|scope| {
        // If the writer fails, so has its reader.
        scope.spawn(|| File::create(PIPE).and_then(|pipe| population.write(haplotypes, pipe)));
        bench.run(&format!("build-set - {options} <{PIPE}"))
    })
}

pub fn hundred_million(bench: &Bench) -> Result<()> {
    let population = population(100_000_000)?;
    table("The FMD of haplotypes of the 100 Mbp genome, on both strands", COLUMNS);
    for (count, options) in [(32, ""), (32, "--ssa"), (128, "")] {
        let run = piped(bench, &population, 0..count, &format!("{options} -o pangenome/whole.fmd"))?;
        per_symbol(&format!("{count} haplotypes {options}"), &run);
    }
    for options in ["--gpu-memory 8GiB --host-memory 8GiB", "--gpu-memory 8GiB --host-memory 8GiB --ssa"] {
        let run = piped(bench, &population, 0..128, &format!("{options} -o pangenome/parts.fmd"))?;
        per_symbol(&format!("128 haplotypes, `{options}`"), &run);
        shell("cmp pangenome/{whole,parts}.fmd")?;
    }
    population.write(0..4, File::create("pangenome/4.fa")?)?;
    per_symbol("4 haplotypes, `--device cpu`", &bench.run("build-set pangenome/4.fa -o pangenome/4.fmd --device cpu")?);
    let threads = rayon::current_num_threads();
    let peer = bench.peer(&format!("ropebwt3 build -t{threads} -d -o pangenome/peer.fmd pangenome/4.fa"))?;
    print_peer(&format!("4 haplotypes, `ropebwt3 build -t{threads} -d`"), peer);
    peer.map(|_| shell("cmp pangenome/{4,peer}.fmd")).transpose()?;
    Ok(fs::remove_dir_all("pangenome")?)
}

/// With a `baseline`, the 8 haplotypes are compared with that program's BWT of them.
pub fn human_size(bench: &Bench, baseline: Option<&Path>) -> Result<()> {
    let population = population(HUMAN_BASES)?;
    table("The FMD of haplotypes of the 3.1 Gbp genome from a pipe, with `--host-memory 48GiB`", COLUMNS);
    let run = |haplotypes, options| piped(bench, &population, haplotypes, &format!("--host-memory 48GiB {options}"));
    per_symbol("8 haplotypes", &run(0..8, "-o pangenome/8.fmd")?);
    if let Some(program) = baseline {
        let baseline = Bench { program: program.into(), peers: false, formats: Vec::new() };
        per_symbol("8 haplotypes, baseline", &piped(&baseline, &population, 0..8, "-o pangenome/baseline.fmd")?);
        shell("cmp pangenome/{8,baseline}.fmd")?;
    }
    shell("rm pangenome/*.fmd")?;
    per_symbol("32 haplotypes", &run(0..32, "-o pangenome/32.fmd")?);
    per_symbol("one more, with `-i`", &run(32..33, "-i pangenome/32.fmd -o pangenome/32.fmd")?);
    print("`verify`", &bench.run("verify pangenome/32.fmd --host-memory 48GiB")?);
    Ok(fs::remove_dir_all("pangenome")?)
}

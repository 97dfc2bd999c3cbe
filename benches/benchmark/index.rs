//! The suites that build indexes.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::bench::{Bench, Measurement, check_digests, row, shell, table};
use crate::compress;
use crate::inputs::{self, HUMAN_BASES};
use crate::workload::{self, Rng};

pub const COLUMNS: &[&str] = &["run", "time", "host peak", "GPU peak", "seconds by stage"];

pub fn print(name: &str, run: &Measurement) {
    let [host, gpu] = run.peaks();
    row(&[name, &run.time(), &host, &gpu, &run.stages()]);
}

pub fn print_peer(name: &str, seconds: Option<f64>) {
    seconds.inspect(|seconds| row(&[name, &format!("{seconds:.1} s"), "", "", ""]));
}

/// Runs `work`, which prints a row, and adds one with the most memory that the driver saw in use.
pub fn watching_the_gpu(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let watch = "--query-gpu=memory.used --format=csv,noheader,nounits --loop-ms=50 --filename=used";
    let mut watcher = std::process::Command::new("nvidia-smi").args(watch.split(' ')).spawn()?;
    let outcome = work();
    // After a quick failure the watcher may not catch the signal yet, and a background job ignores it until then.
    shell(&format!("kill -{} {}", if outcome.is_ok() { "INT" } else { "KILL" }, watcher.id()))?;
    watcher.wait()?;
    outcome?;
    let peak = fs::read_to_string("used")?.lines().filter_map(|line| line.parse::<u64>().ok()).max().unwrap_or(0);
    row(&["the same, as `nvidia-smi` saw it", "", "", &format!("{peak} MiB"), ""]);
    Ok(())
}

/// Builds a `bwa` index in another way, which must give the same files.
fn variant(bench: &Bench, name: &str, arguments: &str) -> Result<()> {
    print(name, &bench.run(&format!("index -p variant {arguments}"))?);
    shell("printf '%s\\n' bwt sa pac ann amb | xargs -P5 -I{} cmp variant.{} bwa/ref.fa.{}; rm variant.*; sync")
        .map(drop)
}

/// Builds the `bwa` and the `classic` index anew, and checks them against bwa's digests.
pub fn build_and_check(bench: &Bench) -> Result<()> {
    shell("rm -rf bwa classic; mkdir bwa classic; sync")?;
    for format in ["bwa", "classic"] {
        let run = bench.run(&format!("build --format {format} -p {format}/ref.fa ref.fa"))?;
        print(&format!("`--format {format}`"), &run);
    }
    let files = include_str!("expected.sha256").lines().filter_map(|line| line.split_once("  ")).map(|(_, name)| name);
    check_digests(&files.filter(|name| name.contains("ref.fa")).collect::<Vec<_>>())
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::annotated_genome(HUMAN_BASES)?;
    table("Indexing the synthetic 3.1 Gbp genome", COLUMNS);
    build_and_check(bench)?;
    compress::gzip("ref.fa")?;
    variant(bench, "from gzip", "ref.fa.gz")?;
    fs::remove_file("ref.fa.gz")?;
    for flags in ["--gpu-memory 4GiB", "--gpu-memory 2GiB"] {
        watching_the_gpu(|| variant(bench, &format!("`{flags}`"), &format!("{flags} ref.fa")))?;
    }
    variant(bench, "`--device cpu --host-memory 8GiB`", "--device cpu --host-memory 8GiB ref.fa")?;
    print("`verify`", &bench.run("verify bwa/ref.fa")?);
    let run = bench.run("index -p bwa/ref.fa ref.fa")?;
    ensure!(run.count("up_to_date") == 1.0, "the unchanged reference was indexed again");
    print("the unchanged reference again", &run);
    Ok(())
}

pub fn hard_texts(bench: &Bench) -> Result<()> {
    const BASES: usize = 100_000_000;
    table("Hard texts of 100 Mbp, each checked by `verify`", &["text", "time", "against ordinary text"]);
    let ordinary = inputs::genome(BASES).0.concat();
    let periodic = |unit: &[u8]| unit.iter().copied().cycle().take(BASES).collect::<Vec<u8>>();
    let mut fibonacci = b"AC".to_vec();
    let mut previous = b"A".to_vec();
    while fibonacci.len() < BASES {
        (fibonacci, previous) = ([&fibonacci[..], &previous].concat(), fibonacci);
    }
    let texts = [
        ("synthetic genome", ordinary.clone(), BASES),
        ("one base", periodic(b"A"), BASES),
        ("a 171 bp period", periodic(&workload::background(&mut Rng(1), 171)), BASES),
        ("a Fibonacci word", periodic(&fibonacci), BASES),
        ("a genome written twice", periodic(&inputs::genome(BASES / 2).0.concat()), BASES),
        ("a million contigs", ordinary, BASES / 1_000_000),
    ];
    let mut baseline = None;
    for (name, text, contig_bases) in texts {
        let mut file = workload::create(Path::new("."), "hard.fa")?;
        for (number, contig) in text.chunks(contig_bases).enumerate() {
            file.write_all(&[format!(">c{number}\n").as_bytes(), contig, b"\n"].concat())?;
        }
        file.into_inner()?.sync_all()?;
        let run = bench.run("index -p hard hard.fa")?;
        bench.run("verify hard; rm hard.*")?;
        row(&[name, &run.time(), &format!("{:.1}x", run.seconds / *baseline.get_or_insert(run.seconds))]);
    }
    Ok(())
}

pub fn large(bench: &Bench) -> Result<()> {
    const BASES: usize = 16_000_000_000;
    fs::create_dir_all("large")?;
    workload::write_reference(&inputs::genome(BASES).0, Path::new("large"))?;
    shell("sync")?;
    table("Indexing a synthetic 16 Gbp genome", COLUMNS);
    let run = bench.run("index large/ref.fa")?;
    print(&format!("`--format bwa` ({:.2} s for each 3.1 Gbp)", run.seconds * HUMAN_BASES as f64 / BASES as f64), &run);
    print("`verify`", &bench.run("verify large/ref.fa")?);
    Ok(fs::remove_dir_all("large")?)
}

pub fn many_small(bench: &Bench) -> Result<()> {
    table("Many small references", COLUMNS);
    (0..100u64).into_par_iter().try_for_each(|seed| {
        let folder = Path::new("small").join(seed.to_string());
        fs::create_dir_all(&folder)
            .and_then(|()| workload::write_reference(&workload::genome(&mut Rng(seed), 5_000_000), &folder))
    })?;
    shell("sync")?;
    print("100 synthetic genomes of 5 Mbp in one call", &bench.run("build --format bwa small/*/ref.fa")?);
    bench.run("verify small/99/ref.fa; rm -r small").map(drop)
}

//! The suites of `mem`.

use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::bench::{Bench, Run, check_digests, gibibytes, row, shell, table};
use crate::workload::{self, Rng};
use crate::{inputs, reads};

const COLUMNS: &[&str] =
    &["run", "time", "reads/s", "`bwa mem -t16`, reads/s", "ratio", "tiers, %", "host peak", "GPU peak", "stages"];
pub const USUAL: &str = "-K 100000000 -Y";
const WHOLE: &str = "bwa/ref.fa wgs_1.fq wgs_2.fq";
const FIRST_MILLION: &str = "bwa/ref.fa w1.fq w2.fq";
const FIRST_100000: &str = "bwa/ref.fa s1.fq s2.fq";

/// The 3.1 Gbp genome with its index, and `mem`'s reads.
fn prepare(bench: &Bench) -> Result<()> {
    if !Path::new("s2.fq").exists() {
        let mut rng = Rng(1);
        let genome = workload::genome(&mut rng, inputs::HUMAN_BASES);
        let [_modern, _ancient, whole_genome] = [(); 3].map(|()| rng.fork());
        let here = Path::new(".");
        let index = || {
            workload::write_reference(&genome, here)?;
            shell(&format!("mkdir -p bwa; {} index -p bwa/ref.fa ref.fa", bench.command())).map(drop)
        };
        let jobs: [&(dyn Fn() -> Result<()> + Sync); 3] = [
            &|| Ok(reads::write_wgs(whole_genome.clone(), &genome, 10_000_000, here)?),
            &|| Ok(reads::write_longer(Rng(5), &genome, here)?),
            &index,
        ];
        jobs.par_iter().with_max_len(1).try_for_each(|job| job())?;
        shell("for m in 1 2; do head -n 4000000 wgs_$m.fq >w$m.fq; head -n 400000 w$m.fq >s$m.fq; done; sync")?;
    }
    Ok(())
}

fn print(name: &str, run: &Run, theirs: Option<f64>) {
    let ours = run.count("reads") / run.seconds;
    let tiers = ["finished_in_first_pass", "finished_in_later_passes", "finished_on_cpu"]
        .map(|tier| format!("{:.3}", 100.0 * run.count(tier) / run.count("reads")));
    let (rate, ratio) =
        theirs.map(|theirs| (format!("{theirs:.0}"), format!("{:.1}", ours / theirs))).unwrap_or_default();
    let [host, gpu] = ["peak_host_bytes", "peak_gpu_bytes"].map(|name| gibibytes(run.figure(name)));
    row(&[name, &run.time(), &format!("{ours:.0}"), &rate, &ratio, &tiers.join(" / "), &host, &gpu, &run.stages()]);
}

fn measure(bench: &Bench, name: &str, arguments: &str, theirs: Option<f64>) -> Result<Run> {
    bench.run(&format!("mem -t 16 {arguments}")).inspect(|run| print(name, run, theirs))
}

fn same_records(one: &str, other: &str) -> Result<()> {
    shell(&format!("cmp <(grep -v ^@ {one}) <(grep -v ^@ {other})")).map(drop)
}

/// The reads that `peer` aligns in a second, without its time to load the index. It must give the records in
/// ours.sam, if it is bwa.
fn peer_rate(bench: &Bench, peer: &str, prefix: &str, arguments: &str, reads: f64) -> Result<Option<f64>> {
    let load = bench.peer(&format!("{peer} mem {prefix} /dev/null >/dev/null"))?;
    let seconds = bench.peer(&format!("{peer} mem -t 16 {arguments} >theirs.sam"))?;
    if peer == "bwa" && seconds.is_some() {
        same_records("ours.sam", "theirs.sam")?;
    }
    let Some((seconds, load)) = seconds.zip(load) else { return Ok(None) };
    row(&[&format!("`{peer} mem`, {reads} reads"), &format!("{seconds:.2} s, of which {load:.2} s load the index")]);
    Ok(Some(reads / (seconds - load)))
}

fn bwa_rate(bench: &Bench, device: &str) -> Result<Option<f64>> {
    let arguments = format!("{USUAL} {FIRST_100000}");
    measure(bench, "100,000 pairs", &format!("{device} {arguments} -o ours.sam"), None)?;
    peer_rate(bench, "bwa", "bwa/ref.fa", &arguments, 200_000.0)
}

/// The three runs whose records bwa's digests are known of.
fn check(bench: &Bench, flags: &str, theirs: Option<f64>) -> Result<()> {
    let runs = [
        ("mem", format!("{USUAL} {FIRST_MILLION}"), theirs),
        ("mem-single", "bwa/ref.fa s1.fq".into(), None),
        ("mem-hic", format!("-K 10000000 -5SP -T0 {FIRST_100000}"), None),
    ];
    for (name, arguments, theirs) in runs {
        measure(bench, &format!("{name} {flags}"), &format!("{flags} {arguments} -o ours.sam"), theirs)?;
        shell(&format!("grep -v ^@ ours.sam >bwa/{name}.records"))?;
        check_digests(&[format!("bwa/{name}.records")])?;
    }
    Ok(())
}

pub fn on_cpu(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    table("mem on the CPU, 3.1 Gbp", COLUMNS);
    let theirs = bwa_rate(bench, "--device cpu")?;
    check(bench, "--device cpu", theirs)?;
    if bench.has("bwa-mem2") {
        bench.run("build --format bwa-mem2 -p mem2 ref.fa")?;
        peer_rate(bench, "bwa-mem2", "mem2", &format!("{USUAL} mem2 s1.fq s2.fq"), 200_000.0)?;
        shell("rm mem2.*")?;
    }
    Ok(())
}

pub fn human_size(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    table("mem, 3.1 Gbp", COLUMNS);
    let theirs = bwa_rate(bench, "")?;
    check(bench, "", None)?;
    for (name, flags) in [
        ("10 M pairs", "-o /dev/null"),
        ("-K 10000000", "-K 10000000 -o /dev/null"),
        ("to BAM", "-o ours.bam"),
        ("16 GiB", "--gpu-memory 16GiB -o /dev/null"),
        ("8 GiB", "--gpu-memory 8GiB -o /dev/null"),
        ("-5SP", "-5SP -o /dev/null"),
    ] {
        measure(bench, name, &format!("{USUAL} {WHOLE} {flags}"), theirs.filter(|_| name != "-5SP"))?;
        shell("rm -f ours.bam")?;
    }
    check(bench, "--gpu-memory 8GiB", None)
}

/// Other kinds of reads on both devices, which must agree.
pub fn other_reads(bench: &Bench) -> Result<()> {
    prepare(bench)?;
    table("mem on other reads, 3.1 Gbp", COLUMNS);
    for (name, arguments) in [
        ("250 bp pairs", "bwa/ref.fa 250_1.fq 250_2.fq"),
        ("10 kbp reads", "-x ont2d bwa/ref.fa 10k.fa"),
        ("batch 30 of the 10 M pairs", &format!("{USUAL} --shard 30/30 {WHOLE}")),
    ] {
        measure(bench, name, &format!("{arguments} -o ours.sam"), None)?;
        measure(bench, "the same on the CPU", &format!("--device cpu {arguments} -o theirs.sam"), None)?;
        same_records("ours.sam", "theirs.sam")?;
    }
    Ok(())
}

/// Real pairs, repeated to 5 million reads. bwa takes the first 400,000.
pub fn real_reads(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    shell("cp real/mammoth_mt.fa chr20/mammoth.fa")?;
    table("mem on real reads", COLUMNS);
    for (name, prefix) in [("NA12878_chr20", "chr20/ref.fa"), ("mammoth_JK2782_trimmed", "chr20/mammoth.fa")] {
        bench.run(&format!("index {prefix}"))?;
        for mate in 1..=2 {
            let text = format!("chr20/{mate}.fq");
            shell(&format!("gzip -dc real/{name}_R{mate}.fq.gz >{text}"))?;
            let once = std::fs::read_to_string(&text)?;
            for (path, reads) in [(text, 2_500_000), (format!("chr20/first{mate}.fq"), 200_000)] {
                std::fs::write(path, once.split_inclusive('\n').cycle().take(4 * reads).collect::<String>())?;
            }
        }
        let first = format!("{USUAL} {prefix} chr20/first1.fq chr20/first2.fq");
        bench.run(&format!("mem {first} -o ours.sam"))?;
        let theirs = peer_rate(bench, "bwa", prefix, &first, 400_000.0)?;
        for device in ["", "--device cpu"] {
            let arguments = format!("{device} {USUAL} {prefix} chr20/1.fq chr20/2.fq -o /dev/null");
            let run = measure(bench, &format!("{name} {device}"), &arguments, theirs)?;
            ensure!(run.count("reads") == 5e6, "{name}: some reads are missing");
        }
    }
    Ok(())
}

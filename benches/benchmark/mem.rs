//! The suites of `mem`.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Measurement, PeerPace, check_digests, peer_cells, row, shell, table};
use crate::inputs;

pub const COLUMNS: &[&str] =
    &["run", "time", "reads/s", "`bwa mem -t16`", "ratio", "tiers, %", "host peak", "GPU peak", "stages"];
pub const USUAL: &str = "-K 100000000 -Y";
pub const WHOLE: &str = "bwa/ref.fa wgs_1.fq wgs_2.fq";
const FIRST_MILLION: &str = "bwa/ref.fa w1.fq w2.fq";
const FIRST_100000: &str = "bwa/ref.fa s1.fq s2.fq";

fn measure(bench: &Bench, name: &str, arguments: &str, pace: Option<PeerPace>) -> Result<Measurement> {
    let run = bench.run(&format!("mem -t 16 {arguments}"))?;
    print_row(name, &run, pace);
    Ok(run)
}

pub fn print_row(name: &str, run: &Measurement, pace: Option<PeerPace>) {
    let reads = run.count("reads");
    let tiers = ["finished_in_first_pass", "finished_in_later_passes", "finished_on_cpu"]
        .map(|tier| format!("{:.3}", 100.0 * run.count(tier) / reads));
    let ([theirs, ratio], [host, gpu]) = (peer_cells(pace, reads, run), run.peaks());
    let rate = format!("{:.0}", reads / run.seconds);
    row(&[name, &run.time(), &rate, &theirs, &ratio, &tiers.join(" / "), &host, &gpu, &run.stages()]);
}

pub fn same_records(one: &str, other: &str) -> Result<()> {
    shell(&format!("cmp <(grep -v ^@ {one}) <(grep -v ^@ {other})")).map(drop)
}

/// The pace of `bwa mem -t16` on `reads` reads, whose records must be ours.
fn bwa_pace(bench: &Bench, prefix: &str, files: &str, reads: f64) -> Result<Option<PeerPace>> {
    let load = bench.peer_load(&format!("bwa mem {prefix} /dev/null >/dev/null"))?;
    let pace = bench.peer_pace(load, &format!("bwa mem -t 16 {USUAL} {prefix} {files} >theirs.sam"), reads)?;
    if pace.is_some() {
        bench.run(&format!("mem {USUAL} {prefix} {files} -o ours.sam"))?;
        same_records("ours.sam", "theirs.sam")?;
    }
    Ok(pace)
}

/// Checks three runs against the digests of bwa's records.
pub fn check(bench: &Bench, flags: &str) -> Result<()> {
    for (name, arguments) in [
        ("mem", format!("{USUAL} {FIRST_MILLION}")),
        ("mem-single", "bwa/ref.fa s1.fq".into()),
        ("mem-hic", format!("-K 10000000 -5SP -T0 {FIRST_100000}")),
    ] {
        bench.run(&format!("mem -t 16 {flags} {arguments} | grep -v ^@ >bwa/{name}.records"))?;
        check_digests(&[format!("bwa/{name}.records")])?;
    }
    Ok(())
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    shell("for m in 1 2; do head -n 1000000 w$m.fq >sample$m.fq; done")?;
    let pace = bwa_pace(bench, "bwa/ref.fa", "sample1.fq sample2.fq", 500_000.0)?;
    table("mem, 3.1 Gbp", COLUMNS);
    measure(bench, "10 M pairs", &format!("{USUAL} {WHOLE} -o /dev/null"), pace)?;
    for flags in ["--gpu-memory 16GiB", "--gpu-memory 8GiB"] {
        measure(bench, &format!("with `{flags}`"), &format!("{USUAL} {WHOLE} {flags} -o /dev/null"), pace)?;
    }
    measure(bench, "1 M pairs, `--device cpu`", &format!("{USUAL} {FIRST_MILLION} --device cpu -o ours.sam"), pace)?;
    shell("grep -v ^@ ours.sam >bwa/mem.records; rm ours.sam")?;
    check_digests(&["bwa/mem.records"])?;
    check(bench, "--gpu-memory 8GiB")
}

/// Other kinds of reads on both devices, which must agree.
pub fn other_reads(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    shell("head -n 400 10k.fa >long.fa")?;
    table("mem on other reads, 3.1 Gbp", COLUMNS);
    for (name, arguments) in
        [("250 bp pairs", "bwa/ref.fa 250_1.fq 250_2.fq"), ("10 kbp reads", "-x ont2d bwa/ref.fa long.fa")]
    {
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
        let pace = bwa_pace(bench, prefix, "chr20/first1.fq chr20/first2.fq", 400_000.0)?;
        for device in ["", "--device cpu"] {
            let arguments = format!("{device} {USUAL} {prefix} chr20/1.fq chr20/2.fq -o /dev/null");
            let run = measure(bench, &format!("{name} {device}"), &arguments, pace)?;
            ensure!(run.count("reads") == 5e6, "{name}: some reads are missing");
        }
    }
    Ok(())
}

//! The suites that align reads.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Run, check_digests, gibibytes, row, shell, table};
use crate::workload::Rng;
use crate::{compress, index, inputs};

const ANCIENT: &str = "-l 1024 -n 0.01 -o 2";
const CRISPOR: &str = "-o 0 -m 2000000.0000000002 -n 4 -k 4 -N -l 20";
const COLUMNS: &[&str] = &[
    "reads",
    "time",
    "reads/s",
    "`bwa aln -t16`, reads/s",
    "ratio",
    "first pass / later passes / CPU",
    "sole hits",
    "ruled out",
    "cut by `-m`",
    "GPU peak",
];

/// What `bwa aln` takes to load an index, if bwa is there.
pub fn bwa_load_seconds(bench: &Bench, prefix: &str) -> Result<Option<f64>> {
    let load = || bench.peer(&format!("bwa aln {prefix} /dev/null >/dev/null"));
    // The first load may be slow for reasons of the machine's own.
    Ok(load()?.zip(load()?).map(|(first, second)| first.min(second)))
}

/// Compares searches against one index with bwa's.
struct Searches<'a> {
    bench: &'a Bench,
    prefix: &'a str,
    /// What bwa takes to load the index, which is not counted against it.
    load_seconds: Option<f64>,
}

impl<'a> Searches<'a> {
    fn new(bench: &'a Bench, prefix: &'a str) -> Result<Self> {
        Ok(Searches { bench, prefix, load_seconds: bwa_load_seconds(bench, prefix)? })
    }

    /// Runs bwa on the first `compared` reads, whose .sai must start ours.
    fn compare(&self, name: &str, flags: &str, reads: &str, compared: u64) -> Result<(Run, Option<f64>)> {
        let run = self.bench.run(&format!("align -t 16 {flags} {} {reads} -f ours.sai", self.prefix))?;
        let compared = compared.min(run.count("searched") as u64);
        shell(&format!(
            "head -n {} <(gzip -dcf {reads}) >prefix.fq",
            compared * if reads.ends_with(".fa") { 2 } else { 4 }
        ))?;
        let seconds = self.bench.peer(&format!("bwa aln -t 16 {flags} {} prefix.fq >bwa.sai", self.prefix))?;
        if seconds.is_some() {
            ensure!(fs::read("ours.sai")?.starts_with(&fs::read("bwa.sai")?), "{name}: the .sai differs from bwa's");
        }
        let theirs = seconds.zip(self.load_seconds).map(|(seconds, load)| compared as f64 / (seconds - load));
        print(name, &run, theirs);
        Ok((run, theirs))
    }
}

fn print(name: &str, run: &Run, theirs: Option<f64>) {
    let ours = run.count("searched") / run.seconds;
    let share = |name| format!("{:.1}%", 100.0 * run.count(name) / run.count("searched"));
    let tiers = ["finished_in_first_pass", "finished_in_later_passes", "finished_on_cpu"].map(share);
    let (rate, ratio) =
        theirs.map(|theirs| (format!("{theirs:.0}"), format!("{:.1}x", ours / theirs))).unwrap_or_default();
    row(&[
        name,
        &run.time(),
        &format!("{ours:.0}"),
        &rate,
        &ratio,
        &tiers.join(" / "),
        &share("sole_hits"),
        &share("ruled_out"),
        &run.count("cut_short").to_string(),
        &gibibytes(run.figure("peak_gpu_bytes")),
    ]);
}

pub fn chromosome(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    bench.run("index chr20/ref.fa")?;
    let lines = BufReader::new(fs::File::open("chr20/ref.fa")?).split(b'\n').skip(1);
    let genome = [lines.collect::<Result<Vec<_>, _>>()?.concat()];
    crate::reads::write_modern(Rng(1), &genome, 1_000_000, Path::new("chr20"))?;
    crate::reads::write_guides(Rng(1), &genome, 50_000, Path::new("chr20"))?;
    shell("cat chr20/modern_[12].fq >chr20/modern.fq")?;
    table("Aligning to human chromosome 20", COLUMNS);
    let searches = Searches::new(bench, "chr20/ref.fa")?;
    searches.compare("2 M simulated, 100 bp", "", "chr20/modern.fq", u64::MAX)?;
    for (name, flags, reads) in
        [("NA12878", "", "NA12878_chr20_R1"), ("JK2067, ancient flags", ANCIENT, "human_JK2067")]
    {
        let reads = format!("real/{reads}.fq.gz");
        let (_, theirs) = searches.compare(name, flags, &reads, u64::MAX)?;
        let run = bench.run(&format!("align -t 16 --device auto {flags} chr20/ref.fa {reads} -f other.sai"))?;
        print("the same, `--device auto`", &run, theirs);
        shell("cmp ours.sai other.sai")?;
    }
    searches.compare("50,000 guides, CRISPOR's flags", CRISPOR, "chr20/guides.fa", 5000)?;
    Ok(())
}

fn check_searches(bench: &Bench) -> Result<()> {
    for format in ["bwa", "classic"] {
        bench.run(&format!("align {format}/ref.fa m1.fq -f {format}/modern_1.sai"))?;
        bench.run(&format!("align {ANCIENT} {format}/ref.fa a.fq -f {format}/ancient.sai"))?;
    }
    check_digests(&["bwa/modern_1.sai", "bwa/ancient.sai", "classic/modern_1.sai", "classic/ancient.sai"])
}

pub fn search(bench: &Bench) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa", "classic"])?;
    check_searches(bench)?;
    shell(
        "cat modern_[12].fq{,,} >modern.fq & head -n 8000000 ancient.fq >some.fq &
        awk 'NR % 4 == 1 { file = /foreign/ ? \"foreign.fq\" : \"genomic.fq\" } { print >file }' ancient.fq; wait; sync",
    )?;
    table("Aligning to the synthetic 3.1 Gbp genome", COLUMNS);
    let searches = Searches::new(bench, "bwa/ref.fa")?;
    let mut stages = Vec::new();
    for (name, flags, reads, compared, on_cpu) in
        [("30 M modern", "", "modern.fq", 200_000, 1_000_000), ("10 M ancient", ANCIENT, "ancient.fq", 12_000, 50_000)]
    {
        let (run, theirs) = searches.compare(name, flags, reads, compared)?;
        stages.push((name.to_string(), run));
        print(
            "the same, classic index",
            &bench.run(&format!("align {flags} classic/ref.fa {reads} -f /dev/null"))?,
            theirs,
        );
        let run = bench.run(&format!("align -t 16 --gpu-memory 8GiB {flags} bwa/ref.fa {reads} -f other.sai"))?;
        print("the same, `--gpu-memory 8GiB`", &run, theirs);
        shell(&format!("cmp ours.sai other.sai; head -n {} {reads} >prefix.fq", 4 * on_cpu))?;
        let run = bench.run(&format!("align -t 16 --device cpu {flags} bwa/ref.fa prefix.fq -f other.sai"))?;
        print(&format!("its first {on_cpu}, `--device cpu`"), &run, theirs);
        ensure!(fs::read("ours.sai")?.starts_with(&fs::read("other.sai")?), "{name}: the CPU's .sai differs");
    }
    searches.compare("its foreign half", ANCIENT, "foreign.fq", 5000)?;
    searches.compare("its genomic half", ANCIENT, "genomic.fq", 50_000)?;
    searches.compare("100,000 ancient, 100 to 250 bp", ANCIENT, "long.fq", 2000)?;
    searches.compare("10,000 guides, CRISPOR's flags", CRISPOR, "guides.fa", 500)?;

    table("Where the time goes", index::COLUMNS);
    stages.iter().for_each(|(name, run)| index::print(name, run));
    let one = format!("{} align {ANCIENT} bwa/ref.fa some.fq -f $run.sai", bench.command());
    let seconds = shell(&format!(
        "for run in 1 2 3 4; do {one} & done; for run in 1 2 3 4; do wait -n; done; for run in 2 3 4; do cmp 1.sai $run.sai; done"
    ))?;
    println!("Four runs of the 2 M ancient reads at once on one card took {seconds:.1} s.");
    shell("rm modern.fq some.fq foreign.fq genomic.fq ours.* other.sai ?.sai").map(drop)
}

pub fn map(bench: &Bench) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa"])?;
    shell("cat modern_[12].fq >modern.fq")?;
    ["modern.fq", "modern_1.fq", "modern_2.fq"].into_iter().try_for_each(compress::gzip)?;
    table("10 M modern reads", &["run", "plain", "gzip", "ratio"]);
    let [one, two] = ["modern.fq", "modern_1.fq modern_2.fq"];
    for (command, files) in [("align", one), ("map", one), ("map", two), ("mem -K 100000000", two)] {
        let run = |files: &str| bench.run(&format!("{command} bwa/ref.fa {files} >/dev/null"));
        let (plain, compressed) = (run(files)?, run(&files.replace(".fq", ".fq.gz"))?);
        let ratio = format!("{:.2}", compressed.seconds / plain.seconds);
        row(&[&format!("`{command}` {files}"), &plain.time(), &compressed.time(), &ratio]);
    }
    let piped = bench.run("align bwa/ref.fa <(cat modern.fq.gz) >/dev/null")?;
    row(&["`align` from a pipe", "", &piped.time(), ""]);
    shell("rm modern.fq modern*.fq.gz").map(drop)
}

pub fn records(bench: &Bench) -> Result<()> {
    /// bwa reloads its index for each batch of this size, so its time is linear in the batches.
    const BATCH: u64 = 262_144;
    inputs::human_size_indexed(bench, &["bwa"])?;
    for (flags, reads, name) in [("", "m1.fq", "modern_1"), ("", "m2.fq", "modern_2"), (ANCIENT, "a.fq", "ancient")] {
        bench.run(&format!("align {flags} bwa/ref.fa {reads} -f bwa/{name}.sai"))?;
        bench.run(&format!("samse bwa/ref.fa bwa/{name}.sai {reads} | grep -v '^@' >bwa/{name}.records"))?;
    }
    bench.run("sampe bwa/ref.fa bwa/modern_[12].sai m1.fq m2.fq | grep -v '^@' >bwa/pairs.records")?;
    check_digests(
        &["modern_1.sai", "modern_2.sai", "ancient.sai", "modern_1.records", "ancient.records", "pairs.records"]
            .map(|name| format!("bwa/{name}")),
    )?;
    for mate in 1..=2 {
        bench.run(&format!("align bwa/ref.fa modern_{mate}.fq -f all{mate}.sai"))?;
    }
    shell(&format!("for mate in 1 2; do head -n {} m$mate.fq >batch$mate.fq; done", 4 * BATCH))?;
    table(
        "Records from the synthetic 3.1 Gbp genome",
        &["command", "time", "bwa", "ratio", "peak without the mapped index", "seconds by stage"],
    );
    for (command, mates) in [("samse", "1"), ("sampe", "[12]")] {
        let run = bench.run(&format!("{command} bwa/ref.fa all{mates}.sai modern_{mates}.fq -f ours.sam"))?;
        let seconds = bench.peer(&format!("bwa {command} bwa/ref.fa all{mates}.sai batch{mates}.fq >bwa.sam"))?;
        if seconds.is_some() {
            shell("cmp <(grep -v '^@' bwa.sam) <(grep -v '^@' ours.sam | head -n $(grep -vc '^@' bwa.sam))")?;
        }
        let whole = seconds.map(|seconds| seconds * 5e6 / BATCH as f64);
        let (theirs, ratio) =
            whole.map(|whole| (format!("{whole:.0} s"), format!("{:.0}x", whole / run.seconds))).unwrap_or_default();
        let mapped: u64 = ["bwt", "sa", "pac"]
            .iter()
            .map(|extension| fs::metadata(format!("bwa/ref.fa.{extension}")).map_or(0, |file| file.len()))
            .sum();
        let peak = |run: &Run| gibibytes(run.figure("peak_host_bytes") - mapped as f64);
        row(&[&format!("`{command}`, 5 M"), &run.time(), &theirs, &ratio, &peak(&run), &run.stages()]);
        // The same input twice over shows whether memory grows with the reads.
        let twice = |mate| {
            (
                format!("<(cat all{mate}.sai; tail -c +69 all{mate}.sai)"),
                format!("<(cat modern_{mate}.fq modern_{mate}.fq)"),
            )
        };
        let (sais, reads): (Vec<_>, Vec<_>) = (1..=if command == "samse" { 1 } else { 2 }).map(twice).unzip();
        let run = bench.run(&format!("{command} bwa/ref.fa {} {} >/dev/null", sais.join(" "), reads.join(" ")))?;
        row(&[&format!("`{command}`, 10 M, from pipes to /dev/null"), &run.time(), "", "", &peak(&run), &run.stages()]);
    }
    shell("rm ours.sam all?.sai").map(drop)
}

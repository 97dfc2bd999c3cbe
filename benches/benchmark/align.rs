//! The suites that align reads.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Measurement, PeerPace, check_digests, peer_cells, row, shell, table};
use crate::{compress, inputs};

pub const ANCIENT: &str = "-l 1024 -n 0.01 -o 2";
const CRISPOR: &str = "-o 0 -m 2000000.0000000002 -n 4 -k 4 -N -l 20";
const COLUMNS: &[&str] =
    &["reads", "time", "`bwa aln -t16`", "ratio", "first pass / later passes / CPU", "ruled out", "GPU peak", "stages"];

/// What `bwa aln` takes to load an index, if bwa is there.
pub fn bwa_load_seconds(bench: &Bench, prefix: &str) -> Result<Option<f64>> {
    bench.peer_load(&format!("bwa aln {prefix} /dev/null >/dev/null"))
}

/// Compares searches against one index with bwa's.
struct Searches<'a> {
    bench: &'a Bench,
    prefix: &'a str,
    load_seconds: Option<f64>,
}

impl<'a> Searches<'a> {
    fn new(bench: &'a Bench, prefix: &'a str) -> Result<Self> {
        Ok(Searches { bench, prefix, load_seconds: bwa_load_seconds(bench, prefix)? })
    }

    fn run(&self, flags: &str, reads: &str, output: &str) -> Result<Measurement> {
        self.bench.run(&format!("align -t 16 {flags} {} {reads} -f {output}", self.prefix))
    }

    /// Runs bwa on the first `compared` reads, whose .sai must start ours.
    fn compare(&self, name: &str, flags: &str, reads: &str, compared: u64) -> Result<Option<PeerPace>> {
        let run = self.run(flags, reads, "ours.sai")?;
        let compared = compared.min(run.count("searched") as u64);
        let lines = compared * if reads.ends_with(".fa") { 2 } else { 4 };
        shell(&format!("head -n {lines} <(gzip -dcf {reads}) >prefix.fq"))?;
        let line = format!("bwa aln -t 16 {flags} {} prefix.fq >bwa.sai", self.prefix);
        let pace = self.bench.peer_pace(self.load_seconds, &line, compared as f64)?;
        if pace.is_some() {
            ensure!(fs::read("ours.sai")?.starts_with(&fs::read("bwa.sai")?), "{name}: the .sai differs from bwa's");
        }
        print(name, &run, pace);
        Ok(pace)
    }
}

fn print(name: &str, run: &Measurement, pace: Option<PeerPace>) {
    let share = |name| format!("{:.1}%", 100.0 * run.count(name) / run.count("searched"));
    let tiers = ["finished_in_first_pass", "finished_in_later_passes", "finished_on_cpu"].map(share).join(" / ");
    let [theirs, ratio] = peer_cells(pace, run.count("searched"), run);
    row(&[name, &run.time(), &theirs, &ratio, &tiers, &share("ruled_out"), &run.peaks()[1], &run.stages()]);
}

/// Small real files, on the device that `auto` chooses.
pub fn real_reads(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    bench.run("index chr20/ref.fa")?;
    table("Searching human chromosome 20 with `--device auto`", COLUMNS);
    let searches = Searches::new(bench, "chr20/ref.fa")?;
    for (name, flags, reads) in
        [("NA12878", "", "NA12878_chr20_R1"), ("JK2067, ancient flags", ANCIENT, "human_JK2067")]
    {
        let reads = format!("real/{reads}.fq.gz");
        let pace = searches.compare(&format!("{name}, `--device gpu`"), flags, &reads, u64::MAX)?;
        print(name, &searches.run(&format!("--device auto {flags}"), &reads, "other.sai")?, pace);
        shell("cmp ours.sai other.sai")?;
    }
    Ok(())
}

/// Checks the .sai files of both indexes, and the records that come of them, against bwa's digests.
pub fn check(bench: &Bench) -> Result<()> {
    let mut files = Vec::new();
    for (flags, reads, name) in [("", "m1.fq", "modern_1"), (ANCIENT, "a.fq", "ancient")] {
        for format in ["bwa", "classic"] {
            bench.run(&format!("align {flags} {format}/ref.fa {reads} -f {format}/{name}.sai"))?;
            files.push(format!("{format}/{name}.sai"));
        }
        bench.run(&format!("samse bwa/ref.fa bwa/{name}.sai {reads} | grep -v '^@' >bwa/{name}.records"))?;
        files.push(format!("bwa/{name}.records"));
    }
    bench.run("align bwa/ref.fa m2.fq -f bwa/modern_2.sai")?;
    bench.run("sampe bwa/ref.fa bwa/modern_[12].sai m1.fq m2.fq | grep -v '^@' >bwa/pairs.records")?;
    files.extend(["bwa/modern_2.sai".into(), "bwa/pairs.records".into()]);
    check_digests(&files)
}

pub fn search(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    table("Searching the synthetic 3.1 Gbp genome", COLUMNS);
    let searches = Searches::new(bench, "bwa/ref.fa")?;
    for (name, flags, reads, compared, on_cpu) in
        [("10 M modern", "", "modern.fq", 200_000, 500_000), ("10 M ancient", ANCIENT, "ancient.fq", 12_000, 50_000)]
    {
        let pace = searches.compare(name, flags, reads, compared)?;
        shell(&format!("head -n {} {reads} >prefix.fq", 4 * on_cpu))?;
        let run = searches.run(&format!("--device cpu {flags}"), "prefix.fq", "other.sai")?;
        print(&format!("its first {on_cpu}, `--device cpu`"), &run, pace);
        ensure!(fs::read("ours.sai")?.starts_with(&fs::read("other.sai")?), "{name}: the CPU's .sai differs");
    }
    searches.compare("100,000 ancient, 100 to 250 bp", ANCIENT, "long.fq", 2000)?;
    searches.compare("10,000 guides, CRISPOR's flags", CRISPOR, "guides.fa", 500)?;
    shell("rm ours.sai other.sai").map(drop)
}

pub fn compressed_reads(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    compress::gzip("modern.fq")?;
    table("`align` of 10 M modern reads", &["input", "time"]);
    for (name, reads) in [("plain", "modern.fq"), ("gzip", "modern.fq.gz"), ("gzip in a pipe", "<(cat modern.fq.gz)")] {
        row(&[name, &bench.run(&format!("align bwa/ref.fa {reads} >/dev/null"))?.time()]);
    }
    shell("rm modern.fq.gz").map(drop)
}

pub fn records(bench: &Bench) -> Result<()> {
    /// bwa loads its index again for each batch of this many reads or pairs.
    const BWA_BATCH: f64 = 262_144.0;
    const SAMPLE: u64 = 20_000;
    const ALL: f64 = 5e6;
    inputs::indexed_with_reads(bench)?;
    for mate in 1..=2 {
        bench.run(&format!("align bwa/ref.fa modern_{mate}.fq -f all{mate}.sai"))?;
        shell(&format!("head -n 4 m{mate}.fq >one{mate}.fq; head -n {} m{mate}.fq >some{mate}.fq", 4 * SAMPLE))?;
    }
    table("5 M modern reads or pairs to a SAM file", &["command", "time", "bwa", "ratio", "host peak", "stages"]);
    for (command, mates) in [("samse", "1"), ("sampe", "[12]")] {
        let run = bench.run(&format!("{command} bwa/ref.fa all{mates}.sai modern_{mates}.fq -f ours.sam"))?;
        let line = |reads| format!("bwa {command} bwa/ref.fa all{mates}.sai {reads}{mates}.fq >/dev/null");
        let pace = bench.peer_pace(bench.peer_load(&line("one"))?, &line("some"), SAMPLE as f64)?;
        let loads = (ALL / BWA_BATCH).ceil();
        let pace = pace.map(|pace| PeerPace { load_seconds: loads * pace.load_seconds, ..pace });
        let [theirs, ratio] = peer_cells(pace, ALL, &run);
        row(&[&format!("`{command}`"), &run.time(), &theirs, &ratio, &run.peaks()[0], &run.stages()]);
        shell("rm ours.sam")?;
    }
    shell("rm all?.sai").map(drop)
}

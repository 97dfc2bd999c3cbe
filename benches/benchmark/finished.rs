//! The suites that sort records and mark duplicates.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use rayon::prelude::*;

use crate::bench::{Bench, row, shell, table};
use crate::mem::{USUAL, WHOLE};
use crate::workload::Rng;
use crate::{compress, inputs, reads};

/// Five million whole-genome pairs in each of the folders part0 to part9.
fn write_parts() -> Result<()> {
    let missing: Vec<_> = (0..10).filter(|part| !Path::new(&format!("part{part}")).exists()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (genome, _) = inputs::genome(inputs::HUMAN_BASES);
    missing.par_iter().with_max_len(1).try_for_each(|part| {
        let folder = format!("part{part}");
        fs::create_dir(&folder).and_then(|()| reads::write_wgs(Rng(100 + part), &genome, 5_000_000, folder.as_ref()))
    })?;
    shell("sync").map(drop)
}

/// A table of runs, each beside the baseline's if there is one.
struct FinishedRuns<'a> {
    bench: &'a Bench,
    baseline: Option<Bench>,
}

impl<'a> FinishedRuns<'a> {
    fn start(title: &str, bench: &'a Bench, baseline: Option<&Path>) -> Self {
        table(title, &["run", "time", "baseline", "size", "of samtools'", "spills", "host peak", "stages"]);
        let baseline = baseline.map(|program| Bench { program: program.into(), peers: false, formats: Vec::new() });
        FinishedRuns { bench, baseline }
    }

    /// The size of `output` over that of the same records as samtools writes them, in BAM or in CRAM 3.0.
    fn size_ratio(&self, output: &str, fasta: &str) -> Result<String> {
        let format = if output.ends_with(".cram") { "cram,version=3.0" } else { "bam" };
        let line = format!("samtools view -@ 16 -T {fasta} -O {format} -o theirs {output}");
        if self.bench.peer(&line)?.is_none() {
            return Ok(String::new());
        }
        let ratio = fs::metadata(output)?.len() as f64 / fs::metadata("theirs")?.len() as f64;
        fs::remove_file("theirs")?;
        Ok(format!("{ratio:.3}"))
    }

    /// `prefix` goes before the command. The size is compared with samtools' if there is a `fasta` file.
    fn measure_with(&self, name: &str, prefix: &str, line: &str, output: &str, fasta: Option<&str>) -> Result<()> {
        let run = |bench: &Bench| bench.run_under(prefix, &format!("{line} -f {output}"));
        // The baseline lacks the newer flags.
        let before = self.baseline.as_ref().and_then(|baseline| run(baseline).ok());
        let now = run(self.bench)?;
        let size = format!("{:.1} MB", fs::metadata(output)?.len() as f64 / 1e6);
        let ratio = fasta.map(|fasta| self.size_ratio(output, fasta)).transpose()?.unwrap_or_default();
        let before = before.map(|before| before.time()).unwrap_or_default();
        row(&[
            name,
            &now.time(),
            &before,
            &size,
            &ratio,
            &now.count("spills").to_string(),
            &now.peaks()[0],
            &now.stages(),
        ]);
        shell("rm -f ours.*").map(drop)
    }

    fn measure(&self, name: &str, line: &str, output: &str) -> Result<()> {
        self.measure_with(name, "", line, output, None)
    }
}

/// From gzipped FASTQ to a sorted, marked and indexed file.
pub fn from_gzip(bench: &Bench, baseline: Option<&Path>) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    ["wgs_1.fq", "wgs_2.fq", "modern_1.fq", "modern_2.fq"].into_iter().try_for_each(compress::gzip)?;
    let runs = FinishedRuns::start("From gzip to a file with `--mark-duplicates`, on 3.1 Gbp", bench, baseline);
    let mem = format!("mem {USUAL} --mark-duplicates --reference ref.fa bwa/ref.fa wgs_[12].fq.gz");
    runs.measure_with("`mem`, 10 M pairs to BAM", "", &mem, "ours.bam", Some("ref.fa"))?;
    runs.measure_with("the same to CRAM", "", &mem, "ours.cram", Some("ref.fa"))?;
    runs.measure_with("to CRAM 3.1", "", &format!("{mem} --cram-version 3.1"), "ours.cram", Some("ref.fa"))?;
    for (format, output) in [("BAM", "ours.bam"), ("CRAM", "ours.cram")] {
        runs.measure_with(&format!("to {format} on 8 cores"), "taskset -c 0-7", &mem, output, None)?;
    }
    for rule in ["picard", "picard-queryname"] {
        let flags = format!("--duplicate-rule {rule} --duplicate-metrics ours.bam.metrics --qc ours.bam");
        runs.measure(
            &format!("BAM by the `{rule}` rule, with metrics and `--qc`"),
            &format!("{mem} {flags}"),
            "ours.bam",
        )?;
    }
    runs.measure("`map`, 5 M modern pairs to BAM", "map --mark-duplicates bwa/ref.fa modern_[12].fq.gz", "ours.bam")?;
    runs.measure("`mem`, plain FASTQ to /dev/null, unsorted", &format!("mem {USUAL} {WHOLE}"), "/dev/null")?;
    shell("head -n 4000 wgs_1.fq >few.fq")?;
    runs.measure("1,000 reads, `--device auto`", &format!("mem {USUAL} --device auto bwa/ref.fa few.fq"), "/dev/null")?;
    shell("rm few.fq wgs_[12].fq.gz modern_[12].fq.gz").map(drop)
}

/// The size of each real set as BAM and CRAM.
pub fn real_sizes(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    shell("cp real/mammoth_mt.fa chr20/mammoth.fa")?;
    let runs = FinishedRuns::start("Real reads with `--mark-duplicates`", bench, None);
    for (aligner, fasta, reads) in [
        ("mem", "chr20/ref.fa", "NA12878_chr20_R[12]"),
        ("map", "chr20/ref.fa", "human_JK2067"),
        ("map", "chr20/mammoth.fa", "mammoth_JK2782_merged"),
        ("map", "chr20/mammoth.fa", "mammoth_JK2782_trimmed_R[12]"),
    ] {
        bench.run(&format!("index {fasta}"))?;
        for (format, flag, output) in
            [("BAM", "", "ours.bam"), ("CRAM", "", "ours.cram"), ("CRAM 3.1", "--cram-version 3.1", "ours.cram")]
        {
            let line = format!("{aligner} --mark-duplicates {flag} {fasta} real/{reads}.fq.gz");
            runs.measure_with(&format!("{reads} as {format}"), "", &line, output, Some(fasta))?;
        }
    }
    Ok(())
}

fn free_disk_bytes() -> Result<u64> {
    let output = Command::new("df").args(["--block-size=1", "--output=avail", "."]).output()?.stdout;
    Ok(str::from_utf8(&output)?.lines().last().unwrap_or_default().trim().parse()?)
}

/// A 30x genome in six lanes. Each is the same 10 M pairs five times, so the size of the file means nothing.
pub fn whole_genome(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    ["wgs_1.fq", "wgs_2.fq"].into_iter().try_for_each(compress::gzip)?;
    // The lanes are pipes, because as files they would take 50 GB. A writer that is never read gives up in the end.
    shell(
        r"rm -rf lanes; mkdir lanes; printf 'sample\tlibrary\treads1\treads2\n' >lanes/sheet.tsv
        for lane in {1..6}; do
            for m in 1 2; do
                mkfifo lanes/${lane}_$m.fq.gz
                timeout 2h sh -c 'exec cat $0 $0 $0 $0 $0 >$1' wgs_$m.fq.gz lanes/${lane}_$m.fq.gz &>/dev/null &
            done
            printf 's\t%s\t%s_1.fq.gz\t%s_2.fq.gz\n' $lane $lane $lane >>lanes/sheet.tsv
        done",
    )?;
    let runs = FinishedRuns::start("From gzip to marked CRAM in `--host-memory 64GiB`", bench, None);
    let line = format!(
        "mem {USUAL} --mark-duplicates --host-memory 64GiB --reference ref.fa --lanes lanes/sheet.tsv bwa/ref.fa"
    );
    let at_start = free_disk_bytes()?;
    let mut least = at_start;
    std::thread::scope(|scope| {
        let run = scope.spawn(|| runs.measure("300 M pairs", &line, "ours.cram"));
        while !run.is_finished() {
            least = least.min(free_disk_bytes()?);
            std::thread::sleep(Duration::from_secs(1));
        }
        run.join().expect("the run panicked")
    })?;
    println!("\nThe spills and the output took at most {:.1} GB of the disk.", (at_start - least) as f64 / 1e9);
    shell("rm -r lanes wgs_[12].fq.gz").map(drop)
}

/// The parts are lanes of one library.
pub fn fifty_million(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    write_parts()?;
    let runs = FinishedRuns::start("Finished BAM with `mem --mark-duplicates --host-memory 8GiB`", bench, None);
    for parts in [1, 10] {
        let lanes = (0..parts).map(|part| format!("s\t{part}\tpart{part}/wgs_1.fq\tpart{part}/wgs_2.fq\n"));
        fs::write("lanes.tsv", format!("sample\tlane\treads1\treads2\n{}", lanes.collect::<String>()))?;
        let line = format!("mem {USUAL} --mark-duplicates --host-memory 8GiB --lanes lanes.tsv bwa/ref.fa");
        runs.measure(&format!("{} M pairs", 5 * parts), &line, "ours.bam")?;
    }
    Ok(())
}

/// `finish` and its peers on the same threads. The peers pass uncompressed BAM between their steps.
pub fn of_other_aligners(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    bench.run(&format!(r"mem {USUAL} -R '@RG\tID:a\tSM:s\tPL:ILLUMINA' bwa/ref.fa w1.fq w2.fq -o grouped.bam"))?;
    bench.run("finish --sort grouped.bam -o sorted.bam")?;
    let threads = format!("-@ {}", rayon::current_num_threads());
    let samtools = |first: &str| {
        format!(
            "samtools {first} {threads} -u - | samtools sort {threads} -u | samtools markdup {threads} --write-index - theirs.bam"
        )
    };
    let picard = "PicardCommandLine SortSam -I grouped.bam -O between.bam -SO coordinate --COMPRESSION_LEVEL 0
        PicardCommandLine MarkDuplicates -I between.bam -O theirs.bam -M theirs.metrics --CREATE_INDEX true";
    let collated = format!("collate {threads} -uO sorted.bam | samtools fixmate -m -");
    table("`finish` on a million pairs", &["input", "time", "peer", "its time", "ratio", "host peak", "stages"]);
    for (input, flags, peer, line) in [
        ("grouped", "", "samtools", samtools("fixmate -m grouped.bam")),
        ("sorted", "", "samtools", samtools(&collated)),
        ("grouped", "--duplicate-rule picard --duplicate-metrics ours.metrics", "Picard", picard.into()),
    ] {
        let run = bench.run(&format!("finish {flags} {input}.bam -o ours.bam"))?;
        let cells =
            bench.peer(&line)?.map(|seconds| [format!("{seconds:.1} s"), format!("{:.1}", seconds / run.seconds)]);
        let [theirs, ratio] = cells.unwrap_or_default();
        row(&[input, &run.time(), peer, &theirs, &ratio, &run.peaks()[0], &run.stages()]);
    }
    shell("rm -f grouped.bam sorted.bam* between.bam ours.* theirs.*").map(drop)
}

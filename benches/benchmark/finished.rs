//! The suites that sort records and mark duplicates.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use crate::bench::{Bench, row, shell, table};
use crate::mem::USUAL;
use crate::workload::Rng;
use crate::{compress, inputs, reads};

const COLUMNS: &[&str] = &["run", "time", "size", "spills", "host peak", "stages"];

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

fn measure(bench: &Bench, name: &str, line: &str, output: &str) -> Result<()> {
    let run = bench.run(&format!("{line} -f {output}"))?;
    let size = format!("{} MB", fs::metadata(output)?.len() / 1_000_000);
    row(&[name, &run.time(), &size, &run.count("spills").to_string(), &run.peaks()[0], &run.stages()]);
    shell(&format!("rm {output}*")).map(drop)
}

/// From gzipped FASTQ to a sorted, marked and indexed file.
pub fn from_gzip(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    ["wgs_1.fq", "wgs_2.fq", "modern_1.fq", "modern_2.fq"].into_iter().try_for_each(compress::gzip)?;
    table("From gzip to a file with `--mark-duplicates`, on 3.1 Gbp", COLUMNS);
    let mem = format!("mem {USUAL} --mark-duplicates bwa/ref.fa wgs_[12].fq.gz");
    measure(bench, "`mem`, 10 M pairs to BAM", &mem, "ours.bam")?;
    measure(bench, "the same to CRAM", &format!("{mem} --reference ref.fa"), "ours.cram")?;
    for rule in ["picard", "picard-queryname"] {
        let flags = format!("--duplicate-rule {rule} --duplicate-metrics ours.bam.metrics --qc ours.bam");
        measure(
            bench,
            &format!("BAM by the `{rule}` rule, with metrics and `--qc`"),
            &format!("{mem} {flags}"),
            "ours.bam",
        )?;
    }
    measure(bench, "`map`, 5 M modern pairs to BAM", "map --mark-duplicates bwa/ref.fa modern_[12].fq.gz", "ours.bam")?;
    shell("rm wgs_[12].fq.gz modern_[12].fq.gz").map(drop)
}

/// The parts are lanes of one library.
pub fn fifty_million(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    write_parts()?;
    table("Finished BAM with `mem --mark-duplicates --host-memory 8GiB`", COLUMNS);
    for parts in [1, 10] {
        let lanes = (0..parts).map(|part| format!("s\t{part}\tpart{part}/wgs_1.fq\tpart{part}/wgs_2.fq\n"));
        fs::write("lanes.tsv", format!("sample\tlane\treads1\treads2\n{}", lanes.collect::<String>()))?;
        let line = format!("mem {USUAL} --mark-duplicates --host-memory 8GiB --lanes lanes.tsv bwa/ref.fa");
        measure(bench, &format!("{} M pairs", 5 * parts), &line, "ours.bam")?;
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

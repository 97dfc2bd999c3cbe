//! The suites that sort records and mark duplicates.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use crate::bench::{Bench, gibibytes, row, shell, table};
use crate::mem::USUAL;
use crate::workload::Rng;
use crate::{inputs, reads};

const COLUMNS: &[&str] = &["run", "time", "size", "spills", "host peak", "stages"];
const SAMTOOLS: &str = "samtools fixmate -@ 16 -mu - - | samtools sort -@ 16 -u | samtools markdup -@ 16 - theirs.bam";

/// Five million whole-genome pairs in each of the folders part0, part1 and so on.
fn write_parts(bench: &Bench, parts: Range<u64>) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa"])?;
    let missing: Vec<_> = parts.filter(|part| !Path::new(&format!("part{part}")).exists()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let (genome, ..) = inputs::genome(inputs::HUMAN_BASES);
    missing.par_iter().with_max_len(1).try_for_each(|part| {
        let folder = format!("part{part}");
        fs::create_dir(&folder).and_then(|()| reads::write_wgs(Rng(100 + part), &genome, 5_000_000, folder.as_ref()))
    })?;
    shell("sync").map(drop)
}

fn size(name: &str) -> Result<String> {
    Ok(format!("{} MB", fs::metadata(name)?.len() / 1_000_000))
}

fn measure(bench: &Bench, name: &str, line: &str) -> Result<()> {
    let run = bench.run(&format!("{line} -f ours.bam"))?;
    let [spills, peak] = [run.count("spills").to_string(), gibibytes(run.figure("peak_host_bytes"))];
    row(&[name, &run.time(), &size("ours.bam")?, &spills, &peak, &run.stages()]);
    Ok(())
}

/// Beside unsorted files, and beside samtools' pipeline, whose fields they must have.
pub fn five_million(bench: &Bench) -> Result<()> {
    write_parts(bench, 0..1)?;
    table("Finished BAM, 5 M pairs on 3.1 Gbp", COLUMNS);
    for (aligner, files) in [("map".into(), "modern_[12].fq"), (format!("mem {USUAL}"), "part0/wgs_[12].fq")] {
        let line = format!("{aligner} bwa/ref.fa {files}");
        for flags in ["", "--mark-duplicates"] {
            measure(bench, &format!("`{aligner} {flags}`"), &format!("{line} {flags}"))?;
        }
        if bench.has("samtools") {
            let seconds = shell(&format!("{} {line} | {SAMTOOLS}", bench.command()))?;
            row(&["the same through samtools", &format!("{seconds:.2} s"), &size("theirs.bam")?]);
            shell("cmp <(samtools view -@ 8 ours.bam | cut -f -11) <(samtools view -@ 8 theirs.bam | cut -f -11)")?;
        }
        shell("rm -f ours.bam* theirs.bam")?;
    }
    Ok(())
}

/// The parts are lanes of one library.
pub fn fifty_million(bench: &Bench) -> Result<()> {
    write_parts(bench, 0..10)?;
    table("Finished BAM with `mem --mark-duplicates --host-memory 8GiB`", COLUMNS);
    for parts in [1, 10] {
        let lanes = (0..parts).map(|part| format!("s\t{part}\tpart{part}/wgs_1.fq\tpart{part}/wgs_2.fq\n"));
        fs::write("lanes.tsv", format!("sample\tlane\treads1\treads2\n{}", lanes.collect::<String>()))?;
        let line = format!("mem {USUAL} --mark-duplicates --host-memory 8GiB --lanes lanes.tsv bwa/ref.fa");
        measure(bench, &format!("{} M pairs", 5 * parts), &line)?;
    }
    shell("rm ours.bam*").map(drop)
}

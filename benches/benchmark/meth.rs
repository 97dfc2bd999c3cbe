//! The suite of `meth`.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use crate::bench::{Bench, shell, table};
use crate::workload::Rng;
use crate::{inputs, mem};

const SAMPLE: &str = "meth/sample1.fq meth/sample2.fq";

/// Writes one mate of the whole-genome pairs as a directional library has it, with three CpGs in four methylated.
fn convert(mate: u64) -> Result<()> {
    let mut rng = Rng(mate);
    let mut output = BufWriter::new(File::create(format!("meth/{mate}.fq"))?);
    for (number, line) in BufReader::new(File::open(format!("wgs_{mate}.fq"))?).split(b'\n').enumerate() {
        let mut line = line?;
        for at in (0..line.len()).take_while(|_| number % 4 == 1) {
            let (converted, is_cpg) = match (mate, line[at]) {
                (1, b'C') => (b'T', line.get(at + 1) == Some(&b'G')),
                (2, b'G') => (b'A', line[..at].ends_with(b"C")),
                _ => continue,
            };
            if !is_cpg || rng.below(4) == 0 {
                line[at] = converted;
            }
        }
        line.push(b'\n');
        output.write_all(&line)?;
    }
    Ok(output.flush()?)
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    if !Path::new("meth/one2.fq").exists() {
        shell("mkdir -p meth")?;
        bench.run("build --format bwa-meth -p meth/ref.fa ref.fa")?;
        [1, 2].into_par_iter().try_for_each(convert)?;
        shell(
            "for m in 1 2; do head -n 800000 meth/$m.fq >meth/sample$m.fq; head -n 4 meth/$m.fq >meth/one$m.fq; done",
        )?;
    }
    let script = "bwameth.py --reference meth/ref.fa -t 16";
    let load = bench.peer_load(&format!("{script} meth/one1.fq meth/one2.fq >/dev/null"))?;
    let pace = bench.peer_pace(load, &format!("{script} {SAMPLE} >theirs.sam"), 400_000.0)?;
    if pace.is_some() {
        bench.run(&format!("meth -t 16 meth/ref.fa {SAMPLE} -o ours.sam"))?;
        mem::same_records("ours.sam", "theirs.sam")?;
    }
    let mut columns = mem::COLUMNS.to_vec();
    columns[3] = "`bwameth.py -t 16`";
    table("meth, 3.1 Gbp", &columns);
    for (name, flags) in [("10 M pairs", ""), ("with `--gpu-memory 16GiB`", "--gpu-memory 16GiB")] {
        let run = bench.run(&format!("meth -t 16 meth/ref.fa meth/1.fq meth/2.fq {flags} -o /dev/null"))?;
        mem::print_row(name, &run, pace);
    }
    Ok(())
}

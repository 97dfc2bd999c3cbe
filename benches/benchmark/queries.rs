//! The suite that asks an index.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use crate::bench::{Bench, row, shell, table};
use crate::workload::Rng;
use crate::{inputs, reads};

const WORDS: usize = 100_000_000;
const GUIDES: usize = 10_000;
const GUIDES_FOR_BWA: usize = 1000;

fn write_words() -> Result<()> {
    let (genome, ..) = inputs::genome(inputs::HUMAN_BASES);
    let mut rng = Rng(5);
    let mut file = BufWriter::new(File::create("words.txt")?);
    for _ in 0..WORDS {
        file.write_all(&reads::fragment(&mut rng, &genome, 31).1)?;
        file.write_all(b"\n")?;
    }
    Ok(file.flush()?)
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa"])?;
    if !Path::new("words.txt").exists() {
        write_words()?;
    }
    table("Queries on the synthetic 3.1 Gbp genome", &["run", "time", "patterns/s", "sites"]);
    for (name, arguments) in [
        ("`locate`, one 31-mer", "locate bwa/ref.fa $(head -n 1 words.txt)"),
        ("`count`, 100 M 31-mers", "count bwa/ref.fa words.txt"),
        ("`count -k 3`, 10,000 guides", "count -k 3 bwa/ref.fa guides.fa"),
        ("`locate -k 3`, 10,000 guides", "locate -k 3 bwa/ref.fa guides.fa"),
    ] {
        let run = bench.run(&format!("{arguments} >/dev/null"))?;
        row(&[
            name,
            &run.time(),
            &format!("{:.0}", run.count("patterns") / run.seconds),
            &run.count("sites").to_string(),
        ]);
    }
    shell(&format!("head -n {} guides.fa >some.fa", 2 * GUIDES_FOR_BWA))?;
    if let Some(seconds) = bench.peer("bwa aln -N -n 3 -k 3 -o 0 -t $(nproc) bwa/ref.fa some.fa >/dev/null")? {
        let scaled = format!("{:.1} s", seconds * (GUIDES / GUIDES_FOR_BWA) as f64);
        row(&["`bwa aln -N`, scaled from 1,000", &scaled, &format!("{:.0}", GUIDES_FOR_BWA as f64 / seconds), ""]);
    }
    Ok(())
}

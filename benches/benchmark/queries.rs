//! The suite that asks an index.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use crate::bench::{Bench, row, shell, table};
use crate::workload::Rng;
use crate::{align, inputs, reads};

const WORDS: u64 = 100_000_000;
const PARTS: u64 = 100;
const GUIDES: usize = 10_000;
const GUIDES_FOR_BWA: usize = 1000;

fn write_words() -> Result<()> {
    let (genome, ..) = inputs::genome(inputs::HUMAN_BASES);
    let part = |seed| {
        let mut rng = Rng(seed);
        (0..WORDS / PARTS).flat_map(|_| reads::fragment(&mut rng, &genome, 31).1.into_iter().chain(*b"\n")).collect()
    };
    let parts: Vec<Vec<u8>> = (0..PARTS).into_par_iter().map(part).collect();
    let mut file = File::create("words.txt")?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    Ok(file.sync_all()?)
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
        let run = bench.run(&format!("{arguments} --device auto >/dev/null"))?;
        row(&[
            name,
            &run.time(),
            &format!("{:.0}", run.count("patterns") / run.seconds),
            &run.count("sites").to_string(),
        ]);
    }
    shell(&format!("head -n {} guides.fa >some.fa", 2 * GUIDES_FOR_BWA))?;
    let load = align::bwa_load_seconds(bench, "bwa/ref.fa")?;
    if let Some((seconds, load)) =
        bench.peer("bwa aln -N -n 3 -k 3 -o 0 -t 16 bwa/ref.fa some.fa >/dev/null")?.zip(load)
    {
        let seconds = seconds - load;
        let scaled = format!("{:.1} s", seconds * (GUIDES / GUIDES_FOR_BWA) as f64);
        row(&[
            "`bwa aln -N`, scaled from 1,000, without its load",
            &scaled,
            &format!("{:.0}", GUIDES_FOR_BWA as f64 / seconds),
            "",
        ]);
    }
    Ok(())
}

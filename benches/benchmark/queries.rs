//! The suite that asks an index.

use std::path::Path;

use anyhow::Result;

use crate::bench::{Bench, peer_cells, row, shell, table};
use crate::workload::Rng;
use crate::{align, inputs, reads};

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::indexed_with_reads(bench)?;
    if !Path::new("many/guides.fa").exists() {
        std::fs::create_dir_all("many")?;
        reads::write_guides(Rng(3), &inputs::genome(inputs::HUMAN_BASES).0, 100_000, Path::new("many"))?;
    }
    shell("head -n 2000 guides.fa >some.fa; head -n 2 guides.fa >one.fa")?;
    let line = "bwa aln -N -n 3 -k 3 -o 0 -t 16 bwa/ref.fa some.fa >/dev/null";
    let pace = bench.peer_pace(align::bwa_load_seconds(bench, "bwa/ref.fa")?, line, 1000.0)?;
    let columns = ["run", "time", "`bwa aln -N`", "ratio", "sites", "swept on the GPU", "host peak", "GPU peak"];
    table("Queries on the synthetic 3.1 Gbp genome", &columns);
    for (name, arguments, pace) in [
        ("`locate`, one 31-mer", "locate bwa/ref.fa $(head -n 1 words.txt)", None),
        ("`count`, 100 M 31-mers", "count bwa/ref.fa words.txt", None),
        ("`count -k 3`, 10,000 guides", "count -k 3 bwa/ref.fa guides.fa", pace),
        ("`locate -k 3`, 10,000 guides", "locate -k 3 bwa/ref.fa guides.fa", None),
        ("`count -k 3`, 100,000 guides", "count -k 3 bwa/ref.fa many/guides.fa", pace),
        ("`count --pam NGG -k 3`, 100,000 guides", "count --pam NGG -k 3 bwa/ref.fa many/guides.fa", pace),
        ("`locate --pam NGG -k 4`, 10,000 guides", "locate --pam NGG -k 4 bwa/ref.fa guides.fa -o sites.bed", None),
        ("the same, one guide", "locate --pam NGG -k 4 bwa/ref.fa one.fa -o sites.bed", None),
        ("`count --pam NGG -k 3 --bulges 1`, 1,000 guides", "count --pam NGG -k 3 --bulges 1 bwa/ref.fa some.fa", None),
    ] {
        let run = bench.run(&format!("{arguments} --device auto >/dev/null"))?;
        let ([theirs, ratio], [host, gpu]) = (peer_cells(pace, run.count("patterns"), &run), run.peaks());
        let swept = format!("{:.2} Gbp", run.count("swept_on_gpu") / 1e9);
        row(&[name, &run.time(), &theirs, &ratio, &run.count("sites").to_string(), &swept, &host, &gpu]);
    }
    // Both devices must give the same. Without a PAM the CPU uses the index, which shares no code with a sweep.
    for arguments in ["count -k 3 --by-mismatches bwa/ref.fa guides.fa", "locate --pam NGG -k 4 bwa/ref.fa guides.fa"] {
        shell(&format!("{0} {arguments} --device cpu >sites.bed; {0} {arguments} | cmp - sites.bed", bench.command()))?;
    }
    Ok(())
}

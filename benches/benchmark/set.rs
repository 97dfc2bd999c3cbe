//! The suites that build the BWT of a set of reads.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::bench::{Bench, Measurement, check_digests, shell, table};
use crate::index::{COLUMNS, print, print_peer, watching_the_gpu};
use crate::{inputs, workload};

pub fn per_symbol(name: &str, run: &Measurement) {
    print(&format!("{name} ({:.2} ns a symbol)", run.seconds * 1e9 / run.count("symbols")), run);
}

/// Both mates of `pairs` pairs from the 100 Mbp genome. Each five million have their own seed.
fn reads(folder: &str, pairs: usize) -> Result<()> {
    const PART: usize = 5_000_000;
    let (genome, [first, ..]) = inputs::genome(100_000_000);
    std::thread::scope(|scope| {
        let write = |part: usize| {
            let genome = &genome;
            let rng = if part == 0 { first.clone() } else { workload::Rng(part as u64) };
            let folder = Path::new(folder).join(part.to_string());
            scope.spawn(move || {
                fs::create_dir_all(&folder).and_then(|()| crate::reads::write_modern(rng, genome, PART, &folder))
            })
        };
        (0..pairs / PART)
            .map(write)
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|writer| writer.join().expect("a writer panicked"))
    })?;
    shell("sync").map(drop)
}

pub fn ten_million(bench: &Bench) -> Result<()> {
    reads("set", 5_000_000)?;
    shell("cat set/0/modern_[12].fq >set/reads.fq; rm -r set/0; sync")?;
    table("The BWT of 10 M synthetic reads on both strands, 2.0 G symbols", COLUMNS);
    per_symbol("plain", &bench.run("build-set set/reads.fq -o set/reads.txt")?);
    per_symbol("FMD", &bench.run("build-set set/reads.fq -o set/reads.fmd --format fmd")?);
    check_digests(&["set/reads.fmd"])?;
    print_peer("`ropebwt3 build -t16 -d`", bench.peer("ropebwt3 build -t16 -d -o set/peer.fmd set/reads.fq")?);
    for options in ["--bucketer host", "--bucketer device"] {
        per_symbol(
            &format!("plain, `{options}`"),
            &bench.run(&format!("build-set set/reads.fq -o set/other.txt {options}"))?,
        );
        shell("cmp set/reads.txt set/other.txt; rm set/other.txt")?;
    }
    Ok(fs::remove_dir_all("set")?)
}

pub fn hundred_million(bench: &Bench) -> Result<()> {
    reads("large-set", 50_000_000)?;
    table("The BWT of 100 M synthetic reads, 20 G symbols, with `--gpu-memory 4GiB --host-memory 24GiB`", COLUMNS);
    for bucketer in ["device", "host"] {
        let arguments = format!(
            "build-set large-set/*/*.fq -o - --gpu-memory 4GiB --host-memory 24GiB --bucketer {bucketer} | cksum >{bucketer}.sum"
        );
        watching_the_gpu(|| bench.run(&arguments).map(|run| per_symbol(&format!("`--bucketer {bucketer}`"), &run)))?;
    }
    ensure!(fs::read("host.sum")? == fs::read("device.sum")?, "the two bucketers disagree");
    Ok(fs::remove_dir_all("large-set")?)
}

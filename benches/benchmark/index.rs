//! The suites that build indexes.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use bwtsw_gpu::{Device, Dna, Resources, Sorter};
use rayon::prelude::*;

use crate::bench::{Bench, Run, check_digests, gibibytes, row, shell, table};
use crate::compress;
use crate::inputs::{self, HUMAN_BASES};
use crate::workload::{self, Rng};

pub const COLUMNS: &[&str] = &["run", "time", "host peak", "GPU peak", "seconds by stage"];

pub fn print(name: &str, run: &Run) {
    row(&[
        name,
        &run.time(),
        &gibibytes(run.figure("peak_host_bytes")),
        &gibibytes(run.figure("peak_gpu_bytes")),
        &run.stages(),
    ]);
}

pub fn print_peer(name: &str, seconds: Option<f64>) {
    seconds.inspect(|seconds| row(&[name, &format!("{seconds:.1} s"), "", "", ""]));
}

/// Runs `work`, which prints a row, and adds one with the most memory that the driver saw in use.
pub fn watching_the_gpu(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let watch = "--query-gpu=memory.used --format=csv,noheader,nounits --loop-ms=50 --filename=used";
    let mut watcher = std::process::Command::new("nvidia-smi").args(watch.split(' ')).spawn()?;
    let outcome = work();
    shell(&format!("kill -INT {}", watcher.id()))?;
    watcher.wait()?;
    outcome?;
    let peak = fs::read_to_string("used")?.lines().filter_map(|line| line.parse::<u64>().ok()).max().unwrap_or(0);
    row(&["the same, as `nvidia-smi` saw it", "", "", &format!("{peak} MiB"), ""]);
    Ok(())
}

/// Builds a `bwa` index in another way, which must give the same files.
fn variant(bench: &Bench, name: &str, arguments: &str) -> Result<()> {
    print(name, &bench.run(&format!("index -p variant {arguments}"))?);
    shell("printf '%s\\n' bwt sa pac ann amb | xargs -P5 -I{} cmp variant.{} bwa/ref.fa.{}; rm variant.*; sync")
        .map(drop)
}

pub fn chromosome(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    table("Indexing human chromosome 20", COLUMNS);
    print("`index`", &bench.run("index chr20/ref.fa")?);
    print("`build` (classic)", &bench.run("build -p chr20/classic chr20/ref.fa")?);
    print("`index --device cpu -t 2`", &bench.run("index --device cpu -t 2 -p chr20/cpu chr20/ref.fa")?);
    print_peer("`bwa index`", bench.peer("bwa index -p chr20/bwa chr20/ref.fa")?);
    shell(
        "for other in chr20/cpu.[ps]* chr20/cpu.bwt chr20/bwa.*; do [ ! -e $other ] || cmp $other chr20/ref.fa.${other##*.}; done",
    )
    .map(drop)
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::human_size()?;
    table("Indexing the synthetic 3.1 Gbp genome", COLUMNS);
    shell("rm -f bwa/ref.fa.* classic/ref.fa.*; sync")?;
    for format in ["bwa", "classic"] {
        print(
            &format!("`--format {format}`"),
            &bench.run(&format!("build --format {format} -p {format}/ref.fa ref.fa"))?,
        );
    }
    let files = include_str!("expected.sha256").lines().filter_map(|line| line.split_once("  ")).map(|(_, name)| name);
    check_digests(&files.filter(|name| name.contains("ref.fa")).collect::<Vec<_>>())?;
    compress::gzip("ref.fa")?;
    variant(bench, "from gzip", "ref.fa.gz")?;
    compress::bgzip("ref.fa")?;
    variant(bench, "from BGZF", "ref.fa.gz")?;
    fs::remove_file("ref.fa.gz")?;
    for budget in ["--gpu-memory 4GiB", "--gpu-memory 2GiB"] {
        watching_the_gpu(|| variant(bench, &format!("`{budget}`"), &format!("{budget} ref.fa")))?;
    }
    variant(bench, "`--host-memory 3GiB`", "--host-memory 3GiB ref.fa")?;
    for format in ["bwa", "classic"] {
        print(&format!("`verify`, {format}"), &bench.run(&format!("verify {format}/ref.fa"))?);
    }
    Ok(())
}

pub fn on_cpu(bench: &Bench) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa"])?;
    table("Indexing the synthetic 3.1 Gbp genome on the CPU", COLUMNS);
    variant(bench, "`--device cpu --host-memory 8GiB`", "--device cpu --host-memory 8GiB ref.fa")?;

    print("`verify --device cpu`", &bench.run("verify --device cpu bwa/ref.fa")?);
    print_peer("`minibwa index -t16`", bench.peer("minibwa index -t16 ref.fa peer && sync && rm peer.*")?);
    Ok(())
}

/// Leaves the shorter text in sort.txt, for a peer that is a library.
pub fn sort_alone(bench: &Bench) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa"])?;
    table("The sort alone: packed text on the host to BWT on the host", &["text", "time", "suffixes/s"]);
    // The text is the one that is indexed, with its ambiguous bases filled in.
    let pac = fs::read("bwa/ref.fa.pac")?;
    let bases = (pac.len() - 2) * 4 + usize::from(pac[pac.len() - 1]);
    let base = |position: usize| usize::from(pac[position / 4] >> (6 - position % 4 * 2) & 3);
    let letter =
        |position| if position < bases { b"ACGT"[base(position)] } else { b"TGCA"[base(2 * bases - 1 - position)] };
    let letters: Vec<u8> = (0..2 * bases).into_par_iter().map(letter).collect();
    let mut resources = Resources::default();
    resources.device = Device::Gpu;
    let sorter = Sorter::new(resources);
    // The first sort waits for the device to open.
    sorter.bwt(&Dna::from_ascii(b"ACGT")?)?;
    for (name, letters) in
        [("both strands, 6.2e9 symbols", &letters[..]), ("its first 2e9 symbols", &letters[..2_000_000_000])]
    {
        let text = Dna::from_ascii(letters)?;
        let start = Instant::now();
        let bwt = sorter.bwt(&text)?;
        let seconds = start.elapsed().as_secs_f64();
        row(&[name, &format!("{seconds:.2} s"), &format!("{:.2} G", letters.len() as f64 / seconds / 1e9)]);
        if letters.len() == 2 * bases {
            check_against_index(&bwt)?;
        }
    }
    Ok(fs::write("sort.txt", &letters[..2_000_000_000])?)
}

fn check_against_index(bwt: &bwtsw_gpu::Bwt) -> Result<()> {
    // SAFETY: nothing changes the benchmark's files while it runs.
    let stored = unsafe { memmap2::Mmap::map(&fs::File::open("bwa/ref.fa.bwt")?) }?;
    let symbol = |row: usize| {
        b"ACGT"[usize::from(stored[40 + row / 128 * 64 + 32 + ((row % 128 / 4) ^ 3)] >> (6 - row % 4 * 2) & 3)]
    };
    let same = bwt.symbols.to_ascii().par_iter().enumerate().all(|(row, &letter)| letter == symbol(row));
    ensure!(same && stored[..8] == bwt.primary.to_le_bytes(), "the library's BWT is not the index's");
    Ok(())
}

pub fn hard_texts(bench: &Bench) -> Result<()> {
    const BASES: usize = 100_000_000;
    table("Hard texts of 100 Mbp, each checked by `verify`", &["text", "time", "against ordinary text"]);
    let ordinary = inputs::genome(BASES).0.concat();
    let periodic = |unit: &[u8]| unit.iter().copied().cycle().take(BASES).collect::<Vec<u8>>();
    let mut fibonacci = b"AC".to_vec();
    let mut previous = b"A".to_vec();
    while fibonacci.len() < BASES {
        (fibonacci, previous) = ([&fibonacci[..], &previous].concat(), fibonacci);
    }
    let texts = [
        ("synthetic genome", ordinary.clone(), BASES),
        ("one base", periodic(b"A"), BASES),
        ("a 171 bp period", periodic(&workload::background(&mut Rng(1), 171)), BASES),
        ("a Fibonacci word", periodic(&fibonacci), BASES),
        ("a genome written twice", periodic(&inputs::genome(BASES / 2).0.concat()), BASES),
        ("a million contigs", ordinary, BASES / 1_000_000),
    ];
    let mut baseline = None;
    for (name, text, contig_bases) in texts {
        let mut file = workload::create(Path::new("."), "hard.fa")?;
        for (number, contig) in text.chunks(contig_bases).enumerate() {
            file.write_all(&[format!(">c{number}\n").as_bytes(), contig, b"\n"].concat())?;
        }
        file.into_inner()?.sync_all()?;
        let run = bench.run("index -p hard hard.fa")?;
        bench.run("verify hard; rm hard.*")?;
        row(&[name, &run.time(), &format!("{:.1}x", run.seconds / *baseline.get_or_insert(run.seconds))]);
    }
    Ok(())
}

pub fn large(bench: &Bench) -> Result<()> {
    const BASES: usize = 16_000_000_000;
    fs::create_dir_all("large")?;
    workload::write_reference(&inputs::genome(BASES).0, Path::new("large"))?;
    shell("sync")?;
    table("Indexing a synthetic 16 Gbp genome", COLUMNS);
    let run = bench.run("index large/ref.fa")?;
    print(&format!("`--format bwa` ({:.2} s for each 3.1 Gbp)", run.seconds * HUMAN_BASES as f64 / BASES as f64), &run);
    print("`verify`", &bench.run("verify large/ref.fa")?);
    Ok(fs::remove_dir_all("large")?)
}

pub fn again(bench: &Bench) -> Result<()> {
    inputs::human_size_indexed(bench, &["bwa"])?;
    table("Re-indexing", COLUMNS);
    let run = bench.run("index -p bwa/ref.fa ref.fa")?;
    ensure!(run.count("up_to_date") == 1.0, "the unchanged reference was indexed again");
    print("an unchanged reference", &run);
    (0..100u64).into_par_iter().try_for_each(|seed| {
        let folder = Path::new("small").join(seed.to_string());
        fs::create_dir_all(&folder)
            .and_then(|()| workload::write_reference(&workload::genome(&mut Rng(seed), 5_000_000), &folder))
    })?;
    shell("sync")?;
    print("100 synthetic genomes of 5 Mbp in one call", &bench.run("build --format bwa small/*/ref.fa")?);
    bench.run("verify small/99/ref.fa; rm -r small").map(drop)
}

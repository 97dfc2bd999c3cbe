//! The suites that build HISAT2's graph index, with synthetic junctions and variants.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::bench::{Bench, Measurement, row, shell, table};
use crate::formats::{check_index, inside, print_beside_builder};
use crate::workload::{self, Rng};
use crate::{index, inputs};

const JUNCTIONS: &str = "--gtf genes.gtf";
const VARIANTS: &str = "--gtf genes.gtf --snp genome.snp --haplotype genome.haplotype";
/// As in a call set from short reads, a variant is kept only where this many bases around it occur once.
const CALLABLE: usize = 100;
/// Variants this near each other form haplotypes.
const LINKED: usize = 30;

fn read_contigs() -> Result<Vec<(String, Vec<u8>)>> {
    let parse = |record: &[u8]| {
        let (title, lines) = record.split_at(record.iter().position(|&byte| byte == b'\n').unwrap_or(0));
        let name = String::from_utf8_lossy(title).split(' ').next().unwrap_or_default().to_string();
        (name, lines.iter().filter(|&&byte| byte != b'\n').map(u8::to_ascii_uppercase).collect())
    };
    Ok(fs::read("ref.fa")?[1..].par_split(|&byte| byte == b'>').map(parse).collect())
}

/// The lines of both tables for the variants at `positions`. Nine in ten are substitutions.
fn spell_variants(mut rng: Rng, name: &str, bases: &[u8], positions: &[usize]) -> (String, String) {
    let (mut variants, mut haplotypes) = (String::new(), String::new());
    for linked in positions.chunk_by(|one, next| next - one <= LINKED) {
        let mut ends = Vec::new();
        for &at in linked {
            let length = rng.between(1, 4);
            let (kind, data, last) = match rng.below(20) {
                0 => ("deletion", length.to_string(), at + length - 1),
                1 => ("insertion", (0..length).map(|_| char::from(rng.base())).collect(), at),
                _ => ("single", char::from(workload::other_base(&mut rng, bases[at])).into(), at),
            };
            _ = writeln!(variants, "{name}.{at}\t{kind}\t{name}\t{at}\t{data}");
            ends.push(last);
        }
        // One haplotype has them all, and where there are several, another has only the first.
        for count in [linked.len()].into_iter().chain((linked.len() > 1).then_some(1)) {
            let ids: Vec<String> = linked[..count].iter().map(|at| format!("{name}.{at}")).collect();
            _ = writeln!(haplotypes, "h\t{name}\t{}\t{}\t{}", linked[0], ends[count - 1], ids.join(","));
        }
    }
    (variants, haplotypes)
}

/// Writes genome.snp and genome.haplotype for ref.fa, from candidates that lie `spacing` apart on average.
fn write_variants(bench: &Bench, contigs: &[(String, Vec<u8>)], spacing: usize) -> Result<()> {
    bench.run("index -p calling ref.fa")?;
    let around = |bases: &[u8], at: usize| bases[at - CALLABLE / 2..at + CALLABLE / 2].to_vec();
    let draw = |(number, (_, bases)): (usize, &(String, Vec<u8>))| -> (Vec<usize>, Vec<u8>) {
        let mut rng = Rng(50 + number as u64);
        let positions = std::iter::successors(Some(CALLABLE), |at| Some(at + rng.between(6, 2 * spacing - 6)));
        let is_plain = |&at: &usize| around(bases, at).iter().all(|base| b"ACGT".contains(base));
        let positions: Vec<usize> = positions.take_while(|at| at + CALLABLE < bases.len()).filter(is_plain).collect();
        let patterns = positions.iter().flat_map(|&at| around(bases, at).into_iter().chain(*b"\n")).collect();
        (positions, patterns)
    };
    let (mut candidates, patterns): (Vec<_>, Vec<_>) = contigs.par_iter().enumerate().map(draw).unzip();
    fs::write("candidates.txt", patterns.concat())?;
    bench.run("count calling candidates.txt | cut -f 2 >counts.txt; rm candidates.txt calling.*")?;
    let counts = fs::read_to_string("counts.txt")?;
    let mut counts = counts.lines();
    candidates.iter_mut().for_each(|positions| positions.retain(|_| counts.next() == Some("1")));
    let spell = |number: usize| {
        spell_variants(Rng(80 + number as u64), &contigs[number].0, &contigs[number].1, &candidates[number])
    };
    let (variants, haplotypes): (String, String) = (0..contigs.len()).into_par_iter().map(spell).unzip();
    fs::write("genome.snp", variants)?;
    fs::write("genome.haplotype", haplotypes)?;
    shell("rm counts.txt; sync").map(drop)
}

fn build(bench: &Bench, flags: &str) -> Result<Measurement> {
    shell("rm -rf out; mkdir out; sync")?;
    bench.run(&format!("build --format hisat2 {flags} -p out/ref ref.fa"))
}

/// HISAT2 must place reads across the last junctions of the genome where they came from, if anywhere with confidence.
fn check_spliced_reads(bench: &Bench, bases: &[u8]) -> Result<()> {
    shell("tail -n 3000 genes.gtf | cut -f 4,5,9 >last.txt")?;
    let exons = fs::read_to_string("last.txt")?;
    let exons: Vec<Vec<&str>> = exons.lines().map(|line| line.split('\t').collect()).collect();
    let mut reads = String::new();
    for pair in exons.windows(2).filter(|pair| pair[0][2] == pair[1][2]) {
        let [end, next] = [pair[0][1].parse::<usize>()?, pair[1][0].parse::<usize>()? - 1];
        let read = String::from_utf8([&bases[end - 30..end], &bases[next..next + 30]].concat())?;
        writeln!(reads, ">{}:{}\n{read}", end - 29, next - end)?;
    }
    fs::write("spliced.fa", reads)?;
    if bench.peer("hisat2-align-s -p 16 --mm -f -x out/ref -U spliced.fa --no-head >spliced.sam")?.is_some() {
        let sam = fs::read_to_string("spliced.sam")?;
        let records: Vec<Vec<&str>> = sam.lines().map(|line| line.split('\t').collect()).collect();
        let confident: Vec<_> = records.iter().filter(|fields| fields[4] == "60").collect();
        let is_right = |fields: &&&Vec<&str>| {
            let (position, intron) = fields[0].split_once(':').unwrap_or_default();
            fields[2] == "chr24" && fields[3] == position && fields[5] == format!("30M{intron}N30M")
        };
        let right = confident.iter().filter(is_right).count();
        row(&[&format!("HISAT2 placed {} spliced reads with confidence, {right} of them rightly", confident.len())]);
        ensure!(right >= 1000 && right * 100 >= confident.len() * 99, "spliced reads are misplaced");
    }
    Ok(())
}

pub fn human_size(bench: &Bench) -> Result<()> {
    inputs::annotated_genome(inputs::HUMAN_BASES)?;
    let contigs = read_contigs()?;
    if !Path::new("genome.haplotype").exists() {
        // That leaves 13 million.
        write_variants(bench, &contigs, 216)?;
    }
    table("HISAT2's graph of the synthetic 3.1 Gbp genome", index::COLUMNS);
    let digests = |name: &str| shell(&format!("ls out/*.ht2 | xargs -P8 -n1 cksum | sort >{name}"));
    for (name, flags, other) in [
        ("junctions", JUNCTIONS, "--device cpu --host-memory 24GiB"),
        ("and variants", VARIANTS, "--host-memory 16GiB --gpu-memory 8GiB"),
    ] {
        let run = build(bench, &format!("{flags} --host-memory 16GiB"))?;
        let counts = ["junctions", "variants", "haplotypes", "graph_nodes", "graph_labels", "thinned_windows"];
        index::print(&format!("{name}: {:?}", counts.map(|name| (name, run.count(name) as u64))), &run);
        check_spliced_reads(bench, &contigs[contigs.len() - 1].1)?;
        digests("one.txt")?;
        index::print(&format!("the same, `{other}`"), &build(bench, &format!("{flags} {other}"))?);
        digests("other.txt")?;
        shell("cmp one.txt other.txt")?;
    }
    shell("rm -r out").map(drop)
}

pub fn chromosome(bench: &Bench, real: Option<&Path>) -> Result<()> {
    inputs::chromosome(real)?;
    inside("chr20", || {
        workload::write_annotation(Rng(4), &[("20".into(), 63_025_520)], Path::new("."))?;
        write_variants(bench, &read_contigs()?, 200)?;
        let columns = ["graph", "time", "`--device cpu`", "real builder", "ratio", "seconds by stage"];
        table("HISAT2's graph of human chromosome 20, with the real builder's bytes", &columns);
        for (name, flags) in [("junctions", JUNCTIONS), ("variants", VARIANTS)] {
            let checked = |device: &str| {
                let run = build(bench, &format!("{flags} {device}"))?;
                check_index(&format!("chr20-hisat2-{name}")).map(|()| run)
            };
            let (run, on_cpu) = (checked("")?, checked("--device cpu -t 16")?);
            // The real builder is timed on the junctions alone, and without its extraction scripts.
            let extract =
                "hisat2_extract_splice_sites.py genes.gtf >genes.ss; hisat2_extract_exons.py genes.gtf >genes.exon";
            let is_timed = name == "junctions" && bench.peer(extract)?.is_some();
            let line = "hisat2-build -p 16 --ss genes.ss --exon genes.exon ref.fa out/ref";
            print_beside_builder(name, &run, &on_cpu, if is_timed { bench.peer(line)? } else { None });
        }
        shell("rm -r out").map(drop)
    })
}

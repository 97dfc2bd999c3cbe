//! Synthetic reads from a genome, the same bytes on every machine.
//!
//! Modern reads are 100 bp pairs. Ancient ones are deaminated, and half of them are foreign. The names of both hold
//! their origin. Whole-genome pairs have 150 bp, adapters, chimeras, indels and duplicates.

use std::io::{self, Write};
use std::path::Path;

use crate::workload::{Rng, background, create, mutate, other_base, overwrite, reverse_complement};

/// A gap-free stretch of the genome on either strand, and where it came from.
pub fn fragment(rng: &mut Rng, genome: &[Vec<u8>], len: usize) -> (String, Vec<u8>) {
    loop {
        let which = rng.below(genome.len());
        let start = rng.below(genome[0].len());
        let Some(seq) = genome[which].get(start..start + len) else { continue };
        if seq.contains(&b'N') {
            continue;
        }
        let mut seq = seq.to_ascii_uppercase();
        let reverse = rng.below(2) == 0;
        if reverse {
            reverse_complement(&mut seq);
        }
        let strand = if reverse { '-' } else { '+' };
        return (format!("chr{}:{}-{}:{strand}", which + 1, start + 1, start + len), seq);
    }
}

/// Writes a FASTQ record, with errors that grow from 0.1% to about 1% along the read.
fn sequence(rng: &mut Rng, out: &mut impl Write, name: &str, template: &[u8]) -> io::Result<()> {
    let mut bases = template.to_vec();
    let mut qualities = vec![b'F'; template.len()];
    for i in 0..bases.len() {
        if rng.below(10_000) < 10 + i {
            bases[i] = if rng.below(30) == 0 { b'N' } else { other_base(rng, bases[i]) };
            qualities[i] = b'#' + rng.below(20) as u8;
        }
    }
    out.write_all(&[b"@", name.as_bytes(), b"\n", &bases, b"\n+\n", &qualities, b"\n"].concat())
}

fn deaminate(rng: &mut Rng, seq: &mut [u8]) {
    for (depth, percent) in [30, 16, 9, 5, 3].into_iter().enumerate() {
        for (at, from, to) in [(depth, b'C', b'T'), (seq.len() - 1 - depth, b'G', b'A')] {
            if seq[at] == from && rng.below(100) < percent {
                seq[at] = to;
            }
        }
    }
}

/// Writes a fragment as an ancient read: diverged, damaged and then sequenced.
fn sequence_ancient(rng: &mut Rng, out: &mut impl Write, name: &str, fragment: &[u8]) -> io::Result<()> {
    let mut seq = mutate(rng, fragment, 12);
    deaminate(rng, &mut seq);
    sequence(rng, out, name, &seq)
}

pub fn write_modern(mut rng: Rng, genome: &[Vec<u8>], reads: usize, dir: &Path) -> io::Result<()> {
    let mut first = create(dir, "modern_1.fq")?;
    let mut second = create(dir, "modern_2.fq")?;
    for i in 0..reads {
        let insert = 200 + (0..4).map(|_| rng.below(75)).sum::<usize>();
        let (origin, seq) = fragment(&mut rng, genome, insert);
        let mut seq = mutate(&mut rng, &seq, 12);
        sequence(&mut rng, &mut first, &format!("r{i}:{origin}/1"), &seq[..100])?;
        reverse_complement(&mut seq);
        sequence(&mut rng, &mut second, &format!("r{i}:{origin}/2"), &seq[..100])?;
    }
    first.flush()?;
    second.flush()
}

pub fn write_ancient(mut rng: Rng, genome: &[Vec<u8>], reads: usize, dir: &Path) -> io::Result<()> {
    let mut out = create(dir, "ancient.fq")?;
    for i in 0..reads {
        let len = 30 + rng.below(61).min(rng.below(61));
        let (origin, seq) = match rng.below(2) {
            0 => fragment(&mut rng, genome, len),
            _ => ("foreign".to_string(), (0..len).map(|_| rng.base()).collect()),
        };
        sequence_ancient(&mut rng, &mut out, &format!("r{i}:{origin}"), &seq)?;
    }
    out.flush()
}

/// Merged ancient reads of 100 to 250 bp, all from the genome.
pub fn write_long_ancient(mut rng: Rng, genome: &[Vec<u8>], reads: usize, dir: &Path) -> io::Result<()> {
    let mut out = create(dir, "long.fq")?;
    for i in 0..reads {
        let len = rng.between(100, 250);
        let (origin, seq) = fragment(&mut rng, genome, len);
        sequence_ancient(&mut rng, &mut out, &format!("r{i}:{origin}"), &seq)?;
    }
    out.flush()
}

/// CRISPR guides of 20 bp, from outside the masked repeats where the genome is soft-masked.
pub fn write_guides(mut rng: Rng, genome: &[Vec<u8>], guides: usize, dir: &Path) -> io::Result<()> {
    let mut out = create(dir, "guides.fa")?;
    let candidates = std::iter::repeat_with(|| &genome[0][rng.below(genome[0].len() - 20)..][..20]);
    for (i, guide) in
        candidates.filter(|guide| guide.iter().all(|base| b"ACGT".contains(base))).take(guides).enumerate()
    {
        out.write_all(&[format!(">g{i}\n").as_bytes(), guide, b"\n"].concat())?;
    }
    out.flush()
}

/// One molecule of a whole-genome library: mostly plain, sometimes short, rearranged or foreign.
fn molecule(rng: &mut Rng, genome: &[Vec<u8>]) -> Vec<u8> {
    let insert = 180 + (0..4).map(|_| rng.below(130)).sum::<usize>();
    let mut seq = fragment(rng, genome, insert).1;
    let at = rng.between(20, insert - 60);
    match rng.below(1000) {
        0..=19 => seq.truncate(rng.between(40, 149)),
        20..=29 => overwrite(&mut seq, at, &fragment(rng, genome, insert).1),
        30..=39 => drop(seq.drain(at..at + rng.between(2, 40))),
        40..=49 => drop(seq.splice(at..at, (0..rng.between(2, 30)).map(|_| rng.base()))),
        50..=52 => reverse_complement(&mut seq[at..]),
        53..=57 => seq = background(rng, insert),
        _ => {}
    }
    mutate(rng, &seq, 12)
}

/// Reads 150 bases with binned qualities, on into the adapter and then the G of a dark cluster.
fn cycles(rng: &mut Rng, out: &mut impl Write, name: &str, template: &[u8]) -> io::Result<()> {
    let adapter = b"AGATCGGAAGAGCACACGTCTGAACTCCAGTCAC";
    let mut bases: Vec<u8> = template.iter().chain(adapter).chain(&[b'G'; 150]).copied().take(150).collect();
    let fades = if rng.below(25) == 0 { rng.between(40, 149) } else { 150 };
    let mut qualities = Vec::with_capacity(150);
    for (i, base) in bases.iter_mut().enumerate() {
        let (quality, errors) = match rng.below(if i < fades { 1000 } else { 120 }) {
            0..=29 => (b',', if i < fades { 800 } else { 4000 }),
            30..=79 => (b':', 30),
            _ => (b'F', 2),
        };
        if rng.below(10_000) < errors {
            *base = if rng.below(100) == 0 { b'N' } else { other_base(rng, *base) };
        }
        qualities.push(if *base == b'N' { b'#' } else { quality });
    }
    out.write_all(&[b"@", name.as_bytes(), b"\n", &bases, b"\n+\n", &qualities, b"\n"].concat())
}

/// About 8% of the pairs repeat an earlier molecule, a quarter of them from the next cluster.
pub fn write_wgs(mut rng: Rng, genome: &[Vec<u8>], pairs: usize, dir: &Path) -> io::Result<()> {
    let mut first = create(dir, "wgs_1.fq")?;
    let mut second = create(dir, "wgs_2.fq")?;
    let mut earlier = vec![Vec::new(); 1 << 16];
    let mut seq = molecule(&mut rng, genome);
    let mut x = 1000;
    for i in 0..pairs {
        let kind = rng.below(100);
        let slot = rng.below(earlier.len());
        if kind >= 2 {
            let repeats = kind < 8 && !earlier[slot].is_empty();
            seq = if repeats { earlier[slot].clone() } else { molecule(&mut rng, genome) };
            x = rng.between(1000, 32_000);
        }
        earlier[slot].clone_from(&seq);
        let name = format!("SIM:1:FLOWCELL:1:{}:{x}:{}", 1101 + i / 36_000, 1000 + i % 36_000);
        let mut mate = seq.clone();
        reverse_complement(&mut mate);
        cycles(&mut rng, &mut first, &format!("{name} 1:N:0:ACGTTGCA"), &seq)?;
        cycles(&mut rng, &mut second, &format!("{name} 2:N:0:ACGTTGCA"), &mate)?;
    }
    first.flush()?;
    second.flush()
}

/// Pairs of 250 bp, and single reads of 10 kbp with one error in ten bases.
pub fn write_longer(mut rng: Rng, genome: &[Vec<u8>], dir: &Path) -> io::Result<()> {
    let mut files = [create(dir, "250_1.fq")?, create(dir, "250_2.fq")?];
    for i in 0..200_000 {
        let insert = 400 + (0..4).map(|_| rng.below(100)).sum::<usize>();
        let seq = fragment(&mut rng, genome, insert).1;
        let mut seq = mutate(&mut rng, &seq, 12);
        for file in &mut files {
            sequence(&mut rng, file, &format!("r{i}"), &seq[..250])?;
            reverse_complement(&mut seq);
        }
    }
    let mut out = create(dir, "10k.fa")?;
    for i in 0..2000 {
        let seq = fragment(&mut rng, genome, 10_000).1;
        out.write_all(&[format!(">r{i}\n").as_bytes(), &mutate(&mut rng, &seq, 1000), b"\n"].concat())?;
    }
    files.iter_mut().chain([&mut out]).try_for_each(Write::flush)
}

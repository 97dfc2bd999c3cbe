//! A synthetic, repeat-rich genome and reads from it, the same bytes on every machine.
//!
//! Modern reads are 100 bp pairs. Ancient ones are deaminated, and half of them are foreign. A read's
//! name holds its origin.
//! The genome imitates what makes a mammalian one hard to sort and search: interspersed repeat
//! families, satellites, segmental duplications, CpG depletion, N gaps and soft masking.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Relative chromosome lengths.
const SHARES: [usize; 24] =
    [249, 242, 198, 190, 182, 171, 159, 145, 138, 134, 135, 133, 114, 107, 102, 90, 83, 80, 59, 64, 47, 51, 156, 57];
const LINE: usize = 60;

/// SplitMix64. Integer arithmetic only, so that no platform's libm can change the output.
#[derive(Clone)]
pub struct Rng(pub u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub fn below(&mut self, n: usize) -> usize {
        ((u128::from(self.next()) * n as u128) >> 64) as usize
    }

    fn between(&mut self, low: usize, high: usize) -> usize {
        low + self.below(high - low + 1)
    }

    fn base(&mut self) -> u8 {
        b"ACGT"[self.below(4)]
    }

    pub fn fork(&mut self) -> Rng {
        Rng(self.next())
    }
}

/// Unique sequence: about 41% GC, with CpG depleted.
pub fn background(rng: &mut Rng, len: usize) -> Vec<u8> {
    const ANY: &[u8; 32] = b"AAAAAAAAACCCCCCCGGGGGGGGTTTTTTTT";
    const AFTER_C: &[u8; 32] = b"AAAAAAAAAAACCCCCCCCGTTTTTTTTTTTT";
    let mut last = b'A';
    let mut bits = 0;
    (0..len)
        .map(|i| {
            bits = if i % 12 == 0 { rng.next() } else { bits >> 5 };
            last = if last == b'C' { AFTER_C } else { ANY }[bits as usize & 31];
            last
        })
        .collect()
}

/// A copy with about `rate` changes per 10,000 bases, one in ten of them an indel.
fn mutate(rng: &mut Rng, seq: &[u8], rate: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(seq.len() + 16);
    for &base in seq {
        if rng.below(10_000) >= rate {
            out.push(base);
            continue;
        }
        match rng.below(20) {
            0 => {}
            1 => out.extend([base, rng.base()]),
            _ => out.push(other_base(rng, base)),
        }
    }
    out
}

fn other_base(rng: &mut Rng, base: u8) -> u8 {
    loop {
        let new = rng.base();
        if new != base.to_ascii_uppercase() {
            return new;
        }
    }
}

pub fn reverse_complement(seq: &mut [u8]) {
    seq.reverse();
    for base in seq {
        if let Some(i) = b"ACGTacgt".iter().position(|b| b == base) {
            *base = b"TGCAtgca"[i];
        }
    }
}

fn tandem(unit: &[u8], len: usize) -> Vec<u8> {
    unit.iter().copied().cycle().take(len).collect()
}

/// Consensus sequences that all chromosomes share.
struct Families {
    short: Vec<Vec<u8>>,
    long: Vec<Vec<u8>>,
    old: Vec<Vec<u8>>,
    monomer: Vec<u8>,
}

impl Families {
    fn new(rng: &mut Rng) -> Self {
        let short = background(rng, 282);
        let long = background(rng, 6000);
        Families {
            short: (0..8).map(|_| mutate(rng, &short, 200)).collect(),
            long: (0..12).map(|_| mutate(rng, &long, 400)).collect(),
            old: (0..400).map(|i| background(rng, 150 + i * 3)).collect(),
            monomer: background(rng, 171),
        }
    }

    /// One soft-masked repeat copy, on either strand.
    fn copy(&self, rng: &mut Rng) -> Vec<u8> {
        let (source, rate) = match rng.below(100) {
            0..=27 => {
                let mut seq = self.short[rng.below(8)].clone();
                seq.extend(tandem(b"A", rng.between(8, 35)));
                (seq, rng.between(100, 1600))
            }
            28..=43 => {
                let seq = &self.long[rng.below(12)];
                let keep = if rng.below(25) == 0 { seq.len() } else { rng.between(100, 1300) };
                (seq[seq.len() - keep..].to_vec(), rng.between(50, 2200))
            }
            44..=71 => (self.old[rng.below(400)].clone(), rng.between(800, 3000)),
            _ => {
                let unit: Vec<u8> = (0..rng.between(1, 6)).map(|_| rng.base()).collect();
                (tandem(&unit, rng.between(15, 80)), rng.below(500))
            }
        };
        let mut seq = mutate(rng, &source, rate);
        if rng.below(2) == 0 {
            reverse_complement(&mut seq);
        }
        seq.make_ascii_lowercase();
        seq
    }
}

fn overwrite(seq: &mut [u8], at: usize, with: &[u8]) {
    let len = with.len().min(seq.len() - at);
    seq[at..at + len].copy_from_slice(&with[..len]);
}

fn chromosome(rng: &mut Rng, families: &Families, len: usize) -> Vec<u8> {
    let mut seq = Vec::with_capacity(len + 10_000);
    while seq.len() < len {
        let unique = rng.between(20, 900);
        seq.extend(background(rng, unique));
        seq.extend(families.copy(rng));
    }
    seq.truncate(len);

    let monomers = rng.between(4, 16);
    let unit: Vec<u8> = (0..monomers).flat_map(|_| mutate(rng, &families.monomer, 1500)).collect();
    overwrite(&mut seq, len / 3, &mutate(rng, &tandem(&unit, len / 50), 30));
    overwrite(&mut seq, len / 3 + len / 40, &mutate(rng, &tandem(b"GGAAT", len / 300), 600));
    overwrite(&mut seq, 0, &tandem(b"CCCTAA", len / 20_000));
    seq
}

/// Copies 5% of the genome elsewhere; one copy in twenty is exact.
fn duplicate_segments(rng: &mut Rng, genome: &mut [Vec<u8>], total: usize) {
    let longest = (total / 500).clamp(2, 300_000);
    let mut copied = 0;
    while copied < total / 20 {
        let len = rng.between(longest / 60 + 1, longest);
        let from = rng.below(genome.len());
        let to = rng.below(genome.len());
        let start = rng.below(genome[from].len() - len);
        let rate = if rng.below(20) == 0 { 0 } else { rng.between(5, 700) };
        let mut segment = mutate(rng, &genome[from][start..start + len], rate);
        if rng.below(2) == 0 {
            reverse_complement(&mut segment);
        }
        let at = rng.below(genome[to].len() - len);
        overwrite(&mut genome[to], at, &segment);
        copied += len;
    }
}

fn add_gaps(rng: &mut Rng, seq: &mut [u8]) {
    let len = seq.len();
    overwrite(seq, len / 2, &vec![b'N'; len / 25]);
    for _ in 0..20 {
        let gap = vec![b'N'; rng.between(1, len / 2000 + 1)];
        overwrite(seq, rng.below(len), &gap);
    }
    for &code in b"RYKM" {
        seq[rng.below(len)] = code;
    }
}

pub fn genome(rng: &mut Rng, total: usize) -> Vec<Vec<u8>> {
    let families = &Families::new(rng);
    let shares: usize = SHARES.iter().sum();
    let mut genome: Vec<Vec<u8>> = std::thread::scope(|scope| {
        let workers = SHARES.map(|share| {
            let mut rng = rng.fork();
            scope.spawn(move || chromosome(&mut rng, families, total * share / shares))
        });
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    duplicate_segments(rng, &mut genome, total);
    genome.iter_mut().for_each(|seq| add_gaps(rng, seq));
    genome
}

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

pub fn create(dir: &Path, name: &str) -> io::Result<BufWriter<File>> {
    Ok(BufWriter::with_capacity(1 << 22, File::create(dir.join(name))?))
}

pub fn write_reference(genome: &[Vec<u8>], dir: &Path) -> io::Result<()> {
    let mut out = create(dir, "ref.fa")?;
    for (i, seq) in genome.iter().enumerate() {
        writeln!(out, ">chr{} synthetic", i + 1)?;
        for line in seq.chunks(LINE) {
            out.write_all(line)?;
            out.write_all(b"\n")?;
        }
    }
    out.flush()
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

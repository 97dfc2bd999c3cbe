//! A synthetic, repeat-rich genome and its annotation, the same bytes on every machine.
//!
//! The genome imitates what makes a mammalian one hard to sort and search: interspersed repeat
//! families, satellites, segmental duplications, CpG depletion, N gaps and soft masking.

use std::array::from_fn;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::LazyLock;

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

    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + self.below(high - low + 1)
    }

    pub fn base(&mut self) -> u8 {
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
pub fn mutate(rng: &mut Rng, seq: &[u8], rate: usize) -> Vec<u8> {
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

pub fn other_base(rng: &mut Rng, base: u8) -> u8 {
    loop {
        let new = rng.base();
        if new != base.to_ascii_uppercase() {
            return new;
        }
    }
}

pub fn reverse_complement(seq: &mut [u8]) {
    static COMPLEMENTS: LazyLock<[u8; 256]> = LazyLock::new(|| {
        from_fn(|byte| b"ACGTacgt".iter().position(|&base| base == byte as u8).map_or(byte as u8, |i| b"TGCAtgca"[i]))
    });
    let complements = &*COMPLEMENTS;
    seq.reverse();
    seq.iter_mut().for_each(|base| *base = complements[usize::from(*base)]);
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

pub fn overwrite(seq: &mut [u8], at: usize, with: &[u8]) {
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

/// A gene for each 50 kbp, with four transcripts that each skip some of its exons. That is GENCODE's density.
pub fn write_annotation(mut rng: Rng, contigs: &[(String, usize)], dir: &Path) -> io::Result<()> {
    const SPACING: usize = 50_000;
    let mut out = create(dir, "genes.gtf")?;
    for (contig, length) in contigs {
        for gene in 0..length / SPACING {
            let mut end = gene * SPACING;
            let mut exon = |_| {
                let start = end + rng.between(80, 3000);
                end = start + rng.between(30, 300);
                (start, end)
            };
            let exons: Vec<_> = (0..7).map(&mut exon).collect();
            let strand = ['+', '-'][rng.below(2)];
            for transcript in 0..4 {
                for (start, end) in exons.iter().filter(|_| rng.below(12) > 0) {
                    writeln!(
                        out,
                        "{contig}\tsynthetic\texon\t{start}\t{end}\t.\t{strand}\t.\tgene_id \"{contig}.{gene}\"; transcript_id \"{contig}.{gene}.{transcript}\";"
                    )?;
                }
            }
        }
    }
    out.flush()
}

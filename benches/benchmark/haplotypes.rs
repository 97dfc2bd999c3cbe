//! Synthetic haplotypes of a genome, as assemblies: upper case, and cut into contigs at each run of N.
//!
//! Two of them differ at about one base in 900. They share variants as a population does: most variants are rare, and
//! neighbours are inherited together.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc::sync_channel;

use rayon::prelude::*;

/// The mean distance between two sites that vary in the population.
const SPACING: u64 = 128;
/// The bases that are inherited together.
const LINKED: usize = 20_000;

/// SplitMix64's finaliser.
fn mix(x: u64) -> u64 {
    let z = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// Haplotypes stand on a circle, anew for each linked stretch, and a variant is carried by an arc of it.
fn record(bases: &[u8], contig: u64, haplotype: u64) -> Vec<u8> {
    let mut out = format!(">hap{haplotype}#1#contig{contig}\n").into_bytes();
    let (mut copied, mut site, mut state) = (0, 0, mix(contig));
    loop {
        state = mix(state);
        site += 1 + (state % (2 * SPACING)) as usize;
        if site >= bases.len() {
            break;
        }
        let place = mix(mix(haplotype) ^ mix(contig << 32 | (site / LINKED) as u64));
        let arc = u64::MAX >> (1 + (state >> 16) % 9);
        if site < copied || place.wrapping_sub(mix(!state)) >= arc {
            continue;
        }
        out.extend_from_slice(&bases[copied..site]);
        let length = 1 + (state >> 32) as usize % 12;
        let end = bases.len().min(site + length);
        copied = match (state >> 24) % 16 {
            0 => end,
            1 => {
                out.extend_from_slice(&bases[site..end]);
                site
            }
            choice => {
                out.extend(b"ACGT".iter().filter(|&&base| base != bases[site]).nth(choice as usize % 3));
                site + 1
            }
        };
    }
    out.extend_from_slice(&bases[copied..]);
    out.push(b'\n');
    out
}

/// The contigs that the haplotypes of a genome differ from.
pub struct Population(Vec<Vec<u8>>);

impl Population {
    pub fn of(genome: Vec<Vec<u8>>) -> Population {
        let contigs = |mut bases: Vec<u8>| {
            bases.make_ascii_uppercase();
            let contigs = bases.split(|base| !b"ACGT".contains(base)).filter(|contig| !contig.is_empty());
            contigs.map(<[u8]>::to_vec).collect::<Vec<_>>()
        };
        Population(genome.into_par_iter().flat_map(contigs).collect())
    }

    /// Each haplotype is made while the one before it is written.
    pub fn write(&self, haplotypes: Range<u64>, mut file: impl Write) -> io::Result<()> {
        let (sender, made) = sync_channel(0);
        let records = |haplotype| -> Vec<_> {
            self.0.par_iter().enumerate().map(|(contig, bases)| record(bases, contig as u64, haplotype)).collect()
        };
        std::thread::scope(|scope| {
            scope.spawn(move || haplotypes.map(records).try_for_each(|records| sender.send(records)).is_ok());
            made.into_iter().flatten().try_for_each(|record| file.write_all(&record))
        })
    }
}

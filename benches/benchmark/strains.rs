//! A synthetic database of microbial genomes and proteins with its taxonomy, the same bytes on every machine.
//!
//! A genome has about 4 Mbp, or 3,000 proteins with about a million residues. As in RefSeq, a few species have most of
//! the strains. Strains differ from their species at 0.3% of the bases, and species from their genus at 8%. A larger
//! database only adds sequences at the end.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use crate::workload::Rng;

const SPECIES_PER_GENUS: u64 = 5;
const AMINO_ACIDS: &[u8] = b"AAAACDDDEEEFFGGGGHIIIKKKLLLLLMNNPPQQRRRSSSTTTVVVVWYY";

impl Rng {
    fn of(kind: u64, number: u64) -> Rng {
        Rng(kind << 48 | number).fork()
    }

    fn text(&mut self, alphabet: &[u8], length: usize) -> Vec<u8> {
        (0..length).map(|_| alphabet[self.below(alphabet.len())]).collect()
    }

    /// Redraws one symbol in `spacing`.
    fn mutate(&mut self, alphabet: &[u8], text: &mut [u8], spacing: usize) {
        let mut at = self.below(spacing);
        while at < text.len() {
            text[at] = alphabet[self.below(alphabet.len())];
            at += 1 + self.below(2 * spacing);
        }
    }
}

pub struct Strain {
    number: u64,
    species: u64,
    genus: u64,
    contigs: usize,
}

impl Strain {
    pub fn new(number: u64) -> Strain {
        let mut rng = Rng::of(0, number);
        let popularity = 1 << rng.below(19);
        let species = rng.below(popularity) as u64;
        Strain { number, species, genus: species / SPECIES_PER_GENUS, contigs: 1 + rng.below(40) }
    }

    /// The taxa of the genus, the species and the strain.
    pub fn lineage(&self) -> [u64; 3] {
        [1_000 + self.genus, 1_000_000 + self.species, 2_000_000 + self.number]
    }

    fn contig_name(&self, contig: usize) -> String {
        format!("SYN{:07}_{contig:02}.1", self.number)
    }

    pub fn genome(&self) -> Vec<u8> {
        let mut rng = Rng::of(1, self.genus);
        let alphabet = [&b"ACGT"[..], b"AACGTT", b"ACCGGT"][rng.below(3)];
        let length = 2_000_000 + rng.below(4_000_000);
        let mut bases = rng.text(alphabet, length);
        Rng::of(2, self.species).mutate(alphabet, &mut bases, 9);
        let mut rng = Rng::of(3, self.number);
        rng.mutate(alphabet, &mut bases, 250);
        let gap = rng.below(length - 100);
        bases[gap..gap + rng.below(100)].fill(b'N');
        let mut out = Vec::with_capacity(length + length / 64);
        for (contig, part) in bases.chunks(length.div_ceil(self.contigs)).enumerate() {
            out.extend(format!(">{} synthetic strain\n", self.contig_name(contig)).bytes());
            for line in part.chunks(80) {
                out.extend_from_slice(line);
                out.push(b'\n');
            }
        }
        out
    }

    pub fn proteins(&self) -> Vec<u8> {
        let mut ancestor = Rng::of(4, self.genus);
        let mut species = Rng::of(5, self.species);
        let mut strain = Rng::of(6, self.number);
        let mut out = Vec::new();
        for protein in 0..3_000 {
            let longest = if protein % 500 == 0 { 8_000 } else { 570 };
            let length = 40 + ancestor.below(longest);
            let mut residues = ancestor.text(AMINO_ACIDS, length);
            species.mutate(AMINO_ACIDS, &mut residues, 10);
            strain.mutate(AMINO_ACIDS, &mut residues, 300);
            out.extend(format!(">SYP{:07}.{protein}_{}\nM", self.number, self.lineage()[2]).bytes());
            out.extend(residues);
            out.push(b'\n');
        }
        out
    }
}

/// Writes nodes.dmp, names.dmp and seqid2taxid.map.
pub fn write_taxonomy(genomes: u64, folder: &Path) -> Result<()> {
    let mut taxa = BTreeSet::from([(1, 1, "no rank"), (2, 1, "superkingdom")]);
    let mut table = String::new();
    for strain in (0..genomes).map(Strain::new) {
        let [genus, species, own] = strain.lineage();
        taxa.extend([(genus, 2, "genus"), (species, genus, "species"), (own, species, "strain")]);
        (0..strain.contigs).try_for_each(|contig| writeln!(table, "{}\t{own}", strain.contig_name(contig)))?;
    }
    let nodes = taxa.iter().map(|(taxon, parent, rank)| format!("{taxon}\t|\t{parent}\t|\t{rank}\t|\t\t|\n"));
    let names =
        taxa.iter().map(|(taxon, ..)| format!("{taxon}\t|\tSynthetic taxon {taxon}\t|\t\t|\tscientific name\t|\n"));
    fs::create_dir_all(folder)?;
    fs::write(folder.join("nodes.dmp"), nodes.collect::<String>())?;
    fs::write(folder.join("names.dmp"), names.collect::<String>())?;
    Ok(fs::write(folder.join("seqid2taxid.map"), table)?)
}

/// Writes the `records` of the first strains to a file or a named pipe.
pub fn write_records(genomes: u64, records: fn(&Strain) -> Vec<u8>, path: &str) -> Result<()> {
    let mut file = File::create(path)?;
    let batch = 4 * rayon::current_num_threads() as u64;
    let mut ready: Vec<Vec<u8>> = Vec::new();
    for first in (0..genomes + batch).step_by(batch as usize) {
        let make = || {
            (first..genomes.min(first + batch)).into_par_iter().map(|number| records(&Strain::new(number))).collect()
        };
        let (written, next) = rayon::join(|| ready.iter().try_for_each(|text| file.write_all(text)), make);
        written?;
        ready = next;
    }
    Ok(())
}

//! The flags that change the bytes of an index.

use std::path::PathBuf;

use super::kaiju_alphabet::KaijuAlphabet;
use crate::seq::annotation::AnnotationTags;

/// What becomes of input on which the real builder writes a wrong index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirks {
    /// The index is right, or the input is refused.
    Mended,
    /// The index has the real builder's bytes, as a link must give them.
    Kept,
}

/// Set in the fingerprint of an index whose quirks are mended, so that one which has them is built again.
pub const MENDED_BIT: u64 = 1 << 62;

#[derive(Clone)]
pub struct IndexSettings {
    pub quirks: Quirks,
    /// The sampling interval of .sa files.
    pub sa_interval: u64,
    pub bowtie: BowtieSettings,
    pub graph: GraphSettings,
    pub star: StarSettings,
    pub centrifuger: CentrifugerSettings,
    pub kaiju: KaijuSettings,
    /// The FASTA files and the command line, which STAR's index records.
    pub sources: Vec<PathBuf>,
    pub command_line: String,
    /// Where sorted rows wait if the budget cannot hold them.
    pub temporary_folder: PathBuf,
}

/// What the builders of Bowtie, Bowtie 2 and HISAT2 take.
#[derive(Clone, Copy, Debug)]
pub struct BowtieSettings {
    /// The logarithm of the sampling interval, whose default depends on the builder.
    pub offrate: Option<u32>,
    /// The bases that the look-up table resolves.
    pub lookup_bases: u32,
    /// `offrate` and `lookup_bases` for HISAT2's local indexes.
    pub local_offrate: u32,
    pub local_lookup_bases: u32,
    pub is_large: bool,
}

/// The files that HISAT2's graph is made of.
#[derive(Clone, Debug)]
pub struct GraphSettings {
    pub variants: Option<PathBuf>,
    pub haplotypes: Option<PathBuf>,
    pub splice_sites: Option<PathBuf>,
    pub exons: Option<PathBuf>,
    /// Takes the place of the last two.
    pub gtf: Option<PathBuf>,
    /// The real builder's `-p`, on which it depends which variants of an unsorted file that builder loses.
    pub builder_threads: usize,
}

impl GraphSettings {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.variants, &self.haplotypes, &self.splice_sites, &self.exons, &self.gtf].into_iter().flatten()
    }
}

impl IndexSettings {
    /// The files that a build reads beside the FASTA files.
    pub fn annotation_files(&self) -> impl Iterator<Item = &PathBuf> {
        let own = self.graph.files().filter(|&path| self.star.gtf.as_ref() != Some(path));
        self.star.annotation_files().chain(own).chain(self.centrifuger.files())
    }
}

#[derive(Clone, Debug)]
pub struct StarSettings {
    /// `--genomeSAindexNbases` and `--genomeChrBinNbits`, if they are given.
    pub lookup_bases: Option<u32>,
    pub bin_bits: Option<u32>,
    pub sparsity: u64,
    /// The bases on each side of a junction, if that is given.
    pub overhang: Option<u64>,
    pub most_junctions: u64,
    pub junction_files: Vec<PathBuf>,
    pub gtf: Option<PathBuf>,
    pub tags: AnnotationTags,
}

impl StarSettings {
    pub fn annotation_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.gtf.iter().chain(&self.junction_files)
    }
}

#[derive(Clone, Debug, Default)]
pub struct CentrifugerSettings {
    /// nodes.dmp and names.dmp.
    pub tree: Option<PathBuf>,
    pub names: Option<PathBuf>,
    /// The taxon of each sequence. Without it each source is one sequence, whose taxon is in `file_taxa`.
    pub conversion_table: Option<PathBuf>,
    pub file_taxa: Vec<u64>,
    pub offrate: u32,
    pub lookup_bases: u32,
    /// The symbols in a block of the BWT, or 0 to choose them.
    pub block_symbols: u64,
    pub subset: Option<u64>,
    pub joins_by_taxon: bool,
    pub skips_uncategorized: bool,
}

impl CentrifugerSettings {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.tree, &self.names, &self.conversion_table].into_iter().flatten()
    }
}

#[derive(Clone, Debug, Default)]
pub struct KaijuSettings {
    pub alphabet: KaijuAlphabet,
    /// The logarithm of the sampling interval.
    pub exponent: u32,
    /// The sources are the .bwt and the .sa file of kaiju-mkbwt, and not FASTA.
    pub is_from_bwt: bool,
}

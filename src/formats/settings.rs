//! The flags that change the bytes of an index.

use std::path::PathBuf;

#[derive(Clone)]
pub struct Settings {
    /// The sampling interval of .sa files.
    pub sa_interval: u64,
    pub bowtie: BowtieSettings,
    pub star: StarSettings,
    /// The FASTA files and the command line, which STAR's index records.
    pub sources: Vec<PathBuf>,
    pub command_line: String,
}

/// What the builders of Bowtie, Bowtie 2 and HISAT2 take.
#[derive(Clone, Copy, Debug)]
pub struct BowtieSettings {
    /// The logarithm of the sampling interval, whose default depends on the builder.
    pub offrate: Option<u32>,
    /// The bases that the look-up table resolves.
    pub lookup_bases: u32,
    /// The same two for HISAT2's local indexes.
    pub local_offrate: u32,
    pub local_lookup_bases: u32,
    pub is_large: bool,
    pub bismark_uses_hisat2: bool,
}

#[derive(Clone, Debug)]
pub struct StarSettings {
    pub lookup_bases: u32,
    /// Contigs start at multiples of 2 to this power.
    pub bin_bits: u32,
    pub sparsity: u64,
    /// The bases on each side of a junction, if that is given.
    pub overhang: Option<u64>,
    pub most_junctions: u64,
    pub junction_files: Vec<PathBuf>,
    pub gtf: Option<PathBuf>,
    pub gtf_words: GtfWords,
}

/// What STAR looks for in a GTF file.
#[derive(Clone, Debug)]
pub struct GtfWords {
    pub contig_prefix: Option<String>,
    pub exon: String,
    pub transcript: String,
    pub gene: String,
    /// Of those that a line has, the last in the list counts.
    pub gene_name: Vec<String>,
    pub gene_type: Vec<String>,
}

impl StarSettings {
    pub fn annotation_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.gtf.iter().chain(&self.junction_files)
    }
}

//! STAR's parameters: their defaults, the values that its manual asks for, and genomeParameters.txt.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::formats::settings::{IndexSettings, Quirks, StarSettings};
use crate::seq::reference::Reference;
use crate::support::monitor::Monitor;
use crate::support::on_one_line;

const DEFAULT_OVERHANG: u64 = 100;
/// STAR's defaults, which suit a mammal.
const DEFAULT_SIZES: TableSizes = TableSizes { lookup_bases: 14, bin_bits: 18 };
/// With more contigs than this, STAR's manual asks for smaller bins.
const MANY_CONTIGS: u64 = 5000;

/// The bases on each side of a junction, or 0 for an index without annotations.
pub fn overhang(settings: &StarSettings) -> Result<u64> {
    if settings.annotation_files().next().is_none() {
        ensure!(
            settings.overhang.is_none_or(|overhang| overhang == 0),
            "--sjdbOverhang needs junctions; give --sjdbGTFfile or --sjdbFileChrStartEnd, or leave it out"
        );
        return Ok(0);
    }
    ensure!(settings.overhang != Some(0), "junctions need an --sjdbOverhang above 0; give the reads' length less 1");
    Ok(settings.overhang.unwrap_or(DEFAULT_OVERHANG))
}

/// The bit that marks the reverse strand. It leaves room for the junctions that the aligner may add.
pub fn strand_bit(settings: &StarSettings, padded: u64) -> u32 {
    let overhang = settings.overhang.unwrap_or(DEFAULT_OVERHANG);
    let junction_bytes = if overhang == 0 { 0 } else { settings.most_junctions * (2 * overhang + 1) };
    (((padded + junction_bytes) as f64).ln() / 2f64.ln()).floor().max(31.0) as u32 + 1
}

/// The two sizes that must suit the genome.
#[derive(Clone, Copy)]
pub struct TableSizes {
    /// The bases that SAindex resolves.
    pub lookup_bases: u32,
    /// Contigs start at multiples of 2 to this power.
    pub bin_bits: u32,
}

impl TableSizes {
    /// By the formulas in STAR's manual.
    fn advised(settings: &StarSettings, reference: &Reference) -> TableSizes {
        let lookup_bases = ((reference.length as f64).log2() / 2.0 - 1.0).max(1.0) as u32;
        let contigs = reference.counts.contigs;
        let read_length = settings.overhang.filter(|&overhang| overhang > 0).unwrap_or(DEFAULT_OVERHANG) + 1;
        let bin_bits =
            if contigs > MANY_CONTIGS { (reference.length / contigs).max(read_length).ilog2() } else { u32::MAX };
        TableSizes {
            lookup_bases: lookup_bases.min(DEFAULT_SIZES.lookup_bases),
            bin_bits: bin_bits.min(DEFAULT_SIZES.bin_bits),
        }
    }

    /// Those that flags give, and otherwise the manual's, or STAR's defaults under the link.
    pub fn chosen(settings: &IndexSettings, reference: &Reference) -> TableSizes {
        let default = match settings.quirks {
            Quirks::Mended => TableSizes::advised(&settings.star, reference),
            Quirks::Kept => DEFAULT_SIZES,
        };
        TableSizes {
            lookup_bases: settings.star.lookup_bases.unwrap_or(default.lookup_bases),
            bin_bits: settings.star.bin_bits.unwrap_or(default.bin_bits),
        }
    }

    pub fn warn_if_too_large(self, settings: &StarSettings, reference: &Reference, monitor: &Monitor) {
        let advised = TableSizes::advised(settings, reference);
        if self.lookup_bases > advised.lookup_bases && advised.lookup_bases < DEFAULT_SIZES.lookup_bases {
            monitor.warn(format_args!(
                "STAR may crash with --genomeSAindexNbases {} on a genome of {} bases; its manual asks for --genomeSAindexNbases {}",
                self.lookup_bases, reference.length, advised.lookup_bases
            ));
        }
        let contigs = reference.counts.contigs;
        if contigs > MANY_CONTIGS && self.bin_bits > advised.bin_bits {
            monitor.warn(format_args!(
                "each of the {contigs} contigs is padded to 2^{} bytes; STAR's manual asks for --genomeChrBinNbits {}",
                self.bin_bits, advised.bin_bits
            ));
        }
    }
}

/// genomeParameters.txt. `sizes` are those of the Genome and the SA file.
pub fn text(settings: &IndexSettings, tables: TableSizes, overhang: u64, strand_bit: u32, sizes: [u64; 2]) -> String {
    let TableSizes { lookup_bases, bin_bits } = tables;
    let StarSettings { sparsity, tags, .. } = &settings.star;
    let list = |paths: &[PathBuf]| match paths {
        [] => "- ".into(),
        _ => paths.iter().map(|path| format!("{} ", path.display())).collect(),
    };
    let values: [(&str, String); 17] = [
        ("versionGenome", "2.7.4a".into()),
        ("genomeType", "Full".into()),
        ("genomeFastaFiles", list(&settings.sources)),
        ("genomeSAindexNbases", lookup_bases.to_string()),
        ("genomeChrBinNbits", bin_bits.to_string()),
        ("genomeSAsparseD", sparsity.to_string()),
        ("genomeTransformType", "None".into()),
        ("genomeTransformVCF", "-".into()),
        ("sjdbOverhang", overhang.to_string()),
        ("sjdbFileChrStartEnd", list(&settings.star.junction_files)),
        ("sjdbGTFfile", settings.star.gtf.as_ref().map_or("-".into(), |path| path.display().to_string())),
        ("sjdbGTFchrPrefix", tags.contig_prefix.clone().unwrap_or("-".into())),
        ("sjdbGTFfeatureExon", tags.exon.clone()),
        ("sjdbGTFtagExonParentTranscript", tags.transcript_tag().into()),
        ("sjdbGTFtagExonParentGene", tags.gene_tag().into()),
        ("sjdbInsertSave", "Basic".into()),
        ("genomeFileSizes", format!("{} {}", sizes[0], sizes[1])),
    ];
    let lines: String = values.iter().map(|(name, value)| format!("{name}\t{}\n", on_one_line(value))).collect();
    format!("### {}\n### GstrandBit {strand_bit}\n{lines}", on_one_line(&settings.command_line))
}

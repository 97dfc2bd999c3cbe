//! What follows from STAR's flags: genomeParameters.txt, and the values that its manual asks for.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::formats::settings::{Settings, StarSettings};
use crate::seq::reference::Reference;
use crate::support::monitor::Monitor;
use crate::support::on_one_line;

const DEFAULT_OVERHANG: u64 = 100;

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

pub fn warn_of_unsuitable(settings: &StarSettings, reference: &Reference, monitor: &Monitor) {
    const MANY_CONTIGS: u64 = 5000;
    let bases = reference.length;
    let lookup_bases = ((bases as f64).log2() / 2.0 - 1.0).max(1.0) as u32;
    if settings.lookup_bases > lookup_bases {
        monitor.warn(format_args!(
            "STAR may crash with --genomeSAindexNbases {} on a genome of {bases} bases; its manual asks for --genomeSAindexNbases {lookup_bases}",
            settings.lookup_bases
        ));
    }
    let contigs = reference.census.contigs;
    let bin_bits = (bases / contigs).max(settings.overhang.unwrap_or(DEFAULT_OVERHANG) + 1).ilog2();
    if contigs > MANY_CONTIGS && settings.bin_bits > bin_bits {
        monitor.warn(format_args!(
            "each of the {contigs} contigs is padded to 2^{} bytes; STAR's manual asks for --genomeChrBinNbits {bin_bits}",
            settings.bin_bits
        ));
    }
}

/// genomeParameters.txt. `sizes` are those of the Genome and the SA file.
pub fn text(settings: &Settings, overhang: u64, strand_bit: u32, sizes: [u64; 2]) -> String {
    let StarSettings { lookup_bases, bin_bits, sparsity, gtf_words: words, .. } = &settings.star;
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
        ("sjdbGTFchrPrefix", words.contig_prefix.clone().unwrap_or("-".into())),
        ("sjdbGTFfeatureExon", words.exon.clone()),
        ("sjdbGTFtagExonParentTranscript", words.transcript.clone()),
        ("sjdbGTFtagExonParentGene", words.gene.clone()),
        ("sjdbInsertSave", "Basic".into()),
        ("genomeFileSizes", format!("{} {}", sizes[0], sizes[1])),
    ];
    let lines: String = values.iter().map(|(name, value)| format!("{name}\t{}\n", on_one_line(value))).collect();
    format!("### {}\n### GstrandBit {strand_bit}\n{lines}", on_one_line(&settings.command_line))
}

//! The exons of a GTF file on the padded genome: their transcripts, genes and introns, and the files that list them.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;

use super::genome::Genome;
use super::gtf::{self, Gtf, Names, Strand};
use super::junctions::{Intron, Origin, put_intron};
use crate::seq::contigs::Contigs;

/// The most memory for each exon, with the files that list it.
pub const BYTES_PER_EXON: u64 = 320;

/// Positions are those of the Genome file, and inclusive.
#[derive(Clone, Copy)]
struct Exon {
    start: u64,
    end: u64,
    transcript: u32,
    gene: u32,
}

/// Transcripts and genes are numbered as they first appear, and that line describes them.
pub struct Transcripts<'a> {
    gtf: &'a Gtf,
    /// By transcript, and then by start.
    exons: Vec<Exon>,
    ids: Names,
    strands: Vec<Strand>,
    genes: Vec<&'a gtf::Exon>,
}

impl<'a> Transcripts<'a> {
    /// `contig_start` gives where an exon's contig starts, unless the exon is to be left out.
    pub fn new(gtf: &'a Gtf, mut contig_start: impl FnMut(&gtf::Exon) -> Option<u64>) -> Self {
        let mut own =
            Transcripts { gtf, exons: Vec::new(), ids: Names::default(), strands: Vec::new(), genes: Vec::new() };
        let mut gene_numbers = HashMap::new();
        for line in &gtf.exons {
            let Some(offset) = contig_start(line) else { continue };
            let transcript = match line.transcript {
                Some(id) => own.ids.number(gtf.names.text(id)),
                None => {
                    let numbers = format!("_{}_{}_{}", line.start, line.end, own.exons.len());
                    own.ids.number(&[b"tr_", gtf.contigs.text(line.contig), numbers.as_bytes()].concat())
                }
            };
            own.strands.extend((transcript as usize == own.strands.len()).then_some(line.strand));
            let gene = *gene_numbers.entry(line.gene).or_insert(own.genes.len() as u32);
            own.genes.extend((gene as usize == own.genes.len()).then_some(line));
            let [start, end] = [line.start, line.end].map(|position| offset + u64::from(position) - 1);
            own.exons.push(Exon { start, end, transcript, gene });
        }
        own.exons.sort_by_key(|exon| (exon.transcript, exon.start));
        own
    }

    pub fn exon_count(&self) -> usize {
        self.exons.len()
    }

    fn strand(&self, exon: &Exon) -> Strand {
        self.strands[exon.transcript as usize]
    }

    /// The gaps between a transcript's exons, each with its genes. Only neighbours in this order are merged.
    pub fn introns(&self) -> Vec<(Intron, Vec<u32>)> {
        let gaps = self
            .exons
            .windows(2)
            .filter(|pair| pair[0].transcript == pair[1].transcript && pair[0].end + 1 < pair[1].start);
        let intron = |pair: &[Exon]| {
            (
                Intron {
                    start: pair[0].end + 1,
                    end: pair[1].start - 1,
                    strand: self.strand(&pair[0]),
                    origin: Origin::Gtf,
                },
                pair[1].gene,
            )
        };
        let mut introns: Vec<_> = gaps.map(intron).collect();
        introns.sort_by_key(|(intron, _)| (intron.start, intron.end));
        let merge = |same: &[(Intron, u32)]| {
            let mut genes: Vec<u32> = same.iter().map(|intron| intron.1).collect();
            genes.sort_unstable();
            genes.dedup();
            (same[0].0, genes)
        };
        introns.chunk_by(|left, right| left.0 == right.0).map(merge).collect()
    }

    /// geneInfo.tab
    pub fn gene_file(&self) -> Vec<u8> {
        let mut text = format!("{}\n", self.genes.len()).into_bytes();
        for line in &self.genes {
            text.extend([line.gene, line.gene_name, line.gene_type].map(|name| self.gtf.names.text(name)).join(&b'\t'));
            text.push(b'\n');
        }
        text
    }

    /// exonGeTrInfo.tab
    pub fn exon_gene_file(&self) -> Result<Vec<u8>> {
        let fields = |exon: &Exon| (exon.start, exon.end, self.strand(exon) as u8, exon.gene, exon.transcript);
        let mut lines: Vec<_> = self.exons.iter().map(fields).collect();
        lines.sort_unstable();
        let mut text = format!("{}\n", lines.len()).into_bytes();
        for (start, end, strand, gene, transcript) in lines {
            writeln!(text, "{start}\t{end}\t{strand}\t{gene}\t{transcript}")?;
        }
        Ok(text)
    }

    /// transcriptInfo.tab and exonInfo.tab
    pub fn transcript_files(&self) -> Result<[Vec<u8>; 2]> {
        // A transcript ends with the exon that starts last.
        let span = |exons: &[Exon]| (exons[0].start, exons[exons.len() - 1].end);
        let mut transcripts: Vec<&[Exon]> =
            self.exons.chunk_by(|left, right| left.transcript == right.transcript).collect();
        transcripts.sort_by_key(|exons| span(exons));
        let [mut transcript_text, mut exon_text] =
            [transcripts.len(), self.exons.len()].map(|count| format!("{count}\n").into_bytes());
        let mut furthest = span(transcripts[0]).1;
        let mut earlier_exons = 0;
        for exons in transcripts {
            let (start, end) = span(exons);
            let mut exons = exons.to_vec();
            exons.sort_by_key(|exon| (exon.start, exon.end));
            let last = &exons[exons.len() - 1];
            transcript_text.extend_from_slice(self.ids.text(last.transcript));
            let strand = self.strand(last) as u8;
            writeln!(
                transcript_text,
                "\t{start}\t{end}\t{furthest}\t{strand}\t{}\t{earlier_exons}\t{}",
                exons.len(),
                last.gene
            )?;
            furthest = furthest.max(end);
            earlier_exons += exons.len();
            let mut earlier_bases = 0;
            for exon in exons {
                writeln!(exon_text, "{}\t{}\t{earlier_bases}", exon.start - start, exon.end - start)?;
                earlier_bases += exon.end - exon.start + 1;
            }
        }
        Ok([transcript_text, exon_text])
    }
}

/// sjdbList.fromGTF.out.tab
pub fn intron_file(introns: &[(Intron, Vec<u32>)], genome: &Genome, contigs: &Contigs) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (intron, genes) in introns {
        put_intron(&mut text, intron, genome.contig_at(intron.start), genome, contigs)?;
        let genes: Vec<String> = genes.iter().map(|gene| (gene + 1).to_string()).collect();
        writeln!(text, "\t{}", genes.join(","))?;
    }
    Ok(text)
}

//! The exons of a GTF file on the padded genome: their transcripts, genes and introns, and the files that list them.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;

use super::genome::PaddedGenome;
use super::junctions::{Intron, Origin, put_intron};
use crate::seq::annotation::{Annotation, Exon, NameTable, Strand};
use crate::seq::contigs::Contigs;

/// The longest lines for an exon in exonGeTrInfo.tab and exonInfo.tab.
const EXON_LINE_BYTES: usize = (2 * 13 + 2 + 2 * 8) + 3 * 8;
/// The memory for each exon: its place in the list and in the buffers of two sorts, and its lines. Lists that grow may
/// be half empty.
pub const BYTES_PER_EXON: u64 = (4 * size_of::<PlacedExon>() + 2 * EXON_LINE_BYTES) as u64;

/// STAR reads its tables word by word, so a name cannot have white space.
fn put_name(text: &mut Vec<u8>, name: &[u8]) {
    text.extend(name.iter().map(|&byte| if byte <= b' ' { b'_' } else { byte }));
}

/// Positions are those of the Genome file, and inclusive.
#[derive(Clone, Copy)]
struct PlacedExon {
    start: u64,
    end: u64,
    transcript: u32,
    gene: u32,
}

/// Transcripts and genes are numbered in order of first appearance, and take their strand and names from that line.
pub struct Transcripts<'a> {
    annotation: &'a Annotation,
    /// By transcript, and then by start.
    exons: Vec<PlacedExon>,
    ids: NameTable,
    strands: Vec<Strand>,
    genes: Vec<&'a Exon>,
}

impl<'a> Transcripts<'a> {
    /// `contig_start` gives the start of an exon's contig in the Genome file, or `None` to leave the exon out.
    pub fn new(annotation: &'a Annotation, mut contig_start: impl FnMut(&Exon) -> Option<u64>) -> Self {
        let mut own = Transcripts {
            annotation,
            exons: Vec::new(),
            ids: NameTable::default(),
            strands: Vec::new(),
            genes: Vec::new(),
        };
        let mut gene_numbers = HashMap::new();
        for line in &annotation.exons {
            let Some(offset) = contig_start(line) else { continue };
            let transcript = match line.transcript {
                Some(id) => own.ids.number(annotation.names.text(id)),
                None => {
                    let numbers = format!("_{}_{}_{}", line.start, line.end, own.exons.len());
                    own.ids.number(&[b"tr_", annotation.contigs.text(line.contig), numbers.as_bytes()].concat())
                }
            };
            own.strands.extend((transcript as usize == own.strands.len()).then_some(line.strand));
            let gene = *gene_numbers.entry(line.gene).or_insert(own.genes.len() as u32);
            own.genes.extend((gene as usize == own.genes.len()).then_some(line));
            let [start, end] = [line.start, line.end].map(|position| offset + u64::from(position) - 1);
            own.exons.push(PlacedExon { start, end, transcript, gene });
        }
        own.exons.sort_by_key(|exon| (exon.transcript, exon.start));
        own
    }

    pub fn exon_count(&self) -> usize {
        self.exons.len()
    }

    pub fn gene_count(&self) -> usize {
        self.genes.len()
    }

    fn strand(&self, exon: &PlacedExon) -> Strand {
        self.strands[exon.transcript as usize]
    }

    /// The introns between each transcript's exons, sorted, each with its genes. As in STAR, equal introns are merged
    /// only if they are adjacent in that order.
    pub fn introns(&self) -> Vec<(Intron, Vec<u32>)> {
        let gaps = self
            .exons
            .windows(2)
            .filter(|pair| pair[0].transcript == pair[1].transcript && pair[0].end + 1 < pair[1].start);
        let intron = |pair: &[PlacedExon]| {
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
            let names = &self.annotation.names;
            let id = line.gene.map_or(&b"MissingGeneID"[..], |id| names.text(id));
            let name = line.gene_name.map_or(id, |name| names.text(name));
            let kind = line.gene_type.map_or(&b"MissingGeneType"[..], |kind| names.text(kind));
            for (field, end) in [(id, b'\t'), (name, b'\t'), (kind, b'\n')] {
                put_name(&mut text, field);
                text.push(end);
            }
        }
        text
    }

    /// exonGeTrInfo.tab
    pub fn exon_gene_file(&self) -> Result<Vec<u8>> {
        let fields = |exon: &PlacedExon| (exon.start, exon.end, self.strand(exon) as u8, exon.gene, exon.transcript);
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
        let span = |exons: &[PlacedExon]| (exons[0].start, exons[exons.len() - 1].end);
        let mut transcripts: Vec<&[PlacedExon]> =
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
            put_name(&mut transcript_text, self.ids.text(last.transcript));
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
pub fn intron_file(introns: &[(Intron, Vec<u32>)], genome: &PaddedGenome, contigs: &Contigs) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (intron, genes) in introns {
        put_intron(&mut text, intron, genome.contig_at(intron.start), genome, contigs)?;
        let genes: Vec<String> = genes.iter().map(|gene| (gene + 1).to_string()).collect();
        writeln!(text, "\t{}", genes.join(","))?;
    }
    Ok(text)
}

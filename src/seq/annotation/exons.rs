//! The exons of an annotation, and the check that they are of a given reference.

use anyhow::{Result, bail, ensure};

use super::lines::Strand;
use super::names::NameTable;
use crate::seq::contigs::Contigs;
use crate::support::quote;

/// The feature and the attributes to look for.
#[derive(Clone, Debug)]
pub struct AnnotationTags {
    /// What the reference has before the annotation's contig names.
    pub contig_prefix: Option<String>,
    pub exon: String,
    /// Without these two, GTF's `transcript_id` and `gene_id` or GFF3's `Parent` group the exons.
    pub transcript: Option<String>,
    pub gene: Option<String>,
    /// Of the attributes in each list that a line has, the last counts.
    pub gene_name: Vec<String>,
    pub gene_type: Vec<String>,
}

impl AnnotationTags {
    pub fn transcript_tag(&self) -> &str {
        self.transcript.as_deref().unwrap_or("transcript_id")
    }

    pub fn gene_tag(&self) -> &str {
        self.gene.as_deref().unwrap_or("gene_id")
    }
}

/// An exon of one transcript.
#[derive(Clone, Copy)]
pub struct Exon {
    pub line: u64,
    /// Its number in `Annotation::contigs`.
    pub contig: u32,
    /// From 1, and inclusive.
    pub start: u32,
    pub end: u32,
    pub strand: Strand,
    /// These are numbers in `Annotation::names`. `read_annotation` gives every exon a transcript and a gene.
    pub transcript: Option<u32>,
    pub gene: Option<u32>,
    pub gene_name: Option<u32>,
    pub gene_type: Option<u32>,
}

#[derive(Default)]
pub struct Annotation {
    /// The file's name, for messages.
    pub name: String,
    /// In the file's order.
    pub exons: Vec<Exon>,
    pub contigs: NameTable,
    pub names: NameTable,
    /// The contigs that GFF3 calls circular. Their features may run past the end.
    pub circular_contigs: Vec<u32>,
}

impl Annotation {
    /// The number of a contig that the file calls `name`.
    pub fn contig_number(&mut self, name: &[u8], tags: &AnnotationTags) -> u32 {
        match &tags.contig_prefix {
            Some(prefix) => self.contigs.number(&[prefix.as_bytes(), name].concat()),
            None => self.contigs.number(name),
        }
    }

    pub fn bytes(&self) -> u64 {
        (self.exons.capacity() * size_of::<Exon>()) as u64 + self.contigs.bytes() + self.names.bytes()
    }

    pub fn require_exons(&self, tags: &AnnotationTags) -> Result<()> {
        ensure!(
            !self.exons.is_empty(),
            "{}: no line has {:?} in its third field; name the feature of its exons with --sjdbGTFfeatureExon",
            self.name,
            tags.exon
        );
        Ok(())
    }

    /// Refuses an annotation of another assembly, or with other names for the reference's contigs. It may have contigs
    /// that the reference lacks, since a reference is often only part of an assembly.
    pub fn check_against(&self, contigs: &Contigs) -> Result<()> {
        let numbers = self.contigs.among(contigs);
        for exon in &self.exons {
            let name = self.contigs.text(exon.contig);
            match numbers[exon.contig as usize].map(|number| contigs.get(number).length) {
                Some(length) if u64::from(exon.end) > length && !self.circular_contigs.contains(&exon.contig) => bail!(
                    "{}: line {}: the exon ends at {}, and {} has only {length} bases; give the annotation of this assembly, or remove the line",
                    self.name,
                    exon.line,
                    exon.end,
                    quote(name)
                ),
                _ => {}
            }
        }
        if let Some((number, spelling)) = self.contigs.spelt_otherwise(contigs) {
            bail!(
                "{}: line {}: the reference calls the contig {} {}, so its genes would be lost; give both the same names, or see --sjdbGTFchrPrefix",
                self.name,
                self.exons.iter().find(|exon| exon.contig == number).map_or(0, |exon| exon.line),
                quote(self.contigs.text(number)),
                quote(spelling)
            );
        }
        Ok(())
    }
}

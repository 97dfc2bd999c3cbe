//! Reads GTF and GFF3, which share eight fields. A GTF exon names its transcript and its gene. A GFF3 exon names its
//! parents, which may be defined anywhere in the file, and its gene is their ancestor.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::attributes::Attributes;
use super::exons::{Annotation, AnnotationTags, Exon};
use super::lines::{Strand, parse_span, read_lines};
use super::names::NameTable;
use crate::machine::Machine;
use crate::seq::lines::{LineParser, TextLine, split_words, unquoted};
use crate::support::quote;

/// The features that are never the parent of an exon. They are most of a GFF3 file's lines.
const LEAF_FEATURES: [&[u8]; 6] =
    [b"exon", b"CDS", b"five_prime_UTR", b"three_prime_UTR", b"start_codon", b"stop_codon"];
/// Ends a walk through parents that form a cycle.
const MOST_ANCESTORS: usize = 16;

/// What the attributes of a line say, as numbers in `Annotation::names`.
#[derive(Clone, Copy, Default)]
struct FeatureLabels {
    parent: Option<u32>,
    transcript: Option<u32>,
    gene: Option<u32>,
    gene_name: Option<u32>,
    gene_type: Option<u32>,
    /// GFF3's `Name` and Ensembl's `biotype`, which describe the feature itself. They are not kept for exons.
    own_name: Option<u32>,
    own_type: Option<u32>,
}

struct GffParser<'a> {
    tags: &'a AnnotationTags,
    annotation: Annotation,
    /// The GFF3 parent of each exon.
    parents: Vec<Option<u32>>,
    /// The features that may be parents, by their IDs.
    features: HashMap<u32, FeatureLabels>,
    previous_ends_in_semicolon: bool,
    /// The last line, if it has no line break.
    open_line: Option<u64>,
}

/// The first eight fields and the attributes. Where editing has turned the tabs into blanks, those separate the fields.
fn split_fields(line: &[u8]) -> ([&[u8]; 8], &[u8]) {
    let (fields, attributes) = if memchr::memchr_iter(b'\t', line).nth(6).is_some() {
        let mut parts = line.splitn(9, |&byte| byte == b'\t');
        (std::array::from_fn(|_| parts.next().unwrap_or_default()), parts.next().unwrap_or_default())
    } else {
        split_words(line)
    };
    (fields.map(unquoted), attributes)
}

fn labels(attributes: &Attributes, tags: &AnnotationTags, names: &mut NameTable) -> FeatureLabels {
    let mut last_of = |tags: &mut dyn DoubleEndedIterator<Item = &str>| {
        tags.rev().find_map(|tag| attributes.value(tag)).map(|value| names.number(&value))
    };
    FeatureLabels {
        // `Parent` is a list, and is followed in any case.
        transcript: last_of(&mut [tags.transcript_tag()].into_iter().filter(|&tag| tag != "Parent")),
        gene: last_of(&mut [tags.gene_tag()].into_iter()),
        gene_name: last_of(&mut tags.gene_name.iter().map(String::as_str)),
        gene_type: last_of(&mut tags.gene_type.iter().map(String::as_str)),
        ..FeatureLabels::default()
    }
}

impl GffParser<'_> {
    fn add_exon(&mut self, line: u64, fields: [&[u8]; 8], attributes: &Attributes) -> Result<()> {
        let [contig, _, _, start, end, _, strand, _] = fields;
        let [start, end] = parse_span([start, end])?;
        let strand = Strand::parse(strand)?;
        let contig = self.annotation.contig_number(contig, self.tags);
        let Annotation { names, exons, .. } = &mut self.annotation;
        let FeatureLabels { transcript, gene, gene_name, gene_type, .. } = labels(attributes, self.tags, names);
        let mut parents: Vec<_> = attributes.parents().map(|id| Some(names.number(&id))).collect();
        if parents.is_empty() {
            // A CDS or a gene that is asked for in place of exons may stand alone, and its parts then share its ID.
            let is_own_parent = self.tags.exon != "exon" && transcript.is_none();
            parents.push(attributes.value("ID").filter(|_| is_own_parent).map(|id| names.number(&id)));
        }
        // An exon that transcripts share cannot name them all in one attribute.
        let transcript = transcript.filter(|_| parents.len() == 1);
        let exon = Exon { line, contig, start, end, strand, transcript, gene, gene_name, gene_type };
        exons.extend(std::iter::repeat_n(exon, parents.len()));
        self.parents.extend(parents);
        Ok(())
    }

    fn add_feature(&mut self, contig: &[u8], attributes: &Attributes) {
        if attributes.value("Is_circular").is_some_and(|value| *value == *b"true") {
            let contig = self.annotation.contig_number(contig, self.tags);
            self.annotation.circular_contigs.push(contig);
        }
        let Some(id) = attributes.value("ID") else { return };
        let names = &mut self.annotation.names;
        let parent = attributes.parents().next().map(|id| names.number(&id));
        let [own_name, own_type] =
            ["Name", "biotype"].map(|tag| attributes.value(tag).map(|value| names.number(&value)));
        let labels = FeatureLabels { parent, own_name, own_type, ..labels(attributes, self.tags, names) };
        self.features.entry(names.number(&id)).or_insert(labels);
    }

    /// Gives each exon the labels that it lacks and that its ancestors have. Returns what groups each into a transcript.
    fn inherit_labels(&mut self) -> Result<Vec<Option<u32>>> {
        let GffParser { tags, annotation: Annotation { name, names, exons, .. }, features, .. } = self;
        let groups_by_parent = tags.transcript.as_deref().is_none_or(|tag| tag == "Parent");
        let mut groups = Vec::with_capacity(exons.len());
        for (exon, &parent) in exons.iter_mut().zip(&self.parents) {
            let ids = std::iter::successors(parent, |id| features.get(id)?.parent).take(MOST_ANCESTORS);
            let ancestors = ids.clone().filter_map(|id| features.get(&id));
            let inherited = |label: fn(&FeatureLabels) -> Option<u32>| ancestors.clone().find_map(label);
            let top = ancestors.clone().last().copied().unwrap_or_default();
            if let Some(id) = parent.filter(|id| !features.is_empty() && !features.contains_key(id)) {
                ensure!(
                    self.open_line != Some(exon.line),
                    "{name}: line {}: no feature has the ID {}, and the line has no line break; is the file cut short?",
                    exon.line,
                    quote(names.text(id))
                );
            }
            let parent = parent.filter(|_| groups_by_parent);
            let of_parent = ancestors.clone().next().and_then(|labels| labels.transcript);
            exon.transcript = exon.transcript.or(of_parent).or(parent);
            exon.gene = match tags.gene.as_deref() {
                None => exon.gene.or(inherited(|labels| labels.gene)).or(ids.last()),
                // Every line has these two, and only the gene's own ID stands for the gene.
                Some("ID" | "Parent") => ids.last(),
                Some(_) => exon.gene.or(inherited(|labels| labels.gene)),
            };
            exon.gene_name = exon.gene_name.or(inherited(|labels| labels.gene_name)).or(top.own_name);
            exon.gene_type = exon.gene_type.or(inherited(|labels| labels.gene_type)).or(top.own_type);
            groups.push(parent.or(exon.transcript));
        }
        Ok(groups)
    }

    /// Gives a gene to each exon that has none: that of its transcript, or else the transcript itself.
    fn complete_genes(&mut self) -> Result<()> {
        let Annotation { name, exons, .. } = &mut self.annotation;
        ensure!(
            exons.iter().any(|exon| exon.gene.is_some()),
            "{name}: no exon has the attribute {} or a Parent, so there would be no gene; give the whole file, or name the attribute with --sjdbGTFtagExonParentGene",
            self.tags.gene_tag()
        );
        let genes: HashMap<u32, u32> = exons.iter().filter_map(|exon| exon.transcript.zip(exon.gene)).collect();
        for exon in exons {
            exon.gene = exon.gene.or(exon.transcript.map(|id| genes.get(&id).copied().unwrap_or(id)));
        }
        Ok(())
    }

    /// Gives each transcript a name of its own. UCSC and NCBI repeat a name for the copies of a transcript on other
    /// contigs, and those get `_dup1`, `_dup2` and so on.
    fn name_transcripts(&mut self, groups: &[Option<u32>]) -> Result<()> {
        let Annotation { name, exons, names, .. } = &mut self.annotation;
        let mut exon_counts: HashMap<Option<u32>, u32> = HashMap::new();
        exons.iter().for_each(|exon| *exon_counts.entry(exon.gene).or_default() += 1);
        let mut transcripts = HashMap::new();
        let mut used = HashSet::new();
        let mut copies: HashMap<u32, u32> = HashMap::new();
        for (exon, group) in exons.iter_mut().zip(groups) {
            // The only exon of a gene, such as a spike-in, is its transcript.
            let Some(label) = exon.transcript.or(exon.gene.filter(|_| exon_counts[&exon.gene] == 1)) else {
                bail!(
                    "{name}: line {}: the exon has no attribute {}, so its junctions would be lost; give the whole file, or name the attribute with --sjdbGTFtagExonParentTranscript",
                    exon.line,
                    self.tags.transcript_tag()
                );
            };
            let unused_name = || {
                let mut unique = label;
                while !used.insert(unique) {
                    let copy = copies.entry(label).and_modify(|copy| *copy += 1).or_insert(1);
                    unique = names.number(&[names.text(label), format!("_dup{copy}").as_bytes()].concat());
                }
                unique
            };
            let key = (exon.contig, group.ok_or(label));
            exon.transcript = Some(*transcripts.entry(key).or_insert_with(unused_name));
        }
        // Genes of one exon each, as bacteria have, rightly give no junction.
        let genes_of_several = exon_counts.values().filter(|&&count| count > 1).count();
        ensure!(
            transcripts.len() < exons.len() || 2 * genes_of_several <= exon_counts.len(),
            "{name}: most genes have several exons but no two exons have one {}, so there would be no junction; name the attribute of their transcript with --sjdbGTFtagExonParentTranscript",
            self.tags.transcript_tag()
        );
        Ok(())
    }

    fn finish(mut self) -> Result<Annotation> {
        self.annotation.require_exons(self.tags)?;
        let groups = self.inherit_labels()?;
        self.complete_genes()?;
        self.name_transcripts(&groups)?;
        Ok(self.annotation)
    }
}

impl LineParser for GffParser<'_> {
    fn parse(&mut self, line: &TextLine) -> Result<()> {
        let (fields, attributes) = split_fields(line.text);
        let [contig, _, feature, start, .., frame] = fields;
        ensure!(
            !frame.is_empty() && memchr::memchr2_iter(b',', b';', contig).nth(6).is_none(),
            "it has too few fields; GTF and GFF3 have nine, with tabs between them. Is the file cut short, or of another kind?"
        );
        let ends_in_semicolon = line.text.ends_with(b";");
        if !line.has_line_break {
            self.open_line = Some(line.number);
            ensure!(
                ends_in_semicolon || line.text.ends_with(b"\"") || !self.previous_ends_in_semicolon,
                "it ends without the semicolon that the line before it has, and without a line break; is the file cut short?"
            );
            Attributes::parse(attributes)?;
        }
        self.previous_ends_in_semicolon = ends_in_semicolon;
        let exon = self.tags.exon.as_bytes();
        if feature.eq_ignore_ascii_case(exon) {
            return self.add_exon(line.number, fields, &Attributes::parse(attributes)?);
        }
        ensure!(start != exon, "its feature is in the fourth field; put tabs between the fields, and nowhere else");
        if !LEAF_FEATURES.contains(&feature) && attributes.windows(3).any(|tag| tag == b"ID=") {
            self.add_feature(contig, &Attributes::parse(attributes)?);
        }
        Ok(())
    }

    /// The maps of `finish` take no more than the exons do.
    fn bytes(&self) -> u64 {
        let features = self.features.capacity() * size_of::<(u32, FeatureLabels)>();
        let parents = 2 * self.parents.capacity() * size_of::<Option<u32>>();
        self.annotation.bytes() + (features + parents + size_of_val(&self.annotation.exons[..])) as u64
    }
}

/// Reads the exons of a GTF or a GFF3 file, and refuses one whose transcripts or genes cannot be told.
pub fn read_annotation(path: &Path, tags: &AnnotationTags, machine: &Machine) -> Result<Annotation> {
    let mut parser = GffParser {
        tags,
        annotation: Annotation::default(),
        parents: Vec::new(),
        features: HashMap::new(),
        previous_ends_in_semicolon: false,
        open_line: None,
    };
    parser.annotation.name = read_lines(path, machine, &mut parser)?;
    parser.finish()
}

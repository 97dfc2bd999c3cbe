//! The texts and the files of a Bowtie, a Bowtie 2 or a HISAT2 index.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::fragments::{self, Fragments, UngappedFragment, put_tables};
use super::graph::{self, GraphInput, GraphWriter, Placing};
use super::layout::{BYTE_ORDER, BowtieVariant, EbwtShape};
use super::local::{self, LocalIndexes};
use super::writer::{SampleWriter, SideWriter, write_bases, write_lookup};
use crate::formats::format::{FormatBuild, PreparedSort, SortText, SortWork, TextKind, TextPlan};
use crate::formats::kmers;
use crate::formats::settings::{BowtieSettings, IndexSettings, Quirks};
use crate::seq::encode;
use crate::seq::reference::Reference;
use crate::sufsort::Rows;
use crate::sufsort::graph::Backbone;
use crate::support::figures::Stage;
use crate::support::lock;
use crate::support::monitor::Monitor;
use crate::support::quote;
use crate::support::staging::Staging;

/// The builders' wrappers choose a large index for FASTA files of more bytes than this.
const MOST_SMALL_BYTES: u64 = (1 << 32) - 200;

/// The genome that is indexed: the reference, or one of Bismark's conversions of it.
pub struct IndexedGenome {
    /// The start of its files' names.
    pub stem: &'static str,
    /// The names of its forward and its reversed text.
    pub texts: [&'static str; 2],
    pub name_suffix: Option<&'static str>,
    /// Converts a word of the reference's bases into the symbols that are sorted.
    pub convert: fn(u64) -> u64,
}

pub struct BowtieBuild {
    settings: BowtieSettings,
    quirks: Quirks,
    source: &'static IndexedGenome,
    shape: EbwtShape,
    fragments: Fragments,
    /// Where the first side starts in a .1 file.
    sides_offset: u64,
    local: Option<LocalIndexes>,
    /// HISAT2's variants and junctions, if any table of them is given.
    pub(super) graph: Option<GraphInput>,
}

impl BowtieBuild {
    pub fn new(builder: BowtieVariant, settings: &IndexSettings, source: &'static IndexedGenome) -> Self {
        let IndexSettings { bowtie: settings, quirks, .. } = *settings;
        let shape = EbwtShape {
            builder,
            word: 4,
            offrate: builder.offrate(&settings),
            lookup_bases: settings.lookup_bases,
            length: 0,
            has_wide_sides: false,
        };
        BowtieBuild {
            settings,
            quirks,
            source,
            shape,
            fragments: Fragments::default(),
            sides_offset: 0,
            local: None,
            graph: None,
        }
    }

    fn name(&self, part: &str) -> String {
        let size = if self.shape.word == 8 { "l" } else { "" };
        format!("{}{part}.{}{size}", self.source.stem, self.shape.builder.ending())
    }

    /// The name of each text to sort, with the infix of its files: none for the forward text and `rev.` for the
    /// reversed.
    fn directions(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let [forward, reversed] = self.source.texts;
        let reversed = match self.shape.builder {
            BowtieVariant::Bowtie => Some("fragments, each reverse complemented"),
            BowtieVariant::Bowtie2 => Some(reversed),
            BowtieVariant::Hisat2 => None,
        };
        [(forward, "")].into_iter().chain(reversed.map(|text| (text, "rev.")))
    }

    /// The header and the tables of a .1 file, which come before its first side.
    fn head(&self, direction: &str) -> Vec<u8> {
        let BowtieBuild { shape, fragments, .. } = self;
        let is_mirrored = !direction.is_empty() && shape.builder == BowtieVariant::Bowtie2;
        let mut bytes = Vec::new();
        shape.put_header(&mut bytes, if is_mirrored { -5 } else { -1 });
        let list = fragments.list.iter().copied();
        let mirror = |own: UngappedFragment| UngappedFragment { start: shape.length - own.start - own.length, ..own };
        match is_mirrored {
            false => put_tables(shape, &mut bytes, &fragments.lengths, list),
            true => put_tables(shape, &mut bytes, &fragments.lengths, list.rev().map(mirror)),
        }
        bytes
    }

    fn warn_of_quirks(&self, reference: &Reference, monitor: &Monitor) {
        if let Some(letter) = self.fragments.left_out {
            monitor.warn(format_args!(
                "Bowtie and HISAT2 give the letter {} no position, so later ones are shifted; `bwtsw-gpu build` does not shift them",
                char::from(letter)
            ));
        }
        if let Some(number) = self.fragments.joined {
            monitor.warn(format_args!(
                "the header of the empty contig {} becomes part of the next one's name, as in Bowtie; remove empty contigs",
                quote(reference.contigs.get(number).name())
            ));
        }
        if self.quirks == Quirks::Kept && reference.contigs.iter().any(|contig| contig.title.starts_with(b" ")) {
            monitor.warn("a blank after '>' leaves the contig without a name, as with the real builder; remove it");
        }
        if let [first, others @ ..] = &self.fragments.without_bases[..] {
            let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
            monitor.warn(format_args!(
                "contig {}{more} has no A, C, G or T, so no read can align to it; Bowtie and HISAT2 leave it out of the SAM header",
                quote(reference.contigs.get(*first).name())
            ));
        }
    }

    /// Claims the files and writes the small ones. `fasta_bytes` is the size by which the real builder chooses a large
    /// index.
    pub fn stage_for(&mut self, reference: &Reference, fasta_bytes: u64, files: &mut Staging) -> Result<()> {
        let builder = self.shape.builder;
        self.fragments = Fragments::new(reference, builder, self.source.name_suffix, self.quirks);
        let length = self.fragments.bases();
        ensure!(length > 0, "the reference has no A, C, G or T, so there is nothing to index; check the file");
        self.warn_of_quirks(reference, files.monitor);
        let is_large = self.settings.is_large || fasta_bytes.max(length) > MOST_SMALL_BYTES;
        self.shape = EbwtShape {
            word: if is_large { 8 } else { 4 },
            length,
            has_wide_sides: self.graph.is_some(),
            ..self.shape
        };
        let shape = self.shape;
        // The sizes of a graph's files are known only once it is built.
        let (rows, added) = match &self.graph {
            Some(graph) => (length + graph.added_rows(length), Some(graph.table_file_bytes(&shape))),
            None => (length + 1, None),
        };
        let mut claim = |name: String, size| match added {
            Some(_) => files.claim_about(&name, size).map(drop),
            None => files.claim(&name, size).map(drop),
        };
        for (_, direction) in self.directions() {
            self.sides_offset = self.head(direction).len() as u64;
            let body = if added.is_some() { graph::estimated_body_bytes(&shape, rows) } else { shape.body_bytes() };
            claim(
                self.name(&format!("{direction}1")),
                self.sides_offset + body + self.fragments.names.len() as u64 + 1,
            )?;
            let samples = EbwtShape { length: rows - 1, ..shape }.sample_bytes();
            claim(self.name(&format!("{direction}2")), BYTE_ORDER.len() as u64 + samples)?;
        }
        if builder == BowtieVariant::Hisat2 {
            let BowtieSettings { local_offrate, local_lookup_bases, .. } = self.settings;
            let local = LocalIndexes::new(&self.fragments, shape, local_offrate, local_lookup_bases);
            let [records, names] = added.unwrap_or_default();
            let tables =
                [shape.words(2) + records, shape.words(1) + names].map(|bytes| BYTE_ORDER.len() as u64 + bytes);
            for (part, size) in ["5", "6", "7", "8"].into_iter().zip(local.file_bytes().into_iter().chain(tables)) {
                claim(self.name(part), size)?;
            }
            self.local = Some(local);
        }
        files.write(&self.name("3"), &self.fragments.record_file(&shape))?;
        files.claim(&self.name("4"), length.div_ceil(4)).map(drop)
    }

    /// The work for the .1 and the .2 file of an index without a graph.
    fn linear_work<'a>(&'a self, sort: &PreparedSort<'a>, direction: &str) -> Result<SortWork<'a>> {
        let BowtieBuild { shape, sides_offset, .. } = *self;
        let [index, samples] = ["1", "2"].map(|part| sort.files.file(&self.name(&format!("{direction}{part}"))));
        let (text, monitor) = (sort.dna(), sort.files.monitor);
        index.write_at(0, &self.head(direction))?;
        index.write_at(sides_offset + shape.body_bytes(), &[&self.fragments.names[..], &[0]].concat())?;
        Ok(SortWork::default()
            .with_writer(SideWriter::new(index, shape, sides_offset, text))
            .with_writer(SampleWriter { file: samples, shape, sorted_interval: sort.interval })
            .with_job(move || monitor.time(Stage::LookupTable, || write_lookup(index, &shape, sides_offset, text))))
    }

    fn hisat2_work<'a>(&'a self, sort: &PreparedSort<'a>, local: &'a LocalIndexes) -> Result<SortWork<'a>> {
        let BowtieBuild { ref fragments, quirks, shape, .. } = *self;
        let monitor = sort.files.monitor;
        let file = |part| sort.files.file(&self.name(part));
        let text = Backbone { complemented: sort.dna().words(), start: 0, length: shape.length };
        let placing = Placing { contigs: &sort.reference.contigs, fragments, text, quirks, monitor };
        let tables = self.graph.as_ref().map(GraphInput::take_tables).unwrap_or_default();
        let alternatives = monitor.time(Stage::ReadAnnotations, || graph::place(&tables, placing))?;
        let graph = self
            .graph
            .as_ref()
            .filter(|_| !alternatives.list.is_empty() || quirks == Quirks::Mended && tables.records() > 0);
        let made = Arc::default();
        let work = match graph {
            Some(graph) => SortWork::default().with_writer(GraphWriter::new(
                graph,
                Arc::clone(&made),
                placing,
                shape,
                ["1", "2"].map(file),
                sort,
            )?),
            None => self.linear_work(sort, "")?,
        };
        let [windows, lists] = [["5", "6"], ["7", "8"]].map(|parts| parts.map(file));
        // Making the whole graph and writing the lists take one core each, so the local indexes get the others.
        Ok(work.with_job(move || {
            let alternatives = &alternatives;
            let make = |graph: &GraphInput| graph::whole_graph(alternatives, placing, graph.builder_threads);
            let whole = || monitor.time(Stage::MakeGraph, || graph.map(make).transpose());
            let listed = move || alternatives.write(&tables, &shape, lists);
            let local = || monitor.time(Stage::LocalIndexesOnCpu, || local.write(alternatives, placing, windows));
            let (whole, (listed, local)) = rayon::join(whole, || rayon::join(listed, local));
            *lock(&made) = whole?;
            listed.and(local)
        }))
    }
}

impl FormatBuild for BowtieBuild {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        let interval = 1 << self.shape.offrate;
        let interval = if self.graph.is_some() { graph::SAMPLING_INTERVAL.min(interval) } else { interval };
        let text = |(name, _)| TextPlan {
            name,
            alphabet: TextKind::Dna,
            symbols: reference.length,
            is_in_reference: false,
            interval,
        };
        self.directions().map(text).collect()
    }

    fn bytes(&self, reference: &Reference) -> u64 {
        let counts = &reference.counts;
        let windows = local::WINDOW_BYTES * (counts.contigs + reference.length / local::STRIDE);
        let local = windows
            + rayon::current_num_threads() as u64
                * local::thread_bytes(self.shape, self.settings.local_offrate, self.settings.local_lookup_bases);
        let is_uracil_a_base = self.quirks == Quirks::Mended && self.source.name_suffix.is_none();
        let holes = counts.holes - if is_uracil_a_base { counts.uracil_runs } else { 0 };
        // The names are in a list that may be half empty, and are copied once to be written.
        3 * counts.title_bytes
            + fragments::BYTES_EACH * (counts.contigs + holes)
            + kmers::counting_bytes(self.shape.lookup_bases)
            + if self.shape.builder == BowtieVariant::Hisat2 { local } else { 0 }
            + self.graph.as_ref().map_or(0, |graph| graph.least_bytes(reference.length, &self.shape))
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        // Only Bowtie 2's wrapper looks inside a compressed file.
        let is_inflated = self.shape.builder == BowtieVariant::Bowtie2;
        self.stage_for(reference, if is_inflated { reference.text_bytes } else { reference.source.size }, files)
    }

    fn make(&self, name: &str, reference: &mut Reference) -> Result<SortText> {
        let IndexedGenome { texts, convert, .. } = *self.source;
        if reference.counts.uracil_runs > 0 {
            // U is indexed as T. The other holes are gaps, so their filling is never read.
            reference.fill_holes("T", || encode(b'T').into());
        }
        let pieces = if name == texts[0] {
            self.fragments.forward(convert)
        } else {
            self.fragments.reversed(self.shape.builder, convert)
        };
        Ok(SortText::Dna(reference.text.gather(&pieces)?, Rows { first: self.shape.first_sorted_row(), ..Rows::ALL }))
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        let (_, direction) = self.directions().find(|own| own.0 == sort.name).expect("the text is its own");
        let work = match &self.local {
            Some(local) => self.hisat2_work(sort, local)?,
            None => self.linear_work(sort, direction)?,
        };
        let (bases, text, monitor) = (sort.files.file(&self.name("4")), sort.dna(), sort.files.monitor);
        let write = move || monitor.time(Stage::WritePac, || write_bases(bases, text));
        Ok(if direction.is_empty() { work.with_job(write) } else { work })
    }
}

//! The texts and the files of a Bowtie, a Bowtie 2 or a HISAT2 index.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Result, ensure};

use super::fragments::{self, Fragments, UngappedFragment, put_tables};
use super::layout::{BYTE_ORDER, BowtieVariant, EbwtShape};
use super::local::{self, LocalIndexes};
use super::lookup;
use super::writer::{SampleWriter, SideWriter, write_bases, write_lookup};
use crate::formats::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, SortText, SortWork, TextKind, TextPlan,
};
use crate::formats::settings::{BowtieSettings, IndexSettings, MENDED_BIT, Quirks};
use crate::machine::Machine;
use crate::seq::encode;
use crate::seq::reference::Reference;
use crate::sufsort::Rows;
use crate::support::figures::Stage;
use crate::support::monitor::Monitor;
use crate::support::paths::Place;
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

static REFERENCE: IndexedGenome = IndexedGenome {
    stem: "",
    texts: ["fragments, complemented", "fragments, reverse complemented"],
    name_suffix: None,
    convert: |word| !word,
};

impl BowtieVariant {
    /// The extension of a small index's files. A large index appends `l` to it.
    fn ending(self) -> &'static str {
        match self {
            BowtieVariant::Bowtie => "ebwt",
            BowtieVariant::Bowtie2 => "bt2",
            BowtieVariant::Hisat2 => "ht2",
        }
    }

    fn offrate(self, settings: &BowtieSettings) -> u32 {
        settings.offrate.unwrap_or(if self == BowtieVariant::Bowtie { 5 } else { 4 })
    }

    /// The contigs' lengths in the .1 file that the aligner would load. `stem` is what its name starts with.
    pub fn stored_lengths(self, place: &Place, stem: &str) -> Option<Vec<u64>> {
        let open =
            |(size, word)| Some((File::open(place.file(&format!("{stem}1.{}{size}", self.ending()))).ok()?, word));
        let (file, word) = [("", 4), ("l", 8)].into_iter().find_map(open)?;
        let mut header = Vec::new();
        EbwtShape { builder: self, word, offrate: 0, lookup_bases: 0, length: 0 }.put_header(&mut header, 0);
        let mut file = BufReader::new(file);
        file.read_exact(&mut header).ok()?;
        let mut next_word = || {
            let mut bytes = [0; 8];
            file.read_exact(&mut bytes[..word]).ok().map(|()| u64::from_le_bytes(bytes))
        };
        (0..next_word()?).map(|_| next_word()).collect()
    }
}

impl IndexFormat for BowtieVariant {
    fn description(&self) -> &'static FormatDescription {
        match self {
            BowtieVariant::Bowtie => &FormatDescription { name: "bowtie", summary: "For Bowtie 1", readers: "Bowtie" },
            BowtieVariant::Bowtie2 => {
                &FormatDescription { name: "bowtie2", summary: "For Bowtie 2", readers: "Bowtie 2" }
            }
            BowtieVariant::Hisat2 => &FormatDescription {
                name: "hisat2",
                summary: "For HISAT2, without variants or splice sites",
                readers: "HISAT2",
            },
        }
    }

    fn names(&self) -> Vec<String> {
        let others = if *self == BowtieVariant::Hisat2 { &["5", "6", "7", "8"][..] } else { &["rev.1", "rev.2"] };
        let parts = ["1", "2", "3", "4"].iter().chain(others);
        parts.flat_map(|part| ["", "l"].map(|size| format!("{part}.{}{size}", self.ending()))).collect()
    }

    fn is_key(&self, name: &str) -> bool {
        name.starts_with("1.")
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        let BowtieSettings { lookup_bases, local_offrate, local_lookup_bases, is_large, .. } = settings.bowtie;
        let local = if *self == BowtieVariant::Hisat2 { [local_offrate, local_lookup_bases] } else { [0; 2] };
        let values = [self.offrate(&settings.bowtie), lookup_bases, local[0], local[1], is_large.into()];
        let mended = if settings.quirks == Quirks::Mended { MENDED_BIT } else { 0 };
        Some(values.into_iter().fold(0, |all, value| all << 8 | u64::from(value)) | mended)
    }

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        self.stored_lengths(place, "")
    }

    fn begin(&self, settings: &IndexSettings, _: &Machine) -> Result<Box<dyn FormatBuild>> {
        Ok(Box::new(BowtieBuild::new(*self, settings, &REFERENCE)))
    }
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
        };
        BowtieBuild { settings, quirks, source, shape, fragments: Fragments::default(), sides_offset: 0, local: None }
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
        self.shape = EbwtShape { word: if is_large { 8 } else { 4 }, length, ..self.shape };
        let shape = self.shape;
        for (_, direction) in self.directions() {
            let head = self.head(direction);
            self.sides_offset = head.len() as u64;
            let names_offset = self.sides_offset + shape.body_bytes();
            let names = [&self.fragments.names[..], &[0]].concat();
            let file = files.claim(&self.name(&format!("{direction}1")), names_offset + names.len() as u64)?;
            file.write_at(0, &head)?;
            file.write_at(names_offset, &names)?;
            files.claim(&self.name(&format!("{direction}2")), BYTE_ORDER.len() as u64 + shape.sample_bytes())?;
        }
        files.write(&self.name("3"), &self.fragments.record_file(&shape))?;
        files.claim(&self.name("4"), length.div_ceil(4))?;
        if builder == BowtieVariant::Hisat2 {
            let local = LocalIndexes::new(
                &self.fragments,
                shape,
                self.settings.local_offrate,
                self.settings.local_lookup_bases,
            );
            files.claim(&self.name("5"), local.file_bytes[0])?;
            files.claim(&self.name("6"), local.file_bytes[1])?;
            // The .7 and the .8 file list variants and their names, of which there are none.
            files.write(&self.name("7"), &[&BYTE_ORDER[..], &vec![0; 2 * shape.word]].concat())?;
            files.write(&self.name("8"), &[&BYTE_ORDER[..], &vec![0; shape.word]].concat())?;
            self.local = Some(local);
        }
        Ok(())
    }
}

impl FormatBuild for BowtieBuild {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        let interval = 1 << self.shape.offrate;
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
            + lookup::counting_bytes(self.shape.lookup_bases)
            + if self.shape.builder == BowtieVariant::Hisat2 { local } else { 0 }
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
        let BowtieBuild { shape, sides_offset, .. } = *self;
        let files = sort.files;
        let monitor = files.monitor;
        let text = sort.dna();
        let file = move |part: &str| files.file(&self.name(&format!("{direction}{part}")));
        let mut work = SortWork::default()
            .with_writer(SideWriter::new(file("1"), shape, sides_offset, text))
            .with_writer(SampleWriter { file: file("2"), shape, sorted_interval: sort.interval })
            .with_job(move || monitor.time(Stage::LookupTable, || write_lookup(file("1"), &shape, sides_offset, text)));
        if direction.is_empty() {
            work = work.with_job(move || monitor.time(Stage::WritePac, || write_bases(file("4"), text)));
        }
        if let Some(local) = &self.local {
            let write = move || local.write(&self.fragments, text.words(), [file("5"), file("6")]);
            work = work.with_job(move || monitor.time(Stage::LocalIndexesOnCpu, write));
        }
        Ok(work)
    }
}

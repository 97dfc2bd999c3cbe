//! The names of the three builders' files, and what decides whether an index of theirs is up to date.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::Result;

use super::build::{BowtieBuild, IndexedGenome};
use super::graph::GraphInput;
use super::layout::{BowtieVariant, EbwtShape};
use crate::formats::format::{FormatBuild, FormatDescription, IndexFormat, ReferenceFormat};
use crate::formats::settings::{BowtieSettings, IndexSettings, MENDED_BIT, Quirks};
use crate::machine::Machine;
use crate::support::digest::Digest;
use crate::support::paths::Place;

static REFERENCE: IndexedGenome = IndexedGenome {
    stem: "",
    texts: ["fragments, complemented", "fragments, reverse complemented"],
    name_suffix: None,
    convert: |word| !word,
};

impl BowtieVariant {
    /// The contigs' lengths in the .1 file that the aligner would load. `stem` is what its name starts with.
    pub fn stored_lengths(self, place: &Place, stem: &str) -> Option<Vec<u64>> {
        let open =
            |(size, word)| Some((File::open(place.file(&format!("{stem}1.{}{size}", self.ending()))).ok()?, word));
        let (file, word) = [("", 4), ("l", 8)].into_iter().find_map(open)?;
        let mut header = Vec::new();
        EbwtShape { builder: self, word, offrate: 0, lookup_bases: 0, length: 0, has_wide_sides: false }
            .put_header(&mut header, 0);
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
                summary: "For HISAT2, with any splice sites and variants",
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
        let flags = values.into_iter().fold(0, |all, value| all << 8 | u64::from(value)) | mended;
        let graph = &settings.graph;
        if *self != BowtieVariant::Hisat2 || graph.files().next().is_none() {
            return Some(flags);
        }
        let digests: Vec<Digest> = graph.files().map(|path| Digest::of_file(path)).collect::<Option<_>>()?;
        let tags = graph.gtf.as_ref().map(|_| &settings.star.tags);
        Some(Digest::of(format!("{flags} {graph:?} {tags:?} {digests:?}").as_bytes()).fingerprint())
    }

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        self.stored_lengths(place, "")
    }
}

impl ReferenceFormat for BowtieVariant {
    fn begin(&self, settings: &IndexSettings, machine: &Machine) -> Result<Box<dyn FormatBuild>> {
        let mut build = BowtieBuild::new(*self, settings, &REFERENCE);
        if *self == BowtieVariant::Hisat2 {
            build.graph = GraphInput::read(settings, machine)?;
        }
        Ok(Box::new(build))
    }
}

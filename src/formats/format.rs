//! What a format tells the builder: its files, the texts to sort, and how sorted rows become bytes.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::rows::RowWriter;
use super::settings::IndexSettings;
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::seq::reference::{ParseOptions, Reference};
use crate::seq::string_set::StringSet;
use crate::sufsort::Rows;
use crate::support::paths::Place;
use crate::support::staging::Staging;

pub struct FormatDescription {
    /// As `--format` takes it.
    pub name: &'static str,
    /// For the help, and for the log of a build.
    pub summary: &'static str,
    pub readers: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Dna,
    /// DNA and then its reverse complement.
    BothStrands,
    StringSet,
}

/// A text whose suffixes a format needs sorted. Its sizes are upper bounds, which the reference's census gives.
#[derive(Clone, Copy)]
pub struct TextPlan {
    /// Texts of one name are the same, and share a sort.
    pub name: &'static str,
    pub alphabet: TextKind,
    pub symbols: u64,
    /// Whether it takes the place of the reference's own bases.
    pub is_in_reference: bool,
    /// The rows whose positions are needed are those that this power of two divides.
    pub interval: u64,
}

/// A text that has been made.
pub enum SortText {
    InReference,
    Dna(PackedDna, Rows),
    Set(StringSet, Rows),
}

/// A sort that is about to start.
pub struct PreparedSort<'a> {
    pub name: &'static str,
    pub symbols: &'a SortText,
    /// Its blocks have the position of every `interval`-th row.
    pub interval: u64,
    pub reference: &'a Reference,
    pub files: &'a Staging<'a>,
}

impl<'a> PreparedSort<'a> {
    /// The text, unless it is a set.
    pub fn dna(&self) -> &'a PackedDna {
        if let SortText::Dna(text, _) = self.symbols { text } else { &self.reference.text }
    }
}

/// What goes on during a sort, each on a thread of its own.
#[derive(Default)]
pub struct SortWork<'a> {
    pub writers: Vec<Box<dyn RowWriter + 'a>>,
    /// These write what needs no sorted rows.
    pub jobs: Vec<Box<dyn FnOnce() -> Result<()> + Send + 'a>>,
}

impl<'a> SortWork<'a> {
    pub fn with_writer(mut self, writer: impl RowWriter + 'a) -> Self {
        self.writers.push(Box::new(writer));
        self
    }

    pub fn with_job(mut self, job: impl FnOnce() -> Result<()> + Send + 'a) -> Self {
        self.jobs.push(Box::new(job));
        self
    }
}

pub trait IndexFormat: Sync {
    fn description(&self) -> &'static FormatDescription;

    /// Every file that it may have. A build removes those that it does not write.
    fn names(&self) -> Vec<String>;

    /// Whether `name` is one of the files without which no tool takes the others for an index.
    fn is_key(&self, name: &str) -> bool {
        self.names()[0] == name
    }

    /// Whether its index is wrong if another format's build of the same reference changes the file `name`, which they
    /// share. Such a file must be complete once it is staged.
    fn reads_shared(&self, _name: &str) -> bool {
        true
    }

    /// Where it goes, from `-p` or else from the path of the FASTA file.
    fn place(&self, prefix: Option<&Path>, reference: &Path) -> Place {
        Place::Prefix(prefix.unwrap_or(reference).into())
    }

    /// Whether `place` holds this format, whoever built it.
    fn is_on(&self, place: &Place) -> bool {
        self.names().iter().any(|name| self.is_key(name) && place.file(name).exists())
    }

    /// Another prefix that its readers prefer to `prefix`, if that holds an index.
    fn preferred_prefix(&self, _prefix: &Path) -> Option<PathBuf> {
        None
    }

    /// The lengths of the contigs of the index on `place`, whoever built it, if its files tell them.
    fn contig_lengths(&self, _place: &Place) -> Option<Vec<u64>> {
        None
    }

    /// Stands for all but the reference that decides its bytes, unless some of that cannot be read twice.
    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64>;

    /// Asks for what it needs of the FASTA file beside the bases, and sets its limit.
    fn adjust(&self, _options: &mut ParseOptions) {}

    /// Reads whatever other files the settings name.
    fn begin(&self, settings: &IndexSettings, machine: &Machine) -> Result<Box<dyn FormatBuild>>;
}

/// One format's part in one build.
pub trait FormatBuild: Sync {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan>;

    /// The most host memory that it takes beside its texts and the blocks in flight, by the reference's census.
    fn bytes(&self, _reference: &Reference) -> u64 {
        0
    }

    /// Claims all its files, and writes the small ones.
    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()>;

    /// Makes one of its texts.
    fn make(&self, name: &str, reference: &mut Reference) -> Result<SortText>;

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>>;
}

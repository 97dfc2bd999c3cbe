//! What a format tells the builder: its files, the texts to sort, and how sorted rows become bytes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::feeding::SideJob;
use super::rows::RowWriter;
use super::settings::IndexSettings;
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::seq::reference::{ParseOptions, Reference};
use crate::seq::string_set::StringSet;
use crate::sufsort::Rows;
use crate::support::digest::Digest;
use crate::support::paths::Place;
use crate::support::staging::Staging;

pub struct FormatDescription {
    /// The value of `--format`.
    pub name: &'static str,
    /// The help of `--format`, and the programs that the log names as the index's readers.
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

/// A text whose suffixes a format needs sorted. Its length is an upper bound from the reference's counts, since it is
/// planned before it is made.
#[derive(Clone, Copy)]
pub struct TextPlan {
    /// Texts with the same name are identical, and share one sort.
    pub name: &'static str,
    pub alphabet: TextKind,
    pub symbols: u64,
    /// Whether it is made in the reference's own buffer, and so needs no other.
    pub is_in_reference: bool,
    /// The format needs the position of every row that is a multiple of this power of two.
    pub interval: u64,
}

/// A text that is ready to be sorted.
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
    /// The host memory that no part has asked for. A writer may use it as it finishes.
    pub spare_bytes: u64,
}

impl<'a> PreparedSort<'a> {
    /// The text as packed DNA. It must not be called for a string set.
    pub fn dna(&self) -> &'a PackedDna {
        if let SortText::Dna(text, _) = self.symbols { text } else { &self.reference.text }
    }
}

/// The work that runs beside a sort, each item on a thread of its own.
#[derive(Default)]
pub struct SortWork<'a> {
    pub writers: Vec<Box<dyn RowWriter + 'a>>,
    /// These write the files that need no sorted rows.
    pub jobs: Vec<SideJob<'a>>,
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

    /// The name of every file that the format may have. A build removes those that it does not write.
    fn names(&self) -> Vec<String>;

    /// Whether `name` is a key file. Readers refuse an index that lacks one, so a build removes these first and writes
    /// them last.
    fn is_key(&self, name: &str) -> bool {
        self.names()[0] == name
    }

    /// Whether its index is wrong if another format's build of the same reference changes the file `name`, which they
    /// share. Such a file must be complete once it is staged.
    fn reads_shared(&self, _name: &str) -> bool {
        true
    }

    /// Where the index goes: to the `prefix` of `-p`, or else to a place derived from the FASTA file's path.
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

    /// A number that changes with any setting or annotation that changes the index's bytes. It is `None` if an input is
    /// a pipe.
    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64>;
}

/// An aligner's index of one genome. Several of these are built from one reading of it, and share their sorts.
pub trait ReferenceFormat: IndexFormat {
    /// Adjusts how the FASTA file is parsed: what is recorded beside the bases, and the most bases allowed.
    fn adjust(&self, _options: &mut ParseOptions) {}

    /// Starts a build, and reads any other input that the settings name.
    fn begin(&self, settings: &IndexSettings, machine: &Machine) -> Result<Box<dyn FormatBuild>>;
}

/// The state of one format during one build.
pub trait FormatBuild: Sync {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan>;

    /// The most host memory that it needs beside its texts and the blocks in flight, from the reference's counts.
    fn bytes(&self, _reference: &Reference) -> u64 {
        0
    }

    /// Claims all its files, and writes the small ones.
    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()>;

    /// Makes the text that `texts` planned under `name`.
    fn make(&self, name: &str, reference: &mut Reference) -> Result<SortText>;

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>>;
}

/// A classifier's index of many genomes or proteins. Each such format makes a text of its own, so it is built alone.
pub trait DatabaseFormat: IndexFormat {
    /// Reads the sources and any other input that the settings name, and refuses a budget that is too small to go on.
    fn read(&self, settings: &IndexSettings, machine: &Arc<Machine>) -> Result<Box<dyn DatabaseBuild>>;

    /// What the files on `place` say that they hold, whoever built them.
    fn size(&self, place: &Place) -> Option<DatabaseSize>;
}

#[derive(Clone, Copy, serde::Serialize)]
pub struct DatabaseSize {
    /// Bases or residues.
    pub letters: u64,
    pub sequences: u64,
}

/// A database that has been read.
pub trait DatabaseBuild {
    /// The digest of the sources, as they are stored.
    fn source(&self) -> Digest;

    /// Claims all its files, so that a full disk shows before the sort.
    fn claim(&self, files: &mut Staging) -> Result<()>;

    fn write(self: Box<Self>, machine: &Machine, files: &Staging) -> Result<()>;
}

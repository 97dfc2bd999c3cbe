//! What a format tells the builder: its files, the texts to sort, and how sorted rows become bytes.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::rows::RowWriter;
use crate::seq::packed::PackedDna;
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::paths::with_suffix;
use crate::support::staging::Staging;

pub struct Description {
    /// As `--format` takes it.
    pub name: &'static str,
    /// For the help, and for the log of a build.
    pub summary: &'static str,
    pub readers: &'static str,
    /// Its files. Without the first, no tool takes the others for an index.
    pub extensions: &'static [&'static str],
}

/// The flags that change a format's bytes.
#[derive(Clone, Copy)]
pub struct Settings {
    /// The sampling interval of .sa files.
    pub sa_interval: u64,
}

/// A text whose suffixes a format needs sorted.
#[derive(Clone, Copy)]
pub struct Text {
    /// Texts of one name are the same, and share a sort.
    pub name: &'static str,
    pub symbols: u64,
    /// The host memory of the reference's bases and the text together.
    pub bytes: u64,
    /// Gives the text, or `None` if it has turned the reference's own into it.
    pub make: fn(&mut Reference) -> Result<Option<PackedDna>>,
}

/// A sort that is about to start.
pub struct Sort<'a> {
    pub name: &'static str,
    pub text: &'a PackedDna,
    /// Its blocks have the position of every `interval`-th row.
    pub interval: u64,
    pub settings: &'a Settings,
    pub files: &'a Staging<'a>,
}

pub trait IndexFormat: Sync {
    fn description(&self) -> &'static Description;

    /// Whether `prefix` holds this format, whoever built it.
    fn is_on(&self, prefix: &Path) -> bool {
        with_suffix(prefix, self.description().extensions[0]).exists()
    }

    /// Another prefix that its readers prefer to `prefix`, if that holds an index.
    fn preferred_prefix(&self, _prefix: &Path) -> Option<PathBuf> {
        None
    }

    /// The rows whose positions it keeps are those that this power of two divides.
    fn sample_interval(&self, settings: &Settings) -> u64;

    /// Asks for what it needs of the FASTA file beside the bases, and sets its limit.
    fn adjust(&self, _options: &mut ParseOptions) {}

    fn texts(&self, reference: &Reference) -> Vec<Text>;

    /// Claims all its files, and writes those that need no sort.
    fn stage(&self, reference: &mut Reference, settings: &Settings, files: &mut Staging) -> Result<()>;

    /// The writers for the sort of one of its texts.
    fn writers<'a>(&self, sort: &Sort<'a>) -> Result<Vec<Box<dyn RowWriter + 'a>>>;
}

//! Every index format.

use std::fmt;
use std::ops::Deref;

use super::bwa::Dialect;
use super::bwa_mem2::BwaMem2;
use super::format::IndexFormat;
use super::minibwa::Minibwa;

/// The manifest stores a format by its place here, so a new one goes at the end.
static FORMATS: &[&dyn IndexFormat] = &[&Dialect::Classic, &Dialect::Modern, &BwaMem2, &Minibwa];

/// One of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Format(u32);

impl Format {
    pub fn all() -> impl Iterator<Item = Format> + Clone {
        (0..FORMATS.len() as u32).map(Format)
    }

    pub fn named(name: &str) -> Option<Format> {
        Format::all().find(|format| format.description().name == name)
    }

    pub fn numbered(number: u32) -> Option<Format> {
        Format::all().nth(number as usize)
    }

    pub fn number(self) -> u32 {
        self.0
    }

    pub fn extensions(self) -> &'static [&'static str] {
        self.description().extensions
    }

    /// The file without which no tool takes the others for an index.
    pub fn key(self) -> &'static str {
        self.extensions()[0]
    }
}

impl Deref for Format {
    type Target = dyn IndexFormat;

    fn deref(&self) -> &Self::Target {
        FORMATS[self.0 as usize]
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.description().name)
    }
}

//! Every index format.

use std::fmt;
use std::ops::Deref;

use super::bismark::Bismark;
use super::bowtie::BowtieVariant;
use super::bwa::Dialect;
use super::bwa_mem2::BwaMem2;
use super::bwa_meth::BwaMeth;
use super::centrifuger::Centrifuger;
use super::format::{DatabaseFormat, IndexFormat, ReferenceFormat};
use super::kaiju::Kaiju;
use super::minibwa::Minibwa;
use super::star::Star;
use crate::support::paths::Place;

/// What a format indexes, which decides how it is built.
#[derive(Clone, Copy)]
pub enum Subject {
    Reference(&'static dyn ReferenceFormat),
    Database(&'static dyn DatabaseFormat),
}

/// The manifest stores a format by its place here, so a new one goes at the end.
static FORMATS: &[Subject] = &[
    Subject::Reference(&Dialect::Classic),
    Subject::Reference(&Dialect::Modern),
    Subject::Reference(&BwaMem2),
    Subject::Reference(&Minibwa),
    Subject::Reference(&BowtieVariant::Bowtie2),
    Subject::Reference(&BowtieVariant::Bowtie),
    Subject::Reference(&BowtieVariant::Hisat2),
    Subject::Reference(&Star),
    Subject::Reference(&Bismark(BowtieVariant::Bowtie2)),
    Subject::Reference(&BwaMeth),
    Subject::Reference(&Bismark(BowtieVariant::Hisat2)),
    Subject::Database(&Centrifuger),
    Subject::Database(&Kaiju::Fmi),
    Subject::Database(&Kaiju::Bwt),
];

/// A format, by its position in `FORMATS`.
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

    pub fn subject(self) -> Subject {
        FORMATS[self.0 as usize]
    }

    pub fn of_reference(self) -> Option<&'static dyn ReferenceFormat> {
        if let Subject::Reference(format) = self.subject() { Some(format) } else { None }
    }

    pub fn is_database(self) -> bool {
        self.of_reference().is_none()
    }

    /// The formats whose kind of place, a prefix or a folder, is that of `place`.
    pub fn all_for(place: &Place) -> impl Iterator<Item = Format> + Clone {
        Format::all().filter(move |format| format.place(Some(place.path()), place.path()) == *place)
    }

    pub fn keys(self) -> Vec<String> {
        self.names().into_iter().filter(|name| self.is_key(name)).collect()
    }
}

impl Deref for Format {
    type Target = dyn IndexFormat;

    fn deref(&self) -> &Self::Target {
        match self.subject() {
            Subject::Reference(format) => format,
            Subject::Database(format) => format,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.description().name)
    }
}

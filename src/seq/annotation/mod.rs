//! Gene annotations: the exons of a GTF or GFF3 file, and tables of introns. No index format is known here.

mod attributes;
mod exons;
mod gff;
mod introns;
pub mod lines;
mod names;

pub use exons::{Annotation, AnnotationTags, Exon};
pub use gff::read_annotation;
pub use introns::IntronTable;
pub use lines::Strand;
pub use names::NameTable;

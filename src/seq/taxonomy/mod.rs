//! NCBI's taxonomy files, and the table that gives each sequence its taxon.

mod table;
mod tree;

pub use table::read_conversion_table;
pub use tree::{TaxonomyTree, read_scientific_names};

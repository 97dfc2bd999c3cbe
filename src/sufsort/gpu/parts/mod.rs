//! Sorts a text of DNA that is larger than the card, part by part. Each part's suffixes are sorted on the card. The rest
//! of the text then walks through their BWT and counts its own suffixes between them, which gives them their final rows.

mod interleave;
mod part;
mod plan;
mod row_set;
mod sort;
mod walker;

pub use plan::PartsPlan;
pub use sort::PartsSort;

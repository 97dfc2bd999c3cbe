//! Prints the suffix array and the BWT of a text.
//!
//!     cargo run --example bwt -- GATTACA

use bwtsw_gpu::{Dna, Resources, Sorter};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let text = Dna::from_ascii(std::env::args().nth(1).ok_or("usage: bwt BASES")?.as_bytes())?;
    let sorter = Sorter::new(Resources::default());
    println!("suffix array: {:?}", sorter.suffix_array(&text)?);
    let bwt = sorter.bwt(&text)?;
    let mut letters = bwt.symbols.to_ascii();
    letters.insert(bwt.primary as usize, b'$');
    println!("BWT: {}", String::from_utf8(letters)?);
    Ok(())
}

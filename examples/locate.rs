//! Lists where a pattern occurs in an indexed reference.
//!
//!     cargo run --example locate -- PREFIX GATTACA

use bwtsw_gpu::Index;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, prefix, pattern] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: locate PREFIX BASES".into());
    };
    let index = Index::open(prefix)?;
    let names: Vec<_> = index.contigs().map(|(name, _)| String::from_utf8_lossy(name)).collect();
    for found in index.locate(pattern.as_bytes())? {
        println!("{}\t{}\t{}", names[found.contig], found.position + 1, if found.reverse { '-' } else { '+' });
    }
    Ok(())
}

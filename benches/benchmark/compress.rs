//! Compresses input files on all cores.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use memmap2::Mmap;
use rayon::prelude::*;

const LEVEL: Compression = Compression::new(3);

fn map(path: &str) -> Result<Mmap> {
    // SAFETY: nothing changes the benchmark's files while it runs.
    Ok(unsafe { Mmap::map(&File::open(path)?) }?)
}

fn store(path: &str, parts: impl IntoIterator<Item = Vec<u8>>) -> Result<()> {
    let mut file = File::create(path)?;
    parts.into_iter().try_for_each(|part| file.write_all(&part))?;
    Ok(file.sync_all()?)
}

/// Writes PATH.gz as one member, as gzip and pigz do.
pub fn gzip(path: &str) -> Result<()> {
    let deflate = |bytes: &[u8]| -> Result<(Vec<u8>, Crc)> {
        let mut encoder = DeflateEncoder::new(Vec::new(), LEVEL);
        encoder.write_all(bytes)?;
        let mut crc = Crc::new();
        crc.update(bytes);
        Ok((encoder.flush_finish()?, crc))
    };
    let (parts, crcs): (Vec<_>, Vec<_>) = map(path)?.par_chunks(16 << 20).map(deflate).collect::<Result<_>>()?;
    let mut whole = Crc::new();
    crcs.iter().for_each(|crc| whole.combine(crc));
    let header = b"\x1f\x8b\x08\0\0\0\0\0\0\xff".to_vec();
    let empty_last_block = b"\x03\0";
    let end = [&empty_last_block[..], &whole.sum().to_le_bytes(), &whole.amount().to_le_bytes()].concat();
    store(&format!("{path}.gz"), [header].into_iter().chain(parts).chain([end]))
}

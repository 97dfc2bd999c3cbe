//! Opens any index that has bwa's .pac file as a `bwa` index, with the missing .bwt and .sa file in memory.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};

use super::layout::{DEFAULT_INTERVAL, Dialect, sixty_four};
use super::reader::{Checks, IndexFiles, damaged, map_beside};
use crate::formats::manifest::Manifest;
use crate::formats::rows::BwtHeader;
use crate::support::mapped::MappedFile;
use crate::support::paths::{Place, with_suffix};

impl IndexFiles {
    /// Opens a `bwa` index. A `classic` and a `bwa-mem2` index have its .pac, .ann and .amb file, and get an empty .bwt
    /// and .sa file in memory. Those must be filled, through `unsorted`, before they are read.
    pub fn open_with_both_strands(given: &Path) -> Result<IndexFiles> {
        let is_only_for_mem2 = with_suffix(given, "bwt.2bit.64").exists()
            && !with_suffix(given, "bwt").exists()
            && sixty_four(given).is_none();
        if is_only_for_mem2 {
            return IndexFiles::open_bwa_mem2(given)?.with_bwt_in_memory("bwa-mem2");
        }
        let mut index = IndexFiles::open(given)?;
        if index.dialect == Dialect::Modern {
            return Ok(index);
        }
        let [a, c, g, t] = index.header.counts();
        let length = index.header.length();
        index.header.cumulative = [a + t, length, length + c + g, 2 * length];
        index.with_bwt_in_memory(Dialect::Classic.name())
    }

    fn open_bwa_mem2(prefix: &Path) -> Result<IndexFiles> {
        let path = with_suffix(prefix, "bwt.2bit.64");
        let mut start = [0; 6 * 8];
        File::open(&path).and_then(|mut file| file.read_exact(&mut start)).map_err(|error| damaged(&path, error))?;
        // The cumulative counts follow the number of rows and a zero.
        let [_, _, cumulative @ ..] = Dialect::Modern.get::<6>(&start);
        let listed = Manifest::load(&Place::Prefix(prefix.into()))?.take_index_with("bwt.2bit.64");
        Ok(IndexFiles {
            prefix: prefix.into(),
            dialect: Dialect::Modern,
            header: BwtHeader { primary: 0, cumulative },
            files: ["pac", "ann", "amb", "alt"].map(|extension| map_beside(prefix, extension)).into(),
            listed,
            has_stale_manifest: false,
            checks: Checks::Digest,
            stored_format: None,
        })
    }

    /// `header` must have the counts of both strands.
    fn with_bwt_in_memory(mut self, stored_format: &'static str) -> Result<IndexFiles> {
        self.dialect = Dialect::Modern;
        self.stored_format = Some(stored_format);
        // The size of the .pac file confirms the length, before memory is reserved for that length.
        self.pac("pac")?;
        let is_kept = |extension: &str| ["pac", "ann", "amb", "alt"].contains(&extension);
        self.files.retain(|file| is_kept(file.0));
        self.listed.iter_mut().for_each(|listed| listed.files.retain(|file| is_kept(&file.0)));
        let length = self.header.length();
        for (extension, size) in
            [("bwt", self.dialect.bwt_bytes(length)), ("sa", self.dialect.sa_bytes(length, DEFAULT_INTERVAL))]
        {
            let file = MappedFile::in_memory(size)
                .context("cannot keep the BWT in memory; build it with `bwtsw-gpu index --force`")?;
            self.files.push((extension, Ok(file)));
        }
        Ok(self)
    }

    /// The format on the disk, and the .bwt and the .sa file, if those two are only in memory.
    pub fn unsorted(&self) -> Option<(&'static str, [&File; 2])> {
        Some((self.stored_format?, [&self.opened("bwt")?.file, &self.opened("sa")?.file]))
    }

    /// The host memory of the .bwt and the .sa file, if they are only in memory.
    pub fn bytes_in_memory(&self) -> u64 {
        let size = |extension| self.opened(extension).map_or(0, |file| file.bytes.len() as u64);
        if self.stored_format.is_some() { size("bwt") + size("sa") } else { 0 }
    }
}

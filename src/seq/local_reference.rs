//! The reference bases that CRAM leaves out. They come from an index or a FASTA file on this machine, and from nowhere else.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use md5::{Digest, Md5};
use rustc_hash::FxHashMap;

use super::contigs::Contigs;
use crate::support::lock;

/// Wherever the bases are kept.
pub trait ReferenceBases: Send + Sync {
    fn contigs(&self) -> &Contigs;

    /// Replaces `letters` with a range of the joined contigs, in upper case.
    fn spell(&self, range: Range<u64>, letters: &mut Vec<u8>);
}

/// An MD5 digest as a number, so that `{:032x}` prints it as the M5 field of an @SQ line has it.
pub type Checksum = u128;

pub struct LocalReference {
    bases: Box<dyn ReferenceBases>,
    /// What messages call it.
    pub name: String,
    /// The name under which samtools can open it, or the reason why it has none.
    pub address: Result<String, String>,
    checksums: Vec<OnceLock<Checksum>>,
}

impl LocalReference {
    /// The memory for each contig beside the bases' own: its checksum, and its entry in the map of names.
    pub const BYTES_EACH: u64 = (size_of::<OnceLock<Checksum>>() + 2 * size_of::<(&[u8], usize)>()) as u64;

    pub fn new(bases: impl ReferenceBases + 'static, name: String, address: Result<String, String>) -> Self {
        let checksums = vec![OnceLock::new(); bases.contigs().len()];
        LocalReference { bases: Box::new(bases), name, address, checksums }
    }

    pub fn contigs(&self) -> &Contigs {
        self.bases.contigs()
    }

    pub fn numbers_by_name(&self) -> FxHashMap<&[u8], usize> {
        self.contigs().iter().map(|contig| contig.name()).zip(0..).collect()
    }

    /// Replaces `letters` with a range of a contig in upper case, as far as the contig goes.
    pub fn spell(&self, contig: usize, range: Range<u64>, letters: &mut Vec<u8>) {
        let contig = self.contigs().get(contig);
        let [start, end] = [range.start, range.end].map(|position| contig.offset + position.min(contig.length));
        self.bases.spell(start..end, letters);
    }

    /// The digest of the same letters.
    pub fn checksum_of_range(&self, contig: usize, range: Range<u64>) -> Checksum {
        let mut hasher = Md5::new();
        let mut letters = Vec::new();
        for start in range.clone().step_by(1 << 16) {
            self.spell(contig, start..range.end.min(start + (1 << 16)), &mut letters);
            hasher.update(&letters);
        }
        Checksum::from_be_bytes(hasher.finalize().into())
    }

    /// The digest of a whole contig, which is worked out once.
    pub fn checksum(&self, contig: usize) -> Checksum {
        *self.checksums[contig].get_or_init(|| self.checksum_of_range(contig, 0..self.contigs().get(contig).length))
    }
}

/// Whether an M5 `field` spells `checksum`, in either letter case.
pub fn spells_checksum(field: &[u8], checksum: Checksum) -> bool {
    field.eq_ignore_ascii_case(format!("{checksum:032x}").as_bytes())
}

/// The reference for a job's CRAM files. It is loaded for the first of them, and so costs a job without one nothing.
pub struct ReferenceLoader {
    load: Box<dyn Fn() -> Result<Option<LocalReference>> + Send + Sync>,
    loaded: Mutex<Option<Arc<LocalReference>>>,
    /// The flag with which the user names a FASTA file, and whether that was done.
    pub flag: &'static str,
    pub is_given: bool,
}

impl ReferenceLoader {
    /// `load` gives `None` if the job has no reference.
    pub fn new(
        flag: &'static str,
        is_given: bool,
        load: impl Fn() -> Result<Option<LocalReference>> + Send + Sync + 'static,
    ) -> Self {
        ReferenceLoader { load: Box::new(load), loaded: Mutex::default(), flag, is_given }
    }

    pub fn get(&self) -> Result<Option<Arc<LocalReference>>> {
        let mut loaded = lock(&self.loaded);
        if loaded.is_none() {
            *loaded = (self.load)()?.map(Arc::new);
        }
        Ok(loaded.clone())
    }
}

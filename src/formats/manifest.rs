//! `PREFIX.bwtsw` or `FOLDER/index.bwtsw`: which formats a place holds, what they were built from, and their files' digests.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::companions::Companion;

use crate::support::digest::Digest;
use crate::support::paths::Place;

pub const EXTENSION: &str = "bwtsw";
const MAGIC: &[u8; 8] = b"BWTSWGPU";
const VERSION: u32 = 1;
const MAX_BYTES: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedIndex {
    /// The format's position in the list of formats.
    pub format: u32,
    pub source: Digest,
    /// `IndexFormat::fingerprint` of the settings that it was built with.
    pub fingerprint: u64,
    /// The name and the digest of each file.
    pub files: Vec<(String, Digest)>,
    /// `Reference::checksum`. The checksums are stored after the rest of the manifest, and may be absent. A database
    /// has its source's, and only if its prefix is the path of that file.
    #[serde(skip)]
    pub reference_checksum: Option<u32>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub indexes: Vec<ListedIndex>,
    /// Each companion, with the digest of its FASTA file and its own digest.
    pub companions: Vec<(Companion, Digest, Digest)>,
}

impl Manifest {
    /// The magic, the version, the lists and the references' checksums in bincode's standard encoding, and a CRC-32 of all that.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let checksums: Vec<_> = self.indexes.iter().map(|index| index.reference_checksum).collect();
        let indexes = bincode::serde::encode_to_vec((self, checksums), bincode::config::standard())?;
        let body = [&MAGIC[..], &VERSION.to_le_bytes(), &indexes].concat();
        Ok([&body[..], &crc32fast::hash(&body).to_le_bytes()].concat())
    }

    pub fn decode(bytes: &[u8]) -> Result<Manifest> {
        const DAMAGED: &str = "the manifest is damaged; delete it to use the index unchecked, or build the index again";
        let (body, checksum) = bytes.split_last_chunk().context(DAMAGED)?;
        ensure!(crc32fast::hash(body) == u32::from_le_bytes(*checksum), DAMAGED);
        let (version, indexes) = body.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).context(DAMAGED)?;
        ensure!(
            u32::from_le_bytes(*version) == VERSION,
            "the manifest is from a later bwtsw-gpu; upgrade, or delete it"
        );
        let limited = bincode::config::standard().with_limit::<MAX_BYTES>();
        let (mut manifest, used): (Manifest, _) =
            bincode::serde::decode_from_slice(indexes, limited).context(DAMAGED)?;
        if used < indexes.len() {
            let (checksums, _): (Vec<_>, _) =
                bincode::serde::decode_from_slice(&indexes[used..], limited).context(DAMAGED)?;
            manifest
                .indexes
                .iter_mut()
                .zip(checksums)
                .for_each(|(index, checksum)| index.reference_checksum = checksum);
        }
        Ok(manifest)
    }

    /// The prefix `DIR/index` and the folder `DIR` share a manifest. No format can be on both, so their entries stay apart.
    pub fn path(place: &Place) -> PathBuf {
        place.file(if matches!(place, Place::Folder(_)) { "index.bwtsw" } else { EXTENSION })
    }

    /// The manifest of `place`, which is empty where there is no such file.
    pub fn load(place: &Place) -> Result<Manifest> {
        let path = Manifest::path(place);
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MAX_BYTES as u64).read_to_end(&mut bytes)) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(Manifest::default())
            }
            outcome => {
                outcome.map_err(Into::into).and_then(|_| Manifest::decode(&bytes)).context(path.display().to_string())
            }
        }
    }

    pub fn index(&self, format: u32) -> Option<&ListedIndex> {
        self.indexes.iter().find(|index| index.format == format)
    }

    /// The index that has a file of that name.
    pub fn take_index_with(self, name: &str) -> Option<ListedIndex> {
        self.indexes.into_iter().find(|index| index.digest(name).is_some())
    }
}

impl ListedIndex {
    pub fn digest(&self, name: &str) -> Option<Digest> {
        self.files.iter().find(|file| file.0 == name).map(|file| file.1)
    }
}

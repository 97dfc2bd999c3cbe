//! The flags that every command with records has.

use std::path::PathBuf;

use super::header::ReadGroup;
use crate::support::naming::{Content, promise};
use crate::support::paths::{is_file_output, with_suffix};

/// What is done about duplicates.
#[derive(Clone, Copy, Default)]
pub struct Marking {
    /// In pixels. Without it, optical duplicates are not told from others.
    pub optical_distance: Option<u32>,
    pub removes: bool,
}

#[derive(Clone, Default)]
pub struct RecordOptions {
    pub path: Option<PathBuf>,
    pub header_lines: Vec<String>,
    pub read_group: Option<ReadGroup>,
    /// Reads with different numbers here are never duplicates.
    pub library: u32,
    /// Mends the records of bwa's that the SAM specification does not allow.
    pub strict: bool,
    pub no_unmapped: bool,
    pub least_quality: u8,
    /// Those of BAM input.
    pub keeps_tags: bool,
    pub sorts: bool,
    /// Only if it sorts.
    pub marking: Option<Marking>,
    pub temporary_folder: Option<PathBuf>,
    /// The FASTA file for CRAM, if that is not the index's prefix.
    pub reference: Option<PathBuf>,
    pub command_line: String,
}

impl RecordOptions {
    pub const CONTENT: Content = Content {
        description: "SAM, or by its name BAM (.bam), CRAM (.cram) or compressed SAM (.sam.gz)",
        endings: &["sam", "bam", "cram", "sam.gz", "sam.bgz", "gz", "bgz"],
        is_binary: false,
    };

    /// The format that the output's name promises.
    pub fn ending(&self) -> Option<String> {
        self.path.as_deref().and_then(promise)
    }

    /// Whether the `aln` commands keep the read groups of BAM input and skip its secondary records, which bwa does not.
    pub fn departs_from_bwa_on_bam(&self) -> bool {
        self.keeps_tags || self.marking.is_some()
    }

    pub fn is_cram(&self) -> bool {
        self.ending().is_some_and(|ending| ending == "cram")
    }

    /// The names that the output's index may have. Plain SAM and streams have none.
    pub fn index_paths(&self) -> Vec<PathBuf> {
        let extensions: &[&str] = match self.ending().as_deref().filter(|_| self.sorts) {
            None | Some("sam") => &[],
            Some("cram") => &["crai"],
            Some(_) => &["bai", "csi"],
        };
        let file = self.path.iter().filter(|path| is_file_output(path));
        file.flat_map(|path| extensions.iter().map(|extension| with_suffix(path, extension))).collect()
    }
}

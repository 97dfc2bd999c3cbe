//! The output options that all commands which write records share.

use std::path::PathBuf;
use std::sync::Arc;

use super::given_header::GivenHeader;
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
    /// The lines of `-H`.
    pub given_header: Option<Arc<GivenHeader>>,
    /// The lines that come with the reads: the read groups of a sheet's lanes or of BAM input.
    pub header_lines: Vec<String>,
    pub read_group: Option<ReadGroup>,
    /// The program runs through a link named bwa, and so accepts the headers that bwa accepts.
    pub stands_for_bwa: bool,
    /// Mends the records of bwa's that the SAM specification does not allow.
    pub strict: bool,
    pub no_unmapped: bool,
    pub min_mapq: u8,
    /// Copies the tags of BAM input.
    pub keeps_tags: bool,
    pub sorts: bool,
    /// Needs `sorts`.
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

    /// The header lines that are not of the program's own making, in the order in which they are written.
    pub fn all_header_lines(&self) -> impl Iterator<Item = &str> + Clone {
        let later = self.header_lines.iter().chain(self.read_group.iter().map(|group| &group.line));
        self.given_header.iter().flat_map(|given| given.lines()).chain(later.map(String::as_str))
    }

    /// Validators reject a read whose mate is missing, so strict output removes both mates of a duplicate or neither.
    pub fn removes_whole_pairs(&self) -> bool {
        self.strict && self.marking.is_some_and(|marking| marking.removes)
    }

    /// Whether records get the changes of `samtools fixmate`.
    pub fn fixes_mates(&self) -> bool {
        self.marking.is_some()
    }

    pub fn is_unsorted_sam(&self) -> bool {
        !self.sorts && self.ending().is_none_or(|ending| ending == "sam")
    }

    /// Whether bwa could have written this output. It then has bwa's header, and any other output has a valid one.
    pub fn has_bwas_header(&self) -> bool {
        self.is_unsorted_sam() && !self.strict && self.header_lines.is_empty()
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

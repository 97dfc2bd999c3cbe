//! The output options that all commands which write records share.

use std::path::PathBuf;
use std::sync::Arc;

use super::cram::CramVersion;
use super::given_header::GivenHeader;
use super::header::ReadGroup;
use crate::support::naming::{Content, promise};
use crate::support::paths::{is_file_output, with_suffix};

/// Which records are duplicates of which.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RuleChoice {
    #[default]
    Samtools,
    Picard,
    PicardQueryname,
    BothEnds,
}

/// The first two numbers of a version of Picard.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct PicardVersion(u32, u32);

impl PicardVersion {
    /// From here on, the coordinates in read names have 32 bits and not 16.
    pub const WITH_WIDE_COORDINATES: PicardVersion = PicardVersion(3, 5);

    pub fn parse(text: &str) -> Result<PicardVersion, &'static str> {
        match text.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major @ 2, minor @ (26 | 27), ..] | &[major @ 3, minor @ 0..=5, ..]) => {
                Ok(PicardVersion(major, minor))
            }
            _ => Err("expected a version of Picard, not of GATK, from 2.26 to 3.5, such as 3.4.0"),
        }
    }
}

impl Default for PicardVersion {
    fn default() -> PicardVersion {
        PicardVersion(3, 4)
    }
}

/// What is done about duplicates.
#[derive(Clone, Copy, Default)]
pub struct Marking {
    pub rule: RuleChoice,
    pub picard_version: PicardVersion,
    pub barcode_tag: Option<[u8; 2]>,
    /// In pixels. Without it, no tag tells optical duplicates from others.
    pub optical_distance: Option<u32>,
    pub removes: bool,
}

impl Marking {
    pub fn follows_picard(&self) -> bool {
        matches!(self.rule, RuleChoice::Picard | RuleChoice::PicardQueryname)
    }

    /// The optical distance of the rules that always count optical duplicates. The default is Picard's.
    pub fn distance_for_counts(&self) -> u32 {
        self.optical_distance.unwrap_or(100)
    }

    /// The name of the tag that gives a duplicate's type, if one is written.
    pub fn type_tag(&self) -> Option<[u8; 2]> {
        self.optical_distance.map(|_| if self.follows_picard() { *b"DT" } else { *b"dt" })
    }

    /// The tag that no record keeps from its input. Picard drops its own even where it writes none.
    pub fn cleared_tag(&self) -> Option<[u8; 2]> {
        if self.follows_picard() { Some(*b"DT") } else { self.type_tag() }
    }
}

/// A file of counts that is written beside the records.
#[derive(Clone, Copy)]
pub enum QcFile {
    DuplicateMetrics,
    Flagstat,
    Idxstats,
    InsertSizes,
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
    /// Needs `marking`.
    pub duplicate_metrics: Option<PathBuf>,
    pub qc_prefix: Option<PathBuf>,
    pub temporary_folder: Option<PathBuf>,
    /// The FASTA file for CRAM, if that is not the index's prefix.
    pub reference: Option<PathBuf>,
    /// The FASTA file for CRAM input, if that is another reference.
    pub input_reference: Option<PathBuf>,
    pub cram_version: Option<CramVersion>,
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
        self.marking.is_some_and(|marking| !marking.follows_picard())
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

    /// MultiQC finds the files of samtools by these names, and cuts their endings off for the sample's.
    pub fn qc_files(&self) -> Vec<(QcFile, PathBuf)> {
        let endings = [
            (QcFile::Flagstat, "flagstat"),
            (QcFile::Idxstats, "idxstats"),
            (QcFile::InsertSizes, "insert_size_metrics"),
        ];
        let of_prefix = |prefix| endings.map(|(kind, ending)| (kind, with_suffix(prefix, ending)));
        let metrics = self.duplicate_metrics.clone().map(|path| (QcFile::DuplicateMetrics, path));
        metrics.into_iter().chain(self.qc_prefix.as_deref().into_iter().flat_map(of_prefix)).collect()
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

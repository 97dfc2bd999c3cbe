//! The flags that every command with records has, and the sink that they choose.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::bam::BamEncoder;
use super::header::ReadGroup;
use super::sam::SamEncoder;
use super::sink::{BlockFormat, Compression, FileSink, Sink};
use crate::support::naming::{Content, promise};
use crate::support::output::Output;

#[derive(Clone, Default)]
pub struct RecordOptions {
    pub path: Option<PathBuf>,
    pub header_lines: Vec<String>,
    pub read_group: Option<ReadGroup>,
    /// Mends the records of bwa's that the SAM specification does not allow.
    pub strict: bool,
    pub no_unmapped: bool,
    pub command_line: String,
}

impl RecordOptions {
    pub const CONTENT: Content = Content {
        description: "SAM, or by its name BAM (.bam) or compressed SAM (.sam.gz)",
        endings: &["sam", "bam", "sam.gz", "sam.bgz", "gz", "bgz"],
        is_binary: false,
    };

    pub fn open_sink(&self) -> Result<Box<dyn Sink>> {
        let format = match self.path.as_deref().and_then(promise).as_deref() {
            Some("bam") => BlockFormat { encoder: Arc::new(BamEncoder), compression: Compression::Bgzf },
            None | Some("sam") => BlockFormat { encoder: Arc::new(SamEncoder), compression: Compression::None },
            Some(_) => BlockFormat { encoder: Arc::new(SamEncoder), compression: Compression::Bgzf },
        };
        Ok(Box::new(FileSink { output: Output::create(self.path.as_deref())?, format }))
    }
}

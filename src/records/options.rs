//! The flags that every command with records has, and the sink that they choose.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::bam::BamEncoder;
use super::header::ReadGroup;
use super::sam::SamEncoder;
use super::sink::{BlockFormat, Compression, FileSink, Sink};
use crate::support::monitor::Monitor;
use crate::support::output::Output;

#[derive(Clone, Default)]
pub struct RecordOptions {
    pub path: Option<PathBuf>,
    pub read_group: Option<ReadGroup>,
    /// Mends the records of bwa's that the SAM specification does not allow.
    pub strict: bool,
    pub no_unmapped: bool,
    pub command_line: String,
}

impl RecordOptions {
    pub fn open_sink(&self, monitor: &Monitor) -> Result<Box<dyn Sink>> {
        let extension = self.path.as_ref().and_then(|path| path.extension());
        let format = match extension.is_some_and(|extension| extension.eq_ignore_ascii_case("bam")) {
            true => BlockFormat { encoder: Arc::new(BamEncoder), compression: Compression::Bgzf },
            false => BlockFormat { encoder: Arc::new(SamEncoder), compression: Compression::None },
        };
        Ok(Box::new(FileSink { output: Output::create(self.path.as_deref(), monitor)?, format }))
    }
}

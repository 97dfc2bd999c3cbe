//! The files of `--duplicate-metrics` and `--qc`, which appear together with the records.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

use super::duplication::duplication_metrics;
use super::insert_sizes::insert_size_metrics;
use super::samtools_counts::{write_flagstat, write_idxstats};
use crate::records::libraries::Libraries;
use crate::records::options::{QcFile, RecordOptions};
use crate::records::tally::Tally;
use crate::seq::contigs::Contigs;
use crate::support::output::Output;
use crate::support::paths::is_file_output;

pub struct QcOutputs {
    outputs: Vec<(QcFile, Output)>,
    /// The name under which MultiQC shows Picard's metrics. It shows samtools' under the names of their files.
    sample: Option<String>,
}

impl QcOutputs {
    pub fn create(options: &RecordOptions) -> Result<QcOutputs> {
        let create = |(kind, path): (QcFile, _)| Ok((kind, Output::create(Some(Path::new(&path)))?));
        let named = options.qc_prefix.as_deref().or(options.path.as_deref().filter(|path| is_file_output(path)));
        let as_one_word = |sign: char| sign.is_whitespace() || sign.is_control();
        let sample = named.and_then(Path::file_name).map(|name| name.to_string_lossy().replace(as_one_word, "_"));
        Ok(QcOutputs { outputs: options.qc_files().into_iter().map(create).collect::<Result<_>>()?, sample })
    }

    /// Fills the files, which the caller then puts in place. There are `libraries` if duplicates were marked.
    pub fn write(self, tally: &Tally, libraries: Option<&Libraries>, contigs: &Contigs) -> Result<Vec<Output>> {
        let sample = self.sample.as_deref();
        let write = |(kind, mut output): (QcFile, Output)| {
            output.write_with(|text| match kind {
                QcFile::DuplicateMetrics => {
                    let libraries = libraries.expect("these metrics imply marking");
                    text.write_all(duplication_metrics(tally, libraries).text(sample).as_bytes())
                }
                QcFile::Flagstat => write_flagstat(tally, text),
                QcFile::Idxstats => write_idxstats(tally, contigs, text),
                QcFile::InsertSizes => text.write_all(insert_size_metrics(tally).text(sample).as_bytes()),
            })?;
            Ok(output)
        };
        self.outputs.into_iter().map(write).collect()
    }
}

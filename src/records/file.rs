//! Writes a SAM, BAM or CRAM file from encoded blocks, and its index if they are sorted.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::cram::{self, CramIndex};
use super::encoder::{EncodedBlock, RecordFormat};
use super::index::BinIndex;
use super::{bam, bgzf, index_files};
use crate::seq::contigs::Contigs;
use crate::support::output::Output;

enum FileIndex {
    Bins(Box<BinIndex>),
    Cram(CramIndex),
}

pub struct RecordFile {
    output: Output,
    path: Option<PathBuf>,
    format: RecordFormat,
    /// How many bytes have been written and, in CRAM, how many records.
    bytes: u64,
    records: u64,
    /// The name of each kind of index that the file might get. The contigs' lengths decide between .bai and .csi.
    index_paths: Vec<PathBuf>,
    index: Option<FileIndex>,
    index_files: Vec<Output>,
}

impl RecordFile {
    pub fn create(path: Option<&Path>, format: RecordFormat, index_paths: Vec<PathBuf>) -> Result<RecordFile> {
        let (output, path) = (Output::create(path)?, path.map(Into::into));
        Ok(RecordFile { output, path, format, bytes: 0, records: 0, index_paths, index: None, index_files: Vec::new() })
    }

    pub fn folder(&self) -> PathBuf {
        self.output.folder()
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        self.output.write(bytes)
    }

    /// `header` is SAM text.
    pub fn start(&mut self, header: Vec<u8>, contigs: &Contigs) -> Result<()> {
        let mut index_path = None;
        if !self.index_paths.is_empty() {
            let bins = self.format.is_bgzf().then(|| BinIndex::new(contigs));
            let extension = bins.as_ref().map_or("crai", BinIndex::extension);
            index_path = self.index_paths.iter().find(|path| path.extension() == Some(extension.as_ref())).cloned();
            self.index = Some(bins.map_or(FileIndex::Cram(CramIndex::default()), |bins| FileIndex::Bins(bins.into())));
        }
        if let Some(path) = &self.path {
            self.index_files = index_files::open(&mut self.output, path, index_path)?;
        }
        let bytes = match &self.format {
            RecordFormat::Sam => header,
            RecordFormat::CompressedSam => bgzf::compress(&header, bgzf::UNSORTED_LEVEL)?,
            RecordFormat::Bam => bgzf::compress(&bam::header(header, contigs)?, bgzf::UNSORTED_LEVEL)?,
            RecordFormat::Cram(reference) => cram::file_start(reference.with_checksums(header))?,
        };
        self.put(&bytes)
    }

    pub fn write(&mut self, block: EncodedBlock) -> Result<()> {
        match block {
            EncodedBlock::Bytes(bytes, records) => {
                if let Some(FileIndex::Bins(index)) = &mut self.index {
                    index.add(self.bytes, &records)?;
                }
                self.put(&bytes)
            }
            EncodedBlock::Cram(slice) if slice.records == 0 => Ok(()),
            EncodedBlock::Cram(slice) => {
                let container = slice.container(self.records);
                if let Some(FileIndex::Cram(index)) = &mut self.index {
                    index.add(self.bytes, &container, &slice)?;
                }
                self.records += slice.records;
                self.put(&container.start)?;
                self.put(&slice.blocks)
            }
        }
    }

    /// Puts the file in place, together with its index and the `reports` on it.
    pub fn finish(mut self, reports: Vec<Output>) -> Result<()> {
        match self.format {
            RecordFormat::CompressedSam | RecordFormat::Bam => self.put(bgzf::END_MARKER)?,
            RecordFormat::Cram(_) => self.put(&cram::file_end())?,
            RecordFormat::Sam => {}
        }
        // Readers warn of an index that is older than its file, so it is written last.
        if let Some(index) = self.index {
            let bytes = match index {
                FileIndex::Bins(index) => index.finish()?,
                FileIndex::Cram(index) => index.finish()?,
            };
            self.index_files.iter_mut().try_for_each(|file| file.write(&bytes))?;
        }
        Output::finish_all([self.output].into_iter().chain(self.index_files).chain(reports).collect())
    }
}

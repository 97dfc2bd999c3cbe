//! Writes a SAM, BAM or CRAM file from encoded blocks, and its index if they are sorted.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::compression::{CompressedGroup, CompressionMemory, RecordCompressor};
use super::cram::{self, CramEncoder, CramIndex};
use super::encoder::{EncodedBlock, RecordFormat};
use super::index::BinIndex;
use super::options::RecordOptions;
use super::{bam, bgzf, index_files};
use crate::seq::contigs::Contigs;
use crate::support::monitor::Monitor;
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
    is_sorted: bool,
    /// CRAM's header needs the contigs' checksums, which take seconds. So it waits for the first records.
    cram_header: Option<Vec<u8>>,
    /// The memory goes to the compressor, which is made once the header is known. Plain SAM has none.
    memory: Option<CompressionMemory>,
    compressor: Option<RecordCompressor>,
    monitor: Arc<Monitor>,
}

impl RecordFile {
    pub fn create(
        options: &RecordOptions,
        format: RecordFormat,
        memory: Option<CompressionMemory>,
        monitor: Arc<Monitor>,
    ) -> Result<RecordFile> {
        Ok(RecordFile {
            output: Output::create(options.path.as_deref())?,
            path: options.path.clone(),
            format,
            bytes: 0,
            records: 0,
            index_paths: options.index_paths(),
            index: None,
            index_files: Vec::new(),
            is_sorted: options.sorts,
            cram_header: None,
            memory,
            compressor: None,
            monitor,
        })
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
        let mut cram = None;
        let bytes = match &self.format {
            RecordFormat::Sam => header,
            RecordFormat::CompressedSam => bgzf::compress(&header)?,
            RecordFormat::Bam => bgzf::compress(&bam::header(header, contigs)?)?,
            RecordFormat::Cram(reference, version) => {
                cram = Some(CramEncoder::new(Arc::clone(reference), *version, self.is_sorted, &header));
                self.cram_header = Some(header);
                Vec::new()
            }
        };
        let start = |memory| RecordCompressor::new(cram, self.is_sorted, memory, Arc::clone(&self.monitor));
        self.compressor = self.memory.take().map(start);
        self.put(&bytes)
    }

    fn put_cram_header(&mut self) -> Result<()> {
        let (Some(header), RecordFormat::Cram(reference, version)) = (self.cram_header.take(), &self.format) else {
            return Ok(());
        };
        self.put(&cram::file_start(reference.with_checksums(header)?, *version)?)
    }

    pub fn write(&mut self, block: EncodedBlock) -> Result<()> {
        self.put_cram_header()?;
        let Some(mut compressor) = self.compressor.take() else { return self.put(&block.bytes) };
        let result = compressor.push(block, &mut |group| self.write_group(group));
        self.compressor = Some(compressor);
        result
    }

    fn write_group(&mut self, group: CompressedGroup) -> Result<()> {
        match group {
            CompressedGroup::Bgzf(bytes, records) => {
                if let Some(FileIndex::Bins(index)) = &mut self.index {
                    index.add(self.bytes, &records)?;
                }
                self.put(&bytes)
            }
            CompressedGroup::Cram(slice) => {
                let container = slice.container(self.records);
                if let Some(FileIndex::Cram(index)) = &mut self.index {
                    index.add(self.bytes, &container, &slice)?;
                }
                self.records += slice.records;
                self.put(&container.start)?;
                self.put(&slice.blocks.bytes)
            }
        }
    }

    /// Writes the records that are still being compressed. No more may follow.
    pub fn end_records(&mut self) -> Result<()> {
        self.put_cram_header()?;
        self.compressor.take().map_or(Ok(()), |compressor| compressor.finish(&mut |group| self.write_group(group)))
    }

    /// Puts the file in place, together with its index and the `reports` on it.
    pub fn finish(mut self, reports: Vec<Output>) -> Result<()> {
        self.end_records()?;
        match self.format {
            RecordFormat::CompressedSam | RecordFormat::Bam => self.put(bgzf::END_MARKER)?,
            RecordFormat::Cram(..) => self.put(&cram::file_end())?,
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

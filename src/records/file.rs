//! The sink that writes blocks as they come, and their index if they are sorted.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::block::{Block, BlockFormat, Layout};
use super::cram::{self, CramIndex};
use super::index::BinIndex;
use super::sink::Sink;
use super::{bam, bgzf, index_files};
use crate::seq::contigs::Contigs;
use crate::support::output::Output;

enum Index {
    Bins(Box<BinIndex>),
    Cram(CramIndex),
}

pub struct FileSink {
    output: Output,
    path: Option<PathBuf>,
    format: BlockFormat,
    /// The bytes that have been written and, in CRAM, the records.
    bytes: u64,
    records: u64,
    /// Every name that the file's index might have. The contigs decide.
    index_paths: Vec<PathBuf>,
    index: Option<Index>,
    index_files: Vec<Output>,
}

impl FileSink {
    pub fn create(path: Option<&Path>, layout: Layout, index_paths: Vec<PathBuf>) -> Result<FileSink> {
        let format = BlockFormat { layout, tally: Default::default() };
        let (output, path) = (Output::create(path)?, path.map(Into::into));
        Ok(FileSink { output, path, format, bytes: 0, records: 0, index_paths, index: None, index_files: Vec::new() })
    }

    pub fn folder(&self) -> PathBuf {
        self.output.folder()
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        self.output.write(bytes)
    }
}

impl Sink for FileSink {
    fn block_format(&self) -> BlockFormat {
        self.format.clone()
    }

    fn start(&mut self, header: Vec<u8>, contigs: &Contigs) -> Result<()> {
        let mut index_path = None;
        if !self.index_paths.is_empty() {
            let bins = self.format.layout.is_bgzf().then(|| BinIndex::new(contigs));
            let extension = bins.as_ref().map_or("crai", BinIndex::extension);
            index_path = self.index_paths.iter().find(|path| path.extension() == Some(extension.as_ref())).cloned();
            self.index = Some(bins.map_or(Index::Cram(CramIndex::default()), |bins| Index::Bins(bins.into())));
        }
        if let Some(path) = &self.path {
            self.index_files = index_files::open(&mut self.output, path, index_path)?;
        }
        let bytes = match &self.format.layout {
            Layout::Sam | Layout::Unsorted => header,
            Layout::CompressedSam => bgzf::compress(&header, bgzf::QUICK)?,
            Layout::Bam => bgzf::compress(&bam::header(header, contigs)?, bgzf::QUICK)?,
            Layout::Cram(reference) => cram::file_start(&reference.with_checksums(&header))?,
        };
        self.put(&bytes)
    }

    fn write(&mut self, block: Block) -> Result<()> {
        match block {
            Block::Bytes(bytes, places) => {
                if let Some(Index::Bins(index)) = &mut self.index {
                    index.add(self.bytes, &places)?;
                }
                self.put(&bytes)
            }
            Block::Cram(slice) if slice.records == 0 => Ok(()),
            Block::Cram(slice) => {
                let container = slice.container(self.records);
                if let Some(Index::Cram(index)) = &mut self.index {
                    index.add(self.bytes, &container, &slice)?;
                }
                self.records += slice.records;
                self.put(&container.start)?;
                self.put(&slice.blocks)
            }
        }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        match self.format.layout {
            Layout::CompressedSam | Layout::Bam => self.put(bgzf::END_MARKER)?,
            Layout::Cram(_) => self.put(&cram::file_end())?,
            Layout::Sam | Layout::Unsorted => {}
        }
        // Readers warn of an index that is older than its file, so it is written last.
        if let Some(index) = self.index {
            let bytes = match index {
                Index::Bins(index) => index.finish()?,
                Index::Cram(index) => index.finish()?,
            };
            self.index_files.iter_mut().try_for_each(|file| file.write(&bytes))?;
        }
        Output::finish_all([self.output].into_iter().chain(self.index_files).collect())
    }
}

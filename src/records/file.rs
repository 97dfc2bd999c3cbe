//! The sink that writes blocks as they come, and their index if they are sorted.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::block::{Block, BlockFormat, Layout};
use super::cram::{self, CramIndex};
use super::index::BinIndex;
use super::sink::Sink;
use super::{bam, bgzf};
use crate::seq::contigs::Contigs;
use crate::support::output::Output;

enum Index {
    Bins(Box<BinIndex>),
    Cram(CramIndex),
}

pub struct FileSink {
    output: Output,
    format: BlockFormat,
    /// The bytes that have been written and, in CRAM, the records.
    bytes: u64,
    records: u64,
    /// Every name that the file's index might have. The contigs decide.
    index_paths: Vec<PathBuf>,
    index: Option<(Index, Output)>,
}

impl FileSink {
    pub fn create(path: Option<&Path>, layout: Layout, index_paths: Vec<PathBuf>) -> Result<FileSink> {
        let format = BlockFormat { layout, tally: Default::default() };
        Ok(FileSink { output: Output::create(path)?, format, bytes: 0, records: 0, index_paths, index: None })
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
        if !self.index_paths.is_empty() {
            let bins = self.format.layout.is_bgzf().then(|| BinIndex::new(contigs));
            let extension = bins.as_ref().map_or("crai", BinIndex::extension);
            let is_own = |path: &mut PathBuf| path.extension().is_some_and(|own| own == extension);
            let path = self.index_paths.extract_if(.., is_own).next().expect("each kind has a name");
            let index = bins.map_or(Index::Cram(CramIndex::default()), |bins| Index::Bins(bins.into()));
            self.index = Some((index, Output::create(Some(&path))?));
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
                if let Some((Index::Bins(index), _)) = &mut self.index {
                    index.add(self.bytes, &places)?;
                }
                self.put(&bytes)
            }
            Block::Cram(slice) if slice.records == 0 => Ok(()),
            Block::Cram(slice) => {
                let container = slice.container(self.records);
                if let Some((Index::Cram(index), _)) = &mut self.index {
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
        let mut outputs = vec![self.output];
        // Readers warn of an index that is older than its file, so it is written last.
        if let Some((index, mut output)) = self.index {
            output.write(&match index {
                Index::Bins(index) => index.finish()?,
                Index::Cram(index) => index.finish()?,
            })?;
            outputs.push(output);
        }
        Output::finish_all(outputs)?;
        // An index of the other kind is of the file that was replaced, and readers might prefer it.
        self.index_paths.iter().filter(|path| path.is_file()).try_for_each(|path| {
            std::fs::remove_file(path).with_context(|| format!("cannot remove the outdated index {}", path.display()))
        })
    }
}

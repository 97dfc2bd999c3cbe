//! Where records go. Any thread encodes a run of them into a block, and one writes the blocks in order.

use std::sync::Arc;

use anyhow::Result;

use super::bgzf;
use super::record::Record;
use crate::seq::contigs::Contigs;
use crate::support::output::Output;

/// The bytes of one format.
pub trait Encoder: Send + Sync {
    /// `text` is the header as SAM has it.
    fn header(&self, text: Vec<u8>, contigs: &Contigs) -> Result<Vec<u8>>;
    fn push(&self, record: &Record, contigs: &Contigs, block: &mut Vec<u8>) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Bgzf,
}

/// What the threads that make blocks need to know of a sink.
#[derive(Clone)]
pub struct BlockFormat {
    pub encoder: Arc<dyn Encoder>,
    pub compression: Compression,
}

impl BlockFormat {
    /// Makes encoded records ready for the sink.
    pub fn seal(&self, block: Vec<u8>) -> Result<Vec<u8>> {
        match self.compression {
            Compression::None => Ok(block),
            Compression::Bgzf => bgzf::compress(&block),
        }
    }
}

pub trait Sink {
    fn block_format(&self) -> BlockFormat;
    fn start(&mut self, header_text: Vec<u8>, contigs: &Contigs) -> Result<()>;
    fn write(&mut self, block: Vec<u8>) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Writes blocks as they come.
pub struct FileSink {
    pub output: Output,
    pub format: BlockFormat,
}

impl Sink for FileSink {
    fn block_format(&self) -> BlockFormat {
        self.format.clone()
    }

    fn start(&mut self, header_text: Vec<u8>, contigs: &Contigs) -> Result<()> {
        self.write(self.format.seal(self.format.encoder.header(header_text, contigs)?)?)
    }

    fn write(&mut self, block: Vec<u8>) -> Result<()> {
        self.output.write(&block)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.format.compression == Compression::Bgzf {
            self.output.write(bgzf::END_MARKER)?;
        }
        self.output.finish()
    }
}

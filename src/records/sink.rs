//! Where blocks of records go. One thread hands them over in order.

use anyhow::Result;

use super::block::{Block, BlockFormat};
use crate::seq::contigs::Contigs;

pub trait Sink {
    fn block_format(&self) -> BlockFormat;
    /// `header` is as SAM has it.
    fn start(&mut self, header: Vec<u8>, contigs: &Contigs) -> Result<()>;
    fn write(&mut self, block: Block) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

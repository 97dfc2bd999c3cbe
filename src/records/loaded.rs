//! What the library needs of an aligner.

use anyhow::Result;

use super::block::Block;
use crate::fm::genome::Genome;
use crate::seq::input::Input;
use crate::support::pipeline::TryIter;

#[derive(Clone, Copy, PartialEq)]
pub enum MateLayout {
    Single,
    Interleaved,
}

/// An aligner whose index stays loaded for run after run.
pub trait LoadedAligner: Send + Sync {
    fn genome(&self) -> &Genome;

    /// The SAM records that the command would give for a file that holds `input`.
    fn run(&self, input: Input, mates: MateLayout) -> Result<TryIter<Block>>;
}

//! Cuts long kernels into several launches on a card whose driver kills any that runs for two seconds.
//!
//! Only the kernels that scan the whole text or compare suffixes need it. The others pass over a block a fixed number of
//! times, and a card reads its whole memory in a fraction of a second.

use std::ops::Range;

use anyhow::Result;

use crate::gpu::{Description, Stream};

/// The most steps that a launch may need of each multiprocessor. A step compares two words, or takes as long: about 40
/// instructions and 16 bytes. On 64 lanes at 1 GHz with 6 GB/s for each multiprocessor, these take 0.2 s.
const STEPS_PER_MULTIPROCESSOR: u64 = 1 << 26;

/// The thread blocks in a launch, if each takes at most `steps`. It is never so few that multiprocessors idle.
pub fn blocks_per_launch(card: &Description, steps: u64) -> u64 {
    if card.has_watchdog { card.multiprocessors * (STEPS_PER_MULTIPROCESSOR / steps).max(1) } else { u64::MAX }
}

/// Calls `launch` with consecutive ranges of `blocks` thread blocks, of which each takes at most `steps`. Without a
/// watchdog there is one range.
pub fn in_launches(stream: &Stream, blocks: u64, steps: u64, launch: &dyn Fn(Range<u64>) -> Result<()>) -> Result<()> {
    let most = blocks_per_launch(&stream.gpu.description, steps).min(blocks).max(1);
    (0..blocks).step_by(most as usize).try_for_each(|first| {
        if first > 0 {
            // Some drivers submit queued launches as one batch, and the watchdog times the batch.
            stream.wait()?;
        }
        launch(first..blocks.min(first + most))
    })
}

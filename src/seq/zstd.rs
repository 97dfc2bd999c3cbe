//! Inflates zstd, whose window with `--long` can be larger than everything else that a job holds.

use std::io::{self, BufRead, ErrorKind, Read};
use std::sync::Arc;

use crate::support::budget::{Budget, Kept};

/// Whether `start` is that of a frame, or of the skippable frame that pzstd starts with.
pub fn starts_frame(start: &[u8]) -> bool {
    matches!(start, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

/// The size of the window of the frame that starts with `header`, or `None` if the window is the whole content.
fn window_bytes(header: &[u8]) -> Option<u64> {
    match *header {
        [0x28, _, _, _, flags, window, ..] if flags & 0x20 == 0 => {
            Some((8 + u64::from(window & 7)) << (7 + (window >> 3)))
        }
        [0x28, ..] => None,
        // pzstd starts with a frame to skip, and never uses a window over that of `zstd -19`.
        _ => Some(8 << 20),
    }
}

pub struct ZstdReader<R> {
    decoder: ::zstd::Decoder<'static, R>,
    /// Only the `filled` part of the window takes memory.
    window: u64,
    filled: u64,
    budget: Arc<Budget>,
    kept: Kept,
}

impl<R: BufRead> ZstdReader<R> {
    pub fn new(file: R, header: &[u8], budget: &Arc<Budget>) -> io::Result<Self> {
        let mut decoder = ::zstd::Decoder::with_buffer(file)?;
        decoder.window_log_max(31)?;
        let content = ::zstd::zstd_safe::get_frame_content_size(header).ok().flatten();
        let window = window_bytes(header).into_iter().chain(content).min().unwrap_or(0);
        // An ordinary window is set aside at once, so that any refusal counts it.
        let filled = window.min(8 << 20);
        Ok(ZstdReader { decoder, window, filled, budget: Arc::clone(budget), kept: budget.keep(filled) })
    }
}

impl<R: BufRead> Read for ZstdReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        if self.filled < self.window {
            self.filled = self.window.min(self.filled + count as u64);
            self.kept.raise_to(self.filled);
            if self.filled > 16 << 20 && !self.budget.fits(0) {
                let refusal = self.budget.refusal(self.window - self.filled);
                return Err(io::Error::new(ErrorKind::OutOfMemory, format!("for zstd's long window alone, {refusal}")));
            }
        }
        Ok(count)
    }
}

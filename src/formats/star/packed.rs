//! Values of one width as a stream of bits, the low ones first.

use anyhow::Result;

use crate::support::staging::StagedFile;

/// The most that a writer holds.
pub const BUFFER_BYTES: u64 = 4 << 20;

/// STAR pads a stream so that it can read a word at any value.
pub fn stream_bytes(count: u64, width: u32) -> u64 {
    (count - 1) * u64::from(width) / 8 + 8
}

/// Writes one part of a stream. The parts beside it may share its first and its last byte.
pub struct PackedWriter<'a> {
    file: &'a StagedFile,
    width: u32,
    /// Where the buffer goes in the file, and its whole bytes.
    offset: u64,
    buffer: Vec<u8>,
    filled: usize,
    /// The bits that fill no byte yet, and how many there are.
    rest: u64,
    rest_bits: u32,
    /// The first byte, which is written last.
    first: Option<u8>,
}

impl<'a> PackedWriter<'a> {
    /// For `count` values of at most 56 bits, from `first_bit` of the file on.
    pub fn new(file: &'a StagedFile, first_bit: u64, count: u64, width: u32) -> Self {
        let buffer = vec![0; stream_bytes(count, width).min(BUFFER_BYTES) as usize + 8];
        PackedWriter {
            file,
            width,
            offset: first_bit / 8,
            buffer,
            filled: 0,
            rest: 0,
            rest_bits: (first_bit % 8) as u32,
            first: None,
        }
    }

    #[inline(always)]
    pub fn extend(&mut self, mut values: impl ExactSizeIterator<Item = u64>) -> Result<()> {
        let width = self.width;
        while values.len() > 0 {
            let room = (self.buffer.len() - self.filled) / 8;
            let PackedWriter { mut filled, mut rest, mut rest_bits, .. } = *self;
            for value in values.by_ref().take(room) {
                let bits = rest | value << rest_bits;
                let bytes = (rest_bits + width) / 8;
                self.buffer[filled..][..8].copy_from_slice(&bits.to_le_bytes());
                filled += bytes as usize;
                rest = bits >> (8 * bytes);
                rest_bits = (rest_bits + width) % 8;
            }
            self.filled = filled;
            self.rest = rest;
            self.rest_bits = rest_bits;
            if room == 0 {
                self.flush()?;
            }
        }
        Ok(())
    }

    #[cold]
    fn flush(&mut self) -> Result<()> {
        let skipped = usize::from(self.first.is_none());
        self.first.get_or_insert(self.buffer[0]);
        self.file.write_at(self.offset + skipped as u64, &self.buffer[skipped..self.filled])?;
        self.offset += std::mem::take(&mut self.filled) as u64;
        Ok(())
    }
}

/// Ends the `parts` of a stream, in order, and pads it. The stream starts at `offset` and the file has `size` bytes.
pub fn finish<'a, 'b: 'a>(
    parts: impl Iterator<Item = &'a mut PackedWriter<'b>>,
    file: &StagedFile,
    mut offset: u64,
    size: u64,
) -> Result<()> {
    let mut shared = 0;
    for part in parts {
        part.flush()?;
        file.write_at(offset, &[shared | part.first.expect("it was flushed")])?;
        offset = part.offset;
        shared = part.rest as u8;
    }
    let mut padding = vec![0; (size - offset) as usize];
    padding[0] = shared;
    file.write_at(offset, &padding)
}

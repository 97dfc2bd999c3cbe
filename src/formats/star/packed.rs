//! STAR's packed arrays: values of one bit width, stored from the low bits of each byte.

use anyhow::Result;

use crate::support::staging::StagedFile;

/// The largest buffer of a writer.
pub const BUFFER_BYTES: u64 = 4 << 20;

/// The size of an array of `count` values. STAR pads it so that it can load eight bytes at any value.
pub fn stream_bytes(count: u64, width: u32) -> u64 {
    (count - 1) * u64::from(width) / 8 + 8
}

pub trait ValueSink {
    fn extend(&mut self, values: impl ExactSizeIterator<Item = u64>) -> Result<()>;
}

/// Values that one core packs in memory, for a writer to append.
pub struct PackedValues {
    width: u32,
    /// The words are zero after the first `bits` bits.
    words: Vec<u64>,
    bits: usize,
}

impl PackedValues {
    /// For at most `count` values.
    pub fn new(count: usize, width: u32) -> PackedValues {
        PackedValues { width, words: vec![0; count * width as usize / 64 + 2], bits: 0 }
    }

    #[inline(always)]
    pub fn pack(&mut self, values: impl Iterator<Item = u64>) {
        let PackedValues { width, mut bits, .. } = *self;
        for value in values {
            let words = &mut self.words[bits / 64..][..2];
            words[0] |= value << (bits % 64);
            words[1] = value >> 1 >> (63 - bits % 64);
            bits += width as usize;
        }
        self.bits = bits;
    }
}

impl ValueSink for PackedValues {
    #[inline(always)]
    fn extend(&mut self, values: impl ExactSizeIterator<Item = u64>) -> Result<()> {
        self.pack(values);
        Ok(())
    }
}

/// Writes one part of an array. Its first and its last byte may be shared with the neighbouring parts.
pub struct PackedWriter<'a> {
    file: &'a StagedFile,
    width: u32,
    /// The file offset of the buffer's first byte.
    offset: u64,
    buffer: Vec<u8>,
    filled: usize,
    /// The bits that do not fill a byte yet, and their number.
    rest: u64,
    rest_bits: u32,
    /// The part's first byte, which `finish` writes once it has the previous part's last bits.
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

    pub fn append(&mut self, piece: &PackedValues) -> Result<()> {
        let (mut words, last) = piece.words.split_at(piece.bits / 64);
        while !words.is_empty() {
            let PackedWriter { mut rest, rest_bits, .. } = *self;
            let room = self.buffer[self.filled..].chunks_exact_mut(8);
            let (now, later) = words.split_at(room.len().min(words.len()));
            for (bytes, word) in room.zip(now) {
                bytes.copy_from_slice(&(rest | word << rest_bits).to_le_bytes());
                rest = word >> 1 >> (63 - rest_bits);
            }
            self.filled += size_of_val(now);
            self.rest = rest;
            words = later;
            if !words.is_empty() {
                self.flush()?;
            }
        }
        self.pack((0..piece.bits % 64).map(|bit| last[0] >> bit & 1), 1)
    }

    #[inline(always)]
    fn pack(&mut self, mut values: impl ExactSizeIterator<Item = u64>, width: u32) -> Result<()> {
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

impl ValueSink for PackedWriter<'_> {
    #[inline(always)]
    fn extend(&mut self, values: impl ExactSizeIterator<Item = u64>) -> Result<()> {
        self.pack(values, self.width)
    }
}

/// Flushes the `parts` of an array in order, joins their shared bytes and pads the array. It starts at `offset`, in a
/// file of `size` bytes.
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

//! Chooses and runs the codec for a block. The choice depends on that block's bytes alone.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_uint};

use anyhow::{Context, Result};
// The functions below are those of htscodecs, which htslib carries.
use hts_sys as _;
use libdeflater::{CompressionLvl, Compressor};

unsafe extern "C" {
    fn rans_compress(data: *const u8, size: c_uint, stored_size: *mut c_uint, order: c_int) -> *mut u8;
    fn rans_compress_4x16(data: *const u8, size: c_uint, stored_size: *mut c_uint, flags: c_int) -> *mut u8;
    fn tok3_encode_names(
        names: *mut c_char,
        size: c_int,
        level: c_int,
        is_arithmetic: c_int,
        stored_size: *mut c_int,
        last_start: *mut c_int,
    ) -> *mut u8;
    fn tok3_decode_names(stored: *const u8, stored_size: u32, size: *mut u32) -> *mut u8;
}

/// The value is the minor version.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CramVersion {
    #[default]
    V3_0 = 0,
    V3_1 = 1,
}

impl CramVersion {
    pub fn parse(text: &str) -> Result<CramVersion, &'static str> {
        match text {
            "3.0" => Ok(CramVersion::V3_0),
            "3.1" => Ok(CramVersion::V3_1),
            _ => Err("expected 3.0 or 3.1"),
        }
    }
}

/// What a block holds, as far as that decides which codecs are worth trying.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// Small numbers that do not depend on the previous record's.
    Counts,
    Numbers,
    /// Few symbols, each of which depends on the one before: qualities, bases, and the bytes of SAM flags.
    Correlated,
    /// Read names, each with a NUL after it.
    Names,
    Text,
}

/// Compression methods, as the specification numbers them.
pub const RAW: u8 = 0;
const GZIP: u8 = 1;
const RANS_4X8: u8 = 4;
const RANS_NX16: u8 = 5;
const NAME_TOKENISER: u8 = 8;

/// The flags of rANS. CRAM 3.0 has only the orders. In order 1, the byte before is the context.
const ORDER_0: c_int = 0;
const ORDER_1: c_int = 1;
const RUN_LENGTHS: c_int = 0x40;

/// Higher levels gain less than 1% of a file.
const GZIP_LEVEL: i32 = 5;
const TOKENISER_LEVEL: c_int = 3;
/// For a long block, a further codec must first promise a tenth less on this many bytes.
const SAMPLE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
enum Codec {
    Gzip,
    Rans(c_int),
}

/// Takes over a result of htscodecs, which is null if it failed.
///
/// # Safety
/// `bytes` must be null, or come from malloc and hold `size` bytes.
unsafe fn take_allocated(bytes: *mut u8, size: usize) -> Option<Vec<u8>> {
    // SAFETY: the caller vouches for the size and for malloc, and the pointer is not used after it is freed.
    unsafe {
        let copy = (!bytes.is_null()).then(|| std::slice::from_raw_parts(bytes, size).to_vec());
        libc::free(bytes.cast());
        copy
    }
}

fn rans(data: &[u8], flags: c_int, version: CramVersion) -> Result<Vec<u8>> {
    let compress = if version == CramVersion::V3_0 { rans_compress } else { rans_compress_4x16 };
    let size = i32::try_from(data.len())? as c_uint;
    let mut stored_size = 0;
    // SAFETY: both functions only read the `size` bytes, and return null or `stored_size` bytes from malloc.
    unsafe {
        let stored = compress(data.as_ptr(), size, &mut stored_size, flags);
        take_allocated(stored, stored_size as usize).context("there is no memory to compress a CRAM block")
    }
}

/// `None` if the tokeniser refuses the names or would not give them back, as with some that SAM does not allow.
fn tokenise(names: &[u8]) -> Option<Vec<u8>> {
    let size =
        c_int::try_from(names.len()).ok().filter(|_| names.iter().all(|&byte| matches!(byte, 0 | b'!'..=b'~')))?;
    // The tokeniser writes to its input, and looks for known kinds of name at fixed offsets from a name's start.
    let mut copy = [names, &[0; 64]].concat();
    let (mut stored_size, mut restored_size) = (0, 0);
    // SAFETY: each function gets a buffer of the size that it is told, and returns null or so many bytes from malloc as it says.
    unsafe {
        let stored = tok3_encode_names(
            copy.as_mut_ptr().cast(),
            size,
            TOKENISER_LEVEL,
            0,
            &mut stored_size,
            std::ptr::null_mut(),
        );
        let stored = take_allocated(stored, stored_size as usize)?;
        let restored = tok3_decode_names(stored.as_ptr(), stored.len() as u32, &mut restored_size);
        (take_allocated(restored, restored_size as usize)? == names).then_some(stored)
    }
}

fn gzip_with(deflater: &mut Compressor, data: &[u8]) -> Result<Vec<u8>> {
    let mut stored = vec![0; deflater.gzip_compress_bound(data.len())];
    let size = deflater.gzip_compress(data, &mut stored)?;
    stored.truncate(size);
    Ok(stored)
}

pub fn gzip(data: &[u8]) -> Result<Vec<u8>> {
    gzip_with(&mut Compressor::new(CompressionLvl::default()), data)
}

pub struct BlockCompressor {
    version: CramVersion,
    deflater: Compressor,
}

impl BlockCompressor {
    pub fn new(version: CramVersion) -> BlockCompressor {
        BlockCompressor {
            version,
            deflater: Compressor::new(CompressionLvl::new(GZIP_LEVEL).expect("the level is valid")),
        }
    }

    fn run(&mut self, codec: Codec, data: &[u8]) -> Result<Vec<u8>> {
        match codec {
            Codec::Gzip => gzip_with(&mut self.deflater, data),
            Codec::Rans(flags) => rans(data, flags, self.version),
        }
    }

    /// The codec that usually wins, and the others that are worth trying. Order 1 has large tables, which pay only for few
    /// symbols or much data. gzip wins where whole values repeat, as the qualities of secondary records do.
    fn candidates(&self, contents: Contents, is_long: bool) -> (Codec, &'static [Codec]) {
        use Codec::*;
        match contents {
            Contents::Counts => (Rans(ORDER_0), &[]),
            Contents::Numbers | Contents::Text if is_long => (Rans(ORDER_1), &[Gzip]),
            Contents::Numbers if self.version == CramVersion::V3_1 => (Rans(ORDER_0), &[Gzip, Rans(RUN_LENGTHS)]),
            Contents::Numbers => (Rans(ORDER_0), &[Gzip]),
            Contents::Correlated => (Rans(ORDER_1), &[Gzip]),
            Contents::Text | Contents::Names => (Gzip, &[]),
        }
    }

    /// Gives the method, and the data as it is stored.
    pub fn compress<'a>(&mut self, data: &'a [u8], contents: Contents) -> Result<(u8, Cow<'a, [u8]>)> {
        if (contents, self.version) == (Contents::Names, CramVersion::V3_1)
            && let Some(stored) = tokenise(data)
        {
            return Ok((NAME_TOKENISER, stored.into()));
        }
        let is_long = data.len() > 4 * SAMPLE_BYTES;
        let (mut codec, others) = self.candidates(contents, is_long);
        let mut stored = self.run(codec, data)?;
        for &other in others {
            if is_long {
                let sample = self.run(other, &data[data.len() / 2..][..SAMPLE_BYTES])?;
                if 10 * sample.len() * data.len() > 9 * stored.len() * SAMPLE_BYTES {
                    continue;
                }
            }
            let whole = self.run(other, data)?;
            if whole.len() < stored.len() {
                (codec, stored) = (other, whole);
            }
        }
        Ok(match (codec, self.version) {
            _ if stored.len() >= data.len() => (RAW, data.into()),
            (Codec::Gzip, _) => (GZIP, stored.into()),
            (Codec::Rans(_), CramVersion::V3_0) => (RANS_4X8, stored.into()),
            (Codec::Rans(_), CramVersion::V3_1) => (RANS_NX16, stored.into()),
        })
    }
}

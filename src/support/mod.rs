//! Plumbing that knows nothing of DNA.

pub mod memory;
pub mod monitor;
pub mod output;
pub mod pending_file;
pub mod pipeline;
pub mod region;

/// Starts loading `value` into the cache.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(value.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// The SplitMix64 finaliser, as `scramble` in kernels/common.cuh.
pub fn scramble(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// The bits needed to write `value`.
pub fn bit_length(value: u64) -> u64 {
    u64::from(u64::BITS - value.leading_zeros())
}

/// Locks a mutex even if a thread panicked while holding it; that panic is reported elsewhere.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Bytes from a file, short and safe enough to quote in a message.
pub fn quote(bytes: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(80)]);
    format!("{shown:?}{}", if bytes.len() > 80 { "..." } else { "" })
}

/// The CRC-32 of `bytes`, computed on all cores.
pub fn checksum(bytes: &[u8]) -> u32 {
    use rayon::prelude::*;
    let hash = |piece| {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(piece);
        hasher
    };
    let join = |mut left: crc32fast::Hasher, right| {
        left.combine(&right);
        left
    };
    bytes.par_chunks(4 << 20).map(hash).reduce(crc32fast::Hasher::new, join).finalize()
}

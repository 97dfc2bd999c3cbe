//! Functions too small for a file each.

/// Starts loading `value` into the L1 cache, or only into L2. It does nothing on other processors than these two.
#[inline(always)]
fn prefetch_to<const LEVEL: u8, T>(value: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if LEVEL == 1 { _mm_prefetch::<_MM_HINT_T0>(value.cast()) } else { _mm_prefetch::<_MM_HINT_T1>(value.cast()) }
    }
    // Rust's intrinsic for this is not stable.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: `prfm` changes no register, flag or memory, and never faults, whatever the address.
    unsafe {
        std::arch::asm!(
            "prfm pldl{level}keep, [{address}]",
            level = const LEVEL,
            address = in(reg) value,
            options(nostack, preserves_flags, readonly)
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = value;
}

/// Starts loading `value` into the cache.
#[inline(always)]
pub fn prefetch<T>(value: *const T) {
    prefetch_to::<1, T>(value);
}

/// Starts loading `value` into the L2 cache, which can have more loads outstanding than L1.
#[inline(always)]
pub fn prefetch_far<T>(value: *const T) {
    prefetch_to::<2, T>(value);
}

/// To be called for each record in turn, in a block that another core wrote. A record's length says where the next one
/// starts, so without this the walk would wait for one cache miss after another.
#[inline(always)]
pub fn prefetch_behind(record: &[u8]) {
    const DISTANCE: usize = 2048;
    for offset in (0..record.len().min(DISTANCE)).step_by(64) {
        prefetch(record.as_ptr().wrapping_add(DISTANCE + offset));
    }
}

/// The first place from `start` on at which two strings of one length differ.
#[inline]
pub fn next_difference(one: &[u8], other: &[u8], start: usize) -> Option<usize> {
    let ((words, rest), (other_words, other_rest)) = (one[start..].as_chunks(), other[start..].as_chunks());
    for (index, (&word, &other_word)) in words.iter().zip(other_words).enumerate() {
        let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes(other_word);
        if difference != 0 {
            return Some(start + 8 * index + difference.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().zip(other_rest).position(|(one, other)| one != other).map(|index| one.len() - rest.len() + index)
}

/// Calls `step` on each item until it returns false. 32 items are interleaved, so that their prefetches arrive in time.
/// Mark `step` `#[inline(always)]`: a closure that is not inlined lacks the instructions of a `multiversion` caller.
#[inline(always)]
pub fn take_turns<T>(mut waiting: impl Iterator<Item = T>, mut step: impl FnMut(&mut T) -> bool) {
    let mut started: Vec<T> = waiting.by_ref().take(32).collect();
    let mut turn = 0;
    while let Some(item) = started.get_mut(turn) {
        if !step(item) {
            match waiting.next() {
                Some(next) => *item = next,
                None => drop(started.swap_remove(turn)),
            }
        }
        turn = if turn + 1 < started.len() { turn + 1 } else { 0 };
    }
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

/// Text for a line of a header, in which no tab or line break may stand.
pub fn on_one_line(text: &str) -> String {
    let escape = |character: char| {
        if character.is_control() { character.escape_default().to_string() } else { character.into() }
    };
    text.chars().map(escape).collect()
}

//! Large zeroed arrays in huge pages, which fault and miss the TLB far less than a `Vec`'s.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::{AtomicU32, AtomicU64};

use anyhow::{Context, Result};
use bytemuck::Pod;
use memmap2::{Advice, MmapMut, RemapOptions, UncheckedAdvice};
use rayon::prelude::*;

use super::memory::{MIB, Size};

const HUGE_PAGE: usize = 2 << 20;

pub struct HugePageArray<T> {
    map: MmapMut,
    element: PhantomData<T>,
}

fn shortage(bytes: usize) -> String {
    format!("cannot allocate {} of host memory; free some, or give the job more", Size(bytes as u64))
}

/// An empty `Vec` whose room is in huge pages, for a result that must be a `Vec`.
pub fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let mut values = Vec::<T>::with_capacity(capacity);
    let start = values.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    if let bytes @ HUGE_PAGE.. = (capacity * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE {
        // SAFETY: the pages lie within the allocation, and the advice changes none of their contents.
        unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
    values
}

/// The same with its pages already there, which all cores have waited for.
pub fn touched_vec(capacity: usize) -> Vec<u64> {
    const PAGE_WORDS: usize = 4096 / size_of::<u64>();
    let mut words = huge_vec(capacity);
    let pages = words.spare_capacity_mut()[..capacity].par_chunks_mut(PAGE_WORDS).with_min_len(512);
    pages.for_each(|page| _ = std::hint::black_box(page[0].write(0)));
    words
}

/// Zeroes `values` on all cores, so that later writes to new memory need not wait for its pages.
pub fn clear_on_cores<T: Pod + Send>(values: &mut [T]) {
    values.par_chunks_mut(HUGE_PAGE / size_of::<T>()).for_each(bytemuck::fill_zeroes);
}

/// Zeros, whose pages cost memory only once they are touched.
pub fn huge_map(bytes: usize) -> Result<MmapMut> {
    let map = MmapMut::map_anon(bytes).with_context(|| shortage(bytes))?;
    // Only a hint, which kernels without huge pages refuse.
    let _ = map.advise(Advice::HugePage);
    Ok(map)
}

impl<T: Pod> HugePageArray<T> {
    pub fn zeroed(length: usize) -> Result<Self> {
        Ok(HugePageArray { map: huge_map(length * size_of::<T>())?, element: PhantomData })
    }

    /// Makes room for at least `length` elements without copying. New elements are zero.
    pub fn grow(&mut self, length: usize) -> Result<()> {
        if length <= self.len() {
            return Ok(());
        }
        let bytes = length.max(self.len() + self.len() / 2).next_multiple_of(2 << 20) * size_of::<T>();
        // SAFETY: the map is anonymous, so no file bounds it, and `&mut self` rules out borrows.
        unsafe { self.map.remap(bytes, RemapOptions::new().may_move(true)) }.with_context(|| shortage(bytes))
    }

    /// Zeroes a range, and gives its whole huge pages back to the system.
    pub fn discard(&mut self, range: Range<usize>) {
        let [start, end] = [range.start, range.end].map(|index| index * size_of::<T>());
        let first = start.next_multiple_of(HUGE_PAGE).min(end);
        // The rest of the last page goes too if it is zero, so that ranges discarded from the back leave no pages behind.
        let page_end = end.next_multiple_of(HUGE_PAGE).min(self.map.len());
        let is_rest_zero = first < end && self.map[end..page_end].iter().all(|&byte| byte == 0);
        let last = if is_rest_zero { page_end } else { (end / HUGE_PAGE * HUGE_PAGE).max(first) };
        // SAFETY: the map is private and anonymous, so its pages come back as zeros, and `&mut self` rules out borrows.
        let discard = || unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, first, last - first) };
        if first < last && discard().is_ok() {
            self.map[start..first].fill(0);
            self.map[last.min(end)..end].fill(0);
        } else {
            self.map[start..end].fill(0);
        }
    }
}

impl HugePageArray<u64> {
    /// For several threads to write to.
    pub fn shared(&mut self) -> &[AtomicU64] {
        as_atomic(self)
    }
}

pub fn as_atomic(words: &mut [u64]) -> &[AtomicU64] {
    const { assert!(align_of::<u64>() == align_of::<AtomicU64>()) };
    // SAFETY: the two types have one size and alignment, and the `&mut` rules out any other access.
    unsafe { std::slice::from_raw_parts(words.as_mut_ptr().cast(), words.len()) }
}

pub fn as_atomic_halves(values: &mut [u32]) -> &[AtomicU32] {
    // SAFETY: `AtomicU32` has the size of a `u32` and that alignment, and the `&mut` rules out any other access.
    unsafe { std::slice::from_raw_parts(values.as_mut_ptr().cast(), values.len()) }
}

impl<T: Pod> Deref for HugePageArray<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map)
    }
}

impl<T: Pod> DerefMut for HugePageArray<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map)
    }
}

/// A list that grows without being copied, so that it never takes more than its items and one huge page.
pub struct GrowingList<T> {
    items: HugePageArray<T>,
    length: usize,
}

impl<T: Pod> GrowingList<T> {
    pub fn new() -> Result<Self> {
        Ok(GrowingList { items: HugePageArray::zeroed(1 << 12)?, length: 0 })
    }

    pub fn bytes_for(length: u64) -> u64 {
        let bytes = length * size_of::<T>() as u64;
        if length <= 1 << 12 { bytes } else { bytes + 2 * MIB }
    }

    pub fn extend(&mut self, items: &[T]) -> Result<()> {
        self.items.grow(self.length + items.len())?;
        self.items[self.length..][..items.len()].copy_from_slice(items);
        self.length += items.len();
        Ok(())
    }

    /// New items are zero.
    pub fn resize(&mut self, length: usize) -> Result<()> {
        self.items.grow(length)?;
        if length < self.length {
            self.items.discard(length..self.length);
        }
        self.length = length;
        Ok(())
    }

    pub fn push(&mut self, item: T) -> Result<()> {
        self.extend(&[item])
    }
}

impl<T: Pod> Deref for GrowingList<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.items[..self.length]
    }
}

impl<T: Pod> DerefMut for GrowingList<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..self.length]
    }
}

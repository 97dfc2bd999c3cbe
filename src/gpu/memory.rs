//! Device buffers, and pinned host memory for transfers.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use cudarc::driver::{DriverError, result, sys};

use super::{Gpu, Handle, OutOfMemory, check};

/// A device address, as kernels take it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Pointer(pub(super) u64);

/// Uninitialised device memory.
pub struct Buffer<T> {
    gpu: Arc<Gpu>,
    address: u64,
    length: usize,
    element: PhantomData<T>,
}

impl Gpu {
    /// Fails with [`OutOfMemory`] past the budget or when the card is full.
    pub fn allocate<T: Pod>(self: &Arc<Self>, length: usize) -> Result<Buffer<T>> {
        self.bind()?;
        let bytes = (length * size_of::<T>()) as u64;
        let shortage = || OutOfMemory { in_allocation: true, ..self.shortage(bytes) }.into();
        let within_budget = |used: u64| Some(used + bytes).filter(|&total| total <= self.budget);
        let Ok(used) = self.used.fetch_update(Relaxed, Relaxed, within_budget) else {
            return Err(shortage());
        };
        // SAFETY: the memory is only ever read by the device, or copied out as plain data.
        let address = unsafe { result::malloc_sync(bytes.max(1) as usize) };
        if let Err(DriverError(code)) = address {
            self.used.fetch_sub(bytes, Relaxed);
            if code == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
                return Err(shortage());
            }
        }
        let address = check(address, "allocate memory")?;
        self.peak.fetch_max(used + bytes, Relaxed);
        Ok(Buffer { gpu: Arc::clone(self), address, length, element: PhantomData })
    }

    /// Makes `buffer` hold at least `length` elements. Its contents are lost if it grows.
    pub fn reserve<T: Pod>(self: &Arc<Self>, buffer: &mut Buffer<T>, length: usize) -> Result<()> {
        if buffer.length < length {
            *buffer = self.allocate(0)?;
            *buffer = self.allocate(length)?;
        }
        Ok(())
    }
}

impl<T> Buffer<T> {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn pointer(&self) -> Pointer {
        self.at(0)
    }

    pub fn at(&self, index: usize) -> Pointer {
        assert!(index <= self.length, "past the end of a device buffer");
        Pointer(self.address + (index * size_of::<T>()) as u64)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        let _ = self.gpu.bind();
        // SAFETY: the address came from `malloc_sync`, and the driver waits for work that uses it.
        let _ = unsafe { result::free_sync(self.address) };
        self.gpu.used.fetch_sub((self.length * size_of::<T>()) as u64, Relaxed);
    }
}

/// Keeps the caller's memory page-locked for every GPU.
pub struct Pinning<'a> {
    gpu: &'a Gpu,
    bytes: &'a [u8],
}

impl Gpu {
    /// `None` where the system limits page-locking, which only makes copies slower.
    pub fn pin<'a>(&'a self, bytes: &'a [u8]) -> Option<Pinning<'a>> {
        self.bind().ok()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE;
        // SAFETY: the driver does not write to the memory, which is borrowed until it is unregistered.
        unsafe { sys::cuMemHostRegister_v2(bytes.as_ptr().cast_mut().cast(), bytes.len(), flags) }.result().ok()?;
        Some(Pinning { gpu: self, bytes })
    }
}

impl Drop for Pinning<'_> {
    fn drop(&mut self) {
        let _ = self.gpu.bind();
        // SAFETY: `pin` registered this address.
        let _ = unsafe { sys::cuMemHostUnregister(self.bytes.as_ptr().cast_mut().cast()) };
    }
}

/// Page-locked host memory, which crosses PCIe several times faster than ordinary memory.
pub(super) struct Pinned {
    gpu: Arc<Gpu>,
    address: Handle<*mut u8>,
    pub length: usize,
}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, length: usize) -> Result<Self> {
        // SAFETY: the memory is zeroed below, before any reference to it exists.
        let address = check(unsafe { result::malloc_host(length, 0) }, "pin host memory")?.cast::<u8>();
        // SAFETY: `length` bytes were just allocated there.
        unsafe { address.write_bytes(0, length) };
        Ok(Pinned { gpu: Arc::clone(gpu), address: Handle(address), length })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised and ours, and every copy through it is waited for.
        unsafe { std::slice::from_raw_parts_mut(self.address.0, self.length) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.gpu.bind();
        // SAFETY: the address came from `malloc_host`.
        let _ = unsafe { result::free_host(self.address.0.cast()) };
    }
}

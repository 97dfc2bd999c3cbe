//! Device buffers, and pinned host memory for transfers.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, PinnedHostSlice, result};

use super::device::{Gpu, OutOfMemory};
use super::driver::OrFailedTo;
use super::interface::Pointer;

/// Uninitialised device memory.
///
/// cudarc's `CudaSlice` would come from a stream's pool, which keeps freed memory past the budget and frees in the
/// order of one stream only. A buffer is used by several streams, so it is allocated and freed synchronously.
pub struct Buffer<T> {
    gpu: Arc<Gpu>,
    address: u64,
    length: usize,
    element: PhantomData<T>,
}

impl Gpu {
    /// Fails with [`OutOfMemory`] past the budget or when the card is full.
    pub fn allocate<T>(self: &Arc<Self>, length: usize) -> Result<Buffer<T>> {
        const FULL: DriverError = DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        self.bind()?;
        let bytes = length * size_of::<T>();
        let mut allocated = Err(FULL);
        if self.charge(bytes as u64) {
            // SAFETY: only kernels and copies reach the memory, so the host never reads it uninitialised.
            allocated = unsafe { result::malloc_sync(bytes.max(1)) }.inspect_err(|_| self.refund(bytes as u64));
        }
        if allocated == Err(FULL) {
            return Err(OutOfMemory { in_allocation: true, ..self.shortage(bytes as u64) }.into());
        }
        let address = allocated.or_failed_to("allocate memory")?;
        Ok(Buffer { gpu: Arc::clone(self), address, length, element: PhantomData })
    }
}

impl<T> Buffer<T> {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn pointer(&self) -> Pointer<T> {
        self.at(0)
    }

    pub fn at(&self, index: usize) -> Pointer<T> {
        assert!(index <= self.length, "past the end of a device buffer");
        Pointer::new(self.address + (index * size_of::<T>()) as u64)
    }

    /// Makes it hold at least `length` elements. Its contents are lost if it grows.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if self.length < length {
            *self = self.gpu.allocate(0)?;
            *self = self.gpu.allocate(length)?;
        }
        Ok(())
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: the address came from `allocate`, and the driver waits for work that uses it.
        let _ = self.gpu.bind().map(|()| unsafe { result::free_sync(self.address) });
        self.gpu.refund((self.length * size_of::<T>()) as u64);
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
        let address = bytes.as_ptr().cast_mut().cast();
        // SAFETY: the driver does not write to the memory, which is borrowed until it is unregistered.
        let status = unsafe { sys::cuMemHostRegister_v2(address, bytes.len(), sys::CU_MEMHOSTREGISTER_PORTABLE) };
        status.result().ok().map(|()| Pinning { gpu: self, bytes })
    }
}

impl Drop for Pinning<'_> {
    fn drop(&mut self) {
        // SAFETY: `pin` registered this address.
        let _ = self.gpu.bind().map(|()| unsafe { sys::cuMemHostUnregister(self.bytes.as_ptr().cast_mut().cast()) });
    }
}

/// Keeps the caller's memory page-locked and mapped for every GPU, whose kernels may then read it across PCIe.
pub struct HostMapping<'a, T> {
    gpu: Arc<Gpu>,
    values: &'a [T],
}

impl Gpu {
    /// `None` where the system limits page-locking, or if the memory is mapped already.
    pub fn map<'a, T>(self: &Arc<Self>, values: &'a [T]) -> Option<HostMapping<'a, T>> {
        self.bind().ok()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the driver does not write to the memory, which is borrowed until it is unregistered.
        let status =
            unsafe { sys::cuMemHostRegister_v2(values.as_ptr().cast_mut().cast(), size_of_val(values), flags) };
        status.result().ok().map(|()| HostMapping { gpu: Arc::clone(self), values })
    }
}

impl<T> HostMapping<'_, T> {
    /// Kernels may only read through it, and must have finished before the mapping is dropped.
    pub fn pointer_on(&self, gpu: &Gpu) -> Result<Pointer<T>> {
        gpu.bind()?;
        let mut address = 0;
        // SAFETY: `map` registered this address for all contexts.
        let status =
            unsafe { sys::cuMemHostGetDevicePointer_v2(&mut address, self.values.as_ptr().cast_mut().cast(), 0) };
        status.result().or_failed_to("map host memory").map(|()| Pointer::new(address))
    }
}

impl<T> Drop for HostMapping<'_, T> {
    fn drop(&mut self) {
        // SAFETY: `map` registered this address.
        let _ = self.gpu.bind().map(|()| unsafe { sys::cuMemHostUnregister(self.values.as_ptr().cast_mut().cast()) });
    }
}

impl Gpu {
    /// Zeroed, page-locked host memory, which crosses PCIe several times faster than ordinary memory.
    pub(super) fn allocate_pinned(&self, length: usize) -> Result<PinnedHostSlice<u8>> {
        // cudarc's default flag makes it write-combined, which is slow for the host to read.
        // SAFETY: the memory is zeroed below, before anything reads it.
        let mut pinned = unsafe { self.context.alloc_pinned_with_flags::<u8>(length, 0) }.or_failed_to("pin memory")?;
        let address = pinned.as_mut_ptr().or_failed_to("pin memory")?;
        // SAFETY: `length` bytes were just allocated there.
        unsafe { address.write_bytes(0, length) };
        Ok(pinned)
    }
}

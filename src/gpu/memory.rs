//! Device buffers, and pinned host memory for transfers.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;

use super::device::{Gpu, OutOfMemory};
use super::driver::{HOST_REGISTER_PORTABLE, Status};
use super::interface::Pointer;

/// Uninitialised device memory.
pub struct Buffer<T> {
    gpu: Arc<Gpu>,
    address: u64,
    length: usize,
    element: PhantomData<T>,
}

impl Gpu {
    /// Fails with [`OutOfMemory`] past the budget or when the card is full.
    pub fn allocate<T>(self: &Arc<Self>, length: usize) -> Result<Buffer<T>> {
        let driver = self.bind()?;
        let bytes = length * size_of::<T>();
        let mut address = 0;
        let mut status = Status::OUT_OF_MEMORY;
        if self.charge(bytes as u64) {
            // SAFETY: the driver writes one address.
            status = unsafe { (driver.allocate)(&mut address, bytes.max(1)) };
            self.refund(if status == Status::SUCCESS { 0 } else { bytes as u64 });
        }
        if status == Status::OUT_OF_MEMORY {
            return Err(OutOfMemory { in_allocation: true, ..self.shortage(bytes as u64) }.into());
        }
        driver.check(status, "allocate memory")?;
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
        let _ = self.gpu.bind().map(|driver| unsafe { (driver.free)(self.address) });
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
        let driver = self.bind().ok()?;
        // SAFETY: the driver does not write to the memory, which is borrowed until it is unregistered.
        let status = unsafe { (driver.pin)(bytes.as_ptr(), bytes.len(), HOST_REGISTER_PORTABLE) };
        (status == Status::SUCCESS).then(|| Pinning { gpu: self, bytes })
    }
}

impl Drop for Pinning<'_> {
    fn drop(&mut self) {
        // SAFETY: `pin` registered this address.
        let _ = self.gpu.bind().map(|driver| unsafe { (driver.unpin)(self.bytes.as_ptr()) });
    }
}

/// Page-locked host memory, which crosses PCIe several times faster than ordinary memory.
pub(super) struct Pinned {
    gpu: Arc<Gpu>,
    address: *mut u8,
    pub length: usize,
}

// SAFETY: it owns its memory, as a `Vec` does, and any thread may free it.
unsafe impl Send for Pinned {}
// SAFETY: the memory is reached only through `&mut self`.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, length: usize) -> Result<Self> {
        let driver = gpu.bind()?;
        // SAFETY: the driver writes one address.
        let address =
            driver.fetch("pin host memory", |address| unsafe { (driver.allocate_pinned)(address, length, 0) })?;
        // SAFETY: `length` bytes were just allocated there.
        unsafe { address.write_bytes(0, length) };
        Ok(Pinned { gpu: Arc::clone(gpu), address, length })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is initialised and ours, and every copy through it is waited for.
        unsafe { std::slice::from_raw_parts_mut(self.address, self.length) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the address came from `allocate_pinned`.
        let _ = self.gpu.bind().map(|driver| unsafe { (driver.free_pinned)(self.address) });
    }
}

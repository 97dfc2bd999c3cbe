//! A queue of kernel launches and transfers.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::Pod;
use rayon::prelude::*;

use super::device::Gpu;
use super::driver::{EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING, Handle, STREAM_NON_BLOCKING};
use super::interface::{Grid, Module, Pointer};
use super::memory::{Buffer, Pinned};

/// The most pinned host memory that a stream holds.
const STAGING_BYTES: usize = 32 << 20;

pub struct Stream {
    pub gpu: Arc<Gpu>,
    handle: Handle,
    /// Marks a point of the queue for others to wait for.
    mark: Handle,
    staging: Option<Pinned>,
    /// The least and the most that it may be.
    staging_bytes: [usize; 2],
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Stream::with_priority(gpu, 0)
    }

    /// A stream whose kernels start before those that wait in others.
    pub fn urgent(gpu: &Arc<Gpu>) -> Result<Self> {
        Stream::with_priority(gpu, -1)
    }

    fn with_priority(gpu: &Arc<Gpu>, priority: i32) -> Result<Self> {
        let driver = gpu.bind()?;
        // SAFETY: the driver writes one handle, and clamps the priority to what the device has.
        let create = |stream| unsafe { (driver.create_stream)(stream, STREAM_NON_BLOCKING, priority) };
        let handle = driver.fetch("create a stream", create)?;
        // SAFETY: the driver writes one handle.
        let create = |event| unsafe { (driver.create_event)(event, EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING) };
        let mark = driver.fetch("create an event", create)?;
        Ok(Stream { gpu: Arc::clone(gpu), handle, mark, staging: None, staging_bytes: [1 << 17, STAGING_BYTES] })
    }

    /// Keeps the stream's pinned memory at one size, for replacing it waits for all other streams.
    pub fn staging_in(mut self, bytes: usize) -> Result<Self> {
        self.staging = Some(Pinned::new(&self.gpu, bytes)?);
        self.staging_bytes = [bytes; 2];
        Ok(self)
    }

    /// What the functions of `kernel_module!` call.
    ///
    /// # Safety
    ///
    /// `arguments` must point to one value for each of the kernel's parameters, of its type.
    pub unsafe fn launch(&self, module: &Module, name: &str, grid: Grid, arguments: &[*const c_void]) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        let function = self.gpu.function(module, name)?;
        let driver = self.gpu.bind()?;
        let blocks = u32::try_from(grid.blocks)?;
        let [threads, shared] = [grid.threads, grid.shared_bytes].map(|size| size as u32);
        // SAFETY: the driver copies the arguments before it returns, and kernels get no host addresses.
        let status = unsafe {
            (driver.launch)(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.handle,
                arguments.as_ptr(),
                std::ptr::null(),
            )
        };
        driver.check(status, format_args!("launch {name}"))
    }

    pub fn wait(&self) -> Result<()> {
        let driver = self.gpu.bind()?;
        // SAFETY: the stream lives until `self` is dropped.
        driver.check(unsafe { (driver.wait_for_stream)(self.handle) }, "run a kernel")
    }

    fn set_mark(&self) -> Result<()> {
        let driver = self.gpu.bind()?;
        // SAFETY: the event and the stream live until `self` is dropped.
        driver.check(unsafe { (driver.record_event)(self.mark, self.handle) }, "record an event")
    }

    /// Like `wait`, but leaves the core to other threads and takes longer to return.
    pub fn sleep(&self) -> Result<()> {
        self.set_mark()?;
        let driver = self.gpu.bind()?;
        // SAFETY: the event lives until `self` is dropped.
        driver.check(unsafe { (driver.wait_for_event)(self.mark) }, "run a kernel")
    }

    /// Makes what is queued here from now on wait for what `other` holds so far.
    fn follow(&self, other: &Stream) -> Result<()> {
        other.set_mark()?;
        let driver = self.gpu.bind()?;
        // SAFETY: the driver takes the event's present state, and both streams are alive.
        driver.check(unsafe { (driver.queue_wait_for_event)(self.handle, other.mark, 0) }, "order two streams")
    }

    /// # Safety
    ///
    /// `target` must have room, and `values` must stay as they are until the stream has been waited for.
    unsafe fn queue_upload<T: Pod>(&self, target: Pointer<T>, values: &[T]) -> Result<()> {
        let driver = self.gpu.bind()?;
        // SAFETY: as the caller promises.
        let status = unsafe { (driver.upload)(target.0, values.as_ptr().cast(), size_of_val(values), self.handle) };
        driver.check(status, "copy to the device")
    }

    /// Has `copier` upload the pieces to the two buffers in turn, and calls `queue(number, buffer)` to queue
    /// work on each here, which overlaps the next one's upload.
    pub fn relay<T: Pod>(
        &self,
        copier: &Stream,
        buffers: &[Buffer<T>; 2],
        pieces: &[&[T]],
        mut queue: impl FnMut(usize, &Buffer<T>) -> Result<()>,
    ) -> Result<()> {
        let outcome = (0..=pieces.len()).try_for_each(|number| {
            copier.follow(self)?;
            self.follow(copier)?;
            if let Some(piece) = pieces.get(number) {
                let buffer = &buffers[number % 2];
                assert!(piece.len() <= buffer.len(), "past the end of a device buffer");
                // SAFETY: the length was checked, and the copier is waited for while the piece is borrowed.
                unsafe { copier.queue_upload(buffer.pointer(), piece) }?;
            }
            number.checked_sub(1).map_or(Ok(()), |arrived| queue(arrived, &buffers[arrived % 2]))
        });
        outcome.and(copier.sleep())
    }

    /// Sets every byte of a range of elements.
    pub fn fill<T>(&self, buffer: &Buffer<T>, range: Range<usize>, byte: u8) -> Result<()> {
        let driver = self.gpu.bind()?;
        let [start, end] = [range.start, range.end].map(|index| buffer.at(index).0);
        // SAFETY: `at` checked the bounds.
        driver.check(unsafe { (driver.fill)(start, byte, (end - start) as usize, self.handle) }, "clear memory")
    }

    /// Lends `transfer` two pinned buffers, so that one can be copied while the other is filled or read.
    fn with_staging<T: Pod>(
        &mut self,
        count: usize,
        transfer: impl FnOnce(&Stream, [&mut [T]; 2]) -> Result<()>,
    ) -> Result<()> {
        let [least, most] = self.staging_bytes;
        let bytes = (2 * (count * size_of::<T>() / 4).next_power_of_two()).clamp(least, most);
        let mut staging = match self.staging.take() {
            Some(staging) if staging.length >= bytes => staging,
            _ => Pinned::new(&self.gpu, bytes)?,
        };
        let whole = bytes / 2 / size_of::<T>() * size_of::<T>();
        let (first, second) = staging.bytes().split_at_mut(bytes / 2);
        let outcome = transfer(self, [first, second].map(|half| bytemuck::cast_slice_mut(&mut half[..whole])));
        // No copy may outlive the loan, even after an error.
        let finished = self.wait();
        self.staging = Some(staging);
        outcome.and(finished)
    }

    /// Uploads a range piece by piece, as `produce(offset in the range, piece)` makes them.
    pub fn upload_with<T: Pod>(
        &mut self,
        buffer: &Buffer<T>,
        range: Range<usize>,
        mut produce: impl FnMut(usize, &mut [T]) -> Result<()>,
    ) -> Result<()> {
        assert!(range.end <= buffer.len(), "past the end of a device buffer");
        self.with_staging(range.len(), |stream, mut halves: [&mut [T]; 2]| {
            for offset in (0..range.len()).step_by(halves[0].len()) {
                let length = halves[0].len().min(range.len() - offset);
                produce(offset, &mut halves[0][..length])?;
                stream.wait()?;

                // SAFETY: the range was checked, and the next wait comes before this half is written again.
                unsafe { stream.queue_upload(buffer.at(range.start + offset), &halves[0][..length]) }?;
                halves.swap(0, 1);
            }
            Ok(())
        })
    }

    /// Copies `values` to the start of `buffer`.
    pub fn upload<T: Pod>(&mut self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        self.upload_with(buffer, 0..values.len(), |offset, piece| {
            piece.copy_from_slice(&values[offset..][..piece.len()]);
            Ok(())
        })
    }

    /// Like `upload`, on all cores. Not for callers that hold something a rayon job may wait for.
    pub fn upload_large<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, values: &[T]) -> Result<()> {
        let part = (1 << 19) / size_of::<T>();
        self.upload_with(buffer, 0..values.len(), |offset, piece| {
            let parts = piece.par_chunks_mut(part).enumerate();
            parts.for_each(|(index, to)| to.copy_from_slice(&values[offset + index * part..][..to.len()]));
            Ok(())
        })
    }

    /// A new buffer that holds `values`.
    pub fn buffer_of<T: Pod + Send + Sync>(&mut self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.gpu.allocate(values.len())?;
        self.upload_large(&buffer, values)?;
        Ok(buffer)
    }

    /// Waits for the work queued so far, and copies a range back.
    pub fn download<T: Pod>(&mut self, buffer: &Buffer<T>, range: Range<usize>) -> Result<Vec<T>> {
        assert!(range.end <= buffer.len(), "past the end of a device buffer");
        let mut values = Vec::with_capacity(range.len());
        self.with_staging(range.len(), |stream, mut halves: [&mut [T]; 2]| {
            let mut arrived = 0;
            for start in range.clone().step_by(halves[0].len()) {
                let length = halves[0].len().min(range.end - start);
                let driver = stream.gpu.bind()?;
                let target = halves[0].as_mut_ptr().cast();
                // SAFETY: the range was checked, and the copy is waited for before this half is read.
                let status =
                    unsafe { (driver.download)(target, buffer.at(start).0, length * size_of::<T>(), stream.handle) };
                driver.check(status, "copy from the device")?;
                values.extend_from_slice(&halves[1][..arrived]);
                stream.wait()?;
                halves.swap(0, 1);
                arrived = length;
            }
            values.extend_from_slice(&halves[1][..arrived]);
            Ok(())
        })?;
        Ok(values)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: the stream is idle, and neither it nor the event is used again.
        let _ = self
            .gpu
            .bind()
            .map(|driver| unsafe { [(driver.destroy_stream)(self.handle), (driver.destroy_event)(self.mark)] });
    }
}

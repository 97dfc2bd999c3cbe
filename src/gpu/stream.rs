//! A queue of kernel launches and transfers.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::Pod;
use cudarc::driver::sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC;
use cudarc::driver::{CudaEvent, CudaFunction, CudaStream, LaunchArgs, PinnedHostSlice, result};
use rayon::prelude::*;

use super::device::Gpu;
use super::driver::OrFailedTo;
use super::interface::Pointer;
use super::memory::Buffer;
use crate::support::huge_pages::huge_vec;

/// The most pinned host memory that a stream holds.
const STAGING_BYTES: usize = 32 << 20;

pub struct Stream {
    pub gpu: Arc<Gpu>,
    queue: Arc<CudaStream>,
    /// An event that blocks the thread that waits for it, where waiting for the stream would spin.
    wake_up: CudaEvent,
    /// The pinned buffer that uploads and downloads pass through.
    staging: Option<PinnedHostSlice<u8>>,
    /// The least and the most bytes of that buffer.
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
        // The driver clamps the priority to what the device has.
        let queue = gpu.context.new_stream_with_priority(priority).or_failed_to("create a stream")?;
        let wake_up = gpu.context.new_event(Some(CU_EVENT_BLOCKING_SYNC)).or_failed_to("create an event")?;
        Ok(Stream { gpu: Arc::clone(gpu), queue, wake_up, staging: None, staging_bytes: [1 << 17, STAGING_BYTES] })
    }

    /// Fixes the size of the stream's pinned buffer, because replacing it would wait for all other streams.
    pub fn staging_in(mut self, bytes: usize) -> Result<Self> {
        self.staging = Some(self.gpu.allocate_pinned(bytes)?);
        self.staging_bytes = [bytes; 2];
        Ok(self)
    }

    /// Begins a launch, to which the functions of `kernel_module!` add the arguments.
    pub fn launch_of<'a>(&'a self, kernel: &'a CudaFunction) -> LaunchArgs<'a> {
        self.queue.launch_builder(kernel)
    }

    /// Waits for the work queued so far.
    pub fn wait(&self) -> Result<()> {
        self.queue.synchronize().or_failed_to("run a kernel")
    }

    /// Like `wait`, but leaves the core to other threads and takes longer to return.
    pub fn sleep(&self) -> Result<()> {
        self.wake_up.record(&self.queue).and_then(|()| self.wake_up.synchronize()).or_failed_to("run a kernel")
    }

    /// Makes what is queued here from now on wait for what `other` holds so far.
    fn follow(&self, other: &Stream) -> Result<()> {
        self.queue.join(&other.queue).or_failed_to("order two streams")
    }

    /// # Safety
    ///
    /// `target` must have room, and `values` must stay as they are until the stream has been waited for.
    unsafe fn queue_upload<T: Pod>(&self, target: Pointer<T>, values: &[T]) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: as the caller promises.
        unsafe { result::memcpy_htod_async(target.0, values, self.queue.cu_stream()) }
            .or_failed_to("copy to the device")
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
        self.gpu.bind()?;
        let [start, end] = [range.start, range.end].map(|index| buffer.at(index).0);
        // SAFETY: `at` checked the bounds.
        unsafe { result::memset_d8_async(start, byte, (end - start) as usize, self.queue.cu_stream()) }
            .or_failed_to("clear memory")
    }

    /// Copies the start of `source` to a `range` of `target`.
    pub fn copy<T>(&self, source: &Buffer<T>, target: &Buffer<T>, range: Range<usize>) -> Result<()> {
        assert!(range.len() <= source.len(), "past the end of a device buffer");
        self.gpu.bind()?;
        let [start, end] = [range.start, range.end].map(|index| target.at(index).0);
        // SAFETY: the bounds of both buffers were checked.
        unsafe { result::memcpy_dtod_async(start, source.pointer().0, (end - start) as usize, self.queue.cu_stream()) }
            .or_failed_to("copy on the device")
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
            Some(staging) if staging.len() >= bytes => staging,
            _ => self.gpu.allocate_pinned(bytes)?,
        };
        let whole = bytes / 2 / size_of::<T>() * size_of::<T>();
        let (first, second) = staging.as_mut_slice().or_failed_to("run a kernel")?.split_at_mut(bytes / 2);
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

    /// Like `upload`, from the element `first` on and on all cores. Not for callers that hold something a rayon job may wait for.
    pub fn upload_large<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, first: usize, values: &[T]) -> Result<()> {
        let part = (1 << 19) / size_of::<T>();
        self.upload_with(buffer, first..first + values.len(), |offset, piece| {
            let parts = piece.par_chunks_mut(part).enumerate();
            parts.for_each(|(index, to)| to.copy_from_slice(&values[offset + index * part..][..to.len()]));
            Ok(())
        })
    }

    /// A new buffer that holds `values`.
    pub fn buffer_of<T: Pod + Send + Sync>(&mut self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.gpu.allocate(values.len())?;
        self.upload_large(&buffer, 0, values)?;
        Ok(buffer)
    }

    /// Waits for the work queued so far, and copies a range back.
    pub fn download<T: Pod>(&mut self, buffer: &Buffer<T>, range: Range<usize>) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(range.len());
        self.download_with(buffer, range, |piece| values.extend_from_slice(piece)).map(|()| values)
    }

    /// Like `download`, on all cores, with the caveat of `upload_large`.
    pub fn download_large<T: Pod + Send + Sync>(&mut self, buffer: &Buffer<T>, range: Range<usize>) -> Result<Vec<T>> {
        let mut values = huge_vec(range.len());
        self.download_with(buffer, range, |piece| values.par_extend(piece)).map(|()| values)
    }

    /// Waits for the work queued so far, and gives `consume` a range piece by piece.
    pub fn download_with<T: Pod>(
        &mut self,
        buffer: &Buffer<T>,
        range: Range<usize>,
        mut consume: impl FnMut(&[T]),
    ) -> Result<()> {
        assert!(range.end <= buffer.len(), "past the end of a device buffer");
        self.with_staging(range.len(), |stream, mut halves: [&mut [T]; 2]| {
            let mut arrived = 0;
            for start in range.clone().step_by(halves[0].len()) {
                let length = halves[0].len().min(range.end - start);
                stream.gpu.bind()?;
                let target = &mut halves[0][..length];
                // SAFETY: the range was checked, and the copy is waited for before this half is read.
                unsafe { result::memcpy_dtoh_async(target, buffer.at(start).0, stream.queue.cu_stream()) }
                    .or_failed_to("copy from the device")?;
                consume(&halves[1][..arrived]);
                stream.wait()?;
                halves.swap(0, 1);
                arrived = length;
            }
            consume(&halves[1][..arrived]);
            Ok(())
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // The device may unload its kernels once no stream holds it, so none may still be running.
        let _ = self.wait();
    }
}

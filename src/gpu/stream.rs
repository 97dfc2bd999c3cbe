//! A queue of kernel launches and transfers.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::Pod;
use cudarc::driver::{result, sys};
use rayon::prelude::*;

use super::memory::Pinned;
use super::{Buffer, Gpu, Handle, Module, check};

/// `THREADS` in kernels/common.cuh.
const THREADS: u64 = 256;
const STAGING_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u64,
    pub threads: u64,
    pub shared_bytes: u64,
}

impl Grid {
    pub fn of_blocks(blocks: u64) -> Grid {
        Grid { blocks, threads: THREADS, shared_bytes: 0 }
    }

    pub fn of_threads(threads: u64) -> Grid {
        Grid::of_blocks(threads.div_ceil(THREADS))
    }

    /// Fills the device once, for a kernel that strides over `items`.
    pub fn striding(gpu: &Gpu, items: u64) -> Grid {
        Grid::of_threads(items.min(gpu.description.multiprocessors * 2048))
    }
}

/// Launches a kernel with arguments that are plain data, laid out as the kernel declares them.
macro_rules! launch {
    ($stream:expr, $module:ident :: $name:ident, $grid:expr, $($argument:expr),+ $(,)?) => {
        $stream.launch($crate::gpu::Module::$module, stringify!($name), $grid, &[$(bytemuck::bytes_of(&$argument)),+])
    };
}
pub(crate) use launch;

pub struct Stream {
    pub gpu: Arc<Gpu>,
    handle: Handle<sys::CUstream>,
    /// Marks a point of the queue for others to wait for.
    mark: Handle<sys::CUevent>,
    staging: Option<Pinned>,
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
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        gpu.bind()?;
        let mut handle = null_mut();
        let mut mark = null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the driver writes one handle, and clamps the priority to what the device has.
        check(unsafe { sys::cuStreamCreateWithPriority(&mut handle, flags, priority) }.result(), "create a stream")?;
        let flags = CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the driver writes one handle.
        check(unsafe { sys::cuEventCreate(&mut mark, flags) }.result(), "create an event")?;
        Ok(Stream { gpu: Arc::clone(gpu), handle: Handle(handle), mark: Handle(mark), staging: None })
    }

    pub fn launch(&self, module: Module, name: &str, grid: Grid, arguments: &[&[u8]]) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        self.gpu.bind()?;
        let function = self.gpu.function(module, name)?;
        assert!(arguments.iter().all(|argument| argument.len() % 8 == 0), "{name} takes 64-bit arguments");
        let mut packed = arguments.concat();
        let mut size = packed.len();
        // CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END.
        let marker = std::ptr::without_provenance_mut::<c_void>;
        let mut extra = [marker(1), packed.as_mut_ptr().cast(), marker(2), (&raw mut size).cast(), null_mut()];
        let blocks = u32::try_from(grid.blocks)?;
        let threads = grid.threads as u32;
        let shared = grid.shared_bytes as u32;
        // SAFETY: the driver copies `size` bytes before it returns, and kernels get no host addresses.
        let status = unsafe {
            sys::cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.handle.0,
                null_mut(),
                extra.as_mut_ptr(),
            )
        };
        check(status.result(), &format!("launch {name}"))
    }

    pub fn wait(&self) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: the stream lives until `self` is dropped.
        check(unsafe { result::stream::synchronize(self.handle.0) }, "run a kernel")
    }

    fn set_mark(&self) -> Result<()> {
        self.gpu.bind()?;
        // SAFETY: the event and the stream live until `self` is dropped.
        check(unsafe { result::event::record(self.mark.0, self.handle.0) }, "record an event")
    }

    /// Like `wait`, but leaves the core to other threads and takes longer to return.
    pub fn sleep(&self) -> Result<()> {
        self.set_mark()?;
        // SAFETY: the event lives until `self` is dropped.
        check(unsafe { result::event::synchronize(self.mark.0) }, "run a kernel")
    }

    /// Makes what is queued here from now on wait for what `other` holds so far.
    fn follow(&self, other: &Stream) -> Result<()> {
        other.set_mark()?;
        // SAFETY: the driver takes the event's present state, and both streams are alive.
        check(unsafe { sys::cuStreamWaitEvent(self.handle.0, other.mark.0, 0) }.result(), "order two streams")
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
                let copy = unsafe { result::memcpy_htod_async(buffer.pointer().0, piece, copier.handle.0) };
                check(copy, "copy to the device")?;
            }
            number.checked_sub(1).map_or(Ok(()), |arrived| queue(arrived, &buffers[arrived % 2]))
        });
        outcome.and(copier.sleep())
    }

    /// Sets every byte of a range of elements.
    pub fn fill<T>(&self, buffer: &Buffer<T>, range: Range<usize>, byte: u8) -> Result<()> {
        self.gpu.bind()?;
        let start = buffer.at(range.start).0;
        let end = buffer.at(range.end).0;
        // SAFETY: `at` checked the bounds.
        check(unsafe { result::memset_d8_async(start, byte, (end - start) as usize, self.handle.0) }, "clear memory")
    }

    /// Lends `transfer` two pinned buffers, so that one can be copied while the other is filled or read.
    fn with_staging<T: Pod>(
        &mut self,
        count: usize,
        transfer: impl FnOnce(&Stream, [&mut [T]; 2]) -> Result<()>,
    ) -> Result<()> {
        self.gpu.bind()?;
        let bytes = 2 * (count * size_of::<T>() / 4).next_power_of_two().clamp(1 << 16, STAGING_BYTES);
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
                let target = buffer.at(range.start + offset).0;
                // SAFETY: the range was checked, and the next wait comes before this half is written again.
                let copy = unsafe { result::memcpy_htod_async(target, &halves[0][..length], stream.handle.0) };
                check(copy, "copy to the device")?;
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
                // SAFETY: the range was checked, and the copy is waited for before this half is read.
                let copy =
                    unsafe { result::memcpy_dtoh_async(&mut halves[0][..length], buffer.at(start).0, stream.handle.0) };
                check(copy, "copy from the device")?;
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
        // SAFETY: the stream is idle and is not used again.
        let _ = unsafe { result::stream::destroy(self.handle.0) };
        // SAFETY: nor is the event.
        let _ = unsafe { result::event::destroy(self.mark.0) };
    }
}

//! Inflates gzip from a fast pipe on many cores.
//!
//! The library wants a file of known length. It is shown a very long one, of which only the latest blocks are held,
//! and whose end it learns from the bytes after the last member.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rapidgzip_core::{DecodeError, DecoderHandle, DecoderPath, DecoderReader, GzipErrorKind, ReadAt};

use super::gzip::{Members, Warn, may_start_member, skip_trailer};
use super::gzip_file::{BYTES_PER_CORE, cores_for, start_cores};
use crate::support::budget::{Budget, MOST_CORES, Share};
use crate::support::lock;

const BLOCK_BYTES: usize = 1 << 20;
/// The library reads a block ahead for each core, and a few more.
const LEAD_BYTES: usize = (MOST_CORES + 8) * BLOCK_BYTES;
const HELD_BLOCKS: usize = 2 * MOST_CORES;
/// The library lists a task for each block of this.
const MOST_BYTES: u64 = 1 << 40;
/// Follows the end, and starts no member.
const END_MARK: [u8; 2] = [0; 2];

/// The cores that the budget allows, of which one's memory holds the blocks.
fn cores_within(share: &Share) -> usize {
    cores_for(share.bytes().saturating_sub(BYTES_PER_CORE))
}

/// Reads on into `start`, and gives the memory for many cores if the pipe outruns one. That also proves that its writer
/// can get ahead without waiting for another pipe to be read.
pub fn share_if_fast(
    pipe: &mut impl Read,
    descriptor: BorrowedFd,
    start: &mut Vec<u8>,
    budget: &Arc<Budget>,
) -> io::Result<Option<Share>> {
    const ONE_CORES_BYTES_PER_SECOND: f64 = 100e6;
    let share = budget.share(1);
    let began = Instant::now();
    let mut buffer = vec![0; 64 << 10];
    while cores_within(&share) > 1 {
        if start.len() >= LEAD_BYTES {
            return Ok(Some(share));
        }
        let allowed = Duration::from_secs_f64(0.1 + start.len() as f64 / ONE_CORES_BYTES_PER_SECOND);
        let mut readable = libc::pollfd { fd: descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let Some(left) = allowed.checked_sub(began.elapsed()) else { break };
        // SAFETY: it is given one entry, whose descriptor is open.
        if unsafe { libc::poll(&mut readable, 1, left.as_millis() as i32) } != 1 {
            break;
        }
        match pipe.read(&mut buffer)? {
            0 => break,
            count => start.extend_from_slice(&buffer[..count]),
        }
    }
    Ok(None)
}

#[derive(Default)]
struct Held {
    /// The number of the first block. Only the pipe's last is short.
    first: usize,
    blocks: VecDeque<Arc<Vec<u8>>>,
}

struct Window {
    pipe: Mutex<Box<dyn Read + Send>>,
    held: Mutex<Held>,
    decoder: OnceLock<DecoderHandle>,
}

impl Window {
    /// The block with this number, which is empty past the end.
    fn block(&self, number: usize, may_forget: impl Fn() -> bool) -> io::Result<Arc<Vec<u8>>> {
        let find = || {
            let held = lock(&self.held);
            let place = number.checked_sub(held.first).ok_or_else(|| io::Error::other("a pipe cannot go back"))?;
            let has_ended = held.blocks.back().is_some_and(|last| Vec::len(last) < BLOCK_BYTES);
            io::Result::Ok(held.blocks.get(place).cloned().or_else(|| has_ended.then(Arc::default)))
        };
        if let Some(block) = find()? {
            return Ok(block);
        }
        let mut pipe = lock(&self.pipe);
        loop {
            if let Some(block) = find()? {
                return Ok(block);
            }
            let is_full = lock(&self.held).blocks.len() == HELD_BLOCKS;
            if is_full && !may_forget() {
                return Err(io::Error::other("a pipe cannot be read twice"));
            }
            let mut block = Vec::with_capacity(BLOCK_BYTES);
            pipe.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)?;
            let mut held = lock(&self.held);
            held.first += held.blocks.drain(..usize::from(is_full)).count();
            held.blocks.push_back(block.into());
        }
    }

    fn copy(&self, offset: u64, buffer: &mut [u8], may_forget: impl Fn() -> bool) -> io::Result<usize> {
        let block = self.block(offset as usize / BLOCK_BYTES, may_forget)?;
        block.get(offset as usize % BLOCK_BYTES..).unwrap_or_default().read(buffer)
    }

    /// Known once a read has come to the end.
    fn length(&self) -> u64 {
        let held = lock(&self.held);
        (held.first * BLOCK_BYTES + held.blocks.iter().map(|block| Vec::len(block)).sum::<usize>()) as u64
    }

    /// The library's other ways, for stored data and for many small members, first scan far ahead.
    fn is_read_in_order(&self) -> bool {
        matches!(self.decoder.wait().stats().path, DecoderPath::MarkerWindow | DecoderPath::Sequential)
    }
}

impl ReadAt for Window {
    fn len(&self) -> io::Result<u64> {
        Ok(MOST_BYTES)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        match self.copy(offset, buffer, || self.is_read_in_order())? {
            0 => END_MARK.get(offset.saturating_sub(self.length()) as usize..).unwrap_or_default().read(buffer),
            count => Ok(count),
        }
    }
}

/// The pipe from some offset on.
struct Rest(Arc<Window>, u64);

impl Read for Rest {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.copy(self.1, buffer, || true).inspect(|&count| self.1 += count as u64)
    }
}

enum State {
    Starting(Box<DecoderReader>),
    OnCores(Box<DecoderReader>),
    OnOneCore(Box<Members<BufReader<Rest>>>),
    Ended,
}

pub struct Inflater {
    window: Arc<Window>,
    state: State,
    warn: Warn,
    share: Option<Share>,
}

impl Inflater {
    pub fn new(pipe: impl Read + Send + 'static, share: Share, warn: Warn) -> Self {
        let pipe: Box<dyn Read + Send> = Box::new(pipe);
        let window = Arc::new(Window { pipe: pipe.into(), held: Mutex::default(), decoder: OnceLock::new() });
        let state = match start_cores(Arc::clone(&window), cores_within(&share)) {
            Some(reader) => {
                window.decoder.get_or_init(|| reader.handle());
                State::Starting(reader.into())
            }
            None => on_one_core(&window, &warn),
        };
        Inflater { window, state, warn, share: Some(share) }
    }

    /// Whether the library's `error` only says that the last member has ended.
    fn end(&self, error: io::Error) -> io::Result<()> {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(&DecodeError::InvalidGzip { offset, reason: GzipErrorKind::TrailingGarbage }) => {
                let rest = || BufReader::new(Rest(Arc::clone(&self.window), offset));
                let mut start = Vec::new();
                rest().take(END_MARK.len() as u64).read_to_end(&mut start)?;
                if may_start_member(&start) {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                skip_trailer(rest(), &self.warn)
            }
            Some(DecodeError::Io { source, .. }) => {
                Err(source.raw_os_error().map_or(source.kind().into(), io::Error::from_raw_os_error))
            }
            _ => Err(error),
        }
    }
}

fn on_one_core(window: &Arc<Window>, warn: &Warn) -> State {
    let pipe = BufReader::with_capacity(64 << 10, Rest(Arc::clone(window), 0));
    State::OnOneCore(Members::new(pipe, Arc::clone(warn)).into())
}

impl Read for Inflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = match &mut self.state {
            State::Starting(reader) | State::OnCores(reader) => reader.read(buffer),
            State::OnOneCore(members) => return members.read(buffer),
            State::Ended => return Ok(0),
        };
        self.state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Starting(reader) if !self.window.is_read_in_order() => {
                drop(reader);
                self.state = on_one_core(&self.window, &self.warn);
                return self.read(buffer);
            }
            State::Starting(reader) | State::OnCores(reader) if outcome.is_ok() => State::OnCores(reader),
            _ => {
                self.share = None;
                State::Ended
            }
        };
        outcome.or_else(|error| self.end(error).map(|()| 0))
    }
}

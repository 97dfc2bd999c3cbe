//! Inflates a large gzip file on many cores, which start at guessed places in it.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rapidgzip_core::{DecodeError, Decoder, DecoderReader, GzipErrorKind, ReadAt};

use super::chunks::Summary;
use super::gzip::{Members, Warn, may_start_member, skip_tail};
use crate::support::budget::{Budget, MOST_CORES, Share};
use crate::support::lock;
use crate::support::memory::MIB;

/// A smaller file is inflated on one core, which finishes before several have started.
pub const LEAST_BYTES: u64 = 4 * MIB;
/// A core that starts at a guessed place in FASTQ does three to four times the work of one that inflates the file in turn.
/// So a file that gets no more cores than this is inflated about as soon on one.
pub const BREAK_EVEN_CORES: usize = 4;
/// rapidgzip gives a core 1 MiB of the file at a time, and lets that inflate to 20 times its size.
const COMPRESSED_CHUNK_BYTES: u64 = MIB;
const INFLATED_CHUNK_BYTES: u64 = 20 * COMPRESSED_CHUNK_BYTES;
/// A core has one chunk in work and one that waits. Each is held as it is stored, at two bytes a symbol, and as text.
const BYTES_PER_CORE: u64 = 2 * (COMPRESSED_CHUNK_BYTES + 2 * INFLATED_CHUNK_BYTES + INFLATED_CHUNK_BYTES);

/// rapidgzip's reader, or `None` if it refuses the start of `source`.
fn start_cores(source: Arc<SharedFile>, cores: usize) -> Option<DecoderReader> {
    let reader = Decoder::builder().decoder_threads(cores).build().ok()?.reader(source).ok()?;
    // By itself rapidgzip adds cores slowly, which would take much of a short run.
    reader.request_workers(cores).ok().map(|()| reader)
}

/// The file, and how far into it any core has read.
struct SharedFile {
    file: File,
    size: u64,
    reached: AtomicU64,
}

impl ReadAt for SharedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let count = FileExt::read_at(&self.file, buffer, offset)?;
        self.reached.fetch_max(offset + count as u64, Relaxed);
        Ok(count)
    }
}

enum InflaterState {
    OnCores(Box<DecoderReader>),
    OnOneCore(Box<Members<BufReader<File>>>),
    Ended,
}

pub struct ParallelInflater {
    source: Arc<SharedFile>,
    state: InflaterState,
    has_given_text: bool,
    summary: Arc<Mutex<Summary>>,
    stored: Vec<u8>,
    warn: Warn,
    share: Option<Share>,
}

impl ParallelInflater {
    /// `file` has `size` bytes, and the summary's digest is of its first few.
    pub fn new(
        file: File,
        size: u64,
        budget: &Arc<Budget>,
        summary: Arc<Mutex<Summary>>,
        warn: Warn,
    ) -> io::Result<Self> {
        let share = budget.share(1);
        let cores = rayon::current_num_threads().min(MOST_CORES).min((share.bytes() / BYTES_PER_CORE) as usize);
        let source = Arc::new(SharedFile { file, size, reached: 0.into() });
        let state = match (cores > 1).then(|| start_cores(Arc::clone(&source), cores)).flatten() {
            Some(reader) => InflaterState::OnCores(reader.into()),
            None => InflaterState::OnOneCore(Members::new(source.reader_from(0)?, Arc::clone(&warn)).into()),
        };
        let stored = vec![0; 64 << 10];
        Ok(ParallelInflater { source, state, has_given_text: false, summary, stored, warn, share: Some(share) })
    }

    /// Extends the file's checksum to the offset `end`.
    fn digest_up_to(&mut self, end: u64) -> io::Result<()> {
        let mut digest = lock(&self.summary).digest;
        while digest.size < end {
            let count = self.stored.len().min((end - digest.size) as usize);
            self.source.file.read_exact_at(&mut self.stored[..count], digest.size)?;
            digest.extend(&self.stored[..count]);
        }
        lock(&self.summary).digest = digest;
        Ok(())
    }

    /// How to go on after the library's `error`. It refuses any bytes after the last member, even harmless ones.
    fn after(&self, error: io::Error) -> io::Result<InflaterState> {
        // rapidgzip reads ahead, and may fail on the tail before it has given any text.
        if !self.has_given_text {
            return Ok(InflaterState::OnOneCore(
                Members::new(self.source.reader_from(0)?, Arc::clone(&self.warn)).into(),
            ));
        }
        let offset = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(&DecodeError::InvalidGzip { offset, reason: GzipErrorKind::TrailingGarbage }) => offset,
            Some(&DecodeError::InvalidGzip { offset, reason: GzipErrorKind::Truncated })
                if self.is_lone_byte(offset)? =>
            {
                offset
            }
            Some(DecodeError::Io { source, .. }) => {
                return Err(source.raw_os_error().map_or(error, io::Error::from_raw_os_error));
            }
            _ => return Err(error),
        };
        skip_tail(self.source.reader_from(offset)?, &self.warn).map(|()| InflaterState::Ended)
    }

    /// Whether the file's last byte is at `offset` and starts no member. A footer that is cut short looks the same to
    /// the library, so one core reads the whole file to tell.
    fn is_lone_byte(&self, offset: u64) -> io::Result<bool> {
        let mut byte = [0];
        if offset + 1 != self.source.size
            || self.source.file.read_exact_at(&mut byte, offset).is_err()
            || may_start_member(&byte)
        {
            return Ok(false);
        }
        let mut members = Members::new(self.source.reader_from(0)?, Arc::clone(&self.warn));
        io::copy(&mut members, &mut io::sink()).map(|_| true)
    }
}

impl SharedFile {
    fn reader_from(&self, offset: u64) -> io::Result<BufReader<File>> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(BufReader::with_capacity(64 << 10, file))
    }
}

impl Read for ParallelInflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (count, reached) = match &mut self.state {
            InflaterState::OnCores(reader) => match reader.read(buffer) {
                Ok(count) => (count, self.source.reached.load(Relaxed)),
                Err(error) => {
                    self.state = self.after(error)?;
                    return self.read(buffer);
                }
            },
            InflaterState::OnOneCore(members) => (members.read(buffer)?, (&self.source.file).stream_position()?),
            InflaterState::Ended => (0, 0),
        };
        self.has_given_text |= count > 0;
        let has_ended = count == 0 && !buffer.is_empty();
        if has_ended {
            self.state = InflaterState::Ended;
            self.share = None;
        }
        self.digest_up_to(if has_ended { self.source.size } else { reached }).map(|()| count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
    use crate::seq::rand48::Rand48;
    use crate::support::digest::Digest;

    /// Lines that often repeat an earlier one, so that a piece refers to the text before it.
    fn text(bytes: usize) -> Vec<u8> {
        let mut random = Rand48::new(1);
        let mut text = Vec::new();
        while text.len() < bytes {
            match text.len().checked_sub(1 + (random.fraction() * 3e4) as usize).filter(|_| random.base() == 0) {
                Some(start) => text.extend_from_within(start..text.len().min(start + 61)),
                None => text.extend((0..61).map(|_| b' ' + (random.fraction() * 64.0) as u8)),
            }
        }
        text
    }

    fn deflated(text: &[u8], level: u32, flush_every: usize) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
        for piece in text.chunks(flush_every) {
            encoder.write_all(piece).and_then(|()| encoder.flush()).unwrap();
        }
        encoder.finish().unwrap()
    }

    /// The text, and whether there was a warning.
    type Inflated = Option<(Vec<u8>, bool)>;

    fn outcome<R: Read>(open: impl FnOnce(Warn) -> R) -> Inflated {
        let has_warned = Arc::new(Mutex::new(false));
        let shared = Arc::clone(&has_warned);
        let mut text = Vec::new();
        open(Arc::new(move |_| *lock(&shared) = true)).read_to_end(&mut text).ok()?;
        Some((text, *lock(&has_warned)))
    }

    /// Checks that four cores make of `stored` what zlib does, and that the digest is the whole file's.
    fn inflated(stored: &[u8]) -> Inflated {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(stored).unwrap();
        let summary = Arc::<Mutex<Summary>>::default();
        let budget = Budget::new(Some(16 << 30));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        let open =
            |warn| ParallelInflater::new(file, stored.len() as u64, &budget, Arc::clone(&summary), warn).unwrap();
        let ours = pool.install(|| outcome(open));
        assert!(ours == outcome(|warn| Members::new(stored, warn)));
        let mut digest = Digest::default();
        digest.extend(stored);
        assert!(ours.is_none() || lock(&summary).digest == digest);
        ours
    }

    #[test]
    fn every_kind_of_stream_gives_zlibs_text() {
        let text = text(28 << 20);
        // Level 0 stores, and level 1 uses the fixed codes.
        let whole = [(0, usize::MAX), (1, usize::MAX), (2, 3000)].map(|(level, flush)| deflated(&text, level, flush));
        let members = text.chunks(300_000).flat_map(|member| [deflated(member, 2, usize::MAX), deflated(b"", 2, 1)]);
        for stored in whole.into_iter().chain([members.flatten().collect()]) {
            assert!(inflated(&stored).is_some_and(|(ours, has_warned)| ours == text && !has_warned));
        }
    }

    #[test]
    fn damage_is_refused_and_what_follows_the_end_is_ignored() {
        let stored = deflated(&text(28 << 20), 2, usize::MAX);
        assert!(stored.len() > 16 << 20, "the library reads a smaller file on one core");
        for place in [20, stored.len() / 3, stored.len() - 9, stored.len() - 7, stored.len() - 1] {
            assert!(inflated(&stored[..place]).is_none(), "cut at {place}");
            let mut flipped = stored.clone();
            flipped[place] ^= 1;
            assert!(inflated(&flipped).is_none(), "flipped at {place}");
        }
        let endings: [(&[u8], _); 7] = [
            (&[b"\x1e", &deflated(b"lost", 2, 9)[1..]].concat(), None),
            (b"", Some(false)),
            (&[0; 5000], Some(false)),
            (b"\n", Some(true)),
            (b"some text", Some(true)),
            (b"\x1f", None),
            (b"\x1f\x8b\x08", None),
        ];
        for (ending, has_warned) in endings {
            assert_eq!(inflated(&[&stored, ending].concat()).map(|outcome| outcome.1), has_warned, "{ending:?}");
        }
    }
}

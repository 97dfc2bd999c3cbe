//! Opens a file or a pipe, and yields its bytes in chunks, decompressed according to its first bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};

use super::bam::BamHeader;
use super::chunks::{ChunkReader, ReadAhead, Summary, chunks_of};
use super::gzip::{Members, Warn};
use super::local_reference::ReferenceLoader;
use super::{bgzf, cram, gzip_file, zstd};
use crate::machine::Machine;
use crate::support::budget::{MOST_CORES, WAITING_CHUNKS};
use crate::support::lock;
use crate::support::pipeline::{TryIter, ahead, flatten};

const BAM_MAGIC: &[u8; 4] = b"BAM\x01";
/// The most that Linux allows a user by default.
const PIPE_BYTES: libc::c_int = 1 << 20;

struct Digesting(File, Arc<Mutex<Summary>>);

impl Read for Digesting {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        lock(&self.1).digest.extend(&buffer[..count]);
        Ok(count)
    }
}

/// Opens `path`, or standard input for `-`, and gives the name to use in messages.
pub fn open_file(path: &Path) -> Result<(File, String)> {
    if path == Path::new("-") {
        let input = io::stdin().as_fd().try_clone_to_owned();
        return Ok((input.context("standard input is closed")?.into(), "standard input".into()));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok((file, path.display().to_string()))
}

/// Whether a regular file is BAM or CRAM, without starting to read it. `None` if it cannot be read, and for a pipe, which can be read only once.
pub fn is_bam_file(path: &Path) -> Option<bool> {
    let mut file = BufReader::new((path != Path::new("-") && path.is_file()).then(|| File::open(path))?.ok()?);
    let text: Box<dyn Read> = match file.fill_buf().ok()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        start if zstd::starts_frame(start) => Box::new(::zstd::Decoder::with_buffer(file).ok()?),
        _ => Box::new(file),
    };
    let mut start = Vec::new();
    text.take(8).read_to_end(&mut start).ok()?;
    Some(start.starts_with(BAM_MAGIC) || cram::starts_cram(&start))
}

/// The name and the remedy for an unsupported format that begins with `start`.
fn foreign_kind(start: &[u8]) -> Option<&'static str> {
    let kinds: [(&[&[u8]], &str); 7] = [
        (&[b"\x43\x27\x41\x1a", b"\x1a\x41\x27\x43"], "a UCSC .2bit file; convert it with `twoBitToFa`"),
        (&[b"BZh"], "compressed with bzip2; pass it through `bzcat`"),
        (&[b"\xfd7zXZ\0"], "compressed with xz; pass it through `xzcat`"),
        (&[b"PK\x03\x04"], "a zip archive; unpack it"),
        (&[b"\x1f\x8b", b"\x28\xb5\x2f\xfd"], "compressed twice; decompress it once"),
        (
            &[b"\xff\xfe", b"\xfe\xff", b">\0", b"\0>", b"@\0", b"\0@"],
            "UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`",
        ),
        (&[b"LOCUS ", b"ID   "], "a GenBank or EMBL file; convert it to FASTA"),
    ];
    if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) && start[..257].contains(&0) {
        return Some("a tar archive; unpack it, or pass it through `tar -xO`");
    }
    kinds.iter().find(|(marks, _)| marks.iter().any(|mark| start.starts_with(mark))).map(|kind| kind.1)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Bgzf,
    Stream,
}

pub struct Input {
    pub name: String,
    /// No chunk is empty. Their errors do not name the file.
    pub chunks: TryIter<Vec<u8>>,
    /// Also for CRAM, whose chunks are those of BAM after `decode_cram`.
    pub is_bam: bool,
    is_undecoded_cram: bool,
    is_sam: bool,
    /// Once this has been read, the chunks start at the first record.
    bam_header: Option<BamHeader>,
    pub compression: Option<Compression>,
    /// The length of the byte-order mark, which is not among the chunks.
    pub skipped_bytes: usize,
    pub summary: Arc<Mutex<Summary>>,
}

/// Enough to tell what a file is, and to hold any text above its first header.
const FIRST_CHUNK_BYTES: usize = 1 << 20;

impl Input {
    pub fn open(path: &Path, machine: &Machine) -> Result<Input> {
        Input::open_alignments(path, machine)?.unless_sam()
    }

    /// The same as `open`, for a reader that also takes SAM.
    pub fn open_alignments(path: &Path, machine: &Machine) -> Result<Input> {
        Input::open_with(path, machine, Summary::default(), true)
    }

    /// The same as `open`, for one of two files that are read in step and so share the cores.
    pub fn open_mate(path: &Path, machine: &Machine) -> Result<Input> {
        let has_cores = rayon::current_num_threads() / 2 > gzip_file::BREAK_EVEN_CORES;
        Input::open_with(path, machine, Summary::default(), has_cores)?.unless_sam()
    }

    /// The most memory that an open pipe holds while nobody takes its chunks.
    pub fn waiting_bytes(machine: &Machine) -> u64 {
        let chunks = 8 * WAITING_CHUNKS + 2 * (rayon::current_num_threads().min(MOST_CORES) + 2);
        (FIRST_CHUNK_BYTES + chunks * machine.host.chunk_bytes()) as u64
    }

    fn unless_sam(self) -> Result<Input> {
        ensure!(!self.is_sam, "{}: this is a SAM file; convert it with `samtools fastq`", self.name);
        Ok(self)
    }

    /// Plain text that is in memory. No chunk of it may be empty.
    pub fn of_text(name: &str, chunks: Vec<Vec<u8>>) -> Input {
        let chunks = Box::new(chunks.into_iter().map(Ok));
        Input {
            name: name.into(),
            chunks,
            is_bam: false,
            is_undecoded_cram: false,
            is_sam: false,
            bam_header: None,
            compression: None,
            skipped_bytes: 0,
            summary: Arc::default(),
        }
    }

    /// The same as `open`, with a summary that lists the blocks of a BGZF file.
    pub fn open_listing_blocks(path: &Path, machine: &Machine) -> Result<Input> {
        Input::open_with(path, machine, Summary { blocks: Some(Vec::new()), ..Summary::default() }, true)?.unless_sam()
    }

    /// If the file is CRAM, turns its chunks into those of uncompressed BAM. Every reader of BAM calls this first.
    pub fn decode_cram(&mut self, reference: &ReferenceLoader, machine: &Machine) -> Result<()> {
        if std::mem::take(&mut self.is_undecoded_cram) {
            let chunks = std::mem::replace(&mut self.chunks, Box::new(std::iter::empty()));
            self.chunks = cram::as_bam(chunks, &self.name, reference, machine, Arc::clone(&self.summary))
                .context(self.name.clone())?;
        }
        Ok(())
    }

    /// Makes the text of `later` files follow its own, as that of one file. Each is opened when its turn comes.
    pub fn append(&mut self, later: &[PathBuf], machine: &Arc<Machine>) -> Result<()> {
        const ONLY_TEXT: &str = "a list with commas takes only FASTQ and FASTA; name the files in a sheet for --lanes";
        if later.is_empty() {
            return Ok(());
        }
        ensure!(!self.is_bam, "{}: {ONLY_TEXT}", self.name);
        for path in later {
            ensure!(path == Path::new("-") || path.exists(), "cannot open {}: there is no such file", path.display());
            self.name += &format!(",{}", path.display());
        }
        let machine = Arc::clone(machine);
        let open = move |path: PathBuf| {
            let Input { name, chunks, is_bam, .. } = Input::open(&path, &machine)?;
            ensure!(!is_bam, "{name}: {ONLY_TEXT}");
            // The file before it may lack its last line break.
            Ok([Ok(b"\n".into())].into_iter().chain(chunks.map(move |chunk| chunk.with_context(|| name.clone()))))
        };
        let own = std::mem::replace(&mut self.chunks, Box::new(std::iter::empty()));
        self.chunks = Box::new(own.chain(flatten(Box::new(Vec::from(later).into_iter().map(open)))));
        Ok(())
    }

    /// The header, if the file is BAM. The first call reads it.
    pub fn bam_header(&mut self) -> Result<Option<&BamHeader>> {
        if self.is_bam && self.bam_header.is_none() {
            let mut reader = ChunkReader::new(std::mem::replace(&mut self.chunks, Box::new(std::iter::empty())));
            self.bam_header = Some(BamHeader::read(&mut reader).context(self.name.clone())?);
            self.chunks = reader.into_rest();
        }
        Ok(self.bam_header.as_ref())
    }

    /// Unless it `has_cores` enough, a gzip file is inflated on one.
    fn open_with(path: &Path, machine: &Machine, summary: Summary, has_cores: bool) -> Result<Input> {
        let (file, name) = open_file(path)?;
        let size = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        if size.is_none() {
            // With the usual 64 KiB, the writer and the reader of a pipe mostly wait for each other. A refusal is harmless.
            // SAFETY: the descriptor is open, and no memory is passed.
            unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES) };
        }
        Input::start(file, name.clone(), machine, Summary { size, ..summary }, has_cores).context(name)
    }

    fn start(file: File, name: String, machine: &Machine, summary: Summary, has_cores: bool) -> Result<Input> {
        // One program may write two pipes in turn, the one far faster than the other. Each is therefore read
        // further ahead, in smaller chunks.
        let (chunk_bytes, waiting) = match (summary.size, machine.host.chunk_bytes()) {
            (Some(_), bytes) => (bytes, WAITING_CHUNKS),
            (None, bytes) => ((bytes / 2).max(64 << 10), 8 * WAITING_CHUNKS),
        };
        let warn: Warn = {
            let monitor = Arc::clone(&machine.monitor);
            let name = name.clone();
            Arc::new(move |message| monitor.warn(format_args!("{name}: {message}")))
        };
        // Standard input may be a file of which another program has read the start.
        let is_large = |size: &u64| {
            has_cores && *size >= gzip_file::LEAST_BYTES && (&file).stream_position().is_ok_and(|at| at == 0)
        };
        let large = summary.size.filter(is_large).zip(file.try_clone().ok());
        let is_pipe = summary.size.is_none();
        let summary = Arc::new(Mutex::new(summary));
        let mut magic = Vec::new();
        let mut file = Digesting(file, Arc::clone(&summary));
        file.by_ref().take(bgzf::HEADER_BYTES as u64).read_to_end(&mut magic)?;
        let raw = BufReader::with_capacity(chunk_bytes / 8, Cursor::new(magic.clone()).chain(file));
        let shared = Arc::clone(&summary);
        let (mut chunks, compression) = match magic[..] {
            _ if bgzf::block_size(&magic).is_some() => {
                (bgzf::chunks(raw, chunk_bytes, shared, warn), Some(Compression::Bgzf))
            }
            [0x1f, 0x8b, ..] => {
                let chunks = match large {
                    Some((size, file)) => {
                        let inflater =
                            gzip_file::ParallelInflater::new(file, size, &machine.host, Arc::clone(&summary), warn)?;
                        chunks_of(inflater, chunk_bytes, shared)
                    }
                    None if is_pipe => chunks_of(Members::new(ReadAhead::new(raw), warn), chunk_bytes, shared),
                    None => chunks_of(Members::new(raw, warn), chunk_bytes, shared),
                };
                (chunks, Some(Compression::Stream))
            }
            _ if zstd::starts_frame(&magic) => (
                chunks_of(zstd::ZstdReader::new(raw, &magic, &machine.host)?, chunk_bytes, shared),
                Some(Compression::Stream),
            ),
            _ => (chunks_of(raw, chunk_bytes, shared), None),
        };

        let mut first = chunks.next().transpose()?.unwrap_or_default();
        // Little is needed of a file that starts with a title. Waiting for more could block a program that writes two pipes.
        while first.len() < if first.starts_with(b"@") || first.starts_with(b">") { 512 } else { FIRST_CHUNK_BYTES }
            && let Some(chunk) = chunks.next().transpose()?
        {
            first.extend(chunk);
        }
        if let Some(kind) = foreign_kind(&first) {
            bail!("this is {kind}");
        }
        let skipped_bytes = first.drain(..if first.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 }).count();
        let is_undecoded_cram = cram::starts_cram(&first);
        let is_bam = first.starts_with(BAM_MAGIC) || is_undecoded_cram;
        let is_sam = first.starts_with(b"@HD\tVN:") || first.starts_with(b"@SQ\tSN:");
        let stop = machine.monitor.stop.clone();
        let chunks = chunks.map(move |chunk| stop.check().and(chunk));
        let chunks = ahead((!first.is_empty()).then_some(Ok(first)).into_iter().chain(chunks), waiting);
        Ok(Input {
            name,
            chunks,
            is_bam,
            is_undecoded_cram,
            is_sam,
            bam_header: None,
            compression,
            skipped_bytes,
            summary,
        })
    }
}

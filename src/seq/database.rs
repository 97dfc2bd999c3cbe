//! Reads the FASTA files of a classifier's database: any number of them, inflated and parsed on all cores.

use std::ops::{Add, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use memchr::memchr_iter;
use multiversion::multiversion;

use super::chunks::Summary;
use super::fasta_chunk::{self, FastaChunk, ParsedFasta};
pub use super::fasta_chunk::{FastaHeader, pack_word};
use super::gzip_file;
use super::input::{Input, open_file};
use crate::machine::Machine;
use crate::support::budget::MOST_CORES;
use crate::support::declined::declined;
use crate::support::digest::Digest;
use crate::support::lock;
use crate::support::pipeline::{TryIter, flatten, map_on_cores, map_on_threads};

/// The blanks, numbers and marks of sequences that were copied from other formats. Both real builders skip them.
const SKIPPED: &[u8] = b" \t0123456789,:_~?!/\\|()[]=";

/// The sizes from which the memory of a database follows.
#[derive(Clone, Copy, Default)]
pub struct DatabaseCounts {
    pub sequences: u64,
    pub name_bytes: u64,
    pub letters: u64,
}

impl Add for DatabaseCounts {
    type Output = DatabaseCounts;

    fn add(self, other: DatabaseCounts) -> DatabaseCounts {
        DatabaseCounts {
            sequences: self.sequences + other.sequences,
            name_bytes: self.name_bytes + other.name_bytes,
            letters: self.letters + other.letters,
        }
    }
}

/// Turns the letters of a chunk into a format's codes, on any core.
pub trait LetterEncoder: Send + Sync + 'static {
    type Codes: Send + 'static;

    /// `cuts` are ascending offsets into `letters`, the last of which is their end. They become offsets into the codes.
    fn encode(&self, letters: Vec<u8>, cuts: &mut [u64]) -> Self::Codes;
}

/// Collects the records of a database, in order.
pub trait DatabaseText {
    type Encoder: LetterEncoder;

    /// `file` is the index of the source, and `line` counts from 1.
    fn start_record(&mut self, header: &FastaHeader, file: usize, line: u64) -> Result<()>;
    /// Comes before the `append`s of these codes.
    fn start_chunk(&mut self, codes: &<Self::Encoder as LetterEncoder>::Codes) -> Result<()>;
    fn append(&mut self, codes: &<Self::Encoder as LetterEncoder>::Codes, range: Range<u64>) -> Result<()>;
    fn end_record(&mut self) -> Result<()>;

    fn counts(&self) -> DatabaseCounts;
    /// The host memory that it takes with these counts.
    fn bytes_for(&self, counts: DatabaseCounts) -> u64;
}

pub struct ReadDatabase {
    /// The digest of the files as they are stored.
    pub source: Digest,
    /// If the budget ran out, the rest was only counted, so that the refusal can name the memory needed.
    pub counts: DatabaseCounts,
    pub is_whole: bool,
}

/// What passes from the files to the text. `C` is a chunk, before or after it is parsed.
enum FilePart<C> {
    Start { name: String, lines_above: u64 },
    Chunk(C),
    End(Arc<Mutex<Summary>>),
}

fn parts_of(path: &Path, machine: &Machine) -> Result<TryIter<FilePart<FastaChunk>>> {
    let mut input = Input::open(path, machine)?;
    let above = fasta_chunk::skip_to_first_header(&mut input, &machine.monitor).context(input.name.clone())?;
    let Input { name, chunks, summary, .. } = input;
    let start = FilePart::Start { name: name.clone(), lines_above: memchr_iter(b'\n', &above).count() as u64 };
    let chunks = fasta_chunk::cut(chunks).map(move |chunk| chunk.map(FilePart::Chunk).with_context(|| name.clone()));
    Ok(Box::new([Ok(start)].into_iter().chain(chunks).chain([Ok(FilePart::End(summary))])))
}

/// The parts of all files in order. An open file inflates its first chunks by itself, so small ones are opened `ahead`
/// of their turn. A large one is inflated on all cores, and a pipe may wait for the one before it.
fn open_in_turn(paths: Vec<PathBuf>, ahead: usize, machine: &Arc<Machine>) -> TryIter<FilePart<FastaChunk>> {
    let machine = Arc::clone(machine);
    let open = move |path: PathBuf| -> Result<TryIter<_>> {
        if path.metadata().is_ok_and(|file| file.is_file() && file.len() < gzip_file::LEAST_BYTES) {
            return parts_of(&path, &machine);
        }
        let machine = Arc::clone(&machine);
        Ok(flatten(Box::new(std::iter::once_with(move || parts_of(&path, &machine)))))
    };
    flatten(map_on_threads(Box::new(paths.into_iter().map(Ok)), ahead, open))
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn split(chunk: &FastaChunk) -> (ParsedFasta, Vec<u8>) {
    fasta_chunk::split(chunk, SKIPPED)
}

struct EncodedChunk<Codes> {
    parsed: ParsedFasta,
    /// The codes before each header, and all of them.
    cuts: Vec<u64>,
    codes: Codes,
}

/// Where the reading is in its files.
#[derive(Default)]
struct FilePosition {
    file: usize,
    name: String,
    lines: u64,
    is_in_record: bool,
}

impl FilePosition {
    fn end_record(&mut self, text: &mut impl DatabaseText) -> Result<()> {
        if std::mem::take(&mut self.is_in_record) { text.end_record() } else { Ok(()) }
    }

    fn store<T: DatabaseText>(
        &mut self,
        chunk: &EncodedChunk<<T::Encoder as LetterEncoder>::Codes>,
        text: &mut T,
    ) -> Result<()> {
        text.start_chunk(&chunk.codes)?;
        if self.is_in_record {
            text.append(&chunk.codes, 0..chunk.cuts[0])?;
        }
        for (header, cuts) in chunk.parsed.headers.iter().zip(chunk.cuts.windows(2)) {
            let line = self.lines + header.lines + 1;
            self.end_record(text)?;
            text.start_record(header, self.file, line).with_context(|| format!("line {line}"))?;
            self.is_in_record = true;
            text.append(&chunk.codes, cuts[0]..cuts[1])?;
        }
        Ok(())
    }
}

/// The name in a header: its first word.
pub fn first_word(title: &[u8]) -> &[u8] {
    &title[..memchr::memchr2(b' ', b'\t', title).unwrap_or(title.len())]
}

/// Gives `text` the records of all files.
pub fn read_database<T: DatabaseText>(
    paths: &[PathBuf],
    machine: &Arc<Machine>,
    encoder: T::Encoder,
    text: &mut T,
) -> Result<ReadDatabase> {
    // A missing file is reported before the files in front of it are read.
    paths.iter().filter(|path| !path.exists()).try_for_each(|path| open_file(path).map(drop))?;
    // The chunks that the budget sets aside for formatting records, eight for each core, cover these files.
    let ahead = rayon::current_num_threads().min(MOST_CORES);
    let parse = move |part: FilePart<FastaChunk>| {
        Ok(match part {
            FilePart::Start { name, lines_above } => FilePart::Start { name, lines_above },
            FilePart::End(summary) => FilePart::End(summary),
            FilePart::Chunk(chunk) => {
                let (parsed, letters) = split(&chunk);
                let mut cuts: Vec<u64> = parsed.headers.iter().map(|header| header.bases).collect();
                cuts.push(parsed.bases);
                let codes = encoder.encode(letters, &mut cuts);
                FilePart::Chunk(EncodedChunk { parsed, cuts, codes })
            }
        })
    };
    let mut at = FilePosition::default();
    let mut source = Digest::default();
    let mut unstored: Option<DatabaseCounts> = None;
    for part in map_on_cores(open_in_turn(paths.into(), ahead, machine), parse) {
        match part? {
            FilePart::Start { name, lines_above } => (at.name, at.lines) = (name, lines_above),
            FilePart::Chunk(mut chunk) => {
                if let Some(problem) = chunk.parsed.problem.take() {
                    return Err(declined(problem.context(format!(
                        "{}: line {}",
                        at.name,
                        at.lines + chunk.parsed.lines + 1
                    ))));
                }
                let headers = &chunk.parsed.headers;
                let own = DatabaseCounts {
                    sequences: headers.len() as u64,
                    name_bytes: headers.iter().map(|header| first_word(header.title.trim_ascii()).len() as u64).sum(),
                    letters: chunk.cuts[headers.len()],
                };
                if unstored.is_none() && machine.host.fits(text.bytes_for(text.counts() + own)) {
                    at.store(&chunk, text).with_context(|| at.name.clone())?;
                } else {
                    unstored = Some(unstored.unwrap_or_default() + own);
                }
                at.lines += chunk.parsed.lines;
            }
            FilePart::End(summary) => {
                at.end_record(text).with_context(|| at.name.clone())?;
                source = source.followed_by(lock(&summary).digest);
                at.file += 1;
            }
        }
    }
    Ok(ReadDatabase { source, counts: text.counts() + unstored.unwrap_or_default(), is_whole: unstored.is_none() })
}

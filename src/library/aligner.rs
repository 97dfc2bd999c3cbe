//! Aligning reads that are in memory.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, ensure};

use super::error::Error;
use crate::cli::embedded::load_aligner;
use crate::machine::{Machine, Resources};
use crate::records::block::RecordBlock;
use crate::run::LoadedAligner;
use crate::run::lanes::LaneInput;
use crate::run::output::header_text;
use crate::seq::input::Input;
use crate::seq::mates::check_names;
use crate::support::monitor::{Monitor, Verbosity};
use crate::support::pipeline::TryIter;
use crate::support::quote;

/// What errors call the reads.
const SOURCE: &str = "the reads";
const CHUNK_BYTES: usize = 1 << 20;

/// A read as a FASTQ or FASTA file would have it.
#[derive(Clone, Copy, Debug)]
pub struct Read<'a> {
    title: &'a [u8],
    bases: &'a [u8],
    qualities: Option<&'a [u8]>,
}

impl<'a> Read<'a> {
    /// What follows a blank in `name` is the read's comment.
    pub fn new(name: &'a (impl AsRef<[u8]> + ?Sized), bases: &'a (impl AsRef<[u8]> + ?Sized)) -> Read<'a> {
        Read { title: name.as_ref(), bases: bases.as_ref(), qualities: None }
    }

    /// One character for each base, as in FASTQ. Of the reads of one run, all have qualities or none.
    pub fn with_qualities(self, qualities: &'a (impl AsRef<[u8]> + ?Sized)) -> Read<'a> {
        Read { qualities: Some(qualities.as_ref()), ..self }
    }

    /// Without its comment and the suffix of a mate.
    fn name(&self) -> &'a [u8] {
        match crate::seq::contigs::split_title(self.title).0 {
            [stem @ .., b'/', b'0'..=b'9'] if !stem.is_empty() => stem,
            name => name,
        }
    }

    /// Refuses what the parser would take for another record.
    fn spell(&self, like: &Read, text: &mut Vec<u8>) -> anyhow::Result<()> {
        ensure!(self.qualities.is_some() == like.qualities.is_some(), "give qualities for all reads or for none");
        let Read { title, bases, qualities } = *self;
        let has_break = [title, bases, qualities.unwrap_or_default()].iter().any(|part| part.contains(&b'\n'));
        ensure!(!has_break, "it has a line break; remove that");
        ensure!(!matches!(bases, [b'>' | b'+' | b'@', ..]), "the bases start with a sign, where only letters belong");
        ensure!(qualities.is_none_or(|own| own.len() == bases.len()), "give it one quality for each base");
        let parts: &[&[u8]] = match qualities {
            Some(qualities) => &[b"@", title, b"\n", bases, b"\n+\n", qualities, b"\n"],
            None => &[b">", title, b"\n", bases, b"\n"],
        };
        parts.iter().for_each(|part| text.extend_from_slice(part));
        Ok(())
    }
}

/// The records of one run as lines of SAM without their line feeds, in the order of the reads. They are made a little
/// ahead of being taken, so dropping this ends the run.
pub struct Records {
    blocks: TryIter<RecordBlock>,
    lines: std::vec::IntoIter<String>,
}

impl Iterator for Records {
    type Item = Result<String, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.lines.len() == 0 {
            let text = match self.blocks.next()? {
                Ok(RecordBlock::Encoded(block)) => block.bytes,
                Ok(_) => unreachable!("a loaded aligner makes SAM"),
                Err(error) => {
                    self.blocks = Box::new(std::iter::empty());
                    return Some(Err(Error(error)));
                }
            };
            self.lines = String::from_utf8_lossy(&text).lines().map(Into::into).collect::<Vec<_>>().into_iter();
        }
        self.lines.next().map(Ok)
    }
}

/// An index that is loaded for `bwa mem`'s or `bwa aln`'s records.
///
/// Each call is one run, and gives the records of the command on a file with those reads. As in bwa, a read's record can
/// depend on its place in the run, and a pair's on the insert sizes of the others. So pass many reads at once, which a GPU
/// needs for speed too. The index's files stay mapped, and must be replaced only by renaming, as [`build`](crate::build) does.
/// It keeps its GPU memory until it is dropped, and may take all that is free: give aligners that share a card a
/// [`gpu_memory`](Resources::gpu_memory) each.
///
/// ```
/// use bwtsw_gpu::{Aligner, Read, Resources};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let reference = folder.path().join("ref.fa");
/// # std::fs::copy("data/bee_viruses.fa", &reference).unwrap();
/// bwtsw_gpu::build([&reference], ["--format", "bwa"], Resources::default())?;
/// let aligner = Aligner::mem(&reference, ["-Y"], Resources::default())?;
/// for record in aligner.align(&[Read::new("first", "GATTACAGATTACA")])? {
///     assert!(record?.starts_with("first\t4\t*\t"));
/// }
/// # Ok::<_, bwtsw_gpu::Error>(())
/// ```
pub struct Aligner {
    loaded: Box<dyn LoadedAligner>,
    header: String,
}

impl Aligner {
    fn load(
        command: &str,
        prefix: &Path,
        flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
        resources: Resources,
    ) -> anyhow::Result<Aligner> {
        let flags: Vec<_> = flags.into_iter().collect();
        let machine = Machine::new(resources, Monitor::new(Verbosity::Silent));
        let (loaded, records) =
            load_aligner(&machine, command, prefix, &flags.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let header = String::from_utf8_lossy(&header_text(loaded.genome(), &records)?).into();
        Ok(Aligner { loaded, header })
    }

    /// `flags` are those of `bwtsw-gpu mem`, but for the ones about files and resources. `-t` only sizes bwa's batches.
    ///
    /// On a `classic` or a `bwa-mem2` index this first sorts the BWT of both strands in memory. A `bwa` index saves that time.
    pub fn mem(
        prefix: impl AsRef<Path>,
        flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
        resources: Resources,
    ) -> Result<Aligner, Error> {
        Aligner::load("mem", prefix.as_ref(), flags, resources).map_err(Error)
    }

    /// `aln`, and then `samse` or `sampe`. `flags` are those of `bwtsw-gpu map`, but for the ones about files and resources.
    pub fn aln(
        prefix: impl AsRef<Path>,
        flags: impl IntoIterator<Item = impl AsRef<OsStr>>,
        resources: Resources,
    ) -> Result<Aligner, Error> {
        Aligner::load("map", prefix.as_ref(), flags, resources).map_err(Error)
    }

    /// The SAM header that goes with the records.
    pub fn header(&self) -> &str {
        &self.header
    }

    fn run(&self, reads: &[Read], as_lane: fn(Input) -> LaneInput) -> anyhow::Result<Records> {
        self.loaded.genome().files().ensure_unchanged()?;
        let mut chunks = Vec::new();
        let mut text = Vec::new();
        for (number, read) in (1..).zip(reads) {
            read.spell(&reads[0], &mut text)
                .with_context(|| format!("{SOURCE}, record {number} ({})", quote(read.title)))?;
            if text.len() >= CHUNK_BYTES || number == reads.len() {
                chunks.push(std::mem::take(&mut text));
            }
        }
        Ok(Records { blocks: self.loaded.run(as_lane(Input::of_text(SOURCE, chunks)))?, lines: Default::default() })
    }

    /// Starts a run on single reads.
    pub fn align(&self, reads: &[Read]) -> Result<Records, Error> {
        self.run(reads, LaneInput::One).map_err(Error)
    }

    /// Starts a run on pairs. The mates of each have one name, but for suffixes such as /1 and /2.
    pub fn align_pairs(&self, pairs: &[[Read; 2]]) -> Result<Records, Error> {
        let named =
            (1..).zip(pairs).try_for_each(|(number, pair)| check_names(SOURCE, number, pair.map(|read| read.name())));
        named.and_then(|()| self.run(pairs.as_flattened(), LaneInput::Interleaved)).map_err(Error)
    }
}

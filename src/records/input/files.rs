//! Opens the input files, and runs their records through the cores and the sort by name.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};

use super::collation::{WaitingLabel, start_of_last_key};
use super::file_header::{BYTES_PER_HEADER_BYTE, ClaimedOrder, FileHeader};
use super::joined_header::JoinedHeader;
use super::pieces::cut_between_groups;
use super::routing::{RoutedPiece, TemplateRouter, WhoWaits, numbered};
use super::sam_line::ContigNumbers;
use super::source::{AlignmentSource, RECORD_BITS, RecordDecoder, UndecodedPiece};
use super::template::are_grouped;
use crate::machine::Machine;
use crate::records::bam_view::BamView;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::records::options::RecordOptions;
use crate::records::sam_header::{header_text, is_of_type};
use crate::seq::chunks::ChunkReader;
use crate::seq::contigs::Contigs;
use crate::seq::input::Input;
use crate::support::budget::{Kept, Share};
use crate::support::external_sort::{ExternalSorter, SortSizes};
use crate::support::figures::{Count, Stage};
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, flatten, generate, map_on_cores};
use crate::support::spill::Spill;

/// The first records that show whether a file is grouped by name, in bytes of BAM. No budget may change that judgement.
const SAMPLE_BYTES: usize = 256 << 10;
/// The records of one name may take this part of the budget, and stand in memory about four times.
const TEMPLATE_DIVISOR: u64 = 64;
const LEAST_TEMPLATE_BYTES: u64 = 4 * MIB;
/// All shares come to at most 8/16 of the budget. The sink has 4, and a gzip file takes 1.
const NAME_SORT_SIXTEENTHS: u64 = 3;
const BOTH_SORTS_SIXTEENTHS: u64 = 7;
/// A SAM file of fewer records says too little for a missing last mate to prove a cut.
const LEAST_RECORDS_FOR_CUT: u64 = 100;

/// Opens a file, and decompresses it.
pub type OpenInput = Arc<dyn Fn(&Path) -> Result<Input> + Send + Sync>;

/// A regular file is closed until its turn, so that any number of them fit. A pipe stays open behind its header.
enum PendingInput {
    File(PathBuf),
    Pipe(ChunkReader),
}

/// Input files whose headers have been read.
pub struct AlignmentFiles {
    machine: Arc<Machine>,
    open: OpenInput,
    sources: Vec<AlignmentSource>,
    pending: Vec<PendingInput>,
    header: JoinedHeader,
    memory: Kept,
}

fn read_header(input: Input, machine: &Machine) -> Result<(FileHeader, ChunkReader)> {
    let mut reader = ChunkReader::new(input.chunks);
    Ok((FileHeader::read(&mut reader, input.is_bam, &machine.host).context(input.name)?, reader))
}

/// Takes pieces until they hold the sample, and gives them back with the others.
fn starts_grouped(
    pieces: &mut TryIter<UndecodedPiece>,
    sources: &[AlignmentSource],
    decoder: &RecordDecoder,
) -> Result<bool> {
    let (mut taken, mut sample) = (Vec::new(), Vec::new());
    while sample.len() < SAMPLE_BYTES
        && let Some(piece) = pieces.next().transpose()?
    {
        sample.extend(sources[piece.file].decode(UndecodedPiece { bytes: piece.bytes.clone(), ..piece }, decoder)?);
        taken.push(Ok(piece));
    }
    let rest = std::mem::replace(pieces, Box::new(std::iter::empty()));
    *pieces = Box::new(taken.into_iter().chain(rest));
    let mut records = numbered(&sample, 0, 0);
    let mut bytes = 0;
    records.retain(|record| {
        bytes += record.view.bytes.len();
        bytes <= SAMPLE_BYTES
    });
    Ok(are_grouped(&records))
}

impl AlignmentFiles {
    /// Reads and joins the headers of the files at `paths`.
    pub fn open(paths: &[PathBuf], open: OpenInput, machine: &Arc<Machine>) -> Result<AlignmentFiles> {
        let (mut sources, mut pending, mut header) = (Vec::new(), Vec::new(), JoinedHeader::default());
        let mut memory = machine.host.keep(0);
        // Files that are open, or whose threads have yet to end, must not take the shares that the sorts will ask for.
        let _for_sorts = machine.host.share(BOTH_SORTS_SIXTEENTHS);
        let mut pipes = 0;
        for path in paths {
            let input = open(path)?;
            let (name, is_bam) = (input.name.clone(), input.is_bam);
            let (own, reader) = read_header(input, machine)?;
            let is_pipe = path == Path::new("-") || !path.is_file();
            pipes += u64::from(is_pipe);
            memory
                .raise_to(BYTES_PER_HEADER_BYTE * own.bytes + pipes.saturating_sub(1) * Input::waiting_bytes(machine));
            let order = own.claimed_order();
            let renamed_programs = header.add(own, &name).with_context(|| name.clone())?;
            sources.push(AlignmentSource { name, is_bam, order, renamed_programs });
            pending.push(if is_pipe { PendingInput::Pipe(reader) } else { PendingInput::File(path.clone()) });
        }
        Ok(AlignmentFiles { machine: Arc::clone(machine), open, sources, pending, header, memory })
    }

    pub fn contigs(&self) -> &Contigs {
        &self.header.contigs
    }

    /// The header of the output as SAM text. Its read groups are added to the `options`.
    pub fn output_header(&mut self, options: &mut RecordOptions) -> Result<Vec<u8>> {
        options.header_lines = std::mem::take(&mut self.header.lines);
        ContigNumbers::new(self.contigs()).with_context(|| self.sources[0].name.clone())?;
        let text = header_text(self.contigs(), &|_| false, options, &self.machine.monitor);
        options.header_lines.retain(|line| is_of_type(line, "@RG"));
        text
    }

    /// Takes the memory for the sort by name. To be called once the sink has its own.
    pub fn reserve(&self, options: &RecordOptions) -> Result<Share> {
        let host = &self.machine.host;
        let share = host.share(if needs_templates(options) { NAME_SORT_SIXTEENTHS } else { 0 });
        host.require(4 * LEAST_TEMPLATE_BYTES)?;
        Ok(share)
    }

    /// All records, in blocks of that `format`. Those that wait for their mates have the `share`, and a file in `folder`.
    pub fn into_blocks(
        self,
        options: RecordOptions,
        format: BlockFormat,
        share: Share,
        folder: &Path,
    ) -> Result<TryIter<RecordBlock>> {
        let AlignmentFiles { machine, open, sources, pending, header: JoinedHeader { contigs, .. }, memory } = self;
        let monitor = Arc::clone(&machine.monitor);
        let most_bytes = (machine.host.total() / TEMPLATE_DIVISOR / MIB * MIB).max(LEAST_TEMPLATE_BYTES) as usize;
        let sizes = SortSizes::new(share.bytes() as usize / 2, machine.host.chunk_bytes());
        let with_templates = needs_templates(&options);
        let sources: Arc<[AlignmentSource]> = sources.into();
        let pieces_of = {
            let sources = Arc::clone(&sources);
            move |(file, input)| {
                let reader = match input {
                    PendingInput::File(path) => read_header(open(&path)?, &machine)?.1,
                    PendingInput::Pipe(reader) => reader,
                };
                Ok(AlignmentSource::pieces(&sources[file], file, reader, with_templates, most_bytes))
            }
        };
        let mut pieces = flatten(Box::new(pending.into_iter().enumerate().map(pieces_of)));
        let decoder =
            RecordDecoder { numbers: ContigNumbers::new(&contigs)?, contigs, trims_records: options.fixes_mates() };
        let has_order = |order| sources.iter().any(|source| source.order == order);
        let who_waits = match with_templates {
            false => WhoWaits::Nobody,
            true if has_order(ClaimedOrder::ByPosition) => WhoWaits::Everybody,
            true if !has_order(ClaimedOrder::Unknown) || starts_grouped(&mut pieces, &sources, &decoder)? => {
                WhoWaits::Strays
            }
            true => WhoWaits::Everybody,
        };
        let router =
            Arc::new(TemplateRouter { sources, decoder, options, format, who_waits, lone_mates: Default::default() });
        monitor.add(Count::RecordsRead, 0);
        monitor.begin("records", Count::RecordsRead);
        let (worker, timer) = (Arc::clone(&router), Arc::clone(&monitor));
        let mut reading = BlockReading {
            pieces: map_on_cores(pieces, move |piece| timer.time(Stage::ReadRecords, || worker.route(piece))),
            sorter: Some(ExternalSorter::new(sizes, Spill::create(folder)?, Arc::clone(&monitor))),
            matched: Box::new(std::iter::empty()),
            progress: vec![FileProgress::default(); router.sources.len()],
            router,
            most_bytes,
            monitor,
            _memory: (memory, share),
        };
        Ok(generate(move || reading.next()))
    }
}

/// Whether a record's fate depends on the others of its template.
fn needs_templates(options: &RecordOptions) -> bool {
    options.marking.is_some() || (options.strict && options.min_mapq > 0)
}

#[derive(Clone, Copy, Default)]
struct FileProgress {
    records: u64,
    /// The input number and the place of the last record.
    last_number: u64,
    last_place: (u32, i32),
}

/// Yields the blocks of the pieces, and then those of the records that waited.
struct BlockReading {
    router: Arc<TemplateRouter>,
    pieces: TryIter<RoutedPiece>,
    /// Present until the last piece has been read.
    sorter: Option<ExternalSorter<WaitingLabel>>,
    matched: TryIter<RecordBlock>,
    progress: Vec<FileProgress>,
    most_bytes: usize,
    monitor: Arc<Monitor>,
    _memory: (Kept, Share),
}

impl BlockReading {
    fn take_note(&mut self, piece: &RoutedPiece) -> Result<()> {
        let Some((first, last_place)) = &piece.ends else { return Ok(()) };
        let (source, progress) = (&self.router.sources[piece.file], &mut self.progress[piece.file]);
        let checked = source.check_order(&BamView::first_of(first), progress.last_place);
        checked.with_context(|| source.place_name(piece.earlier + 1))?;
        let last_number = ((piece.file as u64) << RECORD_BITS) + piece.earlier + piece.records;
        *progress = FileProgress { records: progress.records + piece.records, last_number, last_place: *last_place };
        self.monitor.add(Count::RecordsRead, piece.records);
        Ok(())
    }

    /// SAM has no end marker. But if the only mate that all the input lacks is the one after its last line, it was cut there.
    fn check_lone_mates(&self) -> Result<()> {
        let lone = &self.router.lone_mates;
        for (source, progress) in self.router.sources.iter().zip(&self.progress) {
            let is_last = lone.all.load(Relaxed) == 1 && lone.last_first_mate.load(Relaxed) == progress.last_number;
            ensure!(
                !is_last || source.is_bam || progress.records < LEAST_RECORDS_FOR_CUT,
                "{}: every read but the last has its mate, so the file is truncated; copy or write it again",
                source.name
            );
        }
        self.monitor.add(Count::LoneMates, lone.all.load(Relaxed));
        if let count @ 1.. = lone.of_mapped_mates.load(Relaxed) {
            self.monitor
                .warn(format_args!("the mapped mates of {count} reads are in no input; check that no file is missing"));
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Option<RecordBlock>> {
        if let Some(mut sorter) = self.sorter.take() {
            if let Some(piece) = self.pieces.next().transpose()? {
                self.take_note(&piece)?;
                if !piece.waiting.is_empty() {
                    sorter.push(piece.waiting)?;
                }
                self.sorter = Some(sorter);
                return Ok(Some(piece.block));
            }
            let (router, timer) = (Arc::clone(&self.router), Arc::clone(&self.monitor));
            let entries = cut_between_groups(sorter.finish()?, self.most_bytes, start_of_last_key);
            self.matched =
                map_on_cores(entries, move |entries| timer.time(Stage::MatchMates, || router.match_mates(&entries)));
        }
        let block = self.matched.next().transpose()?;
        if block.is_none() {
            self.check_lone_mates()?;
        }
        Ok(block)
    }
}

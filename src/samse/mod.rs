//! `samse`: from hits to records, and what `sampe` shares with it.

pub mod choice;
pub mod cigar;
mod encode;
pub mod header;
pub mod placement;
pub mod quality;
pub mod record;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::align::engine;
use crate::align::hits::Hits;
use crate::align::options::Options;
use crate::align::sai::SaiReader;
use crate::index::files::IndexFiles;
use crate::machine::Machine;
use crate::seq::input::Input;
use crate::seq::rand48::Rand48;
use crate::seq::reads::{Batch, BatchSize, Reader};
use crate::support::monitor::Monitor;
use crate::support::output::Output;
use crate::support::pipeline::{Stream, flat_map, generate, map_on_cores};
use choice::{choose_all, slices};
use encode::{BAM_END, Encoder};
use placement::Genome;
use record::{Printer, Style};

const BATCH: BatchSize = BatchSize { reads: 1 << 16, bytes: 16 << 20 };

/// What turning hits into records takes, whether the reads are single or paired.
pub struct Context {
    pub genome: Genome,
    pub style: Style,
    /// The options of the search, and the budget for each length of read that follows from them.
    pub options: Options,
    pub budgets: Vec<u8>,
    pub monitor: Arc<Monitor>,
}

impl Context {
    /// Loads the index for locating and, if asked, for searching.
    pub fn load(
        machine: &Arc<Machine>,
        files: &IndexFiles,
        searching: bool,
        options: Options,
        style: Style,
    ) -> Result<(Arc<Context>, Arc<engine::Searcher>)> {
        let (searcher, locator) = engine::load(machine, files, searching, true)?;
        let genome =
            machine.monitor.time("check_index", || Genome::new(files, locator.expect("a locator was asked for")))?;
        Ok((
            Arc::new(Context {
                genome,
                style,
                options,
                budgets: options.budgets(),
                monitor: Arc::clone(&machine.monitor),
            }),
            searcher,
        ))
    }

    pub fn printer(&self, reads: usize) -> Printer<'_> {
        Printer::new(&self.genome, &self.style, self.options.max_best, reads)
    }

    /// Writes the header and the records, and logs what became of the reads.
    pub fn write(&self, mut output: Output, records: Stream<Vec<u8>>) -> Result<()> {
        let style = &self.style;
        let annotations = &self.genome.annotations;
        let monitor = &self.monitor;
        let mut header = Encoder::new(style.is_bam(), &annotations.contigs, 0);
        header.header(&header::header_text(annotations, style.read_group.as_ref(), &style.command_line)?)?;
        output.write(&header.finish()?)?;
        monitor.begin("reads", None);
        for bytes in records {
            let bytes = bytes?;
            monitor.time("write", || output.write(&bytes))?;
        }
        monitor.end();
        output.write(if style.is_bam() { BAM_END } else { b"" })?;
        output.finish()?;
        let [reads, mapped, unique, repeats] = ["reads", "mapped", "unique", "repeats"].map(|name| monitor.count(name));
        let share = 100.0 * mapped as f64 / reads.max(1) as f64;
        monitor.say(format_args!("{reads} reads: {mapped} mapped ({share:.2}%), {unique} unique, {repeats} repeats"));
        Ok(())
    }
}

/// Joins batches of reads with their hits from a .sai file, which must end when they do.
pub fn with_hits(mut batches: Stream<Batch>, mut sai: SaiReader) -> Stream<(Batch, Hits)> {
    generate(move || match batches.next().transpose()? {
        Some(batch) => Ok(Some((sai.next(batch.len())?, batch)).map(|(hits, batch)| (batch, hits))),
        None => sai.finish().map(|()| None),
    })
}

/// The records of single reads, with up to `alternatives` other hits each. `source` names the hits.
pub fn records(
    context: &Arc<Context>,
    batches: Stream<(Batch, Hits)>,
    alternatives: i32,
    source: String,
) -> Stream<Vec<u8>> {
    let mut random = Rand48::new(context.genome.annotations.seed);
    let context = Arc::clone(context);
    let pieces = flat_map(batches, move |batch| {
        let [batch] = choose_all([batch], &mut random).map(Arc::new);
        Ok(slices(batch.reads.len()).map(|slice| (Arc::clone(&batch), slice)).collect())
    });
    map_on_cores(pieces, move |(batch, slice)| {
        let place = || context.genome.place(&batch, slice.clone(), &context.budgets, alternatives, &source);
        let placements = context.monitor.time("locate", place)?;
        context.monitor.time("format", || {
            let mut printer = context.printer(slice.len());
            slice
                .zip(placements)
                .try_for_each(|(read, placement)| printer.single(batch.reads.read(read), placement))?;
            printer.finish(&context.monitor)
        })
    })
}

pub fn samse(
    machine: &Arc<Machine>,
    prefix: &Path,
    sai: &Path,
    reads: &Path,
    alternatives: i32,
    style: Style,
) -> Result<()> {
    let files = IndexFiles::open(prefix)?;
    let sai = SaiReader::open(sai, &files)?;
    let batches = Reader::new(Input::open(reads)?, sai.options.read_options(), false, &machine.monitor)?.batches(BATCH);
    let output = Output::create(style.path.as_deref(), &machine.monitor)?;
    let (context, _) = Context::load(machine, &files, false, sai.options, style)?;
    let source = sai.name.clone();
    context.write(output, records(&context, with_hits(batches, sai), alternatives, source))
}

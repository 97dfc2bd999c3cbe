//! The genome and the options that `samse`, `sampe` and `map` need to turn hits into records.

use std::sync::Arc;

use anyhow::Result;

use super::printer::Printer;
use crate::align::options::AlnOptions;
use crate::fm::genome::Genome;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::records::{RecordOptions, Sink};
use crate::run::output::write_records;
use crate::seq::reads::ReadOptions;
use crate::support::figures::Count;
use crate::support::monitor::Monitor;
use crate::support::pipeline::TryIter;

/// The reads that a search with these `options` takes, and the tags that their records get.
pub fn read_options(options: &AlnOptions) -> ReadOptions {
    let mut reading = options.read_options();
    reading.tags.written = vec![*b"XT", *b"XN", *b"X0", *b"X1", *b"XM", *b"XO", *b"XG", *b"XA"];
    reading.tags.written.extend((options.trim_quality > 0).then_some(*b"XC"));
    reading
}

#[derive(Clone)]
pub struct AlnContext {
    pub genome: Arc<Genome>,
    pub records: RecordOptions,
    format: BlockFormat,
    /// The options of the search, and the most differences that they allow for each length of read.
    pub options: AlnOptions,
    pub budgets: Vec<u8>,
    pub monitor: Arc<Monitor>,
    /// About how large a block of records should be.
    pub block_bytes: usize,
}

impl AlnContext {
    pub fn new(genome: Genome, options: AlnOptions, records: RecordOptions, format: BlockFormat) -> Arc<AlnContext> {
        let machine = &genome.locator.index.machine;
        let monitor = Arc::clone(&machine.monitor);
        let block_bytes = machine.host.chunk_bytes();
        Arc::new(AlnContext {
            genome: genome.into(),
            records,
            format,
            options,
            budgets: options.max_diffs(),
            monitor,
            block_bytes,
        })
    }

    pub fn with_records(&self, records: RecordOptions) -> Arc<AlnContext> {
        Arc::new(AlnContext { records, ..self.clone() })
    }

    pub fn printer(&self) -> Printer<'_> {
        Printer::new(&self.genome, &self.records, &self.format, self.options.max_best, self.block_bytes)
    }

    /// Writes the header and the blocks of records, and logs what became of the reads.
    pub fn write(&self, sink: Sink, blocks: TryIter<RecordBlock>) -> Result<()> {
        write_records(sink, &self.genome, &self.records, blocks)?;
        self.summarise();
        Ok(())
    }

    pub fn summarise(&self) {
        let monitor = &self.monitor;
        let [reads, mapped, unique, repeats] =
            [Count::Reads, Count::Mapped, Count::Unique, Count::Repeats].map(|name| monitor.count(name));
        let share = 100.0 * mapped as f64 / reads.max(1) as f64;
        monitor.say(format_args!("{reads} reads: {mapped} mapped ({share:.2}%), {unique} unique, {repeats} repeats"));
    }
}

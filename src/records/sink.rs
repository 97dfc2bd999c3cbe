//! Takes a run's blocks in order, and writes its file: at once, or after sorting.

use std::sync::Arc;

use anyhow::Result;

use super::block::{BlockFormat, RecordBlock};
use super::compression::CompressionMemory;
use super::cram::CramReference;
use super::encoder::RecordFormat;
use super::file::RecordFile;
use super::index::BinIndex;
use super::options::RecordOptions;
use super::qc::QcOutputs;
use super::sorting::{RecordSorter, SortMemory};
use crate::seq::contigs::Contigs;
use crate::support::budget::Budget;
use crate::support::figures::Stage;
use crate::support::lock;
use crate::support::monitor::Monitor;
use crate::support::pipeline::TryIter;

/// What the sort's memory depends on. It is known before the contigs are loaded.
#[derive(Clone, Copy)]
pub struct ReferenceSize {
    pub contigs: u64,
    pub bases: u64,
    /// The memory of a list of the contigs.
    pub contig_bytes: u64,
}

/// A sink that has its memory and its format, but has touched no file yet.
pub struct PlannedSink {
    options: RecordOptions,
    format: RecordFormat,
    sort_memory: Option<SortMemory>,
    compression_memory: Option<CompressionMemory>,
    monitor: Arc<Monitor>,
}

impl PlannedSink {
    /// To be called before any reads are batched, because batches take all memory that is left.
    /// `cram_reference` is called only if the output is CRAM.
    pub fn new(
        options: &RecordOptions,
        size: ReferenceSize,
        cram_reference: &dyn Fn() -> Result<CramReference>,
        host: &Arc<Budget>,
        monitor: &Arc<Monitor>,
    ) -> Result<PlannedSink> {
        let sort_memory = options.sorts.then(|| {
            let has_bins = !options.is_cram() && !options.index_paths().is_empty();
            let bins = if has_bins { BinIndex::bytes_for(size.contigs, size.bases) } else { 0 };
            SortMemory::set_aside(host, options, size.contig_bytes + bins)
        });
        let compression_memory = CompressionMemory::set_aside(host, options);
        let format = match options.ending().as_deref() {
            None | Some("sam") => RecordFormat::Sam,
            Some("bam") => RecordFormat::Bam,
            Some("cram") => RecordFormat::Cram(cram_reference()?.into(), options.cram_version.unwrap_or_default()),
            Some(_) => RecordFormat::CompressedSam,
        };
        Ok(PlannedSink {
            options: options.clone(),
            format,
            sort_memory,
            compression_memory,
            monitor: Arc::clone(monitor),
        })
    }

    pub fn open(self) -> Result<Sink> {
        let PlannedSink { options, format, sort_memory, compression_memory, monitor } = self;
        let file = RecordFile::create(&options, format.clone(), compression_memory, Arc::clone(&monitor))?;
        let folder = || options.temporary_folder.clone().unwrap_or_else(|| file.folder());
        let start_sort = |memory| RecordSorter::new(&options, memory, folder(), Arc::clone(&monitor));
        let sorter = sort_memory.map(start_sort).transpose()?;
        let qc = QcOutputs::create(&options)?;
        Ok(Sink { file, qc, sorter, format: BlockFormat::new(format, &options), options, monitor })
    }
}

pub struct Sink {
    file: RecordFile,
    qc: QcOutputs,
    sorter: Option<RecordSorter>,
    format: BlockFormat,
    options: RecordOptions,
    monitor: Arc<Monitor>,
}

impl Sink {
    pub fn block_format(&self) -> BlockFormat {
        self.format.clone()
    }

    /// Writes the `header`, which is SAM text, and the `blocks`, which were made for `block_format`. The file appears only
    /// if `check` passes once all records are encoded.
    pub fn write(
        self,
        header: Vec<u8>,
        contigs: &Contigs,
        blocks: TryIter<RecordBlock>,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let Sink { mut file, qc, mut sorter, format, options, monitor } = self;
        file.start(header, contigs)?;
        for block in blocks {
            if let RecordFormat::Cram(reference, _) = &format.encoding.format {
                reference.ensure_not_refused()?;
            }
            let block = block?;
            monitor.time(Stage::Write, || match block {
                RecordBlock::Encoded(block) => file.write(block),
                RecordBlock::Unsorted(entries) => {
                    sorter.as_mut().expect("only a sink that sorts gets entries").push(entries)
                }
            })?;
        }
        monitor.end();
        check()?;
        if let Some(sorter) = sorter {
            let write = &mut |block| monitor.time(Stage::Write, || file.write(block));
            sorter.finish(format.clone(), contigs.clone(), write)?;
        }
        file.end_records()?;
        // Only CRAM still reads the reference while it is sorted and compressed.
        options.is_cram().then(check).transpose()?;
        let tally = lock(&format.encoding.tally);
        file.finish(qc.write(&tally, format.libraries.as_deref(), contigs)?)?;
        tally.report(&monitor);
        if options.marking.is_some() {
            tally.report_duplicates(&monitor);
        }
        Ok(())
    }
}

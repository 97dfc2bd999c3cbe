//! Chooses a run's sink from its flags.

use std::sync::Arc;

use anyhow::Result;

use super::block::Layout;
use super::cram::CramReference;
use super::file::FileSink;
use super::index::BinIndex;
use super::options::RecordOptions;
use super::sink::Sink;
use super::sorted::{Memory, SortingSink};
use crate::fm::load::PlannedIndex;
use crate::support::monitor::Monitor;

/// A sink that is checked and has its memory, but has touched no file yet.
pub struct Destination {
    options: RecordOptions,
    layout: Layout,
    sorting: Option<Memory>,
    monitor: Arc<Monitor>,
}

impl Destination {
    /// To be called before any reads are batched, which take what memory is left.
    pub fn plan(options: &RecordOptions, index: &PlannedIndex) -> Result<Destination> {
        let PlannedIndex { machine, files, .. } = index;
        let sorting = options.sorts.then(|| {
            let has_bins = !options.is_cram() && !options.index_paths().is_empty();
            let bins = if has_bins { BinIndex::bytes_for(files.contig_count(), files.bases()) } else { 0 };
            Memory::set_aside(&machine.host, files.annotation_bytes() + bins)
        });
        let layout = match options.ending().as_deref() {
            None | Some("sam") => Layout::Sam,
            Some("bam") => Layout::Bam,
            Some("cram") => Layout::Cram(CramReference::check(machine, files, options.reference.as_deref())?.into()),
            Some(_) => Layout::CompressedSam,
        };
        Ok(Destination { options: options.clone(), layout, sorting, monitor: Arc::clone(&machine.monitor) })
    }

    pub fn open(self) -> Result<Box<dyn Sink>> {
        let Destination { options, layout, sorting, monitor } = self;
        let file = FileSink::create(options.path.as_deref(), layout, options.index_paths())?;
        let Some(memory) = sorting else { return Ok(Box::new(file)) };
        let folder = options.temporary_folder.unwrap_or_else(|| file.folder());
        Ok(Box::new(SortingSink::new(Box::new(file), options.marking, memory, folder, monitor)?))
    }
}

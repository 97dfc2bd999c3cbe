//! The tables of a build from when they are read until the text is there, and the room that their graph will take.

use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::alternatives::Alternatives;
use super::encoding::GraphLookup;
use super::tables::GraphTables;
use super::windows;
use crate::formats::bowtie::layout::EbwtShape;
use crate::formats::settings::IndexSettings;
use crate::machine::Machine;
use crate::sufsort::graph::{BYTES_PER_LABEL, Graph, SortedSuffixes, merging_bytes};
use crate::support::budget::Budget;
use crate::support::figures::Stage;
use crate::support::lock;

/// The positions of every so many rows start the walks to the rows of the variants.
pub const SAMPLING_INTERVAL: u64 = 16;

pub struct GraphInput {
    tables: Mutex<GraphTables>,
    /// The paths that the tables add to the reference, and the bases on those.
    detours: u64,
    bases: u64,
    records: u64,
    id_bytes: u64,
    table_bytes: u64,
    pub builder_threads: usize,
    pub budget: Arc<Budget>,
}

impl GraphInput {
    /// `None` if the settings name no table.
    pub fn read(settings: &IndexSettings, machine: &Machine) -> Result<Option<GraphInput>> {
        if settings.graph.files().next().is_none() {
            return Ok(None);
        }
        let tables = machine.monitor.time(Stage::ReadAnnotations, || GraphTables::read(settings, machine))?;
        let (detours, bases) = tables.detours();
        Ok(Some(GraphInput {
            detours,
            bases,
            records: tables.records(),
            id_bytes: tables.variants.as_ref().map_or(0, |variants| variants.ids.text_bytes()),
            table_bytes: tables.bytes(),
            tables: tables.into(),
            builder_threads: settings.graph.builder_threads,
            budget: Arc::clone(&machine.host),
        }))
    }

    /// They are needed only once, and their memory is needed afterwards.
    pub fn take_tables(&self) -> GraphTables {
        std::mem::take(&mut lock(&self.tables))
    }

    /// About how many rows the graph adds in unique sequence: a branch has one for each base that it takes to tell a
    /// place in the reference from the others. Repeats add more.
    pub fn added_rows(&self, length: u64) -> u64 {
        1 + self.bases + self.detours * u64::from(length.max(1).ilog2() / 2)
    }

    /// About what the records add to the .7 and the .8 file.
    pub fn table_file_bytes(&self, shape: &EbwtShape) -> [u64; 2] {
        [self.records * (shape.words(2) + 12) + self.detours * shape.words(4), self.id_bytes + self.records]
    }

    /// The least memory for the graph on `length` bases. The records are gone by the time that its paths are sorted.
    pub fn least_bytes(&self, length: u64, shape: &EbwtShape) -> u64 {
        let records =
            self.table_bytes + (self.records + self.detours) * Alternatives::BYTES_EACH + windows::sorting_bytes();
        let labels = self.added_rows(length) * BYTES_PER_LABEL;
        let sorting = labels + merging_bytes(length, 1 << shape.offrate) + GraphLookup::bytes_for(shape.lookup_bases);
        let suffixes = SortedSuffixes::bytes_for(length, SAMPLING_INTERVAL);
        Graph::bytes_for(self.detours, self.bases, length) + suffixes + records.max(sorting)
    }
}

//! Sorts the paths of the whole graph once the reference's suffixes are sorted, and writes the .1 and the .2 file.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};
use rayon::prelude::*;

use super::encoding::{GraphLookup, put_sides, side_count};
use super::input::{GraphInput, SAMPLING_INTERVAL};
use super::placement::Placing;
use crate::formats::bowtie::fragments::put_tables;
use crate::formats::bowtie::layout::{BYTE_ORDER, EbwtShape, LAST_SORTED_ROW};
use crate::formats::format::PreparedSort;
use crate::formats::rows::{BwtHeader, RowWriter};
use crate::seq::contigs::split_title;
use crate::sufsort::Block;
use crate::sufsort::graph::{
    Graph, GraphBwt, NodeSamples, PathLimits, SuffixCollector, TooManyPaths, fixed_bytes, sort_paths,
};
use crate::support::budget::Budget;
use crate::support::figures::{Count, Stage};
use crate::support::memory::return_freed;
use crate::support::staging::StagedFile;
use crate::support::{lock, quote};

/// Two copies of a repeat make this many labels if they share about 20 variants, and twice as many for each one more.
const MOST_LABELS_IN_ONE_PLACE: usize = 1 << 26;
/// If memory runs out and one place had made this many, that place is to blame and not the budget.
const LABELS_OF_AN_EXPLOSION: u64 = 1 << 22;
/// The sides that a thread encodes at a time.
const SIDES: u64 = 1 << 14;

pub struct GraphWriter<'a> {
    placing: Placing<'a>,
    shape: EbwtShape,
    files: [&'a StagedFile; 2],
    /// These are taken when the sort ends.
    graph: Arc<Mutex<Option<Graph<'a>>>>,
    suffixes: Option<SuffixCollector>,
    /// The interval of the samples in the blocks.
    sampled: u64,
    budget: &'a Budget,
    /// What it may take of that once the sort has ended.
    most_bytes: u64,
}

impl<'a> GraphWriter<'a> {
    /// The `graph` must be there by the time that the sort ends.
    pub fn new(
        input: &'a GraphInput,
        graph: Arc<Mutex<Option<Graph<'a>>>>,
        placing: Placing<'a>,
        shape: EbwtShape,
        files: [&'a StagedFile; 2],
        sort: &PreparedSort,
    ) -> Result<Self> {
        let suffixes = Some(SuffixCollector::new(shape.length, LAST_SORTED_ROW, SAMPLING_INTERVAL)?);
        let most_bytes = input.least_bytes(sort.reference.length, &shape) + sort.spare_bytes;
        Ok(GraphWriter {
            placing,
            shape,
            files,
            graph,
            suffixes,
            sampled: sort.interval,
            budget: &input.budget,
            most_bytes,
        })
    }

    /// A position of the text as its contig and its position there, from 0 as in the tables.
    fn on_contig(&self, position: u64) -> (String, u64) {
        let fragments = self.placing.fragments;
        let fragment = &fragments.list[fragments.list.partition_point(|own| own.start <= position) - 1];
        let title = fragments.names.split(|&byte| byte == b'\n').nth(fragment.contig as usize).unwrap_or_default();
        (quote(split_title(title).0), fragment.offset + position - fragment.start)
    }

    fn explain(&self, error: anyhow::Error, graph: &Graph) -> anyhow::Error {
        let Some(TooManyPaths { region, labels, copy }) = error.downcast_ref() else { return error };
        if *labels < LABELS_OF_AN_EXPLOSION {
            // How many labels there would be is not known, so this is a guess.
            return self
                .budget
                .refusal(self.budget.room() + self.most_bytes / 2)
                .context("the graph has too many paths");
        }
        let [(contig, first), (_, last)] = [region.start, region.end - 1].map(|position| self.on_contig(position));
        let copy = copy.map(|position| self.on_contig(position));
        let copy =
            copy.map(|(contig, position)| format!(", whose copy ends near {position} of {contig}")).unwrap_or_default();
        let branches: Vec<u64> = graph.branches_in(region.clone()).map(|position| self.on_contig(position).1).collect();
        let listed: Vec<String> = branches.iter().take(30).map(u64::to_string).collect();
        anyhow!(
            "the graph's paths grow exponentially in the repeat from {first} to {last} of {contig}{copy}; drop the {} variants and junctions there from one copy, which end just before {}{}",
            branches.len(),
            listed.join(", "),
            if listed.len() < branches.len() { " and so on" } else { "" }
        )
    }

    fn write_index(&self, bwt: &GraphBwt) -> Result<()> {
        let GraphWriter { shape, files: [file, _], placing: Placing { fragments, .. }, .. } = self;
        let lookup = GraphLookup::new(shape, bwt);
        ensure!(
            shape.word == 8 || bwt.rows + lookup.overflow.len() as u64 <= u32::MAX.into(),
            "the graph has {} rows, which a small index cannot number; pass --large-index",
            bwt.rows
        );
        let mut bytes = Vec::new();
        shape.put_graph_header(&mut bytes, [bwt.rows, bwt.nodes(), lookup.overflow.len() as u64], -1);
        put_tables(shape, &mut bytes, &fragments.lengths, fragments.list.iter().copied());
        file.write_at(0, &bytes)?;
        let (first_side, sides) = (bytes.len() as u64, side_count(shape, bwt.rows));
        let offset = |side: u64| first_side + side * shape.side_bytes() as u64;
        (0..sides).step_by(SIDES as usize).par_bridge().try_for_each_init(Vec::new, |bytes, first| {
            bytes.clear();
            put_sides(bytes, shape, bwt, first..sides.min(first + SIDES));
            file.write_at(offset(first), bytes)
        })?;
        bytes.clear();
        lookup.put_after_sides(&mut bytes, shape, bwt);
        bytes.extend(fragments.names.iter().chain(&[0]));
        file.write_at(offset(sides), &bytes)
    }

    fn write_samples(&self, samples: &NodeSamples) -> Result<()> {
        let mut positions = samples.iter().peekable();
        let (mut offset, mut bytes) = (0, BYTE_ORDER.to_vec());
        while positions.peek().is_some() {
            self.shape.put(&mut bytes, positions.by_ref().take(1 << 20));
            self.files[1].write_at(offset, &bytes)?;
            offset += bytes.len() as u64;
            bytes.clear();
        }
        Ok(())
    }
}

impl RowWriter for GraphWriter<'_> {
    fn push(&mut self, block: &Block) -> Result<()> {
        self.suffixes.as_mut().expect("the sort has not ended").push(block, self.sampled);
        Ok(())
    }

    fn finish(&mut self, _: &BwtHeader) -> Result<()> {
        let monitor = self.placing.monitor;
        let (graph, suffixes) = lock(&self.graph).take().zip(self.suffixes.take()).expect("the sort ends once");
        return_freed();
        let interval = 1 << self.shape.offrate;
        let label_bytes = self.most_bytes.saturating_sub(fixed_bytes(&graph, interval));
        let limits = PathLimits { label_bytes, labels_in_one_place: MOST_LABELS_IN_ONE_PLACE };
        let sorted = sort_paths(&graph, suffixes.finish(), interval, &limits, monitor);
        let (bwt, samples) = sorted.map_err(|error| self.explain(error, &graph))?;
        ensure!(
            bwt.rows > self.shape.length + 1,
            "every haplotype spells the reference, so there is no graph; leave the tables out for a plain index"
        );
        monitor.add(Count::GraphNodes, bwt.nodes());
        monitor.say(format_args!("the graph has {} nodes for {} bases", bwt.nodes(), self.shape.length));
        match monitor.count(Count::ThinnedWindows) {
            0 => {}
            count => {
                monitor.say(format_args!("{count} local graphs were too large, and have only some of their variants"))
            }
        }
        let this = &*self;
        let (index, samples) =
            monitor.time(Stage::Write, || rayon::join(|| this.write_index(&bwt), || this.write_samples(&samples)));
        index.and(samples)
    }
}

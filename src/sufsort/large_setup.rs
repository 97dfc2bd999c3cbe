//! Sorts of any size: the text is on the GPU if it fits, and otherwise the GPU sorts it in parts or reads it from host memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::all_rows::AllRows;
use super::alphabet::{Bytes, Dna, Protein};
use super::block::{Block, BlockSink, Rows};
use super::byte_text::{ByteText, ProteinSet};
use super::cpu::sorter::{self, CpuSorter};
use super::cpu::valleys;
use super::driver::Sorters;
use super::gpu::alphabets::GpuAlphabet;
use super::gpu::mapped::{self, MappedText};
use super::gpu::marks;
use super::gpu::parts::{PartsPlan, PartsSort};
use super::gpu::resident::ResidentSorter;
use super::marks::{HOST_BYTES_PER_MARK, MAX_MARKS};
use super::plan::{MAX_SYMBOLS, MemoryNeed, Plan};
use super::setup::{SortInput, require_on_gpu, require_on_host};
use super::text::PackedText;
use crate::gpu::Gpu;
use crate::machine::{Machine, with_available_memory};
use crate::seq::packed::PackedDna;
use crate::support::figures::{Fact, Stage};
use crate::support::huge_pages::as_atomic;

/// Where a GPU reads the text.
#[derive(Clone, Copy)]
enum TextPlace {
    Card,
    /// With the plan by which the CPU ranks the cover's sample.
    Host(Plan),
}

impl<'a, A: GpuAlphabet> SortInput<'a, A> {
    /// `text` may be without its words and its `marks`, if it is only planned for.
    fn large(machine: &'a Machine, text: PackedText<'a, A>, marks: u64, reserved: u64) -> Result<Self> {
        ensure!(text.length <= MAX_SYMBOLS, "the text has more than {MAX_SYMBOLS} symbols, which is the limit");
        ensure!(marks <= MAX_MARKS, "the text has more than {MAX_MARKS} sequences, which is the limit");
        let reserved = reserved + marks * HOST_BYTES_PER_MARK;
        Ok(SortInput { machine, text, longest: text.length, reserved, rows: Rows::ALL })
    }

    /// Where `gpus` would read the text, if they can sort it. Fails with the host's refusal if its budget has no room
    /// for the cover of a text that stays there.
    fn place_for(&self, gpus: &[Arc<Gpu>], marks: u64) -> Result<TextPlace> {
        let SortInput { machine, text: PackedText { length, .. }, reserved, .. } = *self;
        let marks_bytes = marks::gpu_bytes(marks);
        let available = with_available_memory(gpus, Ok)?.saturating_sub(marks_bytes);
        let require =
            |need: MemoryNeed| gpus.iter().try_for_each(|gpu| require_on_gpu(machine, gpu, need.plus(marks_bytes)));
        if self.resident_plan(available).is_ok() {
            return require(self.resident_need()).map(|()| TextPlace::Card);
        }
        let costs = mapped::cover_costs::<A>();
        // A kernel cannot count up to the period that the longest texts of bytes need.
        ensure!(Plan::new(length, length, u64::MAX, &costs).is_ok(), gpus[0].shortage(A::bytes_for(length)));
        let on_host = MemoryNeed::of(length, length, &costs);
        let room = machine.host.room().saturating_sub(reserved).max(on_host.least);
        let cover = Plan::new(length, length, room, &costs).expect("the least fits");
        require(mapped::need::<A>(length, cover))?;
        require_on_host(machine, on_host.plus(reserved)).map(|()| TextPlace::Host(cover))
    }

    /// Checks the budgets, without touching the text. `None` stands for the CPU.
    fn choose_place(&self, marks: u64) -> Result<Option<TextPlace>> {
        let SortInput { machine, text: PackedText { length, .. }, reserved, .. } = *self;
        let place = machine.on_gpus(|gpus| self.place_for(gpus, marks))?;
        let need =
            place.map_or_else(|| MemoryNeed::of(length, length, &sorter::costs::<A>()), |_| MemoryNeed::default());
        require_on_host(machine, need.plus(reserved)).map(|()| place)
    }

    /// Returns false, with no row given, if the CPU has to sort after all.
    fn sort_from_host(&self, cover: Plan, interval: u64, sink: &mut BlockSink) -> Result<bool> {
        let SortInput { machine, text, .. } = *self;
        let monitor = &machine.monitor;
        monitor.say("the text does not fit on the GPU, which reads it from host memory");
        // The CPU's block is freed here; only its ranks and its counts are needed.
        let CpuSorter { suffixes, counts, .. } = CpuSorter::new(text, cover, monitor)?;
        let prepared = machine.on_gpus(|gpus| {
            let on_host = Arc::new(monitor.time(Stage::UploadText, || MappedText::new(&gpus[0], &suffixes))?);
            with_available_memory(gpus, |available| {
                let available = available.saturating_sub(marks::gpu_bytes(text.marks.len() as u64));
                let plan = mapped::plan::<A>(text.length, cover, available).map_err(|least| gpus[0].shortage(least))?;
                let sorter = |gpu| Ok(Box::new(ResidentSorter::mapped(gpu, text, &on_host, plan, monitor)?) as _);
                Ok((plan, gpus.iter().map(sorter).collect::<Result<Sorters>>()?))
            })
        })?;
        let Some((plan, sorters)) = prepared else { return Ok(false) };
        monitor.record(Fact::Bucketer, "mapped");
        self.driver(&counts, plan, interval).run(sorters, sink).map(|()| true)
    }

    fn sort_large(
        &self,
        interval: u64,
        sink: &mut BlockSink,
        on_cpu: impl FnOnce(&mut BlockSink) -> Result<()>,
    ) -> Result<()> {
        let place = self.choose_place(self.text.marks.len() as u64)?;
        let on_gpus = |sink: &mut BlockSink| match place {
            None => Ok(false),
            Some(TextPlace::Card) => self.sort_on_cards(interval, sink),
            Some(TextPlace::Host(cover)) => self.sort_from_host(cover, interval, sink),
        };
        self.sort(interval, sink, on_gpus, on_cpu)
    }
}

impl SortInput<'_, Dna> {
    /// The plan of a sort in parts, if the text exceeds the GPU and both budgets have room for one.
    fn parts_plan(&self, marks: u64, interval: u64) -> Result<Option<PartsPlan>> {
        let SortInput { machine, text: PackedText { length, .. }, reserved, .. } = *self;
        let plan = machine.on_gpus(|gpus| {
            let available = with_available_memory(gpus, Ok)?.saturating_sub(marks::gpu_bytes(marks));
            let multiprocessors = gpus[0].description.multiprocessors;
            Ok(self.resident_plan(available).err().and_then(|_| PartsPlan::new(length, available, multiprocessors)))
        })?;
        let is_possible = interval >= AllRows::LEAST_INTERVAL && self.rows.first_symbols == Rows::ALL.first_symbols;
        let fits = |plan: &PartsPlan| machine.host.fits(reserved + plan.host_bytes(length, marks, interval));
        Ok(plan.flatten().filter(|plan| is_possible && fits(plan)))
    }

    /// Returns false, with no row given, if the CPU has to sort after all.
    fn sort_in_parts(&self, plan: PartsPlan, interval: u64, sink: &mut BlockSink) -> Result<bool> {
        let SortInput { machine, text, .. } = *self;
        let monitor = &*machine.monitor;
        monitor.say("the text does not fit on the GPU, which sorts it in parts");
        let CpuSorter { suffixes, .. } = CpuSorter::with_ranked_sample(text, plan.cover, monitor)?;
        let map = |gpu: &Arc<Gpu>| {
            Ok((Arc::clone(gpu), monitor.time(Stage::UploadText, || MappedText::new(gpu, &suffixes))?))
        };
        let Some((gpu, on_host)) = machine.on_gpus(|gpus| map(&gpus[0]))? else { return Ok(false) };
        monitor.record(Fact::Bucketer, "parts");
        let sort = PartsSort { gpu: &gpu, suffixes: &suffixes, on_host: &on_host, plan, monitor };
        AllRows::fill_and_emit(text, self.rows.first, interval, monitor, sink, |all| sort.fill(all)).map(|()| true)
    }
}

/// The host memory beside `reserved` that `sort_marked` takes, unless it would make use of any more.
pub fn settled_host_bytes(
    machine: &Machine,
    length: u64,
    marks: u64,
    interval: u64,
    reserved: u64,
) -> Result<Option<u64>> {
    let input = SortInput::<Dna>::large(machine, PackedText::new(&[], length), marks, reserved)?;
    let sorting = match input.parts_plan(marks, interval)? {
        Some(plan) => Some(plan.host_bytes(length, marks, interval)),
        None => matches!(input.choose_place(marks)?, Some(TextPlace::Card)).then_some(0),
    };
    Ok(sorting.map(|sorting| input.reserved - reserved + sorting))
}

/// Fails as `sort_marked` would for lack of memory, before the text exists.
pub fn require_marked_memory(machine: &Machine, length: u64, marks: u64, reserved: u64) -> Result<()> {
    SortInput::<Dna>::large(machine, PackedText::new(&[], length), marks, reserved)?.choose_place(marks).map(drop)
}

/// Sorts as `sort` does, and reports the rows of `marks`, which are positions in ascending order.
pub fn sort_marked(
    machine: &Machine,
    text: &PackedDna,
    marks: &[u64],
    rows: Rows,
    interval: u64,
    reserved: u64,
    sink: &mut BlockSink,
) -> Result<()> {
    assert!(marks.is_sorted_by(|left, right| left < right) && marks.last().is_none_or(|&last| last < text.len()));
    let mut text = PackedText::of_dna(text);
    text.marks = marks;
    let input = SortInput { rows, ..SortInput::large(machine, text, marks.len() as u64, reserved)? };
    let on_cpu = |sink: &mut BlockSink| input.sort_or_induce_on_cpu(interval, sink);
    match input.parts_plan(marks.len() as u64, interval)? {
        Some(plan) => input.sort(interval, sink, |sink| input.sort_in_parts(plan, interval, sink), on_cpu),
        None => input.sort_large(interval, sink, on_cpu),
    }
}

/// Fails as `sort_bytes` would for lack of memory, before the text exists.
pub fn require_byte_memory<A: GpuAlphabet>(machine: &Machine, length: u64, reserved: u64) -> Result<()> {
    SortInput::<A>::large(machine, PackedText::new(&[], length), 0, reserved)?.choose_place(0).map(drop)
}

/// Sorts a text of bytes as `sort` does one of DNA, or a set as `sort_set` does.
pub fn sort_bytes<A: GpuAlphabet>(
    machine: &Machine,
    text: &ByteText<A>,
    interval: u64,
    reserved: u64,
    sink: &mut BlockSink,
) -> Result<()> {
    let text = text.packed();
    assert!(!A::HAS_END_MARKERS || text.preceding(text.length) == 0, "the last string has no end marker");
    let input = SortInput::large(machine, text, 0, reserved)?;
    input.sort_large(interval, sink, |sink| input.sort_on_cpu(interval, sink))
}

/// Fills `array`, which has the text's length, with its suffix array. `reserved` includes both.
pub fn fill_suffix_array(machine: &Machine, text: &ByteText<Bytes>, reserved: u64, array: &mut [u64]) -> Result<()> {
    let (text, rows) = (text.packed(), as_atomic(array));
    let input = SortInput::large(machine, text, 0, reserved + valleys::bytes_for(text.length))?;
    let store = &mut |block: Block| {
        // The empty suffix has row 0, and no place in the array.
        let Some(first) = (block.first_row as usize).checked_sub(1) else { return Ok(()) };
        let own = rows[first..].par_iter().zip(&block.samples).with_min_len(1 << 14);
        own.for_each(|(row, &position)| row.store(position, Relaxed));
        Ok(())
    };
    input.sort_large(1, store, |_| valleys::sort(text, input.cpu_plan(input.reserved)?, rows, &machine.monitor))
}

pub fn require_protein_memory(machine: &Machine, length: u64, reserved: u64) -> Result<()> {
    require_byte_memory::<Protein>(machine, length, reserved)
}

pub fn sort_proteins(
    machine: &Machine,
    set: &ProteinSet,
    interval: u64,
    reserved: u64,
    sink: &mut BlockSink,
) -> Result<()> {
    sort_bytes(machine, set, interval, reserved, sink)
}

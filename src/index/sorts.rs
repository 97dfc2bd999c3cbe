//! The sorts of a build, which formats share, and the memory that they take.

use anyhow::Result;

use super::writers::{write_sorted, writer_bytes};
use crate::formats::format::{FormatBuild, PreparedSort, SortWork, TextKind, TextPlan};
use crate::machine::Machine;
use crate::seq::packed::PackedDna;
use crate::seq::reference::Reference;
use crate::sufsort;
use crate::support::figures::Stage;
use crate::support::staging::Staging;

/// A format's build, and the index of the target that its files go to.
pub struct TargetedBuild {
    pub build: Box<dyn FormatBuild>,
    pub target: usize,
}

/// A text, with the smallest sampling interval that any format needs, and the indexes of the builds that share it.
struct SharedSort {
    text: TextPlan,
    parts: Vec<usize>,
}

pub struct Sorts {
    list: Vec<SharedSort>,
    /// The host memory that is in use during every sort.
    kept: u64,
}

impl Sorts {
    /// `other_bytes` is the host memory in use beside the formats' own, the texts and the sorts.
    pub fn new(parts: &[TargetedBuild], reference: &Reference, other_bytes: u64) -> Sorts {
        let mut list: Vec<SharedSort> = Vec::new();
        for (number, part) in parts.iter().enumerate() {
            for text in part.build.texts(reference) {
                match list.iter_mut().find(|sort| sort.text.name == text.name) {
                    Some(sort) => {
                        sort.text.interval = text.interval.min(sort.text.interval);
                        sort.parts.push(number);
                    }
                    None => list.push(SharedSort { text, parts: vec![number] }),
                }
            }
        }
        let in_reference = list.iter().filter(|sort| sort.text.is_in_reference).map(|sort| sort.text.symbols);
        let bases = PackedDna::bytes_for(in_reference.fold(reference.length, u64::max));
        Sorts { list, kept: other_bytes + bases + parts.iter().map(|part| part.build.bytes(reference)).sum::<u64>() }
    }

    /// The host memory that is not available to the sorter during this sort.
    fn reserved_bytes(&self, SharedSort { text, parts }: &SharedSort) -> u64 {
        let own = match text.alphabet {
            _ if text.is_in_reference => 0,
            TextKind::Dna | TextKind::BothStrands => PackedDna::bytes_for(text.symbols),
            TextKind::StringSet => PackedDna::bytes_for(2 * text.symbols),
        };
        self.kept + own + writer_bytes(text.symbols, text.interval, 2 * parts.len() as u64)
    }

    /// Refuses a budget that is too small for any of the sorts, by checking the longest text with the largest
    /// reservation.
    pub fn require_memory(&self, machine: &Machine) -> Result<()> {
        let symbols = self.list.iter().map(|sort| sort.text.symbols).max().unwrap_or(0);
        let reserved = self.list.iter().map(|sort| self.reserved_bytes(sort)).max().unwrap_or(self.kept);
        if self.list.iter().any(|sort| sort.text.alphabet == TextKind::StringSet) {
            sufsort::require_set_memory(machine, symbols, reserved)?;
        }
        let is_mirrored = self.list.iter().all(|sort| sort.text.alphabet == TextKind::BothStrands);
        sufsort::require_memory(machine, symbols, is_mirrored, reserved)
    }

    pub fn run(
        &self,
        machine: &Machine,
        parts: &[TargetedBuild],
        reference: &mut Reference,
        files: &[Staging],
    ) -> Result<()> {
        for shared in &self.list {
            let TextPlan { name, interval, .. } = shared.text;
            let symbols =
                &machine.monitor.time(Stage::MakeText, || parts[shared.parts[0]].build.make(name, reference))?;
            let spare_bytes = machine.host.room().saturating_sub(self.reserved_bytes(shared));
            let sort_of = |part: &TargetedBuild| PreparedSort {
                name,
                symbols,
                interval,
                reference,
                files: &files[part.target],
                spare_bytes,
            };
            let mut work = SortWork::default();
            for part in shared.parts.iter().map(|&number| &parts[number]) {
                let own = part.build.work(&sort_of(part))?;
                work.writers.extend(own.writers);
                work.jobs.extend(own.jobs);
            }
            write_sorted(machine, &sort_of(&parts[shared.parts[0]]), self.reserved_bytes(shared), work)?;
        }
        Ok(())
    }
}

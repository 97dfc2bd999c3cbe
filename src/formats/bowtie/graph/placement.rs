//! Moves the tables' records from their contigs into the index's text, and counts those that have no place there.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::alternatives::{Alternative, AlternativeKind, Alternatives, Haplotype};
use super::introsort;
use super::paths::are_in_order;
use super::tables::{Change, GraphTables, Haplotypes, Listed, Stranded, Table};
use crate::formats::bowtie::fragments::{Fragments, UngappedFragment};
use crate::formats::settings::Quirks;
use crate::seq::contigs::{Contigs, split_title};
use crate::sufsort::graph::Backbone;
use crate::support::declined::declined;
use crate::support::figures::Count;
use crate::support::monitor::Monitor;
use crate::support::quote;

/// The bases on each side of an intron that tell it from others.
const FLANK: u64 = 16;

const ELSEWHERE: &str = "on contigs that the reference lacks";
const IN_GAP: &str = "in or at a gap";

/// What the index is made of, and how.
#[derive(Clone, Copy)]
pub struct Placing<'a> {
    pub contigs: &'a Contigs,
    pub fragments: &'a Fragments,
    pub text: Backbone<'a>,
    pub quirks: Quirks,
    pub monitor: &'a Monitor,
}

/// Places the records of one table.
struct TablePlacer<'a, T> {
    placing: Placing<'a>,
    table: &'a Table<T>,
    /// For each of the table's contigs, its length and its fragments.
    contigs: Vec<Option<(u64, &'a [UngappedFragment])>>,
    /// The records that are left out, by the reason.
    left_out: BTreeMap<&'static str, u64>,
}

impl<'a, T> TablePlacer<'a, T> {
    fn new(placing: Placing<'a>, table: &'a Table<T>) -> Result<Self> {
        let Placing { fragments, quirks, .. } = placing;
        let mut contigs = vec![None; table.contigs.len()];
        let titles = fragments.names.split(|&byte| byte == b'\n');
        let own_fragments = fragments.list.chunk_by(|one, other| one.contig == other.contig);
        for ((title, &length), own) in titles.zip(&fragments.lengths).zip(own_fragments) {
            let name = match quirks {
                Quirks::Mended => split_title(title).0,
                // For the real builder a tab does not end the name.
                Quirks::Kept => title.split(|&byte| byte == b' ').next().unwrap_or_default(),
            };
            table.contigs.find(name).map(|number| contigs[number as usize].get_or_insert((length, own)));
        }
        if let Some((number, spelling)) = table.contigs.spelt_otherwise(placing.contigs) {
            let line = table.records.iter().find(|listed| listed.contig == number).map_or(0, |listed| listed.line);
            let [name, own] = [spelling, table.contigs.text(number)].map(quote);
            let fault = format!("{}: line {line}: the reference calls the contig {own} {name}", table.name);
            ensure!(quirks == Quirks::Kept, "{fault}, so its records would be lost; give both the same names");
            placing.monitor.warn(format_args!("{fault}, so its records are lost, as with the real builder"));
        }
        Ok(TablePlacer { placing, table, contigs, left_out: BTreeMap::new() })
    }

    fn leave_out<U>(&mut self, reason: &'static str) -> Option<U> {
        *self.left_out.entry(reason).or_default() += 1;
        None
    }

    /// The fragment that holds the bases from `first` to `last` of a record's contig, and where `first` is in the
    /// text. `reach` is the length that the contig must have for the record to be of this assembly.
    fn locate(
        &mut self,
        listed: &Listed<T>,
        [first, last]: [u64; 2],
        reach: u64,
    ) -> Result<Option<(&'a UngappedFragment, u64)>> {
        let Some((length, fragments)) = self.contigs[listed.contig as usize] else {
            return Ok(self.leave_out(ELSEWHERE));
        };
        ensure!(
            reach <= length || self.placing.quirks == Quirks::Kept,
            "{}: line {}: it reaches past the {length} bases of {}; give the file of this assembly, or remove the line",
            self.table.name,
            listed.line,
            quote(self.table.contigs.text(listed.contig))
        );
        let fragment = fragments[..fragments.partition_point(|own| own.offset <= first)].last();
        let holding = fragment.filter(|own| last < own.offset + own.length);
        Ok(holding.map(|own| (own, own.start + first - own.offset)).or_else(|| self.leave_out(IN_GAP)))
    }

    /// Says what became of the records, which the log calls `what`.
    fn finish(self, what: &str, count: Count) -> Result<()> {
        let Placing { monitor, quirks, .. } = self.placing;
        let Table { name, records, contigs } = self.table;
        let used = records.len() as u64 - self.left_out.values().sum::<u64>();
        let reasons: Vec<_> = self.left_out.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let left_out = if reasons.is_empty() { String::new() } else { format!("; left out {}", reasons.join(", ")) };
        monitor.add(count, used);
        monitor.add(Count::RecordsLeftOut, records.len() as u64 - used);
        monitor.say(format_args!("{name}: used {used} of {} {what}{left_out}", records.len()));
        if let Some(first) = records.first().filter(|_| self.contigs.iter().all(Option::is_none)) {
            let [own, reference] = [contigs.text(first.contig), self.placing.contigs.get(0).name()].map(quote);
            let fault = format!(
                "{name}: line {}: neither {own} nor any other of its contigs is in the reference, whose first is {reference}",
                first.line
            );
            ensure!(quirks == Quirks::Kept, "{fault}; give both the same names");
            monitor.warn(format_args!("{fault}, so the index lacks its {what}, as the real builder's would"));
        }
        Ok(())
    }
}

fn place_variants(placing: Placing, table: &Table<Change>, list: &mut Vec<Alternative>) -> Result<()> {
    let mut placer = TablePlacer::new(placing, table)?;
    for (number, listed) in (0..).zip(&table.records) {
        let at = u64::from(listed.position);
        let (kind, extent, data) = match listed.own {
            Change::Single(base) => (AlternativeKind::Single, 1, base.into()),
            Change::Deletion(length) => (AlternativeKind::Deletion, length.into(), 0),
            Change::Insertion(count, bases) => (AlternativeKind::Insertion, count.into(), bases),
            Change::Unusable => {
                placer.leave_out::<()>("with other letters than A, C, G and T or more than 32");
                continue;
            }
        };
        let listed_variant = Alternative { position: at, kind, extent, data, number };
        let Some((fragment, position)) = placer.locate(listed, [at; 2], listed_variant.end())? else { continue };
        let variant = Alternative { position, ..listed_variant };
        if variant.end() > placing.text.length {
            let fault =
                anyhow!("{}: line {}: the deletion reaches past the last base; remove it", table.name, listed.line);
            return Err(declined(fault));
        }
        list.extend(match kind {
            AlternativeKind::Single if data == u64::from(placing.text.base(position)) => {
                placer.leave_out("that are the reference's base")
            }
            AlternativeKind::Deletion | AlternativeKind::Insertion if position == fragment.start => {
                placer.leave_out(IN_GAP)
            }
            _ => Some(variant),
        });
    }
    placer.finish("variants", Count::Variants)
}

/// The bases on both sides of an intron, unless it is too near an end of the text.
fn flanks(text: Backbone, junction: &Alternative) -> Option<u64> {
    let (before, after) = (junction.position.checked_sub(FLANK)?, junction.end());
    let positions = (before..junction.position).chain(after..after + FLANK);
    (after + FLANK <= text.length).then(|| positions.fold(0, |all, at| all << 2 | u64::from(text.base(at))))
}

/// The records of both tables are stored without their first and their last base. A junction needs those in its
/// fragment too.
fn place_spans(
    placing: Placing,
    table: &Table<Stranded>,
    kind: AlternativeKind,
    list: &mut Vec<Alternative>,
) -> Result<()> {
    let mut placer = TablePlacer::new(placing, table)?;
    let is_junction = kind == AlternativeKind::Junction;
    let first = list.len();
    for listed in &table.records {
        let [left, right] = [listed.position, listed.own.right].map(u64::from);
        if right < left + 3 {
            placer.leave_out::<()>("that are too short");
            continue;
        }
        let inset = u64::from(!is_junction);
        let Some((_, start)) = placer.locate(listed, [left + inset, right - inset], right + 1)? else { continue };
        let position = start + 1 - inset;
        let data = u64::from(listed.own.is_forward) * Alternative::IS_FORWARD;
        let own = Alternative { position, kind, extent: position + right - left - 2, data, number: 0 };
        let is_repeat = list.last().is_some_and(|last| (last.position, last.extent) == (own.position, own.extent));
        let is_dropped = is_junction && is_repeat && flanks(placing.text, &own).is_some();
        list.extend(if is_dropped { placer.leave_out("repeats") } else { Some(own) });
    }
    if !is_junction {
        return placer.finish("exons", Count::Exons);
    }
    placer.finish("junctions", Count::Junctions)?;
    let mut sharers: FxHashMap<u64, u32> = FxHashMap::default();
    list[first..]
        .iter()
        .filter_map(|own| flanks(placing.text, own))
        .for_each(|bases| *sharers.entry(bases).or_default() += 1);
    let shared =
        list[first..].iter_mut().filter(|own| flanks(placing.text, own).is_some_and(|bases| sharers[&bases] > 1));
    match shared.map(|own| own.data |= Alternative::IS_EXCLUDED).count() {
        0 => {}
        count => placing.monitor.say(format_args!(
            "{count} of these have the same {FLANK} bases on each side as another, so they are listed but in no graph"
        )),
    }
    Ok(())
}

/// `indexes` has the place in the sorted list of each variant that has one.
fn place_haplotypes(
    placing: Placing,
    given: &Haplotypes,
    indexes: &[Option<u32>],
    placed: &mut Alternatives,
) -> Result<()> {
    let Alternatives { list, haplotypes, members, .. } = placed;
    let table = &given.table;
    let mut placer = TablePlacer::new(placing, table)?;
    let mut members_start = 0;
    for listed in &table.records {
        let named = &given.members
            [std::mem::replace(&mut members_start, listed.own.members_end) as usize..listed.own.members_end as usize];
        let [left, right] = [listed.position, listed.own.right].map(u64::from);
        let Some((_, start)) = placer.locate(listed, [left, right], right + 1)? else { continue };
        let span = [start, start + right - left];
        let first = members.len();
        let namesakes = |&last: &u32| std::iter::successors(Some(last), |number| given.namesakes.get(number).copied());
        members.extend(named.iter().filter_map(|last| namesakes(last).find_map(|number| indexes[number as usize])));
        let own = &mut members[first..];
        if own.is_empty() {
            placer.leave_out::<()>("none of whose variants is used");
            continue;
        }
        let variants = |own: &[u32]| own.iter().map(|&index| list[index as usize]).collect::<Vec<_>>();
        let is_outside =
            |&index: &u32| list[index as usize].position < span[0] || list[index as usize].own_span()[1] > span[1];
        if own.iter().any(is_outside) {
            let fault =
                format!("{}: line {}: one of its variants lies outside its span; widen that", table.name, listed.line);
            bail!(declined(anyhow!(fault)));
        }
        if placing.quirks == Quirks::Mended
            && !own.is_sorted()
            && !are_in_order(variants(own).into_iter(), Quirks::Mended)
        {
            let mut sorted = own.to_vec();
            sorted.sort_unstable();
            if are_in_order(variants(&sorted).into_iter(), Quirks::Mended) {
                own.copy_from_slice(&sorted);
            }
        }
        haplotypes.push(Haplotype { span, members: [first, members.len()].map(|index| index as u32) });
    }
    placer.finish("haplotypes", Count::Haplotypes)?;
    introsort::sort(haplotypes, |haplotype| haplotype.span.into());

    let mut is_named = vec![false; list.len()];
    members.iter().for_each(|&index| is_named[index as usize] = true);
    let unnamed = list.iter().zip(is_named).filter(|(own, is_named)| own.is_variant() && !is_named).count();
    if unnamed > 0 || given.unknown_ids > 0 {
        placing.monitor.say(format_args!(
            "{unnamed} variants are in no haplotype, so they are listed but in no graph; {} IDs in the haplotypes name no variant",
            given.unknown_ids
        ));
    }
    let fault = format!("{}: no haplotype names a variant that is used", table.name);
    ensure!(
        !haplotypes.is_empty() || placing.quirks == Quirks::Kept,
        "{fault}; give the file that was made with the variants"
    );
    Ok(())
}

pub fn place(tables: &GraphTables, placing: Placing) -> Result<Alternatives> {
    let mut list = Vec::with_capacity(tables.records() as usize);
    tables.variants.iter().try_for_each(|variants| place_variants(placing, &variants.table, &mut list))?;
    for (table, kind) in [(&tables.junctions, AlternativeKind::Junction), (&tables.exons, AlternativeKind::Exon)] {
        table.iter().try_for_each(|table| place_spans(placing, table, kind, &mut list))?;
    }
    list.par_sort_unstable();
    let mut indexes = vec![None; tables.variants.as_ref().map_or(0, |variants| variants.table.records.len())];
    (0..)
        .zip(&list)
        .filter(|(_, own)| own.is_variant())
        .for_each(|(index, own)| indexes[own.number as usize] = Some(index));

    let mut placed = Alternatives { list, ..Alternatives::default() };
    match tables.haplotypes.as_ref().filter(|_| indexes.iter().any(Option::is_some)) {
        Some(haplotypes) => place_haplotypes(placing, haplotypes, &indexes, &mut placed)?,
        None => {
            placed.members = indexes.into_iter().flatten().collect();
            let own_haplotype = |(at, &index): (u32, &u32)| Haplotype {
                span: placed.list[index as usize].own_span(),
                members: [at, at + 1],
            };
            placed.haplotypes = (0..).zip(&placed.members).map(own_haplotype).collect();
            // The real builder keeps the file's order, and loses what is out of order.
            if placing.quirks == Quirks::Mended {
                placed.haplotypes.sort_by_key(|haplotype| haplotype.span[0]);
            }
        }
    }
    placed.by_position = (0..placed.haplotypes.len() as u32).collect();
    placed.by_position.sort_by_key(|&index| placed.haplotypes[index as usize].span[0]);
    Ok(placed)
}

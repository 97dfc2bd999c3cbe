//! Counts sites. A row needs locating only if its match may cross a contig's end or an ambiguous base.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use super::finder::{SiteFinder, by_pattern, row_count};
use super::scan::scan;
use super::search::{MatchedRows, Searched};
use super::sites::{add_counts, contig_with};
use super::suspects::Suspects;
use crate::fm::genome::NOWHERE;
use crate::fm::rank::Rank;
use crate::seq::patterns::{Patterns, is_plain};

const MOST_CACHED: usize = 100_000;
const BASES_COUNTED_AT_ONCE: u64 = 1 << 20;

impl<R: Rank> SiteFinder<R> {
    fn suspects_after(&self, rows: u64, longest: usize) -> Result<Option<&Suspects>> {
        let find = || {
            Suspects::find(&self.bwts, &self.samples, &self.annotations, longest.clamp(64, 1024), self.locator.as_ref())
        };
        Ok(self.suspects.after(rows, self.thresholds.rows_before_suspects, find)?.and_then(Option::as_ref))
    }

    fn count_by_scan(&self, letters: &[u8], mismatches: u32) -> Vec<u64> {
        let none = || vec![0; mismatches as usize + 1];
        let count_part = |part: u64| {
            let starts = part * BASES_COUNTED_AT_ONCE..self.pac.length.min((part + 1) * BASES_COUNTED_AT_ONCE);
            let mut counts = none();
            scan(&self.pac, letters, mismatches, starts, |start, _, level| {
                counts[level] += u64::from(contig_with(&self.annotations, start, letters.len()).is_some())
            });
            counts
        };
        (0..self.pac.length.div_ceil(BASES_COUNTED_AT_ONCE)).into_par_iter().map(count_part).reduce(none, add_counts)
    }

    /// For each pattern of a slice, its sites with each number of mismatches.
    pub fn counts(&self, patterns: &Patterns, slice: Range<usize>, mismatches: u32) -> Result<Vec<u64>> {
        const UNPOISONED: &str = "nothing panics under this lock";
        let mut searched = self.search(patterns, slice.clone(), mismatches)?;
        let key = |first: &MatchedRows| {
            let letters = patterns.letters(first.pattern);
            let is_frequent = first.rows.end - first.rows.start >= self.thresholds.rows_cached;
            (is_frequent && mismatches == 0 && is_plain(letters)).then_some((
                first.bwt,
                first.rows.start,
                letters.len(),
            ))
        };
        let frequent = by_pattern(&searched.matches).filter_map(|group| Some((group[0].pattern, key(&group[0])?)));
        let cached = self.cached.read().expect(UNPOISONED);
        let (known, new): (Vec<_>, Vec<_>) = frequent
            .map(|(pattern, key)| (pattern, key, cached.get(&key).copied()))
            .partition(|string| string.2.is_some());
        drop(cached);
        let mut left_out = known.iter().map(|string| string.0).peekable();
        searched.matches.retain(|found| {
            while left_out.next_if(|&pattern| pattern < found.pattern).is_some() {}
            left_out.peek() != Some(&found.pattern)
        });

        let mut counts = self.count_matches(patterns, slice.clone(), mismatches, searched)?;
        // Only exact searches are cached, and these have one count for each pattern.
        known.into_iter().for_each(|(pattern, _, count)| counts[pattern - slice.start] = count.unwrap_or_default());
        if !new.is_empty() {
            let mut cached = self.cached.write().expect(UNPOISONED);
            let room = MOST_CACHED - cached.len();
            cached.extend(new.into_iter().take(room).map(|(pattern, key, _)| (key, counts[pattern - slice.start])));
        }
        Ok(counts)
    }

    fn count_matches(
        &self,
        patterns: &Patterns,
        slice: Range<usize>,
        mismatches: u32,
        searched: Searched,
    ) -> Result<Vec<u64>> {
        let Searched { matches, given_up: mut scanned } = searched;
        let length = |pattern: usize| patterns.letters(pattern).len();
        let most_rows = self.thresholds.rows;
        let to_locate = by_pattern(&matches).map(|group| row_count(group).min(most_rows)).sum();
        let suspects = self.suspects_after(to_locate, slice.clone().map(length).max().unwrap_or(0))?;
        suspects
            .iter()
            .for_each(|suspects| matches.iter().for_each(|found| suspects.prefetch(found.bwt, found.rows.start)));
        let doubtful = |found: &MatchedRows| {
            let suspects = suspects.filter(|suspects| length(found.pattern) <= suspects.reach);
            let all = if suspects.is_some() { 0..0 } else { found.rows.clone() };
            suspects.map(|suspects| suspects.among(found.bwt, found.rows.clone())).into_iter().flatten().chain(all)
        };

        let levels = mismatches as usize + 1;
        let place = |found: &MatchedRows| (found.pattern - slice.start) * levels + found.mismatches as usize;
        let mut counts = vec![0; slice.len() * levels];
        let mut located = Vec::new();
        for group in by_pattern(&matches) {
            group.iter().for_each(|found| counts[place(found)] += found.rows.end - found.rows.start);
            match group.iter().flat_map(doubtful).take(most_rows as usize + 1).count() as u64 {
                0 => {}
                rows if rows > most_rows => scanned.push(group[0].pattern),
                _ => located.extend(group),
            }
        }
        let rows = located.into_iter().flat_map(|found| doubtful(found).map(move |row| (found, row)));
        self.locate(patterns, rows, |found, start, _| {
            counts[place(found)] -=
                u64::from(start == NOWHERE || contig_with(&self.annotations, start, length(found.pattern)).is_none())
        })?;
        for pattern in scanned {
            let own = self.count_by_scan(patterns.letters(pattern), mismatches);
            counts[(pattern - slice.start) * levels..][..levels].copy_from_slice(&own);
        }
        Ok(counts)
    }
}

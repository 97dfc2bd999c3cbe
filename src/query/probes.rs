//! The strings that a sweep compares with the text. A guide has one for each size and place of a bulge.
//!
//! A probe is spelled from the PAM outwards, and the text is read in the same direction. So all probes start at one base,
//! whatever their lengths and whichever side the PAM is on.

use std::ops::Range;

use super::rules::{Bulge, PamSide, SiteRules};
use super::scan::planes_at;
use crate::formats::bwa::pac::PacFile;
use crate::seq::patterns::{Patterns, bases_of, complements};

const ANY_BASE: u8 = 15;

/// The high and the low bits of 64 bases, the first in the lowest bit.
pub type Window = [u64; 2];

/// For each base, the positions among 64 at which it is a mismatch.
#[derive(Clone, Copy, Default)]
pub struct Lacking(pub [u64; 4]);

impl Lacking {
    /// Each set has a bit for each base that it allows.
    pub fn of(sets: &[u8]) -> Lacking {
        let positions = |code| sets.iter().rfold(0, |word, set| word << 1 | u64::from(!set >> code & 1));
        Lacking(std::array::from_fn(positions))
    }

    /// One set at all positions.
    pub fn everywhere(set: u8) -> Lacking {
        Lacking::of(&[set; 64])
    }

    pub fn set_at(&self, position: usize) -> u8 {
        self.0.iter().rfold(0, |set, word| set << 1 | (!word >> position & 1) as u8)
    }

    #[inline(always)]
    pub fn mismatches(&self, [high, low]: Window) -> u64 {
        let [a, c, g, t] = self.0;
        !high & (!low & a | low & c) | high & (!low & g | low & t)
    }
}

/// A stretch of one strand, read in the direction that leads from a PAM into its guide.
#[derive(Default)]
pub struct StrandView {
    words: Vec<Window>,
    positions: Range<u64>,
    is_backward: bool,
}

impl StrandView {
    /// The whole words that cover every site of up to `longest` bases that starts in `starts`.
    pub fn positions_for(starts: &Range<u64>, longest: usize) -> Range<u64> {
        starts.start / 64 * 64..(starts.end + longest as u64).next_multiple_of(64)
    }

    /// The words after those, which let such a site be read from any offset.
    pub fn padding(longest: usize) -> usize {
        longest / 64 + 2
    }

    pub fn reads_backward(reverse: bool, side: PamSide) -> bool {
        (side == PamSide::ThreePrime) != reverse
    }

    #[inline(always)]
    pub fn fill(&mut self, pac: &PacFile, starts: &Range<u64>, longest: usize, reverse: bool, side: PamSide) {
        self.positions = StrandView::positions_for(starts, longest);
        self.is_backward = StrandView::reads_backward(reverse, side);
        let complement = if reverse { u64::MAX } else { 0 };
        self.words.clear();
        for first in self.positions.clone().step_by(64) {
            let [high, low] = planes_at(pac, first);
            self.words.push([high ^ complement, low ^ complement]);
        }
        // The planes have their first base at the top.
        if self.is_backward {
            self.words.reverse();
        } else {
            self.words.as_flattened_mut().iter_mut().for_each(|plane| *plane = plane.reverse_bits());
        }
        self.words.resize(self.words.len() + StrandView::padding(longest), [0; 2]);
    }

    pub fn len(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }

    /// The words from that of `offset` on, with the padding.
    pub fn words_from(&self, offset: usize) -> &[Window] {
        &self.words[offset / 64..]
    }

    #[inline(always)]
    pub fn window(&self, offset: usize) -> Window {
        let [first, second] = [self.words[offset / 64], self.words[offset / 64 + 1]];
        let shifted = |plane: usize| first[plane] >> (offset % 64) | second[plane] << 1 << (63 - offset % 64);
        [shifted(0), shifted(1)]
    }

    /// Where the `length` bases from `offset` start in the reference, if the view has them all.
    #[inline(always)]
    pub fn start_of(&self, offset: usize, length: usize) -> Option<u64> {
        let after = self.len().checked_sub(offset + length)?;
        Some(self.positions.start + if self.is_backward { after } else { offset } as u64)
    }
}

pub struct Probe {
    pub pattern: u32,
    /// Its bases, without the PAM.
    pub span: u32,
    pub bulge: Bulge,
    /// It is the pattern's reverse complement.
    pub is_flipped: bool,
    /// The probes that differ from it only in the bulge's place, itself included.
    pub siblings: Range<u32>,
    /// Its first 64 bases, and where any others are in `ProbeSet::tails`.
    pub head: Lacking,
    pub tail: u32,
}

pub struct ProbeSet {
    pub probes: Vec<Probe>,
    pub tails: Vec<Lacking>,
    /// The PAM's letters, from its far end.
    pub pam: Vec<Lacking>,
    pub side: PamSide,
    /// The strands to read, by whether they are reverse. One is enough if each pattern has a flipped probe too.
    pub strands: &'static [bool],
    pub longest_site: usize,
}

impl ProbeSet {
    /// The probes that a pattern of `length` bases has.
    pub fn count_for(length: usize, rules: &SiteRules) -> usize {
        if rules.are_for_guides() { rules.bulges(length).map(|(_, offsets)| offsets.len()).sum() } else { 2 }
    }

    /// A probe's `pattern` counts from the first of `numbers`.
    pub fn new(patterns: &Patterns, numbers: Range<usize>, rules: &SiteRules) -> ProbeSet {
        let from_the_pam = |mut sets: Vec<u8>| {
            if rules.pam_side == PamSide::ThreePrime {
                sets.reverse();
            }
            sets
        };
        let pam = from_the_pam(rules.pam().iter().map(|&letter| bases_of(letter)).collect());
        let count = numbers.clone().map(|number| ProbeSet::count_for(patterns.letters(number).len(), rules)).sum();
        let mut set = ProbeSet {
            probes: Vec::with_capacity(count),
            tails: Vec::new(),
            pam: pam.into_iter().map(Lacking::everywhere).collect(),
            side: rules.pam_side,
            strands: if rules.are_for_guides() { &[false, true] } else { &[false] },
            longest_site: 0,
        };
        for (pattern, guide) in (0..).zip(numbers.map(|number| patterns.letters(number))) {
            for (size, offsets) in rules.bulges(guide.len()) {
                let first = set.probes.len() as u32;
                let siblings = first..first + offsets.len() as u32;
                for bulge in offsets.map(|offset| Bulge { size, offset: offset as u8 }) {
                    let allowed = |partner: Option<usize>| partner.map_or(ANY_BASE, |at| bases_of(guide[at]));
                    let sets = from_the_pam(bulge.partners(guide.len()).map(allowed).collect());
                    set.push(pattern, &sets, bulge, false, siblings.clone());
                    if !rules.are_for_guides() {
                        let flipped: Vec<u8> = sets.into_iter().rev().map(complements).collect();
                        set.push(pattern, &flipped, bulge, true, first + 1..first + 2);
                    }
                }
            }
        }
        set
    }

    fn push(&mut self, pattern: u32, sets: &[u8], bulge: Bulge, is_flipped: bool, siblings: Range<u32>) {
        let mut words = sets.chunks(64).map(Lacking::of);
        let head = words.next().unwrap_or_default();
        let (span, tail) = (sets.len() as u32, self.tails.len() as u32);
        self.probes.push(Probe { pattern, span, bulge, is_flipped, siblings, head, tail });
        self.tails.extend(words);
        self.longest_site = self.longest_site.max(self.pam.len() + sets.len());
    }

    /// The mismatches of a probe with the view from `offset`, where `window` is.
    #[inline(always)]
    pub fn mismatches(&self, probe: &Probe, view: &StrandView, offset: usize, window: Window) -> u32 {
        let mut count = probe.head.mismatches(window).count_ones();
        for word in 1..(probe.span as usize).div_ceil(64) {
            count +=
                self.tails[probe.tail as usize + word - 1].mismatches(view.window(offset + 64 * word)).count_ones();
        }
        count
    }
}

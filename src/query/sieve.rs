//! Rules out most places of a view for a few probes, without looking at any one place.
//!
//! A probe is cut into one piece more than a site may have mismatches, so a site matches one of the pieces exactly.

use super::probes::{Lacking, ProbeSet, Window};

/// The words of a view that are sifted at once.
pub const SIFTED_WORDS: usize = 64;
/// With more letters to compare, or a larger share of places that pass by chance, look-ups are quicker.
const MOST_LETTERS: usize = 160;
const MOST_PASSING: f64 = 0.25;

/// A base that a site must have, at an offset below 64 from its start. Codes are not compared.
#[derive(Clone, Copy)]
struct PlainLetter {
    offset: usize,
    base: usize,
}

fn plain_letter(letters: &Lacking, position: usize, offset: usize) -> Option<PlainLetter> {
    let set = letters.set_at(position);
    set.is_power_of_two().then(|| PlainLetter { offset, base: set.trailing_zeros() as usize })
}

pub struct PlaceSieve {
    pam: Vec<PlainLetter>,
    pieces: Vec<Vec<PlainLetter>>,
}

impl PlaceSieve {
    /// `None` if it would save no time.
    pub fn new(set: &ProbeSet, mismatches: u32) -> Option<PlaceSieve> {
        let (start, parts) = (set.pam.len(), mismatches as usize + 1);
        let (mut pieces, mut letters, mut passing) = (Vec::new(), 0, 0.0);
        for probe in &set.probes {
            let positions = 0..(probe.span as usize).min(64 - start).min(12 * parts);
            let plain = Vec::from_iter(positions.filter_map(|at| plain_letter(&probe.head, at, start + at)));
            for part in 0..parts {
                let piece = &plain[plain.len() * part / parts..plain.len() * (part + 1) / parts];
                letters += piece.len();
                passing += 0.25f64.powi(piece.len() as i32);
                pieces.push(piece.to_vec());
            }
            if letters > MOST_LETTERS || passing > MOST_PASSING {
                return None;
            }
        }
        let pam = set.pam.iter().enumerate().filter_map(|(offset, letter)| plain_letter(letter, 0, offset)).collect();
        Some(PlaceSieve { pam, pieces })
    }

    /// For each of the first `words`, a bit for each place at which a site may start.
    #[inline(always)]
    pub fn sift(&self, words: &[Window]) -> [u64; SIFTED_WORDS] {
        let mut places_of_bases = [[0; SIFTED_WORDS + 1]; 4];
        for (index, &[high, low]) in words.iter().take(SIFTED_WORDS + 1).enumerate() {
            for (places, own) in places_of_bases.iter_mut().zip([!high & !low, !high & low, high & !low, high & low]) {
                places[index] = own;
            }
        }
        let mut passing = [0; SIFTED_WORDS];
        for piece in &self.pieces {
            let matching = among([u64::MAX; SIFTED_WORDS], piece, &places_of_bases);
            passing.iter_mut().zip(&matching).for_each(|(passing, matching)| *passing |= matching);
        }
        among(passing, &self.pam, &places_of_bases)
    }
}

/// Those of `places` that have all `letters`.
#[inline(always)]
fn among(
    mut places: [u64; SIFTED_WORDS],
    letters: &[PlainLetter],
    places_of_bases: &[[u64; SIFTED_WORDS + 1]; 4],
) -> [u64; SIFTED_WORDS] {
    for &PlainLetter { offset, base } in letters {
        let own = &places_of_bases[base];
        for index in 0..SIFTED_WORDS {
            places[index] &= own[index] >> offset | own[index + 1] << 1 << (63 - offset);
        }
    }
    places
}

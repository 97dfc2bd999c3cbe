//! Smith-Waterman for `sampe`'s mate rescue, with the end points and the second-best score of bwa's `ksw_align`.

use std::ops::Range;

use multiversion::multiversion;

use super::scores::Scoring;

const GAP_OPEN: i32 = Scoring::ALN.deletion.open;
const GAP_EXTEND: i32 = Scoring::ALN.deletion.extend;

pub struct Local {
    pub score: i32,
    pub read: Range<usize>,
    pub reference: Range<usize>,
}

/// Gives the best score of each column of the reference, up to the first column that reaches `enough`. Also gives the
/// row and the column of the first cell with the best score of all.
///
/// bwa pads the read to a multiple of `lanes` with bases that score 0. They carry a score on into later columns, where
/// it can count as a second alignment, so the read is padded here too.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn sweep(read: &[u8], reference: &[u8], lanes: usize, enough: i16) -> (Vec<i16>, usize, usize) {
    let rows = read.len().next_multiple_of(lanes);
    let open = GAP_OPEN as i16;
    let extend = GAP_EXTEND as i16;
    let profile = |base| {
        read.iter().map(|&code| Scoring::ALN.pair(code, base) as i16).chain(std::iter::repeat(0)).take(rows).collect()
    };
    let profiles: [Vec<i16>; 4] = [0, 1, 2, 3].map(profile);
    let mut previous = vec![0i16; rows + 1];
    let mut current = vec![0i16; rows + 1];
    let mut deleting = vec![0i16; rows];
    let mut maxima = Vec::with_capacity(reference.len());
    let mut best = (0, 0, 0);
    for (column, &base) in reference.iter().enumerate() {
        let mut highest = 0;
        for (((cell, deleting), diagonal), score) in
            current[1..].iter_mut().zip(&mut deleting).zip(&previous).zip(&profiles[usize::from(base)])
        {
            *cell = (diagonal + score).max(*deleting);
            *deleting = ((*deleting).max(*cell - open) - extend).max(0);
            highest = highest.max(*cell);
        }
        // Most columns score too little to pay for an insertion, and skip its serial pass.
        if highest > open + extend {
            let mut inserting = 0;
            for cell in &mut current[1..] {
                (*cell, inserting) = (inserting.max(*cell), inserting.max(*cell - open) - extend);
            }
        }
        maxima.push(highest);
        if highest > best.0 {
            best = (highest, current[1..].iter().position(|&cell| cell == highest).unwrap_or(0), column);
            if highest >= enough {
                break;
            }
        }
        std::mem::swap(&mut previous, &mut current);
    }
    (maxima, best.1, best.2)
}

/// Whether a second alignment scores as much as the one that ends in column `end`, and ends more than that score away
/// from it. As in bwa, a rising run of columns counts once, at its highest.
fn has_rival(maxima: &[i16], end: usize) -> bool {
    let score = maxima[end];
    let mut peaks = Vec::<usize>::new();
    for column in 0..maxima.len() {
        match peaks.last_mut() {
            Some(last) if *last + 1 == column => *last = if maxima[column] > maxima[*last] { column } else { *last },
            _ => peaks.push(column),
        }
    }
    peaks.iter().any(|&peak| maxima[peak] == score && peak.abs_diff(end) > score as usize)
}

/// The best local alignment, if it scores at least `least` and has no equal elsewhere.
pub fn align_locally(read: &[u8], reference: &[u8], least: i32) -> Option<Local> {
    // bwa works on sixteen 8-bit scores at a time, or on eight 16-bit ones for a long read.
    let lanes = if read.len() < 250 { 16 } else { 8 };
    let (maxima, last_row, last_column) = sweep(read, reference, lanes, i16::MAX);
    let score = *maxima.get(last_column)?;
    if i32::from(score) < least || has_rival(&maxima, last_column) {
        return None;
    }
    let backwards = |codes: &[u8]| codes.iter().rev().copied().collect::<Vec<u8>>();
    let (_, rows, columns) =
        sweep(&backwards(&read[..=last_row]), &backwards(&reference[..=last_column]), lanes, score);
    Some(Local {
        score: score.into(),
        read: last_row - rows..last_row + 1,
        reference: last_column - columns..last_column + 1,
    })
}

//! The codes of bases, and the letters that may stand for them.

use std::borrow::Cow;

use anyhow::{Result, anyhow, ensure};
use multiversion::multiversion;

use crate::support::declined::declined;

/// The code of N, and of every other letter that is not A, C, G or T.
pub const AMBIGUOUS: u8 = 4;

/// A, C, G and T in either case are 0 to 3. Has no branch or table, so that loops over it vectorise.
#[inline(always)]
pub fn encode(letter: u8) -> u8 {
    let upper = letter & !0x20;
    let known = (upper == b'A') | (upper == b'C') | (upper == b'G') | (upper == b'T');
    if known { (letter >> 1 ^ letter >> 2) & 3 } else { AMBIGUOUS }
}

/// The letter of a code. Has no table either.
#[inline(always)]
pub fn decode(code: u8) -> u8 {
    let step = |from: u8, rise: u8| if code >= from { rise } else { 0 };
    (b'A' + step(1, b'C' - b'A') + step(2, b'G' - b'C') + step(3, b'T' - b'G'))
        .wrapping_sub(step(AMBIGUOUS, b'T' - b'N'))
}

#[inline(always)]
pub fn complement(code: u8) -> u8 {
    if code < AMBIGUOUS { 3 - code } else { code }
}

/// The codes as they lie on the forward strand of the reference.
pub fn oriented(codes: &[u8], reverse: bool) -> Cow<'_, [u8]> {
    if reverse { codes.iter().rev().map(|&code| complement(code)).collect() } else { codes.into() }
}

/// The same with a `buffer` that is used again. It serves for qualities too, which are above all codes and so are only reversed.
#[inline]
pub fn oriented_in<'a>(buffer: &'a mut Vec<u8>, codes: &'a [u8], reverse: bool) -> &'a [u8] {
    if !reverse {
        return codes;
    }
    buffer.resize(codes.len(), 0);
    write_reverse_complement(codes, buffer);
    buffer
}

#[multiversion(targets("x86_64+avx2"))]
fn write_reverse_complement(codes: &[u8], target: &mut [u8]) {
    target.iter_mut().zip(codes.iter().rev()).for_each(|(target, &code)| *target = complement(code));
}

/// Whether a byte can stand for a base: a letter, or one of the signs for a gap or a stop.
#[inline(always)]
pub(super) fn is_sequence_letter(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte == b'-') | (byte == b'.') | (byte == b'*')
}

/// Whether a letter, in either case, is an amino acid and no IUPAC code for bases.
#[inline(always)]
pub fn is_only_in_proteins(letter: u8) -> bool {
    matches!(letter.to_ascii_uppercase(), b'E' | b'F' | b'I' | b'L' | b'P' | b'Q')
}

/// Declines `letters` as DNA if too many of them, the `amino_acids`, are only in proteins.
pub fn ensure_not_protein(amino_acids: u64, letters: u64) -> Result<()> {
    ensure!(
        amino_acids * 10 <= letters,
        declined(anyhow!(
            "this is protein, not DNA: over a tenth of it is E, F, I, L, P or Q; give the nucleotide FASTA"
        ))
    );
    Ok(())
}

/// Whether any byte fails `test`. Does not stop early, so that it vectorises.
#[inline(always)]
pub fn any_fails(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(false, |failed, &byte| failed | !test(byte))
}

/// Why `byte` cannot be in a sequence line, and what to do.
pub(super) fn misplaced(byte: u8) -> String {
    match byte {
        b'>' => "a '>' inside a sequence line, as when two files are joined; put a line break before it".into(),
        b'\r' => "a carriage return inside a line; convert the line ends to LF or CRLF".into(),
        _ => format!("'{}' in a sequence line, where only letters belong; mend the line", byte.escape_ascii()),
    }
}

/// Whether a line is sequence, and so must not be skipped as a remark.
pub fn is_line_of_bases(line: &[u8]) -> bool {
    const LEAST_BASES: usize = 16;
    let line = line.trim_ascii();
    line.len() >= LEAST_BASES && line.iter().all(|letter| b"ACGTUN".contains(&letter.to_ascii_uppercase()))
}

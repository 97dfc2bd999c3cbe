//! References and reads as they come from files, and packed DNA.

mod bam;
mod bgzf;
mod fasta_chunk;
mod fastx;
pub mod input;
mod layout;
pub mod packed;
pub mod rand48;
pub mod reads;
mod records;
pub mod reference;
pub mod string_set;

/// The code of N, and of every other letter that is not A, C, G or T.
pub const AMBIGUOUS: u8 = 4;

/// A, C, G and T in either case are 0 to 3. Has no branch or table, so that loops over it vectorise.
#[inline(always)]
pub fn encode(letter: u8) -> u8 {
    let upper = letter & !0x20;
    let known = (upper == b'A') | (upper == b'C') | (upper == b'G') | (upper == b'T');
    if known { (letter >> 1 ^ letter >> 2) & 3 } else { AMBIGUOUS }
}

#[inline(always)]
pub fn complement(code: u8) -> u8 {
    if code < AMBIGUOUS { 3 - code } else { code }
}

/// Whether a byte can stand for a base: a letter, or one of the signs for a gap or a stop.
#[inline(always)]
fn is_sequence_letter(byte: u8) -> bool {
    ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte == b'-') | (byte == b'.') | (byte == b'*')
}

/// A title line's name, which ends at the first white space, and the rest of the line if there is any.
fn split_title(title: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr::memchr2(b' ', b'\t', title) {
        Some(end) => (&title[..end], Some(&title[end + 1..])),
        None => (title, None),
    }
}

/// Whether any byte fails `test`. Does not stop early, so that it vectorises.
#[inline(always)]
fn any_fails(bytes: &[u8], test: impl Fn(u8) -> bool) -> bool {
    bytes.iter().fold(false, |failed, &byte| failed | !test(byte))
}

/// Why `byte` cannot be in a sequence line, and what to do.
fn misplaced(byte: u8) -> String {
    match byte {
        b'>' => "a '>' inside a sequence line, as when two files are joined; put a line break before it".into(),
        b'\r' => "a carriage return inside a line; convert the line ends to LF or CRLF".into(),
        _ => format!("'{}' in a sequence line, where only letters belong; mend the line", byte.escape_ascii()),
    }
}

//! Decides whether the bytes after the last whole gzip member are harmless or are lost data.
//!
//! zlib ignores all such bytes, and so loses a later member whose first bytes are damaged.

use std::io::{self, BufRead};

use super::alphabet::is_line_of_bases;

/// No harmless tail but padding and razip's index is longer than this.
const LONGEST_TAIL: usize = 1 << 20;
/// The magic number and the method, which is always deflate.
const MEMBER_START: [u8; 3] = [0x1f, 0x8b, 8];
/// The header, an empty deflate stream and the footer.
const SHORTEST_MEMBER: usize = 20;
/// The starts of zstd, bzip2 and xz.
const OTHER_FORMATS: [&[u8]; 3] = [b"\x28\xb5\x2f\xfd", b"BZh", b"\xfd7zXZ"];

#[derive(Debug, PartialEq)]
pub enum HarmlessTail {
    /// Nothing, zeros, or the index that razip appends, as in hs37d5.fa.gz.
    Expected,
    Unknown,
}

/// The length of the razip index that would start with `tail`. It holds a count of cells, 8 bytes for each 2^17 cells, 4 bytes
/// for each cell, and the two sizes of the file.
fn razip_index_bytes(tail: &[u8]) -> u64 {
    let cells = tail.first_chunk().map_or(0, |&count| u64::from(u32::from_be_bytes(count)));
    4 + 8 * ((cells >> 17) + 1) + 4 * cells + 16
}

/// Whether `member` ends in a footer whose size of the text fits the member's own size.
fn has_footer(member: &[u8]) -> bool {
    let text_bytes = member.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize);
    member.len() >= SHORTEST_MEMBER && (member.len() / 2..=100 * member.len()).contains(&text_bytes)
}

/// Whether `tail`, of which all past `content_bytes` are zeros, looks like sequences or like compressed data.
fn holds_data(tail: &[u8], content_bytes: usize) -> bool {
    let content = &tail[..content_bytes];
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace() || *byte == 0;
    if content.iter().all(is_text) {
        let is_record = |line: &[u8]| matches!(line, [b'>' | b'@', _, ..]) || is_line_of_bases(line);
        return content.split(|byte| matches!(byte, b'\n' | 0)).any(is_record);
    }
    let matching_start = content.iter().zip(MEMBER_START).filter(|(byte, expected)| *byte == expected).count();
    matching_start >= 2
        || memchr::memmem::find(content, &MEMBER_START).is_some()
        || OTHER_FORMATS.iter().any(|magic| content.starts_with(magic))
        // The high bytes of the footer's size may be zeros themselves.
        || (content_bytes..=tail.len()).take(4).any(|end| has_footer(&tail[..end]))
}

/// Reads `rest` to its end, which the file's checksum needs too.
pub fn check_tail(mut rest: impl BufRead) -> io::Result<HarmlessTail> {
    let mut tail = Vec::new();
    let mut length = 0;
    let mut content_bytes = 0;
    while let bytes @ [_, ..] = rest.fill_buf()? {
        let count = bytes.len();
        tail.extend_from_slice(&bytes[..count.min(LONGEST_TAIL - tail.len())]);
        content_bytes = bytes.iter().rposition(|&byte| byte != 0).map_or(content_bytes, |last| length + last + 1);
        length += count;
        rest.consume(count);
    }
    if content_bytes == 0 || (content_bytes as u64..=length as u64).contains(&razip_index_bytes(&tail)) {
        Ok(HarmlessTail::Expected)
    } else if content_bytes > tail.len() || holds_data(&tail, content_bytes) {
        Err(io::Error::other(format!(
            "the {length} bytes after the last whole gzip member are a damaged member, or other data that would be lost"
        )))
    } else {
        Ok(HarmlessTail::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::testing::{Random, letters};

    fn verdict(tail: &[u8]) -> Option<HarmlessTail> {
        check_tail(io::BufReader::with_capacity(1000, tail)).ok()
    }

    fn member(random: &mut Random, bases: usize) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        let codes: Vec<u8> = (0..bases).map(|_| random.below(4) as u8).collect();
        writeln!(encoder, ">read\n{}", letters(&codes)).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_member_is_found_whatever_happened_to_its_start() {
        let mut random = Random(5);
        for bases in [50, 700, 40_000] {
            let member = member(&mut random, bases);
            for damaged in [1, 2, 3, 4, 10, member.len() / 2] {
                let noise: Vec<u8> = (0..damaged).map(|_| random.below(256) as u8).collect();
                for (start, padding) in [(vec![0; damaged], 0), (noise.clone(), 0), (noise, 512)] {
                    let tail = [&start, &member[damaged..], &vec![0; padding]].concat();
                    assert_eq!(verdict(&tail), None, "{damaged} bytes of {bases} bases");
                }
            }
            assert_eq!(verdict(&member[1..]), None);
            assert_eq!(verdict(&[b"\n", &member[..15]].concat()), None);
            assert_eq!(verdict(&[&vec![0; 2 * LONGEST_TAIL], &member[..]].concat()), None);
        }
        for text in [&b"@read\nAC\n+\nII\n"[..], b"\n>a\nAC\n", b"ACGTACGTACGTACGTACGT\r\n", b"\x28\xb5\x2f\xfd\x04"] {
            assert_eq!(verdict(text), None);
        }
    }

    #[test]
    fn padding_notes_and_razips_index_are_harmless() {
        // These offsets spell the start of a member, and the last size could be a footer's.
        for cells in [0u32, 95_738, 300_000] {
            let bins = vec![0; 8 * (cells as usize / 131_072 + 1)];
            let offsets = 0x1f8b_0800u32.to_be_bytes().repeat(cells as usize);
            let sizes = [3_189_750_467u64, 0x3530_1000].map(u64::to_be_bytes).concat();
            assert_eq!(
                verdict(&[&cells.to_be_bytes()[..], &bins, &offsets, &sizes].concat()),
                Some(HarmlessTail::Expected)
            );
        }
        assert_eq!(verdict(&vec![0; 2 * LONGEST_TAIL]), Some(HarmlessTail::Expected));
        let mut random = Random(6);
        let noise: Vec<u8> = (0..1000).map(|_| random.below(256) as u8).collect();
        for tail in [&b"\n"[..], b"downloaded on the first of May\n\0\0\0\0", &noise] {
            assert_eq!(verdict(tail), Some(HarmlessTail::Unknown));
        }
    }
}

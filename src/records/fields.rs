//! Parses optional fields from SAM text into BAM's encoding.

use std::str::FromStr;

use anyhow::{Context, Result};

use crate::support::quote;

/// Appends the type and the value of an integer field, in the fewest bytes that hold it.
#[inline]
pub fn put_integer(number: i64, block: &mut Vec<u8>) -> Option<()> {
    let (kind, width) = match number {
        0..0x100 => (b'C', 1),
        0x100..0x1_0000 => (b'S', 2),
        0x1_0000..0x1_0000_0000 => (b'I', 4),
        -0x80..0 => (b'c', 1),
        -0x8000..-0x80 => (b's', 2),
        -0x8000_0000..-0x8000 => (b'i', 4),
        _ => return None,
    };
    // A copy of a fixed length needs no call of `memcpy`.
    let [first, second, third, fourth, ..] = number.to_le_bytes();
    block.extend_from_slice(&[kind, first, second, third, fourth]);
    block.truncate(block.len() - (4 - width));
    Some(())
}

fn put_numbers<'a, T: FromStr + bytemuck::Pod>(
    mut texts: impl Iterator<Item = &'a str>,
    block: &mut Vec<u8>,
) -> Option<()> {
    texts.try_for_each(|text| text.parse::<T>().ok().map(|number| block.extend(bytemuck::bytes_of(&number))))
}

fn put_array(text: &str, block: &mut Vec<u8>) -> Option<()> {
    let mut texts = text.split(',');
    let &[kind] = texts.next()?.as_bytes() else { return None };
    block.extend([b'B', kind].into_iter().chain((texts.clone().count() as u32).to_le_bytes()));
    match kind {
        b'c' => put_numbers::<i8>(texts, block),
        b'C' => put_numbers::<u8>(texts, block),
        b's' => put_numbers::<i16>(texts, block),
        b'S' => put_numbers::<u16>(texts, block),
        b'i' => put_numbers::<i32>(texts, block),
        b'I' => put_numbers::<u32>(texts, block),
        b'f' => put_numbers::<f32>(texts, block),
        _ => None,
    }
}

/// Appends a field such as NM:i:0. Returns `None` if it is not valid.
pub fn put_field(field: &[u8], block: &mut Vec<u8>) -> Option<()> {
    let [first, second, b':', kind, b':', value @ ..] = field else { return None };
    (first.is_ascii_alphabetic() && second.is_ascii_alphanumeric()).then(|| block.extend([first, second]))?;
    let text = || std::str::from_utf8(value).ok();
    match (kind, value) {
        (b'A', &[character]) => block.extend([b'A', character]),
        (b'H', _) if value.len() % 2 == 1 || !value.iter().all(u8::is_ascii_hexdigit) => return None,
        (b'Z' | b'H', _) => [&[*kind], value, &[0]].iter().for_each(|part| block.extend_from_slice(part)),
        (b'i', &[digit @ b'0'..=b'9']) => block.extend_from_slice(&[b'C', digit - b'0']),
        (b'i', _) => put_integer(text()?.parse().ok()?, block)?,
        (b'f', _) => block.extend([b'f'].into_iter().chain(text()?.parse::<f32>().ok()?.to_le_bytes())),
        (b'B', _) => put_array(text()?, block)?,
        _ => return None,
    }
    Some(())
}

/// Appends the tab-separated `fields`. If one is not valid, the error names the `read`.
pub fn put_fields(fields: &[u8], read: &[u8], block: &mut Vec<u8>) -> Result<()> {
    fields.split(|&byte| byte == b'\t').try_for_each(|field| {
        put_field(field, block).with_context(|| {
            format!(
                "the comment of read {} has {}, which is not a SAM field such as BC:Z:ACGT; mend it, or leave -C out",
                quote(read),
                quote(field)
            )
        })
    })
}

//! The optional fields of a BAM record, and their text in SAM.

use std::io::Write;

use bytemuck::pod_read_unaligned;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: [u8; 2],
    pub kind: u8,
    /// The value in BAM's encoding.
    pub value: &'a [u8],
}

#[inline(always)]
fn width(kind: u8) -> Option<usize> {
    match kind {
        b'c' | b'C' => Some(1),
        b's' | b'S' => Some(2),
        b'i' | b'I' | b'f' => Some(4),
        _ => None,
    }
}

/// The bytes before the first NUL. Most texts are so short that a call of `memchr` would take longer than the search.
#[inline(always)]
fn text_length(bytes: &[u8]) -> Option<usize> {
    bytes.iter().take(8).position(|&byte| byte == 0).or_else(|| memchr::memchr(0, bytes))
}

fn spell_number(kind: u8, bytes: &[u8], text: &mut Vec<u8>) {
    let number: i64 = match kind {
        b'c' => (bytes[0] as i8).into(),
        b'C' => bytes[0].into(),
        b's' => pod_read_unaligned::<i16>(bytes).into(),
        b'S' => pod_read_unaligned::<u16>(bytes).into(),
        b'i' => pod_read_unaligned::<i32>(bytes).into(),
        b'I' => pod_read_unaligned::<u32>(bytes).into(),
        _ => return write!(text, "{}", pod_read_unaligned::<f32>(bytes)).expect("a Vec takes anything"),
    };
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

impl<'a> Field<'a> {
    /// Splits the first field off `bytes`. Returns `None`, and leaves them, if it is damaged.
    #[inline(always)]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Field<'a>> {
        let (&[first, second, kind], rest) = bytes.split_first_chunk()?;
        let length = match kind {
            b'A' => 1,
            b'Z' | b'H' => text_length(rest)? + 1,
            b'B' => 5 + width(*rest.first()?)? * pod_read_unaligned::<u32>(rest.get(1..5)?) as usize,
            _ => width(kind)?,
        };
        let value;
        (value, *bytes) = rest.split_at_checked(length)?;
        Some(Field { name: [first, second], kind, value })
    }

    /// Appends it in BAM's encoding.
    pub fn append(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&[self.name[0], self.name[1], self.kind]);
        bytes.extend_from_slice(self.value);
    }

    pub fn spell(&self, text: &mut Vec<u8>) {
        let Field { name, kind, value } = *self;
        let shown = if b"cCsSI".contains(&kind) { b'i' } else { kind };
        text.extend_from_slice(&[name[0], name[1], b':', shown, b':']);
        match kind {
            b'A' => text.push(value[0]),
            b'Z' | b'H' => text.extend_from_slice(&value[..value.len() - 1]),
            b'B' => {
                text.push(value[0]);
                for number in value[5..].chunks(width(value[0]).expect("it was checked")) {
                    text.push(b',');
                    spell_number(value[0], number, text);
                }
            }
            _ => spell_number(kind, value, text),
        }
    }
}

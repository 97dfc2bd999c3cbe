//! Entries as they are spilled: in columns, which compress to three quarters of the rows' size in less than half the time.

use bytemuck::pod_read_unaligned;

use super::bam_view::FixedFields;
use super::entry::{Signature, entries};
use crate::support::spill::{Column, Redundancy};

/// The signature and the fixed fields.
const HEAD_BYTES: usize = size_of::<Signature>() + size_of::<FixedFields>();
const HEAD_WORDS: usize = HEAD_BYTES / 4;
const POSITION: usize = (size_of::<Signature>() + std::mem::offset_of!(FixedFields, position)) / 4;
const MATE_POSITION: usize = (size_of::<Signature>() + std::mem::offset_of!(FixedFields, mate_position)) / 4;

/// What comes before the columns.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Layout {
    entries: u64,
    /// The bytes of the names, CIGARs and tags, of the bases, and of the qualities before they are packed.
    texts: u64,
    bases: u64,
    qualities: u64,
    /// The quality of each two-bit code, if `is_packed` is 1.
    levels: [u8; 4],
    is_packed: u32,
}

/// The values of `qualities` if there are at most four, as from today's Illumina instruments.
fn four_levels(qualities: &[u8]) -> Option<[u8; 4]> {
    let mut levels = [*qualities.first()?; 4];
    let mut found = 1;
    for chunk in qualities.chunks(256) {
        // Without an early exit, this compiles to vector comparisons.
        let is_known = |levels: [u8; 4], quality: u8| levels.iter().fold(false, |is, &level| is | (level == quality));
        while chunk.iter().fold(false, |has_new, &quality| has_new | !is_known(levels, quality)) {
            *levels.get_mut(found)? = chunk.iter().copied().find(|&quality| !is_known(levels, quality))?;
            found += 1;
        }
    }
    Some(levels)
}

/// Each quarter of the qualities takes two bits of every byte, so that no loop moves a byte sideways.
fn pack(qualities: &[u8], levels: [u8; 4]) -> Vec<u8> {
    let mut packed = vec![0; qualities.len().div_ceil(4)];
    for (quarter, shift) in qualities.chunks(packed.len()).zip([0, 2, 4, 6]) {
        // Levels that were not found equal the first, and must add nothing.
        let [one, two, three] =
            [1, 2, 3].map(|code: u8| u8::from(levels[code as usize] != levels[0]) * (code << shift));
        for (byte, &quality) in packed.iter_mut().zip(quarter) {
            let code = |level: usize, code: u8| if quality == levels[level] { code } else { 0 };
            *byte |= code(1, one) | code(2, two) | code(3, three);
        }
    }
    packed
}

fn unpack(packed: &[u8], [zero, one, two, three]: [u8; 4]) -> Vec<u8> {
    let mut qualities = Vec::with_capacity(4 * packed.len());
    for shift in [0, 2, 4, 6] {
        // Masks vectorise, and looking the level up would not.
        qualities.extend(packed.iter().map(move |&byte| {
            let [low, high] = [shift, shift + 1].map(|bit| (byte >> bit & 1).wrapping_neg());
            let [below, above] = [zero ^ low & (zero ^ one), two ^ low & (two ^ three)];
            below ^ high & (below ^ above)
        }));
    }
    qualities
}

/// Each byte of the heads becomes a column, since most of those have one value throughout.
fn transpose(heads: &[[u32; HEAD_WORDS]], planes: &mut Vec<u8>) {
    let mut column = Vec::new();
    for word in 0..HEAD_WORDS {
        column.clear();
        column.extend(heads.iter().map(|head| head[word]));
        for shift in [0, 8, 16, 24] {
            planes.extend(column.iter().map(|&value| (value >> shift) as u8));
        }
    }
}

fn heads_of(planes: &[u8]) -> Vec<[u32; HEAD_WORDS]> {
    let count = planes.len() / HEAD_BYTES;
    let mut heads = vec![[0; HEAD_WORDS]; count];
    let mut column = Vec::new();
    for word in 0..HEAD_WORDS {
        let [lowest, low, high, highest] = [0, 1, 2, 3].map(|byte| &planes[(4 * word + byte) * count..][..count]);
        column.clear();
        column.extend((0..count).map(|row| u32::from_le_bytes([lowest[row], low[row], high[row], highest[row]])));
        heads.iter_mut().zip(&column).for_each(|(head, &value)| head[word] = value);
    }
    heads
}

pub fn split(rows: &[u8]) -> Vec<Column<'static>> {
    let mut heads = Vec::with_capacity(rows.len() / 256);
    let [mut texts, mut bases, mut qualities] = [2, 4, 2].map(|share| Vec::with_capacity(rows.len() / share));
    let mut previous = 0;
    for entry in entries(rows) {
        let mut head: [u32; HEAD_WORDS] = pod_read_unaligned(&entry.bytes[..HEAD_BYTES]);
        head[MATE_POSITION] = head[MATE_POSITION].wrapping_sub(head[POSITION]);
        head[POSITION] = head[POSITION].wrapping_sub(std::mem::replace(&mut previous, head[POSITION]));
        heads.push(head);
        let [name, cigar, nibbles, own_qualities, fields] = entry.record.parts();
        texts.extend_from_slice(&entry.bytes[HEAD_BYTES..][..name.len() + cigar.len()]);
        texts.extend_from_slice(fields);
        bases.extend_from_slice(nibbles);
        qualities.extend_from_slice(own_qualities);
    }
    let levels = four_levels(&qualities);
    let layout = Layout {
        entries: heads.len() as u64,
        texts: texts.len() as u64,
        bases: bases.len() as u64,
        qualities: qualities.len() as u64,
        levels: levels.unwrap_or_default(),
        is_packed: levels.is_some().into(),
    };
    let mut start = Vec::with_capacity(size_of::<Layout>() + heads.len() * HEAD_BYTES);
    start.extend_from_slice(bytemuck::bytes_of(&layout));
    transpose(&heads, &mut start);
    let qualities = levels.map(|levels| pack(&qualities, levels)).unwrap_or(qualities);
    use Redundancy::*;
    [(start, Repeats), (texts, Repeats), (bases, Frequencies), (qualities, Frequencies)]
        .map(|(bytes, redundancy)| Column { bytes: bytes.into(), redundancy })
        .into()
}

/// The rows from the columns that `split` made, which stand one after another.
pub fn join(columns: &[u8]) -> Vec<u8> {
    let (layout, rest) = columns.split_at(size_of::<Layout>());
    let layout: Layout = pod_read_unaligned(layout);
    let (planes, rest) = rest.split_at(layout.entries as usize * HEAD_BYTES);
    let (mut texts, rest) = rest.split_at(layout.texts as usize);
    let (mut bases, stored) = rest.split_at(layout.bases as usize);
    let unpacked = (layout.is_packed == 1).then(|| unpack(stored, layout.levels));
    let mut qualities = unpacked.as_deref().unwrap_or(stored);
    let mut rows = Vec::with_capacity(planes.len() + texts.len() + bases.len() + layout.qualities as usize);
    let mut position = 0u32;
    for mut head in heads_of(planes) {
        position = position.wrapping_add(head[POSITION]);
        head[POSITION] = position;
        head[MATE_POSITION] = head[MATE_POSITION].wrapping_add(position);
        let head: &[u8] = bytemuck::cast_slice(&head);
        let fixed: FixedFields = pod_read_unaligned(&head[size_of::<Signature>()..]);
        let [name, cigar, nibbles, own_qualities, fields] = fixed.part_lengths();
        rows.extend_from_slice(head);
        let mut take = |column: &mut &[u8], length: usize| {
            rows.extend_from_slice(column.split_off(..length).expect("the column holds what the heads say"))
        };
        take(&mut texts, name + cigar);
        take(&mut bases, nibbles);
        take(&mut qualities, own_qualities);
        take(&mut texts, fields);
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::check_property;

    #[test]
    fn any_entries_come_back_from_their_columns() {
        let bytes = |most| prop::collection::vec(any::<u8>(), 0..most);
        let entry = (any::<[u32; HEAD_WORDS]>(), bytes(9), 0..3u16, bytes(200), bytes(30));
        let levels = prop::collection::vec(any::<u8>(), 1..7);
        check_property(200, (prop::collection::vec(entry, 0..12), levels), |(entries, levels)| {
            let mut rows = Vec::new();
            for (head, name, operations, read, fields) in entries {
                let (signature, fixed) = bytemuck::cast_slice(&head).split_at(size_of::<Signature>());
                let cigar = vec![7; 4 * usize::from(operations)];
                let qualities: Vec<_> = read.iter().map(|&draw| levels[usize::from(draw) % levels.len()]).collect();
                let rest = [&name[..], &cigar, &read[read.len() / 2..], &qualities, &fields].concat();
                let fixed = FixedFields {
                    size: (size_of::<FixedFields>() - 4 + rest.len()) as u32,
                    name_length: name.len() as u8,
                    operations,
                    bases: read.len() as u32,
                    ..pod_read_unaligned(fixed)
                };
                rows.extend([signature, bytemuck::bytes_of(&fixed), &rest].concat());
            }
            let columns: Vec<_> = split(&rows).into_iter().map(|column| column.bytes).collect();
            assert_eq!(join(&columns.concat()), rows);
        });
    }
}

//! Tells which duplicates lie so near a better read on the flow cell that they come from its cluster.

use std::cmp::Reverse;

/// A primary record among its duplicates.
#[derive(Clone, Default)]
pub struct Member {
    /// Its place in the sorted order.
    pub number: u64,
    pub score: u32,
    pub is_paired: bool,
    pub name: Vec<u8>,
}

/// What Illumina's names say of a cluster. `tile` is all that comes before the coordinates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot<'a> {
    tile: &'a [u8],
    x: i64,
    y: i64,
}

fn leading_number(text: &[u8]) -> Option<i64> {
    let sign = usize::from(matches!(text.first()?, b'+' | b'-'));
    let digits = text[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    std::str::from_utf8(&text[..sign + digits]).ok()?.parse().ok()
}

impl Member {
    /// Pairs are better than single reads, then come higher scores, and then earlier names.
    pub fn merit(&self) -> impl Ord {
        (self.is_paired, self.score, Reverse(&self.name))
    }

    fn spot(&self) -> Option<Spot<'_>> {
        let after_colon = |number: usize| memchr::memchr_iter(b':', &self.name).nth(number - 1).map(|colon| colon + 1);
        let colons_before = match memchr::memchr_iter(b':', &self.name).count() {
            3 => 2,
            4 => 3,
            6 | 7 => 5,
            _ => return None,
        };
        let (tile, x) = self.name.split_at(after_colon(colons_before)?);
        Some(Spot { tile, x: leading_number(x)?, y: leading_number(&self.name[after_colon(colons_before + 1)?..])? })
    }

    pub fn has_spot(&self) -> bool {
        self.spot().is_some()
    }

    pub fn is_near(&self, other: &Member, distance: u32) -> bool {
        self.spot().zip(other.spot()).is_some_and(|(own, other)| own.is_near(&other, distance))
    }
}

impl Spot<'_> {
    fn is_beside(&self, other: &Spot, distance: u32) -> bool {
        self.tile == other.tile && self.x.abs_diff(other.x) <= distance.into()
    }

    fn is_near(&self, other: &Spot, distance: u32) -> bool {
        self.is_beside(other, distance) && self.y.abs_diff(other.y) <= distance.into()
    }
}

/// Calls `found` with the number of each duplicate that is near the `original`, or near a better duplicate.
pub fn find<'a>(
    original: &Member,
    duplicates: impl Iterator<Item = &'a Member>,
    distance: u32,
    mut found: impl FnMut(&Member),
) {
    let Some(original) = original.spot() else { return };
    let mut spots: Vec<_> = duplicates.filter_map(|member| Some((member.spot()?, member))).collect();
    spots.sort_unstable_by_key(|(spot, _)| *spot);
    for (index, (spot, member)) in spots.iter().enumerate() {
        let is_beside = |other: &&(Spot, _)| spot.is_beside(&other.0, distance);
        let before = spots[..index].iter().rev().take_while(is_beside);
        let mut others = before.chain(spots[index + 1..].iter().take_while(is_beside));
        if spot.is_near(&original, distance)
            || others.any(|other| spot.is_near(&other.0, distance) && other.1.merit() > member.merit())
        {
            found(member);
        }
    }
}

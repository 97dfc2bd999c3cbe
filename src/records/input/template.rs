//! A template is a single read or a pair, with its secondary and supplementary records.

use crate::records::bam_view::BamView;
use crate::records::record::flag::*;

#[derive(Clone, Copy)]
pub struct InputRecord<'a> {
    /// Its place in the input.
    pub number: u64,
    pub view: BamView<'a>,
}

impl InputRecord<'_> {
    pub fn has(&self, flags: u16) -> bool {
        self.view.fixed.has(flags)
    }

    /// The flags that say which mate it is.
    pub fn mate_flags(&self) -> u16 {
        self.view.fixed.flags & (FIRST | SECOND)
    }

    fn can_be_mate_of(&self, other: &InputRecord) -> bool {
        self.has(PAIRED) && other.has(PAIRED) && (self.mate_flags() != other.mate_flags() || self.mate_flags() == 0)
    }
}

pub fn primaries<'a, 'b>(records: &'b [InputRecord<'a>]) -> impl Iterator<Item = &'b InputRecord<'a>> {
    records.iter().filter(|record| !record.has(NOT_PRIMARY))
}

/// Splits records of one name before each primary record that cannot be of the template so far.
pub fn templates<'a, 'b>(mut namesakes: &'b [InputRecord<'a>]) -> impl Iterator<Item = &'b [InputRecord<'a>]> {
    std::iter::from_fn(move || {
        let mut places = (0..namesakes.len()).filter(|&place| !namesakes[place].has(NOT_PRIMARY));
        let end = match [places.next(), places.next()] {
            [Some(first), Some(second)] if namesakes[first].can_be_mate_of(&namesakes[second]) => places.next(),
            [_, second] => second,
        };
        namesakes.split_off(..end.unwrap_or(namesakes.len())).filter(|template| !template.is_empty())
    })
}

/// The only primary record of a template, if it is flagged as one of a pair.
pub fn lone_mate<'a, 'b>(template: &'b [InputRecord<'a>]) -> Option<&'b InputRecord<'a>> {
    let mut primaries = primaries(template);
    primaries.next().filter(|first| first.has(PAIRED) && primaries.next().is_none())
}

/// Whether a template has all its primary records, and all the parts that their SA tags list.
pub fn is_whole(template: &[InputRecord]) -> bool {
    let has_all_parts = |primary: &InputRecord| {
        let is_part = |other: &&InputRecord| other.has(NOT_PRIMARY) && other.mate_flags() == primary.mate_flags();
        primary
            .view
            .text_of_tag(b"SA")
            .is_none_or(|listed| template.iter().filter(is_part).count() >= memchr::memchr_iter(b';', listed).count())
    };
    primaries(template).next().is_some() && lone_mate(template).is_none() && primaries(template).all(has_all_parts)
}

/// Whether the first records of a file seem to be grouped by name. A filter may have taken the primary records of a few.
pub fn are_grouped(records: &[InputRecord]) -> bool {
    let groups = records.chunk_by(|one, other| one.view.name() == other.view.name());
    let lacks_primary = |group: &[InputRecord]| {
        primaries(group).next().is_none() || lone_mate(group).is_some_and(|read| !read.has(MATE_UNMAPPED))
    };
    let [together, apart] = groups.fold([0, 0], |[together, apart], group| match lacks_primary(group) {
        true => [together, apart + 1],
        false => [together + usize::from(group.len() > 1), apart],
    });
    together >= apart
}

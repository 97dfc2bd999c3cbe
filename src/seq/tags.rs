//! Carries the tags of BAM input over to the new records, as SAM text.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::alphabet::{any_fails, encode};
use super::bam_fields::Field;
use super::raw_read::RawRead;

/// The tag that the SAM specification has for UMIs.
pub const UMI_TAG: [u8; 2] = *b"RX";

/// Whether a tag describes the alignment or the duplicate marking that the input had.
///
/// Names that start with X, Y or Z, or have a lower-case letter, mean different things to different programs, so the type counts too:
/// XM:i is bwa's count of mismatches, and XM:Z is Drop-seq's UMI.
fn describes_old_alignment(field: &Field) -> bool {
    let is_among = |names: &str| names.as_bytes().chunks(3).any(|name| name[..2] == field.name);
    let text = &field.value[..field.value.len() - 1];
    let is_of_type = match field.kind {
        // bwa, STAR, HISAT2 and minimap2.
        b'A' => is_among("XT XS uT tp ts"),
        b'f' => is_among("pa de dv"),
        b'B' => is_among("jM jI"),
        b'H' => false,
        // The same aligners, Bowtie and samtools.
        b'Z' if is_among("XA XB YT YF cs cg ct do") => true,
        // The kind of a duplicate, from samtools and Picard.
        b'Z' if is_among("dt DT") => matches!(text, b"LB" | b"SQ"),
        // Bismark's conversions and methylation calls.
        b'Z' if is_among("XR XG") => matches!(text, b"CT" | b"GA"),
        b'Z' => is_among("XM") && text.iter().all(|call| b".zZxXhHuU".contains(call)),
        _ => is_among("X0 X1 XA XC XG XM XN XO XS YS ZS nM cm s1 s2 nn rl zd ms mc DI DS"),
    };
    // Those of the SAM specification. PG names a header line that is not carried over.
    is_of_type || is_among("AM AS BQ CC CG CP H0 H1 H2 HI IH MC MD MQ NH NM PG PQ SA SM TS UQ")
}

/// Whether a tag, as SAM text, has a character for each base and lies on the strand that SEQ does. Those of the specification that
/// keep the read's own direction, such as MM, are not among them. BD and BI are GATK's qualities of indels.
fn is_per_base(tag: &[u8]) -> bool {
    matches!(tag.get(..5), Some(b"OQ:Z:" | b"E2:Z:" | b"U2:Z:" | b"BD:Z:" | b"BI:Z:"))
}

/// Turns a per-base tag round to the other strand.
fn turn(tag: &mut [u8]) {
    let (name, value) = tag.split_at_mut(5);
    value.reverse();
    if name.starts_with(b"E2") {
        value.iter_mut().for_each(|letter| *letter = b"TGCAN"[usize::from(encode(*letter))]);
    }
}

/// Which tags of the input are kept.
#[derive(Clone, Default)]
pub struct TagFilter {
    pub keeps_read_group: bool,
    pub keeps_others: bool,
    /// The tags that this run writes itself. A record cannot have two of one name.
    pub written: Vec<[u8; 2]>,
    /// Duplicates are marked, so the user should hear of UMIs that do not reach the records.
    pub watches_umis: bool,
}

impl TagFilter {
    /// Whether `read` has a UMI that is watched for and not kept.
    pub fn loses_umi(&self, read: &RawRead) -> bool {
        let mut fields = if self.watches_umis && !self.keeps_others { &read.fields[..] } else { &[] };
        std::iter::from_fn(|| Field::take(&mut fields)).any(|field| field.name == UMI_TAG)
    }

    /// Makes the kept tags the read's comment, in the direction in which it was sequenced. Adds to `displaced` the names of those
    /// that are dropped only because the run writes a tag of that name.
    pub fn spell(&self, read: &mut RawRead, displaced: &mut BTreeSet<[u8; 2]>) -> Result<()> {
        let mut fields = if self.keeps_read_group || self.keeps_others { &read.fields[..] } else { &[] };
        let text = &mut read.comment;
        while !fields.is_empty() {
            let field = Field::take(&mut fields).context("the tags are damaged; copy the file again")?;
            let is_wanted = match &field.name {
                b"RG" => self.keeps_read_group,
                _ => self.keeps_others && !describes_old_alignment(&field),
            };
            if is_wanted && self.written.contains(&field.name) {
                displaced.insert(field.name);
            } else if is_wanted {
                text.extend((!text.is_empty()).then_some(b'\t'));
                let start = text.len();
                field.spell(text);
                let tag = &mut text[start..];
                ensure!(
                    !any_fails(tag, |byte| !byte.is_ascii_control()),
                    "the tag {} has a control character, which SAM cannot hold; remove it",
                    field.name.escape_ascii()
                );
                if read.are_fields_reversed && is_per_base(tag) {
                    turn(tag);
                }
            }
        }
        Ok(())
    }
}

/// How a record shows its read.
pub struct ShownBases {
    pub read_length: usize,
    pub is_reverse: bool,
    /// The part of the read, once it is turned, that SEQ has. Hard clips shorten it.
    pub range: Range<usize>,
}

/// A read's kept `tags` for one of its records, with the per-base ones turned and clipped as QUAL is.
pub fn for_record<'a>(tags: &[u8], shown: ShownBases, text: &'a mut Vec<u8>) -> &'a [u8] {
    let is_clipped = shown.range.len() < shown.read_length;
    text.clear();
    for tag in tags.split(|&byte| byte == b'\t') {
        // Base modifications count the bases of the whole read, so they would fall on the wrong ones.
        let counts_bases = matches!(tag.get(..3), Some(b"MM:" | b"ML:" | b"MN:" | b"Mm:" | b"Ml:"));
        let can_be_clipped = tag.len() == 5 + shown.read_length && !shown.range.is_empty();
        if is_clipped && (counts_bases || (is_per_base(tag) && !can_be_clipped)) {
            continue;
        }
        text.extend((!text.is_empty()).then_some(b'\t'));
        let start = text.len();
        text.extend_from_slice(tag);
        if is_per_base(tag) && shown.is_reverse {
            turn(&mut text[start..]);
        }
        if is_per_base(tag) && is_clipped {
            text.truncate(start + 5 + shown.range.end);
            text.drain(start + 5..start + 5 + shown.range.start);
        }
    }
    text
}

//! Stores a mapped record's CIGAR and bases as read features, which are its differences from the reference. Also works out
//! the NM and MD that a reader makes of them.

use super::record::operations;
use super::reference::ReferenceWindow;
use super::series::{DataSeries, Series};
use crate::records::bam_view::BamView;
use crate::support::next_difference;

/// The NM and MD tags that a reader restores.
#[derive(Default)]
pub struct RestoredTags {
    pub distance: u64,
    /// With its final NUL, as BAM has it.
    pub mismatches: Vec<u8>,
}

#[derive(Default)]
pub struct FeatureWriter {
    count: i32,
    last_position: usize,
    restored: RestoredTags,
    /// The matches since the last mismatch or deletion.
    matches: usize,
    /// Readers differ over ambiguous letters, and over those past the contig's end.
    is_ambiguous: bool,
}

impl FeatureWriter {
    #[inline]
    fn feature(&mut self, series: &mut DataSeries, code: u8, offset: usize) {
        series.bytes(Series::FeatureCode, &[code]);
        series.number(Series::FeaturePosition, (offset + 1 - self.last_position) as i32);
        self.last_position = offset + 1;
        self.count += 1;
    }

    fn end_matches(&mut self) {
        let matches = std::mem::take(&mut self.matches);
        self.restored.mismatches.extend_from_slice(itoa::Buffer::new().format(matches).as_bytes());
    }

    /// Stores the `letters` at `offset` in the read, which are aligned to the reference's `under` as far as those go.
    fn aligned(&mut self, series: &mut DataSeries, offset: usize, letters: &[u8], under: &[u8]) {
        let (letters, beyond) = letters.split_at(under.len());
        self.is_ambiguous |= !beyond.is_empty() || memchr::memchr(b'N', under).is_some();
        let rank = |letter: u8| b"ACGTN".iter().position(|&known| known == letter);
        let mut next = 0;
        while let Some(index) = next_difference(letters, under, next) {
            self.matches += index - next;
            next = index + 1;
            if let Some((own, replaced)) = rank(letters[index]).zip(rank(under[index])) {
                self.feature(series, b'X', offset + index);
                series.bytes(Series::Substitution, &[(own - usize::from(own > replaced)) as u8]);
                self.end_matches();
                self.restored.mismatches.push(under[index]);
                self.restored.distance += 1;
            } else {
                self.feature(series, b'b', offset + index);
                series.text(Series::Bases, &letters[index..next]);
                self.is_ambiguous = true;
            }
        }
        self.matches += letters.len() - next;
        if !beyond.is_empty() {
            self.feature(series, b'b', offset + letters.len());
            series.text(Series::Bases, beyond);
        }
    }

    /// `letters` are the read's bases, or as many N as its CIGAR takes if it has none. Gives the tags that every reader
    /// which restores NM and MD then agrees on.
    pub fn push(
        &mut self,
        series: &mut DataSeries,
        window: &mut ReferenceWindow,
        record: &BamView,
        letters: &[u8],
    ) -> Option<&RestoredTags> {
        let (contig, has_bases) = (record.fixed.contig, record.fixed.bases > 0);
        (self.count, self.last_position, self.matches, self.is_ambiguous) = (0, 0, 0, !has_bases);
        self.restored.distance = 0;
        self.restored.mismatches.clear();
        let mut offset = 0;
        let mut position = record.fixed.position as u64;
        for (operation, length) in operations(record) {
            if operation != b'M' {
                self.feature(series, operation, offset);
            }
            match operation {
                b'M' if !has_bases => {}
                b'M' => {
                    self.aligned(series, offset, &letters[offset..][..length], window.get(contig, position, length))
                }
                b'I' => {
                    series.text(Series::Insertion, &letters[offset..][..length]);
                    self.restored.distance += length as u64;
                }
                b'D' => {
                    series.number(Series::Deletion, length as i32);
                    let deleted = window.get(contig, position, length);
                    self.is_ambiguous |= deleted.len() < length;
                    self.end_matches();
                    self.restored.mismatches.extend(b"^".iter().chain(deleted));
                    self.restored.distance += length as u64;
                }
                b'S' => series.text(Series::Clip, &letters[offset..][..length]),
                b'N' => series.number(Series::Skip, length as i32),
                b'H' => series.number(Series::HardClip, length as i32),
                _ => series.number(Series::Padding, length as i32),
            }
            offset += if matches!(operation, b'M' | b'I' | b'S') { length } else { 0 };
            position += if matches!(operation, b'M' | b'D' | b'N') { length as u64 } else { 0 };
        }
        series.number(Series::Features, self.count);
        self.end_matches();
        self.restored.mismatches.push(0);
        (!self.is_ambiguous).then_some(&self.restored)
    }
}

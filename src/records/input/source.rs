//! One input file: its pieces, and their records once they are decoded and checked.

use anyhow::{Context, Result, ensure};

use super::checks::{check_alignment, check_encoding};
use super::file_header::ClaimedOrder;
use super::joined_header::RenamedPrograms;
use super::pieces::{bam_names, cut_between_groups, last_bam_group, last_sam_group};
use super::sam_line::{ContigNumbers, parse_line};
use crate::records::bam_view::{BamView, records};
use crate::seq::bam_fields::Field;
use crate::seq::chunks::ChunkReader;
use crate::seq::contigs::Contigs;
use crate::support::pipeline::TryIter;
use crate::support::quote;

/// An input number has the file's number above so many bits, and the record's below.
pub const RECORD_BITS: u32 = 40;

pub struct AlignmentSource {
    pub name: String,
    pub is_bam: bool,
    pub order: ClaimedOrder,
    pub renamed_programs: RenamedPrograms,
}

/// Whole records or lines, unless the file is cut short.
pub struct UndecodedPiece {
    pub file: usize,
    /// The records or the lines of the file before it.
    pub earlier: u64,
    pub bytes: Vec<u8>,
}

/// What decoding needs to know of the joined header and of the run.
pub struct RecordDecoder {
    pub contigs: Contigs,
    pub numbers: ContigNumbers,
    pub trims_records: bool,
}

/// Where a record is in a file that is sorted by position. Those without a contig come last, in any order.
pub fn place_of(record: &BamView) -> (u32, i32) {
    (record.fixed.contig as u32, if record.fixed.contig < 0 { 0 } else { record.fixed.position })
}

impl AlignmentSource {
    /// `reader` is past the header of file number `file`.
    pub fn pieces(
        &self,
        file: usize,
        reader: ChunkReader,
        with_namesakes: bool,
        most_bytes: usize,
    ) -> TryIter<UndecodedPiece> {
        let (name, is_bam) = (self.name.clone(), self.is_bam);
        let mut next = reader.line_number;
        let last_group = if is_bam { last_bam_group } else { last_sam_group };
        let pieces = cut_between_groups(reader.into_rest(), most_bytes, move |bytes| last_group(bytes, with_namesakes));
        Box::new(pieces.map(move |bytes| {
            let bytes = bytes.with_context(|| name.clone())?;
            let earlier = next;
            next += if is_bam { bam_names(&bytes).count() } else { memchr::memchr_iter(b'\n', &bytes).count() } as u64;
            Ok(UndecodedPiece { file, earlier, bytes })
        }))
    }

    /// Names a record or a line, which counts from 1, in an error.
    pub fn place_name(&self, number: u64) -> String {
        format!("{}, {} {number}", self.name, if self.is_bam { "record" } else { "line" })
    }

    /// Fails if `record` lies before the `previous` one, in a file that claims otherwise.
    pub fn check_order(&self, record: &BamView, previous: (u32, i32)) -> Result<()> {
        ensure!(
            self.order != ClaimedOrder::ByPosition || previous <= place_of(record),
            "read {} is out of order, though the header says that the file is sorted by position; unless the file is damaged, change its SO field to unsorted",
            quote(record.name())
        );
        Ok(())
    }

    fn with_new_program_ids(&self, bytes: &[u8]) -> Vec<u8> {
        let mut edited = Vec::with_capacity(bytes.len() + bytes.len() / 32);
        let new_id = |field: &Field| {
            let id = field.value.strip_suffix(b"\0").filter(|_| field.name == *b"PG" && field.kind == b'Z')?;
            self.renamed_programs.get(str::from_utf8(id).ok()?)
        };
        for record in records(bytes) {
            record.append_editing_tags(&mut edited, |field, edited| match new_id(&field) {
                Some(id) => Field { value: &[id.as_bytes(), b"\0"].concat(), ..field }.append(edited),
                None => field.append(edited),
            });
        }
        edited
    }

    /// The records of a piece, in BAM's encoding.
    pub fn decode(&self, piece: UndecodedPiece, decoder: &RecordDecoder) -> Result<Vec<u8>> {
        let UndecodedPiece { earlier, mut bytes, .. } = piece;
        let mut number = earlier;
        let mut previous = (0, 0);
        let mut check = |record: &mut [u8]| {
            check_alignment(record, &decoder.contigs, decoder.trims_records)?;
            let record = BamView::first_of(record);
            self.check_order(&record, std::mem::replace(&mut previous, place_of(&record)))
        };
        let mut decode_all = || {
            if self.is_bam {
                let mut start = 0;
                while start < bytes.len() {
                    number += 1;
                    let length = check_encoding(&bytes[start..], decoder.contigs.len())?;
                    check(&mut bytes[start..])?;
                    start += length;
                }
                return Ok(());
            }
            let text = std::mem::take(&mut bytes);
            bytes.reserve(text.len());
            let (mut next, mut cigar) = (0, Vec::new());
            for end in memchr::memchr_iter(b'\n', &text) {
                number += 1;
                let line = &text[std::mem::replace(&mut next, end + 1)..end];
                if !line.trim_ascii().is_empty() {
                    let start = bytes.len();
                    parse_line(line.strip_suffix(b"\r").unwrap_or(line), &decoder.numbers, &mut cigar, &mut bytes)?;
                    check(&mut bytes[start..])?;
                }
            }
            number += 1;
            ensure!(next == text.len(), "the last line has no end, so the file is truncated; copy or write it again");
            Ok(())
        };
        decode_all().with_context(|| self.place_name(number))?;
        Ok(if self.renamed_programs.is_empty() { bytes } else { self.with_new_program_ids(&bytes) })
    }
}

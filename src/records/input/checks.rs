//! Checks that a record from a file is one that the sort, the index and every output format can take.

use anyhow::{Context, Result, ensure};
use bytemuck::pod_read_unaligned;

use crate::dp::cigar::Operation;
use crate::records::bam_view::{BamView, FixedFields};
use crate::records::record::flag::UNMAPPED;
use crate::seq::any_fails;
use crate::seq::bam_fields::Field;
use crate::seq::contigs::{Contigs, MAX_CONTIG_BASES};
use crate::support::quote;

const DAMAGED: &str = "the BAM data is truncated or damaged; copy the file again";
/// The highest quality that SAM has a sign for.
const MAX_QUALITY: u8 = b'~' - b'!';
/// A record may pass the end of its contig, as on a circular one, as far as a .bai file has bins.
const INDEXED_BASES: u64 = 1 << 29;

fn is_text(bytes: &[u8]) -> bool {
    !any_fails(bytes, |byte| byte >= b' ')
}

/// Checks what BAM can hold and SAM cannot, in the record that `bytes` start with. Returns its length.
pub fn check_encoding(bytes: &[u8], contigs: usize) -> Result<usize> {
    let fixed: FixedFields = pod_read_unaligned(bytes.get(..size_of::<FixedFields>()).context(DAMAGED)?);
    let name_end = size_of::<FixedFields>() + usize::from(fixed.name_length);
    let bases = fixed.bases as usize;
    let least = name_end + 4 * usize::from(fixed.operations) + bases.div_ceil(2) + bases;
    let length = 4 + fixed.size as usize;
    let is_contig = |number: i32| (-1..contigs as i64).contains(&number.into());
    ensure!((least..=bytes.len()).contains(&length) && fixed.name_length > 1 && bytes[name_end - 1] == 0, DAMAGED);
    ensure!(
        is_contig(fixed.contig) && is_contig(fixed.mate_contig),
        "its contig is not in the header; copy the file again"
    );
    let record = BamView::first_of(bytes);
    let mut fields = record.field_bytes();
    let mut is_printable = is_text(record.name());
    while !fields.is_empty() {
        let Field { name, kind, value } =
            Field::take(&mut fields).context("its tags are damaged; copy the file again")?;
        let text = match kind {
            b'A' => value,
            b'Z' | b'H' => &value[..value.len() - 1],
            _ => &[],
        };
        is_printable &= is_text(&name) && is_text(text);
    }
    ensure!(is_printable, "its name or a tag has a control character, which SAM cannot hold; remove it");
    let is_operation = |packed: u32| (packed as usize & 15) < Operation::ALL.len();
    ensure!(record.packed_operations().all(is_operation), "its CIGAR is damaged; copy the file again");
    ensure!(
        !record.has_qualities() || !any_fails(record.qualities(), |quality| quality <= MAX_QUALITY),
        "it has a quality over {MAX_QUALITY}, which SAM cannot hold; mend it"
    );
    Ok(length)
}

/// Checks the alignment of the record that `bytes` start with, and sets its bin. As in htslib, a record without a contig or
/// without a position is unmapped and on no contig. `is_trimmed` says that what passes a contig's end will be cut off.
pub fn check_alignment(bytes: &mut [u8], contigs: &Contigs, is_trimmed: bool) -> Result<()> {
    let mut record = BamView::first_of(bytes);
    let fixed = &mut record.fixed;
    if fixed.contig < 0 || fixed.position < 0 {
        [fixed.contig, fixed.position] = [-1, fixed.position.max(-1)];
        fixed.flags |= UNMAPPED;
    }
    if fixed.mate_position < 0 {
        [fixed.mate_contig, fixed.mate_position] = [-1; 2];
    }
    let mut fixed = *fixed;
    let on_read: u64 = record.operations().filter(|part| part.0.is_on_read()).map(|part| u64::from(part.1)).sum();
    ensure!(
        fixed.has(UNMAPPED) || fixed.bases == 0 || fixed.operations == 0 || on_read == u64::from(fixed.bases),
        "read {} has {} bases, and its CIGAR has {on_read}; mend it",
        quote(record.name()),
        fixed.bases
    );
    let end = record.end();
    let limit = match usize::try_from(fixed.contig) {
        Ok(contig) if !is_trimmed || fixed.has(UNMAPPED) => contigs.get(contig).length.max(INDEXED_BASES),
        _ => MAX_CONTIG_BASES,
    };
    ensure!(
        end <= limit as i64 && fixed.mate_position < i32::MAX,
        "read {} lies far past the end of its contig; check that the header is of the right reference",
        quote(record.name())
    );
    fixed.set_bin(end);
    fixed.write_over(bytes);
    Ok(())
}

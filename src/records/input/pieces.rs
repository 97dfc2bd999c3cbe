//! Cuts a stream of records into pieces that the cores can work on alone: never within a record, nor between neighbours of one name.

use anyhow::{Result, ensure};
use bytemuck::pod_read_unaligned;

use crate::records::bam_view::FixedFields;
use crate::support::memory::Size;
use crate::support::pipeline::{TryIter, generate};

/// Yields the bytes of `chunks` in pieces. `last_group` says where the last records start that may belong with later ones, and
/// these may take `most_bytes`. The last piece is whatever is left.
pub fn cut_between_groups(
    chunks: TryIter<Vec<u8>>,
    most_bytes: usize,
    last_group: impl Fn(&[u8]) -> usize + Send + 'static,
) -> TryIter<Vec<u8>> {
    let mut held = Vec::new();
    let mut chunks = chunks.fuse();
    generate(move || -> Result<_> {
        // A long group is searched again only when it has doubled, so that the time stays linear.
        let mut searched = 0;
        while let Some(chunk) = chunks.next().transpose()? {
            held.reserve_exact(if searched == 0 { chunk.len() } else { 0 });
            held.extend_from_slice(&chunk);
            if held.len() < most_bytes.min(2 * searched) {
                continue;
            }
            searched = held.len();
            let start = last_group(&held);
            if start > 0 {
                let rest = held.split_off(start);
                return Ok(Some(std::mem::replace(&mut held, rest)));
            }
            ensure!(
                held.len() < most_bytes,
                "one record, or the records of one name, take over {}; unless the file is damaged or its reads lack names of their own, raise --host-memory",
                Size(most_bytes as u64)
            );
        }
        Ok(Some(std::mem::take(&mut held)).filter(|rest| !rest.is_empty()))
    })
}

/// The start and the name of each whole record in BAM `bytes`, which are not checked yet.
pub fn bam_names(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let size = pod_read_unaligned::<u32>(bytes.get(start..start + 4)?) as usize;
        next = start + 4 + size;
        let record = bytes.get(start..next)?;
        let name = record.get(size_of::<FixedFields>()..).and_then(|rest| rest.get(..record[12].into()));
        Some((start, name.unwrap_or_default()))
    })
}

/// Where the last whole record of BAM `bytes` starts or, `with_namesakes`, the first of its name.
pub fn last_bam_group(bytes: &[u8], with_namesakes: bool) -> usize {
    let first_of_name =
        |first: (usize, &[u8]), next: (usize, &[u8])| with_namesakes && !next.1.is_empty() && first.1 == next.1;
    bam_names(bytes)
        .reduce(|first, next| if first_of_name(first, next) { first } else { next })
        .map_or(0, |last| last.0)
}

/// The same for SAM.
pub fn last_sam_group(text: &[u8], with_namesakes: bool) -> usize {
    let mut start = memchr::memrchr(b'\n', text).map_or(0, |end| end + 1);
    let mut last_name = None;
    while with_namesakes && start > 0 {
        let previous = memchr::memrchr(b'\n', &text[..start - 1]).map_or(0, |end| end + 1);
        let line = text[previous..start].trim_ascii();
        let name = &line[..memchr::memchr(b'\t', line).unwrap_or(line.len())];
        if !name.is_empty() && *last_name.get_or_insert(name) != name {
            break;
        }
        start = previous;
    }
    start
}

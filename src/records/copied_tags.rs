//! The tags that are copied from the input: a read's comment under `-C`, or the tags of a BAM record.

use anyhow::{Result, ensure};

use super::fields::put_fields;
use super::options::RecordOptions;
use super::record::{COPIED_TAGS, Record};
use crate::support::quote;

/// Standard tags that describe an alignment. A copied one is of an earlier alignment, so validators find it wrong.
const OF_AN_EARLIER_ALIGNMENT: [&[u8]; 6] = [b"CG", b"MC", b"MD", b"MQ", b"NM", b"SA"];

fn split(tags: &[u8]) -> impl Iterator<Item = &[u8]> {
    tags.split(|&byte| byte == b'\t')
}

/// The ID in the first RG tag among `tags`.
pub fn read_group(tags: &[u8]) -> Option<&[u8]> {
    split(tags).find(|tag| tag.starts_with(b"RG:")).map(|tag| tag.strip_prefix(b"RG:Z:").unwrap_or(tag))
}

/// Whether the valid `tag` can be left out because the record has it already. Fails if it has another of that name.
fn is_repeated(tag: &[u8], record: &Record, kept: &[u8]) -> Result<bool> {
    let name = &tag[..2];
    let own = record.tags().find(|(own, _)| *own != COPIED_TAGS && *own == name);
    // The aligner's value replaces one of the same type. Another type means that the name has another meaning.
    let is_replaced = own.map(|(_, value)| value.sam_type() == tag[3]);
    let is_same = is_replaced.or_else(|| split(kept).find(|kept| kept.starts_with(name)).map(|kept| kept == tag));
    ensure!(
        is_same != Some(false),
        "read {} brings the tag {}, and its record has another tag of that name; rename the tag, or leave --strict-sam out",
        quote(record.name),
        quote(tag)
    );
    Ok(is_same.is_some())
}

/// Replaces `kept` with those of the record's `copied` tags that it can hold beside its own.
pub fn mend(record: &Record, copied: &[u8], options: &RecordOptions, kept: &mut Vec<u8>) -> Result<()> {
    if options.strict {
        put_fields(copied, record.name, kept)?;
    }
    kept.clear();
    let cleared = options.marking.and_then(|marking| marking.cleared_tag());
    for tag in split(copied) {
        if cleared.is_some_and(|[first, second]| tag.starts_with(&[first, second, b':']))
            || (options.strict && (OF_AN_EARLIER_ALIGNMENT.contains(&&tag[..2]) || is_repeated(tag, record, kept)?))
        {
            continue;
        }
        kept.extend_from_slice(tag);
        kept.push(b'\t');
    }
    kept.pop();
    Ok(())
}

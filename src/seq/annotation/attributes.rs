//! The ninth field of a line: GTF's `tag "value";` or GFF3's `tag=value;`.

use std::borrow::Cow;

use anyhow::{Context, Result};

use crate::seq::lines::unquoted;

pub struct Attributes<'a>(Vec<Attribute<'a>>);

struct Attribute<'a> {
    tag: &'a [u8],
    value: &'a [u8],
    /// It has GFF3's syntax, in which a value may be a list and may have percent escapes.
    is_gff3: bool,
}

/// Takes the bytes before the first of `stops` off `text`.
fn take_until<'a>(text: &mut &'a [u8], stops: &[u8]) -> &'a [u8] {
    text.split_off(..text.iter().position(|byte| stops.contains(byte)).unwrap_or(text.len())).unwrap_or_default()
}

/// Takes any run of `bytes` off the start of `text`.
fn skip(text: &mut &[u8], bytes: &[u8]) {
    *text = &text[text.iter().take_while(|byte| bytes.contains(byte)).count()..];
}

fn percent_decoded(value: &[u8]) -> Cow<'_, [u8]> {
    if !value.contains(&b'%') {
        return value.into();
    }
    let mut parts = value.split(|&byte| byte == b'%');
    let mut decoded = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let escaped = part.get(..2).and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        decoded.push(escaped.unwrap_or(b'%'));
        decoded.extend(&part[if escaped.is_some() { 2 } else { 0 }..]);
    }
    decoded.into()
}

impl<'a> Attributes<'a> {
    pub fn parse(field: &'a [u8]) -> Result<Attributes<'a>> {
        let field = field.trim_ascii();
        let mut rest = unquoted(field);
        // Where the whole field is in quotes, a spreadsheet has doubled those inside it, or R has escaped them.
        let is_inside = |mark: &&[u8]| rest.len() < field.len() && rest.windows(2).any(|pair| pair == *mark);
        let quote = [&b"\\\""[..], b"\"\""].into_iter().find(is_inside).unwrap_or(b"\"");
        let mut attributes = Vec::new();
        loop {
            skip(&mut rest, b" \t;");
            if matches!(rest, [] | [b'#', ..]) {
                return Ok(Attributes(attributes));
            }
            let tag = take_until(&mut rest, b" \t;=\"");
            skip(&mut rest, b" \t");
            let is_gff3 = rest.starts_with(b"=");
            skip(&mut rest, b"= ");
            let value = match rest.strip_prefix(quote) {
                Some(quoted) if !is_gff3 => {
                    let end = quoted.windows(quote.len()).position(|mark| mark == quote);
                    let end = end.context("a quote is not closed; is the file cut short?")?;
                    rest = &quoted[end + quote.len()..];
                    &quoted[..end]
                }
                _ if is_gff3 => unquoted(take_until(&mut rest, b";")),
                _ => take_until(&mut rest, b" \t;"),
            };
            attributes.push(Attribute { tag, value: value.trim_ascii(), is_gff3 });
        }
    }

    fn find(&self, tag: &str) -> Option<&Attribute<'a>> {
        self.0.iter().find(|attribute| attribute.tag == tag.as_bytes() && !attribute.value.is_empty())
    }

    /// The first value of `tag` that is not empty.
    pub fn value(&self, tag: &str) -> Option<Cow<'a, [u8]>> {
        self.find(tag).map(|found| if found.is_gff3 { percent_decoded(found.value) } else { found.value.into() })
    }

    /// The IDs in GFF3's `Parent`.
    pub fn parents(&self) -> impl Iterator<Item = Cow<'a, [u8]>> + use<'a> {
        let list = self.find("Parent").map(|found| found.value).unwrap_or_default();
        list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|id| !id.is_empty()).map(percent_decoded)
    }
}

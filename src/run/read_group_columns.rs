//! The columns of a sheet that become the fields of a read group.

use anyhow::{Context, Result};

/// The fields of an @RG line in the SAM specification, in the order in which they are written, each with its other titles.
/// DS has none, since a column named description is for notes.
pub const GROUP_FIELDS: [(&str, &[&str]); 14] = [
    ("ID", &["lane"]),
    ("SM", &["sample"]),
    ("LB", &["library"]),
    ("PL", &["platform"]),
    ("PU", &["unit", "platformunit"]),
    ("PM", &["model", "platformmodel"]),
    ("BC", &["barcode"]),
    ("CN", &["centre", "center", "sequencingcentre", "sequencingcenter"]),
    ("DS", &[]),
    ("DT", &["date", "rundate"]),
    ("FO", &["floworder"]),
    ("KS", &["keysequence"]),
    ("PG", &["program"]),
    ("PI", &["insertsize"]),
];

/// The place in `GROUP_FIELDS` of the column with that plain `title`. Picard and DRAGEN put RG before a field's name.
pub fn group_field_of(title: &str) -> Option<usize> {
    let is_named = |name: &str| title.strip_prefix("rg").unwrap_or(title).eq_ignore_ascii_case(name);
    GROUP_FIELDS.iter().position(|(name, titles)| is_named(name) || titles.contains(&title))
}

/// A date whose year comes first, in the form of ISO 8601 that SAM asks for. A time behind it stays as it is.
fn iso_date(value: &str) -> Option<String> {
    let (date, time) = value.split_once(['T', ' ']).map_or((value, None), |(date, time)| (date, Some(time)));
    let parts = date.split(['-', '/', '.']).map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()?;
    let [year @ 1000..=9999, month @ 1..=12, day @ 1..=31] = parts[..] else { return None };
    let is_time = |time: &&str| {
        matches!(time.as_bytes(), [b'0'..=b'2', b'0'..=b'9', b':', ..])
            && time.bytes().all(|sign| sign.is_ascii_digit() || b":.+-Z".contains(&sign))
    };
    let time = time.map_or(Some(String::new()), |time| Some(time).filter(is_time).map(|time| format!("T{time}")))?;
    Some(format!("{year}-{month:02}-{day:02}{time}"))
}

/// A cell's `value` as the field `name` has it. Spreadsheets rewrite dates and numbers, in forms that validators reject.
pub fn field_value(name: &str, value: &str) -> Result<String> {
    match name {
        "DT" => iso_date(value).with_context(|| {
            format!("the date {value:?} is not a year, a month and a day in that order; write it as 2024-12-31 or 2024-12-31T23:59:00")
        }),
        "PI" => {
            // Three digits behind a point may be those of a thousand.
            let is_ambiguous = value.split_once('.').is_some_and(|(_, fraction)| fraction.len() == 3);
            let size = value.parse::<f64>().ok().filter(|size| !is_ambiguous && *size == f64::from(*size as u32));
            size.map(|size| size.to_string())
                .with_context(|| format!("the insert size {value:?} is no plain whole number; write it as 350 or 2000"))
        }
        _ => Ok(value.into()),
    }
}

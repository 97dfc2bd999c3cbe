//! Parsers for the flags whose value is one of a list.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::formats::Format;
use crate::records::RuleChoice;
use crate::set::outputs::SetFormat;
use crate::sufsort::Arrangement;

/// Each choice is a name, its help and its value.
fn one_of<T: Copy + Send + Sync + 'static>(
    choices: Vec<(&'static str, &'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let names = PossibleValuesParser::new(choices.iter().map(|&(name, help, _)| PossibleValue::new(name).help(help)));
    names.map(move |name| choices.iter().find(|choice| choice.0 == name).expect("clap checked the name").2)
}

pub fn index_format() -> impl TypedValueParser<Value = Format> {
    one_of(Format::all().map(|format| (format.description().name, format.description().summary, format)).collect())
}

pub fn set_format() -> impl TypedValueParser<Value = SetFormat> {
    one_of(vec![
        ("plain", "One line over $ACGTN, as `ropebwt3 build`", SetFormat::Plain),
        ("fmd", "Run-length coded, as `ropebwt3 build -d`", SetFormat::Fmd),
    ])
}

pub fn duplicate_rule() -> impl TypedValueParser<Value = RuleChoice> {
    one_of(vec![
        ("samtools", "As `samtools markdup`", RuleChoice::Samtools),
        ("picard", "As Picard's MarkDuplicates on records sorted by position", RuleChoice::Picard),
        ("picard-queryname", "As MarkDuplicates on records grouped by name", RuleChoice::PicardQueryname),
        ("both-ends", "For merged reads, which are duplicates only if both ends agree", RuleChoice::BothEnds),
    ])
}

pub fn arrangement() -> impl TypedValueParser<Value = Arrangement> {
    one_of(vec![
        ("resident", "The whole set is on the GPU", Arrangement::Resident),
        ("device", "The set is on the host, and the GPU scans it in chunks", Arrangement::Device),
        ("host", "The set is on the host, and the CPU's threads scan it", Arrangement::Host),
    ])
}

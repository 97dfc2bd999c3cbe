//! Puts a run's header together, and checks that the given lines agree with the records and with each other.

use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};

use super::header::field_of;
use super::options::RecordOptions;
use crate::seq::contigs::Contigs;
use crate::support::monitor::Monitor;
use crate::support::{on_one_line, quote};

const BWAS_FIRST_LINE: &str = "@HD\tVN:1.5\tSO:unsorted\tGO:query";
const PROGRAM: &str = "bwtsw-gpu";
/// The values of PL in the SAM specification, and the two more that Picard knows.
const PLATFORMS: &str =
    "BGI CAPILLARY DNBSEQ ELEMENT HELICOS ILLUMINA IONTORRENT LS454 ONT OTHER PACBIO SINGULAR SOLID ULTIMA";

pub(super) fn is_of_type(line: &str, kind: &str) -> bool {
    line.split('\t').next() == Some(kind)
}

/// The fields after a line's type, without the empty ones that spreadsheets leave.
fn fields(line: &str) -> impl Iterator<Item = &str> + Clone {
    line.split('\t').skip(1).filter(|field| !field.is_empty())
}

pub(super) fn have_same_fields(first: &str, second: &str) -> bool {
    let is_within = |line, other| fields(line).all(|field| fields(other).any(|own| own == field));
    is_within(first, second) && is_within(second, first)
}

/// Checks what htslib asks of a line and, if `is_strict`, what validators do.
pub(super) fn check_line(line: &str, is_strict: bool) -> Result<()> {
    let required: &[&str] = match line.split_once('\t') {
        Some(("@CO", _)) => return Ok(()),
        Some(("@HD", _)) => &[],
        Some(("@SQ", _)) => &["SN", "LN"],
        Some(("@RG" | "@PG", _)) => &["ID"],
        _ => bail!(r"it must start with @HD, @SQ, @RG, @PG or @CO and a tab, which can be written \t"),
    };
    for (number, field) in fields(line).enumerate() {
        let is_field = matches!(field.as_bytes(), [first, second, b':', ..] if first.is_ascii() && second.is_ascii());
        ensure!(is_field, "{field:?} is not a field such as SM:name; mend it");
        let is_repeated = is_strict && fields(line).take(number).any(|earlier| earlier[..2] == field[..2]);
        ensure!(!is_repeated, "it has two {} fields; remove one", &field[..2]);
    }
    for name in required {
        ensure!(field_of(line, name).is_some(), "it has no {name} field; add one");
    }
    if is_strict && is_of_type(line, "@RG") {
        let is_platform = |given: &str| PLATFORMS.split(' ').any(|known| known.eq_ignore_ascii_case(given));
        ensure!(field_of(line, "PL").is_none_or(is_platform), "its platform is unknown to SAM; use one of {PLATFORMS}");
        ensure!(field_of(line, "PI").is_none_or(|size| size.parse::<f64>().is_ok()), "its PI is no number; mend it");
    }
    Ok(())
}

/// Checks that the @SQ `lines` describe the contigs. BAM, CRAM and a sort number the contigs, and so need their order.
fn check_contigs<'a>(lines: impl Iterator<Item = &'a str>, contigs: &Contigs, needs_order: bool) -> Result<()> {
    let mut listed = HashMap::new();
    for (number, line) in lines.enumerate() {
        let name = field_of(line, "SN").unwrap_or_default().as_bytes();
        let length = field_of(line, "LN").and_then(|length| length.parse::<u64>().ok());
        ensure!(listed.insert(name, (number, length)).is_none(), "they list {} twice", quote(name));
    }
    for (number, contig) in contigs.iter().enumerate() {
        let name = || quote(contig.title);
        let &(place, length) = listed.get(contig.title).with_context(|| format!("they lack {}", name()))?;
        ensure!(length == Some(contig.length), "{} has {} bases, and its LN differs", name(), contig.length);
        ensure!(place == number || !needs_order, "{} is contig {} and not {}", name(), number + 1, place + 1);
    }
    ensure!(listed.len() == contigs.len() || !needs_order, "they list {} and not {}", listed.len(), contigs.len());
    Ok(())
}

fn check_contig_names(contigs: &Contigs) -> Result<()> {
    let is_allowed = |byte: &u8| byte.is_ascii_graphic() && !br#"\,"'`()[]{}<>"#.contains(byte);
    for name in contigs.iter().map(|contig| contig.title) {
        ensure!(
            name.iter().all(is_allowed) && !matches!(name, [] | [b'*' | b'=', ..]),
            "SAM does not allow the contig name {}; rename it and index the reference again, or leave --strict-sam out",
            quote(name)
        );
    }
    Ok(())
}

/// The `given` @HD line, with a version and with no false claim about the order of the records.
fn first_line(given: &str, is_sorted: bool) -> String {
    let is_about_order = |field: &str| ["SO:", "GO:", "SS:"].iter().any(|name| field.starts_with(name));
    let holds = |field: &str| ["SO:unsorted", "SO:unknown", "GO:query", "GO:none"].contains(&field);
    let order = match is_sorted {
        true => Some("SO:coordinate"),
        false => fields(given).any(|own| is_about_order(own) && !holds(own)).then_some("SO:unsorted\tGO:query"),
    };
    let version = field_of(given, "VN").is_none().then_some("VN:1.5");
    let kept = fields(given).filter(|field| order.is_none() || !is_about_order(field));
    ["@HD"].into_iter().chain(version).chain(kept).chain(order).collect::<Vec<_>>().join("\t")
}

/// The @RG and @PG lines so far, by their IDs.
#[derive(Default)]
struct UniqueLines<'a> {
    read_groups: HashMap<&'a str, &'a str>,
    programs: HashMap<String, &'a str>,
}

impl<'a> UniqueLines<'a> {
    /// `wanted`, or if that is taken the first of `wanted.1`, `wanted.2` and so on that is not, as in samtools.
    fn free_program_id(&self, wanted: &str) -> String {
        let numbered = (1..).map(|number| format!("{wanted}.{number}"));
        [wanted.into()].into_iter().chain(numbered).find(|id| !self.programs.contains_key(id)).expect("one is free")
    }

    /// Appends a checked `line`, unless it repeats an earlier one.
    fn put(&mut self, line: &'a str, text: &mut Vec<u8>) -> Result<()> {
        let kind = &line[..3];
        let mut id = field_of(line, "ID").map(String::from);
        match (kind, field_of(line, "ID")) {
            ("@CO", _) => return Ok(writeln!(text, "{line}")?),
            ("@RG", Some(id)) => {
                if let Some(earlier) = self.read_groups.insert(id, line) {
                    ensure!(
                        have_same_fields(earlier, line),
                        "two different @RG lines have the ID {id:?}: {earlier:?} and {line:?}; remove one, or give it another ID"
                    );
                    return Ok(());
                }
            }
            ("@PG", Some(given)) => {
                if self.programs.get(given).is_some_and(|earlier| have_same_fields(earlier, line)) {
                    return Ok(());
                }
                self.programs.insert(id.insert(self.free_program_id(given)).clone(), line);
            }
            _ => {}
        }
        text.extend_from_slice(kind.as_bytes());
        for field in fields(line) {
            match id.take_if(|_| field.starts_with("ID:")) {
                Some(id) => write!(text, "\tID:{id}")?,
                None => write!(text, "\t{field}")?,
            }
        }
        Ok(writeln!(text)?)
    }
}

/// The header as SAM text. A given @HD line, or given @SQ lines, take the place of the usual ones.
pub fn header_text(
    contigs: &Contigs,
    is_alternate: &dyn Fn(&[u8]) -> bool,
    options: &RecordOptions,
    monitor: &Monitor,
) -> Result<Vec<u8>> {
    let (is_unsorted_sam, is_bwas) = (options.is_unsorted_sam(), options.has_bwas_header());
    let lines = options.all_header_lines();
    for line in lines.clone().take_while(|_| !is_bwas) {
        check_line(line, options.strict).with_context(|| format!("the header line {}", quote(line.as_bytes())))?;
    }
    if options.strict {
        check_contig_names(contigs)?;
    }

    let mut text = Vec::new();
    match lines.clone().find(|line| line.starts_with("@HD\t")) {
        Some(_) if is_bwas => {}
        given => writeln!(text, "{}", first_line(given.unwrap_or(BWAS_FIRST_LINE), options.sorts))?,
    }
    let mut given_contigs = lines.clone().filter(|line| line.starts_with("@SQ\t")).peekable();
    if given_contigs.peek().is_none() {
        for contig in contigs.iter() {
            text.extend_from_slice(b"@SQ\tSN:");
            text.extend_from_slice(contig.title);
            writeln!(text, "\tLN:{}{}", contig.length, if is_alternate(contig.title) { "\tAH:*" } else { "" })?;
        }
    } else if let Err(problem) = check_contigs(given_contigs, contigs, !is_unsorted_sam) {
        let order = if is_unsorted_sam { "" } else { " in order" };
        let message = format!("the @SQ lines of -H are not the index's contigs{order}: {problem}");
        ensure!(is_bwas && options.stands_for_bwa, "{message}; mend them, or leave them out");
        monitor.warn(format_args!("{message}; they are written as bwa writes them"));
    }
    let mut unique = UniqueLines::default();
    for line in lines {
        if is_bwas {
            writeln!(text, "{line}")?;
        } else if !is_of_type(line, "@HD") {
            unique.put(line, &mut text)?;
        }
    }
    let is_complete = |line: &&str| field_of(line, "SM").and(field_of(line, "PL")).is_some();
    if options.strict && (unique.read_groups.is_empty() || !unique.read_groups.values().all(is_complete)) {
        monitor.say("SAM does not require a read group with SM and PL, but Picard's validator and GATK do");
    }
    let (id, command_line) = (unique.free_program_id(PROGRAM), on_one_line(&options.command_line));
    writeln!(text, "@PG\tID:{id}\tPN:{PROGRAM}\tVN:{}\tCL:{command_line}", env!("CARGO_PKG_VERSION"))?;
    Ok(text)
}

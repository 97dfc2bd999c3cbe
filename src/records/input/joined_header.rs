//! Joins the headers of several files, and refuses those that disagree.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use super::file_header::FileHeader;
use crate::records::header::field_of;
use crate::records::sam_header::{have_same_fields, is_of_type};
use crate::seq::contigs::Contigs;
use crate::support::quote;

/// The new ID of each @PG line of one file whose own ID was taken.
pub type RenamedPrograms = HashMap<String, String>;

/// Of the @HD and @SQ lines it has the first file's, and of the others each once.
#[derive(Default)]
pub struct JoinedHeader {
    pub lines: Vec<String>,
    pub contigs: Contigs,
    first_file: Option<String>,
    /// The M5 field of each contig, with the file that gave it.
    checksums: HashMap<String, (String, String)>,
    /// Each @RG line with its file, and each @PG line, by their IDs.
    read_groups: HashMap<String, (String, String)>,
    programs: HashMap<String, String>,
    comments: HashSet<String>,
}

fn ensure_same_contigs(own: &Contigs, other: &Contigs) -> Result<()> {
    for (number, (own, other)) in (1..).zip(own.iter().zip(other.iter())) {
        ensure!(own.title == other.title, "contig {number} is {} and not {}", quote(own.title), quote(other.title));
        ensure!(own.length == other.length, "{} has {} bases and not {}", quote(own.title), own.length, other.length);
    }
    ensure!(own.len() == other.len(), "it has {} contigs and not {}", own.len(), other.len());
    Ok(())
}

/// A @PG line with the new names for its own ID and for that of the program before it.
fn with_new_ids(line: &str, renamed: &RenamedPrograms) -> String {
    let rename = |field: &str| match field.split_once(':') {
        Some((name @ ("ID" | "PP"), id)) if renamed.contains_key(id) => format!("{name}:{}", renamed[id]),
        _ => field.into(),
    };
    line.split('\t').map(rename).collect::<Vec<_>>().join("\t")
}

impl JoinedHeader {
    fn add_checksum(&mut self, line: &str, file: &str) -> Result<()> {
        let Some((name, checksum)) = field_of(line, "SN").zip(field_of(line, "M5")) else { return Ok(()) };
        let (earlier, other) = self.checksums.entry(name.into()).or_insert_with(|| (checksum.into(), file.into()));
        ensure!(
            earlier.eq_ignore_ascii_case(checksum),
            "the M5 of {name:?} is not that in {other}, so the references differ; align all reads to one reference"
        );
        Ok(())
    }

    fn add_read_group(&mut self, line: &str, file: &str) -> Result<()> {
        let id = field_of(line, "ID").unwrap_or_default();
        match self.read_groups.get(id) {
            Some((earlier, _)) if have_same_fields(earlier, line) => {}
            Some((earlier, other)) => bail!(
                "its read group {id:?} is {line:?}, and that of {other} is {earlier:?}; give one another ID with `samtools addreplacerg`"
            ),
            None => {
                self.read_groups.insert(id.into(), (line.into(), file.into()));
                self.lines.push(line.into());
            }
        }
        Ok(())
    }

    /// Finds IDs for the @PG `lines` of one file. A line that is there already keeps that line's ID, and any other whose ID is
    /// taken gets `ID.1`, `ID.2` and so on.
    fn name_programs(&self, lines: &[&String]) -> RenamedPrograms {
        let mut renamed = RenamedPrograms::new();
        let mut taken: HashSet<String> = lines.iter().filter_map(|line| Some(field_of(line, "ID")?.into())).collect();
        for line in lines {
            let id = field_of(line, "ID").unwrap_or_default();
            for number in 0.. {
                let candidate = if number == 0 { id.into() } else { format!("{id}.{number}") };
                if number > 0 {
                    if !taken.insert(candidate.clone()) {
                        continue;
                    }
                    renamed.insert(id.into(), candidate.clone());
                }
                let is_same = |earlier: &String| have_same_fields(earlier, &with_new_ids(line, &renamed));
                if self.programs.get(&candidate).is_none_or(is_same) {
                    break;
                }
            }
        }
        renamed
    }

    pub fn add(&mut self, header: FileHeader, file: &str) -> Result<RenamedPrograms> {
        let is_first = self.first_file.is_none();
        match &self.first_file {
            None => (self.contigs, self.first_file) = (header.contigs, Some(file.into())),
            Some(first) => {
                if let Err(problem) = ensure_same_contigs(&header.contigs, &self.contigs) {
                    bail!("its contigs are not those of {first}: {problem}; align all reads to one reference");
                }
            }
        }
        let renamed =
            self.name_programs(&header.lines.iter().filter(|line| is_of_type(line, "@PG")).collect::<Vec<_>>());
        for line in header.lines {
            match &line[..3] {
                "@SQ" => {
                    self.add_checksum(&line, file)?;
                    self.lines.extend(is_first.then_some(line));
                }
                "@RG" => self.add_read_group(&line, file)?,
                "@PG" => {
                    let line = with_new_ids(&line, &renamed);
                    let earlier = self.programs.insert(field_of(&line, "ID").unwrap_or_default().into(), line.clone());
                    self.lines.extend(earlier.is_none_or(|earlier| !have_same_fields(&earlier, &line)).then_some(line));
                }
                "@CO" => self.lines.extend((self.comments.insert(line.clone()) || is_first).then_some(line)),
                _ => self.lines.extend(is_first.then_some(line)),
            }
        }
        Ok(renamed)
    }
}

//! The sheet of `--lanes`, which lists the lanes of one sample.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::lanes::{Lane, ensure_two_files, file_identity};
use super::read_group_columns::{GROUP_FIELDS, field_value, group_field_of};
use crate::records::header::ReadGroup;
use crate::support::paths::folder_of;
use crate::support::quote;
use crate::support::table::{DELIMITERS, TableRow, plain_title, rows};

/// The main columns, by which the line of the titles is found.
const COLUMNS: [&str; 6] = ["sample", "reads1", "reads2", "lane", "library", "platform"];
/// Columns that are ignored. Any other is refused, for it may be a misspelt title.
const REMARKS: [&str; 4] = ["comment", "description", "note", "remark"];
const MAX_SHEET_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum SheetColumn {
    /// With the number of the mate, from 0.
    Reads(usize),
    /// With its place in `GROUP_FIELDS`.
    GroupField(usize),
    Remarks,
    Untitled,
}

impl SheetColumn {
    fn of(title: &[u8]) -> Option<SheetColumn> {
        match &*plain_title(title) {
            _ if title.is_empty() => Some(SheetColumn::Untitled),
            "reads1" => Some(SheetColumn::Reads(0)),
            "reads2" => Some(SheetColumn::Reads(1)),
            plain if REMARKS.contains(&plain.trim_end_matches('s')) => Some(SheetColumn::Remarks),
            plain => group_field_of(plain).map(SheetColumn::GroupField),
        }
    }
}

#[derive(Default)]
struct Sheet {
    columns: Vec<SheetColumn>,
    sample: Option<String>,
    lane_names: HashSet<String>,
    /// The line that lists each file, by its device and inode.
    files: HashMap<(u64, u64), usize>,
    lanes: Vec<Lane>,
}

fn has_title(row: &TableRow, wanted: &str) -> bool {
    row.cells.iter().any(|title| SheetColumn::of(title) == SheetColumn::of(wanted.as_bytes()))
}

impl Sheet {
    fn name_columns(&mut self, titles: &TableRow) -> Result<()> {
        for title in &titles.cells {
            let column = match SheetColumn::of(title) {
                Some(column @ (SheetColumn::Remarks | SheetColumn::Untitled)) => column,
                Some(column) if !self.columns.contains(&column) => column,
                _ => bail!(
                    "the column {} is unknown or repeated; use {}, another field of a read group such as PU, or notes",
                    quote(title),
                    COLUMNS.join(", ")
                ),
            };
            self.columns.push(column);
        }
        ensure!(
            has_title(titles, "sample") && has_title(titles, "reads1"),
            "the columns sample and reads1 are both needed"
        );
        Ok(())
    }

    /// A later lane is opened only when the earlier ones are done, so its files are checked now.
    fn check_files(&mut self, lane: &Lane, line: usize) -> Result<()> {
        for path in lane.paths() {
            let name = path.display();
            let file =
                path.metadata().with_context(|| format!("cannot open {name}; paths are relative to the sheet"))?;
            ensure!(!file.is_dir(), "{name} is a folder; name a file of reads");
            let earlier = file_identity(path).map_or(line, |identity| *self.files.entry(identity).or_insert(line));
            ensure!(
                earlier == line,
                "{name} is listed twice, for line {earlier} names the same file; remove one of them"
            );
        }
        lane.mates.iter().try_for_each(|mates| ensure_two_files(&lane.reads, mates))
    }

    fn add(&mut self, row: &TableRow, folder: &Path) -> Result<()> {
        let (mut files, mut fields) = ([None; 2], [None; GROUP_FIELDS.len()]);
        for (number, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let place = match self.columns.get(number) {
                Some(&SheetColumn::Reads(mate)) => &mut files[mate],
                Some(&SheetColumn::GroupField(place)) => &mut fields[place],
                Some(SheetColumn::Remarks) => continue,
                _ => bail!("{} stands under no column; name its column", quote(cell)),
            };
            let value = str::from_utf8(cell)
                .with_context(|| format!("cannot read {}; save the sheet as UTF-8", quote(cell)))?;
            ensure!(!value.contains(char::is_control), "{value:?} has a control character; remove it");
            *place = Some(value.trim()).filter(|value| !value.is_empty());
        }
        let ([Some(reads), mates], [lane, Some(sample), library, ..]) = (files, fields) else {
            bail!("give the lane a value under sample, and one under reads1");
        };
        let first = self.sample.get_or_insert(sample.into());
        ensure!(first == sample, "{sample:?} is not sample {first:?}; give each sample a sheet and a run of its own");
        let id = lane.map_or_else(|| format!("{sample}.{}", self.lanes.len() + 1), Into::into);
        ensure!(self.lane_names.insert(id.clone()), "two lanes are named {id:?}; give each a name of its own");
        let library = library.unwrap_or(sample);
        let mut line = format!("@RG\tID:{id}\tSM:{sample}\tLB:{library}");
        for ((name, _), value) in GROUP_FIELDS.iter().zip(fields).skip(3) {
            if let Some(value) = value {
                line += &format!("\t{name}:{}", field_value(name, value)?);
            }
        }
        let mates = mates.map(|mates| folder.join(mates));
        let lane =
            Lane { read_group: Some(ReadGroup { line, id }), ..Lane::new(&folder.join(reads), mates.as_deref()) };
        self.check_files(&lane, row.line)?;
        self.lanes.push(lane);
        Ok(())
    }
}

/// The delimiter of the sheet, and the line of its columns' titles. That is the first with several of them, for the sheet's own
/// title may stand above it.
fn find_titles(text: &[u8]) -> Option<(u8, usize)> {
    let has_titles = |row: &TableRow| COLUMNS.iter().filter(|known| has_title(row, known)).count() >= 2;
    DELIMITERS.into_iter().find_map(|delimiter| Some((delimiter, rows(text, delimiter).find(has_titles)?.line)))
}

/// Fails if a row above the columns' titles is a lane, as it can be after the sheet was sorted.
fn check_heading(row: &TableRow, folder: &Path) -> Result<()> {
    let is_lane = row.cells.iter().filter(|cell| !cell.is_empty()).count() > 1
        && row.cells.iter().any(|cell| folder.join(OsStr::from_bytes(cell)).is_file());
    ensure!(!is_lane, "this row names a file, and stands above the columns' titles; move it below them");
    Ok(())
}

/// The lanes of one sample, of which there is at least one.
pub fn read_sheet(path: &Path) -> Result<Vec<Lane>> {
    let name = path.display();
    let mut text = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SHEET_BYTES + 1).read_to_end(&mut text))
        .with_context(|| format!("cannot open {name}"))?;
    ensure!(
        text.len() as u64 <= MAX_SHEET_BYTES && !text.contains(&0),
        "{name}: this is a workbook, UTF-16 or no sheet at all; save the sheet as CSV or tab-separated text in UTF-8"
    );
    let (delimiter, title_line) = find_titles(&text).with_context(|| {
        format!("{name}: no line has the columns sample and reads1, with tabs or commas between them; add one")
    })?;
    let mut sheet = Sheet::default();
    let folder = folder_of(path);
    for row in rows(&text, delimiter) {
        let outcome = match row.line.cmp(&title_line) {
            Ordering::Less => check_heading(&row, folder),
            Ordering::Equal => sheet.name_columns(&row),
            Ordering::Greater => sheet.add(&row, folder),
        };
        outcome.with_context(|| format!("{name}, line {}", row.line))?;
    }
    ensure!(!sheet.lanes.is_empty(), "{name}: there are no lanes; add a line for each");
    Ok(sheet.lanes)
}

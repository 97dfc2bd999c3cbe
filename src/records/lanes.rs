//! The files of reads that make up one run, and the sheet that lists them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::block::Block;
use super::header::ReadGroup;
use super::options::RecordOptions;
use crate::support::paths::folder_of;
use crate::support::pipeline::TryIter;

const COLUMNS: [&str; 6] = ["sample", "reads1", "reads2", "lane", "library", "platform"];

#[derive(Clone)]
pub struct Lane {
    pub reads: PathBuf,
    pub mates: Option<PathBuf>,
    /// Without one, it has the run's.
    pub read_group: Option<ReadGroup>,
    library: u32,
}

impl Lane {
    pub fn only(reads: &Path, mates: Option<&Path>) -> Lane {
        Lane { reads: reads.into(), mates: mates.map(Into::into), read_group: None, library: 0 }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.reads].into_iter().chain(&self.mates)
    }

    pub fn record_options(&self, of_run: &RecordOptions) -> RecordOptions {
        let read_group = self.read_group.as_ref().or(of_run.read_group.as_ref()).cloned();
        RecordOptions { read_group, library: self.library, ..of_run.clone() }
    }
}

/// The blocks of each lane in turn. The first is open already, and each other is opened when it is due.
pub fn one_after_another<T: Send + 'static>(
    lanes: &[Lane],
    first: T,
    open: impl Fn(&Lane) -> Result<T> + Send + 'static,
    blocks: impl Fn(&Lane, T) -> TryIter<Block> + Send + 'static,
) -> TryIter<Block> {
    let mut first = Some(first);
    Box::new(Vec::from(lanes).into_iter().flat_map(move |lane| match first.take().map_or_else(|| open(&lane), Ok) {
        Ok(opened) => blocks(&lane, opened),
        Err(error) => Box::new([Err(error)].into_iter()),
    }))
}

#[derive(Default)]
struct Sheet {
    /// Which of `COLUMNS` each column is, unless it has no name.
    columns: Vec<Option<usize>>,
    sample: Option<String>,
    libraries: HashMap<String, u32>,
    names: HashSet<String>,
    rows: HashSet<(PathBuf, Option<PathBuf>)>,
    lanes: Vec<Lane>,
}

impl Sheet {
    fn name_columns(&mut self, names: &csv::StringRecord) -> Result<()> {
        let is_named = |wanted| names.iter().any(|name| name == wanted);
        ensure!(
            is_named("sample") && is_named("reads1"),
            "expected tab-separated columns, among them sample and reads1"
        );
        for name in names {
            let column = COLUMNS.iter().position(|known| *known == name);
            let is_new = column.is_some() && !self.columns.contains(&column);
            ensure!(
                is_new || name.is_empty(),
                "the column {name:?} is unknown or repeated; use {}",
                COLUMNS.join(", ")
            );
            self.columns.push(column);
        }
        Ok(())
    }

    fn add(&mut self, row: &csv::StringRecord, folder: &Path) -> Result<()> {
        let mut values = [None; COLUMNS.len()];
        for (number, value) in row.iter().enumerate().filter(|(_, value)| !value.is_empty()) {
            let column = self.columns.get(number).copied().flatten();
            ensure!(!value.contains(char::is_control), "{value:?} has a control character; remove it");
            values[column.with_context(|| format!("{value:?} stands under no column; name its column"))?] = Some(value);
        }
        let [Some(sample), Some(reads), mates, lane, library, platform] = values else {
            bail!("give the lane a value under sample, and one under reads1");
        };
        let first = self.sample.get_or_insert(sample.into());
        ensure!(first == sample, "{sample:?} is not sample {first:?}; give each sample a sheet and a run of its own");
        let id = lane.map_or_else(|| format!("{sample}.{}", self.lanes.len() + 1), Into::into);
        ensure!(self.names.insert(id.clone()), "two lanes are named {id:?}; give each a name of its own");
        let library = library.unwrap_or(sample);
        let platform = platform.map_or(String::new(), |platform| format!("\tPL:{platform}"));
        let line = format!("@RG\tID:{id}\tSM:{sample}\tLB:{library}{platform}");
        let next_library = self.libraries.len() as u32;
        let lane = Lane {
            reads: folder.join(reads),
            mates: mates.map(|mates| folder.join(mates)),
            read_group: Some(ReadGroup { line, id }),
            library: *self.libraries.entry(library.into()).or_insert(next_library),
        };
        // A later lane is opened only when the earlier ones are done.
        for path in lane.paths() {
            path.metadata()
                .with_context(|| format!("cannot open {}; paths are relative to the sheet", path.display()))?;
        }
        ensure!(self.rows.insert((lane.reads.clone(), lane.mates.clone())), "{reads} is listed twice; remove one line");
        self.lanes.push(lane);
        Ok(())
    }
}

/// The lanes of one sample, of which there is at least one.
pub fn read_sheet(path: &Path) -> Result<Vec<Lane>> {
    let name = path.display();
    let mut options = csv::ReaderBuilder::new();
    options.delimiter(b'\t').has_headers(false).flexible(true).trim(csv::Trim::All);
    let mut sheet = Sheet::default();
    for row in options.from_path(path).with_context(|| format!("cannot open {name}"))?.records() {
        let row = row.with_context(|| format!("cannot read {name}; save it as tab-separated UTF-8 text"))?;
        let outcome = match sheet.columns.is_empty() {
            _ if row.iter().all(str::is_empty) => continue,
            true => sheet.name_columns(&row),
            false => sheet.add(&row, folder_of(path)),
        };
        outcome.with_context(|| format!("{name}, line {}", row.position().map_or(0, csv::Position::line)))?;
    }
    ensure!(!sheet.lanes.is_empty(), "{name}: there are no lanes; add a line for each");
    Ok(sheet.lanes)
}

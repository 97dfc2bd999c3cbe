//! The sorted parts of a set while they wait to be merged, as FMD files, and the ledger from which a killed run goes on.
//!
//! A merge walks the smaller BWT and rewrites the larger. So a part is merged into the one before it only once it has
//! as many symbols as that one has bytes, and walking is always the greater cost. In a pangenome, whose BWT hardly
//! grows, every part is merged at once and every symbol is walked once. Unrelated input is merged as a balanced tree.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::merge::{copy, merge};
use super::outputs::{scratch_file, written_fmd};
use super::rank::RankIndex;
use super::slices::BwtTarget;
use crate::formats::fmd::FmdFile;
use crate::machine::Machine;
use crate::seq::string_set::StringSet;
use crate::support::digest::Digest;
use crate::support::figures::Count;
use crate::support::memory::return_freed;
use crate::support::paths::{behind_links, is_file_output, is_removable, with_suffix};
use crate::support::pending_file::flush;

const LEDGER_NAME: &str = "ledger.json";
const LEDGER_VERSION: u32 = 1;

/// A stretch of the input that has been sorted.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SortedInput {
    pub symbols: u64,
    pub strings: u64,
    /// The CRC-32 of its packed text.
    pub checksum: u32,
}

impl SortedInput {
    pub fn of(set: &StringSet) -> SortedInput {
        SortedInput { symbols: set.symbols(), strings: set.strings, checksum: set.checksum() }
    }
}

#[derive(Serialize, Deserialize)]
struct PartLedger {
    version: u32,
    /// Of the FMD files that the user gave.
    given: Vec<Digest>,
    sorted: Vec<SortedInput>,
    /// The number of each part's file, or none for a given file that has not been merged yet.
    parts: Vec<(Option<u64>, Digest)>,
}

struct WaitingPart {
    file: FmdFile,
    /// Only a file in the folder of parts has one.
    number: Option<u64>,
}

/// The folder of parts, which is locked against other runs once it exists.
struct PartsFolder {
    path: PathBuf,
    lock: Option<File>,
}

impl PartsFolder {
    fn file(&self, number: u64) -> PathBuf {
        self.path.join(format!("part-{number}.fmd"))
    }

    fn claim(&mut self) -> Result<()> {
        if self.lock.is_none() {
            let folder = fs::create_dir_all(&self.path).and_then(|()| File::open(&self.path));
            let folder = folder.with_context(|| format!("cannot make the folder {}", self.path.display()))?;
            // Some cluster file systems have no locks; there, runs on one output must not overlap.
            let is_held = matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
            ensure!(!is_held, "another run is using {}; wait for it, or choose another output", self.path.display());
            self.lock = Some(folder);
        }
        Ok(())
    }

    fn save(&self, ledger: &PartLedger) -> Result<()> {
        let (path, draft) = (self.path.join(LEDGER_NAME), self.path.join("ledger.new"));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(ledger)?)?;
            flush(&file).and_then(|()| fs::rename(&draft, &path))
        };
        write().with_context(|| format!("cannot write {}; check the free space there", path.display()))?;
        // Not every file system can flush a folder.
        let _ = self.lock.as_ref().map(File::sync_all);
        Ok(())
    }

    /// Removes every part but those that are `kept`. Other files are not ours.
    fn prune(&self, kept: &[WaitingPart]) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix("part-")?.strip_suffix(".fmd")?.parse().ok());
            if number.is_some() && kept.iter().all(|part| part.number != number) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

pub struct PartStack<'a> {
    machine: &'a Machine,
    /// In the order of their strings.
    parts: Vec<WaitingPart>,
    given: Vec<Digest>,
    /// The input that the parts hold, in order.
    pub sorted: Vec<SortedInput>,
    /// Without one, parts are temporary files in `scratch`, and a run cannot be taken up again.
    folder: Option<PartsFolder>,
    scratch: PathBuf,
}

impl<'a> PartStack<'a> {
    pub fn new(machine: &'a Machine, given: Vec<FmdFile>, scratch: PathBuf) -> Self {
        PartStack {
            machine,
            given: given.iter().map(|file| file.digest).collect(),
            parts: given.into_iter().map(|file| WaitingPart { file, number: None }).collect(),
            sorted: Vec::new(),
            folder: None,
            scratch,
        }
    }

    /// Keeps the parts in a folder beside `output`, if it can have one, and takes up those that an earlier run left.
    pub fn keep_beside(&mut self, output: &Path) -> Result<()> {
        let output = behind_links(output);
        if !is_file_output(&output) || !is_removable(&output) {
            return Ok(());
        }
        let mut folder = PartsFolder { path: with_suffix(&output, "parts"), lock: None };
        let path = folder.path.join(LEDGER_NAME);
        if folder.path.is_dir() {
            folder.claim()?;
        }
        let remedy = format!("cannot go on from {}; remove that folder to start again", folder.path.display());
        let text = fs::read(&path);
        let folder = &*self.folder.insert(folder);
        let ledger: PartLedger = match text {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
            text => text.and_then(|text| Ok(serde_json::from_slice(&text)?)).context(remedy.clone())?,
        };
        ensure!(ledger.version == LEDGER_VERSION, "{remedy}: its parts are of another version");
        ensure!(ledger.given == self.given, self.other_input());
        let mut given = std::mem::take(&mut self.parts).into_iter();
        for (number, digest) in ledger.parts {
            let open = |path: PathBuf| FmdFile::open(File::open(&path)?, path.display().to_string());
            let file = match number {
                Some(number) => Some(open(folder.file(number)).context(remedy.clone())?),
                None => given.next().map(|part| part.file),
            };
            let file =
                file.filter(|file| file.digest == digest).with_context(|| format!("{remedy}: a part has changed"))?;
            self.parts.push(WaitingPart { file, number });
        }
        self.sorted = ledger.sorted;
        Ok(())
    }

    /// The error for input that is not what the parts hold.
    pub fn other_input(&self) -> anyhow::Error {
        let folder = self.folder.as_ref().map_or(&self.scratch, |folder| &folder.path).display();
        anyhow!("{folder} has the parts of other input; give that input again, or remove the folder to start anew")
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The user's FMD file, if that is all that there is so far.
    pub fn sole_given(&self) -> Option<&FmdFile> {
        match &self.parts[..] {
            [only] if self.sorted.is_empty() => Some(&only.file),
            _ => None,
        }
    }

    /// The size of the parts' files.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.file.header.file_bytes).sum()
    }

    /// Has `write` make a part. One that `is_lasting` goes into the folder, if there is one.
    fn store(&mut self, is_lasting: bool, write: impl FnOnce(&Self, BwtTarget) -> Result<()>) -> Result<WaitingPart> {
        let number = 1 + self.parts.iter().filter_map(|part| part.number).max().unwrap_or(0);
        let Some(folder) = self.folder.as_mut().filter(|_| is_lasting) else {
            let file = written_fmd(scratch_file(&self.scratch)?, |target| write(self, target))?;
            return Ok(WaitingPart { file, number: None });
        };
        folder.claim()?;
        let path = folder.file(number);
        let name = path.display().to_string();
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path);
        let file = file.with_context(|| format!("cannot write {name}"))?;
        let stored = written_fmd((file.try_clone()?, name.clone()), |target| write(self, target))?;
        flush(&file).with_context(|| format!("cannot write {name}; check the free space there"))?;
        Ok(WaitingPart { file: stored, number: Some(number) })
    }

    /// Records the parts, if they are in the folder, and then removes those that were merged.
    fn record(&self) -> Result<()> {
        return_freed();
        let Some(folder) = self.folder.as_ref().filter(|_| self.has_lasting_parts()) else { return Ok(()) };
        let parts = self.parts.iter().map(|part| (part.number, part.file.digest)).collect();
        folder.save(&PartLedger {
            version: LEDGER_VERSION,
            given: self.given.clone(),
            sorted: self.sorted.clone(),
            parts,
        })?;
        folder.prune(&self.parts);
        Ok(())
    }

    fn has_lasting_parts(&self) -> bool {
        self.parts.iter().any(|part| part.number.is_some())
    }

    /// Adds the part that `sort` makes of `inputs`. If it `is_last` and also the first, there is nothing to take up.
    pub fn push(
        &mut self,
        inputs: &[SortedInput],
        is_last: bool,
        sort: impl FnOnce(BwtTarget) -> Result<()>,
    ) -> Result<()> {
        let part = self.store(!(is_last && self.sorted.is_empty()), |_, target| sort(target))?;
        let symbols = part.file.header.symbols();
        self.parts.push(part);
        self.sorted.extend(inputs);
        self.record()?;
        let monitor = &self.machine.monitor;
        monitor.add(Count::Parts, 1);
        monitor.say(format_args!("sorted part {}, of {symbols} symbols", monitor.count(Count::Parts)));
        Ok(())
    }

    fn pair(&self, first: usize) -> [&FmdFile; 2] {
        [first, first + 1].map(|index| &self.parts[index].file)
    }

    /// The first part into which the next is due to be merged.
    fn due(&self) -> Option<usize> {
        let is_due = |pair: &[WaitingPart]| pair[1].file.header.symbols() >= pair[0].file.header.file_bytes;
        self.parts.windows(2).position(is_due)
    }

    fn merge_pair(&mut self, first: usize) -> Result<()> {
        let write = |stack: &Self, target: BwtTarget| merge(stack.machine, stack.pair(first), target);
        let merged = self.store(self.has_lasting_parts(), write)?;
        self.parts.splice(first..first + 2, [merged]);
        self.record()
    }

    pub fn merge_due(&mut self) -> Result<()> {
        while let Some(first) = self.due() {
            self.merge_pair(first)?;
        }
        Ok(())
    }

    /// Merges all parts, of which there must be one at least, into `target`.
    pub fn merge_all(&mut self, target: BwtTarget) -> Result<()> {
        while self.parts.len() > 2 {
            let bytes = |&first: &usize| self.pair(first).map(|file| file.header.file_bytes).iter().sum::<u64>();
            let smallest = (0..self.parts.len() - 1).min_by_key(bytes);
            self.merge_pair(self.due().or(smallest).expect("there are pairs"))?;
        }
        if let [only] = &self.parts[..] {
            let [index] = RankIndex::load_all(self.machine, [&only.file], 0)?;
            return copy(self.machine, index, target);
        }
        merge(self.machine, self.pair(0), target)
    }

    /// Takes the `outcome` of the run. After a success the parts are removed, and after a failure they stay.
    pub fn close(self, outcome: Result<()>) -> Result<()> {
        let Some(folder) = self.folder.as_ref().filter(|folder| folder.lock.is_some()) else { return outcome };
        if outcome.is_ok() {
            let _ = fs::remove_file(folder.path.join(LEDGER_NAME));
        }
        if folder.path.join(LEDGER_NAME).exists() {
            let path = folder.path.display();
            self.machine.monitor.say(format_args!("the finished parts stay in {path}, for the next run to go on from"));
            return outcome;
        }
        folder.prune(&[]);
        let _ = fs::remove_file(folder.path.join("ledger.new"));
        let _ = fs::remove_dir(&folder.path);
        outcome
    }
}

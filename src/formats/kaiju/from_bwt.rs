//! Makes the .fmi file from the .bwt and the .sa file, as kaiju-mkfmi does.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::coded_bwt::CodedBwtWriter;
use super::layout::{KaijuHeader, SampleShape, check_limits};
use crate::formats::format::DatabaseBuild;
use crate::machine::Machine;
use crate::seq::input::open_file;
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::staging::Staging;

const PIECE_BYTES: u64 = 4 << 20;
const REMEDY: &str = "run kaiju-mkbwt again";

struct StoredPart {
    file: File,
    name: String,
    size: u64,
}

impl StoredPart {
    fn open(path: &Path) -> Result<StoredPart> {
        let (file, name) = open_file(path)?;
        Ok(StoredPart { size: file.metadata()?.len(), file, name })
    }

    /// Appends up to `PIECE_BYTES` from `offset` on, and none from `end` on.
    fn read_piece(&self, offset: u64, end: u64, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        bytes.resize(start + PIECE_BYTES.min(end - offset) as usize, 0);
        self.file.read_exact_at(&mut bytes[start..], offset).with_context(|| format!("cannot read {}", self.name))
    }

    /// Gives `take` each piece of the bytes from `start` up to `end`, with its offset.
    fn for_each_piece(&self, start: u64, end: u64, mut take: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let mut bytes = Vec::new();
        (start..end).step_by(PIECE_BYTES as usize).try_for_each(|offset| {
            bytes.clear();
            self.read_piece(offset, end, &mut bytes)?;
            take(offset, &bytes)
        })
    }
}

pub struct FmiFromBwt {
    bwt: StoredPart,
    samples: StoredPart,
    header: KaijuHeader,
    counts: Vec<u64>,
    /// The size of the .sa file with as many samples as its header states.
    stated_bytes: u64,
    source: Digest,
}

/// The shape of the samples, if the file is whole and belongs to the BWT.
fn check_samples(samples: &StoredPart, header: &KaijuHeader, source: &mut Digest) -> Result<SampleShape> {
    let foreign = || format!("{} is cut short, or is not of the same index as the .bwt file; {REMEDY}", samples.name);
    let mut start = [0; SampleShape::HEADER_BYTES];
    samples.file.read_exact_at(&mut start, 0).with_context(foreign)?;
    let shape = SampleShape::decode(&start, header).with_context(foreign)?;
    // Each name starts with its length, so the names end where that many have been passed.
    let (mut names, mut next_name) = (0, start.len() as u64);
    samples.for_each_piece(0, samples.size, |offset, bytes| {
        source.extend(bytes);
        while names < shape.sequences
            && let Some(&length) = bytes.get((next_name - offset) as usize)
        {
            (names, next_name) = (names + 1, next_name + 1 + u64::from(length));
        }
        Ok(())
    })?;
    let name_bytes = next_name - start.len() as u64 - names;
    let size =
        start.len() as u64 + shape.list_bytes(name_bytes) + shape.samples_before(shape.rows) * shape.sample_bytes();
    ensure!(names == shape.sequences && size == samples.size, foreign());
    Ok(shape)
}

fn count_bytes(bytes: &[u8]) -> [u64; 256] {
    let count = |bytes: &[u8]| {
        let mut counts = [0; 256];
        bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        counts
    };
    let add = |left: [u64; 256], right: [u64; 256]| std::array::from_fn(|byte| left[byte] + right[byte]);
    bytes.par_chunks(1 << 17).map(count).reduce(|| [0; 256], add)
}

impl FmiFromBwt {
    /// `paths` are the .bwt and the .sa file.
    pub fn open(paths: &[PathBuf], machine: &Machine) -> Result<FmiFromBwt> {
        machine.host.require(2 * CodedBwtWriter::bytes_for(PIECE_BYTES))?;
        let [bwt, samples] = paths else { anyhow::bail!("give the .bwt and the .sa file") };
        let header = KaijuHeader::of_bwt(bwt);
        let (bwt, samples) = (StoredPart::open(bwt)?, StoredPart::open(samples)?);
        let damaged = || format!("{} is cut short or damaged, as when a sequence had a `*`; {REMEDY}", bwt.name);
        let header = header.with_context(damaged)?;
        check_limits(header.sequences, header.rows)?;
        let mut source = Digest::of(&header.encode());
        let mut counts = vec![0; header.letters.len()];
        bwt.for_each_piece(header.bytes(), bwt.size, |_, bytes| {
            source.extend(bytes);
            counts.iter_mut().zip(count_bytes(bytes)).for_each(|(total, count)| *total += count);
            machine.monitor.stop.check()
        })?;
        ensure!(counts.iter().sum::<u64>() == header.rows && counts[0] == header.sequences, damaged());
        let shape = check_samples(&samples, &header, &mut source)?;
        let stated_bytes = samples.size + shape.stated_samples() * shape.sample_bytes()
            - shape.samples_before(shape.rows) * shape.sample_bytes();
        Ok(FmiFromBwt { bwt, samples, header, counts, stated_bytes, source })
    }
}

impl DatabaseBuild for FmiFromBwt {
    fn source(&self) -> Digest {
        self.source
    }

    fn claim(&self, files: &mut Staging) -> Result<()> {
        let coded = CodedBwtWriter::stored_bytes(self.header.rows, self.counts.len() as u64);
        files.claim("fmi", self.header.bytes() + self.stated_bytes + coded).map(drop)
    }

    fn write(self: Box<Self>, machine: &Machine, files: &Staging) -> Result<()> {
        let file = files.file("fmi");
        let start = self.header.bytes();
        let copied = self.samples.size.min(self.stated_bytes);
        machine.monitor.time(Stage::Write, || {
            file.write_at(0, &self.header.encode())?;
            self.samples.for_each_piece(0, copied, |offset, bytes| file.write_at(start + offset, bytes))?;
            file.write_at(start + copied, &vec![0; (self.stated_bytes - copied) as usize])?;
            let mut writer = CodedBwtWriter::new(file, start + self.stated_bytes, &self.counts)?;
            (start..self.bwt.size).step_by(PIECE_BYTES as usize).try_for_each(|offset| {
                machine.monitor.stop.check()?;
                writer.push(|codes| self.bwt.read_piece(offset, self.bwt.size, codes))
            })
        })
    }
}

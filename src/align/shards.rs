//! Parts of a search that ran as separate jobs, and joining them into one .sai file.
//!
//! Shard I of N searches every Nth read, from the Ith on. Its part is a `PartHeader`, an ordinary .sai
//! file of those reads, a hit count of all ones, the size and the CRC-32 of the file of reads, and the
//! CRC-32 of all that. A part of version 1 lacks the last.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};

use super::options::AlnOptions;
use super::sai;
use crate::formats::bwa::Dialect;
use crate::formats::bwa::reader::IndexFiles;
use crate::seq::input::open_file;
use crate::seq::reads::Shard;
use crate::support::digest::Digest;
use crate::support::monitor::Monitor;
use crate::support::output::Output;

const VERSION: u8 = 2;
const END: u32 = u32::MAX;
const SHORT: &str = "the part is truncated or damaged; run its shard again";

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct PartHeader {
    magic: [u8; 7],
    version: u8,
    /// From 0.
    shard: u32,
    shards: u32,
    /// 2 for a classic index and 1 for a bwa index.
    bwts: u64,
    /// The header of the .bwt file.
    index: [u64; 5],
}

pub fn part_start(shard: Shard, files: &IndexFiles) -> Vec<u8> {
    bytes_of(&PartHeader {
        magic: sai::PART_MAGIC,
        version: VERSION,
        shard: shard.index,
        shards: shard.count,
        bwts: files.bwt_count() as u64,
        index: files.identity(),
    })
    .to_vec()
}

/// `written` is the digest of the part so far.
pub fn part_end(reads: Digest, mut written: Digest) -> Vec<u8> {
    let end = [bytes_of(&END), bytes_of(&reads.size), bytes_of(&reads.checksum)].concat();
    written.extend(&end);
    [&end, bytes_of(&written.checksum)].concat()
}

struct ShardPart {
    name: String,
    reader: BufReader<File>,
    header: PartHeader,
    options: AlnOptions,
    /// Of what has been read.
    checksum: crc32fast::Hasher,
}

impl ShardPart {
    fn take<T: Pod>(&mut self) -> Result<T> {
        let mut value = T::zeroed();
        self.reader.read_exact(bytes_of_mut(&mut value)).with_context(|| format!("{}: {SHORT}", self.name))?;
        self.checksum.update(bytes_of(&value));
        Ok(value)
    }

    fn dialect(&self) -> Dialect {
        if self.header.bwts == 2 { Dialect::Classic } else { Dialect::Modern }
    }

    fn open(path: &Path) -> Result<ShardPart> {
        let (file, name) = open_file(path)?;
        let mut part = ShardPart {
            name,
            reader: BufReader::with_capacity(1 << 16, file),
            header: Zeroable::zeroed(),
            options: AlnOptions::default(),
            checksum: Default::default(),
        };
        part.header = part.take()?;
        ensure!(part.header.magic == sai::PART_MAGIC, "{}: this is not a part that `align --shard` wrote", part.name);
        ensure!(
            (1..=VERSION).contains(&part.header.version),
            "{}: the part is damaged, or is from a later bwtsw-gpu",
            part.name
        );
        if part.dialect() == Dialect::Modern {
            part.take::<u32>()?;
        }
        part.options = part.take()?;
        Ok(part)
    }

    /// Appends the next read's record, if there is one.
    fn copy_record(&mut self, bytes: &mut Vec<u8>) -> Result<bool> {
        let hits: u32 = self.take()?;
        if hits != END {
            let size = u64::from(hits) * sai::hit_bytes(self.dialect());
            bytes.extend_from_slice(bytes_of(&hits));
            ensure!(self.reader.by_ref().take(size).read_to_end(bytes)? as u64 == size, "{}: {SHORT}", self.name);
            self.checksum.update(&bytes[bytes.len() - size as usize..]);
        }
        Ok(hits != END)
    }

    /// Reads what follows the last record, and gives the digest of the file of reads.
    fn finish(&mut self) -> Result<[u8; 12]> {
        let reads = self.take()?;
        let checksum = self.checksum.clone().finalize();
        ensure!(
            (self.header.version == 1 || self.take::<u32>()? == checksum) && self.reader.fill_buf()?.is_empty(),
            "{}: {SHORT}",
            self.name
        );
        Ok(reads)
    }
}

/// The parts may be named in any order.
pub fn join(paths: &[PathBuf], output: Option<&Path>, monitor: &Monitor) -> Result<()> {
    let mut parts: Vec<ShardPart> = paths.iter().map(|path| ShardPart::open(path)).collect::<Result<_>>()?;
    parts.sort_by_key(|part| part.header.shard);
    let first = parts[0].header;
    let options = parts[0].options;
    let first_name = parts[0].name.clone();
    for (shard, part) in (0..).zip(&parts) {
        let same = PartHeader { shard: first.shard, version: first.version, ..part.header } == first
            && bytes_of(&AlnOptions { threads: options.threads, ..part.options }) == bytes_of(&options);
        ensure!(
            same,
            "{first_name} and {} differ in their index, their options or their number of shards; join the parts of one search",
            part.name
        );
        ensure!(
            part.header.shard == shard && first.shards as usize == parts.len(),
            "these are not the {} parts of the search, each once; name them all",
            first.shards
        );
    }
    let mut output = Output::create(output)?;
    let mut bytes = sai::header(parts[0].dialect(), &options);
    let mut reads = 0;
    while parts[reads % paths.len()].copy_record(&mut bytes)? {
        reads += 1;
        if bytes.len() > 1 << 20 {
            output.write(&std::mem::take(&mut bytes))?;
        }
    }
    let mut source = None;
    let mut other = None;
    for (shard, part) in parts.iter_mut().enumerate() {
        let mut ended = true;
        // A part that goes on is read to its end, so that damage is told from a part of another search.
        while shard != reads % paths.len() && part.copy_record(&mut Vec::new())? {
            ended = false;
        }
        let digest = part.finish()?;
        if !ended || *source.get_or_insert(digest) != digest {
            other = other.or(Some(part.name.clone()));
        }
    }
    if let Some(other) = other {
        bail!("{first_name} and {other} are from different files of reads; join the parts of one search");
    }
    output.write(&bytes)?;
    monitor.say(format_args!("joined {reads} reads from {} parts", parts.len()));
    output.finish()
}

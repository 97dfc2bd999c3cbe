//! `info`: the indexes on a prefix, from their manifests, their sizes and their lists of contigs.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Serialize, Serializer};

use super::stale::places;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::reader::damaged;
use crate::formats::format::DatabaseSize;
use crate::formats::manifest::{ListedIndex, Manifest};
use crate::formats::{Format, Subject};
use crate::machine::Machine;
use crate::seq::contigs::Contigs;
use crate::support::on_one_line;
use crate::support::output::Output;
use crate::support::paths::{Place, with_suffix};

#[derive(Clone, Copy)]
pub enum InfoStyle {
    Text,
    Json,
}

#[derive(Serialize)]
struct StoredFile {
    path: String,
    bytes: u64,
}

#[derive(Serialize)]
struct SourceSummary {
    bytes: u64,
    crc32: String,
    /// Whether the file at the prefix has another size now.
    has_other_size: Option<bool>,
}

#[derive(Serialize)]
struct IndexSummary {
    format: &'static str,
    place: String,
    readers: &'static str,
    /// Unknown without a manifest that lists these files' sizes.
    builder: Option<&'static str>,
    source: Option<SourceSummary>,
    bytes: u64,
    files: Vec<StoredFile>,
    bases: Option<u64>,
    #[serde(flatten)]
    database: Option<DatabaseSize>,
    #[serde(serialize_with = "serialize_contigs")]
    contigs: Option<Contigs>,
}

fn serialize_contigs<S: Serializer>(contigs: &Option<Contigs>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct NameAndLength<'a> {
        name: Cow<'a, str>,
        length: u64,
    }
    let Some(contigs) = contigs else { return serializer.serialize_none() };
    serializer.collect_seq(
        contigs
            .iter()
            .map(|contig| NameAndLength { name: String::from_utf8_lossy(contig.title), length: contig.length }),
    )
}

fn parse_names_and_lengths(text: &[u8]) -> Result<Contigs> {
    let mut contigs = Contigs::default();
    for (number, line) in (1..).zip(text.split_inclusive(|&byte| byte == b'\n')) {
        let mut fields = line.trim_ascii_end().split(|&byte| byte == b'\t');
        let name = fields.next().unwrap_or_default();
        let length = fields.next().and_then(|length| std::str::from_utf8(length).ok()?.parse::<u32>().ok());
        contigs.push(name, length.with_context(|| format!("line {number} is damaged"))?.into());
    }
    Ok(contigs)
}

/// The contigs of an index, if its format lists them in a text file.
fn contigs_of(machine: &Machine, place: &Place, files: &[(String, u64)]) -> Result<Option<Contigs>> {
    let is_list = |file: &&(String, u64)| file.0.ends_with("ann") || file.0 == "chrNameLength.txt";
    let Some((name, bytes)) = files.iter().find(is_list) else { return Ok(None) };
    // The file, its names, and the offsets of a contig for each line of at least 4 bytes, in lists that may be half
    // empty.
    machine.host.require(bytes + 2 * (bytes + bytes / 4 * Contigs::BYTES_EACH))?;
    let path = place.file(name);
    let text = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let contigs = match name.ends_with("ann") {
        true => Annotations::parse(&text, Annotations::stated_length(&text)).map(|annotations| annotations.contigs),
        false => parse_names_and_lengths(&text),
    };
    contigs.map(Some).map_err(|error| damaged(&path, error))
}

fn describe(machine: &Machine, prefix: &Path, place: &Place, format: Format) -> Result<IndexSummary> {
    let with_size = |name: String| place.file(&name).metadata().ok().map(|metadata| (name, metadata.len()));
    let files: Vec<(String, u64)> = format.names().into_iter().filter_map(with_size).collect();
    let manifest = Manifest::load(place)?;
    let has_these_sizes = |listed: &&ListedIndex| {
        listed.files.iter().all(|(name, digest)| files.iter().any(|file| file.0 == *name && file.1 == digest.size))
    };
    let listed = manifest.indexes.iter().find(has_these_sizes);
    let may_be_source = !format.is_database() || listed.is_some_and(|listed| listed.reference_checksum.is_some());
    let fasta = prefix.metadata().ok().filter(|metadata| metadata.is_file() && may_be_source);
    let contigs = contigs_of(machine, place, &files)?;
    Ok(IndexSummary {
        format: format.description().name,
        place: place.to_string(),
        readers: format.description().readers,
        builder: listed.map(|_| "bwtsw-gpu"),
        source: listed.map(|listed| SourceSummary {
            bytes: listed.source.size,
            crc32: format!("{:08x}", listed.source.checksum),
            has_other_size: fasta.map(|fasta| fasta.len() != listed.source.size),
        }),
        bytes: files.iter().map(|file| file.1).sum(),
        files: files
            .iter()
            .map(|(name, bytes)| StoredFile { path: place.file(name).display().to_string(), bytes: *bytes })
            .collect(),
        database: if let Subject::Database(format) = format.subject() { format.size(place) } else { None },
        bases: contigs.as_ref().map(Contigs::bases),
        contigs,
    })
}

/// Writes a tab-separated line for each fact. The first field names the fact.
fn spell(index: &IndexSummary, text: &mut impl Write) -> std::io::Result<()> {
    writeln!(text, "format\t{}\t{}\tfor {}", index.format, on_one_line(&index.place), index.readers)?;
    writeln!(text, "builder\t{}", index.builder.unwrap_or("unknown: no manifest lists these files"))?;
    if let Some(SourceSummary { bytes, crc32, has_other_size }) = &index.source {
        let remark = if *has_other_size == Some(true) { "\tthe file at the prefix has another size" } else { "" };
        writeln!(text, "source\t{bytes} bytes\tCRC-32 {crc32}{remark}")?;
    }
    writeln!(text, "bytes\t{}", index.bytes)?;
    index.files.iter().try_for_each(|file| writeln!(text, "file\t{}\t{}", on_one_line(&file.path), file.bytes))?;
    if let Some(DatabaseSize { letters, sequences }) = index.database {
        writeln!(text, "letters\t{letters}\nsequences\t{sequences}")?;
    }
    let Some(contigs) = &index.contigs else { return Ok(()) };
    writeln!(text, "bases\t{}\ncontigs\t{}", contigs.bases(), contigs.len())?;
    contigs
        .iter()
        .try_for_each(|contig| writeln!(text, "contig\t{}\t{}", String::from_utf8_lossy(contig.title), contig.length))
}

pub fn info(machine: &Machine, prefix: &Path, style: InfoStyle) -> Result<()> {
    let mut indexes = Vec::new();
    for place in [Place::Prefix(with_suffix(prefix, "64"))].into_iter().chain(places(prefix)) {
        for format in Format::all_for(&place).filter(|format| format.is_on(&place)) {
            indexes.push(describe(machine, prefix, &place, format)?);
        }
    }
    ensure!(
        !indexes.is_empty(),
        "no index at {}; check the prefix, or build one with `bwtsw-gpu index`",
        prefix.display()
    );
    let mut output = Output::create(None)?;
    output.write_with(|text| match style {
        InfoStyle::Text => indexes.iter().try_for_each(|index| spell(index, text)),
        InfoStyle::Json => {
            #[derive(Serialize)]
            struct All<'a> {
                indexes: &'a [IndexSummary],
            }
            serde_json::to_writer_pretty(&mut *text, &All { indexes: &indexes })?;
            writeln!(text)
        }
    })?;
    output.finish()
}

//! The records of a FASTQ, FASTA or BAM file, collected on several cores.
//!
//! Each chunk is cut where a record seems to start, and the text between two cuts is parsed as a file of its own. If that text
//! starts at a record and parses without error, the second cut is at a record too. After the first text that fails, one parser
//! takes the rest of the file. Only that parser reports errors, so they do not depend on the cuts.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use multiversion::multiversion;

use super::bam::{BamReader, RecordChoice};
use super::chunks::ChunkReader;
use super::collate::{Collation, Collator};
use super::fastx::FastxParser;
use super::input::Input;
use super::raw_read::RawRead;
use crate::machine::Machine;
use crate::support::budget::PARSING_CORES;
use crate::support::monitor::Monitor;
use crate::support::pipeline::{TryIter, generate, map_on_some_cores};
use crate::support::quote;

/// Gathers consecutive records. It must have no side effects, for it is discarded if a cut was wrong.
pub trait Collector: Send + 'static {
    fn add(&mut self, read: &mut RawRead) -> Result<()>;

    /// Called after the last record, with the bytes of the file that the records took.
    fn close(&mut self, _bytes: u64) {}
}

enum Parser {
    Fastx(FastxParser),
    Bam(BamReader),
    CollatedBam(Box<Collator>),
}

struct RecordStream {
    current: RawRead,
    parser: Parser,
    /// The records before the current one.
    count: u64,
}

impl RecordStream {
    fn line_number(&self) -> Option<u64> {
        if let Parser::Fastx(parser) = &self.parser { Some(parser.line_number()) } else { None }
    }

    fn bytes_read(&self) -> u64 {
        match &self.parser {
            Parser::Fastx(parser) => parser.bytes_read(),
            Parser::Bam(reader) => reader.bytes_read(),
            Parser::CollatedBam(collator) => collator.bytes_read(),
        }
    }

    /// The place and the name of the current record in `file`.
    fn place(&self, file: &str) -> String {
        let line = self.line_number().map(|line| format!(", line {line}")).unwrap_or_default();
        let name =
            if self.current.name.is_empty() { String::new() } else { format!(" ({})", quote(&self.current.name)) };
        match &self.parser {
            Parser::Fastx(_) => format!("{file}{line}, record {}{name}", self.count + 1),
            Parser::Bam(reader) => format!("{file}, record {}{name}", reader.number),
            Parser::CollatedBam(_) => format!("{file}{name}"),
        }
    }
}

/// Adds about `bytes` of records to `collector`. Returns false if there were none.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn gather<C: Collector>(records: &mut RecordStream, collector: &mut C, mut bytes: usize) -> Result<bool> {
    let start = records.bytes_read();
    let read = &mut records.current;
    let before = records.count;
    while bytes > 0 {
        read.clear();
        let found = match &mut records.parser {
            Parser::Fastx(parser) => parser.next(read),
            Parser::Bam(reader) => reader.advance().inspect(|&found| {
                if found {
                    reader.current().restore(read)
                }
            }),
            Parser::CollatedBam(collator) => collator.next(read),
        };
        if !found? {
            break;
        }
        collector.add(read)?;
        records.count += 1;
        bytes =
            bytes.saturating_sub(1 + read.name.len() + read.letters.len() + read.qualities.len() + read.fields.len());
    }
    collector.close(records.bytes_read() - start);
    Ok(records.count > before)
}

/// Where the last record of `chunk` seems to start, in a file whose titles start with `marker`.
fn last_title(chunk: &[u8], marker: u8) -> Option<usize> {
    match marker {
        b'>' => memchr::memmem::rfind(chunk, b"\n>").map(|end| end + 1),
        b'@' => {
            let starts: Vec<_> = memchr::memrchr_iter(b'\n', chunk).take(12).map(|end| end + 1).collect();
            let is_record = |lines: &&[usize]| chunk.get(lines[0]) == Some(&b'+') && chunk[lines[2]] == b'@';
            starts.windows(3).find(is_record).map(|lines| lines[2])
        }
        _ => None,
    }
}

/// The records up to a chunk's cut.
struct ParsedChunk<C> {
    collector: C,
    cut: usize,
    lines: u64,
    records: u64,
}

/// The chunks, each with its records if its cut was right and `wanted` is still set.
fn parse_ahead<C: Collector>(
    chunks: TryIter<Vec<u8>>,
    most_bases: usize,
    wanted: Arc<AtomicBool>,
    empty: Arc<impl Fn(usize) -> C + Send + Sync + 'static>,
) -> TryIter<(Vec<u8>, Option<ParsedChunk<C>>)> {
    let mut marker = None;
    let mut tail = Vec::new();
    let texts = chunks.map(move |chunk| {
        let chunk = chunk?;
        let cut = wanted.load(Relaxed).then(|| last_title(&chunk, *marker.get_or_insert(chunk[0]))).flatten();
        let start = cut.map(|cut| (std::mem::replace(&mut tail, chunk[cut..].to_vec()), cut));
        Ok((chunk, start))
    });
    map_on_some_cores(Box::new(texts), PARSING_CORES, move |(chunk, start)| {
        let parse = |(head, cut): (Vec<u8>, usize)| {
            let reader = ChunkReader::new(Box::new([Ok([&head, &chunk[..cut]].concat())].into_iter()));
            let parser = Parser::Fastx(FastxParser::new(reader, most_bases));
            let mut records = RecordStream { current: RawRead::default(), parser, count: 0 };
            let mut collector = empty(cut);
            gather(&mut records, &mut collector, usize::MAX).ok()?;
            Some(ParsedChunk { collector, cut, lines: records.line_number()?, records: records.count })
        };
        let parsed = start.and_then(parse);
        Ok((chunk, parsed))
    })
}

/// Parses the rest of `file` on one thread.
fn parse_in_turn<C: Collector>(
    parser: Parser,
    count: u64,
    file: String,
    chunk_bytes: usize,
    monitor: Arc<Monitor>,
    empty: Arc<impl Fn(usize) -> C + Send + Sync + 'static>,
) -> TryIter<C> {
    let mut records = RecordStream { current: RawRead::default(), parser, count };
    generate(move || {
        let mut collector = empty(chunk_bytes / 2);
        let found = gather(&mut records, &mut collector, chunk_bytes / 2);
        if let Parser::Fastx(parser) = &mut records.parser
            && std::mem::take(&mut parser.skipped_text)
        {
            monitor.warn(format_args!("{file}: the text above the first '>' is skipped"));
        }
        Ok(found.with_context(|| records.place(&file))?.then_some(collector))
    })
}

/// The chosen records of a BAM file, in collectors that `empty` makes for about so many bytes of the file. A `collation`
/// comes with the folder for its temporary files.
pub fn collect_bam_reads<C: Collector>(
    mut input: Input,
    choice: RecordChoice,
    collation: Option<(Collation, &Path)>,
    most_bases: usize,
    machine: &Machine,
    empty: impl Fn(usize) -> C + Send + Sync + 'static,
) -> Result<TryIter<C>> {
    let header = input.bam_header()?.cloned().unwrap_or_default();
    let reader = BamReader::new(ChunkReader::new(input.chunks), choice, most_bases);
    let parser = match collation {
        Some((collation, folder)) => {
            Parser::CollatedBam(Collator::new(reader, &header, collation, folder, &input.name, machine).into())
        }
        None => Parser::Bam(reader),
    };
    Ok(parse_in_turn(parser, 0, input.name, machine.host.chunk_bytes(), Arc::clone(&machine.monitor), empty.into()))
}

/// The records of a FASTQ or FASTA file, in collectors that `empty` makes for about so many bytes of the file.
pub fn collect_reads<C: Collector>(
    input: Input,
    most_bases: usize,
    machine: &Machine,
    empty: impl Fn(usize) -> C + Send + Sync + 'static,
) -> Result<TryIter<C>> {
    let name = input.name;
    ensure!(!input.is_bam, "{name}: this is a BAM or CRAM file; convert it with `samtools fastq`");
    let monitor = Arc::clone(&machine.monitor);
    let chunk_bytes = machine.host.chunk_bytes();
    let empty = Arc::new(empty);
    let wanted = Arc::new(AtomicBool::new(true));
    let mut ahead = Some(parse_ahead(input.chunks, most_bases, Arc::clone(&wanted), Arc::clone(&empty)));
    let mut tail = Vec::new();
    let mut lines = 0;
    let mut count = 0;
    let mut rest = None;
    Ok(generate(move || {
        if let Some(mut later) = ahead.take() {
            let next = later.next();
            if let Some(Ok((chunk, Some(parsed)))) = next {
                tail = chunk[parsed.cut..].to_vec();
                ahead = Some(later);
                lines += parsed.lines;
                count += parsed.records;
                return Ok(Some(parsed.collector));
            }
            wanted.store(false, Relaxed);
            let start = (!tail.is_empty()).then(|| Ok(std::mem::take(&mut tail)));
            let chunks = next.into_iter().chain(later).map(|item| item.map(|(chunk, _)| chunk));
            let mut reader = ChunkReader::new(Box::new(start.into_iter().chain(chunks)));
            reader.line_number = lines;
            let parser = Parser::Fastx(FastxParser::new(reader, most_bases));
            rest =
                Some(parse_in_turn(parser, count, name.clone(), chunk_bytes, Arc::clone(&monitor), Arc::clone(&empty)));
        }
        rest.as_mut().and_then(Iterator::next).transpose()
    }))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Device, check_property, input_in_chunks, machine};

    type Fields = Vec<[Vec<u8>; 3]>;

    impl Collector for Fields {
        fn add(&mut self, read: &mut RawRead) -> Result<()> {
            self.push([read.name.clone(), read.letters.clone(), read.qualities.clone()]);
            Ok(())
        }
    }

    /// The records or the error, and the number of collectors.
    fn parse(text: &[u8], chunk_bytes: usize) -> (Result<Fields, String>, usize) {
        let stream = collect_reads(input_in_chunks(text, chunk_bytes), 100, &machine(&Device::Cpu), |_| Vec::new());
        let all: Result<Vec<_>> = stream.unwrap().collect();
        let count = all.as_ref().map_or(0, Vec::len);
        (all.map(|all| all.concat()).map_err(|error| format!("{error:#}")), count)
    }

    #[test]
    fn cuts_change_neither_the_records_nor_the_errors() {
        // Wrapped qualities full of '@' and '+' look like records.
        let base = (prop::sample::select(&b"ACGT"[..]), prop::sample::select(&b"@+I"[..]));
        let reads = prop::collection::vec(prop::collection::vec(base, 1..31), 30);
        let layout = (
            prop::sample::select(&[100, 100, 7][..]),
            prop::sample::select(&["\n", "\r\n"][..]),
            prop::bool::weighted(0.8),
        );
        let damage = prop::option::of((any::<prop::sample::Index>(), prop::sample::select(&b"\n@+>\0"[..])));
        let [cut, refused] = [const { Cell::new(0) }; 2];
        check_property(
            200,
            (reads, layout, damage, 100..250usize),
            |(reads, (width, end, is_fastq), damage, chunk)| {
                let wrap = |text: &[u8]| text.chunks(width).flat_map(|line| [line, end.as_bytes()].concat()).collect();
                let mut text = Vec::new();
                let mut written = Fields::new();
                for (number, read) in reads.into_iter().enumerate() {
                    let (bases, qualities): (Vec<u8>, Vec<u8>) = read.into_iter().unzip();
                    text.extend(match is_fastq {
                        false => [format!(">r{number}{end}").into_bytes(), wrap(&bases)].concat(),
                        true => [
                            format!("@r{number}{end}").into_bytes(),
                            wrap(&bases),
                            format!("+{end}").into(),
                            wrap(&qualities),
                        ]
                        .concat(),
                    });
                    written.push([format!("r{number}").into(), bases, if is_fastq { qualities } else { Vec::new() }]);
                }
                if let Some((place, byte)) = damage {
                    *place.get_mut(&mut text) = byte;
                }
                // A chunk of one byte has no cut.
                let (expected, _) = parse(&text, 1);
                let (found, count) = parse(&text, chunk);
                assert_eq!(found, expected, "{}", text.escape_ascii());
                assert!(damage.is_some() || found == Ok(written));
                cut.update(|cut| cut + usize::from(count > 3));
                refused.update(|refused| refused + usize::from(expected.is_err()));
            },
        );
        assert!(cut.get() > 50 && refused.get() > 30, "{cut:?} {refused:?}");
    }
}

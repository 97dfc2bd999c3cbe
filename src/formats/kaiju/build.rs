//! The `kaiju` and `kaiju-bwt` formats: their files, their memory and their sort.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::coded_bwt::CodedBwtWriter;
use super::from_bwt::FmiFromBwt;
use super::layout::{KaijuHeader, SampleShape};
use super::proteins::{ProteinReader, Proteins, ResidueEncoder};
use crate::formats::feeding::{BlockQueue, BlockWriter, SideJob};
use crate::formats::format::{DatabaseBuild, DatabaseFormat, DatabaseSize, FormatDescription, IndexFormat};
use crate::formats::sequence_starts::SequenceStarts;
use crate::formats::settings::IndexSettings;
use crate::machine::Machine;
use crate::seq::database::{DatabaseText, read_database};
use crate::sufsort::{self, Block, ProteinSet};
use crate::support::bit_length;
use crate::support::digest::Digest;
use crate::support::figures::{Count, Stage};
use crate::support::paths::Place;
use crate::support::staging::{StagedFile, Staging};

/// The samples that one core takes at a time.
const PIECE_SAMPLES: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
pub enum Kaiju {
    /// The file that the classifier reads.
    Fmi,
    /// The two files from which kaiju-mkfmi makes it.
    Bwt,
}

impl IndexFormat for Kaiju {
    fn description(&self) -> &'static FormatDescription {
        match self {
            Kaiju::Fmi => &FormatDescription {
                name: "kaiju",
                summary: "Kaiju's index of proteins: the .fmi file",
                readers: "Kaiju",
            },
            Kaiju::Bwt => &FormatDescription {
                name: "kaiju-bwt",
                summary: "The .bwt and the .sa file of kaiju-mkbwt, which Kaiju itself does not need",
                readers: "kaiju-mkfmi",
            },
        }
    }

    fn names(&self) -> Vec<String> {
        match self {
            Kaiju::Fmi => vec!["fmi".into()],
            Kaiju::Bwt => vec!["bwt".into(), "sa".into()],
        }
    }

    /// bwa has a .bwt file too, so the contents decide.
    fn is_on(&self, place: &Place) -> bool {
        match self {
            Kaiju::Fmi => place.file("fmi").exists(),
            Kaiju::Bwt => KaijuHeader::of_bwt(&place.file("bwt")).is_some(),
        }
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        Some(Digest::of(format!("{:?} {:?}", settings.quirks, settings.kaiju).as_bytes()).fingerprint())
    }
}

impl DatabaseFormat for Kaiju {
    fn size(&self, place: &Place) -> Option<DatabaseSize> {
        let KaijuHeader { rows, sequences, .. } = KaijuHeader::of_file(&place.file(&self.names()[0]))?;
        Some(DatabaseSize { letters: rows - sequences, sequences })
    }

    fn read(&self, settings: &IndexSettings, machine: &Arc<Machine>) -> Result<Box<dyn DatabaseBuild>> {
        let monitor = &machine.monitor;
        let own = &settings.kaiju;
        if own.is_from_bwt {
            return Ok(Box::new(monitor.time(Stage::CheckFiles, || FmiFromBwt::open(&settings.sources, machine))?));
        }
        let mut reader = ProteinReader::new(&own.alphabet, settings.quirks, machine.host.chunk_bytes())?;
        let encoder = ResidueEncoder::new(&own.alphabet);
        let read =
            monitor.time(Stage::ReadReference, || read_database(&settings.sources, machine, encoder, &mut reader))?;
        let sequences = read.counts.sequences;
        let rows = read.counts.letters + sequences;
        let interval = 1 << own.exponent;
        // A writer holds one block as bytes, and its samples as they are stored.
        let block_rows = Block::most_rows(interval).min(rows);
        let reserved = reader.bytes_for(read.counts)
            + (ProteinSet::ORDER_BYTES_PER_STRING + size_of::<u32>() as u64) * sequences
            + SequenceStarts::bytes_for(sequences)
            + BlockQueue::least_bytes(rows, 8, interval)
            + CodedBwtWriter::bytes_for(block_rows)
            + block_rows / interval * 8;
        sufsort::require_protein_memory(machine, rows, reserved)?;
        ensure!(read.is_whole, machine.host.refusal(reserved));
        let proteins = reader.finish(monitor)?;
        monitor.say(format_args!("read {} residues in {sequences} sequences", read.counts.letters));
        monitor.add(Count::Strings, sequences);
        monitor.add(Count::Symbols, rows);
        let longest = proteins.starts.par_windows(2).map(|ends| ends[1] - ends[0] - 1).max().unwrap_or(0);
        let shape = SampleShape { rows, sequences, exponent: own.exponent, offset_bits: bit_length(longest) };
        ensure!(
            shape.sample_bytes() <= 8,
            "Kaiju's samples cannot hold {sequences} sequences with one of {longest} residues; split the longest"
        );
        let header = KaijuHeader { rows, sequences, letters: own.alphabet.letters() };
        Ok(Box::new(KaijuBuild { format: *self, proteins, header, shape, source: read.source, reserved }))
    }
}

struct KaijuBuild {
    format: Kaiju,
    proteins: Proteins,
    header: KaijuHeader,
    shape: SampleShape,
    source: Digest,
    reserved: u64,
}

/// The order of the whole sequences.
struct SequenceRanks {
    by_rank: Vec<u32>,
    ranks: Vec<u32>,
}

/// Appends the codes of a block's rows.
fn append_codes(block: &Block, codes: &mut Vec<u8>) -> Result<()> {
    let end = codes.len() + block.rows as usize;
    codes.reserve_exact(size_of_val(&block.symbols[..]));
    codes.extend(block.symbols.iter().flat_map(|word| word.to_be_bytes()));
    codes.truncate(end);
    Ok(())
}

impl KaijuBuild {
    fn stored_samples(&self) -> u64 {
        match self.format {
            Kaiju::Fmi => self.shape.stated_samples(),
            Kaiju::Bwt => self.shape.samples_before(self.shape.rows),
        }
    }

    /// The bytes of the suffix array's header and lists.
    fn list_bytes(&self) -> u64 {
        SampleShape::HEADER_BYTES as u64 + self.shape.list_bytes(self.proteins.names.text_bytes())
    }

    fn suffix_array_bytes(&self) -> u64 {
        self.list_bytes() + self.stored_samples() * self.shape.sample_bytes()
    }

    fn rank_sequences(&self) -> SequenceRanks {
        let by_rank = self.proteins.set.order_of_strings(&self.proteins.starts[..self.shape.sequences as usize]);
        let mut ranks = vec![0; by_rank.len()];
        by_rank.iter().zip(0..).for_each(|(&sequence, rank)| ranks[sequence as usize] = rank);
        SequenceRanks { by_rank, ranks }
    }

    fn write_lists(&self, by_rank: &[u32], file: &mut dyn Write) -> io::Result<()> {
        let Proteins { names, starts, .. } = &self.proteins;
        file.write_all(&self.shape.encode())?;
        for name in by_rank.iter().map(|&sequence| names.get(sequence)) {
            file.write_all(&[name.len() as u8])?;
            file.write_all(name)?;
        }
        by_rank.chunks(1 << 16).try_for_each(|numbers| file.write_all(bytemuck::cast_slice(numbers)))?;
        let length = |sequence: usize| starts[sequence + 1] - starts[sequence] - 1;
        by_rank.iter().try_for_each(|&sequence| file.write_all(&length(sequence as usize).to_le_bytes()))
    }

    /// Writes a block's samples into the list of them, which starts at `offset`.
    fn write_samples(
        &self,
        block: &Block,
        (starts, ranks): (&SequenceStarts, &[u32]),
        (file, offset): (&StagedFile, u64),
    ) -> Result<()> {
        let shape = &self.shape;
        let [first, end] = [block.first_row, block.first_row + block.rows].map(|row| shape.samples_before(row));
        let positions = &block.samples[block.samples.len() - (end - first) as usize..];
        let positions = &positions[..end.min(self.stored_samples()).saturating_sub(first) as usize];
        let width = shape.sample_bytes() as usize;
        let mut bytes = vec![0; positions.len() * width];
        let pieces = positions.par_chunks(PIECE_SAMPLES).zip(bytes.par_chunks_mut(PIECE_SAMPLES * width));
        pieces.for_each(|(positions, bytes)| {
            let mut slots = bytes.chunks_exact_mut(width);
            starts.locate(positions.iter().copied(), ranks, |sequence, offset| {
                let sample = u64::from(ranks[sequence]) << shape.offset_bits | offset;
                slots.next().expect("each has one").copy_from_slice(&sample.to_be_bytes()[8 - width..]);
            });
        });
        if bytes.is_empty() { Ok(()) } else { file.write_at(offset + first * width as u64, &bytes) }
    }

    /// Writes the header of the file that has the BWT, and returns the writer of the rest.
    fn bwt_writer<'a>(&self, files: &'a Staging) -> Result<BlockWriter<'a>> {
        let file = files.file(&self.format.names()[0]);
        let start = self.header.bytes();
        file.write_at(0, &self.header.encode())?;
        if self.format == Kaiju::Fmi {
            let mut coded = CodedBwtWriter::new(file, start + self.suffix_array_bytes(), &self.proteins.counts)?;
            return Ok(Box::new(move |block| coded.push(|codes| append_codes(block, codes))));
        }
        let mut codes = Vec::new();
        Ok(Box::new(move |block| {
            codes.clear();
            append_codes(block, &mut codes)?;
            file.write_at(start + block.first_row, &codes)
        }))
    }
}

impl DatabaseBuild for KaijuBuild {
    fn source(&self) -> Digest {
        self.source
    }

    fn claim(&self, files: &mut Staging) -> Result<()> {
        let KaijuHeader { rows, letters, .. } = &self.header;
        if self.format == Kaiju::Bwt {
            files.claim("bwt", self.header.bytes() + rows)?;
            return files.claim("sa", self.suffix_array_bytes()).map(drop);
        }
        let coded = CodedBwtWriter::stored_bytes(*rows, letters.len() as u64);
        files.claim("fmi", self.header.bytes() + self.suffix_array_bytes() + coded).map(drop)
    }

    fn write(self: Box<Self>, machine: &Machine, files: &Staging) -> Result<()> {
        let shape = &self.shape;
        let (file, lists_at) = match self.format {
            Kaiju::Fmi => (files.file("fmi"), self.header.bytes()),
            Kaiju::Bwt => (files.file("sa"), 0),
        };
        let samples_at = lists_at + self.list_bytes();
        // Where the header states a sample too many, no row leads to it, and it is zero.
        let true_samples = shape.samples_before(shape.rows);
        if self.stored_samples() > true_samples {
            file.write_at(samples_at + true_samples * shape.sample_bytes(), &vec![0; shape.sample_bytes() as usize])?;
        }
        let starts = SequenceStarts::new(&self.proteins.starts);
        // The sequences are ranked while the first rows are sorted.
        let ranked = LazyLock::new(|| machine.monitor.time(Stage::MakeText, || self.rank_sequences()));
        let writers: Vec<BlockWriter> = vec![
            self.bwt_writer(files)?,
            Box::new(|block| self.write_samples(block, (&starts, &ranked.ranks), (file, samples_at))),
        ];
        let jobs: Vec<SideJob> =
            vec![Box::new(|| file.write_from(lists_at, |file| self.write_lists(&ranked.by_rank, file)))];
        let queue = BlockQueue::new(machine, self.reserved, 8, shape.interval());
        let reserved = self.reserved + queue.further_bytes;
        queue.feed(writers, jobs, &mut |sink| {
            sufsort::sort_proteins(machine, &self.proteins.set, shape.interval(), reserved, sink)
        })
    }
}

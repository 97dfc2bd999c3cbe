//! The `centrifuger` format: its four files, its memory and its sort.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::bits::le_words;
use super::genomes::{BaseEncoder, GenomeReader, Genomes};
use super::index_file::{HeldSamples, HeldSymbols, IndexShape, SortedGenomes, lookup_table};
use super::taxa::Taxa;
use crate::formats::feeding::{BlockQueue, BlockWriter, SideJob};
use crate::formats::format::{DatabaseBuild, DatabaseFormat, DatabaseSize, FormatDescription, IndexFormat};
use crate::formats::sequence_starts::SequenceStarts;
use crate::formats::settings::IndexSettings;
use crate::machine::Machine;
use crate::seq::database::{DatabaseText, read_database};
use crate::sufsort::{self, Block, Rows};
use crate::support::digest::Digest;
use crate::support::figures::{Count, Stage};
use crate::support::hold::Hold;
use crate::support::paths::Place;
use crate::support::staging::Staging;

const VERSION: &str = "1.1.3-r347";
const INDEX: &str = "1.cfr";
const TAXA: &str = "2.cfr";
const LENGTHS: &str = "3.cfr";
const NOTES: &str = "4.cfr";

pub struct Centrifuger;

impl IndexFormat for Centrifuger {
    fn description(&self) -> &'static FormatDescription {
        &FormatDescription {
            name: "centrifuger",
            summary: "Centrifuger's index of genomes; needs --taxonomy-tree, --name-table and their taxa",
            readers: "Centrifuger",
        }
    }

    fn names(&self) -> Vec<String> {
        [INDEX, TAXA, LENGTHS, NOTES].map(Into::into).into()
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        let own = &settings.centrifuger;
        let digests: Vec<Digest> = own.files().map(|path| Digest::of_file(path)).collect::<Option<_>>()?;
        // Without a table, the names of the files are those of the sequences.
        let named = own.conversion_table.is_none().then_some(&settings.sources);
        Some(Digest::of(format!("{:?} {own:?} {digests:?} {named:?}", settings.quirks).as_bytes()).fingerprint())
    }
}

impl DatabaseFormat for Centrifuger {
    fn size(&self, place: &Place) -> Option<DatabaseSize> {
        let mut length = [0; 8];
        File::open(place.file(INDEX)).and_then(|mut file| file.read_exact(&mut length)).ok()?;
        let sequences = place.file(LENGTHS).metadata().ok()?.len() / LENGTH_BYTES;
        Some(DatabaseSize { letters: u64::from_le_bytes(length), sequences })
    }

    fn read(&self, settings: &IndexSettings, machine: &Arc<Machine>) -> Result<Box<dyn DatabaseBuild>> {
        let monitor = &machine.monitor;
        let own = &settings.centrifuger;
        let taxa = monitor.time(Stage::ReadAnnotations, || Taxa::read(settings, machine))?;
        let mut reader = GenomeReader::new(taxa, settings)?;
        let encoder = BaseEncoder(settings.quirks);
        let read =
            monitor.time(Stage::ReadReference, || read_database(&settings.sources, machine, encoder, &mut reader))?;
        if read.is_whole {
            reader.conclude(monitor)?;
        }
        let counts = read.counts;
        let reading_bytes = reader.bytes_for(counts);
        let GenomeReader { mut genomes, mut taxa, .. } = reader;
        let shape = IndexShape::new(counts.letters, counts.sequences, counts.sequences, own);
        let reserved = reading_bytes
            + shape.working_bytes()
            + LENGTH_BYTES * counts.sequences
            + BlockQueue::least_bytes(shape.length, 2, shape.interval);
        let joining = if own.joins_by_taxon { Genomes::joining_bytes(counts) } else { 0 };
        sufsort::require_marked_memory(machine, shape.length, shape.stretches, reserved.max(reading_bytes + joining))?;
        ensure!(read.is_whole, machine.host.refusal(reserved));
        if own.joins_by_taxon {
            genomes = monitor.time(Stage::MakeText, || genomes.joined_by_taxon(&taxa))?;
            taxa.use_as_sequences()?;
        }
        monitor.say(format_args!("read {} bases in {} sequences", counts.letters, counts.sequences));
        monitor.add(Count::Bases, counts.letters);
        monitor.add(Count::Contigs, counts.sequences);
        let highest_number = genomes.numbers.iter().max().copied().unwrap_or(0);
        Ok(Box::new(CentrifugerBuild {
            shape: IndexShape::new(shape.length, genomes.numbers.len() as u64, highest_number.into(), own),
            lengths: lengths_of(&genomes),
            genomes,
            taxa,
            source: read.source,
            reserved,
            temporary_folder: settings.temporary_folder.clone(),
        }))
    }
}

const LENGTH_BYTES: u64 = size_of::<[u64; 2]>() as u64;

/// The number and the length of each sequence that has bases, by rising number.
fn lengths_of(genomes: &Genomes) -> Vec<[u64; 2]> {
    let stretches = genomes.numbers.iter().zip(genomes.starts.windows(2));
    let mut lengths: Vec<[u64; 2]> = stretches.map(|(&number, ends)| [number.into(), ends[1] - ends[0]]).collect();
    lengths.sort_unstable();
    lengths.dedup_by(|later, first| {
        first[1] += if later[0] == first[0] { later[1] } else { 0 };
        later[0] == first[0]
    });
    lengths
}

/// The local time, as C's `%c` spells it.
fn date() -> Vec<u8> {
    let mut text = [0u8; 128];
    // SAFETY: all zeros is a valid `tm`, each pointer is to a local or a literal, and `strftime` keeps to the size given.
    let length = unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut local);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%c".as_ptr(), &local)
    };
    text[..length].into()
}

struct CentrifugerBuild {
    genomes: Genomes,
    taxa: Taxa,
    lengths: Vec<[u64; 2]>,
    shape: IndexShape,
    source: Digest,
    /// The host memory in use during the sort, but for the rows that are held.
    reserved: u64,
    temporary_folder: std::path::PathBuf,
}

impl CentrifugerBuild {
    fn write_lengths(&self, file: &mut dyn Write) -> io::Result<()> {
        self.lengths.chunks(1 << 16).try_for_each(|lengths| file.write_all(&le_words(lengths.as_flattened())))
    }

    /// The memory for held rows: what the sorter leaves. One that is quicker with more keeps half of what is spare.
    fn holding_bytes(&self, machine: &Machine, reserved: u64) -> Result<u64> {
        let IndexShape { length, stretches, interval, .. } = self.shape;
        let spare = machine.host.room().saturating_sub(reserved);
        let sorting = sufsort::settled_host_bytes(machine, length, stretches, interval, reserved)?;
        let left = spare.saturating_sub(sorting.unwrap_or(spare / 2));
        let wanted = self.shape.held_bytes().min(left);
        let leaves_enough = sufsort::require_marked_memory(machine, length, stretches, reserved + wanted).is_ok();
        Ok(if leaves_enough { wanted } else { 0 })
    }

    fn sort(&self, machine: &Machine, files: &Staging) -> Result<SortedGenomes> {
        let CentrifugerBuild { genomes, shape, .. } = self;
        let queue = BlockQueue::new(machine, self.reserved, 2, shape.interval);
        let reserved = self.reserved + queue.further_bytes;
        let holding = self.holding_bytes(machine, reserved)?;
        let hold = Hold::new(shape.held_bytes(), holding, &self.temporary_folder)?;
        let starts = SequenceStarts::new(&genomes.starts);
        let marks: Vec<u64> =
            genomes.starts[1..genomes.numbers.len()].iter().map(|start| start - shape.margin()).collect();
        // The index has no row for the empty suffix. That gets the row before a sampled one, and is dropped.
        let first_row = shape.interval;
        let rows = Rows { first: first_row - 1, ..Rows::ALL };

        let mut symbols = HeldSymbols::new(shape);
        let mut samples = HeldSamples::new(shape);
        let mut table = Vec::new();
        let writers: Vec<BlockWriter> = vec![
            Box::new(|block| symbols.push(block, first_row, &genomes.text, &hold)),
            Box::new(|block| samples.push(block, first_row, (shape, genomes, &starts), &hold)),
        ];
        let jobs: Vec<SideJob> = vec![
            Box::new(|| {
                table = machine.monitor.time(Stage::LookupTable, || lookup_table(&genomes.text, shape.lookup_bases));
                Ok(())
            }),
            Box::new(|| files.file(TAXA).write_from(0, |file| self.taxa.write(file))),
            Box::new(|| files.file(LENGTHS).write_from(0, |file| self.write_lengths(file))),
        ];
        queue.feed(writers, jobs, &mut |feed| {
            let sink = &mut |block: Block| if block.first_row < first_row { Ok(()) } else { feed(block) };
            sufsort::sort_marked(machine, &genomes.text, &marks, rows.clone(), shape.interval, reserved + holding, sink)
        })?;
        machine.monitor.add(Count::Spills, symbols.is_spilled().into());
        Ok(SortedGenomes { symbols, samples, table })
    }
}

impl DatabaseBuild for CentrifugerBuild {
    fn source(&self) -> Digest {
        self.source
    }

    fn claim(&self, files: &mut Staging) -> Result<()> {
        files.claim_about(INDEX, self.shape.most_stored_bytes())?;
        files.claim(TAXA, self.taxa.stored_bytes())?;
        files.claim(LENGTHS, LENGTH_BYTES * self.lengths.len() as u64)?;
        let interval = self.shape.interval;
        let notes = format!("version\t{VERSION}\nSA_sample_rate\t{interval}\nsequence_type\tnucleotide\nbuild_date\t");
        files.write(NOTES, &[notes.into_bytes(), date()].concat())
    }

    fn write(self: Box<Self>, machine: &Machine, files: &Staging) -> Result<()> {
        let sorted = self.sort(machine, files)?;
        machine.monitor.time(Stage::Compress, || sorted.write(self.genomes, &self.shape, files.file(INDEX)))
    }
}

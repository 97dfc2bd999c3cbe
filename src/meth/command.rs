//! `mem`'s stages, with the conversion before them and the editing after.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};

use super::conversion::ReadConverter;
use super::editor::MethEditor;
use super::options::{BisulfiteStrand, MethOptions};
use super::reference::{check_conversions, converted_prefix, unconverted_contigs};
use crate::fm::genome::Genome;
use crate::fm::load::PlannedIndex;
use crate::machine::Machine;
use crate::mem::LoadedMem;
use crate::mem::options::MemOptions;
use crate::records::block::{BlockFormat, RecordBlock};
use crate::records::{self, CramReference, RecordOptions, Sink};
use crate::run::lanes::LaneInput;
use crate::run::{AlignerStages, cram_reference};
use crate::seq::contigs::Contigs;
use crate::seq::local_reference::ReferenceLoader;
use crate::seq::reads::ReadOptions;
use crate::support::declined::declined;
use crate::support::paths::with_suffix;
use crate::support::pipeline::{TryIter, ahead};

pub struct MethAligner {
    pub mem: MemOptions,
    pub options: MethOptions,
    /// The FASTA file, or the prefix that the index was given in its place.
    pub reference: PathBuf,
}

pub struct LoadedMeth {
    mem: LoadedMem,
    contigs: Arc<Contigs>,
    failed_reads: Arc<AtomicU64>,
}

impl AlignerStages for MethAligner {
    type Reads = <MemOptions as AlignerStages>::Reads;
    type Loaded = LoadedMeth;

    fn plan(&self, machine: &Arc<Machine>, reference: &Path) -> Result<Arc<PlannedIndex>> {
        let prefix = converted_prefix(reference);
        ensure!(
            with_suffix(&prefix, "pac").exists(),
            "there is no index at {}; run `bwtsw-gpu build --format bwa-meth {}`",
            prefix.display(),
            reference.display()
        );
        if self.options.stands_for_script && !with_suffix(&prefix, "sa").exists() {
            return Err(declined(anyhow!(
                "{} is indexed for bwa-mem2 alone, whose records are not bwa's; run `bwameth.py index`",
                prefix.display()
            )));
        }
        self.mem.plan(machine, &prefix)
    }

    fn least_batch_bytes(&self) -> u64 {
        self.mem.least_batch_bytes()
    }

    fn read_options(&self) -> ReadOptions {
        let mut reading = ReadOptions { is_bisulfite: true, ..self.mem.read_options() };
        reading.tags.written.extend([*b"YC", *b"YD"]);
        reading
    }

    fn input_reference(&self, index: &Arc<PlannedIndex>, given: Option<&Path>) -> Result<ReferenceLoader> {
        if given.is_some() {
            return cram_reference::input_reference(index, given);
        }
        let fasta = Some(&*self.reference).filter(|path| path.is_file());
        Ok(cram_reference::given_reference(&index.machine, cram_reference::INPUT_FLAG, fasta))
    }

    fn cram_reference(&self, index: &PlannedIndex, given: Option<&Path>) -> Result<CramReference> {
        let path = given.unwrap_or(&self.reference);
        cram_reference::of_checked_fasta(&index.machine, path, &|fasta| {
            check_conversions(&index.files, fasta).with_context(|| cram_reference::not_the_source(path, &index.files))
        })
    }

    fn start_reading(&self, machine: &Machine, mut input: LaneInput, reading: ReadOptions) -> Result<Self::Reads> {
        let mut converter = ReadConverter::new(&mut input, &self.options, &machine.monitor)?;
        let (chunks, chunk_bases) = self.mem.start_reading(machine, input, reading)?;
        let converted = chunks.map(move |chunk| {
            let mut chunk = chunk?;
            converter.convert(&mut chunk);
            Ok(chunk)
        });
        Ok((ahead(converted, 0), chunk_bases))
    }

    fn load(&self, index: &Arc<PlannedIndex>, records: RecordOptions, format: BlockFormat) -> Result<LoadedMeth> {
        let contigs = unconverted_contigs(&index.files.annotations()?, &index.files.prefix)?.into();
        Ok(LoadedMeth { mem: self.mem.load(index, records, format)?, contigs, failed_reads: Arc::default() })
    }

    fn genome(loaded: &LoadedMeth) -> &Genome {
        MemOptions::genome(&loaded.mem)
    }

    fn records(&self, loaded: &LoadedMeth, reads: Self::Reads, records: RecordOptions) -> TryIter<RecordBlock> {
        let (options, contigs, failed_reads) =
            (self.options, Arc::clone(&loaded.contigs), Arc::clone(&loaded.failed_reads));
        loaded.mem.blocks(reads, records, move |aligned| {
            let mut editor =
                MethEditor::new(&options, aligned.record_options(), aligned.chunk, aligned.block_writer(&contigs));
            aligned.print(&mut editor)?;
            let (block, failed) = editor.finish()?;
            failed_reads.fetch_add(failed, Relaxed);
            Ok(block)
        })
    }

    fn write(loaded: &LoadedMeth, sink: Sink, options: &RecordOptions, blocks: TryIter<RecordBlock>) -> Result<()> {
        let genome = Self::genome(loaded);
        let is_alternate =
            |name: &[u8]| genome.annotations.alternates.contains(&[BisulfiteStrand::Top.letter(), name].concat());
        let header =
            records::header_text(&loaded.contigs, &is_alternate, options, &genome.locator.index.machine.monitor)?;
        sink.write(header, &loaded.contigs, blocks, &|| genome.files().ensure_unchanged())
    }

    fn summarise(&self, loaded: &LoadedMeth, has_pairs: bool) {
        self.mem.summarise(&loaded.mem, has_pairs);
        let monitor = &Self::genome(loaded).locator.index.machine.monitor;
        monitor.say(format_args!("{} reads are flagged as failing QC", loaded.failed_reads.load(Relaxed)));
    }
}

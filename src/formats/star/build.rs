//! The files of STAR's genome folder, and its one sort.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use super::genome::PaddedGenome;
use super::gtf::read_as_star_does;
use super::junctions::{self, Intron, Origin};
use super::lookup::{self, LookupWriter};
use super::packed;
use super::parameters::{self, TableSizes};
use super::strings::{self, GenomeStrings};
use super::suffix_array::{self, SuffixWriter};
use super::transcripts::{self, Transcripts, intron_file};
use crate::formats::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, ReferenceFormat, SortText, SortWork, TextKind, TextPlan,
};
use crate::formats::settings::{IndexSettings, Quirks};
use crate::machine::Machine;
use crate::seq::annotation::{Annotation, Exon, IntronTable, read_annotation};
use crate::seq::contigs::Contigs;
use crate::seq::lines::LineParser;
use crate::seq::reference::Reference;
use crate::sufsort::{Block, Rows};
use crate::support::declined::declined;
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::paths::{Place, with_suffix};
use crate::support::quote;
use crate::support::staging::Staging;

const PARAMETERS: &str = "genomeParameters.txt";
const CONTIG_FILES: [&str; 4] = ["chrName.txt", "chrLength.txt", "chrNameLength.txt", "chrStart.txt"];
const GTF_FILES: [&str; 5] =
    ["geneInfo.tab", "exonGeTrInfo.tab", "transcriptInfo.tab", "exonInfo.tab", "sjdbList.fromGTF.out.tab"];
const JUNCTION_FILES: [&str; 2] = ["sjdbInfo.txt", "sjdbList.out.tab"];

pub struct Star;

impl IndexFormat for Star {
    fn description(&self) -> &'static FormatDescription {
        &FormatDescription {
            name: "star",
            summary: "For STAR 2.7.4a and later; -p names a folder [default: REFERENCE.star]",
            readers: "STAR",
        }
    }

    fn names(&self) -> Vec<String> {
        let names = [&[PARAMETERS, "Genome", "SA", "SAindex"][..], &CONTIG_FILES, &GTF_FILES, &JUNCTION_FILES];
        names.concat().into_iter().map(Into::into).collect()
    }

    fn place(&self, prefix: Option<&Path>, reference: &Path) -> Place {
        Place::Folder(prefix.map_or_else(|| with_suffix(reference, "star"), Into::into))
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        let digests: Vec<Digest> =
            settings.star.annotation_files().map(|path| Digest::of_file(path)).collect::<Option<_>>()?;
        let digest = Digest::of(format!("{:?} {:?} {digests:?}", settings.quirks, settings.star).as_bytes());
        Some(digest.fingerprint())
    }

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        std::fs::read_to_string(place.file("chrLength.txt")).ok()?.lines().map(|line| line.parse().ok()).collect()
    }
}

impl ReferenceFormat for Star {
    fn begin(&self, settings: &IndexSettings, machine: &Machine) -> Result<Box<dyn FormatBuild>> {
        let star = &settings.star;
        let overhang = parameters::overhang(star)?;
        let read = if settings.quirks == Quirks::Kept { read_as_star_does } else { read_annotation };
        let (gtf, junction_files) = machine.monitor.time(Stage::ReadAnnotations, || -> Result<(_, Vec<_>)> {
            let gtf = star.gtf.as_ref().map(|path| read(path, &star.tags, machine)).transpose()?;
            Ok((gtf, star.junction_files.iter().map(|path| IntronTable::read(path, machine)).collect::<Result<_>>()?))
        })?;
        let listed: usize = junction_files.iter().map(|table| table.introns.len()).sum();
        if let Some(table) = junction_files.first().filter(|_| settings.quirks == Quirks::Mended && gtf.is_none()) {
            ensure!(listed > 0, "{}: there is no intron; give a file that has some, or leave the flag out", table.name);
        }
        // A small annotation is left to the check before the sort, which can name the budget of the whole build.
        let bytes = annotation_bytes(gtf.as_ref(), &junction_files);
        if bytes > machine.host.chunk_bytes() as u64 {
            machine.host.require(bytes)?;
        }
        let introns = |gtf| Transcripts::new(gtf, |exon| Some(u64::from(exon.contig) << 32)).introns().len();
        Ok(Box::new(StarBuild {
            most_junctions: (gtf.iter().map(introns).sum::<usize>() + listed) as u64,
            settings: settings.clone(),
            overhang,
            gtf,
            junction_files,
            genome: PaddedGenome::default(),
            strings: GenomeStrings::default(),
            strand_bit: 0,
        }))
    }
}

struct StarBuild {
    settings: IndexSettings,
    overhang: u64,
    gtf: Option<Annotation>,
    junction_files: Vec<IntronTable>,
    /// The introns of all annotations, before those outside the reference and the repeats are dropped.
    most_junctions: u64,
    genome: PaddedGenome,
    strings: GenomeStrings,
    strand_bit: u32,
}

/// The memory of the annotations, with the transcripts that are made of them, whose names are copies.
fn annotation_bytes(gtf: Option<&Annotation>, tables: &[IntronTable]) -> u64 {
    let of_gtf =
        |gtf: &Annotation| gtf.bytes() + gtf.names.bytes() + gtf.exons.len() as u64 * transcripts::BYTES_PER_EXON;
    gtf.map_or(0, of_gtf) + tables.iter().map(LineParser::bytes).sum::<u64>()
}

fn write_all<const N: usize>(names: [&str; N], texts: [Vec<u8>; N], files: &mut Staging) -> Result<()> {
    names.iter().zip(texts).try_for_each(|(name, text)| files.write(name, &text))
}

impl StarBuild {
    fn stage_contigs(&self, contigs: &Contigs, files: &mut Staging) -> Result<()> {
        let [mut names, mut lengths, mut both, mut starts]: [Vec<u8>; 4] = Default::default();
        for contig in contigs.iter() {
            names.extend(contig.name().iter().chain(b"\n"));
            writeln!(lengths, "{}", contig.length)?;
            both.extend_from_slice(contig.name());
            writeln!(both, "\t{}", contig.length)?;
        }
        self.genome.starts.iter().try_for_each(|start| writeln!(starts, "{start}"))?;
        write_all(CONTIG_FILES, [names, lengths, both, starts], files)
    }

    /// Writes the files that describe the transcripts, and gives their introns.
    fn stage_gtf(&self, gtf: &Annotation, contigs: &Contigs, files: &mut Staging) -> Result<Vec<Intron>> {
        let Annotation { name, exons, .. } = gtf;
        let first_line = exons[0].line;
        let numbers = gtf.contigs.among(contigs);
        if self.settings.quirks == Quirks::Mended {
            gtf.check_against(contigs)?;
        }
        ensure!(
            exons.iter().any(|exon| numbers[exon.contig as usize].is_some()),
            "{name}: line {first_line}: neither {} nor any other of its contigs is in the reference, whose first is {}; give both the same names, or see --sjdbGTFchrPrefix",
            quote(gtf.contigs.text(exons[0].contig)),
            quote(contigs.get(0).name())
        );
        let contig_of = |exon: &Exon| {
            numbers[exon.contig as usize].filter(|&number| u64::from(exon.end) <= contigs.get(number).length)
        };
        let transcripts = Transcripts::new(gtf, |exon| contig_of(exon).map(|number| self.genome.starts[number]));
        ensure!(
            transcripts.exon_count() > 0,
            "{name}: line {first_line}: this exon and every other lies outside the reference; check that both are of one assembly"
        );
        if let Some(first) = exons.iter().find(|exon| contig_of(exon).is_none()) {
            files.monitor.warn(format_args!(
                "{name}: {} exons lie outside the reference and are left out, as by STAR; the first ends at {} of {}",
                exons.len() - transcripts.exon_count(),
                first.end,
                quote(gtf.contigs.text(first.contig))
            ));
        }
        let introns = transcripts.introns();
        files.monitor.say(format_args!(
            "read {} genes with {} introns from {name}",
            transcripts.gene_count(),
            introns.len()
        ));
        let [transcript_text, exon_text] = transcripts.transcript_files()?;
        let intron_text = intron_file(&introns, &self.genome, contigs)?;
        write_all(
            GTF_FILES,
            [transcripts.gene_file(), transcripts.exon_gene_file()?, transcript_text, exon_text, intron_text],
            files,
        )?;
        Ok(introns.into_iter().map(|intron| intron.0).collect())
    }

    fn stage_junctions(&mut self, reference: &Reference, files: &mut Staging) -> Result<()> {
        let contigs = &reference.contigs;
        let mut introns = self.gtf.take().map_or(Ok(Vec::new()), |gtf| self.stage_gtf(&gtf, contigs, files))?;
        for table in &self.junction_files {
            introns.extend(table.located(contigs)?.into_iter().map(|(contig, listed)| {
                let [start, end] = listed.span.map(|position| self.genome.starts[contig] + u64::from(position) - 1);
                Intron { start, end, strand: listed.strand, origin: Origin::File }
            }));
        }
        let junctions = junctions::merge(introns, &self.genome, reference);
        let most = self.settings.star.most_junctions;
        ensure!(
            junctions.len() as u64 <= most,
            "there are more junctions than the limit of {most}; pass --limitSjdbInsertNsj {}",
            junctions.len()
        );
        self.genome.junction_codes = junctions::codes(&junctions, self.overhang, &self.genome, reference);
        write_all(JUNCTION_FILES, junctions::files(&junctions, self.overhang, &self.genome, contigs)?, files)
    }

    fn most_junction_bytes(&self) -> u64 {
        self.most_junctions * (2 * self.overhang + 1)
    }
}

impl FormatBuild for StarBuild {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        let endings = strings::ENDING * (reference.counts.contigs + self.most_junctions);
        let symbols = 2 * (reference.length + self.most_junction_bytes() + endings);
        vec![TextPlan {
            name: "STAR's strings",
            alphabet: TextKind::StringSet,
            symbols,
            is_in_reference: false,
            interval: 1,
        }]
    }

    fn bytes(&self, reference: &Reference) -> u64 {
        let counts = &reference.counts;
        annotation_bytes(self.gtf.as_ref(), &self.junction_files)
            + 3 * counts.title_bytes
            + (counts.contigs + self.most_junctions) * 2 * strings::BYTES_EACH
            + self.most_junctions * junctions::BYTES_EACH
            + self.most_junction_bytes()
            + packed::BUFFER_BYTES
            + lookup::writer_bytes(TableSizes::chosen(&self.settings, reference).lookup_bases)
            + Block::most_bytes(4, 2 * reference.length, 0, 1)
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        if self.settings.quirks == Quirks::Kept && reference.has_blanks {
            return Err(declined(anyhow!(
                "the reference has blanks in its sequence lines, which STAR takes for bases; remove them, or use `bwtsw-gpu build --format star`"
            )));
        }
        if self.settings.quirks == Quirks::Kept {
            reference.warn_of_uracil(files.monitor);
        }
        let tables = TableSizes::chosen(&self.settings, reference);
        tables.warn_if_too_large(&self.settings.star, reference, files.monitor);
        self.genome = PaddedGenome::new(reference, tables.bin_bits, self.settings.quirks);
        self.stage_contigs(&reference.contigs, files)?;
        if self.overhang > 0 {
            let monitor = files.monitor;
            monitor.time(Stage::ReadAnnotations, || self.stage_junctions(reference, files))?;
        }
        let star = &self.settings.star;
        self.strings = GenomeStrings::new(&self.genome, reference, star.sparsity);
        ensure!(self.strings.rows[0] > 0, "the reference has no A, C, G or T to index; check the file");
        self.strand_bit = parameters::strand_bit(star, self.genome.padded());
        let sizes = [self.genome.len(), suffix_array::file_bytes(&self.strings, self.strand_bit)];
        files.write(
            PARAMETERS,
            parameters::text(&self.settings, tables, self.overhang, self.strand_bit, sizes).as_bytes(),
        )?;
        files.claim("Genome", sizes[0])?;
        files.claim("SA", sizes[1])?;
        files.claim("SAindex", lookup::file_bytes(tables.lookup_bases, self.strand_bit)).map(drop)
    }

    fn make(&self, _: &str, reference: &mut Reference) -> Result<SortText> {
        Ok(SortText::Set(
            self.strings.set(&self.genome, reference)?,
            Rows { first_symbols: strings::BASES, ..Rows::ALL },
        ))
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        let PreparedSort { reference, files, symbols: SortText::Set(set, _), .. } = *sort else {
            unreachable!("its text is a set")
        };
        let StarBuild { strings, strand_bit, .. } = self;
        let bases = TableSizes::chosen(&self.settings, reference).lookup_bases;
        let genome = move || files.file("Genome").write_from(0, |output| self.genome.write(reference, output));
        Ok(SortWork::default()
            .with_writer(SuffixWriter::new(files.file("SA"), strings, *strand_bit))
            .with_writer(LookupWriter::new(files.file("SAindex"), set.words(), strings, bases, *strand_bit))
            .with_job(move || files.monitor.time(Stage::WriteSymbols, genome)))
    }
}

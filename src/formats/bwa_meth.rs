//! The index of bwa-meth 0.2.9: a FASTA file with each contig converted both ways, and the `bwa` index of that.

use std::io::{self, Write};

use anyhow::Result;

use super::bisulfite::{Conversion, LineWriter, c_to_t, g_to_a};
use super::bwa::Dialect;
use super::bwa::annotations::{AMB_LINE_BYTES, ANN_RECORD_BYTES, amb_text, ann_text, contig_lengths};
use super::bwa::build::{BwaBuild, make_both_strands};
use super::bwa::pac::{pac_bytes, write_pac};
use super::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, ReferenceFormat, SortText, SortWork, TextKind, TextPlan,
};
use super::settings::{IndexSettings, MENDED_BIT};
use super::uracil::check_uracil;
use crate::machine::Machine;
use crate::seq::contigs::{Contig, Contigs, Hole, holes_in};
use crate::seq::packed::{MAX_LENGTH, TextSegment};
use crate::seq::reference::{ParseOptions, Reference};
use crate::sufsort::Rows;
use crate::support::figures::Stage;
use crate::support::paths::Place;
use crate::support::staging::Staging;

const FASTA: &str = "bwameth.c2t";
const SORTED: [&str; 2] = ["bwameth.c2t.bwt", "bwameth.c2t.sa"];
const PAC: &str = "bwameth.c2t.pac";
const ANN: &str = "bwameth.c2t.ann";
const AMB: &str = "bwameth.c2t.amb";
const LINE_BASES: u64 = 100;
/// Each contig gives two records. Each has a letter before its title, and one of the conversions.
const HALVES: [(u8, Conversion); 2] = [(b'r', Conversion::GToA), (b'f', Conversion::CToT)];

pub struct BwaMeth;

impl IndexFormat for BwaMeth {
    fn description(&self) -> &'static FormatDescription {
        &FormatDescription { name: "bwa-meth", summary: "For bwameth.py, with bwa", readers: "bwa-meth" }
    }

    fn names(&self) -> Vec<String> {
        [SORTED[0], SORTED[1], PAC, ANN, AMB, FASTA].map(Into::into).into()
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        Some(settings.sa_interval | MENDED_BIT)
    }

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        Some(contig_lengths(&place.file(ANN))?.into_iter().step_by(HALVES.len()).collect())
    }
}

impl ReferenceFormat for BwaMeth {
    fn adjust(&self, options: &mut ParseOptions) {
        options.bases = options.bases.min(MAX_LENGTH / 4);
    }

    fn begin(&self, settings: &IndexSettings, _: &Machine) -> Result<Box<dyn FormatBuild>> {
        Ok(Box::new(BwaMethBuild(BwaBuild {
            dialect: Dialect::Modern,
            interval: settings.sa_interval,
            quirks: settings.quirks,
        })))
    }
}

/// The contigs with their titles as bwa-meth writes them. bwa-meth itself gives an empty contig the next one's bases
/// and loses that name, which is not copied.
fn contigs(reference: &Reference) -> impl Iterator<Item = Contig<'_>> {
    reference.contigs.iter().map(|contig| Contig { title: contig.title.trim_ascii(), ..contig })
}

/// The contigs and the holes of the converted file, as bwa would read them. It has no bases yet.
fn converted(reference: &Reference) -> Result<Reference> {
    let mut converted = Contigs::default();
    let mut holes: Vec<Hole> = Vec::new();
    for contig in contigs(reference) {
        for (letter, _) in HALVES {
            let start = converted.bases();
            for hole in holes_in(&reference.holes, contig.offset..contig.end()) {
                let offset = start + hole.offset - contig.offset;
                let letter = hole.letter.to_ascii_uppercase();
                match holes.last_mut() {
                    Some(last) if offset > start && last.end() == offset && last.letter == letter => {
                        last.length += hole.length
                    }
                    _ => holes.push(Hole { offset, letter, ..hole }),
                }
            }
            converted.push(&[&[letter], contig.title].concat(), contig.length);
        }
    }
    Reference::derived(converted, holes)
}

fn write_fasta(reference: &Reference, output: &mut dyn Write) -> io::Result<()> {
    for contig in contigs(reference) {
        for (letter, conversion) in HALVES {
            output.write_all(&[&[b'>', letter], contig.title, b"\n"].concat())?;
            let lines = LineWriter { reference, conversion, ambiguous: |letter| letter.to_ascii_uppercase() };
            lines.write(contig.offset..contig.end(), LINE_BASES, b"\n", output)?;
        }
    }
    Ok(())
}

struct BwaMethBuild(BwaBuild);

impl FormatBuild for BwaMethBuild {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        let name = "both conversions on both strands";
        let symbols = 4 * reference.length;
        vec![TextPlan {
            name,
            alphabet: TextKind::BothStrands,
            symbols,
            is_in_reference: false,
            interval: self.0.interval,
        }]
    }

    fn bytes(&self, reference: &Reference) -> u64 {
        let counts = &reference.counts;
        // Each contig and each hole stands twice in the converted lists and in their files. Both may be half empty.
        let contig_bytes = Contigs::BYTES_EACH + ANN_RECORD_BYTES + size_of::<TextSegment>() as u64;
        let hole_bytes = size_of::<Hole>() as u64 + AMB_LINE_BYTES;
        2 * 2 * (2 * counts.title_bytes + contig_bytes * counts.contigs + hole_bytes * counts.holes)
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        check_uracil(reference, self.0.quirks, files.monitor)?;
        let converted = converted(reference)?;
        let record_bytes =
            |contig: Contig| contig.title.len() as u64 + 2 + contig.length + contig.length.div_ceil(LINE_BASES);
        files.claim(FASTA, converted.contigs.iter().map(record_bytes).sum())?;
        files.write(ANN, &ann_text(&converted, Dialect::Modern)?)?;
        files.write(AMB, &amb_text(&converted)?)?;
        files.claim(PAC, pac_bytes(converted.length))?;
        self.0.claim(SORTED, 2 * converted.length, files)
    }

    fn make(&self, _: &str, reference: &mut Reference) -> Result<SortText> {
        let halves = |contig: Contig| {
            [g_to_a, c_to_t].map(|convert| TextSegment {
                from: contig.offset,
                length: contig.length,
                is_reversed: false,
                convert,
            })
        };
        let mut converted = converted(reference)?;
        converted.text = reference.text.gather(&contigs(reference).flat_map(halves).collect::<Vec<_>>())?;
        make_both_strands(&mut converted)?;
        Ok(SortText::Dna(converted.text, Rows::ALL))
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        let PreparedSort { reference, files, .. } = *sort;
        let text = sort.dna();
        let fasta = move || files.file(FASTA).write_from(0, |output| write_fasta(reference, output));
        let pac = move || write_pac(files.file(PAC), text, text.len() / 2);
        let work = self.0.writers(SORTED, sort).with_job(move || files.monitor.time(Stage::WriteSymbols, fasta));
        Ok(work.with_job(move || files.monitor.time(Stage::WritePac, pac)))
    }
}

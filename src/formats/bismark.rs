//! The genome folder of Bismark 0.24: the genome converted in two ways, each with a Bowtie 2 or a HISAT2 index.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::bisulfite::{Conversion, LineWriter, c_to_t, g_to_a};
use super::bowtie::{BowtieBuild, BowtieVariant, IndexedGenome};
use super::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, ReferenceFormat, SortText, SortWork, TextPlan,
};
use super::settings::{IndexSettings, Quirks};
use super::uracil::check_uracil;
use crate::machine::Machine;
use crate::seq::contigs::{Contig, split_title};
use crate::seq::layout::{Detail, LineRun};
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::declined::declined;
use crate::support::figures::Stage;
use crate::support::paths::{Place, folder_of};
use crate::support::quote;
use crate::support::staging::Staging;

struct Half {
    conversion: Conversion,
    fasta: &'static str,
    source: IndexedGenome,
}

static HALVES: [Half; 2] = [
    Half {
        conversion: Conversion::CToT,
        fasta: "Bisulfite_Genome/CT_conversion/genome_mfa.CT_conversion.fa",
        source: IndexedGenome {
            stem: "Bisulfite_Genome/CT_conversion/BS_CT.",
            texts: ["C to T, complemented", "C to T, reverse complemented"],
            name_suffix: Some("_CT_converted"),
            convert: |word| !c_to_t(word),
        },
    },
    Half {
        conversion: Conversion::GToA,
        fasta: "Bisulfite_Genome/GA_conversion/genome_mfa.GA_conversion.fa",
        source: IndexedGenome {
            stem: "Bisulfite_Genome/GA_conversion/BS_GA.",
            texts: ["G to A, complemented", "G to A, reverse complemented"],
            name_suffix: Some("_GA_converted"),
            convert: |word| !g_to_a(word),
        },
    },
];

/// The FASTA files of a genome folder, as Bismark finds them.
pub fn genome_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot open the folder {}", folder.display()))?;
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.as_bytes().starts_with(b"."));
    names.sort_by_key(|name| (name.to_ascii_lowercase(), name.clone()));
    let ending_in = |ending: &str| -> Vec<_> {
        names.iter().filter(|name| name.as_bytes().ends_with(ending.as_bytes())).map(|name| folder.join(name)).collect()
    };
    let files = [".fa", ".fa.gz", ".fasta", ".fasta.gz"].map(ending_in).into_iter().find(|files| !files.is_empty());
    files.with_context(|| {
        format!(
            "{} has no file whose name ends in .fa or .fasta, with or without .gz; put the genome there",
            folder.display()
        )
    })
}

/// Bismark's index for Bowtie 2 or for HISAT2. A folder may hold both, and they share the converted FASTA files.
pub struct Bismark(pub BowtieVariant);

impl IndexFormat for Bismark {
    fn description(&self) -> &'static FormatDescription {
        match self.0 {
            BowtieVariant::Hisat2 => &FormatDescription {
                name: "bismark-hisat2",
                summary: "For `bismark --hisat2`; goes into the FASTA file's folder",
                readers: "Bismark with HISAT2",
            },
            _ => &FormatDescription {
                name: "bismark",
                summary: "For Bismark; goes into the FASTA file's folder",
                readers: "Bismark",
            },
        }
    }

    fn names(&self) -> Vec<String> {
        let of_half = |half: &'static Half| {
            self.0.names().into_iter().map(|name| format!("{}{name}", half.source.stem)).chain([half.fasta.into()])
        };
        HALVES.iter().flat_map(of_half).collect()
    }

    fn is_key(&self, name: &str) -> bool {
        HALVES.iter().any(|half| name.strip_prefix(half.source.stem).is_some_and(|name| name.starts_with("1.")))
    }

    /// The aligner never reads the converted FASTA files.
    fn reads_shared(&self, _: &str) -> bool {
        false
    }

    fn place(&self, prefix: Option<&Path>, reference: &Path) -> Place {
        Place::Folder(prefix.unwrap_or(folder_of(reference)).into())
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        self.0.fingerprint(settings)
    }

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        self.0.stored_lengths(place, HALVES[0].source.stem)
    }
}

impl ReferenceFormat for Bismark {
    fn adjust(&self, options: &mut ParseOptions) {
        options.lines = Detail::EveryLine;
    }

    fn begin(&self, settings: &IndexSettings, _: &Machine) -> Result<Box<dyn FormatBuild>> {
        let half = |half: &'static Half| BowtieBuild::new(self.0, settings, &half.source);
        Ok(Box::new(BismarkBuild { halves: HALVES.each_ref().map(half), quirks: settings.quirks, writes_fasta: false }))
    }
}

/// The lines of the converted file. Where a FASTA file has no final line break and another follows, one is added.
fn lines(reference: &Reference) -> impl Iterator<Item = LineRun> {
    reference.lines.iter().enumerate().map(|(number, &lines)| match lines {
        LineRun::Sequence { count, characters, ending: b"" } if number + 1 < reference.lines.len() => {
            LineRun::Sequence { count, characters, ending: b"\n" }
        }
        _ => lines,
    })
}

impl Half {
    fn header(&self, contig: Contig) -> Vec<u8> {
        [b">", split_title(contig.title).0, self.source.name_suffix.unwrap_or_default().as_bytes(), b"\n"].concat()
    }

    fn fasta_bytes(&self, reference: &Reference) -> u64 {
        let endings = lines(reference).map(|lines| match lines {
            LineRun::Sequence { count, ending, .. } => count * ending.len() as u64,
            LineRun::Header => 0,
        });
        let headers = reference.contigs.iter().map(|contig| self.header(contig).len() as u64);
        reference.length + endings.chain(headers).sum::<u64>()
    }

    fn write_fasta(&self, reference: &Reference, output: &mut dyn Write) -> io::Result<()> {
        let writer = LineWriter { reference, conversion: self.conversion, ambiguous: |_| b'N' };
        let mut contigs = reference.contigs.iter();
        let mut position = 0;
        lines(reference).try_for_each(|lines| match lines {
            LineRun::Header => output.write_all(&self.header(contigs.next().expect("each header has a contig"))),
            LineRun::Sequence { count, characters: 0, ending } => (0..count).try_for_each(|_| output.write_all(ending)),
            LineRun::Sequence { count, characters, ending } => {
                position += count * characters;
                writer.write(position - count * characters..position, characters, ending, output)
            }
        })
    }
}

struct BismarkBuild {
    halves: [BowtieBuild; 2],
    quirks: Quirks,
    /// False if the build's other Bismark format has claimed the converted files.
    writes_fasta: bool,
}

impl BismarkBuild {
    fn half_of(&self, text: &str) -> (&'static Half, &BowtieBuild) {
        HALVES
            .iter()
            .zip(&self.halves)
            .find(|(half, _)| half.source.texts.contains(&text))
            .expect("the text is its own")
    }
}

impl FormatBuild for BismarkBuild {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        self.halves.iter().flat_map(|build| build.texts(reference)).collect()
    }

    fn bytes(&self, reference: &Reference) -> u64 {
        self.halves.iter().map(|build| build.bytes(reference)).sum()
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        check_uracil(reference, self.quirks, files.monitor)?;
        for (contig, layout) in reference.contigs.iter().zip(&reference.layouts) {
            let refusal = |fault: &str| declined(anyhow!("contig {} {fault}", quote(contig.name())));
            ensure!(
                layout.characters == contig.length,
                refusal("has blanks in its lines, which Bismark would take for bases; remove them")
            );
            ensure!(
                !split_title(contig.title).0.is_empty(),
                refusal("has a blank after its '>', so Bismark would find no name; remove the blank")
            );
        }
        self.writes_fasta = files.find(HALVES[0].fasta).is_none();
        for (half, build) in HALVES.iter().zip(&mut self.halves) {
            let bytes = half.fasta_bytes(reference);
            if self.writes_fasta {
                files.claim(half.fasta, bytes)?;
            }
            build.stage_for(reference, bytes, files)?;
        }
        Ok(())
    }

    fn make(&self, name: &str, reference: &mut Reference) -> Result<SortText> {
        self.half_of(name).1.make(name, reference)
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        let (half, build) = self.half_of(sort.name);
        let work = build.work(sort)?;
        if sort.name != half.source.texts[0] || !self.writes_fasta {
            return Ok(work);
        }
        let PreparedSort { reference, files, .. } = *sort;
        let fasta = move || files.file(half.fasta).write_from(0, |output| half.write_fasta(reference, output));
        Ok(work.with_job(move || files.monitor.time(Stage::WriteSymbols, fasta)))
    }
}

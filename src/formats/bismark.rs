//! The genome folder of Bismark 0.24: the genome converted in two ways, each with a Bowtie 2 or a HISAT2 index.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};

use super::bisulfite::{Conversion, LineWriter, c_to_t, g_to_a};
use super::bowtie::{BowtieBuild, Builder, Source};
use super::format::{Build, Description, IndexFormat, Sort, Symbols, Text, Work};
use super::settings::Settings;
use crate::machine::Machine;
use crate::seq::contigs::{Contig, split_title};
use crate::seq::layout::{Detail, LineRun};
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::figures::Stage;
use crate::support::paths::{Place, folder_of};
use crate::support::quote;
use crate::support::staging::Staging;

struct Half {
    conversion: Conversion,
    fasta: &'static str,
    source: Source,
}

static HALVES: [Half; 2] = [
    Half {
        conversion: Conversion::CToT,
        fasta: "Bisulfite_Genome/CT_conversion/genome_mfa.CT_conversion.fa",
        source: Source {
            stem: "Bisulfite_Genome/CT_conversion/BS_CT.",
            texts: ["C to T, complemented", "C to T, reverse complemented"],
            name_suffix: Some("_CT_converted"),
            convert: |word| !c_to_t(word),
        },
    },
    Half {
        conversion: Conversion::GToA,
        fasta: "Bisulfite_Genome/GA_conversion/genome_mfa.GA_conversion.fa",
        source: Source {
            stem: "Bisulfite_Genome/GA_conversion/BS_GA.",
            texts: ["G to A, complemented", "G to A, reverse complemented"],
            name_suffix: Some("_GA_converted"),
            convert: |word| !g_to_a(word),
        },
    },
];

pub struct Bismark;

impl IndexFormat for Bismark {
    fn description(&self) -> &'static Description {
        &Description { name: "bismark", summary: "For Bismark; goes into the FASTA file's folder", readers: "Bismark" }
    }

    fn names(&self) -> Vec<String> {
        let indexes = |half: &'static Half| {
            let names = [Builder::Bowtie2, Builder::Hisat2].into_iter().flat_map(|builder| builder.names());
            names.map(|name| format!("{}{name}", half.source.stem)).chain([half.fasta.into()])
        };
        HALVES.iter().flat_map(indexes).collect()
    }

    fn is_key(&self, name: &str) -> bool {
        HALVES.iter().any(|half| name.strip_prefix(half.source.stem).is_some_and(|name| name.starts_with("1.")))
    }

    fn place(&self, prefix: Option<&Path>, reference: &Path) -> Place {
        Place::Folder(prefix.unwrap_or(folder_of(reference)).into())
    }

    fn fingerprint(&self, settings: &Settings) -> Option<u64> {
        Some(builder(settings).fingerprint(settings)? << 1 | u64::from(settings.bowtie.bismark_uses_hisat2))
    }

    fn adjust(&self, options: &mut ParseOptions) {
        options.lines = Detail::EveryLine;
    }

    fn begin(&self, settings: &Settings, _: &Machine) -> Result<Box<dyn Build>> {
        let half = |half: &'static Half| BowtieBuild::new(builder(settings), settings.bowtie, &half.source);
        Ok(Box::new(BismarkBuild(HALVES.each_ref().map(half))))
    }
}

fn builder(settings: &Settings) -> Builder {
    if settings.bowtie.bismark_uses_hisat2 { Builder::Hisat2 } else { Builder::Bowtie2 }
}

/// The lines of the converted file. One that ends a file which is not the last gets a line break.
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

struct BismarkBuild([BowtieBuild; 2]);

impl BismarkBuild {
    fn half_of(&self, text: &str) -> (&'static Half, &BowtieBuild) {
        HALVES.iter().zip(&self.0).find(|(half, _)| half.source.texts.contains(&text)).expect("the text is its own")
    }
}

impl Build for BismarkBuild {
    fn texts(&self, reference: &Reference) -> Vec<Text> {
        self.0.iter().flat_map(|build| build.texts(reference)).collect()
    }

    fn bytes(&self, reference: &Reference) -> u64 {
        self.0.iter().map(|build| build.bytes(reference)).sum()
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        for (contig, layout) in reference.contigs.iter().zip(&reference.layouts) {
            ensure!(
                layout.characters == contig.length,
                "contig {} has blanks in its lines, which Bismark would take for bases; remove them",
                quote(contig.name())
            );
        }
        for (half, build) in HALVES.iter().zip(&mut self.0) {
            let bytes = half.fasta_bytes(reference);
            files.claim(half.fasta, bytes)?;
            build.stage_for(reference, bytes, files)?;
        }
        Ok(())
    }

    fn make(&self, name: &str, reference: &mut Reference) -> Result<Symbols> {
        self.half_of(name).1.make(name, reference)
    }

    fn work<'a>(&'a self, sort: &Sort<'a>) -> Result<Work<'a>> {
        let (half, build) = self.half_of(sort.name);
        let work = build.work(sort)?;
        if sort.name != half.source.texts[0] {
            return Ok(work);
        }
        let Sort { reference, files, .. } = *sort;
        let fasta = move || files.file(half.fasta).write_from(0, |output| half.write_fasta(reference, output));
        Ok(work.with_job(move || files.monitor.time(Stage::WriteSymbols, fasta)))
    }
}

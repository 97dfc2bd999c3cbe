//! The texts and the files of a `classic` or a `bwa` index.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::annotations::{SEED, amb_text, ann_text};
use super::layout::{Dialect, sixty_four};
use super::pac::{pac_bytes, write_pac};
use super::writer::{BwtWriter, SaWriter};
use crate::formats::format::{Description, IndexFormat, Settings, Sort, Text};
use crate::formats::rows::RowWriter;
use crate::seq::packed::PackedDna;
use crate::seq::rand48::Rand48;
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::paths::with_suffix;
use crate::support::staging::Staging;

static CLASSIC: Description = Description {
    name: Dialect::Classic.name(),
    summary: "For bwa 0.5 and BarraCUDA 0.6; under 2^32 bases",
    readers: "bwtsw-gpu, bwa 0.5 and BarraCUDA 0.6; bwa 0.6 and later need --format bwa",
    extensions: Dialect::Classic.extensions(),
};

static MODERN: Description = Description {
    name: Dialect::Modern.name(),
    summary: "For bwa 0.6 and later, `bwa mem` included",
    readers: "bwtsw-gpu, bwa 0.6 and later, and BarraCUDA 0.7",
    extensions: Dialect::Modern.extensions(),
};

const REVERSED: &str = "reversed, filled as bwa does";

fn fill_holes(reference: &mut Reference) {
    let mut random = Rand48::new(SEED);
    reference.fill_holes("bwa", || random.base());
}

/// The reference and then its reverse complement.
pub fn both_strands(reference: &Reference) -> Text {
    let make = |reference: &mut Reference| {
        fill_holes(reference);
        reference.text.append_reverse_complement().map(|()| None)
    };
    let symbols = 2 * reference.length;
    Text { name: "both strands, filled as bwa does", symbols, bytes: PackedDna::bytes_for(symbols), make }
}

/// Writes the .pac, .ann and .amb files, unless another format has.
pub fn stage_genome(reference: &mut Reference, dialect: Dialect, files: &mut Staging) -> Result<()> {
    let names = ann_text(reference, dialect)?;
    if let Some(written) = files.find("ann") {
        ensure!(
            written.digest() == Digest::of(&names),
            "a classic index needs another .ann file than the other formats for this reference; build them on two prefixes"
        );
        return Ok(());
    }
    files.write("ann", &names)?;
    files.write("amb", &amb_text(reference)?)?;
    let monitor = files.monitor;
    monitor.time(Stage::FillHoles, || fill_holes(reference));
    let pac = files.claim("pac", pac_bytes(reference.length))?;
    monitor.time(Stage::WritePac, || write_pac(pac, &reference.text))
}

impl IndexFormat for Dialect {
    fn description(&self) -> &'static Description {
        match self {
            Dialect::Classic => &CLASSIC,
            Dialect::Modern => &MODERN,
        }
    }

    /// The dialects share their file names, so the contents decide.
    fn is_on(&self, prefix: &Path) -> bool {
        let dialect = File::open(with_suffix(prefix, "bwt")).ok().and_then(|file| {
            let size = file.metadata().ok()?.len();
            let mut start = Vec::new();
            file.take(40).read_to_end(&mut start).ok()?;
            Some(Dialect::of_bwt(&start, size)?.0)
        });
        dialect == Some(*self)
    }

    fn preferred_prefix(&self, prefix: &Path) -> Option<PathBuf> {
        sixty_four(prefix)
    }

    fn sample_interval(&self, settings: &Settings) -> u64 {
        settings.sa_interval
    }

    fn adjust(&self, options: &mut ParseOptions) {
        if *self == Dialect::Classic {
            options.bases = u32::MAX.into();
            options.remedy = ", which is the limit of a classic index; pass --format bwa";
        }
    }

    fn texts(&self, reference: &Reference) -> Vec<Text> {
        if *self == Dialect::Modern {
            return vec![both_strands(reference)];
        }
        let forward = |reference: &mut Reference| {
            fill_holes(reference);
            Ok(None)
        };
        let reversed = |reference: &mut Reference| {
            fill_holes(reference);
            reference.text.reversed().map(Some)
        };
        let symbols = reference.length;
        let bytes = PackedDna::bytes_for(symbols);
        vec![
            Text { name: "forward, filled as bwa does", symbols, bytes, make: forward },
            Text { name: REVERSED, symbols, bytes: 2 * bytes, make: reversed },
        ]
    }

    fn stage(&self, reference: &mut Reference, settings: &Settings, files: &mut Staging) -> Result<()> {
        stage_genome(reference, *self, files)?;
        for (text, [bwt, sa]) in self.texts(reference).iter().zip([["bwt", "sa"], ["rbwt", "rsa"]]) {
            files.claim(bwt, self.bwt_bytes(text.symbols))?;
            files.claim(sa, self.sa_bytes(text.symbols, settings.sa_interval))?;
        }
        if *self == Dialect::Classic {
            files.claim("rpac", pac_bytes(reference.length))?;
        }
        Ok(())
    }

    fn writers<'a>(&self, sort: &Sort<'a>) -> Result<Vec<Box<dyn RowWriter + 'a>>> {
        let files = sort.files;
        if sort.name == REVERSED {
            files.monitor.time(Stage::WritePac, || write_pac(files.file("rpac"), sort.text))?;
        }
        let [bwt, sa] =
            if sort.name == REVERSED { ["rbwt", "rsa"] } else { ["bwt", "sa"] }.map(|name| files.file(name));
        Ok(vec![
            Box::new(BwtWriter::new(bwt, *self)),
            Box::new(SaWriter::new(sa, *self, sort.settings.sa_interval, sort.interval)),
        ])
    }
}

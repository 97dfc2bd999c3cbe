//! The texts and the files of a `classic` or a `bwa` index.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::annotations::{SEED, amb_text, ann_text, contig_lengths};
use super::layout::{Dialect, sixty_four};
use super::pac::{pac_bytes, write_pac};
use super::writer::{BwtWriter, SaWriter};
use crate::formats::format::{
    FormatBuild, FormatDescription, IndexFormat, PreparedSort, ReferenceFormat, SortText, SortWork, TextKind, TextPlan,
};
use crate::formats::settings::{IndexSettings, Quirks};
use crate::formats::uracil::check_uracil;
use crate::machine::Machine;
use crate::seq::rand48::Rand48;
use crate::seq::reference::{ParseOptions, Reference};
use crate::sufsort::Rows;
use crate::support::digest::Digest;
use crate::support::figures::Stage;
use crate::support::paths::Place;
use crate::support::staging::Staging;

static CLASSIC: FormatDescription = FormatDescription {
    name: Dialect::Classic.name(),
    summary: "For bwa 0.5 and BarraCUDA 0.6; under 2^32 bases",
    readers: "bwtsw-gpu, bwa 0.5 and BarraCUDA 0.6; bwa 0.6 and later need --format bwa",
};

static MODERN: FormatDescription = FormatDescription {
    name: Dialect::Modern.name(),
    summary: "For bwa 0.6 and later, `bwa mem` included",
    readers: "bwtsw-gpu, bwa 0.6 and later, and BarraCUDA 0.7",
};

pub const FILLER: &str = "bwa";
const FORWARD: &str = "forward, filled as bwa does";
const REVERSED: &str = "reversed, filled as bwa does";

fn fill_holes(reference: &mut Reference) {
    let mut random = Rand48::new(SEED);
    reference.fill_holes(FILLER, || random.base());
}

/// Plans the text that is the reference followed by its reverse complement.
pub fn both_strands(reference: &Reference, interval: u64) -> TextPlan {
    let name = "both strands, filled as bwa does";
    TextPlan { name, alphabet: TextKind::BothStrands, symbols: 2 * reference.length, is_in_reference: true, interval }
}

pub fn make_both_strands(reference: &mut Reference) -> Result<SortText> {
    fill_holes(reference);
    reference.text.append_reverse_complement().map(|()| SortText::InReference)
}

/// Writes the .pac, .ann and .amb files, unless another format of this build has written them.
pub fn stage_genome(reference: &mut Reference, dialect: Dialect, quirks: Quirks, files: &mut Staging) -> Result<()> {
    check_uracil(reference, quirks, files.monitor)?;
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
    monitor.time(Stage::WritePac, || write_pac(pac, &reference.text, reference.length))
}

impl IndexFormat for Dialect {
    fn description(&self) -> &'static FormatDescription {
        match self {
            Dialect::Classic => &CLASSIC,
            Dialect::Modern => &MODERN,
        }
    }

    fn names(&self) -> Vec<String> {
        self.extensions().iter().map(|&name| name.into()).collect()
    }

    /// The dialects share their file names, so the contents decide.
    fn is_on(&self, place: &Place) -> bool {
        let dialect = File::open(place.file("bwt")).ok().and_then(|file| {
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

    fn contig_lengths(&self, place: &Place) -> Option<Vec<u64>> {
        contig_lengths(&place.file("ann"))
    }

    fn fingerprint(&self, settings: &IndexSettings) -> Option<u64> {
        Some(settings.sa_interval)
    }
}

impl ReferenceFormat for Dialect {
    fn adjust(&self, options: &mut ParseOptions) {
        if *self == Dialect::Classic {
            options.bases = u32::MAX.into();
            options.remedy = ", which is the limit of a classic index; pass --format bwa";
        }
    }

    fn begin(&self, settings: &IndexSettings, _: &Machine) -> Result<Box<dyn FormatBuild>> {
        Ok(Box::new(BwaBuild { dialect: *self, interval: settings.sa_interval, quirks: settings.quirks }))
    }
}

#[derive(Clone, Copy)]
pub struct BwaBuild {
    pub dialect: Dialect,
    pub interval: u64,
    pub quirks: Quirks,
}

impl BwaBuild {
    /// Claims a .bwt file and its .sa file.
    pub fn claim(self, [bwt, sa]: [&str; 2], symbols: u64, files: &mut Staging) -> Result<()> {
        files.claim(bwt, self.dialect.bwt_bytes(symbols))?;
        files.claim(sa, self.dialect.sa_bytes(symbols, self.interval)).map(drop)
    }

    pub fn writers<'a>(self, [bwt, sa]: [&str; 2], sort: &PreparedSort<'a>) -> SortWork<'a> {
        SortWork::default().with_writer(BwtWriter::new(sort.files.file(bwt), self.dialect)).with_writer(SaWriter::new(
            sort.files.file(sa),
            self.dialect,
            self.interval,
            sort.interval,
        ))
    }
}

impl FormatBuild for BwaBuild {
    fn texts(&self, reference: &Reference) -> Vec<TextPlan> {
        let both = both_strands(reference, self.interval);
        let forward = TextPlan { name: FORWARD, alphabet: TextKind::Dna, symbols: reference.length, ..both };
        match self.dialect {
            Dialect::Modern => vec![both],
            Dialect::Classic => vec![forward, TextPlan { name: REVERSED, is_in_reference: false, ..forward }],
        }
    }

    fn stage(&mut self, reference: &mut Reference, files: &mut Staging) -> Result<()> {
        stage_genome(reference, self.dialect, self.quirks, files)?;
        for (text, names) in self.texts(reference).iter().zip([["bwt", "sa"], ["rbwt", "rsa"]]) {
            self.claim(names, text.symbols, files)?;
        }
        if self.dialect == Dialect::Classic {
            files.claim("rpac", pac_bytes(reference.length))?;
        }
        Ok(())
    }

    fn make(&self, name: &str, reference: &mut Reference) -> Result<SortText> {
        fill_holes(reference);
        match name {
            FORWARD => Ok(SortText::InReference),
            REVERSED => Ok(SortText::Dna(reference.text.reversed()?, Rows::ALL)),
            _ => make_both_strands(reference),
        }
    }

    fn work<'a>(&'a self, sort: &PreparedSort<'a>) -> Result<SortWork<'a>> {
        if sort.name != REVERSED {
            return Ok(self.writers(["bwt", "sa"], sort));
        }
        let text = sort.dna();
        let files = sort.files;
        let write = move || files.monitor.time(Stage::WritePac, || write_pac(files.file("rpac"), text, text.len()));
        Ok(self.writers(["rbwt", "rsa"], sort).with_job(write))
    }
}

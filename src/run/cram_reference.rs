//! An index's bases as the reference of a CRAM file, once the FASTA file that readers will use is known to have the same.

use std::ffi::CString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use md5::{Digest, Md5};
use rayon::prelude::*;

use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::IndexFiles;
use crate::formats::companions::Companion;
use crate::machine::Machine;
use crate::records::{CramReference, ReferenceBases};
use crate::seq::contigs::restore_holes;
use crate::seq::input::{Compression, Input};
use crate::seq::layout::Detail;
use crate::seq::packed::{MAX_LENGTH, PackedDna};
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::budget::Kept;
use crate::support::figures::Stage;
use crate::support::memory::MIB;
use crate::support::paths::folder_of;
use crate::support::quote;

/// Batches of reads later take the memory that the FASTA file had, so a refusal must name enough for them too.
const LEAST_BYTES: u64 = 96 * MIB;
/// The bases that are compared at a time.
const STEP: u64 = 1 << 16;

struct IndexBases {
    annotations: Annotations,
    pac: PacFile,
    _kept: Kept,
}

impl ReferenceBases for IndexBases {
    fn spell(&self, contig: usize, range: Range<u64>, letters: &mut Vec<u8>) {
        let contig = self.annotations.contigs.get(contig);
        let [start, end] = [range.start, range.end].map(|position| contig.offset + position.min(contig.length));
        self.pac.spell(start, end, letters);
        restore_holes(&self.annotations.holes, start, letters);
    }
}

impl IndexBases {
    /// Each contig's checksum, if `fasta` has the same contigs.
    fn compare(&self, fasta: &Reference) -> Result<Vec<[u8; 16]>> {
        let contigs = &self.annotations.contigs;
        ensure!(
            contigs.len() == fasta.contigs.len(),
            "it has {} contigs and not {}",
            fasta.contigs.len(),
            contigs.len()
        );
        for (own, given) in contigs.iter().zip(fasta.contigs.iter()) {
            ensure!(own.name() == given.name(), "it has {} in place of {}", quote(given.name()), quote(own.name()));
            ensure!(
                own.length == given.length,
                "{} has {} bases and not {}",
                quote(own.name()),
                given.length,
                own.length
            );
        }
        let checksum = |number| {
            let contig = contigs.get(number);
            let mut hasher = Md5::new();
            let [mut own, mut given] = [Vec::new(), Vec::new()];
            for start in (0..contig.length).step_by(STEP as usize) {
                let end = contig.length.min(start + STEP);
                let place = contig.offset + start..contig.offset + end;
                fasta.spell(place, b"ACGT", |letter| letter.to_ascii_uppercase(), &mut given);
                self.spell(number, start..end, &mut own);
                ensure!(own == given, "{} has other bases", quote(contig.name()));
                hasher.update(&given);
            }
            Ok(hasher.finalize().into())
        };
        let checksums: Vec<_> = (0..contigs.len()).into_par_iter().with_max_len(1).map(checksum).collect();
        checksums.into_iter().collect()
    }
}

fn is_writable(folder: &Path) -> bool {
    // SAFETY: the name is a C string that outlives the call.
    CString::new(folder.as_os_str().as_bytes())
        .is_ok_and(|name| unsafe { libc::access(name.as_ptr(), libc::W_OK) } == 0)
}

/// The absolute name under which htslib can open `fasta`, which was read from `path`. Fails with the reason if it has none.
fn name_for_readers(fasta: &Reference, path: &Path, compression: Option<Compression>) -> Result<String> {
    ensure!(path != Path::new("-") && path.is_file(), "it is not a regular file");
    ensure!(compression != Some(Compression::Stream), "it is compressed, and not with bgzip");
    // The first line holds '>', the title, and a line ending of up to two bytes.
    let first = fasta.contigs.iter().zip(&fasta.layouts).next();
    ensure!(
        first.is_none_or(|(contig, layout)| layout.offset <= contig.title.len() as u64 + 3),
        "something stands before its first '>'"
    );
    let fai = Companion::Fai.contents(fasta, path).ok().context("its lines have blanks or differ in length")?;
    // htslib makes a missing .fai and .gzi file beside the name that it is given, and believes those that are there.
    let has_usable_index = |name: &Path| match std::fs::read(Companion::Fai.path(name)) {
        Ok(existing) => existing == fai && (compression.is_none() || Companion::Gzi.path(name).is_file()),
        Err(_) => is_writable(folder_of(name)),
    };
    let names = [path.canonicalize()?, std::path::absolute(path)?];
    let name = names.iter().find(|name| has_usable_index(name));
    let name = name.context("its .fai or .gzi file is outdated, or is missing from a read-only folder")?.to_str();
    name.filter(|name| !name.contains(char::is_control)).map(Into::into).context("SAM cannot hold its name")
}

/// Compares the index with its FASTA file, which is the one that is `given`, or else the index's prefix.
pub fn check(machine: &Machine, files: &IndexFiles, given: Option<&Path>) -> Result<CramReference> {
    let path = given.unwrap_or(&files.prefix);
    let input =
        Input::open(path, machine).context("CRAM needs the FASTA file of the index; name it with --reference")?;
    let compression = input.compression;
    let options = ParseOptions { lines: Detail::Contigs, ..ParseOptions::up_to(MAX_LENGTH) };
    let fasta = machine.monitor.time(Stage::ReadReference, || Reference::read([Ok(input)], &options, machine))?;
    // Each contig has a checksum, and M5 and UR fields in the header and in the two copies that frame it.
    let fields = "\tM5:\tUR:file://".len() + 32 + std::path::absolute(path)?.as_os_str().len();
    let kept = machine.host.keep(files.annotation_bytes() + files.contig_count() * (16 + 3 * fields as u64));
    let fai_bytes = 2 * Companion::Fai.bytes_for(&fasta.counts, path);
    let fasta_bytes = PackedDna::bytes_for(fasta.length) + fasta.counts.bytes(&options) + fai_bytes;
    machine.host.require(LEAST_BYTES.max(fasta_bytes))?;
    let bases = IndexBases { annotations: files.annotations()?, pac: files.pac("pac")?, _kept: kept };
    let checksums = bases.compare(&fasta).with_context(|| {
        format!(
            "{} is not what the index {} was built from; name that file with --reference, or index this one",
            path.display(),
            files.prefix.display()
        )
    })?;
    let address_field = match name_for_readers(&fasta, path, compression) {
        Ok(name) => format!("\tUR:file://{name}"),
        Err(reason) => {
            machine.monitor.say(format_args!(
                "the CRAM file gives its reference by checksum alone, since samtools cannot open {}: {reason:#}",
                path.display()
            ));
            String::new()
        }
    };
    Ok(CramReference { bases: Box::new(bases), checksums, address_field })
}

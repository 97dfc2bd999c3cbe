//! The reference of a run's CRAM files, from an index's own bases or from a FASTA file.

use std::ffi::CString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;

use crate::fm::load::PlannedIndex;
use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::IndexFiles;
use crate::formats::companions::Companion;
use crate::machine::Machine;
use crate::records::{CramReference, SourceCheck};
use crate::seq::contigs::{Contig, Contigs, restore_holes};
use crate::seq::input::{Compression, Input};
use crate::seq::layout::Detail;
use crate::seq::local_reference::{LocalReference, ReferenceBases, ReferenceLoader, spells_checksum};
use crate::seq::packed::{MAX_LENGTH, PackedDna};
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::budget::{Budget, Kept};
use crate::support::figures::Stage;
use crate::support::memory::MIB;
use crate::support::monitor::Monitor;
use crate::support::paths::folder_of;
use crate::support::{quote, threads};

pub const INPUT_FLAG: &str = "--input-reference";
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
    fn contigs(&self) -> &Contigs {
        &self.annotations.contigs
    }

    fn spell(&self, range: Range<u64>, letters: &mut Vec<u8>) {
        self.pac.spell(range.start, range.end, letters);
        restore_holes(&self.annotations.holes, range.start, letters);
    }
}

fn index_bytes(files: &IndexFiles) -> u64 {
    files.annotation_bytes() + files.contig_count() * LocalReference::BYTES_EACH
}

fn of_index(machine: &Machine, files: &IndexFiles) -> Result<LocalReference> {
    let kept = machine.host.keep(index_bytes(files));
    let bases = IndexBases { annotations: files.annotations()?, pac: files.pac("pac")?, _kept: kept };
    let address = Err("an index is no FASTA file".into());
    Ok(LocalReference::new(bases, format!("the index {}", files.prefix.display()), address))
}

struct FastaBases {
    fasta: Reference,
    _kept: Kept,
}

impl ReferenceBases for FastaBases {
    fn contigs(&self) -> &Contigs {
        &self.fasta.contigs
    }

    fn spell(&self, range: Range<u64>, letters: &mut Vec<u8>) {
        self.fasta.spell(range, b"ACGT", |letter| letter.to_ascii_uppercase(), letters);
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

const PARSING: ParseOptions = ParseOptions { lines: Detail::Contigs, ..ParseOptions::up_to(MAX_LENGTH) };

/// A FASTA file that has been read to its end. It has its bases only if the budget had room for them.
struct ReadFasta {
    fasta: Reference,
    compression: Option<Compression>,
}

impl ReadFasta {
    fn new(host: &Budget, monitor: &Monitor, input: Input) -> Result<ReadFasta> {
        let compression = input.compression;
        let fasta =
            monitor.time(Stage::ReadReference, || Reference::read_within([Ok(input)], &PARSING, host, monitor))?;
        Ok(ReadFasta { fasta, compression })
    }

    /// The budget must also have room for `least_bytes` in its place.
    fn keep(self, host: &Arc<Budget>, path: &Path, least_bytes: u64) -> Result<LocalReference> {
        let ReadFasta { fasta, compression } = self;
        let lists = fasta.counts.bytes(&PARSING) + fasta.counts.contigs * LocalReference::BYTES_EACH;
        let bytes = PackedDna::bytes_for(fasta.length) + lists;
        host.require(least_bytes.max(bytes + 2 * Companion::Fai.bytes_for(&fasta.counts, path)))?;
        let address = name_for_readers(&fasta, path, compression)
            .map_err(|reason| format!("samtools cannot open {}: {reason:#}", path.display()));
        Ok(LocalReference::new(FastaBases { fasta, _kept: host.keep(bytes) }, path.display().to_string(), address))
    }
}

/// Reads `input`, which is the FASTA file at `path`.
fn of_fasta(machine: &Machine, input: Input, path: &Path, least_bytes: u64) -> Result<LocalReference> {
    ReadFasta::new(&machine.host, &machine.monitor, input)?.keep(&machine.host, path, least_bytes)
}

/// The FASTA file at `path`, which the user names with `flag`.
pub fn given_reference(machine: &Arc<Machine>, flag: &'static str, path: Option<&Path>) -> ReferenceLoader {
    let (machine, owned) = (Arc::clone(machine), path.map(Path::to_path_buf));
    let read = move |path: &Path| of_fasta(&machine, Input::open(path, &machine)?, path, 0);
    ReferenceLoader::new(flag, path.is_some(), move || owned.as_deref().map(&read).transpose())
}

/// The reference of an aligner's CRAM input: the FASTA file that is `given`, or else the index's own bases.
pub fn input_reference(index: &Arc<PlannedIndex>, given: Option<&Path>) -> Result<ReferenceLoader> {
    if given.is_some() {
        // A later lane may be the first to need it, and by then the batches have the memory.
        let loader = given_reference(&index.machine, INPUT_FLAG, given);
        return loader.get().map(|_| loader);
    }
    let index = Arc::clone(index);
    let load = move || of_index(&index.machine, &index.files).map(Some);
    Ok(ReferenceLoader::new(INPUT_FLAG, false, load))
}

/// Fails unless both have the same contigs.
fn compare(index: &LocalReference, fasta: &LocalReference) -> Result<()> {
    let (contigs, others) = (index.contigs(), fasta.contigs());
    ensure!(contigs.len() == others.len(), "it has {} contigs and not {}", others.len(), contigs.len());
    for (own, given) in contigs.iter().zip(others.iter()) {
        ensure!(own.name() == given.name(), "it has {} in place of {}", quote(given.name()), quote(own.name()));
        ensure!(own.length == given.length, "{} has {} bases and not {}", quote(own.name()), given.length, own.length);
    }
    let differs = |&number: &usize| {
        let [mut own, mut given] = [Vec::new(), Vec::new()];
        (0..contigs.get(number).length).step_by(STEP as usize).any(|start| {
            index.spell(number, start..start + STEP, &mut own);
            fasta.spell(number, start..start + STEP, &mut given);
            own != given
        })
    };
    let different = (0..contigs.len()).into_par_iter().with_max_len(1).find_first(differs);
    different.map_or(Ok(()), |number| Err(anyhow!("{} has other bases", quote(contigs.get(number).name()))))
}

/// Each contig has two copies of its number, and M5 and UR fields in the header and in the two copies that frame it.
fn header_bytes(contigs: u64, address_bytes: usize) -> u64 {
    contigs * (2 * size_of::<usize>() + 3 * ("\tM5:\tUR:file://".len() + 32 + address_bytes)) as u64
}

/// The name of `fasta` for the header. If it has none, this says why.
fn address_of(fasta: &LocalReference, monitor: &Monitor) -> Option<String> {
    let explain =
        |reason: &_| monitor.say(format_args!("the CRAM file gives its reference by checksum alone, since {reason}"));
    fasta.address.clone().inspect_err(explain).ok()
}

/// Starts on the checksums of the contigs with those `numbers`, which the header of a CRAM file needs.
fn start_checksums(local: Arc<LocalReference>, numbers: Vec<usize>, source: SourceCheck, kept: Kept) -> CramReference {
    let reference = CramReference { local, numbers, source: source.into(), _kept: kept };
    reference.start_checksums();
    reference
}

/// The same for a reference that is the FASTA file itself.
fn for_output(machine: &Machine, fasta: Arc<LocalReference>, numbers: Vec<usize>) -> CramReference {
    let kept = machine.host.keep(header_bytes(numbers.len() as u64, fasta.address.as_ref().map_or(0, String::len)));
    let source = SourceCheck::Passed(address_of(&fasta, &machine.monitor));
    start_checksums(fasta, numbers, source, kept)
}

fn open_source(machine: &Machine, path: &Path) -> Result<Input> {
    Input::open(path, machine).context("CRAM needs the FASTA file of the index; name it with --reference")
}

/// The message for a FASTA file that differs from the index.
pub fn not_the_source(path: &Path, files: &IndexFiles) -> String {
    format!(
        "{} is not what the index {} was built from; name that file with --reference, or index this one",
        path.display(),
        files.prefix.display()
    )
}

/// The FASTA file's own bases, for an index that has changed ones. They must pass `check`.
pub fn of_checked_fasta(
    machine: &Machine,
    path: &Path,
    check: &dyn Fn(&LocalReference) -> Result<()>,
) -> Result<CramReference> {
    let fasta = of_fasta(machine, open_source(machine, path)?, path, LEAST_BYTES)?;
    check(&fasta)?;
    let numbers = (0..fasta.contigs().len()).collect();
    Ok(for_output(machine, fasta.into(), numbers))
}

/// The index's bases, which must be those of its FASTA file: the one that is `given`, or else the index's prefix. The check
/// takes a second for a human genome. So where the budget can spare its memory, aligning starts meanwhile.
pub fn check(machine: &Machine, files: &IndexFiles, given: Option<&Path>) -> Result<CramReference> {
    let path = given.unwrap_or(&files.prefix).to_path_buf();
    let input = open_source(machine, &path)?;
    let host = &machine.host;
    let kept = host.keep(header_bytes(files.contig_count(), std::path::absolute(&path)?.as_os_str().len()));
    let index = Arc::new(of_index(machine, files)?);
    let bases = files.bases();
    let check_in = {
        let (index, monitor, remedy) = (Arc::clone(&index), Arc::clone(&machine.monitor), not_the_source(&path, files));
        move |budget: &Arc<Budget>, least_bytes| {
            let read = ReadFasta::new(budget, &monitor, input)?;
            // A far larger file might not fit, and more memory would be no remedy.
            ensure!(read.fasta.length <= 2 * bases, "{remedy}: it has {} bases and not {bases}", read.fasta.length);
            let fasta = read.keep(budget, &path, least_bytes)?;
            compare(&index, &fasta).context(remedy).map(|()| address_of(&fasta, &monitor))
        }
    };
    let share = host.share(1);
    let spare = Budget::new(Some(share.bytes()));
    let source = match spare.fits(2 * (PackedDna::bytes_for(bases) + 2 * index_bytes(files))) {
        true => SourceCheck::Running(threads::spawn(move || (check_in(&spare, 0), share).0)?),
        false => {
            drop(share);
            SourceCheck::Passed(check_in(host, LEAST_BYTES)?)
        }
    };
    let numbers = (0..index.contigs().len()).collect();
    Ok(start_checksums(index, numbers, source, kept))
}

/// The reference for records that were aligned elsewhere. `header` is SAM text, whose @SQ lines are those of the `contigs`.
pub fn for_header(
    machine: &Machine,
    loader: &ReferenceLoader,
    header: &[u8],
    contigs: &Contigs,
) -> Result<CramReference> {
    let flag = loader.flag;
    let local =
        loader.get()?.with_context(|| format!("CRAM needs the reads' reference; name its FASTA file with {flag}"))?;
    let name = local.name.clone();
    let remedy = || format!("{name} is not what the reads were aligned to; name that file with {flag}");
    let by_name = local.numbers_by_name();
    let number_of = |contig: Contig| {
        let number =
            *by_name.get(contig.name()).with_context(|| format!("it has no contig {}", quote(contig.name())))?;
        let length = local.contigs().get(number).length;
        ensure!(length == contig.length, "{} has {length} bases and not {}", quote(contig.name()), contig.length);
        Ok(number)
    };
    let numbers = contigs.iter().map(number_of).collect::<Result<_>>().with_context(remedy)?;
    let reference = for_output(machine, Arc::clone(&local), numbers);
    let lines = header.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"@SQ\t"));
    if memchr::memmem::find(header, b"\tM5:").is_some() {
        reference.finish_checksums();
    }
    for (line, &number) in lines.zip(&reference.numbers) {
        let field = line.split(|&byte| byte == b'\t').find_map(|field| field.strip_prefix(b"M5:"));
        if field.is_some_and(|field| !spells_checksum(field, local.checksum(number))) {
            let contig = quote(local.contigs().get(number).name());
            return Err(anyhow!("{contig} has other bases than its M5 in the header says").context(remedy()));
        }
    }
    Ok(reference)
}

//! The reference that CRAM leaves out: the index's bases, once the FASTA file is known to have the same.

use std::io::Write;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use md5::{Digest, Md5};
use rayon::prelude::*;

use crate::formats::bwa::annotations::Annotations;
use crate::formats::bwa::pac::PacFile;
use crate::formats::bwa::reader::IndexFiles;
use crate::formats::companions::address_field;
use crate::machine::Machine;
use crate::seq::contigs::restore_holes;
use crate::seq::input::Input;
use crate::seq::packed::{MAX_LENGTH, PackedDna};
use crate::seq::reference::{ParseOptions, Reference};
use crate::support::budget::Kept;
use crate::support::figures::Stage;
use crate::support::memory::MIB;
use crate::support::quote;

/// The reads take the FASTA file's place, and a refusal must name enough for them too.
const LEAST_BYTES: u64 = 96 * MIB;

pub struct CramReference {
    annotations: Annotations,
    pac: PacFile,
    checksums: Vec<[u8; 16]>,
    address: String,
    _kept: Kept,
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(1 << 16).map(move |start| start..range.end.min(start + (1 << 16)))
}

impl CramReference {
    /// The FASTA file is the one that is `given`, or else the index's prefix.
    pub fn check(machine: &Machine, files: &IndexFiles, given: Option<&Path>) -> Result<CramReference> {
        let path = given.unwrap_or(&files.prefix);
        let input =
            Input::open(path, machine).context("CRAM needs the FASTA file of the index; name it with --reference")?;
        let options = ParseOptions::up_to(MAX_LENGTH);
        let fasta = machine.monitor.time(Stage::ReadReference, || Reference::read([Ok(input)], &options, machine))?;
        let mut reference = CramReference {
            annotations: files.annotations()?,
            pac: files.pac("pac")?,
            checksums: Vec::new(),
            address: address_field(path),
            _kept: machine.host.keep(2 * files.annotation_bytes()),
        };
        machine.host.require(LEAST_BYTES.max(PackedDna::bytes_for(fasta.length) + fasta.counts.bytes(&options)))?;
        reference.checksums = reference.compare(&fasta).with_context(|| {
            format!(
                "{} is not what the index {} was built from; name that file with --reference, or index this one",
                path.display(),
                files.prefix.display()
            )
        })?;
        Ok(reference)
    }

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
            for piece in pieces(0..contig.length) {
                let place = contig.offset + piece.start..contig.offset + piece.end;
                fasta.spell(place, b"ACGT", |letter| letter.to_ascii_uppercase(), &mut given);
                self.spell(number, piece, &mut own);
                ensure!(own == given, "{} has other bases", quote(contig.name()));
                hasher.update(&given);
            }
            Ok(hasher.finalize().into())
        };
        let checksums: Vec<_> = (0..contigs.len()).into_par_iter().with_max_len(1).map(checksum).collect();
        checksums.into_iter().collect()
    }

    /// Replaces `letters` with a range of a contig in upper case, as far as the contig goes.
    pub(super) fn spell(&self, contig: usize, range: Range<u64>, letters: &mut Vec<u8>) {
        let contig = self.annotations.contigs.get(contig);
        let [start, end] = [range.start, range.end].map(|position| contig.offset + position.min(contig.length));
        self.pac.spell(start, end, letters);
        restore_holes(&self.annotations.holes, start, letters);
    }

    pub(super) fn checksum(&self, contig: usize, range: Range<u64>) -> [u8; 16] {
        let mut hasher = Md5::new();
        let mut letters = Vec::new();
        for piece in pieces(range) {
            self.spell(contig, piece, &mut letters);
            hasher.update(&letters);
        }
        hasher.finalize().into()
    }

    /// Gives each @SQ line, which are those of the contigs in order, the true checksum and address.
    pub fn with_checksums(&self, header: &[u8]) -> Vec<u8> {
        let mut checksums = self.checksums.iter();
        let mut text = Vec::new();
        for line in header.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            let checksum = line.starts_with(b"@SQ\t").then(|| checksums.next()).flatten();
            let is_kept =
                |field: &&[u8]| checksum.is_none() || !(field.starts_with(b"M5:") || field.starts_with(b"UR:"));
            text.extend(line.split(|&byte| byte == b'\t').filter(is_kept).collect::<Vec<_>>().join(&b'\t'));
            if let Some(&checksum) = checksum {
                write!(text, "\tM5:{:032x}{}", u128::from_be_bytes(checksum), self.address)
                    .expect("a Vec takes anything");
            }
            text.push(b'\n');
        }
        text
    }
}

//! The local reference as the FASTA file that htslib reads. A contig is compared with the CRAM file's header when htslib first
//! asks for it, so a file that embeds its reference or uses none needs none.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};

use super::virtual_file::VirtualBytes;
use crate::seq::local_reference::{LocalReference, ReferenceLoader, spells_checksum};
use crate::support::quote;

/// What an @SQ line says.
pub struct HeaderContig {
    pub name: Vec<u8>,
    pub length: u64,
    /// M5 and UR.
    pub checksum: Option<Vec<u8>>,
    pub address: Option<Vec<u8>>,
}

pub struct InputBases {
    contigs: Vec<HeaderContig>,
    local: Option<Arc<LocalReference>>,
    /// The number in `local` of each contig.
    numbers: Vec<Option<usize>>,
    flag: &'static str,
    is_given: bool,
    /// Why a contig that was asked for could not be given.
    failure: OnceLock<String>,
}

/// Each contig starts at a multiple of 2^32 in the virtual file, and is one line. N fills the gaps, so that htslib's reading
/// ahead never touches a contig that it does not need.
const CONTIG_SHIFT: u32 = 32;

impl InputBases {
    pub fn new(contigs: Vec<HeaderContig>, loader: &ReferenceLoader) -> Result<InputBases> {
        let local = if contigs.is_empty() { None } else { loader.get()? };
        let by_name = local.as_deref().map(LocalReference::numbers_by_name).unwrap_or_default();
        let numbers = contigs.iter().map(|contig| by_name.get(&contig.name[..]).copied()).collect();
        let ReferenceLoader { flag, is_given, .. } = *loader;
        Ok(InputBases { contigs, local, numbers, flag, is_given, failure: OnceLock::new() })
    }

    pub fn contigs(&self) -> &[HeaderContig] {
        &self.contigs
    }

    /// The lengths of the contigs that htslib might get.
    pub fn available_lengths(&self) -> Vec<u64> {
        self.contigs.iter().zip(&self.numbers).filter_map(|(contig, number)| number.map(|_| contig.length)).collect()
    }

    /// The text of the virtual file's .fai index.
    pub fn index(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for (number, contig) in (1u64..).zip(&self.contigs) {
            text.extend(&contig.name);
            // htslib would look for a contig of no length in other places.
            writeln!(text, "\t{}\t{}\t{line}\t{line}", contig.length.max(1), number << CONTIG_SHIFT, line = i32::MAX)
                .expect("writing to a Vec cannot fail");
        }
        text
    }

    /// The local reference and the contig's number in it, or why it is not the file's.
    fn find(&self, contig: usize) -> Result<(&LocalReference, usize), String> {
        let HeaderContig { name, length, checksum, .. } = &self.contigs[contig];
        let local = self.local.as_deref().ok_or("none is given")?;
        let lacking = || format!("{} has no contig {}", local.name, quote(name));
        let number = self.numbers[contig].ok_or_else(lacking)?;
        let own_length = local.contigs().get(number).length;
        let difference = match checksum {
            _ if own_length != *length => format!("has {own_length} bases and not {length}"),
            Some(field) if !spells_checksum(field, local.checksum(number)) => {
                format!("has other bases: its M5 is {:032x} and not {}", local.checksum(number), field.escape_ascii())
            }
            None if !self.is_given => "may have other bases, since the header has no M5 for it".into(),
            _ => return Ok((local, number)),
        };
        Err(format!("{} in {} {difference}", quote(name), local.name))
    }

    fn remedy(&self, contig: usize) -> String {
        let address = self.contigs[contig].address.as_ref();
        let hint = address.map_or(String::new(), |address| format!(", which was at {}", address.escape_ascii()));
        format!("give {} the FASTA file that it was written with{hint}", self.flag)
    }

    /// Fails if htslib has asked for bases that it could not be given. It has then had N in their place.
    pub fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(anyhow!("{failure}")))
    }

    /// The error for a container on `contig` that is undamaged, and that htslib still cannot decode.
    pub fn undecodable(&self, contig: i32) -> anyhow::Error {
        let lacks_checksum = |&contig: &usize| self.contigs.get(contig).is_some_and(|contig| contig.checksum.is_none());
        match usize::try_from(contig).ok().filter(lacks_checksum) {
            Some(contig) => anyhow!(
                "the CRAM data cannot be decoded, most likely because {} has other bases in the reference; {}",
                quote(&self.contigs[contig].name),
                self.remedy(contig)
            ),
            None => {
                anyhow!("the CRAM data is malformed; see what `samtools view` says of it, and write the file again")
            }
        }
    }
}

pub struct VirtualFasta {
    bases: Arc<InputBases>,
    letters: Vec<u8>,
}

impl VirtualFasta {
    pub fn new(bases: &Arc<InputBases>) -> VirtualFasta {
        VirtualFasta { bases: Arc::clone(bases), letters: Vec::new() }
    }
}

impl VirtualBytes for VirtualFasta {
    fn at(&mut self, offset: u64, most: usize) -> &[u8] {
        let VirtualFasta { bases, letters } = self;
        let most = most.min(1 << 16);
        let contig = ((offset >> CONTIG_SHIFT) as usize).wrapping_sub(1);
        let start = offset % (1 << CONTIG_SHIFT);
        letters.clear();
        if bases.failure.get().is_none() && bases.contigs.get(contig).is_some_and(|contig| start < contig.length) {
            match bases.find(contig) {
                Ok((local, number)) => local.spell(number, start..start + most as u64, letters),
                Err(cause) => {
                    let remedy = bases.remedy(contig);
                    bases.failure.get_or_init(|| format!("this CRAM file needs its reference, and {cause}; {remedy}"));
                }
            }
        }
        // If this read failed, htslib would print a message of its own.
        letters.resize(most, b'N');
        letters
    }
}

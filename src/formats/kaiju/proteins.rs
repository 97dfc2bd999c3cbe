//! Collects the records of the sources as a set of proteins, with their names.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};

use super::layout::{MAX_NAME_BYTES, check_limits};
use crate::formats::kaiju_alphabet::{KaijuAlphabet, MOST_CODES};
use crate::formats::settings::Quirks;
use crate::seq::database::{DatabaseCounts, DatabaseText, FastaHeader, LetterEncoder, first_word};
use crate::seq::names::NameList;
use crate::sufsort::ProteinSet;
use crate::support::budget::MOST_CORES;
use crate::support::declined::declined;
use crate::support::figures::Count;
use crate::support::huge_pages::GrowingList;
use crate::support::monitor::Monitor;
use crate::support::quote;

/// The codes of `*`, and of a byte that is no letter. No alphabet has as many letters.
const STOP: u8 = MOST_CODES as u8 - 1;
const SKIPPED: u8 = MOST_CODES as u8 - 2;
/// A shorter text of A, C, G, T and N may be proteins.
const LEAST_DNA: u64 = 1000;

pub struct ResidueEncoder([u8; 256]);

impl ResidueEncoder {
    pub fn new(alphabet: &KaijuAlphabet) -> ResidueEncoder {
        ResidueEncoder(std::array::from_fn(|byte| match byte as u8 {
            b'*' => STOP,
            letter if letter.is_ascii_alphabetic() => alphabet.code_of(letter).unwrap_or(alphabet.last_code()),
            _ => SKIPPED,
        }))
    }
}

pub struct EncodedResidues {
    codes: Vec<u8>,
    counts: [u64; MOST_CODES],
}

impl LetterEncoder for ResidueEncoder {
    type Codes = EncodedResidues;

    fn encode(&self, mut letters: Vec<u8>, cuts: &mut [u64]) -> EncodedResidues {
        let mut counts = [0; MOST_CODES];
        let (mut from, mut to) = (0, 0);
        for cut in cuts {
            for at in from..*cut as usize {
                let code = self.0[usize::from(letters[at])];
                counts[usize::from(code) % MOST_CODES] += 1;
                letters[to] = code;
                to += usize::from(code != SKIPPED);
            }
            from = std::mem::replace(cut, to as u64) as usize;
        }
        letters.truncate(to);
        EncodedResidues { codes: letters, counts }
    }
}

pub struct Proteins {
    pub set: ProteinSet,
    pub names: NameList,
    /// The start of each sequence, and then the end of the set.
    pub starts: GrowingList<u64>,
    /// How often each code is in the set.
    pub counts: Vec<u64>,
}

/// Kaiju takes a name's taxon from after its last `_`, or else from all of it.
fn has_taxon(name: &[u8]) -> bool {
    name[memchr::memrchr(b'_', name).map_or(0, |at| at + 1)..].first().is_some_and(u8::is_ascii_digit)
}

pub struct ProteinReader<'a> {
    proteins: Proteins,
    alphabet: &'a KaijuAlphabet,
    quirks: Quirks,
    /// Codes wait here until there is a chunk for each core, since the set's new pages cost more than the copy.
    gathered: Vec<u8>,
    most_gathered: usize,
    /// The stops after the last residue, which count only if another residue follows.
    stops: usize,
    inner_stops: u64,
    /// The file and the line of the last header.
    header: Option<(usize, u64)>,
    without_taxon: u64,
    first_without_taxon: u32,
}

impl<'a> ProteinReader<'a> {
    pub fn new(alphabet: &'a KaijuAlphabet, quirks: Quirks, chunk_bytes: usize) -> Result<Self> {
        let mut starts = GrowingList::new()?;
        starts.push(0)?;
        let counts = vec![0; usize::from(alphabet.last_code()) + 1];
        Ok(ProteinReader {
            proteins: Proteins { set: ProteinSet::new()?, names: NameList::new()?, starts, counts },
            alphabet,
            quirks,
            gathered: Vec::new(),
            most_gathered: chunk_bytes * rayon::current_num_threads().min(MOST_CORES),
            stops: 0,
            inner_stops: 0,
            header: None,
            without_taxon: 0,
            first_without_taxon: 0,
        })
    }

    fn length(&self) -> u64 {
        self.proteins.set.len() + self.gathered.len() as u64
    }

    fn flush(&mut self) -> Result<()> {
        self.proteins.set.append(&[&self.gathered])?;
        self.gathered.clear();
        Ok(())
    }

    /// Logs what is odd, and refuses what cannot be a database of proteins.
    pub fn finish(mut self, monitor: &Monitor) -> Result<Proteins> {
        self.flush()?;
        let Proteins { set, names, counts, .. } = &mut self.proteins;
        counts[0] = names.len();
        counts[usize::from(self.alphabet.last_code())] += self.inner_stops;
        let residues = set.len() - names.len();
        ensure!(residues > 0, "there are headers but no residues; put each sequence on the lines after its header");
        let count_of = |letter| self.alphabet.code_of(letter).map(|code| counts[usize::from(code)]);
        let is_dna =
            count_of(b'L') == Some(0) && b"ACGTN".iter().filter_map(|&base| count_of(base)).sum::<u64>() == residues;
        ensure!(
            !is_dna || residues < LEAST_DNA || self.quirks == Quirks::Kept,
            "this is DNA, not protein: it has only A, C, G, T and N; give the translated sequences, or pass --alphabet DNA"
        );
        if self.without_taxon > 0 {
            monitor.warn(format_args!(
                "{} of the sequences, first {}, have a name that is no taxon and does not end in _ and one; kaijup and kaijux take them, but kaiju assigns no read to them",
                self.without_taxon,
                quote(names.get(self.first_without_taxon))
            ));
        }
        if self.inner_stops > 0 {
            let letter = char::from(self.alphabet.letters()[usize::from(self.alphabet.last_code())]);
            monitor.warn(format_args!(
                "{} stops (*) are inside a sequence, and are indexed as {letter}",
                self.inner_stops
            ));
        }
        monitor.add(Count::WithoutTaxon, self.without_taxon);
        Ok(self.proteins)
    }
}

impl DatabaseText for ProteinReader<'_> {
    type Encoder = ResidueEncoder;

    fn start_record(&mut self, header: &FastaHeader, file: usize, line: u64) -> Result<()> {
        let follows_header = self.header.replace((file, line)) == Some((file, line - 1));
        let with_return;
        let name = if self.quirks == Quirks::Kept {
            ensure!(
                !follows_header,
                declined(anyhow!(
                    "the real builder would read this header as residues; remove the empty record above it"
                ))
            );
            with_return = [&header.title[..], if header.has_return { b"\r" } else { b"" }].concat();
            first_word(&with_return[..with_return.len().min(MAX_NAME_BYTES)])
        } else {
            let name = first_word(header.title.trim_ascii_start());
            ensure!(
                (1..=MAX_NAME_BYTES).contains(&name.len()),
                "the name has {} bytes, and Kaiju's files hold 1 to {MAX_NAME_BYTES}; mend it",
                name.len()
            );
            name
        };
        let number = self.proteins.names.push(name)?;
        if !has_taxon(name) {
            self.first_without_taxon = if self.without_taxon == 0 { number } else { self.first_without_taxon };
            self.without_taxon += 1;
        }
        Ok(())
    }

    fn start_chunk(&mut self, codes: &EncodedResidues) -> Result<()> {
        self.proteins.counts.iter_mut().zip(codes.counts).for_each(|(total, count)| *total += count);
        if self.gathered.len() >= self.most_gathered { self.flush() } else { Ok(()) }
    }

    fn append(&mut self, encoded: &EncodedResidues, range: Range<u64>) -> Result<()> {
        let codes = &encoded.codes[range.start as usize..range.end as usize];
        let mut start = 0;
        for end in memchr::memchr_iter(STOP, codes).chain([codes.len()]) {
            if start < end {
                self.inner_stops += self.stops as u64;
                self.gathered.extend(std::iter::repeat_n(self.alphabet.last_code(), std::mem::take(&mut self.stops)));
                self.gathered.extend_from_slice(&codes[start..end]);
            }
            self.stops += usize::from(end < codes.len());
            start = end + 1;
        }
        Ok(())
    }

    fn end_record(&mut self) -> Result<()> {
        self.stops = 0;
        self.gathered.push(0);
        check_limits(self.proteins.names.len(), self.length())?;
        let end = self.length();
        self.proteins.starts.push(end)
    }

    fn counts(&self) -> DatabaseCounts {
        let names = &self.proteins.names;
        let ends = self.proteins.starts.len() as u64 - 1;
        DatabaseCounts { sequences: names.len(), name_bytes: names.text_bytes(), letters: self.length() - ends }
    }

    fn bytes_for(&self, counts: DatabaseCounts) -> u64 {
        ProteinSet::bytes_for(counts.letters + counts.sequences)
            + 2 * counts.letters.min(self.most_gathered as u64)
            + NameList::bytes_for(counts.sequences, counts.name_bytes)
            + GrowingList::<u64>::bytes_for(counts.sequences)
    }
}

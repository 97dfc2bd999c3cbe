//! Joins the records of the sources into Centrifuger's text, which has only A, C, G and T and no separators.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use multiversion::multiversion;

use super::taxa::Taxa;
use crate::formats::settings::{IndexSettings, Quirks};
use crate::seq::database::{DatabaseCounts, DatabaseText, FastaHeader, LetterEncoder, first_word, pack_word};
use crate::seq::packed::{PackedDna, TextSegment, window};
use crate::seq::{AMBIGUOUS, encode, ensure_not_protein, is_only_in_proteins};
use crate::sufsort::MAX_SYMBOLS;
use crate::support::declined::declined;
use crate::support::figures::Count;
use crate::support::huge_pages::GrowingList;
use crate::support::monitor::Monitor;
use crate::support::quote;

pub struct BaseEncoder(pub Quirks);

#[derive(Default)]
pub struct EncodedBases {
    words: Vec<u64>,
    tally: LetterTally,
}

#[derive(Clone, Copy, Default)]
struct LetterTally {
    letters: u64,
    /// The letters that only proteins have.
    amino_acids: u64,
    /// The bases that are deleted only because the real builder deletes them.
    lost: u64,
}

/// Packs the bases among `letters`. Most stretches of 32 are all bases, and are converted at once.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt+popcnt"))]
fn encode_bases(mut letters: Vec<u8>, cuts: &mut [u64], quirks: Quirks) -> EncodedBases {
    let mut tally = LetterTally { letters: letters.len() as u64, ..LetterTally::default() };
    let case_bit = if quirks == Quirks::Kept { 0x20 } else { 0 };
    let (mut from, mut to) = (0, 0);
    for cut in cuts {
        let end = *cut as usize;
        while from < end {
            if let Some(stretch) = letters[from..end].first_chunk::<32>() {
                let mut codes = [0; 32];
                codes.iter_mut().zip(stretch).for_each(|(code, &letter)| *code = encode(letter) | letter & case_bit);
                if codes.iter().fold(0, |all, code| all | code) < AMBIGUOUS {
                    letters[to..to + 32].copy_from_slice(&codes);
                    (from, to) = (from + 32, to + 32);
                    continue;
                }
            }
            for at in from..end.min(from + 32) {
                let upper = letters[at].to_ascii_uppercase();
                let code = encode(if upper == b'U' { b'T' } else { upper });
                let is_lost = code < AMBIGUOUS && quirks == Quirks::Kept && (upper != letters[at] || upper == b'U');
                tally.lost += u64::from(is_lost);
                tally.amino_acids += u64::from(is_only_in_proteins(upper));
                letters[to] = code;
                to += usize::from(code < AMBIGUOUS && !is_lost);
            }
            from = end.min(from + 32);
        }
        *cut = to as u64;
    }
    letters.resize(to.next_multiple_of(32), 0);
    let mut words = Vec::with_capacity(letters.len() / 32);
    for codes in letters.as_chunks().0 {
        words.push(pack_word(codes));
    }
    EncodedBases { words, tally }
}

impl LetterEncoder for BaseEncoder {
    type Codes = EncodedBases;

    fn encode(&self, letters: Vec<u8>, cuts: &mut [u64]) -> EncodedBases {
        encode_bases(letters, cuts, self.0)
    }
}

/// The records that something is true of, for the log.
#[derive(Default)]
struct OddRecords {
    count: u64,
    first: Vec<u8>,
}

impl OddRecords {
    fn add(&mut self, name: &[u8]) {
        if self.count == 0 {
            self.first = name.into();
        }
        self.count += 1;
    }

    fn warn(&self, oddity: &str, monitor: &Monitor) {
        if self.count > 0 {
            monitor.warn(format_args!("{} of the sequences, first {}, {oddity}", self.count, quote(&self.first)));
        }
    }
}

/// The text, and the stretch of it that each sequence has.
pub struct Genomes {
    pub text: PackedDna,
    /// The start of each stretch, and then the end of the last.
    pub starts: GrowingList<u64>,
    /// The number of each stretch's sequence.
    pub numbers: GrowingList<u32>,
}

impl Genomes {
    fn new(text: PackedDna) -> Result<Genomes> {
        let mut starts = GrowingList::new()?;
        starts.push(0)?;
        Ok(Genomes { text, starts, numbers: GrowingList::new()? })
    }

    pub fn bytes_for(counts: DatabaseCounts) -> u64 {
        let lists = GrowingList::<u64>::bytes_for(counts.sequences) + GrowingList::<u32>::bytes_for(counts.sequences);
        PackedDna::bytes_for(counts.letters) + lists
    }

    pub fn stretch(&self, index: usize) -> Range<u64> {
        self.starts[index]..self.starts[index + 1]
    }

    fn end(&self) -> u64 {
        self.starts[self.numbers.len()]
    }

    /// Gives the bases from the last stretch up to `end` to a sequence. With `extends` they go to that stretch.
    fn assign(&mut self, end: u64, number: u32, extends: bool) -> Result<()> {
        if extends {
            self.starts[self.numbers.len()] = end;
            return Ok(());
        }
        self.starts.push(end)?;
        self.numbers.push(number)
    }

    /// Whether the bases after the last stretch are those of `stretch`.
    fn ends_with(&self, stretch: Range<u64>) -> bool {
        let length = stretch.end - stretch.start;
        let symbols =
            |start: u64, offset: u64| window(self.text.words(), start + offset) >> (64 - 2 * (length - offset).min(32));
        self.text.len() - self.end() == length
            && (0..length).step_by(32).all(|offset| symbols(stretch.start, offset) == symbols(self.end(), offset))
    }

    /// The memory that `joined_by_taxon` takes beside the genomes.
    pub fn joining_bytes(counts: DatabaseCounts) -> u64 {
        Genomes::bytes_for(counts) + counts.sequences * (size_of::<TextSegment>() + 2 * size_of::<u64>()) as u64
    }

    /// The same bases with one stretch for each taxon, by rising number.
    pub fn joined_by_taxon(&self, taxa: &Taxa) -> Result<Genomes> {
        let taxon = |&index: &u32| taxa.taxon_of(self.numbers[index as usize]);
        let mut order: Vec<u32> = (0..self.numbers.len() as u32).collect();
        order.sort_by_key(taxon);
        let segment = |&index: &u32| {
            let Range { start, end } = self.stretch(index as usize);
            TextSegment { from: start, length: end - start, is_reversed: false, convert: |word| word }
        };
        let segments: Vec<_> = order.iter().map(segment).collect();
        let mut joined = Genomes::new(self.text.gather(&segments)?)?;
        for (taxon, segment) in order.iter().map(taxon).zip(segments) {
            joined.assign(joined.end() + segment.length, taxon, joined.numbers.last() == Some(&taxon))?;
        }
        Ok(joined)
    }
}

/// Decides what becomes of each record, as it is read.
pub struct GenomeReader<'a> {
    pub genomes: Genomes,
    pub taxa: Taxa,
    tree_bytes: u64,
    settings: &'a IndexSettings,
    subset: Option<u32>,
    /// For each sequence, its first stretch plus one, or 0.
    first_stretches: GrowingList<u32>,
    /// The sequence of the record that is being read, unless that is left out.
    current: Option<u32>,
    letters: LetterTally,
    with_taxon: u64,
    outside_subset: u64,
    without_taxon: OddRecords,
    short: OddRecords,
    repeated: OddRecords,
    namesakes: OddRecords,
}

impl<'a> GenomeReader<'a> {
    pub fn new(taxa: Taxa, settings: &'a IndexSettings) -> Result<Self> {
        let number_of = |id| {
            taxa.number_of(id)
                .with_context(|| format!("no sequence of {} is under taxon {id}; check --subset-tax", taxa.table_name))
        };
        Ok(GenomeReader {
            genomes: Genomes::new(PackedDna::zeroed(0)?)?,
            subset: settings.centrifuger.subset.map(number_of).transpose()?,
            tree_bytes: taxa.tree_bytes(),
            taxa,
            settings,
            first_stretches: GrowingList::new()?,
            current: None,
            letters: LetterTally::default(),
            with_taxon: 0,
            outside_subset: 0,
            without_taxon: OddRecords::default(),
            short: OddRecords::default(),
            repeated: OddRecords::default(),
            namesakes: OddRecords::default(),
        })
    }

    fn name_in<'t>(&self, title: &'t [u8]) -> Result<&'t [u8]> {
        if self.settings.quirks == Quirks::Kept {
            // The real builder reads a sequence's name as that of a read, and so drops the number of a mate.
            let name = first_word(title);
            return Ok(name.strip_suffix(b"/1").or(name.strip_suffix(b"/2")).unwrap_or(name));
        }
        let name = first_word(title.trim_ascii_start());
        ensure!(!name.is_empty(), "the sequence has no name; put one straight after the '>'");
        Ok(name)
    }

    /// Logs what was left out, and refuses an index that would classify nothing.
    pub fn conclude(&self, monitor: &Monitor) -> Result<()> {
        let own = &self.settings.centrifuger;
        let table = &self.taxa.table_name;
        let least = own.lookup_bases + 1;
        ensure!(
            self.with_taxon > 0 || self.without_taxon.count == 0,
            "{table} gives no sequence a taxon of the tree; its names must be the first words of the headers, such as {}",
            quote(&self.without_taxon.first)
        );
        let fate = if own.skips_uncategorized {
            "; those that it lacks are left out"
        } else {
            ", so no read is assigned to them"
        };
        self.without_taxon.warn(&format!("have no taxon of the tree in {table}{fate}"), monitor);
        self.short.warn(&format!("have fewer than {least} bases and are left out"), monitor);
        self.repeated.warn("have been read before and are left out", monitor);
        self.namesakes.warn("have an earlier one's name but other bases, and are added to it", monitor);
        if self.letters.lost > 0 {
            monitor.warn(format_args!(
                "{} bases are lower-case or U, and are deleted as by the real builder; `bwtsw-gpu build` keeps them",
                self.letters.lost
            ));
        }
        monitor.add(Count::WithoutTaxon, self.without_taxon.count);
        monitor.add(Count::RecordsLeftOut, self.outside_subset + self.short.count + self.repeated.count);
        ensure!(
            !self.genomes.numbers.is_empty(),
            "no sequence is left to index; each needs {least} bases, and a taxon under any --subset-tax"
        );
        Ok(())
    }
}

impl DatabaseText for GenomeReader<'_> {
    type Encoder = BaseEncoder;

    fn start_record(&mut self, header: &FastaHeader, file: usize, _: u64) -> Result<()> {
        let of_file = self.taxa.file_sequences.get(file).copied();
        let name = if of_file.is_some() { first_word(&header.title) } else { self.name_in(&header.title)? };
        let listed = of_file.or_else(|| self.taxa.sequences.find(name)).filter(|&number| self.taxa.is_listed(number));
        self.current = None;
        if self.subset.is_some_and(|subset| !listed.is_some_and(|number| self.taxa.is_under(number, subset))) {
            self.outside_subset += 1;
            return Ok(());
        }
        match listed.is_some_and(|number| self.taxa.has_taxon(number)) {
            true => self.with_taxon += 1,
            false => self.without_taxon.add(name),
        }
        if listed.is_some() || !self.settings.centrifuger.skips_uncategorized {
            self.current = Some(listed.map_or_else(|| self.taxa.sequences.number(name), Ok)?);
        }
        Ok(())
    }

    fn start_chunk(&mut self, codes: &EncodedBases) -> Result<()> {
        self.letters.letters += codes.tally.letters;
        self.letters.amino_acids += codes.tally.amino_acids;
        self.letters.lost += codes.tally.lost;
        ensure_not_protein(self.letters.amino_acids, self.letters.letters)
    }

    fn append(&mut self, codes: &EncodedBases, range: Range<u64>) -> Result<()> {
        let text = &mut self.genomes.text;
        let count = if self.current.is_some() { range.end - range.start } else { 0 };
        ensure!(
            text.len() + count <= MAX_SYMBOLS,
            "there are more bases than the limit of {MAX_SYMBOLS}; index them in parts"
        );
        text.append(&codes.words, range.start, count)
    }

    fn end_record(&mut self) -> Result<()> {
        let Some(number) = self.current else { return Ok(()) };
        while self.first_stretches.len() <= number as usize {
            self.first_stretches.push(0)?;
        }
        let genomes = &mut self.genomes;
        let name = self.taxa.sequences.list.get(number);
        let first = self.first_stretches[number as usize].checked_sub(1).map(|first| genomes.stretch(first as usize));
        let is_file = !self.taxa.file_sequences.is_empty();
        let is_repeat = !is_file
            && first.clone().is_some_and(|first| self.settings.quirks == Quirks::Kept || genomes.ends_with(first));
        if is_repeat || genomes.text.len() - genomes.end() <= self.settings.centrifuger.lookup_bases.into() {
            if is_repeat { &mut self.repeated } else { &mut self.short }.add(name);
            genomes.text.truncate(genomes.end());
            return Ok(());
        }
        ensure!(genomes.numbers.len() < u32::MAX as usize - 1, "there are 2^32 sequences; index them in parts");
        match first {
            None => self.first_stretches[number as usize] = genomes.numbers.len() as u32 + 1,
            Some(_) if !is_file => self.namesakes.add(name),
            // The real builder gives a file's later records to whichever sequence came last.
            Some(_) => ensure!(
                genomes.numbers.last() == Some(&number),
                declined(anyhow!("an earlier file has the name {}; rename one", quote(name)))
            ),
        }
        genomes.assign(genomes.text.len(), number, is_file && first.is_some())
    }

    /// The names are those that the table lacks, and `taxa` already has them.
    fn counts(&self) -> DatabaseCounts {
        DatabaseCounts { sequences: self.genomes.numbers.len() as u64, name_bytes: 0, letters: self.genomes.text.len() }
    }

    fn bytes_for(&self, counts: DatabaseCounts) -> u64 {
        let unread = counts.sequences - self.genomes.numbers.len() as u64;
        self.tree_bytes
            + self.taxa.bytes_with(unread, counts.name_bytes)
            + GrowingList::<u32>::bytes_for(self.taxa.sequences.list.len() + unread)
            + Genomes::bytes_for(counts)
    }
}

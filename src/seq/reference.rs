//! Reads a FASTA reference, on all cores, into packed DNA with its contigs and ambiguous runs.

use std::mem::take;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rayon::prelude::*;

use super::contigs::{Contig, Contigs, Hole, MAX_CONTIG_BASES, MAX_CONTIGS, MAX_NAME_BYTES, holes_in, is_uracil};
pub use super::fasta_chunk::SoftMasking;
use super::fasta_chunk::{self, FastaChunk, FastaHeader, ParsedFasta};
use super::input::Input;
use super::layout::{Detail, FaiEntry, LineRecorder, LineRun};
use super::packed::PackedDna;
use crate::machine::Machine;
use crate::support::budget::Budget;
use crate::support::declined::declined;
use crate::support::digest::Digest;
use crate::support::monitor::Monitor;
use crate::support::pipeline::map_on_cores;
use crate::support::{lock, quote};

/// What the caller can take, and what it needs beside the bases.
pub struct ParseOptions {
    /// The most bases, and what to say past that.
    pub bases: u64,
    pub remedy: &'static str,

    pub case: SoftMasking,
    pub lines: Detail,
}

impl ParseOptions {
    pub fn up_to(bases: u64) -> ParseOptions {
        ParseOptions {
            bases,
            remedy: ", which is the limit; index it in parts",

            case: SoftMasking::Ignored,
            lines: Detail::None,
        }
    }
}

/// How large a reference is.
#[derive(Clone, Copy, Default)]
pub struct ReferenceCounts {
    pub contigs: u64,
    pub title_bytes: u64,
    pub holes: u64,
    /// The holes that are runs of U.
    pub uracil_runs: u64,
    pub lower_case_runs: u64,
    pub line_runs: u64,
}

impl ReferenceCounts {
    /// The most memory that all but the bases take, while lists grow and while names are checked.
    pub fn bytes(&self, options: &ParseOptions) -> u64 {
        let layout = if options.lines > Detail::None { size_of::<FaiEntry>() as u64 } else { 0 };
        let each = Contigs::BYTES_EACH + (size_of::<u64>() + size_of::<u32>()) as u64 + layout;
        let runs = self.line_runs * size_of::<LineRun>() as u64
            + self.holes * size_of::<Hole>() as u64
            + self.lower_case_runs * size_of::<Range<u64>>() as u64;
        (self.contigs * each + self.title_bytes + runs) * 3 / 2
    }
}

/// If it does not fit in the host budget, only its `length` and its `census` are right.
pub struct Reference {
    pub census: ReferenceCounts,
    pub text: PackedDna,
    pub length: u64,
    pub contigs: Contigs,
    pub holes: Vec<Hole>,
    /// The runs of letters outside A to Z, and each contig's lines, if these were asked for.
    pub lower_case: Vec<Range<u64>>,
    pub layouts: Vec<FaiEntry>,
    pub lines: Vec<LineRun>,
    /// Blanks were skipped in a sequence line.
    pub has_blanks: bool,
    /// How many contigs there are up to the end of each file.
    pub file_ends: Vec<usize>,
    /// The files as they are stored, and their size once they are decompressed.
    pub source: Digest,
    pub text_bytes: u64,
    /// See `Summary::blocks`.
    pub blocks: Vec<[u64; 2]>,
    /// The name of what filled the holes last.
    filler: Option<&'static str>,
}

struct ReferenceReader<'a> {
    reference: Reference,
    options: &'a ParseOptions,
    /// The line breaks of the file that is being read, and the line of each header in its own file.
    lines: u64,
    header_lines: Vec<u64>,
    names: Vec<String>,
    /// The contig that is being read: its title, and where it starts.
    title: Vec<u8>,
    start: u64,
    amino_acids: u64,
    host: &'a Budget,
    /// Once the budget has run out, things are only counted, so that the refusal can name the need.
    is_storing: bool,
}

impl ReferenceReader<'_> {
    fn check_length(&self, end: u64) -> Result<()> {
        ensure!(
            end - self.start <= MAX_CONTIG_BASES,
            "contig {} has 2^31 bases or more, which bwa's files and BAM cannot hold; split it",
            quote(Contig { title: &self.title, offset: 0, length: 0 }.name())
        );
        Ok(())
    }

    /// Ends the contig that is being read, if there is one.
    fn end_contig(&mut self, end: u64) -> Result<()> {
        self.check_length(end)?;
        let number = self.reference.contigs.len();
        if self.is_storing && number < self.header_lines.len() {
            self.reference.contigs.push(&self.title, end - self.start);
        }
        self.start = end;
        Ok(())
    }

    fn start_contig(&mut self, header: &FastaHeader) -> Result<()> {
        let offset = self.reference.length + header.bases;
        let line = self.lines + header.lines + 1;
        self.end_contig(offset)?;
        let name = Contig { title: &header.title, offset, length: 0 }.name();
        ensure!(!name.is_empty(), "line {line}: the contig has no name; put one straight after the '>'");
        ensure!(
            name.len() <= MAX_NAME_BYTES,
            "line {line}: the contig's name is over the limit of {MAX_NAME_BYTES} bytes; shorten it"
        );
        ensure!(
            !name.iter().any(u8::is_ascii_control) && !header.title.contains(&0),
            "line {line}: the header of {} has a control character; remove it",
            quote(name)
        );
        ensure!(
            self.reference.census.contigs < MAX_CONTIGS as u64,
            "line {line}: more than the limit of {MAX_CONTIGS} contigs; is this a file of reads?"
        );
        self.title.clone_from(&header.title);
        self.header_lines.extend(self.is_storing.then_some(line));
        self.reference.census.contigs += 1;
        self.reference.census.title_bytes += header.title.len() as u64;
        Ok(())
    }

    fn append(&mut self, parsed: ParsedFasta) -> Result<()> {
        let stored =
            PackedDna::bytes_for(self.reference.length + parsed.bases) + self.reference.census.bytes(self.options);
        self.is_storing &= self.host.fits(stored);
        self.reference.census.holes += parsed.holes.len() as u64;
        self.reference.census.uracil_runs += parsed.holes.iter().filter(|hole| is_uracil(hole.letter)).count() as u64;
        self.reference.has_blanks |= parsed.has_blanks;
        self.reference.census.lower_case_runs += parsed.case_changes.len() as u64 / 2;
        // A header at the very end of the previous chunk starts a contig here too.
        let continues_contig =
            self.start < self.reference.length && parsed.headers.first().is_none_or(|header| header.bases > 0);
        parsed.headers.iter().try_for_each(|header| self.start_contig(header)).map_err(declined)?;
        self.lines += parsed.lines;
        if let Some(problem) = parsed.problem {
            return Err(declined(problem.context(format!("line {}", self.lines + 1))));
        }
        let start = self.reference.length;
        let end = self.reference.length + parsed.bases;
        self.check_length(end).map_err(declined)?;
        ensure!(
            end <= self.options.bases,
            "the reference has more than {} bases{}",
            self.options.bases,
            self.options.remedy
        );

        for hole in &parsed.holes {
            self.amino_acids += if b"EFILPQ".contains(&hole.letter.to_ascii_uppercase()) { hole.length } else { 0 };
            let joins = hole.offset == 0 && continues_contig;
            match self.reference.holes.last_mut() {
                Some(last) if joins && last.letter == hole.letter && last.end() == start => last.length += hole.length,
                _ => self.reference.holes.push(Hole { offset: start + hole.offset, ..*hole }),
            }
        }
        ensure!(
            self.amino_acids * 10 <= end,
            declined(anyhow!(
                "this is protein, not DNA: over a tenth of it is E, F, I, L, P or Q; give the nucleotide FASTA"
            ))
        );
        for run in parsed.case_changes.as_chunks().0.iter().map(|[from, to]| start + from..start + to) {
            match self.reference.lower_case.last_mut() {
                Some(last) if last.end == run.start => last.end = run.end,
                _ => self.reference.lower_case.push(run),
            }
        }
        self.reference.length = end;
        if self.is_storing {
            self.reference.text.append(&parsed.words, 0, parsed.bases)?;
        } else {
            self.reference.holes = Vec::new();
            self.reference.lower_case = Vec::new();
        }
        Ok(())
    }

    fn check_names(&self) -> Result<()> {
        let name = |number: u32| self.reference.contigs.get(number as usize).name();
        let mut numbers: Vec<u32> = (0..self.reference.contigs.len() as u32).collect();
        numbers.par_sort_unstable_by_key(|&number| (name(number), number));
        let repeats = numbers.par_windows(2).filter(|pair| name(pair[0]) == name(pair[1]));
        if let Some(&[first, second]) = repeats.min_by_key(|pair| pair[1]) {
            let file_of = |number: u32| self.reference.file_ends.partition_point(|&end| end <= number as usize);
            let [earlier, line] = [first, second].map(|number| self.header_lines[number as usize]);
            let other = Some(file_of(first)).filter(|&file| file != file_of(second));
            bail!(
                "{}: line {line}: the contig name {} was used on line {earlier}{} already; rename or remove one",
                self.names[file_of(second)],
                quote(name(first)),
                other.map(|file| format!(" of {}", self.names[file])).unwrap_or_default()
            );
        }
        Ok(())
    }

    fn read_file(&mut self, input: Input, monitor: &Monitor) -> Result<()> {
        ensure!(!input.is_bam, "this is a BAM file, and a reference must be FASTA");
        let mut chunks = input.chunks;
        let mut first = chunks.next().context("the file is empty, and a reference must be FASTA")??;
        let above: Vec<u8> = first.drain(..fasta_chunk::first_header(&first).map_err(declined)?).collect();
        if !above.trim_ascii().is_empty() {
            monitor.warn(format_args!("{}: the text above the first '>' is skipped", input.name));
        }
        self.lines = memchr::memchr_iter(b'\n', &above).count() as u64;
        let start = (input.skipped_bytes + above.len()) as u64;
        let layouts = Arc::new(Mutex::new(LineRecorder::starting_at(start, self.options.lines)));
        let follower = (self.options.lines > Detail::None).then(|| Arc::clone(&layouts));
        let case = self.options.case;
        let follow = move |chunk: &Result<Vec<u8>>| {
            follower.iter().zip(chunk).for_each(|(layouts, chunk)| lock(layouts).push(chunk))
        };
        let chunks = fasta_chunk::cut(Box::new([Ok(first)].into_iter().chain(chunks).inspect(follow)));
        let mut earlier_runs = self.reference.census.line_runs;
        for parsed in map_on_cores(chunks, move |chunk: FastaChunk| Ok(fasta_chunk::parse(&chunk, case))) {
            self.append(parsed?)?;
            let mut layouts = lock(&layouts);
            self.reference.census.line_runs = earlier_runs + layouts.runs();
            if !self.is_storing {
                earlier_runs += layouts.runs();
                *layouts = LineRecorder::starting_at(0, self.options.lines);
            }
        }
        self.end_contig(self.reference.length)?;
        let summary = take(&mut *lock(&input.summary));
        let (layouts, lines) = take(&mut *lock(&layouts)).finish();
        let reference = &mut self.reference;
        reference.layouts.extend(layouts);
        reference.lines.extend(lines);
        reference.file_ends.push(reference.contigs.len());
        reference.source = reference.source.followed_by(summary.digest);
        reference.text_bytes += summary.inflated[1];
        reference.blocks = summary.blocks.unwrap_or_default();
        Ok(())
    }
}

impl Reference {
    /// One that is made of another, and of no file.
    pub fn derived(contigs: Contigs, holes: Vec<Hole>) -> Result<Reference> {
        Ok(Reference {
            census: ReferenceCounts::default(),
            text: PackedDna::zeroed(0)?,
            length: contigs.bases(),
            contigs,
            filler: None,
            holes,
            lower_case: Vec::new(),
            layouts: Vec::new(),
            lines: Vec::new(),
            has_blanks: false,
            file_ends: Vec::new(),
            source: Digest::default(),
            text_bytes: 0,
            blocks: Vec::new(),
        })
    }

    /// Reads one genome from one file or from several.
    pub fn read(
        inputs: impl IntoIterator<Item = Result<Input>>,
        options: &ParseOptions,
        machine: &Machine,
    ) -> Result<Reference> {
        let mut builder = ReferenceReader {
            reference: Reference::derived(Contigs::default(), Vec::new())?,
            options,
            lines: 0,
            header_lines: Vec::new(),
            names: Vec::new(),
            title: Vec::new(),
            start: 0,
            amino_acids: 0,
            host: &machine.host,
            is_storing: true,
        };
        for input in inputs {
            let input = input?;
            let name = input.name.clone();
            builder.names.push(name.clone());
            builder.read_file(input, &machine.monitor).context(name)?;
        }
        if builder.is_storing {
            builder.check_names().map_err(declined)?;
        }
        let names = builder.names.join(", ");
        let reference = builder.reference;
        ensure!(
            reference.length > 0,
            "{names}: there are headers but no bases; put each sequence on the lines after its header"
        );
        reference.warn_of_oddities(&|message| machine.monitor.warn(format_args!("{names}: {message}")));
        Ok(reference)
    }

    /// Replaces `letters` by the bases in `range`, spelled as `alphabet` says. `ambiguous` respells any other letter.
    pub fn spell(&self, range: Range<u64>, alphabet: &[u8; 4], ambiguous: impl Fn(u8) -> u8, letters: &mut Vec<u8>) {
        self.text.unpack(range.clone(), alphabet, letters);
        for hole in holes_in(&self.holes, range.clone()) {
            letters[(hole.offset - range.start) as usize..][..hole.length as usize].fill(ambiguous(hole.letter));
        }
    }

    fn warn_of_oddities(&self, warn: &dyn Fn(String)) {
        let warn_of = |odd: fn(&Contig) -> bool, oddity: &str| {
            let mut contigs = self.contigs.iter().filter(|contig| odd(contig));
            if let Some(first) = contigs.next() {
                let others =
                    Some(contigs.count()).filter(|&count| count > 0).map(|count| format!(" (and {count} more)"));
                warn(format!("contig {}{} {oddity}", quote(first.name()), others.unwrap_or_default()));
            }
        };
        warn_of(|contig| contig.length == 0, "is empty, which some tools refuse in a SAM header");
        warn_of(
            |contig| memchr::memchr2(b';', b',', contig.name()).is_some(),
            "has ';' or ',' in its name, which makes XA tags ambiguous",
        );
    }

    /// For a format that takes U for an ambiguous letter.
    pub fn warn_of_uracil(&self, monitor: &Monitor) {
        if self.census.uracil_runs > 0 {
            monitor.warn(
                "U is indexed as an ambiguous base, as by the tool that is replaced; change it to T if this is RNA",
            );
        }
    }

    /// The first contig that has more U than T, and is long enough for that to mean something.
    pub fn first_rna_contig(&self) -> Option<Contig<'_>> {
        const LEAST_BASES: u64 = 16;
        const AT_ONCE: u64 = 1 << 16;
        let mut letters = Vec::new();
        let is_rna = |contig: &Contig| {
            let holes = holes_in(&self.holes, contig.offset..contig.end());
            let uracils: u64 = holes.filter(|hole| is_uracil(hole.letter)).map(|hole| hole.length).sum();
            let mut thymines = 0;
            (contig.offset..contig.end()).step_by(AT_ONCE as usize).all(|start| {
                self.spell(start..contig.end().min(start + AT_ONCE), b"ACGT", |letter| letter, &mut letters);
                thymines += memchr::memchr_iter(b'T', &letters).count() as u64;
                thymines < uracils
            })
        };
        self.contigs.iter().filter(|contig| self.census.uracil_runs > 0 && contig.length >= LEAST_BASES).find(is_rna)
    }

    /// A CRC-32 of the contigs' names, lengths and bases, which is the same however the FASTA file is wrapped, masked
    /// or compressed. It must be taken before the holes are filled.
    pub fn checksum(&self) -> u32 {
        let mut digest = Digest::of(bytemuck::cast_slice(&self.text.words()[..self.length.div_ceil(32) as usize]));
        for contig in self.contigs.iter() {
            digest.extend(contig.name());
            digest.extend(&contig.length.to_le_bytes());
        }
        // A hole has the code of A, so the sum of its positions tells the two apart, wherever case cuts it into runs.
        let up_to = |end: u64| u128::from(end) * u128::from(end);
        digest
            .extend(&self.holes.iter().map(|hole| up_to(hole.end()) - up_to(hole.offset)).sum::<u128>().to_le_bytes());
        digest.checksum
    }

    /// Makes `text` the forward strand, whose ambiguous bases have, in file order, the codes that `next` draws.
    /// A `filler` always draws the same.
    pub fn fill_holes(&mut self, filler: &'static str, mut next: impl FnMut() -> u64) {
        if self.text.len() > self.length {
            self.text.truncate(self.length);
        }
        if self.filler.replace(filler) != Some(filler) {
            self.holes.iter().for_each(|hole| self.text.overwrite(hole.offset..hole.end(), &mut next));
        }
    }

    /// The holes, if that `filler` drew their bases.
    pub fn holes_filled_by(&self, filler: &str) -> &[Hole] {
        if self.filler == Some(filler) { &self.holes } else { &[] }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seq::{AMBIGUOUS, encode};
    use crate::testing::{Device, check_property, input_in_chunks, machine};

    fn read(text: &[u8], chunk: usize) -> Result<Reference> {
        Reference::read([Ok(input_in_chunks(text, chunk))], &ParseOptions::up_to(1000), &machine(&Device::Cpu))
    }

    #[test]
    fn the_cuts_between_chunks_change_nothing() {
        // Each letter comes with whether a line ends after it.
        let contig =
            prop::collection::vec((prop::sample::select(&b"ACgtNNNNNnR"[..]), prop::bool::weighted(0.05)), 0..90);
        let contigs =
            prop::collection::vec(contig, 1..6).prop_filter("there are bases", |contigs| !contigs[0].is_empty());
        let line_ends = prop::sample::select(&["\n", "\r\n", " \n\n"][..]);
        check_property(300, (contigs, line_ends, 1..60usize), |(contigs, line_end, chunk)| {
            let mut text = Vec::new();
            let mut letters = Vec::new();
            let mut holes = Vec::new();
            for (number, contig) in contigs.iter().enumerate() {
                text.extend(format!(">c{number} a > b{line_end}").bytes());
                for run in contig.chunk_by(|left, right| left.0 == right.0) {
                    let hole = Hole { offset: letters.len() as u64, length: run.len() as u64, letter: run[0].0 };
                    holes.extend((encode(hole.letter) == AMBIGUOUS).then_some(hole));
                    letters.extend(run.iter().map(|&(letter, _)| letter));
                }
                for (index, &(letter, ends_line)) in contig.iter().enumerate() {
                    text.push(letter);
                    text.extend(if ends_line || index + 1 == contig.len() { line_end } else { "" }.bytes());
                }
            }
            let lengths: Vec<u64> = contigs.iter().map(|contig| contig.len() as u64).collect();
            let mut reference = read(&text, chunk).unwrap();
            reference.fill_holes("A", || 0);
            let codes: Vec<u8> = letters.iter().map(|&letter| encode(letter) % 4).collect();
            assert_eq!(reference.text.words(), PackedDna::from_codes(&codes).unwrap().words());
            assert_eq!(reference.holes, holes);
            assert_eq!(reference.contigs.iter().map(|contig| contig.length).collect::<Vec<_>>(), lengths);
        });
    }

    #[test]
    fn an_error_names_its_line_wherever_the_chunks_are_cut() {
        for chunk in 1..30 {
            let error = read(b">a\nACGT\r\n\nACGT>b\nACGT\n", chunk).err().unwrap();
            assert!(format!("{error:#}").contains("line 4: a '>' inside"), "{error:#}");
        }
    }
}

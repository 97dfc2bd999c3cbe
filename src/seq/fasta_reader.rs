//! Reads and checks the FASTA files of a reference, on all cores.

use std::mem::take;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::alphabet::{ensure_not_protein, is_only_in_proteins};
use super::contigs::{Contig, Contigs, Hole, MAX_CONTIG_BASES, MAX_CONTIGS, MAX_NAME_BYTES, is_uracil};
use super::fasta_chunk::{self, FastaChunk, FastaHeader, ParsedFasta};
use super::input::Input;
use super::layout::{Detail, LineRecorder};
use super::packed::PackedDna;
use super::reference::{ParseOptions, Reference};
use crate::machine::Machine;
use crate::support::budget::Budget;
use crate::support::declined::declined;
use crate::support::monitor::Monitor;
use crate::support::pipeline::map_on_cores;
use crate::support::{lock, quote};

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
    /// False once the budget has run out. Parsing then only counts, so that the refusal can name the memory needed.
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
            self.reference.counts.contigs < MAX_CONTIGS as u64,
            "line {line}: more than the limit of {MAX_CONTIGS} contigs; is this a file of reads?"
        );
        self.title.clone_from(&header.title);
        self.header_lines.extend(self.is_storing.then_some(line));
        self.reference.counts.contigs += 1;
        self.reference.counts.title_bytes += header.title.len() as u64;
        Ok(())
    }

    fn append(&mut self, parsed: ParsedFasta) -> Result<()> {
        let stored =
            PackedDna::bytes_for(self.reference.length + parsed.bases) + self.reference.counts.bytes(self.options);
        self.is_storing &= self.host.fits(stored);
        self.reference.counts.holes += parsed.holes.len() as u64;
        self.reference.counts.uracil_runs += parsed.holes.iter().filter(|hole| is_uracil(hole.letter)).count() as u64;
        self.reference.has_blanks |= parsed.has_blanks;
        self.reference.counts.lower_case_runs += parsed.case_changes.len() as u64 / 2;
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
            self.amino_acids += if is_only_in_proteins(hole.letter) { hole.length } else { 0 };
            let joins = hole.offset == 0 && continues_contig;
            match self.reference.holes.last_mut() {
                Some(last) if joins && last.letter == hole.letter && last.end() == start => last.length += hole.length,
                _ => self.reference.holes.push(Hole { offset: start + hole.offset, ..*hole }),
            }
        }
        ensure_not_protein(self.amino_acids, end)?;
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

    fn read_file(&mut self, mut input: Input, monitor: &Monitor) -> Result<()> {
        let above = fasta_chunk::skip_to_first_header(&mut input, monitor)?;
        self.lines = memchr::memchr_iter(b'\n', &above).count() as u64;
        let start = (input.skipped_bytes + above.len()) as u64;
        let layouts = Arc::new(Mutex::new(LineRecorder::starting_at(start, self.options.lines)));
        let follower = (self.options.lines > Detail::None).then(|| Arc::clone(&layouts));
        let case = self.options.case;
        let follow = move |chunk: &Result<Vec<u8>>| {
            follower.iter().zip(chunk).for_each(|(layouts, chunk)| lock(layouts).push(chunk))
        };
        let chunks = fasta_chunk::cut(Box::new(input.chunks.inspect(follow)));
        let mut earlier_runs = self.reference.counts.line_runs;
        for parsed in map_on_cores(chunks, move |chunk: FastaChunk| Ok(fasta_chunk::parse(&chunk, case))) {
            self.append(parsed?)?;
            let mut layouts = lock(&layouts);
            self.reference.counts.line_runs = earlier_runs + layouts.runs();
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
    /// Reads one genome from one file or from several.
    pub fn read(
        inputs: impl IntoIterator<Item = Result<Input>>,
        options: &ParseOptions,
        machine: &Machine,
    ) -> Result<Reference> {
        Reference::read_within(inputs, options, &machine.host, &machine.monitor)
    }

    /// The same in a budget of its own.
    pub fn read_within(
        inputs: impl IntoIterator<Item = Result<Input>>,
        options: &ParseOptions,
        host: &Budget,
        monitor: &Monitor,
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
            host,
            is_storing: true,
        };
        for input in inputs {
            let input = input?;
            let name = input.name.clone();
            builder.names.push(name.clone());
            builder.read_file(input, monitor).context(name)?;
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
        reference.warn_of_oddities(&|message| monitor.warn(format_args!("{names}: {message}")));
        Ok(reference)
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

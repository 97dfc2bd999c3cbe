//! A random case of `mem` once more, in a way that bwa does not have. bwa's records say what each must give.

use std::fs;

use bwtsw_gpu::testing::*;
use bwtsw_gpu::{Aligner, Device, Read, Resources};

use crate::trial::Trial;

/// A case that has agreed with bwa.
pub struct Case<'a> {
    pub trial: &'a Trial,
    /// For a run that is refused, whose threads hold its memory a little longer.
    pub spare_runner: &'a dyn Fn() -> Runner,
    pub flags: &'a str,
    /// One file, or the two of pairs.
    pub files: &'a [String],
    pub expected: Vec<String>,
}

fn field(record: &str, number: usize) -> &str {
    record.split('\t').nth(number).unwrap()
}

fn flags_of(record: &str) -> u16 {
    field(record, 1).parse().unwrap()
}

/// Whether a read is unmapped, and still has the MAPQ or the flag of a place.
fn has_unplaced(records: &[String]) -> bool {
    records.iter().any(|record| flags_of(record) & 0x4 != 0 && (field(record, 4) != "0" || flags_of(record) & 0x2 != 0))
}

/// The reads of a file whose records have a line each for bases and qualities.
fn reads_in(text: &str) -> Vec<Read<'_>> {
    let lines: Vec<_> = text.lines().map(str::as_bytes).collect();
    let records = lines.chunks(if text.starts_with('>') { 2 } else { 4 });
    let reads = records.map(|lines| (Read::new(&lines[0][1..], lines[1]), lines.get(3).copied()));
    reads.map(|(read, qualities)| qualities.map_or(read, |qualities| read.with_qualities(qualities))).collect()
}

impl Case<'_> {
    fn line(&self, more_flags: &str) -> String {
        format!("mem {} {more_flags} {} {}", self.flags, self.trial.path("bwa"), self.files.join(" "))
    }

    fn records(&self, line: &str) -> Vec<String> {
        self.trial.records(&self.trial.runner, line).unwrap()
    }

    fn attempt(&self, line: &str) -> Result<Vec<String>, String> {
        self.trial.records(&(self.spare_runner)(), line)
    }

    #[track_caller]
    fn check(&self, holds: bool) {
        assert!(holds, "seed {}: {}", self.trial.seed, self.line(""));
    }

    fn in_shards(mut self) {
        let shard = |number| self.records(&self.line(&format!("--shard {number}/2")));
        let mut records = [shard(1), shard(2)].concat();
        records.sort();
        self.expected.sort();
        self.check(records == self.expected);
    }

    fn without_unmapped(mut self) {
        self.expected.retain(|record| !matches!(flags_of(record) & 0xd, 0x4 | 0xd));
        self.check(self.records(&self.line("--no-unmapped")) == self.expected);
    }

    /// That changes the strands of unmapped reads, the ends of CIGARs and tags, but no place.
    fn strictly(self) {
        // bwa unescapes such an ID once for the records and twice for the header, so the two disagree.
        if self.flags.contains(r"ID:a\\t") && !self.expected.is_empty() {
            return self
                .check(self.attempt(&self.line("--strict-sam")).is_err_and(|error| error.contains("no @RG line")));
        }
        if has_unplaced(&self.expected) {
            return self.check(!has_unplaced(&self.records(&self.line("--strict-sam"))));
        }
        let place =
            |record: &String| (flags_of(record) & !0x30, [0, 2, 3, 4, 6, 7].map(|at| field(record, at).to_owned()));
        let records = self.records(&self.line("--strict-sam"));
        self.check(records.iter().map(place).eq(self.expected.iter().map(place)));
    }

    fn read_from_bam(self, times_named: usize) {
        if self.files.len() == 2 && !["-C", "-H"].iter().any(|flag| self.flags.contains(flag)) {
            let bam = self.trial.path("reads.bam");
            self.trial.runner.run(&self.line(&format!("-o {bam}"))).unwrap();
            let line = Case { files: &vec![bam; times_named], expected: Vec::new(), ..self }.line("");
            self.check(self.records(&line) == self.expected);
        }
    }

    fn in_memory(self) {
        let mut resources = Resources::default();
        resources.device = Device::Cpu;
        let flags = self.flags.split_whitespace().filter(|&flag| flag != "-p");
        let aligner = Aligner::mem(self.trial.path("bwa"), flags, resources).unwrap();
        let texts: Vec<_> = self.files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        let records = match &texts.iter().map(|text| reads_in(text)).collect::<Vec<_>>()[..] {
            [first, second] => {
                aligner.align_pairs(&first.iter().zip(second).map(|(&a, &b)| [a, b]).collect::<Vec<_>>())
            }
            [reads] if !self.flags.contains("-p") => aligner.align(reads),
            _ => return,
        };
        self.check(records.unwrap().map(|record| self.trial.comparable(&record.unwrap())).eq(self.expected.clone()));
    }

    /// Closes in on the least budget that is accepted, unless long reads would make that slow.
    fn in_any_budget(self) {
        if self.expected.iter().any(|record| field(record, 9).len() > 500) {
            return;
        }
        let mut budgets = 0..1 << 32;
        while budgets.end - budgets.start > 2000 {
            let budget = u64::midpoint(budgets.start, budgets.end);
            match self.trial.records(&Runner::within("cpu", budget), &self.line("")) {
                Ok(records) => {
                    self.check(records == self.expected);
                    budgets.end = budget;
                }
                Err(refusal) => {
                    self.check(refusal.contains("of host memory"));
                    budgets.start = budget;
                }
            }
        }
        self.check(budgets.end < 1 << 32);
    }

    fn without_memory(self, files: &[String]) {
        let line = Case { files, expected: Vec::new(), ..self }.line("");
        let outcome = self.trial.records(&Runner::within("cpu", 0), &line);
        self.check(outcome.is_err_and(|refusal| refusal.contains("of host memory")));
    }

    /// bwa warns, and drops the reads that are left over.
    fn with_one_file_longer(self, longer: usize) {
        if self.files.len() == 2 {
            fs::write(&self.files[longer], fs::read(&self.files[longer]).unwrap().repeat(2)).unwrap();
            self.check(self.attempt(&self.line("")).is_err_and(|refusal| refusal.contains("must have as many")));
        }
    }

    fn on_a_wrong_index(self) {
        let [good, wrong, fasta] = ["bwa", "wrong", "reference"].map(|name| self.trial.path(name));
        let line = self.line("").replace(&good, &wrong);
        self.trial.runner.run(&format!("build --force --format classic -p {wrong} {fasta}")).unwrap();
        // A classic index lacks the BWT of both strands, which is then sorted in memory.
        fs::copy(format!("{good}.alt"), format!("{wrong}.alt")).unwrap();
        // Its .ann file may give a contig another's comment, which -V would print.
        let is_right = |own| own == self.expected;
        self.check(self.attempt(&line).map_or_else(|error| error.contains("-V could be wrong"), is_right));
        fs::remove_file(format!("{wrong}.bwtsw")).unwrap();
        for extension in ["bwt", "sa", "pac", "ann", "amb", "alt"] {
            let mut bytes = fs::read(format!("{good}.{extension}")).unwrap();
            bytes.iter_mut().skip(56).filter(|_| extension == "sa").for_each(|byte| *byte = 1);
            fs::write(format!("{wrong}.{extension}"), bytes).unwrap();
        }
        // A read without a seed looks nothing up.
        self.check(self.attempt(&line).map_or_else(|refusal| refusal.contains("damaged"), |own| own == self.expected));
    }

    pub fn vary(self) {
        let random = &mut Random(self.trial.seed.rotate_left(32));
        match random.below(60) {
            // Such records are too rare to leave to chance.
            _ if has_unplaced(&self.expected) => self.strictly(),
            0..4 => self.in_shards(),
            4..7 => self.without_unmapped(),
            7..14 => self.strictly(),
            14..18 => self.read_from_bam(1 + random.below(2)),
            18..21 => self.in_memory(),
            21..23 => self.with_one_file_longer(random.below(2)),
            23 => self.on_a_wrong_index(),
            24 => self.in_any_budget(),
            25 => self.without_memory(&["/dev/null".into()]),
            _ => {
                let files = self.files;
                self.without_memory(files);
            }
        }
    }
}

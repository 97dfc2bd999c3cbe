//! Runs a command line here and in bwa, and compares what they write.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use bwtsw_gpu::testing::*;

/// A FASTA file of `text`, with some ambiguous runs. Each contig is at most one of the `lengths` long.
pub fn cut_into_contigs(random: &mut Random, text: &[u8], lengths: [usize; 3]) -> String {
    let mut fasta = String::new();
    let mut start = 0;
    while start < text.len() {
        let longest = lengths[random.below(3)];
        let mut codes = letters(&text[start..text.len().min(start + 1 + random.below(longest))]).into_bytes();
        for _ in 0..random.below(4) {
            let at = random.below(codes.len());
            let run = random.below(25);
            let letter = b"NNNnRY"[random.below(6)];
            codes.iter_mut().skip(at).take(run).for_each(|code| *code = letter);
        }
        fasta += &format!(">c{start}{}\n{}\n", ["", " a comment"][random.below(2)], String::from_utf8_lossy(&codes));
        start += codes.len();
    }
    fasta
}

/// Runs bwa with its output to `output`, and returns whether it succeeded.
fn run_bwa(program: &str, line: &str, output: &Path) -> bool {
    let mut command = Command::new(program);
    command
        .args(line.split_whitespace())
        .stdout(File::create(output).unwrap())
        .stderr(Stdio::null())
        .status()
        .unwrap()
        .success()
}

fn comparable(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    lines.filter(|line| !line.starts_with(b"@PG\t") && !line.starts_with(b"@HD\t")).flatten().copied().collect()
}

pub struct Trial {
    pub runner: Runner,
    folder: tempfile::TempDir,
    pub seed: u64,
    pub crashes: u64,
    /// A tag of ours that this bwa is too old for.
    pub lacking_tag: Option<&'static str>,
}

impl Trial {
    pub fn new(runner: Runner) -> Trial {
        Trial { runner, folder: tempfile::tempdir().unwrap(), seed: 0, crashes: 0, lacking_tag: None }
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn index(&self, bwa: &str, format: &str, extensions: &[&str]) {
        let fasta = self.path("reference");
        let ours = self.path(format);
        let theirs = self.path("theirs");
        self.runner.run(&format!("build --format {format} -p {ours} {fasta}")).unwrap();
        assert!(run_bwa(bwa, &format!("index -p {theirs} {fasta}"), self.path("log").as_ref()));
        for extension in extensions {
            let [ours, theirs] = [&ours, &theirs].map(|prefix| fs::read(format!("{prefix}.{extension}")).unwrap());
            assert!(ours == theirs, "seed {}: the {format} .{extension} differs", self.seed);
        }
    }

    /// A line of our SAM as this bwa would have it.
    pub fn comparable(&self, line: &str) -> String {
        let is_known = |field: &&str| self.lacking_tag.is_none_or(|tag| !field.starts_with(tag));
        line.split('\t').filter(is_known).collect::<Vec<_>>().join("\t")
    }

    /// Those of a SAM file in the folder.
    pub fn records_in(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(name)).unwrap();
        text.lines().filter(|line| !line.starts_with('@')).map(|line| self.comparable(line)).collect()
    }

    /// Those that a command line of ours gives, or its error.
    pub fn records(&self, runner: &Runner, line: &str) -> Result<Vec<String>, String> {
        runner.run(&format!("{line} -f {}", self.path("other.sam"))).map(|()| self.records_in("other.sam"))
    }

    /// Runs both programs, and leaves our output in the file `name` and bwa's in "expected". Returns false if bwa crashed.
    pub fn compare(&mut self, bwa: &str, line: &str, name: &str) -> bool {
        let ours = self.path(name);
        let theirs = self.path("expected");
        self.runner
            .run(&format!("{line} -f {ours}"))
            .unwrap_or_else(|error| panic!("seed {}: {line}: {error:#}", self.seed));
        if self.lacking_tag.is_some() {
            let text = fs::read_to_string(&ours).unwrap();
            fs::write(&ours, text.lines().map(|line| self.comparable(line) + "\n").collect::<String>()).unwrap();
        }
        if !run_bwa(bwa, line, theirs.as_ref()) {
            self.crashes += 1;
            return false;
        } else if comparable(ours.as_ref()) != comparable(theirs.as_ref()) {
            self.folder.disable_cleanup(true);
            panic!("seed {}: {line}: {ours} differs from {theirs}", self.seed);
        }
        true
    }
}

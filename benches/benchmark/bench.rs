//! Runs and times whole processes, checks their output, and prints table rows.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Runs a bash command line, and returns the seconds it took.
pub fn shell(line: &str) -> Result<f64> {
    let start = Instant::now();
    let outcome = Command::new("bash").args(["-e", "-o", "pipefail", "-c", line]).output()?;
    let log = String::from_utf8_lossy(&outcome.stderr);
    ensure!(outcome.status.success(), "`{line}` failed: {}{log}", String::from_utf8_lossy(&outcome.stdout));
    Ok(start.elapsed().as_secs_f64())
}

/// Checks files against the digests of the real tools' output.
pub fn check_digests<S: AsRef<str> + Sync>(names: &[S]) -> Result<()> {
    names.par_iter().map(S::as_ref).try_for_each(|name| {
        let mut hasher = Sha256::new();
        std::io::copy(&mut File::open(name).context(name.to_string())?, &mut hasher)?;
        let line = format!("{:x}  {name}", hasher.finalize());
        ensure!(
            include_str!("expected.sha256").lines().any(|expected| expected == line),
            "{name} has the wrong digest"
        );
        Ok(())
    })
}

pub fn table(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// One run of bwtsw-gpu.
pub struct Measurement {
    pub seconds: f64,
    pub report: Value,
}

impl Measurement {
    pub fn count(&self, name: &str) -> f64 {
        self.report["counts"][name].as_f64().unwrap_or(0.0)
    }

    pub fn figure(&self, name: &str) -> f64 {
        self.report[name].as_f64().unwrap_or(0.0)
    }

    pub fn time(&self) -> String {
        format!("{:.2} s", self.seconds)
    }

    /// The most memory on the host and on the GPU.
    pub fn peaks(&self) -> [String; 2] {
        ["peak_host_bytes", "peak_gpu_bytes"].map(|name| format!("{:.1} GiB", self.figure(name) / f64::from(1 << 30)))
    }

    /// The stages that took at least a twentieth of the run.
    pub fn stages(&self) -> String {
        let stages = self.report["stages"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, seconds)| Some((name, seconds.as_f64()?)));
        let long =
            stages.filter(|stage| stage.1 >= self.seconds / 20.0).map(|(name, seconds)| format!("{name} {seconds:.2}"));
        long.collect::<Vec<_>>().join(", ")
    }
}

/// How long a peer's whole process takes, from a run on few enough reads to wait for.
#[derive(Clone, Copy)]
pub struct PeerPace {
    pub load_seconds: f64,
    pub seconds_per_read: f64,
}

/// The cells for a peer's time on `reads` reads, loading included, and for its ratio to ours.
pub fn peer_cells(pace: Option<PeerPace>, reads: f64, ours: &Measurement) -> [String; 2] {
    let seconds = pace.map(|pace| pace.load_seconds + reads * pace.seconds_per_read);
    seconds.map(|seconds| [format!("{seconds:.1} s"), format!("{:.1}", seconds / ours.seconds)]).unwrap_or_default()
}

pub struct Bench {
    pub program: PathBuf,
    pub peers: bool,
    /// None stands for all.
    pub formats: Vec<String>,
}

impl Bench {
    /// Makes `folder` the working directory.
    pub fn enter(folder: &Path, program: &Path) -> Result<Bench> {
        let program = program.canonicalize().with_context(|| format!("no program at {}", program.display()))?;
        std::fs::create_dir_all(folder)?;
        std::env::set_current_dir(folder)?;
        Ok(Bench { program, peers: true, formats: Vec::new() })
    }

    /// The start of a command line that runs the program, on the GPU unless it is told otherwise.
    pub fn command(&self) -> String {
        format!(
            "BWTSW_DEVICE=${{BWTSW_DEVICE:-gpu}} '{}' --quiet",
            self.program.display().to_string().replace('\'', r"'\''")
        )
    }

    pub fn run(&self, arguments: &str) -> Result<Measurement> {
        self.run_under("", arguments)
    }

    /// The same under a `launcher`, such as taskset.
    pub fn run_under(&self, launcher: &str, arguments: &str) -> Result<Measurement> {
        let seconds = shell(&format!("{launcher} env {} --report report.json {arguments}", self.command()))?;
        Ok(Measurement { seconds, report: serde_json::from_reader(File::open("report.json")?)? })
    }

    pub fn has(&self, peer: &str) -> bool {
        self.peers && shell(&format!("command -v {peer}")).is_ok()
    }

    /// Times a peer's command line, if the peer is there.
    pub fn peer(&self, line: &str) -> Result<Option<f64>> {
        self.has(line.split(' ').next().unwrap_or_default()).then(|| shell(line)).transpose()
    }

    /// What a peer's `line` without reads takes. It runs twice, since a machine's first load may be slow.
    pub fn peer_load(&self, line: &str) -> Result<Option<f64>> {
        Ok(self.peer(line)?.zip(self.peer(line)?).map(|(first, second)| first.min(second)))
    }

    /// Times a peer's `line` on `reads` reads, of which time `load` is for the index.
    pub fn peer_pace(&self, load: Option<f64>, line: &str, reads: f64) -> Result<Option<PeerPace>> {
        let Some((seconds, load_seconds)) = self.peer(line)?.zip(load) else { return Ok(None) };
        eprintln!("`{line}`: {seconds:.2} s for {reads} reads, of which {load_seconds:.2} s load the index");
        Ok(Some(PeerPace { load_seconds, seconds_per_read: (seconds - load_seconds) / reads }))
    }
}

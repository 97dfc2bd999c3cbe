//! What a run tells its user: timed log lines, a progress bar, and the figures of `--report`.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::figures::{Count, Fact, Figures, Stage};
use super::helpers::lock;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Silent,
    Warnings,
    Everything,
}

struct Progress {
    unit: &'static str,
    total: Option<u64>,
    done: u64,
    last_line: Instant,
    bar: Option<ProgressBar>,
}

pub struct Monitor {
    verbosity: Verbosity,
    start: Instant,
    figures: Mutex<Figures>,
    progress: Mutex<Option<Progress>>,
}

impl Monitor {
    pub fn new(verbosity: Verbosity) -> Self {
        Monitor { verbosity, start: Instant::now(), figures: Mutex::default(), progress: Mutex::default() }
    }

    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    fn print(&self, level: Verbosity, message: impl Display) {
        if self.verbosity < level {
            return;
        }
        let line = format!("[bwtsw-gpu {:7.2}s] {message}\n", self.seconds());
        // A closed log must not end the job.
        let write = || drop(std::io::stderr().write_all(line.as_bytes()));
        match lock(&self.progress).as_ref().and_then(|progress| progress.bar.as_ref()) {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    pub fn say(&self, message: impl Display) {
        self.print(Verbosity::Everything, message);
    }

    pub fn warn(&self, message: impl Display) {
        self.print(Verbosity::Warnings, format_args!("warning: {message}"));
    }

    /// Runs `work` and adds its time to `stage`.
    pub fn time<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        *lock(&self.figures).stages.entry(stage).or_default() += start.elapsed().as_secs_f64();
        result
    }

    pub fn add(&self, name: Count, count: u64) {
        *lock(&self.figures).counts.entry(name).or_default() += count;
    }

    pub fn count(&self, name: Count) -> u64 {
        lock(&self.figures).counts.get(&name).copied().unwrap_or(0)
    }

    pub fn record(&self, name: Fact, value: impl Into<serde_json::Value>) {
        lock(&self.figures).facts.insert(name, value.into());
    }

    pub fn fact(&self, name: Fact) -> Option<serde_json::Value> {
        lock(&self.figures).facts.get(&name).cloned()
    }

    pub fn figures(&self) -> Figures {
        lock(&self.figures).clone()
    }

    /// Starts showing progress: a bar on a terminal, and a line now and then in a log.
    pub fn begin(&self, unit: &'static str, total: Option<u64>) {
        self.end();
        let bar = (self.verbosity == Verbosity::Everything && std::io::stderr().is_terminal()).then(|| {
            let (bar, template) = match total {
                Some(total) => (ProgressBar::new(total), "{wide_bar} {percent}% of {human_len} {msg}, {eta} left"),
                None => (ProgressBar::new_spinner(), "{spinner} {human_pos} {msg} in {elapsed}"),
            };
            let style = ProgressStyle::with_template(template).expect("the templates are valid");
            bar.with_style(style).with_message(unit)
        });
        *lock(&self.progress) = Some(Progress { unit, total, done: 0, last_line: Instant::now(), bar });
    }

    pub fn advance(&self, amount: u64) {
        let mut guard = lock(&self.progress);
        let Some(progress) = guard.as_mut() else { return };
        progress.done += amount;
        if let Some(bar) = &progress.bar {
            bar.inc(amount);
        } else if progress.last_line.elapsed() > Duration::from_secs(10) {
            progress.last_line = Instant::now();
            let of = progress.total.map(|total| format!(" of {total}")).unwrap_or_default();
            let line = format!("{}{of} {} done", progress.done, progress.unit);
            drop(guard);
            self.say(line);
        }
    }

    pub fn end(&self) {
        if let Some(bar) = lock(&self.progress).take().and_then(|progress| progress.bar) {
            bar.finish_and_clear();
        }
    }
}

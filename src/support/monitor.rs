//! What a run tells its user: timed log lines, a progress bar, and the figures of `--report`.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::figures::{Count, Fact, Figures, Stage};
use super::helpers::lock;
use super::stop::Stop;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Verbosity {
    Silent,
    Warnings,
    Everything,
}

/// A count that is shown as it grows.
struct ProgressDisplay {
    unit: &'static str,
    count: Count,
    /// The count and the time at which the display began.
    before: u64,
    start: Instant,
    /// The seconds after which a log gets its next line.
    next_line: f64,
    bar: Option<ProgressBar>,
}

impl ProgressDisplay {
    fn seconds_left(&self, done: u64, total: u64) -> Option<f64> {
        let seconds = self.start.elapsed().as_secs_f64();
        (done > 0 && total > 0).then(|| seconds * total.saturating_sub(done) as f64 / done as f64)
    }
}

fn format_duration(seconds: f64) -> String {
    indicatif::HumanDuration(Duration::from_secs_f64(seconds.min(1e9))).to_string()
}

pub struct Monitor {
    verbosity: Verbosity,
    start: Instant,
    figures: Mutex<Figures>,
    warnings: Mutex<BTreeSet<String>>,
    progress: Mutex<Option<ProgressDisplay>>,
    /// How far the displayed count is expected to grow, or 0 if that is unknown.
    expected: AtomicU64,
    pub stop: Stop,
}

impl Monitor {
    pub fn new(verbosity: Verbosity) -> Self {
        Monitor {
            verbosity,
            start: Instant::now(),
            figures: Mutex::default(),
            warnings: Mutex::default(),
            progress: Mutex::default(),
            expected: 0.into(),
            stop: Stop::default(),
        }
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

    /// A repeated warning is printed only once.
    pub fn warn(&self, message: impl Display) {
        if lock(&self.warnings).insert(message.to_string()) {
            self.print(Verbosity::Warnings, format_args!("warning: {message}"));
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).iter().cloned().collect()
    }

    /// Runs `work` and adds its time to `stage`.
    pub fn time<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.add_time_since(start, stage);
        result
    }

    #[inline(never)]
    fn add_time_since(&self, start: Instant, stage: Stage) {
        *lock(&self.figures).stages.entry(stage).or_default() += start.elapsed().as_secs_f64();
    }

    pub fn add(&self, name: Count, count: u64) {
        *lock(&self.figures).counts.entry(name).or_default() += count;
    }

    pub fn count(&self, name: Count) -> u64 {
        lock(&self.figures).counts.get(&name).copied().unwrap_or(0)
    }

    /// Returns the earlier value, if there was one.
    pub fn record(&self, name: Fact, value: impl Into<serde_json::Value>) -> Option<serde_json::Value> {
        lock(&self.figures).facts.insert(name, value.into())
    }

    pub fn fact(&self, name: Fact) -> Option<serde_json::Value> {
        lock(&self.figures).facts.get(&name).cloned()
    }

    pub fn figures(&self) -> Figures {
        lock(&self.figures).clone()
    }

    /// Starts showing how `count` grows: a bar on a terminal, and a line now and then in a log.
    pub fn begin(&self, unit: &'static str, count: Count) {
        self.end();
        let bar = (self.verbosity == Verbosity::Everything && std::io::stderr().is_terminal()).then(|| {
            ProgressBar::no_length()
                .with_style(ProgressStyle::with_template("{bar:30} {msg}").expect("the template is valid"))
        });
        let before = self.count(count);
        *lock(&self.progress) =
            Some(ProgressDisplay { unit, count, before, start: Instant::now(), next_line: 3.0, bar });
    }

    /// Tells, or estimates, how far the count will grow.
    pub fn expect(&self, total: u64) {
        self.expected.store(total, Relaxed);
    }

    /// An estimate from the progress so far, if there is any.
    pub fn seconds_left(&self) -> Option<f64> {
        let guard = lock(&self.progress);
        let progress = guard.as_ref()?;
        progress.seconds_left(self.count(progress.count) - progress.before, self.expected.load(Relaxed))
    }

    /// Shows the progress. To be called a few times a second.
    pub fn tick(&self) {
        let mut guard = lock(&self.progress);
        let Some(progress) = guard.as_mut() else { return };
        let done = self.count(progress.count) - progress.before;
        let seconds = progress.start.elapsed().as_secs_f64();
        let total = self.expected.load(Relaxed);
        let line = match progress.seconds_left(done, total).map(format_duration) {
            _ if done == 0 => return,
            None => format!("{done} {} done, {:.0} a second", progress.unit, done as f64 / seconds),
            Some(left) => {
                format!("{done} {} done ({}%), about {left} left", progress.unit, (100 * done / total).min(99))
            }
        };
        if let Some(bar) = &progress.bar {
            bar.set_length(total.max(1));
            bar.set_position(done.min(total));
            bar.set_message(line);
        } else if seconds >= progress.next_line {
            // The lines get rarer, so that the log of a long run stays short.
            progress.next_line = seconds + (2.0 * seconds).min(1800.0);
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

//! Opens the best GPUs that can take a job, and turns to the next ones or to the CPU when they cannot.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, ensure};

use super::resources::{Device, Resources};
use crate::gpu::{self, Description, DriverFailure, Gpu, OutOfMemory};
use crate::support::budget::{Budget, Kept};
use crate::support::figures::{Fact, Stage};
use crate::support::lock;
use crate::support::memory::{self, MIB};
use crate::support::monitor::Monitor;

/// Counted against the host budget for the driver and the transfer buffers of one GPU, as measured.
pub const DRIVER_HOST_BYTES: u64 = 320 * MIB;

/// GPUs that could run a job together.
struct Candidate {
    cards: Vec<Description>,
    open: Option<(Vec<Arc<Gpu>>, Kept)>,
    /// Why it cannot be used.
    failure: Option<String>,
}

/// The candidates, best first, or why there is none.
type Candidates = Option<Result<Vec<Candidate>, String>>;

type Postponed = Box<dyn FnOnce() + Send>;

/// The devices, the host budget and the log of one run.
pub struct Machine {
    resources: Resources,
    pub host: Arc<Budget>,
    candidates: Mutex<Candidates>,
    /// The candidate that the last job was prepared on.
    chosen: Mutex<usize>,
    /// While a small job does without GPUs, what is to be done once they are open.
    pub(super) postponed: Mutex<Option<Vec<Postponed>>>,
    began_on_cpu: AtomicBool,
    /// Whether the job would be done on the CPU before BWTs of over `SMALL_BWT_BYTES` are loaded.
    pub is_tiny: bool,
    /// The device that the log named last.
    announced: Mutex<String>,
    pub monitor: Arc<Monitor>,
}

fn list_candidates(device: &Device) -> Result<Vec<Candidate>> {
    let candidate = |cards| Candidate { cards, open: None, failure: None };
    let mut cards = gpu::devices()?;
    if let Device::Numbered(numbers) = device {
        ensure!(!numbers.is_empty(), "the list of GPUs is empty");
        let card = |&number: &usize| cards.get(number).cloned().with_context(|| format!("there is no GPU {number}"));
        return Ok(vec![candidate(numbers.iter().map(card).collect::<Result<_>>()?)]);
    }
    ensure!(!cards.is_empty(), "NVIDIA's driver sees no GPU");
    cards.sort_by_key(|card| {
        std::cmp::Reverse((card.is_supported(), card.multiprocessors, !card.has_watchdog, card.memory))
    });
    Ok(cards.into_iter().map(|card| candidate(vec![card])).collect())
}

impl Machine {
    pub(super) fn unopened(resources: Resources, mut monitor: Monitor, is_tiny: bool) -> Arc<Machine> {
        monitor.stop = resources.stop.clone();
        Arc::new(Machine {
            host: Budget::new(resources.host_memory),
            resources,
            candidates: Mutex::default(),
            chosen: 0.into(),
            postponed: Mutex::default(),
            began_on_cpu: false.into(),
            is_tiny,
            announced: Mutex::default(),
            monitor: monitor.into(),
        })
    }

    /// Whether the job started on the CPU, and no GPU has joined it so far.
    pub fn is_without_gpus_yet(&self) -> bool {
        lock(&self.postponed).is_some()
    }

    pub(super) fn may_use_gpus(&self) -> bool {
        self.resources.device != Device::Cpu
    }

    fn candidates(&self) -> MutexGuard<'_, Candidates> {
        let mut candidates = lock(&self.candidates);
        let list = || list_candidates(&self.resources.device).map_err(|error| format!("{error:#}"));
        candidates.get_or_insert_with(|| self.monitor.time(Stage::OpenDevice, list));
        candidates
    }

    /// The budget of `card`, and what that takes of the host's. An integrated card's memory is the host's, so
    /// the two share what is free.
    fn budget_of(&self, card: &Description) -> (Option<u64>, u64) {
        match (card.is_integrated, self.resources.gpu_memory, self.host.is_given) {
            (false, given, _) | (true, given @ Some(_), true) => (given, 0),
            (true, None, true) => (Some(memory::available().saturating_sub(self.host.total())), 0),
            (true, given, false) => (given.or(Some(self.host.total() / 2)), given.unwrap_or(self.host.total() / 2)),
        }
    }

    fn open_cards(&self, cards: &[Description]) -> Result<(Vec<Arc<Gpu>>, Kept)> {
        let gpus = cards.iter().map(|card| Gpu::open(card, self.budget_of(card).0)).collect::<Result<_>>()?;
        Ok((gpus, self.host.keep(cards.iter().map(|card| DRIVER_HOST_BYTES + self.budget_of(card).1).sum())))
    }

    /// The GPUs of the candidate at `place`, if there are that many candidates.
    pub(super) fn open(&self, place: usize) -> Option<Result<Vec<Arc<Gpu>>>> {
        let mut candidates = self.candidates();
        let candidate = match candidates.as_mut()? {
            Ok(candidates) => candidates.get_mut(place)?,
            Err(reason) => return (place == 0).then(|| Err(anyhow!("{reason}"))),
        };
        if candidate.open.is_none() && candidate.failure.is_none() {
            match self.monitor.time(Stage::OpenDevice, || self.open_cards(&candidate.cards)) {
                Ok(open) => candidate.open = Some(open),
                Err(error) => candidate.failure = Some(format!("{error:#}")),
            }
        }
        match &candidate.failure {
            Some(reason) => Some(Err(anyhow!("{reason}"))),
            None => candidate.open.as_ref().map(|open| Ok(open.0.clone())),
        }
    }

    fn mark_failed(&self, place: usize, error: &anyhow::Error) {
        for candidate in self.candidates().iter_mut().flatten().filter_map(|candidates| candidates.get_mut(place)) {
            candidate.failure.get_or_insert_with(|| format!("{}: {error:#}", candidate.cards[0]));
        }
    }

    /// Prepares a job on the best GPUs that can take it. Gives `None`, and says why, if it is to run on the CPU.
    pub fn on_gpus<T>(&self, mut prepare: impl FnMut(&[Arc<Gpu>]) -> Result<T>) -> Result<Option<T>> {
        if self.is_without_gpus_yet() {
            if !self.began_on_cpu.swap(true, Relaxed) {
                self.monitor.record(Fact::Device, "CPU");
                let threads = rayon::current_num_threads();
                self.monitor.say(format_args!("running on CPU with {threads} threads; a GPU joins if the job lasts"));
            }
            return Ok(None);
        }
        let mut reason = None;
        for (place, gpus) in (0..).map_while(|place| Some((place, self.may_use_gpus().then(|| self.open(place))??))) {
            let error = match gpus.map(|gpus| (prepare(&gpus), gpus)) {
                Ok((Ok(prepared), gpus)) => {
                    *lock(&self.chosen) = place;
                    let device = gpus.iter().map(|gpu| gpu.description.to_string()).collect::<Vec<_>>().join(", ");
                    if self.is_new_device(&device) {
                        self.monitor.say(format_args!("running on {device}"));
                    }
                    return Ok(Some(prepared));
                }
                Ok((Err(error), _)) if error.is::<DriverFailure>() => {
                    self.mark_failed(place, &error);
                    error
                }
                Ok((Err(error), _)) if !error.is::<OutOfMemory>() => return Err(error),
                Ok((Err(error), _)) | Err(error) => error,
            };
            reason.get_or_insert(error);
        }
        self.turn_to_cpu(reason).map(|()| None)
    }

    fn turn_to_cpu(&self, reason: Option<anyhow::Error>) -> Result<()> {
        if let Some(reason) = reason.as_ref().filter(|_| self.resources.device != Device::Auto) {
            let remedy = if reason.is::<OutOfMemory>() {
                "raise --gpu-memory or free the card"
            } else {
                "see `bwtsw-gpu devices`"
            };
            return Err(anyhow!("cannot use the GPU: {reason:#}; {remedy}, or pass --device cpu"));
        }
        let line = format!("running on CPU with {} threads", rayon::current_num_threads());
        match (self.is_new_device("CPU"), reason) {
            (false, _) => {}
            (true, None) => self.monitor.say(line),
            (true, Some(reason)) => self.monitor.warn(format_args!("{line}: {reason:#}")),
        }
        Ok(())
    }

    /// Takes the `error` of a job that was running on GPUs. Returns it, unless the GPUs failed and the CPU may go on.
    pub fn survive(&self, error: anyhow::Error) -> Result<()> {
        if !error.is::<DriverFailure>() {
            return Err(error);
        }
        self.mark_failed(*lock(&self.chosen), &error);
        self.turn_to_cpu(Some(error))
    }

    /// What `work` gives on the GPUs that a job was prepared on. `None` once they have failed, if the CPU may go on.
    pub fn unless_failed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let chosen = *lock(&self.chosen);
        if self.resources.device == Device::Auto && self.open(chosen).is_some_and(|gpus| gpus.is_err()) {
            return Ok(None);
        }
        work().map(Some).or_else(|error| self.survive(error).map(|()| None))
    }

    /// Records `device` for the report, and says whether the log has yet to name it.
    fn is_new_device(&self, device: &str) -> bool {
        let earlier = if self.began_on_cpu.load(Relaxed) && device != "CPU" { "CPU, then " } else { "" };
        self.monitor.record(Fact::Device, format!("{earlier}{device}"));
        std::mem::replace(&mut *lock(&self.announced), device.into()) != device
    }

    /// The most that any one GPU held.
    pub fn gpu_peak(&self) -> u64 {
        let candidates = lock(&self.candidates);
        let open = candidates.iter().flatten().flatten().filter_map(|candidate| candidate.open.as_ref());
        open.flat_map(|open| &open.0).map(|gpu| gpu.peak()).max().unwrap_or(0)
    }
}

/// Calls `attempt` with the GPU memory available, and again with less if another job took some of it.
pub fn with_available_memory<T>(gpus: &[Arc<Gpu>], mut attempt: impl FnMut(u64) -> Result<T>) -> Result<T> {
    let mut limit = u64::MAX;
    let mut retries = 6;
    loop {
        for gpu in gpus {
            let sharers = gpus.iter().filter(|other| other.description.number == gpu.description.number).count();
            limit = limit.min(gpu.available_to_one_of(sharers as u64)?);
        }
        match attempt(limit) {
            Err(error)
                if retries > 0
                    && error.downcast_ref::<OutOfMemory>().is_some_and(|shortage| shortage.in_allocation) =>
            {
                limit = limit / 4 * 3;
                retries -= 1;
            }
            outcome => return outcome,
        }
    }
}

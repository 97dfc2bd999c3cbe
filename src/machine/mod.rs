//! The devices and the memory that a job may use.

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use crate::gpu::{self, Description, DriverFailure, Gpu, OutOfMemory};
use crate::support::budget::{Budget, Kept};
use crate::support::figures::{Fact, Stage};
use crate::support::memory::{self, GIB, MIB};
use crate::support::monitor::Monitor;
use crate::support::stop::Stop;
use crate::support::{lock, threads};

/// Where the work runs. The choice never changes a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best GPU that works and has room for the job, or else the CPU.
    #[default]
    Auto,
    /// All cores of rayon's thread pool.
    Cpu,
    /// The best GPU that works and has room for the job, or an error.
    Gpu,
    /// These GPUs, numbered as `bwtsw-gpu devices` lists them, or an error.
    Numbered(Vec<usize>),
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text {
            "auto" => Device::Auto,
            "cpu" => Device::Cpu,
            "gpu" => Device::Gpu,
            _ => {
                let numbers = text.split(',').map(str::parse).collect::<Result<_, _>>();
                Device::Numbered(numbers.map_err(|_| "expected auto, cpu, gpu, or GPU numbers such as 0 or 0,1")?)
            }
        })
    }
}

/// The device and the memory budgets of a job. By default it uses the best device and what is free.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Resources {
    /// Where the work runs.
    pub device: Device,
    /// The most bytes to use on each GPU.
    pub gpu_memory: Option<u64>,
    /// The most bytes to use on the host.
    pub host_memory: Option<u64>,
    /// Keep a clone to end a build or a sort from another thread.
    pub stop: Stop,
}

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

/// About what it takes to open a GPU and to load a small index on it.
const JOINING_SECONDS: f64 = 0.4;

pub struct Machine {
    resources: Resources,
    pub host: Arc<Budget>,
    candidates: Mutex<Candidates>,
    /// The candidate that the last job was prepared on.
    chosen: Mutex<usize>,
    /// While a small job does without GPUs, what is to be done once they are open.
    postponed: Mutex<Option<Vec<Postponed>>>,
    began_on_cpu: AtomicBool,
    /// The device that the log named last.
    announced: Mutex<String>,
    pub monitor: Arc<Monitor>,
    /// Tests lower this, so that a few reads crowd one of `mem`'s launches.
    pub most_launch_bytes: AtomicU64,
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
    fn unopened(resources: Resources, mut monitor: Monitor) -> Arc<Machine> {
        monitor.stop = resources.stop.clone();
        Arc::new(Machine {
            host: Budget::new(resources.host_memory),
            resources,
            candidates: Mutex::default(),
            chosen: 0.into(),
            postponed: Mutex::default(),
            began_on_cpu: false.into(),
            announced: Mutex::default(),
            monitor: monitor.into(),
            most_launch_bytes: u64::MAX.into(),
        })
    }

    pub fn new(resources: Resources, monitor: Monitor) -> Arc<Machine> {
        let machine = Machine::unopened(resources, monitor);
        machine.start_opening();
        machine
    }

    /// For a job that may end before a GPU could be open. Unless the user asked for one, it is opened only once the
    /// job turns out to last, for a process cannot end while the driver is starting.
    pub fn for_small_job(resources: Resources, monitor: Monitor) -> Arc<Machine> {
        let machine = Machine::unopened(resources, monitor);
        let Resources { device, gpu_memory, .. } = &machine.resources;
        let may_wait = *device == Device::Auto && gpu_memory.is_none() && machine.host.fits(2 * GIB);
        if may_wait && gpu::is_driver_installed() {
            *lock(&machine.postponed) = Some(Vec::new());
            let watched = Arc::clone(&machine);
            if threads::spawn(move || watched.join_when_due()).is_ok() {
                return machine;
            }
        }
        machine.start_opening();
        machine
    }

    /// Opening the best GPU takes long enough to be worth overlapping with the first reads. A small job stops being one.
    pub fn start_opening(self: &Arc<Self>) {
        *lock(&self.postponed) = None;
        if self.may_use_gpus() {
            let opener = Arc::clone(self);
            // Without this thread, the first job opens the GPU itself.
            let _ = threads::spawn(move || drop(opener.open(0)));
        }
    }

    fn join_when_due(&self) {
        let monitor = &self.monitor;
        while monitor.seconds() < JOINING_SECONDS && monitor.seconds_left().is_none_or(|left| left < JOINING_SECONDS) {
            std::thread::sleep(Duration::from_millis(20));
        }
        self.open(0);
        let postponed = lock(&self.postponed).take();
        postponed.into_iter().flatten().for_each(|work| work());
    }

    pub fn is_without_gpus_yet(&self) -> bool {
        lock(&self.postponed).is_some()
    }

    /// Does `work` once the GPUs have joined a small job, or now if they have.
    pub fn when_gpus_join(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(postponed) = &mut *lock(&self.postponed) {
            return postponed.push(Box::new(work));
        }
        work();
    }

    pub fn may_use_gpus(&self) -> bool {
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
    fn open(&self, place: usize) -> Option<Result<Vec<Arc<Gpu>>>> {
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

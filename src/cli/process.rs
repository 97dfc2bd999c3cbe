//! Process-wide setup: the allocator, signals and panics. However the process ends, it leaves a message and no
//! unfinished file.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use mimalloc::MiMalloc;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::support::memory::GIB;
use crate::support::{cleanup, threads};

static COMMAND_LINE: OnceLock<String> = OnceLock::new();
static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

pub fn spell(words: &[OsString]) -> String {
    words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

pub fn set_command_line(words: &[OsString]) {
    COMMAND_LINE.get_or_init(|| spell(words));
    PROGRAM.get_or_init(|| words.first().cloned().unwrap_or_default().into());
}

/// The first word of the command line.
pub fn program() -> Option<&'static Path> {
    PROGRAM.get().map(PathBuf::as_path)
}

/// Whether the program was started through a link named bwa, or after a script that runs bwa.
pub fn is_named_bwa() -> bool {
    program().is_some_and(|program| program.ends_with("bwa") || program.ends_with("bwameth.py"))
}

/// The command line, for the @PG line and the other files that record it.
pub fn command_line() -> String {
    COMMAND_LINE.get().map_or("bwtsw-gpu", String::as_str).into()
}

/// The CPU time of all threads so far.
pub fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in `time`, which stays zero if it fails.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Prints `message` as an error, removes unfinished files and exits. It allocates nothing, so it works when memory has run
/// out. If several threads call it, the first one's code and message count.
pub fn exit(code: i32, message: &str) -> ! {
    static EXITING: AtomicBool = AtomicBool::new(false);
    while EXITING.swap(true, Relaxed) {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    for part in ["bwtsw-gpu: error: ", message, "\n"].into_iter().filter(|_| !message.is_empty()) {
        // SAFETY: the bytes are the string's. A closed log changes nothing.
        unsafe { libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len()) };
    }
    cleanup::abandon_all();
    // SAFETY: all output is unbuffered. Exit handlers are skipped because the CUDA driver's would race
    // with any worker thread that an error left running.
    unsafe { libc::_exit(code) }
}

/// The global allocator. mimalloc reuses freed memory, whereas glibc would take page faults on fresh memory for every
/// batch.
pub struct Allocator;

fn unless_null(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        exit(1, "out of host memory; give the job more or raise `ulimit -v`, or set --host-memory to what it has");
    }
    memory
}

// SAFETY: every call is passed on as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        unless_null(unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as the caller promises.
        unless_null(unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as the caller promises.
        unless_null(unsafe { MiMalloc.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as the caller promises.
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}

/// Tunes mimalloc for the host budget. With a small budget, freed memory is returned to the system at once. With a
/// large one it is kept for ten seconds, because the next batch of reads will need it and page faults are slow.
pub fn fit_allocator_to(budget: u64) {
    /// `mi_option_purge_delay` of mimalloc.h, which the crate does not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    if !(8 * GIB..32 * GIB).contains(&budget) {
        let milliseconds = if budget < 8 * GIB { 0 } else { 10_000 };
        // SAFETY: it sets one number, which the allocator reads whenever it frees.
        unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, milliseconds) };
    }
    // Partly used huge pages cost tens of MiB for each thread, so a tight budget turns them off.
    if budget < rayon::current_num_threads() as u64 * GIB / 4 {
        // SAFETY: it takes only numbers. If it fails, the pages stay as they were.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1u64, 0u64, 0u64, 0u64) };
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

extern "C" fn on_bus_error(_: i32) {
    exit(1, "a file of the index was cut short during the run; replace an index by renaming, and run again");
}

/// Installs the panic hook and the signal handlers. An interrupt removes unfinished files and then ends the process by
/// that signal. A signal that is ignored, as under `nohup`, stays ignored.
pub fn end_cleanly() -> Result<()> {
    std::panic::set_hook(Box::new(|panic| {
        let problem = panic
            .payload()
            .downcast_ref::<&str>()
            .copied()
            .or(panic.payload().downcast_ref::<String>().map(String::as_str));
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        exit(
            1,
            &format!(
                "{}, at {place}; unless memory or threads ran out, this is a fault to report",
                problem.unwrap_or("a fault")
            ),
        );
    }));
    // SAFETY: the handler calls only what a handler may. The C library's own arenas would each take 64 MiB of
    // address space, for a handful of allocations.
    unsafe {
        libc::signal(libc::SIGBUS, on_bus_error as extern "C" fn(i32) as libc::sighandler_t);
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    let caught = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(caught)?;
    threads::spawn(move || {
        // A file past `ulimit -f` is reported by the write that fails.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            cleanup::abandon_all();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })
    .map(drop)
}

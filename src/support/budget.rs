//! Accounts for the host memory of a job.
//!
//! The total is divided into the program itself, the chunks of input and output in flight, fixed reservations (`Kept`),
//! reservations of a fraction of the total (`Share`), and the room that is left, which batches borrow (`Loan`). Chunks
//! are smaller in a small budget, so that together they take at most 1/16 of it.

use std::sync::{Arc, Condvar, Mutex};

use anyhow::{Result, anyhow};

use super::helpers::lock;
use super::memory::{self, MIB, Size};

/// The program's code and stacks, and the allocator's pages for each thread, as measured.
const PROGRAM_BYTES: u64 = 28 * MIB;
const THREAD_BYTES: u64 = 2 * MIB;
/// The least and the most size of a chunk.
const CHUNK_BYTES: [u64; 2] = [64 << 10, 2 * MIB];

/// The most cores that one stage of a pipeline uses.
pub const MOST_CORES: usize = 32;
/// The most cores that parse one file of reads.
pub const PARSING_CORES: usize = 8;
/// The chunks that wait between a file and its parser.
pub const WAITING_CHUNKS: usize = 4;

/// The chunks in flight in the command that has the most: one that reads two files and writes records.
fn chunks_in_flight() -> u64 {
    // A stage holds an item for each core, and one at either end. The factors are the chunks that an item takes.
    let items = |cores: usize| rayon::current_num_threads().min(cores) + 2;
    let inflating = 2 * items(MOST_CORES);
    let parsing = 3 * items(PARSING_CORES);
    let formatting = 8 * items(MOST_CORES);
    (2 * (WAITING_CHUNKS + 2 + inflating + parsing) + formatting) as u64
}

#[derive(Default)]
struct Ledger {
    kept: u64,
    lent: u64,
    /// The sum of the `Share`s, in sixteenths of the total.
    shares: u64,
}

pub struct Budget {
    total: u64,
    /// Whether the user set the total. Otherwise it is the memory that the job was found to have.
    pub is_given: bool,
    threads: u64,
    chunks: u64,
    ledger: Mutex<Ledger>,
    returned: Condvar,
}

impl Budget {
    pub fn new(given: Option<u64>) -> Arc<Budget> {
        Arc::new(Budget {
            total: given.unwrap_or_else(memory::available),
            is_given: given.is_some(),
            threads: rayon::current_num_threads() as u64,
            chunks: chunks_in_flight(),
            ledger: Mutex::default(),
            returned: Condvar::new(),
        })
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// The size of a chunk of input, or of a block of output.
    pub fn chunk_bytes(&self) -> usize {
        (self.total / 16 / self.chunks).clamp(CHUNK_BYTES[0], CHUNK_BYTES[1]) as usize
    }

    /// The least total that has room for `bytes` beside the reservations.
    fn total_for(&self, bytes: u64, ledger: &Ledger) -> u64 {
        let others = bytes.saturating_add(ledger.kept + PROGRAM_BYTES + self.threads * THREAD_BYTES);
        let with_shares = |bytes: u64, shares: u64| bytes.saturating_mul(16).div_ceil(16 - shares);
        let [least, most] =
            CHUNK_BYTES.map(|each| with_shares(others.saturating_add(self.chunks * each), ledger.shares));
        with_shares(others, ledger.shares + 1).clamp(least, most)
    }

    fn room_beside(&self, ledger: &Ledger) -> u64 {
        let chunks = (self.total / 16).clamp(self.chunks * CHUNK_BYTES[0], self.chunks * CHUNK_BYTES[1]);
        let aside = chunks + ledger.kept + self.total / 16 * ledger.shares;
        self.total.saturating_sub(aside + PROGRAM_BYTES + self.threads * THREAD_BYTES)
    }

    /// What is left of the total after the program, the chunks and all reservations.
    pub fn room(&self) -> u64 {
        self.room_beside(&lock(&self.ledger))
    }

    /// The budget that would leave room for `bytes`.
    pub fn needed_for(&self, bytes: u64) -> Size {
        Size(self.total_for(bytes, &lock(&self.ledger)))
    }

    /// The error for a job that lacks room for `bytes`. It names the budget that would do.
    pub fn refusal(&self, bytes: u64) -> anyhow::Error {
        let remedy = if self.is_given { "raise --host-memory" } else { "give the job more memory" };
        anyhow!(
            "this needs {} of host memory and has {}; {remedy}",
            self.needed_for(bytes),
            Size(self.total / MIB * MIB)
        )
    }

    pub fn fits(&self, bytes: u64) -> bool {
        self.needed_for(bytes).0 <= self.total
    }

    pub fn require(&self, bytes: u64) -> Result<()> {
        if self.fits(bytes) { Ok(()) } else { Err(self.refusal(bytes)) }
    }

    /// Reserves `bytes`, whether they fit or not, so that the next `require` names the whole need at once.
    pub fn keep(self: &Arc<Self>, bytes: u64) -> Kept {
        let mut kept = Kept { budget: Arc::clone(self), bytes: 0 };
        kept.raise_to(bytes);
        kept
    }

    /// Reserves n/16 of the total for a stage that can work in any amount, such as a sort that spills. All such
    /// reservations come to at most half. The budget that a refusal names allows for their growing with the total.
    pub fn share(self: &Arc<Self>, sixteenths: u64) -> Share {
        let mut ledger = lock(&self.ledger);
        let sixteenths = sixteenths.min(8 - ledger.shares);
        ledger.shares += sixteenths;
        self.returned.notify_all();
        Share { budget: Arc::clone(self), sixteenths }
    }

    /// Lends as much of `wanted` as is free now.
    pub fn lend(self: &Arc<Self>, wanted: u64) -> Loan {
        let mut ledger = lock(&self.ledger);
        let bytes = wanted.min(self.room_beside(&ledger).saturating_sub(ledger.lent));
        ledger.lent += bytes;
        Loan { budget: Arc::clone(self), bytes }
    }
}

/// A reservation of a fixed size, which loans do not wait for.
pub struct Kept {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Kept {
    pub fn raise_to(&mut self, bytes: u64) {
        lock(&self.budget.ledger).kept += bytes.saturating_sub(self.bytes);
        self.bytes = self.bytes.max(bytes);
        self.budget.returned.notify_all();
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        lock(&self.budget.ledger).kept -= self.bytes;
        self.budget.returned.notify_all();
    }
}

/// A reservation of a fraction of the total.
pub struct Share {
    budget: Arc<Budget>,
    sixteenths: u64,
}

impl Share {
    pub fn bytes(&self) -> u64 {
        self.budget.total / 16 * self.sixteenths
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        lock(&self.budget.ledger).shares -= self.sixteenths;
        self.budget.returned.notify_all();
    }
}

/// Memory that a batch holds for a while. Others may wait for it, so its holder must be able to finish without more.
pub struct Loan {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Loan {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Waits until other loans leave room for `more`. Returns false if there would be none even with no other loan.
    pub fn grow(&mut self, more: u64) -> bool {
        let budget = &self.budget;
        let possible = |ledger: &Ledger| self.bytes + more <= budget.room_beside(ledger);
        let must_wait = |ledger: &mut Ledger| possible(ledger) && ledger.lent + more > budget.room_beside(ledger);
        let mut ledger =
            budget.returned.wait_while(lock(&budget.ledger), must_wait).expect("nothing panics under this lock");
        let granted = possible(&ledger);
        if granted {
            ledger.lent += more;
            self.bytes += more;
        }
        granted
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        lock(&self.budget.ledger).lent -= self.bytes;
        self.budget.returned.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_named_budget_and_every_larger_one_has_the_room() {
        for (bytes, sixteenths) in (0..40).flat_map(|bits| [0, 1, 6].map(|sixteenths| (3 << bits, sixteenths))) {
            let with_share = |total| {
                let budget = Budget::new(Some(total));
                (budget.share(sixteenths), budget)
            };
            let named = with_share(0).1.needed_for(bytes).0;
            assert!(!with_share(named - 1).1.fits(bytes));
            for total in [named, named + 1, named + MIB, 3 * named] {
                let (share, budget) = with_share(total);
                assert!(budget.fits(bytes) && budget.room() >= bytes, "{bytes} in {total}");
                assert!(budget.room() + share.bytes() < total);
            }
        }
    }

    #[test]
    fn a_loan_waits_for_other_loans_but_not_for_what_is_kept() {
        let budget = Budget::new(Some(1000 * MIB));
        let room = budget.room();
        let _kept = budget.keep(room - 100);
        let first = budget.lend(u64::MAX);
        let mut second = budget.lend(50);
        assert_eq!((first.bytes(), second.bytes(), second.grow(101)), (100, 0, false));
        std::thread::scope(|scope| {
            scope.spawn(|| drop(first));
            assert!(second.grow(100));
        });
    }
}

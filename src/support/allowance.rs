//! Memory for work whose size shows only while it runs: a planned amount, and more if the budget has it free.

use std::sync::Arc;

use super::budget::{Budget, Loan};

/// One allowance borrows at most the budget's room divided by this at a time, so that batches can still be read.
const ROOM_DIVISOR: u64 = 8;

pub struct Allowance {
    host: Arc<Budget>,
    bytes: u64,
    loans: Vec<Loan>,
}

impl Allowance {
    /// The caller has already counted the `planned` bytes against `host`.
    pub fn new(host: &Arc<Budget>, planned: u64) -> Allowance {
        Allowance { host: Arc::clone(host), bytes: planned, loans: Vec::new() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the allowance has `bytes` in all, after borrowing what it lacks. It never waits, so a rayon job may ask.
    pub fn covers(&mut self, bytes: u64) -> bool {
        if bytes > self.bytes && bytes - self.bytes <= self.host.room() / ROOM_DIVISOR {
            let loan = self.host.lend(bytes - self.bytes);
            if self.bytes + loan.bytes() == bytes {
                self.bytes = bytes;
                self.loans.push(loan);
            }
        }
        bytes <= self.bytes
    }
}

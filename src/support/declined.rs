//! The error for a job that this program refuses but that the tool it replaces may accept.

use std::fmt;

/// A link hands a job that ends in this error on to the real tool. Damaged files and a lack of memory or disk are
/// ordinary errors.
#[derive(Debug)]
pub struct Declined(anyhow::Error);

impl fmt::Display for Declined {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Declined {}

/// Marks `error` without changing its message.
pub fn declined(error: anyhow::Error) -> anyhow::Error {
    Declined(error).into()
}

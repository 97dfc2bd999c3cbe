//! The one error of the public interface.

use std::fmt;

/// What went wrong, in words for the user: the file, the cause and the remedy.
#[derive(Debug)]
pub struct Error(pub(super) anyhow::Error);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

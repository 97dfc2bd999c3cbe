//! The one error of the public interface.

use std::fmt;
use std::io::ErrorKind;

/// What went wrong, in words for the user: the file, the cause and the remedy.
#[derive(Debug)]
pub struct Error(pub(super) anyhow::Error);

impl Error {
    /// Why the system refused a file, if that is the cause. A file with wrong contents has no kind.
    pub fn io_kind(&self) -> Option<ErrorKind> {
        let causes = self.0.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
        causes
            .filter(|cause| cause.raw_os_error().is_some() || cause.kind() == ErrorKind::NotFound)
            .map(|cause| cause.kind())
            .next()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl std::error::Error for Error {}

//! Reads CRAM 3.0 and 3.1 as uncompressed BAM. htslib decodes the containers, each on any core. It is built without its
//! network code, and gets the containers and the reference from here, never from a path.

mod bases;
mod containers;
mod decoder;
mod stream;
mod virtual_file;

pub use containers::starts_cram;
pub use stream::as_bam;

//! `sampe`: insert size, pairing and mate rescue.

mod insert_size;
mod paired;
mod pairing;
mod rescue;
mod slice;

pub use paired::{BATCH, records, sampe, summarise};
pub use slice::PairOptions;

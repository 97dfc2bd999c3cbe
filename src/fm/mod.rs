//! A loaded index on either device: rank, locate, and the bases and contigs.

pub mod bi_interval;
pub mod genome;
pub mod gpu_index;
pub mod load;
pub mod locate;
mod missing_bwt;
pub mod rank;
mod strands;
pub mod walk;

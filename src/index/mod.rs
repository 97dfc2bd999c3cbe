//! Index files: building them, checking them, and the FM-index that they hold.

pub mod annotations;
pub mod build;
mod bwt_writer;
mod companions;
pub mod device;
pub mod files;
pub mod format;
pub mod locate;
mod manifest;
mod mem2;
mod minibwa;
pub mod rank;
mod replace;
mod staging;
pub mod verify;
mod writers;

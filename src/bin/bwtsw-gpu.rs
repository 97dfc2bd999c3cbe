//! The whole command line.

// Reuses freed memory, where the system allocator would fault fresh pages for every batch.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    bwtsw_gpu::run_command_line(None)
}

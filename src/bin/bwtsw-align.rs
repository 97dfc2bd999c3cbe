//! `bwtsw-gpu align` as a program of its own.

#[global_allocator]
static ALLOCATOR: bwtsw_gpu::Allocator = bwtsw_gpu::Allocator;

fn main() {
    bwtsw_gpu::run_command_line(Some("align"))
}

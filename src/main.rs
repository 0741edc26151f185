//! The `racemark` command.

use std::process::ExitCode;

/// Reading a trace is mostly small allocations, on several threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    racemark::cli::main()
}

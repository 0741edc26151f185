//! The `racemark` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    racemark::cli::main()
}

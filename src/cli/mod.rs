//! The command line.

mod analyze;
mod audit;
mod calls;
mod demo;
mod explained;
mod input;
mod serve;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Bad usage, input or configuration. It is also what clap exits with.
const FAILURE: u8 = 2;

/// Finds the AI agent tool calls that raced, and puts the proof on the incident.
#[derive(Parser)]
#[command(version, after_help = "Start with `racemark demo`. It needs no account, key or model.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a webhook become a note, with a built-in trace store and incident
    Demo(demo::Args),
    /// Find the races in trace files
    Analyze(analyze::Args),
    /// Print the tool calls in trace files, as they were understood
    Calls(calls::Args),
    /// Run the service: take webhooks, investigate, and post the notes
    Serve(serve::Args),
    /// Print the service's audit log as JSON Lines
    Audit(audit::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Demo(args) => demo::run(args),
        Command::Analyze(args) => analyze::run(args),
        Command::Calls(args) => calls::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Audit(args) => audit::run(args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        anstream::eprintln!("racemark: {error:#}");
        ExitCode::from(FAILURE)
    })
}

//! The command line.

mod analyze;
mod audit;
mod calls;
mod completions;
mod demo;
mod doctor;
mod export;
mod gate;
mod init;
mod input;
mod investigate;
mod levels;
mod local;
mod manifest;
mod output;
mod retry;
mod serve;
mod stored;
mod summarize;
mod tools;
mod user_key;
mod with_model;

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
    /// Say what each tool in trace files is taken to do, how sure that is and why
    Tools(tools::Args),
    /// Say which sessions went wrong and in what ways, for a product lead
    Summarize(summarize::Args),
    /// Work with manifests, which say what tools do
    #[command(subcommand)]
    Manifest(manifest::Command),
    /// Experimental: stand in front of an MCP server, and stop calls from racing
    Gate(gate::Args),
    /// Write a starting configuration
    Init(init::Args),
    /// Try every connection without posting, and say what to fix
    Doctor(doctor::Args),
    /// Run the service: take spans and webhooks, find the races, and post the notes
    Serve(serve::Args),
    /// Investigate one incident, trace or service now, and print the note
    Investigate(investigate::Args),
    /// Print the service's audit log as JSON Lines
    Audit(audit::Args),
    /// Print an investigation's stored evidence, which `analyze` reads
    Export(export::Args),
    /// Queue failed investigations and deliveries again
    Retry(retry::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Demo(args) => demo::run(args),
        Command::Analyze(args) => analyze::run(args),
        Command::Calls(args) => calls::run(args),
        Command::Tools(args) => tools::run(args),
        Command::Summarize(args) => summarize::run(args),
        Command::Manifest(command) => manifest::run(command),
        Command::Gate(args) => gate::run(args),
        Command::Init(args) => init::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Investigate(args) => investigate::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Export(args) => export::run(args),
        Command::Retry(args) => retry::run(args),
        Command::Completions(args) => completions::run(args),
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

//! `racemark tools`: what each tool is taken to do, how sure that is and why.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::output::write_json;
use super::{input, user_key};
use crate::analysis::redact::{HistoryMask, Mask};
use crate::analysis::report::text;
use crate::analysis::trace::Recording;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Trace files in any supported format, or folders of them, read as one history; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the tools do to which resources
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// How to print them
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let manifest = args.manifest.as_deref().map(input::manifest).transpose()?.unwrap_or_default();
    let history = input::recording(&args.files, Recording::read)?.into_history();
    let mask = HistoryMask::new(&user_key::redactor().keeping_contacts(), &history.calls);
    for problem in history.problems.iter().filter(|problem| problem.concerns_reading()) {
        anstream::eprintln!("racemark: {}", mask.text(&problem.message));
    }
    let mut tools = manifest.interpret(&history).tools(&history, &manifest);
    if tools.is_empty() {
        bail!("no tool is called there; give traces with tool calls");
    }
    tools.iter_mut().for_each(|tool| tool.redact(|text| mask.name(text)));

    let mut out = BufWriter::new(anstream::stdout().lock());
    match args.format {
        Format::Text => text::write_tools(&mut out, &tools)?,
        Format::Json => write_json(&mut out, &serde_json::json!({ "tools": tools }).to_string())?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

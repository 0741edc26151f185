//! `racemark calls`: the tool calls as they were understood.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::input;
use super::output::write_json;
use crate::manifest::Op;
use crate::trace::{PlainCall, Recording};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Trace files in any supported format, or folders of them, read as one history; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the tools do to which resources
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    call: PlainCall<'a>,
    op: Op,
    resources: Vec<&'a str>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let manifest = args.manifest.as_deref().map(input::manifest).transpose()?.unwrap_or_default();
    let history = input::recording(&args.files, Recording::read)?.into_history();
    let interpretation = manifest.interpret(&history);
    for flaw in &history.flaws {
        anstream::eprintln!("racemark: {flaw}");
    }

    // The plain format gives the order of issue by the order of lines.
    let mut calls: Vec<_> = history.calls.iter().enumerate().collect();
    calls.sort_by_key(|(_, call)| (call.turn(), call.position));
    let mut out = BufWriter::new(io::stdout().lock());
    for (index, call) in calls {
        let resources = interpretation.accesses_of(index).iter().map(|access| access.resource.name.as_str()).collect();
        let line = Line { call: call.into(), op: interpretation.readings[index].op, resources };
        write_json(&mut out, &serde_json::to_string(&line)?)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

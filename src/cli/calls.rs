//! `racemark calls`: the tool calls as they were understood.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::output::write_json;
use super::{input, user_key};
use crate::analysis::meaning::Op;
use crate::analysis::redact::HistoryMask;
use crate::analysis::redact::Mask;
use crate::analysis::trace::{PlainCall, Recording};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Trace files in any supported format, or folders of them, read as one history; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What the tools do to which resources
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Print secrets and card, bank and identity numbers as the traces have them
    #[arg(long)]
    no_redact: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    call: PlainCall<'a>,
    op: Op,
    resources: Vec<Cow<'a, str>>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let manifest = args.manifest.as_deref().map(input::manifest).transpose()?.unwrap_or_default();
    let history = input::recording(&args.files, Recording::read)?.into_history();
    let interpretation = manifest.interpret(&history);
    let mask = (!args.no_redact).then(|| HistoryMask::new(&user_key::redactor().keeping_contacts(), &history.calls));
    for problem in history.problems.iter().filter(|problem| problem.concerns_reading()) {
        anstream::eprintln!("racemark: {}", redacted(mask.as_ref(), &problem.message));
    }

    // The plain format gives the order of issue by the order of lines.
    let mut calls: Vec<_> = history.calls.iter().enumerate().collect();
    calls.sort_by_key(|(_, call)| (call.turn(), call.position));
    let mut out = BufWriter::new(io::stdout().lock());
    for (index, call) in calls {
        let mask = mask.as_ref().map(|mask| mask.around(&[call]));
        let shown = mask.as_ref().map_or(Cow::Borrowed(call), |mask| Cow::Owned(mask.call(call)));
        let accesses = interpretation.accesses_of(index).iter();
        let resources = accesses.map(|access| redacted(mask.as_ref(), &access.resource.name)).collect();
        let line = Line { call: shown.as_ref().into(), op: interpretation.call_meanings[index].op, resources };
        write_json(&mut out, &serde_json::to_string(&line)?)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn redacted<'t>(mask: Option<&HistoryMask>, text: &'t str) -> Cow<'t, str> {
    mask.map_or(text.into(), |mask| mask.text(text))
}

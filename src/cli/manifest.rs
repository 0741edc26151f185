//! `racemark manifest infer`: a manifest to start from.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde_json::Value;

use super::{input, with_model};
use crate::analysis::meaning::{Manifest, Signatures, draft};
use crate::analysis::trace::{Recording, text};
use crate::service::config::Config;

/// A list of a thousand tools is about 2 MB. A larger file is a trace, and is not worth parsing twice.
const MAX_TOOLS_LIST_BYTES: u64 = 16 << 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a commented manifest to start from, with its guesses marked
    Infer {
        /// Trace files, or saved MCP tools/list results; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// A service's configuration, whose model suggests entries for the tools that are not understood
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

pub(super) fn run(Command::Infer { files, config }: Command) -> anyhow::Result<ExitCode> {
    let config = config.as_deref().map(Config::load).transpose()?;
    let (mut recording, mut listed) = (Recording::default(), Vec::new());
    for path in files {
        // Standard input can be read only once. A file that cannot be read is reported as a trace would be.
        let piped = (path.as_os_str() == "-" && !io::stdin().is_terminal())
            .then(|| start_of(io::stdin(), Recording::MAX_DOCUMENT_BYTES))
            .transpose()?;
        let saved = || File::open(&path).and_then(|file| start_of(file, MAX_TOOLS_LIST_BYTES)).ok();
        match (piped.as_deref().map_or_else(|| tools_list(&saved()?), tools_list), piped) {
            (Some(tools), _) => listed.extend(tools),
            (None, Some(bytes)) => recording.merge(Recording::read(&bytes).context("standard input")?),
            (None, None) => recording.merge(input::recording(&[path], Recording::read)?),
        }
    }
    let history = recording.into_history();
    let mut signatures = Signatures::of(&history, &Manifest::default());
    signatures.add_listed(&listed);
    if signatures.is_empty() {
        bail!("no tool is called or defined there; give traces with tool calls, or a saved MCP tools/list result");
    }
    let suggested =
        config.map(|config| with_model::suggestions(&config, &signatures.unknown_tools(&history), &history));
    io::stdout().write_all(draft(&signatures, &history, &suggested.transpose()?.unwrap_or_default()).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// One byte more than `limit` at most, so that a longer document shows as such.
fn start_of(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn tools_list(bytes: &[u8]) -> Option<Vec<Value>> {
    let text = text::decode(Some(bytes).filter(|bytes| bytes.len() as u64 <= MAX_TOOLS_LIST_BYTES)?).ok()?;
    Signatures::listed_in(&serde_json::from_str(&text).ok()?).map(<[Value]>::to_vec)
}

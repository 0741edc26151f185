//! `racemark init`

mod catalogue;
mod draft;
mod interview;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use strum::IntoEnumIterator;

use self::catalogue::Role;
use self::draft::Draft;
use self::interview::Interview;

#[derive(clap::Args)]
#[command(after_help = "At a terminal, and with no part chosen, it asks. For example:\n  \
    racemark init --sender alertmanager --source phoenix --set sources.phoenix.url=http://phoenix:6006")]
pub(super) struct Args {
    /// The file to create, or `-` for stdout
    #[arg(long, value_name = "FILE", default_value = super::local::WRITTEN)]
    config: PathBuf,
    /// What reports incidents; pagerduty by default
    #[arg(long, value_name = "TYPE", value_delimiter = ',', value_parser = Role::Sender)]
    sender: Vec<String>,
    /// Where the agents' traces are; by default otlp, which is racemark's own store
    #[arg(long, value_name = "TYPE", value_delimiter = ',', value_parser = Role::Source)]
    source: Vec<String>,
    /// Where results go; by default back to the sender if it takes notes, or else as text to standard output
    #[arg(long, value_name = "TYPE", value_delimiter = ',', value_parser = Role::Sink)]
    sink: Vec<String>,
    /// The API of a model that reads what the rules cannot; none by default
    #[arg(long, value_name = "TYPE", value_parser = Role::Model)]
    model: Option<String>,
    /// Fill a key in
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = &args.config;
    let is_stdout = path == Path::new("-");
    // Said now, so that nobody answers questions for nothing.
    if !is_stdout && path.symlink_metadata().is_ok() {
        return Err(already_there(path));
    }

    let chosen = [&args.sender[..], &args.source, &args.sink, args.model.as_slice()];
    let draft = if chosen.iter().all(|types| types.is_empty()) && args.set.is_empty() && io::stdin().is_terminal() {
        Interview::new(io::stdin().lock(), anstream::stderr()).hold()?
    } else {
        from_flags(chosen, &args.set)?
    };
    let text = draft.checked(path).context("nothing was written")?;
    if is_stdout {
        io::stdout().write_all(text.as_bytes())?;
    } else {
        create(path, &text)?;
        anstream::eprintln!("Wrote {}. {}", path.display(), next_steps(&draft, path));
        if let Some(caution) = super::local::replaced_by(path) {
            anstream::eprintln!("\n{caution}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn from_flags(chosen: [&[String]; 4], assignments: &[String]) -> anyhow::Result<Draft> {
    let mut draft = Draft::new();
    for (role, types) in Role::iter().zip(chosen) {
        let usual = draft.usual(role);
        draft.add(role, if types.is_empty() { usual.as_slice() } else { types });
    }
    for assignment in assignments {
        let Some((key, value)) = assignment.split_once('=') else { bail!("--set takes KEY=VALUE") };
        draft.set(key, value)?;
    }
    Ok(draft)
}

fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(already_there(path)),
        outcome => outcome.with_context(|| format!("{} cannot be written", path.display())),
    }
}

fn already_there(path: &Path) -> anyhow::Error {
    anyhow::anyhow!("{} exists, and was left as it is; name another file with --config", path.display())
}

fn next_steps(draft: &Draft, path: &Path) -> String {
    let mut variables = Vec::from_iter(draft.variables());
    let mut seen = std::collections::BTreeSet::new();
    variables.retain(|(name, _)| seen.insert(*name));
    let width = variables.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    let lines = variables.iter().map(|(name, key)| format!("  {name:width$}  {}\n", key.description));
    let path = path.to_string_lossy();
    let path = shlex::try_quote(&path).unwrap_or_default();
    format!(
        "It reads these environment variables:\n\n{}\nExport them, and then run:\n\n  \
         racemark doctor --config {path}\n  racemark serve --config {path}",
        String::from_iter(lines)
    )
}

//! `racemark export`: an investigation's stored evidence, in the plain format.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::stored;
use crate::store::{Json, Store};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The investigation, as at the end of its note's link
    id: Uuid,

    /// The service's configuration file. Only its `database` is read
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let evidence = stored::with_store(&args.config, async |store| evidence(store, &args.id.to_string()).await)?;
    let by_finding: BTreeMap<String, Vec<Box<RawValue>>> = evidence.parse()?;
    if by_finding.is_empty() {
        anstream::eprintln!("This investigation has no findings, so no calls were kept.");
    }
    // A call may be in the witness of several findings.
    let (mut out, mut printed) = (BufWriter::new(stdout()), HashSet::new());
    for call in by_finding.values().flatten().filter(|call| printed.insert(call.get())) {
        writeln!(out, "{call}")?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

async fn evidence(store: &Store, id: &str) -> anyhow::Result<Json> {
    let investigation = store.investigation(id).await?.with_context(|| format!("no investigation has the id {id}"))?;
    if let Some(erasure) = investigation.erasure() {
        bail!("{erasure}");
    }
    let evidence = store.documents(id).await?.evidence;
    evidence.with_context(|| format!("the investigation has no evidence, because it is {}", investigation.standing()))
}

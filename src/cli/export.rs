//! `racemark export`: an investigation's stored evidence, in the plain format.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde_json::{Value, json};
use uuid::Uuid;

use super::output::write_json;
use super::stored;
use crate::analysis::report::{KeptCalls, Report};
use crate::analysis::trace::ExportedFinding;
use crate::service::store::{Json, Store};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The investigation, as at the end of its note's link
    id: Uuid,

    /// The service's configuration file. Only its `database` is read [default: the one that `serve` reads]
    #[arg(long, value_name = "FILE", default_value_os_t = super::local::usual_config(), hide_default_value = true)]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (report, evidence) =
        stored::with_store(&args.config, async |store| documents(store, &args.id.to_string()).await)?;
    let calls = calls(&report.parse()?, &evidence.parse()?);
    if calls.is_empty() {
        anstream::eprintln!("This investigation has no findings, so no calls were kept.");
    }
    let mut out = BufWriter::new(stdout());
    for (mut call, findings) in calls {
        call["evidence_for"] = json!(findings);
        write_json(&mut out, &call.to_string())?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Each call, with the findings whose witness it is in.
fn calls(report: &Report, kept: &KeptCalls) -> Vec<(Value, Vec<ExportedFinding>)> {
    let mut calls: Vec<_> = kept.all().iter().map(|call| (call.clone(), Vec::new())).collect();
    for finding in &report.findings {
        let exported = ExportedFinding { finding_id: finding.finding_id.clone(), kind: finding.kind.name().to_owned() };
        for place in kept.places_of(finding) {
            calls[place].1.push(exported.clone());
        }
    }
    // The others are kept for the page's picture, without the reads that they were made from.
    calls.retain(|(_, findings)| !findings.is_empty());
    calls
}

/// The investigation's report and evidence.
async fn documents(store: &Store, id: &str) -> anyhow::Result<(Json, Json)> {
    let investigation = store.investigation(id).await?.with_context(|| format!("no investigation has the id {id}"))?;
    if let Some(erasure) = investigation.erasure() {
        bail!("{erasure}");
    }
    let documents = store.documents(id).await?;
    documents
        .report
        .zip(documents.evidence)
        .with_context(|| format!("the investigation has no evidence, because it is {}", investigation.standing()))
}

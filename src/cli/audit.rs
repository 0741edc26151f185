//! `racemark audit`

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use super::output::write_json;
use super::stored;
use crate::service::store::{AuditFilter, Store};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The service's configuration file. Only its `database` is read [default: the one that `serve` reads]
    #[arg(long, value_name = "FILE", default_value_os_t = super::local::usual_config(), hide_default_value = true)]
    config: PathBuf,

    /// Print only this investigation's or summary's events
    #[arg(long, value_name = "ID")]
    investigation: Option<String>,

    /// Print only the events after this `sequence`, to carry on from an earlier export
    #[arg(long, value_name = "SEQUENCE", default_value_t = 0, hide_default_value = true)]
    after: i64,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter = AuditFilter { investigation: args.investigation, after: args.after };
    stored::with_store(&args.config, async |store| print(store, filter).await)?;
    Ok(ExitCode::SUCCESS)
}

async fn print(store: &Store, mut filter: AuditFilter) -> anyhow::Result<()> {
    if let Some(id) = &filter.investigation {
        ensure!(store.investigation(id).await?.is_some(), "no investigation has the id {id}");
    }
    let mut out = BufWriter::new(stdout());
    loop {
        let rows = store.audit_page(&filter).await?;
        let Some(last) = rows.last() else { return Ok(out.flush()?) };
        filter.after = last.sequence;
        for row in &rows {
            write_json(&mut out, &serde_json::to_string(row)?)?;
        }
    }
}

//! `racemark investigate`: one investigation now, against the real sources.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure};
use chrono::{DateTime, Utc};
use serde_json::json;
use tokio::runtime::Runtime;
use tracing::Level;
use uuid::Uuid;

use super::{input, output, stored};
use crate::analysis::report::{Note, Report, csv};
use crate::service::config::Config;
use crate::service::jobs::Pipeline;
use crate::service::store::{Database, Store};
use crate::telemetry::Telemetry;
use crate::telemetry::clock::Clock;
use crate::vendors::webhooks::{self, Trigger};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["incident", "trace_id", "resource", "service"]).required(true).multiple(true))]
pub(super) struct Args {
    /// The configuration file [default: the one that `serve` reads]
    #[arg(long, value_name = "FILE", default_value_os_t = super::local::usual_config(), hide_default_value = true)]
    config: PathBuf,

    /// An incident, whose alerts are read for clues. If several sinks track incidents, write SINK=ID
    #[arg(long, value_name = "ID")]
    incident: Option<String>,

    /// A trace that is known to be involved. It may be given several times
    #[arg(long, value_name = "ID")]
    trace_id: Vec<String>,

    /// A record, as in ORD-3912 or order/ORD-3912, which is searched for back to `reach`. It may be given several times
    #[arg(long, value_name = "ID")]
    resource: Vec<String>,

    /// A service, by its name in [services] or in the traces
    #[arg(long, value_name = "NAME")]
    service: Option<String>,

    /// The window's start, as in 2026-03-02T10:00:00Z, or a time ago, as in 2h [default: `lookback` before its end]
    #[arg(long, value_name = "TIME", value_parser = input::time)]
    from: Option<DateTime<Utc>>,

    /// The window's end, at most 24 hours after its start [default: now]
    #[arg(long, value_name = "TIME", value_parser = input::time)]
    to: Option<DateTime<Utc>>,

    /// Store the result in the service's database, and send it to the sinks
    #[arg(long)]
    post: bool,

    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The note
    Text,
    /// The whole report
    Json,
    /// A row for each damaged record, with the value to restore
    Csv,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let pipeline = Pipeline::new(&config, Clock::system())?;
    let request_id = Uuid::now_v7().to_string();
    let trigger = args.trigger(&pipeline.trackers(), &request_id)?;

    // What is not to be posted stays out of the service's outbox, or the service would post it.
    let scratch = if args.post { None } else { Some(tempfile::tempdir()?) };
    let scratch_database = scratch.as_ref().map(|folder| Database::Sqlite(folder.path().join("racemark.db")));
    let database = scratch_database.as_ref().unwrap_or(&config.database);

    let _telemetry = Telemetry::start(Level::WARN)?;
    Runtime::new()?.block_on(stored::with_database(database, async |store| {
        let store = &store.clone().redacting(stored::redactor(&config).await?);
        let pipeline = pipeline.reading(config.open_traces(Clock::system()).await?.as_ref());
        let id = pipeline.run_once(store, &request_id, &trigger, args.post).await?;
        print(store, &id, args.format).await?;
        if args.post {
            account_for_deliveries(store, &id).await?;
        }
        Ok(ExitCode::SUCCESS)
    }))
}

impl Args {
    fn trigger(&self, trackers: &[&str], request_id: &str) -> anyhow::Result<Trigger> {
        let incident = self.incident.as_deref().map(|incident| at_tracker(incident, trackers)).transpose()?;
        // An incident's window follows its alerts.
        let to = self.to.or_else(|| (incident.is_none() || self.from.is_some()).then(Utc::now));
        let request = json!({
            "incident": BTreeMap::from_iter(incident),
            "trace_ids": self.trace_id,
            "resources": self.resource,
            "service": self.service,
            "from": self.from,
            "to": to,
        });
        webhooks::read_manual_request(request.to_string().as_bytes(), request_id).map_err(|fault| anyhow!(fault))
    }
}

/// The sink that knows an incident, and its id there.
fn at_tracker<'a>(incident: &'a str, trackers: &[&'a str]) -> anyhow::Result<(&'a str, &'a str)> {
    match (incident.split_once('='), trackers) {
        (_, []) => {
            bail!("no sink tracks incidents; add one, such as `pagerduty`, or use --trace-id, --resource or --service")
        }
        (Some((sink, id)), _) if trackers.contains(&sink) => Ok((sink, id)),
        (None, [sink]) => Ok((sink, incident)),
        _ => bail!("say whose incident it is, with --incident SINK=ID and one of the sinks {trackers:?}"),
    }
}

async fn print(store: &Store, id: &str, format: Format) -> anyhow::Result<()> {
    if let Some(report) = store.documents(id).await?.report {
        let report: Report = report.parse()?;
        return Ok(match format {
            Format::Text => writeln!(stdout(), "{}", Note::new(&report, None, None).text(usize::MAX)),
            Format::Json => output::write_json(&mut stdout(), &serde_json::to_string_pretty(&report)?),
            Format::Csv => output::write_csv(&mut stdout(), &report),
        }?);
    }
    let investigation = store.investigation(id).await?.ok_or_else(|| anyhow!("the investigation is gone"))?;
    ensure!(investigation.state == "skipped", "the investigation is {}", investigation.standing());
    Ok(match format {
        Format::Text => writeln!(stdout(), "No note, because the investigation is {}.", investigation.standing()),
        Format::Json => output::write_json(&mut stdout(), &json!({ "skipped": investigation.reason }).to_string()),
        Format::Csv => {
            anstream::eprintln!("No rows, because the investigation is {}.", investigation.standing());
            csv::write(stdout(), &[])
        }
    }?)
}

async fn account_for_deliveries(store: &Store, id: &str) -> anyhow::Result<()> {
    anstream::eprintln!("\nStored as investigation {id}.");
    let deliveries = store.deliveries_of(id).await?;
    if deliveries.is_empty() {
        anstream::eprintln!("No sink takes this result. A note on an incident needs --incident.");
    }
    for delivery in &deliveries {
        let reason = delivery.reason.as_ref().map_or_else(String::new, |reason| format!(": {reason}"));
        anstream::eprintln!("{} ({}): {}{reason}", delivery.sink, delivery.topic, delivery.state);
    }
    ensure!(
        deliveries.iter().all(|delivery| delivery.state == "delivered"),
        "not all was posted; the service sends what is queued, and `racemark retry` queues what has failed"
    );
    Ok(())
}

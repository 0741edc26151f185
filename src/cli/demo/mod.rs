//! `racemark demo`: the real service, with stand-ins for the vendors on either side of it.

mod timeline;
mod trace_store;

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use actix_web::web::Data;
use actix_web::{App, HttpServer};
use anstyle::{AnsiColor, Style};
use anyhow::Context;
use chrono::TimeDelta;
use tokio::runtime::Runtime;
use tracing::Level;
use uuid::Uuid;

use self::timeline::Timeline;
use self::trace_store::TraceStore;
use super::serve::stop_signal;
use crate::analysis::anomaly::Summary;
use crate::service::config::Config;
use crate::service::jobs::{SummaryRequest, request_summary};
use crate::service::web::Service;
use crate::telemetry::Telemetry;
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;

const RECORDING: &str = include_str!("../../../examples/sku-42.trace.json");
const MANIFEST: &str = include_str!("../../../examples/inventory.manifest.toml");
const CONFIG: &str = include_str!("racemark.toml");

const SERVICE: &str = "Checkout API";
const TIMEOUT: Duration = Duration::from_secs(60);

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const HEADLINE: Style = AnsiColor::Red.on_default().bold();

#[derive(clap::Args)]
pub(super) struct Args {
    /// Exit once the note has arrived, and do not keep serving its evidence
    #[arg(long)]
    once: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let _telemetry = Telemetry::start(Level::WARN)?;
    let folder = tempfile::Builder::new().prefix("racemark-demo-").tempdir()?;
    Runtime::new()?.block_on(async {
        let told_to_stop = stop_signal()?;
        let demo = Demo::start(folder.path()).await?;
        let outcome = demo.play(&mut anstream::stdout(), args.once).await;
        if outcome.is_ok() && !args.once {
            told_to_stop.await;
        }
        demo.service.stop().await;
        outcome.map(|()| ExitCode::SUCCESS)
    })
}

struct Demo {
    service: Service,
    traces: Data<TraceStore>,
    timeline: Data<Timeline>,
    /// Made up for this run, and used for every credential.
    secret: String,
}

impl Demo {
    async fn start(folder: &Path) -> anyhow::Result<Self> {
        let clock = Clock::system();
        let traces = Data::new(TraceStore::replaying(RECORDING, clock.now() - TimeDelta::minutes(2))?);
        let timeline = Data::new(Timeline::new(clock.now(), traces.last_trace().unwrap_or_default()));
        let vendors_url = serve_vendors(traces.clone(), timeline.clone())?;

        let (listener, racemark_url) = listen_on_loopback()?;
        let secret = Uuid::new_v4().simple().to_string();
        let variables = [("RACEMARK_URL", &racemark_url), ("VENDORS_URL", &vendors_url), ("SECRET", &secret)];
        let variable =
            |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).clone());
        fs::write(folder.join("manifest.toml"), MANIFEST)?;
        fs::write(folder.join("racemark.toml"), CONFIG)?;
        let config = Config::load_with(&folder.join("racemark.toml"), &variable)?;
        Ok(Self { service: Service::start(|_| Ok(listener), config, clock).await?, traces, timeline, secret })
    }

    async fn play(&self, out: &mut impl Write, once: bool) -> anyhow::Result<()> {
        let (address, secret) = (self.service.address(), &self.secret);
        writeln!(out, "{DIM}This is the real service. PagerDuty and Tempo are stand-ins on loopback, and the traces")?;
        writeln!(out, "are a recording of two agent runs, replayed as if they had just happened.{DIM:#}\n")?;
        writeln!(out, "Two agents each record a sale of SKU-42. Every tool call succeeds.\n")?;
        writeln!(out, "{BOLD}1. An incident opens:{BOLD:#} \"{}\"", timeline::TITLE)?;

        let (client, started) = (Client::new(Clock::system())?, Instant::now());
        let reply = self.timeline.fire(&client, &format!("http://{address}").parse()?, secret).await?;
        let id = reply["id"].as_str().context("the service did not take the webhook")?;
        writeln!(out, "{BOLD}2. Its signed webhook is stored,{BOLD:#} as investigation {id}")?;

        let note = self.first_note().await?;
        let elapsed = started.elapsed().as_millis();
        let mut traces = self.traces.fetched().clone().into_iter().map(|id| format!("{id:.8}"));
        let (named, found) = (traces.next().unwrap_or_default(), traces.collect::<Vec<_>>().join(", "));
        writeln!(out, "{BOLD}3. The alert names one trace,{BOLD:#} {named}. Searching the store turns up {found}")?;
        writeln!(out, "{BOLD}4. This note is on the incident,{BOLD:#} {elapsed} ms after the webhook:\n")?;
        for (number, line) in note.lines().enumerate() {
            let style = if number == 0 { HEADLINE } else { Style::new() };
            writeln!(out, "{style}{line}{style:#}")?;
        }

        let summary = self.summary().await?;
        writeln!(out, "\n{BOLD}5. Afterwards, a product lead gets a summary:{BOLD:#}\n")?;
        writeln!(out, "{}\n{}", summary.overview.executive_summary, summary.overview.overall_assessment)?;

        if once {
            writeln!(out, "\n{DIM}Without --once, the demo keeps running so that you can open the evidence.{DIM:#}")?;
        } else {
            let link = self.service.sign_in_link("demo", &format!("investigations/{id}")).unwrap_or_default();
            writeln!(out, "\n{BOLD}See the race.{BOLD:#} This link signs you in:\n   {link}")?;
            writeln!(out, "The same as JSON:")?;
            writeln!(out, "   curl -H 'Authorization: Bearer {secret}' http://{address}/v1/investigations/{id}")?;
            writeln!(out, "\nNext, try your own traces: racemark analyze FILE\n{DIM}Ctrl-C stops the demo.{DIM:#}")?;
        }
        Ok(out.flush()?)
    }

    async fn summary(&self) -> anyhow::Result<Summary> {
        let (store, now) = (self.service.store(), Clock::system().now());
        let request = SummaryRequest {
            service: SERVICE.into(),
            from: Some(now - TimeDelta::hours(1)),
            to: Some(now),
            flagged: Vec::new(),
        };
        let id = request_summary(store, "demo", "demo", &request).await?;
        let written = async {
            loop {
                match store.documents(&id).await?.report {
                    Some(summary) => return summary.parse(),
                    None => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        };
        Ok(tokio::time::timeout(TIMEOUT, written).await.context("no summary was written")??)
    }

    async fn first_note(&self) -> anyhow::Result<String> {
        let mut notes = self.timeline.notes.subscribe();
        let arrival = tokio::time::timeout(TIMEOUT, notes.wait_for(|notes| !notes.is_empty())).await;
        let notes = arrival.context("no note arrived; run again with RUST_LOG=racemark=debug to see why")??;
        Ok(notes[0]["content"].as_str().unwrap_or_default().to_owned())
    }
}

/// Starts both stand-ins on one port, and returns their address.
fn serve_vendors(traces: Data<TraceStore>, timeline: Data<Timeline>) -> anyhow::Result<String> {
    let (listener, url) = listen_on_loopback()?;
    let app = move || {
        App::new()
            .app_data(traces.clone())
            .app_data(timeline.clone())
            .configure(trace_store::routes)
            .configure(timeline::routes)
    };
    tokio::spawn(HttpServer::new(app).workers(1).disable_signals().listen(listener)?.run());
    Ok(url)
}

fn listen_on_loopback() -> anyhow::Result<(TcpListener, String)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on a loopback port")?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

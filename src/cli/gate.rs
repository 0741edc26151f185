//! `racemark gate`

use std::env;
use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use actix_web::web::Data;
use anyhow::{Context, anyhow};
use tokio::process::Command;
use tokio::task::LocalSet;
use tracing::Level;
use uuid::Uuid;

use super::serve::stop_signal;
use super::{input, user_key};
use crate::analysis::redact::Redactor;
use crate::gate::http::{self, Upstream};
use crate::gate::{Gate, Mode, Notifier, Outputs, Recorder, Settings, stdio};
use crate::telemetry::Telemetry;
use crate::telemetry::clock::Clock;
use crate::vendors::http::{BaseUrl, Client, Secret};
use crate::vendors::signing::StandardKey;

const SECRET_VARIABLE: &str = "RACEMARK_GATE_SECRET";

#[derive(clap::Args)]
#[command(after_help = "In an MCP client's configuration, put `racemark gate --` before the server's command.")]
pub(super) struct Args {
    /// What the tools do; without it, packs and inference say
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    #[arg(long, value_enum, default_value = "enforce")]
    mode: Mode,
    /// How long the server may take over a call before the agent gets an error
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = time_limit)]
    timeout: Duration,
    /// Take Streamable HTTP on this address, such as 127.0.0.1:8931
    #[arg(long, value_name = "ADDRESS", requires = "upstream", conflicts_with = "command")]
    listen: Option<String>,
    /// The HTTP server's MCP endpoint
    #[arg(long, value_name = "URL", requires = "listen")]
    upstream: Option<String>,
    /// Append each call, redacted, to this file, which `analyze` reads
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Serve /metrics on this address
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<String>,
    /// Send each refusal to this `standard` webhook of a racemark service, signed with RACEMARK_GATE_SECRET
    #[arg(long, value_name = "URL")]
    notify: Option<String>,
    /// The server to start, which speaks MCP on its standard input and output
    #[arg(last = true, required_unless_present = "listen", value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let telemetry = Telemetry::start(Level::INFO)?;
    // One thread: a call then crosses the gate without waking another.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = LocalSet::new().block_on(&runtime, serve(args, &telemetry));
    // A read of a terminal cannot be interrupted.
    runtime.shutdown_background();
    outcome
}

async fn serve(args: Args, telemetry: &Telemetry) -> anyhow::Result<ExitCode> {
    let stop = stop_signal()?;
    let gate = open(&args, telemetry)?;
    let (Some(address), Some(upstream)) = (&args.listen, &args.upstream) else {
        return serve_stdio(gate, &args.command, stop).await;
    };
    let upstream = Upstream::new(&Client::new(Clock::system())?, &upstream.parse().context("--upstream")?);
    let (gate, listener) = (Data::new(gate), bind(address)?);
    tracing::info!("listening on http://{}", listener.local_addr()?);
    http::run(gate.clone(), listener, upstream, stop).await?;
    gate.flush().await;
    Ok(ExitCode::SUCCESS)
}

async fn serve_stdio(gate: Gate, command: &[OsString], stop: impl Future) -> anyhow::Result<ExitCode> {
    let (program, arguments) = command.split_first().context("name the server's command after --")?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove(SECRET_VARIABLE).env_remove(user_key::VARIABLE);
    let child = stdio::start(&mut command).with_context(|| format!("cannot start {}", program.display()))?;

    let gate = Rc::new(gate);
    let status = stdio::run(gate.clone(), Uuid::new_v4().simple().to_string().into(), child, stop).await?;
    gate.flush().await;
    let Some(status) = status.filter(|status| !status.success()) else { return Ok(ExitCode::SUCCESS) };
    tracing::error!("{} ended with {status}", program.display());
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn open(args: &Args, telemetry: &Telemetry) -> anyhow::Result<Gate> {
    let manifest = args.manifest.as_deref().map(input::manifest).transpose()?.unwrap_or_default();
    let keeps_calls = args.record.is_some() || args.notify.is_some() || telemetry.tracer().is_some();
    let outputs = Outputs {
        notifier: args.notify.as_deref().map(notifier).transpose()?,
        record: args.record.as_deref().map(record).transpose()?,
        metrics: args.metrics.as_deref().map(bind).transpose()?,
        tracer: telemetry.tracer(),
        redactor: redactor(keeps_calls),
    };
    if let Some(listener) = &outputs.metrics {
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    }
    let service = variable("OTEL_SERVICE_NAME").as_deref().unwrap_or(env!("CARGO_PKG_NAME")).into();
    let settings = Settings { manifest: manifest.into(), mode: args.mode, timeout: args.timeout, service };
    Ok(Gate::new(settings, Recorder::start(args.mode, outputs)?))
}

/// Calls that are kept may be analysed with another gate's, so a record must have the same pseudonym in both.
fn redactor(keeps_calls: bool) -> Redactor {
    if let Some(key) = variable(user_key::VARIABLE) {
        return Redactor::new(&key, &[], &[]);
    }
    if keeps_calls {
        match user_key::stored() {
            Ok(key) => return Redactor::new(&key, &[], &[]),
            Err(error) => tracing::warn!("cannot keep a redaction key ({error}); set {}", user_key::VARIABLE),
        }
    }
    Redactor::new(&Uuid::new_v4().to_string(), &[], &[])
}

fn notifier(url: &str) -> anyhow::Result<Notifier> {
    let url: BaseUrl = url.parse().context("--notify")?;
    let secret = variable(SECRET_VARIABLE)
        .with_context(|| format!("--notify needs the webhook's secret in {SECRET_VARIABLE}"))?;
    let key = StandardKey::try_from(secret.parse::<Secret>()?).map_err(|why| anyhow!("{SECRET_VARIABLE}: {why}"))?;
    let api = Client::new(Clock::system())?.api("The racemark service", &url);
    Ok(Notifier::new(api, vec![key].try_into().map_err(anyhow::Error::msg)?))
}

fn record(path: &Path) -> anyhow::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path).with_context(|| format!("cannot write to {}", path.display()))
}

fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn time_limit(text: &str) -> Result<Duration, &'static str> {
    let is_usable = |limit: &Duration| !limit.is_zero() && *limit <= Duration::from_hours(24);
    humantime::parse_duration(text).ok().filter(is_usable).ok_or("expected a time such as 90s or 10m, of at most 24h")
}

//! `racemark serve`

use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tokio::runtime::Runtime;
use tracing::Level;

use super::local;
use crate::service::config::Config;
use crate::service::web::Service;
use crate::telemetry::Telemetry;
use crate::telemetry::clock::Clock;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration file [default: racemark.toml if there is one, or else one that it writes in racemark-data/]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address and port to listen on, in place of the configuration's
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let own = args.config.or_else(|| Path::new(local::WRITTEN).exists().then(|| local::WRITTEN.into()));
    let is_generated = own.is_none();
    let mut config = Config::load(&own.map_or_else(local::generated_config, Ok)?)?;
    config.listen = args.listen.unwrap_or(config.listen);
    let _telemetry = Telemetry::start(Level::INFO)?;
    let runtime = Runtime::new()?;
    let outcome = runtime.block_on(serve(config, is_generated));
    // An analysis that outlasted the drain cannot be interrupted, and its job is safe in the database.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(mut config: Config, is_generated: bool) -> anyhow::Result<()> {
    let (told_to_stop, listener) = (stop_signal()?, TcpListener::bind(&config.listen));
    if let Some(listener) = listener.as_ref().ok().filter(|_| is_generated) {
        local::follow(listener.local_addr()?, &mut config);
    }
    let variables = local::agent_variables(&config).filter(|_| is_generated);
    let warnings = config.warnings();
    let webhooks = config.webhooks.keys().map(|name| format!("/webhooks/{name}")).collect::<Vec<_>>().join(",");
    let service = Service::start(|_| listener, config, Clock::system()).await?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), webhooks, "listening on http://{}", service.address());
    if let Some(variables) = variables {
        local::welcome(&service, &variables)?;
    }

    told_to_stop.await;
    tracing::info!("stopping once the work in hand is done");
    service.stop().await;
    Ok(())
}

/// Resolves on SIGTERM or Ctrl-C. They are caught from the moment of the call, not of the first poll.
#[cfg(unix)]
pub(super) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C.
#[cfg(windows)]
pub(super) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

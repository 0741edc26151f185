//! `racemark serve`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use tokio::runtime::Runtime;
use tracing::Level;

use crate::service::config::Config;
use crate::service::web::Service;
use crate::telemetry::Telemetry;
use crate::telemetry::clock::Clock;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let _telemetry = Telemetry::start(Level::INFO)?;
    let runtime = Runtime::new()?;
    let outcome = runtime.block_on(serve(config));
    // An analysis that outlasted the drain cannot be interrupted, and its job is safe in the database.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let told_to_stop = stop_signal()?;
    let warnings = config.warnings();
    let webhooks = config.webhooks.keys().map(|name| format!("/webhooks/{name}")).collect::<Vec<_>>().join(",");
    let service = Service::start(config, Clock::system()).await?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), webhooks, "listening on http://{}", service.address());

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

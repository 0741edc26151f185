//! `racemark doctor`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::runtime::Runtime;

use crate::service::config::Config;
use crate::service::doctor::{self, Grade, Reach};
use crate::telemetry::clock::Clock;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration file [default: the one that `serve` reads]
    #[arg(long, value_name = "FILE", default_value_os_t = super::local::usual_config(), hide_default_value = true)]
    config: PathBuf,
    /// Check the configuration and its files, and connect to nothing
    #[arg(long)]
    offline: bool,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let reach = if args.offline { Reach::Offline } else { Reach::Online };

    let spinner = ProgressBar::new_spinner().with_message("Checking");
    spinner.enable_steady_tick(Duration::from_millis(100));
    let checks = Runtime::new()?.block_on(doctor::examine(&config, reach, Clock::system()));
    spinner.finish_and_clear();

    doctor::text::write(&mut anstream::stdout().lock(), &checks)?;
    Ok(if checks.iter().any(|check| check.grade == Grade::Failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

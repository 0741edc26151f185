//! The service's parts, for the integration tests. Not part of the public API.

use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::service::config::{Config, Environment};
pub use crate::service::fetch::harness::*;
use crate::service::store::AuditFilter;
use crate::service::web::Service;
use crate::telemetry::clock::Clock;
use crate::vendors::http::{self, Client};
use crate::vendors::sinks::{self, Check};

/// The service, exactly as `serve` runs it but for its clock.
pub struct App {
    service: Service,
    clock: Clock,
}

impl App {
    pub async fn start(config: &Path, environment: Environment<'_>, clock: Clock) -> anyhow::Result<Self> {
        let config = Config::load_with(config, environment)?;
        Ok(Self { service: Service::start(config, clock.clone()).await?, clock })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.service.address())
    }

    /// How long until there is work to do: zero while there is some, and `None` if there never will be.
    pub async fn time_until_busy(&self) -> anyhow::Result<Option<Duration>> {
        let (leased, next_due) = self.service.store().backlog().await?;
        let wait = next_due.map(|due| (due - self.clock.now()).to_std().unwrap_or_default());
        Ok(if leased > 0 { Some(Duration::ZERO) } else { wait })
    }

    /// Moves the clock, and has the workers notice.
    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
        self.service.store().wake_all();
    }

    /// The start of the audit log.
    pub async fn audit(&self) -> anyhow::Result<Vec<Value>> {
        Ok(self.service.store().audit_page(&AuditFilter::default()).await?.iter().map(|row| json!(row)).collect())
    }

    /// Stops without waiting for the work in hand, which can then no longer commit.
    pub async fn crash(self) {
        self.service.store().close().await;
        self.service.stop().now_or_never();
    }

    pub async fn stop(self) {
        self.service.stop().await;
    }
}

/// The schemas that editors are given.
pub mod schema {
    pub use crate::service::config::schema::{configuration, manifest};
}

/// Loads a configuration, and starts nothing.
pub fn check_config(path: &Path, environment: Environment<'_>) -> anyhow::Result<()> {
    Ok(Config::load_with(path, environment).map(drop)?)
}

/// Tries the sink that these keys describe, as `doctor` does, and says how it went.
pub async fn check_sink(keys: &str) -> anyhow::Result<String> {
    let client = Client::with_settings(Clock::system(), &http::Settings::default())?;
    Ok(match toml::from_str::<sinks::Settings>(keys)?.connect("subject", &client, Path::new("")).check().await {
        Check::Passed | Check::PassedExcept(_) => "passed".into(),
        Check::Untried(why) => format!("untried: {why}"),
        Check::Failed { failure, cure } => format!("failed: {failure}. {cure}"),
    })
}

//! The service, run inside the test's process.

use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::service::config::{Config, Environment};
use crate::service::store::AuditFilter;
use crate::service::web::Service;
use crate::telemetry::clock::Clock;

/// The service, exactly as `serve` runs it but for its clock.
pub struct App {
    service: Service,
    clock: Clock,
}

impl App {
    pub async fn start(config: &Path, environment: Environment<'_>, clock: Clock) -> anyhow::Result<Self> {
        let mut config = Config::load_with(config, environment)?;
        // A wait would pass in real time, while the test's clock stands still.
        config.http.longest_wait = Duration::ZERO;
        Ok(Self {
            service: Service::start(|address| std::net::TcpListener::bind(address), config, clock.clone()).await?,
            clock,
        })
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

//! The service's database, for the commands that look into it.

use std::path::Path;

use anyhow::{Context, ensure};
use tokio::runtime::Runtime;

use crate::analysis::redact::Redactor;
use crate::service::config::Config;
use crate::service::store::{Database, Store, random_key};
use crate::telemetry::clock::Clock;

/// Runs `work` on the database that a configuration file names. No other key of the file is read.
pub(super) fn with_store<T>(config: &Path, work: impl AsyncFnOnce(&Store) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let database = Config::load_database(config)?;
    ensure!(database.exists(), "there is no database at {database} yet; `racemark serve` creates it");
    Runtime::new()?.block_on(with_database(&database, work))
}

pub(super) async fn with_database<T>(
    database: &Database,
    work: impl AsyncFnOnce(&Store) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let store = Store::open(database, Clock::system()).await.with_context(|| format!("cannot open {database}"))?;
    let outcome = work(&store).await;
    store.close().await;
    outcome
}

/// The service's redactor. If it has no key yet, one serves for this run alone, so that no database is created.
pub(super) async fn redactor(config: &Config) -> anyhow::Result<Option<Redactor>> {
    let key = async {
        if !config.database.exists() {
            return Ok(random_key());
        }
        with_database(&config.database, async |store| Ok(store.redaction_key().await?)).await
    };
    config.redaction.redactor(key).await
}

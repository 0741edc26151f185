//! The database and the manifests.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Check, Reach};
use crate::analysis::detect::count;
use crate::service::config::{self, Config};
use crate::service::store::{Database, Store};
use crate::telemetry::clock::Clock;

pub(super) async fn check(config: &Config, reach: Reach, clock: &Clock) -> Vec<Check> {
    let mut checks = vec![database(config, reach, clock).await];
    if config.manifest.is_none() {
        checks.push(Check::passed("manifest", "none, so what each tool does is inferred"));
    }
    let of_services = config.services.values().filter_map(|service| service.manifest.as_deref());
    checks.extend(BTreeSet::from_iter(of_services.chain(config.manifest.as_deref())).into_iter().map(manifest));
    checks
}

async fn database(config: &Config, reach: Reach, clock: &Clock) -> Check {
    let database = &config.database;
    let outcome = if let (Database::Sqlite(path), false) = (database, database.exists()) {
        // It is left for the service to create: made here, it would belong to whoever ran this.
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        tempfile::tempfile_in(folder)
            .map(|_| "can be created")
            .map_err(|error| format!("cannot be created: {}", error.kind()))
    } else if reach == Reach::Offline {
        return Check::offline("database");
    } else {
        open(config, clock).await.map(|()| "opens").map_err(|error| format!("cannot be opened: {error}"))
    };
    match outcome {
        Ok(state) => Check::passed("database", format!("{database} {state}")),
        Err(fault) => Check::failed("database", format!("{database} {fault}")).fix(database.fix()),
    }
}

async fn open(config: &Config, clock: &Clock) -> crate::service::store::Result<()> {
    let store = Store::open(&config.database, clock.clone()).await?;
    let mut answer = store.ping().await;
    // Beside SQLite, asking for the key would create it.
    if answer.is_ok() && matches!(config.database, Database::Postgres { .. }) {
        answer = config.redaction.redactor(store.redaction_key()).await.map(drop);
    }
    store.close().await;
    answer
}

fn manifest(path: &Path) -> Check {
    match config::load_manifest(path) {
        Ok((manifest, _)) => {
            Check::passed("manifest", format!("{} describes {}", path.display(), count(manifest.tools.len(), "tool")))
        }
        Err(error) => Check::failed("manifest", error.to_string()),
    }
}

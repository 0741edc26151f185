//! The queue, the outbox and the audit log.
//!
//! A worker claims a job under a [`Lease`], works with no transaction open, and then writes all that it
//! has to say in one [`JobTransaction`], which is refused if the lease has meanwhile gone to another worker.

mod audit;
mod backfill;
mod causes;
mod changes;
mod checks;
mod columns;
mod database;
mod decisions;
mod findings;
mod harms;
mod id;
mod intake;
mod investigations;
mod keys;
mod listing;
mod model_work;
mod outbox;
mod parameters;
mod postgres_driver;
mod privacy;
mod queue;
mod replicas;
mod requeue;
mod retention;
mod reviews;
mod revisions;
mod services;
mod sessions;
mod span_intake;
mod spans;
mod storms;
mod summaries;
mod suppressions;
mod sweeps;
#[cfg(test)]
mod tests;
mod tokens;
mod tools;
mod triage;
mod writes;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::audit::{AuditEvent, AuditFilter};
pub use self::causes::{CauseFilter, CauseState, StoredCause};
pub use self::changes::NewChange;
pub use self::checks::UncheckedTrace;
pub use self::columns::Json;
use self::columns::Timestamp;
pub use self::database::Database;
use self::database::Pools;
pub use self::decisions::{Decisions, NewDecision, Subject};
pub use self::harms::MAX_VERSION_CHARS;
pub use self::id::InvestigationId;
use self::intake::Intake;
pub use self::intake::NewInvestigation;
pub use self::investigations::{Conclusion, Documents, Investigation};
pub use self::keys::random_key;
pub use self::listing::Filter;
pub use self::outbox::{DeliveryStatus, NewDelivery};
use self::privacy::RawTriggers;
use self::queue::LaneNotifiers;
pub use self::queue::{JobTransaction, LEASE_TERM, Lane, Lease};
pub use self::replicas::HEARTBEAT_INTERVAL;
pub use self::requeue::Requeued;
pub use self::reviews::{ReviewCause, ReviewRequest, StoredRequest};
pub use self::services::Services;
pub use self::span_intake::NewSpan;
pub use self::spans::{Holder, Probe, StoredTrace};
pub use self::suppressions::StoredSuppression;
pub use self::tools::KeptTool;
pub use self::triage::{Author, CauseChange};
use crate::analysis::redact::Redactor;
use crate::telemetry::clock::Clock;

/// Why something could not be read or stored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(Arc<sqlx::Error>),
    #[error("the database's tables could not be brought up to date: {0}")]
    Migration(sqlx::migrate::MigrateError),
    #[error("a stored value is not what this version of racemark expects: {0}")]
    Json(serde_json::Error),
    #[error("the job's lease expired, and another worker has taken it over")]
    LeaseLost,
    #[error("the queue is full")]
    Full,
    #[error("another program is reading the database, so its write-ahead log still holds what was erased")]
    LogInUse,
    #[error("the redaction key in {} cannot be used: {error}", path.display())]
    KeyFile { path: PathBuf, error: io::Error },
    #[error(
        "with PostgreSQL, `key` under [redaction] must be set, and be the same on every replica; make one with \
         `openssl rand -hex 32`"
    )]
    NoKey,
    #[error("investigation {investigation} has stronger evidence for this finding; decide on it there")]
    StrongerEvidence { investigation: String },
    #[error("this cause has no record {0:.200}; name it as the repair list does. Nothing was changed")]
    NoSuchRecord(String),
    #[error("somebody else has decided on this meanwhile. {0}")]
    AlreadyDecided(String),
}

// Not `#[from]`: these errors repeat their sources' words, so a chain would say everything twice.
impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// A handle on the database. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    pools: Pools,
    intake: Intake,
    notifiers: Arc<LaneNotifiers>,
    clock: Clock,
    redactor: Option<Redactor>,
    raw_triggers: Arc<RawTriggers>,
}

impl Store {
    /// Connects, creating the database and its tables if need be.
    pub async fn open(database: &Database, clock: Clock) -> Result<Self> {
        let pools = database.connect().await?;
        let raw_triggers = Arc::<RawTriggers>::default();
        let intake = Intake::start(pools.clone(), raw_triggers.clone());
        let store = Self { pools, intake, notifiers: Arc::default(), clock, redactor: None, raw_triggers };
        store.move_redaction_key_to_file().await?;
        Ok(store)
    }

    /// Succeeds if the database answers.
    pub async fn ping(&self) -> Result<()> {
        sqlx::query("SELECT id FROM jobs LIMIT 1").fetch_optional(&self.pools.readers).await?;
        Ok(())
    }

    /// Waits for queries in flight, and disconnects.
    pub async fn close(&self) {
        self.pools.readers.close().await;
        self.pools.writer.close().await;
    }

    fn now(&self) -> Timestamp {
        self.clock.now().into()
    }
}

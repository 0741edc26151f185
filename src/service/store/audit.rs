//! The append-only audit log, and the documents that it points at.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use sqlx::AnyConnection;

use super::{JobTransaction, Json, Result, Services, Store, Timestamp};

const PAGE: i64 = 500;
const RENEW_AFTER_MILLIS: i64 = 60_000;
const PAUSE_FOR_APPENDS: Duration = Duration::from_millis(10);

/// The transactions that have begun to append to the log, and have not ended.
const POSTGRES_APPENDERS: &str = "SELECT virtualtransaction FROM pg_locks
    WHERE relation = CAST('audit' AS REGCLASS) AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// Something that happened. It is logged in the transaction that makes it true.
pub struct AuditEvent {
    name: &'static str,
    detail: Value,
    document: Option<Json>,
}

impl AuditEvent {
    /// `detail` is kept for ever, so it must hold no trace data.
    pub fn new(name: &'static str, detail: Value) -> Self {
        Self { name, detail, document: None }
    }

    /// Attaches what may hold trace data. The log itself keeps only its hash.
    pub fn with_document(self, document: Json) -> Self {
        Self { document: Some(document), ..self }
    }

    pub(super) async fn append(
        self,
        connection: &mut AnyConnection,
        investigation: &str,
        now: Timestamp,
    ) -> Result<()> {
        let hash = match &self.document {
            Some(document) => Some(keep(connection, document, now).await?),
            None => None,
        };
        sqlx::query("INSERT INTO audit (time, investigation_id, event, detail, document) VALUES ($1, $2, $3, $4, $5)")
            .bind(now)
            .bind(investigation)
            .bind(self.name)
            .bind(Json::of(&self.detail)?)
            .bind(hash)
            .execute(connection)
            .await?;
        Ok(())
    }
}

/// Stores a document, and returns its hash.
pub(super) async fn keep(connection: &mut AnyConnection, document: &Json, now: Timestamp) -> Result<String> {
    let hash = hash(document);
    let insert = sqlx::query("INSERT INTO documents (hash, body, kept_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
    if insert.bind(&hash).bind(document).bind(now).execute(&mut *connection).await?.rows_affected() == 0 {
        // Seldom, since it locks a row that many jobs may want at once.
        let renew = sqlx::query("UPDATE documents SET kept_at = $1 WHERE hash = $2 AND kept_at < $1 - $3");
        renew.bind(now).bind(&hash).bind(RENEW_AFTER_MILLIS).execute(connection).await?;
    }
    Ok(hash)
}

pub(super) fn hash(document: &Json) -> String {
    hex::encode(Sha256::digest(document.as_str()))
}

impl JobTransaction<'_> {
    /// Logs an event of the investigation that this job is for.
    pub async fn audit(&mut self, event: AuditEvent) -> Result<()> {
        event.append(&mut self.transaction, &self.investigation, self.now).await
    }
}

/// A row of the log, as `racemark audit` prints it.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct AuditRow {
    pub sequence: i64,
    time: Timestamp,
    investigation_id: Option<String>,
    event: String,
    detail: Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    document_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Json>,
}

/// Which rows to read.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditFilter {
    pub investigation: Option<String>,
    /// Only rows whose `sequence` is greater.
    pub after: i64,
}

impl Store {
    /// An investigation's last few hundred rows, oldest first, without their documents.
    pub async fn audit_trail(&self, investigation: &str) -> Result<Vec<AuditRow>> {
        let query = sqlx::query_as(
            "SELECT sequence, time, investigation_id, event, detail, document AS document_sha256,
                    CAST(NULL AS TEXT) AS document
             FROM audit WHERE investigation_id = $1 ORDER BY sequence DESC LIMIT $2",
        );
        Ok(query.bind(investigation).bind(PAGE).fetch_all(&self.pools.readers).await?.into_iter().rev().collect())
    }

    /// The next few hundred rows, oldest first. No row can later appear before the last of them.
    pub async fn audit_page(&self, filter: &AuditFilter) -> Result<Vec<AuditRow>> {
        self.audit_page_within(&Services::All, filter).await
    }

    /// Like [`Store::audit_page`], of the investigations that have data of `services` alone.
    pub async fn audit_page_within(&self, services: &Services, filter: &AuditFilter) -> Result<Vec<AuditRow>> {
        let is_allowed = services.condition("audit.investigation_id", 3 + filter.investigation.iter().len());
        let query = sqlx::query_as(sqlx::AssertSqlSafe(format!(
            "SELECT sequence, time, investigation_id, event, detail, document AS document_sha256,
                    COALESCE(body, trigger_json) AS document
             FROM audit LEFT JOIN documents ON hash = audit.document
             LEFT JOIN investigations ON event = 'triggered' AND id = investigation_id AND erased_at IS NULL
             WHERE sequence > $1 AND sequence <= $3 {} AND {is_allowed} ORDER BY sequence LIMIT $2",
            if filter.investigation.is_some() { "AND investigation_id = $4" } else { "" },
        )));
        let query = query.bind(filter.after).bind(PAGE).bind(self.last_settled_sequence().await?);
        let values = filter.investigation.iter().chain(services.parameters());
        let query = values.fold(query, |query, value| query.bind(value));
        Ok(query.fetch_all(&self.pools.readers).await?)
    }

    /// PostgreSQL's writers may commit in another order than they drew their numbers in. So this waits for those that
    /// could hold a number under the last one, or a program that follows the log would pass over their rows.
    async fn last_settled_sequence(&self) -> Result<i64> {
        let readers = &self.pools.readers;
        let last = sqlx::query_scalar("SELECT COALESCE(MAX(sequence), 0) FROM audit").fetch_one(readers).await?;
        if !self.pools.is_shared {
            return Ok(last);
        }
        let appenders = || sqlx::query_scalar::<_, String>(POSTGRES_APPENDERS).fetch_all(readers);
        let mut awaited = appenders().await?;
        while !awaited.is_empty() {
            tokio::time::sleep(PAUSE_FOR_APPENDS).await;
            let unfinished = appenders().await?;
            awaited.retain(|transaction| unfinished.contains(transaction));
        }
        Ok(last)
    }
}

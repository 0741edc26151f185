//! Erases old trace data. The audit log is not touched, and keeps the hash of each document that is gone.

use chrono::{DateTime, Utc};
use serde_json::json;
use sqlx::AssertSqlSafe;

use super::{AuditEvent, Result, Store, Timestamp};

/// Few enough rows that a webhook never waits long for the writer.
const BATCH: i64 = 200;
const SPANS_IN_BATCH: i64 = 2000;

impl Store {
    /// Erases what was finished before `cutoff`, and returns how many investigations and documents that was.
    pub async fn erase_before(&self, cutoff: DateTime<Utc>) -> Result<u64> {
        let mut total = 0;
        loop {
            let erased = self.erase_investigations(cutoff.into()).await?
                + self.erase_documents(cutoff.into()).await?
                + self.erase_changes(cutoff.into()).await?
                + self.erase_tools(cutoff.into()).await?
                + self.erase_suppressions(cutoff.into()).await?
                + self.erase_harms(cutoff.into()).await?;
            total += erased;
            if erased == 0 {
                break;
            }
        }
        // Even if nothing was erased now: the last time, a reader or a crash may have kept the log from being emptied.
        self.pools.forget_deleted().await?;
        Ok(total)
    }

    /// Erases what reached the built-in trace store before `cutoff`.
    pub async fn erase_spans_before(&self, cutoff: DateTime<Utc>) -> Result<()> {
        let mut has_erased = false;
        // The index first, so that it never leads to what is gone.
        for table in ["span_terms", "spans", "tool_definitions", "arrivals"] {
            loop {
                let erase = sqlx::query(AssertSqlSafe(format!(
                    "DELETE FROM {table} WHERE kept_at <= (SELECT MAX(kept_at) FROM (
                         SELECT kept_at FROM {table} WHERE kept_at < $1 ORDER BY kept_at LIMIT {SPANS_IN_BATCH}) AS oldest)",
                )));
                if erase.bind(Timestamp::from(cutoff)).execute(&self.pools.writer).await?.rows_affected() == 0 {
                    break;
                }
                has_erased = true;
            }
        }
        if has_erased { self.pools.forget_deleted().await } else { Ok(()) }
    }

    async fn erase_investigations(&self, cutoff: Timestamp) -> Result<u64> {
        let (mut transaction, now) = (self.pools.begin().await?, self.now());
        let erase = sqlx::query_scalar(
            "UPDATE investigations
             SET erased_at = $1, trigger_json = 'null', title = NULL, headline = NULL, report = NULL, evidence = NULL,
                 audience = NULL
             WHERE id IN (SELECT id FROM investigations
                          WHERE erased_at IS NULL AND updated_at < $2 AND state <> 'queued'
                            AND id NOT IN (SELECT investigation_id FROM model_work) LIMIT $3)
               AND erased_at IS NULL
             RETURNING id",
        );
        let ids: Vec<String> = erase.bind(now).bind(cutoff).bind(BATCH).fetch_all(&mut *transaction).await?;
        for id in &ids {
            let reasons = sqlx::query(
                "UPDATE reviews SET reason = 'erased', closed_at = COALESCE(closed_at, $2) WHERE investigation_id = $1",
            );
            reasons.bind(id).bind(now).execute(&mut *transaction).await?;
            AuditEvent::new("erased", json!({ "older_than": cutoff })).append(&mut transaction, id, now).await?;
        }
        transaction.commit().await?;
        Ok(ids.len() as u64)
    }

    /// A message that has yet to be sent is spared until it has been.
    async fn erase_documents(&self, cutoff: Timestamp) -> Result<u64> {
        let erase = sqlx::query(
            "DELETE FROM documents WHERE kept_at < $1 AND hash IN (
                 SELECT hash FROM documents
                 WHERE kept_at < $1 AND hash NOT IN (SELECT payload FROM deliveries JOIN jobs ON jobs.id = deliveries.id)
                 LIMIT $2)",
        );
        Ok(erase.bind(cutoff).bind(BATCH).execute(&self.pools.writer).await?.rows_affected())
    }
}

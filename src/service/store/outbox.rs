//! What is to be sent, written in the same transaction as the report that it comes from.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::json;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::audit::{hash, keep};
use super::decisions::COVERED;
use super::queue::enqueue;
use super::{AuditEvent, JobTransaction, Json, Lane, Lease, Result, Store, Timestamp};

/// A message for a sink. One with the same `id` is either replaced by it, or stands in for it.
pub struct NewDelivery<'a> {
    pub id: String,
    pub sink: &'a str,
    pub topic: String,
    pub payload: Json,
    /// It replaces a message of lower rank (the column `merit`),
    pub rank: i64,
    /// or one of the same rank and another content hash (the column `gist`), or any that its own investigation wrote.
    /// If this is empty, the message cannot be edited.
    pub content_hash: String,
    /// It comes long after the trigger by design, so it does not count in the time to a note.
    pub is_late: bool,
}

/// A message, as its sink's worker needs it.
#[derive(Debug, sqlx::FromRow)]
pub struct Delivery {
    pub investigation_id: String,
    pub sink: String,
    pub payload: Json,
    revision: i64,
    /// Attempts whose outcome was recorded, at any revision.
    pub attempts: i64,
    /// When the trigger arrived, if somebody has been waiting since.
    pub awaited_since: Option<Timestamp>,
    /// When its investigation's trigger arrived.
    pub triggered_at: Timestamp,
}

/// How far a message has got, as the API shows it.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct DeliveryStatus {
    pub id: String,
    pub sink: String,
    pub topic: String,
    pub state: String,
    pub reason: Option<String>,
    attempts: i64,
    /// How often a better result or a review has replaced it.
    edits: i64,
    next_attempt_at: Option<Timestamp>,
    remote_id: Option<String>,
    updated_at: Timestamp,
}

impl Store {
    /// A delivery that exists.
    pub async fn delivery(&self, id: &str) -> Result<Delivery> {
        let query = sqlx::query_as(
            "SELECT investigation_id, sink, body AS payload, revision, attempts, awaited_since, created_at AS triggered_at
             FROM deliveries JOIN documents ON hash = deliveries.payload
             JOIN investigations ON investigations.id = investigation_id WHERE deliveries.id = $1",
        );
        Ok(query.bind(id).fetch_one(&self.pools.readers).await?)
    }

    /// Like [`Store::begin`]. It locks the delivery before its job, as [`JobTransaction::post`] does, or the two could deadlock.
    pub async fn begin_delivery<'a>(&'a self, lease: &'a Lease) -> Result<JobTransaction<'a>> {
        let mut transaction = self.pools.begin().await?;
        let lock = sqlx::query("UPDATE deliveries SET revision = revision WHERE id = $1");
        lock.bind(&lease.id).execute(&mut *transaction).await?;
        self.fence(transaction, lease).await
    }

    /// The sinks that have a message which has been due since before `time`.
    pub async fn sinks_overdue_since(&self, time: DateTime<Utc>) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT sink FROM jobs JOIN deliveries ON deliveries.id = jobs.id WHERE due_at < $1",
        );
        Ok(query.bind(Timestamp::from(time)).fetch_all(&self.pools.readers).await?)
    }

    /// Hands a sink's unsent messages to another.
    pub async fn rename_sink(&self, old: &str, new: &str) -> Result<()> {
        let mut transaction = self.pools.begin().await?;
        let deliveries =
            sqlx::query("UPDATE deliveries SET sink = $1 WHERE sink = $2 AND state IN ('queued', 'failed')");
        deliveries.bind(new).bind(old).execute(&mut *transaction).await?;
        let jobs = sqlx::query("UPDATE jobs SET lane = $1 WHERE lane = $2");
        jobs.bind(Lane::of_sink(new)).bind(Lane::of_sink(old)).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn deliveries_of(&self, investigation: &str) -> Result<Vec<DeliveryStatus>> {
        let query = sqlx::query_as(
            "SELECT d.id, sink, topic, state, reason, attempts, revision - 1 AS edits, due_at AS next_attempt_at, remote_id, updated_at
             FROM investigation_deliveries link JOIN deliveries d ON d.id = link.delivery_id
             LEFT JOIN jobs ON jobs.id = d.id AND lease IS NULL
             WHERE link.investigation_id = $1 ORDER BY sink, topic, d.id",
        );
        Ok(query.bind(investigation).fetch_all(&self.pools.readers).await?)
    }
}

impl JobTransaction<'_> {
    /// Puts a message of this job's investigation in the outbox. A late one yields to a later investigation's equal, and
    /// does not try its own failed message again, which may have arrived.
    pub async fn upsert_delivery(&mut self, new: NewDelivery<'_>) -> Result<()> {
        let payload = keep(&mut self.transaction, &new.payload, self.now).await?;
        let written = sqlx::query(
            "INSERT INTO deliveries (id, investigation_id, sink, topic, payload, merit, gist, state, updated_at, awaited_since)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 'queued', $8, (SELECT created_at FROM investigations WHERE id = $9))
             ON CONFLICT (id) DO UPDATE
             SET investigation_id = $2, topic = $4, payload = $5, merit = $6, gist = $7, updated_at = $8,
                 revision = deliveries.revision + 1, state = 'queued', reason = NULL,
                 awaited_since = COALESCE(excluded.awaited_since,
                                          CASE WHEN deliveries.state = 'queued' THEN deliveries.awaited_since END)
             WHERE deliveries.merit < $6
                OR deliveries.investigation_id = $2 AND $7 <> '' AND deliveries.payload <> $5
                OR deliveries.merit = $6 AND (deliveries.gist <> $7 OR deliveries.state = 'failed')
                   AND ($9 IS NOT NULL OR deliveries.investigation_id < $2
                        OR deliveries.investigation_id = $2 AND deliveries.gist <> $7)",
        )
        .bind(&new.id)
        .bind(&self.investigation)
        .bind(new.sink)
        .bind(new.topic)
        .bind(payload)
        .bind(new.rank)
        .bind(new.content_hash).bind(self.now).bind((!new.is_late).then_some(&self.investigation))
        .execute(&mut *self.transaction)
        .await?;

        let link = sqlx::query(
            "INSERT INTO investigation_deliveries (investigation_id, delivery_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        link.bind(&self.investigation).bind(&new.id).execute(&mut *self.transaction).await?;

        if written.rows_affected() == 0 {
            return self
                .audit(AuditEvent::new("already_told", json!({ "delivery_id": new.id, "sink": new.sink })))
                .await;
        }
        let lane = Lane::of_sink(new.sink);
        enqueue(&mut self.transaction, &new.id, &lane, self.now).await?;
        self.lanes_to_wake.push(lane);
        Ok(())
    }

    /// Changes the words of a message of this job's investigation, if it is still unsent.
    pub async fn reword_unsent(&mut self, id: &str, payload: &Json) -> Result<()> {
        let reword = sqlx::query(
            "UPDATE deliveries SET payload = $1 WHERE id = $2 AND investigation_id = $3 AND state IN ('queued', 'failed')",
        );
        let reword = reword.bind(hash(payload)).bind(id).bind(&self.investigation);
        if reword.execute(&mut *self.transaction).await?.rows_affected() > 0 {
            keep(&mut self.transaction, payload, self.now).await?;
        }
        Ok(())
    }

    /// Commits that the sink took the message.
    pub async fn delivered(mut self, delivery: &Delivery, remote_id: Option<&str>) -> Result<()> {
        let detail = json!({ "delivery_id": self.lease.id, "sink": delivery.sink, "remote_id": remote_id });
        let event = AuditEvent::new("delivered", detail).with_document(delivery.payload.clone());
        let remember = sqlx::query("UPDATE deliveries SET remote_id = $1 WHERE id = $2");
        remember
            .bind(remote_id.map(|id| id.replace('\0', "")))
            .bind(&self.lease.id)
            .execute(&mut *self.transaction)
            .await?;
        self.end_delivery(delivery, "delivered", None, event).await
    }

    /// Commits that the message will not be tried again.
    pub async fn undeliverable(self, delivery: &Delivery, reason: &str) -> Result<()> {
        let reason = &*self.store.redacted(reason);
        let detail = json!({ "delivery_id": self.lease.id, "sink": delivery.sink, "reason": reason });
        self.end_delivery(delivery, "failed", Some(reason), AuditEvent::new("delivery_failed", detail)).await
    }

    /// Commits that the message is to be tried again at `due`.
    pub async fn defer_delivery(mut self, delivery: &Delivery, reason: &str, due: DateTime<Utc>) -> Result<()> {
        let (reason, until) = (&*self.store.redacted(reason), Timestamp::from(due));
        let detail = json!({ "delivery_id": self.lease.id, "sink": delivery.sink, "reason": reason, "until": until });
        self.record_attempt(delivery, "queued", Some(reason), AuditEvent::new("delivery_deferred", detail)).await?;
        self.retry_at(due).await
    }

    async fn end_delivery(
        mut self,
        sent: &Delivery,
        state: &str,
        reason: Option<&str>,
        event: AuditEvent,
    ) -> Result<()> {
        let current_revision = self.record_attempt(sent, state, reason, event).await?;
        let now = self.now.into();
        // A better result may have replaced the message while it was on its way.
        if current_revision == sent.revision { self.finish().await } else { self.resume_at(now).await }
    }

    /// Returns the message's current revision.
    async fn record_attempt(
        &mut self,
        sent: &Delivery,
        state: &str,
        reason: Option<&str>,
        event: AuditEvent,
    ) -> Result<i64> {
        event.append(&mut self.transaction, &sent.investigation_id, self.now).await?;
        let update = sqlx::query_scalar(
            "UPDATE deliveries
             SET state = CASE WHEN revision = $1 THEN $2 ELSE state END, reason = $3, attempts = attempts + 1, updated_at = $4
             WHERE id = $5 RETURNING revision",
        );
        let update = update.bind(sent.revision).bind(state).bind(reason).bind(self.now).bind(&self.lease.id);
        Ok(update.fetch_one(&mut *self.transaction).await?)
    }
}

/// Withdraws each unsent message that tells of a decision on this finding. Its content hash is that decision's id.
pub(super) async fn supersede_updates(connection: &mut AnyConnection, finding_id: &str, now: Timestamp) -> Result<()> {
    let supersede = sqlx::query_scalar(AssertSqlSafe(format!(
        "UPDATE deliveries SET state = 'superseded', reason = NULL, updated_at = $2
         WHERE state IN ('queued', 'failed') AND gist IN (SELECT id FROM decisions WHERE subject IN ({COVERED}))
         RETURNING id",
    )));
    let superseded: Vec<String> = supersede.bind(finding_id).bind(now).fetch_all(&mut *connection).await?;
    for id in superseded {
        sqlx::query("DELETE FROM jobs WHERE id = $1").bind(id).execute(&mut *connection).await?;
    }
    Ok(())
}

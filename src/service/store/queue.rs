//! Jobs, and the leases under which they are worked on.
//!
//! A lease is a due time: claiming a job pushes it [`LEASE_TERM`] into the future, so the job of a worker
//! that died simply falls due again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::{Any, AnyConnection, AssertSqlSafe, Transaction};
use tokio::sync::Notify;
use uuid::Uuid;

use super::{Error, InvestigationId, Result, Store, Timestamp};
use crate::telemetry::{self, Queue};

/// How long a job stays with a worker that has stopped renewing its lease.
pub const LEASE_TERM: Duration = Duration::from_secs(15);

/// A queue with workers of its own, which no other lane can hold up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, sqlx::Type)]
#[sqlx(transparent)]
pub struct Lane(String);

impl Lane {
    pub fn investigations() -> Self {
        Self("investigations".into())
    }

    pub fn summaries() -> Self {
        Self("summaries".into())
    }

    pub fn sweeps() -> Self {
        Self("sweeps".into())
    }

    pub fn checks() -> Self {
        Self("checks".into())
    }

    pub fn models() -> Self {
        Self("models".into())
    }

    /// Apart, so that an incident never waits behind a sweep.
    pub fn models_for_sweeps() -> Self {
        Self("models.sweeps".into())
    }

    /// Where the work on an investigation or a summary is done.
    pub(super) fn of_work(id: InvestigationId) -> Self {
        match id {
            InvestigationId::Incident(_) => Self::investigations(),
            InvestigationId::Summary(_) => Self::summaries(),
        }
    }

    /// The name is stored, so it stays as released.
    pub fn note_updates() -> Self {
        Self("retellings".into())
    }

    /// This lane has no queue rows; it exists so that its worker can be woken.
    pub fn timer(name: &str) -> Self {
        Self(format!("timers.{name}"))
    }

    pub fn of_sink(name: &str) -> Self {
        Self(format!("sinks.{name}"))
    }
}

/// One worker's right to one job.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Lease {
    /// The investigation or delivery to work on.
    pub id: String,
    lane: Lane,
    #[sqlx(rename = "lease")]
    token: String,
    /// How often the job has been claimed, this time included.
    #[sqlx(try_from = "i64")]
    pub claims: u32,
    /// How often it has ended in [`JobTransaction::retry_at`].
    #[sqlx(try_from = "i64")]
    pub failures: u32,
    /// How often it has been taken over from a worker that never finished.
    #[sqlx(try_from = "i64")]
    pub takeovers: u32,
    /// The `traceparent` of the span that queued it.
    pub origin: Option<String>,
}

/// The values of the `priority` column, the most urgent first.
const INTERRUPTED: i64 = 0;
pub(super) const FRESH: i64 = 1;
const RETRY: i64 = 2;
const PRIORITIES: [i64; 3] = [INTERRUPTED, FRESH, RETRY];

impl Store {
    /// Leases a job that is due: one that was interrupted, or else one that has not just failed, or else a retry.
    /// Among its like, it is the one that has been due for longest.
    pub async fn claim(&self, lane: &Lane) -> Result<Option<Lease>> {
        let first_of = |priority| self.first_due(&format!("lane = $3 AND priority = {priority}"));
        self.lease(&format!("COALESCE({})", PRIORITIES.map(first_of).join(", ")), &lane.0).await
    }

    /// Leases this job, if it is due.
    pub async fn claim_job(&self, id: &str) -> Result<Option<Lease>> {
        self.lease(&self.first_due("id = $3"), id).await
    }

    fn first_due(&self, condition: &str) -> String {
        let skip_locked = self.pools.skip_locked();
        format!("(SELECT id FROM jobs WHERE {condition} AND due_at <= $4 ORDER BY due_at LIMIT 1 {skip_locked})")
    }

    async fn lease(&self, choice: &str, wanted: &str) -> Result<Option<Lease>> {
        let claim = sqlx::query_as(AssertSqlSafe(format!(
            "UPDATE jobs
             SET lease = $1, due_at = $2, priority = {INTERRUPTED}, claims = claims + 1,
                 takeovers = takeovers + CASE WHEN lease IS NULL THEN 0 ELSE 1 END
             WHERE id = {choice} RETURNING id, lane, lease, claims, failures, takeovers, origin",
        )));
        let claim = claim.bind(Uuid::new_v4().to_string()).bind(self.lease_expiry());
        // Read to the end: only then has the statement been committed.
        Ok(claim.bind(wanted).bind(self.now()).fetch_all(&self.pools.writer).await?.pop())
    }

    /// How often a job has failed; `None` once it is finished.
    pub async fn failures_of(&self, id: &str) -> Result<Option<u32>> {
        let query = sqlx::query_scalar("SELECT failures FROM jobs WHERE id = $1").bind(id);
        Ok(query
            .fetch_optional(&self.pools.readers)
            .await?
            .map(|failures: i64| failures.try_into().unwrap_or(u32::MAX)))
    }

    /// Keeps the job for another [`LEASE_TERM`].
    pub async fn renew(&self, lease: &Lease) -> Result<()> {
        self.begin(lease).await?.transaction.commit().await?;
        Ok(())
    }

    /// Starts to record a job's result, unless the job now belongs to another worker.
    pub async fn begin<'a>(&'a self, lease: &'a Lease) -> Result<JobTransaction<'a>> {
        self.fence(self.pools.begin().await?, lease).await
    }

    pub(super) async fn fence<'a>(
        &'a self,
        mut transaction: Transaction<'static, Any>,
        lease: &'a Lease,
    ) -> Result<JobTransaction<'a>> {
        let fence = sqlx::query("UPDATE jobs SET due_at = $1 WHERE id = $2 AND lease = $3");
        let fence = fence.bind(self.lease_expiry()).bind(&lease.id).bind(&lease.token);
        if fence.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Error::LeaseLost);
        }
        Ok(JobTransaction {
            store: self,
            lease,
            investigation: lease.id.clone(),
            transaction,
            now: self.now(),
            lanes_to_wake: Vec::new(),
        })
    }

    /// When the lane's next job falls due, or its next lease expires.
    pub async fn next_due(&self, lane: &Lane) -> Result<Option<DateTime<Utc>>> {
        let of = |priority| format!("SELECT MIN(due_at) AS due FROM jobs WHERE lane = $1 AND priority = {priority}");
        let each = PRIORITIES.map(of).join(" UNION ALL ");
        let next = sqlx::query_scalar(AssertSqlSafe(format!("SELECT MIN(due) FROM ({each}) AS firsts"))).bind(lane);
        let next: Option<Timestamp> = next.fetch_one(&self.pools.readers).await?;
        Ok(next.map(Timestamp::into))
    }

    /// How many jobs are being worked on in all lanes, and when the next falls due.
    #[cfg(test)]
    pub async fn backlog(&self) -> Result<(i64, Option<DateTime<Utc>>)> {
        let query = sqlx::query_as("SELECT COUNT(lease), MIN(due_at) FROM jobs");
        let (leased, next_due): (i64, Option<Timestamp>) = query.fetch_one(&self.pools.readers).await?;
        Ok((leased, next_due.map(Timestamp::into)))
    }

    /// Each of these lanes, and any other that still has jobs.
    pub async fn queues(&self, lanes: impl Iterator<Item = Lane>) -> Result<Vec<Queue>> {
        let query = sqlx::query_as("SELECT lane, COUNT(*), MIN(due_at) FROM jobs GROUP BY lane");
        let busy: Vec<(String, i64, Timestamp)> = query.fetch_all(&self.pools.readers).await?;
        let age = |due: Timestamp| (self.clock.now() - DateTime::from(due)).to_std().unwrap_or_default();
        let mut queues: Vec<_> =
            busy.into_iter().map(|(name, depth, due)| Queue { name, depth, age: age(due) }).collect();
        for Lane(name) in lanes {
            if queues.iter().all(|queue| queue.name != name) {
                queues.push(Queue { name, ..Queue::default() });
            }
        }
        Ok(queues)
    }

    /// Returns once this process has changed the lane's jobs, since the last call or during this one.
    pub async fn changed(&self, lane: &Lane) {
        self.notifiers.of(lane).notified().await;
    }

    /// Has every lane look at its jobs again.
    pub fn wake_all(&self) {
        self.notifiers
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .for_each(|notifier| notifier.notify_one());
    }

    pub(super) fn wake(&self, lane: &Lane) {
        self.notifiers.of(lane).notify_one();
    }

    fn lease_expiry(&self) -> Timestamp {
        (self.clock.now() + LEASE_TERM).into()
    }
}

/// Makes a job due at once, unless it is already waiting or being worked on.
pub(super) async fn enqueue(connection: &mut AnyConnection, id: &str, lane: &Lane, now: Timestamp) -> Result<()> {
    let insert =
        sqlx::query("INSERT INTO jobs (id, lane, due_at, origin) VALUES ($1, $2, $3, $4) ON CONFLICT (id) DO NOTHING");
    insert.bind(id).bind(lane).bind(now).bind(telemetry::trace_parent()).execute(connection).await?;
    Ok(())
}

/// Makes a job due at once. A worker that is on it loses its lease, since what it has read is out of date.
pub(super) async fn enqueue_afresh(
    connection: &mut AnyConnection,
    id: &str,
    lane: &Lane,
    now: Timestamp,
) -> Result<()> {
    sqlx::query("DELETE FROM jobs WHERE id = $1 AND lane = $2").bind(id).bind(lane).execute(&mut *connection).await?;
    enqueue(connection, id, lane, now).await
}

/// What one run of a job writes. Nothing is stored until the transaction says what becomes of the job.
#[must_use]
pub struct JobTransaction<'a> {
    pub(super) store: &'a Store,
    pub(super) lease: &'a Lease,
    /// What it records is about this. It starts as the job's own id.
    pub investigation: String,
    pub(super) transaction: Transaction<'static, Any>,
    pub(super) now: Timestamp,
    pub(super) lanes_to_wake: Vec<Lane>,
}

impl JobTransaction<'_> {
    /// Commits, and ends the job.
    pub async fn finish(self) -> Result<()> {
        self.finish_into(None).await
    }

    /// Commits, ends the job, and queues one with the same id in the lane `next`.
    pub(super) async fn finish_into(mut self, next: Option<Lane>) -> Result<()> {
        sqlx::query("DELETE FROM jobs WHERE id = $1").bind(&self.lease.id).execute(&mut *self.transaction).await?;
        if let Some(lane) = next {
            enqueue(&mut self.transaction, &self.lease.id, &lane, self.now).await?;
            self.lanes_to_wake.push(lane);
        }
        let (store, lease) = (self.store, self.lease);
        self.commit().await?;
        store.raw_triggers.forget(&lease.id);
        Ok(())
    }

    /// Commits, and has the job run again at `due`.
    pub async fn resume_at(self, due: DateTime<Utc>) -> Result<()> {
        self.release(due, FRESH).await
    }

    /// Commits, counts a failure, and has the job run again at `due`.
    pub async fn retry_at(self, due: DateTime<Utc>) -> Result<()> {
        self.release(due, RETRY).await
    }

    async fn release(mut self, due: DateTime<Utc>, priority: i64) -> Result<()> {
        let release = sqlx::query(
            "UPDATE jobs SET lease = NULL, due_at = $1, priority = $2, failures = failures + $3 WHERE id = $4",
        );
        let release =
            release.bind(Timestamp::from(due)).bind(priority).bind(i64::from(priority == RETRY)).bind(&self.lease.id);
        release.execute(&mut *self.transaction).await?;
        self.lanes_to_wake.push(self.lease.lane.clone());
        self.commit().await
    }

    /// Commits, and keeps the job.
    pub async fn commit(self) -> Result<()> {
        self.transaction.commit().await?;
        self.lanes_to_wake.iter().for_each(|lane| self.store.wake(lane));
        Ok(())
    }
}

/// What wakes each lane. A notification that no worker was waiting for is kept for the next.
#[derive(Default)]
pub(super) struct LaneNotifiers(Mutex<HashMap<Lane, Arc<Notify>>>);

impl LaneNotifiers {
    fn of(&self, lane: &Lane) -> Arc<Notify> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(lane.clone()).or_default().clone()
    }
}

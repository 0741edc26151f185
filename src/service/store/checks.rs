//! The traces that wait to be checked. Each request queues a job, and a job that starts takes over the others that are due.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use sqlx::{AnyConnection, AssertSqlSafe};
use uuid::Uuid;

use super::queue::{FRESH, enqueue};
use super::{JobTransaction, Json, Lane, Lease, Pools, Result, Store};

/// Few enough that a backlog is left for the other replicas.
const JOBS_TAKEN_AT_ONCE: i64 = 16;

pub struct UncheckedTrace {
    pub id: String,
    /// It waits for spans, or for its first call. If they have come since, they had a check of their own.
    pub only_if_incomplete: bool,
}

pub(super) async fn queue(
    pools: &Pools,
    connection: &mut AnyConnection,
    trace_ids: BTreeSet<&str>,
    due: DateTime<Utc>,
    only_if_incomplete: bool,
) -> Result<()> {
    let (job, rows) = (new_job(), Json::column(trace_ids)?);
    let insert = sqlx::query(pools.with_rows(
        "INSERT INTO unchecked_traces (job, trace_id, only_if_incomplete) SELECT $2, value ->> 0, $3 FROM {rows}",
    ));
    insert.bind(rows).bind(&job).bind(i64::from(only_if_incomplete)).execute(&mut *connection).await?;
    enqueue(connection, &job, &Lane::checks(), due.into()).await
}

fn new_job() -> String {
    format!("checks.{}", Uuid::now_v7())
}

impl Store {
    /// Up to `limit` of a job's traces. While it has fewer, it takes those of other jobs that are due.
    pub async fn unchecked_traces(&self, lease: &Lease, limit: usize) -> Result<Vec<UncheckedTrace>> {
        let mut transaction = self.begin(lease).await?;
        loop {
            let query = sqlx::query_as::<_, (String, i64)>(
                "SELECT trace_id, MIN(only_if_incomplete) FROM unchecked_traces WHERE job = $1 GROUP BY trace_id LIMIT $2",
            );
            let traces = query.bind(&lease.id).bind(limit as i64).fetch_all(&mut *transaction.transaction).await?;
            // A job that has failed keeps to its own, or one bad trace would hold up all that follow.
            let is_full = traces.len() == limit || lease.failures + lease.takeovers > 0;
            if is_full || !transaction.take_over_due_checks().await? {
                transaction.commit().await?;
                return Ok(traces
                    .into_iter()
                    .map(|(id, flag)| UncheckedTrace { id, only_if_incomplete: flag > 0 })
                    .collect());
            }
        }
    }
}

impl JobTransaction<'_> {
    /// Returns whether there were any.
    async fn take_over_due_checks(&mut self) -> Result<bool> {
        let take = sqlx::query_as::<_, (String,)>(AssertSqlSafe(format!(
            "DELETE FROM jobs WHERE id IN (
                 SELECT id FROM jobs WHERE lane = $1 AND priority = {FRESH} AND due_at <= $2
                 ORDER BY due_at LIMIT {JOBS_TAKEN_AT_ONCE} {})
             RETURNING id",
            self.store.pools.skip_locked(),
        )));
        let jobs = take.bind(Lane::checks()).bind(self.now).fetch_all(&mut *self.transaction).await?;
        let update = "UPDATE unchecked_traces SET job = $2 WHERE job IN (SELECT value ->> 0 FROM {rows})";
        let update = sqlx::query(self.store.pools.with_rows(update)).bind(Json::of(&jobs)?).bind(&self.lease.id);
        update.execute(&mut *self.transaction).await?;
        Ok(!jobs.is_empty())
    }

    /// Keeps every other check and sweep from committing until this transaction ends, so that two never report one finding.
    pub async fn exclude_other_checks(&mut self) -> Result<()> {
        let lock = sqlx::query(
            "INSERT INTO watermarks (sweep, time) VALUES ('checks', $1) ON CONFLICT (sweep) DO UPDATE SET time = $1",
        );
        lock.bind(self.now).execute(&mut *self.transaction).await?;
        Ok(())
    }

    pub async fn check_again(
        &mut self,
        trace_ids: &BTreeSet<String>,
        due: DateTime<Utc>,
        only_if_incomplete: bool,
    ) -> Result<()> {
        if trace_ids.is_empty() {
            return Ok(());
        }
        let trace_ids = trace_ids.iter().map(String::as_str).collect();
        self.lanes_to_wake.push(Lane::checks());
        queue(&self.store.pools, &mut self.transaction, trace_ids, due, only_if_incomplete).await
    }

    /// Deletes these traces' spans, but for any that arrived after `arrived_by`.
    pub async fn forget_traces(&mut self, trace_ids: &[String], arrived_by: DateTime<Utc>) -> Result<()> {
        // The sum keeps it off the index of ages, which would lead through every older span.
        let delete = "DELETE FROM spans WHERE trace_id IN (SELECT value ->> 0 FROM {rows}) AND kept_at + 0 <= $2";
        let delete = sqlx::query(self.store.pools.with_rows(delete)).bind(Json::column(trace_ids)?);
        delete.bind(arrived_by.timestamp_millis()).execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Commits, and ends the job unless it has other traces than these.
    pub async fn finish_checking(mut self, trace_ids: &[String]) -> Result<()> {
        let delete = "DELETE FROM unchecked_traces WHERE job = $2 AND trace_id IN (SELECT value ->> 0 FROM {rows})";
        let delete = sqlx::query(self.store.pools.with_rows(delete)).bind(Json::column(trace_ids)?);
        delete.bind(&self.lease.id).execute(&mut *self.transaction).await?;
        let more = sqlx::query("SELECT job FROM unchecked_traces WHERE job = $1 LIMIT 1").bind(&self.lease.id);
        if more.fetch_optional(&mut *self.transaction).await?.is_none() {
            return self.finish().await;
        }
        // As a new job, so that what befell this one is not held against the rest.
        let (next, lane) = (new_job(), Lane::checks());
        let hand_on =
            sqlx::query("UPDATE unchecked_traces SET job = $1 WHERE job = $2").bind(&next).bind(&self.lease.id);
        hand_on.execute(&mut *self.transaction).await?;
        enqueue(&mut self.transaction, &next, &lane, self.now).await?;
        self.lanes_to_wake.push(lane);
        self.finish().await
    }
}

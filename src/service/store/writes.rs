//! The counts behind the sequencing metrics, and which writes are in them already.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::AssertSqlSafe;

use super::{JobTransaction, Result, Store, Timestamp};
use crate::analysis::detect::{Fact, Facts, Write};
use crate::telemetry::{Period, Sequencing};

/// Twice as long as vendors keep traces. A write that is seen again after this is counted again.
const REMEMBERED_FOR: TimeDelta = TimeDelta::days(30);
const WRITES_PER_STATEMENT: usize = 500;

impl Store {
    /// What every replica has counted.
    pub async fn sequencing(&self) -> Result<Sequencing> {
        let query = sqlx::query_as("SELECT service, period, fact, count FROM write_counts WHERE period >= $1");
        let rows: Vec<(String, i64, i64, i64)> =
            query.bind(Period::first_in_window(self.clock.now()).0).fetch_all(&self.pools.readers).await?;
        let mut sequencing = Sequencing::default();
        for (service, period, fact, count) in rows {
            // A newer replica may know more facts.
            if let Some(fact) = Fact::ALL.into_iter().find(|&known| known as i64 == fact) {
                sequencing.restore(service, Period(period), fact, count.unsigned_abs());
            }
        }
        Ok(sequencing)
    }
}

impl JobTransaction<'_> {
    /// Counts what is not yet known of a report's `writes`, so any number of jobs may tell of the same ones.
    pub async fn count_writes(&mut self, writes: &[Write]) -> Result<()> {
        // Rows are always locked in the same order, so that two replicas cannot each wait for the other.
        let writes: BTreeMap<i64, &Write> = writes.iter().map(|write| (write.id, write)).collect();
        let mut notice = Vec::new();
        for batch in Vec::from_iter(writes.values().copied()).chunks(WRITES_PER_STATEMENT) {
            notice.extend(self.remember_writes(batch).await?);
        }
        if notice.is_empty() {
            return Ok(());
        }

        let mut increase = Sequencing::default();
        let services = sqlx::query_scalar("SELECT DISTINCT service FROM write_counts WHERE period = $1");
        for service in services.bind(Period::EVER.0).fetch_all(&mut *self.transaction).await? {
            increase.admit(service);
        }
        for (id, facts, first_seen) in notice {
            let service = writes.get(&id).and_then(|write| write.service.as_deref());
            increase.count(service.map(|name| self.store.redacted(name)).as_deref(), Facts(facts), first_seen.into());
        }
        self.add_counts(&increase).await?;
        self.forget_old_writes().await
    }

    /// Returns each write of which something is new: its id, the new facts, and when it was first seen.
    async fn remember_writes(&mut self, writes: &[&Write]) -> Result<Vec<(i64, i64, Timestamp)>> {
        let rows: Vec<_> = writes.iter().map(|write| format!("({}, {1}, {1}, $1)", write.id, write.facts.0)).collect();
        // Only integers are spliced in.
        let upsert = AssertSqlSafe(format!(
            "INSERT INTO counted_writes (id, facts, latest_facts, first_seen) VALUES {}
             ON CONFLICT (id) DO UPDATE
             SET facts = counted_writes.facts | excluded.facts, latest_facts = excluded.facts & (~counted_writes.facts)
             WHERE (excluded.facts & (~counted_writes.facts)) <> 0
             RETURNING id, latest_facts, first_seen",
            rows.join(", ")
        ));
        Ok(sqlx::query_as(upsert).persistent(false).bind(self.now).fetch_all(&mut *self.transaction).await?)
    }

    async fn add_counts(&mut self, increase: &Sequencing) -> Result<()> {
        for (service, period, fact, count) in Vec::from_iter(increase.rows()) {
            let add = sqlx::query(
                "INSERT INTO write_counts (period, service, fact, count) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (period, service, fact) DO UPDATE SET count = write_counts.count + $4",
            );
            let add = add.bind(period.0).bind(service).bind(fact as i64).bind(count.cast_signed());
            add.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    async fn forget_old_writes(&mut self) -> Result<()> {
        let cutoff = DateTime::<Utc>::from(self.now) - REMEMBERED_FOR;
        let writes = sqlx::query("DELETE FROM counted_writes WHERE first_seen < $1").bind(Timestamp::from(cutoff));
        writes.execute(&mut *self.transaction).await?;
        let hours = sqlx::query("DELETE FROM write_counts WHERE period < $1").bind(Period::first_in_window(cutoff).0);
        hours.execute(&mut *self.transaction).await?;
        Ok(())
    }
}

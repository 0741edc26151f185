//! Changes made outside any agent, and the findings that they may turn into proof.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::AssertSqlSafe;

use super::audit::hash;
use super::findings::name_digest;
use super::{Json, Result, Store, Timestamp};

/// Twice as long as vendors keep the traces that a change could bear on.
const KEPT_FOR: TimeDelta = TimeDelta::days(30);
const PER_STATEMENT: usize = 64;
const MAX_READ: usize = 50_000;
const MAX_REOPENED: i64 = 1000;

/// A change, redacted already.
pub struct NewChange {
    pub resource: String,
    pub time: DateTime<Utc>,
    pub body: Json,
}

impl Store {
    /// Stores them all or none, and returns how many were not known.
    pub async fn add_changes(&self, changes: &[NewChange]) -> Result<u64> {
        let changes = Vec::from_iter(BTreeMap::from_iter(changes.iter().map(|change| (hash(&change.body), change))));
        let (mut transaction, now, mut added) = (self.pools.begin().await?, self.now(), 0);
        for batch in changes.chunks(PER_STATEMENT) {
            let insert = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO changes (id, resource, time, body, kept_at) VALUES {} ON CONFLICT DO NOTHING",
                rows("(?, ?, ?, ?, ?)", batch.len()),
            )));
            let insert = batch.iter().fold(insert, |insert, (id, NewChange { resource, time, body })| {
                insert.bind(id).bind(name_digest(resource)).bind(Timestamp::from(*time)).bind(body).bind(now)
            });
            added += insert.execute(&mut *transaction).await?.rows_affected();
        }
        transaction.commit().await?;
        self.erase_changes((self.clock.now() - KEPT_FOR).into()).await?;
        Ok(added)
    }

    pub async fn has_changes(&self) -> Result<bool> {
        Ok(sqlx::query("SELECT id FROM changes LIMIT 1").fetch_optional(&self.pools.readers).await?.is_some())
    }

    /// `None` if there are too many to read.
    pub async fn changes(
        &self,
        resources: &[&str],
        from: DateTime<Utc>,
        to: DateTime<Utc>,
    ) -> Result<Option<Vec<Json>>> {
        let mut changes = Vec::new();
        for batch in resources.chunks(PER_STATEMENT) {
            let query = sqlx::query_scalar(AssertSqlSafe(format!(
                "SELECT body FROM changes WHERE resource IN ({}) AND time BETWEEN {} AND {} LIMIT {}",
                rows("?", batch.len()),
                from.timestamp_millis(),
                to.timestamp_millis(),
                MAX_READ + 1,
            )));
            let query = batch.iter().fold(query.persistent(false), |query, name| query.bind(name_digest(name)));
            changes.extend(query.fetch_all(&self.pools.readers).await?);
            if changes.len() > MAX_READ {
                return Ok(None);
            }
        }
        Ok(Some(changes))
    }

    /// The investigations with a finding on this resource that is still unproven, and whose calls span part of this time.
    pub async fn unproven_around(&self, resource: &str, from: DateTime<Utc>, to: DateTime<Utc>) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT investigation_id FROM findings f JOIN sightings ON finding_id = f.id
             WHERE resource = $1 AND last_call_at >= $2 AND first_call_at <= $3
               AND NOT EXISTS (SELECT 1 FROM findings same WHERE same.fault = f.fault AND same.gravity >= $4)
             LIMIT $5",
        );
        let query = query.bind(name_digest(resource)).bind(Timestamp::from(from)).bind(Timestamp::from(to));
        Ok(query.bind(super::findings::PROVEN).bind(MAX_REOPENED).fetch_all(&self.pools.readers).await?)
    }

    pub(super) async fn erase_changes(&self, cutoff: Timestamp) -> Result<u64> {
        let erase =
            sqlx::query("DELETE FROM changes WHERE id IN (SELECT id FROM changes WHERE kept_at < $1 LIMIT 10000)");
        Ok(erase.bind(cutoff).execute(&self.pools.writer).await?.rows_affected())
    }
}

/// `count` copies of `row`, with each `?` numbered as both engines need.
fn rows(row: &str, count: usize) -> String {
    let all = vec![row; count].join(", ");
    let numbered = |(number, text)| if number == 0 { String::from(text) } else { format!("${number}{text}") };
    all.split('?').enumerate().map(numbered).collect()
}

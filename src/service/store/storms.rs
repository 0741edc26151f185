//! Tells one storm of alerts from the next, although the alerts that a post lists come and go.

use std::ops::RangeInclusive;

use chrono::{DateTime, TimeDelta, Utc};

use super::{Result, Store, Timestamp};

impl Store {
    /// When the storm began that has alerts which began in `starts`. They go on with the last storm of this key if one
    /// of them had begun by its last post, and none began over `longest` after it did.
    pub async fn join_storm(
        &self,
        key: &str,
        starts: RangeInclusive<DateTime<Utc>>,
        longest: TimeDelta,
    ) -> Result<DateTime<Utc>> {
        let upsert = sqlx::query_scalar(
            "INSERT INTO storms (key, began_at, last_alert_at) VALUES ($1, $2, $3)
             ON CONFLICT (key) DO UPDATE
             SET began_at = CASE WHEN $2 > storms.last_alert_at THEN $2
                                 WHEN $3 > storms.began_at + $4 THEN $3
                                 ELSE storms.began_at END,
                 last_alert_at = CASE WHEN $3 > storms.last_alert_at THEN $3 ELSE storms.last_alert_at END
             RETURNING began_at",
        );
        let [first, last] = [*starts.start(), *starts.end()].map(Timestamp::from);
        let upsert = upsert.bind(key).bind(first).bind(last).bind(longest.num_milliseconds());
        // Read to the end: only then has the statement been committed.
        let began: Vec<Timestamp> = upsert.fetch_all(&self.pools.writer).await?;
        Ok(began.first().map_or(*starts.start(), |&began| began.into()))
    }
}

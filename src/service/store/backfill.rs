//! Brings the reports that an earlier release stored under their causes, and into line with today's list.

use super::listing::relist;
use super::{Error, InvestigationId, Json, Result, Store, Timestamp};

impl Store {
    /// One report at a time, so that a webhook never waits long for the writer. Returns how many there were.
    pub async fn file_earlier_reports(&self) -> Result<u64> {
        let mut filed = 0;
        loop {
            let next = sqlx::query_as(
                "SELECT id, updated_at, body FROM investigations LEFT JOIN documents ON hash = report
                 WHERE harms_recorded_at IS NULL AND report IS NOT NULL AND id < $1 ORDER BY id LIMIT 1",
            );
            let next: Option<(String, Timestamp, Option<Json>)> =
                next.bind(InvestigationId::before_summaries()).fetch_optional(&self.pools.readers).await?;
            let Some((id, stored_at, report)) = next else { return Ok(filed) };
            let report = match report {
                Some(report) => match self.as_reviewed(&id, &report).await {
                    Err(Error::Json(error)) => {
                        tracing::warn!(investigation = id, %error, "a stored report could not be read, and is under no cause");
                        None
                    }
                    report => Some(report?),
                },
                None => None,
            };

            let mut transaction = self.pools.begin().await?;
            let claim = sqlx::query(
                "UPDATE investigations SET harms_recorded_at = $1
                 WHERE id = $2 AND harms_recorded_at IS NULL AND report IS NOT NULL",
            );
            let is_ours = claim.bind(self.now()).bind(&id).execute(&mut *transaction).await?.rows_affected() > 0;
            if let Some(report) = report.filter(|_| is_ours) {
                // Under the report's own date, so that retention erases them together.
                self.file_findings(&mut transaction, &id, &report, stored_at).await?;
                relist(&mut transaction, &id, &report).await?;
                filed += 1;
            }
            transaction.commit().await?;
        }
    }
}

//! How far each sweep, and each schedule of summaries, has got.

use chrono::{DateTime, Utc};

use super::intake;
use super::queue::enqueue;
use super::{InvestigationId, JobTransaction, Lane, NewInvestigation, Result, Store, Timestamp};

impl Store {
    /// The time up to which a sweep has seen everything.
    pub async fn watermark(&self, sweep: &str) -> Result<Option<DateTime<Utc>>> {
        let query = sqlx::query_scalar("SELECT time FROM watermarks WHERE sweep = $1").bind(sweep);
        Ok(query.fetch_optional(&self.pools.readers).await?.map(Timestamp::into))
    }

    /// Queues a sweep's one job, unless it is queued already. A new sweep is to start from `beginning`.
    pub async fn start_sweep(&self, sweep: &str, beginning: DateTime<Utc>) -> Result<()> {
        let mut transaction = self.pools.begin().await?;
        enqueue(&mut transaction, sweep, &Lane::sweeps(), self.now()).await?;
        let insert = sqlx::query("INSERT INTO watermarks (sweep, time) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(sweep).bind(Timestamp::from(beginning)).execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.wake(&Lane::sweeps());
        Ok(())
    }

    /// Records that a schedule's summaries have been asked for up to `time`.
    pub async fn advance_schedule(&self, schedule: &str, time: DateTime<Utc>) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO watermarks (sweep, time) VALUES ($1, $2)
             ON CONFLICT (sweep) DO UPDATE SET time = $2 WHERE watermarks.time < $2",
        );
        upsert.bind(schedule).bind(Timestamp::from(time)).execute(&self.pools.writer).await?;
        Ok(())
    }
}

impl JobTransaction<'_> {
    pub async fn advance_watermark(&mut self, to: DateTime<Utc>) -> Result<()> {
        let update = sqlx::query("UPDATE watermarks SET time = $1 WHERE sweep = $2");
        update.bind(Timestamp::from(to)).bind(&self.lease.id).execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Makes an investigation with no job of its own, which the rest of this transaction is about.
    pub async fn open_investigation(&mut self, new: NewInvestigation<'_>) -> Result<()> {
        let arrival = self.store.arrival(&new, InvestigationId::Incident)?;
        self.investigation.clone_from(&arrival.id);
        intake::insert(&self.store.pools, &mut self.transaction, std::slice::from_ref(&arrival)).await?;
        intake::log(&self.store.pools, &mut self.transaction, &[&arrival]).await?;
        Ok(())
    }
}

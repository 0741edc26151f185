//! What is still to be asked of the models. It is queued with the rules' report, so the note need not wait for an answer.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::queue::enqueue;
use super::{JobTransaction, Json, Lane, Lease, Result, Store, Timestamp};

impl Store {
    /// The investigation that a job's work belongs to, and the work.
    pub async fn model_work(&self, lease: &Lease) -> Result<(String, Json)> {
        let query = sqlx::query_as("SELECT investigation_id, body FROM model_work WHERE id = $1");
        Ok(query.bind(&lease.id).fetch_one(&self.pools.readers).await?)
    }

    /// The job that has still to ask about an investigation, if any has.
    pub async fn model_job_of(&self, investigation: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT id FROM model_work WHERE investigation_id = $1");
        Ok(query.bind(investigation).fetch_optional(&self.pools.readers).await?)
    }
}

impl JobTransaction<'_> {
    pub async fn queue_model_work(&mut self, work: &Json, lane: Lane) -> Result<()> {
        let id = Uuid::now_v7().to_string();
        let insert = sqlx::query("INSERT INTO model_work (id, investigation_id, body) VALUES ($1, $2, $3)");
        insert.bind(&id).bind(&self.investigation).bind(work).execute(&mut *self.transaction).await?;
        enqueue(&mut self.transaction, &id, &lane, self.now).await?;
        self.lanes_to_wake.push(lane);
        Ok(())
    }

    /// Commits, and ends this job and its work.
    pub async fn finish_model_work(mut self) -> Result<()> {
        let delete = sqlx::query("DELETE FROM model_work WHERE id = $1");
        delete.bind(&self.lease.id).execute(&mut *self.transaction).await?;
        self.finish().await
    }

    /// Sets when this investigation's messages are first tried, for those that have not been.
    pub async fn schedule_messages(&mut self, due: DateTime<Utc>) -> Result<()> {
        let update = sqlx::query_scalar(
            "UPDATE jobs SET due_at = $1
             WHERE claims = 0 AND id IN (SELECT id FROM deliveries JOIN investigation_deliveries link ON delivery_id = id
                                         WHERE link.investigation_id = $2 AND deliveries.investigation_id = $2)
             RETURNING lane",
        );
        let update = update.bind(Timestamp::from(due)).bind(&self.investigation);
        let lanes: Vec<Lane> = update.fetch_all(&mut *self.transaction).await?;
        self.lanes_to_wake.extend(lanes);
        Ok(())
    }
}

//! Gives failed work another life.

use serde_json::json;

use super::listing::untag;
use super::queue::enqueue;
use super::{AuditEvent, InvestigationId, Lane, Result, Store};

/// Work that is queued again.
#[derive(Debug, sqlx::FromRow)]
pub struct Requeued {
    pub id: String,
    pub investigation_id: String,
    /// `None` for an investigation.
    pub sink: Option<String>,
}

impl Store {
    /// Queues all that has failed and has not been erased; or, given an id, only that delivery, or that investigation
    /// and its deliveries.
    pub async fn requeue(&self, id: Option<&str>, by: &str) -> Result<Vec<Requeued>> {
        let (mut transaction, now, id) = (self.pools.begin().await?, self.now(), id.unwrap_or_default());
        let mut requeued: Vec<Requeued> = Vec::new();
        for update in [
            "UPDATE investigations SET state = 'queued', reason = NULL, updated_at = $1
             WHERE state = 'failed' AND erased_at IS NULL AND $2 IN ('', id)
             RETURNING id, id AS investigation_id, CAST(NULL AS TEXT) AS sink",
            "UPDATE deliveries SET state = 'queued', reason = NULL, updated_at = $1
             WHERE state = 'failed' AND payload IN (SELECT hash FROM documents)
               AND ($2 IN ('', id) OR id IN (SELECT delivery_id FROM investigation_deliveries WHERE investigation_id = $2))
             RETURNING id, investigation_id, sink",
        ] {
            requeued.extend(sqlx::query_as(update).bind(now).bind(id).fetch_all(&mut *transaction).await?);
        }
        for Requeued { id, investigation_id, sink } in &requeued {
            let (lane, detail) = match sink {
                Some(sink) => (Lane::of_sink(sink), json!({ "delivery_id": id, "sink": sink, "by": by })),
                None => {
                    untag(&mut transaction, id, "failed").await?;
                    (InvestigationId::parse(id).map_or_else(Lane::investigations, Lane::of_work), json!({ "by": by }))
                }
            };
            enqueue(&mut transaction, id, &lane, now).await?;
            AuditEvent::new("requeued", detail).append(&mut transaction, investigation_id, now).await?;
        }
        transaction.commit().await?;
        self.wake_all();
        Ok(requeued)
    }
}

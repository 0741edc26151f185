//! Requests that a person look at a result.

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::{AuditEvent, Result, Step, Store, Timestamp};

/// What sends a result to review.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReviewCause {
    HighSeverity,
    ModelFailed,
    ModelDoubt,
}

impl ReviewCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HighSeverity => "high_severity",
            Self::ModelFailed => "model_failed",
            Self::ModelDoubt => "model_doubt",
        }
    }
}

/// A request that is about to be stored.
#[derive(Clone, Debug)]
pub struct ReviewRequest {
    pub cause: ReviewCause,
    /// `None` if it concerns the whole report.
    pub finding_id: Option<String>,
    pub reason: String,
}

/// A stored request, as the API shows it.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Review {
    id: String,
    cause: String,
    finding_id: Option<String>,
    pub reason: String,
    requested_at: Timestamp,
}

impl Store {
    pub async fn reviews_of(&self, investigation: &str) -> Result<Vec<Review>> {
        let query = sqlx::query_as(
            "SELECT id, cause, finding_id, reason, requested_at FROM reviews WHERE investigation_id = $1 ORDER BY id",
        );
        Ok(query.bind(investigation).fetch_all(&self.pools.readers).await?)
    }
}

impl Step<'_> {
    /// Queues this job's investigation for review.
    pub async fn request_review(&mut self, request: &ReviewRequest) -> Result<()> {
        let (id, cause) = (Uuid::now_v7().to_string(), request.cause.as_str());
        sqlx::query(
            "INSERT INTO reviews (id, investigation_id, cause, finding_id, reason, requested_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
        )
        .bind(&id)
        .bind(&self.lease.id)
        .bind(cause)
        .bind(&request.finding_id)
        .bind(&*self.store.redacted(&request.reason))
        .bind(self.now)
        .execute(&mut *self.transaction)
        .await?;
        let detail = json!({ "review_id": id, "cause": cause, "finding_id": request.finding_id });
        self.audit(AuditEvent::new("review_requested", detail)).await
    }
}

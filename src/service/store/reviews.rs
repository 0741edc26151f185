//! Requests that a person look at a result.

use serde::Serialize;
use serde_json::json;
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::{AuditEvent, InvestigationId, JobTransaction, Result, Services, Store, Timestamp};

const COLUMNS: &str = "r.id, investigation_id, cause, finding_id, r.reason, requested_at, closed_at";

/// What sends a result to review.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReviewCause {
    HighSeverity,
    /// The finding is graver than it was when somebody decided on it.
    StrongerEvidence,
    ModelFinding,
    ModelFailed,
    ModelDoubt,
    IntentMismatch,
    Summary,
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
pub struct StoredRequest {
    pub id: String,
    pub investigation_id: String,
    pub cause: String,
    pub finding_id: Option<String>,
    reason: String,
    requested_at: Timestamp,
    closed_at: Option<Timestamp>,
}

/// An open request, with what tells it from the others in the queue.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct QueuedRequest {
    #[serde(flatten)]
    #[sqlx(flatten)]
    pub request: StoredRequest,
    title: Option<String>,
    service: Option<String>,
    /// Those of its finding, if it is about one.
    kind: Option<String>,
    resource: Option<String>,
}

impl Store {
    pub async fn review_request(&self, id: &str) -> Result<Option<StoredRequest>> {
        Ok(sqlx::query_as(AssertSqlSafe(format!("SELECT {COLUMNS} FROM reviews r WHERE id = $1")))
            .bind(id)
            .fetch_optional(&self.pools.readers)
            .await?)
    }

    /// The id of the request on which a finished summary is decided. One that asked for no review gets a closed one.
    pub async fn request_for_summary(&self, id: InvestigationId) -> Result<Option<String>> {
        let summary = id.to_string();
        let insert = sqlx::query(
            "INSERT INTO reviews (id, investigation_id, subject, cause, reason, requested_at, closed_at)
             SELECT $3, id, $3, 'summary', 'It did not ask for a review.', $2, $2 FROM investigations
             WHERE id = $1 AND report IS NOT NULL AND NOT EXISTS (SELECT 1 FROM reviews WHERE investigation_id = $1)
             ON CONFLICT DO NOTHING",
        );
        insert.bind(&summary).bind(self.now()).bind(id.uuid().to_string()).execute(&self.pools.writer).await?;
        let request = sqlx::query_scalar("SELECT id FROM reviews WHERE investigation_id = $1 AND cause = 'summary'");
        Ok(request.bind(summary).fetch_optional(&self.pools.readers).await?)
    }

    /// Its own, and those that another investigation made first about the same findings.
    pub async fn reviews_of(&self, investigation: &str) -> Result<Vec<StoredRequest>> {
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT {COLUMNS} FROM reviews r WHERE investigation_id = $1
             UNION SELECT {COLUMNS} FROM reviews r
             WHERE subject IN (SELECT by_id FROM sightings seen
                               JOIN covering_findings covering ON covering.finding_id = seen.finding_id
                               WHERE seen.investigation_id = $1)
             ORDER BY 1",
        )));
        Ok(query.bind(investigation).fetch_all(&self.pools.readers).await?)
    }

    /// Up to `limit` open requests that are older than the one called `before`, newest first.
    pub async fn review_queue(
        &self,
        services: &Services,
        before: Option<Uuid>,
        limit: u16,
    ) -> Result<Vec<QueuedRequest>> {
        let is_allowed = services.condition("i.id", 2);
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT {COLUMNS}, title, service, (SELECT kind FROM findings WHERE findings.id = r.finding_id) AS kind,
                    (SELECT MIN(record) FROM findings JOIN harms ON harms.fault = findings.fault
                     WHERE findings.id = r.finding_id) AS resource
             FROM reviews r JOIN investigations i ON i.id = r.investigation_id
             WHERE closed_at IS NULL AND r.id < $1 AND {is_allowed} ORDER BY r.id DESC LIMIT $2",
        )));
        let query = query.bind(before.unwrap_or(Uuid::max()).to_string()).bind(i64::from(limit));
        let query = services.parameters().fold(query, |query, name| query.bind(name));
        Ok(query.fetch_all(&self.pools.readers).await?)
    }
}

impl JobTransaction<'_> {
    /// Queues this job's investigation for review. A finding is queued once, however many incidents it causes, and
    /// again only if no decision on it stands.
    pub async fn request_review(&mut self, request: &ReviewRequest) -> Result<()> {
        let cause = <&str>::from(request.cause);
        let same_harm = sqlx::query(
            "SELECT 1 FROM covering_findings covering JOIN reviews ON subject = by_id
             WHERE covering.finding_id = $1 AND by_id <> $1 AND cause = $2 AND closed_at IS NULL LIMIT 1",
        );
        if same_harm.bind(&request.finding_id).bind(cause).fetch_optional(&mut *self.transaction).await?.is_some() {
            return Ok(());
        }
        let opened: Option<String> = sqlx::query_scalar(
            "INSERT INTO reviews (id, investigation_id, subject, cause, finding_id, reason, requested_at)
             VALUES ($1, $2, COALESCE($4, $1), $3, $4, $5, $6)
             ON CONFLICT (subject, cause) DO UPDATE
             SET investigation_id = $2, reason = $5, requested_at = $6, closed_at = NULL
             WHERE reviews.closed_at IS NOT NULL
               AND NOT EXISTS (SELECT 1 FROM decisions WHERE decisions.subject = $4 AND lapsed_at IS NULL)
             RETURNING id",
        )
        .bind(Uuid::now_v7().to_string())
        .bind(&self.investigation)
        .bind(cause)
        .bind(&request.finding_id)
        .bind(&*self.store.redacted(&request.reason))
        .bind(self.now)
        .fetch_optional(&mut *self.transaction)
        .await?;
        let Some(id) = opened else { return Ok(()) };
        let detail = json!({ "review_id": id, "cause": cause, "finding_id": request.finding_id });
        self.audit(AuditEvent::new("review_requested", detail)).await
    }
}

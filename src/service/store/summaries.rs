//! Anomaly summaries.
//!
//! A summary is kept as an investigation, so that it has the same states, deliveries, reviews, audit trail and
//! retention. Its id sorts after every incident's, and so out of their lists.

use serde_json::Value;
use uuid::Uuid;

use super::audit::keep;
use super::investigations::select_investigations;
use super::parameters::Parameters;
use super::{AuditEvent, Investigation, InvestigationId, JobTransaction, Json, Result, Services, Store};
use crate::analysis::anomaly::{Flagged, Summary};

/// How far back a trend goes, and how long a cluster that has died out is remembered.
const REMEMBERED: i64 = 26;

impl Store {
    /// Up to `limit` summaries that are older than the one whose id ends in `before`, newest first.
    pub async fn summaries(
        &self,
        service: Option<&str>,
        services: &Services,
        before: Option<Uuid>,
        limit: u16,
    ) -> Result<Vec<Investigation>> {
        let mut parameters = Parameters::default();
        let sql = format!(
            "{} WHERE i.id > {} AND i.id < {} AND {} {} ORDER BY i.id DESC LIMIT {limit}",
            select_investigations(&self.now().millis().to_string()),
            parameters.add(InvestigationId::before_summaries()),
            parameters.add(InvestigationId::Summary(before.unwrap_or(Uuid::max())).to_string()),
            parameters.investigation_within(services, "i.id"),
            service.map(|service| format!("AND service = {}", parameters.add(service))).unwrap_or_default(),
        );
        parameters.fetch(sql, &self.pools.readers).await
    }

    /// A service's last summaries, oldest first.
    pub async fn earlier_summaries(&self, service: &str) -> Result<Vec<Summary>> {
        let query = sqlx::query_scalar(
            "SELECT body FROM investigations JOIN documents ON hash = report
             WHERE service = $1 AND id > $2 ORDER BY id DESC LIMIT $3",
        );
        let query =
            query.bind(self.redacted(service).into_owned()).bind(InvestigationId::before_summaries()).bind(REMEMBERED);
        query.fetch_all(&self.pools.readers).await?.iter().rev().map(Json::parse).collect()
    }
}

impl JobTransaction<'_> {
    pub async fn conclude_summary(&mut self, summary: &Summary, sessions: &[Flagged], provenance: Value) -> Result<()> {
        let document = Json::of(summary)?;
        sqlx::query("UPDATE investigations SET title = $1, headline = $2, severity = $3, report = $4, evidence = $5, verdict = $7 WHERE id = $6")
            .bind(summary.title())
            .bind(summary.headline())
            .bind(summary.anomaly_clusters.first().map(|cluster| cluster.severity.to_string()))
            .bind(keep(&mut self.transaction, &document, self.now).await?)
            .bind(keep(&mut self.transaction, &Json::of(&sessions)?, self.now).await?)
            .bind(&self.investigation)
            .bind((!summary.gaps.is_empty()).then_some("inconclusive"))
            .execute(&mut *self.transaction)
            .await?;
        self.set_state("done", None).await?;
        self.audit(AuditEvent::new("summarized", provenance).with_document(document)).await
    }
}

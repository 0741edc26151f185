//! Investigations: what set each off, and what it found.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use super::audit::keep;
use super::{AuditEvent, JobTransaction, Json, Result, Store, Timestamp};
use crate::analysis::report::Report;

/// An investigation, as the API lists it.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Investigation {
    pub id: String,
    pub state: String,
    /// Why it is waiting, was skipped or failed.
    pub reason: Option<String>,
    pub sender: String,
    pub title: Option<String>,
    pub service: Option<String>,
    /// This and the severity are those of its headline.
    verdict: Option<String>,
    severity: Option<String>,
    /// The first line of its note.
    headline: Option<String>,
    /// That of a reviewer, on the finding that the headline is about.
    decision: Option<String>,
    failed_deliveries: i64,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// When retention erased its trigger, title, report and evidence.
    erased_at: Option<Timestamp>,
}

impl Investigation {
    /// Its state, and the reason if there is one.
    pub fn standing(&self) -> String {
        self.reason.as_ref().map_or_else(|| self.state.clone(), |reason| format!("{}: {reason}", self.state))
    }

    /// Says that it was erased, if it was.
    pub fn erasure(&self) -> Option<String> {
        let day = DateTime::<Utc>::from(self.erased_at?).date_naive();
        Some(format!("the report and its evidence were erased on {day}, as [retention] asks"))
    }
}

/// The bulky parts of an investigation.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Documents {
    pub trigger: Json,
    pub report: Option<Json>,
    pub evidence: Option<Json>,
    #[serde(skip)]
    pub audience: Option<Json>,
}

/// What a finished investigation found.
pub struct Conclusion<'a> {
    pub report: &'a Report,
    /// Whom to tell again, if a finding is reviewed.
    pub audience: Json,
    /// The calls behind the findings, which the trace store will drop in a few weeks.
    pub evidence: Json,
    /// What went into the report, for the audit log.
    pub provenance: Value,
}

/// How many messages of the investigation `i` were given up.
pub(super) const FAILED_DELIVERIES: &str = "SELECT COUNT(*) FROM investigation_deliveries link
    JOIN deliveries sent ON sent.id = link.delivery_id WHERE link.investigation_id = i.id AND sent.state = 'failed'";

// `running` is never stored, so that no crash can leave it behind.
pub(super) fn select_investigations(now: &str) -> String {
    format!(
        "SELECT i.id, CASE WHEN state = 'queued' AND lease IS NOT NULL AND due_at > {now} THEN 'running' ELSE state END AS state,
                reason, sender, title, service, verdict, severity, headline, decision, created_at, updated_at, erased_at,
                ({FAILED_DELIVERIES}) AS failed_deliveries
         FROM investigations i LEFT JOIN jobs j ON j.id = i.id"
    )
}

impl Store {
    pub async fn investigation(&self, id: &str) -> Result<Option<Investigation>> {
        let query = sqlx::query_as(AssertSqlSafe(format!("{} WHERE i.id = $2", select_investigations("$1"))));
        Ok(query.bind(self.now()).bind(id).fetch_optional(&self.pools.readers).await?)
    }

    pub async fn has_report(&self, id: &str) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM investigations WHERE id = $1 AND report IS NOT NULL").bind(id);
        Ok(query.fetch_optional(&self.pools.readers).await?.is_some())
    }

    /// The trigger of an investigation that exists, and when it arrived. It is redacted unless we took it in.
    pub async fn trigger(&self, id: &str) -> Result<(Json, DateTime<Utc>)> {
        let query = sqlx::query_as("SELECT trigger_json, created_at FROM investigations WHERE id = $1").bind(id);
        let (trigger, received_at): (Json, Timestamp) = query.fetch_one(&self.pools.readers).await?;
        Ok((self.raw_triggers.get(id).unwrap_or(trigger), received_at.into()))
    }

    /// The documents of an investigation that exists.
    pub async fn documents(&self, id: &str) -> Result<Documents> {
        let query = sqlx::query_as(
            r#"SELECT trigger_json AS "trigger", r.body AS report, e.body AS evidence, audience FROM investigations
               LEFT JOIN documents r ON r.hash = report LEFT JOIN documents e ON e.hash = evidence WHERE id = $1"#,
        );
        Ok(query.bind(id).fetch_one(&self.pools.readers).await?)
    }
}

impl JobTransaction<'_> {
    /// Records why the investigation has to run again.
    pub async fn defer_investigation(&mut self, reason: &str, until: DateTime<Utc>) -> Result<()> {
        let reason = &*self.store.redacted(reason);
        self.set_state("queued", Some(reason)).await?;
        self.audit(AuditEvent::new("deferred", json!({ "reason": reason, "until": Timestamp::from(until) }))).await
    }

    /// Records that the incident is none of our business.
    pub async fn skip_investigation(&mut self, reason: &str) -> Result<()> {
        let reason = &*self.store.redacted(reason);
        self.set_state("skipped", Some(reason)).await?;
        self.tag("skipped").await?;
        self.audit(AuditEvent::new("skipped", json!({ "reason": reason }))).await
    }

    /// Erases all that the incident's sender said of it.
    pub async fn erase_trigger(&mut self) -> Result<()> {
        let erase = sqlx::query("UPDATE investigations SET trigger_json = 'null', title = NULL WHERE id = $1");
        erase.bind(&self.investigation).execute(&mut *self.transaction).await?;
        Ok(())
    }

    /// Records that racemark itself could not carry the investigation through.
    pub async fn fail_investigation(&mut self, reason: &str) -> Result<()> {
        let reason = &*self.store.redacted(reason);
        self.set_state("failed", Some(reason)).await?;
        self.tag("failed").await?;
        self.audit(AuditEvent::new("failed", json!({ "reason": reason }))).await
    }

    /// Records the report.
    pub async fn conclude_investigation(&mut self, conclusion: Conclusion<'_>) -> Result<()> {
        let Conclusion { report, audience, evidence, provenance } = conclusion;
        let document = Json::of(report)?;
        sqlx::query(
            "UPDATE investigations SET harms_recorded_at = $1, report = $2, evidence = $3, audience = $4 WHERE id = $5",
        )
        .bind(self.now)
        .bind(keep(&mut self.transaction, &document, self.now).await?)
        .bind(keep(&mut self.transaction, &evidence, self.now).await?)
        .bind(audience)
        .bind(&self.investigation)
        .execute(&mut *self.transaction)
        .await?;
        self.set_state("done", None).await?;
        self.relist(report).await?;
        self.audit(AuditEvent::new("reported", provenance).with_document(document)).await
    }

    pub async fn set_state(&mut self, state: &str, reason: Option<&str>) -> Result<()> {
        let update = sqlx::query("UPDATE investigations SET state = $1, reason = $2, updated_at = $3 WHERE id = $4");
        update
            .bind(state)
            .bind(reason)
            .bind(self.now)
            .bind(&self.investigation)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }
}

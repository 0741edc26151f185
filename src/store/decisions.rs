//! What people decided in review. Decisions are only ever added, and the latest on a subject stands.
//!
//! A subject is a finding, in whichever investigations it appears, or else a request that is about no finding.

use std::collections::BTreeMap;

use serde_json::json;
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::audit::keep;
use super::queue::enqueue_afresh;
use super::{AuditEvent, Json, Lane, Result, Store, Timestamp};
use crate::report::{Decision, Report, Review, Words};

/// A decision that is about to be stored.
pub struct NewDecision<'a> {
    /// Where the reviewer saw the subject, and so whose audit trail gets the decision.
    pub investigation_id: &'a str,
    pub subject: Subject<'a>,
    pub decision: Decision,
    pub reviewer: &'a str,
    /// Which part of `[access]` let the reviewer in.
    pub credential: &'a str,
    pub words: Words,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Finding(&'a str),
    Request(&'a str),
}

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    subject: String,
    decision: String,
    reviewer: String,
    /// `None` once retention has erased them.
    words: Option<Json>,
    decided_at: Timestamp,
}

impl Store {
    /// Stores a decision, closes the requests that it answers, and has every note on its finding told again.
    pub async fn decide(&self, new: NewDecision<'_>) -> Result<Review> {
        let NewDecision { investigation_id, subject, decision, reviewer, credential, words } = new;
        let (id, now, words) = (Uuid::now_v7().to_string(), self.now(), self.redacted_json(&Json::of(&words)?)?);
        let (subject_key, subject) = match subject {
            Subject::Finding(id) => ("finding_id", id),
            Subject::Request(id) => ("review_id", id),
        };
        let mut transaction = self.pools.writer.begin().await?;
        let latest = sqlx::query("UPDATE findings SET decision = $1 WHERE id = $2");
        latest.bind(decision.name()).bind(subject).execute(&mut *transaction).await?;
        sqlx::query("INSERT INTO decisions (id, subject, decision, reviewer, words, decided_at) VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(&id)
            .bind(subject)
            .bind(decision.name())
            .bind(reviewer)
            .bind(keep(&mut transaction, &words, now).await?)
            .bind(now)
            .execute(&mut *transaction)
            .await?;
        let close = sqlx::query("UPDATE reviews SET closed_at = $1 WHERE subject = $2 AND closed_at IS NULL");
        close.bind(now).bind(subject).execute(&mut *transaction).await?;

        let detail = json!({
            "decision_id": id, subject_key: subject, "decision": decision, "reviewer": reviewer, "credential": credential,
        });
        let event = AuditEvent::new("reviewed", detail).with_document(words.clone());
        event.append(&mut transaction, investigation_id, now).await?;

        let seen_in = sqlx::query_scalar("SELECT investigation_id FROM sightings WHERE finding_id = $1 ORDER BY 1");
        let seen_in: Vec<String> = seen_in.bind(subject).fetch_all(&mut *transaction).await?;
        for investigation in &seen_in {
            enqueue_afresh(&mut transaction, investigation, &Lane::retellings(), now).await?;
        }
        transaction.commit().await?;
        self.wake(&Lane::retellings());
        Ok(Review { id, decision, reviewer: reviewer.to_owned(), decided_at: now.into(), words: words.parse()? })
    }

    /// The latest decision on each of an investigation's findings and requests that has one.
    pub async fn decisions_in(&self, investigation: &str) -> Result<BTreeMap<String, Review>> {
        let subjects = "SELECT finding_id FROM sightings WHERE investigation_id = $1
                        UNION SELECT subject FROM reviews WHERE investigation_id = $1";
        self.latest_decisions(subjects, investigation).await
    }

    /// Tells a report what people have decided about its findings, wherever they saw them.
    pub async fn attach_reviews(&self, report: &mut Report) -> Result<()> {
        for finding in &report.findings {
            report.reviews.extend(self.latest_decisions("$1", &finding.finding_id).await?);
        }
        Ok(())
    }

    async fn latest_decisions(&self, subjects: &'static str, argument: &str) -> Result<BTreeMap<String, Review>> {
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT id, subject, decision, reviewer, body AS words, decided_at
             FROM decisions LEFT JOIN documents ON hash = decisions.words WHERE subject IN ({subjects}) ORDER BY id"
        )));
        let rows: Vec<Row> = query.bind(argument).fetch_all(&self.pools.readers).await?;
        let review = |Row { id, subject, decision, reviewer, words, decided_at }| {
            let (decision, words) = (Json::of(&decision)?.parse()?, words.map(|words| words.parse()).transpose()?);
            Ok((
                subject,
                Review { id, decision, reviewer, decided_at: decided_at.into(), words: words.unwrap_or_default() },
            ))
        };
        rows.into_iter().map(review).collect()
    }
}

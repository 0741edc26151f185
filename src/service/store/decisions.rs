//! What people decided in review. Decisions are only ever added, and the latest on a subject stands.
//!
//! A subject is a finding, in whichever investigations it appears, or else a request that is about no finding.
//! A decision also holds for the findings that `covering_findings` pairs with its own: the same call at fault, under
//! another id because another window was read.
//! A decision lapses if its finding turns out to be graver, since the reviewer has not seen that evidence.

use std::collections::BTreeMap;

use serde_json::json;
use sqlx::{AnyConnection, AssertSqlSafe};
use uuid::Uuid;

use super::audit::keep;
use super::harms::follow_decision;
use super::outbox::supersede_updates;
use super::queue::enqueue_afresh;
use super::{AuditEvent, Author, Error, JobTransaction, Json, Lane, Result, Store, Timestamp};
use crate::analysis::report::{Decision, Review, Words};

/// The findings for which a decision on the one in `$1` holds, itself included.
pub(super) const COVERED: &str = "SELECT finding_id FROM covering_findings WHERE by_id = $1";

/// Each finding of the investigation in `$1`, with each whose decisions hold for it.
const FINDINGS_OF_INVESTIGATION: &str = "SELECT seen.finding_id AS subject, by_id AS decided_on
    FROM sightings seen JOIN covering_findings covering ON covering.finding_id = seen.finding_id
    WHERE investigation_id = $1";

/// SQL that holds if the decision that stands for the finding whose id is in `column` rejects it.
pub(super) fn is_rejected(column: &str) -> String {
    format!(
        "(COALESCE((SELECT made.decision FROM covering_findings covering
                    JOIN decisions made ON made.subject = covering.by_id AND made.lapsed_at IS NULL
                    WHERE covering.finding_id = {column} ORDER BY made.id DESC LIMIT 1), '') = 'reject')"
    )
}

/// A decision that is about to be stored.
pub struct NewDecision<'a> {
    /// Where the reviewer saw the subject, and so whose audit trail gets the decision.
    pub investigation_id: &'a str,
    pub subject: Subject<'a>,
    pub decision: Decision,
    pub author: Author<'a>,
    pub words: Words,
    /// It says nothing of the finding's wording, so an earlier edit stays.
    pub keeps_wording: bool,
    /// The id of the decision that the reviewer saw, or any other text if there was none. It is refused if that is not the latest.
    pub replaces: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Finding(&'a str),
    Request(&'a str),
}

/// What people have decided about a report's findings, wherever they saw them. Both are by the finding's id.
#[derive(Default)]
pub struct Decisions {
    pub standing: BTreeMap<String, Review>,
    /// The id of the last decision that lapsed.
    pub lapsed: BTreeMap<String, String>,
    /// Every one, oldest first, with its subject.
    pub history: Vec<(String, Review)>,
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
    lapsed_at: Option<Timestamp>,
}

impl Store {
    /// Stores a decision, closes the requests that it answers, and has every note on its finding told again.
    /// A repeat of the one that stands gets that one back.
    pub async fn decide(&self, new: NewDecision<'_>) -> Result<Review> {
        let NewDecision { investigation_id, subject, decision, author, words, keeps_wording, replaces } = new;
        let Author { name: reviewer, credential } = author;
        let (id, now) = (Uuid::now_v7().to_string(), self.now());
        let mut words: Words = self.redacted_json(&Json::of(&words)?)?.parse()?;
        let (subject_key, subject) = match subject {
            Subject::Finding(id) => ("finding_id", id),
            Subject::Request(id) => ("review_id", id),
        };
        let mut transaction = self.pools.begin().await?;
        // First, since this locks the finding against a job that is reporting it.
        let latest = sqlx::query("UPDATE findings SET decision = $1 WHERE id = $2");
        latest.bind(decision.name()).bind(subject).execute(&mut *transaction).await?;
        let of_summary = sqlx::query(
            "UPDATE investigations SET decision = $1
             WHERE id IN (SELECT investigation_id FROM reviews WHERE id = $2 AND cause = 'summary')",
        );
        of_summary.bind(decision.name()).bind(subject).execute(&mut *transaction).await?;
        if let Some(investigation) = graver_occurrence(&mut transaction, subject, investigation_id).await? {
            return Err(Error::StrongerEvidence { investigation });
        }
        let wanted = "SELECT $1 AS subject, $1 AS decided_on
                      UNION SELECT finding_id, by_id FROM covering_findings WHERE finding_id = $1";
        if let Some(standing) = load(&mut transaction, wanted, subject).await?.standing.remove(subject) {
            if keeps_wording {
                words = Words { comment: words.comment, ..standing.words.clone() };
            }
            let is_same_side = (standing.decision == Decision::Reject) == (decision == Decision::Reject);
            if standing.reviewer == reviewer && standing.words == words && is_same_side {
                return Ok(standing);
            }
            if replaces.is_some_and(|seen| seen != standing.id) {
                return Err(Error::AlreadyDecided(standing.sentence()));
            }
        }
        let words = Json::of(&words)?;
        sqlx::query("INSERT INTO decisions (id, subject, decision, reviewer, words, decided_at) VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(&id)
            .bind(subject)
            .bind(decision.name())
            .bind(reviewer)
            .bind(keep(&mut transaction, &words, now).await?)
            .bind(now)
            .execute(&mut *transaction)
            .await?;
        let close = sqlx::query(AssertSqlSafe(format!(
            "UPDATE reviews SET closed_at = $2 WHERE subject IN (SELECT $1 UNION {COVERED}) AND closed_at IS NULL"
        )));
        close.bind(subject).bind(now).execute(&mut *transaction).await?;

        let detail = json!({
            "decision_id": id, subject_key: subject, "decision": decision, "reviewer": reviewer, "credential": credential,
        });
        let event = AuditEvent::new("reviewed", detail).with_document(words.clone());
        event.append(&mut transaction, investigation_id, now).await?;

        follow_decision(&mut transaction, subject).await?;
        update_notes(&mut transaction, subject, now).await?;
        transaction.commit().await?;
        self.wake(&Lane::note_updates());
        Ok(Review { id, decision, reviewer: reviewer.to_owned(), decided_at: now.into(), words: words.parse()? })
    }

    /// The latest decision on each of an investigation's findings and requests that has one.
    pub async fn decisions_in(&self, investigation: &str) -> Result<BTreeMap<String, Review>> {
        Ok(self.all_decisions_in(investigation).await?.standing)
    }

    pub async fn all_decisions_in(&self, investigation: &str) -> Result<Decisions> {
        let subjects = format!(
            "{FINDINGS_OF_INVESTIGATION} UNION SELECT subject, subject FROM reviews WHERE investigation_id = $1"
        );
        load(&mut *self.pools.readers.acquire().await?, &subjects, investigation).await
    }
}

impl JobTransaction<'_> {
    /// The decisions on the findings that this job's investigation has reported.
    pub async fn decisions(&mut self) -> Result<Decisions> {
        load(&mut self.transaction, FINDINGS_OF_INVESTIGATION, &self.investigation).await
    }

    /// Ends an investigation that was reported while it ran. A decision that was made meanwhile could not queue its
    /// updates, since their job has the same id as this one.
    pub async fn finish_and_tell_decisions(mut self) -> Result<()> {
        let is_decided = !self.decisions().await?.standing.is_empty() || !self.repairs().await?.is_empty();
        self.finish_into(is_decided.then(Lane::note_updates)).await
    }

    /// Has a finding that this job's investigation found to be graver judged afresh, and here.
    pub(super) async fn lapse_decisions(&mut self, finding_id: &str) -> Result<()> {
        let requests = sqlx::query("UPDATE reviews SET investigation_id = $1 WHERE subject = $2 AND closed_at IS NULL");
        requests.bind(&self.investigation).bind(finding_id).execute(&mut *self.transaction).await?;

        let lapse = sqlx::query("UPDATE decisions SET lapsed_at = $1 WHERE subject = $2 AND lapsed_at IS NULL");
        if lapse.bind(self.now).bind(finding_id).execute(&mut *self.transaction).await?.rows_affected() == 0 {
            return Ok(());
        }
        update_notes(&mut self.transaction, finding_id, self.now).await?;
        self.lanes_to_wake.push(Lane::note_updates());
        self.audit(AuditEvent::new("decision_lapsed", json!({ "finding_id": finding_id }))).await
    }
}

async fn load(connection: &mut AnyConnection, subjects: &str, investigation: &str) -> Result<Decisions> {
    let query = sqlx::query_as(AssertSqlSafe(format!(
        "SELECT id, wanted.subject, decision, reviewer, body AS words, decided_at, lapsed_at
         FROM ({subjects}) wanted JOIN decisions ON decisions.subject = wanted.decided_on
         LEFT JOIN documents ON hash = decisions.words ORDER BY id"
    )));
    let rows: Vec<Row> = query.bind(investigation).fetch_all(connection).await?;
    let mut decisions = Decisions::default();
    for Row { id, subject, decision, reviewer, words, decided_at, lapsed_at } in rows {
        let decision = Json::of(&decision)?.parse()?;
        let words = words.map(|words| words.parse()).transpose()?.unwrap_or_default();
        let review = Review { id, decision, reviewer, decided_at: decided_at.into(), words };
        decisions.history.push((subject.clone(), review.clone()));
        if lapsed_at.is_some() {
            decisions.lapsed.insert(subject, review.id);
        } else {
            decisions.standing.insert(subject, review);
        }
    }
    Ok(decisions)
}

/// An investigation that shows the finding to be graver than this one does.
async fn graver_occurrence(connection: &mut AnyConnection, finding_id: &str, seen_in: &str) -> Result<Option<String>> {
    let query = sqlx::query_scalar(
        "SELECT other.investigation_id FROM sightings seen
         JOIN sightings other ON other.finding_id = seen.finding_id AND other.gravity > seen.gravity
         JOIN investigations ON id = other.investigation_id AND erased_at IS NULL
         WHERE seen.finding_id = $1 AND seen.investigation_id = $2
         ORDER BY other.gravity DESC, other.investigation_id DESC LIMIT 1",
    );
    Ok(query.bind(finding_id).bind(seen_in).fetch_optional(connection).await?)
}

/// Has all that was said about a finding brought up to date, and withdraws the unsent news of earlier decisions.
async fn update_notes(connection: &mut AnyConnection, finding_id: &str, now: Timestamp) -> Result<()> {
    let seen_in = sqlx::query_scalar(AssertSqlSafe(format!(
        "SELECT DISTINCT investigation_id FROM sightings WHERE finding_id IN ({COVERED}) ORDER BY 1"
    )));
    let seen_in: Vec<String> = seen_in.bind(finding_id).fetch_all(&mut *connection).await?;
    for investigation in &seen_in {
        enqueue_afresh(connection, investigation, &Lane::note_updates(), now).await?;
    }
    // Last, since a job that was writing such news has by now either committed or lost its lease.
    supersede_updates(connection, finding_id, now).await
}

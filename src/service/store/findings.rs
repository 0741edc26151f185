//! Findings across investigations: where each was seen, which faults recur, and how each rule fares in review.

use chrono::TimeDelta;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sqlx::AssertSqlSafe;

use super::decisions::is_rejected;
use super::{JobTransaction, Json, Result, Services, Store, Timestamp};
use crate::analysis::report::{Decision, EarlierFinding, Evidence, Finding};

const MAX_RECURRING: i64 = 5;
const MAX_EARLIER: i64 = 5;
const MENTIONED_FOR: TimeDelta = TimeDelta::days(30);

/// The gravity of a proven finding. That of any other is its severity, from 0.
pub(super) const PROVEN: i64 = 3;

/// A fault that has been found more than once.
#[derive(Debug, Serialize, sqlx::FromRow)]
pub struct Recurrence {
    fingerprint: String,
    kind: String,
    resource_pattern: String,
    findings: i64,
    last_seen_at: Timestamp,
}

/// How many of a rule's findings people have judged, by their latest decisions.
#[derive(Debug, sqlx::FromRow)]
pub struct RuleRecord {
    pub kind: String,
    pub reviewed: i64,
    /// With those that were edited.
    pub accepted: i64,
}

impl Store {
    /// The faults that recurred most lately.
    pub async fn recurring(&self) -> Result<Vec<Recurrence>> {
        let query = sqlx::query_as(
            "SELECT fingerprint, kind, resource_pattern, findings, last_seen_at FROM fingerprints
             WHERE findings > 1 ORDER BY last_seen_at DESC LIMIT $1",
        );
        Ok(query.bind(MAX_RECURRING).fetch_all(&self.pools.readers).await?)
    }

    pub async fn rule_records(&self, services: &Services) -> Result<Vec<RuleRecord>> {
        let is_allowed = services.condition("sightings.investigation_id", 0);
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT kind, COUNT(*) AS reviewed, COUNT(NULLIF(decision, 'reject')) AS accepted FROM findings
             WHERE decision IS NOT NULL
               AND EXISTS (SELECT 1 FROM sightings WHERE finding_id = findings.id AND {is_allowed})
             GROUP BY kind ORDER BY kind",
        )));
        let query = services.parameters().fold(query, |query, name| query.bind(name));
        Ok(query.fetch_all(&self.pools.readers).await?)
    }

    /// Whether its last call at fault has been reported, and as gravely. Its id is not enough: as a window moves past
    /// the start of a race, what is left of that looks like a new and lesser finding.
    pub async fn is_known(&self, finding: &Finding) -> Result<bool> {
        let query = sqlx::query("SELECT id FROM findings WHERE (id = $1 OR fault = $2) AND gravity >= $3 LIMIT 1");
        let query = query.bind(&finding.finding_id).bind(fault(finding)).bind(severity_rank(finding));
        Ok(query.fetch_optional(&self.pools.readers).await?.is_some())
    }

    /// Whether a reviewer rejected what it says of its last call at fault, on evidence as strong as this.
    pub async fn is_rejected(&self, finding: &Finding) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT d.decision FROM findings f JOIN decisions d ON d.subject = f.id AND d.lapsed_at IS NULL
             WHERE (f.id = $1 OR f.fault = $2 AND f.kind = $3) AND f.gravity >= $4 ORDER BY d.id DESC LIMIT 1",
        );
        let query = query.bind(&finding.finding_id).bind(fault(finding)).bind(finding.kind.name());
        let latest: Option<String> = query.bind(severity_rank(finding)).fetch_optional(&self.pools.readers).await?;
        Ok(latest.as_deref() == Some(Decision::Reject.name()))
    }

    /// What sweeps have lately found on a resource, which may be named by its key alone. Nothing that was rejected.
    pub async fn sweep_findings_on(&self, resource: &str) -> Result<Vec<EarlierFinding>> {
        let is_rejected = is_rejected("findings.id");
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT id, kind, found_at, swept_in, found_by FROM findings
             WHERE (resource = $1 AND swept_in IS NOT NULL OR resource_key = $1 AND swept_in IS NOT NULL)
               AND found_at > $2 AND NOT {is_rejected}
             ORDER BY found_at DESC LIMIT $3",
        )));
        let query = query.bind(name_digest(resource)).bind(Timestamp::from(self.clock.now() - MENTIONED_FOR));
        let rows: Vec<(String, String, Timestamp, String, Option<String>)> =
            query.bind(MAX_EARLIER).fetch_all(&self.pools.readers).await?;
        let earlier = |(finding_id, kind, found_at, investigation_id, model): (_, String, Timestamp, _, _)| {
            // A newer replica may know more kinds.
            let kind = Json::of(&kind).and_then(|kind| kind.parse()).ok()?;
            Some(EarlierFinding {
                finding_id,
                kind,
                resource: resource.into(),
                found_at: found_at.into(),
                investigation_id,
                model,
            })
        };
        Ok(rows.into_iter().filter_map(earlier).collect())
    }

    /// The investigations that reported a finding. The last is the latest of those with the strongest evidence.
    pub async fn sightings(&self, finding_id: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT investigation_id FROM sightings WHERE finding_id = $1 ORDER BY COALESCE(gravity, 0), 1",
        );
        Ok(query.bind(finding_id).fetch_all(&self.pools.readers).await?)
    }
}

impl JobTransaction<'_> {
    /// Records that this job's investigation reported these findings. No decision on them can be made until the transaction ends.
    pub async fn record_sightings(&mut self, findings: &[Finding], is_sweep: bool) -> Result<()> {
        // In one order, so that two replicas with the same findings cannot deadlock.
        let mut findings = Vec::from_iter(findings);
        findings.sort_by_key(|finding| (&finding.fingerprint, &finding.finding_id));
        let mut first_seen = Vec::new();
        for finding in findings {
            let is_new_harm = !self.has_seen_fault(finding).await?;
            if self.remember(finding, is_sweep).await? && is_new_harm && finding.suppressed.is_none() {
                first_seen.push(finding);
            }
            let insert = sqlx::query(
                "INSERT INTO sightings (finding_id, investigation_id, gravity) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            );
            let insert = insert.bind(&finding.finding_id).bind(&self.investigation).bind(severity_rank(finding));
            insert.execute(&mut *self.transaction).await?;
        }
        for finding in first_seen {
            sqlx::query(
                "INSERT INTO fingerprints (fingerprint, kind, resource_pattern, findings, last_seen_at)
                 VALUES ($1, $2, $3, 1, $4)
                 ON CONFLICT (fingerprint) DO UPDATE SET findings = fingerprints.findings + 1,
                     last_seen_at = CASE WHEN fingerprints.last_seen_at < $4 THEN $4 ELSE fingerprints.last_seen_at END",
            )
            .bind(&finding.fingerprint)
            .bind(finding.kind.name())
            .bind(&*self.store.redacted(&finding.resource_pattern))
            .bind(finding.time_of_fault().map_or(self.now, Timestamp::from))
            .execute(&mut *self.transaction)
            .await?;
        }
        Ok(())
    }

    /// One harm can have several findings, as windows differ in how much of it they hold. The idle update locks them.
    async fn has_seen_fault(&mut self, finding: &Finding) -> Result<bool> {
        let query = sqlx::query("UPDATE findings SET gravity = gravity WHERE fault = $1 AND kind = $2");
        let query = query.bind(fault(finding)).bind(finding.kind.name());
        Ok(query.execute(&mut *self.transaction).await?.rows_affected() > 0)
    }

    /// Returns whether it is new.
    async fn remember(&mut self, finding: &Finding, is_sweep: bool) -> Result<bool> {
        let times =
            || finding.tool_calls_involved.iter().flat_map(|call| [call.timestamp, call.end_timestamp]).flatten();
        let resource = &finding.affected_resource;
        let inserted = sqlx::query(
            "INSERT INTO findings (id, kind, fault, gravity, resource, resource_key, first_call_at, last_call_at, found_at, swept_in, found_by)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) ON CONFLICT DO NOTHING",
        )
        .bind(&finding.finding_id)
        .bind(finding.kind.name())
        .bind(fault(finding))
        .bind(severity_rank(finding))
        .bind(name_digest(resource))
        .bind(name_digest(resource.rsplit('/').next().unwrap_or(resource)))
        .bind(times().min().map(|time| time.timestamp_millis()))
        .bind(times().max().map(|time| time.timestamp_millis()))
        .bind(self.now)
        .bind(is_sweep.then_some(&self.investigation))
        .bind(finding.model())
        .execute(&mut *self.transaction)
        .await?;
        if inserted.rows_affected() > 0 {
            return Ok(true);
        }

        // The idle update locks the row.
        let known = sqlx::query_scalar("UPDATE findings SET gravity = gravity WHERE id = $1 RETURNING gravity");
        let known_gravity: i64 = known.bind(&finding.finding_id).fetch_one(&mut *self.transaction).await?;
        if severity_rank(finding) > known_gravity {
            let raise = sqlx::query("UPDATE findings SET gravity = $1, decision = NULL WHERE id = $2");
            raise.bind(severity_rank(finding)).bind(&finding.finding_id).execute(&mut *self.transaction).await?;
            self.lapse_decisions(&finding.finding_id).await?;
        }
        Ok(false)
    }
}

/// These rows outlive retention, so they hold no name.
pub(super) fn name_digest(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..16])
}

fn fault(finding: &Finding) -> String {
    let culprit = finding.tool_calls_involved.iter().rfind(|call| call.at_fault && !call.outside_change);
    let call = culprit.map(|call| (&call.trace_id, call.span_id.as_ref().unwrap_or(&call.tool_call_id)));
    name_digest(&call.map_or_else(|| finding.finding_id.clone(), |(trace, call)| format!("{trace} {call}")))
}

fn severity_rank(finding: &Finding) -> i64 {
    if finding.evidence == Evidence::Proven { PROVEN } else { finding.severity as i64 }
}

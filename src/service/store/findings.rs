//! Findings across investigations: where each was seen, and how each rule fares in review.

use chrono::TimeDelta;
use sha2::{Digest, Sha256};
use sqlx::AssertSqlSafe;

use super::decisions::is_rejected;
use super::{JobTransaction, Json, Result, Services, Store, Timestamp};
use crate::analysis::report::{Decision, EarlierFinding, Evidence, Finding, Severity};

const MAX_EARLIER: i64 = 5;
const MENTIONED_FOR: TimeDelta = TimeDelta::days(30);

/// The gravity of a proven finding. That of any other is its severity, from 0.
pub(super) const PROVEN: i64 = 3;

/// How many of a rule's findings people have judged, by their latest decisions.
#[derive(Debug, sqlx::FromRow)]
pub struct RuleRecord {
    pub kind: String,
    pub reviewed: i64,
    /// With those that were edited.
    pub accepted: i64,
}

impl Store {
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
        for finding in findings {
            self.remember(finding, is_sweep).await?;
            let insert = sqlx::query(
                "INSERT INTO sightings (finding_id, investigation_id, gravity) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            );
            let insert = insert.bind(&finding.finding_id).bind(&self.investigation).bind(severity_rank(finding));
            insert.execute(&mut *self.transaction).await?;
        }
        Ok(())
    }

    async fn remember(&mut self, finding: &Finding, is_sweep: bool) -> Result<()> {
        // The idle update locks the other findings of the same harm, whose decisions hold for this one too.
        let lock = sqlx::query("UPDATE findings SET gravity = gravity WHERE fault = $1 AND kind = $2");
        lock.bind(fault(finding)).bind(finding.kind.name()).execute(&mut *self.transaction).await?;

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
            return Ok(());
        }

        // The idle update locks the row.
        let known = sqlx::query_scalar("UPDATE findings SET gravity = gravity WHERE id = $1 RETURNING gravity");
        let known_gravity: i64 = known.bind(&finding.finding_id).fetch_one(&mut *self.transaction).await?;
        if severity_rank(finding) > known_gravity {
            let raise = sqlx::query("UPDATE findings SET gravity = $1, decision = NULL WHERE id = $2");
            raise.bind(severity_rank(finding)).bind(&finding.finding_id).execute(&mut *self.transaction).await?;
            self.lapse_decisions(&finding.finding_id).await?;
        }
        Ok(())
    }
}

/// These rows outlive retention, so they hold no name.
pub(super) fn name_digest(name: &str) -> String {
    hex::encode(&Sha256::digest(name)[..16])
}

pub(super) fn fault(finding: &Finding) -> String {
    let call = finding.culprit().map(|call| (&call.trace_id, call.span_id.as_ref().unwrap_or(&call.tool_call_id)));
    call.map_or_else(|| name_digest(&finding.finding_id), |(trace_id, call)| fault_of(trace_id, call))
}

pub(super) fn fault_of(trace_id: &str, call: &str) -> String {
    name_digest(&format!("{trace_id} {call}"))
}

pub(super) fn severity_rank(finding: &Finding) -> i64 {
    if finding.evidence == Evidence::Proven { PROVEN } else { finding.severity as i64 }
}

pub(super) fn grade_of(gravity: i64) -> (Severity, Evidence) {
    let severity = [Severity::Low, Severity::Medium].into_iter().find(|severity| *severity as i64 == gravity);
    (severity.unwrap_or(Severity::High), if gravity == PROVEN { Evidence::Proven } else { Evidence::Possible })
}

//! Findings across investigations: where each was seen, which faults recur, and how each rule fares in review.

use serde::Serialize;

use super::{Result, Step, Store, Timestamp};
use crate::report::Finding;

const MAX_RECURRING: i64 = 5;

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

    pub async fn rule_records(&self) -> Result<Vec<RuleRecord>> {
        let query = sqlx::query_as(
            "SELECT kind, COUNT(*) AS reviewed, COUNT(NULLIF(decision, 'reject')) AS accepted FROM findings
             WHERE decision IS NOT NULL GROUP BY kind ORDER BY kind",
        );
        Ok(query.fetch_all(&self.pools.readers).await?)
    }

    /// The investigations that reported a finding, oldest first.
    pub async fn sightings(&self, finding_id: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT investigation_id FROM sightings WHERE finding_id = $1 ORDER BY 1");
        Ok(query.bind(finding_id).fetch_all(&self.pools.readers).await?)
    }
}

impl Step<'_> {
    /// Records that this job's investigation reported these findings.
    pub(super) async fn record_sightings(&mut self, findings: &[Finding]) -> Result<()> {
        // In one order, so that two replicas with the same findings cannot deadlock.
        let mut findings = Vec::from_iter(findings);
        findings.sort_by_key(|finding| (&finding.fingerprint, &finding.finding_id));
        let mut first_seen = Vec::new();
        for finding in findings {
            let insert = sqlx::query("INSERT INTO findings (id, kind) VALUES ($1, $2) ON CONFLICT DO NOTHING");
            let insert = insert.bind(&finding.finding_id).bind(finding.kind.name());
            if insert.execute(&mut *self.transaction).await?.rows_affected() > 0 && finding.suppressed.is_none() {
                first_seen.push(finding);
            }
            let insert = sqlx::query(
                "INSERT INTO sightings (finding_id, investigation_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            );
            insert.bind(&finding.finding_id).bind(&self.lease.id).execute(&mut *self.transaction).await?;
        }
        for finding in first_seen {
            sqlx::query(
                "INSERT INTO fingerprints (fingerprint, kind, resource_pattern, findings, last_seen_at)
                 VALUES ($1, $2, $3, 1, $4)
                 ON CONFLICT (fingerprint) DO UPDATE SET findings = fingerprints.findings + 1, last_seen_at = $4",
            )
            .bind(&finding.fingerprint)
            .bind(finding.kind.name())
            .bind(&*self.store.redacted(&finding.resource_pattern))
            .bind(self.now)
            .execute(&mut *self.transaction)
            .await?;
        }
        Ok(())
    }
}

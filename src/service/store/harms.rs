//! Files each finding under its cause, and keeps the cause's counts.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde_json::json;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::decisions::is_rejected;
use super::findings::{fault, grade_of, name_digest, severity_rank};
use super::{AuditEvent, JobTransaction, Json, Result, Store, Timestamp};
use crate::analysis::detect::Prevented;
use crate::analysis::report::{Cause, Finding, Harm, Regression, Report, compare_versions};
use crate::analysis::trace::text::one_line;

/// Of what is searched, counted by or compared. The row's body has it whole.
const MAX_RECORD_CHARS: usize = 500;
pub const MAX_VERSION_CHARS: usize = 100;
const ERASED_AT_ONCE: i64 = 5000;

/// Who said that a cause was fixed, when, and in which version.
#[derive(sqlx::FromRow)]
struct Resolution {
    resolved_by: String,
    resolved_at: Timestamp,
    resolved_in: Option<String>,
}

impl JobTransaction<'_> {
    /// Returns the resolved causes that this job's investigation has reopened, now or in an earlier report.
    pub(crate) async fn record_harms(&mut self, report: &Report) -> Result<Vec<Regression>> {
        let (connection, investigation) = (&mut *self.transaction, &self.investigation);
        for (cause, new_harms) in self.store.file_findings(connection, investigation, report, self.now).await? {
            let Some(regression) = regression(connection, &cause, &new_harms).await? else { continue };
            let reopen = sqlx::query_scalar(
                "UPDATE causes SET state = 'regressed', regression = $2, regressed_in = $3 WHERE fingerprint = $1
                 RETURNING investigation_id",
            );
            let reopen = reopen.bind(&cause.fingerprint).bind(Json::of(&regression)?).bind(investigation);
            let trail: String = reopen.fetch_one(&mut *connection).await?;
            let detail =
                json!({ "fingerprint": cause.fingerprint, "found_in": investigation, "version": regression.version });
            AuditEvent::new("regressed", detail).append(connection, &trail, self.now).await?;
        }
        let reopened = sqlx::query_scalar("SELECT regression FROM causes WHERE regressed_in = $1 ORDER BY fingerprint");
        reopened.bind(investigation).fetch_all(connection).await?.iter().map(Json::parse).collect()
    }

    /// Counts each once, for the causes that are known.
    pub(crate) async fn count_prevented(&mut self, all: &[Prevented]) -> Result<()> {
        let mut by_cause = BTreeMap::<&str, Vec<&Prevented>>::new();
        for prevented in all {
            prevented
                .fingerprints
                .iter()
                .for_each(|fingerprint| by_cause.entry(fingerprint).or_default().push(prevented));
        }
        let connection = &mut *self.transaction;
        for (fingerprint, own) in by_cause {
            if !lock(connection, fingerprint).await? {
                continue;
            }
            let mut added = 0;
            for Prevented { id, version, .. } in &own {
                let insert = sqlx::query(
                    "INSERT INTO prevented (fingerprint, id, version, kept_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                );
                let insert =
                    insert.bind(fingerprint).bind(id).bind(version.as_deref().map(short_version)).bind(self.now);
                added += insert.execute(&mut *connection).await?.rows_affected();
            }
            if added > 0 {
                let services = own.iter().map(|prevented| prevented.service.as_deref()).collect();
                self.store.add_services(connection, fingerprint, services, &self.investigation).await?;
                recount(connection, fingerprint).await?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Returns each of the report's causes, with its harms that were not known and that nobody has rejected.
    pub(super) async fn file_findings(
        &self,
        connection: &mut AnyConnection,
        investigation: &str,
        report: &Report,
        kept_at: Timestamp,
    ) -> Result<Vec<(Cause, Vec<Harm>)>> {
        // In one order, so that two replicas cannot deadlock.
        let mut by_cause = BTreeMap::<&str, Vec<&Finding>>::new();
        report.active_findings().for_each(|finding| by_cause.entry(&finding.fingerprint).or_default().push(finding));
        let mut filed = Vec::new();
        for (fingerprint, findings) in by_cause {
            let cause = Cause::of(findings[0]);
            let search_text = one_line(&format!("{fingerprint} {} {}", cause.title(), cause.pattern), MAX_RECORD_CHARS);
            // The idle update locks the row.
            let open = sqlx::query(
                "INSERT INTO causes (fingerprint, investigation_id, description, search_text) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (fingerprint) DO UPDATE SET records = causes.records",
            );
            let open = open.bind(fingerprint).bind(investigation).bind(Json::of(&cause)?).bind(search_text);
            open.execute(&mut *connection).await?;

            let (mut new_harms, mut has_changed) = (Vec::new(), false);
            for finding in &findings {
                let harm = Harm { investigation_id: Some(investigation.to_owned()), ..Harm::of(finding) };
                let is_rejected = report.is_rejected(finding);
                let filing = file(connection, finding, &harm, is_rejected, kept_at).await?;
                has_changed |= filing != Filing::Known;
                new_harms.extend((filing == Filing::New && !is_rejected).then_some(harm));
            }
            let calls = findings.iter().flat_map(|finding| &finding.tool_calls_involved);
            let services = calls.filter(|call| !call.outside_change).map(|call| call.service.as_deref());
            self.add_services(connection, fingerprint, services.collect(), investigation).await?;
            if has_changed {
                recount(connection, fingerprint).await?;
            }
            filed.push((cause, new_harms));
        }
        Ok(filed)
    }

    /// A call that names no service counts as the investigation's.
    async fn add_services(
        &self,
        connection: &mut AnyConnection,
        fingerprint: &str,
        services: BTreeSet<Option<&str>>,
        investigation: &str,
    ) -> Result<()> {
        for service in services {
            let insert = sqlx::query(
                "INSERT INTO cause_services (fingerprint, service)
                 VALUES ($1, COALESCE($2, (SELECT service FROM investigations WHERE id = $3), 'unknown'))
                 ON CONFLICT DO NOTHING",
            );
            let service = service.map(|service| self.redacted(service).into_owned());
            insert.bind(fingerprint).bind(service).bind(investigation).execute(&mut *connection).await?;
        }
        Ok(())
    }

    /// A cause goes with its last harm, and so do its owner and its state.
    pub(super) async fn erase_harms(&self, cutoff: Timestamp) -> Result<u64> {
        let oldest = sqlx::query_scalar(
            "SELECT fingerprint FROM harms WHERE kept_at < $1 UNION ALL SELECT fingerprint FROM prevented WHERE kept_at < $1
             LIMIT 1",
        );
        let oldest: Option<String> = oldest.bind(cutoff).fetch_optional(&self.pools.readers).await?;
        let Some(fingerprint) = oldest else { return Ok(0) };
        let (mut transaction, mut erased) = (self.pools.begin().await?, 0);
        lock(&mut transaction, &fingerprint).await?;
        for (table, id) in [("harms", "fault"), ("prevented", "id")] {
            let erase = sqlx::query(AssertSqlSafe(format!(
                "DELETE FROM {table} WHERE fingerprint = $1
                   AND {id} IN (SELECT {id} FROM {table} WHERE fingerprint = $1 AND kept_at < $2 LIMIT {ERASED_AT_ONCE})"
            )));
            erased += erase.bind(&fingerprint).bind(cutoff).execute(&mut *transaction).await?.rows_affected();
        }
        recount(&mut transaction, &fingerprint).await?;
        for table in ["prevented", "cause_services", "causes"] {
            let erase = sqlx::query(AssertSqlSafe(format!(
                "DELETE FROM {table} WHERE fingerprint = $1 AND NOT EXISTS (SELECT 1 FROM harms WHERE fingerprint = $1)"
            )));
            erase.bind(&fingerprint).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(erased)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Filing {
    New,
    /// It is graver than was known, or its record was followed further.
    Better,
    Known,
}

async fn file(
    connection: &mut AnyConnection,
    finding: &Finding,
    harm: &Harm,
    is_rejected: bool,
    kept_at: Timestamp,
) -> Result<Filing> {
    let (fault, millis) = (fault(finding), |time: DateTime<Utc>| time.timestamp_millis());
    let worth = (severity_rank(finding), harm.repair.observed_at.map_or(0, millis));
    let known = sqlx::query_as("SELECT gravity, observed_at FROM harms WHERE fault = $1 AND fingerprint = $2");
    let known: Option<(i64, i64)> = known.bind(&fault).bind(&harm.fingerprint).fetch_optional(&mut *connection).await?;
    if known.is_some_and(|known| known > worth) {
        return Ok(Filing::Known);
    }
    // An equal one is written too, since its evidence will be kept for longer.
    sqlx::query(
        "INSERT INTO harms (fault, fingerprint, finding_id, investigation_id, record_key, record, version, time, gravity,
                            observed_at, is_rejected, kept_at, body)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
         ON CONFLICT (fault, fingerprint) DO UPDATE
         SET finding_id = $3, investigation_id = $4, record_key = $5, record = $6, version = $7, time = $8, gravity = $9,
             observed_at = $10, is_rejected = $11, kept_at = $12, body = $13",
    )
    .bind(&fault)
    .bind(&harm.fingerprint)
    .bind(&harm.finding_id)
    .bind(&harm.investigation_id)
    .bind(name_digest(&harm.resource))
    .bind(one_line(&harm.resource, MAX_RECORD_CHARS))
    .bind(harm.version.as_deref().map(short_version))
    .bind(harm.time.map(millis))
    .bind(worth.0)
    .bind(worth.1)
    .bind(i64::from(is_rejected))
    .bind(kept_at)
    .bind(Json::of(harm)?)
    .execute(connection)
    .await?;
    Ok(known.map_or(Filing::New, |known| if known < worth { Filing::Better } else { Filing::Known }))
}

/// The first of these harms that was done after the cause was resolved, and not by a version from before the fix.
async fn regression(connection: &mut AnyConnection, cause: &Cause, harms: &[Harm]) -> Result<Option<Regression>> {
    let query = sqlx::query_as(
        "SELECT resolved_by, resolved_at, resolved_in FROM causes WHERE fingerprint = $1 AND state = 'resolved'",
    );
    let resolution = query.bind(&cause.fingerprint).fetch_optional(&mut *connection).await?;
    let Some(Resolution { resolved_by, resolved_at, resolved_in }) = resolution else { return Ok(None) };
    let earlier = sqlx::query_scalar("SELECT DISTINCT version FROM harms WHERE fingerprint = $1 AND time <= $2");
    let earlier: Vec<Option<String>> = earlier.bind(&cause.fingerprint).bind(resolved_at).fetch_all(connection).await?;

    let lacks_the_fix = |version: &Option<String>| match version.as_ref().zip(resolved_in.as_ref()) {
        Some((own, fixed)) if own != fixed => {
            compare_versions(own, fixed).map_or_else(|| earlier.contains(version), |order| order.is_lt())
        }
        _ => false,
    };
    let resolved_at = DateTime::from(resolved_at);
    let dated = harms.iter().filter_map(|harm| Some((harm.time?, harm.version.as_deref().map(short_version))));
    let first = dated.filter(|(time, version)| *time > resolved_at && !lacks_the_fix(version)).min();
    Ok(first.map(|(time, version)| Regression {
        fingerprint: cause.fingerprint.clone(),
        cause: cause.title(),
        resolved_by,
        resolved_at,
        resolved_in,
        time,
        version,
    }))
}

/// Takes a finding out of its cause's counts, or puts it back, as the decision that now stands says.
pub(super) async fn follow_decision(connection: &mut AnyConnection, finding_id: &str) -> Result<()> {
    let verdict = format!("CASE WHEN {} THEN 1 ELSE 0 END", is_rejected("harms.finding_id"));
    let update = sqlx::query_scalar(AssertSqlSafe(format!(
        "UPDATE harms SET is_rejected = {verdict}
         WHERE fault = (SELECT fault FROM findings WHERE id = $1) AND is_rejected <> {verdict} RETURNING fingerprint"
    )));
    let changed: Vec<String> = update.bind(finding_id).fetch_all(&mut *connection).await?;
    for fingerprint in BTreeSet::from_iter(changed) {
        lock(connection, &fingerprint).await?;
        recount(connection, &fingerprint).await?;
    }
    Ok(())
}

/// Returns whether there is such a cause.
pub(super) async fn lock(connection: &mut AnyConnection, fingerprint: &str) -> Result<bool> {
    let idle = sqlx::query("UPDATE causes SET records = records WHERE fingerprint = $1");
    Ok(idle.bind(fingerprint).execute(connection).await?.rows_affected() > 0)
}

/// Counts afresh, so that no repeat, rejection or erasure can leave a count wrong. The cause must be locked.
pub(super) async fn recount(connection: &mut AnyConnection, fingerprint: &str) -> Result<()> {
    let description = sqlx::query_scalar("SELECT description FROM causes WHERE fingerprint = $1").bind(fingerprint);
    let description: Option<Json> = description.fetch_optional(&mut *connection).await?;
    let Some(mut cause) = description.map(|it| it.parse::<Cause>()).transpose()? else { return Ok(()) };

    let totals = sqlx::query_as(
        "SELECT COUNT(DISTINCT record_key), COUNT(DISTINCT CASE WHEN repaired_at IS NULL THEN record_key END),
                MIN(time), MAX(time), MAX(gravity)
         FROM harms WHERE fingerprint = $1 AND is_rejected = 0",
    );
    let (records, unrepaired, first, last, gravity): (i64, i64, Option<Timestamp>, Option<Timestamp>, Option<i64>) =
        totals.bind(fingerprint).fetch_one(&mut *connection).await?;
    (cause.severity, cause.evidence) = gravity.map_or((cause.severity, cause.evidence), grade_of);
    (cause.first_seen, cause.last_seen) = (first.map(Into::into), last.map(Into::into));
    cause.records = records.try_into().unwrap_or_default();

    let versions = sqlx::query_as(
        "SELECT version, COUNT(*), CAST(0 AS BIGINT) FROM harms WHERE fingerprint = $1 AND is_rejected = 0 GROUP BY version
         UNION ALL SELECT version, CAST(0 AS BIGINT), COUNT(*) FROM prevented WHERE fingerprint = $1 GROUP BY version",
    );
    let versions: Vec<(Option<String>, i64, i64)> = versions.bind(fingerprint).fetch_all(&mut *connection).await?;
    cause.versions.clear();
    for (version, findings, prevented) in versions {
        let counts = cause.in_version(version.as_deref());
        counts.findings += usize::try_from(findings).unwrap_or_default();
        counts.prevented += usize::try_from(prevented).unwrap_or_default();
    }

    let update = sqlx::query(
        "UPDATE causes SET description = $2, records = $3, repaired = $4, last_seen = $5 WHERE fingerprint = $1",
    );
    let update = update.bind(fingerprint).bind(Json::of(&cause)?).bind(records).bind(records - unrepaired);
    update.bind(last.map_or(0, Timestamp::millis)).execute(connection).await?;
    Ok(())
}

fn short_version(version: &str) -> String {
    one_line(version, MAX_VERSION_CHARS)
}

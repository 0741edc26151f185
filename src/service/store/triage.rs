//! What people do about a cause: own it, resolve it, reopen it, and mark its records as repaired.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sqlx::AnyConnection;

use super::audit::AuditRow;
use super::findings::name_digest;
use super::harms::{lock, recount};
use super::queue::enqueue_afresh;
use super::{AuditEvent, Error, Json, Lane, Result, Store, StoredCause, Timestamp};

const MAX_HISTORY: i64 = 50;

pub enum CauseChange {
    Assign(Option<String>),
    /// From now, or in this version.
    Resolve(Option<String>),
    Reopen,
    Mark {
        records: Vec<String>,
        is_repaired: bool,
    },
}

/// Who acts, for the audit log.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub name: &'a str,
    /// Which part of `[access]` let them in.
    pub credential: &'a str,
}

impl Store {
    /// Makes all the changes or none. One that is in force already is not logged again.
    pub async fn change_cause(&self, cause: &StoredCause, changes: &[CauseChange], author: Author<'_>) -> Result<()> {
        let (mut transaction, now, fingerprint) = (self.pools.begin().await?, self.now(), &cause.cause.fingerprint);
        lock(&mut transaction, fingerprint).await?;
        for change in changes {
            let event = |name, more: Option<(&str, Value)>| {
                let mut detail =
                    json!({ "fingerprint": fingerprint, "by": author.name, "credential": author.credential });
                more.into_iter().for_each(|(key, value)| detail[key] = value);
                AuditEvent::new(name, detail)
            };
            let (update, event) = match change {
                CauseChange::Assign(owner) => (
                    sqlx::query("UPDATE causes SET owner = $1 WHERE owner IS DISTINCT FROM $1 AND fingerprint = $2")
                        .bind(owner),
                    event("assigned", Some(("owner", json!(owner)))),
                ),
                CauseChange::Resolve(version) => (
                    sqlx::query(
                        "UPDATE causes SET state = 'resolved', resolved_in = $1, resolved_by = $2, resolved_at = $3,
                                           regression = NULL, regressed_in = NULL
                         WHERE (state <> 'resolved' OR resolved_in IS DISTINCT FROM $1) AND fingerprint = $4",
                    )
                    .bind(version)
                    .bind(author.name)
                    .bind(now),
                    event("resolved", Some(("version", json!(version)))),
                ),
                CauseChange::Reopen => (
                    sqlx::query(
                        "UPDATE causes SET state = 'open', resolved_in = NULL, resolved_by = NULL, resolved_at = NULL,
                                           regression = NULL, regressed_in = NULL
                         WHERE state <> 'open' AND fingerprint = $1",
                    ),
                    event("reopened", None),
                ),
                CauseChange::Mark { records, is_repaired } => {
                    let by = is_repaired.then_some(author.name);
                    let marked = self.mark(&mut transaction, fingerprint, records, by, now).await?;
                    if !marked.is_empty() {
                        let name = if *is_repaired { "repaired" } else { "unrepaired" };
                        let event = event(name, Some(("records", marked.len().into())));
                        event.with_document(Json::of(&marked)?).append(&mut transaction, &cause.trail, now).await?;
                    }
                    continue;
                }
            };
            if update.bind(fingerprint).execute(&mut *transaction).await?.rows_affected() > 0 {
                event.append(&mut transaction, &cause.trail, now).await?;
            }
        }
        transaction.commit().await?;
        self.wake(&Lane::note_updates());
        Ok(())
    }

    /// Marks them as repaired `by` somebody, or as not, and has their notes told again. Returns those that this changed.
    async fn mark(
        &self,
        connection: &mut AnyConnection,
        fingerprint: &str,
        records: &[String],
        by: Option<&str>,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let (mut marked, mut investigations) = (Vec::new(), BTreeSet::new());
        for record in records.iter().map(|record| self.redacted(record).into_owned()) {
            let key = name_digest(&record);
            let seen_in = sqlx::query_scalar(
                "SELECT DISTINCT seen.investigation_id FROM harms
                 JOIN findings ON findings.fault = harms.fault JOIN sightings seen ON seen.finding_id = findings.id
                 WHERE fingerprint = $1 AND is_rejected = 0 AND record_key = $2",
            );
            let seen_in: Vec<String> = seen_in.bind(fingerprint).bind(&key).fetch_all(&mut *connection).await?;
            if seen_in.is_empty() {
                return Err(Error::NoSuchRecord(record));
            }
            let update = sqlx::query(
                "UPDATE harms SET repaired_by = $3, repaired_at = $4
                 WHERE fingerprint = $1 AND is_rejected = 0 AND record_key = $2 AND (repaired_by IS NULL) <> ($3 IS NULL)",
            );
            let update = update.bind(fingerprint).bind(&key).bind(by).bind(by.map(|_| now.millis()));
            if update.execute(&mut *connection).await?.rows_affected() > 0 {
                marked.push(record);
                investigations.extend(seen_in);
            }
        }
        for investigation in &investigations {
            enqueue_afresh(connection, investigation, &Lane::note_updates(), now).await?;
        }
        recount(connection, fingerprint).await?;
        Ok(marked)
    }

    /// What has become of a cause, the latest first.
    pub async fn history_of(&self, cause: &StoredCause) -> Result<Vec<AuditRow>> {
        let query = sqlx::query_as(
            "SELECT sequence, time, investigation_id, event, detail, document AS document_sha256,
                    CAST(NULL AS TEXT) AS document
             FROM audit WHERE investigation_id = $1 AND detail LIKE $2 ORDER BY sequence DESC LIMIT $3",
        );
        let query = query.bind(&cause.trail).bind(format!(r#"{{"fingerprint":"{}"%"#, cause.cause.fingerprint));
        Ok(query.bind(MAX_HISTORY).fetch_all(&self.pools.readers).await?)
    }
}

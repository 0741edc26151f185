//! What later calls do to a finding that has been told: they change its figures, or they show that it was wrong.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

use super::findings::{fault_of, name_digest, severity_rank};
use super::harms::lock;
use super::{JobTransaction, Json, Result, Store, Timestamp};
use crate::analysis::report::{Finding, Harm, Kind};

impl JobTransaction<'_> {
    /// Brings up to date the unrepaired harms of this finding's cause and record that share a trace with it.
    /// Returns whether one of them was as grave, so that this is the same pile-up and no news.
    pub(crate) async fn revise_harms(&mut self, finding: &Finding) -> Result<bool> {
        let (new, connection) = (Harm::of(finding), &mut *self.transaction);
        if !lock(connection, &new.fingerprint).await? {
            return Ok(false);
        }
        let open = sqlx::query_as::<_, (String, i64, Json)>(
            "SELECT fault, gravity, body FROM harms
             WHERE fingerprint = $1 AND is_rejected = 0 AND record_key = $2 AND repaired_at IS NULL",
        );
        let open = open.bind(&new.fingerprint).bind(name_digest(&new.resource)).fetch_all(&mut *connection).await?;
        let mut is_known = false;
        for (fault, gravity, body) in open {
            let mut known: Harm = body.parse()?;
            // Two repeats in one trace may be of two different effects.
            let is_other_repeat = new.kind == Kind::DuplicateEffect && known.finding_id != new.finding_id;
            if known.trace_ids.is_disjoint(&new.trace_ids) || is_other_repeat {
                continue;
            }
            is_known |= gravity >= severity_rank(finding);
            let sees_its_start = match new.repair.since.zip(known.repair.since) {
                Some((since, known_since)) => since <= known_since,
                None => new.trace_ids.is_superset(&known.trace_ids),
            };
            if sees_its_start && new.repair.observed_at >= known.repair.observed_at && new.repair != known.repair {
                known.repair = new.repair.clone();
                known.trace_ids.extend(new.trace_ids.iter().cloned());
                let update =
                    sqlx::query("UPDATE harms SET body = $3, observed_at = $4 WHERE fault = $1 AND fingerprint = $2");
                let observed_at = known.repair.observed_at.map_or(0, |time| time.timestamp_millis());
                let update = update.bind(fault).bind(&new.fingerprint).bind(Json::of(&known)?).bind(observed_at);
                update.execute(&mut *connection).await?;
            }
        }
        Ok(is_known)
    }
}

impl Store {
    /// The harms that blame one of these calls, were filed before its time, and that nobody has judged or repaired.
    pub(crate) async fn unjudged_harms(&self, calls: &[(String, String, DateTime<Utc>)]) -> Result<Vec<Harm>> {
        let times: HashMap<_, _> =
            calls.iter().map(|(trace_id, span_id, time)| (fault_of(trace_id, span_id), *time)).collect();
        let query = sqlx::query_as::<_, (String, Timestamp, Json)>(self.pools.with_rows(
            "SELECT harms.fault, kept_at, body FROM harms JOIN findings ON findings.id = harms.finding_id
             WHERE harms.fault IN (SELECT value ->> 0 FROM {rows})
               AND is_rejected = 0 AND repaired_at IS NULL AND decision IS NULL AND found_by IS NULL",
        ));
        let rows = query.bind(Json::column(times.keys())?).fetch_all(&self.pools.readers).await?;
        let earlier =
            rows.into_iter().filter(|(fault, kept_at, _)| times.get(fault) >= Some(&DateTime::from(*kept_at)));
        earlier.map(|(_, _, body)| body.parse()).collect()
    }
}

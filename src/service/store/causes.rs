//! Reads causes, with their damaged records and what people have made of them.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use super::parameters::Parameters;
use super::{JobTransaction, Json, Result, Services, Store, Timestamp};
use crate::analysis::report::{Cause, DamagedRecord, Harm, Regression, Repaired, Report, damaged_records};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CauseState {
    Open,
    Resolved,
    Regressed,
}

/// A cause, as the API shows it.
#[derive(Debug, Serialize)]
pub struct StoredCause {
    #[serde(flatten)]
    pub cause: Cause,
    /// Such as `lost update in set_stock`.
    title: String,
    pub state: CauseState,
    pub owner: Option<String>,
    /// How many of its records are.
    repaired: i64,
    resolved_by: Option<String>,
    resolved_at: Option<Timestamp>,
    pub resolved_in: Option<String>,
    pub regression: Option<Regression>,
    #[serde(skip)]
    pub(super) trail: String,
}

#[derive(sqlx::FromRow)]
struct Row {
    investigation_id: String,
    description: Json,
    repaired: i64,
    state: String,
    owner: Option<String>,
    resolved_by: Option<String>,
    resolved_at: Option<Timestamp>,
    resolved_in: Option<String>,
    regression: Option<Json>,
}

const SELECT_CAUSES: &str = "SELECT investigation_id, description, repaired, state, owner, resolved_by, resolved_at,
    resolved_in, regression FROM causes";

/// Which causes to list.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct CauseFilter {
    pub state: Option<CauseState>,
    pub service: Option<String>,
    pub owner: Option<String>,
    /// Part of its title, its fingerprint or a record's name.
    pub q: Option<String>,
}

impl CauseFilter {
    pub const KEYS: [&str; 4] = ["state", "service", "owner", "q"];
}

impl Store {
    /// Those that regressed, the open ones and then the resolved, each by their latest harm. None whose findings were all rejected.
    pub async fn causes(
        &self,
        filter: &CauseFilter,
        services: &Services,
        rows: Range<u32>,
    ) -> Result<Vec<StoredCause>> {
        let mut parameters = Parameters::default();
        let mut conditions = vec!["records > 0".to_owned(), parameters.cause_within(services)];
        conditions.extend(filter.state.map(|state| format!("state = {}", parameters.add(<&str>::from(state)))));
        conditions.extend(filter.owner.as_ref().map(|owner| format!("LOWER(owner) {}", parameters.containing(owner))));
        if let Some(service) = &filter.service {
            let service = parameters.add(service);
            conditions.push(format!(
                "(fingerprint IN (SELECT fingerprint FROM cause_services WHERE service = {service})
                  OR investigation_id IN (SELECT id FROM investigations WHERE service = {service}))"
            ));
        }
        if let Some(text) = &filter.q {
            let has_it = parameters.containing(&self.redacted(text.trim()));
            conditions.push(format!(
                "(LOWER(search_text) {has_it} OR fingerprint IN (SELECT fingerprint FROM harms WHERE LOWER(record) {has_it}))"
            ));
        }
        let sql = format!(
            "{SELECT_CAUSES} WHERE {} ORDER BY state <> 'regressed', state = 'resolved', last_seen DESC, fingerprint {}",
            conditions.join(" AND "),
            limit(&rows),
        );
        parameters.fetch::<Row>(sql, &self.pools.readers).await?.into_iter().map(Row::parse).collect()
    }

    pub async fn cause(&self, fingerprint: &str, services: &Services) -> Result<Option<StoredCause>> {
        let mut parameters = Parameters::default();
        let (wanted, is_allowed) = (parameters.add(self.redacted(fingerprint)), parameters.cause_within(services));
        let sql = format!("{SELECT_CAUSES} WHERE fingerprint = {wanted} AND {is_allowed}");
        parameters.fetch::<Row>(sql, &self.pools.readers).await?.pop().map(Row::parse).transpose()
    }

    /// Some of a cause's records, or of those whose names hold `text`: the unrepaired first, and then the latest.
    pub(crate) async fn damaged_records(
        &self,
        fingerprint: &str,
        text: Option<&str>,
        rows: Range<u32>,
    ) -> Result<Vec<DamagedRecord>> {
        let mut parameters = Parameters::default();
        let own = format!("fingerprint = {} AND is_rejected = 0", parameters.add(fingerprint));
        let named =
            text.map(|text| format!("AND LOWER(record) {}", parameters.containing(&self.redacted(text.trim()))));
        let sql = format!(
            "SELECT body, repaired_by, repaired_at
             FROM (SELECT record_key AS wanted, MAX(CASE WHEN repaired_at IS NULL THEN 1 ELSE 0 END) AS is_open,
                          COALESCE(MAX(time), 0) AS latest
                   FROM harms WHERE {own} {} GROUP BY record_key ORDER BY is_open DESC, latest DESC, wanted {}) page
             CROSS JOIN harms WHERE record_key = wanted AND is_rejected = 0 ORDER BY is_open DESC, latest DESC, wanted, fault",
            named.unwrap_or_default(),
            limit(&rows),
        );
        let found: Vec<(Json, Option<String>, Option<Timestamp>)> = parameters.fetch(sql, &self.pools.readers).await?;
        let harms = found.into_iter().map(|(body, by, at)| {
            Ok(Harm { repaired: by.zip(at).map(|(by, at)| Repaired { by, at: at.into() }), ..body.parse()? })
        });
        // What other causes did to the same records bears on the figures.
        let mut records = damaged_records(harms.collect::<Result<Vec<_>>>()?);
        records.retain(|record| record.harm.fingerprint == fingerprint);
        Ok(records)
    }

    /// The investigation and the id of the cause's gravest and latest finding.
    pub async fn example_of(&self, fingerprint: &str) -> Result<Option<(String, String)>> {
        let query = sqlx::query_as(
            "SELECT investigation_id, finding_id FROM harms WHERE fingerprint = $1 AND is_rejected = 0
             ORDER BY gravity DESC, COALESCE(time, 0) DESC, fault LIMIT 1",
        );
        Ok(query.bind(fingerprint).fetch_optional(&self.pools.readers).await?)
    }

    /// An investigation's report as people now see it: with their decisions, and no figure for what they have repaired.
    pub(crate) async fn as_reviewed(&self, investigation: &str, report: &Json) -> Result<Report> {
        let mut report = report.parse::<Report>()?.with_reviews(self.decisions_in(investigation).await?);
        report.mark_repaired(&repairs_in(&mut *self.pools.readers.acquire().await?, investigation).await?);
        // Release 0.1.0 stored none.
        report.regroup();
        Ok(report)
    }
}

impl JobTransaction<'_> {
    /// Those of this job's investigation's findings that are marked as repaired, by their ids.
    pub(crate) async fn repairs(&mut self) -> Result<BTreeMap<String, Repaired>> {
        repairs_in(&mut self.transaction, &self.investigation).await
    }
}

async fn repairs_in(connection: &mut AnyConnection, investigation: &str) -> Result<BTreeMap<String, Repaired>> {
    let query = sqlx::query_as(
        "SELECT seen.finding_id, repaired_by, repaired_at FROM sightings seen
         JOIN findings ON findings.id = seen.finding_id JOIN harms ON harms.fault = findings.fault
         WHERE seen.investigation_id = $1 AND repaired_at IS NOT NULL",
    );
    let rows: Vec<(String, String, Timestamp)> = query.bind(investigation).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(finding_id, by, at)| (finding_id, Repaired { by, at: at.into() })).collect())
}

fn limit(rows: &Range<u32>) -> String {
    format!("LIMIT {} OFFSET {}", rows.len(), rows.start)
}

impl Row {
    fn parse(self) -> Result<StoredCause> {
        let cause: Cause = self.description.parse()?;
        Ok(StoredCause {
            title: cause.title(),
            cause,
            state: Json::of(&self.state)?.parse()?,
            owner: self.owner,
            repaired: self.repaired,
            resolved_by: self.resolved_by,
            resolved_at: self.resolved_at,
            resolved_in: self.resolved_in,
            regression: self.regression.map(|it| it.parse()).transpose()?,
            trail: self.investigation_id,
        })
    }
}

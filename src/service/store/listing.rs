//! The list of investigations.
//!
//! A finished investigation is tagged with every filter that it matches. A page of any filter is then one range of an
//! index, however rare its matches are and however long the history is.

use std::collections::BTreeSet;

use chrono::{NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use uuid::Uuid;

use super::investigations::{FAILED_DELIVERIES, select_investigations};
use super::parameters::Parameters;
use super::{Investigation, InvestigationId, JobTransaction, Result, Services, Store};
use crate::analysis::report::{Finding, Kind, Note, Report, Severity, Verdict};

const DAY_MILLIS: i64 = 86_400_000;
const MAX_SERVICES: i64 = 5000;

/// Which investigations to list. `severity`, `kind` and `fingerprint` must all hold of one finding that the
/// headline is about.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Filter {
    pub service: Option<String>,
    /// A report's verdict, or `skipped` or `failed`.
    pub verdict: Option<String>,
    pub severity: Option<Severity>,
    pub kind: Option<Kind>,
    pub fingerprint: Option<String>,
    /// Part of a title or of a damaged record's name, or the whole id of an incident, a trace or a named record.
    pub q: Option<String>,
    /// The day on which it began, in UTC.
    pub day: Option<NaiveDate>,
    pub delivery: Option<DeliveryFilter>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryFilter {
    Failed,
}

impl Filter {
    pub const KEYS: [&str; 8] = ["service", "verdict", "severity", "kind", "fingerprint", "q", "day", "delivery"];
    pub const VERDICTS: [&str; 5] = ["findings", "clean", "inconclusive", "skipped", "failed"];

    fn tag(&self) -> Option<String> {
        let of_finding = finding_tag(self.severity, self.kind, self.fingerprint.as_deref());
        match (self.verdict.as_deref(), of_finding) {
            (None | Some("findings"), Some(tag)) => Some(tag),
            // Nothing has this tag, as no other verdict comes with a finding.
            (Some(verdict), Some(tag)) => Some(format!("{verdict} {tag}")),
            (verdict, None) => verdict.map(str::to_owned),
        }
    }
}

fn finding_tag(severity: Option<Severity>, kind: Option<Kind>, fingerprint: Option<&str>) -> Option<String> {
    let parts = [
        severity.map(|severity| severity.to_string()),
        kind.map(|kind| kind.name().to_owned()),
        fingerprint.map(|fingerprint| format!("#{fingerprint}")),
    ];
    parts.into_iter().flatten().reduce(|tag, part| format!("{tag} {part}"))
}

/// A tag for each choice among the three things that a finding can be asked for by.
fn tags_of(finding: &Finding) -> impl Iterator<Item = String> {
    (1..8).filter_map(|choice| {
        let has = |bit: u8| choice & bit != 0;
        finding_tag(
            has(1).then_some(finding.severity),
            has(2).then_some(finding.kind),
            has(4).then_some(&finding.fingerprint),
        )
    })
}

impl Store {
    /// Up to `limit` investigations that are older than the one called `before`, newest first.
    pub async fn investigations(
        &self,
        filter: &Filter,
        services: &Services,
        before: Option<Uuid>,
        limit: u16,
    ) -> Result<Vec<Investigation>> {
        let mut parameters = Parameters::default();
        let (matches, id) = self.matches(filter, services, &mut parameters);
        let before = parameters.add(before.unwrap_or(Uuid::max()).to_string());
        let select = select_investigations(&self.now().millis().to_string());
        let sql = format!(
            "{select} WHERE i.id IN ({matches} AND {id} < {before} ORDER BY {id} DESC LIMIT {limit}) ORDER BY i.id DESC"
        );
        parameters.fetch(sql, &self.pools.readers).await
    }

    /// The `before` of the page that is newer than the one at `before`. `None` if that is the first.
    pub async fn newer_page(
        &self,
        filter: &Filter,
        services: &Services,
        before: Uuid,
        limit: u16,
    ) -> Result<Option<String>> {
        let mut parameters = Parameters::default();
        let (matches, id) = self.matches(filter, services, &mut parameters);
        let (from, to) = (parameters.add(before.to_string()), parameters.add(InvestigationId::before_summaries()));
        let sql = format!("{matches} AND {id} >= {from} AND {id} < {to} ORDER BY {id} LIMIT 1 OFFSET {limit}");
        Ok(parameters.fetch::<(String,)>(sql, &self.pools.readers).await?.pop().map(|(id,)| id))
    }

    /// A query for the ids that match, which ends in a condition, and the column that has them.
    fn matches(&self, filter: &Filter, services: &Services, parameters: &mut Parameters) -> (String, &'static str) {
        let (table, id) = match filter.tag() {
            Some(tag) => (format!("tags listed WHERE tag = {} AND", parameters.add(tag)), "listed.investigation_id"),
            None => ("investigations listed WHERE".to_owned(), "listed.id"),
        };
        let holds =
            |condition: String| format!("EXISTS (SELECT 1 FROM investigations i WHERE i.id = {id} AND {condition})");
        let mut conditions = vec![parameters.investigation_within(services, id)];
        conditions
            .extend(filter.service.as_ref().map(|service| format!("listed.service = {}", parameters.add(service))));
        if let Some(start) = filter.day.map(|day| day.and_time(NaiveTime::MIN).and_utc().timestamp_millis()) {
            conditions.push(holds(format!("created_at >= {start} AND created_at < {}", start + DAY_MILLIS)));
        }
        if filter.delivery.is_some() {
            conditions.push(holds(format!("({FAILED_DELIVERIES}) > 0")));
        }
        if let Some(text) = filter.q.as_ref().map(|text| self.redacted(text.trim())) {
            let (has_it, names_it) = (parameters.containing(&text), parameters.containing(&format!("\"{text}\"")));
            conditions.push(holds(format!(
                "(LOWER(title) {has_it} OR LOWER(headline) {has_it} OR i.id = {}
                  OR LOWER(trigger_json) {names_it} OR LOWER(audience) {names_it}
                  OR i.id IN (SELECT seen.investigation_id FROM harms JOIN findings ON findings.fault = harms.fault
                              JOIN sightings seen ON seen.finding_id = findings.id WHERE LOWER(record) {has_it}))",
                parameters.add(text),
            )));
        }
        (format!("SELECT {id} FROM {table} {}", conditions.join(" AND ")), id)
    }

    /// The services that have had an incident, in order.
    pub async fn services(&self) -> Result<Vec<String>> {
        // It hops through the index from one name to the next, where DISTINCT would read every row.
        let query = sqlx::query_scalar(
            "WITH RECURSIVE names (name) AS (
                 SELECT MIN(service) FROM investigations
                 UNION ALL
                 SELECT (SELECT MIN(service) FROM investigations WHERE service > name) FROM names WHERE name IS NOT NULL)
             SELECT name FROM names WHERE name IS NOT NULL LIMIT $1",
        );
        Ok(query.bind(MAX_SERVICES).fetch_all(&self.pools.readers).await?)
    }
}

impl JobTransaction<'_> {
    /// Has the list say what the headline of this job's investigation now does.
    pub async fn relist(&mut self, report: &Report) -> Result<()> {
        relist(&mut self.transaction, &self.investigation, report).await
    }

    pub(super) async fn tag(&mut self, name: &str) -> Result<()> {
        tag(&mut self.transaction, &self.investigation, name).await
    }
}

pub(super) async fn relist(connection: &mut AnyConnection, investigation: &str, report: &Report) -> Result<()> {
    let lead = report.lead();
    let (verdict, review) = (lead.verdict(report).to_string(), lead.finding().and_then(|it| report.review_of(it)));
    sqlx::query(
        "UPDATE investigations SET verdict = $1, severity = $2, headline = $3, decision = $4
         WHERE id = $5 AND erased_at IS NULL",
    )
    .bind(&verdict)
    .bind(lead.finding().map(|finding| finding.severity.to_string()))
    .bind(Note::headline(report))
    .bind(review.map(|review| review.decision.name()))
    .bind(investigation)
    .execute(&mut *connection)
    .await?;

    let stands = |finding: &&Finding| lead.is_about(finding) && !report.is_rejected(finding);
    let mut wanted = BTreeSet::from_iter(report.active_findings().filter(stands).flat_map(tags_of).chain([verdict]));
    // A cause links to every investigation that saw it.
    wanted.extend(report.active_findings().filter_map(|finding| finding_tag(None, None, Some(&finding.fingerprint))));
    // A model's reading, the rest of the window or a review can change the headline.
    let verdicts = [Verdict::Clean, Verdict::Inconclusive, Verdict::Findings].map(|verdict| verdict.to_string());
    let possible = BTreeSet::from_iter(report.findings.iter().flat_map(tags_of).chain(verdicts));
    for name in possible.difference(&wanted) {
        untag(connection, investigation, name).await?;
    }
    for name in &wanted {
        tag(connection, investigation, name).await?;
    }
    Ok(())
}

async fn tag(connection: &mut AnyConnection, investigation: &str, tag: &str) -> Result<()> {
    let insert = sqlx::query(
        "INSERT INTO tags (tag, service, investigation_id)
         SELECT $1, service, id FROM investigations WHERE id = $2 ON CONFLICT DO NOTHING",
    );
    insert.bind(tag).bind(investigation).execute(connection).await?;
    Ok(())
}

pub(super) async fn untag(connection: &mut AnyConnection, investigation: &str, tag: &str) -> Result<()> {
    let delete = sqlx::query("DELETE FROM tags WHERE tag = $1 AND investigation_id = $2");
    delete.bind(tag).bind(investigation).execute(connection).await?;
    Ok(())
}

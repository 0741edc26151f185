//! The list of investigations.
//!
//! A finished investigation is tagged with every filter that it matches. A page of any filter is then one range of an
//! index, however rare its matches are and however long the history is.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AssertSqlSafe};
use uuid::Uuid;

use super::investigations::SELECT_INVESTIGATIONS;
use super::{Investigation, JobTransaction, Result, Services, Store};
use crate::analysis::report::{Finding, Kind, Note, Report, Severity, Verdict};

const MAX_SERVICES: i64 = 500;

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
}

impl Filter {
    pub const KEYS: [&str; 5] = ["service", "verdict", "severity", "kind", "fingerprint"];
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
        let tag = filter.tag();
        let (ids, id) = match (&tag, &filter.service) {
            (None, None) => ("investigations listed WHERE", "listed.id"),
            (None, Some(_)) => ("investigations listed WHERE service = $4 AND", "listed.id"),
            (Some(_), None) => ("tags WHERE tag = $4 AND", "tags.investigation_id"),
            (Some(_), Some(_)) => ("tags WHERE tag = $4 AND service = $5 AND", "tags.investigation_id"),
        };
        let filters = Vec::from_iter(tag.iter().chain(&filter.service));
        let is_allowed = services.condition(id, 3 + filters.len());
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "{SELECT_INVESTIGATIONS}
             WHERE i.id IN (SELECT {id} FROM {ids} {id} < $2 AND {is_allowed} ORDER BY {id} DESC LIMIT $3)
             ORDER BY i.id DESC"
        )));
        let query = query.bind(self.now()).bind(before.unwrap_or(Uuid::max()).to_string()).bind(i64::from(limit));
        let query = filters.into_iter().chain(services.parameters()).fold(query, |query, value| query.bind(value));
        Ok(query.fetch_all(&self.pools.readers).await?)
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

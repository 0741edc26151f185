//! Writes spans to the built-in trace store, each once, together with the job that is to check them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::{DateTime, Utc};
use sqlx::AnyConnection;

use super::{Json, Lane, Result, Store, Timestamp, checks};
use crate::analysis::trace::{Name, ToolDefinition};

/// One row of `span_terms` covers this long at most.
pub(super) const TERM_PERIOD_MILLIS: i64 = 60_000;

/// A span, redacted already.
pub struct NewSpan {
    pub trace_id: Name,
    pub id: String,
    pub service: String,
    pub start: DateTime<Utc>,
    /// For a tool call, whether its arguments were recorded.
    pub has_arguments: Option<bool>,
    /// What it is found by.
    pub terms: Vec<i64>,
    pub body: Json,
}

impl Store {
    /// Stores them all or none, and returns how many were not known. Their traces are checked at `check_at`.
    ///
    /// They must be in order of their ids, so that two replicas with the same spans cannot each wait for the other.
    pub async fn add_spans(&self, spans: &[NewSpan], check_at: DateTime<Utc>) -> Result<usize> {
        let rows = Json::of(&Vec::from_iter(spans.iter().map(|span| (&span.trace_id, &span.id, span.body.as_str()))))?;
        let (mut transaction, now) = (self.pools.begin().await?, self.now());
        let insert = sqlx::query_as(self.pools.with_rows(
            "INSERT INTO spans (trace_id, span_id, body, kept_at)
             SELECT value ->> 0, value ->> 1, value ->> 2, $2 FROM {rows} WHERE TRUE
             ON CONFLICT DO NOTHING RETURNING trace_id, span_id",
        ));
        let added: Vec<(String, String)> = insert.bind(rows).bind(now).fetch_all(&mut *transaction).await?;
        let added: HashSet<(&str, &str)> = added.iter().map(|(trace_id, id)| (&**trace_id, &**id)).collect();
        let new = Vec::from_iter(spans.iter().filter(|span| added.contains(&(&*span.trace_id, &*span.id))));
        if new.is_empty() {
            return Ok(0);
        }

        self.index(&new, now, &mut transaction).await?;
        let traces = BTreeSet::from_iter(new.iter().map(|span| &*span.trace_id));
        checks::queue(&self.pools, &mut transaction, traces, check_at, false).await?;
        self.count_arrivals(&new, now, &mut transaction).await?;
        transaction.commit().await?;
        self.wake(&Lane::checks());
        Ok(new.len())
    }

    async fn index(&self, spans: &[&NewSpan], now: Timestamp, connection: &mut AnyConnection) -> Result<()> {
        let mut periods = BTreeMap::<(i64, i64, &str), (i64, i64)>::new();
        for span in spans {
            let start = span.start.timestamp_millis();
            for &term in &span.terms {
                let period = start.div_euclid(TERM_PERIOD_MILLIS);
                let (first, last) = periods.entry((term, period, &span.trace_id)).or_insert((start, start));
                (*first, *last) = (start.min(*first), start.max(*last));
            }
        }
        let rows = periods.into_iter().map(|((term, _, trace_id), (first, last))| (term, first, last, trace_id));
        let insert = sqlx::query(self.pools.with_rows(
            "INSERT INTO span_terms (term, first_at, last_at, trace_id, kept_at)
             SELECT CAST(value ->> 0 AS BIGINT), CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT), value ->> 3, $2
             FROM {rows}",
        ));
        insert.bind(Json::of(&Vec::from_iter(rows))?).bind(now).execute(connection).await?;
        Ok(())
    }

    async fn count_arrivals(&self, spans: &[&NewSpan], now: Timestamp, connection: &mut AnyConnection) -> Result<()> {
        let mut counts = BTreeMap::<&str, [i64; 3]>::new();
        for NewSpan { service, has_arguments, .. } in spans {
            let [spans, calls, with_arguments] = counts.entry(service).or_default();
            *spans += 1;
            *calls += i64::from(has_arguments.is_some());
            *with_arguments += i64::from(*has_arguments == Some(true));
        }
        let rows = counts.into_iter().map(|(service, [spans, calls, known])| (service, spans, calls, known));
        let add = sqlx::query(self.pools.with_rows(
            "INSERT INTO arrivals (service, spans, calls, calls_with_arguments, kept_at)
             SELECT value ->> 0, CAST(value ->> 1 AS BIGINT), CAST(value ->> 2 AS BIGINT), CAST(value ->> 3 AS BIGINT), $2
             FROM {rows} WHERE TRUE
             ON CONFLICT (service) DO UPDATE
             SET spans = arrivals.spans + excluded.spans, calls = arrivals.calls + excluded.calls, kept_at = $2,
                 calls_with_arguments = arrivals.calls_with_arguments + excluded.calls_with_arguments",
        ));
        add.bind(Json::of(&Vec::from_iter(rows))?).bind(now).execute(connection).await?;
        Ok(())
    }

    /// A part that a definition lacks stays as it was, since a tool's own span tells less than a model's.
    pub async fn define_tools(&self, definitions: &BTreeMap<Name, ToolDefinition>) -> Result<()> {
        let mut rows = Vec::new();
        for (tool, ToolDefinition { description, parameters, schema }) in definitions {
            let description = Some(description.replace('\0', " ")).filter(|text| !text.is_empty());
            let parameters = Some(Json::of(parameters)?.as_str().to_owned()).filter(|_| !parameters.is_empty());
            rows.push((tool, description, parameters, schema));
        }
        let upsert = sqlx::query(self.pools.with_rows(
            "INSERT INTO tool_definitions (tool, description, parameters, json_schema, kept_at)
             SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, $2 FROM {rows} WHERE TRUE
             ON CONFLICT (tool) DO UPDATE
             SET description = COALESCE(excluded.description, tool_definitions.description),
                 parameters = COALESCE(excluded.parameters, tool_definitions.parameters),
                 json_schema = COALESCE(excluded.json_schema, tool_definitions.json_schema), kept_at = $2",
        ));
        upsert.bind(Json::of(&rows)?).bind(self.now()).execute(&self.pools.writer).await?;
        Ok(())
    }
}

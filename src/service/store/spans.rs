//! Reads the built-in trace store. Each query follows an index, so none takes longer as the store grows.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use futures_util::TryStreamExt;
use serde::Serialize;

use super::span_intake::TERM_PERIOD_MILLIS;
use super::{Json, Result, Store, Timestamp};
use crate::analysis::trace::{Name, ToolDefinition};
use crate::vendors::sources::Window;

/// Of a larger trace, the spans that arrived last are read.
const MAX_TRACE_BYTES: usize = 16 << 20;
const TRACES_PER_QUERY: usize = 100;
const MAX_SERVICES: i64 = 1000;

/// The spans of one trace, not yet parsed.
pub struct StoredTrace {
    pub id: String,
    pub spans: Vec<Json>,
    pub bytes: usize,
    /// Some were left out.
    pub is_cut: bool,
    pub arrived: Window,
}

/// A trace that holds a term, and when its spans that do began.
pub struct Holder {
    pub trace_id: String,
    pub when: Window,
}

/// Asks for those holders of a term `within` a window that are nearest to a time.
pub struct Probe {
    pub term: i64,
    pub at: DateTime<Utc>,
    pub within: Window,
}

/// What one service has sent since it was last silent for as long as calls are kept.
#[derive(Serialize, sqlx::FromRow)]
pub struct Arrivals {
    pub service: String,
    spans: i64,
    calls: i64,
    calls_with_arguments: i64,
    #[sqlx(rename = "kept_at")]
    pub last_at: Timestamp,
}

impl Store {
    /// Those of the traces that are stored, until they add up to `max_bytes`. Also returns the ids that it did not get to.
    pub async fn traces(&self, ids: &[String], max_bytes: usize) -> Result<(Vec<StoredTrace>, Vec<String>)> {
        let (mut traces, mut bytes) = (Vec::<StoredTrace>::new(), 0);
        for (batch, asked) in ids.chunks(TRACES_PER_QUERY).enumerate() {
            let query = sqlx::query_as::<_, (String, Json, Timestamp)>(self.pools.with_rows(
                "SELECT trace_id, body, kept_at FROM spans WHERE trace_id IN (SELECT value ->> 0 FROM {rows})
                 ORDER BY trace_id, kept_at DESC",
            ));
            let mut rows = query.bind(Json::column(asked)?).fetch(&self.pools.readers);
            while let Some((id, body, kept_at)) = rows.try_next().await? {
                match traces.last_mut().filter(|trace| trace.id == id) {
                    Some(trace) => bytes += trace.add(body, kept_at.into()),
                    None if bytes >= max_bytes => {
                        let rest = ids[batch * TRACES_PER_QUERY..].iter();
                        let is_read = |id: &String| traces.iter().rev().take(asked.len()).any(|trace| trace.id == *id);
                        let unread = rest.filter(|id| !is_read(id)).cloned().collect();
                        return Ok((traces, unread));
                    }
                    None => {
                        let arrived = Window::at(kept_at.into());
                        let mut trace = StoredTrace { id, spans: Vec::new(), bytes: 0, is_cut: false, arrived };
                        bytes += trace.add(body, kept_at.into());
                        traces.push(trace);
                    }
                }
            }
        }
        Ok((traces, Vec::new()))
    }

    /// Up to `limit` rows of the index for each of these terms, the latest first. A trace may have several.
    pub async fn holders(&self, terms: &[i64], window: Window, limit: usize) -> Result<Vec<Holder>> {
        let mut holders = Vec::new();
        for term in terms {
            let query = sqlx::query_as(
                "SELECT trace_id, first_at, last_at FROM span_terms
                 WHERE term = $1 AND first_at BETWEEN $2 AND $3 AND last_at >= $4
                   AND EXISTS (SELECT 1 FROM spans WHERE spans.trace_id = span_terms.trace_id)
                 ORDER BY first_at DESC LIMIT $5",
            );
            let (from, to) = (window.from.timestamp_millis(), window.to.timestamp_millis());
            let query = query.bind(term).bind(from - TERM_PERIOD_MILLIS).bind(to).bind(from).bind(limit as i64);
            holders.extend(query.fetch_all(&self.pools.readers).await?.into_iter().map(holder));
        }
        Ok(holders)
    }

    /// For each probe, up to `depth` holders on each side of its time.
    pub async fn nearest_holders(&self, probes: &[Probe], depth: usize) -> Result<Vec<Vec<Holder>>> {
        let row = |(place, Probe { term, at, within }): (usize, &Probe)| {
            (place, *term, at.timestamp_millis(), within.from.timestamp_millis(), within.to.timestamp_millis())
        };
        let query = sqlx::query_as::<_, (i64, String, Timestamp, Timestamp)>(self.pools.with_rows(
            "WITH probes AS MATERIALIZED (
                 SELECT CAST(value ->> 0 AS BIGINT) AS place, CAST(value ->> 1 AS BIGINT) AS term,
                        CAST(value ->> 2 AS BIGINT) AS centre, CAST(value ->> 3 AS BIGINT) AS earliest,
                        CAST(value ->> 4 AS BIGINT) AS latest
                 FROM {rows}),
             narrowed AS MATERIALIZED (
                 SELECT place, term,
                     COALESCE((SELECT first_at FROM span_terms t
                               WHERE t.term = probes.term AND first_at BETWEEN earliest AND centre
                               ORDER BY first_at DESC LIMIT 1 OFFSET $2), earliest) AS earliest,
                     COALESCE((SELECT first_at FROM span_terms t
                               WHERE t.term = probes.term AND first_at BETWEEN centre AND latest
                               ORDER BY first_at LIMIT 1 OFFSET $2), latest) AS latest
                 FROM probes)
             SELECT place, trace_id, first_at, last_at FROM narrowed CROSS JOIN span_terms t
             WHERE t.term = narrowed.term AND first_at BETWEEN earliest AND latest",
        ));
        let query = query.bind(Json::of(&Vec::from_iter(probes.iter().enumerate().map(row)))?).bind(depth as i64);
        let mut holders = Vec::from_iter(probes.iter().map(|_| Vec::new()));
        for (place, trace_id, first, last) in query.fetch_all(&self.pools.readers).await? {
            holders[place as usize].push(holder((trace_id, first, last)));
        }
        Ok(holders)
    }

    pub async fn tool_definitions(&self, tools: &[&str]) -> Result<BTreeMap<Name, ToolDefinition>> {
        let query = sqlx::query_as::<_, (String, Option<String>, Option<Json>, Option<String>)>(self.pools.with_rows(
            "SELECT tool, description, parameters, json_schema FROM tool_definitions
             WHERE tool IN (SELECT value ->> 0 FROM {rows})",
        ));
        let rows = query.bind(Json::column(tools)?).fetch_all(&self.pools.readers).await?;
        let mut definitions = BTreeMap::new();
        for (tool, description, parameters, schema) in rows {
            let parameters = parameters.as_ref().map(Json::parse).transpose()?.unwrap_or_default();
            definitions.insert(
                tool.into(),
                ToolDefinition { description: description.unwrap_or_default(), parameters, schema },
            );
        }
        Ok(definitions)
    }

    /// The services with the most tool calls first.
    pub async fn arrivals(&self) -> Result<Vec<Arrivals>> {
        let query = sqlx::query_as("SELECT * FROM arrivals ORDER BY calls DESC, service LIMIT $1");
        Ok(query.bind(MAX_SERVICES).fetch_all(&self.pools.readers).await?)
    }
}

impl StoredTrace {
    /// Returns the bytes that it has grown by.
    fn add(&mut self, span: Json, arrived: DateTime<Utc>) -> usize {
        self.arrived = self.arrived.spanning(Window::at(arrived));
        if self.bytes >= MAX_TRACE_BYTES {
            self.is_cut = true;
            return 0;
        }
        let bytes = span.as_str().len();
        self.bytes += bytes;
        self.spans.push(span);
        bytes
    }
}

fn holder((trace_id, first, last): (String, Timestamp, Timestamp)) -> Holder {
    Holder { trace_id, when: Window { from: first.into(), to: last.into() } }
}

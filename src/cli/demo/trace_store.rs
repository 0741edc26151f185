//! A stand-in for Tempo, which answers from a recording of two real agent runs.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use actix_web::web::{self, Data, Json, Path, Query, ServiceConfig};
use anyhow::Context;
use chrono::{DateTime, Utc};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

const START: &str = "startTimeUnixNano";
const END: &str = "endTimeUnixNano";

/// The part of TraceQL that racemark sends: comparisons, in groups of alternatives that are joined by `&&`.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"&&|([\w.]+) *(=~|=) *("(?:[^"\\]|\\.)*")"#).expect("the pattern is valid"));

pub struct TraceStore {
    /// The spans of each trace, by its id.
    traces: BTreeMap<String, Vec<Span>>,
    fetched: Mutex<Vec<String>>,
}

struct Span {
    resource: Value,
    scope: Value,
    fields: Value,
}

impl TraceStore {
    /// Loads OTLP JSON, and moves it in time so that it ends at `end`.
    pub fn replaying(recording: &str, end: DateTime<Utc>) -> anyhow::Result<Self> {
        let recording: Value = serde_json::from_str(recording)?;
        let mut spans = Vec::new();
        for batch in list(&recording["resourceSpans"]) {
            for scoped in list(&batch["scopeSpans"]) {
                let (resource, scope) = (&batch["resource"], &scoped["scope"]);
                let span =
                    |fields: &Value| Span { resource: resource.clone(), scope: scope.clone(), fields: fields.clone() };
                spans.extend(list(&scoped["spans"]).map(span));
            }
        }

        let recorded_end = spans.iter().map(|span| span.time(END)).max().context("the recording has no spans")?;
        let mut traces = BTreeMap::<_, Vec<_>>::new();
        for mut span in spans {
            for field in [START, END] {
                span.fields[field] = nanos(span.time(field) + (end - recorded_end)).into();
            }
            traces.entry(span.fields["traceId"].as_str().unwrap_or_default().to_owned()).or_default().push(span);
        }
        Ok(Self { traces, fetched: Mutex::default() })
    }

    /// The trace that ended last, which is the one that a monitor would blame.
    pub fn last_trace(&self) -> Option<&str> {
        let ended = |spans: &[Span]| spans.iter().map(|span| span.time(END)).max();
        self.traces.iter().max_by_key(|(_, spans)| ended(spans)).map(|(id, _)| id.as_str())
    }

    /// The ids of the traces that racemark has fetched, in order.
    pub fn fetched(&self) -> MutexGuard<'_, Vec<String>> {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn routes(app: &mut ServiceConfig) {
    app.route("/api/v2/traces/{id}", web::get().to(trace)).route("/api/search", web::get().to(search));
}

async fn trace(store: Data<TraceStore>, id: Path<String>) -> Json<Value> {
    let Some(spans) = store.traces.get(id.as_str()) else { return Json(json!({ "trace": {} })) };
    let mut fetched = store.fetched();
    if !fetched.contains(&id) {
        fetched.push(id.into_inner());
    }
    let batch = |span: &Span| json!({ "resource": span.resource, "scopeSpans": [{ "scope": span.scope, "spans": [span.fields] }] });
    Json(json!({ "trace": { "resourceSpans": spans.iter().map(batch).collect::<Value>() } }))
}

#[derive(Deserialize)]
struct Search {
    q: String,
    start: i64,
    end: i64,
    limit: usize,
}

async fn search(store: Data<TraceStore>, Query(search): Query<Search>) -> Json<Value> {
    let matches =
        |span: &Span| (search.start..=search.end).contains(&span.time(START).timestamp()) && span.fits(&search.q);
    let found = store.traces.iter().filter(|(_, spans)| spans.iter().any(matches)).filter_map(|(id, spans)| {
        let start = spans.iter().map(|span| span.time(START)).min()?;
        let duration = spans.iter().map(|span| span.time(END)).max()? - start;
        Some(json!({ "traceID": id, START: nanos(start), "durationMs": duration.num_milliseconds() }))
    });
    Json(json!({ "traces": found.take(search.limit).collect::<Value>(), "metrics": {} }))
}

impl Span {
    fn time(&self, field: &str) -> DateTime<Utc> {
        DateTime::from_timestamp_nanos(self.fields[field].as_str().and_then(|n| n.parse().ok()).unwrap_or_default())
    }

    fn fits(&self, query: &str) -> bool {
        let tokens: Vec<_> = TOKEN.captures_iter(query).collect();
        let mut groups = tokens.split(|token| &token[0] == "&&");
        groups.all(|group| group.iter().any(|test| self.passes(&test[1], &test[2], &test[3]) == Some(true)))
    }

    fn passes(&self, field: &str, operator: &str, quoted: &str) -> Option<bool> {
        let actual = match field.split_once('.') {
            Some(("span", key)) => attribute(&self.fields, key)?,
            Some(("resource", key)) => attribute(&self.resource, key)?,
            _ => self.fields[field].as_str()?,
        };
        let wanted: String = serde_json::from_str(quoted).ok()?;
        Some(if operator == "=" {
            actual == wanted
        } else {
            Regex::new(&format!("^(?:{wanted})$")).ok()?.is_match(actual)
        })
    }
}

fn attribute<'a>(owner: &'a Value, key: &str) -> Option<&'a str> {
    list(&owner["attributes"]).find(|attribute| attribute["key"] == key)?["value"]["stringValue"].as_str()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn nanos(time: DateTime<Utc>) -> String {
    time.timestamp_nanos_opt().unwrap_or_default().to_string()
}

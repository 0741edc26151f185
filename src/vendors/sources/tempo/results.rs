//! The reply to a search, and the spans in it as OTLP.

use chrono::{DateTime, TimeDelta};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::analysis::trace::search_keys::{self, ORIGIN};
use crate::vendors::sources::search::otel_trace_id;
use crate::vendors::sources::{Documents, Hit, Search, Window};

#[derive(Deserialize)]
pub(super) struct Results {
    pub traces: Option<Vec<ListedTrace>>,
    pub metrics: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedTrace {
    #[serde(rename = "traceID")]
    pub id: String,
    start_time_unix_nano: Option<String>,
    #[serde(default)]
    duration_ms: u32,
    /// `spanSet` beside it repeats the first.
    #[serde(default)]
    span_sets: Vec<SpanSet>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SpanSet {
    spans: Vec<ListedSpan>,
    matched: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListedSpan {
    #[serde(rename = "spanID")]
    id: String,
    name: String,
    start_time_unix_nano: String,
    /// Absent if it is zero.
    duration_nanos: Option<String>,
    /// Those of the span and of its resource, and its status and parent, all in one list.
    attributes: Vec<Attribute>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Attribute {
    key: String,
    #[serde(default)]
    value: Value,
}

impl ListedTrace {
    pub fn forget_spans(&mut self) {
        self.span_sets.clear();
    }

    pub fn lacks_session(&self) -> bool {
        self.has_all_tool_calls() && self.session().is_none()
    }

    /// With its user, without whom several who share a session id would pass for one agent.
    pub fn take_session_from(&mut self, other: &Self) {
        let user = other.spans().find_map(|span| span.first_of(search_keys::users()));
        if let Some(first) = self.span_sets.iter_mut().find_map(|set| set.spans.first_mut()) {
            first.attributes.extend(other.session().into_iter().chain(user).cloned());
        }
    }

    pub fn into_hit(self, search: &Search) -> Option<Hit<Documents>> {
        let (trace_id, when) = (otel_trace_id(&self.id)?, self.when().unwrap_or(search.window));
        let extent = search.target.extent().filter(|_| self.has_all_tool_calls());
        let excerpt = extent.and_then(|extent| Some(Documents::of(self.into_otlp(&trace_id)?, extent)));
        Some(Hit { trace_id, when, project: None, excerpt })
    }

    fn spans(&self) -> impl Iterator<Item = &ListedSpan> {
        self.span_sets.iter().flat_map(|set| &set.spans)
    }

    fn session(&self) -> Option<&Attribute> {
        self.spans().find_map(|span| span.first_of(search_keys::sessions()))
    }

    /// Tempo lists only so many spans, and leaves out an attribute whose value is a map.
    fn has_all_tool_calls(&self) -> bool {
        self.spans().next().is_some()
            && self.span_sets.iter().all(|set| set.matched <= set.spans.len())
            && self.spans().all(|span| span.first_of(search_keys::arguments()).is_some())
    }

    /// The whole trace's time.
    fn when(&self) -> Option<Window> {
        let from = DateTime::from_timestamp_nanos(self.start_time_unix_nano.as_ref()?.parse().ok()?);
        Some(Window { from, to: from + TimeDelta::milliseconds(i64::from(self.duration_ms) + 1) })
    }

    fn into_otlp(self, trace_id: &str) -> Option<Vec<u8>> {
        let spans = self.span_sets.into_iter().flat_map(|set| set.spans);
        let batches: Vec<Value> = spans.map(|span| span.into_batch(trace_id)).collect::<Option<_>>()?;
        serde_json::to_vec(&Value::from_iter([("resourceSpans", batches)])).ok()
    }
}

impl ListedSpan {
    fn first_of(&self, mut keys: impl Iterator<Item = &'static str>) -> Option<&Attribute> {
        keys.find_map(|key| self.attributes.iter().find(|attribute| attribute.key == key))
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        let place = self.attributes.iter().position(|attribute| attribute.key == key)?;
        self.attributes.swap_remove(place).value.get_mut("stringValue").map(Value::take)
    }

    fn into_batch(mut self, trace_id: &str) -> Option<Value> {
        let duration: u64 = self.duration_nanos.as_deref().unwrap_or("0").parse().ok()?;
        let end = self.start_time_unix_nano.parse::<u64>().ok()?.checked_add(duration)?;
        let [parent, code, message] = ["span:parentID", "status", "statusMessage"].map(|key| self.take(key));
        let (of_resource, own): (Vec<_>, Vec<_>) =
            self.attributes.into_iter().partition(|it| ORIGIN.contains(&&*it.key));
        Some(json!({
            "resource": {"attributes": of_resource},
            "scopeSpans": [{"spans": [{
                "traceId": trace_id,
                "spanId": self.id,
                "parentSpanId": parent,
                "name": self.name,
                "startTimeUnixNano": self.start_time_unix_nano,
                "endTimeUnixNano": end.to_string(),
                "status": {"code": code, "message": message},
                "attributes": own,
            }]}],
        }))
    }
}

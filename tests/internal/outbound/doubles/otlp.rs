//! Spans as an agent exported them, for the doubles that take OTLP.

use serde_json::{Map, Value};

use super::recorded::Story;
use super::{items, text};

/// A span in OTLP/JSON, with its resource.
pub(crate) struct Span {
    pub(super) resource: Value,
    pub(super) json: Value,
}

pub(super) fn spans_of(story: Story) -> Vec<Span> {
    spans_in(&serde_json::from_str(story.json).expect("the story is JSON"))
}

pub(super) fn spans_in(document: &Value) -> Vec<Span> {
    let of_batch = |batch: &Value| -> Vec<Span> {
        let spans = items(&batch["scopeSpans"]).flat_map(|scope| items(&scope["spans"]));
        spans.map(|span| Span { resource: batch["resource"].clone(), json: span.clone() }).collect()
    };
    items(&document["resourceSpans"]).flat_map(of_batch).collect()
}

impl Span {
    pub(crate) fn trace_id(&self) -> &str {
        text(&self.json["traceId"])
    }

    pub(crate) fn is_root(&self) -> bool {
        text(&self.json["parentSpanId"]).is_empty()
    }

    pub(super) fn start(&self) -> i64 {
        text(&self.json["startTimeUnixNano"]).parse().expect("times are strings of digits")
    }

    pub(super) fn end(&self) -> i64 {
        text(&self.json["endTimeUnixNano"]).parse().expect("times are strings of digits")
    }

    /// By its name in TraceQL.
    pub(super) fn field(&self, name: &str) -> Option<&str> {
        let (holder, key) = match name.split_once('.') {
            Some(("span", key)) => (&self.json, key),
            Some(("resource", key)) => (&self.resource, key),
            _ => return self.json[name].as_str(),
        };
        items(&holder["attributes"]).find(|attribute| attribute["key"] == key)?["value"]["stringValue"].as_str()
    }

    /// Those that are strings.
    pub(super) fn attributes(&self) -> Map<String, Value> {
        let entry = |pair: &Value| Some((text(&pair["key"]).into(), pair["value"].get("stringValue")?.clone()));
        items(&self.json["attributes"]).filter_map(entry).collect()
    }
}

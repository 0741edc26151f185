//! Spans as an agent exported them, for the doubles that take OTLP.

use serde_json::{Map, Value};

use super::recorded::{SERVICE, Story};
use super::{items, text};

/// A span in OTLP/JSON, with its resource.
pub(crate) struct Span {
    pub(super) resource: Value,
    pub(super) json: Value,
    times: [i64; 2],
}

pub(super) fn spans_of(story: Story) -> Vec<Span> {
    spans_in(&serde_json::from_str(story.json).expect("the story is JSON"))
}

pub(crate) fn spans_in(document: &Value) -> Vec<Span> {
    let of_batch = |batch: &Value| -> Vec<Span> {
        let spans = items(&batch["scopeSpans"]).flat_map(|scope| items(&scope["spans"]));
        spans.map(|span| Span::new(batch["resource"].clone(), span.clone())).collect()
    };
    items(&document["resourceSpans"]).flat_map(of_batch).collect()
}

impl Span {
    fn new(resource: Value, json: Value) -> Self {
        let nanos = |key| text(&json[key]).parse().expect("times are strings of digits");
        Self { times: ["startTimeUnixNano", "endTimeUnixNano"].map(nanos), resource, json }
    }

    pub(crate) fn trace_id(&self) -> &str {
        text(&self.json["traceId"])
    }

    pub(crate) fn is_root(&self) -> bool {
        text(&self.json["parentSpanId"]).is_empty()
    }

    pub(super) fn start(&self) -> i64 {
        self.times[0]
    }

    pub(crate) fn end(&self) -> i64 {
        self.times[1]
    }

    pub(crate) fn service(&self) -> &str {
        self.field("resource.service.name").unwrap_or(SERVICE)
    }

    /// The text of its error, if it failed.
    pub(super) fn error(&self) -> Option<&str> {
        (self.json["status"]["code"] == 2).then(|| text(&self.json["status"]["message"]))
    }

    /// An attribute that holds JSON, or else its text.
    pub(super) fn parsed(&self, name: &str) -> Value {
        self.field(name).map_or(Value::Null, |text| serde_json::from_str(text).unwrap_or_else(|_| text.into()))
    }

    /// OpenInference's kind of span, in the words of LangSmith and Datadog.
    pub(super) fn kind(&self, otherwise: &'static str) -> &'static str {
        match self.field("span.openinference.span.kind") {
            Some("TOOL") => "tool",
            Some("LLM") => "llm",
            _ => otherwise,
        }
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

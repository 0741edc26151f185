//! OTLP as JSON: a collector's files, and Tempo's responses with their base64 ids and named enums.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::attributes::{KeyValue, from_pairs};
use super::format::{Format, Read};
use super::ids;
use super::record::Record;
use crate::trace::conventions::Collector;
use crate::trace::span::RawSpan;
use crate::trace::{Origin, Time, json};

const ROOTS: [&str; 3] = ["resourceSpans", "batches", "resource_spans"];

pub(super) const FORMAT: Format = Format { recognises: |record| record.has(ROOTS), read: Read::Each(read) };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans<'a> {
    #[serde(borrow)]
    resource: Option<Resource<'a>>,
    #[serde(borrow, alias = "instrumentationLibrarySpans", alias = "scope_spans")]
    scope_spans: Option<Vec<ScopeSpans<'a>>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Deserialize)]
struct ScopeSpans<'a> {
    /// Undecoded, so that one bad span does not fail the rest.
    #[serde(borrow)]
    spans: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Span<'a> {
    #[serde(borrow, alias = "trace_id")]
    trace_id: &'a RawValue,
    #[serde(borrow, alias = "span_id")]
    span_id: &'a RawValue,
    #[serde(borrow, alias = "parent_span_id")]
    parent_span_id: Option<&'a RawValue>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow, alias = "start_time_unix_nano")]
    start_time_unix_nano: Option<&'a RawValue>,
    #[serde(borrow, alias = "end_time_unix_nano")]
    end_time_unix_nano: Option<&'a RawValue>,
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
    #[serde(borrow)]
    events: Option<Vec<Event<'a>>>,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    attributes: Option<Vec<KeyValue<'a>>>,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    code: Value,
    message: Option<String>,
}

fn read(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let Some(resources) = record.raw(ROOTS) else { return Ok(()) };
    let resources: Vec<ResourceSpans> =
        serde_json::from_str(resources.get()).map_err(|error| format!("not valid OTLP ({})", json::cause(&error)))?;
    for ResourceSpans { resource, scope_spans } in resources {
        let origin = Arc::new(from_pairs(resource.and_then(|resource| resource.attributes)).origin());
        for span in scope_spans.into_iter().flatten().flat_map(|scope| scope.spans).flatten() {
            read_span(span, &origin, collector);
        }
    }
    Ok(())
}

fn read_span(text: &RawValue, origin: &Arc<Origin>, collector: &mut Collector) {
    let span = serde_json::from_str::<Span>(text.get()).map_err(|error| json::cause(&error));
    match span.and_then(|span| span.into_raw(origin).ok_or_else(|| "an id is empty".to_owned())) {
        Ok(span) => collector.add(span),
        Err(reason) => match Record::parse(text).and_then(|span| ids::span(span.raw(["spanId", "span_id"])?)) {
            Some(id) => collector.skip(format!("span {id}: {reason}")),
            None => collector.skip_at(text.get(), format!("a span with no id: {reason}")),
        },
    }
}

impl<'a> Span<'a> {
    fn into_raw(self, origin: &Arc<Origin>) -> Option<RawSpan<'a>> {
        let time = |raw: Option<&RawValue>| Time::from_unix_nanos(&json::text(raw?)?);
        let failure = self.status.filter(|status| is_error(&status.code));
        let mut span = RawSpan {
            trace_id: ids::trace(self.trace_id)?,
            id: ids::span(self.span_id)?,
            parent: self.parent_span_id.and_then(ids::parent),
            name: self.name,
            start: time(self.start_time_unix_nano),
            end: time(self.end_time_unix_nano),
            error: failure.map(|status| status.message.unwrap_or_default()),
            origin: Arc::clone(origin),
            attributes: from_pairs(self.attributes),
        };
        for event in self.events.into_iter().flatten() {
            span.add_event(&event.name, from_pairs(event.attributes));
        }
        Some(span)
    }
}

/// Whether a status code says that the span failed: 2, `ERROR`, `STATUS_CODE_ERROR` or `StatusCode.ERROR`.
pub(super) fn is_error(code: &Value) -> bool {
    code == 2 || code.as_str().is_some_and(|code| code == "2" || code.to_ascii_uppercase().ends_with("ERROR"))
}

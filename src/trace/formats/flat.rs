//! OpenTelemetry spans, one object each: Phoenix's API and data frames, the SDKs' console exporters, Zipkin, and
//! whatever else someone made by serialising a span.

use std::sync::Arc;

use serde_json::Value;

use super::format::{Format, Read};
use super::record::Record;
use super::{attributes, ids, otlp};
use crate::trace::conventions::{Collector, keys};
use crate::trace::span::{Attributes, RawSpan};
use crate::trace::{Origin, Time};

const CONTEXT: [&str; 4] = ["context", "spanContext", "_spanContext", "span_context"];
const TRACE_ID: [&str; 4] = ["trace_id", "traceId", "traceID", "context.trace_id"];
const SPAN_ID: [&str; 5] = ["span_id", "spanId", "spanID", "context.span_id", "id"];
const PARENT_ID: [&str; 4] = ["parent_span_id", "parentSpanId", "parent_id", "parentId"];
const START: [&str; 6] =
    ["start_time", "startTime", "start_time_unix_nano", "startTimeUnixNano", "start_timestamp", "timestamp"];
const END: [&str; 5] = ["end_time", "endTime", "end_time_unix_nano", "endTimeUnixNano", "end_timestamp"];
const NAME: [&str; 2] = ["name", "span_name"];

pub(super) const FORMAT: Format = Format {
    recognises: |record| record.has(NAME) && record.has(START) && (record.has(CONTEXT) || record.has(TRACE_ID)),
    read: Read::Each(read),
};

fn read(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let context = record.record(CONTEXT).filter(|context| context.has(TRACE_ID));
    let context = context.as_ref().unwrap_or(record);
    let parent = record.record(["parent", "parentSpanContext"]).and_then(|parent| parent.raw(SPAN_ID));
    let attributes = own_attributes(record);
    let start = record.time(START)?;
    let mut span = RawSpan {
        trace_id: context.raw(TRACE_ID).and_then(ids::trace).ok_or("the span has no trace id")?,
        id: context.raw(SPAN_ID).and_then(ids::span).ok_or("the span has no id")?,
        parent: record.raw(PARENT_ID).or(parent).and_then(ids::parent),
        name: record.text(NAME).unwrap_or_default(),
        start,
        end: record.time(END)?.or_else(|| end_by_duration(record, start?)),
        error: error(record, &attributes),
        origin: Arc::new(origin(record)),
        attributes,
    };
    for event in record.records(["events", "span_events"]) {
        span.add_event(
            &event.text(["name", "event_name"]).unwrap_or_default(),
            attributes::read(event.raw("attributes")),
        );
    }
    collector.add(span);
    Ok(())
}

fn own_attributes<'a>(record: &Record<'a>) -> Attributes<'a> {
    let mut own = attributes::read(record.raw(["attributes", "span_attributes", "tags"]));
    // A data frame has a column for each attribute.
    for (column, value) in &record.fields {
        if let Some(key) = column.strip_prefix("attributes.") {
            attributes::flatten(key.to_owned().into(), *value, &mut own);
        }
    }
    own.set_raw(keys::OPENINFERENCE_KIND, record.raw("span_kind"));
    own
}

/// Zipkin and JavaScript's console exporter give a duration in microseconds, and no end.
fn end_by_duration(record: &Record, start: Time) -> Option<Time> {
    let units = [("duration", 1e3), ("duration_ms", 1e6), ("duration_ns", 1.0)];
    units.into_iter().find_map(|(key, nanos)| Some(start.plus((record.number(key)? * nanos) as i64)))
}

fn error(record: &Record, attributes: &Attributes) -> Option<String> {
    let status = record.record("status");
    let (code, message) = match &status {
        Some(status) => (status.raw(["status_code", "code"]), status.text(["description", "message"])),
        None => (record.raw(["status_code", "status"]), record.text("status_message")),
    };
    let zipkin = || attributes.get("error").filter(|_| record.has("localEndpoint")).map(|error| error.value());
    match zipkin() {
        Some(Value::String(text)) => Some(text),
        _ => code.is_some_and(otlp::is_error).then(|| message.unwrap_or_default().into_owned()),
    }
}

fn origin(record: &Record) -> Origin {
    let nested = record.record("resource").and_then(|resource| resource.raw(["attributes", "_attributes"]));
    let origin = attributes::read(nested.or(record.raw(["resource", "resource_attributes"]))).origin();
    let service = || record.name("service_name").or_else(|| record.record("localEndpoint")?.name("serviceName"));
    Origin { service: origin.service.or_else(service), ..origin }
}

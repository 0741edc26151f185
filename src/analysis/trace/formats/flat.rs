//! OpenTelemetry spans, one object each: Phoenix's API and data frames, the SDKs' console exporters, Zipkin, and
//! whatever else someone made by serialising a span.

use std::sync::Arc;

use serde_json::Value;

use super::fields::{Field, Fields};
use super::format::{Format, Read};
use super::record::Record;
use super::timing::{self, Timing};
use super::{attributes, ids, otlp};
use crate::analysis::trace::conventions::{Collector, keys};
use crate::analysis::trace::span::{Attributes, RawSpan};
use crate::analysis::trace::time::Unit;
use crate::analysis::trace::{Name, Origin};

pub(super) const FORMAT: Format = Format { recognises: is_span, read: Read::Each(read) };

fn is_span(record: &Record) -> bool {
    let fields = Fields::of(record);
    let has_time = fields.has(Field::Start) || fields.has(Field::Time);
    let has_trace = fields.has(Field::SpanContext) || fields.has(Field::TraceId);
    // A logger has a name too, and may note the trace.
    let is_log_line = fields.has(Field::Message) && !fields.has(Field::Attributes) && !fields.has(Field::Start);
    fields.has(Field::Name) && has_time && has_trace && !is_log_line
}

pub(super) fn read(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let fields = Fields::of(record);
    let context = fields.raw(Field::SpanContext).and_then(Record::parse).unwrap_or_default();
    let context = Fields::of(&context);
    let context = if context.has(Field::TraceId) { &context } else { &fields };
    let trace_id = context.raw(Field::TraceId).and_then(ids::trace).ok_or("the span has no trace id")?;
    let id = context.raw(Field::SpanId).or(context.raw(Field::Id)).and_then(ids::span).ok_or("the span has no id")?;
    let Timing { start, end } = timing::read(&fields, duration_unit(record, &fields), collector)?;
    if !fields.has(Field::End) && !fields.has(Field::Duration) {
        fields.report_lookalikes([Field::End].into_iter(), collector);
    }
    let attributes = own_attributes(record, &fields);
    let mut span = RawSpan {
        trace_id,
        id,
        parent: parent(record, &fields),
        name: fields.text(Field::Name).unwrap_or_default(),
        start,
        end,
        error: error(record, &fields, &attributes),
        origin: Arc::new(origin(record, &fields)),
        attributes,
    };
    let scope = record.record(["instrumentationScope", "instrumentation_scope", "scope"]);
    span.set_scope(scope.and_then(|scope| scope.text("name")).or_else(|| record.text("ScopeName")).as_deref());
    for event in record.records(["events", "span_events"]) {
        span.add_event(
            &event.text(["name", "event_name"]).unwrap_or_default(),
            attributes::read(event.raw("attributes")),
        );
    }
    collector.add(span);
    Ok(())
}

/// An id, or the parent's context.
fn parent(record: &Record, fields: &Fields) -> Option<Name> {
    let parent = fields.raw(Field::ParentSpanId).or(fields.raw(Field::Parent)).or(record.raw("parentSpanContext"))?;
    let Some(context) = Record::parse(parent) else { return ids::parent(parent) };
    let context = Fields::of(&context);
    ids::parent(context.raw(Field::SpanId).or(context.raw(Field::Id))?)
}

fn own_attributes<'a>(record: &Record<'a>, fields: &Fields<'_, 'a>) -> Attributes<'a> {
    let mut own = attributes::read(fields.raw(Field::Attributes));
    // A data frame has a column for each attribute.
    for (column, value) in &record.fields {
        if let Some(key) = column.strip_prefix("attributes.") {
            attributes::flatten(key.to_owned().into(), *value, &mut own);
        }
    }
    own.set_raw(keys::OPENINFERENCE_KIND, record.raw("span_kind"));
    own
}

/// Zipkin and JavaScript's console exporter count both a start and a duration in microseconds. The collector's table in
/// ClickHouse counts a duration in nanoseconds.
fn duration_unit(record: &Record, fields: &Fields) -> Option<Unit> {
    if record.has("Duration") && record.has("SpanName") {
        return Some(Unit::Nanos);
    }
    let start = fields.text(Field::Start).or_else(|| fields.text(Field::Time))?;
    Some(Unit::of_epoch(start.parse().ok()?)).filter(|unit| matches!(unit, Unit::Micros | Unit::Nanos))
}

fn error(record: &Record, fields: &Fields, attributes: &Attributes) -> Option<String> {
    let status = fields.raw(Field::Status);
    let (code, message) = match status.and_then(Record::parse) {
        Some(status) => (status.raw(["status_code", "code"]), status.text(["description", "message"])),
        None => (status, fields.text(Field::StatusMessage)),
    };
    let zipkin = || attributes.get("error").filter(|_| record.has("localEndpoint")).map(|error| error.value());
    match zipkin() {
        Some(Value::String(text)) => Some(text),
        _ => code.is_some_and(otlp::is_error).then(|| message.unwrap_or_default().into_owned()),
    }
}

fn origin(record: &Record, fields: &Fields) -> Origin {
    let resource = fields.raw(Field::Resource);
    let nested = resource.and_then(Record::parse).and_then(|resource| resource.raw(["attributes", "_attributes"]));
    let origin = attributes::read(nested.or(resource)).origin();
    let service =
        || fields.text(Field::Service).map(Name::from).or_else(|| record.record("localEndpoint")?.name("serviceName"));
    Origin { service: origin.service.or_else(service), ..origin }
}

//! A trace as Jaeger's UI shows and downloads it. Its version 3 API answers in OTLP.

use std::sync::Arc;

use foldhash::HashMap;

use super::format::{Format, Read, read_each};
use super::ids;
use super::record::Record;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::{Attribute, Attributes, RawSpan};
use crate::analysis::trace::{Origin, Time};

const NANOS_PER_MICRO: f64 = 1e3;

pub(super) const FORMAT: Format =
    Format { recognises: |record| record.has("spans") && record.has(["processes", "traceID"]), read: Read::Each(read) };

fn read(trace: &Record, collector: &mut Collector) -> Result<(), String> {
    let processes = trace.record("processes").unwrap_or_default().fields.into_iter();
    let origins: HashMap<_, _> =
        processes.filter_map(|(id, process)| Some((id, origin(&Record::parse(process)?)))).collect();
    read_each(trace.records("spans"), collector, |span, collector| {
        let shared = span.text("processID").and_then(|id| origins.get(&id).cloned());
        let origin = shared.or_else(|| span.record("process").map(|process| origin(&process)));
        collector.add(raw(span, origin.unwrap_or_default())?);
        Ok(())
    });
    Ok(())
}

fn raw<'a>(span: &Record<'a>, origin: Arc<Origin>) -> Result<RawSpan<'a>, String> {
    let attributes = tags(span, "tags");
    let failed = attributes.get("error").map(Attribute::value).is_some_and(|flag| flag == true || flag == "true")
        || attributes.text("otel.status_code").is_some_and(|code| code == "ERROR");
    let parent =
        span.records("references").min_by_key(|reference| reference.text("refType").as_deref() != Some("CHILD_OF"));
    let micros = span.text("startTime").and_then(|micros| micros.parse::<i64>().ok());
    let start = micros.and_then(|micros| micros.checked_mul(1000)).filter(|nanos| *nanos > 0).map(Time);
    let mut raw = RawSpan {
        trace_id: span.raw("traceID").and_then(ids::trace).ok_or("\"traceID\" is missing")?,
        id: span.raw("spanID").and_then(ids::span).ok_or("\"spanID\" is missing")?,
        parent: parent.and_then(|parent| parent.raw("spanID")).or(span.raw("parentSpanID")).and_then(ids::parent),
        name: span.text("operationName").unwrap_or_default(),
        start,
        end: start.map(|start| start.plus((span.number("duration").unwrap_or(0.0) * NANOS_PER_MICRO) as i64)),
        error: failed.then(|| attributes.text("otel.status_description").unwrap_or_default().into_owned()),
        origin,
        attributes,
    };
    for log in span.records("logs") {
        let fields = tags(&log, "fields");
        raw.add_event(&fields.name(&["event"]).unwrap_or_default(), fields);
    }
    Ok(raw)
}

fn origin(process: &Record) -> Arc<Origin> {
    Arc::new(Origin { service: process.name("serviceName"), ..tags(process, "tags").origin() })
}

fn tags<'a>(record: &Record<'a>, key: &str) -> Attributes<'a> {
    Attributes(
        record
            .records(key)
            .filter_map(|tag| Some((tag.text("key")?, Attribute::Undecoded(tag.raw("value")?))))
            .collect(),
    )
}

//! Datadog APM's spans: from its search, from its trace by id, and as a tracer sends them.

use std::borrow::Cow;
use std::sync::Arc;

use super::attributes;
use super::format::{Format, Read};
use super::record::Record;
use crate::analysis::trace::conventions::{Collector, keys};
use crate::analysis::trace::span::{Attributes, RawSpan};
use crate::analysis::trace::{Name, Origin, Time};

const SPAN_ID: [&str; 2] = ["span_id", "spanID"];

pub(super) const FOUND: Format = Format {
    recognises: |record| {
        record.record("attributes").is_some_and(|span| span.has("span_id") && span.has("start_timestamp"))
    },
    read: Read::Each(read_found),
};

pub(super) const TRACED: Format = Format {
    recognises: |record| record.has(SPAN_ID) && record.has(["start", "startTime"]) && record.has(["service", "meta"]),
    read: Read::Each(read_traced),
};

fn read_found(event: &Record, collector: &mut Collector) -> Result<(), String> {
    let span = event.record("attributes").unwrap_or_default();
    let mut own = attributes::read(span.raw("custom"));
    own.0.extend(attributes::read(span.raw("attributes")).0);
    if let Some(error) = span.raw("error") {
        attributes::flatten("error".into(), error, &mut own);
    }
    // The timestamps are whole milliseconds, and the duration is exact.
    let start = span.time("start_timestamp")?;
    let duration = own.text("duration").and_then(|nanos| nanos.parse().ok());
    let end = after(start, duration).or(span.time("end_timestamp")?);
    add(&span, own, (start, end), collector)
}

fn read_traced(span: &Record, collector: &mut Collector) -> Result<(), String> {
    let mut own = attributes::read(span.raw("meta"));
    own.0.extend(attributes::read(span.raw("metrics")).0);
    // Newer tracers carry LLM Observability's record of the span along.
    if let Some(observed) = span.record("meta_struct").and_then(|carried| carried.record("_llmobs")) {
        let content = observed.record("meta").unwrap_or_default();
        let kind = content.record("span").and_then(|span| span.text("kind"));
        own.set(keys::OPERATION, kind.and_then(|kind| keys::operation(&kind)));
        own.set_raw(keys::SESSION, observed.raw("session_id"));
        own.set_raw(keys::ARGS, content.record("input").and_then(|input| input.raw("value")));
        own.set_raw(keys::RESULT, content.record("output").and_then(|output| output.raw("value")));
        own.set_raw(keys::OUTPUT, content.record("output").and_then(|output| output.raw("messages")));
    }
    let start = span.time(["start", "startTime"])?;
    add(span, own, (start, span.time("endTime")?.or(after(start, span.number("duration")))), collector)
}

fn after(start: Option<Time>, nanos: Option<f64>) -> Option<Time> {
    Some(start?.plus(nanos? as i64))
}

fn add<'a>(
    span: &Record<'a>,
    mut attributes: Attributes<'a>,
    (start, end): (Option<Time>, Option<Time>),
    collector: &mut Collector,
) -> Result<(), String> {
    let operation = attributes.text("_dd.llmobs.span_kind").and_then(|kind| keys::operation(&kind));
    attributes.set(keys::OPERATION, operation);
    let message = attributes.name(&["error.message", "error.msg", "error.type"]);
    let failed = message.is_some()
        || span.text("error").is_some_and(|flag| flag != "0")
        || span.text("status").is_some_and(|status| status == "error");
    let tagged = attributes.origin();
    collector.add(RawSpan {
        trace_id: span.required(["trace_id", "traceIDFull", "traceID"])?,
        id: span.required(SPAN_ID)?,
        parent: span.name(["parent_id", "parentID"]).filter(|id| &**id != "0"),
        name: name(span),
        start,
        end,
        error: failed.then(|| message.as_deref().unwrap_or_default().to_owned()),
        origin: Arc::new(Origin {
            project_id: None,
            service: span.name("service"),
            host: attributes.name(&["container_id"]).or(tagged.host).or_else(|| span.name("host")),
            version: span.name("version").or_else(|| attributes.name(&["version"])).or(tagged.version),
            cwd: tagged.cwd,
            environment: span.name("env").or_else(|| attributes.name(&["env"])).or(tagged.environment),
        }),
        attributes,
    });
    Ok(())
}

/// The resource is what OpenTelemetry calls the name. Some integrations append the tool to it in the operation's name.
fn name<'a>(span: &Record<'a>) -> Cow<'a, str> {
    let (resource, operation) = (span.text(["resource", "resource_name"]), span.name(["name", "operation_name"]));
    let tool = || operation.as_deref()?.strip_prefix(resource.as_deref()?)?.strip_prefix('.').map(Name::from);
    match (tool(), resource) {
        (None, Some(resource)) => resource,
        (tool, _) => tool.or(operation).as_deref().unwrap_or_default().to_owned().into(),
    }
}

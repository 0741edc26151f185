//! The plain format, one call a line, for users who have logs but no tracing; and outside changes.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::format::{Format, Read};
use super::record::Record;
use crate::trace::conventions::Collector;
use crate::trace::json::LazyJson;
use crate::trace::span::{Execution, Logged, Role, Span, plan};
use crate::trace::{Change, History, Name, Origin, Payload, Time, ToolCall};

pub(super) const CALL: Format = Format { recognises: |record| record.has("tool"), read: Read::Each(read_call) };
pub(super) const CHANGE: Format = Format { recognises: |record| record.has("resource"), read: Read::Each(read_change) };

fn read_call(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let (start, end) = (record.time("start")?, record.time("end")?);
    if start.zip(end).is_some_and(|(start, end)| end < start) {
        return Err("\"end\" is before \"start\"".to_owned());
    }
    // A log that has no times may write null for both.
    let never_ended = end.is_none() && record.has("end") && (start.is_some() || !record.has("start"));
    let error = match record.value("error")? {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(String::new()),
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        structured => Some(structured.to_string()),
    };
    let cut = record.value("cut")?;
    let payload = |key: &str, parse: fn(Value) -> Payload| {
        let mut payload = parse(record.value(key)?);
        payload.cut |= cut.as_array().is_some_and(|cut| cut.iter().any(|part| part == key));
        Ok::<_, String>(payload)
    };
    let id = record.name("id");
    let execution = Execution {
        tool: collector.shared(&record.required("tool")?),
        call_id: id.clone(),
        plan: record.text("plan").and_then(|words| plan([words])),
        args: payload("args", Payload::arguments)?,
        result: payload("result", Payload::new)?,
        error,
        never_ended,
        attributes: record.record("attributes").map(|attributes| LazyJson::new(attributes.source)),
        logged: Some(Logged { turn: record.name("turn"), span_id: record.name("span_id"), ..Logged::default() }),
    };
    let mut shared = |key| record.text(key).map(|name| collector.shared(&name));
    let (session, agent) = (shared("session"), shared("agent"));
    let origin = Origin {
        project_id: None,
        service: shared("service"),
        host: shared("host"),
        cwd: shared("cwd"),
        environment: shared("environment"),
    };
    let trace_id = shared("trace_id").or_else(|| session.clone()).unwrap_or_else(|| collector.shared(History::UNNAMED));
    let origin = collector.shared_origin(origin);
    collector.recording.spans.push(Span {
        trace_id,
        id,
        parent: record.name("parent"),
        start: start.or(end),
        end: if never_ended { None } else { end.or(start) },
        session,
        agent,
        origin,
        role: Role::Tool(Box::new(execution)),
    });
    Ok(())
}

fn read_change(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let time = record.time("time")?.ok_or("\"time\" is missing")?;
    let actor = record.name("actor").unwrap_or_else(|| "someone".into());
    let value = record.has("value").then(|| record.value("value")).transpose()?;
    let change = Change { resource: record.required("resource")?.to_string(), value };
    let execution = Execution {
        tool: "(outside change)".into(),
        args: Payload::new(serde_json::json!({"resource": change.resource, "value": change.value})),
        logged: Some(Logged { change: Some(Box::new(change)), ..Logged::default() }),
        ..Execution::default()
    };
    collector.recording.spans.push(Span {
        trace_id: format!("{}{actor}", History::OUTSIDE).into(),
        id: record.name("id"),
        parent: None,
        start: Some(time),
        end: Some(time),
        session: None,
        agent: Some(actor),
        origin: Arc::new(Origin { environment: record.name("environment"), ..Origin::default() }),
        role: Role::Tool(Box::new(execution)),
    });
    Ok(())
}

/// A call in the plain format, for writing.
#[derive(Debug, Serialize)]
pub(crate) struct PlainCall<'a> {
    id: &'a str,
    trace_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    span_id: &'a Option<Name>,
    session: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: &'a Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: &'a Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: &'a Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: &'a Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    environment: &'a Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: &'a Option<Name>,
    turn: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: &'a Option<Name>,
    tool: &'a str,
    args: Value,
    result: Value,
    /// `true` if the call raised with no text.
    error: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cut: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start: Option<String>,
    /// Left out if unknown, and null if the call never ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Option<String>>,
}

impl<'a> From<&'a ToolCall> for PlainCall<'a> {
    fn from(call: &'a ToolCall) -> Self {
        let parts = [("args", &call.args), ("result", &call.result)];
        Self {
            id: &call.id,
            trace_id: &call.trace_id,
            span_id: &call.span_id,
            session: &call.session,
            agent: &call.agent,
            service: &call.origin.service,
            host: &call.origin.host,
            cwd: &call.origin.cwd,
            environment: &call.origin.environment,
            parent: &call.parent,
            turn: format!("turn-{}", call.turn() + 1),
            plan: &call.plan,
            tool: &call.tool,
            args: call.args.as_recorded(),
            result: call.result.as_recorded(),
            error: call
                .error
                .as_deref()
                .map_or(Value::Null, |text| if text.is_empty() { true.into() } else { text.into() }),
            cut: parts.into_iter().filter(|(_, payload)| payload.cut).map(|(part, _)| part).collect(),
            start: call.start.map(Time::to_rfc3339),
            end: (call.end.is_some() || call.never_ended).then(|| call.end.map(Time::to_rfc3339)),
        }
    }
}

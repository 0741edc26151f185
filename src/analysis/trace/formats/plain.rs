//! The plain format, one call a line, for users who have logs but no tracing; and outside changes.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::fields::{Field, Fields};
use super::format::{Format, Read};
use super::record::Record;
use super::session::{self, Caller};
use super::status;
use super::timing::{self, Timing};
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::{Execution, Logged, Phase, Role, Span, plan};
use crate::analysis::trace::wrappers::{by_name, out_of_python_call, out_of_request};
use crate::analysis::trace::{Change, History, Name, Origin, ParsedPayload, Payload, Time, ToolCall, json};

/// The tool of the call that stands for a change.
const CHANGE_TOOL: &str = "(outside change)";

pub(super) const CALL: Format = Format { recognises: is_call, read: Read::Each(read_call) };
/// What is a call only if it is nothing else.
pub(super) const LOOSE_CALL: Format = Format { recognises: may_be_call, read: Read::Each(read_call) };
pub(super) const CHANGE: Format =
    Format { recognises: |record| Fields::of(record).text(Field::Resource).is_some(), read: Read::Each(read_change) };

fn is_call(record: &Record) -> bool {
    if record.has("tool") {
        return true;
    }
    if record.has(["role", "run_type"]) {
        return false;
    }
    let fields = Fields::of(record);
    fields.text(Field::Tool).is_some() && fields.has_arguments() && !is_log_line(&fields)
}

fn may_be_call(record: &Record) -> bool {
    let fields = Fields::of(record);
    let has_name = fields.text(Field::Name).is_some() && fields.has_arguments() && !fields.has(Field::Message);
    let has_nested_call = || nested_call(&fields).is_some_and(|call| !call.has("description"));
    has_name || fields.text(Field::Tool).is_some() && !is_log_line(&fields) || has_nested_call()
}

/// As in `"function": {"name": "get_stock", "arguments": "{}"}`. With a description, it is the tool's definition.
fn nested_call<'a>(fields: &Fields<'_, 'a>) -> Option<Record<'a>> {
    fields.raw(Field::Tool).and_then(Record::parse).filter(|call| Fields::of(call).text(Field::Name).is_some())
}

/// Loggers have a `function` of their own, which is the one that wrote the line.
fn is_log_line(fields: &Fields) -> bool {
    let names_a_function = |name: &str| name.starts_with(['f', 'F']);
    fields.has(Field::Message) && fields.entry(Field::Tool).is_some_and(|tool| names_a_function(tool.name))
}

fn read_call(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let fields = Fields::of(record);
    let Some(mut call) = nested_call(&fields) else { return read_flat_call(&fields, collector) };
    let tool = Fields::of(&call).raw(Field::Name).map(|name| ("tool".into(), name));
    // Of two fields with one name the first is read.
    call.fields.splice(..0, tool.into_iter().chain(record.fields.iter().cloned()));
    read_flat_call(&Fields::of(&call), collector)
}

fn read_flat_call(fields: &Fields, collector: &mut Collector) -> Result<(), String> {
    let tool = fields.text(Field::Tool).or_else(|| fields.text(Field::Name).filter(|_| !fields.has(Field::Tool)));
    let tool = tool.map_or_else(|| fields.required(Field::Tool), Ok)?;
    if tool == CHANGE_TOOL {
        return read_exported_change(fields, collector);
    }
    let cut = fields.raw(Field::Cut).and_then(|cut| cut.value()).unwrap_or_default();
    let was_cut = |part: &str| cut.as_array().is_some_and(|cut| cut.iter().any(|cut| cut == part));
    let mut args = out_of_request(out_of_python_call(arguments(fields)?), &tool);
    let mut result = payload(fields, Field::Result, ParsedPayload::new)?;
    args.cut |= was_cut("args");
    result.cut |= was_cut("result");
    let phase = status::phase(fields);
    let timing = timing::read(fields, None, collector)?;
    let is_stamped = !fields.has(Field::Start) && !fields.has(Field::End);
    let is_stamped_at_end = is_stamped && status::phase_in(fields, Field::Event) == Some(Phase::End);
    let Timing { start, end } = if is_stamped_at_end { timing.ending_at_its_stamp() } else { timing };
    if start.zip(end).is_some_and(|(start, end)| end < start) {
        return Err("\"end\" is before \"start\"".to_owned());
    }
    // A log that has no times may write null for both.
    let never_ended = end.is_none() && fields.has(Field::End) && (start.is_some() || !fields.has(Field::Start));
    let Caller { session, agent, other_ids } = session::caller(fields, collector);
    let is_named = session.is_some() || agent.is_some();
    fields.report_lookalikes(missing(fields).filter(|field| *field != Field::Session || !is_named), collector);

    let name = |field| fields.text(field).map(Name::from);
    let id = name(Field::Id);
    let attributes = fields.raw(Field::Attributes).filter(|attributes| attributes.get().starts_with('{'));
    let execution = Execution {
        tool: collector.shared(&tool),
        call_id: id.clone(),
        plan: fields.text(Field::Plan).and_then(|words| plan([words])),
        args,
        result,
        error: status::error(fields, collector).map(Name::from),
        never_ended,
        attributes: attributes.map(|attributes| Box::new(Payload::from_json(attributes))),
        logged: Some(Logged {
            turn: name(Field::Turn),
            span_id: name(Field::SpanId),
            phase,
            other_ids,
            has_short_env: fields.entry(Field::Environment).is_some_and(|env| env.name.eq_ignore_ascii_case("env")),
            ..Logged::default()
        }),
    };
    let [session, agent] = [session, agent].map(|name| name.map(|name| collector.shared(&name)));
    let mut shared = |field| fields.text(field).map(|name| collector.shared(&name));
    let origin = Origin {
        project_id: None,
        service: shared(Field::Service),
        version: shared(Field::Version),
        host: shared(Field::Host),
        cwd: shared(Field::Cwd),
        environment: shared(Field::Environment),
    };
    let trace_id =
        shared(Field::TraceId).or_else(|| session.clone()).unwrap_or_else(|| collector.shared(History::UNNAMED));
    let origin = collector.shared_origin(origin);
    let span = Span {
        trace_id,
        id,
        parent: name(Field::Parent),
        start: start.or(end),
        end: if never_ended { None } else { end.or(start) },
        session,
        user: None,
        agent,
        origin,
        role: Role::Tool(Box::new(execution)),
    };
    add(span, fields, collector);
    Ok(())
}

/// Python's are in two parts: `args` by position, and `kwargs` by name.
fn arguments(fields: &Fields) -> Result<Payload, String> {
    let args = payload(fields, Field::Args, ParsedPayload::arguments)?;
    let kwargs = fields.entries(Field::Args).skip(1).find(|entry| entry.name.eq_ignore_ascii_case("kwargs"));
    let kwargs = ParsedPayload::arguments(kwargs.and_then(|entry| entry.value.value()).unwrap_or_default());
    let Some(named) = kwargs.value.as_object().filter(|named| !named.is_empty()) else { return Ok(args) };
    let positional = match args.peek().into_owned() {
        Value::String(tuple) if tuple.starts_with('(') => json::parse(&tuple).map_or(tuple.into(), |(items, _)| items),
        other => other,
    };
    let positional = positional.as_array().map_or(std::slice::from_ref(&positional), Vec::as_slice);
    Ok(Payload::from_parts(&by_name(positional, Some(named)).into(), None, args.cut || kwargs.cut))
}

fn payload(fields: &Fields, field: Field, parse: fn(Value) -> ParsedPayload) -> Result<Payload, String> {
    match fields.raw(field) {
        Some(json) if json.is_structure() && json.is_surely_shallow() => Ok(Payload::from_json(json)),
        _ => Ok(parse(fields.value(field)?).into()),
    }
}

/// The fields that a call's record says in none of their ways.
fn missing(fields: &Fields) -> impl Iterator<Item = Field> + Clone {
    const WAYS: [&[Field]; 6] = [
        &[Field::Session, Field::Agent],
        &[Field::Start, Field::Time],
        &[Field::End, Field::Duration],
        &[Field::Args],
        &[Field::Result],
        &[Field::Error, Field::Status, Field::Succeeded, Field::Failed, Field::ExitCode],
    ];
    let is_missing = |ways: &&[Field]| !ways.iter().any(|&field| fields.has(field));
    // A trace stands in for a session.
    let is_needed = |field: &Field| *field != Field::Session || !fields.has(Field::TraceId);
    WAYS.into_iter().filter(is_missing).map(|ways| ways[0]).filter(is_needed)
}

fn read_change(record: &Record, collector: &mut Collector) -> Result<(), String> {
    let fields = Fields::of(record);
    let value = fields.has(Field::Value).then(|| fields.value(Field::Value)).transpose()?;
    fields.report_lookalikes(value.is_none().then_some(Field::Value).into_iter(), collector);
    // A write that failed changed nothing.
    if status::error(&fields, collector).is_some() {
        return Ok(());
    }
    add_change(Change { resource: fields.required(Field::Resource)?.trim().to_owned(), value }, &fields, collector)
}

/// `calls` and `export` write a change as a call.
fn read_exported_change(fields: &Fields, collector: &mut Collector) -> Result<(), String> {
    let args = fields.value(Field::Args)?;
    let resource = args["resource"].as_str().ok_or("an outside change has no \"resource\"")?.to_owned();
    let is_known = !args["value"].is_null() || args["cleared"] == true;
    add_change(Change { resource, value: is_known.then(|| args["value"].clone()) }, fields, collector)
}

fn add_change(change: Change, fields: &Fields, collector: &mut Collector) -> Result<(), String> {
    let time = timing::read(fields, None, collector)?.start.ok_or("\"time\" is missing")?;
    let name = |field| fields.text(field).map(Name::from);
    let actor = name(Field::Actor).or_else(|| name(Field::Agent)).unwrap_or_else(|| "someone".into());
    let mut args = serde_json::json!({"resource": change.resource, "value": change.value});
    // Null alone would read back as a value that is not known.
    if change.value == Some(Value::Null) {
        args["cleared"] = true.into();
    }
    let execution = Execution {
        tool: CHANGE_TOOL.into(),
        args: Payload::new(args),
        logged: Some(Logged { change: Some(Box::new(change)), ..Logged::default() }),
        ..Execution::default()
    };
    let span = Span {
        trace_id: format!("outside:{actor}").into(),
        id: name(Field::Id),
        parent: None,
        start: Some(time),
        end: Some(time),
        session: None,
        user: None,
        agent: Some(actor),
        origin: Arc::new(Origin { environment: name(Field::Environment), ..Origin::default() }),
        role: Role::Tool(Box::new(execution)),
    };
    add(span, fields, collector);
    Ok(())
}

fn add(span: Span, fields: &Fields, collector: &mut Collector) {
    let findings = fields.raw(Field::EvidenceFor).and_then(|findings| serde_json::from_str(findings.get()).ok());
    if let Some((id, findings)) = span.id.as_ref().zip(findings) {
        collector.recording.exported.insert((span.trace_id.clone(), id.clone()), findings);
    }
    collector.recording.spans.push(span);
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
    service_version: &'a Option<Name>,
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
            service_version: &call.origin.version,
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

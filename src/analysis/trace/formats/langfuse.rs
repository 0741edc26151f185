//! Langfuse's observations: from either version of its API, in a trace's download, and in its bulk exports.

use std::sync::Arc;

use super::attributes;
use super::format::{Format, Read, read_each};
use super::record::Record;
use crate::analysis::trace::Origin;
use crate::analysis::trace::conventions::{Collector, keys};
use crate::analysis::trace::json::Raw;
use crate::analysis::trace::span::{Attribute, Attributes, RawSpan};

const TRACE_ID: [&str; 2] = ["traceId", "trace_id"];
const START: [&str; 2] = ["startTime", "start_time"];
const USER: [&str; 2] = ["userId", "user_id"];
const SESSION: [&str; 2] = ["sessionId", "session_id"];
const PARENT: [&str; 2] = ["parentObservationId", "parent_observation_id"];

pub(super) const TRACE: Format =
    Format { recognises: |record| record.has("observations"), read: Read::Each(read_trace) };

pub(super) const OBSERVATION: Format = Format {
    recognises: |record| {
        record.has(PARENT)
            || record.has("type") && record.has(TRACE_ID) && record.has(START) && !record.has("attributes")
    },
    read: Read::Each(|observation, collector| read(observation, &Record::default(), collector)),
};

fn read_trace(export: &Record, collector: &mut Collector) -> Result<(), String> {
    let trace = export.record("trace");
    let observations: Vec<Record> = export.records("observations").collect();
    if observations.is_empty() && export.raw("observations").is_some_and(|list| list.get().contains('"')) {
        return Err("this lists a trace's observations only by id; export the observations themselves".to_owned());
    }
    read_each(observations, collector, |own, collector| read(own, trace.as_ref().unwrap_or(export), collector));
    Ok(())
}

fn read(observation: &Record, trace: &Record, collector: &mut Collector) -> Result<(), String> {
    // Metadata may be encoded as a string. It holds what the span had, if it came in through OpenTelemetry.
    let decoded = observation.text("metadata");
    let metadata = decoded
        .as_deref()
        .and_then(Raw::new)
        .or(observation.raw("metadata"))
        .and_then(Record::parse)
        .unwrap_or_default();

    let mut own = Attributes::default();
    let operation = observation.text("type").and_then(|kind| keys::operation(&kind));
    own.set(keys::OPERATION, operation);
    own.set(keys::USER, observation.text(USER).or_else(|| trace.text(USER)).as_deref());
    own.set(keys::SESSION, observation.text(SESSION).or_else(|| trace.text(SESSION)).as_deref());
    own.set_raw(keys::CALL_ID, metadata.raw("tool_call_id"));
    own.set_raw(keys::ARGS, observation.raw("input"));
    own.set_raw(if operation == Some("chat") { keys::OUTPUT } else { keys::RESULT }, observation.raw("output"));
    // Metadata is cut at 200 characters by default, so it comes second.
    let original = attributes::read(metadata.raw("attributes")).0.into_iter();
    own.0.extend(
        original.filter(|(_, value): &(_, Attribute)| value.text().is_none_or(|text| text.chars().count() != 200)),
    );

    let origin = attributes::read(metadata.raw("resourceAttributes")).origin();
    let environment = observation.name("environment").filter(|name| &**name != "default");
    let version = trace.name("release").or(origin.version.clone());
    let failed = observation.text("level").is_some_and(|level| level == "ERROR");
    collector.add(RawSpan {
        trace_id: observation.required(TRACE_ID).or_else(|missing| trace.name("id").ok_or(missing))?,
        id: observation.required("id")?,
        parent: observation.name(PARENT),
        name: observation.text("name").unwrap_or_default(),
        start: observation.time(START)?,
        end: observation.time(["endTime", "end_time"])?,
        error: failed.then(|| observation.text(["statusMessage", "status_message"]).unwrap_or_default().into_owned()),
        origin: Arc::new(Origin { environment: environment.or(origin.environment), version, ..origin }),
        attributes: own,
    });
    Ok(())
}

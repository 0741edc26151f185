//! LangSmith's runs, as either version of its API returns them, and as its SDK sends them.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Map, Value};

use super::format::{Format, Read, read_each};
use super::record::Record;
use crate::analysis::trace::conventions::{Collector, keys};
use crate::analysis::trace::span::{Attributes, RawSpan, name_of};
use crate::analysis::trace::{Name, Origin};

pub(super) const RUN: Format = Format { recognises: |record| record.has("run_type"), read: Read::Each(read_tree) };

/// The SDK posts a run when it starts and patches it when it ends, singly or in batches.
pub(super) const INGESTED: Format = Format {
    recognises: |record| {
        record.text("operation").is_some_and(|operation| operation == "post" || operation == "patch")
            || record.raw(["post", "patch"]).is_some_and(|batch| batch.get().starts_with('['))
    },
    read: Read::Together(read_ingested),
};

fn read_ingested(records: Vec<Record>, collector: &mut Collector) {
    let mut operations = Vec::new();
    for record in records {
        match record.text("operation") {
            Some(operation) => operations.push((operation == "patch", record)),
            None => {
                operations.extend(record.records("post").map(|post| (false, post)));
                operations.extend(record.records("patch").map(|patch| (true, patch)));
            }
        }
    }
    // A field is looked up from the front, so a patch's come first.
    operations.sort_by_key(|(is_patch, _)| !is_patch);
    let mut runs = Vec::<Record>::new();
    let mut places = HashMap::<Name, usize>::default();
    for (_, operation) in operations {
        let place = operation.name("id").map_or(runs.len(), |id| *places.entry(id).or_insert(runs.len()));
        match runs.get_mut(place) {
            Some(run) => run.fields.extend(operation.fields),
            None => runs.push(operation),
        }
    }
    read_each(runs, collector, |run, collector| match run.raw("run_type") {
        Some(_) => read(run, collector),
        None => Err("a run is patched here but posted nowhere in this file".to_owned()),
    });
}

fn read_tree(run: &Record, collector: &mut Collector) -> Result<(), String> {
    read_each(run.records("child_runs"), collector, read_tree);
    read(run, collector)
}

fn read(run: &Record, collector: &mut Collector) -> Result<(), String> {
    let id = run.required("id")?;
    let extra = run.value("extra")?;
    let own_metadata = run.value("metadata")?;
    let metadata = |key: &str| name_of(&own_metadata[key]).or_else(|| name_of(&extra["metadata"][key]));
    // A run's own `session_id` is its project.
    let thread =
        run.name("thread_id").or_else(|| ["thread_id", "session_id", "conversation_id"].into_iter().find_map(metadata));

    let operation = run.text("run_type").and_then(|kind| keys::operation(&kind));
    let mut attributes = Attributes::default();
    attributes.set(keys::OPERATION, operation);
    attributes.set(keys::USER, metadata("user_id").as_deref());
    attributes.set(keys::SESSION, thread.as_deref());
    attributes.set(keys::AGENT, metadata("lc_agent_name").as_deref());
    match operation {
        Some("execute_tool") => {
            attributes.set(keys::CALL_ID, extra["tool_call_id"].clone());
            attributes.set(keys::DESCRIPTION, run.value(["serialized", "manifest"])?["description"].clone());
            attributes.set(keys::ARGS, given(run.value("inputs")?));
            attributes.set(keys::RESULT, returned(run.value("outputs")?));
        }
        Some(_) => {
            attributes.set_raw(keys::OUTPUT, run.raw("outputs"));
            attributes.set(keys::DEFINITIONS, extra["invocation_params"]["tools"].clone());
        }
        None => {}
    }

    let ancestors = run.value("parent_run_ids")?;
    let parent = run.name("parent_run_id").or_else(|| ancestors.as_array()?.last().and_then(name_of));
    let failed =
        run.text("status").is_some_and(|status| ["error", "cancelled"].contains(&status.to_lowercase().as_str()));
    // Each step of the dotted order is a time, `Z` and a run's id, from the root down.
    let root = || Some(run.text("dotted_order")?.split('.').next()?.split_once('Z')?.1.into());
    collector.add(RawSpan {
        trace_id: run.name("trace_id").or_else(root).unwrap_or_else(|| id.clone()),
        id,
        parent,
        name: run.text("name").unwrap_or_default(),
        start: run.time("start_time")?,
        end: run.time("end_time")?,
        error: run.text("error").map(String::from).or(failed.then(String::new)),
        origin: Arc::new(Origin {
            service: run.name("session_name"),
            environment: metadata("environment").or_else(|| metadata("env")),
            version: metadata("service.version").or_else(|| metadata("revision_id")),
            project_id: run.name(["project_id", "session_id"]),
            ..Origin::default()
        }),
        attributes,
    });
    Ok(())
}

/// JavaScript's SDK records several arguments as Python's does, but with no `kwargs` beside them.
fn given(mut inputs: Value) -> Value {
    if inputs["args"].is_array() && inputs.as_object().is_some_and(|fields| fields.len() == 1) {
        inputs["kwargs"] = Value::Object(Map::new());
    }
    inputs
}

/// What is not a dictionary is recorded as `{"output": …}`, or by JavaScript's SDK as `{"outputs": …}`.
fn returned(mut outputs: Value) -> Value {
    let wrapper = outputs.as_object_mut().filter(|fields| fields.len() == 1);
    let only = wrapper.and_then(|fields| fields.swap_remove("output").or_else(|| fields.swap_remove("outputs")));
    only.unwrap_or(outputs)
}

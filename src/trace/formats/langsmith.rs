//! LangSmith's runs, as either version of its API returns them.

use std::sync::Arc;

use serde_json::Value;

use super::{Collector, Format, Record};
use crate::trace::Origin;
use crate::trace::conventions::keys;
use crate::trace::span::{Attributes, RawSpan, name_of};

pub(super) const FORMAT: Format = Format { recognises: |record| record.has("run_type"), read };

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
    attributes.set(keys::SESSION, thread.as_deref());
    attributes.set(keys::AGENT, metadata("lc_agent_name").as_deref());
    match operation {
        Some("execute_tool") => {
            attributes.set(keys::CALL_ID, extra["tool_call_id"].clone());
            attributes.set(keys::ARGS, run.value("inputs")?);
            attributes.set(keys::RESULT, returned(run.value("outputs")?));
        }
        Some(_) => {
            attributes.set(keys::OUTPUT, run.value("outputs")?);
            attributes.set(keys::DEFINITIONS, extra["invocation_params"]["tools"].clone());
        }
        None => {}
    }

    let ancestors = run.value("parent_run_ids")?;
    let parent = run.name("parent_run_id").or_else(|| ancestors.as_array()?.last().and_then(name_of));
    let failed =
        run.text("status").is_some_and(|status| ["error", "cancelled"].contains(&status.to_lowercase().as_str()));
    collector.add(RawSpan {
        trace_id: run.name("trace_id").unwrap_or_else(|| id.clone()),
        id,
        parent,
        name: run.text("name").unwrap_or_default(),
        start: run.time("start_time")?,
        end: run.time("end_time")?,
        error: run.text("error").map(String::from).or(failed.then(String::new)),
        origin: Arc::new(Origin {
            service: run.name("session_name"),
            environment: metadata("environment").or_else(|| metadata("env")),
            ..Origin::default()
        }),
        attributes,
    });
    Ok(())
}

/// What is not a dictionary is recorded as `{"output": …}`.
fn returned(mut outputs: Value) -> Value {
    let only =
        outputs.as_object_mut().filter(|fields| fields.len() == 1).and_then(|fields| fields.swap_remove("output"));
    only.unwrap_or(outputs)
}

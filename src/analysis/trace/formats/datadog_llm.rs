//! Datadog LLM Observability's spans: as its API exports them, and as its SDK sends them.

use std::sync::Arc;

use super::format::{Format, Read};
use super::record::Record;
use crate::analysis::trace::conventions::{Collector, keys};
use crate::analysis::trace::span::{Attributes, RawSpan, name_of};
use crate::analysis::trace::{Name, Origin};

pub(super) const EXPORTED: Format = Format {
    recognises: |record| record.record("attributes").is_some_and(|span| span.has("span_kind") && span.has("start_ns")),
    read: Read::Each(|record, collector| {
        let span = record.record("attributes").ok_or("\"attributes\" is missing")?;
        read(&span, &span, collector)
    }),
};

pub(super) const SENT: Format = Format {
    recognises: |record| record.has("start_ns") && record.has("meta"),
    read: Read::Each(|span, collector| read(span, &span.record("meta").ok_or("\"meta\" is not an object")?, collector)),
};

/// The SDK puts input, output and kind under `meta`, and the API beside the rest.
fn read(span: &Record, content: &Record, collector: &mut Collector) -> Result<(), String> {
    let tags = span.value("tags")?;
    let tag = |key: &str| -> Option<Name> {
        let mut tags = tags.as_array()?.iter().filter_map(|tag| tag.as_str()?.split_once(':'));
        tags.find(|(name, value)| *name == key && !value.is_empty()).map(|(_, value)| value.into())
    };
    let metadata = content.value("metadata")?;
    let session =
        span.name("session_id").or_else(|| tag("session_id")).or_else(|| name_of(&metadata["conversation_id"]));
    let kind = content.text(["span_kind", "span.kind"]).or_else(|| content.record("span")?.text("kind"));

    let operation = kind.and_then(|kind| keys::operation(&kind));
    let mut attributes = Attributes::default();
    attributes.set(keys::OPERATION, operation);
    attributes.set(keys::SESSION, session.as_deref());
    attributes.set(keys::USER, tag("user_id").or_else(|| tag("usr.id")).as_deref());
    match operation {
        Some("execute_tool") => {
            let recorded = |key| content.value(key).map(|side| Some(side["value"].clone()).filter(|value| value != ""));
            attributes.set(keys::CALL_ID, metadata["tool_id"].clone());
            attributes.set(keys::DESCRIPTION, metadata["tool_description"].clone());
            attributes.set(keys::DESCRIPTION, metadata["description"].clone());
            attributes.set(keys::DESCRIPTION, metadata["tool_info"]["description"].clone());
            attributes.set(keys::ARGS, recorded("input")?);
            attributes.set(keys::RESULT, recorded("output")?);
        }
        Some("chat") => {
            attributes.set_raw(keys::OUTPUT, content.raw("output"));
            attributes.set_raw(keys::DEFINITIONS, content.raw("tool_definitions"));
        }
        _ => {}
    }

    // The API documents nanoseconds and shows milliseconds, so the size decides.
    let start = span.time("start_ns")?;
    let duration = span.number("duration");
    let error = content.value("error")?;
    // JavaScript's SDK writes dotted keys.
    let part = |key: &str, dotted: &str| name_of(&error[key]).or_else(|| content.name(dotted));
    let failed = span.text("status").is_some_and(|status| status == "error");
    let exception = part("type", "error.type").filter(|_| failed);
    attributes.set("exception.type", exception.as_deref());
    let message = part("message", "error.message").or(exception).unwrap_or_default();
    collector.add(RawSpan {
        trace_id: span.required("trace_id")?,
        id: span.required("span_id")?,
        parent: span.name("parent_id").filter(|id| !matches!(id.as_ref(), "undefined" | "0")),
        name: span.text("name").unwrap_or_default(),
        start,
        end: start.zip(duration).map(|(start, duration)| start.plus(duration as i64)),
        error: failed.then(|| message.to_string()),
        origin: Arc::new(Origin {
            project_id: None,
            service: tag("service").or_else(|| span.name("ml_app")).or_else(|| tag("ml_app")),
            host: tag("container_id").or_else(|| tag("host")),
            version: tag("version"),
            cwd: None,
            environment: tag("env"),
        }),
        attributes,
    });
    Ok(())
}

//! Recognises a document by its content, and hands each record to its format.

mod attributes;
mod datadog_apm;
mod datadog_llm;
mod document;
mod flat;
mod format;
mod ids;
mod jaeger;
mod langfuse;
mod langsmith;
mod layout;
mod otlp;
mod packing;
mod parallel;
pub(super) mod plain;
mod protobuf;
mod record;
mod transcript;

use self::document::Grammar;
use super::conventions::Collector;
use super::{Recording, json, text};

/// The first format that recognises a record reads it, so the loosest come last.
const TRACES: Grammar = Grammar {
    formats: &[
        plain::CALL,
        otlp::FORMAT,
        langsmith::INGESTED,
        langsmith::RUN,
        datadog_llm::EXPORTED,
        datadog_llm::SENT,
        datadog_apm::FOUND,
        datadog_apm::TRACED,
        jaeger::FORMAT,
        langfuse::TRACE,
        langfuse::OBSERVATION,
        flat::FORMAT,
        transcript::MESSAGES,
        transcript::CONVERSATIONS,
    ],
    shortcut: otlp::read_at_sight,
    expected: "spans (OTLP, LangSmith, Datadog, Jaeger, Phoenix, Langfuse), a chat transcript, or calls with a \"tool\" field",
};

const CHANGES: Grammar =
    Grammar { formats: &[plain::CHANGE], shortcut: |_, _| None, expected: "a change with \"resource\" and \"time\"" };

/// Why a document could not be read at all.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(String);

pub(super) fn read(bytes: &[u8]) -> Result<Recording, ReadError> {
    let recording = read_as(&TRACES, bytes).map_err(ReadError)?;
    match recording.unreadable.first() {
        Some(reason) if recording.spans.is_empty() => Err(ReadError(reason.clone())),
        _ => Ok(recording),
    }
}

/// Unlike a span, a change was written for us, so one that cannot be read is a mistake to be mended.
pub(super) fn read_changes(bytes: &[u8]) -> Result<Recording, ReadError> {
    let recording = read_as(&CHANGES, bytes).map_err(ReadError)?;
    recording.unreadable.first().cloned().map_or(Ok(recording), |reason| Err(ReadError(reason)))
}

fn read_as(grammar: &Grammar, bytes: &[u8]) -> Result<Recording, String> {
    let bytes = packing::unpack(bytes, Recording::MAX_DOCUMENT_BYTES)?;
    if protobuf::recognises(&bytes) {
        let mut collector = Collector::default();
        protobuf::read(&bytes, &mut collector);
        return Ok(collector.recording);
    }
    let text = text::decode(&bytes).or_else(|error| text::without_cut_characters(&bytes).map(Into::into).ok_or(error));
    document::read(&json::without_lone_surrogates(text.map_err(|error| error.to_string())?), grammar)
}

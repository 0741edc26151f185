//! Recognises a document by its content, and hands each record to its format.

mod attributes;
mod datadog_apm;
mod datadog_llm;
mod document;
pub(super) mod export;
mod fields;
mod flat;
mod format;
mod ids;
mod jaeger;
mod langfuse;
mod langsmith;
mod layout;
mod log;
mod mlflow;
mod otlp;
mod packing;
mod parallel;
pub(super) mod plain;
mod protobuf;
mod record;
mod session;
pub(super) mod status;
mod table;
mod timing;
mod transcript;

use self::document::Grammar;
use super::conventions::Collector;
use super::{InputProblem, ProblemKind, Recording, json, text};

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
        mlflow::TRACE,
        flat::FORMAT,
        transcript::MESSAGES,
        transcript::CONVERSATIONS,
        plain::LOOSE_CALL,
    ],
    shortcut: otlp::read_at_sight,
    expected: "spans (OTLP, LangSmith, Datadog, Jaeger, Phoenix, Langfuse), a chat transcript, or calls with a \"tool\" field or column",
};

const CHANGES: Grammar =
    Grammar { formats: &[plain::CHANGE], shortcut: |_, _| None, expected: "a change with \"resource\" and \"time\"" };

/// Why a document could not be read at all.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    message: String,
    is_empty: bool,
}

impl ReadError {
    fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), is_empty: false }
    }

    /// Whether the document holds nothing at all.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<Recording, ReadError> {
    let recording = read_as(&TRACES, bytes)?;
    match first_unread(&recording) {
        Some(problem) if recording.spans.is_empty() => Err(ReadError::new(problem)),
        _ => Ok(recording),
    }
}

/// Unlike a span, a change was written for us, so one that cannot be read is a mistake to be mended.
pub(super) fn read_changes(bytes: &[u8]) -> Result<Recording, ReadError> {
    let recording = read_as(&CHANGES, bytes)?;
    first_unread(&recording).map(ReadError::new).map_or(Ok(recording), Err)
}

fn first_unread(recording: &Recording) -> Option<&InputProblem> {
    let first = |kind| recording.problems.iter().find(|problem| problem.kind == kind);
    first(ProblemKind::UnreadableRecord).or_else(|| first(ProblemKind::StrayLine))
}

fn read_as(grammar: &Grammar, bytes: &[u8]) -> Result<Recording, ReadError> {
    let bytes = packing::unpack(bytes, Recording::MAX_DOCUMENT_BYTES).map_err(ReadError::new)?;
    if protobuf::recognises(&bytes) {
        let mut collector = Collector::default();
        protobuf::read(&bytes, &mut collector);
        return Ok(collector.recording);
    }
    let (text, encoding_error) = text::decode_lossy(&bytes);
    if text.chars().all(layout::is_filler) {
        return Err(ReadError { message: format!("it is empty; expected {}", grammar.expected), is_empty: true });
    }
    let mut recording = document::read(&json::without_lone_surrogates(text), grammar).map_err(ReadError::new)?;
    if let Some(error) = encoding_error {
        if recording.spans.is_empty() && first_unread(&recording).is_some() {
            return Err(ReadError::new(format_args!(
                "{error}. If it is an archive or a workbook, unpack it, or export it as CSV"
            )));
        }
        recording.problems.push(InputProblem::new(ProblemKind::InvalidEncoding, error.to_string()));
    }
    Ok(recording)
}

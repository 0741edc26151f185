//! Recognises a document by its content, and hands each record to its format.

mod datadog;
mod langsmith;
mod otlp;
pub(super) mod plain;
mod record;

use serde_json::value::RawValue;

use self::record::Record;
use super::Recording;
use super::conventions::Collector;
use super::text::{self, one_line};

/// Lists and envelopes around a record. Real documents have up to four.
const MAX_ENVELOPES: usize = 12;

/// The keys under which APIs put their records.
const ENVELOPES: [&str; 6] = ["runs", "items", "spans", "data", "trace", "result"];

const TRACES: &[Format] = &[plain::CALL, otlp::FORMAT, langsmith::FORMAT, datadog::EXPORTED, datadog::SENT];

/// One kind of record.
struct Format {
    recognises: fn(&Record) -> bool,
    /// The error says why the record is skipped.
    read: fn(&Record, &mut Collector) -> Result<(), String>,
}

/// Why a document could not be read at all.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ReadError(String);

pub(super) fn read(bytes: &[u8]) -> Result<Recording, ReadError> {
    let expected = "a trace: OTLP, Tempo, LangSmith or Datadog JSON, or one call a line with a \"tool\" field";
    Reader::new(TRACES, expected).read(bytes)
}

/// Unlike a span, a change was written for us, so one that cannot be read is a mistake to be mended.
pub(super) fn read_changes(bytes: &[u8]) -> Result<Recording, ReadError> {
    let recording = Reader::new(&[plain::CHANGE], "a change with \"resource\" and \"time\"").read(bytes)?;
    recording.unreadable.first().cloned().map_or(Ok(recording), |reason| Err(ReadError(reason)))
}

struct Reader {
    formats: &'static [Format],
    expected: &'static str,
    collector: Collector,
    lines: Lines,
}

impl Reader {
    fn new(formats: &'static [Format], expected: &'static str) -> Self {
        Self { formats, expected, collector: Collector::default(), lines: Lines::default() }
    }

    fn read(mut self, bytes: &[u8]) -> Result<Recording, ReadError> {
        let text = text::decode(bytes).map_err(|error| ReadError(error.to_string()))?;
        if text.trim().is_empty() {
            return Err(ReadError(format!("it is empty; expected {}", self.expected)));
        }
        self.values(&text)?;
        let recording = self.collector.recording;
        match recording.unreadable.first() {
            Some(reason) if recording.spans.is_empty() => Err(ReadError(reason.clone())),
            _ => Ok(recording),
        }
    }

    /// Reads one JSON value after another. In JSON Lines, a broken line costs only that line.
    fn values(&mut self, text: &str) -> Result<(), ReadError> {
        let is_json_lines = || text.lines().filter(|line| !line.trim().is_empty()).take(2).any(is_whole_record);
        let mut by_lines = None;
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let by_line = rest.split_inclusive('\n').next().unwrap_or(rest);
            let source = if by_lines == Some(true) { by_line } else { rest };
            let consumed = match serde_json::Deserializer::from_str(source).into_iter::<&RawValue>().next() {
                Some(Ok(value)) => {
                    self.value(text, value, 0)?;
                    value.get().len()
                }
                Some(Err(error)) if *by_lines.get_or_insert_with(is_json_lines) => {
                    self.skip(text, rest, &format!("not valid JSON ({})", cause(&error)));
                    by_line.len()
                }
                Some(Err(error)) => return Err(self.not_json(text, rest, &error)),
                None => break,
            };
            rest = rest[consumed..].trim_start();
        }
        Ok(())
    }

    fn value(&mut self, text: &str, value: &RawValue, depth: usize) -> Result<(), ReadError> {
        if depth > MAX_ENVELOPES {
            return Err(ReadError(format!("its records are nested more than {MAX_ENVELOPES} deep, which no trace is")));
        }
        if value.get().starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
            return items.into_iter().try_for_each(|item| self.value(text, item, depth + 1));
        }
        let Some(record) = Record::parse(value) else {
            self.skip(text, value.get(), &format!("expected {}", self.expected));
            return Ok(());
        };
        if let Some(format) = self.formats.iter().find(|format| (format.recognises)(&record)) {
            if let Err(reason) = (format.read)(&record, &mut self.collector) {
                self.skip(text, value.get(), &reason);
            }
        } else if let Some(inner) = ENVELOPES.iter().find_map(|key| record.structure(key)) {
            self.value(text, inner, depth + 1)?;
        } else if depth == 0 || !record.is_empty() {
            self.skip(text, value.get(), &record.why_unknown(self.expected));
        }
        Ok(())
    }

    fn skip(&mut self, text: &str, at: &str, reason: &str) {
        let line = self.lines.of(text, at);
        self.collector.skip(format!("line {line}: {}", one_line(reason, 300)));
    }

    fn not_json(&mut self, text: &str, at: &str, error: &serde_json::Error) -> ReadError {
        let line = self.lines.of(text, at) + error.line().saturating_sub(1);
        let cure = if error.is_eof() {
            "the file is cut short, so export it again".to_owned()
        } else {
            format!("expected {}", self.expected)
        };
        ReadError(format!("line {line}, column {}: not valid JSON ({}); {cure}", error.column(), cause(error)))
    }
}

/// A line that is a whole object from its first column, which a line of an indented document is not.
fn is_whole_record(line: &str) -> bool {
    line.starts_with('{') && serde_json::from_str::<&RawValue>(line).is_ok()
}

/// A JSON error without its position, which counts from where parsing began.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.split(" at line ").next().unwrap_or_default().to_owned()
}

/// Line numbers for places that are asked for in order, without counting from the top each time.
#[derive(Default)]
struct Lines {
    offset: usize,
    newlines: usize,
}

impl Lines {
    fn of(&mut self, text: &str, part: &str) -> usize {
        let offset = part.as_ptr().addr().saturating_sub(text.as_ptr().addr()).clamp(self.offset, text.len());
        self.newlines += text.as_bytes()[self.offset..offset].iter().filter(|&&byte| byte == b'\n').count();
        self.offset = offset;
        self.newlines + 1
    }
}

//! Finds the records in a JSON document: one value or many, in lists and in APIs' envelopes.

use std::collections::BTreeMap;

use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::format::{Format, Read, read_each};
use super::layout::{self, first_entry, first_line, is_filler, opens_a_block};
use super::parallel;
use super::record::Record;
use crate::trace::conventions::Collector;
use crate::trace::json::{Cursor, Raw, Walked};
use crate::trace::text::one_line;
use crate::trace::{History, Recording};

/// Lists and envelopes around a record. Real documents have up to four.
const MAX_ENVELOPES: usize = 12;

/// Lists and objects inside each other. The limit is jiter's.
const MAX_NESTING: usize = 200;

/// The keys under which APIs and exports put their records.
const ENVELOPES: [&str; 13] = [
    "runs",
    "items",
    "spans",
    "data",
    "trace",
    "traces",
    "result",
    "results",
    "calls",
    "changes",
    "conversations",
    "simulations",
    "attributes",
];

/// What a document may hold.
pub(super) struct Grammar {
    pub(super) formats: &'static [Format],
    /// Reads the value at the start of a text if it can tell its format at a glance, and returns its length.
    pub(super) shortcut: fn(&str, &mut Collector) -> Option<Walked<usize>>,
    /// The formats in words, for a message.
    pub(super) expected: &'static str,
}

pub(super) fn read(text: &str, grammar: &Grammar) -> Result<Recording, String> {
    let content = text.trim_start_matches(is_filler);
    if content.is_empty() {
        return Err(format!("it is empty; expected {}", grammar.expected));
    }
    let mut reader = Reader::new(grammar);
    reader.list(&layout::pieces(content), content.len(), |reader, piece| reader.entries(piece))?;
    let Collector { mut recording, skipped, .. } = reader.collector;
    recording.unreadable.splice(..0, layout::locate(text, skipped));
    Ok(recording)
}

/// Reads the items of one list, or of the file. An error ends the reading of the whole document.
struct Reader<'a> {
    grammar: &'a Grammar,
    collector: Collector,
    /// The records that wait for the end of the list, by their format's place in the grammar.
    waiting: BTreeMap<usize, Vec<Record<'a>>>,
}

impl<'a> Reader<'a> {
    fn new(grammar: &'a Grammar) -> Self {
        Self { grammar, collector: Collector::default(), waiting: BTreeMap::new() }
    }

    fn list<T: Copy + Sync>(
        &mut self,
        items: &[T],
        bytes: usize,
        read: impl Fn(&mut Self, T) -> Result<(), String> + Sync,
    ) -> Result<(), String> {
        let grammar = self.grammar;
        let shares = parallel::shares(items, bytes, |share| {
            let mut reader = Self::new(grammar);
            share.iter().try_for_each(|&item| read(&mut reader, item)).map(|()| reader)
        });
        let mut waiting = BTreeMap::<usize, Vec<Record>>::new();
        let mut collectors = Vec::new();
        for share in shares {
            let share = share?;
            collectors.push(share.collector);
            share.waiting.into_iter().for_each(|(format, records)| waiting.entry(format).or_default().extend(records));
        }
        self.collector.append_all(collectors);
        for (format, records) in waiting {
            if let Read::Together(read) = grammar.formats[format].read {
                read(records, &mut self.collector);
            }
        }
        Ok(())
    }

    /// Reads one value after another. Among several, a broken one costs only itself.
    fn entries(&mut self, text: &'a str) -> Result<(), String> {
        let mut rest = text;
        // An unclosed value swallows all that follows it. So once one is broken, each is kept to its own lines.
        let mut own_lines: Option<&str> = None;
        while !rest.is_empty() {
            let source = own_lines.unwrap_or(rest);
            let consumed = match self.entry(source)? {
                Ok(consumed) => consumed,
                Err(_) if own_lines.is_none() && !(rest.len() == text.len() && opens_a_block(first_line(rest))) => {
                    own_lines = Some(first_entry(rest));
                    continue;
                }
                Err(error) => {
                    self.not_json(source, &error);
                    source.len()
                }
            };
            let before = rest.len();
            rest = rest[consumed..].trim_start_matches(is_filler);
            own_lines = own_lines.map(|lines| match lines.get(before - rest.len()..) {
                Some(unread) if !unread.is_empty() => unread,
                _ => first_entry(rest),
            });
        }
        Ok(())
    }

    /// Reads the first value in `source`, and gives its length or why it is not JSON.
    fn entry(&mut self, source: &'a str) -> Result<Walked<usize>, String> {
        if let Some(walked) = (self.grammar.shortcut)(source, &mut self.collector) {
            return Ok(walked);
        }
        let mut cursor = Cursor::new(source);
        let read = match source.as_bytes().first() {
            Some(b'{') => Record::at_start_of(source).map(|record| (record.source.len(), self.record(record, 0))),
            Some(b'[') => cursor.raw_items().map(|items| {
                let length = cursor.behind().len();
                (length, self.list(&items, length, |reader, item| reader.value(item, 1)))
            }),
            _ => {
                let (line, expected) = (first_line(source), self.grammar.expected);
                self.collector
                    .skip_at(line, format!("found \"{}\" in place of JSON; expected {expected}", one_line(line, 40)));
                Ok((line.len(), Ok(())))
            }
        };
        read.map_or_else(|not_json| Ok(Err(not_json)), |(length, read)| read.map(|()| Ok(length)))
    }

    fn value(&mut self, value: Raw<'a>, depth: usize) -> Result<(), String> {
        if depth > MAX_ENVELOPES {
            return Err(format!("its records are nested more than {MAX_ENVELOPES} deep, which no trace is"));
        }
        if value.get().starts_with('[') {
            return self.list(&value.items(), value.get().len(), |reader, item| reader.value(item, depth + 1));
        }
        match Record::parse(value) {
            Some(record) => return self.record(record, depth),
            None => self.collector.skip_at(value.get(), format!("expected {}", self.grammar.expected)),
        }
        Ok(())
    }

    fn record(&mut self, record: Record<'a>, depth: usize) -> Result<(), String> {
        match self.grammar.formats.iter().enumerate().find(|(_, format)| (format.recognises)(&record)) {
            Some((_, Format { read: Read::Each(read), .. })) => read_each([record], &mut self.collector, read),
            Some((format, _)) => self.waiting.entry(format).or_default().push(record),
            None => self.envelope(&record, depth)?,
        }
        Ok(())
    }

    fn envelope(&mut self, record: &Record<'a>, depth: usize) -> Result<(), String> {
        let error = record.raw(["errors", "error", "detail"]).filter(|error| !matches!(error.get(), "[]" | "false"));
        if let Some(error) = error.filter(|_| depth == 0) {
            self.collector
                .skip_at(record.source, format!("this is an API's error response, not a trace: {}", error.get()));
        }
        let is_structure = |value: &Raw| value.get().starts_with(['[', '{']);
        // Only Datadog's trace has its spans under `attributes`, which in any other record is a span's own.
        let is_envelope = |key: &&str| *key != "attributes" || record.text("type").is_some_and(|kind| kind == "trace");
        let mut keys = ENVELOPES.into_iter().filter(is_envelope);
        if let Some(content) = keys.find_map(|key| record.raw(key).filter(is_structure)) {
            let known = self.collector.recording.spans.len();
            self.value(content, depth + 1)?;
            if record.is_true("is_truncated") || record.text("status").is_some_and(|status| status == "PARTIAL") {
                self.collector.recording.mark_partial_from(known);
            }
        } else if !(depth == 0 && error.is_some() || is_empty_response(record, depth)) {
            self.collector.skip_at(record.source, why_unknown(record, self.grammar.expected));
        }
        Ok(())
    }

    fn not_json(&mut self, source: &str, error: &JiterError) {
        let (broken, cause) = (History::BROKEN, error.error_type.to_string());
        let reason = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                format!("nested more than {MAX_NESTING} deep, which no trace is")
            }
            _ if cause.starts_with("EOF") => format!("{broken} ({cause}); it is cut short, so export it again"),
            _ => format!("{broken} ({cause}); mend it, or export it again"),
        };
        let last = source.trim_end().len().saturating_sub(1);
        self.collector.skip_at(&source[source.floor_char_boundary(error.index.min(last))..], reason);
    }
}

/// Go writes an empty list as null, and Tempo leaves it out.
fn is_empty_response(record: &Record, depth: usize) -> bool {
    match record.fields.as_slice() {
        [] => depth > 0,
        [(only, _)] if only == "metrics" => true,
        _ => ENVELOPES[..6].iter().any(|&key| record.has(key) && record.raw(key).is_none()),
    }
}

fn why_unknown(record: &Record, expected: &str) -> String {
    if record.has(["rootServiceName", "spanSets"]) {
        return "this is a search result, which holds no whole spans; fetch each trace by its id".to_owned();
    }
    let keys: Vec<&str> = record.fields.iter().take(6).map(|(key, _)| key.as_ref()).collect();
    format!("found an object with the keys [{}]; expected {expected}", one_line(&keys.join(", "), 100))
}

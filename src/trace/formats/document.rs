//! Finds the records in a JSON document: one value or many, in lists and in APIs' envelopes.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::format::{Format, Read};
use super::record::{Record, items};
use crate::trace::conventions::Collector;
use crate::trace::text::one_line;
use crate::trace::{Recording, json};

/// Lists and envelopes around a record. Real documents have up to four.
const MAX_ENVELOPES: usize = 12;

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
    /// The same in words, for a message.
    pub(super) expected: &'static str,
}

pub(super) fn read(text: &str, grammar: &Grammar) -> Result<Recording, String> {
    let mut reader = Reader { text, grammar, collector: Collector::default() };
    reader.entries()?;
    Ok(reader.finish())
}

struct Reader<'a> {
    text: &'a str,
    grammar: &'a Grammar,
    collector: Collector,
}

/// The records of one list that wait for its end, by their format's place in the grammar.
type Siblings<'a> = std::collections::BTreeMap<usize, Vec<Record<'a>>>;

impl<'a> Reader<'a> {
    /// Reads one value after another. Among several, a broken one costs only itself.
    fn entries(&mut self) -> Result<(), String> {
        let content = self.text.trim_start_matches(is_filler);
        if content.is_empty() {
            return Err(format!("it is empty; expected {}", self.grammar.expected));
        }
        let (mut rest, mut siblings) = (content, Siblings::new());
        // An unclosed value swallows all that follows it. After the first, each is kept to its own lines.
        let mut entry: Option<&str> = None;
        while !rest.is_empty() {
            let source = entry.unwrap_or(rest);
            let consumed = match self.entry(source, &mut siblings)? {
                Ok(consumed) => consumed,
                Err(error) if rest.len() == content.len() && opens_a_block(first_line(rest)) => {
                    self.not_json(source, &error);
                    return Ok(());
                }
                Err(_) if entry.is_none() => {
                    entry = Some(first_entry(rest));
                    continue;
                }
                Err(error) => {
                    self.not_json(source, &error);
                    source.len()
                }
            };
            let before = rest.len();
            rest = rest[consumed..].trim_start_matches(is_filler);
            entry = entry.map(|entry| match entry.get(before - rest.len()..) {
                Some(unread) if !unread.is_empty() => unread,
                _ => first_entry(rest),
            });
        }
        self.read_together(siblings);
        Ok(())
    }

    /// Reads the first value in `source`, and returns its length.
    fn entry(&mut self, source: &'a str, siblings: &mut Siblings<'a>) -> Result<serde_json::Result<usize>, String> {
        let (read, length) = match source.as_bytes().first() {
            Some(b'{') => match first_value::<Record>(source) {
                Ok((record, length)) => (self.record(Record { source, ..record }, siblings, 0), length),
                Err(error) => return Ok(Err(error)),
            },
            Some(b'[') => match first_value(source) {
                Ok((items, length)) => (self.list(items, 0), length),
                Err(error) => return Ok(Err(error)),
            },
            _ => {
                let line = first_line(source);
                let found = one_line(line, 40);
                self.collector
                    .skip_at(line, format!("found \"{found}\" in place of JSON; expected {}", self.grammar.expected));
                (Ok(()), line.len())
            }
        };
        read.map(|()| Ok(length))
    }

    fn list(&mut self, items: Vec<&'a RawValue>, depth: usize) -> Result<(), String> {
        let mut siblings = Siblings::new();
        items.into_iter().try_for_each(|item| self.value(item, &mut siblings, depth + 1))?;
        self.read_together(siblings);
        Ok(())
    }

    fn value(&mut self, value: &'a RawValue, siblings: &mut Siblings<'a>, depth: usize) -> Result<(), String> {
        if depth > MAX_ENVELOPES {
            return Err(format!("its records are nested more than {MAX_ENVELOPES} deep, which no trace is"));
        }
        if value.get().starts_with('[') {
            return self.list(items(value), depth);
        }
        match Record::parse(value) {
            Some(record) => return self.record(record, siblings, depth),
            None => self.collector.skip_at(value.get(), format!("expected {}", self.grammar.expected)),
        }
        Ok(())
    }

    fn record(&mut self, record: Record<'a>, siblings: &mut Siblings<'a>, depth: usize) -> Result<(), String> {
        match self.grammar.formats.iter().enumerate().find(|(_, format)| (format.recognises)(&record)) {
            Some((_, Format { read: Read::Each(read), .. })) => {
                if let Err(reason) = read(&record, &mut self.collector) {
                    self.collector.skip_at(record.source, reason);
                }
            }
            Some((format, _)) => siblings.entry(format).or_default().push(record),
            None => self.envelope(&record, siblings, depth)?,
        }
        Ok(())
    }

    fn envelope(&mut self, record: &Record<'a>, siblings: &mut Siblings<'a>, depth: usize) -> Result<(), String> {
        let error = record.raw(["errors", "error", "detail"]).filter(|error| !matches!(error.get(), "[]" | "false"));
        if let Some(error) = error.filter(|_| depth == 0) {
            self.collector.skip_at(record.source, format!("this is an API's error response, not a trace: {error}"));
        }
        let is_structure = |value: &&RawValue| value.get().starts_with(['[', '{']);
        // Only Datadog's trace has its spans under `attributes`, which in any other record is a span's own.
        let is_envelope = |key: &&str| *key != "attributes" || record.text("type").is_some_and(|kind| kind == "trace");
        let mut keys = ENVELOPES.into_iter().filter(is_envelope);
        if let Some(content) = keys.find_map(|key| record.raw(key).filter(is_structure)) {
            let known = self.collector.recording.spans.len();
            self.value(content, siblings, depth + 1)?;
            if record.is_true("is_truncated") || record.text("status").is_some_and(|status| status == "PARTIAL") {
                self.collector.recording.mark_partial_from(known);
            }
        } else if !(depth == 0 && error.is_some() || is_empty_response(record, depth)) {
            self.collector.skip_at(record.source, why_unknown(record, self.grammar.expected));
        }
        Ok(())
    }

    fn read_together(&mut self, siblings: Siblings<'a>) {
        for (format, records) in siblings {
            if let Read::Together(read) = self.grammar.formats[format].read {
                read(records, &mut self.collector);
            }
        }
    }

    fn not_json(&mut self, source: &str, error: &serde_json::Error) {
        let line = source.split_inclusive('\n').nth(error.line().saturating_sub(1)).unwrap_or(source);
        let at = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
        let cure = if error.is_eof() { "it is cut short, so export it again" } else { "mend it, or export it again" };
        self.collector.skip_at(at, format!("not valid JSON ({}); {cure}", json::cause(error)));
    }

    /// The recording, with the line of each thing that was skipped.
    fn finish(self) -> Recording {
        let Collector { mut recording, mut skipped, .. } = self.collector;
        skipped.sort_by_key(|(address, _)| *address);
        let text = self.text.as_bytes();
        let (mut counted, mut line, mut line_start) = (0, 1, 0);
        let located = skipped.into_iter().map(|(address, reason)| {
            let offset = address.saturating_sub(text.as_ptr().addr()).clamp(counted, text.len());
            for newline in memchr::memchr_iter(b'\n', &text[counted..offset]) {
                (line, line_start) = (line + 1, counted + newline + 1);
            }
            counted = offset;
            let reason = one_line(&reason, 300);
            if text[line_start..offset].iter().rev().all(u8::is_ascii_whitespace) {
                format!("line {line}: {reason}")
            } else {
                format!("line {line}, column {}: {reason}", offset - line_start + 1)
            }
        });
        recording.unreadable.splice(..0, located);
        recording
    }
}

fn first_value<'a, T: Deserialize<'a>>(source: &'a str) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_str(source).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_str(source))?;
    Ok((value, values.byte_offset()))
}

/// What joined files, padded files and JSON text sequences have between their values.
fn is_filler(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{FEFF}' | '\0' | '\u{1A}' | '\u{1E}')
}

fn first_line(text: &str) -> &str {
    &text[..memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len())]
}

fn opens_a_block(line: &str) -> bool {
    matches!(line.trim_end(), "{" | "[")
}

/// The first line, and if that opens an indented value, the lines up to its end.
fn first_entry(text: &str) -> &str {
    let first = first_line(text);
    if !opens_a_block(first) {
        return first;
    }
    let mut lines = text.split_inclusive('\n');
    let opening = lines.next().map_or(0, str::len);
    let inside = lines.take_while(|line| line.starts_with([' ', '\t', '\r', '\n', '}', ']']));
    &text[..opening + inside.map(str::len).sum::<usize>()]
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

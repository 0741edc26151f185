//! Finds the records in a document: JSON values, the rows of a table, and what lists, envelopes and logs wrap.

use std::collections::BTreeMap;

use jiter::{JiterError, JiterErrorType, JsonErrorType};

use super::fields::{Field, Fields};
use super::format::{Format, Read, read_each};
use super::layout::{self, first_entry, first_line, is_filler, opens_a_block};
use super::record::Record;
use super::table::{Row, Table};
use super::{log, parallel};
use crate::analysis::trace::Recording;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::json::{Cursor, Raw, Walked};
use crate::analysis::trace::text::excerpt;

/// Lists and envelopes around a record. Real documents have up to four.
const MAX_ENVELOPES: usize = 12;

/// Lists and objects inside each other. The limit is jiter's.
const MAX_NESTING: usize = 200;

/// The keys under which APIs and exports put their records.
const ENVELOPES: [&str; 14] = [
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
    "raw_otel_json",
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
    let mut reader = Reader::new(grammar);
    match Table::find(content) {
        Some(table) => reader.table(&table)?,
        None => reader.list(&layout::pieces(content), content.len(), |reader, piece| reader.entries(piece))?,
    }
    let Collector { mut recording, skipped, .. } = reader.collector;
    recording.problems.splice(..0, layout::locate(text, skipped));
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
                    self.almost_json(source, &error, &Record::default(), 0)?;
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
        let read = if log::starts_with_text(source) {
            let line = first_line(source);
            Ok((line.len(), self.line(line, &Record::default(), 0)))
        } else if source.starts_with('{') {
            Record::at_start_of(source).map(|record| (record.source.len(), self.record(record, 0)))
        } else {
            cursor.raw_items().map(|items| {
                let length = cursor.behind().len();
                (length, self.list(&items, length, |reader, item| reader.value(item, 1)))
            })
        };
        read.map_or_else(|not_json| Ok(Err(not_json)), |(length, read)| read.map(|()| Ok(length)))
    }

    fn table(&mut self, table: &Table) -> Result<(), String> {
        for (place, row) in table.rows() {
            match row {
                Row::Record(json) => self.decoded(place, &json, &Record::default(), 0)?,
                Row::OneCell(text) => self.text_without_record(place, &text),
                Row::Unreadable(reason) => self.collector.skip_at(place, reason),
            }
        }
        Ok(())
    }

    /// Reads the objects in a line of text. `outer` is the log's record that held the line.
    fn line(&mut self, line: &'a str, outer: &Record<'a>, depth: usize) -> Result<(), String> {
        let Some((prefix, rest)) = log::split_prefix(line).filter(|_| !log::is_comment(line)) else {
            self.text_without_record(line, line);
            return Ok(());
        };
        if log::has_json_field(prefix) {
            self.text_without_record(line, line);
            return Ok(());
        }
        let stamp = log::prefix_as_record(prefix).filter(|_| outer.fields.is_empty());
        match stamp.as_deref().and_then(|stamp| Record::at_start_of(stamp).ok()) {
            Some(stamp) => self.decoded(line, rest, &stamp, depth),
            None => self.objects(rest, outer, depth),
        }
    }

    /// Reads the object at the start of `text`, and any others that follow it.
    fn objects(&mut self, mut text: &'a str, outer: &Record<'a>, depth: usize) -> Result<(), String> {
        loop {
            let record = match Record::at_start_of(text) {
                Ok(record) => record,
                Err(error) => return self.almost_json(text, &error, outer, depth),
            };
            let rest = &text[record.source.len()..];
            self.wrapped(record, outer, depth)?;
            let (between, next) = log::split_prefix(rest).unwrap_or((rest, ""));
            if log::has_json_field(between) {
                self.text_without_record(rest, rest);
                return Ok(());
            }
            if next.is_empty() {
                return Ok(());
            }
            text = next;
        }
    }

    /// Reads a line that is not in the document as it stands, such as a string's content. Its problems point to `place`.
    fn decoded(&mut self, place: &str, line: &str, outer: &Record, depth: usize) -> Result<(), String> {
        let known = self.collector.skipped.len();
        let mut reader = Reader { collector: std::mem::take(&mut self.collector), ..Reader::new(self.grammar) };
        reader.line(line, outer, depth)?;
        if !reader.waiting.is_empty() {
            let reason = "this is a part of a transcript or of a batch, which must be saved as a JSON file of its own";
            reader.collector.skip_at(place, reason.to_owned());
        }
        self.collector = reader.collector;
        self.collector.skipped[known..].iter_mut().for_each(|(address, _)| *address = place.as_ptr().addr());
        Ok(())
    }

    fn text_without_record(&mut self, place: &str, text: &str) {
        let is_comment = log::is_comment(text);
        if text.trim().is_empty() || is_comment && !text.contains('{') {
            return;
        }
        let reason =
            format!("found \"{}\" in place of JSON; expected {}", excerpt(text.trim(), 40), self.grammar.expected);
        if log::has_json_field(text) && !is_comment {
            self.collector.skip_at(place, reason);
        } else {
            self.collector.stray_at(place, reason);
        }
    }

    fn wrapped(&mut self, mut record: Record<'a>, outer: &Record<'a>, depth: usize) -> Result<(), String> {
        check_depth(depth)?;
        if !outer.fields.is_empty() {
            log::inherit(&mut record, outer);
        }
        self.record(record, depth)
    }

    fn value(&mut self, value: Raw<'a>, depth: usize) -> Result<(), String> {
        check_depth(depth)?;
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

    /// Reads what a record of no known format holds.
    fn envelope(&mut self, record: &Record<'a>, depth: usize) -> Result<(), String> {
        let fields = Fields::of(record);
        if fields.has_arguments() {
            self.collector.skip_at(record.source, why_unknown(record, self.grammar.expected));
            return Ok(());
        }
        let is_log_line = fields.has(Field::Message) && fields.has(Field::Time);
        let error = record.raw(["errors", "error", "detail"]).filter(|error| !matches!(error.get(), "[]" | "false"));
        let error = error.filter(|_| depth == 0 && !is_log_line);
        if let Some(error) = error {
            self.collector
                .skip_at(record.source, format!("this is an API's error response, not a trace: {}", error.get()));
        }
        // Only Datadog's trace has its spans under `attributes`, which in any other record is a span's own.
        let is_envelope = |key: &&str| *key != "attributes" || record.text("type").is_some_and(|kind| kind == "trace");
        let mut keys = ENVELOPES.into_iter().filter(is_envelope);
        let content = keys.find_map(|key| record.raw(key).filter(|value| value.is_structure()));
        let message = fields.raw(Field::Message);
        let line = message.and_then(Raw::string).filter(|line| log::split_prefix(line).is_some());
        let logged = fields.raw(Field::Content).into_iter().chain(message).find(|value| value.is_structure());
        if let Some(line) = line {
            return self.decoded(record.source, &line, record, depth + 1);
        }
        if let Some(content) = content.or(logged) {
            let known = self.collector.recording.spans.len();
            match Record::parse(content) {
                Some(inner) => self.wrapped(inner, record, depth + 1)?,
                None => self.value(content, depth + 1)?,
            }
            if record.is_true("is_truncated") || record.text("status").is_some_and(|status| status == "PARTIAL") {
                self.collector.recording.mark_partial_from(known);
            }
            return Ok(());
        }
        if error.is_some() || is_empty_response(record, depth) {
            return Ok(());
        }
        let reason = why_unknown(record, self.grammar.expected);
        if log::is_stray(record, &fields) {
            self.collector.stray_at(record.source, reason);
        } else {
            self.collector.skip_at(record.source, reason);
        }
        Ok(())
    }

    /// Reads an object that Python printed or that has a trailing comma, and reports anything else that is not JSON.
    fn almost_json(&mut self, source: &str, error: &JiterError, outer: &Record, depth: usize) -> Result<(), String> {
        let strict = log::as_strict_json(source).filter(|json| Raw::new(json).is_some());
        if let Some(json) = strict {
            return self.decoded(source, &json, outer, depth);
        }
        let (broken, cause) = ("not valid JSON", error.error_type.to_string());
        let reason = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => {
                format!("nested more than {MAX_NESTING} deep, which no trace is")
            }
            _ if cause.starts_with("EOF") => format!("{broken} ({cause}); it is cut short, so export it again"),
            _ => format!("{broken} ({cause}); mend it, or export it again"),
        };
        let last = source.trim_end().len().saturating_sub(1);
        self.collector.skip_at(&source[source.floor_char_boundary(error.index.min(last))..], reason);
        Ok(())
    }
}

fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_ENVELOPES {
        return Err(format!("its records are nested more than {MAX_ENVELOPES} deep, which no trace is"));
    }
    Ok(())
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
    format!("found an object with the keys [{}]; expected {expected}", excerpt(&keys.join(", "), 100))
}

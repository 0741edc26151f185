//! What logs put around a call: a prefix on its line, or a record of their own.

use serde_json::json;

use super::fields::{Field, Fields};
use super::record::Record;
use crate::analysis::trace::Time;
use crate::analysis::trace::json;
use crate::analysis::trace::time::Clock;

/// What a call takes from the log's record, if it does not say so itself.
const INHERITED: [Field; 6] =
    [Field::Time, Field::Session, Field::TraceId, Field::Agent, Field::Service, Field::Environment];

/// Whether a line starts with text, such as `[INFO]`, and not with a JSON record or a list of them.
pub(super) fn starts_with_text(line: &str) -> bool {
    match line.strip_prefix('[') {
        Some(inside) => inside.trim_start().starts_with(|first| !matches!(first, '{' | '[' | ']' | '"')),
        None => !line.starts_with('{'),
    }
}

pub(super) fn is_comment(line: &str) -> bool {
    ["# ", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// Whether text holds a piece of a JSON object, as the remains of a cut record do.
pub(super) fn has_json_field(text: &str) -> bool {
    text.contains("\":")
}

/// The text before a line's first object, and the text from that on.
pub(super) fn split_prefix(line: &str) -> Option<(&str, &str)> {
    let opens_an_object = |&at: &usize| line[at + 1..].trim_start().starts_with(['"', '\'']);
    line.match_indices('{').map(|(at, _)| at).find(opens_an_object).map(|at| line.split_at(at))
}

/// The date and time with which a prefix starts, as a record.
pub(super) fn prefix_as_record(prefix: &str) -> Option<String> {
    let words: Vec<&str> = prefix.split([' ', '\t', '[', ']']).filter(|word| !word.is_empty()).take(3).collect();
    let is_date = |text: &String| {
        Time::parse_with_clock(text, None).is_some_and(|(_, clock)| matches!(clock, Clock::Absolute | Clock::NoZone))
    };
    let time = (1..=words.len()).rev().map(|length| words[..length].join(" ")).find(is_date)?;
    Some(json!({ "time": time }).to_string())
}

/// The JSON for a whole object that Python printed, or that has a trailing comma.
pub(super) fn as_strict_json(text: &str) -> Option<String> {
    let (value, is_cut) = json::parse(text.trim())?;
    (value.is_object() && !is_cut).then(|| value.to_string())
}

/// Adds to a call or a change what only the record around it says.
pub(super) fn inherit<'a>(record: &mut Record<'a>, outer: &Record<'a>) {
    let (own, around) = (Fields::of(record), Fields::of(outer));
    if !(own.has(Field::Tool) || own.has_arguments() || own.has(Field::Resource)) {
        return;
    }
    let has_time = own.has(Field::Start) || own.has(Field::End);
    let lacking = INHERITED.into_iter().filter(|&field| !(own.has(field) || field == Field::Time && has_time));
    let inherited: Vec<_> = lacking
        .filter_map(|field| around.entry(field))
        .map(|entry| (entry.name.to_owned().into(), entry.value))
        .collect();
    record.fields.extend(inherited);
}

/// Whether a record of no known format is an ordinary line of a log, and not a call that was not understood.
pub(super) fn is_stray(record: &Record, fields: &Fields) -> bool {
    if fields.has_arguments() || fields.has(Field::Result) || record.source.contains("\"tool") {
        return false;
    }
    let is_flat = record.fields.iter().all(|(_, value)| !value.is_structure());
    match fields.text(Field::Message) {
        Some(message) => !has_json_field(&message),
        None => is_flat && !fields.has(Field::Name) && !fields.has(Field::SpanId),
    }
}

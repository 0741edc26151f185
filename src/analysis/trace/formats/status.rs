//! Whether a logged call failed, in the ways that logs say so.

use serde_json::Value;

use super::fields::{Entry, Field, Fields, squashed};
use crate::analysis::trace::ProblemKind;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::span::Phase;
use crate::analysis::trace::text::excerpt;

const MAX_RESULT_CHARS: usize = 500;

const YES: [&str; 6] = ["true", "1", "1.0", "yes", "y", "t"];
const NO: [&str; 6] = ["false", "0", "0.0", "no", "n", "f"];
const NOTHING: [&str; 12] = ["", "none", "null", "nil", "<nil>", "nan", "n/a", "na", "-", "undefined", "{}", "[]"];

/// Some logs put their level in `status`, which says nothing against the call.
const GOOD_STATUSES: [&str; 13] = [
    "ok",
    "success",
    "succeeded",
    "successful",
    "complete",
    "completed",
    "done",
    "finished",
    "passed",
    "unset",
    "0",
    "info",
    "debug",
];
const BAD_STATUSES: [&str; 14] = [
    "error",
    "err",
    "errored",
    "fail",
    "failed",
    "failure",
    "exception",
    "timeout",
    "timed_out",
    "cancelled",
    "canceled",
    "denied",
    "rejected",
    "conflict",
];

/// Words that say nothing alone, and are found in "No error occurred" and "The operation completed successfully".
const FILLERS: [&str; 9] = ["the", "operation", "request", "call", "was", "occurred", "raised", "status", "code"];
const ERROR_NOUNS: [&str; 6] = ["error", "errors", "err", "exception", "exceptions", "failure"];
const NO_ERROR: [&str; 4] = ["nonetype", "noerror", "successfully", "okay"];

const STARTS: [&str; 5] = ["start", "started", "starting", "begin", "pretooluse"];
const ENDS: [&str; 13] = [
    "end",
    "ended",
    "finish",
    "finished",
    "complete",
    "completed",
    "done",
    "result",
    "response",
    "success",
    "error",
    "failed",
    "posttooluse",
];
const MAX_EVENT_BYTES: usize = 40;

/// The text of the call's error, which is empty if it raised with none.
pub(super) fn error(fields: &Fields, collector: &mut Collector) -> Option<String> {
    if let Some(text) = fields.entries(Field::Error).find_map(raised) {
        return Some(text);
    }
    for field in [Field::Status, Field::Succeeded, Field::Failed, Field::ExitCode] {
        for (place, entry) in fields.entries(field).enumerate() {
            let word = word(entry);
            match says_it_failed(field, &word) {
                Some(true) => return Some(described(entry.name, &word, fields)),
                None if place == 0 && !STARTS.contains(&&*word) => {
                    let (name, word) = (entry.name, excerpt(&word, 40));
                    let message = format!("\"{name}\" is \"{word}\", which is neither a success nor a failure");
                    collector.flag(ProblemKind::UnknownField, message);
                }
                _ => {}
            }
        }
    }
    None
}

/// Whether the line says that it is about a call's start or its end, as in `"event": "tool_start"`.
pub(super) fn phase(fields: &Fields) -> Option<Phase> {
    [Field::Event, Field::Message, Field::Status].into_iter().find_map(|field| phase_in(fields, field))
}

pub(super) fn phase_in(fields: &Fields, field: Field) -> Option<Phase> {
    for entry in fields.entries(field).filter(|entry| entry.value.get().len() <= MAX_EVENT_BYTES) {
        let event = squashed(entry.value.get());
        if STARTS.iter().any(|word| event.ends_with(word)) {
            return Some(Phase::Start);
        }
        // "send" and "append" are no ends.
        let is_end = |before: &str| ["tool", "call", "execution"].iter().any(|noun| before.ends_with(noun));
        if ENDS.iter().filter_map(|word| event.strip_suffix(word)).any(|before| before.is_empty() || is_end(before)) {
            return Some(Phase::End);
        }
    }
    None
}

fn raised(error: Entry) -> Option<String> {
    let word = word(error);
    if word == "true" {
        return Some(String::new());
    }
    match error.value.value() {
        Some(value) if denies_an_error(&value) => None,
        Some(Value::String(text)) => Some(text),
        Some(value) => Some(value.to_string()),
        None => (!is_no_error(&word)).then_some(word),
    }
}

/// Many logs fill their error fields for every call, with a code, a word or an object that means "none".
pub(crate) fn denies_an_error(value: &Value) -> bool {
    match value {
        Value::String(text) => is_no_error(&text.trim().to_lowercase()),
        Value::Array(items) => items.iter().all(denies_an_error),
        Value::Object(fields) => fields.values().all(denies_an_error),
        scalar => is_no_error(&scalar.to_string()),
    }
}

fn is_no_error(text: &str) -> bool {
    let is_nothing = |word: &str| NOTHING.contains(&word) || NO.contains(&word);
    if is_nothing(text) {
        return true;
    }
    let is_good = |word: &str| says_it_failed(Field::Status, word) == Some(false) || NO_ERROR.contains(&word);
    let mut words: Vec<&str> = text.split(|c: char| !c.is_alphanumeric()).collect();
    words.retain(|word| !word.is_empty() && !FILLERS.contains(word));
    match words[..] {
        ["no" | "without", noun] => ERROR_NOUNS.contains(&noun),
        // As in `ERROR_SUCCESS` and "error: none".
        [noun, word] if ERROR_NOUNS.contains(&noun) => is_good(word) && (word == "0" || word.parse::<u16>().is_err()),
        [] => false,
        _ => !text.starts_with('-') && words.into_iter().all(is_good),
    }
}

fn word(entry: Entry) -> String {
    entry.value.string().unwrap_or(entry.value.get().into()).trim().to_lowercase()
}

/// `None` if the word is not known.
fn says_it_failed(field: Field, word: &str) -> Option<bool> {
    let (good, bad): (&[&str], &[&str]) = match field {
        Field::Succeeded => (&YES, &NO),
        Field::Failed => (&NO, &YES),
        Field::ExitCode if !NOTHING.contains(&word) => return word.parse::<f64>().ok().map(|code| code != 0.0),
        _ => (&GOOD_STATUSES, &BAD_STATUSES),
    };
    if let Ok(http_status @ 200..600) = word.parse::<u16>() {
        return Some(http_status >= 400);
    }
    if bad.contains(&word) {
        return Some(true);
    }
    (good.contains(&word) || NOTHING.contains(&word)).then_some(false)
}

/// The rest of the record may say that it was a timeout, after which the call may still have taken effect.
fn described(name: &str, word: &str, fields: &Fields) -> String {
    match fields.raw(Field::StatusMessage).or(fields.raw(Field::Result)) {
        Some(detail) => {
            let detail = detail.string().unwrap_or(detail.get().into());
            format!("{name} {word}: {}", excerpt(&detail, MAX_RESULT_CHARS))
        }
        None => format!("{name} {word}"),
    }
}

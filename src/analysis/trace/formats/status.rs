//! Whether a logged call failed, in the ways that logs say so.

use super::fields::{Entry, Field, Fields};
use crate::analysis::trace::ProblemKind;
use crate::analysis::trace::conventions::Collector;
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

/// The text of the call's error, which is empty if it raised with none.
pub(super) fn error(fields: &Fields, collector: &mut Collector) -> Option<String> {
    if let Some(text) = fields.entry(Field::Error).and_then(raised) {
        return Some(text);
    }
    for field in [Field::Status, Field::Succeeded, Field::Failed] {
        let Some(entry) = fields.entry(field) else { continue };
        let word = word(entry);
        match says_it_failed(field, &word) {
            Some(true) => return Some(described(entry.name, &word, fields)),
            Some(false) => {}
            None => {
                let (name, word) = (entry.name, excerpt(&word, 40));
                let message = format!("\"{name}\" is \"{word}\", which is neither a success nor a failure");
                collector.flag(ProblemKind::UnknownField, message);
            }
        }
    }
    None
}

fn raised(error: Entry) -> Option<String> {
    let word = word(error);
    if [&NOTHING[..], &NO, &["ok"]].iter().any(|words| words.contains(&&*word)) {
        return None;
    }
    if word == "true" {
        return Some(String::new());
    }
    Some(error.value.value().map_or(word, |value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
}

fn word(entry: Entry) -> String {
    entry.value.string().unwrap_or(entry.value.get().into()).trim().to_lowercase()
}

/// `None` if the word is not known.
fn says_it_failed(field: Field, word: &str) -> Option<bool> {
    let (good, bad): (&[&str], &[&str]) = match field {
        Field::Succeeded => (&YES, &NO),
        Field::Failed => (&NO, &YES),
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

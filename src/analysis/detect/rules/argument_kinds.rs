//! What sort of value an argument is, for the rules that compare two requests.

use serde_json::Value;

use crate::analysis::meaning::{is_person, is_remark, leaves};

/// Words that an agent chose, and would choose differently another time.
pub(super) fn is_free_text(name: &str, value: &Value) -> bool {
    value.as_str().is_some_and(|text| is_remark(name) || !is_time(value) && !is_person(name) && words(text) > 1)
}

/// A sentence, as against a name or a title.
pub(super) fn is_prose(value: &Value) -> bool {
    value.as_str().is_some_and(|text| words(text) > 3)
}

/// In scripts without spaces, a word is about two characters.
fn words(text: &str) -> usize {
    text.split_whitespace().count() + text.chars().filter(|character| *character >= '\u{2E80}').count() / 2
}

/// Whether it says who an act is for.
pub(super) fn is_who(name: &str, value: &Value) -> bool {
    is_person(name) || leaves(value).filter_map(Value::as_str).any(|text| text.contains('@'))
}

/// A date, a time of day, or both.
pub(super) fn is_time(value: &Value) -> bool {
    value
        .as_str()
        .map(time_format)
        .is_some_and(|format| ["0000-00-00", "00:00"].iter().any(|start| format.starts_with(start)))
}

/// With `0` for each digit.
pub(super) fn time_format(text: &str) -> String {
    const MAX_TIME_CHARS: usize = 19;
    text.chars()
        .take(MAX_TIME_CHARS)
        .map(|character| if character.is_ascii_digit() { '0' } else { character })
        .collect()
}

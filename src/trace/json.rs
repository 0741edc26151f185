//! Decoding JSON without losing what an id needs.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;

use super::lenient;
pub(super) use super::lenient::MAX_DEPTH;

/// The value in `text`, which may be JSON or a Python repr, and whether the text ended inside it.
///
/// An integer wider than 64 bits becomes a string of its digits: as floats, two ids would be one.
pub(super) fn parse(text: &str) -> Option<(Value, bool)> {
    match serde_json::from_str(text) {
        Ok(value) if !has_rounded_integer(&value) => Some((value, false)),
        _ => lenient::parse(text),
    }
}

fn has_rounded_integer(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_f64() && number.as_f64().is_some_and(|float| float.abs() >= i64::MAX as f64),
        Value::Array(items) => items.iter().any(has_rounded_integer),
        Value::Object(fields) => fields.values().any(has_rounded_integer),
        _ => false,
    }
}

/// `None` if it is nested more than `MAX_DEPTH` deep.
pub(super) fn value(raw: &RawValue) -> Option<Value> {
    parse(raw.get()).map(|(value, _)| value)
}

/// A string's text, or a number's digits, however many.
pub(super) fn text(raw: &RawValue) -> Option<Cow<'_, str>> {
    let json = raw.get();
    match json.as_bytes().first()? {
        b'"' if json.contains('\\') => match value(raw)? {
            Value::String(text) => Some(Cow::Owned(text)),
            _ => None,
        },
        b'"' => json.get(1..json.len() - 1).map(Cow::Borrowed),
        b'0'..=b'9' | b'-' => Some(Cow::Borrowed(json)),
        _ => None,
    }
}

/// An error without its position, which counts from where parsing began.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wide_integer_keeps_every_digit() {
        let parsed = parse(r#"{"id": 100927429609276267646756448943279827607, "mass": 6e24}"#);
        assert_eq!(parsed, Some((json!({"id": "100927429609276267646756448943279827607", "mass": 6e24}), false)));
    }

    #[test]
    fn half_a_surrogate_pair_costs_only_its_character() {
        assert_eq!(parse(r#""ok \ud83d""#), Some((json!("ok \u{FFFD}"), false)));
    }
}

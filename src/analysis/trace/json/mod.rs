//! Decoding JSON without losing what an id needs.

mod cursor;
mod lenient;

use std::borrow::Cow;

use serde_json::Value;

pub(super) use self::cursor::{Cursor, Raw, Walked, unescaped};
pub(super) use self::lenient::MAX_DEPTH;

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

/// JSON with each half of a surrogate pair that stands alone replaced. JavaScript leaves them where it cuts a string.
pub(super) fn without_lone_surrogates(mut json: Cow<'_, str>) -> Cow<'_, str> {
    const LENGTH: usize = r"\ud83d".len();
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + LENGTH)?.strip_prefix("\\u")?, 16).ok();
    let is_escape =
        |&at: &usize| json.as_bytes()[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0;
    let (mut lone, mut paired) = (Vec::new(), None);
    for at in memchr::memmem::find_iter(json.as_bytes(), b"\\u").filter(is_escape) {
        match unit_at(at) {
            Some(0xD800..0xDC00) if matches!(unit_at(at + LENGTH), Some(0xDC00..0xE000)) => paired = Some(at + LENGTH),
            Some(0xD800..0xE000) if paired != Some(at) => lone.push(at),
            _ => {}
        }
    }
    for at in lone {
        json.to_mut().replace_range(at..at + LENGTH, r"\ufffd");
    }
    json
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
        let mended = without_lone_surrogates(r#""\ud83d\ude00 \ud83d \ude00 \\ud83d""#.into());
        assert_eq!(mended, r#""\ud83d\ude00 \ufffd \ufffd \\ud83d""#);
        assert_eq!(parse(r#""ok \ud83d""#), Some((json!("ok \u{FFFD}"), false)));
    }
}

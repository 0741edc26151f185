//! Arguments and results, out of the spellings that instrumentations give them.

use std::borrow::Cow;

use serde_json::Value;

use super::json;

/// How many times over a payload may be encoded or wrapped.
pub(super) const MAX_WRAPPERS: usize = 4;

/// The arguments or the result of a call, while its span is being read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ParsedPayload {
    /// Null if nothing was recorded.
    pub(super) value: Value,
    /// The text that `value` was parsed from, if it had several lines: it may be a file, whose layout matters.
    pub(super) text: Option<Box<str>>,
    /// The recording was cut short, and `value` is what came before the cut.
    pub(super) cut: bool,
}

impl ParsedPayload {
    /// Takes a value as it is, and parses a string that holds an object or a list.
    pub(super) fn new(value: Value) -> Self {
        match value {
            Value::String(text) => Self::from_text(text.into()),
            value => Self { value, ..Self::default() },
        }
    }

    pub(super) fn from_text(text: Cow<str>) -> Self {
        if is_placeholder(&text) {
            return Self::default();
        }
        match parse_text(&text) {
            Some((value, cut)) => Self { value, cut, text: text.contains('\n').then(|| text.into()) },
            None => Self { cut: is_cut_length(&text), value: text.into(), text: None },
        }
    }

    pub(super) fn arguments(value: Value) -> Self {
        Self::new(value).without_half_value()
    }

    /// Drops the string in which a cut fell. It was kept in case it was a wrapper's content.
    pub(super) fn without_half_value(mut self) -> Self {
        if self.cut {
            drop_half_string(&mut self.value);
        }
        self
    }

    pub(super) fn is_absent(&self) -> bool {
        self.value.is_null()
    }
}

fn drop_half_string(value: &mut Value) {
    let is_half = |last: &Value| {
        last.as_str().is_some_and(|text| text.starts_with(['{', '[']) && parse_text(text).is_none_or(|(_, cut)| cut))
    };
    match value {
        Value::Array(items) if items.last().is_some_and(is_half) => drop(items.pop()),
        Value::Array(items) => items.last_mut().into_iter().for_each(drop_half_string),
        Value::Object(fields) => match fields.iter_mut().next_back() {
            Some((key, last)) if is_half(last) => {
                let key = key.clone();
                fields.swap_remove(&key);
            }
            Some((_, last)) => drop_half_string(last),
            None => {}
        },
        _ => {}
    }
}

/// Text that stands where a value was withheld. Two of them are not the same value.
pub(crate) fn is_placeholder(text: &str) -> bool {
    const STARTS: [&str; 3] = ["[Scrubbed due to", "[This value has been dropped", "[REDACTED"];
    const WHOLE: [&str; 5] = ["__REDACTED__", "<redacted>", "[redacted]", "REDACTED", "[Filtered]"];
    matches!(text.as_bytes().first(), Some(b'[' | b'_' | b'<' | b'R' | b'r'))
        && (STARTS.iter().any(|start| text.starts_with(start))
            || WHOLE.iter().any(|whole| text.eq_ignore_ascii_case(whole)))
}

/// Tempo cuts attributes at 2,048 bytes and leaves no mark. A character that it cuts is dropped or replaced.
fn is_cut_length(text: &str) -> bool {
    (2045..=2048).contains(&text.trim_end_matches(char::REPLACEMENT_CHARACTER).len())
}

/// The object or list in `text`, which may be JSON, JSON in a JSON string, or a Python repr; and whether it was cut.
pub(crate) fn parse_text(text: &str) -> Option<(Value, bool)> {
    let mut text = Cow::Borrowed(text.trim());
    let mut cut = false;
    for _ in 0..MAX_WRAPPERS {
        if !text.starts_with(['{', '[', '"']) {
            return None;
        }
        let (value, incomplete) = json::parse(&text)?;
        cut |= incomplete;
        match value {
            Value::String(inner) => text = inner.into(),
            structure => return Some((structure, cut)),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cut_arguments_keep_their_leading_keys() {
        let payload = ParsedPayload::new(json!("{\"path\": \"a.txt\", \"content\": \"half a fi"));
        assert_eq!((payload.value, payload.cut), (json!({"path": "a.txt"}), true));
    }

    #[test]
    fn text_that_only_starts_like_json_stays_text() {
        for text in ["[main 5be17c2] Round tax", "\"Hello\", she said", "{a} and {b}"] {
            assert_eq!(ParsedPayload::new(json!(text)).value, json!(text));
        }
    }

    #[test]
    fn a_placeholder_is_no_value() {
        assert!(ParsedPayload::new(json!("__REDACTED__")).is_absent());
    }
}

//! The arguments or the result of a call, kept as text.
//!
//! A parsed value takes ten times the room of its text, and the rules look inside few of them.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Name;
use super::json::{self, Cursor, Raw};
use super::parsed::ParsedPayload;
use super::text::is_name_character;

/// Clones share the text.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Payload {
    /// `None` if nothing was recorded.
    json: Option<Name>,
    /// The text that it was parsed from, if that had several lines: it may be a file, whose layout matters.
    original: Option<Name>,
    #[serde(skip)]
    parsed: OnceLock<Box<Parsed>>,
    /// The recording was cut short, and the value is what came before the cut.
    pub(crate) cut: bool,
}

struct Parsed {
    value: Value,
    names: OnceLock<HashSet<Box<str>>>,
}

fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_name_character(c)).map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty())
}

impl Payload {
    /// Takes a value as it is, and parses a string that holds an object or a list.
    pub(crate) fn new(value: Value) -> Self {
        ParsedPayload::new(value).into()
    }

    /// Takes a value as it is.
    pub(crate) fn of(value: &Value) -> Self {
        Self::from_parts(value, None, false)
    }

    pub(crate) fn from_parts(value: &Value, original: Option<&str>, cut: bool) -> Self {
        let json = (!value.is_null()).then(|| serde_json::to_string(value).unwrap_or_default().into());
        Self { json, original: original.map(Name::from), parsed: OnceLock::new(), cut }
    }

    /// Takes JSON as it is written, and does not parse it.
    pub(super) fn from_json(json: Raw) -> Self {
        Self { json: Some(json.get().into()), ..Self::default() }
    }

    /// Null if nothing was recorded. It is parsed once, and kept.
    pub(crate) fn value(&self) -> &Value {
        &self.parsed().value
    }

    fn parsed(&self) -> &Parsed {
        self.parsed.get_or_init(|| Box::new(Parsed { value: self.parse(), names: OnceLock::new() }))
    }

    /// Whether `name` is in it, and not as a part of a longer name. Asking again does not read it again.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        let names = self.parsed().names.get_or_init(|| {
            let mut names = HashSet::default();
            self.each_scalar(&mut |key, text| names.extend(names_in(key).chain(names_in(text)).map(Box::from)));
            names
        });
        let is_one_word = name.chars().all(is_name_character);
        let is_whole = || self.json().contains(Value::from(name).to_string().trim_matches('"'));
        names_in(name).all(|word| names.contains(word)) && (is_one_word || is_whole())
    }

    /// The value, without keeping it: for a pass over every call.
    pub(crate) fn peek(&self) -> Cow<'_, Value> {
        self.parsed.get().map_or_else(|| Cow::Owned(self.parse()), |parsed| Cow::Borrowed(&parsed.value))
    }

    fn parse(&self) -> Value {
        self.json.as_deref().and_then(json::parse).unwrap_or_default().0
    }

    /// In no particular spelling, so it serves only to rule out that something is in the value.
    pub(crate) fn json(&self) -> &str {
        self.json.as_deref().unwrap_or("null")
    }

    /// Visits each string and number with the key that it is under, and builds no value.
    pub(crate) fn each_scalar(&self, visit: &mut dyn FnMut(&str, &str)) {
        // The text was JSON when it was stored.
        Cursor::new(self.json()).each_scalar("", visit).ok();
    }

    pub(crate) fn original(&self) -> Option<&str> {
        self.original.as_deref()
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.json.is_none()
    }

    pub(crate) fn has_same_value(&self, other: &Self) -> bool {
        self.json == other.json || self.peek() == other.peek()
    }

    /// The value in the form that reads back as this payload.
    pub(crate) fn as_recorded(&self) -> Value {
        self.original().map_or_else(|| self.parse(), Value::from)
    }
}

impl From<ParsedPayload> for Payload {
    fn from(ParsedPayload { value, text, cut }: ParsedPayload) -> Self {
        Self::from_parts(&value, text.as_deref(), cut)
    }
}

impl Clone for Payload {
    fn clone(&self) -> Self {
        Self { json: self.json.clone(), original: self.original.clone(), parsed: OnceLock::new(), cut: self.cut }
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.cut == other.cut && self.original == other.original && self.has_same_value(other)
    }
}

impl Eq for Payload {}

impl Hash for Payload {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.peek().hash(state);
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Payload").field(&self.json).field(&self.original).field(&self.cut).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spacing_and_the_order_of_keys_do_not_tell_payloads_apart() {
        let written = Payload::from_json(Raw::new(r#"{ "b": 2, "a": [1] }"#).unwrap());
        assert_eq!(written, Payload::new(json!({"a": [1], "b": 2})));
        assert_ne!(written, Payload::new(json!({"a": [1], "b": 3})));
    }
}

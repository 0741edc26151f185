//! A JSON object whose values are decoded only when asked for.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::cause;
use crate::trace::span::raw_text;
use crate::trace::{Name, Time};

pub(super) struct Record<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Record<'a> {
    pub(super) fn parse(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the key is there, even if null.
    pub(super) fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| name == key)
    }

    /// The value under `key`, unless it is null.
    pub(super) fn raw(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(name, value)| name == key && value.get() != "null").map(|(_, value)| *value)
    }

    /// The list or object under `key`.
    pub(super) fn structure(&self, key: &str) -> Option<&'a RawValue> {
        self.raw(key).filter(|value| value.get().starts_with(['[', '{']))
    }

    pub(super) fn record(&self, key: &str) -> Option<Self> {
        self.raw(key).and_then(Self::parse)
    }

    pub(super) fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        self.raw(key).and_then(raw_text).filter(|text| !text.is_empty())
    }

    pub(super) fn name(&self, key: &str) -> Option<Name> {
        self.text(key).map(Name::from)
    }

    pub(super) fn required(&self, key: &str) -> Result<Name, String> {
        self.name(key).ok_or_else(|| format!("\"{key}\" is missing or is not text"))
    }

    /// The value under `key`; null if there is none.
    pub(super) fn value(&self, key: &str) -> Result<Value, String> {
        let Some(raw) = self.raw(key) else { return Ok(Value::Null) };
        serde_json::from_str(raw.get()).map_err(|error| match cause(&error).as_str() {
            "recursion limit exceeded" => format!("\"{key}\" is nested more than 128 deep"),
            cause => format!("\"{key}\" cannot be read ({cause})"),
        })
    }

    pub(super) fn time(&self, key: &str) -> Result<Option<Time>, String> {
        let Some(raw) = self.raw(key).filter(|raw| raw.get() != "\"\"") else { return Ok(None) };
        match raw_text(raw).and_then(|text| Time::parse(&text)) {
            None => Err(format!("\"{key}\" is {raw}, which is not a time; write it like 2026-03-02T10:10:00.310Z")),
            time => Ok(time),
        }
    }

    /// Why no format knows this record.
    pub(super) fn why_unknown(&self, expected: &str) -> String {
        if let Some(error) = ["errors", "error", "detail"].iter().find_map(|key| self.raw(key)) {
            return format!("this is an API's error response, not a trace: {error}");
        }
        let keys: Vec<&str> = self.0.iter().take(6).map(|(key, _)| key.as_ref()).collect();
        format!("expected {expected}, but found an object with the keys [{}]", keys.join(", "))
    }
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Record<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = Record<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::with_capacity(16);
                while let Some((Key(key), value)) = map.next_entry()? {
                    fields.push((key, value));
                }
                Ok(Record(fields))
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

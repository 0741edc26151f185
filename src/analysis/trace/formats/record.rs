//! A JSON object whose values are decoded only when asked for.

use std::borrow::Cow;

use serde_json::Value;

use crate::analysis::trace::json::{self, Cursor, Raw, Walked};
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::{Name, Time};

#[derive(Clone, Default)]
pub(super) struct Record<'a> {
    pub(super) fields: Vec<(Cow<'a, str>, Raw<'a>)>,
    /// Its text in the document, by which a message says where it is.
    pub(super) source: &'a str,
}

/// A field's key, or its spellings in order of preference.
pub(super) trait Key: Copy {
    fn spellings(&self) -> &[&str];
}

impl Key for &str {
    fn spellings(&self) -> &[&str] {
        std::slice::from_ref(self)
    }
}

impl<const N: usize> Key for [&str; N] {
    fn spellings(&self) -> &[&str] {
        self
    }
}

impl<'a> Record<'a> {
    pub(super) fn parse(value: Raw<'a>) -> Option<Self> {
        value.get().starts_with('{').then(|| Self::at_start_of(value.get()).ok())?
    }

    pub(super) fn at_start_of(text: &'a str) -> Walked<Self> {
        let mut cursor = Cursor::new(text);
        let mut fields = Vec::with_capacity(16);
        cursor.fields(|cursor, key| cursor.raw().map(|value| fields.push((json::unescaped(key), value))))?;
        Ok(Self { fields, source: cursor.behind() })
    }

    /// Whether the key is there, even if null.
    pub(super) fn has(&self, key: impl Key) -> bool {
        self.fields.iter().any(|(name, _)| key.spellings().contains(&name.as_ref()))
    }

    /// The value under `key`, unless it is null.
    pub(super) fn raw(&self, key: impl Key) -> Option<Raw<'a>> {
        let under = |key: &&str| self.fields.iter().find(|(name, value)| name == key && !value.is_null());
        key.spellings().iter().find_map(under).map(|(_, value)| *value)
    }

    pub(super) fn is_true(&self, key: impl Key) -> bool {
        self.raw(key).is_some_and(|value| value.get() == "true")
    }

    pub(super) fn record(&self, key: impl Key) -> Option<Self> {
        self.raw(key).and_then(Self::parse)
    }

    /// The objects in the list under `key`.
    pub(super) fn records(&self, key: impl Key) -> impl Iterator<Item = Self> {
        self.raw(key).map(Raw::items).into_iter().flatten().filter_map(Self::parse)
    }

    pub(super) fn text(&self, key: impl Key) -> Option<Cow<'a, str>> {
        key.spellings().iter().find_map(|&key| self.raw(key).and_then(Raw::text).filter(|text| !text.is_empty()))
    }

    pub(super) fn name(&self, key: impl Key) -> Option<Name> {
        self.text(key).map(Name::from)
    }

    pub(super) fn required(&self, key: impl Key) -> Result<Name, String> {
        self.name(key).ok_or_else(|| format!("\"{}\" is missing or is not text", key.spellings()[0]))
    }

    /// The value under `key`; null if there is none.
    pub(super) fn value(&self, key: impl Key) -> Result<Value, String> {
        let Some(raw) = self.raw(key) else { return Ok(Value::Null) };
        raw.value().ok_or_else(|| format!("\"{}\" is nested more than {} deep", key.spellings()[0], json::MAX_DEPTH))
    }

    pub(super) fn time(&self, key: impl Key) -> Result<Option<Time>, String> {
        let Some(raw) = self.raw(key).filter(|raw| raw.get() != "\"\"") else { return Ok(None) };
        let time = raw.text().map_or_else(|| Time::from_pair(raw.get()), |text| Time::parse(&text));
        time.map(Some).ok_or_else(|| not_a_time(key.spellings()[0], raw))
    }

    pub(super) fn number(&self, key: impl Key) -> Option<f64> {
        self.text(key)?.parse().ok()
    }
}

pub(super) fn not_a_time(key: &str, value: Raw) -> String {
    format!("\"{key}\" is {}, which is not a time; write it like 2026-03-02T10:10:00.310Z", excerpt(value.get(), 60))
}

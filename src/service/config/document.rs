//! From TOML text to settings, with errors that give the line, the key and the fix, and never a value.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::de::DeValue;
use toml::{Table, Value};

use super::error::{Error, Fault, PathSegment};
use super::variables::{self, Environment};

/// How serde quotes a value of the wrong type, which may be a secret in the wrong place.
static QUOTED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)^(invalid \w+: (?:string|integer|floating point)) ["`].*["`], expected"#).expect("it is valid")
});

/// A file that is well-formed TOML.
pub(super) struct Document<'a> {
    path: &'a Path,
    text: &'a str,
    table: Table,
}

impl<'a> Document<'a> {
    pub fn parse(path: &'a Path, text: &'a str) -> Result<Self, Error> {
        // The parser's full message shows the line itself, secret and all.
        let table = text.parse().map_err(|error: toml::de::Error| {
            let message = format!("not valid TOML: {}", error.message().trim().replace('\n', "; "));
            Error::at(path, text, error.span().map(|span| span.start), message)
        })?;
        Ok(Self { path, text, table })
    }

    /// Forgets every other top-level key, so that its variables need not be set.
    pub fn only(mut self, key: &str) -> Self {
        self.table.retain(|name, _| name == key);
        self
    }

    pub fn decode<T: DeserializeOwned>(&self, environment: Environment<'_>) -> Result<T, Error> {
        let mut root = Value::Table(self.table.clone());
        variables::expand(&mut root, environment).map_err(|fault| self.locate(fault))?;
        decode(&root).map_err(|fault| self.locate(narrow::<T>(&root, fault)))
    }

    pub fn locate(&self, fault: Fault) -> Error {
        Error::at(self.path, self.text, self.offset_of(&fault.key), fault.to_string())
    }

    /// Where the key is written, or else the nearest table around it.
    fn offset_of(&self, key: &[PathSegment]) -> Option<usize> {
        let root = DeValue::Table(toml::de::DeTable::parse(self.text).ok()?.into_inner());
        let found = key.iter().scan(&root, |value, step| {
            let (offset, inner) = match step {
                PathSegment::Key(name) => {
                    let (key, inner) = value.as_table()?.iter().find(|(key, _)| key.get_ref() == name)?;
                    (key.span().start, inner)
                }
                PathSegment::Index(index) => value.get(*index).map(|item| (item.span().start, item))?,
            };
            *value = inner.get_ref();
            Some(offset)
        });
        found.last()
    }
}

fn decode<T: DeserializeOwned>(root: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(root.clone()).map_err(|error| {
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(PathSegment::Key(key.clone())),
            Segment::Seq { index } => Some(PathSegment::Index(*index)),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Fault { key: steps.collect(), message: reword(error.inner().message()) }
    })
}

/// Finds the key at fault inside a table that has a `type`.
///
/// Serde reads such a table whole before it looks at the keys, so it can only blame the table. The culprit is the
/// key without which the complaint is no longer made.
fn narrow<T: DeserializeOwned>(root: &Value, mut fault: Fault) -> Fault {
    let fails_without = |name: &str| {
        let mut trial = root.clone();
        table_at(&mut trial, &fault.key).and_then(|table| table.remove(name));
        decode::<T>(&trial).is_err_and(|other| other == fault)
    };
    let table = table_at(&mut root.clone(), &fault.key).cloned().unwrap_or_default();
    if table.contains_key("type") && !fault.message.starts_with("missing key") {
        let culprit = table.keys().find(|name| *name != "type" && !fails_without(name));
        let is_unknown_type = fault.message.starts_with("unknown value");
        fault.key.extend(culprit.cloned().or(is_unknown_type.then(|| "type".into())).map(PathSegment::Key));
    }
    fault
}

fn table_at<'a>(root: &'a mut Value, key: &[PathSegment]) -> Option<&'a mut Table> {
    let value = key.iter().try_fold(root, |value, step| match step {
        PathSegment::Key(name) => value.get_mut(name),
        PathSegment::Index(index) => value.get_mut(index),
    });
    value?.as_table_mut()
}

/// Serde's message in TOML's words.
fn reword(message: &str) -> String {
    let message = QUOTED_VALUE.replace(message.trim(), "$1, expected");
    let message = [
        ("unknown field", "unknown key"),
        ("unknown variant", "unknown value"),
        ("invalid type", "wrong type"),
        ("expected a sequence", "expected a list in [square brackets]"),
    ]
    .iter()
    .fold(message.into_owned(), |message, (serdes, ours)| message.replace(serdes, ours));
    match message.strip_prefix("missing field ") {
        Some(key) => format!("missing key {key}; add it"),
        None => message,
    }
}

//! Times and JSON, in the two column types that every engine shares.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Error, Result};

/// Milliseconds since the epoch in the database, and RFC 3339 in JSON.
#[derive(Clone, Copy, Debug, sqlx::Type)]
#[sqlx(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    pub(super) fn millis(self) -> i64 {
        self.0
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time.timestamp_millis())
    }
}

impl From<Timestamp> for DateTime<Utc> {
    fn from(Timestamp(millis): Timestamp) -> Self {
        Self::from_timestamp_millis(millis).unwrap_or_default()
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(&DateTime::from(*self).to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}

/// JSON text in the database, which is passed on to readers without being rebuilt.
#[derive(Clone, Debug, sqlx::Type)]
#[sqlx(transparent)]
pub struct Json(String);

impl Json {
    pub fn of(value: &impl Serialize) -> Result<Self> {
        serde_json::to_string(value).map(Self).map_err(Error::Json)
    }

    /// Rows of one value each, for a statement's `{rows}`.
    pub(super) fn column<T: Serialize>(values: impl IntoIterator<Item = T>) -> Result<Self> {
        Self::of(&Vec::from_iter(values.into_iter().map(|value| [value])))
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.0).map_err(Error::Json)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(S::Error::custom)?.serialize(serializer)
    }
}

//! A known finding: a `[[suppress]]` table.

use chrono::NaiveDate;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

/// A known finding.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Suppression {
    pub(crate) fingerprint: String,
    /// Only on the resource of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resource: Option<String>,
    /// Only if the last call at fault is this service's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) service: Option<String>,
    /// With `possible`, a proven finding is still reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) evidence: Option<StrongestEvidence>,
    pub(crate) reason: String,
    /// The last day on which it holds.
    #[serde(default, deserialize_with = "date", skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<NaiveDate>,
}

/// The strongest evidence that a suppression hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StrongestEvidence {
    Possible,
    Proven,
}

/// A TOML date, with or without quotes.
fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NaiveDate>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    let date = NaiveDate::parse_and_remainder(&text, "%Y-%m-%d").map(|(date, _time)| Some(date));
    date.map_err(|_| serde::de::Error::custom("expected a date such as 2027-03-01"))
}

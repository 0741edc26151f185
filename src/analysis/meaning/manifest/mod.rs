//! The manifest, in which users declare what their tools do.

pub(super) mod rule;
pub(super) mod template;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::NaiveDate;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

use self::rule::ToolRule;
use crate::analysis::trace::text;

/// A manifest for a thousand tools is about 150 KB.
const MAX_BYTES: usize = 4 << 20;

/// What tools do to which resources, and the limits that the rules apply. The default declares nothing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    /// A write from a read older than this is stale.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) staleness_window: Duration,
    /// So is a write this many of the agent's turns after its read.
    pub(crate) staleness_turns: Option<u32>,
    /// Like effects within this time are duplicates.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) duplicate_window: Duration,
    /// How far apart the clocks of two hosts may be.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub(crate) clock_tolerance: Duration,
    /// How the agents run their calls, in free text for the model.
    pub(crate) execution_model: Option<String>,
    /// By name, or by a pattern with `*`.
    pub(crate) resources: BTreeMap<String, ResourceRule>,
    /// By name, or by a pattern with `*`.
    pub(crate) tools: BTreeMap<String, Arc<ToolRule>>,
    /// Known findings, which stay in the report and off notes.
    pub(crate) suppress: Vec<Suppression>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            staleness_window: Duration::from_secs(5 * 60),
            staleness_turns: None,
            duplicate_window: Duration::from_secs(10 * 60),
            clock_tolerance: Duration::from_millis(5),
            execution_model: None,
            resources: BTreeMap::new(),
            tools: BTreeMap::new(),
            suppress: Vec::new(),
        }
    }
}

/// What is said of the resources that match a pattern.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ResourceRule {
    /// For the model and the page.
    pub(crate) description: Option<String>,
    /// It never changes, so it is never reported.
    pub(crate) immutable: bool,
}

/// A known finding.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Suppression {
    pub(crate) fingerprint: String,
    pub(crate) reason: String,
    /// The last day on which it holds.
    #[serde(default, deserialize_with = "date")]
    pub(crate) until: Option<NaiveDate>,
}

/// Why a manifest cannot be used, with the place and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ManifestError(String);

impl Manifest {
    /// Reads a manifest from TOML in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn parse(toml: impl AsRef<[u8]>) -> Result<Self, ManifestError> {
        let bytes = toml.as_ref();
        if bytes.len() > MAX_BYTES {
            return Err(ManifestError(format!("it is over {} MiB, the limit for a manifest", MAX_BYTES >> 20)));
        }
        let text = text::decode(bytes).map_err(|error| ManifestError(error.to_string()))?;
        let manifest: Self =
            toml::from_str(&text).map_err(|error| ManifestError(error.to_string().trim_end().to_owned()))?;
        for (name, rule) in &manifest.tools {
            rule.check().map_err(|problem| ManifestError(format!("[tools.{name}]: {problem}")))?;
        }
        Ok(manifest)
    }

    /// The rule under a tool's own name, or else under the longest pattern that matches it.
    pub(crate) fn declared(&self, tool: &str) -> Option<&Arc<ToolRule>> {
        self.tools.get(tool).or_else(|| best_match(&self.tools, tool))
    }

    pub(crate) fn resource(&self, name: &str) -> Option<&ResourceRule> {
        self.resources.get(name).or_else(|| best_match(&self.resources, name))
    }

    pub(crate) fn suppression(&self, fingerprint: &str, today: NaiveDate) -> Option<&Suppression> {
        let holds = |entry: &&Suppression| entry.until.is_none_or(|until| today <= until);
        self.suppress.iter().filter(holds).find(|entry| entry.fingerprint.eq_ignore_ascii_case(fingerprint))
    }
}

fn best_match<'a, T>(patterns: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    let matching =
        patterns.iter().filter(|(pattern, _)| pattern.contains(['*', '?']) && WildMatch::new(pattern).matches(name));
    matching.max_by_key(|(pattern, _)| pattern.len()).map(|(_, value)| value)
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

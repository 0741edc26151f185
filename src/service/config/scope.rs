//! `[investigation]` and `[services.NAME]`: how far to look, and where.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::error::Fault;

const LONGEST_SPAN: Duration = Duration::from_hours(24);
const MOST_TRACES: usize = 100_000;
const MAX_QUEUED: NonZeroUsize = NonZeroUsize::new(250_000).expect("it is not zero");

/// How far an investigation looks.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct InvestigationSettings {
    /// How long before the first alert the window opens, up to `24h`.
    #[serde(deserialize_with = "span")]
    #[schemars(with = "String")]
    pub lookback: Duration,
    /// The longest wait for spans that have not arrived, up to `24h`.
    #[serde(deserialize_with = "span")]
    #[schemars(with = "String")]
    pub settle: Duration,
    /// The most traces in one fetch, or one slice of a sweep or summary, up to 100,000.
    #[serde(deserialize_with = "trace_count")]
    #[schemars(range(min = 1, max = MOST_TRACES))]
    pub max_traces: usize,
    /// While this many investigations are unfinished, new incidents get 503.
    pub max_queued: NonZeroUsize,
}

impl Default for InvestigationSettings {
    fn default() -> Self {
        Self {
            lookback: Duration::from_mins(30),
            settle: Duration::from_secs(90),
            max_traces: 50_000,
            max_queued: MAX_QUEUED,
        }
    }
}

/// Where one incident service's agents leave their traces. What it does not set is as for any service.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ServiceSettings {
    /// The name of a source. By default, all are searched.
    pub source: Option<String>,
    /// The agents' service names in the trace store. The default is the service's own.
    pub names: Vec<String>,
    /// Traces from another environment are left out. The default is the incident's.
    pub environment: Option<String>,
    /// Replaces the top-level `manifest`.
    pub manifest: Option<PathBuf>,
    /// Replaces `investigation.lookback`.
    #[serde(deserialize_with = "some_span")]
    #[schemars(with = "Option<String>")]
    pub lookback: Option<Duration>,
    /// Replaces `investigation.settle`.
    #[serde(deserialize_with = "some_span")]
    #[schemars(with = "Option<String>")]
    pub settle: Option<Duration>,
}

impl ServiceSettings {
    pub(super) fn check(&self, name: &str, sources: &[&String]) -> Result<(), Fault> {
        match &self.source {
            Some(source) if !sources.contains(&source) => Err(Fault::new(
                &["services", name, "source"],
                format!("there is no [sources.{source}]; add it, or choose from {sources:?}"),
            )),
            _ => Ok(()),
        }
    }
}

fn span<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let span = String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(&text).ok());
    span.filter(|span| *span <= LONGEST_SPAN)
        .ok_or_else(|| de::Error::custom(r#"expected a time of at most 24 hours, with its unit, as in "90s" or "30m""#))
}

fn some_span<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    span(deserializer).map(Some)
}

fn trace_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let count = NonZeroUsize::deserialize(deserializer).ok().map(NonZeroUsize::get);
    count
        .filter(|count| *count <= MOST_TRACES)
        .ok_or_else(|| de::Error::custom(format_args!("expected a whole number from 1 to {MOST_TRACES}")))
}

//! `[sweeps.NAME]`, `[intent]` and `[summaries]`: what is looked at with no incident, and beyond races.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use chrono::{DateTime, Utc};
use croner::Cron;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

use super::DEFAULT_MODEL;
use crate::analysis::anomaly::Dimension;
use crate::service::model::SummaryBrief;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_INTERVAL: Duration = Duration::from_hours(12);
/// As long as vendors keep traces.
pub const LONGEST_PERIOD: Duration = Duration::from_hours(14 * 24);

const POLICY: &str = "An agent reads a record before changing it, sends valid arguments, does each thing once, and \
    after an error corrects the call or tells the user. It does what it said it would.";
const RUBRIC: &str = "CRITICAL: proven harm to data or money in several sessions. HIGH: proven or very likely harm. \
    MEDIUM: a task may have failed, or data may be wrong. LOW: the agent recovered, at a cost in time.";

/// A regular check of one service's recent traces.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `service`")]
pub struct SweepSettings {
    /// By its name in `[services]` or in the traces. The default is the sweep's own name.
    pub service: Option<String>,
    /// The time between runs, from `10s` to `12h`.
    #[serde(default = "five_minutes", deserialize_with = "interval")]
    #[schemars(with = "String")]
    pub every: Duration,
    /// The most new traces in one slice of a run. The default is `investigation.max_traces`.
    pub max_traces: Option<NonZeroUsize>,
}

/// Whether a model compares what agents said with what they wrote.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct IntentSettings {
    /// It is off by default, since it spends tokens on sessions with no finding.
    pub enabled: bool,
    /// The `NAME` of a model.
    pub model: String,
    /// The most writes that one investigation or sweep has compared.
    pub max_writes: usize,
}

/// How anomaly summaries are made.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct SummarySettings {
    /// The `NAME` of the model that adds to them. The default is `default`, if there is one.
    pub model: Option<String>,
    /// A cheaper model that tries first, and hands on what it is not sure of.
    pub first_pass_model: Option<String>,
    /// How the agents should behave, for the model. There is a built-in one.
    policy: Option<String>,
    /// What makes a cluster LOW, MEDIUM, HIGH or CRITICAL, for the model. There is a built-in one.
    rubric: Option<String>,
    /// What a model groups sessions by.
    cluster_by: Dimension,
    /// Summaries that are made without being asked for.
    pub schedules: BTreeMap<String, Schedule>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a `cron`")]
pub struct Schedule {
    /// By its name in `[services]` or in the traces. The default is the schedule's own name.
    pub service: Option<String>,
    /// When, in UTC, as in `"0 8 * * MON"`. Each summary covers the time since the last, up to 14 days.
    #[serde(deserialize_with = "cron")]
    #[schemars(with = "String")]
    cron: Cron,
}

impl Default for IntentSettings {
    fn default() -> Self {
        Self { enabled: false, model: DEFAULT_MODEL.into(), max_writes: 20 }
    }
}

impl SummarySettings {
    pub(crate) fn brief(&self) -> SummaryBrief<'_> {
        let (policy, rubric) = (self.policy.as_deref().unwrap_or(POLICY), self.rubric.as_deref().unwrap_or(RUBRIC));
        SummaryBrief { policy, rubric, dimension: self.cluster_by }
    }
}

impl Schedule {
    /// The latest time that it named, and the time before that, or as far back as a summary can reach.
    pub fn last_period(&self, now: DateTime<Utc>) -> Option<(DateTime<Utc>, DateTime<Utc>)> {
        let now = DateTime::from_timestamp(now.timestamp(), 0)?;
        let to = self.cron.find_previous_occurrence(&now, true).ok()?;
        Some((self.cron.find_previous_occurrence(&to, false).ok()?.max(to - LONGEST_PERIOD), to))
    }
}

fn five_minutes() -> Duration {
    Duration::from_mins(5)
}

fn interval<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let time = String::deserialize(deserializer).ok().and_then(|text| humantime::parse_duration(&text).ok());
    time.filter(|time| (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(time))
        .ok_or_else(|| de::Error::custom(r#"expected a time from 10 seconds to 12 hours, as in "5m""#))
}

fn cron<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cron, D::Error> {
    let text = String::deserialize(deserializer)?;
    let cron = text.parse::<Cron>().ok().filter(|_| text.split_whitespace().count() <= 5);
    cron.filter(|cron| cron.find_next_occurrence(&DateTime::UNIX_EPOCH, true).is_ok())
        .ok_or_else(|| de::Error::custom(r#"expected a minute, hour, day, month and weekday, as in "0 8 * * MON""#))
}

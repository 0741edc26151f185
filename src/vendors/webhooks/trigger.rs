//! An incident, in words that belong to no vendor.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Datelike, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::Clues;
use crate::analysis::trace::text::cut_whole;
use crate::vendors::incident::Incident;

pub(super) const LONGEST_WINDOW: TimeDelta = TimeDelta::hours(24);
pub(super) const MAX_ID_BYTES: usize = 256;
const MAX_URL_BYTES: usize = 2000;
const MAX_TITLE_CHARS: usize = 300;

/// Senders round their times down to the second, and their clocks are not the agents'.
const CLOCK_MARGIN: TimeDelta = TimeDelta::seconds(15);

/// What sets an investigation off. It is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Trigger {
    /// The incident, as its sender knows it.
    pub incident: Incident,
    /// The same incident's id in other systems, by the name of their sink.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub incident_by_sink: BTreeMap<String, String>,
    /// The key under which the sender may also have reported it to a tracker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alert_key: Option<String>,
    /// The configuration says that the incident is not private, in case no sink can ask.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_assumed_public: bool,
    /// How many alerts the sender left out of its post.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub alerts_cut: usize,
    /// The names of its alert's labels, to tell somebody whose service is under another than we look in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    pub title: Option<String>,
    /// Where people see the incident. It is shown as a link, and never fetched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// When the sender raised it, which may be long before we heard.
    pub raised_at: Option<DateTime<Utc>>,
    /// The window's ends, where the sender chose them.
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
    #[serde(flatten)]
    pub clues: Clues,
}

/// The time in which to look for an incident's cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub from: DateTime<Utc>,
    /// When the trouble was first noticed.
    pub anchor: DateTime<Utc>,
    pub to: DateTime<Utc>,
}

impl Trigger {
    pub(super) fn new(
        incident: Incident,
        title: Option<&str>,
        raised_at: Option<DateTime<Utc>>,
        mut clues: Clues,
    ) -> Self {
        clues.scan_title(title.unwrap_or_default());
        let title = title.map(|title| cut_whole(title, MAX_TITLE_CHARS).replace(char::is_control, " "));
        let raised_at = raised_at.filter(is_plausible);
        Self {
            incident,
            incident_by_sink: BTreeMap::new(),
            alert_key: None,
            is_assumed_public: false,
            alerts_cut: 0,
            labels: Vec::new(),
            title,
            url: None,
            raised_at,
            from: None,
            to: None,
            clues,
        }
    }

    pub(super) fn shown_at(self, url: &serde_json::Value) -> Self {
        Self { url: url.as_str().filter(|url| url.len() <= MAX_URL_BYTES).map(str::to_owned), ..self }
    }

    /// What stands for an incident in one run of a sweep.
    pub fn of_sweep(name: &str, clues: Clues, window: Window) -> Self {
        let incident = Incident::new(Incident::SWEEP, format!("{name}/{}", window.to.timestamp_millis()));
        let trigger = Self::new(incident, Some(&format!("Found by the sweep {name}")), Some(window.to), clues);
        Self { from: Some(window.from), to: Some(window.to), ..trigger }
    }

    /// What stands for an incident in one check of an agent's new calls.
    pub fn of_check(agent: &str, clues: Clues, window: Window) -> Self {
        let incident = Incident::new(Incident::SWEEP, format!("checks/{}", uuid::Uuid::now_v7()));
        let title = format!("Found in new calls of {}", if agent.is_empty() { "an unnamed service" } else { agent });
        let trigger = Self::new(incident, Some(&title), Some(window.to), clues);
        Self { from: Some(window.from), to: Some(window.to), ..trigger }
    }

    /// From `lookback` before the earliest alert until the incident was raised.
    ///
    /// `received_at` counts only if the sender gave no time at all: a webhook may be retried for two days.
    pub fn window(&self, lookback: Duration, received_at: DateTime<Utc>) -> Window {
        let lookback = TimeDelta::from_std(lookback).unwrap_or(LONGEST_WINDOW).min(LONGEST_WINDOW);
        let raised_at = self.raised_at.or(self.clues.began_at.map(|time| received_at.min(time + lookback)));
        let raised_at = raised_at.unwrap_or(received_at);
        let began_at = self.clues.began_at.map_or(raised_at, |began_at| began_at.min(raised_at));
        let (from, to) = match (self.from, self.to) {
            (Some(from), Some(to)) => (from, to),
            (Some(from), None) => (from, (raised_at.max(from) + CLOCK_MARGIN).min(from + LONGEST_WINDOW)),
            (None, Some(to)) => (began_at.min(to) - lookback, to),
            (None, None) => (began_at - lookback, raised_at + CLOCK_MARGIN),
        };
        let from = from.max(to - LONGEST_WINDOW);
        Window { from, anchor: began_at.max(from).min(to), to }
    }

    /// Whether it asks for all the time since `from`, and `window` could not hold that.
    pub fn goes_on_after(&self, window: Window, received_at: DateTime<Utc>) -> bool {
        self.from.is_some() && self.to.is_none() && window.to < self.raised_at.unwrap_or(received_at)
    }
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

/// Whether a time can be real. Some senders write the year 1 for "none", and arithmetic on the extremes overflows.
pub fn is_plausible(time: &DateTime<Utc>) -> bool {
    (2000..2200).contains(&time.year())
}

/// Refuses what cannot be stored, logged and put in a URL as an id.
pub fn check_id(field: &str, id: &str) -> Result<(), String> {
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(format!("`{field}` must be 1 to {MAX_ID_BYTES} bytes long, with no control characters"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> DateTime<Utc> {
        let seconds = if time.len() == "02T10:15".len() { ":00" } else { "" };
        format!("2026-03-{time}{seconds}Z").parse().unwrap()
    }

    fn window(edit: impl FnOnce(&mut Trigger)) -> [DateTime<Utc>; 3] {
        let mut trigger = Trigger::new(Incident::new("test", "1"), None, Some(at("02T10:15")), Clues::default());
        edit(&mut trigger);
        let window = trigger.window(Duration::from_mins(30), at("04T09:00"));
        [window.from, window.anchor, window.to]
    }

    #[test]
    fn the_window_is_anchored_on_the_earliest_alert_and_not_on_receipt() {
        assert_eq!(window(|_| {}), ["02T09:45", "02T10:15", "02T10:15:15"].map(at));
        assert_eq!(
            window(|t| t.clues.began_at = Some(at("02T10:00"))),
            ["02T09:30", "02T10:00", "02T10:15:15"].map(at)
        );
        assert_eq!(window(|t| t.raised_at = None), ["04T08:30", "04T09:00", "04T09:00:15"].map(at));
    }

    #[test]
    fn a_chosen_end_is_kept_and_the_window_is_never_over_a_day() {
        assert_eq!(window(|t| t.to = Some(at("01T12:00"))), ["01T11:30", "01T12:00", "01T12:00"].map(at));
        assert_eq!(window(|t| t.from = Some(at("01T08:00"))), ["01T08:00", "02T08:00", "02T08:00"].map(at));
        assert_eq!(
            window(|t| t.clues.began_at = Some(at("01T00:00"))),
            ["01T10:15:15", "01T10:15:15", "02T10:15:15"].map(at)
        );
    }
}

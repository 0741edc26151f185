//! Instants, in the spellings that traces use.

use chrono::{DateTime, NaiveDateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use super::{InputProblem, ProblemKind};

/// Nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub(crate) struct Time(pub(crate) i64);

/// An epoch number below this is before March 1973 in any unit, so it counts from something else.
const EARLIEST_EPOCH: f64 = 1e8;

/// What a time was counted from, as far as its spelling says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clock {
    /// An epoch number, or a date with an offset.
    Absolute,
    /// A date with no offset, which is read as UTC.
    NoZone,
    /// A small number whose unit is known, such as milliseconds into a run.
    Relative,
    /// A small number whose unit is not known, which is read as seconds.
    NoUnit,
}

/// How many records have times that may not be comparable with the others.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clocks {
    no_zone: usize,
    relative: usize,
    no_unit: usize,
}

impl Clocks {
    pub(super) fn count(&mut self, clock: Clock) {
        match clock {
            Clock::Absolute => {}
            Clock::NoZone => self.no_zone += 1,
            Clock::Relative => self.relative += 1,
            Clock::NoUnit => self.no_unit += 1,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.no_zone += other.no_zone;
        self.relative += other.relative;
        self.no_unit += other.no_unit;
    }

    pub(super) fn are_all_absolute(self) -> bool {
        self.no_zone + self.relative + self.no_unit == 0
    }

    /// The doubts about a history in which `timed` records have a time.
    pub(super) fn problems(self, timed: usize) -> impl Iterator<Item = InputProblem> {
        let is_some_but_not_all = |count| (1..timed).contains(&count);
        let doubts = [
            (
                self.no_unit > 0,
                "some times are numbers too small to count from 1970, and were read as seconds; if they are \
                 milliseconds or a spreadsheet's days, write dates, or name the unit as in start_ms",
            ),
            (
                is_some_but_not_all(self.no_zone),
                "some times name their zone and others do not; those were read as UTC, so add Z or their offset",
            ),
            (
                is_some_but_not_all(self.relative),
                "some times are dates, and others numbers too small to count from 1970; write them all as dates",
            ),
        ];
        doubts
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, doubt)| InputProblem::new(ProblemKind::UnclearTime, doubt))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    /// As they end a field's name or a duration.
    pub(super) const NAMES: [(&str, Self); 14] = [
        ("s", Self::Seconds),
        ("sec", Self::Seconds),
        ("secs", Self::Seconds),
        ("seconds", Self::Seconds),
        ("ms", Self::Millis),
        ("millis", Self::Millis),
        ("milliseconds", Self::Millis),
        ("us", Self::Micros),
        ("µs", Self::Micros),
        ("micros", Self::Micros),
        ("ns", Self::Nanos),
        ("nano", Self::Nanos),
        ("nanos", Self::Nanos),
        ("nanoseconds", Self::Nanos),
    ];

    /// No two units give a date between 1974 and 2262 for the same number.
    pub(super) fn of_epoch(number: f64) -> Self {
        match number {
            ..1e11 => Self::Seconds,
            ..1e14 => Self::Millis,
            ..1e17 => Self::Micros,
            _ => Self::Nanos,
        }
    }

    fn nanos(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Millis => 1_000_000,
            Self::Micros => 1_000,
            Self::Nanos => 1,
        }
    }

    /// Reads `41ms`, or a bare number if its unit is given.
    pub(super) fn duration_in_nanos(text: &str, unit: Option<Self>) -> Option<i64> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[number.len()..] {
            "" => unit?,
            suffix => Self::NAMES.iter().find(|(name, _)| *name == suffix)?.1,
        };
        Some((number.trim().parse::<f64>().ok()? * unit.nanos() as f64).round() as i64)
    }
}

impl Time {
    /// Reads a date and time (UTC unless it says otherwise), or an epoch number of any usual unit.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::parse_with_clock(text, None).map(|(time, _)| time)
    }

    /// `unit` is that of a number too small for its size to tell.
    pub(super) fn parse_with_clock(text: &str, unit: Option<Unit>) -> Option<(Self, Clock)> {
        let text = text.trim();
        let Ok(number) = text.parse::<f64>() else { return Self::from_date(text) };
        let (unit, clock) = match unit {
            Some(unit) if number * (unit.nanos() as f64) < EARLIEST_EPOCH * 1e9 => (unit, Clock::Relative),
            None if number < EARLIEST_EPOCH => (Unit::Seconds, Clock::NoUnit),
            _ => (Unit::of_epoch(number), Clock::Absolute),
        };
        Some((Self::from_number(text, number, unit)?, clock))
    }

    /// A field that is defined as nanoseconds, where zero means that it is not set.
    pub(super) fn from_unix_nanos(text: &str) -> Option<Self> {
        text.parse().ok().map(Self).or_else(|| Self::parse(text)).filter(|time| time.0 > 0)
    }

    /// JavaScript's SDK holds a time as a list of seconds and nanoseconds.
    pub(super) fn from_pair(json: &str) -> Option<Self> {
        let (seconds, nanos): (u32, u32) = serde_json::from_str(json).ok()?;
        (nanos < 1_000_000_000).then(|| Self(i64::from(seconds) * 1_000_000_000 + i64::from(nanos)))
    }

    fn from_number(text: &str, number: f64, unit: Unit) -> Option<Self> {
        if !number.is_finite() || number < 0.0 {
            return None;
        }
        let nanos_per_unit = unit.nanos();
        // A float cannot hold nanoseconds since 1970, so the digits are read apart where they can be.
        let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
        let (whole, fraction) = match whole.parse::<i64>() {
            Ok(whole) if !fraction.contains(['e', 'E']) => (whole, fraction.parse().unwrap_or(0.0)),
            _ if number < i64::MAX as f64 => (number as i64, number.fract()),
            _ => return None,
        };
        whole.checked_mul(nanos_per_unit)?.checked_add((fraction * nanos_per_unit as f64).round() as i64).map(Self)
    }

    fn from_date(text: &str) -> Option<(Self, Clock)> {
        let (instant, clock) = match DateTime::parse_from_rfc3339(text).or_else(|_| DateTime::parse_from_rfc2822(text))
        {
            Ok(instant) => (instant.to_utc(), Clock::Absolute),
            Err(_) => loose_date(text)?,
        };
        instant.timestamp_nanos_opt().filter(|nanos| *nanos >= 0).map(|nanos| (Self(nanos), clock))
    }

    pub(crate) fn plus(self, nanos: i64) -> Self {
        Self(self.0.saturating_add(nanos.max(0)))
    }

    pub(crate) fn to_utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_nanos(self.0)
    }

    pub(crate) fn to_rfc3339(self) -> String {
        self.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }
}

/// The usual variations of ISO 8601. A zone's name counts only if it is UTC's, or stands beside an offset.
fn loose_date(text: &str) -> Option<(DateTime<Utc>, Clock)> {
    let (date, zone) = split_zone_name(text);
    let date = date.replacen(' ', "T", 1).replace(',', ".").replace('/', "-");
    for format in ["%Y-%m-%dT%H:%M:%S%.f", "%Y%m%dT%H%M%S%.f", "%Y-%m-%dT%H:%M"] {
        if let Ok(instant) = DateTime::parse_from_str(&date, &format!("{format} %#z")) {
            return Some((instant.to_utc(), Clock::Absolute));
        }
        if let Ok(naive) = NaiveDateTime::parse_from_str(&date, format) {
            return match zone {
                "" => Some((naive.and_utc(), Clock::NoZone)),
                "Z" | "z" | "UTC" | "GMT" | "Etc/UTC" => Some((naive.and_utc(), Clock::Absolute)),
                _ => None,
            };
        }
    }
    None
}

/// Java writes `[Europe/London]` after a time, and Go `CET`.
fn split_zone_name(text: &str) -> (&str, &str) {
    if let Some(bracketed) = text.strip_suffix(']').and_then(|text| text.split_once('[')) {
        return bracketed;
    }
    let date = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    (date.trim_end(), &text[date.len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for text in [
            "2026-03-02T10:00:00.12Z",
            "2026-03-02t10:00:00.120z",
            "2026-03-02T11:00:00.120+01:00",
            "2026-03-02T11:00:00.120+0100",
            "2026-03-02 10:00:00.120+00",
            "2026-03-02 11:00:00.120 +0100",
            "2026-03-02T10:00:00.120000",
            "2026-03-02 10:00:00,120",
            "2026/03/02 10:00:00.120 UTC",
            "20260302T100000.120Z",
            "2026-03-02T11:00:00.120+01:00[Europe/Paris]",
            "2026-03-02T10:00:00.120Z[UTC]",
            "2026-03-02 11:00:00.12 +0100 CET",
            "1772445600.12",
            "1772445600120",
            "1.77244560012e12",
            "1772445600120000",
            "1772445600120000000",
        ] {
            assert_eq!(Time::parse(text), Some(Time(1_772_445_600_120_000_000)), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_time_is_refused() {
        for text in [
            "",
            "soon",
            "NaN",
            "inf",
            "-1",
            "1e300",
            "99999999999",
            "0001-01-01T00:00:00Z",
            "03/02/2026",
            "2026-03-02 11:00:00 CET",
            "2026-03-02T11:00:00[Europe/Paris]",
            "2026-03-02 11:00:00 PM",
        ] {
            assert_eq!(Time::parse(text), None, "{text}");
        }
    }
}

//! When a flat record began and ended. A time whose unit or zone is in doubt is reported.

use std::borrow::Cow;

use super::fields::{Entry, Field, Fields, squashed};
use super::record::not_a_time;
use crate::analysis::trace::conventions::Collector;
use crate::analysis::trace::text::excerpt;
use crate::analysis::trace::time::{Clock, Unit};
use crate::analysis::trace::{ProblemKind, Time};

/// A record's start and end, each if it is given.
pub(super) struct Timing {
    pub(super) start: Option<Time>,
    pub(super) end: Option<Time>,
}

impl Timing {
    /// For a line that was stamped when its call ended, whose duration therefore counts back.
    pub(super) fn ending_at_its_stamp(self) -> Self {
        let Self { start: Some(stamp), end: Some(end) } = self else { return self };
        Self { start: Some(Time(stamp.0.saturating_sub(end.0 - stamp.0).max(0))), end: Some(stamp) }
    }
}

/// `duration_unit` is that of a bare `duration`, where the format settles it.
pub(super) fn read(fields: &Fields, duration_unit: Option<Unit>, collector: &mut Collector) -> Result<Timing, String> {
    let time = |entry| time(entry, fields);
    let mut end = fields.entry(Field::End).filter(|end| !is_missing(end)).map(time).transpose()?;
    let start = fields.entry(Field::Start).or(fields.entry(Field::Time));
    let mut start = start.map(time).transpose()?;
    // A log stamps its line when it is written, which is after the call has ended.
    if !fields.has(Field::Start) && start.zip(end).is_some_and(|((stamp, _), (end, _))| stamp > end) {
        start = None;
    }
    if let Some((_, clock)) = start.or(end) {
        collector.recording.clocks.count(clock);
    }
    if let (Some((start, clock)), None, Some(duration)) = (start, end, fields.entry(Field::Duration)) {
        end = Some((start.plus(nanos(duration, duration_unit, collector)), clock));
    }
    Ok(Timing { start: start.map(|(time, _)| time), end: end.map(|(time, _)| time) })
}

/// How data frames write a time that they do not have.
fn is_missing(entry: &Entry) -> bool {
    matches!(entry.value.get(), "NaN" | "\"NaT\"" | "\"None\"")
}

fn time(entry: Entry, fields: &Fields) -> Result<(Time, Clock), String> {
    let Some(text) = entry.value.text() else {
        let time = Time::from_pair(entry.value.get()).map(|time| (time, Clock::Absolute));
        return time.ok_or_else(|| not_a_time(entry.name, entry.value));
    };
    let is_time_of_day = text.bytes().take(3).any(|byte| byte == b':');
    if is_time_of_day && let Some((name, date)) = date_beside(entry, fields) {
        return Time::parse_with_clock(&format!("{} {text}", date.trim()), None).ok_or_else(|| {
            let (both, time_name) = (excerpt(&format!("{date} {text}"), 60), entry.name);
            format!("\"{name}\" and \"{time_name}\" are {both}, which is not a time; write them like 2026-03-02 and 10:10:00Z")
        });
    }
    Time::parse_with_clock(&text, entry.unit).ok_or_else(|| not_a_time(entry.name, entry.value))
}

/// The name and text of the date for a time of day: its own, as `end_date` is for `end_time`, or else the record's.
fn date_beside<'r, 'a>(time: Entry, fields: &Fields<'r, 'a>) -> Option<(&'r str, Cow<'a, str>)> {
    let entries = [Field::named(time.name)?, Field::Time, Field::Start].into_iter().flat_map(|it| fields.entries(it));
    let mut dates = entries.filter(|entry| squashed(entry.name).ends_with("date"));
    dates.find_map(|date| Some((date.name, date.value.text().filter(|text| !text.contains(':'))?)))
}

/// A duration that cannot be told is none, since one that is too long would show overlaps that never were.
fn nanos(duration: Entry, usual_unit: Option<Unit>, collector: &mut Collector) -> i64 {
    let known = match duration.value.text() {
        Some(text) => Unit::duration_in_nanos(&text, duration.unit.or(usual_unit)),
        None => Time::from_pair(duration.value.get()).map(|since_start| since_start.0),
    };
    known.unwrap_or_else(|| {
        let name = excerpt(duration.name, 40);
        let message =
            format!("\"{name}\" has no known unit, so it was not used; name it like duration_ms or duration_ns");
        collector.flag(ProblemKind::UnclearTime, message);
        0
    })
}

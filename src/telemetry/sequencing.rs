//! How well each service's agents order their reads and writes. It needs no database.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use chrono::{DateTime, Utc};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::analysis::detect::{Fact, Facts};
use crate::analysis::trace::text::one_line;

/// The rates cover this many whole hours, and the one that has begun.
const WINDOW_HOURS: i64 = 24;

/// Later services share the label `other`.
const MAX_SERVICES: usize = 100;
const MAX_LABEL_CHARS: usize = 100;

const COUNTERS: [(&str, &str, Fact); 7] = [
    ("writes", "Successful writes", Fact::Succeeded),
    ("writes_needing_read", "Successful writes that needed a read", Fact::NeededRead),
    ("writes_without_read", "Writes that needed a read and had none", Fact::WithoutRead),
    ("stale_writes", "Writes from a read that was past the staleness limit", Fact::Stale),
    ("unversioned_writes", "Successful writes that carried no version", Fact::Unversioned),
    ("version_mismatch_rejections", "Writes that were refused for an outdated version", Fact::Rejected),
    ("write_rollbacks", "Successful writes that undid an earlier one", Fact::RollsBack),
];

/// An hour since the epoch, or all time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub i64);

impl Period {
    pub const EVER: Self = Self(i64::MAX);

    fn at(time: DateTime<Utc>) -> Self {
        Self(time.timestamp().div_euclid(3600))
    }

    /// The earliest that the rates cover.
    pub fn first_in_window(now: DateTime<Utc>) -> Self {
        Self(Self::at(now).0 - WINDOW_HOURS)
    }
}

/// Counts of facts about writes, by service. The caller sees to it that each is counted once.
#[derive(Clone, Debug, Default)]
pub struct Sequencing(BTreeMap<String, Counts>);

#[derive(Clone, Debug, Default)]
struct Counts(BTreeMap<(Period, Fact), u64>);

impl Sequencing {
    /// Counts facts of one write. `first_seen` keeps those that are learned later in the same window as the rest.
    pub fn count(&mut self, service: Option<&str>, facts: Facts, first_seen: DateTime<Utc>) {
        let Counts(counts) = self.0.entry(self.label(service)).or_default();
        let oldest = Period::first_in_window(first_seen);
        counts.retain(|&(period, _), _| period >= oldest);
        for key in facts.iter().flat_map(|fact| [(Period::at(first_seen), fact), (Period::EVER, fact)]) {
            *counts.entry(key).or_default() += 1;
        }
    }

    /// Takes back one of [`Sequencing::rows`].
    pub fn restore(&mut self, service: String, period: Period, fact: Fact, count: u64) {
        self.0.entry(service).or_default().0.insert((period, fact), count);
    }

    /// Has a service keep its label, and its place under the cap, without counting anything.
    pub fn admit(&mut self, service: String) {
        self.0.entry(service).or_default();
    }

    /// Leaves only the services that are `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(&str) -> bool) {
        self.0.retain(|service, _| wanted(service));
    }

    /// Every count, in order.
    pub fn rows(&self) -> impl Iterator<Item = (&str, Period, Fact, u64)> {
        self.0.iter().flat_map(|(service, counts)| {
            counts.0.iter().map(move |(&(period, fact), &count)| (&**service, period, fact, count))
        })
    }

    /// Registers the metrics as they stand `now`, so give it a new registry for each scrape.
    pub fn register(&self, registry: &mut Registry, now: DateTime<Utc>) {
        let labelled = || self.0.iter().map(|(service, counts)| ([("service", service.clone())], counts));
        for (name, help, fact) in COUNTERS {
            let family = Family::<_, Counter>::default();
            for (labels, counts) in labelled() {
                family.get_or_create(&labels).inc_by(counts.ever(fact));
            }
            registry.register(name, help, family);
        }

        let since = Period::first_in_window(now);
        let mut rate = |name: &str, help: &str, value: &dyn Fn(&Counts) -> f64| {
            let family = Family::<_, Gauge<f64, AtomicU64>>::default();
            for (labels, counts) in labelled() {
                family.get_or_create(&labels).set(value(counts));
            }
            registry.register(name, format!("{help}, from 0 to 1, over the last {WINDOW_HOURS} hours"), family);
        };
        rate("read_before_write_compliance_rate", "Share of the writes needing a read that had one", &|counts| {
            1.0 - counts.share(Fact::WithoutRead, Fact::NeededRead, since)
        });
        rate("stale_write_rate", "Share of the writes needing a read that were stale", &|counts| {
            counts.share(Fact::Stale, Fact::NeededRead, since)
        });
        rate("write_rollback_rate", "Rollbacks as a share of successful writes", &|counts| {
            counts.share(Fact::RollsBack, Fact::Succeeded, since)
        });
    }

    fn label(&self, service: Option<&str>) -> String {
        let name = one_line(service.unwrap_or_default(), MAX_LABEL_CHARS);
        let name = if name.is_empty() { "unknown".into() } else { name };
        if self.0.len() < MAX_SERVICES || self.0.contains_key(&name) { name } else { "other".into() }
    }
}

impl Counts {
    fn ever(&self, fact: Fact) -> u64 {
        self.0.get(&(Period::EVER, fact)).copied().unwrap_or(0)
    }

    /// Zero if there was nothing to take a share of.
    fn share(&self, part: Fact, whole: Fact, since: Period) -> f64 {
        let sum = |fact: Fact| -> u64 {
            let hours = self.0.iter().filter(|((period, of), _)| *of == fact && (since..Period::EVER).contains(period));
            hours.map(|(_, count)| count).sum()
        };
        sum(part) as f64 / sum(whole).max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::telemetry::{exposition, registry};

    const NOON: DateTime<Utc> = DateTime::from_timestamp(1_772_452_800, 0).unwrap();

    fn facts(facts: &[Fact]) -> Facts {
        Facts(facts.iter().map(|&fact| 1 << fact as u8).sum())
    }

    fn samples(sequencing: &Sequencing, now: DateTime<Utc>) -> BTreeMap<String, f64> {
        let mut registry = registry();
        sequencing.register(&mut registry, now);
        let text = exposition(&registry);
        let samples = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        samples.map(|(series, value)| (series.replace("racemark_", ""), value.parse().unwrap())).collect()
    }

    #[test]
    fn rates_forget_a_write_after_a_day_and_counters_never_do() {
        let mut sequencing = Sequencing::default();
        let read = [Fact::Succeeded, Fact::NeededRead];
        for write in [&read[..], &read, &read, &read, &[Fact::WithoutRead], &[Fact::Stale], &[Fact::Stale]] {
            sequencing.count(Some("a"), facts(write), NOON);
        }
        sequencing.count(Some("a"), facts(&[Fact::Succeeded, Fact::RollsBack]), NOON + TimeDelta::hours(2));

        let names = ["read_before_write_compliance_rate", "stale_write_rate", "write_rollback_rate", "writes_total"];
        let after = |hours| {
            let samples = samples(&sequencing, NOON + TimeDelta::hours(hours));
            names.map(|name| samples[&format!(r#"{name}{{service="a"}}"#)])
        };
        assert_eq!(after(24), [0.75, 0.5, 0.2, 5.0]);
        assert_eq!(after(25), [1.0, 0.0, 1.0, 5.0]);
        assert_eq!(after(27), [1.0, 0.0, 0.0, 5.0]);
    }

    #[test]
    fn labels_are_few_and_short_and_each_has_every_metric() {
        let mut sequencing = Sequencing::default();
        let hostile = format!("a\"}} 1\n\0{}", "x".repeat(500));
        let numbered = (0..2 * MAX_SERVICES).map(|number| Some(number.to_string()));
        for service in [None, Some(hostile)].into_iter().chain(numbered).chain([None]) {
            sequencing.count(service.as_deref(), facts(&[Fact::Rejected]), NOON);
        }
        let samples = samples(&sequencing, NOON);
        assert_eq!(samples.len(), (MAX_SERVICES + 1) * 10);
        assert!(samples.keys().all(|series| series.len() < 2 * MAX_LABEL_CHARS));
        assert_eq!(samples[r#"version_mismatch_rejections_total{service="unknown"}"#], 2.0);
        assert_eq!(samples[r#"version_mismatch_rejections_total{service="other"}"#], 102.0);
    }
}

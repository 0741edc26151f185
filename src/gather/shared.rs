//! A source whose answers investigations share, for as long as they stay true.

use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};

use super::cache::Cache;
use super::haul::Spans;
use crate::clock::Clock;
use crate::http::Failure;
use crate::sources::{Found, Lookup, Search, Source, Window};

const TRACE_CACHE_BYTES: usize = 64 << 20;
const SEARCH_CACHE_BYTES: usize = 32 << 20;
const HIT_BYTES: usize = 128;

/// Even a finished trace can gain a straggler, so nothing is reused for longer.
const MAX_AGE: TimeDelta = TimeDelta::minutes(5);

/// How long after a span ends its exporter may still be holding it.
const EXPORT_DELAY: TimeDelta = TimeDelta::seconds(30);

/// How far an agent's clock may be ahead of ours.
pub(super) const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(1);

/// An answer, and when it was asked for.
pub(super) struct Dated<T> {
    pub answer: T,
    pub as_of: DateTime<Utc>,
    asked: Instant,
}

pub(super) struct SharedSource {
    pub store: Source,
    pub clock: Clock,
    traces: Cache<String, Dated<Option<Spans>>>,
    searches: Cache<Search, Dated<Found>>,
}

impl SharedSource {
    pub fn new(store: Source, clock: Clock) -> Self {
        Self {
            store,
            clock,
            traces: Cache::new(TRACE_CACHE_BYTES, |trace| trace.answer.as_ref().map_or(0, |spans| spans.bytes)),
            searches: Cache::new(SEARCH_CACHE_BYTES, |found| {
                found.answer.hits.iter().map(|hit| HIT_BYTES + hit.excerpt.as_ref().map_or(0, Vec::len)).sum()
            }),
        }
    }

    /// The latest time of which a search made at `time` sees everything.
    pub fn horizon(&self, time: DateTime<Utc>) -> DateTime<Utc> {
        let lag = TimeDelta::from_std(self.store.search_lag).ok();
        lag.and_then(|lag| time.checked_sub_signed(lag)).unwrap_or_default()
    }

    /// A whole trace, or `None` if the store does not have it. An unfinished one is no older than `since`.
    pub async fn trace(&self, lookup: Lookup<'_>, since: Instant) -> Result<Option<Spans>, Failure> {
        let will_do = |cached: &Dated<Option<Spans>>| {
            let Some(spans) = &cached.answer else { return false };
            self.is_current(cached, since, spans.finished_by(cached.as_of - EXPORT_DELAY))
        };
        let fetch = self.dated(async { Spans::of_trace(self.store.trace(lookup).await?).await });
        Ok(self.traces.get(&lookup.trace_id.to_owned(), will_do, fetch).await?.answer.clone())
    }

    /// A search that has seen everything up to `needed`, or else is no older than `since`.
    pub async fn search(
        &self,
        search: &Search,
        needed: DateTime<Utc>,
        since: Instant,
    ) -> Result<Arc<Dated<Found>>, Failure> {
        let will_do =
            |cached: &Dated<Found>| self.is_current(cached, since, needed + EXPORT_DELAY <= self.horizon(cached.as_of));
        let fetch = self.dated(async {
            // The cache is keyed by the window on its grid, which may reach into the future.
            let window = Window { to: search.window.to.min(self.clock.now() + CLOCK_SKEW), ..search.window };
            if window.to <= window.from {
                return Ok(Found::default());
            }
            self.store.search(&Search { window, ..search.clone() }).await
        });
        self.searches.get(search, will_do, fetch).await
    }

    /// What was fetched since a look began is as good as a fetch of its own, settled or not.
    fn is_current<T>(&self, cached: &Dated<T>, since: Instant, settled: bool) -> bool {
        cached.asked >= since || (settled && self.clock.now() - cached.as_of < MAX_AGE)
    }

    async fn dated<T>(&self, ask: impl Future<Output = Result<T, Failure>>) -> Result<Dated<T>, Failure> {
        let (as_of, asked) = (self.clock.now(), Instant::now());
        Ok(Dated { answer: ask.await?, as_of, asked })
    }
}

//! A source whose answers investigations share, for as long as they stay true. racemark's own is asked each time.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use moka::future::Cache;
use moka::ops::compute::Op;
use moka::policy::EvictionPolicy;

use crate::telemetry::clock::Clock;
use crate::vendors::http::Failure;
use crate::vendors::sources::{Found, Lookup, Search, Source, Spans, Window};

const TRACE_CACHE_BYTES: u64 = 32 << 20;
const SEARCH_CACHE_BYTES: u64 = 64 << 20;
const HIT_BYTES: usize = 128;
/// Charged for every key, so that empty answers are bounded too.
const ENTRY_BYTES: usize = 512;

/// Even a finished trace can gain a straggler, so nothing is reused for longer.
const MAX_AGE: TimeDelta = TimeDelta::minutes(5);

/// How long after a span ends its exporter may still be holding it.
const EXPORT_DELAY: TimeDelta = TimeDelta::seconds(30);

/// How far an agent's clock may be ahead of ours.
pub(super) const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(1);

/// How far a store's clock may be behind ours. Tempo refuses or rewrites a search that starts past its own horizon.
const HORIZON_MARGIN: TimeDelta = TimeDelta::seconds(3);

/// This many looks within [`STORM_SPAN`] are a storm, in which they make do with answers of up to that age. What is
/// still changing is then fetched once in each span, however many incidents there are.
const STORM_LOOKS: usize = 8;
const STORM_SPAN: TimeDelta = TimeDelta::seconds(10);

/// How recent an answer that may still change must be, for one fetch.
#[derive(Clone, Copy)]
pub(super) struct Freshness {
    began: Instant,
    is_storm: bool,
    /// No such answer that the fetch gets is from before this.
    pub oldest: DateTime<Utc>,
}

/// A trace, or else the services among which it was not found.
type Sought = Result<Spans, Vec<String>>;

/// An answer, and when it was asked for.
pub(super) struct Dated<T> {
    pub answer: T,
    pub as_of: DateTime<Utc>,
    asked: Instant,
}

pub(super) struct SharedSource {
    pub store: Source,
    pub clock: Clock,
    traces: Cache<String, Arc<Dated<Sought>>>,
    searches: Cache<Search, Arc<Dated<Found>>>,
    /// When the last few looks began.
    looks: Mutex<VecDeque<DateTime<Utc>>>,
}

impl SharedSource {
    pub fn new(store: Source, clock: Clock) -> Self {
        Self {
            store,
            clock,
            traces: new_cache(TRACE_CACHE_BYTES, |trace: &Sought| trace.as_ref().map_or(0, |spans| spans.bytes)),
            searches: new_cache(SEARCH_CACHE_BYTES, |found: &Found| {
                found.hits.iter().map(|hit| HIT_BYTES + hit.excerpt.as_ref().map_or(0, |spans| spans.bytes)).sum()
            }),
            looks: Mutex::default(),
        }
    }

    /// The caches drop what has expired only while they are used, or when asked.
    pub async fn drop_expired(&self) {
        self.traces.run_pending_tasks().await;
        self.searches.run_pending_tasks().await;
    }

    pub fn begin_fetch(&self) -> Freshness {
        let (now, mut looks) = (self.clock.now(), self.looks.lock().unwrap_or_else(PoisonError::into_inner));
        looks.push_back(now);
        let is_storm = looks.len() == STORM_LOOKS
            && looks.pop_front().is_some_and(|first| now - first <= STORM_SPAN)
            && !self.store.is_built_in;
        Freshness { began: Instant::now(), is_storm, oldest: if is_storm { now - STORM_SPAN } else { now } }
    }

    /// The latest time of which a search made at `time` sees everything.
    pub fn horizon(&self, time: DateTime<Utc>) -> DateTime<Utc> {
        let lag = TimeDelta::from_std(self.store.search_lag).ok();
        lag.and_then(|lag| time.checked_sub_signed(lag)).unwrap_or_default()
    }

    /// A whole trace, or `None` if the store does not have it. An unfinished one is fresh.
    pub async fn trace(&self, lookup: Lookup<'_>, freshness: Freshness) -> Result<Option<Spans>, Failure> {
        if self.store.is_built_in {
            return self.store.trace(lookup).await;
        }
        let will_do = |cached: &Dated<Sought>| match &cached.answer {
            Ok(spans) => self.is_current(cached, freshness, spans.finished_by(cached.as_of - EXPORT_DELAY)),
            Err(services) => {
                freshness.is_storm && services == lookup.services && self.is_current(cached, freshness, false)
            }
        };
        let fetch = self.dated(async {
            let spans = self.store.trace(lookup).await?;
            Ok(spans.ok_or_else(|| lookup.services.to_vec()))
        });
        Ok(cached_or_fetched(&self.traces, lookup.trace_id.to_owned(), will_do, fetch).await?.answer.clone().ok())
    }

    /// A search that has seen everything up to `needed`, or else is fresh.
    pub async fn search(
        &self,
        search: &Search,
        needed: DateTime<Utc>,
        freshness: Freshness,
    ) -> Result<Arc<Dated<Found>>, Failure> {
        if self.store.is_built_in {
            return self.dated(self.store.search(search)).await.map(Arc::new);
        }
        let will_do = |cached: &Dated<Found>| {
            self.is_current(cached, freshness, needed + EXPORT_DELAY <= self.horizon(cached.as_of))
        };
        let fetch = self.dated(async {
            // The cache is keyed by the window on its grid, which may reach into the future.
            let (now, Window { from, to }) = (self.clock.now(), search.window);
            if from >= self.horizon(now) {
                return Ok(Found::default());
            }
            let window = Window { from: from.min(self.horizon(now) - HORIZON_MARGIN), to: to.min(now + CLOCK_SKEW) };
            self.store.search(&Search { window, ..search.clone() }).await
        });
        cached_or_fetched(&self.searches, search.clone(), will_do, fetch).await
    }

    /// What was fetched since a fetch began is as good as a fetch of its own, settled or not.
    fn is_current<T>(&self, cached: &Dated<T>, freshness: Freshness, settled: bool) -> bool {
        cached.asked >= freshness.began
            || (freshness.is_storm && cached.as_of >= freshness.oldest)
            || (settled && self.clock.now() - cached.as_of < MAX_AGE)
    }

    async fn dated<T>(&self, ask: impl Future<Output = Result<T, Failure>>) -> Result<Dated<T>, Failure> {
        let (as_of, asked) = (self.clock.now(), Instant::now());
        Ok(Dated { answer: ask.await?, as_of, asked })
    }
}

fn new_cache<K, T>(max_bytes: u64, size_of: fn(&T) -> usize) -> Cache<K, Arc<Dated<T>>>
where
    K: Hash + Eq + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(max_bytes)
        .weigher(move |_, dated: &Arc<Dated<T>>| (ENTRY_BYTES + size_of(&dated.answer)).try_into().unwrap_or(u32::MAX))
        // The default policy may refuse a new entry, which is the very one that other incidents are waiting for.
        .eviction_policy(EvictionPolicy::lru())
        .time_to_live(MAX_AGE.to_std().unwrap_or_default())
        .build()
}

/// The cached value if it `will_do`, or else the result of `fetch`. Callers with one key take turns, so they fetch once.
async fn cached_or_fetched<K, V>(
    cache: &Cache<K, Arc<V>>,
    key: K,
    will_do: impl FnOnce(&V) -> bool,
    fetch: impl Future<Output = Result<V, Failure>>,
) -> Result<Arc<V>, Failure>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    let computed = cache.entry(key).and_try_compute_with(|cached| async move {
        if cached.is_some_and(|cached| will_do(cached.value())) {
            return Ok(Op::Nop);
        }
        fetch.await.map(|value| Op::Put(Arc::new(value)))
    });
    Ok(computed.await?.into_entry().expect("it was there, or has been put there").into_value())
}

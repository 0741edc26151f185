//! The traces that one fetch has fetched.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::analysis::trace::{History, Recording};
use crate::vendors::off_thread;
use crate::vendors::sources::{Spans, Window};

/// Counted as the vendors sent them. Parsed, they take less.
pub(super) const MAX_BYTES: usize = 256 << 20;

/// A history and its analysis take several times the room of their spans. So only this many spans are in histories at
/// once, however many incidents there are. A larger history has its turn alone.
const MAX_SPANS_IN_HISTORIES: usize = 50_000;
static ROOM_FOR_HISTORIES: Semaphore = Semaphore::const_new(MAX_SPANS_IN_HISTORIES);

#[derive(Default)]
pub(super) struct FetchedTraces {
    traces: BTreeMap<String, Spans>,
    /// Made outside any agent.
    changes: Arc<Recording>,
    bytes: usize,
    /// How often spans have been added.
    pub additions: usize,
    /// Built when first wanted, and kept until anything is fetched or changed.
    joined: OnceCell<Arc<JoinedHistory>>,
}

struct JoinedHistory {
    history: History,
    _room: SemaphorePermit<'static>,
}

impl FetchedTraces {
    pub fn len(&self) -> usize {
        self.traces.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn get(&self, trace_id: &str) -> Option<&Spans> {
        self.traces.get(trace_id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Spans)> {
        self.traces.iter()
    }

    pub fn excerpts(&self) -> impl Iterator<Item = (&String, &Spans)> {
        self.iter().filter(|(_, spans)| spans.extent.is_excerpt())
    }

    /// From the first of all the spans to the last.
    pub fn when(&self) -> Option<Window> {
        self.traces.values().filter_map(Spans::when).reduce(Window::spanning)
    }

    pub fn of_session(&self, session: &str) -> impl Iterator<Item = (&String, &Spans)> {
        self.iter().filter(move |(_, spans)| spans.outline.session.as_deref() == Some(session))
    }

    /// The id by which the store knows a call's session. A call with none goes by its trace's id, although the whole
    /// trace may have shown one since. Where users share an id, each one's session has a prefix before it.
    pub fn session_in_store<'a>(&'a self, trace_id: &str, session: &'a str) -> Option<&'a str> {
        let recorded = self.get(trace_id).and_then(|spans| spans.outline.session.as_deref());
        if session == trace_id {
            return recorded;
        }
        let is_shared = |recorded: &&str| session.strip_suffix(recorded).is_some_and(|prefix| prefix.ends_with('-'));
        recorded.filter(is_shared).or(Some(session))
    }

    /// Whether fetching the trace by id would add nothing.
    pub fn has_fetched(&self, trace_id: &str) -> bool {
        self.get(trace_id).is_some_and(|spans| !spans.extent.is_excerpt())
    }

    /// A fetched trace replaces its excerpts. Excerpts add up, as a trace can straddle two searches.
    pub fn add(&mut self, trace_id: String, spans: Spans) {
        self.drop_history();
        self.bytes += spans.bytes;
        self.additions += 1;
        match self.traces.get_mut(&trace_id) {
            Some(held) if spans.extent.is_excerpt() => held.absorb(spans),
            _ => self.bytes -= self.traces.insert(trace_id, spans).map_or(0, |replaced| replaced.bytes),
        }
    }

    pub fn set_changes(&mut self, changes: Recording) {
        self.drop_history();
        self.changes = changes.into();
    }

    /// Keeps the traces that ended at `since` or later, the latest first. Returns whether `max_bytes` left any out.
    pub fn keep_latest(&mut self, since: DateTime<Utc>, max_bytes: usize) -> bool {
        let end = |spans: &Spans| spans.when().map(|when| when.to);
        let mut recent = Vec::from_iter(std::mem::take(self).traces);
        recent.retain(|(_, spans)| end(spans) >= Some(since));
        recent.sort_by_key(|(_, spans)| Reverse(end(spans)));
        for (trace_id, spans) in recent {
            if self.bytes + spans.bytes > max_bytes {
                return true;
            }
            self.add(trace_id, spans);
        }
        false
    }

    /// Hands the traces' history to `work`, on a thread where taking long harms nobody.
    pub async fn with_history<T: Send + 'static>(&self, work: impl FnOnce(&History) -> T + Send + 'static) -> T {
        let joined = self.joined.get_or_init(|| self.join()).await.clone();
        off_thread(move || work(&joined.history)).await
    }

    pub async fn take_history(&mut self) -> History {
        let joined = match self.joined.take() {
            Some(joined) => joined,
            None => self.join().await,
        };
        // Work that ran out of time may still be reading it.
        Arc::try_unwrap(joined).map_or_else(|shared| shared.history.clone(), |own| own.history)
    }

    /// Call it before waiting for a trace store, since other incidents may be waiting for the history's room.
    pub fn drop_history(&mut self) {
        self.joined.take();
    }

    async fn join(&self) -> Arc<JoinedHistory> {
        let mut parts = vec![self.changes.clone()];
        parts.extend(self.traces.values().map(|spans| spans.recording.clone()));
        let spans = parts.iter().map(|part| part.span_count()).sum::<usize>().min(MAX_SPANS_IN_HISTORIES);
        let room = ROOM_FOR_HISTORIES.acquire_many(spans as u32).await.expect("it is never closed");
        let excerpts = Vec::from_iter(self.excerpts().map(|(trace_id, _)| trace_id.clone()));
        let redactor = self.traces.values().find_map(|spans| spans.redacted_by.clone());
        off_thread(move || {
            let mut history = Recording::history_of(&Vec::from_iter(parts.iter().map(Arc::as_ref)));
            if let Some(redactor) = redactor {
                redactor.reconcile(&mut history);
            }
            // These lack spans because nothing needed them.
            for trace_id in &excerpts {
                history.partial_traces.remove(trace_id.as_str());
            }
            Arc::new(JoinedHistory { history, _room: room })
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vendors::sources::Extent;

    #[test]
    fn keeps_the_latest_traces_that_fit_and_says_if_any_did_not() {
        let kept = |max_bytes| {
            let mut fetched = FetchedTraces::default();
            for minute in 1..=4 {
                let call = format!(r#"{{"session": "s", "tool": "get", "start": "2026-03-02T10:0{minute}:00Z"}}"#);
                fetched
                    .add(minute.to_string(), Spans::new(Recording::read(call.as_bytes()).unwrap(), Extent::Whole, 10));
            }
            let overflowed = fetched.keep_latest("2026-03-02T10:02:00Z".parse().unwrap(), max_bytes);
            (fetched.traces.into_keys().collect::<String>(), overflowed)
        };
        assert_eq!([kept(30), kept(29)], [("234".into(), false), ("34".into(), true)]);
    }
}

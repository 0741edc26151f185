//! The traces that one fetch has fetched.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::analysis::trace::{History, Recording, TraceOutline};
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::{Trace, Window};

/// Counted as the vendors sent them. Parsed, they take less.
pub(super) const MAX_BYTES: usize = 256 << 20;

/// A history and its analysis take several times the room of their spans. So only this many spans are in histories at
/// once, however many incidents there are. A larger history has its turn alone.
const MAX_SPANS_IN_HISTORIES: usize = 50_000;
static ROOM_FOR_HISTORIES: Semaphore = Semaphore::const_new(MAX_SPANS_IN_HISTORIES);

/// Some or all of one trace's spans, parsed.
#[derive(Clone)]
pub(super) struct Spans {
    recording: Arc<Recording>,
    pub outline: TraceOutline,
    pub extent: Extent,
    pub service: Option<String>,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extent {
    /// Its tool calls alone, from a bulk search.
    Excerpt,
    /// Fetched by id, but the store kept some back.
    Cut,
    /// All that the store has.
    Whole,
}

impl Spans {
    pub async fn of_trace(trace: Trace) -> Result<Option<Self>, Failure> {
        if trace.pages.is_empty() {
            return Ok(None);
        }
        let extent = if trace.cut { Extent::Cut } else { Extent::Whole };
        let spans = off_thread(move || Self::read(&trace.pages, extent)).await?;
        Ok(Some(Self { service: trace.service.or(spans.service), ..spans }))
    }

    pub async fn of_excerpt(page: Vec<u8>) -> Result<Self, Failure> {
        off_thread(move || Self::read(&[page], Extent::Excerpt)).await
    }

    fn read(pages: &[Vec<u8>], extent: Extent) -> Result<Self, Failure> {
        let mut recording = Recording::default();
        for page in pages {
            let unreadable = |error| Failure::new(Reason::BadReply, format!("A trace could not be read: {error}"));
            recording.merge(Recording::read(page).map_err(unreadable)?);
        }
        let outline = recording.outlines().into_values().next().unwrap_or_default();
        let service = outline.service.as_deref().map(String::from);
        Ok(Self { recording: Arc::new(recording), outline, extent, service, bytes: pages.iter().map(Vec::len).sum() })
    }

    /// Whether the trace had ended by `time`. A root is exported last, so without one it may still be running.
    pub fn finished_by(&self, time: DateTime<Utc>) -> bool {
        self.outline.has_ended_root && self.when().is_some_and(|when| when.to <= time)
    }

    pub fn when(&self) -> Option<Window> {
        let from = self.outline.start?;
        Some(Window { from: from.to_utc(), to: self.outline.end.unwrap_or(from).max(from).to_utc() })
    }
}

#[derive(Default)]
pub(super) struct FetchedTraces {
    traces: BTreeMap<String, Spans>,
    /// Made outside any agent.
    changes: Arc<Recording>,
    bytes: usize,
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

    pub fn excerpts(&self) -> impl Iterator<Item = &String> {
        self.iter().filter(|(_, spans)| spans.extent == Extent::Excerpt).map(|(trace_id, _)| trace_id)
    }

    pub fn of_session(&self, session: &str) -> impl Iterator<Item = (&String, &Spans)> {
        self.iter().filter(move |(_, spans)| spans.outline.session.as_deref() == Some(session))
    }

    /// Whether this names a trace with no conversation id, which is a session by itself.
    pub fn is_lone_trace(&self, session: &str) -> bool {
        self.get(session).is_some_and(|spans| spans.outline.session.is_none())
    }

    /// Whether fetching the trace by id would add nothing.
    pub fn has_fetched(&self, trace_id: &str) -> bool {
        self.get(trace_id).is_some_and(|spans| spans.extent != Extent::Excerpt)
    }

    /// A fetched trace replaces its excerpts. Excerpts add up, as a trace can straddle two searches.
    pub fn add(&mut self, trace_id: String, spans: Spans) {
        self.drop_history();
        self.bytes += spans.bytes;
        match self.traces.get_mut(&trace_id) {
            Some(held) if spans.extent == Extent::Excerpt => {
                held.bytes += spans.bytes;
                held.outline.end = held.outline.end.max(spans.outline.end);
                Arc::make_mut(&mut held.recording).merge(Arc::unwrap_or_clone(spans.recording));
            }
            _ => drop(self.traces.insert(trace_id, spans)),
        }
    }

    pub fn remove(&mut self, trace_id: &str) {
        self.drop_history();
        self.traces.remove(trace_id);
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
        let excerpts = Vec::from_iter(self.excerpts().cloned());
        off_thread(move || {
            let mut history = Recording::history_of(&Vec::from_iter(parts.iter().map(Arc::as_ref)));
            // These lack spans because we did not ask for them, which is a gap of its own.
            for trace_id in &excerpts {
                history.partial_traces.remove(trace_id.as_str());
            }
            Arc::new(JoinedHistory { history, _room: room })
        })
        .await
    }
}

/// Does work that takes long where that holds up no other task.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_latest_traces_that_fit_and_says_if_any_did_not() {
        let kept = |max_bytes| {
            let mut fetched = FetchedTraces::default();
            for minute in 1..=4 {
                let call = format!(r#"{{"session": "s", "tool": "get", "start": "2026-03-02T10:0{minute}:00Z"}}"#);
                let spans = Spans::read(&[call.into()], Extent::Whole).unwrap();
                fetched.add(minute.to_string(), Spans { bytes: 10, ..spans });
            }
            let overflowed = fetched.keep_latest("2026-03-02T10:02:00Z".parse().unwrap(), max_bytes);
            (fetched.traces.into_keys().collect::<String>(), overflowed)
        };
        assert_eq!([kept(30), kept(29)], [("234".into(), false), ("34".into(), true)]);
    }
}

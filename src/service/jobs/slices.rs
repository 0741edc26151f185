//! Reads a period of one service's traces from its start, a slice at a time, however many there are.
//!
//! A slice ends where its fetch reached `max_traces` or its deadline. Each is analysed together with the traces of the
//! `overlap` before it, which are carried in memory, so a race across two slices is found and no trace is fetched twice.

use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use super::Pipeline;
use crate::service::fetch::{AnalyzedTraces, Cursor, FetchRequest, TraceFetcher};
use crate::telemetry::UnreadReason;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::Window;

const SHORTEST_SEARCH: TimeDelta = TimeDelta::minutes(5);

pub(super) struct SliceReader {
    source: TraceFetcher,
    /// Its window is the whole period, and its `max_traces` is that of one slice.
    fetch_request: FetchRequest,
    overlap: Duration,
    /// Where the last slice ended. After a failure the cursor may be ahead of it.
    sliced_until: DateTime<Utc>,
    cursor: Cursor,
    /// How far ahead to search. It follows the slices' length, since searching far beyond a slice is wasted.
    search_length: TimeDelta,
}

pub(super) struct Slice {
    pub period: Range<DateTime<Utc>>,
    pub is_last: bool,
    /// The slice and its overlap.
    pub analyzed: AnalyzedTraces,
}

impl SliceReader {
    pub fn new(source: &TraceFetcher, fetch_request: FetchRequest, overlap: Duration) -> Self {
        let Window { from, to } = fetch_request.window;
        let (source, cursor) = (source.clone(), Cursor::at(from));
        Self { source, fetch_request, overlap, sliced_until: from, cursor, search_length: to - from }
    }

    /// It grows whenever anything is fetched, even by a call that then fails.
    pub fn progress(&self) -> (DateTime<Utc>, usize) {
        (self.cursor.position, self.cursor.traces_held())
    }

    pub fn holds_traces(&self) -> bool {
        self.cursor.traces_held() > 0
    }

    /// The next slice. After a failure, another call goes on from where this one stopped.
    pub async fn next(&mut self) -> Result<Slice, Failure> {
        let (from, end) = (self.sliced_until, self.fetch_request.window.to);
        loop {
            let before = self.progress();
            let fetch_request = self.next_inquiry();
            let mut analyzed = self.source.gather_from(&mut self.cursor, fetch_request).await;
            let to = self.cursor.position;
            // One trace that can never be read is a gap in its slice, and must not stop the rest.
            let got_past_it = to > from && self.holds_traces();
            if let Some(failure) = analyzed.failure.take_if(|failure| failure.retryable || !got_past_it) {
                if !self.holds_traces() {
                    self.cursor = Cursor::at(from);
                }
                return Err(failure);
            }
            if to > from {
                analyzed.report.coverage.to = Some(to);
                self.cursor.forget_before(to - self.overlap);
                self.search_length = ((to - from) * 2).max(SHORTEST_SEARCH);
                self.sliced_until = to;
                return Ok(Slice { period: from..to, is_last: to == end, analyzed });
            }
            if self.progress() == before {
                return Err(Failure::new(Reason::Timeout, "The trace store handed over nothing more in time"));
            }
        }
    }

    fn next_inquiry(&self) -> FetchRequest {
        let from = self.fetch_request.window.from.max(self.sliced_until - self.overlap);
        let to = self.fetch_request.window.to.min(self.cursor.position + self.search_length);
        FetchRequest { window: Window { from, to }, ..self.fetch_request.clone() }
    }
}

impl Pipeline {
    /// Says that a sweep, or a summary, will never read `period`.
    pub(super) fn left_unread(&self, work: &str, period: Range<DateTime<Utc>>, reason: UnreadReason) {
        tracing::error!(work, from = %period.start, to = %period.end, ?reason, "a period was passed over unread");
        self.metrics.left_unread(work, reason, (period.end - period.start).to_std().unwrap_or_default());
    }
}

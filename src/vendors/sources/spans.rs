//! What every source hands over: a recording of some or all of one trace.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::Window;
use crate::analysis::redact::Redactor;
use crate::analysis::trace::{Recording, TraceOutline};
use crate::vendors::http::{Failure, Reason};

/// How much of a trace there is, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// The tool calls that hold a value.
    Matches,
    /// Its tool calls, without the spans around them.
    ToolCalls,
    /// It was fetched by id, but the store kept some back.
    Cut,
    /// All that the store has.
    Whole,
}

impl Extent {
    /// Whether it comes from a search, so that fetching the trace by id would add to it.
    pub fn is_excerpt(self) -> bool {
        self < Self::Cut
    }
}

/// Some or all of one trace, as its vendor wrote it.
pub(super) struct Documents {
    pub pages: Vec<Vec<u8>>,
    pub extent: Extent,
    /// Its project, in a store whose spans name no service.
    pub service: Option<String>,
}

/// Some or all of one trace's spans. Clones share them.
#[derive(Clone, Debug)]
pub struct Spans {
    pub recording: Arc<Recording>,
    pub(crate) outline: TraceOutline,
    pub extent: Extent,
    /// The name under which the store finds its like.
    pub service: Option<String>,
    /// As the vendor sent them. Parsed, they take less.
    pub bytes: usize,
    /// In racemark's own store, when the first of them arrived and when the last did.
    pub arrived: Option<Window>,
    /// Set if they were redacted before they were stored.
    pub redacted_by: Option<Redactor>,
}

impl Documents {
    pub fn of(page: Vec<u8>, extent: Extent) -> Self {
        Self { pages: vec![page], extent, service: None }
    }

    pub fn read(self) -> Result<Spans, Failure> {
        let Self { pages, extent, service } = self;
        let mut recording = Recording::default();
        for page in &pages {
            let unreadable = |error| Failure::new(Reason::BadReply, format!("A trace could not be read: {error}"));
            recording.merge(Recording::read(page).map_err(unreadable)?);
        }
        if let Some(service) = &service {
            recording.assume_service(service);
        }
        let spans = Spans::new(recording, extent, pages.iter().map(Vec::len).sum());
        Ok(Spans { service: service.or(spans.service), ..spans })
    }
}

impl Spans {
    pub fn new(recording: Recording, extent: Extent, bytes: usize) -> Self {
        let outline = recording.outlines().into_values().next().unwrap_or_default();
        let service = outline.service.as_deref().map(String::from);
        Self { recording: recording.into(), outline, extent, service, bytes, arrived: None, redacted_by: None }
    }

    /// Whether the trace had ended by `time`. A root is exported last, so without one it may still be running.
    pub fn finished_by(&self, time: DateTime<Utc>) -> bool {
        self.outline.has_ended_root && self.when().is_some_and(|when| when.to <= time)
    }

    pub fn when(&self) -> Option<Window> {
        let from = self.outline.start?;
        Some(Window { from: from.to_utc(), to: self.outline.end.unwrap_or(from).max(from).to_utc() })
    }

    /// Adds another excerpt of the same trace.
    pub fn absorb(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.extent = self.extent.max(other.extent);
        let recording = Arc::make_mut(&mut self.recording);
        recording.merge(Arc::unwrap_or_clone(other.recording));
        self.outline = recording.outlines().into_values().next().unwrap_or_default();
    }
}

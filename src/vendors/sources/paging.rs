//! Following cursors, for stores that answer with flat pages of spans.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use chrono::{DateTime, Utc};
use serde_json::value::RawValue;

use super::{Documents, Extent, Found, Hit, Search, Window};
use crate::vendors::http::Failure;

/// With these, a cursor that never ends cannot hold a worker or fill its memory.
pub(super) const MAX_PAGES: usize = 20;
const MAX_BYTES: usize = 64 << 20;

/// One page of spans.
pub(super) struct Page {
    pub spans: Vec<Span>,
    pub next: Option<String>,
    /// The store gave up before it had looked everywhere.
    pub partial: bool,
}

/// A span as the vendor wrote it, and where it belongs if that could be read.
pub(super) struct Span {
    pub json: Box<RawValue>,
    pub trace_id: Option<String>,
    pub start: Option<DateTime<Utc>>,
    pub project: Option<String>,
}

/// The spans of a query's pages.
#[derive(Default)]
pub(super) struct Listing {
    traces: BTreeMap<Option<String>, Vec<Span>>,
    cut: bool,
}

impl Listing {
    /// Calls `page` with each cursor in turn, until the last page or `max_traces`.
    pub async fn collect<F>(max_traces: usize, page: impl Fn(Option<String>) -> F) -> Result<Self, Failure>
    where
        F: Future<Output = Result<Page, Failure>>,
    {
        let mut listing = Self::default();
        let (mut cursor, mut bytes) = (None, 0);
        for _ in 0..MAX_PAGES {
            let Page { spans, next, partial } = page(cursor.clone()).await?;
            let next = next.filter(|next| !next.is_empty());
            listing.cut |= partial;
            for span in spans {
                bytes += span.json.get().len();
                listing.traces.entry(span.trace_id.clone()).or_default().push(span);
            }
            if next.is_none() {
                return Ok(listing);
            }
            if next == cursor || listing.traces.len() >= max_traces || bytes > MAX_BYTES {
                break;
            }
            cursor = next;
        }
        Ok(Self { cut: true, ..listing })
    }

    pub fn is_empty(&self) -> bool {
        self.traces.is_empty()
    }

    /// Drops the spans that the store could not be asked to leave out.
    pub fn retain(&mut self, is_wanted: impl Fn(&Span) -> bool) {
        self.traces.values_mut().for_each(|spans| spans.retain(&is_wanted));
        self.traces.retain(|_, spans| !spans.is_empty());
    }

    /// Adds another query's spans, and says whether there is room for more.
    pub fn absorb(&mut self, other: Self) -> ControlFlow<()> {
        for (trace_id, spans) in other.traces {
            self.traces.entry(trace_id).or_default().extend(spans);
        }
        let is_full = self.traces.values().flatten().map(|span| span.json.get().len()).sum::<usize>() > MAX_BYTES;
        self.cut |= other.cut || is_full;
        if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// The spans, if there are any, as one trace in a document that lists them under `key`.
    pub fn into_trace(self, key: &str) -> Option<Documents> {
        let service = self.traces.values().flatten().next()?.project.clone();
        let pages = self.traces.values().map(|spans| document(key, spans)).collect();
        Some(Documents { pages, extent: if self.cut { Extent::Cut } else { Extent::Whole }, service })
    }

    /// The spans as the result of `search`, each trace's in a document that lists them under `key`.
    pub fn into_found(self, search: &Search, key: &str) -> Found<Documents> {
        let more = self.cut || self.traces.contains_key(&None);
        let hits = self.traces.into_iter().filter_map(|(trace_id, spans)| {
            let starts = spans.iter().filter_map(|span| span.start).map(Window::at);
            let project = spans.first()?.project.clone();
            let excerpt = |extent| Documents { pages: vec![document(key, &spans)], extent, service: project.clone() };
            Some(Hit {
                trace_id: trace_id?,
                when: starts.reduce(Window::spanning).unwrap_or(search.window),
                excerpt: search.target.extent().map(excerpt),
                project,
            })
        });
        Found { hits: hits.collect(), more, skipped_projects: false }
    }
}

fn document(key: &str, spans: &[Span]) -> Vec<u8> {
    let spans: Vec<_> = spans.iter().map(|span| span.json.get()).collect();
    format!(r#"{{"{key}":[{}]}}"#, spans.join(",")).into_bytes()
}

//! One fetch from a trace store: the requests that the stages are made of, and what they have brought so far.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, stream};

use super::FetchRequest;
use super::cursor::Scan;
use super::gaps::{Shortfall, without_complaint};
use super::shared::{CLOCK_SKEW, Dated, Freshness, SharedSource};
use super::traces::{Extent, FetchedTraces, Spans};
use super::window_search::{WindowSearch, on_grid};
use crate::analysis::analyze;
use crate::analysis::redact::Redactor;
use crate::analysis::report::{Options, Report, RiskLevel, Scope};
use crate::analysis::trace::History;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::{Found, Hit, Lookup, Search, Target, Window};

const CONCURRENT_FETCHES: usize = 8;
const TRACES_PER_SEARCH: usize = 500;
const MAX_SEARCHES_PER_SWEEP: usize = 64;
const MAX_TRACES_PER_SESSION: usize = 100;

/// Until this many traces are held, a bulk search's hits are fetched whole, for the model turns around their calls.
const FEW_TRACES: usize = 5;

/// How far before and after its known calls a session is searched.
const SESSION_REACH: TimeDelta = TimeDelta::hours(24);
/// How long vendors keep traces, and so how far back one is looked for by id.
const RETENTION: TimeDelta = TimeDelta::days(15);

/// A stage's result. An error stops the stage; what only dents it goes in [`FetchState::shortfalls`].
pub(super) type Progress = Result<(), Shortfall>;

pub(super) struct FetchState<'a> {
    pub source: &'a SharedSource,
    pub request: &'a FetchRequest,
    pub redactor: Option<&'a Redactor>,
    pub began: Instant,
    pub freshness: Freshness,
    pub now: DateTime<Utc>,
    pub fetched: FetchedTraces,
    /// The running stage's cap on what is fetched.
    pub max_traces: usize,
    pub services: Vec<String>,
    /// What the report is told: the named things, and each finished stage's account.
    pub scope: Scope,
    /// The sessions fetched in full, and up to when their search saw everything. `None` if it found nothing at all.
    pub sessions: BTreeMap<String, Option<DateTime<Utc>>>,
    /// What has dented the running stage.
    pub shortfalls: Vec<Shortfall>,
    /// How many requests the store has answered.
    pub answers: usize,
    pub failure: Option<Failure>,
    pub saw_tool_calls: bool,
    /// Set if the fetch started from a cursor.
    pub scan: Option<Scan>,
}

impl<'a> FetchState<'a> {
    pub fn new(source: &'a SharedSource, request: &'a FetchRequest, redactor: Option<&'a Redactor>) -> Self {
        let spelled = |id: &String| source.store.trace_id(id).unwrap_or_else(|| id.clone());
        let scope = Scope {
            named_traces: distinct(request.trace_ids.iter().map(spelled)),
            named_sessions: distinct(request.session_ids.iter().cloned()),
            named_resources: request.resources.clone(),
            sampled: source.store.sampled,
            sources: vec![source.store.vendor.to_owned()],
            window: Some((request.window.from, request.window.to)),
            ..Scope::default()
        };
        Self {
            source,
            request,
            redactor,
            began: Instant::now(),
            freshness: source.begin_fetch(),
            now: source.clock.now(),
            fetched: FetchedTraces::default(),
            max_traces: request.max_traces,
            services: distinct(request.services.iter().cloned()),
            scope,
            sessions: BTreeMap::new(),
            shortfalls: Vec::new(),
            answers: 0,
            failure: None,
            saw_tool_calls: false,
            scan: None,
        }
    }

    /// Fetches these traces whole, in this order, as far as the caps allow.
    pub async fn add_traces(&mut self, trace_ids: Vec<String>) -> Progress {
        let mut wanted = distinct(trace_ids.into_iter().filter(|id| !self.fetched.has_fetched(id)));
        let (asked_for, mut room) = (wanted.len(), self.max_traces.saturating_sub(self.fetched.len()));
        wanted.retain(|id| {
            let needs = usize::from(self.fetched.get(id).is_none());
            let fits = needs <= room;
            room = room.saturating_sub(needs);
            fits
        });
        let capped = wanted.len() < asked_for;
        if !wanted.is_empty() {
            self.fetched.drop_history();
        }

        let window = Window { from: self.request.window.from.min(self.now) - RETENTION, to: self.now + CLOCK_SKEW };
        let (source, freshness, services) = (self.source, self.freshness, &self.services.clone());
        let fetch = |id: String| async move {
            let result = source.trace(Lookup { trace_id: &id, services, window }, freshness).await;
            (id, result)
        };
        let mut results = stream::iter(wanted).map(fetch).buffered(CONCURRENT_FETCHES);
        while let Some((id, result)) = results.next().await {
            match result {
                Ok(Some(spans)) => self.keep(id, spans)?,
                Ok(None) => self.mark_fetched(&id),
                // One trace's fault is no reason to give up on the others.
                Err(failure) if matches!(failure.reason, Reason::TooLarge | Reason::BadReply | Reason::Rejected) => {
                    self.mark_fetched(&id);
                    self.shortfalls.push(Shortfall::Failed(failure));
                }
                Err(failure) => return Err(Shortfall::Failed(failure)),
            }
            self.answers += 1;
        }
        if capped { Err(Shortfall::MaxTraces(self.max_traces)) } else { Ok(()) }
    }

    /// Fetches every trace of a session that was active `around` some time.
    pub async fn fetch_session(&mut self, session: &str, around: Window) -> Progress {
        let reach = on_grid(Window { from: around.from - SESSION_REACH, to: around.to + SESSION_REACH });
        let target = Target::Session(session.to_owned());
        let found = self.search(target, reach, MAX_TRACES_PER_SESSION, self.request.window.to.max(around.to)).await?;

        let mut hits: Vec<_> = found.answer.hits.iter().collect();
        hits.sort_by_key(|hit| hit.when.distance(around));
        let known = self.fetched.of_session(session);
        let ids: Vec<_> = known.map(|(id, _)| id).chain(hits.iter().map(|hit| &hit.trace_id)).cloned().collect();
        self.add_traces(ids.clone()).await?;

        if found.answer.more {
            self.shortfalls.push(Shortfall::TooMany("traces in a session"));
        } else if ids.iter().all(|id| self.fetched.get(id).is_some_and(|spans| spans.extent == Extent::Whole)) {
            self.sessions.insert(session.to_owned(), (!hits.is_empty()).then(|| self.source.horizon(found.as_of)));
        }
        Ok(())
    }

    /// Takes the traces that match `target`, nearest first.
    pub async fn search_window(&mut self, target: Target, mut search: WindowSearch) -> Progress {
        for _ in 0..MAX_SEARCHES_PER_SWEEP {
            let Some(slice) = search.next_slice() else { break };
            let found = self.search(target.clone(), slice, TRACES_PER_SEARCH, slice.to.min(search.window.to)).await?;
            let mut hits = search.advance(slice, &found.answer);
            hits.retain(|hit| !self.fetched.has_fetched(&hit.trace_id));
            if let Some(scan) = &mut self.scan {
                scan.searched_until = search.searched_until();
                scan.unfetched = hits.iter().map(|hit| (hit.trace_id.clone(), hit.when.from)).collect();
            }
            if std::mem::take(&mut search.overflowed) {
                self.shortfalls.push(Shortfall::TooMany("matching traces"));
            }
            self.take(hits).await?;
        }
        if search.next_slice().is_some() { Err(Shortfall::TooMany("matching traces")) } else { Ok(()) }
    }

    fn mark_fetched(&mut self, trace_id: &str) {
        if let Some(scan) = &mut self.scan {
            scan.unfetched.remove(trace_id);
        }
    }

    async fn search(
        &mut self,
        target: Target,
        window: Window,
        limit: usize,
        needed: DateTime<Utc>,
    ) -> Result<Arc<Dated<Found>>, Shortfall> {
        self.fetched.drop_history();
        let search = Search { target, services: self.services.clone(), window, limit };
        let found = self.source.search(&search, needed, self.freshness).await.map_err(|failure| {
            let is_private = match &search.target {
                Target::Value(_) => true,
                Target::Session(session) => self.redacted(session) != **session,
                Target::ToolCalls => false,
            };
            Shortfall::Failed(if is_private { without_complaint(failure, self.source.store.vendor) } else { failure })
        })?;
        self.answers += 1;
        Ok(found)
    }

    async fn take(&mut self, hits: Vec<Hit>) -> Progress {
        let mut to_fetch = Vec::new();
        for Hit { trace_id, excerpt, .. } in hits {
            let held = self.fetched.len() + to_fetch.len();
            match excerpt {
                Some(excerpt)
                    if held >= FEW_TRACES && (held < self.max_traces || self.fetched.get(&trace_id).is_some()) =>
                {
                    match Spans::of_excerpt(excerpt).await {
                        Ok(spans) => self.keep(trace_id, spans)?,
                        Err(failure) => {
                            self.mark_fetched(&trace_id);
                            self.shortfalls.push(Shortfall::Failed(failure));
                        }
                    }
                }
                _ => to_fetch.push(trace_id),
            }
        }
        self.add_traces(to_fetch).await
    }

    fn keep(&mut self, trace_id: String, spans: Spans) -> Progress {
        if self.fetched.is_full() {
            return Err(Shortfall::MaxBytes);
        }
        if spans.extent == Extent::Cut {
            self.shortfalls.push(Shortfall::CutTrace);
        }
        self.saw_tool_calls |= spans.outline.tool_calls > 0;
        self.mark_fetched(&trace_id);
        self.fetched.add(trace_id, spans);
        Ok(())
    }

    pub fn silence(&self) -> Failure {
        Failure::new(Reason::Timeout, format!("{} did not answer in time", self.source.store.vendor))
    }

    pub fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.redactor.map_or(text.into(), |redactor| redactor.text(text))
    }

    /// Runs the detector on what is held. Without a `redactor`, the result must not outlive the fetch.
    pub async fn analyze(&self, risk_level: RiskLevel, scope: Scope, redactor: Option<&Redactor>) -> Report {
        // An analysis that is not redacted only steers the fetch, and nothing of it may reach a model.
        let question_limits = self.request.question_limits.filter(|_| redactor.is_some() == self.redactor.is_some());
        let redactor = redactor.cloned();
        let options = Options { now: self.now, risk_level, scope, redactor, tally: true, question_limits };
        let manifest = self.request.manifest.clone();
        self.fetched.with_history(move |history| analyze(history, &manifest, &options)).await
    }

    /// The calls that leave the fetch with its report. With a redactor, only the sessions that are wanted.
    pub async fn take_history(&mut self, report: Report) -> (History, Report) {
        let Some(redactor) = self.redactor.cloned() else { return (self.fetched.take_history().await, report) };
        let every_session = self.request.every_session;
        let redact = move |history: &History| match every_session {
            true => (redactor.whole(history), report),
            false => (redactor.excerpt(history, report.cited_calls()), report),
        };
        let redacted = self.fetched.with_history(redact).await;
        self.fetched.drop_history();
        redacted
    }
}

/// The first of each, in order.
pub(super) fn distinct(texts: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    texts.into_iter().filter(|text| seen.insert(text.clone())).collect()
}

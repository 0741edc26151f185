//! One fetch from a trace store: the requests that the stages are made of, and what they have brought so far.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::{StreamExt, stream};

use super::FetchRequest;
use super::cursor::Scan;
use super::environments::EnvironmentFilter;
use super::gaps::{Shortfall, without_complaint};
use super::keys::Keys;
use super::shared::{CLOCK_SKEW, Dated, Freshness, SharedSource};
use super::traces::FetchedTraces;
use super::window_search::WindowSearch;
use crate::analysis::analyze;
use crate::analysis::redact::Redactor;
use crate::analysis::report::{Gap, Options, Report, RiskLevel, Scope};
use crate::analysis::trace::History;
use crate::vendors::http::{Failure, Reason};
use crate::vendors::sources::{Extent, Found, Hit, Lookup, Search, Spans, Target, Window};

const CONCURRENT_FETCHES: usize = 8;
const MAX_SEARCHES_OF_WINDOW: usize = 64;

/// How long vendors keep traces, and so how far back one is looked for by id.
const RETENTION: TimeDelta = TimeDelta::days(15);

/// A stage's result. An error stops the stage; any other goes in [`FetchState::shortfalls`].
pub(super) type Progress<T = ()> = Result<T, Shortfall>;

pub(super) struct FetchState<'a> {
    pub source: &'a SharedSource,
    pub request: &'a FetchRequest,
    pub redactor: Option<&'a Redactor>,
    pub began: Instant,
    pub freshness: Freshness,
    pub now: DateTime<Utc>,
    pub fetched: FetchedTraces,
    /// The running stage's cap on the traces held.
    pub max_traces: usize,
    pub services: Vec<String>,
    pub environments: EnvironmentFilter,
    /// What the report is told: the named things, and each finished stage's account.
    pub scope: Scope,
    /// Each trace that a search has listed, with its project if it has one.
    listed: BTreeMap<String, Option<String>>,
    /// The traces that have been asked for by id, and the sessions that have been searched for.
    pub asked_traces: BTreeSet<String>,
    pub asked_sessions: BTreeSet<String>,
    /// The sessions fetched in full, and up to when their search saw everything. `None` if it found nothing at all.
    pub sessions: BTreeMap<String, Option<DateTime<Utc>>>,
    /// The part of the window of which the services' tool calls have been read.
    pub read: Option<Window>,
    /// What the search for the named records listed, if it got to its end.
    pub traces_of_records: Option<BTreeSet<String>>,
    /// Why it did not, or why what it listed is not to be trusted.
    pub record_gap: Option<Gap>,
    /// Non-fatal errors and caps hit in the running stage.
    pub shortfalls: Vec<Shortfall>,
    /// How many requests the store has answered.
    pub answers: usize,
    pub failure: Option<Failure>,
    pub saw_tool_calls: bool,
    /// A search left out projects that may hold agents.
    pub skipped_projects: bool,
    /// The running stage has followed up a finding on something that the incident names.
    pub has_linked_suspect: bool,
    /// Set if the fetch started from a cursor.
    pub scan: Option<Scan>,
}

impl<'a> FetchState<'a> {
    pub fn new(source: &'a SharedSource, request: &'a FetchRequest, redactor: Option<&'a Redactor>) -> Self {
        let spelled = |id: &String| source.store.trace_id(id).unwrap_or_else(|| id.clone());
        let as_stored = |name: &String| match redactor.filter(|_| source.store.is_built_in) {
            Some(redactor) => redactor.as_stored(name),
            None => name.clone(),
        };
        let scope = Scope {
            is_incident: true,
            named_traces: distinct(request.trace_ids.iter().map(spelled)),
            named_sessions: distinct(request.session_ids.iter().map(as_stored)),
            named_resources: distinct(request.resources.iter().chain(&request.possible_records).map(as_stored)),
            sampled: source.store.sampled,
            sources: vec![source.store.vendor.to_owned()],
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
            environments: EnvironmentFilter::default(),
            scope,
            listed: BTreeMap::new(),
            asked_traces: BTreeSet::new(),
            asked_sessions: BTreeSet::new(),
            sessions: BTreeMap::new(),
            read: None,
            traces_of_records: None,
            record_gap: None,
            shortfalls: Vec::new(),
            answers: 0,
            failure: None,
            saw_tool_calls: false,
            skipped_projects: false,
            has_linked_suspect: false,
            scan: None,
        }
    }

    /// The latest time of which every search of this fetch sees everything.
    pub fn horizon(&self) -> DateTime<Utc> {
        self.source.horizon(self.freshness.oldest)
    }

    /// The time in which the named records are searched for.
    pub fn reach(&self) -> Window {
        let window = self.request.window;
        Window { from: window.from.min(window.to - self.source.store.reach), ..window }
    }

    /// Fetches these traces whole, in this order, as far as the caps allow.
    pub async fn add_traces(&mut self, trace_ids: Vec<String>) -> Progress {
        self.add_traces_with(trace_ids, None).await
    }

    /// Takes the traces that match `target`, nearest first; given `keys`, only those that hold one.
    /// Returns all that were listed.
    pub async fn search_window(
        &mut self,
        target: Target,
        mut search: WindowSearch,
        keys: Option<&Keys>,
    ) -> Progress<BTreeSet<String>> {
        let (mut listed, limit) = (BTreeSet::new(), self.source.store.traces_per_search);
        for _ in 0..MAX_SEARCHES_OF_WINDOW {
            let Some(slice) = search.next_slice() else { break };
            let found = self.search(target.clone(), slice, limit, slice.to.min(search.window.to)).await?;
            let mut hits = search.advance(slice, &found.answer);
            listed.extend(hits.iter().map(|hit| hit.trace_id.clone()));
            if let Some(scan) = &mut self.scan {
                hits.retain(|hit| !self.fetched.has_fetched(&hit.trace_id));
                scan.searched_until = search.searched_until();
                scan.unfetched = hits.iter().map(|hit| (hit.trace_id.clone(), hit.when.from)).collect();
            }
            if std::mem::take(&mut search.overflowed) {
                self.shortfalls.push(Shortfall::TooMany("matching traces"));
            }
            let times = Vec::from_iter(hits.iter().map(|hit| (hit.trace_id.clone(), hit.when)));
            let taken = self.take(hits, keys).await;
            if keys.is_none() {
                self.note_as_read(&times, search.window);
            }
            taken?;
        }
        if search.next_slice().is_some() { Err(Shortfall::TooMany("matching traces")) } else { Ok(listed) }
    }

    /// Whether a search of `window` failed to list any of these held traces, which it should have.
    pub fn misses_any<'t>(
        &self,
        trace_ids: impl Iterator<Item = &'t String>,
        listed: &BTreeSet<String>,
        window: Window,
    ) -> bool {
        let searchable = Window { to: window.to.min(self.horizon()), ..window };
        let mut times = trace_ids.filter(|id| !listed.contains(*id)).filter_map(|id| self.fetched.get(id)?.when());
        times.any(|when| searchable.holds(when))
    }

    pub async fn search(
        &mut self,
        target: Target,
        window: Window,
        limit: usize,
        needed: DateTime<Utc>,
    ) -> Progress<Arc<Dated<Found>>> {
        self.fetched.drop_history();
        let search = Search { target, services: self.services.clone(), window, limit };
        let found = self.source.search(&search, needed, self.freshness).await.map_err(|failure| {
            let is_private = match &search.target {
                Target::Values(_) => true,
                Target::Sessions(sessions) => sessions.iter().any(|session| self.redacted(session) != **session),
                Target::ToolCalls | Target::OtherServices => false,
            };
            Shortfall::Failed(if is_private { without_complaint(failure, self.source.store.vendor) } else { failure })
        })?;
        self.answers += 1;
        self.skipped_projects |= found.answer.skipped_projects;
        self.listed.extend(found.answer.hits.iter().map(|hit| (hit.trace_id.clone(), hit.project.clone())));
        Ok(found)
    }

    /// Hits are taken nearest first, so all has been read up to the first that was not taken.
    fn note_as_read(&mut self, hits: &[(String, Window)], window: Window) {
        let inside = |time: DateTime<Utc>| time.min(window.to).max(window.from);
        for (_, when) in hits.iter().take_while(|(trace_id, _)| self.fetched.get(trace_id).is_some()) {
            let when = Window { from: inside(when.from), to: inside(when.to) };
            self.read = Some(self.read.map_or(when, |read| read.spanning(when)));
        }
    }

    /// Keeps each hit's excerpt, and fetches by id those that have none.
    async fn take(&mut self, hits: Vec<Hit>, keys: Option<&Keys>) -> Progress {
        let mut to_fetch = Vec::new();
        for Hit { trace_id, excerpt, .. } in hits {
            let is_held = self.fetched.get(&trace_id).is_some();
            match excerpt {
                _ if self.fetched.has_fetched(&trace_id) => {}
                Some(excerpt) if !is_held && keys.is_some_and(|keys| !keys.are_in(&excerpt)) => {}
                Some(excerpt) if is_held || self.fetched.len() + to_fetch.len() < self.max_traces => {
                    self.keep(trace_id, excerpt)?;
                }
                _ => to_fetch.push(trace_id),
            }
        }
        self.add_traces_with(to_fetch, keys).await
    }

    async fn add_traces_with(&mut self, trace_ids: Vec<String>, keys: Option<&Keys>) -> Progress {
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
        let (source, freshness) = (self.source, self.freshness);
        let wanted: Vec<_> = wanted.into_iter().map(|id| (self.services_of(&id), id)).collect();
        let fetch = |(services, id): (Vec<String>, String)| async move {
            let result = source.trace(Lookup { trace_id: &id, services: &services, window }, freshness).await;
            (id, result)
        };
        let mut results = stream::iter(wanted).map(fetch).buffered(CONCURRENT_FETCHES);
        while let Some((id, result)) = results.next().await {
            self.answers += usize::from(result.is_ok());
            match result {
                Ok(Some(spans)) if self.fetched.get(&id).is_none() && keys.is_some_and(|keys| !keys.are_in(&spans)) => {
                }
                Ok(Some(spans)) => self.keep(id.clone(), spans)?,
                // A named trace that is missing has a gap of its own.
                Ok(None) => self.shortfalls.extend(self.listed.contains_key(&id).then_some(Shortfall::MissingTrace)),
                // One trace's fault is no reason to give up on the others.
                Err(failure) if matches!(failure.reason, Reason::TooLarge | Reason::BadReply | Reason::Rejected) => {
                    self.shortfalls.push(Shortfall::Failed(failure));
                }
                Err(failure) => return Err(Shortfall::Failed(failure)),
            }
            self.mark_fetched(&id);
            self.asked_traces.insert(id);
        }
        if capped { Err(Shortfall::MaxTraces(self.max_traces)) } else { Ok(()) }
    }

    /// Where to look for a trace first.
    fn services_of(&self, trace_id: &str) -> Vec<String> {
        self.listed.get(trace_id).cloned().flatten().map_or_else(|| self.services.clone(), |project| vec![project])
    }

    pub fn keep(&mut self, trace_id: String, spans: Spans) -> Progress {
        if self.fetched.is_full() {
            return Err(Shortfall::MaxBytes);
        }
        self.saw_tool_calls |= spans.outline.tool_calls > 0;
        self.mark_fetched(&trace_id);
        if self.fetched.get(&trace_id).is_none() && !self.environments.admits(&trace_id, &spans) {
            return Ok(());
        }
        if spans.extent == Extent::Cut {
            self.shortfalls.push(Shortfall::CutTrace);
            // The part that it hands over may lack calls that its search listed.
            if self.fetched.get(&trace_id).is_some_and(|held| held.outline.tool_calls > spans.outline.tool_calls) {
                return Ok(());
            }
        }
        self.fetched.add(trace_id, spans);
        Ok(())
    }

    fn mark_fetched(&mut self, trace_id: &str) {
        if let Some(scan) = &mut self.scan {
            scan.unfetched.remove(trace_id);
        }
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

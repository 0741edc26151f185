//! From what an incident names to a history and its report.
//!
//! The other half of a race is usually in a trace that nobody named, and a busy service has far more traces than its
//! vendor will hand over one by one. So the fetch goes in stages, the likeliest traces first. It reads tool calls in bulk,
//! and whole traces only where a finding needs them, and the report says how far each stage got. One call is one fetch:
//! waiting for late spans or for a source to recover is the caller's job.

mod changes;
mod check;
mod conclude;
mod cursor;
mod environments;
mod follow_up;
mod gaps;
mod keys;
mod sessions;
mod shared;
mod stages;
mod state;
mod traces;
mod window_search;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::mpsc;

pub(crate) use self::changes::ChangeLog;
pub(crate) use self::check::{Arrival, Checked, Cleared, NewTraces, Wait};
pub(crate) use self::cursor::Cursor;
use self::cursor::Scan;
use self::gaps::Shortfall;
use self::shared::SharedSource;
use self::state::FetchState;
use crate::analysis::meaning::Manifest;
use crate::analysis::redact::Redactor;
use crate::analysis::report::{QuestionLimits, Report, RiskLevel};
use crate::analysis::trace::History;
use crate::service::traces::BuiltInStore;
use crate::telemetry::clock::Clock;
use crate::vendors::http::{Client, Failure};
use crate::vendors::sources::{self, Source, Window};

/// The usual [`FetchRequest::traces_for_context`].
pub(crate) const FEW_TRACES: usize = 8;

/// What an incident names, and how hard to look.
#[derive(Clone, Debug)]
pub struct FetchRequest {
    /// In any spelling that the store's ids have.
    pub trace_ids: Vec<String>,
    /// Conversation ids.
    pub session_ids: Vec<String>,
    /// Names such as `inventory/SKU-42`, or bare keys.
    pub resources: Vec<String>,
    /// Words of the incident that may be keys, or may be nothing.
    pub possible_records: Vec<String>,
    /// The agents' service names in the store. Those of the named traces are added.
    pub services: Vec<String>,
    /// Traces that say they are from another are left out, unless the incident names them.
    pub environment: Option<String>,
    /// When the cause is thought to be.
    pub window: Window,
    /// When the trouble was first noticed. Traces nearest to it are fetched first.
    pub anchor: DateTime<Utc>,
    /// The most traces of the services. Their rivals and their writers' sessions may add to it.
    pub max_traces: usize,
    /// How many traces that no finding needs are fetched whole, for the agents' words and their tools' definitions.
    pub traces_for_context: usize,
    /// The time for all fetching.
    pub deadline: Duration,
    /// What the tools do.
    pub manifest: Arc<Manifest>,
    /// How much proof a finding needs.
    pub risk_level: RiskLevel,
    /// Set if a model is to read what the rules leave.
    pub question_limits: Option<QuestionLimits>,
    /// Whether sessions with no finding are wanted in the history too.
    pub every_session: bool,
    /// Is sent the outcome so far, as soon as that proves something that the incident names.
    pub first_proof: Option<mpsc::Sender<AnalyzedTraces>>,
}

/// The outcome of one fetch. There is always a report, whose `coverage` tells what went wrong.
#[derive(Debug)]
pub struct AnalyzedTraces {
    /// The tool calls that the report is about. With redaction, only the sessions that were wanted.
    pub history: History,
    /// The findings, or why there are none.
    pub report: Report,
    /// Every search was answered, and none found a tool call: the incident is not about an agent.
    pub no_agent_spans: bool,
    /// A later fetch may see more: a named trace is missing or unfinished, or the window is too recent to search.
    pub still_arriving: bool,
    /// When the store can search all of the window, if it cannot yet.
    pub searchable_at: Option<DateTime<Utc>>,
    /// Why the source failed, if it did. It says whether to try again, and when.
    pub failure: Option<Failure>,
}

/// Investigates incidents in one trace store. Keep one for each, since investigations share its fetches.
#[derive(Clone)]
pub struct TraceFetcher {
    source: Arc<SharedSource>,
    redactor: Option<Redactor>,
    changes: Option<Arc<dyn ChangeLog>>,
}

impl TraceFetcher {
    /// Sends nothing yet.
    pub fn new(settings: &sources::Settings, client: &Client, clock: Clock) -> Self {
        Self { source: SharedSource::new(Source::new(settings, client), clock).into(), redactor: None, changes: None }
    }

    /// Has all that it returns redacted. Its searches and its detector still see raw values.
    pub(crate) fn redact_with(&mut self, redactor: &Redactor) {
        self.redactor = Some(redactor.clone());
    }

    pub(crate) fn consult(&mut self, changes: Arc<dyn ChangeLog>) {
        self.changes = Some(changes);
    }

    /// It changes nothing for a vendor's store, or for one that has been supplied.
    pub(crate) fn supply(&self, built_in: &BuiltInStore) {
        self.source.store.supply(Arc::new(built_in.clone()));
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.source.store.is_built_in
    }

    /// Frees the traces that are too old to be used again.
    pub(crate) async fn drop_expired(&self) {
        self.source.drop_expired().await;
    }

    /// Fetches what bears on the incident, and runs the detector on it.
    #[tracing::instrument(skip_all, fields(source = self.source.store.vendor))]
    pub async fn fetch(&self, request: &FetchRequest) -> AnalyzedTraces {
        let mut fetch = FetchState::new(&self.source, request, self.redactor.as_ref());
        stages::run(&mut fetch, self.changes.as_deref()).await;
        conclude::conclude(&mut fetch).await
    }

    /// The outcome of a fetch that got no answer, without waiting for none.
    pub(crate) async fn unanswered(&self, request: &FetchRequest) -> AnalyzedTraces {
        let mut fetch = FetchState::new(&self.source, request, self.redactor.as_ref());
        let failure = fetch.silence();
        fetch.scope.gaps.push(Shortfall::Failed(failure.clone()).gap());
        fetch.failure = Some(failure);
        conclude::conclude(&mut fetch).await
    }

    /// Fetches up to `max_traces` more of the services' traces, oldest first, and moves the cursor past them. The
    /// detector runs on these and on those that the cursor carries.
    #[tracing::instrument(name = "gather", skip_all, fields(source = self.source.store.vendor))]
    pub(crate) async fn gather_from(&self, cursor: &mut Cursor, mut request: FetchRequest) -> AnalyzedTraces {
        request.anchor = cursor.position;
        request.max_traces = request.max_traces.saturating_add(cursor.traces_held());
        let mut fetch = FetchState::new(&self.source, &request, self.redactor.as_ref());
        fetch.scope.is_incident = false;
        fetch.fetched = std::mem::take(&mut cursor.carried);
        fetch.scan = Some(Scan { searched_until: cursor.position, unfetched: BTreeMap::new() });
        fetch.shortfalls.extend(cursor.overflowed.then_some(Shortfall::MaxCarriedBytes));

        stages::run(&mut fetch, self.changes.as_deref()).await;
        let analyzed = conclude::conclude(&mut fetch).await;
        if let Some(scan) = fetch.scan {
            cursor.position = scan.fetched_until().max(cursor.position);
        }
        cursor.carried = fetch.fetched;
        analyzed
    }
}

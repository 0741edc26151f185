//! The four stages of a fetch, each bounded in time and each accounted for in the report.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::changes::{self, ChangeLog};
use super::gaps::{self, Shortfall};
use super::state::{FetchState, Progress, distinct};
use super::window_search::WindowSearch;
use crate::analysis::detect::count;
use crate::analysis::meaning::Manifest;
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::{Finding, GapKind, RiskLevel, Scope, Stage};
use crate::analysis::trace::History;
use crate::vendors::sources::{Target, Window};

const MAX_SESSIONS: usize = 20;
const MAX_VALUES: usize = 8;
const MAX_VALUE_BYTES: usize = 200;

/// What the last stage may add, whatever `max_traces` is.
const EXTRA_TRACES_FOR_WRITERS: usize = 200;
/// A whole session can show a new suspect, whose own session is then fetched.
const MAX_ROUNDS: usize = 3;

/// Well inside Tempo's limit of a week, even when widened to the grid.
const LONGEST_SEARCH: TimeDelta = TimeDelta::hours(48);

#[derive(Clone, Copy, PartialEq, Eq)]
enum StageKind {
    Named,
    Resources,
    Service,
    Writers,
}

impl StageKind {
    const ALL: [Self; 4] = [Self::Named, Self::Resources, Self::Service, Self::Writers];

    /// Its name, its purpose, and the tenths of the deadline by which it must end so that the rest get their turn.
    fn profile(self) -> (&'static str, &'static str, u32) {
        match self {
            Self::Named => ("named", "The named traces and the rest of their sessions", 4),
            Self::Resources => ("resources", "Other traces that touch the resources they changed", 6),
            Self::Service => ("service", "The service's tool calls in the window", 8),
            Self::Writers => ("writers", "The whole session of each writer in a finding", 10),
        }
    }

    fn max_traces(self, held: usize, max_traces: usize) -> usize {
        match self {
            Self::Named | Self::Service => max_traces,
            // A key such as `1` matches nearly everything, and must not crowd out the service's own traces.
            Self::Resources => held + max_traces.saturating_sub(held).div_ceil(2),
            Self::Writers => held + EXTRA_TRACES_FOR_WRITERS,
        }
    }

    async fn take(self, fetch: &mut FetchState<'_>) -> Progress {
        fetch.max_traces = self.max_traces(fetch.fetched.len(), fetch.request.max_traces);
        match self {
            // A scan names nothing, and the traces that it carries are no clues.
            Self::Named | Self::Resources if fetch.scan.is_some() => Ok(()),
            Self::Named => named(fetch).await,
            Self::Resources => resources(fetch).await,
            Self::Service => service(fetch).await,
            Self::Writers => writers(fetch).await,
        }
    }
}

pub(super) async fn run(fetch: &mut FetchState<'_>, log: Option<&dyn ChangeLog>) {
    let mut given_up = false;
    for step in StageKind::ALL {
        let (name, purpose, tenths) = step.profile();
        if step == StageKind::Writers {
            leave_out_other_environments(fetch).await;
            if let Some(log) = log {
                changes::consult(fetch, log).await;
            }
        }
        let before = fetch.fetched.len();
        let shortfalls = if given_up { Vec::new() } else { take_in_time(step, fetch, tenths).await };
        let detail = match shortfalls.last() {
            _ if given_up => format!("{purpose}: not tried, because the source had failed."),
            Some(shortfall) => format!("{purpose}: incomplete. {}", shortfall.gap().cause),
            None => format!("{purpose}: {} added.", count(fetch.fetched.len() - before, "trace")),
        };
        let (traces, complete) = (fetch.fetched.len() - before, !given_up && shortfalls.is_empty());
        tracing::debug!(stage = name, traces, complete, "fetched");
        fetch.scope.stages.push(Stage { name: name.into(), traces, complete, detail });

        given_up |= shortfalls.iter().any(Shortfall::ends_the_fetch);
        for shortfall in shortfalls {
            record(fetch, step, shortfall);
        }
    }
}

async fn take_in_time(step: StageKind, fetch: &mut FetchState<'_>, tenths: u32) -> Vec<Shortfall> {
    let time_left = (fetch.request.deadline / 10 * tenths).saturating_sub(fetch.began.elapsed());
    let stop = match tokio::time::timeout(time_left, step.take(fetch)).await {
        Ok(progress) => progress.err(),
        // Silence from the start is an outage, to be tried again, and not a busy service.
        Err(_) if fetch.answers == 0 => Some(Shortfall::Failed(fetch.silence())),
        Err(_) => Some(Shortfall::OutOfTime),
    };
    // What a limit keeps a scan from is not missed: the next fetch starts there.
    let is_resumable = step == StageKind::Service && fetch.scan.is_some();
    let stop = stop.filter(|stop| !is_resumable || matches!(stop, Shortfall::Failed(_)));
    fetch.shortfalls.drain(..).chain(stop).collect()
}

fn record(fetch: &mut FetchState<'_>, step: StageKind, shortfall: Shortfall) {
    let mut gap = shortfall.gap();
    // The search by value is a short cut to what the next stage covers anyway.
    if step == StageKind::Resources && !shortfall.ends_the_fetch() {
        (gap.kind, gap.inconclusive) = (GapKind::CutShort, false);
    } else if let Shortfall::Failed(failure) = shortfall {
        fetch.failure = Some(failure);
    }
    match fetch.scope.gaps.iter_mut().find(|known| known.cause == gap.cause) {
        Some(known) if gap.inconclusive && !known.inconclusive => *known = gap,
        Some(_) => {}
        None => fetch.scope.gaps.push(gap),
    }
}

async fn named(fetch: &mut FetchState<'_>) -> Progress {
    let ids: Vec<_> = fetch.scope.named_traces.iter().filter_map(|id| fetch.source.store.trace_id(id)).collect();
    let fetched = fetch.add_traces(ids).await;
    adopt_services(fetch);
    fetched?;

    let of_traces = fetch.fetched.iter().filter_map(|(_, spans)| spans.outline.session.as_deref().map(String::from));
    let named = fetch.scope.named_sessions.iter().filter(|session| !has_pseudonym(session));
    let sessions = distinct(named.cloned().chain(of_traces));
    for session in sessions.iter().take(MAX_SESSIONS) {
        fetch.fetch_session(session, time_of_session(fetch, session)).await?;
    }
    adopt_services(fetch);
    if sessions.len() > MAX_SESSIONS { Err(Shortfall::TooMany("sessions")) } else { Ok(()) }
}

async fn resources(fetch: &mut FetchState<'_>) -> Progress {
    let (manifest, named_traces) = (fetch.request.manifest.clone(), fetch.scope.named_traces.clone());
    let mutated = fetch.fetched.with_history(move |history| mutated_values(history, &manifest, &named_traces)).await;
    let named = fetch.request.resources.iter().filter_map(|name| name.rsplit('/').find(|part| !part.is_empty()));
    let values = named.filter(|key| !key.contains('*') && !has_pseudonym(key)).map(String::from).chain(mutated);
    let values = distinct(values.filter(|value| (1..=MAX_VALUE_BYTES).contains(&value.len())));

    // A named trace may be older than the window, and its rival with it.
    let named_times = fetch.scope.named_traces.iter().filter_map(|id| fetch.fetched.get(id)?.when());
    let window = searchable(named_times.reduce(Window::spanning), fetch.request.window);
    for value in values.iter().take(MAX_VALUES) {
        fetch.search_window(Target::Value(value.clone()), WindowSearch::at_once(window, fetch.request.anchor)).await?;
    }
    if values.len() > MAX_VALUES { Err(Shortfall::TooMany("changed resources")) } else { Ok(()) }
}

async fn service(fetch: &mut FetchState<'_>) -> Progress {
    if fetch.services.is_empty() {
        adopt_services(fetch);
    }
    // With no service to go by, every agent's findings would land on an incident that concerns none of them.
    // A pseudonym cannot be searched for, though: it can only be recognised.
    if fetch.services.is_empty() && !fetch.scope.names_pseudonyms() {
        return Ok(());
    }
    let from = fetch.scan.as_ref().map_or(fetch.request.window.from, |scan| scan.searched_until);
    fetch
        .search_window(
            Target::ToolCalls,
            WindowSearch::in_slices(Window { from, ..fetch.request.window }, fetch.request.anchor),
        )
        .await
}

async fn writers(fetch: &mut FetchState<'_>) -> Progress {
    let mut followed_up = BTreeSet::new();
    fetch_suspects(fetch, &mut followed_up).await?;

    // Two writes in an excerpt look like one agent's, in turn. The spans around them may show two sub-agents.
    let manifest = fetch.request.manifest.clone();
    let mut unclear = fetch.fetched.with_history(move |history| traces_that_write_twice(history, &manifest)).await;
    unclear.retain(|trace_id| !fetch.fetched.has_fetched(trace_id));
    if unclear.is_empty() {
        return Ok(());
    }
    unclear.sort_by_key(|id| fetch.fetched.get(id)?.when().map(|when| when.distance(Window::at(fetch.request.anchor))));
    let left_over = unclear.split_off(unclear.len().min(MAX_SESSIONS));
    fetch.add_traces(unclear).await?;
    fetch_suspects(fetch, &mut followed_up).await?;
    if left_over.is_empty() { Ok(()) } else { Err(Shortfall::TooMany("traces that change one resource twice")) }
}

/// A finding rests on what its writer did not do, such as read again. Only a whole session can show that.
async fn fetch_suspects(fetch: &mut FetchState<'_>, followed_up: &mut BTreeSet<String>) -> Progress {
    for round in 1.. {
        let suspects = would_be_findings(fetch).await;
        let calls = suspects.into_iter().flat_map(|finding| finding.tool_calls_involved);
        let mut sessions = distinct(calls.filter(|call| !call.outside_change).map(|call| call.session));
        sessions.retain(|session| !is_fetched(fetch, session) && !followed_up.contains(session));
        if sessions.is_empty() {
            break;
        }
        for session in sessions {
            if round > MAX_ROUNDS || followed_up.len() == MAX_SESSIONS {
                return Err(Shortfall::TooMany("sessions with findings"));
            }
            if fetch.fetched.is_lone_trace(&session) {
                fetch.add_traces(vec![session.clone()]).await?;
            } else {
                fetch.fetch_session(&session, time_of_session(fetch, &session)).await?;
            }
            followed_up.insert(session);
        }
    }
    Ok(())
}

fn is_fetched(fetch: &FetchState<'_>, session: &str) -> bool {
    if fetch.fetched.is_lone_trace(session) {
        fetch.fetched.has_fetched(session)
    } else {
        fetch.sessions.contains_key(session)
    }
}

/// The findings that there would be if every session were whole, the most pressing first.
async fn would_be_findings(fetch: &FetchState<'_>) -> Vec<Finding> {
    // A bulk excerpt can show as possible what the whole trace proves, so the highest bar is not applied yet.
    let risk_level = if fetch.request.risk_level == RiskLevel::Low { RiskLevel::Low } else { RiskLevel::Medium };
    let report = fetch.analyze(risk_level, Scope { sampled: false, ..fetch.scope.clone() }, None).await;
    report.active_findings().cloned().collect()
}

/// An incident's service often goes by another name in the traces.
fn adopt_services(fetch: &mut FetchState<'_>) {
    let seen = fetch.fetched.iter().filter_map(|(_, spans)| spans.service.clone());
    fetch.services = distinct(fetch.services.iter().cloned().chain(seen));
}

fn time_of_session(fetch: &FetchState<'_>, session: &str) -> Window {
    let known = fetch.fetched.of_session(session).filter_map(|(_, spans)| spans.when()).reduce(Window::spanning);
    searchable(known, known.unwrap_or(fetch.request.window))
}

/// `window`, stretched to hold what is `known`; or if that is too long for one search, the start of what is known.
fn searchable(known: Option<Window>, window: Window) -> Window {
    let both = known.map_or(window, |known| known.spanning(window));
    let from = known.unwrap_or(window).from;
    if both.to - both.from <= LONGEST_SEARCH { both } else { Window { from, to: from + LONGEST_SEARCH } }
}

/// The keys of what the history's calls changed, those of the named traces first.
fn mutated_values(history: &History, manifest: &Manifest, named_traces: &[String]) -> Vec<String> {
    let mut mutations = manifest.interpret(history).accesses;
    mutations.retain(|access| access.is_mutation());
    mutations.sort_by_key(|access| !named_traces.iter().any(|id| **id == *access.call.trace_id));
    // Of `acme` and `order-4417`, the longer is the likelier to be rare.
    mutations
        .into_iter()
        .filter_map(|access| access.resource.keys.into_iter().max_by_key(|key| key.len()).map(String::from))
        .collect()
}

fn traces_that_write_twice(history: &History, manifest: &Manifest) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let mutations = manifest.interpret(history).accesses.into_iter().filter(|access| access.is_mutation());
    let changes = mutations.map(|access| (access.call.trace_id.to_string(), access.resource.name));
    distinct(changes.filter(|change| !seen.insert(change.clone())).map(|(trace_id, _)| trace_id))
}

/// Stores cannot be asked for "this environment, or none recorded", so the others are dropped once seen.
async fn leave_out_other_environments(fetch: &mut FetchState<'_>) {
    let Some(wanted) = &fetch.request.environment else { return };
    let mut others = fetch.fetched.with_history(environments).await;
    others.retain(|trace_id, seen| !is_same_environment(seen, wanted) && !fetch.scope.named_traces.contains(trace_id));
    if others.is_empty() {
        return;
    }
    others.keys().for_each(|trace_id| fetch.fetched.remove(trace_id));
    let names = Vec::from_iter(others.values().collect::<BTreeSet<_>>());
    fetch.scope.gaps.push(gaps::other_environments(others.len(), wanted, &names, fetch.fetched.len() == 0));
}

fn environments(history: &History) -> BTreeMap<String, String> {
    let calls = history.agent_calls();
    calls.filter_map(|call| Some((call.trace_id.to_string(), call.origin.environment.as_deref()?.to_owned()))).collect()
}

/// An alert's `prod` is a trace's `Production`.
fn is_same_environment(a: &str, b: &str) -> bool {
    a.bytes().zip(b.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b))
}

//! The end of a fetch: which sessions can be vouched for, the report, and whether to fetch again.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::AnalyzedTraces;
use super::gaps::{self, Shortfall};
use super::keys::Keys;
use super::state::FetchState;
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::{Finding, Gap, InvolvedCall, Kind, Report, Scope};
use crate::analysis::trace::History;
use crate::vendors::http::Failure;
use crate::vendors::sources::Extent;

/// Hands over what has been fetched so far, if somebody is waiting for a linked proof and this has one.
pub(super) async fn offer_proof(fetch: &mut FetchState<'_>) {
    let Some(Ok(place)) = fetch.request.first_proof.as_ref().map(|sender| sender.try_reserve()) else { return };
    let analyzed = report_with(fetch, vec![gaps::still_reading()]).await;
    if analyzed.report.has_linked_proof() {
        place.send(analyzed);
    }
}

pub(super) async fn conclude(fetch: &mut FetchState<'_>) -> AnalyzedTraces {
    let (store, window) = (&fetch.source.store, fetch.request.window);
    let is_too_recent = fetch.scan.is_none() && fetch.horizon() < window.to;
    let too_recent = is_too_recent.then(|| gaps::not_searchable_yet(store.vendor, fetch.horizon(), store.search_lag));
    let more_gaps = [
        fetch.environments.gap(),
        too_recent.filter(|_| fetch.failure.is_none()),
        fetch.skipped_projects.then(|| gaps::too_many_projects(store.vendor)),
        fetch.scope.named_keys().any(has_pseudonym).then(gaps::private_record),
        gap_in_records(fetch),
    ];
    let mut analyzed = report_with(fetch, more_gaps.into_iter().flatten().collect()).await;

    let seen = &analyzed.report.coverage.records;
    let is_unseen = |name: &&String| seen.iter().all(|record| record.name != fetch.redacted(name));
    let unseen = Vec::from_iter(
        fetch
            .request
            .resources
            .iter()
            .filter(is_unseen)
            .filter(|name| fetch.source.store.is_built_in || !has_pseudonym(name)),
    );
    if !unseen.is_empty() && fetch.traces_of_records.is_some() && fetch.record_gap.is_none() {
        let names = Vec::from_iter(unseen.into_iter().map(|name| fetch.redacted(name).into_owned()));
        analyzed.report.add_gap(gaps::records_not_found(&names, fetch.reach().from));
    }
    let searchable_at = is_too_recent.then(|| fetch.now + (window.to - fetch.horizon()));
    AnalyzedTraces { searchable_at, still_arriving: analyzed.still_arriving || is_too_recent, ..analyzed }
}

/// Why the named records may have calls that were not read.
fn gap_in_records(fetch: &FetchState<'_>) -> Option<Gap> {
    if fetch.record_gap.is_some() {
        return fetch.record_gap.clone();
    }
    let keys = Keys::from_iter(fetch.scope.named_keys());
    let holders = fetch.fetched.iter().filter(|(_, spans)| !keys.is_empty() && keys.are_in(spans));
    let listed = fetch.traces_of_records.as_ref()?;
    fetch.misses_any(holders.map(|(id, _)| id), listed, fetch.reach()).then(|| Shortfall::BlindSearch.gap())
}

async fn report_with(fetch: &mut FetchState<'_>, more_gaps: Vec<Gap>) -> AnalyzedTraces {
    let mut scope = Scope { window: fetch.read.map(|read| (read.from, read.to)), ..fetch.scope.clone() };
    let no_agent_spans = !fetch.saw_tool_calls && scope.gaps.is_empty();
    scope.gaps.extend(more_gaps);
    let missing: Vec<_> = fetch.scope.named_sessions.iter().filter(|session| !was_found(fetch, session)).collect();
    if !missing.is_empty() && fetch.failure.is_none() {
        scope.gaps.push(gaps::sessions_not_found(&missing));
    }
    let (report, has_unsettled_sessions) = judge(fetch, scope).await;

    let still_arriving = !missing.is_empty()
        || has_unsettled_sessions
        || fetch.scope.named_traces.iter().any(|trace_id| may_grow(fetch, trace_id));
    let failure =
        fetch.failure.clone().map(|failure| Failure { message: fetch.redacted(&failure.message).into(), ..failure });
    let (history, report) = fetch.take_history(report).await;
    AnalyzedTraces { history, report, no_agent_spans, still_arriving, searchable_at: None, failure }
}

/// The report, and whether a finding in it waits for the rest of a session.
async fn judge(fetch: &FetchState<'_>, mut scope: Scope) -> (Report, bool) {
    let (risk_level, mut whole) = (fetch.request.risk_level, whole_sessions(fetch).await);
    let report = fetch.analyze(risk_level, Scope { whole_sessions: Some(whole.clone()), ..scope.clone() }, None).await;
    let findings = report.findings.iter();
    let unsettled: BTreeSet<_> = findings.flat_map(|finding| unsettled_sessions(fetch, finding)).cloned().collect();
    if unsettled.is_empty() && fetch.redactor.is_none() {
        return (report, false);
    }
    whole.retain(|session| !unsettled.contains(session));
    scope.gaps.extend((!unsettled.is_empty()).then(|| gaps::sessions_unsettled(&unsettled)));
    let report = fetch.analyze(risk_level, Scope { whole_sessions: Some(whole), ..scope }, fetch.redactor).await;
    (report, !unsettled.is_empty())
}

/// A trace with no conversation id is a session by itself.
async fn whole_sessions(fetch: &FetchState<'_>) -> BTreeSet<String> {
    let places = |history: &History| {
        BTreeSet::from_iter(history.agent_calls().map(|call| (call.trace_id.clone(), call.session.clone())))
    };
    let mut places = fetch.fetched.with_history(places).await;
    places.retain(|(trace_id, session)| horizon_of(fetch, trace_id, session).is_some());
    let lone =
        fetch.fetched.iter().filter(|(_, spans)| spans.outline.session.is_none() && spans.extent == Extent::Whole);
    let sessions = places.iter().map(|(_, session)| session.to_string());
    sessions.chain(lone.map(|(id, _)| id.clone())).collect()
}

/// What [`FetchState::sessions`] has for a call's session.
fn horizon_of(fetch: &FetchState<'_>, trace_id: &str, session: &str) -> Option<Option<DateTime<Utc>>> {
    fetch.sessions.get(fetch.fetched.session_in_store(trace_id, session)?).copied()
}

fn was_found(fetch: &FetchState<'_>, session: &str) -> bool {
    if has_pseudonym(session) {
        let mut held = fetch.fetched.iter().filter_map(|(_, spans)| spans.outline.session.as_deref());
        return held.any(|held| fetch.redacted(held) == session);
    }
    fetch.sessions.get(session).is_some_and(Option::is_some) || fetch.fetched.of_session(session).next().is_some()
}

/// The sessions in which a trace that search cannot see yet could hold the read that clears the writer.
///
/// When a session's calls in the finding are all in one trace, no other trace can come between them.
fn unsettled_sessions<'a>(fetch: &FetchState<'_>, finding: &'a Finding) -> impl Iterator<Item = &'a String> {
    let calls = &finding.tool_calls_involved;
    let has_room_for_a_read = |call: &&InvolvedCall| {
        finding.kind == Kind::WriteWithoutRead
            || calls.iter().any(|other| other.session == call.session && other.trace_id != call.trace_id)
    };
    let is_past_horizon = |call: &&InvolvedCall| {
        horizon_of(fetch, &call.trace_id, &call.session).is_some_and(|horizon| call.timestamp > horizon)
    };
    calls.iter().filter(has_room_for_a_read).filter(is_past_horizon).map(|call| &call.session)
}

fn may_grow(fetch: &FetchState<'_>, trace_id: &str) -> bool {
    match fetch.fetched.get(trace_id) {
        Some(spans) => spans.extent == Extent::Whole && !spans.finished_by(fetch.horizon()),
        None => fetch.source.store.trace_id(trace_id).is_some(),
    }
}

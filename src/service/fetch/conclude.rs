//! The end of a fetch: which sessions can be vouched for, the report, and whether to fetch again.

use std::collections::BTreeSet;

use super::state::FetchState;
use super::traces::Extent;
use super::{AnalyzedTraces, gaps};
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::{Finding, InvolvedCall, Kind, Scope};
use crate::vendors::http::Failure;

pub(super) async fn conclude(fetch: &mut FetchState<'_>) -> AnalyzedTraces {
    let (mut whole, mut scope) = (whole_sessions(fetch), fetch.scope.clone());
    let missing: Vec<_> = fetch.scope.named_sessions.iter().filter(|session| !was_found(fetch, session)).collect();
    if !missing.is_empty() && fetch.failure.is_none() {
        scope.gaps.push(gaps::sessions_not_found(&missing));
    }
    let excerpts: Vec<_> = fetch.fetched.excerpts().collect();
    if !excerpts.is_empty() {
        scope.gaps.push(gaps::read_in_bulk(&excerpts));
    }

    let risk_level = fetch.request.risk_level;
    let trusting = Scope { whole_sessions: Some(whole.clone()), ..scope.clone() };
    let mut report = fetch.analyze(risk_level, trusting, None).await;
    let findings = report.findings.iter();
    let unsettled: BTreeSet<_> = findings.flat_map(|finding| unsettled_sessions(fetch, finding)).cloned().collect();
    if !unsettled.is_empty() {
        whole.retain(|session| !unsettled.contains(session));
        scope.gaps.push(gaps::sessions_unsettled(&Vec::from_iter(&unsettled)));
    }
    if !unsettled.is_empty() || fetch.redactor.is_some() {
        report = fetch.analyze(risk_level, Scope { whole_sessions: Some(whole), ..scope }, fetch.redactor).await;
    }

    let still_arriving = !missing.is_empty()
        || !unsettled.is_empty()
        || fetch.source.horizon(fetch.freshness.oldest) < fetch.request.window.to
        || fetch.scope.named_traces.iter().any(|trace_id| may_grow(fetch, trace_id));
    let no_agent_spans = !fetch.saw_tool_calls && fetch.scope.stages.iter().all(|stage| stage.complete);
    let failure =
        fetch.failure.clone().map(|failure| Failure { message: fetch.redacted(&failure.message).into(), ..failure });
    let (history, report) = fetch.take_history(report).await;
    AnalyzedTraces { history, report, no_agent_spans, still_arriving, failure }
}

fn whole_sessions(fetch: &FetchState<'_>) -> BTreeSet<String> {
    let lone =
        fetch.fetched.iter().filter(|(id, spans)| fetch.fetched.is_lone_trace(id) && spans.extent == Extent::Whole);
    fetch.sessions.keys().chain(lone.map(|(id, _)| id)).cloned().collect()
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
    let is_past_horizon =
        |call: &&InvolvedCall| fetch.sessions.get(&call.session).is_some_and(|horizon| call.timestamp > *horizon);
    calls.iter().filter(has_room_for_a_read).filter(is_past_horizon).map(|call| &call.session)
}

fn may_grow(fetch: &FetchState<'_>, trace_id: &str) -> bool {
    match fetch.fetched.get(trace_id) {
        Some(spans) => {
            spans.extent == Extent::Whole && !spans.finished_by(fetch.source.horizon(fetch.freshness.oldest))
        }
        None => fetch.source.store.trace_id(trace_id).is_some(),
    }
}

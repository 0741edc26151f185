//! The end of a look: which sessions can be vouched for, the report, and whether to look again.

use std::collections::BTreeSet;

use super::haul::Extent;
use super::look::Look;
use super::{Gathered, account};
use crate::analysis::redact::has_pseudonym;
use crate::analysis::report::{Finding, InvolvedCall, Kind, Scope};
use crate::vendors::http::Failure;

pub(super) async fn conclude(look: &mut Look<'_>) -> Gathered {
    let (mut whole, mut scope) = (whole_sessions(look), look.scope.clone());
    let missing: Vec<_> = look.scope.named_sessions.iter().filter(|session| !was_found(look, session)).collect();
    if !missing.is_empty() && look.failure.is_none() {
        scope.gaps.push(account::sessions_not_found(&missing));
    }
    let excerpts: Vec<_> = look.haul.excerpts().collect();
    if !excerpts.is_empty() {
        scope.gaps.push(account::read_in_bulk(&excerpts));
    }

    let risk_level = look.inquiry.risk_level;
    let trusting = Scope { whole_sessions: Some(whole.clone()), ..scope.clone() };
    let mut report = look.analyze(risk_level, trusting, None).await;
    let findings = report.findings.iter();
    let unsettled: BTreeSet<_> = findings.flat_map(|finding| unsettled_sessions(look, finding)).cloned().collect();
    if !unsettled.is_empty() {
        whole.retain(|session| !unsettled.contains(session));
        scope.gaps.push(account::sessions_unsettled(&Vec::from_iter(&unsettled)));
    }
    if !unsettled.is_empty() || look.redactor.is_some() {
        report = look.analyze(risk_level, Scope { whole_sessions: Some(whole), ..scope }, look.redactor).await;
    }

    let still_arriving = !missing.is_empty()
        || !unsettled.is_empty()
        || look.source.horizon(look.freshness.oldest) < look.inquiry.window.to
        || look.scope.named_traces.iter().any(|trace_id| may_grow(look, trace_id));
    let no_agent_spans = !look.saw_tool_calls && look.scope.stages.iter().all(|stage| stage.complete);
    let failure =
        look.failure.clone().map(|failure| Failure { message: look.redacted(&failure.message).into(), ..failure });
    let (history, report) = look.take_history(report).await;
    Gathered { history, report, no_agent_spans, still_arriving, failure }
}

fn whole_sessions(look: &Look<'_>) -> BTreeSet<String> {
    let lone = look.haul.iter().filter(|(id, spans)| look.haul.is_lone_trace(id) && spans.extent == Extent::Whole);
    look.sessions.keys().chain(lone.map(|(id, _)| id)).cloned().collect()
}

fn was_found(look: &Look<'_>, session: &str) -> bool {
    if has_pseudonym(session) {
        let mut held = look.haul.iter().filter_map(|(_, spans)| spans.outline.session.as_deref());
        return held.any(|held| look.redacted(held) == session);
    }
    look.sessions.get(session).is_some_and(Option::is_some) || look.haul.of_session(session).next().is_some()
}

/// The sessions in which a trace that search cannot see yet could hold the read that clears the writer.
///
/// When a session's calls in the finding are all in one trace, no other trace can come between them.
fn unsettled_sessions<'a>(look: &Look<'_>, finding: &'a Finding) -> impl Iterator<Item = &'a String> {
    let calls = &finding.tool_calls_involved;
    let has_room_for_a_read = |call: &&InvolvedCall| {
        finding.kind == Kind::WriteWithoutRead
            || calls.iter().any(|other| other.session == call.session && other.trace_id != call.trace_id)
    };
    let is_past_horizon =
        |call: &&InvolvedCall| look.sessions.get(&call.session).is_some_and(|horizon| call.timestamp > *horizon);
    calls.iter().filter(has_room_for_a_read).filter(is_past_horizon).map(|call| &call.session)
}

fn may_grow(look: &Look<'_>, trace_id: &str) -> bool {
    match look.haul.get(trace_id) {
        Some(spans) => spans.extent == Extent::Whole && !spans.finished_by(look.source.horizon(look.freshness.oldest)),
        None => look.source.store.trace_id(trace_id).is_some(),
    }
}

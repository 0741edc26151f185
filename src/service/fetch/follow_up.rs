//! Fetches whole the few traces whose tool calls alone may mislead.
//!
//! A search gives calls without the turns and sub-agents around them. That is enough to find the suspects, and too
//! little to convict or to clear them. Nor does it name their agent, so a session is held either as excerpts or whole:
//! a mixture would look like two actors.

use std::collections::{BTreeMap, BTreeSet};

use super::gaps::Shortfall;
use super::sessions::{MAX_TRACES_PER_SESSION, SESSIONS_PER_SEARCH};
use super::state::{FetchState, Progress, distinct};
use crate::analysis::crossing;
use crate::analysis::meaning::{Access, Manifest};
use crate::analysis::report::{InvolvedCall, RiskLevel, Scope};
use crate::analysis::trace::History;
use crate::vendors::sources::{Extent, Window};

/// A whole trace can show a session, and a whole session a new suspect.
const MAX_ROUNDS: usize = 6;
/// No model answers this fast, so calls that are closer were probably issued in one turn.
const SHORTEST_TURN_NANOS: i64 = 100_000_000;
/// With fewer requests a minute than this, few traces are fetched only for their context.
const CHEAP_REQUESTS_PER_MINUTE: u32 = 1000;

/// How much a trace that is in no finding needs its other spans, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// They may show a finding.
    Unclear,
    /// A model that reads the crossing is shown the agents' words.
    Crossed,
    Writes,
    Reads,
}

/// `for_context` is how many more traces are fetched whole, for the agents' words and their tools' definitions.
pub(super) async fn follow_up(fetch: &mut FetchState<'_>, mut for_context: usize) -> Progress {
    if fetch.source.store.requests_per_minute.get() < CHEAP_REQUESTS_PER_MINUTE {
        for_context = for_context.min(super::FEW_TRACES);
    }
    for _ in 0..MAX_ROUNDS {
        let before = fetch.fetched.additions;
        let suspects = suspects(fetch).await;
        let needs = needs(fetch).await;
        // A few at a time, so that the most pressing findings are proven if time runs out.
        for batch in suspects.chunks(SESSIONS_PER_SEARCH) {
            add_unasked(fetch, batch.iter().map(|(trace_id, _)| trace_id)).await?;
            let sessions =
                batch.iter().filter_map(|(trace_id, session)| fetch.fetched.session_in_store(trace_id, session));
            fetch.add_sessions(distinct(sessions.map(String::from))).await?;
        }
        add_unasked(fetch, choose(needs, std::mem::take(&mut for_context)).iter()).await?;
        if fetch.fetched.additions == before {
            return Ok(());
        }
    }
    Err(Shortfall::TooMany("sessions with findings"))
}

/// The traces of every unclear session, and of as many others as fit in `room`.
fn choose(sessions: Vec<(Need, Vec<String>)>, mut room: usize) -> Vec<String> {
    let mut chosen = Vec::new();
    for (need, traces) in sessions {
        let cost = if need == Need::Unclear { 0 } else { traces.len() };
        if cost <= room {
            room -= cost;
            chosen.extend(traces);
        }
    }
    chosen
}

async fn add_unasked(fetch: &mut FetchState<'_>, trace_ids: impl Iterator<Item = &String>) -> Progress {
    let unasked = trace_ids.filter(|id| !fetch.asked_traces.contains(*id)).cloned().collect();
    fetch.add_traces(unasked).await
}

/// The trace and session of each call in a finding, had every session been whole. The most pressing come first.
async fn suspects(fetch: &mut FetchState<'_>) -> Vec<(String, String)> {
    // An excerpt can show as possible what the whole trace proves, so the highest bar is not applied yet.
    let risk_level = if fetch.request.risk_level == RiskLevel::Low { RiskLevel::Low } else { RiskLevel::Medium };
    let report = fetch.analyze(risk_level, Scope { sampled: false, ..fetch.scope.clone() }, None).await;
    fetch.has_linked_suspect = report.worst_linked_severity().is_some();
    let calls = report.active_findings().flat_map(|finding| &finding.tool_calls_involved);
    let place = |call: &InvolvedCall| (call.trace_id.clone(), call.session.clone());
    let mut seen = BTreeSet::new();
    calls.filter(|call| !call.outside_change).map(place).filter(|place| seen.insert(place.clone())).collect()
}

/// Every excerpt, by session: the neediest first, and then the nearest to the incident.
async fn needs(fetch: &FetchState<'_>) -> Vec<(Need, Vec<String>)> {
    if fetch.fetched.excerpts().next().is_none() {
        return Vec::new();
    }
    let manifest = fetch.request.manifest.clone();
    let of_calls = fetch.fetched.with_history(move |history| needs_of_calls(history, &manifest)).await;
    let whole = fetch.fetched.iter().filter(|(_, spans)| spans.extent == Extent::Whole);
    let begun = BTreeSet::from_iter(whole.filter_map(|(_, spans)| spans.outline.session.as_deref()));

    let mut sessions = BTreeMap::<&str, Vec<_>>::new();
    for (trace_id, spans) in fetch.fetched.excerpts() {
        let need = match of_calls.get(trace_id) {
            // Its other calls were not read, and this one may rest on them.
            Some(Need::Crossed) if spans.extent == Extent::Matches => Need::Unclear,
            need => need.copied().unwrap_or(Need::Reads),
        };
        let distance = spans.when().map(|when| when.distance(Window::at(fetch.request.anchor)));
        sessions
            .entry(spans.outline.session.as_deref().unwrap_or(trace_id))
            .or_default()
            .push((need, distance, trace_id));
    }
    let mut groups = Vec::new();
    for (session, mut traces) in sessions {
        traces.sort();
        if traces.len() > MAX_TRACES_PER_SESSION {
            // It is too long to fetch, so only what may show a finding is.
            traces.retain(|(need, ..)| *need == Need::Unclear);
        } else if begun.contains(session) {
            traces[0].0 = Need::Unclear;
        }
        groups.push(traces);
    }
    groups.sort();
    let group =
        |traces: Vec<(Need, _, &String)>| Some((traces.first()?.0, traces.iter().map(|it| it.2.clone()).collect()));
    groups.into_iter().filter_map(group).collect()
}

fn needs_of_calls(history: &History, manifest: &Manifest) -> BTreeMap<String, Need> {
    let interpretation = manifest.interpret(history);
    let mut needs = BTreeMap::new();
    let mut note = |call: usize, need: Need| {
        let known = needs.entry(history.calls[call].trace_id.to_string()).or_insert(need);
        *known = need.min(*known);
    };

    let mut earlier = BTreeMap::<_, (&Access, bool)>::new();
    for access in &interpretation.accesses {
        let place = (&access.call.trace_id, &access.resource.name);
        let last = earlier.get(&place).copied();
        if last.is_some_and(|(last, was_changed)| may_be_misread(last, access, was_changed)) {
            note(access.index, Need::Unclear);
        } else if access.is_mutation() {
            note(access.index, Need::Writes);
        }
        earlier.insert(place, (access, access.is_mutation() || last.is_some_and(|(_, was_changed)| was_changed)));
    }

    let meanings = &interpretation.call_meanings;
    for (call, meaning) in meanings.iter().enumerate() {
        // The model's request may have the arguments that its span lacks.
        if meaning.untied || history.calls[call].args.is_absent() && meaning.role.change.is_possible() {
            note(call, Need::Unclear);
        }
    }
    let roles = Vec::from_iter(meanings.iter().map(|meaning| meaning.role));
    for call in crossing::find(history, &roles, manifest.duplicate_window).into_iter().flat_map(|it| it.core) {
        note(call, Need::Crossed);
    }
    needs
}

/// Two accesses to one resource in an excerpt look like one agent's, in turn. They may be two sub-agents', or of one turn.
fn may_be_misread(last: &Access, next: &Access, was_changed: bool) -> bool {
    let is_prompt = next.call.during.start.saturating_sub(last.call.during.end) < SHORTEST_TURN_NANOS;
    was_changed && next.is_mutation()
        || is_prompt && last.index != next.index && (last.is_mutation() || next.is_mutation())
}

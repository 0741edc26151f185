//! The fetch for calls that have just reached racemark's own store: their sessions, the stored calls on their values,
//! and the ordinary analysis.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::follow_up::follow_up;
use super::gaps::Shortfall;
use super::keys::Keys;
use super::state::{FetchState, Progress, distinct};
use super::{AnalyzedTraces, FetchRequest, TraceFetcher, changes, conclude};
use crate::analysis::detect::Fact;
use crate::analysis::report::{Evidence, Finding, Harm, Kind};
use crate::analysis::trace::History;
use crate::service::traces::{self, BuiltInStore, Interests, Traces};
use crate::vendors::http::Failure;
use crate::vendors::sources::{Extent, Spans};

/// Traces with spans that have not been checked.
pub(crate) struct NewTraces<'a> {
    pub traces: Traces,
    pub store: &'a BuiltInStore,
    /// How far from a call its rivals are looked for.
    pub lookback: Duration,
    pub arrival: &'a (dyn Fn(&Spans) -> Arrival + Sync),
}

/// How sure it is that all of a trace has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Arrival {
    Partial,
    /// It is partial, but has had time for any request that was only late or repeated.
    Running,
    /// It lacks nothing that shows, but another trace of its session or its rival may be late.
    Complete,
    /// No more is waited for.
    Settled,
}

/// What a trace is waited for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// It lacks nothing, and has only just come.
    Quiet,
    /// To be [`Arrival::Running`], unless its missing spans come first.
    Patience,
    /// To be [`Arrival::Settled`], unless they do.
    Spans,
    Settling,
}

impl Wait {
    fn until(needed: Arrival, spans: &Spans) -> Self {
        match needed {
            Arrival::Settled => Self::Settling,
            _ if spans.recording.is_complete() => Self::Quiet,
            Arrival::Complete => Self::Spans,
            Arrival::Running | Arrival::Partial => Self::Patience,
        }
    }
}

pub(crate) struct Checked {
    pub analyzed: AnalyzedTraces,
    /// The traces of what was held back.
    pub waiting: BTreeMap<Wait, BTreeSet<String>>,
    pub cleared: Cleared,
}

/// What a check has to say against earlier findings.
pub(crate) struct Cleared {
    /// Each call of the new traces' sessions, as its trace, its span, and when the last of its session's spans arrived.
    pub calls: Vec<(String, String, DateTime<Utc>)>,
    read: BTreeSet<String>,
    suspected: BTreeSet<String>,
    values: HashSet<i64>,
    store: BuiltInStore,
}

impl Cleared {
    /// Whether all the traces of a finding were read again, beside a new call on its record, and show nothing there.
    pub fn clears(&self, harm: &Harm) -> bool {
        harm.trace_ids.is_subset(&self.read)
            && !self.suspected.contains(&harm.resource)
            && is_among(&harm.resource, &self.values, &self.store)
    }
}

fn is_among(resource: &str, values: &HashSet<i64>, store: &BuiltInStore) -> bool {
    resource.split('/').skip(1).any(|key| values.contains(&store.terms.of_key(&store.as_stored(key))))
}

impl TraceFetcher {
    /// Reports on what the new calls touched. The other traces lack their own rivals, and are there only as witnesses.
    ///
    /// It makes no span: a racemark that exports its own traces to itself would never come to rest.
    pub(crate) async fn check(&self, mut new: NewTraces<'_>, request: &FetchRequest) -> Result<Checked, Failure> {
        let mut fetch = FetchState::new(&self.source, request, self.redactor.as_ref());
        (fetch.scope.is_incident, fetch.max_traces) = (false, usize::MAX);
        let ids = BTreeSet::from_iter(new.traces.keys().cloned());

        let mut values = HashSet::new();
        let stop = self.gather(&mut fetch, &mut new, &ids, &mut values).await.err();
        for shortfall in std::mem::take(&mut fetch.shortfalls).into_iter().chain(stop) {
            match shortfall {
                Shortfall::Failed(failure) => return Err(failure),
                other if fetch.scope.gaps.iter().any(|gap| gap.cause == other.gap().cause) => {}
                other => fetch.scope.gaps.push(other.gap()),
            }
        }
        // What has been acknowledged is stored, however far an agent's clock is ahead of ours.
        fetch.sessions.values_mut().for_each(|horizon| *horizon = Some(DateTime::<Utc>::MAX_UTC));
        fetch.read = fetch.fetched.when();
        let mut analyzed = conclude::conclude(&mut fetch).await;

        let report = &mut analyzed.report;
        let suspected = report.findings.iter().map(|finding| finding.affected_resource.clone()).collect();
        let mut waiting = BTreeMap::<Wait, BTreeSet<String>>::new();
        // Whatever is held back is looked at again.
        let mut have_come = |trace_ids: Vec<&str>, needed: Arrival| {
            let held = trace_ids.into_iter().filter_map(|trace_id| Some((trace_id, fetch.fetched.get(trace_id)?)));
            let late = Vec::from_iter(held.filter(|(_, spans)| (new.arrival)(spans) < needed));
            for &(trace_id, spans) in &late {
                waiting.entry(Wait::until(needed, spans)).or_default().insert(trace_id.to_owned());
            }
            late.is_empty()
        };
        let is_new = |trace_ids: &[&str]| trace_ids.iter().any(|&trace_id| ids.contains(trace_id));
        report.retain_findings(|finding| {
            let traces = Vec::from_iter(finding.tool_calls_involved.iter().map(|call| call.trace_id.as_str()));
            (is_new(&traces) || is_among(&finding.affected_resource, &values, new.store))
                && have_come(traces, needs(finding))
        });
        report.writes.retain(|write| {
            let (traces, is_unread) =
                (vec![write.trace_id.as_str()], write.facts.iter().any(|it| it == Fact::WithoutRead));
            is_new(&traces) && have_come(traces, if is_unread { Arrival::Settled } else { Arrival::Complete })
        });
        report.pending.questions.retain(|question| {
            let traces = Vec::from_iter(question.calls.iter().map(|call| call.trace_id.as_str()));
            is_new(&traces) && have_come(traces, Arrival::Complete)
        });

        let is_whole =
            |(_, spans): &(&String, &Spans)| spans.extent == Extent::Whole && (new.arrival)(spans) >= Arrival::Complete;
        let read = fetch.fetched.iter().filter(is_whole).map(|(trace_id, _)| trace_id.clone()).collect();
        let calls = if fetch.scope.gaps.is_empty() { calls_of_sessions(&fetch, &ids) } else { Vec::new() };
        Ok(Checked { analyzed, waiting, cleared: Cleared { calls, read, suspected, values, store: new.store.clone() } })
    }

    /// `values` gets the terms of the new calls' arguments.
    async fn gather(
        &self,
        fetch: &mut FetchState<'_>,
        new: &mut NewTraces<'_>,
        ids: &BTreeSet<String>,
        values: &mut HashSet<i64>,
    ) -> Progress {
        let sessions = distinct(new.traces.values().filter_map(|it| it.outline.session.as_deref().map(String::from)));
        std::mem::take(&mut new.traces).into_iter().try_for_each(|(id, spans)| fetch.keep(id, spans))?;
        fetch.add_sessions(sessions).await?;

        let (ids, terms, manifest) = (ids.clone(), new.store.terms.clone(), fetch.request.manifest.clone());
        let interests = move |history: &History| {
            Interests::of(history, &ids, Keys::changed_in(history, &manifest).0.iter(), &terms)
        };
        let interests = fetch.fetched.with_history(interests).await;
        *values = interests.values();
        fetch.fetched.drop_history();
        let failed = |error| Shortfall::Failed(traces::failure(error));
        let (mut neighbours, is_whole) = new.store.neighbours(&interests, new.lookback).await.map_err(failed)?;
        neighbours.retain(|trace_id| fetch.fetched.get(trace_id).is_none());
        let (neighbours, unread) = new.store.load(&neighbours).await.map_err(failed)?;
        fetch
            .shortfalls
            .extend((!is_whole || !unread.is_empty()).then_some(Shortfall::TooMany("traces around the new calls")));
        neighbours.into_iter().try_for_each(|(id, spans)| fetch.keep(id, spans))?;

        if let Some(log) = &self.changes {
            changes::consult(fetch, &**log).await;
        }
        follow_up(fetch, 0).await
    }
}

fn calls_of_sessions(fetch: &FetchState<'_>, new: &BTreeSet<String>) -> Vec<(String, String, DateTime<Utc>)> {
    let session_of =
        |(trace_id, spans): (&String, &Spans)| spans.outline.session.as_deref().unwrap_or(trace_id).to_owned();
    let mut arrivals = BTreeMap::<String, DateTime<Utc>>::new();
    for trace in fetch.fetched.iter().filter(|(trace_id, _)| new.contains(*trace_id)) {
        let last = arrivals.entry(session_of(trace)).or_default();
        *last = trace.1.arrived.map_or(*last, |arrived| arrived.to.max(*last));
    }
    let mut calls = Vec::new();
    for ((trace_id, spans), &arrived) in
        fetch.fetched.iter().filter_map(|it| Some((it, arrivals.get(&session_of(it))?)))
    {
        calls.extend(spans.recording.call_span_ids().map(|span_id| (trace_id.clone(), span_id.to_owned(), arrived)));
    }
    calls
}

/// A span that is still on its way may clear a suspect, or show more than a lesser finding would say.
fn needs(finding: &Finding) -> Arrival {
    match finding.kind {
        _ if finding.evidence == Evidence::Proven => Arrival::Running,
        Kind::WriteWithoutRead | Kind::StaleWrite => Arrival::Settled,
        _ => Arrival::Complete,
    }
}

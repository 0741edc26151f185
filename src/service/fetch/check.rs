//! The fetch for calls that have just reached racemark's own store: their sessions, the stored calls on their values,
//! and the ordinary analysis.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::follow_up::follow_up;
use super::gaps::Shortfall;
use super::state::{FetchState, Progress, distinct};
use super::{AnalyzedTraces, FetchRequest, TraceFetcher, changes, conclude};
use crate::analysis::detect::Fact;
use crate::analysis::report::{Evidence, Finding, Kind};
use crate::service::traces::{self, BuiltInStore, Interests, Traces};
use crate::vendors::http::Failure;
use crate::vendors::sources::Spans;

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
    /// It lacks nothing that shows, but another trace of its session or its rival may be late.
    Complete,
    /// No more is waited for.
    Settled,
}

pub(crate) struct Checked {
    pub analyzed: AnalyzedTraces,
    /// The traces of what was held back until they have settled.
    pub waiting: BTreeSet<String>,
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

        let arrival = |trace_id: &str| fetch.fetched.get(trace_id).map_or(Arrival::Settled, new.arrival);
        let is_touched = |finding: &Finding| {
            let is_new = |key: &str| values.contains(&new.store.terms.of_key(&new.store.as_stored(key)));
            finding.tool_calls_involved.iter().any(|call| ids.contains(&call.trace_id))
                || finding.affected_resource.split('/').skip(1).any(is_new)
        };
        let (report, mut waiting) = (&mut analyzed.report, BTreeSet::new());
        // A trace that is partial is checked again anyway.
        let mut has_come = |trace_id: &str, needed: Arrival| {
            let arrival = arrival(trace_id);
            waiting.extend((arrival == Arrival::Complete && arrival < needed).then(|| trace_id.to_owned()));
            arrival >= needed
        };
        report.retain_findings(|finding| {
            is_touched(finding) && finding.tool_calls_involved.iter().all(|it| has_come(&it.trace_id, needs(finding)))
        });
        report.writes.retain(|write| {
            let is_unread = write.facts.iter().any(|fact| fact == Fact::WithoutRead);
            (!is_unread || ids.contains(write.trace_id.as_str()))
                && has_come(&write.trace_id, if is_unread { Arrival::Settled } else { Arrival::Complete })
        });
        report.pending.questions.retain(|question| {
            question.calls.iter().any(|call| ids.contains(&call.trace_id))
                && question.calls.iter().all(|call| has_come(&call.trace_id, Arrival::Complete))
        });
        Ok(Checked { analyzed, waiting })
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

        let (ids, terms) = (ids.clone(), new.store.terms.clone());
        let interests = fetch.fetched.with_history(move |history| Interests::of(history, &ids, &terms)).await;
        *values = interests.values();
        fetch.fetched.drop_history();
        let failed = |error| Shortfall::Failed(traces::failure(error));
        let mut neighbours = new.store.neighbours(&interests, new.lookback).await.map_err(failed)?;
        neighbours.retain(|trace_id| fetch.fetched.get(trace_id).is_none());
        let (neighbours, unread) = new.store.load(&neighbours).await.map_err(failed)?;
        fetch.shortfalls.extend((!unread.is_empty()).then_some(Shortfall::TooMany("traces around the new calls")));
        neighbours.into_iter().try_for_each(|(id, spans)| fetch.keep(id, spans))?;

        if let Some(log) = &self.changes {
            changes::consult(fetch, &**log).await;
        }
        follow_up(fetch, 0).await
    }
}

/// A span that is still on its way may clear a suspect, or show more than a lesser finding would say.
fn needs(finding: &Finding) -> Arrival {
    match finding.kind {
        _ if finding.evidence == Evidence::Proven => Arrival::Partial,
        Kind::WriteWithoutRead | Kind::StaleWrite => Arrival::Settled,
        _ => Arrival::Complete,
    }
}

//! Checks the calls that reach racemark's own store, within seconds and with no incident. Findings go where a sweep's go.
//!
//! A trace comes in any number of requests, in any order. What a late span could overturn is held back, and its trace is
//! looked at again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::Pipeline;
use super::conclude::FetchedIncident;
use super::locate::LocatedIncident;
use super::service_context::ServiceContext;
use super::workers::Job;
use crate::analysis::report::{Decision, GapKind, Words};
use crate::analysis::trace::is_same_environment;
use crate::service::fetch::{Arrival, Checked, Cleared, NewTraces, Wait};
use crate::service::store::{self, Author, Lease, NewDecision, Store, Subject, UncheckedTrace};
use crate::service::traces::{BuiltInStore, Traces};
use crate::telemetry::{SweepOutcome, UnreadReason};
use crate::vendors::http::Failure;
use crate::vendors::sources::Spans;
use crate::vendors::webhooks::{Clues, Trigger, Window};

/// In metrics, the checks count as a sweep of this name, which no configuration can have.
pub(super) const NAME: &str = "otlp.checks";
const SENDER: &str = "checks";

const TRACES_PER_CHECK: usize = 250;
/// A trace that looks complete may have a sibling in the next request.
const QUIET: Duration = Duration::from_secs(1);
/// Two of the SDKs' intervals between requests.
const PATIENCE: Duration = Duration::from_secs(10);
/// A trace that still has no tool call after this long is no agent's, and is deleted.
const WAIT_FOR_A_CALL: Duration = Duration::from_hours(1);

pub(super) struct Check {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
    pub traces: BuiltInStore,
}

/// What is to be done with each of a job's traces.
#[derive(Default)]
struct Plan {
    by_service: BTreeMap<String, Traces>,
    /// They have no call yet.
    put_off: BTreeSet<String>,
    /// They never got one.
    without_calls: Vec<String>,
}

impl Job for Check {
    /// The analysis uses every core. Replicas each take a job.
    fn concurrency(&self) -> usize {
        1
    }

    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let (Self { pipeline, store, .. }, began) = (self, Instant::now());
        let unchecked = store.unchecked_traces(lease, TRACES_PER_CHECK).await?;
        let (ids, now) = (Vec::from_iter(unchecked.iter().map(|trace| trace.id.clone())), pipeline.clock.now());
        let (traces, unread) = self.traces.load(&ids).await?;
        let Plan { by_service, put_off, without_calls } = self.plan(&unchecked, traces, now);

        for (service, traces) in by_service {
            if let Err(failure) = self.check(&service, traces, now, lease).await? {
                tracing::error!(reason = failure.message, "new calls could not be checked");
                return match self.retry_after_database_error(lease) {
                    Ok(wait) => store.begin(lease).await?.retry_at(pipeline.clock.now() + wait).await,
                    Err(_) => self.abandon(lease, &failure.message).await,
                };
            }
        }

        let mut transaction = store.begin(lease).await?;
        transaction.check_again(&put_off, now + WAIT_FOR_A_CALL, true).await?;
        transaction.forget_traces(&without_calls, now - WAIT_FOR_A_CALL).await?;
        transaction.finish_checking(&Vec::from_iter(ids.into_iter().filter(|id| !unread.contains(id)))).await?;
        pipeline.metrics.checked(began.elapsed());
        Ok(())
    }

    /// It passes over the traces that it was at. They stay stored, and an incident still finds them.
    async fn abandon(&self, lease: &Lease, _reason: &str) -> store::Result<()> {
        let traces = self.store.unchecked_traces(lease, TRACES_PER_CHECK).await?;
        self.pipeline.metrics.swept(NAME, SweepOutcome::Failed);
        self.pipeline.metrics.left_unread(&format!("sweeps.{NAME}"), UnreadReason::Abandoned, QUIET);
        self.store.begin(lease).await?.finish_checking(&Vec::from_iter(traces.into_iter().map(|trace| trace.id))).await
    }
}

impl Check {
    fn plan(&self, unchecked: &[UncheckedTrace], mut traces: Traces, now: DateTime<Utc>) -> Plan {
        let mut plan = Plan::default();
        for UncheckedTrace { id, only_if_incomplete } in unchecked {
            let Some(spans) = traces.remove(id) else { continue };
            let Some(service) = spans.recording.callers().next().map(|name| name.unwrap_or_default().to_owned()) else {
                match only_if_incomplete {
                    false => plan.put_off.extend([id.clone()]),
                    true => plan.without_calls.extend(is_quiet_for(&spans, WAIT_FOR_A_CALL, now).then(|| id.clone())),
                }
                continue;
            };
            let context = self.pipeline.contexts.of_agent(&service);
            let environments = context.environment.as_deref().zip(spans.outline.environment.as_deref());

            // The request that completed it had a check of its own.
            if *only_if_incomplete && spans.recording.is_complete()
                || environments.is_some_and(|(wanted, own)| !is_same_environment(wanted, own))
            {
                continue;
            }

            plan.by_service.entry(service).or_default().insert(id.clone(), spans);
        }
        plan
    }

    async fn check(
        &self,
        service: &str,
        traces: Traces,
        now: DateTime<Utc>,
        lease: &Lease,
    ) -> store::Result<Result<(), Failure>> {
        let context = self.pipeline.contexts.of_agent(service);
        let when = traces.values().filter_map(Spans::when).reduce(|all, when| all.spanning(when));
        let Some((source, when)) = self.pipeline.contexts.built_in().zip(when) else { return Ok(Ok(())) };
        let clues = Clues::of_service(context.listed_as.as_deref().unwrap_or(service));
        let window = Window { from: when.from.min(now), anchor: when.to.min(now), to: when.to.min(now) };
        let mut request = context.fetch_request(&clues, window, false);
        request.manifest = self.store.complete_manifest(&context.manifest).await?.into();

        let arrival = |spans: &Spans| arrival(spans, context, now);
        let new = NewTraces { traces, store: &self.traces, lookback: context.settings.lookback, arrival: &arrival };
        match source.check(new, &request).await {
            Ok(checked) => {
                self.report(checked, Trigger::of_check(service, clues, window), context, lease).await.map(Ok)
            }
            Err(failure) => Ok(Err(failure)),
        }
    }

    async fn report(
        &self,
        Checked { analyzed, waiting, cleared }: Checked,
        trigger: Trigger,
        context: &ServiceContext,
        lease: &Lease,
    ) -> store::Result<()> {
        let (Self { pipeline, store, .. }, now) = (self, self.pipeline.clock.now());
        self.withdraw(&cleared).await?;
        let gap = analyzed.report.coverage.gaps.iter().find(|gap| gap.kind == GapKind::CutShort).cloned();

        let mut transaction = store.begin(lease).await?;
        for (state, trace_ids) in &waiting {
            let (wait, is_for_spans) = match state {
                Wait::Quiet => (QUIET, false),
                Wait::Patience => (PATIENCE.min(context.settings.settle), true),
                Wait::Spans => (context.settings.settle, true),
                Wait::Settling => (context.settings.settle, false),
            };
            transaction.check_again(trace_ids, now + wait, is_for_spans).await?;
        }
        let window = trigger.window(context.settings.lookback, now);
        let case = FetchedIncident::new(LocatedIncident::unasked(trigger), context, window, analyzed);
        pipeline.commit_news(case, SENDER, store, transaction).await?;
        if let Some(gap) = &gap {
            tracing::warn!(reason = format!("{} {}", gap.cause, gap.cure), "a slice was not read whole");
        }
        pipeline.metrics.swept(NAME, if gap.is_some() { SweepOutcome::Sampled } else { SweepOutcome::Whole });
        Ok(())
    }

    /// Rejects, as a reviewer would, each finding that a span which came after it has overturned.
    async fn withdraw(&self, cleared: &Cleared) -> store::Result<()> {
        for harm in self.store.unjudged_harms(&cleared.calls).await?.iter().filter(|harm| cleared.clears(harm)) {
            let decision = NewDecision {
                investigation_id: harm.investigation_id.as_deref().unwrap_or_default(),
                subject: Subject::Finding(&harm.finding_id),
                decision: Decision::Reject,
                author: Author { name: "racemark", credential: SENDER },
                words: Words {
                    comment: Some("Calls that arrived later show no fault here.".into()),
                    ..Words::default()
                },
                keeps_wording: true,
                replaces: Some("none"),
            };
            match self.store.decide(decision).await {
                Ok(_) | Err(store::Error::AlreadyDecided(_) | store::Error::StrongerEvidence { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// A trace that runs for long, or whose root goes to another store, is not waited for past `settle`.
fn arrival(spans: &Spans, context: &ServiceContext, now: DateTime<Utc>) -> Arrival {
    if spans.arrived.is_none_or(|arrived| arrived.from + context.settings.settle <= now) {
        Arrival::Settled
    } else if is_quiet_for(spans, QUIET, now) && spans.recording.is_complete() {
        Arrival::Complete
    } else if spans.arrived.is_some_and(|arrived| arrived.from + PATIENCE <= now) {
        Arrival::Running
    } else {
        Arrival::Partial
    }
}

fn is_quiet_for(spans: &Spans, time: Duration, now: DateTime<Utc>) -> bool {
    spans.arrived.is_none_or(|arrived| arrived.to + time <= now)
}

//! Checks the calls that reach racemark's own store, within seconds and with no incident. Findings go where a sweep's go.
//!
//! A trace comes in any number of requests, in any order. What a late span could overturn is held back, and its trace is
//! looked at again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::Pipeline;
use super::conclude::FetchedIncident;
use super::locate::LocatedIncident;
use super::service_context::ServiceContext;
use super::sweep::drop_known;
use super::workers::Job;
use crate::analysis::report::GapKind;
use crate::analysis::trace::is_same_environment;
use crate::service::fetch::{Arrival, Checked, NewTraces};
use crate::service::store::{self, Lease, Store, UncheckedTrace};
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
/// A trace that still has no tool call after this long is no agent's, and is deleted.
const WAIT_FOR_A_CALL: Duration = Duration::from_hours(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub(super) struct Check {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
    pub traces: BuiltInStore,
}

/// What is to be done with each of a job's traces.
#[derive(Default)]
struct Plan {
    by_service: BTreeMap<String, Traces>,
    /// Each is to be looked at again after the time that it is under.
    put_off: BTreeMap<Duration, Vec<String>>,
    without_calls: Vec<String>,
}

impl Job for Check {
    /// The analysis uses every core. Replicas each take a job.
    fn concurrency(&self) -> usize {
        1
    }

    /// What has been acknowledged is checked, however long the database is ill.
    fn retry_after_database_error(&self, _: &Lease) -> Result<Duration, &'static str> {
        Ok(PAUSE_AFTER_FAILURE)
    }

    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let (Self { pipeline, store, .. }, began) = (self, Instant::now());
        let unchecked = store.unchecked_traces(lease, TRACES_PER_CHECK).await?;
        let (ids, now) = (Vec::from_iter(unchecked.iter().map(|trace| trace.id.clone())), pipeline.clock.now());
        let (traces, unread) = self.traces.load(&ids).await?;
        let Plan { by_service, put_off, without_calls } = self.plan(&unchecked, traces, now);

        for (service, traces) in by_service {
            if let Err(failure) = self.check(&service, traces, now, lease).await? {
                tracing::warn!(reason = failure.message, "new calls could not be checked, and will be tried again");
                return store.begin(lease).await?.retry_at(pipeline.clock.now() + PAUSE_AFTER_FAILURE).await;
            }
        }

        let mut transaction = store.begin(lease).await?;
        for (wait, trace_ids) in &put_off {
            transaction.check_again(trace_ids.iter().map(String::as_str).collect(), now + *wait, true).await?;
        }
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
        for UncheckedTrace { id, was_incomplete } in unchecked {
            let Some(spans) = traces.remove(id) else { continue };
            let Some(service) = spans.recording.callers().next().map(|name| name.unwrap_or_default().to_owned()) else {
                match was_incomplete {
                    false => plan.put_off.entry(WAIT_FOR_A_CALL).or_default().push(id.clone()),
                    true => plan.without_calls.extend(is_quiet_for(&spans, WAIT_FOR_A_CALL, now).then(|| id.clone())),
                }
                continue;
            };
            let context = self.pipeline.contexts.of_agent(&service);
            let environments = context.environment.as_deref().zip(spans.outline.environment.as_deref());
            let is_complete = spans.recording.is_complete();
            // The request that completed it had a check of its own.
            if *was_incomplete && is_complete
                || environments.is_some_and(|(wanted, own)| !is_same_environment(wanted, own))
            {
                continue;
            }
            if !is_complete && arrival(&spans, context, now) < Arrival::Settled {
                plan.put_off.entry(context.settings.settle).or_default().push(id.clone());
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
        Checked { mut analyzed, waiting }: Checked,
        trigger: Trigger,
        context: &ServiceContext,
        lease: &Lease,
    ) -> store::Result<()> {
        let Self { pipeline, store, .. } = self;
        let is_cut_short = analyzed.report.coverage.gaps.iter().any(|gap| gap.kind == GapKind::CutShort);
        let mut transaction = store.begin(lease).await?;
        transaction.exclude_other_checks().await?;
        drop_known(&mut analyzed.report, store).await?;
        if !waiting.is_empty() {
            let due = pipeline.clock.now() + context.settings.settle;
            transaction.check_again(waiting.iter().map(String::as_str).collect(), due, false).await?;
        }

        let window = trigger.window(context.settings.lookback, pipeline.clock.now());
        let case = FetchedIncident::new(LocatedIncident::unasked(trigger), context, window, analyzed);
        pipeline.commit_unasked(&pipeline.prepare(case, store).await?, SENDER, transaction).await?;
        pipeline.metrics.swept(NAME, if is_cut_short { SweepOutcome::Sampled } else { SweepOutcome::Whole });
        Ok(())
    }
}

/// A trace that runs for long, or whose root goes to another store, is not waited for past `settle`.
fn arrival(spans: &Spans, context: &ServiceContext, now: DateTime<Utc>) -> Arrival {
    if spans.arrived.is_none_or(|arrived| arrived.from + context.settings.settle <= now) {
        Arrival::Settled
    } else if is_quiet_for(spans, QUIET, now) && spans.recording.is_complete() {
        Arrival::Complete
    } else {
        Arrival::Partial
    }
}

fn is_quiet_for(spans: &Spans, time: Duration, now: DateTime<Utc>) -> bool {
    spans.arrived.is_none_or(|arrived| arrived.to + time <= now)
}

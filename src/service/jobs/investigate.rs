//! One fetch of an incident's traces, and the decision whether to report, fetch again or skip it.
//!
//! A proof of something that the incident names waits neither for a long fetch nor for late spans. The last fetch then
//! edits its report.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Pipeline;
use super::backoff::Backoff;
use super::conclude::FetchedIncident;
use super::job_cache::JobCache;
use super::locate::{Alerts, LocatedIncident, locate};
use super::service_context::{FetchUnavailable, INVESTIGATIONS_PER_SOURCE, ServiceContext};
use super::visibility::{NotPublic, require_public};
use super::workers::Job;
use crate::analysis::detect::count;
use crate::analysis::report::{Gap, GapKind};
use crate::service::fetch::{AnalyzedTraces, FetchRequest};
use crate::service::store::{self, Lease, Store};
use crate::telemetry::SkipReason;
use crate::vendors::http::Failure;
use crate::vendors::webhooks::Window;

const SECOND: Duration = Duration::from_secs(1);

/// About two minutes in all. After that, on-call is better served by being told that the source is down.
pub(super) const SOURCE_RETRIES: Backoff =
    Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(60), attempts: 7 };
const LONGEST_WAIT_FOR_SOURCE: Duration = Duration::from_mins(5);

/// Brief, because the service's traces can be searched without the alerts.
const ALERT_RETRIES: Backoff = Backoff { first: SECOND, longest: Duration::from_secs(5), attempts: 4 };
const LONGEST_WAIT_FOR_ALERTS: Duration = Duration::from_secs(70);

/// About 45 seconds in all. The alert may never have been routed to a tracker, and the other sinks are waiting.
const INCIDENT_SEARCHES: Backoff = Backoff { first: SECOND, longest: Duration::from_secs(15), attempts: 7 };

/// It is `settle` that ends these.
const REFETCHES: Backoff =
    Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(15), attempts: u32::MAX };

/// A fetch that ends this soon after its first proof is reported once. On a sink that cannot edit, that is the only note.
const HEAD_START_OF_FETCH: Duration = Duration::from_secs(2);

const MAX_CACHED_INCIDENTS: usize = 1000;

pub(super) struct Investigate {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
    /// Whether to wait for late spans, and for a source that is down, and to report a first proof meanwhile.
    pub may_wait: bool,
    /// In a storm, reading the alerts at every run would use up the tracker's rate limit, which the notes need.
    pub located: JobCache<LocatedIncident>,
}

/// Why a run ends without a report.
enum StopReason {
    Skip(SkipReason, String),
    Wait(Duration, &'static str),
    /// Like `Wait`, but it uses up one of the source's attempts.
    Retry(Duration, String),
    /// The source has failed since the first proof was reported, so that report stands.
    KeepFirstReport,
}

/// What decides whether a run's fetch is the last.
struct FetchRun<'a> {
    lease: &'a Lease,
    /// Whether a first proof has been reported, by this run or an earlier one.
    is_reported: bool,
    /// When the fetch began.
    left_to_settle: Duration,
}

impl FetchRun<'_> {
    fn next_refetch(&self) -> Duration {
        REFETCHES.after(self.lease.claims.saturating_sub(1)).unwrap_or(REFETCHES.longest)
    }

    fn without_fetch(&self, unavailable: &FetchUnavailable) -> StopReason {
        match unavailable {
            FetchUnavailable::NoSource => {
                StopReason::Skip(SkipReason::NoSource, "there is no [sources.NAME] to look in".into())
            }
            FetchUnavailable::SourceBusy => {
                StopReason::Wait(self.next_refetch(), "waiting for a trace store that is busy with other incidents")
            }
        }
    }
}

impl Job for Investigate {
    fn concurrency(&self) -> usize {
        INVESTIGATIONS_PER_SOURCE * self.pipeline.contexts.source_count()
    }

    #[tracing::instrument(name = "investigate", skip_all, fields(investigation = lease.id))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let (trigger, received_at) = self.store.trigger(&lease.id).await?;
        let located = match self.located.take(&lease.id) {
            Some(located) => located,
            None => {
                let trigger = trigger.parse()?;
                if let Err(why) = require_public(&trigger, &self.pipeline.sinks).await {
                    return self.handle_not_public(why, lease).await;
                }
                locate(trigger, &self.pipeline.sinks).await
            }
        };
        match self.fetch(&located, received_at, lease).await? {
            Ok(fetched) => self.pipeline.conclude(fetched, &self.store, lease).await,
            Err(stop) => {
                let services = located.trigger.clues.services.clone();
                if !matches!(stop, StopReason::Skip(..)) && matches!(located.alerts, Alerts::Read) {
                    self.located.keep(&lease.id, located);
                }
                self.stop(stop, &services, lease).await
            }
        }
    }

    async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
        let mut transaction = self.store.begin(lease).await?;
        transaction.fail_investigation(reason).await?;
        transaction.finish().await.inspect(|()| self.pipeline.metrics.investigation_failed())
    }
}

impl Investigate {
    pub fn new(pipeline: Arc<Pipeline>, store: Store) -> Self {
        Self { pipeline, store, may_wait: true, located: JobCache::new(MAX_CACHED_INCIDENTS) }
    }

    async fn fetch(
        &self,
        located: &LocatedIncident,
        received_at: DateTime<Utc>,
        lease: &Lease,
    ) -> store::Result<Result<FetchedIncident<'_>, StopReason>> {
        if let Err(stop) = check_alerts(located, lease).and_then(|()| check_has_clues(located)) {
            return Ok(Err(stop));
        }
        let context = self.pipeline.contexts.of(&located.trigger.clues.services);
        let window = located.trigger.window(context.settings.lookback, received_at);
        let incident = |mut analyzed: AnalyzedTraces| {
            unread_clues(located, window, received_at).for_each(|gap| analyzed.report.add_gap(gap));
            FetchedIncident::new(located.clone(), context, window, analyzed)
        };

        let was_reported = self.store.has_report(&lease.id).await?;
        let ((sender, mut proofs), (end, ended_with_proof)) = (mpsc::channel(1), oneshot::channel());
        let request = FetchRequest {
            first_proof: Some(sender).filter(|_| self.may_wait && !was_reported),
            manifest: self.store.complete_manifest(&context.manifest).await?.into(),
            ..context.fetch_request(&located.trigger.clues, window, self.pipeline.intent.enabled)
        };
        let fetch = async {
            let fetched = context.fetch(request).await;
            _ = end.send(fetched.as_ref().is_ok_and(|it| it.failure.is_none() && it.report.has_linked_proof()));
            fetched
        };
        let report_first_proof = async {
            let Some(proof) = proofs.recv().await else { return Ok(was_reported) };
            proofs.close();
            if timeout(HEAD_START_OF_FETCH, ended_with_proof).await == Ok(Ok(true)) {
                return Ok(false);
            }
            self.pipeline.report_early(incident(proof), &self.store, lease).await.map(|()| true)
        };
        let left_to_settle = received_at + context.settings.settle - self.pipeline.clock.now();
        let (fetched, is_reported) = tokio::join!(fetch, report_first_proof);
        let run =
            FetchRun { lease, is_reported: is_reported?, left_to_settle: left_to_settle.to_std().unwrap_or_default() };

        let analyzed = match fetched {
            Ok(analyzed) => analyzed,
            Err(unavailable) => return Ok(Err(run.without_fetch(&unavailable))),
        };
        let is_final = self
            .check_is_final(&analyzed, &run)
            .and_then(|()| check_concerns_agents(&analyzed, context, located, window));
        let has_news = !was_reported && analyzed.report.has_linked_proof();
        let fetched = incident(analyzed).replacing_a_report(run.is_reported);
        match is_final {
            Ok(()) => Ok(Ok(fetched)),
            Err(stop @ StopReason::Wait(..)) if has_news => {
                self.pipeline.report_early(fetched, &self.store, lease).await.map(|()| Err(stop))
            }
            Err(stop) => Ok(Err(stop)),
        }
    }

    /// Stops if a later fetch may see more and there is still time for one, or if an earlier one saw more.
    fn check_is_final(&self, analyzed: &AnalyzedTraces, run: &FetchRun<'_>) -> Result<(), StopReason> {
        let AnalyzedTraces { report, failure, searchable_at, .. } = analyzed;
        let until_searchable =
            searchable_at.map(|time| (time - self.pipeline.clock.now()).to_std().unwrap_or_default());
        let wait = match failure {
            Some(failure) => {
                self.pipeline.metrics.source_failed(failure.reason.as_str());
                if let Some(wait) = wait_for_source(failure, run.lease).filter(|_| self.may_wait) {
                    return Err(StopReason::Retry(wait, failure.message.clone()));
                }
                None
            }
            // Somebody is waiting, so this is only worth it where the answer would be "cannot say yet".
            None if !self.may_wait => until_searchable.filter(|_| report.findings.is_empty()),
            // On-call has the proof, so one more fetch will do, once the store can show all of the window.
            None if report.has_linked_proof() => until_searchable,
            None => analyzed.still_arriving.then(|| run.next_refetch()),
        };
        if let Some(wait) = wait.filter(|_| !run.left_to_settle.is_zero()) {
            return Err(StopReason::Wait(wait.min(run.left_to_settle), "waiting for spans that may not have arrived"));
        }
        let is_partial = failure.is_some() || report.coverage.stages.iter().any(|stage| !stage.complete);
        if run.is_reported && is_partial && !report.has_linked_proof() {
            return Err(StopReason::KeepFirstReport);
        }
        Ok(())
    }

    /// An incident that could not be asked about ends as failed, so that it can be retried.
    async fn handle_not_public(&self, why: NotPublic, lease: &Lease) -> store::Result<()> {
        let (failure, fix) = match why {
            NotPublic::Private(reason) => {
                return self.stop(StopReason::Skip(SkipReason::Private, reason), &[], lease).await;
            }
            NotPublic::Unknown { failure, fix } => (failure, fix),
        };
        let reason = format!("it is not known whether the incident is private: {failure}");
        match wait_for_source(&failure, lease).filter(|_| self.may_wait) {
            Some(wait) => self.stop(StopReason::Retry(wait, reason), &[], lease).await,
            None => self.abandon(lease, &format!("{}. {fix}", reason.trim_end_matches('.'))).await,
        }
    }

    /// The reason may quote `services`, to which the incident's alerts can have added.
    async fn stop(&self, stop: StopReason, services: &[String], lease: &Lease) -> store::Result<()> {
        let (mut transaction, now) = (self.store.begin(lease).await?, self.pipeline.clock.now());
        transaction.record_services(services.iter().map(String::as_str).collect(), &[]).await?;
        match stop {
            StopReason::Skip(kind, reason) => {
                tracing::info!(reason, "skipped");
                if matches!(kind, SkipReason::Private) {
                    transaction.erase_trigger().await?;
                }
                transaction.skip_investigation(&reason).await?;
                transaction.finish().await.inspect(|()| self.pipeline.metrics.skipped(kind))
            }
            StopReason::Wait(wait, reason) => {
                tracing::info!(seconds = wait.as_secs(), "{reason}");
                transaction.defer_investigation(reason, now + wait).await?;
                transaction.resume_at(now + wait).await
            }
            StopReason::Retry(wait, reason) => {
                tracing::warn!(reason, retry_in_seconds = wait.as_secs(), "the investigation has to wait");
                transaction.defer_investigation(&reason, now + wait).await?;
                transaction.retry_at(now + wait).await
            }
            StopReason::KeepFirstReport => {
                transaction.set_state("done", None).await?;
                transaction.finish_and_tell_decisions().await
            }
        }
    }
}

fn check_alerts(located: &LocatedIncident, lease: &Lease) -> Result<(), StopReason> {
    let earlier_runs = lease.claims.saturating_sub(1);
    let wait = match &located.alerts {
        Alerts::OurOwn => {
            return Err(StopReason::Skip(SkipReason::OwnPage, "racemark's own page opened this incident".into()));
        }
        Alerts::OfATest => return Err(StopReason::Skip(SkipReason::Test, "the incident is marked as a test".into())),
        Alerts::Unmatched(failure) => return await_incident(failure.as_ref(), earlier_runs),
        _ if located.trigger.clues.names_traces() => None,
        // The webhook may have outrun them. An incident that was opened by hand has none, so once is enough.
        Alerts::Empty => (earlier_runs == 0).then_some(SECOND),
        Alerts::Unreadable(failure) => {
            tracing::warn!(reason = failure.message, "the incident's alerts could not be read");
            ALERT_RETRIES.after_failure(earlier_runs, failure).filter(|wait| *wait <= LONGEST_WAIT_FOR_ALERTS)
        }
        Alerts::NotAsked | Alerts::Read => None,
    };
    wait.map_or(Ok(()), |wait| Err(StopReason::Wait(wait, "waiting for the incident's alerts")))
}

/// Alertmanager tells racemark and the tracker at once, so the incident may not have been opened yet.
fn await_incident(failure: Option<&Failure>, earlier_runs: u32) -> Result<(), StopReason> {
    let wait = match failure {
        None => INCIDENT_SEARCHES.after(earlier_runs),
        Some(failure) => {
            tracing::warn!(reason = failure.message, "the alert's incident could not be looked up");
            INCIDENT_SEARCHES.after_failure(earlier_runs, failure).filter(|wait| *wait <= LONGEST_WAIT_FOR_ALERTS)
        }
    };
    wait.map_or(Ok(()), |wait| Err(StopReason::Wait(wait, "waiting for the alert's incident to be opened")))
}

/// How long until a source that failed is tried again, if it is to be.
fn wait_for_source(failure: &Failure, lease: &Lease) -> Option<Duration> {
    SOURCE_RETRIES.after_failure(lease.failures, failure).filter(|wait| *wait <= LONGEST_WAIT_FOR_SOURCE)
}

fn check_has_clues(located: &LocatedIncident) -> Result<(), StopReason> {
    let clues = &located.trigger.clues;
    if clues.services.is_empty() && !clues.names_traces() && clues.all_records().is_empty() {
        let reason = "the incident names no service, trace, session or resource; a service is looked for in the labels \
                      `service`, `service.name` and `ml_app`, so if another such as `app` has it, set the webhook's \
                      `service_label`";
        let seen = match located.trigger.labels.join(", ") {
            none if none.is_empty() => none,
            labels => format!("; the alert's labels are {labels}"),
        };
        return Err(skip(SkipReason::NoClues, &format!("{reason}{seen}"), located));
    }
    Ok(())
}

fn check_concerns_agents(
    analyzed: &AnalyzedTraces,
    context: &ServiceContext,
    located: &LocatedIncident,
    window: Window,
) -> Result<(), StopReason> {
    let clues = &located.trigger.clues;
    if !analyzed.no_agent_spans || context.listed_as.is_some() || clues.names_traces() {
        return Ok(());
    }
    let (services, records) = (clues.services.join(", "), clues.all_records().join(", "));
    let [from, to] = [window.from, window.to].map(|time| time.format("%Y-%m-%d %H:%M"));
    let mut reason = String::from("the incident names no trace");
    if !records.is_empty() {
        let is_cut_short = analyzed.report.coverage.stages.iter().any(|stage| !stage.complete);
        let searched = if is_cut_short { "that could be read in time" } else { "within the source's `reach`" };
        reason += &format!(", no tool call {searched} names {records}");
    }
    if !services.is_empty() {
        reason += &format!(
            ", and no agent of {services} made a tool call from {from} to {to} UTC in [sources.{}]; \
             if its agents go by another name, say so in [services]",
            Vec::from_iter(context.sources.keys().map(String::as_str)).join("] or [sources."),
        );
    }
    Err(skip(SkipReason::NoAgents, &reason, located))
}

/// What could not be learnt of the incident itself.
fn unread_clues(located: &LocatedIncident, window: Window, received_at: DateTime<Utc>) -> impl Iterator<Item = Gap> {
    let (trigger, mut gaps) = (&located.trigger, Vec::new());
    let mut note =
        |kind, cause: String, fix: &str| gaps.push(Gap { inconclusive: false, ..Gap::new(kind, cause, fix) });
    if let Alerts::Unreadable(failure) | Alerts::Unmatched(Some(failure)) = &located.alerts {
        let cause = format!("The incident's alerts could not be read, nor any trace that they name: {failure}.");
        note(GapKind::SourceFailed, cause, failure.reason.fix());
    }
    if trigger.alerts_cut > 0 {
        let cause = format!("The sender left {} out of the group.", count(trigger.alerts_cut, "alert"));
        note(GapKind::CutShort, cause, "Raise the receiver's `max_alerts`, or remove it.");
    }
    if trigger.clues.has_more {
        let cause = "The incident names over 100 traces, sessions or resources, and only the first were followed.";
        note(GapKind::CutShort, cause.into(), "Group fewer alerts together.");
    }
    if trigger.goes_on_after(window, received_at) {
        let cause = format!(
            "A window is at most 24 hours, so nothing after {} UTC was read.",
            window.to.format("%Y-%m-%d %H:%M")
        );
        gaps.push(Gap::new(GapKind::CutShort, cause, "Investigate a day at a time."));
    }
    gaps.into_iter()
}

fn skip(kind: SkipReason, reason: &str, located: &LocatedIncident) -> StopReason {
    StopReason::Skip(
        kind,
        match &located.alerts {
            Alerts::Unreadable(failure) => format!("{reason} (its alerts could not be read: {failure})"),
            _ => reason.to_owned(),
        },
    )
}

//! One fetch of an incident's traces, and the decision whether to report, fetch again or skip it.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Pipeline;
use super::backoff::Backoff;
use super::conclude::FetchedIncident;
use super::job_cache::JobCache;
use super::locate::{Alerts, LocatedIncident, locate};
use super::service_context::{FetchUnavailable, INVESTIGATIONS_PER_SOURCE, ServiceContext};
use super::visibility::{NotPublic, require_public};
use super::workers::Job;
use crate::analysis::report::{Gap, GapKind};
use crate::service::fetch::AnalyzedTraces;
use crate::service::store::{self, Lease, Store};
use crate::telemetry::SkipReason;
use crate::vendors::http::Failure;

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

const MAX_CACHED_INCIDENTS: usize = 1000;

pub(super) struct Investigate {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
    /// Whether to wait for late spans, and for a source that is down.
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
        match self.fetch(&located, received_at, lease).await {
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
    ) -> Result<FetchedIncident<'_>, StopReason> {
        check_alerts(located, lease)?;
        let clues = &located.trigger.clues;
        if clues.services.is_empty() && clues.resources.is_empty() && !clues.names_traces() {
            return Err(skip(
                SkipReason::NoClues,
                "the incident names no service, trace, session or resource",
                located,
            ));
        }

        let context = self.pipeline.contexts.of(&clues.services);
        let window = located.trigger.window(context.settings.lookback, received_at);
        let fetched_at = self.pipeline.clock.now();
        let mut analyzed = match context.fetch(clues, window, self.pipeline.intent.enabled).await {
            Ok(analyzed) => analyzed,
            Err(FetchUnavailable::NoSource) => {
                return Err(StopReason::Skip(SkipReason::NoSource, "there is no [sources.NAME] to look in".into()));
            }
            Err(FetchUnavailable::SourceBusy) => {
                let wait = REFETCHES.after(lease.claims.saturating_sub(1)).unwrap_or(REFETCHES.longest);
                return Err(StopReason::Wait(wait, "waiting for a trace store that is busy with other incidents"));
            }
        };

        if let Some(failure) = &analyzed.failure {
            self.pipeline.metrics.source_failed(failure.reason.as_str());
        }
        if !analyzed.report.has_linked_proof() {
            let left_to_settle = (received_at + context.settings.settle - fetched_at).to_std().unwrap_or_default();
            if self.may_wait {
                check_is_final(&analyzed, left_to_settle, lease)?;
            }
            check_concerns_agents(&analyzed, context, located)?;
        }
        if let Alerts::Unreadable(failure) | Alerts::Unmatched(Some(failure)) = &located.alerts {
            let cause = format!("The incident's alerts could not be read, nor any trace that they name: {failure}.");
            let gap = Gap::new(GapKind::SourceFailed, cause, failure.reason.fix());
            analyzed.report.coverage.gaps.push(Gap { inconclusive: false, ..gap });
        }
        Ok(FetchedIncident::new(located.clone(), context, window, analyzed))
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

/// Stops if a later fetch may see more, and there is still time for one.
fn check_is_final(analyzed: &AnalyzedTraces, left_to_settle: Duration, lease: &Lease) -> Result<(), StopReason> {
    let stop = match &analyzed.failure {
        Some(failure) => wait_for_source(failure, lease).map(|wait| StopReason::Retry(wait, failure.message.clone())),
        None => REFETCHES
            .after(lease.claims.saturating_sub(1))
            .filter(|_| analyzed.still_arriving && !left_to_settle.is_zero())
            .map(|wait| StopReason::Wait(wait.min(left_to_settle), "waiting for spans that may not have arrived")),
    };
    stop.map_or(Ok(()), Err)
}

fn check_concerns_agents(
    analyzed: &AnalyzedTraces,
    context: &ServiceContext,
    located: &LocatedIncident,
) -> Result<(), StopReason> {
    let clues = &located.trigger.clues;
    if !analyzed.no_agent_spans || context.is_listed || clues.names_traces() {
        return Ok(());
    }
    let services = &clues.services;
    let reason = format!(
        "the incident names no trace, and no agent of {services:?} made a tool call in the window; \
         if its agents go by another name, say so in [services]"
    );
    Err(skip(SkipReason::NoAgents, &reason, located))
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

//! Looks at a service's recent traces with no incident, and reports what has not been reported.
//!
//! A run's findings, their messages and its watermark are committed together, so a run that is cut off is simply done
//! again. Each reaches `lookback` behind the watermark, for the first half of a race that the last run saw begin.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Pipeline;
use super::conclude::Case;
use super::locate::{Alerts, Located};
use super::workers::Job;
use crate::config::SweepSettings;
use crate::report::Report;
use crate::store::{self, Json, Lease, NewInvestigation, Step, Store};
use crate::telemetry::SweepOutcome;
use crate::webhooks::{Clues, Trigger, Window};

const JOB_PREFIX: &str = "sweeps.";
/// After an outage, runs follow each other at once, and each covers this much or its usual interval.
const CATCH_UP_STRIDE: Duration = Duration::from_hours(1);
const LONGEST_CATCH_UP: Duration = Duration::from_hours(24);

pub(super) struct Sweep {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
}

impl Pipeline {
    /// Queues each sweep that is due. Every replica does so, and one gets the job.
    pub(super) async fn start_sweeps(&self, store: &Store) -> store::Result<()> {
        for (name, sweep) in &self.sweeps {
            let (job, due) = (format!("{JOB_PREFIX}{name}"), self.settled(name, sweep) - sweep.every);
            if store.watermark(&job).await?.is_none_or(|watermark| watermark <= due) {
                store.start_sweep(&job, due).await?;
            }
        }
        Ok(())
    }

    /// The latest time whose spans should all have arrived.
    fn settled(&self, name: &str, sweep: &SweepSettings) -> DateTime<Utc> {
        self.clock.now() - self.scopes.of(&clues(name, sweep).services).settings.settle
    }
}

impl Job for Sweep {
    const CONCURRENCY: usize = 2;

    #[tracing::instrument(name = "sweep", skip_all, fields(sweep = lease.id))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { pipeline, store } = self;
        let name = lease.id.strip_prefix(JOB_PREFIX).unwrap_or_default();
        let due = pipeline.sweeps.get(name).zip(store.watermark(&lease.id).await?);
        // It may have left the configuration, or have been queued again just as it finished.
        let Some((sweep, watermark)) =
            due.filter(|(it, watermark)| *watermark + it.every <= pipeline.settled(name, it))
        else {
            return store.begin(lease).await?.finish().await;
        };

        let (clues, settled) = (clues(name, sweep), pipeline.settled(name, sweep));
        let since = watermark.max(settled - LONGEST_CATCH_UP);
        let (to, mut scope) =
            (settled.min(since + sweep.every.max(CATCH_UP_STRIDE)), pipeline.scopes.of(&clues.services).clone());
        scope.settings.max_traces = sweep.max_traces.map_or(scope.settings.max_traces, Into::into);
        let window = Window { from: since - scope.settings.lookback, anchor: to, to };
        let Some(mut gathered) = scope.look(&clues, window, pipeline.intent.enabled).await else {
            return store.begin(lease).await?.finish().await;
        };
        // One trace that can never be read must not hold the watermark back for ever.
        if let Some(failure) =
            gathered.failure.as_ref().filter(|it| it.retryable || gathered.report.coverage.traces == 0)
        {
            tracing::warn!(reason = failure.message, "the traces could not be fetched");
            pipeline.metrics.source_failed(failure.reason.as_str());
            pipeline.metrics.swept(name, SweepOutcome::Failed);
            let wait = sweep.every.min(Duration::from_mins(1)).max(failure.retry_after.unwrap_or_default());
            return store.begin(lease).await?.retry_at(pipeline.clock.now() + wait).await;
        }

        let is_whole = gathered.report.coverage.stages.iter().all(|stage| stage.complete);
        self.drop_known(&mut gathered.report).await?;
        let trigger = Trigger::of_sweep(name, clues, window);
        let located = Located { trigger, ids_by_sink: BTreeMap::new(), alerts: Alerts::NotAsked };
        let mut case = Case::new(located, &scope, window, gathered);
        case.fresh = (Bound::Excluded(since), Bound::Included(to));
        let findings = pipeline.deliberate(case, store).await?;

        let mut step = store.begin(lease).await?;
        step.advance_watermark(to).await?;
        let has_news = findings.has_news();
        if has_news {
            open(&mut step, &lease.id, findings.trigger()).await?;
            pipeline.record(&findings, &mut step).await?;
        } else {
            findings.account(&mut step).await?;
        }
        if to < settled {
            step.resume_at(pipeline.clock.now()).await?
        } else {
            step.finish().await?
        }
        if has_news {
            findings.tally(&pipeline.metrics);
        }
        pipeline.metrics.swept(name, if is_whole { SweepOutcome::Whole } else { SweepOutcome::Sampled });
        Ok(())
    }

    /// It passes over the time that it cannot handle, or it would never get further.
    async fn abandon(&self, lease: &Lease, _reason: &str) -> store::Result<()> {
        let name = lease.id.strip_prefix(JOB_PREFIX).unwrap_or_default();
        let mut step = self.store.begin(lease).await?;
        if let Some(sweep) = self.pipeline.sweeps.get(name) {
            self.pipeline.metrics.swept(name, SweepOutcome::Failed);
            step.advance_watermark(self.pipeline.settled(name, sweep)).await?;
        }
        step.finish().await
    }
}

impl Sweep {
    async fn drop_known(&self, report: &mut Report) -> store::Result<()> {
        let mut are_new = Vec::new();
        for finding in &report.findings {
            are_new.push(finding.suppressed.is_none() && !self.store.is_known(finding).await?);
        }
        let mut are_new = are_new.into_iter();
        report.retain_findings(|_| are_new.next() == Some(true));
        Ok(())
    }
}

fn clues(name: &str, sweep: &SweepSettings) -> Clues {
    Clues { services: vec![sweep.service.as_deref().unwrap_or(name).to_owned()], ..Clues::default() }
}

async fn open(step: &mut Step<'_>, sender: &str, trigger: &Trigger) -> store::Result<()> {
    let (title, service) = (trigger.title.as_deref(), trigger.clues.services.first().map(String::as_str));
    let event_id = &trigger.incident.id;
    step.open_investigation(NewInvestigation { sender, event_id, title, service, trigger: Json::of(trigger)? }).await
}

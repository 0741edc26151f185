//! Looks at a service's recent traces with no incident, and reports what has not been reported.
//!
//! A slice's findings, their messages and the watermark are committed together, so a run that is cut off goes on from
//! its last slice. Each run starts `lookback` behind the watermark, for the first half of a race that the last saw begin.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Pipeline;
use super::conclude::FetchedIncident;
use super::job_cache::JobCache;
use super::locate::LocatedIncident;
use super::service_context::{LimitedSource, SWEEPS_PER_SOURCE, ServiceContext};
use super::slices::{Slice, SliceReader};
use super::workers::Job;
use crate::service::config::{LONGEST_PERIOD, SweepSettings};
use crate::service::store::{self, Lease, Store};
use crate::telemetry::{SweepOutcome, UnreadReason};
use crate::vendors::http::Failure;
use crate::vendors::webhooks::{Clues, Trigger, Window};

const JOB_PREFIX: &str = "sweeps.";
/// After an outage, runs follow each other at once, and each covers this much or its usual interval.
const CATCH_UP_STRIDE: Duration = Duration::from_hours(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const MAX_CACHED_RUNS: usize = 4;

/// One sweep of one source. Each has its own job and watermark, so a source that is down holds back no other.
struct SweepTarget<'a> {
    job: String,
    name: &'a str,
    settings: &'a SweepSettings,
    context: &'a ServiceContext,
    source: &'a LimitedSource,
    clues: Clues,
}

impl SweepTarget<'_> {
    /// The latest time whose spans should all have arrived.
    fn settled(&self, now: DateTime<Utc>) -> DateTime<Utc> {
        now - self.context.settings.settle
    }

    /// Where the run that starts from `watermark` ends.
    fn end_of_run(&self, watermark: DateTime<Utc>, now: DateTime<Utc>) -> DateTime<Utc> {
        self.settled(now).min(watermark + self.settings.every.max(CATCH_UP_STRIDE))
    }

    /// The same for all of a sweep's sources.
    fn sender(&self) -> String {
        format!("{JOB_PREFIX}{}", self.name)
    }

    fn pause(&self) -> Duration {
        self.settings.every.min(LONGEST_PAUSE)
    }
}

impl Pipeline {
    /// Queues each sweep that is due. Every replica does so, and one gets the job.
    pub(super) async fn start_sweeps(&self, store: &Store) -> store::Result<()> {
        let mut overdue = BTreeMap::<&str, Duration>::new();
        for target in self.sweep_targets() {
            let due = target.settled(self.clock.now()) - target.settings.every;
            let watermark = match store.watermark(&target.job).await? {
                Some(watermark) => watermark,
                // The sweep may have run before, when it had a single source.
                None => store.watermark(&target.sender()).await?.map_or(due, |earlier| earlier.min(due)),
            };
            if watermark <= due {
                store.start_sweep(&target.job, watermark).await?;
            }
            let worst = overdue.entry(target.name).or_default();
            *worst = (due - watermark).to_std().unwrap_or_default().max(*worst);
        }
        overdue.into_iter().for_each(|(name, by)| self.metrics.sweep_overdue(name, by));
        Ok(())
    }

    fn sweep_targets(&self) -> Vec<SweepTarget<'_>> {
        let mut targets = Vec::new();
        for (name, settings) in &self.sweeps {
            let clues = Clues::of_service(settings.service.as_ref().unwrap_or(name));
            let context = self.contexts.of(&clues.services);
            for (source_name, source) in &context.sources {
                let job = match context.sources.len() {
                    1 => format!("{JOB_PREFIX}{name}"),
                    _ => format!("{JOB_PREFIX}{name}/{source_name}"),
                };
                targets.push(SweepTarget { job, name, settings, context, source, clues: clues.clone() });
            }
        }
        targets
    }
}

pub(super) struct SweepJob {
    pipeline: Arc<Pipeline>,
    store: Store,
    /// Runs whose source failed in the middle.
    interrupted: JobCache<SweepRun>,
}

struct SweepRun {
    reader: SliceReader,
    /// As this run last read or wrote it.
    watermark: DateTime<Utc>,
    outcome: SweepOutcome,
}

impl Job for SweepJob {
    fn concurrency(&self) -> usize {
        SWEEPS_PER_SOURCE * self.pipeline.contexts.source_count()
    }

    #[tracing::instrument(name = "sweep", skip_all, fields(sweep = lease.id))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { pipeline, store, interrupted } = self;
        let Some((target, watermark)) = self.due(lease).await? else {
            return store.begin(lease).await?.finish().await;
        };
        let Some(_place) = target.source.sweeps.enter().await else {
            return store.begin(lease).await?.resume_at(pipeline.clock.now() + target.pause()).await;
        };
        let mut run = match interrupted.take(&lease.id).filter(|run| run.watermark == watermark) {
            Some(run) => run,
            None => self.start_run(&target, watermark, lease).await?,
        };

        loop {
            let slice = match run.reader.next().await {
                Ok(slice) => slice,
                Err(failure) => return self.wait_for_source(&target, run, &failure, lease).await,
            };
            let (to, is_last) = (slice.period.end, slice.is_last);
            // A slice of the lookback alone is only the next one's overlap.
            if to <= run.watermark {
                continue;
            }
            let coverage = &slice.analyzed.report.coverage;
            if coverage.stages.iter().any(|stage| !stage.complete) {
                let gap = coverage.gaps.first().map(|gap| format!("{} {}", gap.cause, gap.cure));
                tracing::warn!(reason = gap, %to, "a slice was not read whole");
                run.outcome = SweepOutcome::Sampled;
            }
            self.report(&target, slice, run.watermark, lease).await?;
            run.watermark = to;
            if is_last {
                break;
            }
        }

        let (transaction, now) = (store.begin(lease).await?, pipeline.clock.now());
        if run.watermark + target.settings.every <= target.settled(now) {
            transaction.resume_at(now).await?;
        } else {
            transaction.finish().await?;
        }
        pipeline.metrics.swept(target.name, run.outcome);
        Ok(())
    }

    /// It passes over the one run that it cannot handle, or it would never get further.
    async fn abandon(&self, lease: &Lease, _reason: &str) -> store::Result<()> {
        if let Some((target, watermark)) = self.due(lease).await? {
            let period = watermark..target.end_of_run(watermark, self.pipeline.clock.now());
            self.skip_unread(&target, period, UnreadReason::Abandoned, lease).await?;
            self.pipeline.metrics.swept(target.name, SweepOutcome::Failed);
        }
        self.store.begin(lease).await?.finish().await
    }
}

impl SweepJob {
    pub fn new(pipeline: Arc<Pipeline>, store: Store) -> Self {
        Self { pipeline, store, interrupted: JobCache::new(MAX_CACHED_RUNS) }
    }

    /// The job's target and watermark, unless it has left the configuration or was queued again just as it finished.
    async fn due(&self, lease: &Lease) -> store::Result<Option<(SweepTarget<'_>, DateTime<Utc>)>> {
        let watermark = self.store.watermark(&lease.id).await?;
        let target = self.pipeline.sweep_targets().into_iter().find(|target| target.job == lease.id);
        let now = self.pipeline.clock.now();
        Ok(target
            .zip(watermark)
            .filter(|(target, watermark)| *watermark + target.settings.every <= target.settled(now)))
    }

    async fn start_run(
        &self,
        target: &SweepTarget<'_>,
        watermark: DateTime<Utc>,
        lease: &Lease,
    ) -> store::Result<SweepRun> {
        let (now, lookback) = (self.pipeline.clock.now(), target.context.settings.lookback);
        let since = watermark.max(target.settled(now) - LONGEST_PERIOD);
        if since > watermark {
            self.skip_unread(target, watermark..since, UnreadReason::TooOld, lease).await?;
        }
        let to = target.end_of_run(since, now);
        let window = Window { from: since - lookback, anchor: to, to };
        let mut fetch_request = target.context.fetch_request(&target.clues, window, self.pipeline.intent.enabled);
        fetch_request.max_traces = target.settings.max_traces.map_or(fetch_request.max_traces, Into::into);
        fetch_request.manifest = self.store.complete_manifest(&target.context.manifest).await?.into();
        let reader = SliceReader::new(&target.source.fetcher, fetch_request, lookback);
        Ok(SweepRun { reader, watermark: since, outcome: SweepOutcome::Whole })
    }

    /// Commits what is new in a slice, and moves the watermark from `since` to its end.
    async fn report(
        &self,
        target: &SweepTarget<'_>,
        slice: Slice,
        since: DateTime<Utc>,
        lease: &Lease,
    ) -> store::Result<()> {
        let Self { pipeline, store, .. } = self;
        let Slice { period, mut analyzed, .. } = slice;
        let to = period.end;
        // A writer's whole session can reach past the slice, where its rivals have not been read yet.
        analyzed.report.retain_findings(|finding| finding.time_of_fault().is_none_or(|time| time <= to));

        let window = Window { from: analyzed.report.coverage.from.unwrap_or(period.start), anchor: to, to };
        let trigger = Trigger::of_sweep(&target.job[JOB_PREFIX.len()..], target.clues.clone(), window);
        let mut case = FetchedIncident::new(LocatedIncident::unasked(trigger), target.context, window, analyzed);
        case.fresh = (Bound::Excluded(since), Bound::Included(to));

        let mut transaction = store.begin(lease).await?;
        transaction.advance_watermark(to).await?;
        pipeline.commit_news(case, &target.sender(), store, transaction).await
    }

    async fn wait_for_source(
        &self,
        target: &SweepTarget<'_>,
        run: SweepRun,
        failure: &Failure,
        lease: &Lease,
    ) -> store::Result<()> {
        tracing::warn!(reason = failure.message, "the traces could not be fetched");
        self.pipeline.metrics.source_failed(failure.reason.as_str());
        self.pipeline.metrics.swept(target.name, SweepOutcome::Failed);
        let is_too_old = run.watermark + LONGEST_PERIOD < target.settled(self.pipeline.clock.now());
        if run.reader.holds_traces() && !is_too_old {
            self.interrupted.keep(&lease.id, run);
        }
        // Not counted as the job's failure, since a sweep never gives up on its source.
        let wait = target.pause().max(failure.retry_after.unwrap_or_default());
        self.store.begin(lease).await?.resume_at(self.pipeline.clock.now() + wait).await
    }

    /// The only way in which the watermark moves past time that was not read.
    async fn skip_unread(
        &self,
        target: &SweepTarget<'_>,
        period: Range<DateTime<Utc>>,
        reason: UnreadReason,
        lease: &Lease,
    ) -> store::Result<()> {
        let mut transaction = self.store.begin(lease).await?;
        transaction.advance_watermark(period.end).await?;
        transaction.commit().await?;
        self.pipeline.left_unread(&target.sender(), period, reason);
        Ok(())
    }
}

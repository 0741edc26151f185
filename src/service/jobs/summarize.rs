//! Anomaly summaries: asked for, scheduled, or made from files.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Pipeline;
use super::announce::enqueue_messages;
use super::investigate::SOURCE_RETRIES;
use super::job_cache::JobCache;
use super::models::Models;
use super::period::{Interruption, PeriodReader};
use super::record::record_attempts;
use super::workers::Job;
use crate::analysis::anomaly::{self, Account, Flag, Flagged, Summary};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::Report;
use crate::analysis::trace::History;
use crate::service::config::{LONGEST_PERIOD, SummarySettings};
use crate::service::model::{Attempt, Summarizer};
use crate::service::store::{self, Json, Lease, NewInvestigation, ReviewCause, ReviewRequest, Store};
use crate::telemetry::{SUMMARIES, UnreadReason};
use crate::vendors::http::Failure;
use crate::vendors::off_thread;
use crate::vendors::sinks::SummaryNotice;
use crate::vendors::webhooks::{check_id, is_plausible};

const USUAL_PERIOD: Duration = Duration::from_hours(24);
const MAX_FLAGS: usize = 100;
/// A new schedule starts with its last time, if that was no longer ago than this.
const GRACE: Duration = Duration::from_hours(24);
const MAX_CACHED_SUMMARIES: usize = 4;

/// What to summarise. It is stored as JSON, so a new field needs a default.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `service`")]
pub struct SummaryRequest {
    pub service: String,
    pub from: Option<DateTime<Utc>>,
    pub to: Option<DateTime<Utc>>,
    #[serde(default)]
    pub(crate) flagged: Vec<Flag>,
}

impl SummaryRequest {
    /// Fills in the period, or says what is wrong.
    pub fn complete(&mut self, now: DateTime<Utc>) -> Result<(), String> {
        check_id("service", &self.service)?;
        self.flagged.iter().try_for_each(|flag| check_id("flagged.id", &flag.id))?;
        if self.flagged.len() > MAX_FLAGS {
            return Err(format!("`flagged` may hold at most {MAX_FLAGS} sessions"));
        }
        if !self.from.iter().chain(&self.to).all(is_plausible) {
            return Err("`from` and `to` must be in the years 2000 to 2199".into());
        }
        let to = *self.to.get_or_insert(now);
        match (to - *self.from.get_or_insert(to - USUAL_PERIOD)).to_std() {
            Ok(period) if period <= LONGEST_PERIOD && !period.is_zero() => Ok(()),
            _ => Err("`from` must be before `to`, by at most 14 days".into()),
        }
    }
}

/// Stores a request, and returns its summary's id. A repeat of `event_id` gets the first one's.
pub async fn request_summary(
    store: &Store,
    sender: &str,
    event_id: &str,
    request: &SummaryRequest,
) -> store::Result<String> {
    let (services, trigger) = (std::slice::from_ref(&request.service), Json::of(request)?);
    Ok(store.accept_summary(NewInvestigation { sender, event_id, title: None, services, trigger }).await?.id)
}

/// A history and its report, both redacted, and all else that a summary is made from.
pub(crate) struct SummaryInput {
    pub history: History,
    pub manifest: Arc<Manifest>,
    pub report: Report,
    pub flags: Vec<Flag>,
    pub earlier: Vec<Summary>,
    pub tokens_today: u64,
}

/// The sessions that went wrong, and a report whose `coverage` says which were looked at.
pub(super) struct Reviewed {
    pub report: Report,
    pub sessions: Vec<Flagged>,
    /// The flags that name no session.
    pub unmatched: Vec<Flag>,
}

pub(crate) struct WrittenSummary {
    pub summary: Summary,
    pub sessions: Vec<Flagged>,
    pub attempts: Vec<Attempt>,
}

impl SummaryInput {
    pub async fn summarize(self, settings: &SummarySettings, models: &Models) -> WrittenSummary {
        let dimension = settings.brief().dimension;
        let ((sessions, unmatched), Self { report, earlier, tokens_today, .. }) = off_thread(move || {
            (anomaly::flagged((&self.history, &self.manifest, &self.report), &self.flags, dimension), self)
        })
        .await;
        Reviewed { report, sessions, unmatched }.write(settings, models, &earlier, tokens_today).await
    }
}

impl Reviewed {
    async fn write(
        self,
        settings: &SummarySettings,
        models: &Models,
        earlier: &[Summary],
        tokens_today: u64,
    ) -> WrittenSummary {
        let Self { report, sessions, unmatched } = self;
        let (brief, reviewed) = (settings.brief(), report.coverage.sessions);
        let (account, attempts) = match models.named_or_default(settings.model.as_deref()) {
            Some(model) => {
                let first_pass =
                    settings.first_pass_model.as_deref().and_then(|name| models.named_or_default(Some(name)));
                let mut summarizer = Summarizer { model, first_pass, brief, tokens_today, attempts: Vec::new() };
                (summarizer.account(&sessions, reviewed, earlier).await, summarizer.attempts)
            }
            None => (
                Account { clusters: anomaly::by_kind(&sessions, usize::MAX, reviewed), ..Account::default() },
                Vec::new(),
            ),
        };
        WrittenSummary {
            summary: Summary::new(&report, sessions.len(), account, &unmatched, earlier),
            sessions,
            attempts,
        }
    }
}

impl Pipeline {
    /// Asks for each scheduled summary whose time has come. The database lets one replica's request through.
    pub(super) async fn start_summaries(&self, store: &Store) -> store::Result<()> {
        let now = self.clock.now();
        for (name, schedule) in &self.summaries.schedules {
            let sender = format!("summaries.schedules.{name}");
            let Some((previous, to)) = schedule.last_period(now) else { continue };
            // After an outage, one summary covers all the periods that were missed.
            let since = match store.watermark(&sender).await? {
                Some(asked_until) if asked_until < to => asked_until,
                None if to > now - GRACE => previous,
                _ => continue,
            };
            let from = since.max(to - LONGEST_PERIOD);
            let service = schedule.service.as_ref().unwrap_or(name).clone();
            let request = SummaryRequest { service, from: Some(from), to: Some(to), flagged: Vec::new() };
            request_summary(store, &sender, &to.to_rfc3339(), &request).await?;
            store.advance_schedule(&sender, to).await?;
            if since < from {
                self.left_unread(SUMMARIES, since..from, UnreadReason::TooOld);
            }
        }
        Ok(())
    }

    /// Makes a summary for somebody who is waiting, so a source that fails is waited for only while it yields
    /// something. `None` if there is no source.
    pub(crate) async fn summarize_now(&self, request: SummaryRequest, earlier: &[Summary]) -> Option<WrittenSummary> {
        let mut reader = PeriodReader::new(self, &request, self.manifest_for(&request).clone())?;
        while let Err(Interruption::LimitedSource { failure, made_progress }) = reader.read(None).await {
            match SOURCE_RETRIES.after_failure(0, &failure).filter(|_| made_progress) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => reader.give_up(&failure),
            }
        }
        Some(self.summarize(request.service, reader, earlier, 0).await)
    }

    fn manifest_for(&self, request: &SummaryRequest) -> &Arc<Manifest> {
        &self.contexts.of(std::slice::from_ref(&request.service)).manifest
    }

    async fn summarize(
        &self,
        service: String,
        reader: PeriodReader,
        earlier: &[Summary],
        tokens_today: u64,
    ) -> WrittenSummary {
        let reviewed = reader.finish(self.clock.now());
        let mut written = reviewed.write(&self.summaries, &self.models, earlier, tokens_today).await;
        self.count_attempts(&written.attempts);
        written.summary.service = Some(service);
        written
    }
}

pub(super) struct Summarize {
    pipeline: Arc<Pipeline>,
    store: Store,
    /// Periods whose source failed in the middle.
    interrupted: JobCache<PeriodReader>,
}

impl Summarize {
    pub fn new(pipeline: Arc<Pipeline>, store: Store) -> Self {
        Self { pipeline, store, interrupted: JobCache::new(MAX_CACHED_SUMMARIES) }
    }

    async fn request(&self, lease: &Lease) -> store::Result<SummaryRequest> {
        self.store.redacted_json(&self.store.trigger(&lease.id).await?.0)?.parse()
    }

    /// A run that got further uses up none of the source's attempts, so a slow source is read to the end.
    async fn defer(&self, failure: &Failure, made_progress: bool, wait: Duration, lease: &Lease) -> store::Result<()> {
        let (mut transaction, due) = (self.store.begin(lease).await?, self.pipeline.clock.now() + wait);
        transaction.defer_investigation(&failure.message, due).await?;
        if made_progress { transaction.resume_at(due).await } else { transaction.retry_at(due).await }
    }
}

impl Job for Summarize {
    /// Each builds on the clusters of the one before.
    fn concurrency(&self) -> usize {
        1
    }

    #[tracing::instrument(name = "summarize", skip_all, fields(summary = lease.id))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { pipeline, store, interrupted } = self;
        let request = self.request(lease).await?;
        let job_cache = interrupted.take(&lease.id);
        // Without what the earlier runs read, this one's progress may be only theirs again.
        let is_continuous = job_cache.is_some() || lease.claims == 1;
        let manifest = store.complete_manifest(pipeline.manifest_for(&request)).await?;
        let Some(mut reader) = job_cache.or_else(|| PeriodReader::new(pipeline, &request, manifest.into())) else {
            return self.abandon(lease, "there is no [sources.NAME] to look in").await;
        };
        while let Err(interruption) = reader.read(Some(store)).await {
            let (failure, made_progress) = match interruption {
                Interruption::LimitedSource { failure, made_progress } => (failure, made_progress && is_continuous),
                Interruption::Database(error) => return Err(error),
            };
            pipeline.metrics.source_failed(failure.reason.as_str());
            match SOURCE_RETRIES.after_failure(if made_progress { 0 } else { lease.failures }, &failure) {
                Some(wait) => {
                    interrupted.keep(&lease.id, reader);
                    return self.defer(&failure, made_progress, wait, lease).await;
                }
                None => reader.give_up(&failure),
            }
        }
        let unread = reader.unread.clone();
        let (earlier, tokens_today) = (store.earlier_summaries(&request.service).await?, store.tokens_today().await?);
        let WrittenSummary { summary, sessions, attempts } =
            pipeline.summarize(request.service, reader, &earlier, tokens_today).await;

        let mut transaction = store.begin(lease).await?;
        record_attempts(&attempts, &mut transaction).await?;
        let provenance = json!({ "from": summary.from, "to": summary.to, "sessions_flagged": sessions.len(), "written_by": summary.written_by });
        transaction.conclude_summary(&summary, &sessions, provenance).await?;
        if summary.review_required {
            let reason = summary.review_reasons.join(" ");
            transaction
                .request_review(&ReviewRequest { cause: ReviewCause::Summary, finding_id: None, reason })
                .await?;
        }
        let link = pipeline.link("summaries", &lease.id);
        let summary_notice = SummaryNotice { id: &lease.id, summary: &summary, link: link.as_deref() };
        for sink in &pipeline.sinks {
            enqueue_messages(sink, sink.compose_summary(&summary_notice).into_iter().collect(), true, &mut transaction)
                .await?;
        }
        transaction.finish().await?;
        unread.into_iter().for_each(|(period, reason)| pipeline.left_unread(SUMMARIES, period, reason));
        Ok(())
    }

    async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
        let period = self.request(lease).await.ok().and_then(|request| request.from.zip(request.to));
        let mut transaction = self.store.begin(lease).await?;
        transaction.fail_investigation(reason).await?;
        transaction.finish().await?;
        if let Some((from, to)) = period {
            self.pipeline.left_unread(SUMMARIES, from..to, UnreadReason::Abandoned);
        }
        Ok(())
    }
}

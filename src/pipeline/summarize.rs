//! Anomaly summaries: asked for, scheduled, or made from files.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Pipeline;
use super::announce::post;
use super::conclude::record_attempts;
use super::investigate::wait_for_source;
use super::models::Models;
use super::workers::Job;
use crate::anomaly::{self, Account, Flag, Flagged, Summary};
use crate::config::{LONGEST_PERIOD, SummarySettings};
use crate::explain::{Attempt, Summarist};
use crate::gather::{Gathered, off_thread};
use crate::manifest::Manifest;
use crate::report::{Gap, GapKind, Report};
use crate::sinks::Bulletin;
use crate::store::{self, Json, Lease, NewInvestigation, ReviewCause, ReviewRequest, Store};
use crate::trace::{History, ToolCall};
use crate::webhooks::{Clues, Window, check_id, is_plausible};

const USUAL_PERIOD: Duration = Duration::from_hours(24);
const MAX_FLAGS: usize = 100;
/// A scheduled time that passed while nothing was running is made up for until this much later.
const GRACE: Duration = Duration::from_hours(24);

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
    let (service, trigger) = (Some(&*request.service), Json::of(request)?);
    Ok(store.accept_summary(NewInvestigation { sender, event_id, title: None, service, trigger }).await?.id)
}

/// A history and its report, both redacted, and all else that a summary is made from.
pub(crate) struct Matter {
    pub history: History,
    pub manifest: Arc<Manifest>,
    pub report: Report,
    pub flags: Vec<Flag>,
    pub earlier: Vec<Summary>,
    pub tokens_today: u64,
}

pub(crate) struct Written {
    pub summary: Summary,
    pub sessions: Vec<Flagged>,
    pub attempts: Vec<Attempt>,
}

impl Matter {
    pub async fn summarize(self, settings: &SummarySettings, models: &Models) -> Written {
        let brief = settings.brief();
        let dimension = brief.dimension;
        let ((sessions, unmatched), Self { report, earlier, tokens_today, .. }) = off_thread(move || {
            (anomaly::flagged((&self.history, &self.manifest, &self.report), &self.flags, dimension), self)
        })
        .await;

        let reviewed = report.coverage.sessions;
        let (account, attempts) = match models.named_or_default(settings.model.as_deref()) {
            Some(model) => {
                let first_pass =
                    settings.first_pass_model.as_deref().and_then(|name| models.named_or_default(Some(name)));
                let mut summarist = Summarist { model, first_pass, brief, tokens_today, attempts: Vec::new() };
                (summarist.account(&sessions, reviewed, &earlier).await, summarist.attempts)
            }
            None => (
                Account { clusters: anomaly::by_kind(&sessions, usize::MAX, reviewed), ..Account::default() },
                Vec::new(),
            ),
        };
        Written { summary: Summary::new(&report, sessions.len(), account, &unmatched, &earlier), sessions, attempts }
    }
}

impl Pipeline {
    /// Asks for each scheduled summary whose time has come. The database lets one replica's request through.
    pub(super) async fn start_summaries(&self, store: &Store, asked_until: DateTime<Utc>) -> store::Result<()> {
        let now = self.clock.now();
        for (name, schedule) in &self.summaries.schedules {
            if let Some((from, to)) = schedule.last_period(now).filter(|(_, to)| *to > asked_until.max(now - GRACE)) {
                let service = schedule.service.as_ref().unwrap_or(name).clone();
                let request = SummaryRequest { service, from: Some(from), to: Some(to), flagged: Vec::new() };
                request_summary(store, &format!("summaries.schedules.{name}"), &to.to_rfc3339(), &request).await?;
            }
        }
        Ok(())
    }

    /// Fetches a period's traces. `None` if there is no source.
    pub(crate) async fn look_back(&self, request: &SummaryRequest) -> Option<Gathered> {
        let (from, to) = request.from.zip(request.to)?;
        let clues = Clues { services: vec![request.service.clone()], ..Clues::default() };
        let scope = self.scopes.of(&clues.services);
        // A race may have begun in the period before, whose summary could not yet see it.
        let window = Window { from: from - scope.settings.lookback, anchor: to, to };
        let mut gathered = scope.look(&clues, window, true).await?;
        keep_to(from..=to, &mut gathered);
        Some(gathered)
    }

    pub(crate) async fn summarize(
        &self,
        request: SummaryRequest,
        gathered: Gathered,
        earlier: Vec<Summary>,
        tokens_today: u64,
    ) -> Written {
        let SummaryRequest { service, flagged: flags, .. } = request;
        let (manifest, Gathered { history, report, .. }) =
            (self.scopes.of(std::slice::from_ref(&service)).manifest.clone(), gathered);
        let matter = Matter { history, manifest, report, flags, earlier, tokens_today };
        let mut written = matter.summarize(&self.summaries, &self.models).await;
        self.count_attempts(&written.attempts);
        written.summary.service = Some(service);
        written
    }
}

/// Leaves the findings whose last fault is in the period, and the traces with a call since it began.
fn keep_to(period: RangeInclusive<DateTime<Utc>>, Gathered { history, report, .. }: &mut Gathered) {
    report.retain_findings(|finding| {
        let faults = finding.tool_calls_involved.iter().filter(|call| call.at_fault);
        faults.filter_map(|call| call.timestamp).max().is_none_or(|time| period.contains(&time))
    });
    let is_recent = |call: &&ToolCall| call.start.is_none_or(|start| start.to_utc() >= *period.start());
    let traces: BTreeSet<_> = history.calls.iter().filter(is_recent).map(|call| call.trace_id.clone()).collect();
    if traces.is_empty() && !history.calls.is_empty() {
        let cure = "Check the period, and that the agents were running.";
        report.coverage.gaps.push(Gap::new(GapKind::NoToolCalls, "There are no tool calls in the period.", cure));
    }
    history.calls.retain(|call| traces.contains(&call.trace_id));
    report.coverage.from = Some(*period.start());
    report.coverage.sessions = BTreeSet::from_iter(history.agent_calls().map(|call| &call.session)).len();
}

pub(super) struct Summarize {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
}

impl Job for Summarize {
    /// Each builds on the clusters of the one before.
    const CONCURRENCY: usize = 1;

    #[tracing::instrument(name = "summarize", skip_all, fields(summary = lease.id))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { pipeline, store } = self;
        let request: SummaryRequest = store.redacted_json(&store.trigger(&lease.id).await?.0)?.parse()?;
        let Some(mut gathered) = pipeline.look_back(&request).await else {
            return self.abandon(lease, "there is no [sources.NAME] to look in").await;
        };
        if let Some((failure, wait)) = gathered.failure.as_ref().and_then(|it| Some((it, wait_for_source(it, lease)?)))
        {
            let (mut step, due) = (store.begin(lease).await?, pipeline.clock.now() + wait);
            step.defer_investigation(&failure.message, due).await?;
            return step.retry_at(due).await;
        }
        let mut rejected = BTreeSet::new();
        for finding in &gathered.report.findings {
            rejected.extend(store.is_rejected(finding).await?.then(|| finding.finding_id.clone()));
        }
        gathered.report.retain_findings(|finding| !rejected.contains(&finding.finding_id));
        let (earlier, tokens_today) = (store.earlier_summaries(&request.service).await?, store.tokens_today().await?);
        let Written { summary, sessions, attempts } =
            pipeline.summarize(request, gathered, earlier, tokens_today).await;

        let mut step = store.begin(lease).await?;
        record_attempts(&attempts, &mut step).await?;
        let provenance = json!({ "from": summary.from, "to": summary.to, "sessions_flagged": sessions.len(), "written_by": summary.written_by });
        step.conclude_summary(&summary, &sessions, provenance).await?;
        if summary.review_required {
            let reason = summary.review_reasons.join(" ");
            step.request_review(&ReviewRequest { cause: ReviewCause::Summary, finding_id: None, reason }).await?;
        }
        let link = pipeline.link("summaries", &lease.id);
        let bulletin = Bulletin { id: &lease.id, summary: &summary, link: link.as_deref() };
        for sink in &pipeline.sinks {
            post(sink, sink.compose_bulletin(&bulletin).into_iter().collect(), true, &mut step).await?;
        }
        step.finish().await
    }

    async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
        let mut step = self.store.begin(lease).await?;
        step.fail_investigation(reason).await?;
        step.finish().await
    }
}

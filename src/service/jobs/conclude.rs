//! Has a report explained, and commits it with its evidence, its requests for review and its messages.

use std::borrow::Cow;
use std::ops::{Bound, RangeBounds};

use chrono::{DateTime, Utc};
use futures_util::future::OptionFuture;
use serde_json::json;

use super::Pipeline;
use super::announce::Audience;
use super::locate::LocatedIncident;
use super::scope::Scope;
use crate::analysis::anomaly::{self, StatedWrite};
use crate::analysis::report::{KeptCalls, Report, Severity};
use crate::analysis::trace::History;
use crate::service::fetch::Gathered;
use crate::service::model::{Attempt, Explanation, Outcome};
use crate::service::store::{
    self, AuditEvent, Conclusion, Decisions, JobTransaction, Json, Lease, ReviewCause, ReviewRequest, Store,
};
use crate::telemetry::Metrics;
use crate::vendors::sinks::ReportNotice;
use crate::vendors::webhooks::{Trigger, Window};

const MAX_RESOURCES_TO_RECALL: usize = 20;

/// An investigation whose traces have been fetched.
pub(super) struct FetchedIncident<'a> {
    located: LocatedIncident,
    scope: &'a Scope,
    window: Window,
    report: Report,
    history: History,
    /// The writes whose intent may be judged are among these times.
    pub fresh: (Bound<DateTime<Utc>>, Bound<DateTime<Utc>>),
}

/// A fetched incident with all that models and earlier work add to it, ready to be committed.
pub(super) struct ExplainedIncident<'a> {
    fetched: FetchedIncident<'a>,
    explanation: Option<Explanation>,
    intent: Option<Explanation>,
}

impl Pipeline {
    pub(super) async fn conclude(
        &self,
        fetched: FetchedIncident<'_>,
        store: &Store,
        lease: &Lease,
    ) -> store::Result<()> {
        let findings = self.explain(fetched, store).await?;
        let mut transaction = store.begin(lease).await?;
        self.record(&findings, &mut transaction).await?;
        transaction.finish().await.inspect(|()| findings.record_metrics(&self.metrics))
    }

    pub(super) async fn explain<'a>(
        &self,
        mut fetched: FetchedIncident<'a>,
        store: &Store,
    ) -> store::Result<ExplainedIncident<'a>> {
        fetched.redact(store)?;
        let tokens_today = store.tokens_today().await?;
        let stated_writes =
            if self.intent.enabled { fetched.stated_writes(self.intent.max_writes) } else { Vec::new() };
        let judge = self.models.named_or_default(Some(&self.intent.model)).filter(|_| !stated_writes.is_empty());
        let title = fetched.located.trigger.title.as_deref().filter(|_| !fetched.is_sweep());
        let explain = self.models.named_or_default(None).map(|model| {
            model.explain_incident(&mut fetched.report, &fetched.history, &fetched.scope.manifest, title, tokens_today)
        });
        let compare = judge.map(|model| model.compare_intent(&stated_writes, tokens_today));
        // At once, so that the note waits for one deadline and not for two.
        let (explanation, intent) = tokio::join!(OptionFuture::from(explain), OptionFuture::from(compare));
        let (mismatches, intent) = intent.unzip();
        fetched.report.intent_mismatches = mismatches.unwrap_or_default();
        explanation.iter().chain(&intent).for_each(|run| self.count_run(run));

        fetched.add_earlier_findings(store).await?;
        Ok(ExplainedIncident { fetched, explanation, intent })
    }

    pub(super) async fn record(
        &self,
        findings: &ExplainedIncident<'_>,
        transaction: &mut JobTransaction<'_>,
    ) -> store::Result<()> {
        let ExplainedIncident { fetched, explanation, .. } = findings;
        let (audience, link) = (fetched.audience(), self.link("investigations", &transaction.investigation));
        findings.record_usage(transaction).await?;
        let callers = fetched.history.agent_calls().filter_map(|call| call.origin.service.as_deref());
        let services = audience.services.iter().map(String::as_str).chain(callers).collect();
        transaction.record_services(services, &fetched.report.earlier_findings).await?;
        // In this order, a decision is either seen here, or is made later and has this investigation's notes updated.
        transaction.record_sightings(&fetched.report.findings, fetched.is_sweep()).await?;
        let decisions = transaction.decisions().await?;
        let report = fetched.reviewed_report(&decisions);

        transaction.conclude_investigation(fetched.conclusion(&report, &audience, explanation.as_ref())?).await?;
        for request in &review_requests(&report, &decisions, explanation.as_ref()) {
            transaction.request_review(request).await?;
        }
        let mismatches = fetched.report.intent_mismatches.iter().map(|mismatch| mismatch.sentence());
        let concern =
            explanation.iter().filter_map(Explanation::review).chain(mismatches).reduce(|a, b| format!("{a} {b}"));
        let notice =
            ReportNotice { concern: concern.as_deref(), ..audience.notice(&report, &decisions, link.as_deref()) };
        self.announce(&notice, transaction).await
    }

    fn count_run(&self, run: &Explanation) {
        self.count_attempts(&run.attempts);
        match run.outcome {
            Outcome::Failed => tracing::warn!("the model gave no usable answer; `racemark audit` says why"),
            Outcome::OverBudget => {
                self.metrics.model_over_budget();
                tracing::warn!("the model was not asked: see `max_daily_tokens` and `max_input_tokens`");
            }
            Outcome::Explained | Outcome::NoFindings => {}
        }
    }

    pub(super) fn count_attempts(&self, attempts: &[Attempt]) {
        for Attempt { model, tokens, errors, .. } in attempts {
            self.metrics.model_asked(model, tokens.input_tokens, tokens.output_tokens, !errors.is_empty());
        }
    }
}

impl ExplainedIncident<'_> {
    pub fn trigger(&self) -> &Trigger {
        &self.fetched.located.trigger
    }

    pub fn has_findings(&self) -> bool {
        !(self.fetched.report.findings.is_empty() && self.fetched.report.intent_mismatches.is_empty())
    }

    /// Records what counts even if nothing is reported: the models' answers, and the writes that were seen.
    pub async fn record_usage(&self, transaction: &mut JobTransaction<'_>) -> store::Result<()> {
        for run in self.explanation.iter().chain(&self.intent) {
            record_attempts(&run.attempts, transaction).await?;
        }
        transaction.count_writes(&self.fetched.report.writes).await
    }

    /// Call it once they are committed.
    pub fn record_metrics(&self, metrics: &Metrics) {
        let report = &self.fetched.report;
        metrics.reported(report);
        tracing::info!(verdict = %report.verdict, findings = report.findings.len(), "reported");
    }
}

impl<'a> FetchedIncident<'a> {
    pub fn new(located: LocatedIncident, scope: &'a Scope, window: Window, gathered: Gathered) -> Self {
        let Gathered { report, history, .. } = gathered;
        Self { located, scope, window, report, history, fresh: (Bound::Unbounded, Bound::Unbounded) }
    }

    fn stated_writes(&self, most: usize) -> Vec<StatedWrite> {
        let clues = &self.located.trigger.clues;
        let named = Vec::from_iter(clues.trace_ids.iter().chain(&clues.session_ids));
        let stated_writes = anomaly::stated_writes(&self.history, &self.scope.manifest, &named).into_iter();
        stated_writes
            .filter(|stated_write| stated_write.time.is_none_or(|time| self.fresh.contains(&time)))
            .take(most)
            .collect()
    }

    fn is_sweep(&self) -> bool {
        self.located.trigger.incident.is_sweep()
    }

    async fn add_earlier_findings(&mut self, store: &Store) -> store::Result<()> {
        let found_on = self.report.active_findings().map(|finding| &finding.affected_resource);
        let (resources, mut earlier) = (found_on.chain(&self.located.trigger.clues.resources), Vec::new());
        for resource in resources.take(if self.is_sweep() { 0 } else { MAX_RESOURCES_TO_RECALL }) {
            earlier.extend(store.sweep_findings_on(resource).await?);
        }
        earlier.sort_by(|a, b| (b.found_at, &b.finding_id).cmp(&(a.found_at, &a.finding_id)));
        earlier.dedup_by(|a, b| a.finding_id == b.finding_id);
        self.report.earlier_findings = earlier;
        Ok(())
    }

    /// The fetch redacted what came from the traces. This is for what came from the incident.
    fn redact(&mut self, store: &Store) -> store::Result<()> {
        self.located.trigger = store.redacted_json(&Json::of(&self.located.trigger)?)?.parse()?;
        for gap in &mut self.report.coverage.gaps {
            gap.cause = store.redacted(&gap.cause).into_owned();
        }
        Ok(())
    }

    fn audience(&self) -> Audience {
        let LocatedIncident { trigger, ids_by_sink, .. } = &self.located;
        let involved = self.report.findings.iter().flat_map(|finding| &finding.tool_calls_involved);
        let services = (trigger.clues.services.iter().chain(self.scope.agent_names(&trigger.clues)))
            .chain(involved.filter_map(|call| call.service.as_ref()));
        let mut services: Vec<String> = services.cloned().collect();
        services.dedup();
        Audience {
            incident: trigger.incident.clone(),
            ids_by_sink: ids_by_sink.clone(),
            noticed_at: self.window.anchor,
            services,
        }
    }

    fn reviewed_report(&self, decisions: &Decisions) -> Cow<'_, Report> {
        if decisions.standing.is_empty() {
            return Cow::Borrowed(&self.report);
        }
        Cow::Owned(self.report.clone().with_reviews(decisions.standing.clone()))
    }

    fn conclusion<'r>(
        &self,
        report: &'r Report,
        audience: &Audience,
        explanation: Option<&Explanation>,
    ) -> store::Result<Conclusion<'r>> {
        let Self { located, scope, window, .. } = self;
        Ok(Conclusion {
            report,
            audience: Json::of(audience)?,
            evidence: Json::of(&KeptCalls::of(report, &self.history))?,
            provenance: json!({
                "incident": located.trigger.incident,
                "verdict": report.verdict,
                "finding_ids": report.findings.iter().map(|finding| &finding.finding_id).collect::<Vec<_>>(),
                "named_trace_ids": located.trigger.clues.trace_ids,
                "window": window,
                "manifest_sha256": scope.manifest_sha256,
                "detector_version": report.detector_version,
                "model_outcome": explanation.map(|explanation| explanation.outcome),
                "model_answers_shared": explanation.map(|explanation| &explanation.shared),
            }),
        })
    }
}

pub(super) async fn record_attempts(attempts: &[Attempt], transaction: &mut JobTransaction<'_>) -> store::Result<()> {
    for Attempt { model, prompt_version, raw_answer, errors, tokens, request_id } in attempts {
        let detail =
            json!({ "model": model, "prompt_version": prompt_version, "tokens": tokens, "request_id": request_id });
        let document = Json::of(&json!({ "raw_answer": raw_answer, "errors": errors }))?;
        transaction.spend_tokens(tokens.input_tokens.saturating_add(tokens.output_tokens)).await?;
        transaction.audit(AuditEvent::new("model_asked", detail).with_document(document)).await?;
    }
    Ok(())
}

fn review_requests(report: &Report, decisions: &Decisions, explanation: Option<&Explanation>) -> Vec<ReviewRequest> {
    let about = |finding_id: &str, cause, reason| ReviewRequest { cause, finding_id: Some(finding_id.into()), reason };
    let undecided = report.active_findings().filter(|finding| report.review_of(finding).is_none());
    let undecided = undecided.filter_map(|finding| {
        let cause = if decisions.lapsed.contains_key(&finding.finding_id) {
            ReviewCause::StrongerEvidence
        } else if finding.severity == Severity::High {
            ReviewCause::HighSeverity
        } else {
            return None;
        };
        Some(about(&finding.finding_id, cause, format!("{}. {}", finding.title(), finding.summary)))
    });

    let failure = explanation.filter(|run| run.outcome == Outcome::Failed).and_then(Explanation::review);
    let failure = failure.map(|reason| ReviewRequest { cause: ReviewCause::ModelFailed, finding_id: None, reason });

    let doubts = explanation.into_iter().flat_map(|run| &run.doubts);
    let doubts = doubts.map(|doubt| about(&doubt.finding_id, ReviewCause::ModelDoubt, doubt.reason.clone()));
    let mismatches = report.intent_mismatches.iter().map(|mismatch| mismatch.sentence());
    let mismatches =
        mismatches.map(|reason| ReviewRequest { cause: ReviewCause::IntentMismatch, finding_id: None, reason });
    undecided.chain(failure).chain(doubts).chain(mismatches).collect()
}

//! Has a report explained, and commits it with its evidence, its requests for review and its messages.

use serde_json::json;

use super::Pipeline;
use super::announce::Audience;
use super::locate::Located;
use super::scope::Scope;
use crate::explain::{Attempt, Explanation, Outcome};
use crate::report::{Report, Severity, kept_calls};
use crate::sinks::News;
use crate::store::{self, AuditEvent, Conclusion, Json, Lease, ReviewCause, ReviewRequest, Step, Store};
use crate::trace::History;
use crate::webhooks::Window;

/// An investigation whose looking is over.
pub(super) struct Case<'a> {
    pub located: Located,
    pub scope: &'a Scope,
    pub window: Window,
    pub report: Report,
    pub history: History,
}

impl Pipeline {
    pub(super) async fn conclude(&self, mut case: Case<'_>, store: &Store, lease: &Lease) -> store::Result<()> {
        case.redact(store)?;
        let explanation = self.explain(&mut case, store).await?;
        store.attach_reviews(&mut case.report).await?;
        let (audience, concern) = (case.audience(), explanation.as_ref().and_then(Explanation::review));
        let (conclusion, reviews) =
            (case.conclusion(&audience, explanation.as_ref())?, review_requests(&case.report, explanation.as_ref()));

        let mut step = store.begin(lease).await?;
        for attempt in explanation.iter().flat_map(|explanation| &explanation.attempts) {
            record_attempt(attempt, &mut step).await?;
        }
        step.conclude_investigation(conclusion).await?;
        for request in &reviews {
            step.request_review(request).await?;
        }
        let link = self.link("investigations", &lease.id);
        self.announce(&News { concern: concern.as_deref(), ..audience.news(&case.report, link.as_deref()) }, &mut step)
            .await?;
        step.count_writes(&case.report.writes).await?;
        step.finish().await?;
        self.metrics.reported(&case.report);
        tracing::info!(verdict = %case.report.verdict, findings = case.report.findings.len(), "reported");
        Ok(())
    }

    async fn explain(&self, case: &mut Case<'_>, store: &Store) -> store::Result<Option<Explanation>> {
        let Some(explainer) = &self.explainer else { return Ok(None) };
        let tokens_today = store.tokens_today().await?;
        let explanation = explainer.explain(&mut case.report, &case.history, &case.scope.manifest, tokens_today).await;
        for Attempt { model, tokens, errors, .. } in &explanation.attempts {
            self.metrics.model_asked(model, tokens.input_tokens, tokens.output_tokens, !errors.is_empty());
        }
        match explanation.outcome {
            Outcome::Failed => tracing::warn!("the model gave no usable answer; `racemark audit` says why"),
            Outcome::OverBudget => {
                self.metrics.model_over_budget();
                tracing::warn!("the model was not asked: see `max_daily_tokens` and `max_input_tokens`")
            }
            Outcome::Explained | Outcome::NoFindings => {}
        }
        Ok(Some(explanation))
    }
}

impl Case<'_> {
    /// The look redacted what came from the traces. This is for what came from the incident.
    fn redact(&mut self, store: &Store) -> store::Result<()> {
        self.located.trigger = store.redacted_json(&Json::of(&self.located.trigger)?)?.parse()?;
        for gap in &mut self.report.coverage.gaps {
            gap.cause = store.redacted(&gap.cause).into_owned();
        }
        Ok(())
    }

    fn audience(&self) -> Audience {
        let Located { trigger, ids_by_sink, .. } = &self.located;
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

    fn conclusion(&self, audience: &Audience, explanation: Option<&Explanation>) -> store::Result<Conclusion<'_>> {
        let Self { located, scope, window, report, .. } = self;
        Ok(Conclusion {
            report,
            audience: Json::of(audience)?,
            evidence: Json::of(&kept_calls(report, &self.history))?,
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

async fn record_attempt(attempt: &Attempt, step: &mut Step<'_>) -> store::Result<()> {
    let Attempt { model, prompt_version, raw_answer, errors, tokens, request_id } = attempt;
    let detail =
        json!({ "model": model, "prompt_version": prompt_version, "tokens": tokens, "request_id": request_id });
    let document = Json::of(&json!({ "raw_answer": raw_answer, "errors": errors }))?;
    step.audit(AuditEvent::new("model_asked", detail).with_document(document)).await?;
    step.spend_tokens(tokens.input_tokens.saturating_add(tokens.output_tokens)).await
}

fn review_requests(report: &Report, explanation: Option<&Explanation>) -> Vec<ReviewRequest> {
    let about = |finding_id: &str, cause, reason| ReviewRequest { cause, finding_id: Some(finding_id.into()), reason };
    let high = report
        .active_findings()
        .filter(|finding| finding.severity == Severity::High && report.review_of(finding).is_none());
    let high = high.map(|finding| {
        about(&finding.finding_id, ReviewCause::HighSeverity, format!("{}. {}", finding.title(), finding.summary))
    });

    let failure = explanation.filter(|run| run.outcome == Outcome::Failed).and_then(Explanation::review);
    let failure = failure.map(|reason| ReviewRequest { cause: ReviewCause::ModelFailed, finding_id: None, reason });

    let doubts = explanation.into_iter().flat_map(|run| &run.doubts);
    let doubts = doubts.map(|doubt| about(&doubt.finding_id, ReviewCause::ModelDoubt, doubt.reason.clone()));
    high.chain(failure).chain(doubts).collect()
}

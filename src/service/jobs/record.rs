//! Writes an investigation's result with its evidence, its requests for review and its messages, all in one commit.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Pipeline;
use super::announce::Audience;
use crate::analysis::report::{KeptCalls, Report, Severity};
use crate::service::model::{Attempt, Detection, Explanation, Outcome};
use crate::service::store::{
    self, AuditEvent, Conclusion, Decisions, JobTransaction, Json, NewInvestigation, ReviewCause, ReviewRequest,
};
use crate::vendors::sinks::ReportNotice;
use crate::vendors::webhooks::{Trigger, Window};

/// All redacted. It waits in the queue as JSON, so a new field needs a default.
#[derive(Deserialize, Serialize)]
pub(super) struct InvestigationResult {
    pub trigger: Trigger,
    pub audience: Audience,
    pub window: Window,
    pub report: Report,
    pub calls: KeptCalls,
    /// The services whose calls were read.
    pub callers: BTreeSet<String>,
    pub manifest_sha256: Option<String>,
    /// Whether it replaces a first report.
    #[serde(default)]
    pub is_update: bool,
}

/// What the models were asked about a result.
pub(super) struct ModelRuns {
    pub explanation: Option<Explanation>,
    pub intent: Option<Explanation>,
    pub detection: Option<Detection>,
    /// Whether the rules' result has been told already.
    pub is_already_reported: bool,
}

impl Pipeline {
    pub(super) async fn record(
        &self,
        result: &InvestigationResult,
        runs: Option<&ModelRuns>,
        transaction: &mut JobTransaction<'_>,
    ) -> store::Result<()> {
        let (audience, link) = (result.audience(), self.link("investigations", &transaction.investigation));
        let services = audience.services.iter().chain(&result.callers).map(String::as_str).collect();
        transaction.record_services(services, &result.report.earlier_findings).await?;
        // In this order, a decision is either seen here, or is made later and has this investigation's notes updated.
        transaction.record_sightings(&result.report.findings, result.is_sweep()).await?;
        let decisions = transaction.decisions().await?;
        let mut report = result.reviewed_report(&decisions);
        let regressions = transaction.record_harms(&report).await?;
        if !regressions.is_empty() {
            report.to_mut().regressions = regressions;
        }

        transaction.conclude_investigation(result.conclusion(&report, &audience, runs)?).await?;
        let repairs = transaction.repairs().await?;
        if !repairs.is_empty() {
            report.to_mut().mark_repaired(&repairs);
        }
        let about_models = runs.map(|runs| runs.reviews(&report)).unwrap_or_default();
        for request in &[finding_reviews(&report, &decisions), about_models].concat() {
            transaction.request_review(request).await?;
        }
        let concern = runs.and_then(|runs| runs.concern(&report));
        let notice =
            ReportNotice { concern: concern.as_deref(), ..audience.notice(&report, &decisions, link.as_deref()) };
        if result.is_update || runs.is_some_and(|runs| runs.is_already_reported) {
            return self.announce_again(&notice, transaction).await;
        }
        self.announce(&notice, transaction).await
    }

    pub(super) fn count_attempts(&self, attempts: &[Attempt]) {
        for Attempt { model, tokens, errors, .. } in attempts {
            self.metrics.model_asked(model, tokens.input_tokens, tokens.output_tokens, !errors.is_empty());
        }
    }
}

impl InvestigationResult {
    pub fn is_sweep(&self) -> bool {
        self.trigger.incident.is_sweep()
    }

    pub fn has_findings(&self) -> bool {
        !(self.report.findings.is_empty() && self.report.intent_mismatches.is_empty())
    }

    /// For a sweep, which has no investigation until it has found something.
    pub async fn open(&self, sender: &str, transaction: &mut JobTransaction<'_>) -> store::Result<()> {
        let Trigger { title, clues, incident, .. } = &self.trigger;
        let (title, trigger) = (title.as_deref(), Json::of(&self.trigger)?);
        let new = NewInvestigation { sender, event_id: &incident.id, title, services: &clues.services, trigger };
        transaction.open_investigation(new).await
    }

    /// With the services that its findings involve.
    fn audience(&self) -> Audience {
        let mut audience = self.audience.clone();
        let involved = self.report.findings.iter().flat_map(|finding| &finding.tool_calls_involved);
        audience.services.extend(involved.filter_map(|call| call.service.clone()));
        audience.services.dedup();
        audience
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
        runs: Option<&ModelRuns>,
    ) -> store::Result<Conclusion<'r>> {
        let explanation = runs.and_then(|runs| runs.explanation.as_ref());
        let by_model = report.findings.iter().filter(|finding| finding.model().is_some());
        Ok(Conclusion {
            report,
            audience: Json::of(audience)?,
            evidence: Json::of(&self.calls)?,
            provenance: json!({
                "incident": self.trigger.incident,
                "verdict": report.verdict,
                "finding_ids": report.findings.iter().map(|finding| &finding.finding_id).collect::<Vec<_>>(),
                "found_by_model": by_model.map(|finding| &finding.finding_id).collect::<Vec<_>>(),
                "crossings": report.coverage.crossings,
                "named_trace_ids": self.trigger.clues.trace_ids,
                "window": self.window,
                "manifest_sha256": self.manifest_sha256,
                "detector_version": report.detector_version,
                "model_outcome": explanation.map(|explanation| explanation.outcome),
                "model_answers_shared": explanation.map(|explanation| &explanation.shared),
            }),
        })
    }
}

impl ModelRuns {
    pub fn attempts(&self) -> impl Iterator<Item = &[Attempt]> {
        let runs = self.explanation.iter().chain(&self.intent).map(|run| run.attempts.as_slice());
        runs.chain(self.detection.iter().map(|detection| detection.attempts.as_slice()))
    }

    fn detection_failure(&self) -> Option<String> {
        let detection = self.detection.as_ref().filter(|it| it.unread.is_some_and(|unread| unread.is_failure()))?;
        detection.reading.why_unread.clone()
    }

    fn reviews(&self, report: &Report) -> Vec<ReviewRequest> {
        let request = |cause, reason| ReviewRequest { cause, finding_id: None, reason };
        let unexplained = self.explanation.iter().filter(|run| run.outcome == Outcome::Failed);
        let failures = unexplained.filter_map(Explanation::review).chain(self.detection_failure());
        let failure =
            failures.reduce(|a, b| format!("{a} {b}")).map(|reason| request(ReviewCause::ModelFailed, reason));
        let doubts = self.explanation.iter().flat_map(|run| &run.doubts).map(|doubt| ReviewRequest {
            finding_id: Some(doubt.finding_id.clone()),
            ..request(ReviewCause::ModelDoubt, doubt.reason.clone())
        });
        let mismatches = report.intent_mismatches.iter().map(|it| request(ReviewCause::IntentMismatch, it.sentence()));
        failure.into_iter().chain(doubts).chain(mismatches).collect()
    }

    /// Why a person should review the models' part, for the sinks that take reviews.
    fn concern(&self, report: &Report) -> Option<String> {
        let mismatches = report.intent_mismatches.iter().map(|mismatch| mismatch.sentence());
        let concerns = self.explanation.iter().filter_map(Explanation::review).chain(self.detection_failure());
        concerns.chain(mismatches).reduce(|a, b| format!("{a} {b}"))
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

fn finding_reviews(report: &Report, decisions: &Decisions) -> Vec<ReviewRequest> {
    let mut requests = Vec::new();
    for finding in report.active_findings().filter(|finding| report.review_of(finding).is_none()) {
        let cause = if decisions.lapsed.contains_key(&finding.finding_id) {
            ReviewCause::StrongerEvidence
        } else if finding.model().is_some() {
            ReviewCause::ModelFinding
        } else if finding.severity == Severity::High {
            ReviewCause::HighSeverity
        } else {
            continue;
        };
        let reason = format!("{}. {}", finding.title(), finding.summary);
        requests.push(ReviewRequest { cause, finding_id: Some(finding.finding_id.clone()), reason });
    }
    requests
}

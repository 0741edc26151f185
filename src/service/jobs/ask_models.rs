//! Has the models read and explain a result that the rules have already reported, and then reports it again.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use serde::{Deserialize, Serialize};

use super::Pipeline;
use super::record::{InvestigationResult, ModelRuns, record_attempts};
use super::workers::{Job, MAX_TAKEOVERS};
use crate::analysis::anomaly::StatedWrite;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{ModelJudgements, PendingQuestions, Report};
use crate::service::model::{Background, Outcome, WhyUnread};
use crate::service::store::{self, Lease, Store};

/// It waits in the queue as JSON, so a new field needs a default.
#[derive(Deserialize, Serialize)]
pub(super) struct ModelWork {
    pub background: Background,
    pub pending: PendingQuestions,
    pub stated_writes: Vec<StatedWrite>,
}

pub(super) struct AskModels {
    pub pipeline: Arc<Pipeline>,
    pub store: Store,
    pub at_once: usize,
}

impl Job for AskModels {
    fn concurrency(&self) -> usize {
        self.at_once
    }

    #[tracing::instrument(name = "ask_models", skip_all, fields(investigation))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { pipeline, store, .. } = self;
        let (investigation, work) = store.model_work(lease).await?;
        tracing::Span::current().record("investigation", &investigation);
        let (mut result, work, sweep_sender): (InvestigationResult, ModelWork, Option<String>) = work.parse()?;
        let runs = self.ask(&mut result, work, sweep_sender.is_none()).await?;
        if result.is_sweep() {
            self.drop_known(&mut result.report).await?;
        }

        let mut transaction = store.begin(lease).await?;
        transaction.investigation = investigation;
        let opens_as = sweep_sender.as_deref().filter(|_| result.has_findings());
        if let Some(sender) = opens_as {
            result.open(sender, &mut transaction).await?;
        }
        for attempts in runs.attempts().collect::<Vec<_>>() {
            record_attempts(attempts, &mut transaction).await?;
        }
        if sweep_sender.is_none() || opens_as.is_some() {
            pipeline.record(&result, Some(&runs), &mut transaction).await?;
            transaction.schedule_messages(pipeline.clock.now()).await?;
        }
        transaction.finish_model_work().await?;
        if opens_as.is_some() {
            pipeline.count_report(&result.report);
        }
        pipeline.metrics.model_found(&result.report);
        Ok(())
    }

    /// The rules' result stands, and its note no longer says that more will follow.
    async fn abandon(&self, lease: &Lease, _reason: &str) -> store::Result<()> {
        let (investigation, work) = self.store.model_work(lease).await?;
        let mut transaction = self.store.begin(lease).await?;
        // If abandoning has failed too, the result itself may be the cause.
        let work = work.parse::<(InvestigationResult, ModelWork, Option<String>)>().ok();
        if let Some((mut result, work, None)) = work.filter(|_| lease.takeovers <= MAX_TAKEOVERS)
            && !work.pending.questions.is_empty()
        {
            let manifest = &self.pipeline.contexts.of(&result.trigger.clues.services).manifest;
            leave_unread(
                &mut result.report,
                work.pending,
                "racemark gave up asking the model; its log says why.",
                manifest,
            );
            let runs = ModelRuns { explanation: None, intent: None, detection: None, is_already_reported: true };
            transaction.investigation = investigation;
            self.pipeline.record(&result, Some(&runs), &mut transaction).await?;
        }
        transaction.finish_model_work().await
    }
}

fn leave_unread(report: &mut Report, pending: PendingQuestions, why: &str, manifest: &Manifest) {
    let (model, judgements) = (String::new(), vec![None; pending.questions.len()]);
    report.add_reading(pending, &ModelJudgements { model, judgements, why_unread: Some(why.to_owned()) }, manifest);
}

impl AskModels {
    async fn ask(
        &self,
        result: &mut InvestigationResult,
        work: ModelWork,
        is_already_reported: bool,
    ) -> store::Result<ModelRuns> {
        let Pipeline { models, contexts, intent, .. } = &*self.pipeline;
        let ModelWork { background, pending, stated_writes } = work;
        let (is_sweep, used_today) = (result.is_sweep(), self.store.tokens_today().await?);
        let InvestigationResult { trigger, report, calls, .. } = result;
        let manifest = &self.store.complete_manifest(&contexts.of(&trigger.clues.services).manifest).await?;
        let title = trigger.title.as_deref().filter(|_| !is_sweep);
        let (known, risk_level) = ((&background, manifest), report.coverage.risk_level);

        let model = models.named_or_default(None);
        let spent = model.filter(|_| is_sweep).map_or(used_today, |model| model.spent_with_half_reserved(used_today));
        // The configuration may have changed since the work was queued.
        let reader = model.filter(|model| model.detects() && !pending.questions.is_empty());
        let judge = models.named_or_default(Some(&intent.model)).filter(|_| !stated_writes.is_empty());
        let (explanation, detection, compared) = tokio::join!(
            OptionFuture::from(model.map(|model| model.explain_incident(report, known, title, spent))),
            OptionFuture::from(reader.map(|model| model.detect(&pending.questions, risk_level, known, spent))),
            OptionFuture::from(judge.map(|model| model.compare_intent(&stated_writes, used_today))),
        );

        let (mismatches, intent) = compared.unzip();
        report.intent_mismatches = mismatches.unwrap_or_default();
        if let Some(detection) = &detection {
            *calls = std::mem::take(calls).with(report.add_reading(pending, &detection.reading, manifest));
        } else if !pending.questions.is_empty() {
            leave_unread(report, pending, "The model was turned off before it had read them.", manifest);
        }
        let runs = ModelRuns { explanation, intent, detection, is_already_reported };
        self.count(&runs);
        Ok(runs)
    }

    fn count(&self, runs: &ModelRuns) {
        runs.attempts().for_each(|attempts| self.pipeline.count_attempts(attempts));
        let unread = runs.detection.as_ref().and_then(|detection| detection.unread);
        let ended_in = |outcome| runs.explanation.iter().chain(&runs.intent).any(|run| run.outcome == outcome);
        if ended_in(Outcome::Failed) || unread.is_some_and(WhyUnread::is_failure) {
            tracing::warn!("the model gave no usable answer; `racemark audit` says why");
        }
        if ended_in(Outcome::OverBudget) || matches!(unread, Some(WhyUnread::DailyBudget | WhyUnread::TooLong)) {
            self.pipeline.metrics.model_over_budget();
            tracing::warn!("the model was not asked: see `max_daily_tokens` and `max_input_tokens`");
        }
    }

    /// A sweep reports nothing twice.
    async fn drop_known(&self, report: &mut Report) -> store::Result<()> {
        let mut known = BTreeSet::new();
        for finding in report.findings.iter().filter(|finding| finding.model().is_some()) {
            if finding.suppressed.is_some() || self.store.is_known(finding).await? {
                known.insert(finding.finding_id.clone());
            }
        }
        report.retain_findings(|finding| !known.contains(&finding.finding_id));
        Ok(())
    }
}

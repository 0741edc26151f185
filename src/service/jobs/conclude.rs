//! Commits the rules' report at once, with whatever is then to be asked of the models.

use std::ops::{Bound, RangeBounds};
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Pipeline;
use super::announce::Audience;
use super::ask_models::ModelWork;
use super::locate::LocatedIncident;
use super::record::InvestigationResult;
use super::service_context::ServiceContext;
use crate::analysis::anomaly::{self, StatedWrite};
use crate::analysis::report::{KeptCalls, Report};
use crate::analysis::trace::History;
use crate::service::fetch::AnalyzedTraces;
use crate::service::store::{self, JobTransaction, Json, Lane, Lease, Store};
use crate::vendors::webhooks::Window;

const MAX_RESOURCES_TO_RECALL: usize = 20;

/// A model that has answered, or failed, by now is in the first note. On a sink that cannot edit, that is the only one.
const HEAD_START_OF_MODELS: Duration = Duration::from_secs(2);

/// An investigation whose traces have been fetched.
pub(super) struct FetchedIncident<'a> {
    located: LocatedIncident,
    context: &'a ServiceContext,
    window: Window,
    report: Report,
    history: History,
    /// Models are asked only about calls at these times.
    pub fresh: (Bound<DateTime<Utc>>, Bound<DateTime<Utc>>),
    is_update: bool,
}

/// The rules' part of an investigation, ready to be committed.
struct RulesResult {
    result: InvestigationResult,
    model_work: Option<ModelWork>,
}

impl Pipeline {
    pub(super) async fn conclude(
        &self,
        fetched: FetchedIncident<'_>,
        store: &Store,
        lease: &Lease,
    ) -> store::Result<()> {
        let rules = self.prepare(fetched, store).await?;
        let mut transaction = store.begin(lease).await?;
        self.record_rules_result(&rules, None, &mut transaction).await?;
        if rules.result.is_update {
            transaction.finish_and_tell_decisions().await?;
        } else {
            transaction.finish().await?;
        }
        self.count_report(&rules.result.report);
        Ok(())
    }

    /// Commits a report that the job is still to replace. The models are asked only about that later one.
    pub(super) async fn report_early(
        &self,
        mut fetched: FetchedIncident<'_>,
        store: &Store,
        lease: &Lease,
    ) -> store::Result<()> {
        fetched.redact(store)?;
        fetched.add_earlier_findings(store).await?;
        let (result, mut transaction) = (fetched.into_result(), store.begin(lease).await?);
        self.record(&result, None, &mut transaction).await?;
        transaction.set_state("queued", Some("reading the rest of the window")).await?;
        transaction.commit().await
    }

    async fn prepare(&self, mut fetched: FetchedIncident<'_>, store: &Store) -> store::Result<RulesResult> {
        fetched.redact(store)?;
        fetched.add_earlier_findings(store).await?;
        let model_work = self.model_work(&mut fetched);
        Ok(RulesResult { result: fetched.into_result(), model_work })
    }

    /// Commits what a sweep or a check has found that has not been told. It opens an investigation only if there is any.
    pub(super) async fn commit_news(
        &self,
        mut fetched: FetchedIncident<'_>,
        sender: &str,
        store: &Store,
        mut transaction: JobTransaction<'_>,
    ) -> store::Result<()> {
        transaction.exclude_other_checks().await?;
        let mut are_new = Vec::new();
        for finding in &fetched.report.findings {
            let is_known = finding.suppressed.is_some() || transaction.revise_harms(finding).await?;
            are_new.push(!is_known && !store.is_known(finding).await?);
        }
        let mut are_new = are_new.into_iter();
        fetched.report.retain_findings(|_| are_new.next() == Some(true));

        let rules = &self.prepare(fetched, store).await?;
        let has_findings = rules.result.has_findings();
        if has_findings {
            rules.result.open(sender, &mut transaction).await?;
        }
        self.record_rules_result(rules, (!has_findings).then_some(sender), &mut transaction).await?;
        transaction.commit().await?;
        if has_findings {
            self.count_report(&rules.result.report);
        }
        Ok(())
    }

    /// `sweep_sender` is that of a sweep that found nothing, and opens an investigation only if a model does.
    async fn record_rules_result(
        &self,
        RulesResult { result, model_work }: &RulesResult,
        sweep_sender: Option<&str>,
        transaction: &mut JobTransaction<'_>,
    ) -> store::Result<()> {
        transaction.count_writes(&result.report.writes).await?;
        transaction.keep_tools(&result.report.tools).await?;
        if sweep_sender.is_none() {
            self.record(result, None, transaction).await?;
        }
        transaction.count_prevented(&result.report.prevented).await?;
        let Some(work) = model_work else { return Ok(()) };
        let lane = if result.is_sweep() { Lane::models_for_sweeps() } else { Lane::models() };
        transaction.queue_model_work(&Json::of(&(result, work, sweep_sender))?, lane).await?;
        transaction.schedule_messages(self.clock.now() + HEAD_START_OF_MODELS).await
    }

    pub(super) fn count_report(&self, report: &Report) {
        self.metrics.reported(report);
        tracing::info!(verdict = %report.verdict, findings = report.findings.len(), "reported");
    }

    fn model_work(&self, fetched: &mut FetchedIncident<'_>) -> Option<ModelWork> {
        let has_judge = self.intent.enabled && self.models.named_or_default(Some(&self.intent.model)).is_some();
        let stated_writes = if has_judge { fetched.stated_writes(self.intent.max_writes) } else { Vec::new() };
        let mut pending = std::mem::take(&mut fetched.report.pending);
        pending.questions.retain(|question| question.time.is_none_or(|time| fetched.fresh.contains(&time)));

        let FetchedIncident { report, history, context, .. } = fetched;
        let has_work = report.active_findings().next().is_some() || !pending.questions.is_empty();
        let model = self.models.named_or_default(None).filter(|_| has_work);
        let background = model.map(|model| model.background(report, history, &context.manifest));
        (background.is_some() || !stated_writes.is_empty()).then(|| ModelWork {
            background: background.unwrap_or_default(),
            pending,
            stated_writes,
        })
    }
}

impl<'a> FetchedIncident<'a> {
    pub fn new(
        located: LocatedIncident,
        context: &'a ServiceContext,
        window: Window,
        analyzed: AnalyzedTraces,
    ) -> Self {
        let AnalyzedTraces { report, history, .. } = analyzed;
        Self {
            located,
            context,
            window,
            report,
            history,
            fresh: (Bound::Unbounded, Bound::Unbounded),
            is_update: false,
        }
    }

    /// Says whether it replaces a first report.
    pub fn replacing_a_report(self, is_update: bool) -> Self {
        Self { is_update, ..self }
    }

    fn stated_writes(&self, most: usize) -> Vec<StatedWrite> {
        let clues = &self.located.trigger.clues;
        let named = Vec::from_iter(clues.trace_ids.iter().chain(&clues.session_ids));
        let stated_writes = anomaly::stated_writes(&self.history, &self.context.manifest, &named).into_iter();
        stated_writes
            .filter(|stated_write| stated_write.time.is_none_or(|time| self.fresh.contains(&time)))
            .take(most)
            .collect()
    }

    async fn add_earlier_findings(&mut self, store: &Store) -> store::Result<()> {
        let trigger = &self.located.trigger;
        let found_on = self.report.active_findings().map(|finding| &finding.affected_resource);
        let (resources, mut earlier) = (found_on.chain(&trigger.clues.resources), Vec::new());
        for resource in resources.take(if trigger.incident.is_sweep() { 0 } else { MAX_RESOURCES_TO_RECALL }) {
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

    fn into_result(self) -> InvestigationResult {
        let Self {
            located: LocatedIncident { trigger, ids_by_sink, .. },
            context,
            window,
            report,
            history,
            is_update,
            ..
        } = self;
        let services = trigger.clues.services.iter().chain(context.agent_names(&trigger.clues)).cloned().collect();
        let callers = history.agent_calls().filter_map(|call| call.origin.service.as_deref().map(str::to_owned));
        InvestigationResult {
            audience: Audience { incident: trigger.incident.clone(), ids_by_sink, noticed_at: window.anchor, services },
            callers: callers.collect(),
            calls: KeptCalls::of(&report, &history),
            manifest_sha256: context.manifest_sha256.clone(),
            trigger,
            window,
            report,
            is_update,
        }
    }
}

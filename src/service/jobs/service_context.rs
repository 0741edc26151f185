//! Where to look for a service's traces, and how to read them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use sha2::{Digest, Sha256};

use super::bulkhead::Bulkhead;
use crate::analysis::detect::count;
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Finding, Gap, GapKind, QuestionLimits, RiskLevel};
use crate::service::config::{self, Config, InvestigationSettings, ServiceSettings};
use crate::service::fetch::{AnalyzedTraces, FEW_TRACES, FetchRequest, TraceFetcher};
use crate::telemetry::clock::Clock;
use crate::vendors::http::{Client, Reason};
use crate::vendors::sources;
use crate::vendors::webhooks::{Clues, Window};

/// The longest that one fetch may take.
const FETCH_DEADLINE: Duration = Duration::from_secs(60);

pub(super) const INVESTIGATIONS_PER_SOURCE: usize = 8;
pub(super) const SWEEPS_PER_SOURCE: usize = 2;

/// A trace store, and its share of the workers.
#[derive(Clone)]
pub(super) struct LimitedSource {
    pub fetcher: TraceFetcher,
    pub sweeps: Arc<Bulkhead>,
    investigations: Arc<Bulkhead>,
    /// Whether the last investigation that had a place got no answer in time.
    timed_out: Arc<AtomicBool>,
}

/// Why a fetch has no result.
pub(super) enum FetchUnavailable {
    NoSource,
    /// A source that may have the traces is occupied with other incidents.
    SourceBusy,
}

impl LimitedSource {
    fn new(fetcher: TraceFetcher) -> Self {
        Self {
            fetcher,
            sweeps: Bulkhead::new(SWEEPS_PER_SOURCE).into(),
            investigations: Bulkhead::new(INVESTIGATIONS_PER_SOURCE).into(),
            timed_out: Arc::default(),
        }
    }

    /// `None` if it is too busy.
    async fn fetch(&self, fetch_request: &FetchRequest) -> Option<AnalyzedTraces> {
        let Some(_place) = self.investigations.enter().await else {
            // Waiting for a turn at a source that is known to hang would only delay the same failure.
            let hangs = self.timed_out.load(Ordering::Relaxed);
            return if hangs { Some(self.fetcher.unanswered(fetch_request).await) } else { None };
        };
        let analyzed = self.fetcher.fetch(fetch_request).await;
        let timed_out = analyzed.failure.as_ref().is_some_and(|failure| failure.reason == Reason::Timeout);
        self.timed_out.store(timed_out, Ordering::Relaxed);
        Some(analyzed)
    }
}

/// The context of each service in `[services]`, and of all others.
pub(super) struct ServiceContexts {
    listed: BTreeMap<String, ServiceContext>,
    unlisted: ServiceContext,
}

#[derive(Clone)]
pub(super) struct ServiceContext {
    /// Its name in `[services]`, which says that it has agents.
    pub listed_as: Option<String>,
    pub settings: InvestigationSettings,
    pub manifest: Arc<Manifest>,
    pub manifest_sha256: Option<String>,
    risk_level: RiskLevel,
    traces_for_context: usize,
    question_limits: Option<QuestionLimits>,
    pub sources: BTreeMap<String, LimitedSource>,
    names: Vec<String>,
    pub environment: Option<String>,
}

impl ServiceContexts {
    pub fn new(config: &Config, client: &Client, clock: &Clock) -> Result<Self, config::Error> {
        let connect = |settings| LimitedSource::new(TraceFetcher::new(settings, client, clock.clone()));
        let unlisted = ServiceContext {
            listed_as: None,
            settings: config.investigation,
            manifest: Arc::default(),
            manifest_sha256: None,
            risk_level: config.risk_level,
            traces_for_context: FEW_TRACES + if config.intent.enabled { config.intent.max_writes } else { 0 },
            question_limits: config.model().and_then(|model| model.question_limits()),
            sources: config.sources.iter().map(|(name, settings)| (name.clone(), connect(settings))).collect(),
            names: Vec::new(),
            environment: None,
        };
        let unlisted = unlisted.with_manifest(config.manifest.as_deref())?;
        let listed =
            config.services.iter().map(|(name, service)| Ok((name.clone(), unlisted.narrowed(name, service)?)));
        Ok(Self { listed: listed.collect::<Result<_, config::Error>>()?, unlisted })
    }

    pub fn sources(&mut self) -> impl Iterator<Item = &mut TraceFetcher> {
        let contexts = self.listed.values_mut().chain([&mut self.unlisted]);
        contexts.flat_map(|context| context.sources.values_mut()).map(|source| &mut source.fetcher)
    }

    pub async fn drop_expired_traces(&self) {
        for source in self.unlisted.sources.values() {
            source.fetcher.drop_expired().await;
        }
    }

    /// At least one, so that a lane has workers to say that there is none.
    pub fn source_count(&self) -> usize {
        self.unlisted.sources.len().max(1)
    }

    /// racemark's own store, if it is one of the sources.
    pub fn built_in(&self) -> Option<&TraceFetcher> {
        self.unlisted.sources.values().map(|source| &source.fetcher).find(|fetcher| fetcher.is_built_in())
    }

    /// The scope of the service that an agent belongs to, by its name in the traces.
    pub fn of_agent(&self, agent: &str) -> &ServiceContext {
        self.listed.values().find(|context| context.names.iter().any(|name| name == agent)).unwrap_or(&self.unlisted)
    }

    /// The scope of the first of an incident's services that is listed.
    pub fn of(&self, services: &[String]) -> &ServiceContext {
        services.iter().find_map(|name| self.listed.get(name)).unwrap_or(&self.unlisted)
    }
}

impl ServiceContext {
    fn narrowed(&self, name: &str, service: &ServiceSettings) -> Result<Self, config::Error> {
        let mut context = self.clone().with_manifest(service.manifest.as_deref())?;
        context.listed_as = Some(name.to_owned());
        context.settings.lookback = service.lookback.unwrap_or(self.settings.lookback);
        context.settings.settle = service.settle.unwrap_or(self.settings.settle);
        context.sources.retain(|name, _| service.source.as_ref().is_none_or(|source| source == name));
        context.names = if service.names.is_empty() { vec![name.to_owned()] } else { service.names.clone() };
        context.environment.clone_from(&service.environment);
        Ok(context)
    }

    fn with_manifest(self, path: Option<&Path>) -> Result<Self, config::Error> {
        let Some((manifest, text)) = path.map(config::load_manifest).transpose()? else { return Ok(self) };
        Ok(Self { manifest: manifest.into(), manifest_sha256: Some(hex::encode(Sha256::digest(text))), ..self })
    }

    /// The names under which the incident's agents appear in the traces.
    pub fn agent_names<'a>(&'a self, clues: &'a Clues) -> &'a [String] {
        if self.listed_as.is_some() { &self.names } else { &clues.services }
    }

    pub fn fetch_request(&self, clues: &Clues, window: Window, every_session: bool) -> FetchRequest {
        FetchRequest {
            trace_ids: clues.trace_ids.clone(),
            session_ids: clues.session_ids.clone(),
            resources: clues.resources.clone(),
            possible_records: clues.possible_records(),
            services: self.agent_names(clues).to_vec(),
            environment: self.environment.clone().or_else(|| clues.environment.clone()),
            window: sources::Window { from: window.from, to: window.to },
            anchor: window.anchor,
            max_traces: self.settings.max_traces,
            traces_for_context: self.traces_for_context,
            deadline: FETCH_DEADLINE,
            manifest: self.manifest.clone(),
            risk_level: self.risk_level,
            question_limits: self.question_limits,
            every_session,
            first_proof: None,
        }
    }

    /// Fetches once from each source, and keeps the result that tells most, with what the others could not read.
    pub async fn fetch(&self, request: FetchRequest) -> Result<AnalyzedTraces, FetchUnavailable> {
        let fetches = Vec::from_iter(self.sources.values().map(|source| source.fetch(&request)));
        let fetches = join_all(fetches).await;
        let mut fetches: Vec<_> = fetches.into_iter().collect::<Option<_>>().ok_or(FetchUnavailable::SourceBusy)?;
        // Where no source has any calls, one that failed may be the one that has them.
        fetches.sort_by_key(|AnalyzedTraces { report, failure, .. }| {
            let calls = report.summary.total_tool_calls_reviewed;
            (
                report.has_linked_proof(),
                report.worst_linked_severity(),
                report.worst_severity(),
                calls,
                failure.is_some(),
            )
        });
        let best = fetches.pop().ok_or(FetchUnavailable::NoSource)?;
        Ok(fetches.into_iter().fold(best, with_account_of))
    }
}

fn with_account_of(mut best: AnalyzedTraces, other: AnalyzedTraces) -> AnalyzedTraces {
    let is_untold =
        |it: &&Finding| best.report.findings.iter().all(|own| own.affected_resource != it.affected_resource);
    let untold = other.report.active_findings().filter(is_untold).count();
    if untold > 0 {
        let cause = format!("Another source has {}.", count(untold, "more finding"));
        let fix = "Give each service a `source` in [services], and investigate each.";
        best.report.add_gap(Gap::new(GapKind::CutShort, cause, fix));
    }
    for gap in other.report.coverage.gaps {
        if matches!(gap.kind, GapKind::SourceFailed | GapKind::CutShort) {
            best.report.add_gap(gap);
        }
    }
    best.no_agent_spans &= other.no_agent_spans;
    best.still_arriving |= other.searchable_at.is_some();
    best.searchable_at = best.searchable_at.max(other.searchable_at);
    best.failure = best.failure.or(other.failure);
    best
}

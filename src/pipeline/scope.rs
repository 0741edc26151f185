//! Where to look for a service's traces, and how to read them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sha2::{Digest, Sha256};

use crate::clock::Clock;
use crate::config::{self, Config, InvestigationSettings, ServiceSettings};
use crate::gather::{Gathered, Gatherer, Inquiry};
use crate::http::Client;
use crate::manifest::Manifest;
use crate::report::RiskLevel;
use crate::sources;
use crate::webhooks::{Clues, Window};

/// The longest that one look may spend on fetching.
const FETCH_DEADLINE: Duration = Duration::from_secs(60);

/// The scope of each service in `[services]`, and of all others.
pub(super) struct Scopes {
    listed: BTreeMap<String, Scope>,
    unlisted: Scope,
}

#[derive(Clone)]
pub(super) struct Scope {
    /// Whether `[services]` vouches that the service has agents.
    pub is_listed: bool,
    pub settings: InvestigationSettings,
    pub manifest: Arc<Manifest>,
    pub manifest_sha256: Option<String>,
    risk_level: RiskLevel,
    sources: BTreeMap<String, Gatherer>,
    names: Vec<String>,
    environment: Option<String>,
}

impl Scopes {
    pub fn new(config: &Config, client: &Client, clock: &Clock) -> Result<Self, config::Error> {
        let connect = |settings| Gatherer::new(settings, client, clock.clone());
        let unlisted = Scope {
            is_listed: false,
            settings: config.investigation,
            manifest: Arc::default(),
            manifest_sha256: None,
            risk_level: config.risk_level,
            sources: config.sources.iter().map(|(name, settings)| (name.clone(), connect(settings))).collect(),
            names: Vec::new(),
            environment: None,
        };
        let unlisted = unlisted.with_manifest(config.manifest.as_deref())?;
        let listed =
            config.services.iter().map(|(name, service)| Ok((name.clone(), unlisted.narrowed(name, service)?)));
        Ok(Self { listed: listed.collect::<Result<_, config::Error>>()?, unlisted })
    }

    pub fn sources(&mut self) -> impl Iterator<Item = &mut Gatherer> {
        self.listed.values_mut().chain([&mut self.unlisted]).flat_map(|scope| scope.sources.values_mut())
    }

    /// The scope of the first of an incident's services that is listed.
    pub fn of(&self, services: &[String]) -> &Scope {
        services.iter().find_map(|name| self.listed.get(name)).unwrap_or(&self.unlisted)
    }
}

impl Scope {
    fn narrowed(&self, name: &str, service: &ServiceSettings) -> Result<Self, config::Error> {
        let mut scope = self.clone().with_manifest(service.manifest.as_deref())?;
        scope.is_listed = true;
        scope.settings.lookback = service.lookback.unwrap_or(self.settings.lookback);
        scope.settings.settle = service.settle.unwrap_or(self.settings.settle);
        scope.sources.retain(|name, _| service.source.as_ref().is_none_or(|source| source == name));
        scope.names = if service.names.is_empty() { vec![name.to_owned()] } else { service.names.clone() };
        scope.environment.clone_from(&service.environment);
        Ok(scope)
    }

    fn with_manifest(self, path: Option<&Path>) -> Result<Self, config::Error> {
        let Some((manifest, text)) = path.map(config::load_manifest).transpose()? else { return Ok(self) };
        Ok(Self { manifest: manifest.into(), manifest_sha256: Some(hex::encode(Sha256::digest(text))), ..self })
    }

    /// The names under which the incident's agents appear in the traces.
    pub fn agent_names<'a>(&'a self, clues: &'a Clues) -> &'a [String] {
        if self.is_listed { &self.names } else { &clues.services }
    }

    /// Looks once in each source, and keeps the result that tells most. `None` if there is no source.
    pub async fn look(&self, clues: &Clues, window: Window, every_session: bool) -> Option<Gathered> {
        let inquiry = Inquiry {
            trace_ids: clues.trace_ids.clone(),
            session_ids: clues.session_ids.clone(),
            resources: clues.resources.clone(),
            services: self.agent_names(clues).to_vec(),
            environment: self.environment.clone().or_else(|| clues.environment.clone()),
            window: sources::Window { from: window.from, to: window.to },
            anchor: window.anchor,
            max_traces: self.settings.max_traces,
            deadline: FETCH_DEADLINE,
            manifest: self.manifest.clone(),
            risk_level: self.risk_level,
            every_session,
        };
        let looks = join_all(self.sources.values().map(|source| source.gather(&inquiry))).await;
        // Where no source has any calls, one that failed may be the one that has them.
        looks.into_iter().max_by_key(|look| {
            let (report, calls) = (&look.report, look.report.summary.total_tool_calls_reviewed);
            (report.has_linked_proof(), report.worst_severity(), calls, look.failure.is_some())
        })
    }
}

//! The way of one incident, from its trigger to its deliveries.
//!
//! A job waits a few seconds at most, for its turn at a vendor. For anything longer it writes a due time and ends.

mod announce;
mod ask_models;
mod backoff;
mod bulkhead;
mod changes;
mod check;
mod conclude;
mod deliver;
mod investigate;
mod job_cache;
mod locate;
mod models;
mod once;
mod period;
mod periodic;
mod record;
mod service_context;
mod slices;
mod summarize;
mod sweep;
mod visibility;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::announce::UpdateNotes;
use self::ask_models::AskModels;
use self::changes::PostedChanges;
pub use self::changes::record_changes;
use self::check::Check;
use self::deliver::Deliver;
use self::investigate::Investigate;
pub(crate) use self::models::Models;
use self::service_context::ServiceContexts;
use self::summarize::Summarize;
pub(crate) use self::summarize::{SummaryInput, WrittenSummary};
pub use self::summarize::{SummaryRequest, request_summary};
use self::sweep::SweepJob;
pub use self::workers::Workers;
use crate::analysis::redact::Redactor;
use crate::service::config::{self, Config, IntentSettings, SummarySettings, SweepSettings};
use crate::service::model::PromptError;
use crate::service::store::{self, Json, Lane, NewInvestigation, Store};
use crate::service::traces::BuiltInStore;
use crate::telemetry::Metrics;
use crate::telemetry::clock::Clock;
use crate::vendors::http::{BaseUrl, Client, Failure, Replicas};
use crate::vendors::sinks::Sink;
use crate::vendors::sources::DEFAULT_KEEP;
use crate::vendors::webhooks::Trigger;

const MODEL_JOBS_FOR_INCIDENTS: usize = 8;
/// One, so that each sees what the last has spent of the sweeps' half of the day's tokens.
const MODEL_JOBS_FOR_SWEEPS: usize = 1;

/// Why the configuration could not be turned into a pipeline.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Manifest(#[from] config::Error),
    #[error(transparent)]
    Outbound(#[from] Failure),
    #[error(transparent)]
    Prompt(#[from] PromptError),
}

/// Everything that an incident passes through, connected and ready.
pub struct Pipeline {
    clock: Clock,
    replicas: Replicas,
    contexts: ServiceContexts,
    models: Models,
    intent: IntentSettings,
    sweeps: BTreeMap<String, SweepSettings>,
    summaries: SummarySettings,
    sinks: Vec<Arc<Sink>>,
    /// Where a note's reader can see its evidence, if anywhere.
    pages: Option<BaseUrl>,
    erase_after: Option<Duration>,
    /// It holds even with no built-in store among the sources, since there may have been one.
    keep_spans: Duration,
    pub metrics: Arc<Metrics>,
}

impl Pipeline {
    /// Reads the manifests and prompts. It sends nothing.
    pub fn new(config: &Config, clock: Clock) -> Result<Self, SetupError> {
        let client = Client::with_settings(clock.clone(), &config.http)?;
        let models = config.models.values().map(|model| &model.name);
        let checks = config.keep().map(|_| check::NAME.to_owned());
        let sweeps = config.sweeps.keys().chain(&checks);
        Ok(Self {
            metrics: Metrics::new(config.webhooks.keys(), config.sinks.keys(), sweeps, models).into(),
            contexts: ServiceContexts::new(config, &client, &clock)?,
            models: Models::new(config, &client)?,
            intent: config.intent.clone(),
            sweeps: config.sweeps.clone(),
            summaries: config.summaries.clone(),
            sinks: config.sinks.iter().map(|(name, sink)| sink.connect(name, &client, &config.folder).into()).collect(),
            pages: config.public_url.clone().filter(|_| config.access.is_some()),
            erase_after: config.retention.erase_after,
            keep_spans: config
                .keep()
                .unwrap_or(DEFAULT_KEEP)
                .min(config.retention.erase_after.unwrap_or(Duration::MAX)),
            replicas: client.replicas,
            clock,
        })
    }

    /// Starts a lane for each sort of work, and one for each sink.
    pub fn start(self, store: &Store) -> Workers {
        let (workers, pipeline) = (Workers::new(store.clone(), self.clock.clone()), self.working_on(store));
        for sink in &pipeline.sinks {
            workers.spawn_lane(Lane::of_sink(&sink.name), pipeline.deliver_to(sink, store));
        }
        workers.spawn_lane(Lane::investigations(), pipeline.investigate(store));
        workers.spawn_lane(Lane::models(), pipeline.ask_models(store, MODEL_JOBS_FOR_INCIDENTS));
        workers.spawn_lane(Lane::models_for_sweeps(), pipeline.ask_models(store, MODEL_JOBS_FOR_SWEEPS));
        workers.spawn_lane(Lane::note_updates(), UpdateNotes { pipeline: pipeline.clone(), store: store.clone() });
        workers.spawn_lane(Lane::sweeps(), SweepJob::new(pipeline.clone(), store.clone()));
        let traces = BuiltInStore::new(store.clone());
        workers.spawn_lane(Lane::checks(), Check { pipeline: pipeline.clone(), store: store.clone(), traces });
        workers.spawn_lane(Lane::summaries(), Summarize::new(pipeline.clone(), store.clone()));
        pipeline.start_periodic_jobs(&workers);
        workers
    }

    fn investigate(self: &Arc<Self>, store: &Store) -> Investigate {
        Investigate::new(self.clone(), store.clone())
    }

    fn ask_models(self: &Arc<Self>, store: &Store, at_once: usize) -> AskModels {
        AskModels { pipeline: self.clone(), store: store.clone(), at_once }
    }

    fn deliver_to(&self, sink: &Arc<Sink>, store: &Store) -> Deliver {
        Deliver {
            sink: sink.clone(),
            store: store.clone(),
            clock: self.clock.clone(),
            started_at: self.clock.now(),
            metrics: self.metrics.clone(),
        }
    }

    /// The key may be in the database, so it is not known until that is open.
    pub(crate) fn redacting(mut self, redactor: Option<&Redactor>) -> Self {
        if let Some(redactor) = redactor {
            self.contexts.sources().for_each(|source| source.redact_with(redactor));
            self.models.redact_with(redactor);
        }
        self
    }

    /// For a command, whose own database may not be the one that holds the traces.
    pub(crate) fn reading(self, traces: Option<&BuiltInStore>) -> Self {
        if let Some((source, traces)) = self.contexts.built_in().zip(traces) {
            source.supply(traces);
        }
        self
    }

    fn working_on(mut self, store: &Store) -> Arc<Self> {
        let posted = Arc::new(PostedChanges(store.clone()));
        self.contexts.sources().for_each(|source| source.consult(posted.clone()));
        self.reading(Some(&BuiltInStore::new(store.clone()))).redacting(store.redactor()).into()
    }
}

/// Stores a trigger, and returns the id of its investigation. A repeat of `event_id` gets the first one's.
pub async fn submit(store: &Store, sender: &str, event_id: &str, trigger: &Trigger) -> store::Result<String> {
    let (title, services) = (trigger.title.as_deref(), &trigger.clues.services);
    let accepted =
        store.accept(NewInvestigation { sender, event_id, title, services, trigger: Json::of(trigger)? }).await?;
    let incident = store.redacted(&trigger.incident.to_string()).into_owned();
    tracing::info!(investigation = accepted.id, %incident, repeat = accepted.is_repeat, "accepted");
    Ok(accepted.id)
}

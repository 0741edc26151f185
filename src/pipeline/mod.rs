//! The way of one incident, from its trigger to its deliveries.
//!
//! No job sleeps. One that has to wait, for late spans or for a vendor, writes a due time and ends.

mod announce;
mod backoff;
mod conclude;
mod deliver;
mod investigate;
mod locate;
mod once;
mod scope;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use self::announce::Retell;
use self::deliver::Deliver;
use self::investigate::Investigate;
use self::scope::Scopes;
pub use self::workers::Workers;
use crate::clock::Clock;
use crate::config::{self, Config};
use crate::explain::{Explainer, PromptError};
use crate::http::{BaseUrl, Client, Failure, Replicas};
use crate::sinks::Sink;
use crate::store::{self, Json, Lane, NewInvestigation, Store};
use crate::telemetry::Metrics;
use crate::webhooks::Trigger;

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
    scopes: Scopes,
    explainer: Option<Explainer>,
    sinks: Vec<Arc<Sink>>,
    /// Where a note's reader can see its evidence, if anywhere.
    pages: Option<BaseUrl>,
    erase_after: Option<Duration>,
    pub metrics: Arc<Metrics>,
}

impl Pipeline {
    /// Reads the manifests and prompts. It sends nothing.
    pub fn new(config: &Config, clock: Clock) -> Result<Self, SetupError> {
        let client = Client::with_settings(clock.clone(), &config.http)?;
        let model = config.model().map(|model| model.name.as_str());
        Ok(Self {
            metrics: Metrics::new(config.webhooks.keys(), config.sinks.keys(), model).into(),
            scopes: Scopes::new(config, &client, &clock)?,
            explainer: config.model().map(|model| Explainer::new(model, &config.folder, &client)).transpose()?,
            sinks: config.sinks.iter().map(|(name, sink)| sink.connect(name, &client, &config.folder).into()).collect(),
            pages: config.public_url.clone().filter(|_| config.access.is_some()),
            erase_after: config.retention.erase_after,
            replicas: client.replicas,
            clock,
        })
    }

    /// Starts a lane for the investigations, and one for each sink.
    pub fn start(self, store: &Store) -> Workers {
        let workers = Workers::new(store.clone(), self.clock.clone());
        workers.call_the_roll(self.replicas.clone());
        for sink in &self.sinks {
            workers.staff(Lane::of_sink(&sink.name), self.deliver_to(sink, store));
        }
        if let Some(age) = self.erase_after {
            workers.erase_older_than(age);
        }
        let pipeline = self.redacting_like(store);
        workers.staff(Lane::investigations(), pipeline.investigate(store));
        workers.staff(Lane::retellings(), Retell { pipeline, store: store.clone() });
        workers
    }

    fn investigate(self: &Arc<Self>, store: &Store) -> Investigate {
        Investigate { pipeline: self.clone(), store: store.clone(), is_patient: true, whereabouts: Default::default() }
    }

    fn deliver_to(&self, sink: &Arc<Sink>, store: &Store) -> Deliver {
        Deliver { sink: sink.clone(), store: store.clone(), clock: self.clock.clone(), metrics: self.metrics.clone() }
    }

    /// The key may be in the database, so it is not known until that is open.
    fn redacting_like(mut self, store: &Store) -> Arc<Self> {
        if let Some(redactor) = store.redactor() {
            self.scopes.redact_with(redactor);
            self.explainer.iter_mut().for_each(|explainer| explainer.redact_with(redactor));
        }
        self.into()
    }
}

/// Stores a trigger, and returns the id of its investigation. A repeat of `event_id` gets the first one's.
pub async fn submit(store: &Store, sender: &str, event_id: &str, trigger: &Trigger) -> store::Result<String> {
    let (title, service) = (trigger.title.as_deref(), trigger.clues.services.first().map(String::as_str));
    let accepted =
        store.accept(NewInvestigation { sender, event_id, title, service, trigger: Json::of(trigger)? }).await?;
    let incident = store.redacted(&trigger.incident.to_string()).into_owned();
    tracing::info!(investigation = accepted.id, %incident, repeat = accepted.is_repeat, "accepted");
    Ok(accepted.id)
}

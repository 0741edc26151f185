//! One investigation, carried through by the process that asked for it, with the service's own jobs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::investigate::Investigate;
use super::workers::{Job, supervise};
use super::{Pipeline, submit};
use crate::service::store::{self, Store};
use crate::telemetry::clock::Clock;
use crate::vendors::webhooks::Trigger;

/// A running service may take a job first, and cannot tell us when it is done.
const POLL: Duration = Duration::from_millis(100);

impl Pipeline {
    /// The names of the sinks that know incidents by an id.
    pub fn trackers(&self) -> Vec<&str> {
        self.sinks.iter().filter(|sink| sink.tracker().is_some()).map(|sink| sink.name.as_str()).collect()
    }

    /// Waits for no late span or failed source, since somebody can ask again, and returns the investigation's id.
    /// With `post`, each of its messages is also tried once.
    pub async fn run_once(self, store: &Store, event_id: &str, trigger: &Trigger, post: bool) -> store::Result<String> {
        let clock = self.clock.clone();
        let investigate = Arc::new(Investigate { may_wait: false, ..self.working_on(store).investigate(store) });
        let id = submit(store, "command", event_id, trigger).await?;
        run_to_completion(store, &clock, &id, investigate.clone(), u32::MAX).await?;

        let pipeline = &investigate.pipeline;
        let deliver = async || {
            for delivery in store.deliveries_of(&id).await? {
                if let Some(sink) = pipeline.sinks.iter().find(|sink| post && sink.name == delivery.sink) {
                    let job = Arc::new(pipeline.deliver_to(sink, store));
                    run_to_completion(store, &clock, &delivery.id, job, 1).await?;
                }
            }
            Ok(())
        };
        if let Some(job) = store.model_job_of(&id).await? {
            let ask = run_to_completion(store, &clock, &job, Arc::new(pipeline.ask_models(store, 1)), u32::MAX);
            tokio::try_join!(ask, deliver())?;
        }
        deliver().await?;
        Ok(id)
    }
}

/// Runs a job whenever it is due, until it is finished or has failed `max_failures` times.
async fn run_to_completion(
    store: &Store,
    clock: &Clock,
    id: &str,
    job: Arc<impl Job>,
    max_failures: u32,
) -> store::Result<()> {
    while store.failures_of(id).await?.is_some_and(|failures| failures < max_failures) {
        match store.claim_job(id).await? {
            Some(lease) => supervise(store.clone(), clock.clone(), job.clone(), lease).await,
            None => sleep(POLL).await,
        }
    }
    Ok(())
}

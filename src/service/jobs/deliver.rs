//! Takes one sink's messages out of the outbox, and sends them.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::BoxFuture;

use super::Pipeline;
use super::backoff::Backoff;
use super::workers::Job;
use crate::service::store::{self, LEASE_TERM, Lane, Lease, Store};
use crate::telemetry::clock::Clock;
use crate::telemetry::{DeliveryOutcome, Metrics};
use crate::vendors::http::{Arrival, Failure, LeaseFence, Reason};
use crate::vendors::sinks::{SendAttempt, Sink};

/// About three hours in all.
const RETRIES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(15), attempts: 22 };
/// And then three days more, so that an outage over a weekend loses nothing.
const LATE_RETRIES: Backoff = Backoff { first: HOUR, longest: HOUR, attempts: RETRIES.attempts + 72 };
const HOUR: Duration = Duration::from_hours(1);

/// While a new configuration is rolled out, another replica may have a sink that this one lacks.
const LONGEST_UNSERVED: Duration = Duration::from_mins(5);

const MAY_HAVE_ARRIVED: &str = "It may have arrived, and this sink cannot be asked, so it is not sent again.";

pub(super) struct Deliver {
    pub sink: Arc<Sink>,
    pub store: Store,
    pub clock: Clock,
    pub started_at: DateTime<Utc>,
    pub metrics: Arc<Metrics>,
}

impl Job for Deliver {
    fn concurrency(&self) -> usize {
        4
    }

    /// The error may have come after the message had gone.
    fn retry_after_database_error(&self, lease: &Lease) -> Result<Duration, &'static str> {
        let failure = Failure::new(Reason::Interrupted, "the database failed");
        next_attempt(&self.sink, &failure, lease.failures)
    }

    #[tracing::instrument(name = "deliver", skip_all, fields(sink = self.sink.name, investigation))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { sink, store, clock, started_at, metrics } = self;
        let delivery = store.delivery(&lease.id).await?;
        tracing::Span::current().record("investigation", &delivery.investigation_id);

        // The claim was on disk before any request left, so it shows the attempt even after a crash.
        let was_tried = lease.claims > 1 || delivery.attempts > 0;
        // The database may be a restored backup, which knows nothing of what was sent after it was made.
        let may_be_restored = DateTime::from(delivery.triggered_at).timestamp_millis() < started_at.timestamp_millis();
        let may_have_arrived = was_tried || may_be_restored;
        let payload = &delivery.payload.parse()?;
        let outcome = match crash_in_doubt(sink, lease) {
            Some(failure) => Err(failure),
            None => {
                let attempt = SendAttempt { key: &lease.id, payload, may_have_arrived, now: clock.now() };
                fence(sink, store, lease).around(sink.send(attempt)).await
            }
        };

        let transaction = store.begin_delivery(lease).await?;
        let failure = match outcome {
            Ok(remote_id) => {
                tracing::info!("delivered");
                metrics.delivery_attempted(&sink.name, DeliveryOutcome::Delivered);
                if let Some(since) = delivery.awaited_since {
                    metrics
                        .note_arrived(&sink.name, (clock.now() - DateTime::from(since)).to_std().unwrap_or_default());
                }
                return transaction.delivered(&delivery, remote_id.as_deref()).await;
            }
            Err(failure) => failure,
        };
        match next_attempt(sink, &failure, lease.failures) {
            Ok(wait) => {
                tracing::warn!(reason = failure.message, retry_in_seconds = wait.as_secs(), "not delivered yet");
                metrics.delivery_attempted(&sink.name, DeliveryOutcome::Retried);
                let reason = with_advice(&failure, sink.fix(&failure));
                transaction.defer_delivery(&delivery, &reason, clock.now() + wait).await
            }
            Err(advice) => {
                let reason = with_advice(&failure, advice);
                tracing::error!(reason, "not delivered, and will not be tried again");
                metrics.delivery_attempted(&sink.name, DeliveryOutcome::Failed);
                transaction.undeliverable(&delivery, &reason).await
            }
        }
    }

    async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
        let delivery = self.store.delivery(&lease.id).await?;
        self.metrics.delivery_attempted(&self.sink.name, DeliveryOutcome::Failed);
        self.store.begin_delivery(lease).await?.undeliverable(&delivery, reason).await
    }
}

impl Pipeline {
    /// Fails the messages of sinks that have left the configuration, which would otherwise wait unseen for ever.
    pub(super) async fn fail_unserved_messages(&self, store: &Store) -> store::Result<()> {
        for sink in store.sinks_overdue_since(self.clock.now() - LONGEST_UNSERVED).await? {
            if self.sinks.iter().any(|known| known.name == sink) {
                continue;
            }
            let reason = format!(
                "There is no sink named {sink}. If it was renamed, run `racemark retry --renamed {sink}=NEW_NAME`."
            );
            while let Some(lease) = store.claim(&Lane::of_sink(&sink)).await? {
                let delivery = store.delivery(&lease.id).await?;
                tracing::error!(reason, "not delivered, and will not be tried again");
                self.metrics.delivery_attempted(&sink, DeliveryOutcome::Failed);
                store.begin_delivery(&lease).await?.undeliverable(&delivery, &reason).await?;
            }
        }
        Ok(())
    }
}

fn with_advice(failure: &Failure, advice: &str) -> String {
    format!("{}. {advice}", failure.message.trim_end_matches('.'))
}

fn fence(sink: &Sink, store: &Store, lease: &Lease) -> LeaseFence {
    let (store, lease) = (store.clone(), lease.clone());
    // Renewed, and not only read, so that the request has a whole term in which to arrive.
    let check = move || -> BoxFuture<'static, _> {
        let (store, lease) = (store.clone(), lease.clone());
        Box::pin(async move {
            store.renew(&lease).await.map_err(|error| Failure {
                arrival: Arrival::NotApplied,
                ..Failure::new(Reason::Unavailable, format!("Nothing was sent, because {error}"))
            })
        })
    };
    // If the sink cannot be searched, a message whose worker stopped is given up, even one that was only waiting.
    LeaseFence {
        check: Box::new(check),
        valid_for: LEASE_TERM / 2,
        may_wait: sink.wait_after_unknown_outcome().is_some(),
    }
}

/// After a crash, a sink that cannot be searched, or not yet, must be treated as if it had not answered.
fn crash_in_doubt(sink: &Sink, lease: &Lease) -> Option<Failure> {
    let in_doubt = match sink.wait_after_unknown_outcome() {
        None => lease.takeovers > 0,
        Some(wait) => wait > LEASE_TERM && lease.takeovers > lease.failures,
    };
    in_doubt.then(|| Failure::new(Reason::Interrupted, "racemark stopped while it was sending this"))
}

/// How long to wait before another attempt or, if there is to be none, what an operator should know.
fn next_attempt(sink: &Sink, failure: &Failure, earlier_failures: u32) -> Result<Duration, &'static str> {
    let wait = [RETRIES, LATE_RETRIES].iter().find_map(|retries| retries.after_failure(earlier_failures, failure));
    let wait = wait.ok_or_else(|| sink.fix(failure))?;
    if failure.arrival == Arrival::NotApplied {
        return Ok(wait);
    }
    match sink.wait_after_unknown_outcome() {
        Some(until_searchable) => Ok(wait.max(until_searchable)),
        // The vendor itself says that it failed. A gateway's 502 or 504 only says that the reply was lost.
        None if matches!(failure.status, Some(500 | 503)) => Ok(wait),
        None => Err(MAY_HAVE_ARRIVED),
    }
}

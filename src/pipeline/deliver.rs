//! Takes one sink's messages out of the outbox, and sends them.

use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;

use super::backoff::Backoff;
use super::workers::Job;
use crate::clock::Clock;
use crate::http::{Arrival, Failure, Reason};
use crate::sinks::{Parcel, Sink};
use crate::store::{self, LEASE_TERM, Lease, Store};
use crate::telemetry::{DeliveryOutcome, Metrics};

/// About three hours in all.
const RETRIES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(15), attempts: 22 };

const MAY_HAVE_ARRIVED: &str = "It may have arrived, and this sink cannot be asked, so it is not sent again.";

pub(super) struct Deliver {
    pub sink: Arc<Sink>,
    pub store: Store,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
}

impl Job for Deliver {
    const CONCURRENCY: usize = 4;

    #[tracing::instrument(name = "deliver", skip_all, fields(sink = self.sink.name, investigation))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { sink, store, clock, metrics } = self;
        let delivery = store.delivery(&lease.id).await?;
        tracing::Span::current().record("investigation", &delivery.investigation_id);

        // The claim was on disk before any request left, so it stands witness even after a crash.
        let may_have_arrived = lease.claims > 1 || delivery.attempts > 0;
        let payload = &delivery.payload.parse()?;
        let outcome = match crash_in_doubt(sink, lease) {
            Some(failure) => Err(failure),
            None => sink.send(Parcel { key: &lease.id, payload, may_have_arrived, now: clock.now() }).await,
        };

        let step = store.begin_delivery(lease).await?;
        let failure = match outcome {
            Ok(remote_id) => {
                tracing::info!("delivered");
                metrics.delivery_attempted(&sink.name, DeliveryOutcome::Delivered);
                if let Some(since) = delivery.awaited_since {
                    metrics
                        .note_arrived(&sink.name, (clock.now() - DateTime::from(since)).to_std().unwrap_or_default());
                }
                return step.delivered(&delivery, remote_id.as_deref()).await;
            }
            Err(failure) => failure,
        };
        match next_attempt(sink, &failure, lease.failures) {
            Ok(wait) => {
                tracing::warn!(reason = failure.message, retry_in_seconds = wait.as_secs(), "not delivered yet");
                metrics.delivery_attempted(&sink.name, DeliveryOutcome::Retried);
                step.defer_delivery(&delivery, &failure.message, clock.now() + wait).await
            }
            Err(advice) => {
                let reason = format!("{}. {advice}", failure.message.trim_end_matches('.'));
                tracing::error!(reason, "not delivered, and will not be tried again");
                metrics.delivery_attempted(&sink.name, DeliveryOutcome::Failed);
                step.undeliverable(&delivery, &reason).await
            }
        }
    }

    async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
        let delivery = self.store.delivery(&lease.id).await?;
        self.metrics.delivery_attempted(&self.sink.name, DeliveryOutcome::Failed);
        self.store.begin_delivery(lease).await?.undeliverable(&delivery, reason).await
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
    let wait = RETRIES.after_failure(earlier_failures, failure).ok_or_else(|| sink.cure(failure))?;
    match failure.arrival {
        Arrival::NotApplied => Ok(wait),
        Arrival::Unknown => Ok(wait.max(sink.wait_after_unknown_outcome().ok_or(MAY_HAVE_ARRIVED)?)),
    }
}

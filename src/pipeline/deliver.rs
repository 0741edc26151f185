//! Takes one sink's messages out of the outbox, and sends them.

use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use super::workers::Job;
use crate::clock::Clock;
use crate::http::{Arrival, Failure};
use crate::sinks::{Parcel, Sink};
use crate::store::{self, Lease, Store};

/// About three hours in all.
const RETRIES: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(15), attempts: 22 };

/// A request that got no answer may still be on its way. Looking for its result too soon would post it twice.
const WAIT_FOR_STRAGGLER: Duration = Duration::from_secs(5);

pub(super) struct Deliver {
    pub sink: Arc<Sink>,
    pub store: Store,
    pub clock: Clock,
}

impl Job for Deliver {
    const CONCURRENCY: usize = 4;

    #[tracing::instrument(name = "deliver", skip_all, fields(sink = self.sink.name, investigation))]
    async fn run(&self, lease: &Lease) -> store::Result<()> {
        let Self { sink, store, clock } = self;
        let delivery = store.delivery(&lease.id).await?;
        tracing::Span::current().record("investigation", &delivery.investigation_id);

        // The claim was on disk before any request left, so it stands witness even after a crash.
        let may_have_arrived = lease.claims > 1 || delivery.attempts > 0;
        let payload = &delivery.payload.parse()?;
        let outcome = sink.send(Parcel { key: &lease.id, payload, may_have_arrived, now: clock.now() }).await;

        let step = store.begin(lease).await?;
        let failure = match outcome {
            Ok(remote_id) => {
                tracing::info!("delivered");
                return step.delivered(&delivery, remote_id.as_deref()).await;
            }
            Err(failure) => failure,
        };
        if let Some(wait) = wait_before_retry(&failure, lease.failures) {
            tracing::warn!(reason = failure.message, retry_in_seconds = wait.as_secs(), "not delivered yet");
            step.defer_delivery(&delivery, &failure.message, clock.now() + wait).await
        } else {
            let reason = format!("{}. {}", failure.message.trim_end_matches('.'), sink.cure(&failure));
            tracing::error!(reason, "not delivered, and will not be tried again");
            step.undeliverable(&delivery, &reason).await
        }
    }

    async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
        let delivery = self.store.delivery(&lease.id).await?;
        self.store.begin(lease).await?.undeliverable(&delivery, reason).await
    }
}

fn wait_before_retry(failure: &Failure, earlier_failures: u32) -> Option<Duration> {
    let shortest = if failure.arrival == Arrival::Unknown { WAIT_FOR_STRAGGLER } else { Duration::ZERO };
    RETRIES.after_failure(earlier_failures, failure).map(|wait| wait.max(shortest))
}

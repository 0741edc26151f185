//! What every replica does by the clock.

use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use uuid::Uuid;

use super::{Pipeline, Workers};
use crate::service::store::{self, HEARTBEAT_INTERVAL, Store};

const TIME_BETWEEN_BACKFILLS: Duration = Duration::from_mins(10);
const TIME_BETWEEN_ERASURES: Duration = Duration::from_mins(10);
const TIME_BETWEEN_MEMORY_RELEASES: Duration = Duration::from_secs(10);
const TIME_BETWEEN_OUTBOX_CHECKS: Duration = Duration::from_mins(1);
/// How late a sweep or a scheduled summary may start.
const TICK: Duration = Duration::from_secs(5);

impl Pipeline {
    pub(super) fn start_periodic_jobs(self: &Arc<Self>, workers: &Workers) {
        let (pipeline, name) = (self.clone(), Arc::<str>::from(Uuid::new_v4().to_string()));
        workers.every(HEARTBEAT_INTERVAL, "heartbeat", move |store| {
            let (pipeline, name) = (pipeline.clone(), name.clone());
            async move { store.heartbeat(&name).await.map(|count| pipeline.replicas.set(count)) }
        });

        // Not only at the start, since a replica of an earlier release may still be storing reports.
        workers.every(TIME_BETWEEN_BACKFILLS, "backfill", |store| async move {
            let reports = store.file_earlier_reports().await?;
            if reports > 0 {
                tracing::info!(reports, "filed the findings of an earlier release under their causes");
            }
            Ok(())
        });

        if let Some(age) = self.erase_after {
            let clock = self.clock.clone();
            workers.every(TIME_BETWEEN_ERASURES, "retention", move |store| erase(store, clock.now() - age));
        }

        let (clock, keep) = (self.clock.clone(), self.keep_spans);
        workers.every(TIME_BETWEEN_ERASURES, "spans", move |store| {
            let cutoff = clock.now() - keep;
            async move { store.erase_spans_before(cutoff).await }
        });

        let pipeline = self.clone();
        workers.every(TIME_BETWEEN_MEMORY_RELEASES, "memory", move |_| {
            let pipeline = pipeline.clone();
            async move {
                pipeline.contexts.drop_expired_traces().await;
                release_free_memory();
                Ok(())
            }
        });

        let pipeline = self.clone();
        workers.every(TIME_BETWEEN_OUTBOX_CHECKS, "outbox", move |store| {
            let pipeline = pipeline.clone();
            async move { pipeline.fail_unserved_messages(&store).await }
        });

        let pipeline = self.clone();
        workers.every(TICK, "schedules", move |store| {
            let pipeline = pipeline.clone();
            async move {
                pipeline.start_sweeps(&store).await?;
                pipeline.start_summaries(&store).await
            }
        });
    }
}

/// The allocator gives a thread's free pages back only as that thread allocates, which an idle one never does.
fn release_free_memory() {
    rayon::spawn_broadcast(|_| mimalloc::collect(true));
    mimalloc::collect(true);
}

async fn erase(store: Store, cutoff: DateTime<chrono::Utc>) -> store::Result<()> {
    let records = store.erase_before(cutoff).await?;
    if records > 0 {
        tracing::info!(records, "erased, as [retention] asks");
    }
    Ok(())
}

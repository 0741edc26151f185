//! Runs each lane's jobs as they fall due, whatever the jobs are.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::backoff::Backoff;
use crate::service::store::{self, LEASE_TERM, Lane, Lease, Store};
use crate::telemetry;
use crate::telemetry::clock::Clock;

/// Our own jobs wake their lane. This only finds those that another process queued and then left.
const LONGEST_IDLE_WAIT: Duration = Duration::from_secs(10);
const SHORTEST_IDLE_WAIT: Duration = Duration::from_millis(10);
const PAUSE_AFTER_DATABASE_ERROR: Duration = Duration::from_secs(1);

/// Under the 30 seconds that Kubernetes allows between SIGTERM and SIGKILL.
const LONGEST_DRAIN: Duration = Duration::from_secs(25);

/// A job that has outlived this many workers may be what kills them.
pub(super) const MAX_TAKEOVERS: u32 = 10;

/// About a quarter of an hour in all. They are counted only while the database works well enough to count them.
const DATABASE_RETRIES: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(1), attempts: 20 };

/// The work of one lane. `run` and `abandon` end by committing a [`store::JobTransaction`].
pub(super) trait Job: Send + Sync + 'static {
    /// How many of its jobs run at once.
    fn concurrency(&self) -> usize;

    /// How long until a run that ended in a database error is repeated or, if it is not to be, what to do about that.
    fn retry_after_database_error(&self, lease: &Lease) -> Result<Duration, &'static str> {
        DATABASE_RETRIES.after(lease.failures).ok_or("Mend the database, and run `racemark retry`.")
    }

    fn run(&self, lease: &Lease) -> impl Future<Output = store::Result<()>> + Send;

    /// Ends a job that cannot be run.
    fn abandon(&self, lease: &Lease, reason: &str) -> impl Future<Output = store::Result<()>> + Send;
}

/// The tasks of every lane.
#[derive(Clone)]
pub struct Workers {
    store: Store,
    clock: Clock,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Workers {
    pub(super) fn new(store: Store, clock: Clock) -> Self {
        Self { store, clock, tasks: TaskTracker::new(), stopping: CancellationToken::new() }
    }

    pub(super) fn spawn_lane(&self, lane: Lane, job: impl Job) {
        self.tasks.spawn(self.clone().dispatch(lane, Arc::new(job)));
    }

    /// Runs a task now, and again after each `pause`. One that fails is simply tried the next time.
    pub(super) fn every<F>(&self, pause: Duration, name: &'static str, task: impl Fn(Store) -> F + Send + 'static)
    where
        F: Future<Output = store::Result<()>> + Send,
    {
        let store = self.store.clone();
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                if let Err(error) = task(store.clone()).await {
                    tracing::error!(%error, task = name, "a periodic task failed, and will run again");
                }
                timeout(pause, store.changed(&Lane::timer(name))).await.ok();
            }
        }));
    }

    /// Claims nothing more, and waits for the jobs in hand.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.tasks.close();
        if timeout(LONGEST_DRAIN, self.tasks.wait()).await.is_err() {
            tracing::warn!(jobs = self.tasks.len(), "stopping with work in hand; it will run again at the next start");
        }
    }

    async fn dispatch(self, lane: Lane, job: Arc<impl Job>) {
        let slots = Arc::new(Semaphore::new(job.concurrency()));
        // Only the waits are cancelled: a claim that was cut short would leave its job leased to nobody.
        while let Some(Ok(slot)) = self.stopping.run_until_cancelled(slots.clone().acquire_owned()).await {
            match self.store.claim(&lane).await {
                Ok(Some(lease)) => {
                    let work = supervise(self.store.clone(), self.clock.clone(), job.clone(), lease);
                    self.tasks.spawn(work.map(|()| drop(slot)));
                }
                Ok(None) => _ = self.stopping.run_until_cancelled(self.wait_until_due(&lane)).await,
                Err(error) => {
                    tracing::error!(%error, "no job could be claimed");
                    self.stopping.run_until_cancelled(sleep(PAUSE_AFTER_DATABASE_ERROR)).await;
                }
            }
        }
    }

    /// Waits until the lane's next job is due, or its jobs change.
    async fn wait_until_due(&self, lane: &Lane) {
        let until_due = match self.store.next_due(lane).await {
            Ok(Some(due)) => (due - self.clock.now()).to_std().unwrap_or_default(),
            Ok(None) => LONGEST_IDLE_WAIT,
            Err(_) => PAUSE_AFTER_DATABASE_ERROR,
        };
        // A job that is due, and yet could not be claimed, is in another replica's transaction.
        timeout(until_due.clamp(SHORTEST_IDLE_WAIT, LONGEST_IDLE_WAIT), self.store.changed(lane)).await.ok();
    }
}

/// Runs one job for as long as its lease can be kept.
pub(super) async fn supervise(store: Store, clock: Clock, job: Arc<impl Job>, lease: Lease) {
    let result = tokio::select! {
        biased;
        result = telemetry::continuing(lease.origin.clone(), run_contained(&store, &clock, &*job, &lease)) => result,
        () = keep_leased(&store, &lease) => Err(store::Error::LeaseLost),
    };
    if let Err(error) = result {
        tracing::error!(job = lease.id, %error, "a job's result was not stored, so it will run again");
    }
}

async fn run_contained(store: &Store, clock: &Clock, job: &impl Job, lease: &Lease) -> store::Result<()> {
    let reason = if lease.takeovers >= MAX_TAKEOVERS {
        format!("set aside after being interrupted {MAX_TAKEOVERS} times; check racemark's memory limit and its log")
    } else {
        match AssertUnwindSafe(job.run(lease)).catch_unwind().await {
            Ok(Err(unreadable @ store::Error::Json(_))) => unreadable.to_string(),
            Ok(Err(error @ store::Error::Database(_))) => match job.retry_after_database_error(lease) {
                Ok(wait) => {
                    tracing::error!(job = lease.id, %error, retry_in_seconds = wait.as_secs(), "a job failed");
                    return store.begin(lease).await?.retry_at(clock.now() + wait).await;
                }
                Err(advice) => format!("{error}. {advice}"),
            },
            Ok(result) => return result,
            Err(_panic) => "racemark has a bug, which its log describes; please report it".to_owned(),
        }
    };
    tracing::error!(job = lease.id, reason, "a job was abandoned");
    job.abandon(lease, &reason).await
}

/// Returns only when the lease has gone to another worker.
async fn keep_leased(store: &Store, lease: &Lease) {
    loop {
        sleep(LEASE_TERM / 3).await;
        if let Err(store::Error::LeaseLost) = store.renew(lease).await {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

    use super::*;
    use crate::service::store::{Database, Json, NewInvestigation};

    /// Panics if its trigger says so, and reports how each job ended.
    struct PanickingJob(Store, UnboundedSender<String>);

    impl PanickingJob {
        async fn end(&self, lease: &Lease, outcome: &str) -> store::Result<()> {
            self.0.begin(lease).await?.finish().await?;
            self.1.send(outcome.into()).unwrap();
            Ok(())
        }
    }

    impl Job for PanickingJob {
        fn concurrency(&self) -> usize {
            1
        }

        async fn run(&self, lease: &Lease) -> store::Result<()> {
            assert!(!self.0.trigger(&lease.id).await?.0.parse::<bool>()?, "asked to panic");
            self.end(lease, "ran").await
        }

        async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
            self.end(lease, reason).await
        }
    }

    #[tokio::test]
    async fn a_job_that_panics_or_keeps_killing_its_worker_fails_alone() {
        let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::frozen_at(chrono::DateTime::UNIX_EPOCH));
        let store = Store::open(&Database::Sqlite(folder.path().join("test.db")), clock.clone()).await.unwrap();
        let queue = async |event_id, panics: bool| {
            clock.advance(Duration::from_secs(1));
            let trigger = Json::of(&panics).unwrap();
            store.accept(NewInvestigation { sender: "", event_id, title: None, services: &[], trigger }).await.unwrap();
        };
        queue("killer", false).await;
        for _ in 0..MAX_TAKEOVERS {
            store.claim(&Lane::investigations()).await.unwrap().unwrap();
            clock.advance(LEASE_TERM);
        }
        queue("panicker", true).await;
        queue("innocent", false).await;

        let (outcomes, mut ended) = unbounded_channel();
        let workers = Workers::new(store.clone(), clock.clone());
        workers.spawn_lane(Lane::investigations(), PanickingJob(store.clone(), outcomes));
        for expected in ["set aside", "has a bug", "ran"] {
            let outcome = ended.recv().await.unwrap();
            assert!(outcome.contains(expected), "{outcome}");
        }
        workers.drain().await;
    }

    /// Asks for a row that does not exist.
    struct MissingRowJob(PanickingJob);

    impl Job for MissingRowJob {
        fn concurrency(&self) -> usize {
            1
        }

        async fn run(&self, _: &Lease) -> store::Result<()> {
            self.0.0.trigger("no such investigation").await.map(drop)
        }

        async fn abandon(&self, lease: &Lease, reason: &str) -> store::Result<()> {
            self.0.end(lease, reason).await
        }
    }

    #[tokio::test]
    async fn a_lasting_database_error_is_counted_as_a_failure_and_ends_the_job_with_its_cause() {
        let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::frozen_at(chrono::DateTime::UNIX_EPOCH));
        let store = Store::open(&Database::Sqlite(folder.path().join("test.db")), clock.clone()).await.unwrap();
        let trigger = Json::of(&false).unwrap();
        let new = NewInvestigation { sender: "", event_id: "", title: None, services: &[], trigger };
        let id = store.accept(new).await.unwrap().id;
        let (outcomes, mut ended) = unbounded_channel();
        let job = Arc::new(MissingRowJob(PanickingJob(store.clone(), outcomes)));

        for failures in 0..DATABASE_RETRIES.attempts {
            let lease = store.claim_job(&id).await.unwrap().unwrap();
            assert_eq!((lease.failures, lease.takeovers), (failures, 0));
            supervise(store.clone(), clock.clone(), job.clone(), lease).await;
            clock.advance(DATABASE_RETRIES.longest * 2);
        }
        let reason = ended.try_recv().unwrap();
        assert!(reason.starts_with("the database failed: no rows"), "{reason}");
    }
}

//! Stores triggers. Those that arrive while the disk is busy are committed together, and share one wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::json;
use sqlx::AnyConnection;
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::audit::hash;
use super::database::Pools;
use super::{Error, InvestigationId, Json, Lane, RawTriggers, Result, Store};
use crate::telemetry;

const LARGEST_GROUP: usize = 256;
/// As many as the server has connections.
const MAX_WAITING: usize = 1024;
/// Under PagerDuty's five seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// How long other replicas' additions to the queue may go unnoticed.
const RECOUNT_AFTER: Duration = Duration::from_secs(2);

/// A trigger that is about to be acknowledged.
pub struct NewInvestigation<'a> {
    pub sender: &'a str,
    /// The same on every repeat of one event from this sender.
    pub event_id: &'a str,
    pub title: Option<&'a str>,
    /// All that it names. It is listed under the first.
    pub services: &'a [String],
    pub trigger: Json,
}

/// The investigation that a trigger has, now or from before.
#[derive(Debug)]
pub struct Accepted {
    pub id: String,
    pub is_repeat: bool,
}

/// A trigger as it is stored.
pub(super) struct StoredTrigger {
    pub id: String,
    lane: Lane,
    sender: String,
    event_id: String,
    title: Option<String>,
    services: Vec<String>,
    trigger: Json,
    /// The trigger as it arrived, if redaction changed it.
    raw_trigger: Option<Json>,
    trigger_hash: String,
    audit_detail: Json,
    origin: Option<String>,
    millis: i64,
}

type IdSender = oneshot::Sender<Result<String>>;

#[derive(Clone)]
pub(super) struct Intake {
    arrivals: mpsc::Sender<(StoredTrigger, IdSender)>,
    capacity: Arc<AtomicUsize>,
}

impl Store {
    /// Has triggers refused while this many investigations are unfinished.
    pub fn limit_queue(&self, capacity: usize) {
        self.intake.capacity.store(capacity, Ordering::Relaxed);
    }

    /// Stores a trigger with its job, unless it is a repeat. On return it is on disk.
    pub async fn accept(&self, new: NewInvestigation<'_>) -> Result<Accepted> {
        self.submit_to_writer(self.arrival(&new, InvestigationId::Incident)?).await
    }

    /// The same, for a request for a summary.
    pub async fn accept_summary(&self, new: NewInvestigation<'_>) -> Result<Accepted> {
        self.submit_to_writer(self.arrival(&new, InvestigationId::Summary)?).await
    }

    async fn submit_to_writer(&self, arrival: StoredTrigger) -> Result<Accepted> {
        let (id_sender, stored) = oneshot::channel();
        let (fresh_id, lane) = (arrival.id.clone(), arrival.lane.clone());
        self.intake.arrivals.try_send((arrival, id_sender)).map_err(|_| Error::Full)?;
        let id = tokio::time::timeout(LONGEST_WAIT, stored).await.ok().and_then(std::result::Result::ok);
        let id = id.ok_or(sqlx::Error::PoolTimedOut)??;
        let is_repeat = id != fresh_id;
        self.wake(&lane);
        Ok(Accepted { id, is_repeat })
    }

    pub(super) fn arrival(
        &self,
        new: &NewInvestigation<'_>,
        kind: fn(Uuid) -> InvestigationId,
    ) -> Result<StoredTrigger> {
        let (trigger, redacted) = (self.redacted_json(&new.trigger)?, |text: &str| self.redacted(text).into_owned());
        let (id, event_id) = (kind(Uuid::now_v7()), redacted(new.event_id));
        Ok(StoredTrigger {
            lane: Lane::of_work(id),
            id: id.to_string(),
            sender: new.sender.to_owned(),
            audit_detail: Json::of(&json!({ "sender": new.sender, "event_id": event_id }))?,
            event_id,
            title: new.title.map(redacted),
            services: new.services.iter().map(|service| redacted(service)).collect(),
            raw_trigger: (trigger.as_str() != new.trigger.as_str()).then(|| new.trigger.clone()),
            trigger_hash: hash(&trigger),
            trigger,
            origin: telemetry::trace_parent(),
            millis: self.clock.now().timestamp_millis(),
        })
    }
}

impl Intake {
    /// Runs until the last clone is dropped.
    pub fn start(pools: Pools, raw_triggers: Arc<RawTriggers>) -> Self {
        let (arrivals, mut waiting) = mpsc::channel(MAX_WAITING);
        let intake = Self { arrivals, capacity: Arc::new(usize::MAX.into()) };
        let mut batch_writer =
            BatchWriter { pools, raw_triggers, capacity: intake.capacity.clone(), depth: 0, counted_at: None };
        tokio::spawn(async move {
            let mut group = Vec::new();
            while waiting.recv_many(&mut group, LARGEST_GROUP).await > 0 {
                batch_writer.serve(std::mem::take(&mut group)).await;
            }
        });
        intake
    }
}

struct BatchWriter {
    pools: Pools,
    raw_triggers: Arc<RawTriggers>,
    capacity: Arc<AtomicUsize>,
    /// The queue's depth at the last count, and all that we have added since.
    depth: usize,
    counted_at: Option<Instant>,
}

impl BatchWriter {
    async fn serve(&mut self, mut group: Vec<(StoredTrigger, IdSender)>) {
        // One order, so that two replicas with the same repeats cannot each wait for the other.
        group.sort_by(|(a, _), (b, _)| (&a.sender, &a.event_id, &a.id).cmp(&(&b.sender, &b.event_id, &b.id)));
        let (arrivals, id_senders): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let outcome = self.commit(&arrivals).await.map_err(Arc::new);
        for (index, id_sender) in id_senders.into_iter().enumerate() {
            let id = match &outcome {
                Ok(ids) => ids[index].clone().ok_or(Error::Full),
                Err(error) => Err(Error::Database(error.clone())),
            };
            // Its sender may have hung up, and will then send a repeat.
            id_sender.send(id).ok();
        }
    }

    /// Returns each one's investigation, or `None` if it is new and there is no room for it.
    async fn commit(&mut self, arrivals: &[StoredTrigger]) -> sqlx::Result<Vec<Option<String>>> {
        let pools = self.pools.clone();
        let mut transaction = pools.begin().await?;
        let room = self.room(arrivals.len(), &mut transaction).await?;
        let all_are_fresh = insert(&pools, &mut transaction, &arrivals[..room]).await? == arrivals.len();

        let (mut ids, mut fresh) = (Vec::new(), Vec::new());
        for arrival in arrivals {
            let id = if all_are_fresh {
                Some(arrival.id.clone())
            } else {
                let stored = sqlx::query_scalar("SELECT id FROM investigations WHERE sender = $1 AND event_id = $2");
                stored.bind(&arrival.sender).bind(&arrival.event_id).fetch_optional(&mut *transaction).await?
            };
            fresh.extend((id.as_ref() == Some(&arrival.id)).then_some(arrival));
            ids.push(id);
        }
        log(&pools, &mut transaction, &fresh).await?;
        enqueue(&pools, &mut transaction, &fresh).await?;
        record_other_services(&pools, &mut transaction, &fresh).await?;
        // Before the commit, since a worker may claim them at once.
        for arrival in &fresh {
            if let Some(raw_trigger) = &arrival.raw_trigger {
                self.raw_triggers.remember(&arrival.id, raw_trigger.clone());
            }
        }
        if let Err(error) = transaction.commit().await {
            fresh.iter().for_each(|arrival| self.raw_triggers.forget(&arrival.id));
            return Err(error);
        }
        self.depth += fresh.len();
        Ok(ids)
    }

    async fn room(&mut self, wanted: usize, connection: &mut AnyConnection) -> sqlx::Result<usize> {
        let capacity = self.capacity.load(Ordering::Relaxed);
        if self.depth + wanted > capacity || self.counted_at.is_none_or(|time| time.elapsed() > RECOUNT_AFTER) {
            let count = sqlx::query_scalar("SELECT COUNT(*) FROM jobs WHERE lane IN ($1, $2)");
            let count = count.bind(Lane::investigations()).bind(Lane::summaries());
            let depth: i64 = count.fetch_one(connection).await?;
            (self.depth, self.counted_at) = (depth.try_into().unwrap_or(usize::MAX), Some(Instant::now()));
        }
        Ok(wanted.min(capacity.saturating_sub(self.depth)))
    }
}

/// Stores those that are not repeats, and returns how many that was.
pub(super) async fn insert(
    pools: &Pools,
    connection: &mut AnyConnection,
    arrivals: &[StoredTrigger],
) -> sqlx::Result<usize> {
    let rows = arrivals
        .iter()
        .map(|it| (&it.id, &it.sender, &it.event_id, it.trigger.as_str(), &it.title, it.services.first(), it.millis));
    let statement = "INSERT INTO investigations
            (id, sender, event_id, trigger_json, title, service, state, created_at, updated_at)
        SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, 'queued',
               CAST(value ->> 6 AS BIGINT), CAST(value ->> 6 AS BIGINT)
        FROM {rows} WHERE TRUE ON CONFLICT (sender, event_id) DO NOTHING";
    for_all(pools, connection, statement, rows).await
}

/// The row's document is the investigation's own copy of the trigger.
pub(super) async fn log(
    pools: &Pools,
    connection: &mut AnyConnection,
    fresh: &[&StoredTrigger],
) -> sqlx::Result<usize> {
    let rows = fresh.iter().map(|it| (it.millis, &it.id, it.audit_detail.as_str(), &it.trigger_hash));
    let statement = "INSERT INTO audit (time, investigation_id, event, detail, document)
        SELECT CAST(value ->> 0 AS BIGINT), value ->> 1, 'triggered', value ->> 2, value ->> 3 FROM {rows}";
    for_all(pools, connection, statement, rows).await
}

async fn enqueue(pools: &Pools, connection: &mut AnyConnection, fresh: &[&StoredTrigger]) -> sqlx::Result<usize> {
    let rows = fresh.iter().map(|it| (&it.id, &it.lane, it.millis, &it.origin));
    let statement = "INSERT INTO jobs (id, lane, due_at, origin)
        SELECT value ->> 0, value ->> 1, CAST(value ->> 2 AS BIGINT), value ->> 3 FROM {rows}";
    for_all(pools, connection, statement, rows).await
}

/// The first service is in the investigation's own row. A token that lacks any of the others must not see it either.
async fn record_other_services(
    pools: &Pools,
    connection: &mut AnyConnection,
    fresh: &[&StoredTrigger],
) -> sqlx::Result<usize> {
    if fresh.iter().all(|it| it.services.len() <= 1) {
        return Ok(0);
    }
    let rows = fresh.iter().flat_map(|it| it.services.iter().skip(1).map(|service| (&it.id, service)));
    let statement = "INSERT INTO investigation_services (investigation_id, service)
        SELECT value ->> 0, value ->> 1 FROM {rows} WHERE TRUE ON CONFLICT DO NOTHING";
    for_all(pools, connection, statement, Vec::from_iter(rows).into_iter()).await
}

/// The rows go as one JSON parameter, so that groups of every size share a prepared statement.
pub(super) async fn for_all(
    pools: &Pools,
    connection: &mut AnyConnection,
    statement: &'static str,
    rows: impl Iterator<Item = impl Serialize>,
) -> sqlx::Result<usize> {
    let rows = serde_json::to_string(&Vec::from_iter(rows)).map_err(|error| sqlx::Error::Encode(error.into()))?;
    let query = sqlx::query(pools.with_rows(statement));
    Ok(query.bind(rows).execute(connection).await?.rows_affected() as usize)
}

//! What the store promises when workers die, stall or overlap.
//!
//! They run on SQLite or, if `RACEMARK_TEST_POSTGRES` has a server's URL, on that. `.ci/faults` sets it.

use std::time::Duration;

use chrono::{DateTime, TimeDelta};
use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

use super::outbox::Delivery;
use super::*;

struct Fixture {
    store: Store,
    clock: Clock,
    database: Database,
    folder: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        Self::on(std::env::var("RACEMARK_TEST_POSTGRES").ok()).await
    }

    async fn on(postgres: Option<String>) -> Self {
        let folder = tempfile::Builder::new().prefix("odd name #%").tempdir().unwrap();
        let clock = Clock::frozen_at(DateTime::UNIX_EPOCH);
        let database = match postgres {
            Some(server) => fresh_database(&server).await,
            None => Database::Sqlite(folder.path().join("test.db")),
        };
        Self { store: Store::open(&database, clock.clone()).await.unwrap(), clock, database, folder }
    }

    async fn another_replica(&self) -> Store {
        Store::open(&self.database, self.clock.clone()).await.unwrap()
    }

    async fn accept(&self, event_id: &str) -> String {
        let trigger = Json::of(&()).unwrap();
        let new = NewInvestigation { sender: "pd", event_id, title: None, services: &[], trigger };
        self.store.accept(new).await.unwrap().id
    }

    async fn claim(&self, lane: Lane) -> Option<Lease> {
        self.store.claim(&lane).await.unwrap()
    }

    /// Runs an investigation that leaves one message about one and the same incident.
    async fn tell(&self, text: &str, rank: i64) {
        self.accept(text).await;
        let lease = self.claim(Lane::investigations()).await.unwrap();
        let mut transaction = self.store.begin(&lease).await.unwrap();
        let (id, topic, payload) = ("note".into(), "findings".into(), Json::of(&text).unwrap());
        transaction
            .upsert_delivery(NewDelivery {
                id,
                sink: "notes",
                topic,
                payload,
                rank,
                content_hash: text.into(),
                is_late: false,
            })
            .await
            .unwrap();
        transaction.finish().await.unwrap();
    }

    async fn next_message(&self) -> Option<(Lease, Delivery)> {
        let lease = self.claim(Lane::of_sink("notes")).await?;
        let delivery = self.store.delivery(&lease.id).await.unwrap();
        Some((lease, delivery))
    }
}

async fn fresh_database(server: &str) -> Database {
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    let mut admin = PgConnection::connect(&format!("{server}/postgres")).await.unwrap();
    admin.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
    format!("{server}/{name}").try_into().unwrap()
}

#[tokio::test]
async fn a_crowd_of_triggers_and_their_repeats_is_stored_once_each() {
    let fixture = Fixture::new().await;
    let events: Vec<_> = (0..300).map(|number| format!("event\0{}", number / 2)).collect();
    let ids = futures_util::future::join_all(events.iter().map(|event| fixture.accept(event))).await;
    assert!(ids.chunks(2).all(|pair| pair[0] == pair[1]));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&ids).len(), 150);
    assert_eq!(fixture.store.queues([].into_iter()).await.unwrap()[0].depth, 150);
    assert_eq!(fixture.store.audit_page(&AuditFilter::default()).await.unwrap().len(), 150);
}

#[tokio::test]
async fn interrupted_work_comes_first_and_old_retries_last() {
    let fixture = Fixture::new().await;
    let retry = fixture.accept("retry").await;
    let lease = fixture.claim(Lane::investigations()).await.unwrap();
    let interrupted = fixture.accept("interrupted").await;
    fixture.claim(Lane::investigations()).await.unwrap();
    fixture.store.begin(&lease).await.unwrap().retry_at(fixture.clock.now()).await.unwrap();
    fixture.clock.advance(LEASE_TERM / 2);
    let fresh = fixture.accept("fresh").await;
    fixture.clock.advance(LEASE_TERM / 2);
    for expected in [interrupted, fresh, retry] {
        assert_eq!(fixture.claim(Lane::investigations()).await.unwrap().id, expected);
    }
}

#[tokio::test]
async fn an_older_replica_starts_and_works_after_a_newer_one_has_migrated() {
    let fixture = Fixture::new().await;
    fixture.tell("before", 1).await;
    let newer = "ALTER TABLE jobs ADD COLUMN novelty TEXT;
        INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        SELECT 9999, 'newer', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    fixture.store.pools.writer.execute(newer).await.unwrap();
    fixture.tell("after", 2).await;
    assert!(fixture.another_replica().await.claim(&Lane::of_sink("notes")).await.unwrap().is_some());
}

#[tokio::test]
async fn replicas_of_a_shared_database_count_each_other_until_one_falls_silent() {
    let fixture = Fixture::new().await;
    fixture.another_replica().await.heartbeat("other").await.unwrap();
    assert_eq!(fixture.store.heartbeat("this").await.unwrap(), 1 + u32::from(fixture.store.pools.is_shared));
    fixture.clock.advance(HEARTBEAT_INTERVAL * 4);
    assert_eq!(fixture.store.heartbeat("this").await.unwrap(), 1);
}

#[test]
fn a_servers_password_is_never_shown() {
    let shown = |url: &str| Database::try_from(url.to_owned()).map(|database| format!("{database} {database:?}"));
    for url in ["postgres://me:s3cret@db:5433/x", "postgresql://db/x?password=s3cret", "postgres://me:1/s3cret@db/x"] {
        assert!(!format!("{:?}", shown(url)).contains("s3cret"), "{url}");
    }
    assert!(shown("postgres://me:s3cret@db:5433/x").unwrap().starts_with("postgres://db:5433/x "));
}

#[tokio::test]
async fn a_job_is_claimed_once_however_many_workers_ask() {
    let fixture = Fixture::new().await;
    assert_eq!(fixture.accept("event").await, fixture.accept("event").await);
    let claims = futures_util::future::join_all((0..8).map(|_| fixture.claim(Lane::investigations()))).await;
    assert_eq!(claims.iter().flatten().count(), 1);
}

#[tokio::test]
async fn new_work_wakes_its_own_lane_and_no_other() {
    let fixture = Fixture::new().await;
    fixture.tell("findings", 1).await;
    let is_woken = |lane| fixture.store.changed(&lane).now_or_never().is_some();
    let lanes = [Lane::investigations(), Lane::of_sink("notes"), Lane::of_sink("siem")];
    assert_eq!(lanes.map(is_woken), [true, true, false]);
}

#[tokio::test]
async fn a_worker_that_lost_its_lease_cannot_commit() {
    let fixture = Fixture::new().await;
    let id = fixture.accept("event").await;
    let stalled = fixture.claim(Lane::investigations()).await.unwrap();
    assert_eq!(fixture.store.investigation(&id).await.unwrap().unwrap().state, "running");

    fixture.clock.advance(LEASE_TERM);
    assert_eq!(fixture.store.investigation(&id).await.unwrap().unwrap().state, "queued");
    let successor = fixture.claim(Lane::investigations()).await.unwrap();

    assert_eq!((successor.id.as_str(), successor.takeovers), (id.as_str(), 1));
    assert!(matches!(fixture.store.begin(&stalled).await, Err(Error::LeaseLost)));
    fixture.store.begin(&successor).await.unwrap().finish().await.unwrap();
}

#[tokio::test]
async fn a_renewed_lease_is_not_taken_over() {
    let fixture = Fixture::new().await;
    fixture.accept("event").await;
    let lease = fixture.claim(Lane::investigations()).await.unwrap();
    for _ in 0..3 {
        fixture.clock.advance(LEASE_TERM / 2);
        fixture.store.renew(&lease).await.unwrap();
        assert!(fixture.claim(Lane::investigations()).await.is_none());
    }
}

#[tokio::test]
async fn a_transaction_that_is_dropped_leaves_no_trace() {
    let fixture = Fixture::new().await;
    let id = fixture.accept("event").await;
    let lease = fixture.claim(Lane::investigations()).await.unwrap();
    fixture.store.begin(&lease).await.unwrap().skip_investigation("never committed").await.unwrap();

    fixture.store.renew(&lease).await.unwrap();
    assert_eq!(fixture.store.investigation(&id).await.unwrap().unwrap().reason, None);
    assert_eq!(fixture.store.audit_page(&AuditFilter::default()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_message_that_is_improved_in_flight_is_sent_again_as_an_edit() {
    let fixture = Fixture::new().await;
    fixture.tell("inconclusive", 1).await;
    let (lease, first) = fixture.next_message().await.unwrap();
    fixture.tell("findings", 2).await;
    assert!(fixture.next_message().await.is_none(), "one writer for each note");
    fixture.store.begin(&lease).await.unwrap().delivered(&first, Some("N1")).await.unwrap();

    let (lease, second) = fixture.next_message().await.unwrap();
    assert_eq!(second.payload.parse::<String>().unwrap(), "findings");
    assert_eq!(second.attempts, 1, "so the sink is searched for the first version");
    fixture.store.begin(&lease).await.unwrap().delivered(&second, Some("N1")).await.unwrap();

    fixture.tell("clean", 1).await;
    assert!(fixture.next_message().await.is_none(), "a lesser result changes nothing");
}

#[tokio::test]
async fn the_database_refuses_to_change_the_audit_log() {
    let fixture = Fixture::new().await;
    fixture.accept("event").await;
    for statement in ["UPDATE audit SET event = 'forged'", "DELETE FROM audit"] {
        let error = sqlx::query(statement).execute(&fixture.store.pools.writer).await.unwrap_err();
        assert!(error.to_string().contains("append-only"), "{error}");
    }
}

#[tokio::test]
async fn a_trigger_waits_for_a_write_by_another_process() {
    let fixture = Fixture::new().await;
    let other = fixture.another_replica().await;
    let mut transaction = other.pools.begin().await.unwrap();
    transaction.execute("INSERT INTO token_use (day, tokens) VALUES ('today', 1)").await.unwrap();
    let commit_later = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        transaction.commit().await.unwrap();
    };
    let (id, ()) = tokio::join!(fixture.accept("event"), commit_later);
    assert_eq!(other.investigation(&id).await.unwrap().unwrap().state, "queued");
}

const PRIVATE: &str = "ada@customer.example";

async fn accept_private(store: &Store, event_id: &str) -> Result<String> {
    let store = store.clone().redacting(Some(Redactor::new("key", &[], &[])));
    let new = NewInvestigation { sender: "pd", event_id, title: None, services: &[], trigger: Json::of(&PRIVATE)? };
    Ok(store.accept(new).await?.id)
}

#[tokio::test]
async fn only_a_stored_triggers_private_values_are_held() {
    let fixture = Fixture::new().await;
    let store = &fixture.store;
    store.limit_queue(1);
    let id = accept_private(store, "event").await.unwrap();
    assert_eq!(accept_private(store, "event").await.unwrap(), id);
    assert!(matches!(accept_private(store, "one too many").await, Err(Error::Full)));
    assert_eq!(store.raw_triggers.ids(), [id]);
}

#[tokio::test]
async fn a_triggers_private_values_are_held_until_its_result_is_committed() {
    let fixture = Fixture::new().await;
    let (store, id) = (&fixture.store, accept_private(&fixture.store, "event").await.unwrap());
    let trigger = async || store.trigger(&id).await.unwrap().0.parse::<String>().unwrap();
    let lease = fixture.claim(Lane::investigations()).await.unwrap();

    let mut transaction = store.begin(&lease).await.unwrap();
    let fails_at_commit = "CREATE TABLE orphans (id TEXT REFERENCES investigations DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO orphans VALUES ('none')";
    transaction.transaction.execute(fails_at_commit).await.unwrap();
    assert!(transaction.finish().await.is_err());
    assert_eq!(trigger().await, PRIVATE);

    store.begin(&lease).await.unwrap().finish().await.unwrap();
    assert!(trigger().await.starts_with("[email:"));
}

#[tokio::test]
async fn a_log_that_a_reader_kept_from_being_emptied_is_emptied_the_next_time() {
    let fixture = Fixture::on(None).await;
    let files = || {
        let bytes = ["test.db", "test.db-wal"].map(|name| std::fs::read(fixture.folder.path().join(name)).unwrap());
        String::from_utf8_lossy(&bytes.concat()).into_owned()
    };
    let mut transaction = fixture.store.pools.begin().await.unwrap();
    audit::keep(&mut transaction, &Json::of(&"a diagnosis").unwrap(), fixture.store.now()).await.unwrap();
    transaction.commit().await.unwrap();

    let mut backup = fixture.store.pools.readers.begin().await.unwrap();
    backup.execute("SELECT * FROM documents").await.unwrap();
    let cutoff = fixture.clock.now() + TimeDelta::days(1);
    assert!(matches!(fixture.store.erase_before(cutoff).await, Err(Error::LogInUse)));
    assert!(files().contains("a diagnosis"));

    backup.rollback().await.unwrap();
    assert_eq!(fixture.store.erase_before(cutoff).await.unwrap(), 0);
    assert!(!files().contains("a diagnosis"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run by .ci/faults"]
async fn a_follower_of_the_audit_log_misses_no_row_that_commits_late() {
    let fixture = Fixture::on(Some(std::env::var("RACEMARK_TEST_POSTGRES").unwrap())).await;
    let mut slow = fixture.store.pools.begin().await.unwrap();
    AuditEvent::new("slow", ().into()).append(&mut slow, "any", fixture.store.now()).await.unwrap();
    fixture.accept("quick").await;
    let commit_later = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        slow.commit().await.unwrap();
    };
    let everything = AuditFilter::default();
    let (page, ()) = tokio::join!(fixture.store.audit_page(&everything), commit_later);
    assert_eq!(Vec::from_iter(page.unwrap().iter().map(|row| row.sequence)), [1, 2]);
}

#[tokio::test]
async fn a_note_update_does_not_replace_a_later_investigations_message_of_the_same_rank() {
    let fixture = Fixture::new().await;
    fixture.accept("earlier").await;
    let earlier = fixture.claim(Lane::investigations()).await.unwrap();
    fixture.tell("proven", 1).await;

    let mut transaction = fixture.store.begin(&earlier).await.unwrap();
    let (id, topic, payload) = ("note".into(), "findings".into(), Json::of(&"possible").unwrap());
    let update =
        NewDelivery { id, sink: "notes", topic, payload, rank: 1, content_hash: "possible".into(), is_late: true };
    transaction.upsert_delivery(update).await.unwrap();
    transaction.finish().await.unwrap();
    assert_eq!(fixture.next_message().await.unwrap().1.payload.parse::<String>().unwrap(), "proven");
}

//! What the store promises when workers die, stall or overlap.

use chrono::DateTime;
use futures_util::FutureExt;
use tempfile::TempDir;

use super::outbox::Delivery;
use super::*;

struct Fixture {
    store: Store,
    clock: Clock,
    _folder: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("odd name #%").tempdir().unwrap();
        let clock = Clock::frozen_at(DateTime::UNIX_EPOCH);
        let store = Store::open(&Database::Sqlite(folder.path().join("test.db")), clock.clone()).await.unwrap();
        Self { store, clock, _folder: folder }
    }

    async fn accept(&self, event_id: &str) -> String {
        let trigger = Json::of(&()).unwrap();
        let new = NewInvestigation { sender: "pd", event_id, title: None, service: None, trigger };
        self.store.accept(new).await.unwrap().id
    }

    async fn claim(&self, lane: Lane) -> Option<Lease> {
        self.store.claim(&lane).await.unwrap()
    }

    /// Runs an investigation that leaves one message about one and the same incident.
    async fn tell(&self, text: &str, merit: i64) {
        self.accept(text).await;
        let lease = self.claim(Lane::investigations()).await.unwrap();
        let mut step = self.store.begin(&lease).await.unwrap();
        let (id, topic, payload) = ("note".into(), "findings".into(), Json::of(&text).unwrap());
        step.post(NewDelivery { id, sink: "notes", topic, payload, merit, gist: text.into() }).await.unwrap();
        step.finish().await.unwrap();
    }

    async fn next_message(&self) -> Option<(Lease, Delivery)> {
        let lease = self.claim(Lane::of_sink("notes")).await?;
        let delivery = self.store.delivery(&lease.id).await.unwrap();
        Some((lease, delivery))
    }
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
async fn a_step_that_is_dropped_leaves_no_trace() {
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
        let error = sqlx::query(statement).execute(&fixture.store.writer).await.unwrap_err();
        assert!(error.to_string().contains("append-only"), "{error}");
    }
}

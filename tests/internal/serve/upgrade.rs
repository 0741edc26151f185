//! A database that release 0.1.0 wrote opens whole, and what was waiting in it is sent. So does a backup.

use std::fs::{self, File};
use std::io;
use std::time::Duration;

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use super::app::{ACCESS_TOKEN, HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, eventually, text};
use super::causes::all_are_erased;
use super::process::racemark;
use super::senders::Webhook;
use crate::outbound::doubles::Answer;

/// The redaction key in the SQLite database.
pub const RELEASED_KEY: &str = "6ec74d35e66c4bfaabf136cc19ba2508fdc078aa4bee4470a26172cd9eb51a18";

/// When the last process that wrote them had been dead for some minutes.
const UPGRADED_AT: &str = "2026-12-30T00:00:00Z";
const WAITING: [&str; 3] = ["Q2", "Q3", "Q4"];
const AUDIT_ROWS: usize = 29;
const MODELS_ADVICE: &str = "Make the write conditional on the version that was read.";

async fn world() -> World {
    let world = World::at(UPGRADED_AT.parse().unwrap()).await;
    WAITING.iter().for_each(|id| world.open_incident(id, json!({ "trace_id": STORY.overwriter })));
    world
}

pub async fn released_on_sqlite() -> World {
    let mut world = world().await;
    world.postgres = None;
    let mut fixture = GzDecoder::new(&include_bytes!("../../fixtures/release-0.1.0/racemark.db.gz")[..]);
    io::copy(&mut fixture, &mut File::create(world.path("racemark.db")).unwrap()).unwrap();
    world
}

pub async fn released_on_postgres() -> (World, PgConnection) {
    let world = world().await;
    let mut connection = PgConnection::connect(world.postgres.as_ref().expect(".ci/faults starts it")).await.unwrap();
    let dump = include_str!("../../fixtures/release-0.1.0/postgres.sql");
    // The rest are commands for psql.
    let statements = Vec::from_iter(dump.lines().filter(|line| !line.starts_with('\\'))).join("\n");
    connection.execute(AssertSqlSafe(statements)).await.unwrap();
    (world, connection)
}

#[tokio::test]
async fn a_released_database_on_sqlite() {
    opens_whole_and_sends_what_was_waiting(released_on_sqlite().await).await;
}

#[tokio::test]
async fn released_findings_on_sqlite_come_under_their_causes() {
    findings_come_under_their_causes_and_are_erased(released_on_sqlite().await).await;
}

/// With no source, so that nothing but what was stored can be found.
pub async fn findings_come_under_their_causes_and_are_erased(world: World) {
    let config = format!("access.token = '{ACCESS_TOKEN}'\n[redaction]\n[retention]\nerase_after = '30d'");
    let app = world.start_with_only(&config).await;
    let cause = eventually(async || app.get("/v1/causes").await.1["causes"].as_array_mut().unwrap().pop()).await;
    assert_eq!([&cause["title"], &cause["state"]], ["lost update in update_inventory_count", "open"]);
    assert_eq!(cause["versions"], json!([{ "version": null, "findings": 1, "prevented": 0 }]));
    let list = app.page(&format!("/v1/causes/{}?format=csv", text(&cause["fingerprint"]))).await;
    assert!(list.contains("proven,inventory/SKU-42,") && list.contains("No value to restore"), "{list}");

    app.advance(Duration::from_hours(31 * 24)).await;
    all_are_erased(&app).await;
}

#[tokio::test]
async fn work_that_runs_again_from_a_restored_backup_is_not_posted_twice() {
    let app = World::on_sqlite().await.start("").await;
    app.advance(Duration::from_mins(1)).await;
    app.tempo.fail_when(|_| true, Answer::text(429, "slow down").header("retry-after", "30"));
    app.fire(&Webhook::triggered(INCIDENT)).await;
    app.advance(Duration::from_secs(1)).await;
    let mut world = app.stop().await;
    assert!(world.notes_on(INCIDENT).is_empty());
    let backup = fs::read(world.path("racemark.db")).unwrap();

    world.tempo.recover();
    for _ in 0..2 {
        fs::write(world.path("racemark.db"), &backup).unwrap();
        let app = world.start("").await;
        app.run_to_the_end().await;
        assert_eq!(app.audited("delivered").await.len(), 2);
        world = app.stop().await;
    }
    assert_has(&world.note(), HEADLINE);
    assert_eq!(world.siem().len(), 1);
}

pub async fn opens_whole_and_sends_what_was_waiting(world: World) -> World {
    // An empty table, so that no key is configured.
    let app = world.start("[redaction]").await;
    app.run_to_the_end().await;
    what_was_waiting_is_sent_once(&app);

    let audit = app.audit().await;
    let count = |event: &str| audit[..AUDIT_ROWS].iter().filter(|row| row["event"] == event).count();
    assert_eq!(["triggered", "model_asked", "reported", "reviewed", "delivered"].map(count), [5, 2, 3, 2, 4]);
    for row in &audit[..AUDIT_ROWS] {
        assert_eq!(row["document"].is_null(), row["document_sha256"].is_null(), "{row}");
    }
    let id = text(&audit[0]["investigation_id"]);
    the_report_and_its_review_are_whole(&app, id).await;
    the_summary_is_whole(&app).await;

    let change = json!({ "resource": "inventory/SKU-7", "time": "2026-12-25T04:30:00Z", "actor": "till", "value": 95 });
    assert_eq!(app.post("/v1/changes", change).await.1["stored"], 0, "it is known already");

    the_sweep_goes_on_from_its_watermark(app.stop().await).await
}

fn what_was_waiting_is_sent_once(app: &TestApp) {
    for incident in WAITING {
        let [note] = app.notes_on(incident).try_into().expect("exactly one note");
        assert_has(&note, HEADLINE);
        assert_has(&note, "Accepted by on-call");
    }
    assert!(app.notes_on(INCIDENT).is_empty(), "its note had been delivered");
    // One finding for each incident, and the acceptance. The rejection had been overturned.
    let mut told =
        Vec::from_iter(app.siem().iter().map(|it| format!("{} {}", text(&it["activity_name"]), text(&it["status"]))));
    told.sort();
    assert_eq!(told, ["Create In Progress", "Create In Progress", "Create In Progress", "Update In Progress"]);
}

async fn the_report_and_its_review_are_whole(app: &TestApp, id: &str) {
    let investigation = app.investigation(id).await;
    let finding = &investigation["report"]["findings"][0];
    assert_eq!([&finding["affected_resource"], &finding["recommendation"]], ["inventory/SKU-42", MODELS_ADVICE]);
    let decision = &investigation["decisions"][text(&finding["finding_id"])];
    assert_eq!([&decision["decision"], &decision["reviewer"]], ["accept", "on-call"]);

    let shown = app.page(&format!("/investigations/{id}")).await;
    for part in ["SKU-42", "wrote 97", MODELS_ADVICE, "Accepted by on-call"] {
        assert_has(&shown, part);
    }
    assert_has(&app.page("/").await, id);
    let export = racemark(&["export", id, "--config"]).arg(app.path("racemark.toml")).output().unwrap();
    assert_has(&String::from_utf8_lossy(&export.stdout), "update_inventory_count");

    // The same words give the same pseudonym, and the stored report can be told again.
    let comment = "Reported by ada@customer.example";
    let verdict = json!({ "finding_id": finding["finding_id"], "decision": "reject", "comment": comment });
    assert_eq!(app.post("/v1/reviews", verdict).await.1["comment"], decision["comment"]);
    app.run_to_the_end().await;
    assert_has(&app.notes_on("Q2").concat(), &format!("Rejected in review: {HEADLINE}"));
}

async fn the_summary_is_whole(app: &TestApp) {
    let requests: Value = app.get("/v1/reviews").await.1["reviews"].take();
    let [request] = &requests.as_array().unwrap()[..] else { panic!("one open request: {requests}") };
    let id = text(&request["investigation_id"]);
    assert_eq!(app.get(&format!("/v1/summaries/{id}")).await.1["summary"]["sessions_flagged"], 1);
    assert_has(&app.page(&format!("/summaries/{id}")).await, "Some tasks failed.");
    for list in ["/summaries", "/reviews"] {
        assert_has(&app.page(list).await, id);
    }
}

async fn the_sweep_goes_on_from_its_watermark(world: World) -> World {
    let (watermark, earlier_requests) = (1_798_587_605, world.tempo.requests().len());
    let app = world.start("[redaction]\n[sweeps.ops-agent]\nevery = '5m'").await;
    let reaches_watermark = |request: &wiremock::Request| {
        // A run looks 30 minutes behind where it starts.
        request.url.query_pairs().any(|(name, time)| name == "start" && time.parse::<i64>().unwrap() < watermark - 1500)
    };
    eventually(async || app.tempo.requests()[earlier_requests..].iter().any(reaches_watermark).then_some(())).await;
    app.stop().await
}

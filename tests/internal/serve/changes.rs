//! Changes made outside any agent.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, HEADLINE, INCIDENT, TestApp, World, assert_has, reply_to, text};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};

/// An agent reads 100, and ten minutes later writes 97. Whoever sold five is in no trace.
async fn untraced_seller(sku: &str) -> (TestApp, Value) {
    let world = World::at(at(600)).await;
    *world.tempo.vendor() = Tempo::default();
    for run in [Run::new(1, "a1", -600).reads(sku, 100), Run::new(2, "a1", 0).writes(sku, 97)] {
        world.tempo.vendor().push(&run.otlp());
    }
    let app = world.start("").await;
    let clues = json!({ "trace_ids": [Run::trace_id(2)], "to": at(60), "incident": { "notes": INCIDENT } });
    let finding = app.investigate_anomaly(clues).await["report"]["findings"][0].take();
    (app, finding)
}

fn sale(resource: &str, seconds: i64) -> Value {
    json!({ "resource": resource, "time": at(seconds), "actor": "till", "value": 95 })
}

#[tokio::test]
async fn a_stale_write_is_possible_until_the_change_is_posted_and_then_proven() {
    let (app, finding) = untraced_seller("SKU-42").await;
    assert_eq!([&finding["kind"], &finding["evidence"]], ["stale_write", "possible"]);

    let unrelated = json!([sale("inventory/SKU-7", -300), sale("inventory/SKU-42", -900)]);
    assert_eq!(
        app.post("/v1/changes", unrelated).await,
        (202, json!({ "received": 2, "stored": 2, "investigations": [] }))
    );

    let (_, reply) = app.post("/v1/changes", sale("inventory/SKU-42", -300)).await;
    app.run_to_the_end().await;
    let again = app.investigation(text(&reply["investigations"][0])).await;
    assert_eq!(
        [&again["report"]["findings"][0]["kind"], &again["report"]["findings"][0]["evidence"]],
        ["lost_update", "proven"]
    );
    for part in [HEADLINE, "till", "should be 92"] {
        assert_has(&app.note(), part);
    }
    assert_eq!(
        app.post("/v1/changes", sale("inventory/SKU-42", -300)).await.1,
        json!({ "received": 1, "stored": 0, "investigations": [] })
    );
}

#[tokio::test]
async fn a_change_to_a_private_name_is_stored_redacted_and_still_meets_its_resource() {
    let (app, _) = untraced_seller("ada@customer.example").await;
    app.post("/v1/changes", sale("inventory/ada@customer.example", -300)).await;
    app.run_to_the_end().await;
    assert_has(&app.note(), "] (proven)");
    let files = ["racemark.db", "racemark.db-wal"].map(|name| fs::read(app.path(name)).unwrap_or_default());
    assert!(!String::from_utf8_lossy(&files.concat()).contains("customer.example"));
}

#[tokio::test]
async fn a_password_in_a_change_is_not_stored() {
    let app = TestApp::start("").await;
    let change =
        json!({ "resource": "users/7", "time": at(0), "value": { "password": "tulip-oak", "plan": "gold-7" } });
    assert_eq!(app.post("/v1/changes", change).await.1["stored"], 1);
    let files = ["racemark.db", "racemark.db-wal"].map(|name| fs::read(app.path(name)).unwrap_or_default()).concat();
    let files = String::from_utf8_lossy(&files);
    assert!(
        !files.contains("tulip") && files.contains("gold-7") == std::env::var_os("RACEMARK_TEST_POSTGRES").is_none()
    );
}

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all() {
    let app = TestApp::start("").await;
    let post = async |body: String| {
        reply_to(app.request(Method::POST, "/v1/changes").bearer_auth(ACCESS_TOKEN).body(body)).await
    };
    let lines = |count| (0..count).map(|second| sale("a/1", second).to_string() + "\r\n").collect::<String>();
    for (body, cause) in [
        (lines(2) + r#"{"resource":"a/1"}"#, r#""time" is missing"#),
        (r#"{"resource":"a/1","time":"2026-03-02 10:05:00"}"#.into(), "no zone"),
        (lines(2) + r#"{"resource":"a/1","time":46083.42}"#, "from 1970"),
        (lines(5001), "at most 5000"),
        ("no".into(), "JSON"),
    ] {
        let (status, reply) = post(body).await;
        assert_eq!(status, 400);
        assert_has(text(&reply["error"]), cause);
    }
    assert_eq!(post(lines(200)).await.1["stored"], 200);
}

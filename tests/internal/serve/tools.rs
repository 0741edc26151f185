//! What the service learns of tools, keeps, and uses again.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, TestApp, World, assert_has, eventually, text};
use super::process::racemark;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};

const LAST_WEEK: i64 = -7 * 86_400;

/// Neither the tools' names nor their fields say what they do.
fn look(run: Run, key: &str, level: u32) -> Run {
    run.calls("zq_ver", json!({ "clave": key }), json!({ "nivel": level }))
}

fn put(run: Run, key: &str, level: u32) -> Run {
    run.calls("zq_fijar", json!({ "clave": key, "cifra": level }), json!({ "ok": true }))
}

/// A lost update that nothing reads back.
fn race() -> [Run; 3] {
    [
        look(Run::new(1, "a1", -60), "ART-42", 100),
        put(look(Run::new(2, "b7", -40), "ART-42", 100), "ART-42", 95),
        put(Run::new(3, "a1", -20), "ART-42", 97),
    ]
}

async fn start(more: &str) -> TestApp {
    let world = World::at(at(600)).await;
    fs::write(world.path("manifest.toml"), "").unwrap();
    *world.tempo.vendor() = Tempo::default();
    let orderly = (0..6).flat_map(|number| {
        let (key, time) = (format!("ART-1{number}"), LAST_WEEK + i64::from(number) * 20);
        let writer = look(Run::new(100 + number, &format!("w{number}"), time), &key, 200 + number);
        let reader = Run::new(200 + number, &format!("r{number}"), time + 10);
        [put(writer, &key, 150 + 3 * number), look(reader, &key, 150 + 3 * number)]
    });
    orderly.chain(race()).for_each(|run| world.tempo.vendor().push(&run.otlp()));
    world.start(more).await
}

async fn investigate(app: &TestApp, to: i64) -> Value {
    app.investigate_anomaly(json!({ "service": "ops-agent", "from": at(to - 900), "to": at(to) })).await["report"]
        .take()
}

async fn writer(app: &TestApp) -> Value {
    let tools = app.get("/v1/tools?service=ops-agent").await.1["tools"].take();
    tools.as_array().unwrap().iter().find(|tool| tool["name"] == "zq_fijar").cloned().unwrap_or_default()
}

#[tokio::test]
async fn last_weeks_read_backs_prove_todays_race_and_the_export_gives_the_same_finding() {
    let app = start("").await;
    assert!(!investigate(&app, 0).await["findings"].to_string().contains("proven"));
    assert_ne!(writer(&app).await["certainty"], "observed");

    assert_eq!(investigate(&app, LAST_WEEK + 600).await["verdict"], "clean");
    let learned = writer(&app).await;
    assert_eq!([&learned["certainty"], &learned["because"]], ["observed", "seen in 6 read-backs"]);

    let app = app.stop().await.start("").await;
    let finding = investigate(&app, 0).await["findings"][0].take();
    assert_eq!([&finding["kind"], &finding["evidence"]], ["lost_update", "proven"]);
    investigate(&app, LAST_WEEK + 600).await;
    let again = investigate(&app, 0).await["findings"][0].take();
    assert_eq!((&again, &writer(&app).await["because"]), (&finding, &learned["because"]), "nothing was counted twice");

    fs::write(app.path("learned.toml"), app.page("/v1/tools?format=toml").await).unwrap();
    fs::write(app.path("race.jsonl"), race().map(|run| run.otlp().to_string()).join("\n")).unwrap();
    let mut analyze =
        racemark(&["analyze", "--no-redact", "--format", "json", "--manifest", "learned.toml", "race.jsonl"]);
    let report: Value = serde_json::from_slice(&analyze.current_dir(app.path("")).output().unwrap().stdout).unwrap();
    for field in ["fingerprint", "evidence", "affected_resource", "summary", "assumptions"] {
        assert_eq!(report["findings"][0][field], finding[field], "{field}");
    }

    // With all the calls in one window, nothing has to be remembered.
    let fresh = start("").await;
    let both =
        json!({ "trace_ids": Vec::from_iter((1..4).chain(100..106).chain(200..206).map(Run::trace_id)), "to": at(0) });
    let found = fresh.investigate_anomaly(both).await["report"]["findings"][0].take();
    assert_eq!(found["fingerprint"], finding["fingerprint"]);
}

#[tokio::test]
async fn the_manifest_outranks_what_was_learned() {
    let app = start("").await;
    investigate(&app, LAST_WEEK + 600).await;
    let entry = text(&writer(&app).await["entry"]).to_owned();
    assert_has(&app.page("/tools").await, "Seen in 6 read-backs");

    fs::write(app.path("manifest.toml"), entry + "blind = true\n").unwrap();
    let app = app.stop().await.start("").await;
    assert!(!investigate(&app, 0).await["findings"].to_string().contains("lost_update"));
    assert_eq!(writer(&app).await["certainty"], "declared");
}

#[tokio::test]
async fn one_service_neither_sees_nor_uses_anothers_and_retention_erases_it() {
    let tokens = "[retention]\nerase_after = '30d'
                  [access.tokens]
                  ops = { token = 'ops-s3cret', scopes = ['read'], services = ['ops-agent'] }
                  billing = { token = 'billing-s3cret', scopes = ['read'], services = ['billing'] }";
    let app = start(tokens).await;
    investigate(&app, LAST_WEEK + 600).await;
    for path in ["/tools", "/v1/tools", "/v1/tools?service=ops-agent", "/v1/tools?format=toml"] {
        for (token, is_shown) in [(ACCESS_TOKEN, true), ("ops-s3cret", true), ("billing-s3cret", false)] {
            let reply = app.request(reqwest::Method::GET, path).bearer_auth(token).send().await.unwrap();
            assert_eq!(reply.text().await.unwrap().contains("zq_fijar"), is_shown, "{token} {path}");
        }
    }

    *app.tempo.vendor() = Tempo::default();
    race().into_iter().for_each(|run| app.tempo.vendor().push(&run.with("service.name", "billing").otlp()));
    let others = app.investigate_anomaly(json!({ "service": "billing", "from": at(-900), "to": at(0) })).await;
    assert_eq!(others["report"]["summary"]["total_tool_calls_reviewed"], 4);
    assert!(!others["report"]["findings"].to_string().contains("proven"));

    app.advance(Duration::from_hours(31 * 24)).await;
    eventually(async || (app.get("/v1/tools").await.1["tools"] == json!([])).then_some(())).await;
}

#[tokio::test]
async fn a_private_value_in_a_tools_name_is_not_kept() {
    let app = start("").await;
    let run = Run::new(9, "c3", -10).calls("get_mail_of ada@customer.example", json!({ "id": "M-1" }), json!({}));
    app.tempo.vendor().push(&run.otlp());
    investigate(&app, 0).await;
    let listed = app.page("/v1/tools").await;
    assert!(listed.contains("get_mail_of [email:") && !listed.contains("ada@customer"), "{listed}");
}

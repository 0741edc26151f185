//! `investigate`, `export` and `retry`, through the real binary.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::billing::{self, open_incident};
use crate::outbound::doubles::Answer;
use crate::outbound::doubles::recorded::SERVICE;
use crate::serve::app::{
    HEADLINE, INCIDENT, STORY, TestApp, UNLINKED_HEADLINE, World, assert_has, count, delivery, text,
};
use crate::serve::process::racemark;
use crate::serve::senders::RAISED_AT;

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn succeeded(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn was_refused(self, cause: &str) {
        assert_eq!(self.code, 2, "{}{}", self.stdout, self.stderr);
        assert_has(&self.stderr, cause);
    }
}

/// On another thread, so that a service that runs in the test goes on meanwhile.
async fn run(world: &World, args: &[&str]) -> Outcome {
    let mut command = racemark(args);
    command.args(["--config", "racemark.toml"]).current_dir(world.path(""));
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), stdout, stderr }
}

async fn configured() -> World {
    let world = World::new().await;
    world.write_config(&world.usual_config());
    world
}

#[tokio::test]
async fn investigate_prints_the_note_and_posts_and_stores_nothing() {
    let world = configured().await;
    for (subject, headline) in [
        (["--incident", INCIDENT], HEADLINE),
        (["--trace-id", STORY.overwriter], HEADLINE),
        (["--resource", "SKU-42"], HEADLINE),
        (["--service", SERVICE], UNLINKED_HEADLINE),
    ] {
        let args = [&["investigate", "--to", RAISED_AT][..], &subject].concat();
        assert_has(&run(&world, &args).await.succeeded(), headline);
    }
    assert_eq!((count(&world.pagerduty, "POST", ""), world.siem().len()), (0, 0));
    assert!(!world.path("racemark.db").exists());
}

#[tokio::test]
async fn investigate_prints_json_whether_or_not_there_is_a_report_and_refuses_a_week() {
    let world = configured().await;
    let json_on = async |record| -> Value {
        let args = ["investigate", "--to", RAISED_AT, "--format", "json", "--resource", record];
        serde_json::from_str(&run(&world, &args).await.succeeded()).unwrap()
    };
    assert_eq!(json_on("inventory/SKU-42").await["findings"][0]["relevance"], "linked");
    assert_has(text(&json_on("SKU-404").await["skipped"]), "SKU-404");
    run(&world, &["investigate", "--service", SERVICE, "--from", "7d"]).await.was_refused("24 hours");
}

#[tokio::test]
async fn investigate_looks_at_an_incidents_own_time() {
    let world = billing::world().await;
    world.write_config(&world.usual_config());
    open_incident(&world, INCIDENT, "Balances are off", json!({ "service": SERVICE }));
    let note = run(&world, &["investigate", "--incident", INCIDENT]).await.succeeded();
    assert_has(&note, "An example, on customers/[email:");
}

#[tokio::test]
async fn investigate_posts_when_told_and_only_once() {
    let world = configured().await;
    for _ in 0..2 {
        let outcome = run(&world, &["investigate", "--incident", INCIDENT, "--post"]).await;
        assert_has(&outcome.stderr, "notes (findings): delivered");
        assert_has(&outcome.succeeded(), HEADLINE);
    }
    assert_has(&world.note(), HEADLINE);
    assert_eq!(world.siem().len(), 1);
}

#[tokio::test]
async fn investigate_says_what_it_could_not_see_or_post() {
    let world = configured().await;
    world.pagerduty.fail_when(|request| request.method == "POST", Answer::text(403, "read only"));
    run(&world, &["investigate", "--incident", INCIDENT, "--post"]).await.was_refused("racemark retry");

    assert_has(&run(&world, &["investigate", "--service", "printer", "--to", RAISED_AT]).await.succeeded(), "skipped");

    world.tempo.fail_when(|_| true, Answer::text(503, "down"));
    let note = run(&world, &["investigate", "--trace-id", STORY.overwriter]).await.succeeded();
    assert_has(&note, "Tempo answered 503");
    assert_eq!(count(&world.tempo, "GET", STORY.overwriter), 2, "somebody is waiting, so there is one look");
}

#[tokio::test]
async fn investigate_refuses_what_makes_no_sense() {
    let world = configured().await;
    for (args, cause) in [
        (&[][..], "--incident"),
        (&["--service", SERVICE, "--from", "teatime"], "expected a time"),
        (&["--service", SERVICE, "--from", "1h", "--to", "2h"], "from"),
        (&["--incident", "siem=Q1"], "\"notes\""),
    ] {
        run(&world, &[&["investigate"], args].concat()).await.was_refused(cause);
    }
    assert!(world.tempo.requests().is_empty());
}

/// What makes each finding the one that it is.
fn identities(report: &Value) -> Vec<Value> {
    let fields = ["finding_id", "kind", "severity", "evidence", "affected_resource", "summary", "tool_calls_involved"];
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| fields.map(|field| finding[field].clone()).into_iter().collect()).collect()
}

#[tokio::test]
async fn analyze_finds_in_an_export_what_the_investigation_found() {
    let private = billing::world().await.start("").await;
    let of_customers = private.investigate(&open_incident(&private, INCIDENT, "Balances are off", json!({}))).await;
    let recorded = TestApp::start("").await;
    let of_stock = recorded.investigate_incident().await;

    for (app, investigation, findings) in [(private, of_customers, 2), (recorded, of_stock, 1)] {
        let export = run(&app, &["export", text(&investigation["id"])]).await.succeeded();
        fs::write(app.path("evidence.jsonl"), export).unwrap();
        let report = run(&app, &["analyze", "evidence.jsonl", "--format", "json"]).await.succeeded();
        let found = identities(&serde_json::from_str(&report).unwrap());
        assert_eq!((found.len(), &found), (findings, &identities(&investigation["report"])));
    }
}

#[tokio::test]
async fn export_says_why_there_is_nothing() {
    let app = TestApp::start("").await;
    let skipped = app.investigate_anomaly(json!({ "service": "printer" })).await;
    run(&app, &["export", text(&skipped["id"])]).await.was_refused("it is skipped");
    run(&app, &["export", &uuid::Uuid::nil().to_string()]).await.was_refused("no investigation has the id");
}

#[tokio::test]
async fn retry_has_a_running_service_send_what_had_failed() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::text(403, "read only"));
    let investigation = app.investigate_incident().await;
    let (id, failed) = (text(&investigation["id"]), delivery(&investigation, "notes"));
    assert_eq!(failed["state"], "failed");
    app.pagerduty.recover();

    run(&app, &["retry", "nothing-like-it"]).await.was_refused("nothing with the id");
    assert_has(&run(&app, &["retry", id]).await.succeeded(), text(&failed["id"]));
    // The command's clock is the system's.
    app.advance(Duration::ZERO).await;
    app.run_to_the_end().await;
    assert_has(&app.note(), HEADLINE);
    assert_eq!((app.audited("requeued").await.len(), app.siem().len()), (1, 1));
    assert_eq!(run(&app, &["retry"]).await.succeeded(), "");
}

//! Causes in the service: their records, owner and state, and their return.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::app::{INCIDENT, TestApp, World, assert_has, eventually, reply_to, text};
use super::doubles::Inbox;
use super::doubles::receiver::Receiver;
use super::doubles::slack::Slack;
use crate::outbound::doubles::Double;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::scene::{Run, at};

/// Two sessions read 100, and 95 is written. The other's write, which is not in these runs, is left to `late_write`.
fn race(number: u32, seconds: i64, version: &str, late_write: impl FnOnce(Run, &str) -> Run) -> [Run; 3] {
    let (sku, [a, b]) = (format!("SKU-{number}"), ["a", "b"].map(|session| format!("{session}{number}")));
    let runs = [
        Run::new(3 * number, &a, seconds - 30).reads(&sku, 100),
        Run::new(3 * number + 1, &b, seconds - 20).reads(&sku, 100).writes(&sku, 95),
        late_write(Run::new(3 * number + 2, &a, seconds - 1), &sku),
    ];
    runs.map(|run| run.with("service.version", version))
}

pub(crate) fn lose_update(world: &World, number: u32, seconds: i64, version: &str) {
    let runs = race(number, seconds, version, |run, sku| run.writes(sku, 97));
    runs.iter().for_each(|run| world.tempo.vendor().push(&run.otlp()));
}

pub(crate) fn prevent(world: &World, number: u32, seconds: i64, version: &str) {
    let refused = |run: Run, sku: &str| {
        let late = run.calls(
            "update_inventory_count",
            json!({ "sku": sku, "count": 97 }),
            json!("Error: 409 version conflict"),
        );
        late.reads(sku, 95).writes(sku, 92)
    };
    race(number, seconds, version, refused).iter().for_each(|run| world.tempo.vendor().push(&run.otlp()));
}

async fn start(more: &str) -> TestApp {
    let world = World::at(at(600)).await;
    *world.tempo.vendor() = Tempo::default();
    (1..=2).for_each(|number| lose_update(&world, number, 0, "1.9.0"));
    world.start(more).await
}

/// Reads from an hour before the first harm until two minutes ago.
async fn investigate(app: &TestApp) -> Value {
    let to = app.now() - Duration::from_mins(2);
    app.investigate_anomaly(json!({ "service": "ops-agent", "from": at(-3600), "to": to, "id": uuid::Uuid::new_v4() }))
        .await
}

async fn cause(app: &TestApp) -> Value {
    let causes = app.get("/v1/causes").await.1["causes"].take();
    let [cause] = &causes.as_array().unwrap()[..] else { panic!("one cause: {causes}") };
    app.get(&format!("/v1/causes/{}", text(&cause["fingerprint"]))).await.1
}

async fn change(app: &TestApp, update: Value) -> Value {
    let (status, reply) = app.post(&format!("/v1/causes/{}", text(&cause(app).await["fingerprint"])), update).await;
    assert_eq!(status, 200, "{reply}");
    app.run_to_the_end().await;
    reply
}

#[tokio::test]
async fn a_resolved_cause_ignores_old_harm_and_regresses_once_on_new() {
    let (slack, receiver) = (Double::start(Slack::default()).await, Double::start(Receiver::default()).await);
    let app = start(&format!("[sinks.chat]\n{}[sinks.hook]\n{}", slack.settings(), receiver.settings())).await;
    let told = || {
        let count =
            |messages: Vec<String>| messages.iter().filter(|it| it.contains("Regressed: lost update in")).count();
        [count(slack.vendor().messages()), count(receiver.vendor().messages())]
    };
    investigate(&app).await;
    let resolved = change(&app, json!({ "owner": "stock team", "state": "resolved", "reviewer": "dana" })).await;
    assert_eq!([&resolved["state"], &resolved["owner"], &resolved["resolved_by"]], ["resolved", "stock team", "dana"]);

    // Its spans arrive late.
    app.advance(Duration::from_mins(10)).await;
    lose_update(&app, 3, 500, "1.9.0");
    investigate(&app).await;
    let still = cause(&app).await;
    assert_eq!((&still["state"], &still["records"], told()), (&json!("resolved"), &json!(3), [0, 0]));

    app.advance(Duration::from_mins(10)).await;
    lose_update(&app, 4, 1500, "1.10.0");
    let clues = json!({ "service": "ops-agent", "from": at(1300), "to": at(1600), "incident": { "notes": INCIDENT } });
    app.investigate_anomaly(clues).await;
    assert_eq!((&cause(&app).await["state"], told()), (&json!("regressed"), [1, 1]));
    assert_has(&app.note(), "It was resolved by dana at 2026-03-02 10:10 UTC, and did harm again in version 1.10.0");
    assert_has(&receiver.vendor().messages().concat(), "cause.regressed");

    app.advance(Duration::from_mins(10)).await;
    lose_update(&app, 5, 2100, "1.10.0");
    investigate(&app).await;
    assert_eq!(told(), [1, 1]);
    for event in ["assigned", "resolved", "regressed"] {
        assert_eq!(app.audited(event).await.len(), 1, "{event}");
    }
}

#[tokio::test]
async fn a_fix_in_a_version_is_seen_to_work_and_only_that_version_or_a_later_one_undoes_it() {
    for (old, fixed, later) in [("1.9.0", "1.10.0", "1.10.1"), ("9f3c2ab", "1b77e01", "04d1c9e")] {
        let app = start("").await;
        *app.tempo.vendor() = Tempo::default();
        lose_update(&app, 1, 0, old);
        investigate(&app).await;
        change(&app, json!({ "state": "resolved", "version": fixed })).await;

        app.advance(Duration::from_mins(20)).await;
        lose_update(&app, 2, 700, old);
        (3..=4).for_each(|number| prevent(&app, number, 1500, fixed));
        for _ in 0..2 {
            app.investigate_anomaly(json!({ "service": "ops-agent", "from": at(1400), "to": at(1600) })).await;
        }
        investigate(&app).await;
        let cause = cause(&app).await;
        let versions = cause["versions"].as_array().unwrap();
        assert!(versions.contains(&json!({ "version": old, "findings": 2, "prevented": 0 })), "{cause}");
        assert!(versions.contains(&json!({ "version": fixed, "findings": 0, "prevented": 2 })), "{cause}");
        assert_eq!(cause["state"], "resolved");

        app.advance(Duration::from_mins(10)).await;
        lose_update(&app, 5, 2100, later);
        investigate(&app).await;
        assert_eq!(app.get("/v1/causes?state=regressed").await.1["causes"][0]["regression"]["version"], later);
    }
}

#[tokio::test]
async fn a_repaired_record_loses_its_figure_in_the_list_and_in_every_note() {
    let app = start("").await;
    app.open_incident("Q2", json!({}));
    let about_it = |incident| json!({ "resources": ["SKU-1"], "service": "ops-agent", "to": at(60), "incident": { "notes": incident } });
    app.investigate_anomaly(about_it(INCIDENT)).await;
    let path = format!("/v1/causes/{}", text(&cause(&app).await["fingerprint"]));
    assert_has(&app.note(), "should be 92");
    assert_has(&app.note(), &format!("Every damaged record: https://racemark.example.com{}", &path[3..]));
    assert_eq!(app.page(&format!("{path}?format=csv")).await.matches(",1.9.0,97,-5,92,").count(), 2);
    assert_has(&app.page(&format!("{path}?format=markdown")).await, "| inventory/SKU-1 | 97 | -5 | 92 |");

    for _ in 0..2 {
        assert_eq!(change(&app, json!({ "repaired": ["inventory/SKU-1"], "reviewer": "lee" })).await["repaired"], 1);
    }
    app.investigate_anomaly(about_it("Q2")).await;
    for note in [app.note(), app.notes_on("Q2").concat()] {
        assert!(note.contains("Marked as repaired by lee") && !note.contains("should be"), "{note}");
    }
    assert_eq!(app.page(&format!("{path}?format=csv")).await.matches(",97,-5,92,").count(), 1);
    let [logged] = &app.audited("repaired").await[..] else { panic!("one row") };
    assert_eq!((&logged["document"], &logged["detail"]["by"]), (&json!(["inventory/SKU-1"]), &json!("lee")));

    change(&app, json!({ "unrepaired": ["inventory/SKU-1"] })).await;
    assert_has(&app.notes_on("Q2").concat(), "should be 92");
}

#[tokio::test]
async fn two_losses_on_one_record_in_separate_windows_get_no_figure_until_one_window_has_both() {
    let app = start("").await;
    *app.tempo.vendor() = Tempo::default();
    lose_update(&app, 1, -2000, "1.9.0");
    let again = [
        Run::new(50, "c", -30).reads("SKU-1", 97),
        Run::new(51, "d", -20).reads("SKU-1", 97).writes("SKU-1", 87),
        Run::new(52, "c", -10).writes("SKU-1", 96),
    ];
    again.iter().for_each(|run| app.tempo.vendor().push(&run.otlp()));
    for to in [-1900, 0] {
        app.investigate_anomaly(json!({ "service": "ops-agent", "from": at(to - 300), "to": at(to) })).await;
    }
    let record = cause(&app).await["damaged_records"][0].take();
    assert_eq!((&record["findings"], &record["expected"]), (&json!(2), &Value::Null), "{record}");
    investigate(&app).await;
    assert_eq!(cause(&app).await["damaged_records"][0]["expected"], "81");
}

#[tokio::test]
async fn a_rejected_finding_leaves_its_cause() {
    let app = start("").await;
    let findings = investigate(&app).await["report"]["findings"].take();
    for (finding, decision, records) in [(0, "reject", json!(1)), (1, "reject", Value::Null), (0, "accept", json!(1))] {
        let verdict = json!({ "finding_id": findings[finding]["finding_id"], "decision": decision });
        assert_eq!(app.post("/v1/reviews", verdict).await.0, 201);
        assert_eq!(app.get("/v1/causes").await.1["causes"][0]["records"], records);
    }
}

#[tokio::test]
async fn causes_are_searched_kept_to_their_services_and_erased() {
    let more = "[retention]\nerase_after = '30d'
                [access.tokens]
                ops = { token = 'ops-s3cret', scopes = ['review'], services = ['ops-agent'] }
                billing = { token = 'billing-s3cret', scopes = ['review'], services = ['billing'] }";
    let app = start(more).await;
    prevent(&app, 3, 0, "1.9.0");
    investigate(&app).await;
    for (query, found) in
        [("q=sku-2", 1), ("q=Lost+update", 1), ("q=SKU_2", 0), ("service=ops-agent", 1), ("owner=x", 0)]
    {
        assert_eq!(
            app.get(&format!("/v1/causes?{query}")).await.1["causes"].as_array().unwrap().len(),
            found,
            "{query}"
        );
    }
    let path = format!("/v1/causes/{}", text(&cause(&app).await["fingerprint"]));
    let first = app.get(&format!("{path}?limit=1")).await.1;
    let second = app.get(&format!("{path}?limit=1&offset={}", first["next"])).await.1;
    assert!(
        second["next"].is_null() && first["damaged_records"][0]["resource"] != second["damaged_records"][0]["resource"]
    );

    for (token, status, listed) in [("ops-s3cret", 200, 1), ("billing-s3cret", 404, 0)] {
        let request = |method, path: &str| app.request(method, path).bearer_auth(token);
        assert_eq!(reply_to(request(Method::GET, "/v1/causes")).await.1["causes"].as_array().unwrap().len(), listed);
        assert_eq!(request(Method::GET, &format!("{path}?format=csv")).send().await.unwrap().status(), status);
        assert_eq!(reply_to(request(Method::POST, &path).json(&json!({ "owner": "me" }))).await.0, status);
    }
    for (update, cause) in [
        (json!({}), "nothing to change"),
        (json!({ "state": "regressed" }), "only new harm"),
        (json!({ "version": "2" }), "goes with"),
        (json!({ "owner": "you", "repaired": ["inventory/SKU-9\0"] }), "no record inventory/SKU-9"),
    ] {
        let (status, reply) = app.post(&path, update).await;
        assert_eq!((status, &app.get(&path).await.1["owner"]), (400, &json!("me")));
        assert_has(text(&reply["error"]), cause);
    }

    app.advance(Duration::from_hours(31 * 24)).await;
    all_are_erased(&app).await;
}

pub async fn all_are_erased(app: &TestApp) {
    for table in ["causes", "cause_services", "harms", "prevented"] {
        eventually(async || {
            // Retention may have been at work when the clock moved, and is woken again.
            app.advance_without_waiting(Duration::ZERO);
            (app.rows_in(table).await == 0).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_causes_example_leaves_the_figure_to_the_repair_list() {
    let app = start("").await;
    assert_has(text(&investigate(&app).await["report"]["findings"][0]["summary"]), "should be 92");
    let page = app.page(&format!("/causes/{}", text(&cause(&app).await["fingerprint"]))).await;
    assert!(page.contains("never saw that") && !page.contains("count should be"), "{page}");
}

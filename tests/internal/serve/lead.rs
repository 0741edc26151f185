//! Which finding leads the note, and when the note goes out.

use chrono::{DateTime, TimeDelta};
use reqwest::Method;
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, HEADLINE, INCIDENT, TestApp, World, assert_has, eventually, text};
use super::doubles::slack::Slack;
use super::senders::{Webhook, anomaly};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double, parameter};
use crate::outbound::scene::{Run, at, shop};

const HOUR: i64 = 3600;

/// The traces are `3n + 1` to `3n + 3`.
fn race(number: u32, sku: &str, seconds: i64) -> [Run; 3] {
    let run = |nth: u32, who: &str| {
        Run::new(3 * number + nth, &format!("{who}{number}"), seconds + i64::from(nth))
            .with("service.version", "1.42.0")
    };
    [run(1, "ann").reads(sku, 100), run(2, "bob").reads(sku, 100).writes(sku, 95), run(3, "ann").writes(sku, 97)]
}

/// SKU-42 was harmed three hours ago, SKU-51 and SKU-52 lately, and SKU-77 never.
async fn start(now: i64) -> TestApp {
    let world = World::at(at(now)).await;
    *world.tempo.vendor() = Tempo::default();
    let healthy = Run::new(99, "carol", -2 * HOUR).reads("SKU-77", 9).writes("SKU-77", 8);
    let races = [race(0, "SKU-42", -3 * HOUR), race(1, "SKU-51", -600), race(2, "SKU-52", -300)];
    races.into_iter().flatten().chain([healthy]).for_each(|run| world.tempo.vendor().push(&run.otlp()));
    world.open_incident(INCIDENT, json!({}));
    world.start("").await
}

fn incident(app: &TestApp, clues: Value) -> Webhook {
    let mut data = json!({"service": "ops-agent", "to": at(0), "incident": {"notes": INCIDENT}});
    data.as_object_mut().unwrap().extend(clues.as_object().unwrap().clone());
    Webhook::standard("incident", app.now(), anomaly(data))
}

fn headline(note: &str) -> &str {
    note.lines().next().unwrap().split_once("] ").unwrap().1
}

async fn is_listed(app: &TestApp, filter: &str) -> bool {
    app.get(&format!("/v1/investigations?{filter}")).await.1["investigations"][0].is_object()
}

#[tokio::test]
async fn a_record_that_was_harmed_hours_ago_leads_however_the_incident_names_it() {
    for clues in [
        json!({"title": "Customer says SKU-42 was oversold"}),
        json!({"labels": {"sku": "SKU-42"}}),
        json!({"description": "Stock is off (SKU-42)."}),
        json!({"resources": ["inventory/SKU-42"], "service": null}),
    ] {
        let app = start(600).await;
        app.investigate(&incident(&app, clues)).await;
        let note = app.note();
        assert_eq!(headline(&note), HEADLINE, "{note}");
        assert_has(
            &note,
            "found on 2 more records: inventory/SKU-51, inventory/SKU-52. First seen 2 Mar 07:00 UTC, in version 1.42.0.",
        );
    }
}

#[tokio::test]
async fn the_titles_record_leads_one_that_is_only_mentioned_or_that_a_named_session_harmed() {
    for others in [json!({"description": "Like SKU-42 and SKU-51."}), json!({"session_ids": ["ann0", "ann1"]})] {
        for sku in ["SKU-51", "SKU-52"] {
            let (app, mut clues) = (start(600).await, others.clone());
            clues["title"] = json!(format!("{sku} was oversold"));
            app.investigate(&incident(&app, clues)).await;
            assert_eq!(headline(&app.note()), HEADLINE.replace("SKU-42", sku));
        }
    }
}

#[tokio::test]
async fn a_healthy_record_is_said_to_be_so_first_and_the_list_agrees() {
    let app = start(600).await;
    let investigation = app.investigate(&incident(&app, json!({"title": "Is SKU-77 off? It runs on db-3"}))).await;
    let note = app.note();
    assert_eq!(headline(&note), "No race found on SKU-77", "{note}");
    assert_has(&note, "- HIGH: lost update in update_inventory_count, on 2 records (proven)");
    assert!(!note.contains("db-3"), "{note}");

    assert_eq!([&investigation["verdict"], &investigation["severity"]], [&json!("clean"), &Value::Null]);
    assert!(is_listed(&app, "verdict=clean").await && !is_listed(&app, "severity=HIGH").await);
}

#[tokio::test]
async fn an_incident_that_points_at_no_finding_blames_no_record() {
    let app = start(600).await;
    let investigation = app.investigate(&incident(&app, json!({"title": "Node db-3 disk 95% full"}))).await;
    let note = app.note();
    assert_eq!(
        headline(&note),
        "HIGH: lost update in update_inventory_count, on 2 records (proven), not linked to this incident"
    );
    assert_has(&note, "Nothing in the incident points at this fault");
    assert_eq!(investigation["report"]["findings"][0]["relevance"], "background");
}

#[tokio::test]
async fn a_record_that_no_call_touched_is_mentioned_only_if_it_was_named_as_one() {
    let app = start(600).await;
    app.investigate(&incident(&app, json!({"resources": ["SKU-404"]}))).await;
    assert_has(&app.note(), "No tool call on SKU-404 was found since 2026-03-01 10:00 UTC.");
}

#[tokio::test]
async fn a_fault_that_keeps_happening_is_counted_and_dated_by_its_harms() {
    let app = start(2 * HOUR).await;
    for from in [-400, -1800] {
        app.investigate_anomaly(json!({"service": "ops-agent", "from": at(from), "to": at(0)})).await;
    }
    let page = app.request(Method::GET, "/").bearer_auth(ACCESS_TOKEN).send().await.unwrap().text().await.unwrap();
    assert_has(&page, "2 records of");
    assert_has(&page, "last harm 2026-03-02 09:55");
}

#[tokio::test]
async fn an_old_race_does_not_end_the_wait_for_a_fresh_one() {
    let app = start(0).await;
    race(3, "SKU-53", -10).iter().for_each(|run| app.tempo.vendor().push(&run.otlp()));
    app.tempo.vendor().searchable_until = Some(at(-30));
    app.fire(&incident(&app, json!({}))).await;
    app.idle().await;
    app.tempo.vendor().searchable_until = None;
    app.run_to_the_end().await;
    assert_has(&app.note(), "on 3 records (proven)");
}

#[tokio::test]
async fn a_linked_proof_is_told_before_the_last_seconds_can_be_searched_and_then_edited() {
    let app = start(0).await;
    race(3, "SKU-53", -10).iter().for_each(|run| app.tempo.vendor().push(&run.otlp()));
    app.tempo.vendor().searchable_until = Some(at(-30));
    app.fire(&incident(&app, json!({"title": "SKU-42 was oversold"}))).await;
    app.idle().await;
    assert_eq!(headline(&app.note()), HEADLINE);
    assert_has(&app.note(), "Tempo could not yet show what happened after 09:59:30 UTC.");

    app.tempo.vendor().searchable_until = None;
    app.run_to_the_end().await;
    let note = app.note();
    assert!(note.contains("found on 3 more records") && !note.contains("could not yet show"), "{note}");
    assert_eq!(app.now(), at(30));
}

fn reads_the_window(request: &wiremock::Request) -> bool {
    parameter(request, "q").is_some_and(|query| query.contains("service.name ="))
}

/// A first note, written while the rest of the window cannot be read.
async fn after_the_first_note(answer: Answer) -> (TestApp, String) {
    let app = start(600).await;
    app.tempo.fail_when(reads_the_window, answer);
    let id = app.fire(&incident(&app, json!({"trace_ids": [Run::trace_id(3)]}))).await;
    let note = eventually(async || app.notes_on(INCIDENT).pop()).await;
    assert_eq!(headline(&note), HEADLINE);
    assert_has(&note, "Checked 4 tool calls in 3 traces (Tempo, 07:00 UTC). The rest of the window had not been read");
    (app, id)
}

#[tokio::test]
async fn a_linked_proof_is_told_at_once_and_the_note_is_edited_with_the_rest() {
    let (app, id) = after_the_first_note(Answer::text(503, "busy")).await;
    app.tempo.recover();
    app.run_to_the_end().await;
    let note = app.note();
    assert_has(&note, "found on 2 more records");
    assert!(note.contains("(Tempo, 09:30 to 10:00 UTC)") && !note.contains("had not been read"), "{note}");
    assert_eq!((text(&app.investigation(&id).await["state"]), app.siem().len()), ("done", 3));
}

#[tokio::test]
async fn a_decision_on_the_first_note_reaches_the_siem() {
    let (app, id) = after_the_first_note(Answer::text(503, "busy")).await;
    let finding = app.investigation(&id).await["report"]["findings"][0]["finding_id"].take();
    assert_eq!(app.post("/v1/reviews", json!({"finding_id": finding, "decision": "reject"})).await.0, 201);
    app.tempo.recover();
    app.run_to_the_end().await;
    assert_has(&app.note(), "Rejected in review");
    assert_eq!(app.siem().iter().filter(|event| event["status"] == "Suppressed").count(), 1);
}

#[tokio::test]
async fn a_first_note_that_may_have_reached_a_chat_is_not_sent_again_with_the_rest() {
    let chat = Double::start(Slack::default()).await;
    chat.fail_next(Answer::text(502, "bad gateway"));
    let app = start(600).await.stop().await.start(&format!("[sinks.chat]\n{}", chat.settings())).await;
    app.tempo.fail_when(reads_the_window, Answer::text(503, "busy"));
    app.fire(&incident(&app, json!({"trace_ids": [Run::trace_id(3)]}))).await;
    app.idle().await;
    app.tempo.recover();
    app.run_to_the_end().await;
    assert_eq!(chat.requests().len(), 1);
}

#[tokio::test]
async fn a_source_that_fails_after_the_first_note_does_not_take_its_proof_back() {
    let (app, id) = after_the_first_note(Answer::text(503, "busy")).await;
    app.idle().await;
    app.tempo.fail_when(|_| true, Answer::text(401, "no"));
    // Nothing is left in the cache by then.
    app.advance(std::time::Duration::from_mins(10)).await;
    app.run_to_the_end().await;
    assert_eq!((headline(&app.note()), text(&app.investigation(&id).await["state"])), (HEADLINE, "done"));
}

#[tokio::test]
#[ignore = "needs the shop's recordings: run by .ci/run"]
async fn the_shops_incidents_are_led_by_their_own_records() {
    let now = DateTime::from_timestamp(1_798_276_000, 0).unwrap();
    let world = World::at(now + TimeDelta::minutes(5)).await;
    *world.tempo.vendor() = Tempo::default();
    for name in ["1.42-earlier", "1.42-now"] {
        world.tempo.vendor().push(&serde_json::from_str(&shop(name)).unwrap());
    }
    let config = world.usual_config().replace("manifest = 'manifest.toml'", "");
    let app = world.start_with_only(&config).await;
    let note_on = async |id: &str, title: &str| {
        app.open_incident(id, json!({}));
        app.investigate_anomaly(
            json!({"service": "support-agent", "title": title, "from": now - TimeDelta::minutes(30), "to": now, "incident": {"notes": id}}),
        )
        .await;
        let note = app.notes_on(id).concat();
        println!("{title}\n\n{note}\n");
        headline(&note).to_owned()
    };
    assert_has(&note_on("Q1", "Customer says order ORD-2911 was refunded twice").await, "ORD-2911");
    assert_has(&note_on("Q2", "Customer says order ORD-3912 was refunded twice").await, "ORD-3912");
    assert_eq!(note_on("Q3", "Customer asks about order ORD-3002").await, "No race found on ORD-3002");
    let disk = note_on("Q4", "Node disk 95% full").await;
    assert!(disk.ends_with("not linked to this incident") && !disk.contains('/'), "{disk}");
}

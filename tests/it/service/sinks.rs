//! Sinks that are slow, down, throttling or refusing.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, count, delivery, eventually, text};
use super::senders::Webhook;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, TOKEN};

fn is_about_notes(request: &wiremock::Request) -> bool {
    request.url.path().ends_with("/notes")
}

#[tokio::test]
async fn a_sink_that_times_out_after_accepting_gets_no_second_note() {
    let world = World::new().await;
    let sinks = format!("timeout = '2s'{}timeout = '2s'", world.graphs_sink());
    let app = world.start(&sinks).await;
    app.pagerduty.vendor().accept_next_but_answer = Some(Answer::hang());
    app.grafana.vendor().accept_next_but_answer = Some(Answer::hang());
    let investigation = app.investigate_incident().await;

    assert_has(&app.note(), HEADLINE);
    assert_eq!(app.grafana.vendor().annotations.len(), 1);
    for sink in ["notes", "graphs"] {
        assert_eq!(delivery(&investigation, sink)["state"], "delivered");
    }
    assert_has(text(&app.audited("delivery_deferred").await[0]["detail"]["reason"]), "did not answer within 2s");
}

#[tokio::test]
async fn a_page_whose_reply_was_lost_is_sent_again_under_the_same_key() {
    let world = World::new().await;
    let sinks = format!("on = []{}on = ['findings']", world.pager_sink());
    let app = world.start(&sinks).await;
    app.pagerduty.vendor().accept_next_but_answer = Some(Answer::text(502, "bad gateway"));
    assert_eq!(delivery(&app.investigate_incident().await, "pager")["state"], "delivered");
    assert_eq!(count(&app.pagerduty, "POST", "/enqueue"), 2);
    assert_eq!(app.pagerduty.vendor().pages.len(), 1);
}

#[tokio::test]
async fn nothing_is_posted_again_while_the_look_up_fails() {
    let app = TestApp::start("").await;
    app.pagerduty.vendor().accept_next_but_answer = Some(Answer::text(502, "bad gateway"));
    app.pagerduty.fail_when(|request| request.method == "GET" && is_about_notes(request), Answer::text(500, ""));
    app.investigate_incident().await;
    assert_eq!(count(&app.pagerduty, "POST", "/notes"), 1);
}

#[tokio::test]
async fn a_throttled_sink_is_left_alone_for_as_long_as_it_asks_even_across_a_restart() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(is_about_notes, Answer::text(429, "").header("ratelimit-reset", "40"));
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    let waiting = app.investigation(&id).await;
    assert_has(text(&delivery(&waiting, "notes")["reason"]), "429");
    assert_has(text(&delivery(&waiting, "notes")["next_attempt_at"]), "T04:40:4");

    app.pagerduty.recover();
    let app = app.stop().await.start("").await;
    app.advance(Duration::from_secs(39)).await;
    assert!(app.notes_on(INCIDENT).is_empty());
    app.advance(Duration::from_secs(5)).await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_sink_that_hangs_holds_up_no_other() {
    let world = World::new().await;
    let graphs = world.graphs_sink() + "timeout = '1h'";
    let app = world.start(&graphs).await;
    app.grafana.fail_when(|_| true, Answer::hang());
    let incidents: Vec<_> = (0..6).map(|number| format!("Q{number}")).collect();
    for incident in &incidents {
        app.open_incident(incident, json!({ "trace_id": STORY.overwriter }));
        app.fire(&Webhook::triggered(incident)).await;
    }
    let all_arrived = || incidents.iter().all(|incident| app.notes_on(incident).len() == 1) && app.siem().len() == 6;
    eventually(async || all_arrived().then_some(())).await;
    assert!(app.grafana.vendor().annotations.is_empty());
}

#[tokio::test]
async fn when_retries_run_out_the_delivery_is_kept_as_failed_with_its_reason() {
    let app = TestApp::start("").await;
    let began = app.now();
    app.pagerduty.fail_when(is_about_notes, Answer::text(503, "maintenance"));
    let investigation = app.investigate_incident().await;

    let failed = delivery(&investigation, "notes");
    assert_eq!([&failed["state"], &failed["attempts"]], [&json!("failed"), &json!(22)]);
    assert_has(text(&failed["reason"]), "PagerDuty answered 503: maintenance");
    assert!((app.now() - began).num_hours() >= 3);
    assert_eq!(delivery(&investigation, "siem")["state"], "delivered");
    assert_eq!(app.audited("delivery_failed").await.len(), 1);

    // Asking again is how an operator has it sent after all.
    app.pagerduty.recover();
    app.investigate_anomaly(json!({ "incident": { "notes": INCIDENT } })).await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_refusal_is_not_retried_and_comes_with_a_cure() {
    let world = World::new().await;
    let config = world.usual_config().replace("bot@example.com", "stranger@example.com")
        + &world.graphs_sink().replace(TOKEN, "wrong");
    let investigation = world.start_with_only(&config).await.investigate_incident().await;
    for (sink, cure) in [("notes", "`from`"), ("graphs", "`token`")] {
        assert_eq!(delivery(&investigation, sink)["attempts"], 1);
        assert_has(text(&delivery(&investigation, sink)["reason"]), cure);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_written_is_tried_again() {
    let app = TestApp::start("").await;
    fs::create_dir(app.path("findings.jsonl")).unwrap();
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    assert_has(text(&delivery(&app.investigation(&id).await, "siem")["reason"]), "findings.jsonl could not be written");

    fs::remove_dir(app.path("findings.jsonl")).unwrap();
    app.run_to_the_end().await;
    assert_eq!(app.siem().len(), 1);
}

#[tokio::test]
async fn an_annotation_covers_the_race_and_keeps_markup_as_text() {
    let world = World::new().await;
    *world.tempo.vendor() = Tempo::default();
    world.tempo.vendor().push(&serde_json::from_str(&STORY.json.replace("SKU-42", "<img src=x>")).unwrap());
    let graphs = world.graphs_sink() + "dashboard_uid = 'stock'";
    let app = world.start(&graphs).await;
    app.investigate_anomaly(json!({ "service": "shop:eu:1", "trace_ids": [STORY.overwriter, STORY.seller] })).await;

    let annotation = app.grafana.vendor().annotations[0].clone();
    let html = text(&annotation["text"]);
    assert!(html.contains("&lt;img src=x&gt;") && !html.contains("<img"), "{html}");
    assert_has(html, r#"<a href="https://racemark.example.com/investigations/"#);
    assert_eq!([&annotation["tags"][3], &annotation["dashboardUID"]], ["service:shop_eu_1", "stock"]);
    assert_eq!(["time", "timeEnd"].map(|end| annotation[end].as_i64().unwrap() / 1000), [1_798_173_496, 1_798_173_497]);
}

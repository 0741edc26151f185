//! Each trace store end to end, and stores that are late, down or throttling.

use std::time::Duration;

use serde_json::json;

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, eventually, text};
use super::senders::{Webhook, anomaly};
use super::sweeps::metric;
use crate::outbound::doubles::datadog::Datadog;
use crate::outbound::doubles::langsmith::LangSmith;
use crate::outbound::doubles::recorded::{SKU42_DATADOG, SKU42_GENAI, SKU42_LANGSMITH, Story};
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double, Vendor};
use crate::outbound::scene::{Run, at};

async fn finds_the_race_in(source: impl Vendor, story: Story) {
    let (world, source) = (World::new().await, Double::start(source).await);
    world.open_incident(INCIDENT, json!({ "trace_id": story.overwriter }));
    let config = world.config_with_source(&source);
    let app = world.start_with_only(&config).await;
    app.investigate_incident().await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn tempo() {
    finds_the_race_in(Tempo::holding(SKU42_GENAI), SKU42_GENAI).await;
}

#[tokio::test]
async fn langsmith() {
    finds_the_race_in(LangSmith::holding(SKU42_LANGSMITH), SKU42_LANGSMITH).await;
}

#[tokio::test]
async fn datadog_llm() {
    finds_the_race_in(Datadog::holding(SKU42_DATADOG), SKU42_DATADOG).await;
}

#[tokio::test]
async fn with_several_sources_the_one_that_has_the_traces_is_used() {
    let empty = Double::start(Tempo::default()).await;
    let app = TestApp::start(&format!("[sources.a_first_and_empty]\n{}", empty.settings())).await;
    app.investigate_incident().await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_source_that_fails_forbids_a_clean_verdict_from_another() {
    for status in [401, 503] {
        let other = Double::start(Tempo::default()).await;
        let seconds = (STORY.ended() - at(0)).num_seconds();
        other.vendor().push(&Run::new(1, "clerk", seconds).reads("SKU-1", 1).otlp());
        let app = TestApp::start(&format!("[sources.other]\n{}", other.settings())).await;
        app.tempo.fail_when(|_| true, Answer::text(status, "no"));
        let report = app.investigate_anomaly(json!({ "service": "ops-agent" })).await["report"].take();
        assert_eq!(
            [&report["verdict"], &report["summary"]["total_tool_calls_reviewed"]],
            [&json!("inconclusive"), &json!(1)]
        );
    }
}

#[tokio::test]
async fn a_window_that_is_cut_at_a_day_says_so() {
    let app = TestApp::start("[services.ops-agent]").await;
    let report =
        app.investigate_anomaly(json!({ "service": "ops-agent", "from": "2026-12-18T00:00:00Z" })).await["report"]
            .take();
    assert_has(text(&report["explanation"]), "nothing after 2026-12-19 00:00 UTC was read");
}

#[tokio::test]
async fn late_spans_are_waited_for() {
    let app = TestApp::start("").await;
    app.tempo.vendor().withhold(|_| true);
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    let waiting = app.investigation(&id).await;
    assert_eq!([&waiting["state"], &waiting["report"]], [&json!("queued"), &json!(null)]);
    assert_has(text(&waiting["reason"]), "spans");

    app.tempo.vendor().release();
    app.run_to_the_end().await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_trace_that_never_comes_is_inconclusive_once_settle_has_passed() {
    let app = TestApp::start("[investigation]\nsettle = '45s'").await;
    let began = app.now();
    app.tempo.vendor().withhold(|_| true);
    assert_eq!(app.investigate_incident().await["verdict"], "inconclusive");
    assert_eq!((app.now() - began).num_seconds(), 45);
    assert_has(&app.note(), "could not be found");
}

#[tokio::test]
async fn a_throttling_source_is_left_alone_for_as_long_as_it_asks() {
    let app = TestApp::start("").await;
    app.tempo.fail_when(|_| true, Answer::text(429, "slow down").header("retry-after", "30"));
    app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    let asked = app.tempo.requests().len();
    app.tempo.recover();

    app.advance(Duration::from_secs(29)).await;
    assert_eq!(app.tempo.requests().len(), asked);
    app.run_to_the_end().await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn when_a_sources_retries_run_out_the_note_says_inconclusive_and_why() {
    let app = TestApp::start("").await;
    app.tempo.fail_when(|_| true, Answer::text(503, "ingesters are restarting"));
    assert_eq!(app.investigate_incident().await["verdict"], "inconclusive");
    assert_has(&app.note().to_lowercase(), "inconclusive");
    assert_has(&app.note(), "Tempo answered 503");
    assert!(app.audited("deferred").await.len() >= 5);
}

#[tokio::test]
async fn one_unreadable_span_is_a_line_under_coverage() {
    let app = TestApp::start("").await;
    let mut recording: serde_json::Value = serde_json::from_str(STORY.json).unwrap();
    let spans = recording["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array_mut().unwrap();
    spans.retain(|span| span["traceId"] == STORY.overwriter);
    spans.push(json!({ "traceId": STORY.overwriter, "spanId": ["?"], "attributes": 7 }));
    let path = format!("/api/v2/traces/{}", STORY.overwriter);
    app.tempo.fail_when(move |request| request.url.path() == path, Answer::json(200, json!({ "trace": recording })));

    let investigation = app.investigate_incident().await;
    assert_has(&app.note(), HEADLINE);
    assert_has(&investigation["report"]["coverage"]["gaps"].to_string(), "unreadable_span");
}

/// Sixteen incidents wait for a source that hangs, and then comes one whose traces are in another.
async fn gets_its_note_beside_a_hanging_source(services: &str) {
    let hanging = Double::start(Tempo::default()).await;
    hanging.fail_when(|_| true, Answer::hang());
    let app = TestApp::start(&format!("[sources.hanging]\n{}{services}", hanging.settings())).await;
    for number in 0..16 {
        let incident = format!("Q{number}");
        app.fire(&Webhook::standard(&incident, app.now(), anomaly(json!({ "service": "stuck" })))).await;
    }
    let clues = json!({ "service": "ops-agent", "trace_ids": [STORY.overwriter], "incident": { "notes": INCIDENT } });
    app.fire(&Webhook::standard("healthy", app.now(), anomaly(clues))).await;
    assert_has(&eventually(async || app.notes_on(INCIDENT).pop()).await, HEADLINE);
    // It did not have to wait for any of them to time out.
    assert_eq!(metric(&app, r#"racemark_source_failures_total{reason="timeout"}"#).await, None);
}

#[tokio::test]
async fn a_source_that_hangs_holds_up_no_service_of_another() {
    gets_its_note_beside_a_hanging_source("[services]\nstuck.source = 'hanging'\nops-agent.source = 'traces'").await;
}

#[tokio::test]
async fn a_proof_in_one_source_does_not_wait_for_another_that_hangs() {
    gets_its_note_beside_a_hanging_source("").await;
}

#[tokio::test]
async fn every_incident_of_a_source_that_hangs_ends_as_inconclusive() {
    let other = Double::start(Tempo::default()).await;
    let world = World::new().await;
    world.tempo.fail_when(|_| true, Answer::hang());
    let config = world.usual_config().replace("600000", "600000\ntimeout = '50ms'");
    let app = world.start_with_only(&format!("{config}[sources.other]\n{}", other.settings())).await;
    let mut ids = Vec::new();
    for number in 0..12 {
        let incident = anomaly(json!({ "service": "ops-agent" }));
        ids.push(app.fire(&Webhook::standard(&number.to_string(), app.now(), incident)).await);
    }
    app.run_to_the_end().await;
    for id in ids {
        assert_eq!(app.investigation(&id).await["verdict"], "inconclusive");
    }
}

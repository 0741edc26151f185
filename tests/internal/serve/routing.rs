//! Which sink hears of what.

use std::fs;

use serde_json::{Value, json};

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, text};
use super::senders::Webhook;
use crate::outbound::doubles::recorded::MANIFEST;

/// The recorded race, the same with the overwriting session gone, and a trace that does not exist.
#[derive(Clone, Copy)]
enum Case {
    Findings,
    Clean,
    Inconclusive,
}

/// The sinks that got something, of `graphs`, `notes`, `pager` and `siem`.
async fn hearers(case: Case, notes_keys: &str, pager_keys: &str) -> String {
    let world = World::new().await;
    let named = match case {
        Case::Findings => STORY.overwriter,
        Case::Clean => STORY.seller,
        Case::Inconclusive => "0123456789abcdef0123456789abcdef",
    };
    if !matches!(case, Case::Findings) {
        world.tempo.vendor().withhold(|span| span.trace_id() == STORY.overwriter);
    }
    world.open_incident(INCIDENT, json!({ "trace_id": named }));
    let sinks = [notes_keys, &world.graphs_sink(), &world.pager_sink(), pager_keys].concat();
    let investigation = world.start(&sinks).await.investigate_incident().await;

    let deliveries = investigation["deliveries"].as_array().unwrap();
    assert!(deliveries.iter().all(|delivery| delivery["state"] == "delivered"), "{investigation:#}");
    deliveries.iter().map(|delivery| text(&delivery["sink"])).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn by_default_timelines_get_every_verdict_a_siem_findings_and_a_pager_nothing() {
    assert_eq!(hearers(Case::Findings, "", "").await, "graphs notes siem");
    assert_eq!(hearers(Case::Clean, "", "").await, "graphs notes");
    assert_eq!(hearers(Case::Inconclusive, "", "").await, "graphs notes");
}

#[tokio::test]
async fn on_chooses_the_topics() {
    assert_eq!(hearers(Case::Findings, "on = ['clean']", "on = ['findings']").await, "graphs pager siem");
    assert_eq!(hearers(Case::Clean, "on = ['findings']", "on = ['findings']").await, "graphs");
    assert_eq!(hearers(Case::Inconclusive, "on = []", "on = ['inconclusive']").await, "graphs pager");
}

#[tokio::test]
async fn services_chooses_the_incidents() {
    let pager = "on = ['findings']\nservices = ['ops-agent']";
    assert_eq!(hearers(Case::Findings, "services = ['billing']", pager).await, "graphs pager siem");
}

#[tokio::test]
async fn min_severity_keeps_lesser_findings_away_and_is_high_for_a_pager() {
    let world = World::new().await;
    // With the seller unseen, all that is left is a write from an old read.
    world.tempo.vendor().withhold(|span| span.trace_id() == STORY.seller);
    let sinks = format!("min_severity = 'high'{}on = ['findings']", world.pager_sink());
    let app = world.start(&sinks).await;
    let investigation = app.investigate_incident().await;

    assert_eq!([&investigation["severity"], &investigation["reviews"]], [&json!("MEDIUM"), &json!([])]);
    assert_eq!((app.notes_on(INCIDENT).len(), app.pagerduty.vendor().pages.len(), app.siem().len()), (0, 0, 1));
}

#[tokio::test]
async fn one_race_pages_once_however_many_incidents_it_causes() {
    let world = World::new().await;
    let pager = world.pager_sink() + "on = ['findings']";
    let app = world.start(&pager).await;
    app.open_incident("Q2", json!({ "trace_id": STORY.seller }));
    app.investigate_incident().await;
    app.investigate(&Webhook::triggered("Q2")).await;

    let [page]: [Value; 1] = app.pagerduty.vendor().pages.clone().try_into().unwrap();
    assert_has(text(&page["payload"]["summary"]), HEADLINE);
    assert_eq!([&page["payload"]["severity"], &page["payload"]["source"]], ["critical", "ops-agent"]);
    assert_eq!(app.notes_on("Q2").len(), 1);
}

#[tokio::test]
async fn an_anomaly_that_names_no_incident_reaches_only_the_sinks_that_need_none() {
    let app = TestApp::start("").await;
    app.investigate_anomaly(json!({ "id": "anom-42", "trace_ids": [STORY.overwriter] })).await;
    assert_eq!(app.siem()[0]["metadata"]["correlation_uid"], "webhooks.anomalies:anom-42");
    assert!(app.pagerduty.requests().is_empty());
}

#[tokio::test]
async fn a_finding_that_the_services_manifest_suppresses_wakes_nobody() {
    let first = TestApp::start("").await.investigate_incident().await;
    let fingerprint = &first["report"]["findings"][0]["fingerprint"];
    let world = World::new().await;
    let manifest = format!("{MANIFEST}\n[[suppress]]\nfingerprint = {fingerprint}\nreason = 'Being mended'");
    fs::write(world.path("known.toml"), manifest).unwrap();
    let more =
        world.pager_sink() + "on = ['findings']\nmin_severity = 'low'\n[services.ops-agent]\nmanifest = 'known.toml'";
    let app = world.start(&more).await;

    assert_eq!(app.investigate_incident().await["reviews"], json!([]));
    assert_has(&app.note(), "suppresses");
    assert!(app.pagerduty.vendor().pages.is_empty());
}

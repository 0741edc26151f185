//! From an incident to its one note.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, UNLINKED_HEADLINE, World, assert_has, count, delivery, text};
use super::doubles::pagerduty::{Incident, alert};
use super::senders::{RAISED_AT, Webhook, pagerduty_event};
use crate::outbound::doubles::Answer;

#[tokio::test]
async fn an_incident_that_names_one_trace_gets_a_note_with_both_halves_of_the_race() {
    let app = World::settled().await.start("").await;
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    assert_eq!(app.idle().await, None, "there is nothing to wait for");

    let note = app.note();
    assert!(note.starts_with("[racemark:") && note.lines().next().unwrap().ends_with(HEADLINE), "{note}");
    for part in ["read 100", "wrote 95", "wrote 97", &format!("https://racemark.example.com/investigations/{id}")] {
        assert_has(&note, part);
    }

    let investigation = app.investigation(&id).await;
    let finding = &investigation["report"]["findings"][0];
    assert_eq!([&investigation["state"], &investigation["verdict"]], ["done", "findings"]);
    assert_eq!(
        [&delivery(&investigation, "notes")["state"], &delivery(&investigation, "siem")["state"]],
        ["delivered"; 2]
    );
    assert_eq!(investigation["reviews"][0]["cause"], "high_severity");
    assert_eq!(
        app.siem().iter().map(|event| &event["finding_info"]["uid"]).collect::<Vec<_>>(),
        [&finding["finding_id"]]
    );

    let events: Vec<_> = app.audit().await.iter().map(|row| row["event"].clone()).collect();
    assert_eq!(events, ["triggered", "reported", "review_requested", "delivered", "delivered"]);
    assert_eq!(app.audited("reported").await[0]["document"], investigation["report"]);
}

#[tokio::test]
async fn the_calls_behind_a_finding_are_kept_with_it() {
    let investigation = TestApp::start("").await.investigate_incident().await;
    let finding_id = text(&investigation["report"]["findings"][0]["finding_id"]);
    let calls = investigation["evidence"][finding_id].as_array().unwrap();
    let written: Vec<_> = calls.iter().filter_map(|call| call["args"].get("count")).collect();
    assert_eq!(written, [95, 97]);
}

#[tokio::test]
async fn the_same_webhook_five_times_gives_one_note() {
    let app = TestApp::start("").await;
    let webhook = Webhook::triggered(INCIDENT);
    let ids = join_all([(); 3].map(|()| app.fire(&webhook))).await;
    app.run_to_the_end().await;
    let app = app.stop().await.start("").await;
    let later_ids = [app.fire(&webhook).await, app.fire(&webhook).await];
    app.run_to_the_end().await;

    assert!(ids.iter().chain(&later_ids).all(|id| *id == ids[0]));
    assert_has(&app.note(), HEADLINE);
    assert_eq!((count(&app.pagerduty, "POST", "/notes"), app.siem().len()), (1, 1));
}

#[tokio::test]
async fn two_senders_of_one_incident_give_one_note_in_each_sink() {
    let world = World::new().await;
    let graphs = world.graphs_sink();
    let app = world.start(&graphs).await;
    let first = app.investigate_incident().await;
    let second = app.investigate_anomaly(json!({ "service": "ops-agent", "incident": { "notes": INCIDENT } })).await;

    assert_ne!(first["id"], second["id"]);
    assert_eq!(first["deliveries"], second["deliveries"]);
    assert_has(&app.note(), text(&first["id"]));
    assert_eq!((app.grafana.vendor().annotations.len(), app.siem().len()), (1, 1));
}

#[tokio::test]
async fn a_better_result_edits_the_note_and_a_lesser_one_leaves_it() {
    let world = World::new().await;
    let graphs = world.graphs_sink();
    let app = world.start(&graphs).await;
    let annotations = || app.grafana.vendor().annotations.iter().map(|a| a["tags"][2].clone()).collect::<Vec<_>>();
    app.tempo.fail_when(|_| true, Answer::text(401, "no"));
    app.investigate_incident().await;
    assert_has(&app.note().to_lowercase(), "inconclusive");
    assert_eq!(annotations(), ["verdict:inconclusive"]);

    app.tempo.recover();
    app.investigate(&Webhook::pagerduty(pagerduty_event("incident.reopened", INCIDENT).to_string())).await;
    assert_has(&app.note(), HEADLINE);

    app.tempo.fail_when(|_| true, Answer::text(401, "no"));
    app.investigate_anomaly(json!({ "incident": { "notes": INCIDENT } })).await;
    assert_has(&app.note(), HEADLINE);
    assert_eq!(annotations(), ["verdict:findings"]);
}

#[tokio::test]
async fn a_webhook_that_is_a_day_late_looks_at_the_time_of_the_earliest_alert() {
    let app = World::at("2026-12-26T09:00:00Z".parse().unwrap()).await.start("").await;
    let alerts = ["2026-12-25T06:00:00Z", RAISED_AT].map(|time| alert("oversold", time, json!({}))).into();
    app.pagerduty.vendor().incidents.insert(INCIDENT.into(), Incident { alerts, ..Incident::default() });
    let mut event = pagerduty_event("incident.triggered", INCIDENT);
    event["event"]["occurred_at"] = "2026-12-25T06:00:00Z".into();
    event["event"]["data"]["created_at"] = "2026-12-25T06:00:00Z".into();

    let investigation = app.investigate(&Webhook::pagerduty(event.to_string())).await;
    assert_eq!(investigation["report"]["coverage"]["from"], "2026-12-25T04:10:00Z");
    assert_has(&app.note(), UNLINKED_HEADLINE);
}

#[tokio::test]
async fn a_pasted_link_in_plain_text_details_names_the_trace() {
    let app = TestApp::start("").await;
    app.open_incident(INCIDENT, json!(format!("Oversold, see https://traces.example.com/trace/{}", STORY.overwriter)));
    assert_eq!(app.investigate_incident().await["report"]["trace_id"], STORY.overwriter);
}

#[tokio::test]
async fn an_incident_service_is_mapped_to_its_agents() {
    let app =
        TestApp::start("[services.'Checkout API']\nsource = 'traces'\nnames = ['ops-agent']\nlookback = '5m'").await;
    let investigation = app.investigate_anomaly(json!({ "service": "Checkout API" })).await;
    assert_eq!(investigation["verdict"], "findings");
    assert_eq!(investigation["report"]["coverage"]["from"], "2026-12-25T04:35:00Z");
}

#[tokio::test]
async fn an_incident_that_has_nothing_to_do_with_agents_is_skipped() {
    let app = TestApp::start("").await;
    app.open_incident(INCIDENT, json!({ "mount": "/var" }));
    let investigation = app.investigate(&triggered_with(|data| data["service"]["summary"] = "postgres".into())).await;

    assert_eq!([&investigation["state"], &investigation["deliveries"]], [&json!("skipped"), &json!([])]);
    assert_has(text(&investigation["reason"]), "postgres");
    assert!(app.notes_on(INCIDENT).is_empty());
}

#[tokio::test]
async fn our_own_page_starts_no_investigation() {
    let world = World::new().await;
    let pager = world.pager_sink() + "on = ['findings']";
    let app = world.start(&pager).await;
    app.investigate_incident().await;
    let page = app.pagerduty.vendor().pages[0].clone();

    let (status, reply) = app.send(&triggered_with(|data| data["title"] = page["payload"]["summary"].clone())).await;
    assert_eq!((status, reply.get("id")), (202, None));

    // An event rule may rewrite the title, and then only the alert's key gives it away.
    let alerts = vec![alert(text(&page["dedup_key"]), RAISED_AT, page["payload"]["custom_details"].clone())];
    app.pagerduty.vendor().incidents.insert("QPAGE".into(), Incident { alerts, ..Incident::default() });
    assert_eq!(app.investigate(&Webhook::triggered("QPAGE")).await["state"], "skipped");
    assert!(app.notes_on("QPAGE").is_empty());
}

#[tokio::test]
async fn alerts_that_are_not_there_yet_are_asked_for_again() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_next(Answer::json(200, json!({ "alerts": [] })));
    assert_eq!(app.investigate_incident().await["report"]["trace_id"], STORY.overwriter);
    assert_eq!(count(&app.pagerduty, "GET", "/alerts"), 2);
}

#[tokio::test]
async fn throttled_alerts_are_waited_for() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_next(Answer::text(429, "").header("ratelimit-reset", "45"));
    assert_eq!(app.investigate_incident().await["report"]["trace_id"], STORY.overwriter);
}

#[tokio::test]
async fn when_the_alerts_cannot_be_read_the_service_is_still_searched_and_the_report_says_so() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(|request| request.url.path().ends_with("/alerts"), Answer::text(503, "down"));
    let investigation = app.investigate_incident().await;
    assert_has(&app.note(), UNLINKED_HEADLINE);
    assert_has(&investigation["report"]["coverage"]["gaps"].to_string(), "PagerDuty answered 503");
}

#[tokio::test]
async fn the_note_follows_a_merged_incident() {
    let app = TestApp::start("").await;
    let merged = Incident { merged_into: Some(INCIDENT.into()), ..Incident::default() };
    app.pagerduty.vendor().incidents.insert("QMERGED".into(), merged);
    app.investigate(&Webhook::triggered("QMERGED")).await;
    app.investigate_incident().await;
    assert_has(&app.note(), HEADLINE);
    assert!(app.notes_on("QMERGED").is_empty());
}

fn triggered_with(edit: impl FnOnce(&mut Value)) -> Webhook {
    let mut event = pagerduty_event("incident.triggered", INCIDENT);
    edit(&mut event["event"]["data"]);
    Webhook::pagerduty(event.to_string())
}

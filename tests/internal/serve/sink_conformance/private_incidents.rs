//! Nothing about a private incident leaves racemark, or stays in it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::outbound::doubles::{Answer, Double, Vendor};
use crate::serve::app::{ACCESS_TOKEN, HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, delivery, text};
use crate::serve::doubles::datadog::Datadog;
use crate::serve::doubles::grafana_irm::GrafanaIrm;
use crate::serve::doubles::incident_io::IncidentIo;
use crate::serve::senders::Webhook;

const TITLE: &str = "Payroll data exposed";

async fn start(sinks: &str) -> TestApp {
    let world = World::new().await;
    let webhook = "webhooks.datadog = { type = 'datadog', secrets = ['s3cret'] }\n";
    let config = format!("{webhook}{}{sinks}", world.usual_config());
    world.start_with_only(&config).await
}

fn sink(name: &str, double: &Double<impl Vendor>) -> String {
    format!("\n[sinks.{name}]\n{}", double.settings())
}

fn declared() -> Webhook {
    let body = json!({ "kind": "incident", "title": TITLE, "incident_uuid": INCIDENT, "trace_id": STORY.overwriter });
    Webhook { name: "datadog", headers: vec![("authorization", "Bearer s3cret".into())], body: body.to_string().into() }
}

async fn assert_kept_out(app: &TestApp, investigation: &Value, reason: &str) {
    assert_eq!(investigation["state"], "skipped", "{investigation}");
    assert_has(text(&investigation["reason"]), reason);
    assert!(app.tempo.requests().is_empty() && app.siem().is_empty());

    let page = app.request(Method::GET, &format!("/investigations/{}", text(&investigation["id"])));
    let page = page.bearer_auth(ACCESS_TOKEN).send().await.unwrap().error_for_status().unwrap().text().await.unwrap();
    let shown = format!("{investigation} {page} {}", json!(app.audit().await));
    assert!(!shown.contains(TITLE) && !shown.contains(STORY.overwriter), "{shown}");
}

#[tokio::test]
async fn a_datadog_incident_is_skipped_unless_it_is_known_to_be_public() {
    for (datadog, reason) in [
        (Datadog::with_visibility(json!("private")), "the incident is private"),
        (Datadog::with_visibility(Value::Null), "was not told whether"),
        (Datadog { cannot_read_incidents: true, ..Datadog::default() }, "may not read it"),
    ] {
        let datadog = Double::start(datadog).await;
        let app = start(&sink("dd", &datadog)).await;
        assert_kept_out(&app, &app.investigate(&declared()).await, reason).await;
        assert!(datadog.requests().iter().all(|request| request.method == "GET"));
    }
    let app = start("").await;
    assert_kept_out(&app, &app.investigate(&declared()).await, "add a `datadog` sink").await;
}

#[tokio::test]
async fn one_of_several_accounts_is_enough_to_say_that_it_is_public() {
    let stranger = Double::start(Datadog { cannot_read_incidents: true, ..Datadog::default() }).await;
    let owner = Double::start(Datadog::default()).await;
    start(&(sink("a", &stranger) + &sink("b", &owner))).await.investigate(&declared()).await;
    assert_has(&owner.vendor().timeline.ours.concat(), HEADLINE);
}

#[tokio::test]
async fn a_private_incident_that_a_request_names_is_skipped_whoever_tracks_it() {
    let datadog = Double::start(Datadog::with_visibility(json!("private"))).await;
    let incident_io = Double::start(IncidentIo { is_private: true, ..IncidentIo::default() }).await;
    let irm = Double::start(GrafanaIrm { is_private: true, ..GrafanaIrm::default() }).await;
    for tracker in [sink("tracker", &datadog), sink("tracker", &incident_io), sink("tracker", &irm)] {
        let app = start(&tracker).await;
        let incident = json!({ "notes": INCIDENT, "tracker": INCIDENT });
        let request = json!({ "title": TITLE, "trace_ids": [STORY.overwriter], "incident": incident });
        assert_kept_out(&app, &app.investigate_anomaly(request).await, "the incident is private").await;
    }
}

#[tokio::test]
async fn while_datadog_is_down_nothing_goes_out_and_the_incident_can_be_retried() {
    let datadog = Double::start(Datadog::default()).await;
    let app = start(&sink("dd", &datadog)).await;
    datadog.fail_when(|_| true, Answer::text(503, "maintenance"));
    let investigation = app.investigate(&declared()).await;
    assert_eq!(investigation["state"], "failed");
    assert_has(text(&investigation["reason"]), "not known whether the incident is private");
    assert!(datadog.requests().len() > 1 && app.siem().is_empty());

    datadog.recover();
    let retry = app.request(Method::POST, "/retry").body(format!("id={}&next=/", text(&investigation["id"])));
    retry.bearer_auth(ACCESS_TOKEN).send().await.unwrap();
    app.run_to_the_end().await;
    assert_has(&datadog.vendor().timeline.ours.concat(), HEADLINE);
}

#[tokio::test]
async fn a_note_does_not_become_an_event_once_its_incident_has_been_made_private() {
    let datadog = Double::start(Datadog::without_timeline(503)).await;
    let app = start(&sink("dd", &datadog)).await;
    let id = app.fire(&declared()).await;
    app.idle().await;
    *datadog.vendor() = Datadog { timeline_refusal: Some(403), ..Datadog::with_visibility(json!("private")) };
    app.run_to_the_end().await;
    assert_has(text(&delivery(&app.investigation(&id).await, "dd")["reason"]), "made the incident private");
    assert!(datadog.vendor().events.is_empty());
}

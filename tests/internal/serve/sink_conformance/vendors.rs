//! What only one vendor's sink does, and the vendors' own schemas.

use serde_json::json;

use super::rig::Rig;
use crate::outbound::contract::Contract;
use crate::outbound::doubles::{Answer, Double};
use crate::serve::app::{HEADLINE, INCIDENT, STORY, TestApp, assert_has, delivery, text};
use crate::serve::doubles::datadog::Datadog;
use crate::serve::doubles::elasticsearch::Elasticsearch;
use crate::serve::doubles::grafana::{DASHBOARD, Grafana};
use crate::serve::doubles::incident_io::IncidentIo;
use crate::serve::doubles::opsgenie::Opsgenie;

#[tokio::test]
async fn where_datadogs_timeline_is_refused_the_incident_gets_a_link_and_the_note_is_an_event() {
    for status in [400, 403, 404, 405] {
        let datadog = Double::start(Datadog::without_timeline(status)).await;
        let app = TestApp::start(&format!("\n[sinks.dd]\n{}", datadog.settings())).await;
        app.investigate_anomaly(json!({ "trace_ids": [STORY.overwriter], "incident": { "dd": INCIDENT } })).await;

        let datadog = datadog.vendor();
        let ([attachment], [event]) = (&datadog.attachments[..], &datadog.events[..]) else { panic!("{status}") };
        assert_has(text(&attachment["attributes"]["attachment"]["documentUrl"]), "/investigations/");
        assert_has(text(&event["title"]), HEADLINE);
    }
}

#[tokio::test]
async fn datadogs_cell_is_found_under_either_name_for_its_text() {
    let rig = Rig::start(Box::new(Datadog { calls_text_message: true, ..Datadog::default() }), "").await;
    rig.sink.vendor().next_receipt = Some(Answer::text(502, "bad gateway"));
    assert_eq!(rig.deliver().await["attempts"], 2);
    assert_has(&rig.message(), HEADLINE);
}

#[tokio::test]
async fn a_test_incident_of_datadog_is_skipped() {
    let attributes = [("is_test".to_owned(), json!(true))].into_iter().collect();
    let rig = Rig::start(Box::new(Datadog { attributes, ..Datadog::default() }), "").await;
    assert_eq!(rig.app.investigate(&rig.race()).await["state"], "skipped");
}

#[tokio::test]
async fn incident_ios_alerts_name_the_trace() {
    let alert = Some(format!("trace_id={}", STORY.overwriter));
    let rig = Rig::start(Box::new(IncidentIo { alert, ..IncidentIo::default() }), "").await;
    rig.app.investigate(&rig.webhook(json!({}))).await;
    assert_has(&rig.message(), HEADLINE);
}

#[tokio::test]
async fn a_note_that_opsgenie_queues_and_then_drops_has_failed() {
    let opsgenie = Double::start(Opsgenie::default()).await;
    let app = TestApp::start(&format!("\n[sinks.genie]\n{}", opsgenie.settings())).await;
    let clues = json!({ "trace_ids": [STORY.overwriter], "incident": { "genie": "gone" } });
    assert_has(text(&delivery(&app.investigate_anomaly(clues).await, "genie")["reason"]), "Alert does not exist");
}

#[tokio::test]
async fn a_document_in_the_failure_store_was_not_delivered() {
    let rig = Rig::start(Box::new(Elasticsearch { sets_documents_aside: true, ..Elasticsearch::default() }), "").await;
    let delivery = rig.deliver().await;
    assert_eq!(delivery["state"], "failed");
    assert_has(text(&delivery["reason"]), "racemark-findings::failures");
}

#[tokio::test]
async fn an_annotation_goes_on_its_dashboard_or_nowhere() {
    let rig = Rig::start(Box::new(Grafana::default()), &format!("dashboard_uid = '{DASHBOARD}'")).await;
    rig.deliver().await;
    assert_has(&rig.message(), HEADLINE);

    let rig = Rig::start(Box::new(Grafana::default()), "dashboard_uid = 'deleted'").await;
    assert_has(text(&rig.deliver().await["reason"]), "Check that `dashboard_uid`");
    assert_eq!(rig.messages(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn incident_io_contract() {
    let rig = Rig::start(Box::new(IncidentIo { alert: Some("Oversold".into()), ..IncidentIo::default() }), "").await;
    rig.app.tempo.fail_when(|_| true, Answer::text(403, ""));
    rig.deliver().await;
    rig.app.tempo.recover();
    rig.deliver().await;

    let contract = Contract::load("incident-io.json");
    for (request, answer) in rig.sink.exchanges() {
        contract.assert_exchange(&request, answer.status, &answer.body);
    }
    assert_eq!(rig.sink.requests().pop().unwrap().method, "PATCH");
}

/// The timeline and the events are not in Datadog's description of incidents.
#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn datadog_contract() {
    let rig = Rig::start(Box::new(Datadog::without_timeline(404)), "").await;
    rig.sink.vendor().next_receipt = Some(Answer::text(502, "bad gateway"));
    rig.deliver().await;

    let (contract, mut exchanges) = (Contract::load("datadog-incidents.json"), rig.sink.exchanges());
    exchanges.retain(|(request, _)| [INCIDENT, "attachments"].iter().any(|end| request.url.path().ends_with(end)));
    assert_eq!(exchanges.len(), 6);
    for (request, answer) in exchanges {
        contract.assert_exchange(&request, answer.status, &answer.body);
    }
}

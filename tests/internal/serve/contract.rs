//! What we send, and what the doubles answer, against the vendors' own schemas.

use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};

use super::app::{INCIDENT, STORY, TestApp, World};
use super::doubles::pagerduty::Incident;
use super::senders::Webhook;
use crate::outbound::contract::Contract;
use crate::outbound::doubles::Answer;

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn pagerduty() {
    let world = World::new().await;
    let pager = world.pager_sink() + "on = ['findings', 'inconclusive']";
    let app = world.start(&pager).await;
    let merged = Incident { merged_into: Some(INCIDENT.into()), ..Incident::default() };
    app.pagerduty.vendor().incidents.insert("QMERGED".into(), merged);
    app.tempo.fail_when(|_| true, Answer::text(403, ""));
    app.investigate(&Webhook::triggered("QMERGED")).await;
    app.tempo.recover();
    app.investigate_incident().await;

    let (rest, events) = (Contract::load("pagerduty-rest.json"), Contract::load("pagerduty-events.json"));
    let mut operations = Vec::new();
    for (mut request, answer) in app.pagerduty.exchanges() {
        // The Events API's description has `/v2` in its server's address.
        let is_event = request.url.path() == "/v2/enqueue";
        if is_event {
            request.url.set_path("/enqueue");
        }
        if is_event { &events } else { &rest }.assert_exchange(&request, answer.status, &answer.body);
        operations.push(format!("{} {}", request.method, request.url.path_segments().unwrap().next_back().unwrap()));
    }
    operations.sort();
    operations.dedup();
    assert_eq!(operations, ["GET QMERGED", "GET alerts", "GET notes", "POST enqueue", "POST notes", "PUT N0"]);
}

#[tokio::test]
#[ignore = "needs the vendors' schemas: run by .ci/run"]
async fn every_siem_line_is_an_ocsf_detection_finding() {
    let folder = env::var_os("RACEMARK_SHARED").expect("RACEMARK_SHARED names the folder of vendors' schemas");
    let schema = fs::read(Path::new(&folder).join("contracts/ocsf-detection-finding.schema.json")).unwrap();
    let validator = jsonschema::validator_for(&serde_json::from_slice::<Value>(&schema).unwrap()).unwrap();

    let app = TestApp::start("").await;
    app.investigate_incident().await;
    app.tempo.vendor().withhold(|span| span.trace_id() == STORY.seller);
    app.investigate_anomaly(json!({ "trace_ids": [STORY.overwriter] })).await;

    let request = app.get("/v1/reviews").await.1["reviews"][0]["id"].take();
    app.post("/v1/reviews", json!({ "id": request, "decision": "reject", "comment": "A test" })).await;
    app.run_to_the_end().await;

    assert_eq!(app.siem().len(), 3);
    for event in app.siem() {
        let faults: Vec<_> = validator.iter_errors(&event).map(|error| error.to_string()).collect();
        assert!(faults.is_empty(), "{faults:#?} in {event:#}");
    }
}

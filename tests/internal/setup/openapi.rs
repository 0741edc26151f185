//! `/openapi.json` says what the routes do.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::outbound::contract::Contract;
use crate::serve::app::{ACCESS_TOKEN, STORY, TestApp, reply_to};

async fn description(app: &TestApp) -> Value {
    let (status, description) = reply_to(app.request(Method::GET, "/openapi.json")).await;
    assert_eq!(status, 200);
    description
}

#[tokio::test]
async fn a_route_takes_the_described_methods_and_asks_for_the_described_token() {
    let app = TestApp::start("").await;
    let (description, id) = (description(&app).await, app.investigate_incident().await["id"].take());
    let contract = Contract::new(description.clone());
    for (template, item) in description["paths"].as_object().unwrap() {
        let path = template.replace("{name}", "pd").replace("{fingerprint}", "f").replace("{id}", id.as_str().unwrap());
        let mut taken = BTreeSet::new();
        for method in [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            let (name, status) = (method.as_str().to_lowercase(), exchange(&app, &contract, method, &path, None).await);
            if status != 405 {
                let is_guarded = item[&name]["security"] != json!([]) || template.starts_with("/webhooks");
                assert_eq!(status, if is_guarded { 401 } else { 200 }, "{name} {path}");
                taken.insert(name);
            }
        }
        assert_eq!(taken, item.as_object().unwrap().keys().cloned().collect(), "{template}");
    }
}

#[tokio::test]
async fn replies_are_as_described() {
    let app = TestApp::start("").await;
    let contract = Contract::new(description(&app).await);
    let done = app.investigate_incident().await;
    assert!(done["report"].is_object() && done["deliveries"][0].is_object() && done["reviews"][0].is_object());

    let summary = app.post("/v1/summaries", json!({"service": "ops-agent"})).await.1["id"].take();
    app.run_to_the_end().await;
    let cause = format!("/v1/causes/{}", done["report"]["causes"][0]["fingerprint"].as_str().unwrap());
    let rejection = json!({"id": done["reviews"][0]["id"], "decision": "reject"});
    let by_hand = json!({"service": "ops-agent", "trace_ids": [STORY.seller], "incident": {"notes": "Q1"}});
    for (method, path, body, status) in [
        (Method::GET, format!("/v1/investigations/{}", done["id"].as_str().unwrap()), Value::Null, 200),
        (Method::GET, format!("/v1/investigations/{}", uuid::Uuid::nil()), Value::Null, 404),
        (Method::POST, "/v1/investigations".into(), by_hand, 202),
        (Method::POST, "/v1/investigations".into(), json!({}), 400),
        (Method::GET, "/v1/investigations".into(), Value::Null, 200),
        (Method::GET, "/v1/investigations?limit=1".into(), Value::Null, 200),
        (Method::GET, "/v1/causes".into(), Value::Null, 200),
        (Method::POST, cause.clone(), json!({"state": "resolved", "repaired": ["inventory/SKU-42"]}), 200),
        (Method::GET, cause, Value::Null, 200),
        (Method::GET, "/v1/reviews".into(), Value::Null, 200),
        (Method::POST, "/v1/reviews".into(), rejection, 201),
        (Method::GET, "/v1/tools".into(), Value::Null, 200),
        (Method::GET, "/v1/audit?after=1".into(), Value::Null, 200),
        (Method::GET, "/v1/summaries".into(), Value::Null, 200),
        (Method::GET, format!("/v1/summaries/{}", summary.as_str().unwrap()), Value::Null, 200),
        (Method::POST, "/v1/summaries".into(), json!({"service": "a", "flagged": [{"id": "s"}]}), 202),
        (Method::POST, "/v1/changes".into(), json!({"resource": "a/1", "time": 1_772_445_600}), 202),
        (Method::POST, "/webhooks/nobody".into(), json!({}), 404),
    ] {
        assert_eq!(exchange(&app, &contract, method, &path, Some(body)).await, status, "{path}");
    }
}

#[tokio::test]
async fn a_webhooks_receipts_are_as_described() {
    let app = TestApp::start("[webhooks.am]\ntype = 'alertmanager'\nsecrets = ['access-s3cret']").await;
    let contract = Contract::new(description(&app).await);
    let alert = |service| json!({"status": "firing", "startsAt": app.now(), "labels": {"service": service}});
    for alerts in [vec![], vec![alert("a")], vec![alert("a"), alert("b")]] {
        assert_eq!(exchange(&app, &contract, Method::POST, "/webhooks/am", Some(json!({"alerts": alerts}))).await, 202);
    }
}

/// Sends a request, with the token if there is a `body`, and holds it and its reply to the contract.
async fn exchange(app: &TestApp, contract: &Contract, method: Method, path: &str, body: Option<Value>) -> u16 {
    let (client, request) = match &body {
        None => app.request(method, path),
        Some(Value::Null) => app.request(method, path).bearer_auth(ACCESS_TOKEN),
        Some(body) => app.request(method, path).bearer_auth(ACCESS_TOKEN).json(body),
    }
    .build_split();
    let request = request.unwrap();
    let sent = wiremock::Request {
        url: request.url().clone(),
        method: request.method().clone(),
        headers: request.headers().clone(),
        body: request.body().and_then(|body| body.as_bytes()).unwrap_or_default().to_vec(),
    };
    let reply = client.execute(request).await.unwrap();
    let status = reply.status().as_u16();
    let is_json = reply.headers().get("content-type").is_some_and(|kind| kind == "application/json");
    let text = reply.text().await.unwrap();
    let as_json = if is_json { text } else { json!(text).to_string() };
    if body.is_some() {
        contract.assert_exchange(&sent, status, as_json.as_bytes());
    } else if status != 405 {
        assert_eq!(contract.reply_faults(&sent, status, as_json.as_bytes()), [""; 0], "{path}");
    }
    status
}

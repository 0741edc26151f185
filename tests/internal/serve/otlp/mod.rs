//! The built-in trace store, as an exporter and a person meet it.

mod checks;
mod first_run;
mod privacy;
mod protocol;
mod real_faults;
mod shop;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::app::{ACCESS_TOKEN, INCIDENT, TestApp, World, reply_to};
use super::doubles::pagerduty::Incident;
use super::senders::STANDARD_SECRET;
use crate::outbound::scene::{Run, at};

const INGEST_TOKEN: &str = "ingest-s3cret-for-agents";

/// The built-in store, the tracker's sink and, in `notes.txt`, every note.
fn config(world: &World) -> String {
    format!(
        "public_url = 'https://racemark.example.com'
         access.token = '{ACCESS_TOKEN}'
         access.tokens.agents = {{ token = '{INGEST_TOKEN}', scopes = ['ingest'] }}
         access.tokens.billing = {{ token = 'billing-{INGEST_TOKEN}', scopes = ['ingest'], services = ['billing'] }}
         webhooks.anomalies = {{ type = 'standard', secrets = ['{STANDARD_SECRET}'] }}
         sinks.text = {{ type = 'text', path = 'notes.txt' }}
         sinks.siem = {{ type = 'file', path = 'findings.jsonl' }}
         [sinks.notes]\n{}
         [sources.own]\ntype = 'otlp'\n",
        world.pagerduty.settings()
    )
}

/// A minute after the made-up traces' incident, and with the inventory's manifest.
pub(crate) async fn start() -> TestApp {
    let world = World::at(at(60)).await;
    let config = format!("manifest = 'manifest.toml'\n{}", config(&world));
    world.start_with_only(&config).await
}

fn export(app: &TestApp) -> RequestBuilder {
    app.request(Method::POST, "/v1/traces").bearer_auth(INGEST_TOKEN)
}

pub(crate) async fn send(app: &TestApp, request: &Value) {
    assert_eq!(reply_to(export(app).json(request)).await, (200, json!({})));
}

/// The note on an incident that says nothing but its title.
async fn note_on(app: &TestApp, title: &str) -> String {
    app.pagerduty.vendor().incidents.insert(INCIDENT.into(), Incident::default());
    assert_eq!(
        app.post("/v1/investigations", json!({ "title": title, "incident": { "notes": INCIDENT } })).await.0,
        202
    );
    app.run_to_the_end().await;
    app.note()
}

/// Session `a` reads 100, `b` sells 5, and `a` writes 97.
pub(crate) fn race() -> [Value; 2] {
    let overwriter = Run::new(1, "a", 0).reads("SKU-42", 100);
    let pause = (0..8).fold(overwriter, |run, _| run.calls("think", json!({}), json!("ok")));
    [pause.writes("SKU-42", 97), Run::new(2, "b", 1).reads("SKU-42", 100).writes("SKU-42", 95)].map(|run| run.otlp())
}

/// Each span as a request of its own.
fn each_span(request: &Value) -> Vec<Value> {
    let mut requests = Vec::new();
    for batch in request["resourceSpans"].as_array().unwrap() {
        for scope in batch["scopeSpans"].as_array().unwrap() {
            for span in scope["spans"].as_array().unwrap() {
                let scope_spans = json!([{ "scope": scope["scope"], "spans": [span] }]);
                requests
                    .push(json!({ "resourceSpans": [{ "resource": batch["resource"], "scopeSpans": scope_spans }] }));
            }
        }
    }
    requests
}

fn joined(requests: &[Value]) -> Value {
    json!({ "resourceSpans": Vec::from_iter(requests.iter().flat_map(|it| it["resourceSpans"].as_array().unwrap())) })
}

fn notes(world: &World) -> String {
    std::fs::read_to_string(world.path("notes.txt")).unwrap_or_default()
}

fn headlines(world: &World) -> Vec<String> {
    notes(world).lines().filter_map(|line| Some(line.strip_prefix("[racemark:")?.split_once("] ")?.1.into())).collect()
}

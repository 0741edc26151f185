//! One incident through four real servers, which `.ci/servers` starts and names in the environment.

use std::fs;
use std::path::Path;
use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::support::{Folder, made_recent};
use crate::analysis::report::{Note, Report, Verdict};
use crate::outbound::doubles::reader::race;
use crate::outbound::doubles::recorded::SKU42_OPENINFERENCE;
use crate::serve::running::App;
use crate::telemetry::clock::Clock;

const CONFIG: &str = r#"
    listen = "${RACEMARK_LISTEN}"
    manifest = "${RACEMARK_SHARED}/corpus/manifests/inventory.toml"
    access.token = "${RACEMARK_TEST_TOKEN}"
    webhooks.alertmanager = { type = "alertmanager", secrets = ["${RACEMARK_TEST_TOKEN}"] }
    sources.traces = { type = "phoenix", url = "${PHOENIX_URL}" }
    services.checkout.names = ["shop/agents"]
    sinks.siem = { type = "elasticsearch", url = "${OPENSEARCH_URL}", timeout = "2m" }
"#;

/// Its words are worthless, so it is allowed few.
const MODEL: &str = r#"
    [models.default]
    type = "openai"
    url = "${LLAMA_URL}/v1"
    name = "tiny"
    token = "${RACEMARK_TEST_TOKEN}"
    max_output_tokens = 32
    detect = false
    deadline = "4m"
"#;

const RECORDING: &str = "corpus/openaiagents-openinference/sku42_sold_in_other_session/trace.json";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers: run by .ci/servers"]
async fn an_alert_becomes_a_finding_in_the_siem() {
    let http = Client::new();
    let recording = fs::read_to_string(Path::new(&variable("RACEMARK_SHARED")).join(RECORDING)).unwrap();
    let (export, spans) = as_protobuf(&serde_json::from_str(&made_recent(&recording)).unwrap(), "shop/agents");
    let push = http.post(variable("PHOENIX_URL") + "/v1/traces").header("content-type", "application/x-protobuf");
    push.body(export).send().await.unwrap().error_for_status().unwrap();
    until("Phoenix has every span", async || {
        let projects = reply(http.get(variable("PHOENIX_URL") + "/v1/projects")).await;
        let project = items(&projects["data"]).find(|project| project["name"] == "shop/agents")?["id"].as_str()?;
        let stored = reply(http.get(format!("{}/v1/projects/{project}/spans", variable("PHOENIX_URL")))).await;
        (items(&stored["data"]).count() == spans).then_some(())
    })
    .await;

    let folder = Folder::new().with("racemark.toml", &[CONFIG, MODEL].concat()).with("no-model.toml", CONFIG);
    let variables: Vec<_> = std::env::vars().collect();
    let variables: Vec<_> = variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let doctor = folder.run("doctor --config no-model.toml", &variables);
    assert!(doctor.code == 0 && doctor.stdout.contains("4 with arguments"), "{}{}", doctor.stdout, doctor.stderr);

    let config = folder.0.path().join("racemark.toml");
    let app = App::start(&config, &|name| std::env::var(name).ok(), Clock::system()).await.unwrap();
    let alert = json!([{
        "labels": {"alertname": "Oversold", "service": "checkout"},
        "annotations": {"trace_id": SKU42_OPENINFERENCE.overwriter},
    }]);
    let fire = http.post(variable("ALERTMANAGER_URL") + "/api/v2/alerts").json(&alert);
    fire.send().await.unwrap().error_for_status().unwrap();

    let search = json!({"query": {"match_phrase": {"message": "lost update on inventory/SKU-42"}}});
    let finding = until("OpenSearch has the finding", async || {
        let found = reply(http.post(variable("OPENSEARCH_URL") + "/racemark-findings/_search").json(&search)).await;
        found.pointer("/hits/hits/0/_source").cloned()
    })
    .await;
    assert_eq!(finding["finding_info"]["data_sources"], json!(["Phoenix"]));
    assert_eq!([&finding["unmapped"]["evidence"], &finding["unmapped"]["relevance"]], ["proven", "linked"]);
    assert!(items(&finding["evidences"]).any(|call| call["data"]["trace_id"] == SKU42_OPENINFERENCE.seller));

    let audit = until("the model has been asked", async || {
        Some(app.audit().await.unwrap()).filter(|audit| audit.iter().any(|row| row["event"] == "model_asked"))
    })
    .await;
    let answered = |row: &Value| {
        row["event"] == "model_asked" && row["document"]["raw_answer"].as_str().is_some_and(|it| it.starts_with('{'))
    };
    assert!(audit.iter().any(answered), "the model did not begin an answer in JSON: {}", json!(audit));
    app.stop().await;
}

/// A model this small seldom passes the controls. Either way, nothing is proven and nothing is called clean unread.
#[test]
#[ignore = "needs real servers: run by .ci/servers"]
fn a_small_models_reading_ends_in_an_honest_note() {
    let traces: String = race("B-7", 1, 0, "97").iter().map(|trace| format!("{trace}\n")).collect();
    let model = MODEL.replace("detect = false", "");
    let config = format!("redaction.key = 'a key for this test'\n{model}");
    let folder = Folder::new().with("racemark.toml", &config).with("traces.jsonl", &traces);
    let variables = ["LLAMA_URL", "RACEMARK_TEST_TOKEN"].map(|name| (name, variable(name)));
    let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let run = folder.run("analyze traces.jsonl --config racemark.toml --format json", &variables);

    let report: Report = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{}", run.stderr));
    let note = Note::new(&report, None, None).text(usize::MAX);
    println!("{note}");
    let expected = match report.verdict {
        Verdict::Findings => "(possible, found by the model tiny)",
        Verdict::Inconclusive => "The model tiny",
        Verdict::Clean => panic!("the race was called harmless: {note}"),
    };
    assert!(note.contains(expected) && !note.contains("did not answer"), "{note}\n{}", run.stderr);
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run .ci/servers"))
}

/// Null while a server has nothing to give.
async fn reply(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap_or_default()
}

async fn until<T>(what: &str, look: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..300 {
        match look().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
    panic!("gave up waiting until {what}");
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The recording for a project of Phoenix, which takes no JSON, and the number of its spans.
fn as_protobuf(otlp: &Value, project: &str) -> (Vec<u8>, usize) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let attribute = |key: String, value: String| KeyValue {
        key,
        value: Some(AnyValue { value: Some(any_value::Value::StringValue(value)) }),
        ..KeyValue::default()
    };
    let span = |span: &Value| Span {
        trace_id: hex::decode(text(&span["traceId"])).unwrap(),
        span_id: hex::decode(text(&span["spanId"])).unwrap(),
        parent_span_id: hex::decode(text(&span["parentSpanId"])).unwrap(),
        name: text(&span["name"]),
        start_time_unix_nano: text(&span["startTimeUnixNano"]).parse().unwrap(),
        end_time_unix_nano: text(&span["endTimeUnixNano"]).parse().unwrap(),
        attributes: items(&span["attributes"])
            .map(|pair| attribute(text(&pair["key"]), text(&pair["value"]["stringValue"])))
            .collect(),
        ..Span::default()
    };
    let scopes = items(&otlp["resourceSpans"]).flat_map(|batch| items(&batch["scopeSpans"]));
    let spans: Vec<_> = scopes.flat_map(|scope| items(&scope["spans"])).map(span).collect();
    let (count, attributes) = (spans.len(), vec![attribute("openinference.project.name".into(), project.into())]);
    let batch = ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { spans, ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    };
    (TracesData { resource_spans: vec![batch] }.encode_to_vec(), count)
}

//! One incident through four real servers, which `.ci/servers` starts and names in the environment.

use std::fs;
use std::path::Path;
use std::time::Duration;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;
use regex::Regex;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::support::{Folder, made_recent};
use crate::analysis::report::{Note, Report, Verdict};
use crate::outbound::doubles::reader::race;
use crate::outbound::doubles::recorded::SKU42_OPENINFERENCE;
use crate::outbound::scene::shop;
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
    push_to_phoenix(&recording, Some("shop/agents")).await;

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

#[tokio::test]
#[ignore = "needs real servers: run by .ci/servers"]
async fn forty_lost_updates_are_all_found_through_phoenix_in_a_project_and_in_the_default_one() {
    let config = "sources.traces = { type = 'phoenix', url = '${PHOENIX_URL}', projects = ['default'] }";
    let (folder, url) = (Folder::new().with("racemark.toml", config), variable("PHOENIX_URL"));
    let truth = fs::read(Path::new(&variable("RACEMARK_SHARED")).join("shop/truth.json")).unwrap();
    let damaged = serde_json::from_slice::<Value>(&truth).unwrap()["forty-lost-updates"]["damaged"].take();

    // The second copy has other customers and other ids, or Phoenix would take it for the first.
    let recording = shop("forty-lost-updates");
    let ids = Regex::new(r#"(?i)(traceId|spanId)": ?"..."#).unwrap();
    let copy = ids.replace_all(&recording, r#"$1":"abc"#).replace("CUS-5", "CUS-7");
    for (recording, project, service, prefix) in
        [(&recording, Some("support-agent"), "support-agent", "CUS-5"), (&copy, None, "loyalty-agent", "CUS-7")]
    {
        push_to_phoenix(recording, project).await;
        let command = format!("investigate --config racemark.toml --service {service} --format json");
        let run = folder.run(&command, &[("PHOENIX_URL", &url)]);
        let report: Report =
            serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{}{}", run.stdout, run.stderr));
        for customer in items(&damaged).map(|it| it.as_str().unwrap().replace("CUS-5", prefix)) {
            let title = format!("HIGH: lost update on customer/{customer} (proven)");
            assert!(report.findings.iter().any(|finding| finding.title() == title), "{title}: {}", report.explanation);
        }
        assert_eq!(report.findings.len(), 40);
    }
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

/// Moves a recording to ten minutes ago, and waits until Phoenix has all of it.
async fn push_to_phoenix(recording: &str, project: Option<&str>) {
    let (http, url) = (Client::new(), variable("PHOENIX_URL"));
    let (export, spans) = as_protobuf(&serde_json::from_str(&made_recent(recording)).unwrap(), project);
    let push = http.post(format!("{url}/v1/traces")).header("content-type", "application/x-protobuf");
    push.body(export).send().await.unwrap().error_for_status().unwrap();

    // Counting the spans of the last trace is enough, as Phoenix stores them in order.
    let last = &spans.last().unwrap().trace_id;
    let (trace_id, count) = (hex::encode(last), spans.iter().filter(|span| span.trace_id == *last).count());
    until("Phoenix has every span", async || {
        let projects = reply(http.get(format!("{url}/v1/projects"))).await;
        let id = items(&projects["data"]).find(|it| it["name"] == project.unwrap_or("default"))?["id"].as_str()?;
        let stored = reply(http.get(format!("{url}/v1/projects/{id}/spans?trace_id={trace_id}"))).await;
        (items(&stored["data"]).count() == count).then_some(())
    })
    .await;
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

/// The recording for a project of Phoenix, which takes no JSON, and its spans.
fn as_protobuf(otlp: &Value, project: Option<&str>) -> (Vec<u8>, Vec<Span>) {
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
    let attributes = Vec::from_iter(project.map(|name| attribute("openinference.project.name".into(), name.into())));
    let batch = ResourceSpans {
        resource: Some(Resource { attributes, ..Resource::default() }),
        scope_spans: vec![ScopeSpans { spans: spans.clone(), ..ScopeSpans::default() }],
        ..ResourceSpans::default()
    };
    (TracesData { resource_spans: vec![batch] }.encode_to_vec(), spans)
}

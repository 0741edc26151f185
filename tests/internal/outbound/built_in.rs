//! What racemark's own store keeps gives the findings that the spans themselves give.

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use chrono::DateTime;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::scene::{Run, attribute, client, settings};
use crate::analysis::analyze;
use crate::analysis::meaning::Manifest;
use crate::analysis::redact::Redactor;
use crate::analysis::report::{Options, RiskLevel};
use crate::analysis::trace::{History, OtlpEncoding, Recording, ToolCall};
use crate::service::fetch::TraceFetcher;
use crate::service::store::{Database, Services, Store};
use crate::service::traces::{BuiltInStore, Receiver};
use crate::telemetry::clock::Clock;

pub(super) const BUILT_IN: &str = "type = 'otlp'";

fn redactor() -> Redactor {
    Redactor::new("a key for tests", &[], &[])
}

pub(super) struct Filled {
    pub traces: BuiltInStore,
    receiver: Arc<Receiver>,
    _folder: TempDir,
}

impl Filled {
    pub async fn with(otlp: &str, clock: &Clock) -> Self {
        Self::open(Some(redactor()), otlp, clock).await
    }

    pub async fn unredacted(otlp: &str, clock: &Clock) -> Self {
        Self::open(None, otlp, clock).await
    }

    async fn open(redactor: Option<Redactor>, otlp: &str, clock: &Clock) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Database::Sqlite(folder.path().join("test.db")), clock.clone()).await.unwrap();
        let store = store.redacting(redactor);
        let receiver = Receiver::new(store.clone(), clock.clone()).into();
        let filled = Self { traces: BuiltInStore::new(store), receiver, _folder: folder };
        filled.receive(otlp).await;
        filled
    }

    async fn receive(&self, otlp: &str) {
        for request in serde_json::Deserializer::from_str(otlp).into_iter::<Value>() {
            let receipt = self.receiver.receive(request.unwrap().to_string().into(), OtlpEncoding::Json, Services::All);
            assert_eq!(receipt.await.unwrap().reason, None);
        }
    }

    pub fn fetcher(&self, clock: &Clock) -> TraceFetcher {
        let fetcher = TraceFetcher::new(&settings(BUILT_IN), &client(clock), clock.clone());
        fetcher.supply(&self.traces);
        fetcher
    }

    async fn history_of(&self, raw: &History) -> History {
        let (traces, _) =
            self.traces.load(&Vec::from_iter(raw.trace_ids.iter().map(ToString::to_string))).await.unwrap();
        let mut history = Recording::history_of(&Vec::from_iter(traces.values().map(|spans| &*spans.recording)));
        redactor().reconcile(&mut history);
        history
    }
}

/// The verdict, and each finding's title and calls.
fn outcome(history: &History, manifest: &Manifest) -> Vec<String> {
    let options = Options::new(DateTime::UNIX_EPOCH).risk_level(RiskLevel::Low).redactor(Some(redactor()));
    let report = analyze(history, manifest, &options);
    let mut lines = vec![report.verdict.to_string()];
    for finding in &report.findings {
        let calls = Vec::from_iter(finding.tool_calls_involved.iter().map(|call| &call.span_id));
        lines.push(format!("{} {:?} {} {calls:?}", finding.severity, finding.evidence, finding.title()));
    }
    lines.sort();
    lines
}

/// A log's calls as an agent would export them: a tool's span for each.
fn exported(history: &History) -> String {
    let hex =
        |parts: &[&str], digits: usize| crate::vendors::marker::digest(parts.iter().copied())[..digits].to_owned();
    let export = |(place, call): (usize, &ToolCall)| {
        let (trace_id, agent) = (hex(&[&call.trace_id], 16).repeat(2), call.agent.as_deref().unwrap_or("agent"));
        let named = [
            ("gen_ai.operation.name", Some("execute_tool".to_owned())),
            ("gen_ai.tool.name", Some(call.tool.to_string())),
            ("gen_ai.conversation.id", Some(call.session.to_string())),
            ("gen_ai.agent.name", Some(agent.to_owned())),
            ("gen_ai.tool.call.arguments", (!call.args.is_absent()).then(|| call.args.json().to_owned())),
            (
                "gen_ai.tool.call.result",
                Some(call.result.as_recorded())
                    .filter(|it| !it.is_null())
                    .map(|it| it.as_str().map_or(it.to_string(), str::to_owned)),
            ),
            ("service.name", call.origin.service.as_deref().map(str::to_owned)),
            ("host.name", call.origin.host.as_deref().map(str::to_owned)),
            ("process.working_directory", call.origin.cwd.as_deref().map(str::to_owned)),
            ("deployment.environment.name", call.origin.environment.as_deref().map(str::to_owned)),
        ];
        let (own, origin) = named.split_at(6);
        let attributes = |pairs: &[(&str, Option<String>)]| {
            Vec::from_iter(pairs.iter().filter_map(|(key, value)| Some(attribute(key, value.as_ref()?))))
        };
        let span = json!({
            "traceId": trace_id,
            "spanId": format!("{:016x}", place + 1),
            "startTimeUnixNano": (call.during.start + 1).to_string(),
            "endTimeUnixNano": (call.during.end + 1).to_string(),
            "status": call.error.as_ref().map_or(json!({}), |message| json!({ "code": 2, "message": message })),
            "attributes": attributes(own),
        });
        json!({ "resource": { "attributes": attributes(origin) }, "scopeSpans": [{ "spans": [span] }] })
    };
    json!({ "resourceSpans": Vec::from_iter(history.agent_calls().enumerate().map(export)) }).to_string()
}

#[tokio::test]
#[ignore = "needs the labelled data: run by .ci/run"]
async fn stored_calls_give_the_findings_of_the_files_on_every_labelled_set() {
    const SETS: [&str; 7] =
        ["corpus", "hard-cases", "hard-cases-2", "field-cases", "field-cases-2", "field-cases-3", "real-tools"];
    let (shared, clock) = (env::var("RACEMARK_SHARED").unwrap(), Clock::system());
    let (mut differences, mut cases, mut findings) = (Vec::new(), 0, 0);
    for set in SETS.map(|set| Path::new(&shared).join(set)).into_iter().chain(["tests/fixtures/unseen-cases".into()]) {
        let files = walkdir::WalkDir::new(&set).into_iter().map(|entry| entry.unwrap().into_path());
        let traces = Vec::from_iter(files.filter(|path| path.file_stem().is_some_and(|stem| stem == "trace")));
        assert!(!traces.is_empty(), "{}", set.display());
        for path in traces {
            let text = fs::read_to_string(&path).unwrap();
            let read = |text: &str| Recording::read(text.as_bytes()).unwrap().into_history();
            let otlp = if text.contains("\"resourceSpans\"") { text } else { exported(&read(&text)) };
            let raw = read(&otlp);
            let stored = Filled::with(&otlp, &clock).await.history_of(&raw).await;

            let labels: Value =
                serde_json::from_slice(&fs::read(path.with_file_name("expected.json")).unwrap()).unwrap();
            let declared = labels["manifest"].as_str().map(|name| fs::read(set.join("manifests").join(name)).unwrap());
            for manifest in declared.iter().map(|text| Manifest::parse(text).unwrap()).chain([Manifest::default()]) {
                let (of_file, of_store) = (outcome(&raw, &manifest), outcome(&stored, &manifest));
                findings += of_file.len() - 1;
                differences
                    .extend((of_file != of_store).then(|| format!("{}: {of_file:#?} {of_store:#?}", path.display())));
            }
            cases += 1;
        }
    }
    println!("{cases} cases, {findings} findings");
    assert!(differences.is_empty() && findings > cases / 2, "{findings} findings\n{}", differences.join("\n"));
}

#[tokio::test]
async fn a_value_that_only_a_later_request_shows_to_be_private_still_equals_itself() {
    let manifest = Manifest::parse(
        r#"tools.get = { op = "read", resource = "customer/{args.id}", value = "result.shipping_address" }
           tools.set = { op = "update", resource = "customer/{args.id}", value = "args.to" }"#,
    );
    let read =
        |run: Run, address: &str| run.calls("get", json!({ "id": "C-1" }), json!({ "shipping_address": address }));
    let moved = read(Run::new(1, "a", 0), "3 Oak Lane").calls(
        "set",
        json!({ "id": "C-1", "to": "12 Elm Street" }),
        json!("ok"),
    );
    let requests = [moved, read(Run::new(2, "b", 10), "12 Elm Street")].map(|run| run.otlp().to_string()).join("\n");

    let raw = Recording::read(requests.as_bytes()).unwrap().into_history();
    let stored = Filled::with(&requests, &Clock::system()).await.history_of(&raw).await;
    assert_eq!(stored.calls[1].args.value()["to"], stored.calls[2].result.value()["shipping_address"]);
    assert!(!format!("{stored:?}").contains("Elm"));
    assert_eq!(outcome(&stored, &manifest.unwrap()), ["clean"]);
}

#[tokio::test]
async fn records_whose_keys_are_secrets_stay_apart() {
    let run = |number: u32| {
        Run::new(number, "a", 0).calls("get_cart", json!({ "cart_token": format!("c{number}") }), json!({}))
    };
    let requests = Vec::from_iter((1..=1000).map(|number| run(number).otlp()["resourceSpans"][0].take()));
    let request = json!({ "resourceSpans": requests }).to_string();
    let raw = Recording::read(request.as_bytes()).unwrap().into_history();
    let stored = Filled::with(&request, &Clock::system()).await.history_of(&raw).await;
    let keys = std::collections::BTreeSet::from_iter(stored.calls.iter().map(|call| call.args.json()));
    assert!(keys.len() == 1000 && keys.iter().all(|key| key.contains("redacted_secret_")));
}

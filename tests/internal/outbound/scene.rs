//! Set-up that the outbound tests share.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::{Value, json};

use super::doubles::recorded::{MANIFEST, SERVICE, Story};
use super::doubles::{Double, Vendor};
use crate::analysis::meaning::Manifest;
use crate::analysis::report::{Evidence, GapKind, Kind, Report, RiskLevel};
use crate::service::config::InvestigationSettings;
use crate::service::fetch::{AnalyzedTraces, FEW_TRACES, FetchRequest, TraceFetcher};
use crate::telemetry::clock::Clock;
use crate::vendors::http::Client;
use crate::vendors::sources::Window;

pub(super) fn client(clock: &Clock) -> Client {
    // A wait would pass in real time, while the test's clock stands still.
    let mut settings = crate::vendors::http::Settings::default();
    settings.longest_wait = Duration::ZERO;
    Client::with_settings(clock.clone(), &settings).expect("the client builds")
}

pub(super) fn settings<T: serde::de::DeserializeOwned>(toml: &str) -> T {
    toml::from_str(toml).expect("the settings are valid")
}

pub(super) fn fetcher(double: &Double<impl Vendor>, clock: &Clock) -> TraceFetcher {
    TraceFetcher::new(&settings(&double.settings()), &client(clock), clock.clone())
}

/// A look from long enough after the incident for every span to be searchable.
pub(super) async fn look(double: &Double<impl Vendor>, fetch_request: &FetchRequest) -> AnalyzedTraces {
    fetcher(double, &Clock::frozen_at(fetch_request.anchor + TimeDelta::minutes(10))).fetch(fetch_request).await
}

pub(super) fn half_hour_to(time: DateTime<Utc>) -> Window {
    Window { from: time - TimeDelta::minutes(30), to: time }
}

/// An incident at `time` that names only the agents' service.
pub(super) fn incident_at(time: DateTime<Utc>) -> FetchRequest {
    FetchRequest {
        trace_ids: Vec::new(),
        session_ids: Vec::new(),
        resources: Vec::new(),
        possible_records: Vec::new(),
        services: vec![SERVICE.into()],
        environment: None,
        window: half_hour_to(time),
        anchor: time,
        max_traces: InvestigationSettings::default().max_traces,
        traces_for_context: FEW_TRACES,
        deadline: Duration::from_secs(600),
        manifest: Arc::new(Manifest::parse(MANIFEST).expect("the manifest is valid")),
        risk_level: RiskLevel::Medium,
        question_limits: None,
        every_session: false,
        first_proof: None,
    }
}

/// An incident that blames the trace that wrote 97, and knows nothing of the seller.
pub(super) fn incident_of(story: Story) -> FetchRequest {
    FetchRequest { trace_ids: vec![story.overwriter.into()], ..incident_at(story.ended()) }
}

pub(super) fn findings(report: &Report) -> Vec<(Kind, Evidence)> {
    report.findings.iter().map(|finding| (finding.kind, finding.evidence)).collect()
}

/// Of the stages `named`, `resources`, `records`, `service`, `other_services` and `writers`.
pub(super) fn traces_by_stage(report: &Report) -> Vec<usize> {
    report.coverage.stages.iter().map(|stage| stage.traces).collect()
}

/// The causes and cures of the gaps of one kind.
pub(super) fn gaps(report: &Report, kind: GapKind) -> String {
    let gaps = report.coverage.gaps.iter().filter(|gap| gap.kind == kind);
    gaps.map(|gap| format!("{} {}\n", gap.cause, gap.cure)).collect()
}

/// A time in made-up traces, in seconds from their incident.
pub(crate) fn at(seconds: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(1_772_445_600 + seconds, 0).expect("a valid time")
}

/// A made-up trace of one agent run, whose calls are 200 ms apart.
pub(crate) struct Run {
    words: Option<&'static str>,
    number: u32,
    start: DateTime<Utc>,
    session: String,
    user: Option<&'static str>,
    resource: Vec<Value>,
    calls: Vec<(&'static str, Value, Value)>,
}

impl Run {
    pub(crate) fn new(number: u32, session: &str, seconds: i64) -> Self {
        let resource = vec![attribute("service.name", SERVICE)];
        Self {
            words: None,
            number,
            start: at(seconds),
            session: session.into(),
            user: None,
            resource,
            calls: Vec::new(),
        }
    }

    pub(crate) fn trace_id(number: u32) -> String {
        format!("{number:032x}")
    }

    pub(crate) fn with(mut self, key: &str, value: &str) -> Self {
        self.resource.retain(|attribute| attribute["key"] != key);
        self.resource.push(attribute(key, value));
        self
    }

    pub(crate) fn calls(mut self, tool: &'static str, arguments: Value, result: Value) -> Self {
        self.calls.push((tool, arguments, result));
        self
    }

    /// What its model says before the calls.
    pub(crate) fn saying(self, words: &'static str) -> Self {
        Self { words: Some(words), ..self }
    }

    pub(crate) fn for_user(self, user: &'static str) -> Self {
        Self { user: Some(user), ..self }
    }

    pub(crate) fn reads(self, sku: &str, count: u32) -> Self {
        self.calls("get_inventory_count", json!({"sku": sku}), json!({"count": count}))
    }

    pub(crate) fn writes(self, sku: &str, count: u32) -> Self {
        self.calls("update_inventory_count", json!({"sku": sku, "count": count}), json!({"ok": true}))
    }

    pub(crate) fn otlp(&self) -> Value {
        let nanos = |millis: usize| (self.start.timestamp_millis() + millis as i64).to_string() + "000000";
        let span_id = |index: usize| format!("{:08x}{:08x}", self.number, index + 1);
        let span = |index: usize, from: usize, to: usize, attributes: Vec<Value>| {
            json!({
                "traceId": Self::trace_id(self.number),
                "spanId": span_id(index),
                "parentSpanId": if index == 0 { String::new() } else { span_id(0) },
                "name": "step",
                "startTimeUnixNano": nanos(from),
                "endTimeUnixNano": nanos(to),
                "attributes": attributes,
            })
        };
        let mut root = vec![
            attribute("gen_ai.operation.name", "invoke_agent"),
            attribute("gen_ai.conversation.id", &self.session),
        ];
        root.extend(self.user.map(|user| attribute("user.id", user)));
        let mut spans = vec![span(0, 0, self.calls.len() * 200 + 200, root)];
        spans.extend(self.words.map(|words| {
            let output = json!([{ "role": "assistant", "parts": [{ "type": "text", "content": words }] }]).to_string();
            span(
                999,
                10,
                100,
                vec![attribute("gen_ai.operation.name", "chat"), attribute("gen_ai.output.messages", &output)],
            )
        }));
        for (index, (tool, arguments, result)) in (1..).zip(&self.calls) {
            let attributes = vec![
                attribute("gen_ai.operation.name", "execute_tool"),
                attribute("gen_ai.tool.name", tool),
                attribute("gen_ai.tool.call.arguments", &arguments.to_string()),
                attribute("gen_ai.tool.call.result", &result.to_string()),
            ];
            spans.push(span(index, index * 200, index * 200 + 50, attributes));
        }
        json!({"resourceSpans": [{"resource": {"attributes": self.resource}, "scopeSpans": [{"spans": spans}]}]})
    }
}

pub(super) fn attribute(key: &str, value: &str) -> Value {
    json!({"key": key, "value": {"stringValue": value}})
}

/// A recording of the shared shop, in OTLP.
pub(crate) fn shop(name: &str) -> String {
    let shared = std::env::var("RACEMARK_SHARED").expect("RACEMARK_SHARED names the folder of recorded traces");
    let file = std::fs::File::open(format!("{shared}/shop/{name}.json.gz")).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap()
}

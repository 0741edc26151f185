//! Spans for tests, and one lost update to be told in every format.

use chrono::{DateTime, SecondsFormat};
use racemark::report::{Evidence, Kind};
use serde_json::{Map, Value, json};

use super::{calls, fields, report};

pub(super) const MANIFEST: &str = r#"
    tools.get_stock = { op = "read", resource = "stock/{args.sku}", value = "result.count" }
    tools.set_stock = { op = "update", resource = "stock/{args.sku}", value = "args.count" }
"#;

const EPOCH_MILLIS: i64 = 1_772_445_600_000;

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub(super) trace: u128,
    pub(super) id: u64,
    pub(super) parent: Option<u64>,
    pub(super) name: String,
    /// In nanoseconds, like `end`.
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) attributes: Map<String, Value>,
    pub(super) error: Option<&'static str>,
}

/// A root span of the first trace, with times in milliseconds.
pub(super) fn span(id: u64, name: &str, (start, end): (i64, i64), attributes: Value) -> Span {
    let nanos = |millis: i64| (EPOCH_MILLIS + millis) * 1_000_000;
    let attributes = attributes.as_object().cloned().expect("attributes are an object");
    Span {
        trace: 1,
        id,
        parent: None,
        name: name.to_owned(),
        start: nanos(start),
        end: nanos(end),
        attributes,
        error: None,
    }
}

pub(super) fn agent(id: u64, name: &str, during: (i64, i64)) -> Span {
    span(id, name, during, json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}))
}

pub(super) fn tool(id: u64, name: &str, during: (i64, i64), args: Value) -> Span {
    let attributes = json!({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name});
    span(id, name, during, attributes).with("gen_ai.tool.call.arguments", args.to_string())
}

/// A model's answer that asks for calls, each an id, a tool and arguments.
pub(super) fn model(id: u64, during: (i64, i64), requests: &[(&str, &str, Value)]) -> Span {
    let part = |(id, name, args): &(&str, &str, Value)| json!({"type": "tool_call", "id": id, "name": name, "arguments": args});
    let output = json!([{"role": "assistant", "parts": requests.iter().map(part).collect::<Value>()}]);
    span(id, "chat", during, json!({"gen_ai.operation.name": "chat", "gen_ai.output.messages": output.to_string()}))
}

impl Span {
    pub(super) fn under(self, parent: u64) -> Self {
        Self { parent: Some(parent), ..self }
    }

    pub(super) fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.attributes.insert(key.to_owned(), value.into());
        self
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.attributes.get(key)?.as_str()
    }

    pub(super) fn trace_hex(&self) -> String {
        format!("{:032x}", self.trace)
    }

    pub(super) fn otlp(&self) -> Value {
        let pair = |(key, value): (&String, &Value)| json!({"key": key, "value": {"stringValue": value}});
        json!({
            "traceId": self.trace_hex(), "spanId": hex(self.id), "parentSpanId": self.parent.map(hex).unwrap_or_default(),
            "name": self.name, "startTimeUnixNano": self.start.to_string(), "endTimeUnixNano": self.end.to_string(),
            "attributes": self.attributes.iter().map(pair).collect::<Value>(),
            "status": {"code": if self.error.is_some() { 2 } else { 0 }, "message": self.error},
        })
    }
}

pub(super) fn hex(id: u64) -> String {
    format!("{id:016x}")
}

pub(super) fn date(nanos: i64) -> String {
    DateTime::from_timestamp_nanos(nanos).to_rfc3339_opts(SecondsFormat::Micros, true)
}

pub(super) fn otlp_of(spans: impl IntoIterator<Item = Value>) -> Value {
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]});
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": Value::from_iter(spans)}]}]})
}

pub(super) fn otlp(spans: &[Span]) -> String {
    otlp_of(spans.iter().map(Span::otlp)).to_string()
}

/// Session `a` reads 100 and writes 97. In between, `b` reads, fails once, and writes 95.
///
/// The two traces' ids differ only beyond what a float holds, and the spans' ids are beyond an `i64`.
pub(super) fn lost_update() -> Vec<Span> {
    let read = |id, during| {
        tool(id, "get_stock", during, json!({"sku": "S"})).with("gen_ai.tool.call.result", r#"{"count":100}"#)
    };
    let write = |id, during, count: u32| tool(id, "set_stock", during, json!({"sku": "S", "count": count}));
    let session = |name: &str, trace: u128, spans: Vec<Span>| {
        let root = agent(u64::MAX, "clerk", (0, 900)).with("gen_ai.conversation.id", name);
        let children = spans.into_iter().map(|span| Span { id: u64::MAX - span.id, ..span.under(u64::MAX) });
        children.chain([root]).map(move |span| Span { trace, ..span })
    };
    let done = |write: Span| write.with("gen_ai.tool.call.result", r#"{"ok":true}"#);
    let failed = Span { error: Some("out of paper"), ..write(4, (300, 310), 95) };
    let a = session("a", u128::MAX - 1, vec![read(1, (100, 110)), done(write(2, (500, 510), 97))]);
    a.chain(session("b", u128::MAX - 2, vec![read(3, (200, 210)), failed, done(write(5, (400, 410), 95))])).collect()
}

#[track_caller]
pub(super) fn assert_tells_the_lost_update(document: impl AsRef<[u8]>) {
    let calls = calls(&document);
    let expected = json!([
        ["a", "clerk", "get_stock", {"sku": "S"}, {"count": 100}, null],
        ["b", "clerk", "get_stock", {"sku": "S"}, {"count": 100}, null],
        ["b", "clerk", "set_stock", {"sku": "S", "count": 95}, null, "out of paper"],
        ["b", "clerk", "set_stock", {"sku": "S", "count": 95}, {"ok": true}, null],
        ["a", "clerk", "set_stock", {"sku": "S", "count": 97}, {"ok": true}, null],
    ]);
    assert_eq!(fields(&calls, &["session", "agent", "tool", "args", "result", "error"]), expected);
    assert_eq!(
        fields(&calls[..1], &["start", "end"]),
        json!([["2026-03-02T10:00:00.100Z", "2026-03-02T10:00:00.110Z"]])
    );

    let report = report(&document, MANIFEST);
    let findings: Vec<_> = report.findings.iter().map(|finding| (finding.kind, finding.evidence)).collect();
    assert_eq!((findings, report.trace_ids.len()), (vec![(Kind::LostUpdate, Evidence::Proven)], 2));
    assert!(report.coverage.gaps.is_empty(), "{:?}", report.coverage.gaps);
}

//! OpenTelemetry spans in each of their encodings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1 as proto;
use prost::Message;
use serde_json::{Value, json};

use super::scene::{Span, assert_tells_the_lost_update, date, hex, lost_update, otlp, otlp_of};
use super::{calls, fields, gzip, lines, read_and_skipped};

fn each(write: impl Fn(&Span) -> Value) -> Vec<Value> {
    lost_update().iter().map(write).collect()
}

#[test]
fn otlp_json_whole_in_lines_and_in_gzip() {
    let in_lines = lines(each(|span| otlp_of([span.otlp()])));
    let (first, second) = in_lines.split_at(in_lines.len() / 2);
    assert_tells_the_lost_update(otlp(&lost_update()));
    assert_tells_the_lost_update(&in_lines);
    assert_tells_the_lost_update([gzip(first), gzip(second)].concat());
}

#[test]
fn tempo() {
    let trace = otlp_of(each(|span| {
        let mut own = span.otlp();
        own["traceId"] = STANDARD.encode(span.trace.to_be_bytes()).into();
        own["spanId"] = STANDARD.encode(span.id.to_be_bytes()).into();
        own["parentSpanId"] = span.parent.map(|id| STANDARD.encode(id.to_be_bytes())).into();
        own["status"]["code"] = span.error.map(|_| "STATUS_CODE_ERROR").into();
        own
    }));
    assert_tells_the_lost_update(json!({"trace": trace, "metrics": {}}).to_string());
    assert_tells_the_lost_update(json!({"batches": trace["resourceSpans"]}).to_string());
}

fn request(span: &Span) -> Vec<u8> {
    let pair = |key: &String| KeyValue {
        key: key.clone(),
        value: Some(AnyValue { value: span.text(key).map(|text| any_value::Value::StringValue(text.to_owned())) }),
        ..KeyValue::default()
    };
    let spans = vec![proto::Span {
        trace_id: span.trace.to_be_bytes().into(),
        span_id: span.id.to_be_bytes().into(),
        parent_span_id: span.parent.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        start_time_unix_nano: span.start as u64,
        end_time_unix_nano: span.end as u64,
        attributes: span.attributes.keys().map(pair).collect(),
        status: span.error.map(|message| proto::Status { message: message.to_owned(), code: 2 }),
        ..proto::Span::default()
    }];
    let scope_spans = vec![proto::ScopeSpans { spans, ..proto::ScopeSpans::default() }];
    proto::TracesData { resource_spans: vec![proto::ResourceSpans { scope_spans, ..Default::default() }] }
        .encode_to_vec()
}

#[test]
fn otlp_protobuf_bare_and_after_lengths() {
    let requests: Vec<Vec<u8>> = lost_update().iter().map(request).collect();
    let framed: Vec<u8> =
        requests.iter().flat_map(|own| [&(own.len() as u32).to_be_bytes()[..], own].concat()).collect();
    assert_tells_the_lost_update(requests.concat());
    assert_tells_the_lost_update(&framed);

    let (calls, skipped, examples) = read_and_skipped(&framed[..framed.len() - 9]);
    assert_eq!((calls, skipped), (5, 1));
    assert!(examples[0].contains("damaged or cut short"), "{examples:?}");
}

#[test]
fn jaeger() {
    let spans = each(|span| {
        let tags = span.attributes.iter().map(|(key, value)| json!({"key": key, "type": "string", "value": value}));
        let fields = json!([{"key": "event", "value": "exception"}, {"key": "exception.message", "value": span.error}]);
        json!({
            "traceID": span.trace_hex(), "spanID": hex(span.id), "operationName": span.name, "processID": "p1",
            "references": span.parent.map(|id| json!([{"refType": "CHILD_OF", "spanID": hex(id)}])),
            "startTime": span.start / 1000, "duration": (span.end - span.start) / 1000,
            "tags": tags.chain([json!({"key": "error", "value": span.error.is_some()})]).collect::<Value>(),
            "logs": span.error.map(|_| json!([{"fields": fields}])),
        })
    });
    let trace = json!({"spans": spans, "processes": {"p1": {"serviceName": "shop", "tags": null}}});
    assert_tells_the_lost_update(json!({"data": [trace], "errors": null}).to_string());
    assert_tells_the_lost_update(trace.to_string());
}

#[test]
fn the_python_console_exporter_among_other_output() {
    let spans = each(|span| {
        json!({
            "name": span.name, "context": {"trace_id": format!("0x{}", span.trace_hex()), "span_id": format!("0x{}", hex(span.id))},
            "kind": "SpanKind.INTERNAL", "parent_id": span.parent.map(|id| format!("0x{}", hex(id))),
            "start_time": date(span.start), "end_time": date(span.end), "attributes": span.attributes,
            "status": {"status_code": span.error.map_or("UNSET", |_| "ERROR"), "description": span.error},
        })
    });
    let printed: Vec<String> = spans.iter().map(|span| format!("{span:#}\n")).collect();
    assert_tells_the_lost_update(printed.concat());
    assert_eq!(read_and_skipped(format!("[INFO] starting\n{}", printed.join("{'said': 'the agent'}\n"))).0, 5);
}

#[test]
fn a_flat_list_with_integers_for_ids() {
    let spans = each(|span| {
        json!({
            "name": span.name, "context": {"trace_id": format!("<{}>", span.trace), "span_id": span.id},
            "parent": {"span_id": span.parent}, "start_time": span.start, "end_time": span.end,
            "attributes": span.attributes, "status": {"code": span.error.map(|_| 2), "message": span.error},
        })
    });
    assert_tells_the_lost_update(json!({"spans": spans}).to_string().replace("\"<", "").replace(">\"", ""));
}

#[test]
fn a_phoenix_data_frame() {
    assert_tells_the_lost_update(lines(each(|span| {
        json!({
            "name": span.name, "span_kind": if span.parent.is_some() { "TOOL" } else { "AGENT" },
            "context.trace_id": span.trace_hex(), "context.span_id": hex(span.id), "parent_id": span.parent.map(hex),
            "start_time": span.start / 1_000_000, "end_time": span.end / 1_000_000,
            "status_code": span.error.map_or("OK", |_| "ERROR"), "status_message": span.error,
            "attributes.session": {"id": span.text("gen_ai.conversation.id")},
            "attributes.input.value": span.text("gen_ai.tool.call.arguments"),
            "attributes.output.value": span.text("gen_ai.tool.call.result"),
        })
    })));
}

#[test]
fn real_servers_give_the_same_two_calls() {
    let read = |name: &str| {
        let path = format!("{}/tests/fixtures/formats/{name}", env!("CARGO_MANIFEST_DIR"));
        fields(&calls(std::fs::read(path).unwrap()), &["id", "trace_id", "session", "tool", "args"])
    };
    let pushed = read("otlp.pb");
    assert_eq!(
        (&pushed[0][0], &pushed[1][0], &pushed[1][3]),
        (&json!("call_a"), &json!("call_b"), &json!("update_order"))
    );
    for name in ["jaeger-ui.json", "jaeger-v3.json", "zipkin.json", "phoenix.json", "phoenix-otlp.json"] {
        assert_eq!(read(name), pushed, "{name}");
    }
}

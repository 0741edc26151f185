//! What `POST /v1/traces` takes, and how it refuses.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};

use super::{INGEST_TOKEN, export, race, start};
use crate::serve::app::{ACCESS_TOKEN, TestApp, assert_has, reply_to, text};

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

fn protobuf(names: &[&str]) -> Vec<u8> {
    let span = |(id, name): (u8, &&str)| Span {
        trace_id: vec![7; 16],
        span_id: vec![id; 8],
        name: (*name).into(),
        ..Span::default()
    };
    let scope_spans = vec![ScopeSpans { spans: (1..).zip(names).map(span).collect(), ..ScopeSpans::default() }];
    ExportTraceServiceRequest { resource_spans: vec![ResourceSpans { scope_spans, ..ResourceSpans::default() }] }
        .encode_to_vec()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

async fn post(app: &TestApp, kind: &str, packing: &str, body: Vec<u8>) -> (u16, Vec<u8>) {
    let reply =
        export(app).header("content-type", kind).header("content-encoding", packing).body(body).send().await.unwrap();
    assert_eq!(reply.headers()["content-type"], if kind == PROTOBUF { PROTOBUF } else { JSON });
    (reply.status().as_u16(), reply.bytes().await.unwrap().into())
}

async fn metric(app: &TestApp, series: &str) -> String {
    let metrics = app.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap().trim().into()
}

#[tokio::test]
async fn each_encoding_is_taken_and_a_span_that_is_sent_again_is_stored_once() {
    let (app, spans) = (start().await, protobuf(&["a", "b"]));
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflated.write_all(&spans).unwrap();
    for (packing, body) in
        [("identity", spans.clone()), ("gzip", gzip(&spans)), ("deflate", deflated.finish().unwrap()), ("", vec![])]
    {
        assert_eq!(post(&app, PROTOBUF, packing, body).await, (200, vec![]), "{packing}");
    }
    let span = |id: &str| json!({ "traceId": "07".repeat(16), "spanId": id.repeat(8), "startTimeUnixNano": 1, "unknown": [1] });
    let request = json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": [span("0A"), span("0a")] }] }] }).to_string();
    for (packing, body) in [("gzip", gzip(request.as_bytes())), ("", request.into()), ("", "{}".into())] {
        assert_eq!(post(&app, "application/json; charset=utf-8", packing, body).await, (200, "{}".into()));
    }
    assert_eq!(app.rows_in("spans").await, 3);
    assert_eq!(metric(&app, r#"racemark_spans_total{outcome="repeated"}"#).await, "7");
}

#[tokio::test]
async fn an_unreadable_span_costs_only_itself_and_is_counted() {
    let (app, mut spans) = (start().await, protobuf(&["first", "broken", "last"]));
    let name = spans.windows(6).position(|bytes| bytes == b"broken").unwrap();
    spans[name] = 0xFF;
    let (status, reply) = post(&app, PROTOBUF, "", spans).await;
    let partial = ExportTraceServiceResponse::decode(&*reply).unwrap().partial_success.unwrap();
    assert_eq!((status, partial.rejected_spans, app.rows_in("spans").await), (200, 1, 2));
    assert_has(&partial.error_message, "UTF-8");

    let span = |trace_id: &str, id: &str| json!({ "traceId": trace_id, "spanId": id });
    let spans = [json!(5), json!({ "spanId": "ab" }), span("00", "ab"), span("a\0b", "ab"), span("cd", "ab")];
    let (status, reply) =
        reply_to(export(&app).json(&json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] }))).await;
    assert_eq!((status, &reply["partialSuccess"]["rejectedSpans"], app.rows_in("spans").await), (200, &json!("4"), 3));
    assert_eq!(metric(&app, r#"racemark_spans_total{outcome="rejected"}"#).await, "5");
}

#[tokio::test]
async fn a_span_that_would_take_many_times_its_room_is_rejected() {
    let app = start().await;
    let (_, reply) = post(&app, PROTOBUF, "", protobuf(&[&"x".repeat(5 << 20), "small"])).await;
    assert_has(&String::from_utf8_lossy(&reply), "over 4 MiB");
    let wordy = crate::outbound::scene::Run::new(1, "a", 0).with("service.name", &"x".repeat(6000)).otlp();
    assert_has(
        text(&reply_to(export(&app).json(&wordy)).await.1["partialSuccess"]["errorMessage"]),
        "1500 bytes in all",
    );
    assert_eq!(app.rows_in("spans").await, 1);
}

#[tokio::test]
async fn what_cannot_be_taken_is_refused_with_its_cause_and_stores_nothing() {
    let (app, whole) = (start().await, protobuf(&["a", "b"]));
    let countless = format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{}0]}}]}}]}}"#, "0,".repeat(100_000));
    for (kind, packing, body, status, cause) in [
        (PROTOBUF, "", [&whole[..], &whole[..whole.len() - 3]].concat(), 400, "not OTLP protobuf"),
        (PROTOBUF, "", race()[0].to_string().into(), 400, "not OTLP protobuf"),
        (PROTOBUF, "gzip", whole.clone(), 400, "could not be unpacked"),
        (PROTOBUF, "gzip", gzip(&vec![0; 1 << 20]).repeat(65), 413, "over the limit"),
        (PROTOBUF, "br", whole.clone(), 415, "gzip"),
        (JSON, "", race()[0].to_string()[..400].into(), 400, "not JSON"),
        (JSON, "", vec![], 400, "not JSON"),
        (JSON, "", "[1]".into(), 400, "not OTLP"),
        (JSON, "", format!("{} {{}}", race()[0]).into(), 400, "more than one"),
        (JSON, "", countless.into(), 413, "at most 100000 spans"),
        ("text/plain", "", whole.clone(), 415, PROTOBUF),
    ] {
        let (actual, reply) = post(&app, kind, packing, body).await;
        assert_eq!(actual, status, "{cause}");
        assert_has(&String::from_utf8_lossy(&reply), cause);
        assert!(reply.starts_with(if kind == PROTOBUF { b"\x12" } else { br#"{"message":"# }), "{cause}");
    }
    assert_eq!(app.rows_in("spans").await, 0);
}

#[tokio::test]
async fn an_agents_token_sends_spans_and_does_nothing_else() {
    let (app, [request, _]) = (start().await, race());
    let as_holder_of =
        async |token: &str| reply_to(app.request(Method::POST, "/v1/traces").bearer_auth(token).json(&request)).await;
    assert_eq!(as_holder_of("wrong").await.0, 401);
    let (status, reply) = as_holder_of(&format!("billing-{INGEST_TOKEN}")).await;
    assert_has(text(&reply["partialSuccess"]["errorMessage"]), r#"may not send spans of the service "ops-agent""#);
    assert_eq!((status, app.rows_in("spans").await), (200, 0));
    assert_eq!(as_holder_of(ACCESS_TOKEN).await, (200, json!({})));

    let description = app.get("/openapi.json").await.1;
    for (path, item) in description["paths"].as_object().unwrap().iter().filter(|(it, _)| it.starts_with("/v1/")) {
        for method in item.as_object().unwrap().keys().filter(|_| path != "/v1/traces") {
            let request = app.request(method.to_uppercase().parse().unwrap(), &path.replace(['{', '}'], ""));
            assert_eq!(reply_to(request.bearer_auth(INGEST_TOKEN).json(&json!({}))).await.0, 403, "{method} {path}");
        }
    }
    let sign_in =
        app.request(Method::POST, "/sign-in").body(format!("name=eve&token={INGEST_TOKEN}")).send().await.unwrap();
    assert!(sign_in.status() == 401 && !sign_in.headers().contains_key("set-cookie"));
}

#[tokio::test]
async fn without_the_source_the_route_is_off() {
    let (status, reply): (u16, Value) = TestApp::start("").await.post("/v1/traces", race()[0].clone()).await;
    assert_eq!(status, 404);
    assert_has(text(&reply["message"]), r#"type = "otlp""#);
}

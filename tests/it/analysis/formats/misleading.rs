//! Traces that misstate what ran, or who ran it.

use racemark::report::{GapKind, Kind};
use serde_json::{Value, json};

use super::scene::{MANIFEST, Span, agent, model, otlp, span, tool};
use super::{calls, fields, lines, report};

const CALL_ID: &str = "gen_ai.tool.call.id";
const RESULT: &str = "gen_ai.tool.call.result";

fn kinds(document: impl AsRef<[u8]>, manifest: &str) -> Vec<Kind> {
    report(document, manifest).findings.iter().map(|finding| finding.kind).collect()
}

fn tracing_faults(spans: &[Span]) -> Vec<String> {
    let gap = report(otlp(spans), MANIFEST).coverage.gaps.into_iter().find(|gap| gap.kind == GapKind::FaultyTracing);
    gap.inspect(|gap| assert!(!gap.inconclusive)).map(|gap| gap.examples).unwrap_or_default()
}

#[test]
fn nested_calls_with_their_own_ids_are_siblings_only_if_one_answer_asked_for_them() {
    let args = json!({"sku": "S"});
    let order = |id: u64, call_id| {
        let name = "claude_agent_sdk.tool.order";
        span(id, name, (10 + id as i64, 50), json!({"gen_ai.operation.name": "execute_tool"})).with(CALL_ID, call_id)
    };
    let mut spans = vec![order(2, "a"), order(3, "b").under(2), order(4, "c").under(3)];
    assert_eq!(fields(&calls(otlp(&spans)), &["parent"]), json!([[null], ["a"], ["b"]]));

    spans.push(model(1, (0, 5), &["a", "b", "c"].map(|id| (id, "order", args.clone()))));
    let sibling = json!(["order", null, "turn-1"]);
    assert_eq!(fields(&calls(otlp(&spans)), &["tool", "parent", "turn"]), json!([sibling, sibling, sibling]));
}

#[test]
fn a_call_and_the_request_that_carried_it_are_one_call() {
    let args = json!({"sku": "S"});
    let request = json!({"name": "get_stock", "arguments": args});
    for recorded in [request.clone(), json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": request})] {
        let client = tool(2, "get_stock", (5, 45), recorded)
            .with(RESULT, json!({"jsonrpc": "2.0", "id": 7, "result": {"count": 1}}).to_string());
        let spans = [tool(1, "mcp__shop__get_stock", (0, 50), args.clone()), client.under(1)];
        assert_eq!(fields(&calls(otlp(&spans)), &["args", "result"]), json!([[args, {"count": 1}]]));
    }
    assert_eq!(calls(otlp(&[tool(1, "schedule", (0, 5), request.clone())]))[0]["args"], request);
}

#[test]
fn arguments_and_results_come_out_of_messages_in_events() {
    let event = |key: &str, part: Value| {
        let messages = json!([{"role": "tool", "parts": [part]}]).to_string();
        json!({"name": "gen_ai.client.inference.operation.details", "attributes": {key: messages}})
    };
    let mut call = span(1, "execute_tool set_stock", (0, 5), json!({})).otlp();
    call["events"] = json!([
        event("gen_ai.input.messages", json!({"type": "tool_call", "id": "c", "arguments": {"sku": "S"}})),
        event(
            "gen_ai.output.messages",
            json!({"type": "tool_call_response", "response": [{"text": "{\"ok\": false}"}]})
        ),
    ]);
    let calls = calls(json!({"resourceSpans": [{"scopeSpans": [{"spans": [call]}]}]}).to_string());
    assert_eq!(fields(&calls, &["id", "args", "result"]), json!([["c", {"sku": "S"}, {"ok": false}]]));
}

#[test]
fn a_log_may_nest_pythons_arguments() {
    let log = lines([json!({"tool": "set_stock", "args": {"args": ["S"], "kwargs": {"count": 1}}})]);
    assert_eq!(calls(log)[0]["args"], json!({"arg0": "S", "count": 1}));
}

#[test]
fn a_bare_argument_takes_the_name_that_other_calls_give_it() {
    let bare = |name| tool(1, name, (0, 5), Value::Null).with("gen_ai.tool.call.arguments", "SKU-1");
    let args_beside = |call: Span, other: Span| calls(otlp(&[call, other]))[0]["args"].clone();
    let write = tool(2, "set_stock", (10, 15), json!({"sku": "SKU-1", "count": 1}));
    let named = json!({"sku": "SKU-1"});
    assert_eq!(args_beside(bare("get_stock"), tool(2, "get_stock", (10, 15), json!({"sku": "SKU-2"}))), named);
    assert_eq!(args_beside(bare("get_stock").with(RESULT, r#"{"id": "SKU-1"}"#), write.clone()), named);
    assert_eq!(args_beside(bare("search").with(RESULT, "[]"), write), "SKU-1");
}

/// One user reads, a second reads and writes, and the first writes from their old read.
fn one_session_for(users: [&str; 2]) -> Vec<Span> {
    let read = |id, at| tool(id, "get_stock", (at, at + 5), json!({"sku": "S"})).with(RESULT, r#"{"count": 12}"#);
    let write = |id, at, count: u32| tool(id, "set_stock", (at, at + 5), json!({"sku": "S", "count": count}));
    let message = |trace: u64, user: &str, calls: Vec<Span>| {
        let start = trace as i64 * 100;
        let root = agent(trace, "clerk", (start, start + 50)).with("session.id", "main").with("user.id", user);
        let spans = calls.into_iter().map(|call| call.under(trace)).chain([root]);
        spans.map(|span| Span { trace: trace.into(), ..span }).collect::<Vec<_>>()
    };
    [
        message(1, users[0], vec![read(11, 110)]),
        message(2, users[1], vec![read(21, 210), write(22, 220, 8)]),
        message(3, users[0], vec![write(31, 310, 10)]),
    ]
    .concat()
}

#[test]
fn users_who_share_a_session_id_have_a_session_each() {
    let spans = one_session_for(["ann@example.com", "bo@example.com"]);
    assert_eq!(kinds(otlp(&spans), MANIFEST), [Kind::LostUpdate]);
    assert_eq!(tracing_faults(&spans), ["2 users share the session id \"main\"; each was read as a session"]);
    assert!(!lines(calls(otlp(&spans))).contains("example.com"));

    let spans = one_session_for(["ann", "ann"]);
    assert!(calls(otlp(&spans)).iter().all(|call| call["session"] == "main"));
    assert!(tracing_faults(&spans).is_empty());
}

#[test]
fn a_tool_span_with_no_parent_is_reported() {
    let spans = [tool(1, "get_stock", (0, 5), json!({"sku": "S"}))];
    assert_eq!(tracing_faults(&spans), ["spans of get_stock have no parent"]);
}

#[test]
fn a_call_that_paused_for_approval_did_not_run() {
    let manifest = r#"tools.refund = { op = "create", resource = "refund/{args.order}" }"#;
    let refund = |id, at| tool(id, "refund", (at, at + 5), json!({"order": "O-1"}));
    let found = |first: Span| kinds(otlp(&[first, refund(2, 100).with(RESULT, r#"{"id": "R-1"}"#)]), manifest);
    let failed = |error| Span { error: Some(error), ..refund(1, 0) };
    assert_eq!(found(failed("Refund? timeout: 30")), [Kind::DuplicateEffect]);
    assert_eq!(found(failed("Refund? timeout: 30").with("error.type", "langgraph.errors.GraphInterrupt")), []);
    assert_eq!(found(failed("GraphInterrupt((Interrupt(value='Refund? timeout: 30'),))")), []);
}

#[test]
fn a_call_that_never_ended_does_not_overlap_the_next_hour() {
    let manifest =
        r#"tools.set_stock = { op = "update", resource = "stock/{args.sku}", value = "args.count", blind = true }"#;
    let found = |seconds_later: u32| {
        let start = 1_772_445_600 + seconds_later;
        let log = [
            json!({"session": "a", "tool": "set_stock", "args": {"sku": "S", "count": 1}, "start": 1_772_445_600, "end": null}),
            json!({"session": "b", "tool": "set_stock", "args": {"sku": "S", "count": 2}, "start": start, "end": start + 1}),
        ];
        kinds(lines(log), manifest)
    };
    assert_eq!(found(2), [Kind::WriteWrite]);
    assert_eq!(found(3600), []);
}

#[test]
fn mlflow_and_agentcore_spans_are_read() {
    let span = |attributes: Value| json!({"trace_id": "t1", "span_id": "s1", "name": "get_stock", "start_time_unix_nano": 1_772_445_600_000_000_000_u64, "attributes": attributes});
    let quoted = json!({"mlflow.spanType": "\"TOOL\"", "mlflow.spanInputs": "{\"sku\": \"S\"}", "mlflow.spanOutputs": "\"none left\""});
    let mlflow = json!({"info": {"trace_metadata": {"mlflow.trace.session": "s"}}, "data": {"spans": [span(quoted)]}});
    let genai = json!({"gen_ai.operation.name": "execute_tool", "session.id": "s", "gen_ai.tool.call.arguments": {"sku": "S"}, RESULT: "none left"});
    let agentcore = json!([{"timestamp": "2026-03-02 10:00:00.000", "raw_otel_json": span(genai)}]);
    for document in [mlflow, agentcore] {
        let read = fields(&calls(document.to_string()), &["session", "tool", "args", "result"]);
        assert_eq!(read, json!([["s", "get_stock", {"sku": "S"}, "none left"]]), "{document}");
    }
}

#[test]
fn a_database_span_says_what_the_tool_above_it_does() {
    let call = |session: &str, id: u64, name: &str, statement: &str, result: Value| {
        let during = (id as i64 * 10, id as i64 * 10 + 5);
        let call = tool(id, name, during, json!({"clave": "S-1"})).with(RESULT, result.to_string());
        let query = span(id + 100, "query", during, json!({ "db.query.text": statement })).under(id);
        [call.with("gen_ai.conversation.id", session), query].map(|span| Span { trace: id.into(), ..span })
    };
    let read = |session, id| call(session, id, "uno", "SELECT n FROM stock WHERE id = 'S-1'", json!({"n": 100}));
    let found = |[first, second]: [&str; 2]| {
        let write =
            |session, id, n| call(session, id, "dos", &format!("UPDATE stock SET n = {n} WHERE id = 'S-1'"), json!(1));
        kinds(otlp(&[read("a", 1), read("b", 2), write("b", 3, first), write("a", 4, second)].concat()), "")
    };
    assert_eq!(found(["95", "97"]), [Kind::LostUpdate]);
    assert_eq!(found(["n - 5", "n - 3"]), []);
}

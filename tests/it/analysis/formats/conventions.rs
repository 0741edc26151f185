//! How each instrumentation records a call, and its traps.

use serde_json::{Value, json};

use super::scene::{Span, agent, model, otlp, otlp_of, span, tool};
use super::{calls, fields};

const ARGS: &str = r#"{"sku": "S"}"#;

fn call_of(name: &str, attributes: Value) -> Vec<Value> {
    calls(otlp(&[span(1, name, (0, 5), attributes)]))
}

#[test]
fn every_convention_gives_tool_arguments_result_and_session() {
    for (name, attributes) in [
        (
            "execute_tool get_stock",
            json!({"gen_ai.tool.call.arguments": ARGS, "gen_ai.tool.call.result": "7", "gen_ai.conversation.id": "s"}),
        ),
        (
            "tools/call get_stock",
            json!({"mcp.method.name": "tools/call", "mcp.session.id": "wire", "gen_ai.tool.call.arguments": ARGS, "gen_ai.tool.call.result": "7", "session.id": "s"}),
        ),
        (
            "running tool",
            json!({"gen_ai.tool.name": "get_stock", "tool_arguments": ARGS, "tool_response": "7", "gen_ai.conversation.id": "s"}),
        ),
        (
            "execute_tool get_stock",
            json!({"gcp.vertex.agent.tool_call_args": ARGS, "gcp.vertex.agent.tool_response": "7", "gcp.vertex.agent.session_id": "s"}),
        ),
        (
            "StockTool",
            json!({"openinference.span.kind": "TOOL", "tool.name": "get_stock", "tool.parameters": "{}", "input.value": ARGS, "output.value": "7", "session.id": "s"}),
        ),
        (
            "get_stock.tool",
            json!({"traceloop.span.kind": "tool", "traceloop.entity.input": r#"{"args": [], "kwargs": {"sku": "S"}}"#, "traceloop.entity.output": "7", "traceloop.association.properties.session_id": "s"}),
        ),
        (
            "ai.toolCall",
            json!({"ai.toolCall.name": "get_stock", "ai.toolCall.args": ARGS, "ai.toolCall.result": "7", "ai.telemetry.metadata.sessionId": "s"}),
        ),
        (
            "get_stock",
            json!({"langfuse.observation.type": "tool", "langfuse.observation.input": ARGS, "langfuse.observation.output": "7", "session.id": "s"}),
        ),
        (
            "get_stock",
            json!({"langsmith.span.kind": "tool", "gen_ai.prompt": ARGS, "gen_ai.completion": "7", "langsmith.metadata.thread_id": "s"}),
        ),
        // A key that is withheld gives way to one that is not.
        (
            "execute_tool get_stock",
            json!({"gen_ai.tool.call.arguments": "__REDACTED__", "input.value": "{'sku': 'S'}", "output.value": "7", "gen_ai.conversation.id": "[Scrubbed due to 'session']", "session.id": "s"}),
        ),
    ] {
        let call = fields(&call_of(name, attributes.clone()), &["tool", "args", "result", "session"]);
        assert_eq!(call, json!([["get_stock", {"sku": "S"}, "7", "s"]]), "{attributes}");
    }
}

#[test]
fn a_span_for_a_call_that_never_ran_is_no_call() {
    for (key, value) in [
        ("pydantic_ai.tool.failure_stage", "validation"),
        ("pydantic_ai.tool.deferral.name", "ApprovalRequired"),
        ("logfire.span_type", "pending_span"),
        ("logfire.span_type", "log"),
        ("gen_ai.tool.name", "(merged tools)"),
    ] {
        assert_eq!(calls(otlp(&[tool(1, "get_stock", (0, 5), json!({})).with(key, value)])).len(), 0, "{key}");
    }
}

#[test]
fn a_successful_span_can_hold_a_failed_call() {
    for (attributes, error) in [
        (json!({"error.type": "tool_error"}), json!("tool_error")),
        (json!({"rpc.response.status_code": "-32602"}), json!("-32602")),
        (json!({"langfuse.observation.level": "ERROR", "langfuse.observation.status_message": "no"}), json!("no")),
        (json!({"output.value": r#"{"content": "no", "tool_call_id": "c", "status": "error"}"#}), json!(true)),
    ] {
        assert_eq!(call_of("execute_tool get_stock", attributes)[0]["error"], error);
    }
}

#[test]
fn every_shape_of_model_output_gives_turn_order_and_missing_arguments() {
    let (a, b) = (r#"{"sku": "A"}"#, r#"{"sku": "B"}"#);
    let chat = |output: Value| json!({"gen_ai.operation.name": "chat", "gen_ai.output.messages": output.to_string()});
    let numbered = |stem: &str, function: &str| {
        let calls = [(9, "a", a), (10, "b", b)].into_iter().flat_map(|(number, id, args)| {
            let key = |part: &str| format!("{}{part}", stem.replace('#', &number.to_string()));
            [
                (key("id"), id),
                (key(&format!("{function}name")), "get_stock"),
                (key(&format!("{function}arguments")), args),
            ]
        });
        calls.collect::<Value>()
    };
    let with = |mut attributes: Value, key: &str, value: &str| {
        attributes[key] = value.into();
        attributes
    };
    let vercel = json!([{"toolCallId": "a", "toolName": "get_stock", "input": a}, {"toolCallId": "b", "toolName": "get_stock", "args": b}]);
    for output in [
        chat(
            json!({"tool_calls": [{"id": "a", "function": {"name": "get_stock", "arguments": a}}, {"id": "b", "function": {"name": "get_stock", "arguments": b}}]}),
        ),
        chat(
            json!({"content": [{"type": "tool_use", "id": "a", "name": "get_stock", "input": {"sku": "A"}}, {"type": "tool_use", "id": "b", "name": "get_stock", "input": {"sku": "B"}}]}),
        ),
        with(
            numbered("llm.output_messages.0.message.tool_calls.#.tool_call.", "function."),
            "openinference.span.kind",
            "LLM",
        ),
        with(numbered("gen_ai.completion.0.tool_calls.#.", ""), "gen_ai.operation.name", "chat"),
        json!({"ai.operationId": "ai.generateText.doGenerate", "ai.response.toolCalls": vercel.to_string()}),
    ] {
        let ran =
            |id, call: &str, during| span(id, "execute_tool get_stock", during, json!({"gen_ai.tool.call.id": call}));
        let calls =
            calls(otlp(&[span(1, "model", (0, 5), output.clone()), ran(2, "b", (10, 15)), ran(3, "a", (20, 25))]));
        assert_eq!(
            fields(&calls, &["turn", "args"]),
            json!([["turn-1", {"sku": "A"}], ["turn-1", {"sku": "B"}]]),
            "{output}"
        );
    }
}

#[test]
fn calls_that_a_cut_took_from_the_models_message_stay_in_its_turn() {
    let write = |path: &str| json!({"path": path, "content": "é".repeat(600)});
    let requests = ["a", "b", "c"].map(|path| (path, "write_file", write(path)));
    let mut answer = model(1, (0, 5), &requests);
    let whole = answer.text("gen_ai.output.messages").unwrap().to_owned();
    answer = answer.with("gen_ai.output.messages", String::from_utf8_lossy(&whole.as_bytes()[..2048]));
    let unrecorded = span(3, "execute_tool write_file", (20, 25), json!({"gen_ai.tool.call.id": "b"}));
    let spans =
        [answer, tool(2, "write_file", (10, 15), write("a")), unrecorded, tool(4, "write_file", (30, 35), write("c"))];
    let expected =
        json!([["turn-1", write("a"), null], ["turn-1", {"path": "b"}, ["args"]], ["turn-1", write("c"), null]]);
    assert_eq!(fields(&calls(otlp(&spans)), &["turn", "args", "cut"]), expected);
}

#[test]
fn arguments_cut_inside_a_character_keep_their_leading_keys() {
    let cut = format!(r#"{{"path": "a.txt", "content": "{}@"#, "é".repeat(1000));
    let document = otlp(&[span(1, "execute_tool write_file", (0, 5), json!({"gen_ai.tool.call.arguments": cut}))]);
    let (before, after) = document.split_once('@').unwrap();
    for remnant in [&b"\xC3"[..], "\u{FFFD}".as_bytes(), br"\ud83d"] {
        let run = super::racemark(&["calls", "-"], [before.as_bytes(), remnant, after.as_bytes()].concat());
        let call = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(fields(&[call], &["args", "cut"]), json!([[{"path": "a.txt"}, ["args"]]]));
    }
}

#[test]
fn a_definition_names_arguments_that_were_recorded_without() {
    let schema = r#"{"type": "object", "properties": {"sku": {"type": "string"}}}"#;
    let own = json!({"tool.description": "Reads.", "tool.parameters": schema});
    let numbered = json!({"llm.request.functions.0.name": "get_stock", "llm.request.functions.0.parameters": schema});
    for recorded in ["S", r#"{"input": "S"}"#, r#"{"args": ["S"], "kwargs": {}}"#] {
        let ran = |attributes| span(2, "execute_tool get_stock", (10, 15), attributes).with("input.value", recorded);
        let offered = span(1, "chat", (0, 5), numbered.clone()).with("gen_ai.operation.name", "chat");
        for spans in [vec![ran(own.clone())], vec![offered, ran(json!({}))]] {
            assert_eq!(calls(otlp(&spans))[0]["args"], json!({"sku": "S"}), "{recorded}");
        }
    }
}

#[test]
fn events_give_the_exception_and_the_models_messages() {
    let event = |name: &str, holder: Span| json!([{"name": name, "attributes": holder.otlp()["attributes"]}]);
    let mut answer = span(1, "chat", (0, 5), json!({"gen_ai.operation.name": "chat"})).otlp();
    answer["events"] = event(
        "gen_ai.client.inference.operation.details",
        model(0, (0, 0), &[("c", "get_stock", json!({"sku": "S"}))]),
    );
    let mut ran = Span { error: Some("redacted"), ..span(2, "execute_tool get_stock", (10, 15), json!({})) }.otlp();
    ran["events"] = event("exception", span(0, "", (0, 0), json!({"exception.message": "no such item"})));
    let calls = calls(otlp_of([answer, ran]).to_string());
    assert_eq!(fields(&calls, &["id", "args", "error"]), json!([["c", {"sku": "S"}, "no such item"]]));
}

#[test]
fn session_and_agent_come_from_an_ancestor_or_a_sibling() {
    let answer = model(2, (0, 5), &[]).under(1).with("gen_ai.conversation.id", "s");
    let spans = [agent(1, "clerk", (0, 20)), answer, tool(3, "get_stock", (10, 15), json!({})).under(1)];
    assert_eq!(fields(&calls(otlp(&spans)), &["session", "agent", "service"]), json!([["s", "clerk", "shop"]]));
}

#[test]
fn an_extension_has_no_duration_only_in_the_vercel_sdk() {
    let span = tool(1, "web_search", (0, 500), json!({})).with("gen_ai.tool.type", "extension");
    for (scope, is_instant) in [("gen_ai", true), ("ai", true), ("strands", false)] {
        let scopes = json!([{"scope": {"name": scope}, "spans": [span.otlp()]}]);
        let calls = calls(json!({"resourceSpans": [{"scopeSpans": scopes}]}).to_string());
        assert_eq!(calls[0]["start"] == calls[0]["end"], is_instant, "{scope}");
    }
}

#[test]
fn a_manifest_can_address_a_spans_attributes() {
    let write = |id| tool(id, "save", (0, 50), json!({"n": id})).with("app.tenant", "acme");
    let manifest = r#"tools.save = { op = "update", resource = "tenant/{attributes.app.tenant}", blind = true }"#;
    assert_eq!(super::report(otlp(&[write(1), write(2)]), manifest).findings[0].affected_resource, "tenant/acme");
}

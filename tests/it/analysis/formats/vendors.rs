//! The formats that LangSmith, Datadog and Langfuse have of their own.

use racemark::report::GapKind;
use serde_json::{Value, json};

use super::scene::{Span, assert_tells_the_lost_update, date, lost_update, otlp_of};
use super::{calls, fields, lines, refusal, report};

fn each(write: impl Fn(&Span, Parts) -> Value) -> Vec<Value> {
    let parts = |span: &Span| Parts {
        is_tool: span.parent.is_some(),
        session: span.text("gen_ai.conversation.id").into(),
        args: span.text("gen_ai.tool.call.arguments").into(),
        result: span.text("gen_ai.tool.call.result").into(),
        // These vendors' ids are unique across traces.
        id: format!("{}-{}", span.trace, span.id),
        parent: span.parent.map(|id| format!("{}-{id}", span.trace)),
    };
    lost_update().iter().map(|span| write(span, parts(span))).collect()
}

struct Parts {
    is_tool: bool,
    session: Value,
    args: Value,
    result: Value,
    id: String,
    parent: Option<String>,
}

fn posts() -> Vec<Value> {
    each(|span, own| {
        json!({
            "id": own.id, "trace_id": span.trace_hex(), "parent_run_id": own.parent, "name": span.name,
            "run_type": if own.is_tool { "tool" } else { "chain" }, "session_id": "the-project",
            "start_time": date(span.start).trim_end_matches('Z'), "inputs": {"input": own.args}, "outputs": null,
            "extra": {"metadata": {"thread_id": own.session, "lc_agent_name": "clerk"}},
        })
    })
}

fn patches() -> Vec<Value> {
    each(
        |span, own| json!({"id": own.id, "end_time": date(span.end), "outputs": {"output": own.result}, "error": span.error}),
    )
}

fn joined(mut one: Value, other: &Value) -> Value {
    one.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
    one
}

#[test]
fn langsmith_runs_in_a_page_and_as_a_tree() {
    let runs: Vec<Value> = posts().into_iter().zip(&patches()).map(|(post, patch)| joined(post, patch)).collect();
    assert_tells_the_lost_update(json!({"runs": runs, "cursors": {"next": null}}).to_string());

    let children = |root: &Value| runs.iter().filter(|run| run["parent_run_id"] == root["id"]).collect::<Vec<_>>();
    let roots = runs.iter().filter(|run| run["parent_run_id"].is_null());
    assert_tells_the_lost_update(lines(roots.map(|root| joined(root.clone(), &json!({"child_runs": children(root)})))));
}

#[test]
fn langsmith_posts_and_patches_in_any_order() {
    let marked =
        |runs: Vec<Value>, operation| runs.into_iter().map(move |run| joined(run, &json!({"operation": operation})));
    assert_tells_the_lost_update(lines(marked(posts(), "post").chain(marked(patches(), "patch"))));
    assert_tells_the_lost_update(lines(marked(patches(), "patch").chain(marked(posts(), "post"))));
    assert_tells_the_lost_update(lines([json!({"post": posts()}), json!({"post": [], "patch": patches()})]));
}

#[test]
fn langsmith_runs_from_javascript_lose_their_wrappers() {
    let run = json!({
        "id": "1", "trace_id": "1", "name": "set_stock", "run_type": "tool",
        "start_time": "2026-03-02T10:00:00", "end_time": "2026-03-02T10:00:01",
        "inputs": {"args": ["SKU-42", 97]}, "outputs": {"outputs": 97},
    });
    assert_eq!(fields(&calls(run.to_string()), &["args", "result"]), json!([[{"arg0": "SKU-42", "arg1": 97}, 97]]));
}

#[test]
fn langsmiths_lone_input_takes_the_name_that_another_call_shows() {
    let run = |id: &str, inputs: Value| {
        json!({
            "id": id, "trace_id": id, "name": "run_sql", "run_type": "tool", "inputs": inputs,
            "start_time": format!("2026-03-02T10:00:0{id}"), "end_time": "2026-03-02T10:00:09",
        })
    };
    let runs = lines([run("1", json!({"input": "SELECT 1"})), run("2", json!({"query": "SELECT 2"}))]);
    assert_eq!(fields(&calls(runs), &["args"]), json!([[{"query": "SELECT 1"}], [{"query": "SELECT 2"}]]));
}

#[test]
fn datadog_llm_spans_with_either_unit_of_start() {
    for nanos_per_unit in [1, 1_000_000] {
        let data = each(|span, own| {
            json!({"type": "span", "attributes": {
                "trace_id": span.trace_hex(), "span_id": own.id, "parent_id": own.parent.unwrap_or("undefined".into()),
                "name": span.name, "span_kind": if own.is_tool { "tool" } else { "agent" },
                "start_ns": span.start / nanos_per_unit, "duration": (span.end - span.start) as f64,
                "status": span.error.map_or("ok", |_| "error"), "error": {"message": span.error},
                "input": {"value": own.args}, "output": {"value": own.result},
                "tags": [format!("session_id:{}", own.session.as_str().unwrap_or_default())],
            }})
        });
        assert_tells_the_lost_update(json!({"data": data, "meta": {"page": null}}).to_string());
    }
}

#[test]
fn datadog_apm_search_with_attributes_nested_at_each_dot() {
    let data = each(|span, own| {
        let arguments: Value = own.args.as_str().map(|text| serde_json::from_str(text).unwrap()).unwrap_or_default();
        json!({"type": "spans", "attributes": {
            "trace_id": span.trace.to_string(), "span_id": own.id, "parent_id": own.parent.unwrap_or("0".into()),
            "resource_name": span.name, "start_timestamp": date(span.start), "end_timestamp": date(span.end),
            "custom": {"duration": span.end - span.start, "error": {"message": span.error}, "gen_ai": {
                "operation": {"name": span.text("gen_ai.operation.name")}, "conversation": {"id": own.session},
                "tool": {"call": {"arguments": arguments, "result": own.result}},
            }},
        }})
    });
    assert_tells_the_lost_update(json!({"data": data}).to_string());
}

fn datadog_trace(is_truncated: bool) -> String {
    let spans = each(|span, _| {
        json!({
            "traceIDFull": span.trace_hex(), "traceID": 7, "spanID": span.id, "parentID": span.parent.unwrap_or(0),
            "service": "shop", "name": "tool.call", "resource": span.name, "startTime": span.start, "endTime": span.end,
            "error": u8::from(span.error.is_some()), "meta": span.clone().with("error.message", span.error).attributes,
        })
    });
    json!({"data": {"type": "trace", "attributes": {"is_truncated": is_truncated, "spans": spans}}}).to_string()
}

#[test]
fn datadog_apm_trace_by_id() {
    assert_tells_the_lost_update(datadog_trace(false));
}

#[test]
fn a_trace_that_its_store_cut_short_is_a_gap() {
    let tempo = json!({"trace": otlp_of(lost_update().iter().map(Span::otlp)), "status": "PARTIAL"}).to_string();
    for document in [datadog_trace(true), tempo] {
        let gaps = report(document, "").coverage.gaps;
        assert!(gaps.iter().any(|gap| (gap.kind, gap.count) == (GapKind::PartialTrace, 2)), "{gaps:?}");
    }
}

#[test]
fn a_datadog_tracer_names_the_tool_after_the_resource() {
    let span = json!({
        "name": "sdk.tool.Bash", "resource": "sdk.tool", "service": "coder", "trace_id": 0, "span_id": 4, "parent_id": 0,
        "start": 1_772_445_600_000_000_000_i64, "duration": 1_000_000, "error": 0, "meta": {"_dd.llmobs.span_kind": "tool"},
    });
    let calls = calls(json!([[span]]).to_string());
    assert_eq!(
        fields(&calls, &["tool", "service", "end", "error"]),
        json!([["Bash", "coder", "2026-03-02T10:00:00.001Z", null]])
    );
}

#[test]
fn langfuse_observations_in_a_page_and_in_traces() {
    let observations = each(|span, own| {
        json!({
            "id": own.id, "traceId": span.trace_hex(), "parentObservationId": own.parent, "name": span.name,
            "type": if own.is_tool { "TOOL" } else { "AGENT" }, "startTime": date(span.start), "endTime": date(span.end),
            "level": span.error.map_or("DEFAULT", |_| "ERROR"), "statusMessage": span.error, "sessionId": own.session,
            "input": own.args, "output": own.result, "metadata": "{\"attributes\":{}}",
        })
    });
    assert_tells_the_lost_update(json!({"data": observations, "meta": {}}).to_string());

    let download = |trace: &[Value]| {
        let own: Vec<Value> = trace.iter().map(|one| joined(one.clone(), &json!({"sessionId": null}))).collect();
        json!({"trace": {"sessionId": trace.last().unwrap()["sessionId"], "observations": own}, "observations": own})
    };
    assert_tells_the_lost_update(lines(observations.chunk_by(|a, b| a["traceId"] == b["traceId"]).map(download)));
}

#[test]
fn an_empty_response_is_no_error() {
    for response in [
        "[]",
        r#"{"data":[]}"#,
        r#"{"data":null,"total":0,"errors":null}"#,
        r#"{"trace":{},"metrics":{}}"#,
        r#"{"traces":[],"metrics":{}}"#,
        r#"{"resourceSpans":[]}"#,
        r#"{"items":[],"next_cursor":null}"#,
        r#"{"messages":[]}"#,
        r#"{"messages":[{"role":"user","content":"Hello"}]}"#,
    ] {
        assert_eq!(calls(response), [] as [Value; 0], "{response}");
    }
}

#[test]
fn a_saved_error_is_refused_with_its_cause() {
    for (response, cause) in [
        (r#"{"errors":[{"title":"Generic Error","detail":"from is after to"}]}"#, "from is after to"),
        (r#"{"data":null,"errors":[{"code":404,"msg":"trace not found"}]}"#, "trace not found"),
        (r#"{"error":{"httpCode":404,"message":"No traces found"}}"#, "No traces found"),
        (r#"{"traces":[{"traceID":"a1","rootServiceName":"shop"}]}"#, "fetch each trace by its id"),
        (r#"{"data":[{"id":"t1","observations":["o1"]}]}"#, "only by id"),
    ] {
        assert!(refusal(response).contains(cause), "{}", refusal(response));
    }
}

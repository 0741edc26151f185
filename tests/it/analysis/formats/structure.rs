//! Which spans are one call, and which calls enclose which.

use racemark::report::Kind;
use serde_json::{Value, json};

use super::scene::{MANIFEST, Span, agent, assert_tells_the_lost_update, lost_update, model, otlp, span, tool};
use super::{calls, fields, lines, report};

fn write(id: u64, during: (i64, i64), count: u32) -> Span {
    tool(id, "set_stock", during, json!({"sku": "S", "count": count}))
}

fn kinds(spans: &[Span], manifest: &str) -> Vec<Kind> {
    report(otlp(spans), manifest).findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_span_exported_twice_counts_once_and_the_fuller_copy_stays() {
    let bare = lost_update().into_iter().map(|span| span.with("gen_ai.tool.call.arguments", "__REDACTED__"));
    assert_tells_the_lost_update(otlp(&bare.chain(lost_update()).chain(lost_update()).collect::<Vec<_>>()));
}

#[test]
fn the_spans_of_framework_client_and_server_are_one_call() {
    let framework =
        tool(1, "mcp__shop__set_stock", (0, 50), json!({"sku": "S", "count": 1})).with("gen_ai.tool.call.id", "c");
    let client = span(2, "tools/call set_stock", (5, 45), json!({"mcp.method.name": "tools/call"})).under(1);
    let server = write(3, (10, 40), 1).with("gen_ai.tool.call.result", "done").under(2);
    let second_instrumentation = Span { id: 4, ..framework.clone() };
    let calls = calls(otlp(&[framework, client, server, second_instrumentation]));
    assert_eq!(fields(&calls, &["id", "tool", "result"]), json!([["c", "mcp__shop__set_stock", "done"]]));
}

#[test]
fn a_reused_call_id_belongs_to_its_latest_request() {
    let ask = |id, during, sku: &str| model(id, during, &[("c", "get_stock", json!({"sku": sku}))]);
    let ran = |id, during| span(id, "execute_tool get_stock", during, json!({"gen_ai.tool.call.id": "c"}));
    let calls = calls(otlp(&[ask(1, (0, 5), "A"), ran(2, (10, 15)), ask(3, (20, 25), "B"), ran(4, (30, 35))]));
    assert_eq!(
        fields(&calls, &["id", "turn", "args"]),
        json!([["c", "turn-1", {"sku": "A"}], ["c#2", "turn-2", {"sku": "B"}]])
    );
}

#[test]
fn ids_that_differ_beyond_a_floats_digits_are_two_resources() {
    let call = |last: u8| {
        let args = format!(r#"{{"sku": 10092742960927626764675644894327982760{last}, "count": {last}}}"#);
        format!(r#"{{"tool": "set_stock", "args": {args}, "start_s": 1, "end_s": 2}}"#)
    };
    assert_eq!(report(call(1) + &call(2), MANIFEST).coverage.resources, 2);
}

/// A coordinator's call, and beside it a second agent that thinks and writes within that call's time.
fn beside(call: &str, agent_ran: (i64, i64)) -> Vec<Span> {
    vec![
        span(1, "workflow", (0, 2000), json!({})),
        agent(2, "coordinator", (0, 2000)).under(1),
        tool(3, call, (100, 1100), json!({"sku": "S", "count": 1})).under(2),
        agent(4, "Stock Clerk", agent_ran).under(1),
        model(5, (400, 450), &[]).under(4),
        write(6, (500, 510), 2).under(4),
    ]
}

const BLIND_WRITES: &str = r#"tools."*" = { op = "update", resource = "stock/{args.sku}", blind = true }"#;

#[test]
fn a_call_does_not_race_with_the_sub_agent_recorded_beside_it() {
    for spans in [beside("restock", (101, 1099)), beside("ask_stock_clerk", (300, 600))] {
        let calls = calls(otlp(&spans));
        assert_eq!(calls[1]["parent"], calls[0]["id"]);
        assert_eq!(kinds(&spans, BLIND_WRITES), []);
    }
}

#[test]
fn a_slow_write_still_races_with_a_quick_rival() {
    assert_eq!(kinds(&beside("restock", (300, 600)), BLIND_WRITES), [Kind::WriteWrite]);
}

#[test]
fn a_long_call_does_not_make_one_turn_of_the_calls_within_its_time() {
    let task = tool(1, "Task", (0, 1000), json!({"prompt": "Restock."}));
    let spans = [task, tool(2, "get_stock", (100, 110), json!({"sku": "S"})), write(3, (500, 510), 2)];
    assert_eq!(kinds(&spans, MANIFEST), []);
}

#[test]
fn spans_that_are_their_own_ancestors_are_still_read() {
    let spans =
        [write(1, (0, 5), 1).under(2), span(2, "loop", (0, 5), json!({})).under(1), write(3, (10, 15), 2).under(3)];
    assert_eq!(calls(otlp(&spans)).len(), 2);
}

#[test]
fn the_plain_format_tells_an_instant_from_a_call_that_never_ended() {
    let log = [json!({"tool": "a", "start": 1_772_445_601}), json!({"tool": "b", "start": 1_772_445_602, "end": null})];
    assert_eq!(fields(&calls(lines(log)), &["end"]), json!([["2026-03-02T10:00:01Z"], [Value::Null]]));
}

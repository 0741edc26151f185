//! Chat transcripts of OpenAI's two APIs and of Anthropic's.

use serde_json::{Value, json};

use super::{calls, fields, lines};

const KEYS: [&str; 4] = ["turn", "tool", "args", "result"];

/// Two reads at once, answered in the other order, and then a write that reuses an id.
fn expected() -> Value {
    json!([
        ["turn-1", "get_stock", {"sku": "A"}, {"count": 1}],
        ["turn-1", "get_stock", {"sku": "B"}, {"count": 2}],
        ["turn-2", "set_stock", {"sku": "A"}, "done"],
    ])
}

fn openai_chat() -> Vec<Value> {
    let call = |id, name, sku| json!({"id": id, "type": "function", "function": {"name": name, "arguments": json!({"sku": sku}).to_string()}});
    let result = |id, content| json!({"role": "tool", "tool_call_id": id, "content": content});
    vec![
        json!({"role": "user", "content": "Restock."}),
        json!({"role": "assistant", "content": null, "tool_calls": [call("c1", "get_stock", "A"), call("c2", "get_stock", "B")]}),
        result("c2", r#"{"count": 2}"#),
        result("c1", r#"{"count": 1}"#),
        json!({"role": "assistant", "tool_calls": [call("c1", "set_stock", "A")]}),
        result("c1", "done"),
    ]
}

fn openai_responses() -> Vec<Value> {
    let call = |id, name, sku| json!({"type": "function_call", "id": "fc", "call_id": id, "name": name, "arguments": json!({"sku": sku}).to_string()});
    let result = |id, output| json!({"type": "function_call_output", "call_id": id, "output": output});
    vec![
        json!({"role": "user", "content": "Restock."}),
        json!({"type": "reasoning", "summary": []}),
        call("c1", "get_stock", "A"),
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "And B."}]}),
        call("c2", "get_stock", "B"),
        result("c2", r#"{"count": 2}"#),
        result("c1", r#"{"count": 1}"#),
        call("c1", "set_stock", "A"),
        result("c1", "done"),
    ]
}

fn anthropic() -> Vec<Value> {
    let call = |id, name, sku| json!({"type": "tool_use", "id": id, "name": name, "input": {"sku": sku}});
    let result =
        |id, text| json!({"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": text}]});
    vec![
        json!({"role": "user", "content": "Restock."}),
        json!({"role": "assistant", "content": [call("c1", "get_stock", "A"), call("c2", "get_stock", "B")]}),
        json!({"role": "user", "content": [result("c2", r#"{"count": 2}"#), result("c1", r#"{"count": 1}"#)]}),
        json!({"role": "assistant", "content": [{"type": "text", "text": "Now A."}, call("c1", "set_stock", "A")]}),
        json!({"role": "user", "content": [result("c1", "done")]}),
    ]
}

#[test]
fn each_dialect_gives_the_same_calls_however_it_is_held() {
    for messages in [openai_chat(), openai_responses(), anthropic()] {
        for document in [
            json!(messages).to_string(),
            json!({"model": "m", "messages": messages}).to_string(),
            json!([{"reward": 1, "traj": messages}]).to_string(),
            json!({"request": {"input": messages[..2]}, "response": {"output": messages[2..]}}).to_string(),
            lines(messages.clone()),
        ] {
            assert_eq!(fields(&calls(&document), &KEYS), expected(), "{document}");
        }
    }
}

#[test]
fn each_conversation_is_a_session_and_a_copy_counts_once() {
    let trial = |number| json!({"trial": number, "messages": openai_chat()});
    for document in
        [lines([trial(1), trial(2), trial(1)]), json!([openai_chat(), anthropic(), anthropic()]).to_string()]
    {
        let calls = calls(document);
        let sessions: Vec<usize> = calls.chunk_by(|a, b| a["session"] == b["session"]).map(<[_]>::len).collect();
        assert_eq!(sessions, [3, 3]);
    }
}

#[test]
fn a_failure_and_a_missing_result_are_told_apart() {
    let mut messages = anthropic();
    messages[2]["content"] =
        json!([{"type": "tool_result", "tool_use_id": "c2", "content": "no such item", "is_error": true}]);
    let calls = calls(json!(messages).to_string());
    assert_eq!(
        fields(&calls, &["error", "result"]),
        json!([[null, null], ["no such item", "no such item"], [null, "done"]])
    );
    assert_eq!(calls.iter().map(|call| call.get("end").is_some()).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_coding_agents_log_gives_times_and_no_overlap() {
    let line = |second: u32, message: Value| json!({"type": message["role"], "sessionId": "s1", "cwd": "/app", "timestamp": 1_772_445_600 + second, "message": message});
    let ask = |id| json!({"id": "m1", "role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "Read", "input": {}}]});
    let answer = |id| json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": ""}]});
    let log = [
        json!({"type": "summary", "leafUuid": "u"}),
        line(1, ask("a")),
        line(2, ask("b")),
        line(3, answer("a")),
        line(5, answer("b")),
    ];
    let expected = json!([
        ["s1", "/app", "turn-1", "2026-03-02T10:00:01Z", "2026-03-02T10:00:03Z"],
        ["s1", "/app", "turn-1", "2026-03-02T10:00:03Z", "2026-03-02T10:00:05Z"],
    ]);
    assert_eq!(fields(&calls(lines(log)), &["session", "cwd", "turn", "start", "end"]), expected);
}

fn logged(second: u32, message: Value) -> Value {
    json!({"type": message["role"], "sessionId": "s1", "timestamp": 1_772_445_600 + second, "message": message})
}

fn asks(output: &str, ids: &[&str]) -> Value {
    let call = |id: &&str| json!({"type": "tool_use", "id": id, "name": "Read", "input": {"path": id}});
    json!({"id": output, "role": "assistant", "content": ids.iter().map(call).collect::<Value>()})
}

fn answers(id: &str) -> Value {
    json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "text"}]})
}

#[test]
fn a_request_logged_twice_counts_once_and_one_made_again_twice() {
    let log = [
        logged(1, asks("m1", &["a"])),
        logged(2, asks("m2", &["a", "b"])),
        logged(3, answers("a")),
        logged(4, answers("b")),
        logged(5, asks("m3", &["a"])),
        logged(6, answers("a")),
        logged(7, asks("m4", &["a", "c"])),
        logged(8, answers("c")),
    ];
    let expected =
        json!([["a", "turn-1", "text"], ["b", "turn-1", "text"], ["a#2", "turn-2", "text"], ["c", "turn-3", "text"]]);
    assert_eq!(fields(&calls(lines(log)), &["id", "turn", "result"]), expected);
}

#[test]
fn a_sub_agents_calls_are_read_from_reports_of_progress() {
    let progress = |second: u32, message: Value| {
        let data = json!({"type": "agent_progress", "agentId": "scout", "message": {"message": message}});
        json!({"type": "progress", "sessionId": "s1", "timestamp": 1_772_445_600 + second, "parentToolUseID": "task", "data": data})
    };
    let log = [
        logged(1, asks("m1", &["task"])),
        progress(2, asks("m2", &["a"])),
        progress(3, answers("a")),
        logged(4, answers("task")),
    ];
    let expected = json!([["task", null, null, "text"], ["a", "scout", "task", "text"]]);
    assert_eq!(fields(&calls(lines(log)), &["id", "agent", "parent", "result"]), expected);
}

#[test]
fn codex_runs_a_turns_commands_together_and_its_patches_alone() {
    let line = |second: u32, payload: Value| json!({"type": "response_item", "timestamp": 1_772_445_600 + second, "payload": payload});
    let ask = |id, name, args: Value| json!({"type": "function_call", "call_id": id, "name": name, "arguments": args.to_string()});
    let answer = |id| json!({"type": "function_call_output", "call_id": id, "output": ""});
    let log = [
        json!({"type": "session_meta", "timestamp": 1_772_445_600, "payload": {"cwd": "/app"}}),
        line(1, ask("a", "exec_command", json!({"cmd": "ls", "workdir": "/srv"}))),
        line(2, ask("b", "exec_command", json!({"cmd": "ls", "workdir": "web"}))),
        line(3, ask("c", "apply_patch", json!({}))),
        line(4, answer("a")),
        line(5, answer("b")),
        line(6, answer("c")),
    ];
    let expected = json!([
        ["/srv", "turn-1", "2026-03-02T10:00:01Z"],
        ["/app/web", "turn-1", "2026-03-02T10:00:02Z"],
        ["/app", "turn-1", "2026-03-02T10:00:05Z"],
    ]);
    assert_eq!(fields(&calls(lines(log)), &["cwd", "turn", "start"]), expected);
}

//! What passes unchanged, and what is turned away.

use serde_json::json;

use super::rig::{Rig, count, done};
use crate::support::process::racemark;
use crate::support::{assert_has, text};

#[tokio::test]
async fn all_else_passes_byte_for_byte_both_ways() {
    let mut rig = Rig::start(&[]).await;
    let to_server = [
        r#"{ "jsonrpc":"2.0", "id":1.50, "method":"vendor/unknown", "z":1, "a":1e400 }"#,
        r#"{"jsonrpc":"2.0","id":"c","method":"tools/call","params":{"name":"get","arguments":{"sku":"\u0041"},"_meta":{"progressToken":1}},"x":[]}"#,
        r#"{"jsonrpc":"2.0","id":"c","result":{"roots":[]}}"#,
        r#"[{"jsonrpc":"2.0","method":"notifications/initialized"}]"#,
        "not JSON\r",
    ];
    let to_client = [
        r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":0.10}}"#,
        r#"{"jsonrpc":"2.0","id":"c","method":"roots/list"}"#,
        r#"{"result":{"content":[{"type":"text","text":"\ud83d"}], "new":0.10},"id":"c","jsonrpc":"2.0"}"#,
        r#"{"jsonrpc":"2.0","id":1.5,"error":{"code":-32601,"message":"no"}}"#,
    ];
    rig.client.say(to_server.join("\n")).await;
    for line in to_server {
        assert_eq!(rig.server.line().await.unwrap(), line.trim_end());
    }
    rig.server.say(to_client.join("\n")).await;
    for line in to_client {
        assert_eq!(rig.client.line().await.unwrap(), line);
    }
}

#[tokio::test]
async fn without_a_handshake_the_gates_own_messages_speak_that_generation() {
    let mut rig = Rig::start(&[]).await;
    let version = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
    let mut set = json!({ "name": "set", "arguments": { "sku": "A", "count": 1 }, "_meta": version });
    set["_meta"]["progressToken"] = 5.into();

    rig.passes("get", json!({ "sku": "A" }), json!({ "resultType": "input_required", "requestState": "x" })).await;
    rig.client.request("tools/call", set.clone()).await;
    let refusal = rig.client.hear().await["result"].take();
    assert_eq!((&refusal["isError"], &refusal["resultType"]), (&json!(true), &json!("complete")));

    rig.reads("A", 2).await;
    rig.client.request("tools/call", set).await;
    assert_eq!(rig.server.expect("get").await["params"]["_meta"], version);
}

#[tokio::test]
async fn a_call_that_cannot_be_checked_is_turned_away_with_the_cause() {
    let mut rig = Rig::start(&[]).await;
    let call = |arguments: &str| {
        format!(r#"{{"id":9,"method":"tools/call","params":{{"name":"set","arguments":{arguments}}}}}"#)
    };
    for (message, cause) in [
        (format!("[{}]", call("{}")), "send them one by one"),
        (call(r#"{"count":NaN}"#), "not valid JSON"),
        (call("{}").replace(r#""id":9,"#, ""), "as its id"),
        (call(&("[".repeat(200) + &"]".repeat(200))), "recursion limit"),
        (call(&format!("\"{}\"", "x".repeat(65 << 20))), "over the limit of 64 MiB"),
    ] {
        rig.client.say(message).await;
        let response = rig.client.hear().await;
        assert_has(text(&response["error"]["message"]), cause);
        assert!(response.get("id").is_none_or(|id| id == 9), "{response}");
        rig.server_got_nothing().await;
    }
}

#[tokio::test]
async fn observe_refuses_delays_and_changes_nothing_and_says_what_enforce_would_have_done() {
    let mut rig = Rig::start(&["--mode", "observe", "--record", "calls.jsonl"]).await;
    rig.passes("set", json!({ "sku": "ada@customer.example", "count": 1 }), done()).await;
    rig.passes("fetch", json!({ "id": "d" }), super::rig::returns(json!({ "etag": 1 }))).await;
    assert_eq!(rig.passes("save", json!({ "id": "d" }), done()).await, json!({ "id": "d" }));
    rig.reads("A", 100).await;
    rig.sets("A", 95).await;
    rig.sets("A", 97).await;
    for write in [rig.server.expect("set").await, rig.server.expect("set").await] {
        rig.server.answer(&write, done()).await;
        rig.client.success().await;
    }
    rig.passes("get", json!({ "sku": "A" }), count(97)).await;
    rig.end().await;

    let (log, record) = (rig.file("log"), rig.file("calls.jsonl"));
    for part in ["would have refused set on stock/[email:", "would have given save the version", "would have held set"]
    {
        assert_has(&log, part);
    }
    assert!(!log.contains("ada@") && !record.contains("ada@"), "{log}{record}");
    let report = crate::analysis::support::report(record, super::rig::STOCK);
    let lost = report.findings.iter().find(|finding| finding.kind == racemark::report::Kind::LostUpdate).unwrap();
    assert_has(&lost.recommendation, "racemark gate");
}

#[test]
fn it_exits_as_its_server_does_and_names_a_mistake_in_its_own_usage() {
    for (arguments, code, message) in [
        (&["--", "/bin/sh", "-c", "exit 7"][..], 7, "exit status: 7"),
        (&["--", "/no/such/server"], 2, "cannot start /no/such/server"),
        (&["--manifest", "/no/such.toml", "--", "/bin/sh"], 2, "cannot read the manifest"),
        (&["--notify", "http://127.0.0.1:1", "--", "/bin/sh"], 2, "RACEMARK_GATE_SECRET"),
        (&["--listen", "127.0.0.1:0", "--upstream", "ftp://127.0.0.1"], 2, "--upstream: the URL must start with"),
        (&["--timeout", "0s", "--", "/bin/sh"], 2, "expected a time"),
        (&[], 2, "COMMAND"),
    ] {
        let output = racemark(&["gate"]).args(arguments).output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stderr), message);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{message}");
    }
}

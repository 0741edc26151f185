//! Writes that the gate cannot check in the usual way: it does what it can, and says what it could not.

use serde_json::{Value, json};

use super::refusals::tool;
use super::rig::{Rig, count, done, fails, returns};
use crate::support::assert_has;

const FILES: &str = r#"
    tools.get = { op = "read", resource = "doc/{args.id}" }
    tools.set = { op = "update", resource = "doc/{args.id}", value = "args.text" }
    tools.put = { op = "update", resource = "doc/{args.id}", value = "args.text", upsert = true }
    tools.add = { op = "update", resource = "doc/{args.id}", patch = true }
"#;

fn says(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

fn unannotated(name: &str, arguments: &[&str]) -> Value {
    json!({ "name": name, "inputSchema": tool(name, arguments, false)["inputSchema"] })
}

async fn passes_unchecked(rig: &mut Rig, tool: &str, arguments: Value, reason: &str) {
    rig.client.issue(tool, arguments).await;
    rig.server.serve(tool, done()).await;
    let result = rig.client.success().await["result"].take();
    assert_eq!(
        (&result["content"], &result["_meta"]["racemark/unchecked"]["reason"]),
        (&done()["content"], &json!(reason))
    );
}

#[tokio::test]
async fn a_guessed_read_is_never_repeated_and_writes_through_the_gate_still_count() {
    let tools = json!([
        unannotated("get_next_number", &["counter_id"]),
        unannotated("set_next_number", &["counter_id", "value"])
    ]);
    let mut rig = Rig::with("", &[], &[]).await.listing(tools).await;
    let set = |number: u32| json!({ "counter_id": "c", "value": number });
    rig.passes("get_next_number", json!({ "counter_id": "c" }), returns(json!({ "value": 7 }))).await;
    for number in [8, 9] {
        passes_unchecked(&mut rig, "set_next_number", set(number), "guessed_read").await;
    }

    rig.client.issue("set_next_number", set(10)).await;
    let first = rig.server.expect("set_next_number").await;
    rig.client.issue("set_next_number", set(11)).await;
    rig.server_got_nothing().await;
    rig.server.answer(&first, done()).await;
    rig.client.success().await;
    rig.is_refused(&["has changed since you read it", "Another call has written to it"]).await;
    rig.end().await;
    assert_has(&rig.file("log"), "passed set_next_number unchecked (guessed_read)");
}

#[tokio::test]
async fn words_of_failure_in_what_was_read_are_content() {
    let mut rig = Rig::with(FILES, &[], &[]).await.listing(json!([])).await;
    let contents = [
        says("Error codes\n1: busy"),
        says("Error codes\n404: not found"),
        says("Error: the disk was full"),
        returns(json!({ "id": 7, "status": "error" })),
    ];
    for (id, content) in contents.into_iter().enumerate() {
        let write = json!({ "id": id, "text": "new" });
        rig.client.issue("put", write.clone()).await;
        rig.server.serve("get", content.clone()).await;
        rig.is_refused(&["You have not read"]).await;

        rig.passes("get", json!({ "id": id }), content.clone()).await;
        rig.passes("add", json!({ "id": id }), done()).await;
        rig.client.issue("set", write.clone()).await;
        for _ in 0..2 {
            rig.server.serve("get", says("Error codes\n404: not found\n410: gone")).await;
        }
        rig.is_refused(&["has changed since you read it"]).await;

        rig.client.issue("set", write).await;
        for (tool, result) in [("get", content), ("set", done()), ("get", says("new"))] {
            rig.server.serve(tool, result).await;
        }
        rig.client.success().await;
    }
}

#[tokio::test]
async fn if_the_gates_read_needs_input_the_agent_must_read_again() {
    let mut rig = Rig::start(&[]).await;
    let needs_input = json!({ "resultType": "input_required", "requestState": "x" });
    rig.reads("A", 100).await;
    for _ in 0..2 {
        rig.sets("A", 97).await;
        rig.server.serve("get", needs_input.clone()).await;
        rig.is_refused(&["could not check that stock/A is as you read it", r#"Call get with {"sku":"A"}"#]).await;
    }
    rig.reads("A", 95).await;
    rig.sets("A", 92).await;
    rig.server.serve("get", needs_input).await;
    rig.server.serve("set", done()).await;
    assert_eq!(rig.client.success().await["result"]["_meta"]["racemark/unchecked"]["reason"], "read_unavailable");
}

async fn serve_task(rig: &mut Rig, method: &str, result: Value) {
    let request = rig.server.hear().await;
    assert_eq!((&request["method"], &request["params"]["taskId"]), (&json!(method), &json!("t")));
    rig.server.answer(&request, result).await;
}

#[tokio::test]
async fn the_gates_read_is_followed_if_it_runs_as_a_task() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 100).await;
    rig.sets("A", 97).await;
    rig.server.serve("get", json!({ "resultType": "task", "taskId": "t", "status": "working" })).await;
    serve_task(&mut rig, "tasks/get", json!({ "taskId": "t", "status": "working", "pollIntervalMs": 1 })).await;
    serve_task(&mut rig, "tasks/get", json!({ "taskId": "t", "status": "completed", "result": count(95) })).await;

    rig.server.serve("get", json!({ "task": { "taskId": "t", "status": "working" } })).await;
    serve_task(&mut rig, "tasks/get", json!({ "taskId": "t", "status": "completed" })).await;
    serve_task(&mut rig, "tasks/result", count(95)).await;
    rig.is_refused(&["It was 100, and is now 95."]).await;
}

#[tokio::test]
async fn a_write_that_runs_as_a_task_holds_its_resource_until_the_task_ends() {
    let mut rig = Rig::start(&[]).await;
    rig.passes("add", json!({ "sku": "A", "by": 1 }), json!({ "resultType": "task", "taskId": "t" })).await;
    let poll = rig.server.hear().await;
    rig.client.issue("add", json!({ "sku": "A", "by": 2 })).await;
    rig.server_got_nothing().await;
    rig.server.answer(&poll, json!({ "taskId": "t", "status": "completed", "result": done() })).await;
    assert_eq!(rig.server.serve("add", done()).await["by"], 2);
}

#[tokio::test]
async fn with_no_reader_a_replace_is_refused_once_and_an_edit_passes_with_a_notice() {
    let tools =
        json!([tool("edit_file", &["path", "old_text", "new_text"], false), tool("delete_file", &["path"], false)]);
    let mut rig = Rig::with("", &[], &[]).await.listing(tools).await;
    passes_unchecked(&mut rig, "edit_file", json!({ "path": "a", "old_text": "1", "new_text": "2" }), "no_reader")
        .await;
    rig.client.issue("delete_file", json!({ "path": "b" })).await;
    rig.is_refused(&["The server has no tool that reads it.", "make the same call again"]).await;
    passes_unchecked(&mut rig, "delete_file", json!({ "path": "b" }), "no_reader").await;
}

#[tokio::test]
async fn a_write_that_is_only_guessed_to_need_no_read_says_so() {
    let mut rig = Rig::with("", &[], &[]).await.listing(json!([tool("frobnicate", &["level"], false)])).await;
    passes_unchecked(&mut rig, "frobnicate", json!({ "level": 1 }), "guessed_blind").await;
}

#[tokio::test]
async fn an_upsert_that_may_overwrite_something_unread_is_refused_once() {
    let mut rig = Rig::start(&[]).await;
    rig.client.issue("put", json!({ "sku": "A", "count": 1 })).await;
    rig.server.serve("get", fails("the database is down")).await;
    rig.is_refused(&["It may already exist.", "the database is down"]).await;
    rig.client.issue("put", json!({ "sku": "A", "count": 1 })).await;
    rig.server.serve("get", fails("the database is down")).await;
    rig.server.expect("put").await;
}

#[tokio::test]
async fn a_change_between_a_replace_and_the_read_after_it_is_not_taken_for_the_agents_own() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 100).await;
    rig.sets("A", 97).await;
    for (tool, result) in [("get", count(100)), ("set", done()), ("get", count(92))] {
        rig.server.serve(tool, result).await;
    }
    rig.client.success().await;
    rig.sets("A", 96).await;
    for _ in 0..2 {
        rig.server.serve("get", count(92)).await;
    }
    rig.is_refused(&["is now 92"]).await;
}

#[tokio::test]
async fn a_tool_of_unknown_effect_is_logged_once_and_one_past_the_limit_is_refused() {
    let mut tools = vec![unannotated("frobnicate", &["level"]), tool("get_ticket", &["ticket_id"], true)];
    tools.extend((0..1997).map(|number| json!({ "name": format!("zq{number}") })));
    tools.extend([
        tool("update_ticket", &["ticket_id", "status"], false),
        tool("update_order", &["order_id", "status"], false),
    ]);
    let mut rig = Rig::with("", &[], &[]).await.listing(tools.into()).await;
    for _ in 0..2 {
        rig.passes("frobnicate", json!({ "level": 1 }), done()).await;
    }
    rig.client.issue("update_ticket", json!({ "ticket_id": "T-1", "status": "closed" })).await;
    rig.is_refused(&["You have not read"]).await;
    rig.client.issue("update_order", json!({ "order_id": "O-1", "status": "paid" })).await;
    rig.is_refused(&["cannot check update_order", "2000 tools at most"]).await;
    rig.end().await;
    assert_eq!(rig.file("log").matches("passed frobnicate unchecked (unknown_effect)").count(), 1);
}

#[tokio::test]
async fn a_batch_past_the_limit_is_refused() {
    let manifest = r#"tools.close = { op = "update", resource = "tickets/{args.ids}", blind = true }"#;
    let mut rig = Rig::with(manifest, &[], &[]).await.listing(json!([tool("close", &["ids"], false)])).await;
    rig.client.issue("close", json!({ "ids": Vec::from_iter(0..1001) })).await;
    rig.is_refused(&["cannot check close", "1000 resources of one call at most"]).await;
}

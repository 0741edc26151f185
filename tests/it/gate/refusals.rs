//! What `enforce` refuses, and the look-alikes that it lets through.

use serde_json::{Value, json};

use super::rig::{Rig, STOCK, count, done, fails, returns};

#[tokio::test]
async fn a_sale_behind_the_gates_back_ends_in_a_refusal_a_fresh_read_and_92() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("SKU-42", 100).await;
    for _ in 0..2 {
        rig.sets("SKU-42", 97).await;
        rig.server.serve("get", count(95)).await;
        rig.server.serve("get", count(95)).await;
        rig.is_refused(&[
            "stock/SKU-42 has changed",
            "It was 100, and is now 95.",
            r#"Call get with {"sku":"SKU-42"}"#,
        ])
        .await;
    }
    rig.reads("SKU-42", 95).await;
    rig.sets("SKU-42", 92).await;
    rig.serves_replace("set", count(95), 92).await;
}

#[tokio::test]
async fn a_write_of_a_part_is_verified_by_the_read_of_the_whole() {
    let manifest = r#"
        tools.get = { op = "read", resource = "stock/{args.sku}/*" }
        tools.set = { op = "update", resource = "stock/{args.sku}/count", value = "args.count" }
    "#;
    let mut rig = Rig::with(manifest, &[], &[]).await.listing(json!([])).await;
    rig.reads("A", 100).await;
    rig.sets("A", 97).await;
    for _ in 0..2 {
        rig.server.serve("get", count(95)).await;
    }
    rig.is_refused(&["stock/A/count has changed", r#"Call get with {"sku":"A"}"#]).await;
    rig.reads("A", 95).await;
    rig.sets("A", 92).await;
    rig.serves_replace("set", count(95), 92).await;
}

#[tokio::test]
async fn a_write_with_no_read_is_told_which_read_to_make() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 1).await;
    rig.passes("get", json!({ "sku": 7 }), fails("permission denied")).await;
    rig.client.issue("set", json!({ "sku": 7, "count": 2 })).await;
    rig.is_refused(&["You have not read stock/7.", r#"Call get with {"sku":7}"#]).await;
    rig.passes("add", json!({ "sku": "B", "by": 1 }), done()).await;
    rig.passes("mail", json!({ "to": "C" }), done()).await;
}

#[tokio::test]
async fn a_stale_read_is_refused_unless_the_manifest_suppresses_that() {
    let manifest = format!("staleness_turns = 1\n{STOCK}");
    let start = async |manifest: &str| {
        let mut rig = Rig::with(manifest, &[], &[]).await.listing(json!([])).await;
        for sku in ["A", "B", "C"] {
            rig.reads(sku, 1).await;
        }
        rig.sets("A", 2).await;
        rig
    };
    start(&manifest).await.is_refused(&["Your read of stock/A is stale.", "at most 1 turn old"]).await;

    let calls =
        ["get A", "get B", "get C", "set A"].map(|call| json!({ "tool": call[..3], "args": { "sku": call[4..] } }));
    let report = crate::analysis::support::report(json!(calls).to_string(), &manifest);
    let suppress = format!("[[suppress]]\nfingerprint = '{}'\nreason = 'Known'", report.findings[0].fingerprint);
    start(&format!("{manifest}\n{suppress}")).await.serves_replace("set", count(1), 2).await;
}

#[tokio::test]
async fn an_upsert_passes_if_it_is_new_and_is_refused_if_it_exists_unread() {
    let mut rig = Rig::start(&[]).await;
    rig.client.issue("put", json!({ "sku": "new", "count": 1 })).await;
    rig.serves_replace("put", fails("no such item"), 1).await;
    // The gate's own read does not count as the agent's.
    for _ in 0..2 {
        rig.client.issue("put", json!({ "sku": "old", "count": 1 })).await;
        assert_eq!(rig.server.serve("get", count(5)).await, json!({ "sku": "old" }));
        rig.is_refused(&["You have not read stock/old."]).await;
    }
}

#[tokio::test]
async fn an_agents_own_changes_are_not_held_against_it() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 100).await;
    rig.passes("add", json!({ "sku": "A", "by": -5 }), done()).await;
    rig.sets("A", 90).await;
    rig.serves_replace("set", count(95), 90).await;
    rig.sets("A", 80).await;
    rig.serves_replace("set", count(90), 80).await;
}

#[tokio::test]
async fn a_sub_agent_that_shares_the_session_cannot_write_from_a_read_that_its_siblings_write_outdated() {
    for sibling_reads_back in [false, true] {
        let mut rig = Rig::start(&[]).await;
        rig.reads("A", 100).await;
        rig.reads("A", 100).await;
        rig.sets("A", 95).await;
        rig.serves_replace("set", count(100), 95).await;
        if sibling_reads_back {
            rig.reads("A", 95).await;
        }
        for _ in 0..2 {
            rig.sets("A", 97).await;
            rig.server.serve("get", count(95)).await;
            rig.is_refused(&["stock/A has changed since you read it.", r#"Call get with {"sku":"A"}"#]).await;
        }
        rig.reads("A", 95).await;
        rig.sets("A", 92).await;
        rig.serves_replace("set", count(95), 92).await;
    }
}

#[tokio::test]
async fn the_read_that_a_refusal_asked_for_is_not_taken_for_a_sub_agents() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 100).await;
    rig.sets("A", 97).await;
    rig.server.serve("get", fails("the database is down")).await;
    rig.is_refused(&[]).await;
    rig.reads("A", 100).await;
    for (before, after) in [(100, 97), (97, 96)] {
        rig.sets("A", after).await;
        rig.serves_replace("set", count(before), after).await;
    }
}

#[tokio::test]
async fn of_two_replaces_from_one_read_the_second_is_refused() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 100).await;
    rig.sets("A", 95).await;
    let first_check = rig.server.expect("get").await;
    rig.sets("A", 97).await;
    rig.server_got_nothing().await;
    rig.server.answer(&first_check, count(100)).await;
    for (tool, result) in [("set", done()), ("get", count(95)), ("get", count(95)), ("get", count(95))] {
        rig.server.serve(tool, result).await;
    }
    rig.client.success().await;
    rig.is_refused(&["It was 100, and is now 95."]).await;
}

#[tokio::test]
async fn a_replace_that_cannot_be_checked_is_not_made() {
    let mut rig = Rig::start(&[]).await;
    rig.reads("A", 100).await;
    rig.sets("A", 95).await;
    rig.server.serve("get", fails("the database is down")).await;
    rig.is_refused(&["could not check", "the database is down"]).await;
}

#[tokio::test]
async fn a_version_is_filled_in_and_a_wrong_or_guessed_one_is_refused() {
    let mut rig = Rig::start(&[]).await;
    let save = |etag: Value| json!({ "id": "d", "if_match": { "etag": etag } });
    rig.client.issue("save", save("7".into())).await;
    rig.is_refused(&["You have not read doc/d."]).await;
    rig.passes("fetch", json!({ "id": "d" }), returns(json!({ "etag": "7" }))).await;
    rig.client.issue("save", save("6".into())).await;
    rig.is_refused(&["It carries 6, and the read returned 7."]).await;

    for (version, next) in [("7", "8"), ("8", "9")] {
        let params = r#"{"name":"save","arguments":{"id":"d","n":123456789012345678901234567890.10},"x-new":1}"#;
        rig.client
            .say(format!(r#"{{"jsonrpc":"2.0","id":"s{version}","method":"tools/call","params":{params}}}"#))
            .await;
        let sent = rig.server.line().await.unwrap();
        for part in [&*format!(r#""if_match":{{"etag":"{version}"}}"#), "123456789012345678901234567890.10", "x-new"] {
            assert!(sent.contains(part), "{sent}");
        }
        rig.server.answer(&serde_json::from_str(&sent).unwrap(), done()).await;
        rig.server.serve("fetch", returns(json!({ "etag": next }))).await;
        rig.client.success().await;
    }
}

pub fn tool(name: &str, arguments: &[&str], read_only: bool) -> Value {
    let properties: Value = arguments.iter().map(|name| (*name, json!({ "type": "string" }))).collect();
    let schema = json!({ "type": "object", "properties": properties, "required": arguments });
    json!({ "name": name, "inputSchema": schema, "annotations": { "readOnlyHint": read_only } })
}

#[tokio::test]
async fn with_no_manifest_it_lists_the_tools_itself_and_infers_what_they_do() {
    let mut rig = Rig::with("", &[], &[]).await;
    let update = json!({ "ticket_id": "T-1", "status": "closed" });
    rig.client.issue("update_ticket", update.clone()).await;
    let first = rig.server.hear().await;
    rig.server
        .answer(&first, json!({ "tools": [tool("update_ticket", &["ticket_id", "status"], false)], "nextCursor": "2" }))
        .await;
    let second = rig.server.hear().await;
    assert_eq!((&second["method"], &second["params"]), (&json!("tools/list"), &json!({ "cursor": "2" })));
    rig.server.answer(&second, json!({ "tools": [tool("get_ticket", &["ticket_id"], true)] })).await;
    rig.is_refused(&[r#"Call get_ticket with {"ticket_id":"T-1"}"#]).await;

    let ticket =
        |owner: &str, request: u32| returns(json!({ "owner": owner, "status": "open", "request_id": request }));
    rig.passes("get_ticket", json!({ "ticket_id": "T-1" }), ticket("ann", 1)).await;
    rig.client.issue("update_ticket", update.clone()).await;
    rig.server.serve("get_ticket", ticket("bob", 2)).await;
    rig.server.serve("get_ticket", ticket("cat", 3)).await;
    rig.is_refused(&["-  \"owner\": \"ann\",", "+  \"owner\": \"bob\","]).await;

    rig.client.issue("update_ticket", update).await;
    rig.server.serve("get_ticket", ticket("ann", 4)).await;
    rig.server.serve("get_ticket", ticket("ann", 5)).await;
    rig.server.expect("update_ticket").await;
}

//! A call that may have taken effect, and is made again.

use serde_json::{Value, json};

use super::refusals::tool;
use super::rig::{Rig, done, fails, returns};
use crate::support::assert_has;

async fn shop(flags: &[&str]) -> Rig {
    let tools = json!([
        tool("issue_refund", &["order_id", "amount"], false),
        tool("list_refunds", &["order_id"], true),
        tool("get_customer", &["customer_id"], true),
    ]);
    Rig::with("", flags, &[]).await.listing(tools).await
}

fn refund(amount: u32) -> Value {
    json!({ "order_id": "O-1", "amount": amount })
}

#[tokio::test]
async fn a_refund_that_timed_out_is_refused_once_with_the_read_that_would_settle_it() {
    let mut rig = shop(&["--timeout", "2s"]).await;
    rig.client.issue("issue_refund", refund(5)).await;
    rig.server.expect("issue_refund").await;
    assert_has(&rig.client.error().await, "did not answer");
    assert_eq!(rig.server.hear().await["method"], "notifications/cancelled");

    rig.passes("issue_refund", refund(6), done()).await;
    rig.client.issue("issue_refund", json!({ "amount": 5, "order_id": "O-1" })).await;
    rig.is_refused(&["may have taken effect", "Call list_refunds"]).await;
    rig.passes("issue_refund", refund(5), done()).await;
}

#[tokio::test]
async fn so_is_one_that_the_client_cancelled_or_that_timed_out_behind_the_server() {
    let mut rig = shop(&[]).await;
    let id = rig.client.issue("issue_refund", refund(5)).await;
    rig.server.expect("issue_refund").await;
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } });
    rig.client.say(&cancel).await;
    rig.client.issue("issue_refund", refund(5)).await;
    assert_eq!(rig.server.hear().await, cancel);
    rig.is_refused(&["may have taken effect"]).await;

    rig.passes("issue_refund", refund(6), fails("the bank timed out")).await;
    rig.client.issue("issue_refund", refund(6)).await;
    rig.is_refused(&["may have taken effect"]).await;
}

#[tokio::test]
async fn a_retry_passes_after_a_clear_answer_a_read_or_with_the_same_idempotency_key() {
    let mut rig = shop(&[]).await;
    for result in [fails("the card has expired"), done(), done()] {
        rig.passes("issue_refund", refund(5), result).await;
    }
    let keyed = |key: &str| json!({ "order_id": "O-1", "amount": 6, "idempotency_key": key });
    for _ in 0..2 {
        rig.passes("issue_refund", keyed("a"), fails("the bank timed out")).await;
    }
    rig.client.issue("issue_refund", keyed("b")).await;
    rig.is_refused(&["may have taken effect"]).await;

    let mut rig = Rig::start(&[]).await;
    rig.passes("add", json!({ "sku": "A", "by": 1 }), fails("timed out")).await;
    rig.passes("get", json!({ "sku": "A" }), returns(json!({ "count": 0 }))).await;
    rig.passes("add", json!({ "sku": "A", "by": 1 }), done()).await;
}

#[tokio::test]
async fn a_repeat_of_a_call_that_is_still_in_flight_is_refused_once() {
    let mut rig = shop(&[]).await;
    for (tool, arguments) in [("issue_refund", refund(5)), ("add", json!({ "sku": "A", "by": 1 }))] {
        rig.client.issue(tool, arguments.clone()).await;
        let first = rig.server.expect(tool).await;
        rig.client.issue(tool, arguments.clone()).await;
        rig.is_refused(&["has not been answered yet", "make the same call again"]).await;

        rig.client.issue(tool, arguments.clone()).await;
        rig.server.answer(&first, done()).await;
        rig.client.success().await;
        rig.server.serve(tool, done()).await;
        rig.client.success().await;
        rig.passes(tool, arguments, done()).await;
    }
}

#[tokio::test]
async fn calls_in_flight_with_one_idempotency_key_all_pass() {
    let mut rig = shop(&[]).await;
    for _ in 0..2 {
        rig.client.issue("issue_refund", json!({ "order_id": "O-1", "amount": 6, "idempotency_key": "a" })).await;
        rig.server.expect("issue_refund").await;
    }
}

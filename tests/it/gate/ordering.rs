//! Which calls wait for which, and how a wait always ends.

use serde_json::json;

use super::rig::{Rig, STOCK, count, done};
use crate::support::assert_has;

#[tokio::test]
async fn conflicting_calls_run_in_the_order_issued_and_the_others_at_once() {
    let mut rig = Rig::start(&[]).await;
    for (tool, arguments) in [
        ("add", json!({ "sku": "A", "by": 1 })),
        ("get", json!({ "sku": "A" })),
        ("get", json!({ "sku": "A" })),
        ("add", json!({ "sku": "A", "by": 2 })),
        ("add", json!({ "sku": "B", "by": 3 })),
        ("mail", json!({ "to": "C", "text": "one" })),
        ("mail", json!({ "to": "C", "text": "two" })),
    ] {
        rig.client.issue(tool, arguments).await;
    }
    let first = rig.server.expect("add").await;
    for id in [5, 6, 7] {
        assert_eq!(rig.server.hear().await["id"], id + 1);
    }
    rig.server_got_nothing().await;
    rig.server.answer(&first, done()).await;
    for read in [rig.server.expect("get").await, rig.server.expect("get").await] {
        rig.server_got_nothing().await;
        rig.server.answer(&read, count(1)).await;
    }
    assert_eq!(rig.server.serve("add", done()).await["by"], 2);
}

#[tokio::test]
async fn calls_on_several_resources_in_any_order_never_overlap_or_deadlock() {
    let (mut rig, mut random) = (Rig::start(&[]).await, fastrand::Rng::with_seed(8));
    let wants: Vec<[u8; 2]> = (0..200).map(|_| [random.u8(..8), random.u8(..8)]).collect();
    for (number, skus) in wants.iter().enumerate() {
        rig.client.issue("swap", json!({ "skus": skus, "number": number })).await;
    }
    let (mut running, mut is_done) = (Vec::new(), vec![false; wants.len()]);
    while is_done.contains(&false) {
        let conflicts = |a: usize, b: usize| wants[a].iter().any(|sku| wants[b].contains(sku));
        let is_free =
            |&call: &usize| !is_done[call] && (0..call).all(|other| is_done[other] || !conflicts(call, other));
        let free: Vec<usize> = (0..wants.len()).filter(is_free).collect();
        while running.len() < free.len() {
            running.push(rig.server.hear().await["id"].as_u64().unwrap() as usize - 2);
        }
        running.sort_unstable();
        assert_eq!(running, free);
        let call = running.swap_remove(random.usize(..running.len()));
        rig.server.answer(&json!({ "id": call + 2 }), done()).await;
        rig.client.success().await;
        is_done[call] = true;
    }
}

#[tokio::test]
async fn a_tool_that_hangs_frees_its_resource_and_its_late_answer_is_dropped() {
    let mut rig = Rig::start(&["--timeout", "1s"]).await;
    let id = rig.client.issue("add", json!({ "sku": "A", "by": 1 })).await;
    let hung = rig.server.expect("add").await;
    assert_has(&rig.client.error().await, "did not answer within 1s (--timeout). The call may have taken effect");
    let cancellation = rig.server.hear().await;
    assert_eq!(
        (&cancellation["method"], &cancellation["params"]["requestId"]),
        (&json!("notifications/cancelled"), &json!(id))
    );
    rig.server.answer(&hung, done()).await;
    rig.reads("A", 1).await;
}

#[tokio::test]
async fn a_cancelled_write_is_never_sent_if_it_was_waiting_and_holds_up_only_writes_if_it_was_not() {
    let mut rig = Rig::start(&[]).await;
    let running = rig.client.issue("add", json!({ "sku": "A", "by": 1 })).await;
    let waiting = rig.client.issue("add", json!({ "sku": "A", "by": 2 })).await;
    let cancelled = rig.server.expect("add").await;
    for id in [waiting, running] {
        let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } });
        rig.client.say(&cancel).await;
        assert_eq!(rig.server.hear().await, cancel);
    }
    rig.reads("A", 0).await;
    rig.client.issue("add", json!({ "sku": "A", "by": 3 })).await;
    rig.server_got_nothing().await;
    rig.server.answer(&cancelled, done()).await;
    assert_eq!(rig.server.serve("add", done()).await["by"], 3);
}

#[tokio::test]
async fn when_the_server_stops_reading_every_call_times_out_and_the_gate_ends_with_its_client() {
    let mut rig = Rig::with(STOCK, &["--timeout", "2s"], &[]).await.listing(json!([{ "name": "ponder" }])).await;
    for _ in 0..12 {
        rig.client.say(json!({ "method": "notifications/filler", "params": { "text": "x".repeat(1 << 17) } })).await;
    }
    rig.client.issue("ponder", json!({})).await;
    for by in 0..6 {
        rig.client.issue("add", json!({ "sku": "A", "by": by })).await;
    }
    let mut errors = String::new();
    for _ in 0..7 {
        errors += &rig.client.error().await;
    }
    assert_has(&errors, "did not answer within 2s");
    assert_has(&errors, "Earlier calls on stock/A have not ended.");
    rig.client.hang_up();
    assert_eq!(rig.client.line().await, None);
    assert!(rig.process.wait().await.unwrap().success());
}

#[tokio::test]
async fn when_the_server_dies_every_call_gets_an_error_and_the_gate_ends() {
    let mut rig = Rig::start(&[]).await;
    for by in 1..=2 {
        rig.client.issue("add", json!({ "sku": "A", "by": by })).await;
    }
    rig.server.expect("add").await;
    rig.server_got_nothing().await;
    rig.server.hang_up();
    for _ in 0..2 {
        assert_has(&rig.client.error().await, "the server exited");
    }
    assert_eq!(rig.client.line().await, None);
}

#[tokio::test]
async fn calls_that_are_waiting_when_the_client_stops_writing_still_run() {
    let mut rig = Rig::start(&[]).await;
    for by in 1..=2 {
        rig.client.issue("add", json!({ "sku": "A", "by": by })).await;
    }
    rig.client.hang_up();
    for _ in 0..2 {
        rig.server.serve("add", done()).await;
        rig.client.success().await;
    }
    rig.end().await;
}

#[tokio::test]
async fn a_relative_path_waits_for_an_absolute_one_that_it_could_mean() {
    let manifest =
        r#"tools.touch = { op = "update", resource = "file:{args.path}", patch = true, blind = true, local = true }"#;
    let mut rig = Rig::with(manifest, &[], &[]).await.listing(json!([{ "name": "touch" }])).await;
    for path in ["/work/a.txt", "a.txt", "data.txt"] {
        rig.client.issue("touch", json!({ "path": path })).await;
    }
    let first = rig.server.expect("touch").await;
    assert_eq!(rig.server.serve("touch", done()).await["path"], "data.txt");
    rig.server_got_nothing().await;
    rig.server.answer(&first, done()).await;
    assert_eq!(rig.server.serve("touch", done()).await["path"], "a.txt");
}

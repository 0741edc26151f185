//! Summaries of more traces than one fetch can hold.

use std::time::Duration;

use serde_json::{Value, json};

use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double};
use crate::outbound::scene::{Run, at};
use crate::serve::app::{TestApp, World, assert_has, count, eventually, text};
use crate::serve::sweeps::{metric, push_busy_hours};

const SMALL_SLICES: &str = "[investigation]\nmax_traces = 8\n";

/// The busy hours, in whose first minutes the writer of the last race also had an update refused.
async fn world() -> World {
    let world = World::at(at(8000)).await;
    *world.tempo.vendor() = Tempo::default();
    push_busy_hours(&mut world.tempo.vendor());
    let refused = Run::new(1, "late4", 100).calls("create_order", json!({ "name": "a" }), json!("Error: locked"));
    world.tempo.vendor().push(&refused.otlp());
    world
}

async fn summarize(app: &TestApp, flagged: Value) -> Value {
    let request = json!({ "service": "ops-agent", "from": at(0), "to": at(7200), "flagged": flagged });
    let id = app.post("/v1/summaries", request).await.1["id"].take();
    app.run_to_the_end().await;
    app.get(&format!("/v1/summaries/{}", text(&id))).await.1["summary"].take()
}

#[track_caller]
fn assert_is_whole(summary: &Value) {
    let clusters = summary["anomaly_clusters"].as_array().unwrap().iter();
    let clusters: Value =
        clusters.map(|cluster| json!([cluster["pattern_cluster_id"], cluster["frequency"]])).collect();
    assert_eq!(clusters, json!([["lost_update", 5], ["failed_update", 1]]));
    assert_eq!([&summary["sessions_reviewed"], &summary["sessions_flagged"]], [130, 5]);
    assert_eq!(summary["gaps"], json!([]));
}

#[tokio::test]
async fn a_period_is_read_whole_and_a_session_in_several_slices_counts_once() {
    let app = world().await.start(SMALL_SLICES).await;
    assert_is_whole(&summarize(&app, json!([])).await);
    assert_eq!(count(&app.tempo, "GET", &Run::trace_id(1060)), 1);

    let flagged = summarize(&app, json!([{ "id": "calm3" }, { "id": "nobody" }])).await;
    assert_eq!(flagged["sessions_flagged"], 6);
    assert_eq!(flagged["gaps"], json!(["No tool call was found of the flagged nobody."]));
}

#[tokio::test]
async fn a_source_that_keeps_throttling_is_read_on_from_where_it_stopped() {
    let world = world().await;
    let config = world.usual_config().replace("600000", "120") + SMALL_SLICES;
    let app = world.start_with_only(&config).await;
    assert_is_whole(&summarize(&app, json!([])).await);
    assert!(app.audited("deferred").await.len() > 7);
}

#[tokio::test]
async fn the_sessions_of_every_source_are_counted() {
    let other = Double::start(Tempo::default()).await;
    other.vendor().push(&Run::new(2, "elsewhere", 500).reads("SKU-1", 1).otlp());
    let app = world().await.start(&format!("[sources.other]\n{}", other.settings())).await;
    assert_eq!(summarize(&app, json!([])).await["sessions_reviewed"], 131);
}

#[tokio::test]
async fn a_source_that_fails_for_good_leaves_a_gap_that_says_what_was_not_read() {
    let app = world().await.start(SMALL_SLICES).await;
    // It has too many calls for a search to list.
    let long = (0..101).fold(Run::new(9000, "long", 3600), |run, _| run.reads("CALM-60", 5));
    app.tempo.vendor().push(&long.otlp());
    app.tempo.fail_when(|request| request.url.path().ends_with(&Run::trace_id(9000)), Answer::text(503, "down"));
    let summary = summarize(&app, json!([])).await;
    let gap = text(&summary["gaps"][0]);
    assert_has(gap, "Tempo answered 503");

    let unread = r#"racemark_unread_seconds_total{work="summaries",reason="source_failed"}"#;
    let unread = eventually(async || metric(&app, unread).await.filter(|seconds| *seconds > 0.0)).await as i64;
    // The second hour, and what was left over from the slice before.
    assert!((3600..4500).contains(&unread), "{unread}");
    assert_has(gap, &format!("from {:?} to {:?} was not read", at(7200 - unread), at(7200)));
}

#[tokio::test]
async fn after_an_outage_a_schedule_covers_the_periods_that_it_missed() {
    const HOURLY: &str = "[summaries.schedules.ops-agent]\ncron = '0 * * * *'";
    let latest = async |app: &TestApp, number: usize| {
        let list = async || app.get("/v1/summaries").await.1["summaries"].as_array().unwrap().clone();
        let all =
            eventually(async || Some(list().await).filter(|all| all.len() == number && all[0]["state"] == "done"));
        app.get(&format!("/v1/summaries/{}", text(&all.await[0]["id"]))).await.1["summary"].take()
    };
    let app = World::at(at(60)).await.start(HOURLY).await;
    latest(&app, 1).await;
    let world = app.stop().await;
    world.clock().advance(Duration::from_hours(30));
    let summary = latest(&world.start(HOURLY).await, 2).await;
    assert_eq!([&summary["from"], &summary["to"]], [&json!(at(0)), &json!(at(30 * 3600))]);
}

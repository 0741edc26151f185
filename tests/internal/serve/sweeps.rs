//! Sweeps: regular looks with no incident.

use std::time::Duration;

use chrono::{DateTime, TimeDelta};
use serde_json::{Value, json};

use super::app::{HEADLINE, TestApp, World, assert_has, count, eventually, text};
use super::doubles::Inbox;
use super::doubles::slack::Slack;
use crate::outbound::doubles::otlp::{Span, spans_in};
use crate::outbound::doubles::phoenix::Phoenix;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double};
use crate::outbound::scene::{Run, at, shop};

const SWEEP: &str = "\n[sweeps.ops-agent]\nevery = '5m'\n";
const INTERVAL: Duration = Duration::from_mins(5);

/// The first run covers the five minutes that end at -90 s. The read of 100 is in it, and both writes come after.
async fn world() -> World {
    let world = World::at(at(0)).await;
    *world.tempo.vendor() = Tempo::default();
    let read = Run::new(1, "a1", -200).reads("SKU-42", 100);
    let sale = Run::new(2, "b7", 20).reads("SKU-42", 100).writes("SKU-42", 95);
    for run in [read, sale, Run::new(3, "a1", 40).writes("SKU-42", 97)] {
        world.tempo.vendor().push(&run.otlp());
    }
    world
}

pub(super) async fn metric(app: &TestApp, series: &str) -> Option<f64> {
    let metrics = app.request(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

async fn runs(app: &TestApp, outcome: &str) -> f64 {
    metric(app, &format!(r#"racemark_sweeps_total{{sweep="ops-agent",outcome="{outcome}"}}"#)).await.unwrap()
}

/// Waits until this process has finished so many runs, and sent what they found.
async fn after_runs(app: &TestApp, number: u8) {
    eventually(async || (runs(app, "whole").await == f64::from(number)).then_some(())).await;
    app.idle().await;
}

async fn found(app: &TestApp) -> Vec<Value> {
    app.get("/v1/investigations").await.1["investigations"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_race_that_straddles_two_runs_is_reported_once_and_routed_like_any_other() {
    let (world, slack) = (world().await, Double::start(Slack::default()).await);
    let more = format!(
        "{}on = ['findings']\n{}[sinks.chat]\n{}{SWEEP}",
        world.pager_sink(),
        world.graphs_sink(),
        slack.settings()
    );
    let app = world.start(&more).await;
    after_runs(&app, 1).await;
    assert!(found(&app).await.is_empty() && app.grafana.requests().is_empty());

    // Until the race has slid out of the window.
    for run in 2..=10 {
        app.advance_without_waiting(INTERVAL);
        after_runs(&app, run).await;
    }
    let [investigation] = &found(&app).await[..] else { panic!("one run had news") };
    assert_eq!([&investigation["sender"], &investigation["headline"]], ["sweeps.ops-agent", HEADLINE]);
    assert_has(&slack.vendor().messages().concat(), HEADLINE);
    assert_eq!([slack.vendor().posts.len(), app.pagerduty.vendor().pages.len(), app.siem().len()], [1; 3]);
    assert_eq!(metric(&app, r#"racemark_writes_total{service="ops-agent"}"#).await, Some(2.0));
}

#[tokio::test]
#[ignore = "needs the shop's recordings: run by .ci/run"]
async fn a_sweep_through_phoenix_finds_all_forty_lost_updates_and_names_their_service() {
    let spans = spans_in(&serde_json::from_str(&shop("forty-lost-updates")).unwrap());
    let ended = DateTime::from_timestamp_nanos(spans.iter().map(Span::end).max().unwrap());
    let (world, phoenix) = (World::at(ended + TimeDelta::minutes(2)).await, Double::start(Phoenix::with(&spans)).await);
    let config = world.config_with_source(&phoenix).replace("manifest = 'manifest.toml'", "");
    let app = world.start_with_only(&(config + "[sweeps.ops-agent]\nservice = 'loyalty-agent'\nevery = '1h'")).await;
    after_runs(&app, 1).await;
    assert_eq!(app.siem().len(), 40);
    assert!(metric(&app, r#"racemark_writes_total{service="loyalty-agent"}"#).await >= Some(80.0));
}

#[tokio::test]
async fn a_finding_that_is_not_high_goes_only_to_the_siem() {
    let (world, slack) = (world().await, Double::start(Slack::default()).await);
    world.tempo.vendor().withhold(|span| span.trace_id() == Run::trace_id(2));
    let more = format!("{}on = ['findings']\n[sinks.chat]\n{}{SWEEP}", world.pager_sink(), slack.settings());
    let app = world.start(&more).await;
    after_runs(&app, 1).await;
    app.advance_without_waiting(INTERVAL);
    after_runs(&app, 2).await;
    assert_eq!([slack.vendor().posts.len(), app.pagerduty.vendor().pages.len(), app.siem().len()], [0, 0, 1]);
}

#[tokio::test]
async fn a_restart_in_the_middle_of_a_run_loses_and_repeats_nothing() {
    let app = world().await.start(SWEEP).await;
    after_runs(&app, 1).await;
    app.tempo.fail_when(|request| request.url.path().ends_with(&Run::trace_id(3)), Answer::hang());
    app.advance_without_waiting(INTERVAL);
    eventually(async || app.tempo.requests().iter().any(|it| it.url.path().ends_with(&Run::trace_id(3))).then_some(()))
        .await;
    let world = app.crash().await;

    // Longer than `lookback`, so only the watermark can bring the race back into view.
    world.clock().advance(Duration::from_hours(3));
    world.tempo.recover();
    let app = world.start(SWEEP).await;
    after_runs(&app, 4).await;
    assert_eq!((found(&app).await.len(), app.siem().len()), (1, 1));

    let app = app.stop().await.start(SWEEP).await;
    app.advance_without_waiting(INTERVAL);
    after_runs(&app, 1).await;
    assert_eq!((found(&app).await.len(), app.siem().len()), (1, 1));
}

#[tokio::test]
async fn a_source_that_is_down_holds_the_watermark() {
    let world = world().await;
    world.clock().advance(INTERVAL);
    world.tempo.fail_when(|_| true, Answer::text(503, "down"));
    let app = world.start(SWEEP).await;
    eventually(async || (runs(&app, "failed").await > 0.0).then_some(())).await;
    app.idle().await;
    app.tempo.recover();
    app.advance_without_waiting(Duration::from_mins(50));
    after_runs(&app, 1).await;
    assert_eq!(app.siem().len(), 1);
}

/// Two hours with a trace every minute, and five races that each take 20 minutes.
pub(super) fn push_busy_hours(tempo: &mut Tempo) {
    for minute in 0..120 {
        let run = Run::new(1000 + minute, &format!("calm{minute}"), i64::from(minute) * 60);
        tempo.push(&run.reads(&format!("CALM-{minute}"), 5).otlp());
    }
    for race in 0..5 {
        let (sku, late, start) = (format!("RACED-{race}"), format!("late{race}"), i64::from(race) * 1200 + 30);
        let runs = [
            Run::new(100 + race, &late, start).reads(&sku, 100),
            Run::new(200 + race, &format!("quick{race}"), start + 60).reads(&sku, 100).writes(&sku, 95),
            Run::new(300 + race, &late, start + 1200).writes(&sku, 97),
        ];
        runs.iter().for_each(|run| tempo.push(&run.otlp()));
    }
}

/// A sweep that has run once, and has then been stopped for the busy hours.
async fn after_an_outage() -> World {
    let world = World::at(at(0)).await;
    *world.tempo.vendor() = Tempo::default();
    let app = world.start(SWEEP).await;
    after_runs(&app, 1).await;
    let world = app.stop().await;
    push_busy_hours(&mut world.tempo.vendor());
    world.clock().advance(Duration::from_hours(2));
    world
}

/// Each of the five races has been reported once, as proven, and nothing else is.
async fn assert_found_all_races(app: &TestApp) {
    let mut reported = Vec::new();
    for investigation in found(app).await {
        let findings = app.investigation(text(&investigation["id"])).await["report"]["findings"].take();
        let describe = |it: &Value| ["affected_resource", "kind", "evidence"].map(|key| text(&it[key])).join(" ");
        reported.extend(findings.as_array().unwrap().iter().map(describe));
    }
    reported.sort();
    assert_eq!(reported, Vec::from_iter((0..5).map(|race| format!("inventory/RACED-{race} lost_update proven"))));
    assert_eq!(app.siem().len(), 5);
}

async fn unread(app: &TestApp, reason: &str) -> f64 {
    let series = format!(r#"racemark_unread_seconds_total{{work="sweeps.ops-agent",reason="{reason}"}}"#);
    metric(app, &series).await.unwrap()
}

#[tokio::test]
async fn after_an_outage_every_race_is_found_though_the_lookback_alone_is_over_max_traces() {
    let app = after_an_outage().await.start(&format!("{SWEEP}max_traces = 8")).await;
    after_runs(&app, 2).await;
    assert_found_all_races(&app).await;
    assert_eq!([runs(&app, "sampled").await, unread(&app, "too_old").await], [0.0; 2]);
    assert_eq!(count(&app.tempo, "GET", &Run::trace_id(1010)), 1);
}

#[tokio::test]
async fn a_source_that_allows_few_requests_at_a_time_is_read_to_the_end() {
    let world = after_an_outage().await;
    // Eleven requests at once, which is less than the lookback needs, and then none until the clock moves.
    let config = world.usual_config().replace("600000", "120") + SWEEP;
    let app = world.start_with_only(&config).await;
    eventually(async || (runs(&app, "failed").await > 0.0).then_some(())).await;
    let overdue = metric(&app, r#"racemark_sweep_overdue_seconds{sweep="ops-agent"}"#);
    assert_eq!(overdue.await, Some(7200.0 - 300.0));
    for _ in 0..60 {
        app.advance(Duration::from_mins(1)).await;
    }
    assert_found_all_races(&app).await;
}

#[tokio::test]
async fn after_days_of_outage_it_catches_up_and_counts_what_no_store_still_keeps() {
    for (days, runs, races, too_old) in [(3, 6, 1, 0.0), (15, 28, 0, 86_400.0)] {
        let app = world().await.start(&SWEEP.replace("5m", "12h")).await;
        after_runs(&app, 1).await;
        app.advance_without_waiting(Duration::from_hours(days * 24));
        after_runs(&app, 1 + runs).await;
        assert_eq!((app.siem().len(), unread(&app, "too_old").await), (races, too_old));
    }
}

#[tokio::test]
async fn a_run_that_keeps_crashing_is_passed_over_and_counted_and_the_next_is_not() {
    let mut world = after_an_outage().await;
    for _ in 0..10 {
        let searches = world.tempo.requests().len();
        world.tempo.fail_when(|_| true, Answer::hang());
        let app = world.start(SWEEP).await;
        eventually(async || (app.tempo.requests().len() > searches).then_some(())).await;
        world = app.crash().await;
        world.clock().advance(Duration::from_secs(15));
    }
    world.tempo.recover();
    let app = world.start(SWEEP).await;
    after_runs(&app, 1).await;
    assert_eq!(unread(&app, "abandoned").await, 3600.0);
    assert_has(&json!(app.siem()).to_string(), "RACED-4");
}

#[tokio::test]
async fn a_source_that_hangs_holds_back_no_sweep_of_another() {
    let (world, hanging) = (world().await, Double::start(Tempo::default()).await);
    hanging.fail_when(|_| true, Answer::hang());
    world.clock().advance(INTERVAL);
    let sweeps = format!("[sweeps.a]\n[sweeps.b]\n[sweeps.c]{SWEEP}");
    let app = world.start(&format!("[sources.hanging]\n{}{sweeps}", hanging.settings())).await;
    eventually(async || app.siem().pop()).await;
    assert_eq!(runs(&app, "failed").await, 0.0);
}

#[tokio::test]
async fn of_two_replicas_one_runs_each_sweep() {
    let world = world().await;
    world.clock().advance(INTERVAL);
    let app = world.start(SWEEP).await;
    let other = app.another_replica().await;
    eventually(async || app.siem().pop()).await;
    app.idle().await;

    let metrics = reqwest::get(other.url() + "/metrics").await.unwrap().text().await.unwrap();
    let others = f64::from(metrics.contains(r#"racemark_sweeps_total{sweep="ops-agent",outcome="whole"} 1"#));
    other.stop().await;
    assert_eq!((runs(&app, "whole").await + others, found(&app).await.len()), (1.0, 1));
}

#[tokio::test]
async fn a_later_incident_on_the_same_resource_mentions_the_sweeps_finding() {
    let world = world().await;
    world.clock().advance(INTERVAL);
    let app = world.start(&format!("{SWEEP}[services.ops-agent]")).await;
    after_runs(&app, 1).await;
    let swept = found(&app).await.remove(0);

    for (resource, is_mentioned) in [("inventory/SKU-42", true), ("SKU-42", true), ("SKU-7", false)] {
        let incident = format!("Q{}", resource.len());
        app.open_incident(&incident, json!({}));
        let clues = json!({ "service": "ops-agent", "resources": [resource], "to": at(-3600), "incident": { "notes": incident } });
        let report = app.investigate_anomaly(clues).await["report"].take();
        assert_eq!(report["earlier_findings"][0]["investigation_id"] == text(&swept["id"]), is_mentioned, "{resource}");
        assert_eq!(app.notes_on(&incident).concat().contains("A sweep had found this"), is_mentioned);
    }
}

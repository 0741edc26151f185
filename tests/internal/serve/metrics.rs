//! `/metrics`, as Prometheus reads it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::app::{INCIDENT, STORY, TestApp, World, eventually};
use super::senders::{Webhook, pagerduty_event};
use crate::outbound::doubles::models::{Conduct, MODEL, OpenAi};
use crate::outbound::doubles::{Answer, Double};

/// Each series' value, without `racemark_`, and with `'` for `"`.
struct Samples(BTreeMap<String, f64>);

impl Samples {
    #[track_caller]
    fn assert(&self, expected: &[(&str, f64)]) {
        for (series, value) in expected {
            assert_eq!(self.0.get(*series), Some(value), "{series} in {:#?}", self.0);
        }
    }

    /// The metrics that have the story's service as their label.
    fn sequencing(&self) -> Vec<(&str, f64)> {
        self.0.iter().filter_map(|(name, value)| Some((name.strip_suffix("{service='ops-agent'}")?, *value))).collect()
    }
}

pub async fn exposition(app: &TestApp) -> String {
    let reply = app.request(reqwest::Method::GET, "/metrics").send().await.unwrap().error_for_status().unwrap();
    reply.text().await.unwrap()
}

async fn scrape(app: &TestApp) -> Samples {
    let text = exposition(app).await.replace('"', "'");
    let samples = text.lines().filter_map(|line| line.strip_prefix("racemark_")?.rsplit_once(' '));
    Samples(samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect())
}

/// An investigation is counted just after its commit, which is all that `idle` waits for.
async fn scrape_after(app: &TestApp, outcome: &str) -> Samples {
    let series = format!("investigations_total{{outcome='{outcome}'}}");
    eventually(async || (scrape(app).await.0[&series] > 0.).then_some(())).await;
    scrape(app).await
}

/// An app that has done one of everything.
pub async fn busy_app() -> TestApp {
    let model = Double::start(OpenAi::that([Conduct::Says("It looks like a race."), Conduct::Faithful])).await;
    let app = World::settled().await.start(&format!("\n[models.default]\n{}", model.settings())).await;
    app.tempo.fail_when(|_| true, Answer::json(503, json!({})));
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::json(500, json!({})));
    app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    app.tempo.recover();
    app.advance(Duration::from_secs(20)).await;
    app.pagerduty.recover();
    app.advance(Duration::from_secs(20)).await;
    scrape_after(&app, "findings").await;

    app.investigate_anomaly(json!({ "service": "postgres", "trace_ids": [] })).await;
    scrape_after(&app, "skipped").await;
    app
}

#[tokio::test]
async fn an_incident_is_counted_at_every_step() {
    let samples = scrape(&busy_app().await).await;
    samples.assert(&[
        ("webhooks_total{webhook='pd',outcome='accepted'}", 1.),
        ("source_failures_total{reason='unavailable'}", 1.),
        ("investigations_total{outcome='findings'}", 1.),
        ("investigations_total{outcome='failed'}", 0.),
        ("skips_total{reason='no_agents'}", 1.),
        ("findings_total{kind='lost_update',severity='high'}", 1.),
        (&format!("model_requests_total{{model='{MODEL}'}}"), 2.),
        (&format!("model_failures_total{{model='{MODEL}'}}"), 1.),
        ("deliveries_total{sink='notes',outcome='retried'}", 1.),
        ("deliveries_total{sink='notes',outcome='delivered'}", 1.),
        ("deliveries_total{sink='notes',outcome='failed'}", 0.),
        ("time_to_note_seconds_sum{sink='siem'}", 20.),
        ("time_to_note_seconds_sum{sink='notes'}", 40.),
        ("queue_depth{queue='investigations'}", 0.),
        ("database_up", 1.),
    ]);
    assert!(samples.0[&format!("model_tokens_total{{model='{MODEL}',direction='output'}}")] > 0.);
}

#[tokio::test]
async fn webhooks_are_counted_by_their_answer_and_a_stranger_cannot_add_a_label() {
    let app = TestApp::start("").await;
    let before = scrape(&app).await;
    let good = || Webhook::triggered(INCIDENT);
    let resolved = Webhook::pagerduty(pagerduty_event("incident.resolved", INCIDENT).to_string());
    let forged = good().with("x-pagerduty-signature", "v1=00");
    for webhook in [resolved, forged, Webhook::pagerduty("{"), Webhook { name: "stranger", ..good() }] {
        app.send(&webhook).await;
    }
    let after = scrape(&app).await;
    assert!(before.0.keys().eq(after.0.keys()));
    let changed: Vec<_> = after.0.iter().filter(|(name, value)| before.0[*name] != **value).map(|it| it.0).collect();
    let series = |outcome| format!("webhooks_total{{webhook='pd',outcome='{outcome}'}}");
    assert_eq!(changed, Vec::from_iter(&["ignored", "malformed", "unauthentic"].map(series)));
}

#[tokio::test]
async fn a_queue_shows_its_depth_and_ages_only_when_nobody_serves_it() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::json(500, json!({})));
    app.fire(&Webhook::triggered(INCIDENT)).await;
    let wait = app.idle().await.unwrap();
    let (depth, age) = ("queue_depth{queue='sinks.notes'}", "queue_age_seconds{queue='sinks.notes'}");
    scrape(&app).await.assert(&[(depth, 1.), (age, 0.), ("queue_depth{queue='sinks.siem'}", 0.)]);

    let without_sinks = app.stop().await.start_with_only("").await;
    without_sinks.advance_without_waiting(wait + Duration::from_secs(60));
    scrape(&without_sinks).await.assert(&[(depth, 1.), (age, 60.)]);
}

#[tokio::test]
async fn a_write_is_counted_once_across_investigations_and_restarts_and_before_any_filter() {
    let world = World::new().await;
    let manifest = std::fs::read_to_string(world.path("manifest.toml")).unwrap();
    std::fs::write(world.path("strict.toml"), stale_after("1s", &manifest)).unwrap();
    let config = format!("risk_level = 'high'\n{}", world.usual_config().replace("manifest.toml", "strict.toml"));
    let app = world.start_with_only(&config).await;
    assert_eq!(scrape(&app).await.sequencing(), []);

    let mut expected = vec![
        ("read_before_write_compliance_rate", 1.),
        ("stale_write_rate", 0.5),
        ("stale_writes_total", 1.),
        ("unversioned_writes_total", 2.),
        ("version_mismatch_rejections_total", 0.),
        ("write_rollback_rate", 0.),
        ("write_rollbacks_total", 0.),
        ("writes_needing_read_total", 2.),
        ("writes_total", 2.),
        ("writes_without_read_total", 0.),
    ];
    app.investigate_incident().await;
    assert_eq!(scrape(&app).await.sequencing(), expected);

    let app = app.stop().await.start_with_only(&config).await;
    assert_eq!(app.investigate_anomaly(json!({ "trace_ids": [STORY.seller] })).await["verdict"], "findings");
    assert_eq!(scrape(&app).await.sequencing(), expected);

    app.advance(Duration::from_hours(25)).await;
    expected[1] = ("stale_write_rate", 0.);
    assert_eq!(scrape(&app).await.sequencing(), expected);
}

#[tokio::test]
async fn what_a_later_fetch_learns_of_a_write_is_added_to_it() {
    let world = World::new().await;
    let manifest = std::fs::read_to_string(world.path("manifest.toml")).unwrap();
    std::fs::write(world.path("manifest.toml"), stale_after("1h", &manifest)).unwrap();
    let app = world.start("").await;
    app.investigate_incident().await;
    let totals = async |app: &TestApp, stale| {
        let expected = [("writes_total{service='ops-agent'}", 2.), ("stale_writes_total{service='ops-agent'}", stale)];
        scrape(app).await.assert(&expected);
    };
    totals(&app, 0.).await;

    std::fs::write(app.path("manifest.toml"), stale_after("1s", &manifest)).unwrap();
    let app = app.stop().await.start("").await;
    app.investigate_anomaly(json!({ "trace_ids": [STORY.seller] })).await;
    totals(&app, 1.).await;
}

fn stale_after(window: &str, manifest: &str) -> String {
    let mut manifest: toml::Table = manifest.parse().unwrap();
    manifest.insert("staleness_window".into(), window.into());
    manifest.to_string()
}

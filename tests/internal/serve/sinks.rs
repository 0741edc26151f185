//! Sinks that are slow, down, throttling or refusing.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::app::{HEADLINE, INCIDENT, STORY, TestApp, World, assert_has, count, delivery, eventually, text};
use super::doubles::Inbox;
use super::doubles::grafana::DASHBOARD;
use super::doubles::receiver::Receiver;
use super::doubles::splunk::Splunk;
use super::process::racemark;
use super::senders::Webhook;
use super::sweeps::metric;
use crate::outbound::doubles::tempo::Tempo;
use crate::outbound::doubles::{Answer, Double, TOKEN, wire};

fn is_about_notes(request: &wiremock::Request) -> bool {
    request.url.path().ends_with("/notes")
}

#[tokio::test]
async fn a_sink_that_times_out_after_accepting_gets_no_second_note() {
    let world = World::new().await;
    let sinks = format!("timeout = '2s'{}timeout = '2s'", world.graphs_sink());
    let app = world.start(&sinks).await;
    app.pagerduty.vendor().accept_next_but_answer = Some(Answer::hang());
    app.grafana.vendor().accept_next_but_answer = Some(Answer::hang());
    let investigation = app.investigate_incident().await;

    assert_has(&app.note(), HEADLINE);
    assert_eq!(app.grafana.vendor().annotations.len(), 1);
    for sink in ["notes", "graphs"] {
        assert_eq!(delivery(&investigation, sink)["state"], "delivered");
    }
    assert_has(text(&app.audited("delivery_deferred").await[0]["detail"]["reason"]), "did not answer within 2s");
}

#[tokio::test]
async fn a_page_whose_reply_was_lost_is_sent_again_under_the_same_key() {
    let world = World::new().await;
    let sinks = format!("on = []{}on = ['findings']", world.pager_sink());
    let app = world.start(&sinks).await;
    app.pagerduty.vendor().accept_next_but_answer = Some(Answer::text(502, "bad gateway"));
    assert_eq!(delivery(&app.investigate_incident().await, "pager")["state"], "delivered");
    assert_eq!(count(&app.pagerduty, "POST", "/enqueue"), 2);
    assert_eq!(app.pagerduty.vendor().pages.len(), 1);
}

#[tokio::test]
async fn nothing_is_posted_again_while_the_look_up_fails() {
    let app = TestApp::start("").await;
    app.pagerduty.vendor().accept_next_but_answer = Some(Answer::text(502, "bad gateway"));
    app.pagerduty.fail_when(|request| request.method == "GET" && is_about_notes(request), Answer::text(500, ""));
    app.investigate_incident().await;
    assert_eq!(count(&app.pagerduty, "POST", "/notes"), 1);
}

/// Holds back the reply to the first search for a note, as if whoever asked had been paused.
#[derive(Default)]
struct Pause {
    has_begun: AtomicBool,
    end: Notify,
}

impl Pause {
    async fn relay(self: Arc<Self>, mut client: TcpStream, server: String) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server.trim_start_matches("http://")).await?;
        let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        let mut is_search = false;
        loop {
            tokio::select! {
                length = client.read(&mut request) => {
                    let bytes = &request[..length?];
                    if bytes.is_empty() {
                        return Ok(());
                    }
                    is_search = bytes.starts_with(format!("GET /incidents/{INCIDENT}/notes").as_bytes());
                    server.write_all(bytes).await?;
                }
                length = server.read(&mut reply) => {
                    if is_search && !self.has_begun.swap(true, Ordering::SeqCst) {
                        self.end.notified().await;
                    }
                    client.write_all(&reply[..length?]).await?;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_worker_that_lost_its_lease_while_it_searched_posts_no_second_note() {
    let (world, pause) = (World::new().await, Arc::new(Pause::default()));
    let (server, pausing) = (world.pagerduty.url(), pause.clone());
    let relay = wire::serve(move |client| pausing.clone().relay(client, server.clone())).await;
    let config = world.usual_config().replace(&world.pagerduty.url(), &relay);
    let app = world.start_with_only(&config).await;
    app.pagerduty.fail_when(|request| request.method == "POST", Answer::text(503, "down"));
    app.fire(&Webhook::triggered(INCIDENT)).await;
    let wait = app.idle().await.unwrap();
    app.pagerduty.recover();
    app.advance_without_waiting(wait);
    eventually(async || pause.has_begun.load(Ordering::SeqCst).then_some(())).await;

    // The lease runs out, and another worker posts the note.
    eventually(async || {
        app.advance_without_waiting(Duration::from_secs(16));
        tokio::time::sleep(Duration::from_millis(200)).await;
        app.notes_on(INCIDENT).pop()
    })
    .await;
    pause.end.notify_one();
    assert_has(&app.stop().await.note(), HEADLINE);
}

/// Has the sink answer with each status in turn, and gives what it holds once it has recovered two days later.
async fn after_refusals(inbox: impl Inbox, statuses: &[u16]) -> (usize, TestApp) {
    let sink = Double::start(inbox).await;
    let app = TestApp::start(&format!("[sinks.subject]\n{}", sink.settings())).await;
    statuses.iter().for_each(|status| sink.fail_next(Answer::text(*status, "deploying")));
    sink.fail_when(|_| true, Answer::text(404, "no route"));
    app.fire(&Webhook::triggered(INCIDENT)).await;
    let mended_at = app.now() + Duration::from_hours(48);
    while let Some(wait) = app.idle().await.filter(|wait| app.now() + *wait < mended_at) {
        app.advance_without_waiting(wait);
    }
    sink.recover();
    app.run_to_the_end().await;
    let messages = sink.vendor().messages().len();
    (messages, app)
}

#[tokio::test]
async fn a_webhook_is_sent_again_for_days_whatever_the_status() {
    assert_eq!(after_refusals(Receiver::default(), &[400, 301, 401, 403, 405, 413, 422, 501]).await.0, 1);
}

#[tokio::test]
async fn a_webhook_whose_receiver_is_gone_is_not_sent_again() {
    let (messages, app) = after_refusals(Receiver::default(), &[410]).await;
    assert_eq!(messages, 0);
    assert_eq!(metric(&app, r#"racemark_deliveries_total{sink="subject",outcome="retried"}"#).await, Some(0.0));
    assert_has(text(&app.audited("delivery_failed").await[0]["detail"]["reason"]), "Remove this sink");
}

#[tokio::test]
async fn a_receiver_that_is_gone_gets_nothing_more_until_a_retry_finds_it_back() {
    let receiver = Double::start(Receiver::default()).await;
    let app = TestApp::start(&format!("[sinks.subject]\n{}", receiver.settings())).await;
    let race = |id: &str| json!({ "id": id, "trace_ids": [STORY.overwriter] });
    receiver.fail_next(Answer::text(410, "gone"));
    for id in ["first", "second"] {
        assert_eq!(delivery(&app.investigate_anomaly(race(id)).await, "subject")["state"], "failed");
    }
    assert_eq!(receiver.requests().len(), 1);

    retry(&app, &[]).await;
    app.investigate_anomaly(race("third")).await;
    assert_eq!(receiver.vendor().messages().len(), 3);
}

async fn retry(app: &TestApp, flags: &[&str]) {
    let output = racemark(&["retry", "--config"]).arg(app.path("racemark.toml")).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    app.advance(Duration::ZERO).await;
    app.run_to_the_end().await;
}

#[tokio::test]
async fn what_waits_for_a_renamed_sink_fails_with_the_command_that_sends_it() {
    let app = World::settled().await.start("").await;
    app.pagerduty.fail_when(is_about_notes, Answer::text(429, "slow down"));
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    let world = app.stop().await;
    world.pagerduty.recover();

    let renamed = world.usual_config().replace("[sinks.notes]", "[sinks.timeline]");
    let app = world.start_with_only(&renamed).await;
    app.advance_without_waiting(Duration::from_mins(10));
    let failed = eventually(async || {
        Some(delivery(&app.investigation(&id).await, "notes").clone()).filter(|it| it["state"] == "failed")
    });
    assert_has(text(&failed.await["reason"]), "racemark retry --renamed notes=NEW_NAME");

    retry(&app, &["--renamed", "notes=timeline"]).await;
    assert_has(&app.note(), HEADLINE);
    assert_eq!(delivery(&app.investigation(&id).await, "timeline")["state"], "delivered");
}

#[tokio::test]
async fn a_siem_gets_its_finding_once_its_key_and_its_route_are_mended() {
    assert_eq!(after_refusals(Splunk::default(), &[401, 403, 302]).await.0, 1);
}

#[tokio::test]
async fn a_throttled_sink_is_left_alone_for_as_long_as_it_asks_even_across_a_restart() {
    let app = TestApp::start("").await;
    app.pagerduty.fail_when(is_about_notes, Answer::text(429, "").header("ratelimit-reset", "40"));
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    let waiting = app.investigation(&id).await;
    assert_has(text(&delivery(&waiting, "notes")["reason"]), "429");
    assert_has(text(&delivery(&waiting, "notes")["next_attempt_at"]), "T04:40:4");

    app.pagerduty.recover();
    let app = app.stop().await.start("").await;
    app.advance(Duration::from_secs(39)).await;
    assert!(app.notes_on(INCIDENT).is_empty());
    app.advance(Duration::from_secs(5)).await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_sink_that_hangs_holds_up_no_other() {
    let world = World::new().await;
    let graphs = world.graphs_sink() + "timeout = '1h'";
    let app = world.start(&graphs).await;
    app.grafana.fail_when(|_| true, Answer::hang());
    let incidents: Vec<_> = (0..6).map(|number| format!("Q{number}")).collect();
    for incident in &incidents {
        app.open_incident(incident, json!({ "trace_id": STORY.overwriter }));
        app.fire(&Webhook::triggered(incident)).await;
    }
    let all_arrived = || incidents.iter().all(|incident| app.notes_on(incident).len() == 1) && app.siem().len() == 6;
    eventually(async || all_arrived().then_some(())).await;
    assert!(app.grafana.vendor().annotations.is_empty());
}

#[tokio::test]
async fn when_retries_run_out_the_delivery_is_kept_as_failed_with_its_reason() {
    let app = TestApp::start("").await;
    let began = app.now();
    app.pagerduty.fail_when(is_about_notes, Answer::text(503, "maintenance"));
    let investigation = app.investigate_incident().await;

    let failed = delivery(&investigation, "notes");
    assert_eq!([&failed["state"], &failed["attempts"]], [&json!("failed"), &json!(94)]);
    assert_has(text(&failed["reason"]), "PagerDuty answered 503: maintenance");
    assert!((app.now() - began).num_days() >= 3);
    assert_eq!(delivery(&investigation, "siem")["state"], "delivered");
    assert_eq!(app.audited("delivery_failed").await.len(), 1);

    // Asking again is how an operator has it sent after all.
    app.pagerduty.recover();
    app.investigate_anomaly(json!({ "incident": { "notes": INCIDENT } })).await;
    assert_has(&app.note(), HEADLINE);
}

#[tokio::test]
async fn a_refusal_is_not_retried_and_comes_with_a_fix() {
    let world = World::settled().await;
    let config = world.usual_config().replace("bot@example.com", "stranger@example.com")
        + &world.graphs_sink().replace(TOKEN, "wrong");
    let investigation = world.start_with_only(&config).await.investigate_incident().await;
    for (sink, cure) in [("notes", "`from`"), ("graphs", "`token`")] {
        assert_eq!(delivery(&investigation, sink)["attempts"], 1);
        assert_has(text(&delivery(&investigation, sink)["reason"]), cure);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_written_is_tried_again() {
    let app = TestApp::start("").await;
    fs::create_dir(app.path("findings.jsonl")).unwrap();
    let id = app.fire(&Webhook::triggered(INCIDENT)).await;
    app.idle().await;
    assert_has(text(&delivery(&app.investigation(&id).await, "siem")["reason"]), "findings.jsonl could not be written");

    fs::remove_dir(app.path("findings.jsonl")).unwrap();
    app.run_to_the_end().await;
    assert_eq!(app.siem().len(), 1);
}

#[tokio::test]
async fn an_annotation_covers_the_race_and_keeps_markup_as_text() {
    let world = World::new().await;
    *world.tempo.vendor() = Tempo::default();
    world.tempo.vendor().push(&serde_json::from_str(&STORY.json.replace("SKU-42", "<img src=x>")).unwrap());
    let graphs = world.graphs_sink() + &format!("dashboard_uid = '{DASHBOARD}'");
    let app = world.start(&graphs).await;
    app.investigate_anomaly(json!({ "service": "shop:eu:1", "trace_ids": [STORY.overwriter, STORY.seller] })).await;

    let annotation = app.grafana.vendor().annotations[0].clone();
    let html = text(&annotation["text"]);
    assert!(html.contains("&lt;img src=x&gt;") && !html.contains("<img"), "{html}");
    assert_has(html, r#"<a href="https://racemark.example.com/investigations/"#);
    assert_eq!([&annotation["tags"][3], &annotation["dashboardUID"]], ["service:shop_eu_1", DASHBOARD]);
    assert_eq!(["time", "timeEnd"].map(|end| annotation[end].as_i64().unwrap() / 1000), [1_798_173_496, 1_798_173_497]);
}

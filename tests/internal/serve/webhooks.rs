//! The door: signatures, bad bodies, and events that start no work.

use chrono::{DateTime, TimeDelta};
use serde_json::json;
use sqlx::{AnyConnection, Connection, Executor};

use super::app::{INCIDENT, TestApp, World};
use super::senders::{PAGERDUTY_SECRET, Webhook, anomaly, pagerduty_event, pagerduty_signature};
use crate::outbound::doubles::Answer;

#[tokio::test]
async fn pagerdutys_published_vector() {
    let app = World::new()
        .await
        .start_with_only(
            r#"[webhooks.pd]
           type = "pagerduty"
           secrets = ["lDQHScfUeXUKaQRNF+8XIiDKZ7XX3itBAYzwU0TARw8lJqRnkKl2iB1anSb0Z+IK"]"#,
        )
        .await;
    let webhook = Webhook::pagerduty(*include_bytes!("vectors/pagerduty.json"));
    for (signature, status) in [
        ("v1=0c0b9495b893a39e70d1fea2fe11fbe0a825f88b9f67846f6cc07dd2bc5476cd", 202),
        ("v1=7020c8a7ec668a9b7012bc3dd82e483394b038f4230acc6785efbf2a7d8bcaf5", 401),
    ] {
        assert_eq!(app.send(&webhook.clone().with("x-pagerduty-signature", signature)).await.0, status);
    }
}

#[tokio::test]
async fn the_standard_webhooks_published_vectors() {
    for (id, timestamp, body, signature) in [
        (
            "msg_p5jXN8AQM9LWM0D4loKWxJek",
            1_614_265_330,
            r#"{"test": 2432232314}"#,
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
        ),
        (
            "msg_27UH4WbU6Z5A5EzD8u03UvzRbpk",
            1_649_367_553,
            r#"{"email":"test@example.com","username":"test_user"}"#,
            "v1,tZ1I4/hDygAJgO5TYxiSd6Sd0kDW6hPenDe+bTa3Kkw=",
        ),
    ] {
        let sent_at = DateTime::from_timestamp(timestamp, 0).unwrap();
        let app = World::at(sent_at)
            .await
            .start_with_only(
                r#"[webhooks.anomalies]
               type = "standard"
               secrets = ["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "whsec_C2FVsBQIhrscChlQIMV+b5sSYspob7oD"]"#,
            )
            .await;
        let webhook = Webhook::standard(id, sent_at, body).with("webhook-signature", format!("v1a,AAAA {signature}"));
        assert_eq!(app.send(&webhook).await.0, 202);
        assert_eq!(app.send(&webhook.with("webhook-id", "msg_other")).await.0, 401);
    }
}

#[tokio::test]
async fn a_secret_can_be_rotated_from_either_end() {
    let app = TestApp::start("").await;
    let webhook = Webhook::triggered(INCIDENT);
    let [retired, current, next] =
        ["retired", PAGERDUTY_SECRET, "next-s3cret"].map(|s| pagerduty_signature(s, &webhook.body));
    for (header, status) in [(format!("{retired}, v2=ff,{current}"), 202), (next, 202), (retired, 401)] {
        assert_eq!(app.send(&webhook.clone().with("x-pagerduty-signature", header)).await.0, status);
    }
}

#[tokio::test]
async fn an_unproven_request_gets_401_before_it_is_parsed() {
    let app = TestApp::start("").await;
    let (pagerduty, now) = (Webhook::pagerduty("not JSON"), app.now());
    let standard = |id, sent_at| Webhook::standard(id, sent_at, "not JSON");
    for (webhook, cause) in [
        (pagerduty.clone().without("x-pagerduty-signature"), "header is missing"),
        (pagerduty.clone().with("x-pagerduty-signature", "v1="), "matches none"),
        (pagerduty.clone().with("x-pagerduty-signature", "v1=zz,,="), "matches none"),
        (Webhook { body: b"altered".into(), ..pagerduty }, "matches none"),
        (standard("m1", now).without("webhook-signature"), "webhook-signature header is missing"),
        (standard("m1", now).without("webhook-timestamp"), "webhook-timestamp header is missing"),
        (standard("m1", now - TimeDelta::minutes(6)), "within 300"),
        (standard("m1", now + TimeDelta::minutes(6)), "within 300"),
        (standard("m.1", now), "full stop"),
    ] {
        app.assert_refuses(&webhook, 401, cause).await;
    }
    assert!(app.audit().await.is_empty());
}

#[tokio::test]
async fn an_authentic_but_malformed_body_gets_400_and_the_field_at_fault() {
    let app = TestApp::start("").await;
    let standard = |data| Webhook::standard("m1", app.now(), anomaly(data));
    for (webhook, cause) in [
        (Webhook::pagerduty("{\"event\":"), "not valid JSON"),
        (Webhook::pagerduty(""), "not valid JSON"),
        (Webhook::pagerduty(*b"\xff\xfe"), "not valid JSON"),
        (Webhook::pagerduty("{}"), "missing field `event`"),
        (Webhook::pagerduty(r#"{"event":{"event_type":"incident.triggered","id":"1","data":{}}}"#), "event.data"),
        (Webhook::triggered("a\0b"), "control characters"),
        (standard(json!({ "trace_ids": "abc" })), "data.trace_ids"),
        (standard(json!({ "trace_ids": vec!["a"; 101] })), "at most 100"),
        (standard(json!({ "started_at": "yesterday" })), "data.started_at"),
        (standard(json!({ "to": "+262142-12-31T23:59:59Z" })), "`to` must be in the years"),
        (standard(json!({ "from": "2026-01-02T00:00:00Z", "to": "2026-01-01T00:00:00Z" })), "before `to`"),
        (standard(json!({ "from": "2026-01-01T00:00:00Z", "to": "2026-01-03T00:00:00Z" })), "24 hours"),
        (
            Webhook::standard("m1", app.now(), anomaly(json!({ "a": "@" })).replace("\"@\"", &"[".repeat(99_999))),
            "JSON",
        ),
    ] {
        app.assert_refuses(&webhook, 400, cause).await;
    }
    assert!(app.audit().await.is_empty());
}

#[tokio::test]
async fn a_body_over_one_mebibyte_gets_413() {
    let app = TestApp::start("").await;
    let padded =
        |length: usize| Webhook::pagerduty(format!("{}{}", r#"{"event":{"event_type":"a"}}"#, " ".repeat(length - 28)));
    assert_eq!(app.send(&padded(1 << 20)).await.0, 202);
    app.assert_refuses(&padded((1 << 20) + 1), 413, "limit of 1048576 bytes").await;
}

#[tokio::test]
async fn an_unknown_webhook_gets_404() {
    let app = TestApp::start("").await;
    app.assert_refuses(&Webhook { name: "other", ..Webhook::triggered(INCIDENT) }, 404, "[webhooks.NAME]").await;
}

#[tokio::test]
async fn an_event_that_is_no_new_incident_gets_202_and_no_id() {
    let app = TestApp::start("").await;
    let ping = json!({ "event": { "id": "1", "event_type": "pagey.ping", "data": { "message": "Hello" } } });
    let note = json!({ "event": { "id": "2", "event_type": "incident.annotated", "data": { "incident": {} } } });
    let events =
        [ping, note, pagerduty_event("incident.resolved", INCIDENT)].map(|e| Webhook::pagerduty(e.to_string()));
    for webhook in events.into_iter().chain([Webhook::standard("m1", app.now(), r#"{"type":"anomaly.cleared"}"#)]) {
        let (status, reply) = app.send(&webhook).await;
        assert_eq!((status, reply.get("id"), reply["ignored"].is_string()), (202, None, true));
    }
    assert!(app.audit().await.is_empty());
}

#[tokio::test]
async fn what_cannot_be_stored_gets_503_and_is_taken_when_it_is_sent_again() {
    let app = TestApp::start("").await;
    let url = format!("sqlite://{}", app.path("racemark.db").display());
    let mut rival = AnyConnection::connect(&url).await.unwrap();
    rival.execute("ALTER TABLE audit RENAME TO mislaid").await.unwrap();
    app.assert_refuses(&Webhook::triggered(INCIDENT), 503, "database is not available").await;

    rival.execute("ALTER TABLE mislaid RENAME TO audit").await.unwrap();
    assert_eq!(app.investigate_incident().await["state"], "done");
}

#[tokio::test]
async fn a_full_queue_refuses_new_incidents_until_there_is_room_and_still_knows_repeats() {
    let app = TestApp::start("[investigation]\nmax_queued = 2").await;
    app.tempo.fail_when(|_| true, Answer::text(503, "down"));
    let incident = |id| Webhook::standard(id, app.now(), anomaly(json!({ "service": "ops-agent" })));
    let first = app.fire(&incident("a")).await;
    app.fire(&incident("b")).await;
    app.assert_refuses(&incident("c"), 503, "the queue is full").await;
    assert_eq!(app.fire(&incident("a")).await, first);

    app.tempo.recover();
    app.run_to_the_end().await;
    assert_eq!(app.investigate(&incident("c")).await["state"], "done");
}
